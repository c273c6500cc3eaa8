"""What the cells without an exact value say, as the fit moves: those that went undetected, or lie past a limit."""

from abc import ABC, abstractmethod
from dataclasses import replace

import numpy as np

from rankfill.censoring.detection import HARD_SLOPE, Detection, Missed, site_terms, without_site
from rankfill.common.arrays import Booleans, Floats
from rankfill.engine.cells import Cells
from rankfill.methods.bayes.causes import Causes
from rankfill.methods.bayes.curve import CurveLearner
from rankfill.methods.bayes.sites import Sites

# At first the rates stand. Otherwise dropouts would explain the gaps before the curve had formed.
_HELD_STEPS = 5
_GROUPING_STEP = 7
_BRIGHT = 0.03  # a cell less likely than this to go undetected should have been seen
_LEAST_LOST = 0.15  # the share of such cells that an analyte must lose to be named as switched off
_FIRST_CURVE_STEPS = 8


class Evidence(ABC):
    """Every argument goes by missing cell: the posterior's means, uncertainty and noise."""

    sites: Sites

    @abstractmethod
    def cells(self, means: Floats, uncertainty: Floats, noise: Floats) -> tuple[Cells, Floats, Floats]:
        """One step on, and then `Sites.cells`."""


class PastLimits(Evidence):
    """Each missing cell lies below its own limit or, where `above`, above it."""

    def __init__(self, sites: Sites, limits: Floats, above: Booleans) -> None:
        self.sites = sites
        self.slopes = np.where(above, -HARD_SLOPE, HARD_SLOPE)
        self.intercepts = -self.slopes * limits

    def terms(self, *posterior: Floats) -> Floats:
        return np.array(site_terms(self.intercepts, self.slopes, *posterior))

    def cells(self, means: Floats, uncertainty: Floats, noise: Floats) -> tuple[Cells, Floats, Floats]:
        return self.sites.cells(self.terms(means, uncertainty, noise), means, uncertainty, noise)


class Undetected(Evidence):
    """Each missing cell fell under the detection curve, lies where its analyte is switched off, or dropped out.

    With `learn`, the rates of those causes are learned on the way, and so is the curve unless it is a known limit.
    """

    def __init__(self, sites: Sites, curve: Detection, learn: bool) -> None:
        self.sites = sites
        self.curve = curve
        self.causes = Causes(sites, curve)
        self.learn = learn
        self.learner: CurveLearner | None = None
        if learn and curve.slope < HARD_SLOPE:
            # Gaps that cluster in a sample are low values. Only what is measured has a detectability of its own.
            free = curve.replicates or curve.side == 1, curve.replicates or curve.side == 0
            self.learner = CurveLearner(sites, free, float(curve.columns[0]))
        # Each missing cell's probability of being too low, and of being switched off.
        self.shares: Floats = np.outer([1.0, 0.0], np.ones(len(sites.missing[0])))

    def _terms(self, *posterior: Floats) -> Floats:
        intercepts = self.curve.intercepts(*self.sites.missing)
        return np.asarray(self.shares[0] * np.array(site_terms(intercepts, self.curve.slope, *posterior)))

    def _usually_under(self, missed: Missed, under: Floats) -> Floats:
        """The probability `under`, were no analyte harder to detect than most. That would explain a switch away."""
        curve = self.curve
        if not curve.replicates or curve.slope >= HARD_SLOPE:
            return under
        terms = curve.columns if curve.side else curve.rows
        handicaps = np.maximum(np.median(terms) - terms, 0)[self.sites.missing[curve.side]]
        return replace(missed, intercept=missed.intercept + handicaps).probability

    def cells(self, means: Floats, uncertainty: Floats, noise: Floats) -> tuple[Cells, Floats, Floats]:
        steps = self.sites.steps
        centres, variances = means, uncertainty
        if steps:
            gradient, curvature, _ = self._terms(means, uncertainty, noise)
            centres, variances = without_site(means, uncertainty, gradient, curvature)

        curve_steps = _FIRST_CURVE_STEPS if self.learner and not steps else 1
        for done in range(curve_steps):
            missed = Missed(centres, variances + noise, self.curve.intercepts(*self.sites.missing), self.curve.slope)
            under = missed.probability
            usually_under = self._usually_under(missed, under)
            if self.learn and not steps and not done:
                self.curve = self.causes.first(self.curve, under)
            self.shares = self.causes.shares(self.curve, under, usually_under)
            if self.learner is not None:
                self.curve = self.learner.step(self.curve, centres, variances + noise, self.shares[0])

        if self.learn and steps >= _HELD_STEPS:
            self.curve = self.causes.learned(self.curve, self.shares, under)
            if steps == _GROUPING_STEP:
                self.curve = self.causes.regrouped(self.curve)
        return self.sites.cells(self._terms(means, uncertainty, noise), means, uncertainty, noise)

    def detection(self, noise: Floats) -> Detection:
        """`noise` goes by missing cell. An analyte is named as switched off by the outcome, whichever cause explains
        it: it has several low cells that, at the level of its observed ones, would have been detected."""
        curve, sites = self.curve, self.sites
        shares = np.zeros((2, len(curve.rows), len(curve.columns)), np.float32)
        shares[:, *sites.missing] = self.shares

        count = shares.shape[1 + curve.side]
        observed_analytes, missing_analytes = sites.observed[curve.side], sites.missing[curve.side]
        observed_counts = np.bincount(observed_analytes, minlength=count)
        levels = np.bincount(observed_analytes, sites.values, count) / np.maximum(observed_counts, 1)

        at_observed_level = Missed(levels[missing_analytes], noise, curve.intercepts(*sites.missing), curve.slope)
        bright = at_observed_level.probability < _BRIGHT
        lost_counts = np.bincount(missing_analytes, bright & (self.shares.sum(axis=0) > 0.5), count)
        loses_many = lost_counts > np.maximum(1, _LEAST_LOST * (observed_counts + lost_counts))
        return replace(curve, shares=shares, switched=curve.replicates & (observed_counts > 1) & loses_many)

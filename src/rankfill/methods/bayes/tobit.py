"""The low-rank model with censored cells, for what it expects of those cells."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rankfill.censoring.detection import without_site
from rankfill.censoring.stated import CensoredPosterior
from rankfill.common.arrays import Booleans
from rankfill.common.stopping import quietly
from rankfill.data.censored import Censored
from rankfill.engine.cells import Cells, gathered, local_cells
from rankfill.methods.base import Problem
from rankfill.methods.bayes import censored
from rankfill.methods.bayes.evidence import PastLimits
from rankfill.methods.bayes.method import Bayes
from rankfill.methods.bayes.scorer import BayesScorer
from rankfill.methods.bayes.sites import Sites
from rankfill.methods.bayes.sweep import Inputs, State

_MOST_SWEEPS = 150


@dataclass(frozen=True, kw_only=True)
class _Tobit(Bayes):
    """Starts from a fit with each censored cell at its limit. `cells` go by slot."""

    cells: Censored

    def evidence(self, sites: Sites, scorer: BayesScorer) -> PastLimits:
        return PastLimits(sites, scorer.transform.scores(self.cells.limits, self.cells.columns), self.cells.above)

    def sites(self, scored: Cells) -> Sites:
        """The exact cells among these scores, and the censored ones as missing."""
        rows, columns, values = gathered(scored)
        width = scored.shape[1]
        censored_keys = self.cells.rows.astype(np.int64) * width + self.cells.columns
        exact = ~np.isin(rows.astype(np.int64) * width + columns, censored_keys)
        cells = local_cells(rows[exact], columns[exact], values[exact], scored.shape)
        return Sites(cells, (self.cells.rows, self.cells.columns), width, censored.LEAST_NOISE)

    def _finished(
        self,
        problem: Problem,
        inputs: Callable[[type], Inputs],
        state: State,
        scorer_of: censored.ScorerBuilder,
        known: Any,
    ) -> BayesScorer:
        data = inputs(np.float64)
        evidence = self.evidence(self.sites(data.cells), scorer_of(inputs(state.dtype), state))
        return censored.refit(data, state, scorer_of, evidence, _MOST_SWEEPS)[0]


def expected(problem: Problem, cells: Censored) -> CensoredPosterior:
    """Maximise the evidence of the exact values and of each censored one lying past its limit.

    The problem has those at their limits.
    """
    layout = problem.layout
    slots = layout.rows.slots[cells.rows], layout.columns.slots[cells.columns]
    positive = _above_zero(problem)
    problem = replace(problem, transform=replace(problem.transform, powers=1.0 - positive), reference=None)
    partly_logged = bool(np.ptp(positive[:-1].astype(int)))
    own_units = not problem.encoding.is_identity or partly_logged
    method = _Tobit(cells=replace(cells, rows=slots[0], columns=slots[1]), column_scales=own_units or None)
    with quietly():
        scorer = method.fit(problem)
    assert isinstance(scorer, BayesScorer)

    transform = scorer.transform
    sites = method.sites(transform.apply(layout.cells, np.float64))
    logged = positive[slots[1]]
    means, uncertainty, noise = scorer.moments_at(sites)
    gradient, curvature, _ = method.evidence(sites, scorer).terms(means, uncertainty, noise)
    means, uncertainty = without_site(means, uncertainty, gradient, curvature)

    # A few exact values can be fitted exactly, and that is no ground for certainty.
    exact_counts = np.bincount(sites.observed[1], minlength=len(positive))[slots[1]]
    least_variance = 1 / (1 + exact_counts)
    scales = transform.scales[slots[1]]
    fallback_units = np.where(logged | (cells.limits == 0), 1, np.abs(cells.limits))  # for a constant column
    units = np.where(scales > 0, scales, fallback_units)

    centres = transform.centres[slots[1]] + scales * means
    deviations = units * np.sqrt(uncertainty + noise + least_variance)
    support = transform.bounds.low, transform.bounds.high
    return CensoredPosterior.of(cells, slots, support, logged, centres, deviations)


def _above_zero(problem: Problem) -> Booleans:
    """The slots that are fitted on logarithms, so that they stay positive: those with no value at or below zero.

    In a long table that goes for all columns or for none.
    """
    data = problem.data
    slots = problem.layout.columns.slots
    count = problem.slot_counts[1]
    signed = np.bincount(slots[data.columns], data.values <= 0, count) > 0
    for encoded in problem.encoded_slots:
        signed[encoded] = True
    if signed.any():
        first = 0 if data.is_long else problem.layout.cells.shape[1]  # in a wide table, only the extra ids follow
        signed[first:] = True
    return ~signed

"""Why each cell went undetected: it was too low, its line is switched off there, or it dropped out by chance.

A line that is switched off loses each group of samples, whole, with some chance q. The evidence for that is weighed
against the chance that the fit gives to the same gaps. Samples may be grouped in several ways: singly, by each of
their features, and by the gaps that they share.
"""

from dataclasses import replace

import numpy as np
import scipy
from scipy.special import expit, logsumexp

from rankfill.censoring.detection import Detection
from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.methods.bayes.sites import Sites

_LEAST_DROPOUT, _LEAST_OFF_RATE, _MOST_OFF_RATE = 1e-3, 1e-3, 0.2
# Without replicates, dropouts past this share could be a misfit column's low values, unless those are impossible.
_MOST_DROPOUT, _IMPOSSIBLE = 0.02, 1e-4
_SURPRISING = 0.03  # among replicates, a cell more likely than this to be too low needs no other cause
_LOST_SHARES = np.array([0.25, 0.5, 0.75])[:, None]
_SINGLY = 0.1  # the prior weight of ungrouped samples, beside 1 for each grouping
# Samples are grouped if they agree in this share of the lines that are switched off, given enough of those.
_AGREEMENT, _FEWEST_SWITCHED, _MOST_SAMPLES = 0.85, 10, 1000


class _Blocks:
    """The missing cells by line and group."""

    def __init__(self, sites: Sites, side: int, groups: Integers) -> None:
        width, self.count = int(groups.max()) + 1, sites.shape[side]
        seen, missing = (
            cells[side].astype(np.int64) * width + groups[cells[1 - side]] for cells in (sites.observed, sites.missing)
        )
        seen, (blocks, self.of_cells) = np.unique(seen), np.unique(missing, return_inverse=True)
        self.lines, self.kept = blocks // width, np.bincount(seen // width, minlength=self.count)
        self.whole = ~np.isin(blocks, seen)

    def weighed(self, missed: Floats) -> tuple[Floats, Floats]:
        """Each line's log Bayes factor for being switched off and, if it is, each cell's chance of lying there."""
        lost = np.log(_LOST_SHARES) + np.where(self.whole, -np.bincount(self.of_cells, np.log(missed)), -np.inf)
        either = np.logaddexp(np.log1p(-_LOST_SHARES), lost)
        ratios = np.array([np.bincount(self.lines, each, self.count) for each in either])
        ratios += self.kept * np.log1p(-_LOST_SHARES)
        evidence = logsumexp(ratios, axis=0)
        probabilities = np.sum(np.exp(lost - either) * np.exp(ratios - evidence)[:, self.lines], axis=0)
        return evidence - np.log(len(ratios)), probabilities[self.of_cells]


class Causes:
    def __init__(self, sites: Sites, curve: Detection) -> None:
        self.sites, self.side = sites, curve.side
        self.blocks = [_Blocks(sites, self.side, groups) for groups in curve.groupings]
        self.switched = np.zeros(sites.shape[self.side])

    def _by_line(self, weights: Floats | Booleans) -> Floats:
        return np.bincount(self.sites.missing[self.side], weights, len(self.switched)).astype(float)

    def shares(self, curve: Detection, under: Floats, usually: Floats) -> Floats:
        """(too low, switched off) for each missing cell, from its chance of falling `under` the curve.

        A switch is weighed against the chance as it `usually` is, in a line that is no harder to detect than most.
        """
        low, lines = (1 - curve.dropout) * np.maximum(under, 1e-300), self.sites.missing[self.side]
        missed, expected = curve.dropout + low, curve.dropout + (1 - curve.dropout) * np.maximum(usually, 1e-300)
        factors, probabilities = map(np.array, zip(*(each.weighed(expected) for each in self.blocks), strict=True))
        priors = np.r_[_SINGLY, np.ones(len(factors) - 1)]
        factors += np.log(priors / priors.sum())[:, None]
        evidence = logsumexp(factors, axis=0)
        there = np.sum(np.exp(factors - evidence)[:, lines] * probabilities, axis=0) > 0.5
        # One gap is no sign of a switch, and a line with no value has no level to fall from.
        able = (self._by_line(there) > 1) & (self.blocks[0].kept > 0)
        self.switched = expit(np.log(curve.off_rate / (1 - curve.off_rate) + 1e-300) + evidence) * able
        off = self.switched[lines] * there * ((usually < _SURPRISING) | (not curve.replicates))
        return np.array([(1 - off) * low / missed, off])

    def learned(self, curve: Detection, shares: Floats, under: Floats) -> Detection:
        """With the rates that these shares imply. Under a known limit nothing drops out."""
        dropped = (1 - shares.sum(axis=0)) / (len(self.sites.order) - shares.sum())
        most = 1 if curve.replicates else _MOST_DROPOUT + dropped[under < _IMPOSSIBLE].sum()
        dropout = curve.dropout and float(np.clip(dropped.sum(), _LEAST_DROPOUT, most))
        return replace(
            curve, dropout=dropout, off_rate=float(np.clip(self.switched.mean(), _LEAST_OFF_RATE, _MOST_OFF_RATE))
        )

    def first(self, curve: Detection, under: Floats) -> Detection:
        """Gaps that cannot be low start as dropouts, and become switches only if they cluster."""
        dropped = np.sum(under < _IMPOSSIBLE) / (len(self.sites.values) + np.sum(under < _IMPOSSIBLE))
        return replace(curve, dropout=curve.dropout and max(curve.dropout, float(dropped)))

    def regrouped(self, curve: Detection) -> Detection:
        """With one more grouping, of the samples that the switched-off lines lose together."""
        lines, samples = self.sites.missing[self.side], self.sites.missing[1 - self.side]
        chosen, width = self.switched > 0.5, curve.groupings.shape[1]
        if chosen.sum() < _FEWEST_SWITCHED or width > _MOST_SAMPLES:
            return curve
        signs = np.ones((int(chosen.sum()), width))
        signs[(np.cumsum(chosen) - 1)[lines[chosen[lines]]], samples[chosen[lines]]] = -1
        groups = scipy.sparse.csgraph.connected_components(signs.T @ signs > (2 * _AGREEMENT - 1) * len(signs))[1]
        self.blocks.append(_Blocks(self.sites, self.side, groups))
        return replace(curve, groupings=np.vstack([curve.groupings, groups]))

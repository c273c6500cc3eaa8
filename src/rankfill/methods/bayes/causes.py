"""Why each cell went undetected: it was too low, its analyte is switched off there, or it dropped out at random.

An analyte that is switched off loses each group of samples, whole, with some probability q. The evidence for that is
weighed against the probability that the fit gives to the same gaps. Samples may be grouped in several ways: singly, by
each of their features, and by the gaps that they share.
"""

from dataclasses import replace

import numpy as np
import scipy
from scipy.special import expit, logsumexp

from rankfill.censoring.detection import Detection
from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.methods.bayes.sites import Sites

_LEAST_DROPOUT = 1e-3
_LEAST_OFF_RATE = 1e-3
_MOST_OFF_RATE = 0.2
# Without replicates, dropouts past this share could be a misfit column's low values, unless those are impossible.
_MOST_DROPOUT = 0.02
_IMPOSSIBLE = 1e-4
_SURPRISING = 0.03  # among replicates, a cell more likely than this to be too low needs no other cause
_LOST_SHARES = np.array([0.25, 0.5, 0.75])[:, None]  # the values of q, equally likely
_SINGLY = 0.1  # the prior weight of ungrouped samples, beside 1 for each grouping
# Samples are grouped if they agree in this share of the analytes that are switched off, given enough of those.
_AGREEMENT = 0.85
_FEWEST_SWITCHED = 10
_MOST_SAMPLES = 1000


class _Blocks:
    """The missing cells in blocks, one for each analyte and group of samples that has any."""

    def __init__(self, sites: Sites, side: int, groups: Integers) -> None:
        group_count = int(groups.max()) + 1
        observed_keys, missing_keys = (
            cells[side].astype(np.int64) * group_count + groups[cells[1 - side]]
            for cells in (sites.observed, sites.missing)
        )
        observed_blocks = np.unique(observed_keys)
        blocks, self.block_of_cell = np.unique(missing_keys, return_inverse=True)

        self.analyte_count = sites.shape[side]
        self.analytes = blocks // group_count
        self.wholly_missing = ~np.isin(blocks, observed_blocks)
        self.observed_groups = np.bincount(observed_blocks // group_count, minlength=self.analyte_count)

    def weighed(self, missed: Floats) -> tuple[Floats, Floats]:
        """Each analyte's log Bayes factor for being switched off and, if it is, each cell's probability of lying there.

        `missed` is each cell's probability of going missing without a switch.
        """
        # Log likelihood ratios against no switch, by q and block: that it was lost, and that it was lost or kept.
        log_missed = np.bincount(self.block_of_cell, np.log(missed))
        lost = np.log(_LOST_SHARES) + np.where(self.wholly_missing, -log_missed, -np.inf)
        either = np.logaddexp(np.log1p(-_LOST_SHARES), lost)

        ratios = np.array([np.bincount(self.analytes, by_block, self.analyte_count) for by_block in either])
        ratios += self.observed_groups * np.log1p(-_LOST_SHARES)
        evidence = logsumexp(ratios, axis=0)
        probabilities = np.sum(np.exp(lost - either) * np.exp(ratios - evidence)[:, self.analytes], axis=0)
        return evidence - np.log(len(ratios)), probabilities[self.block_of_cell]


class Causes:
    """`switched` is each analyte's probability of being switched off, as of the last call of `shares`."""

    def __init__(self, sites: Sites, curve: Detection) -> None:
        self.sites = sites
        self.side = curve.side
        self.blocks = [_Blocks(sites, self.side, groups) for groups in curve.groupings]
        self.switched = np.zeros(sites.shape[self.side])

    def _by_analyte(self, weights: Floats | Booleans) -> Floats:
        return np.bincount(self.sites.missing[self.side], weights, len(self.switched)).astype(float)

    def shares(self, curve: Detection, under: Floats, usually_under: Floats) -> Floats:
        """(too low, switched off) for each missing cell, from its probability of falling `under` the curve.

        A switch is weighed against `usually_under`, the same in an analyte that is no harder to detect than most.
        """
        analytes = self.sites.missing[self.side]
        too_low = (1 - curve.dropout) * np.maximum(under, 1e-300)
        missed = curve.dropout + too_low
        usually_missed = curve.dropout + (1 - curve.dropout) * np.maximum(usually_under, 1e-300)

        by_grouping = [blocks.weighed(usually_missed) for blocks in self.blocks]
        log_factors, probabilities = map(np.array, zip(*by_grouping, strict=True))
        priors = np.r_[_SINGLY, np.ones(len(log_factors) - 1)]
        log_factors += np.log(priors / priors.sum())[:, None]
        evidence = logsumexp(log_factors, axis=0)
        in_lost_group = np.sum(np.exp(log_factors - evidence)[:, analytes] * probabilities, axis=0) > 0.5

        # One gap is no sign of a switch, and an analyte with no value has no level to fall from.
        can_switch = (self._by_analyte(in_lost_group) > 1) & (self.blocks[0].observed_groups > 0)
        prior_log_odds = np.log(curve.off_rate / (1 - curve.off_rate) + 1e-300)
        self.switched = expit(prior_log_odds + evidence) * can_switch

        needs_cause = (usually_under < _SURPRISING) | (not curve.replicates)
        off = self.switched[analytes] * in_lost_group * needs_cause
        return np.array([(1 - off) * too_low / missed, off])

    def learned(self, curve: Detection, shares: Floats, under: Floats) -> Detection:
        """With the rates that these shares imply. Under a known limit nothing drops out."""
        dropout = curve.dropout
        if dropout:
            dropped = (1 - shares.sum(axis=0)) / (len(self.sites.order) - shares.sum())
            most = 1 if curve.replicates else _MOST_DROPOUT + dropped[under < _IMPOSSIBLE].sum()
            dropout = float(np.clip(dropped.sum(), _LEAST_DROPOUT, most))
        off_rate = float(np.clip(self.switched.mean(), _LEAST_OFF_RATE, _MOST_OFF_RATE))
        return replace(curve, dropout=dropout, off_rate=off_rate)

    def first(self, curve: Detection, under: Floats) -> Detection:
        """Gaps that cannot be low start as dropouts, and become switches only if they cluster."""
        if not curve.dropout:
            return curve
        impossible_count = np.sum(under < _IMPOSSIBLE)
        dropped = impossible_count / (len(self.sites.values) + impossible_count)
        return replace(curve, dropout=max(curve.dropout, float(dropped)))

    def regrouped(self, curve: Detection) -> Detection:
        """With one more grouping, of the samples that the switched-off analytes lose together."""
        is_off = self.switched > 0.5
        sample_count = curve.groupings.shape[1]
        if is_off.sum() < _FEWEST_SWITCHED or sample_count > _MOST_SAMPLES:
            return curve

        # A row for each switched-off analyte, with −1 in the samples where it is missing.
        analytes, samples = self.sites.missing[self.side], self.sites.missing[1 - self.side]
        row_of_analyte = np.cumsum(is_off) - 1
        off_cells = is_off[analytes]
        signs = np.ones((int(is_off.sum()), sample_count))
        signs[row_of_analyte[analytes[off_cells]], samples[off_cells]] = -1

        agree = signs.T @ signs > (2 * _AGREEMENT - 1) * len(signs)
        groups = scipy.sparse.csgraph.connected_components(agree)[1]
        self.blocks.append(_Blocks(self.sites, self.side, groups))
        return replace(curve, groupings=np.vstack([curve.groupings, groups]))

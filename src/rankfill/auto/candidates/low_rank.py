"""The Bayesian low-rank model, informed by the mask and by any features."""

from dataclasses import replace

import numpy as np

from rankfill.auto.candidates.base import Candidate, Context, Variant, on_power_scale
from rankfill.methods.bayes.method import Bayes

LOW_RANK = "low rank"

# Indicators would each take a dimension, at great cost and no gain.
_RANK_WITH_CATEGORIES, _TOLERANCE_WITH_CATEGORIES = 16, 1e-3


def _low_rank(context: Context, column_scales: bool | None) -> Variant:
    method = Bayes(column_scales=column_scales, mechanism=context.uses_mask)
    if context.problem.nominal_slots:
        method = replace(method, max_rank=_RANK_WITH_CATEGORIES, tol=_TOLERANCE_WITH_CATEGORIES)
    return Variant(LOW_RANK, method, knows_empty_rows=True, keeps_checkpoint=True)


class LowRankCandidate(Candidate):
    needs_dense = False

    def variants(self, context: Context) -> list[Variant]:
        return [_low_rank(context, context.column_scales)]


class PowerLowRankCandidate(Candidate):
    def variants(self, context: Context) -> list[Variant]:
        if context.power_transform is None:
            return []
        # Columns at different powers are in different units. At one power, their spreads decide that afresh.
        powers_differ = np.ptp(context.power_transform.powers[:-1]) > 0
        return on_power_scale(_low_rank(context, True if powers_differ else None), context, refines=True)

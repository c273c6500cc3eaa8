"""A heavily shrunk low-rank fit, which wins where the signal is too weak for the Bayesian model to keep."""

from dataclasses import dataclass

import numpy as np

from rankfill.auto.candidates.base import Candidate, Context, Variant
from rankfill.auto.candidates.low_rank import LOW_RANK
from rankfill.methods.base import Method, Problem
from rankfill.methods.convex import solver
from rankfill.methods.convex.method import ConvexMethod
from rankfill.methods.convex.preparation import prepare
from rankfill.methods.convex.regulariser import Regulariser
from rankfill.methods.scorer import Scorer

_NAME = "shrunk low rank"
_SHARES = 0.55 * 0.5 ** np.arange(11)  # from just inside the noise, down to where nothing is shrunk
_ROUGH_TOLERANCE, _ROUGH_SWEEPS = 0.02, 60


@dataclass(frozen=True)
class Shrunk(Method):
    """Minimise ½ Σ (a − y)² + penalty · ‖A‖* roughly, the penalty being a `share` of the least that leaves A zero."""

    column_scales: bool | None
    share: float

    def fit(self, problem: Problem) -> Scorer:
        prepared = prepare(problem, column_scales=self.column_scales)
        largest = solver.largest_ridge(prepared.centred, prepared.rates, prepared.dtype, problem.seed)
        ridge = self.share * max(largest, 1e-6)
        goal = solver.Goal(_ROUGH_TOLERANCE, _ROUGH_SWEEPS, problem.seed, rough=True)
        start = ConvexMethod.start(problem, prepared)
        found = solver.solve(prepared.centred, Regulariser(ridge, prepared.rates), start, goal)
        return prepared.scorer(found.left, found.right, rule={"ridge": ridge}, description=_NAME)


class ShrunkCandidate(Candidate):
    def variants(self, context: Context) -> list[Variant]:
        first, *weaker = (Shrunk(context.column_scales, share) for share in _SHARES.tolist())
        return [Variant(_NAME, first, path=tuple(weaker), refines=LOW_RANK)]

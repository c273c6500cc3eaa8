"""The methods that suit a table."""

from dataclasses import dataclass, replace
from typing import Self

from rankfill.kinds.skew import straightened
from rankfill.kinds.transform import Transform
from rankfill.methods.base import Method, Problem
from rankfill.methods.bayes.method import Bayes
from rankfill.methods.convex import solver
from rankfill.methods.convex.method import ConvexMethod
from rankfill.methods.convex.preparation import prepare
from rankfill.methods.convex.regulariser import Regulariser
from rankfill.methods.scorer import Scorer
from rankfill.methods.simple import Additive, ColumnMeans

LOW_RANK, SHRUNK, MEAN = "low rank", "shrunk low rank", "column mean"
_FIRST_SHARE, _SHARE_STEP, _LEAST_SHARE = 0.55, 0.5, 1e-3
_ROUGH_TOLERANCE, _ROUGH_SWEEPS = 0.02, 60


@dataclass(frozen=True)
class Shrunk(Method):
    """Minimise ½ Σ (a − y)² + penalty · ‖A‖* roughly, the penalty being a `share` of the least that leaves A zero."""

    column_scales: bool
    share: float = _FIRST_SHARE

    def weaker(self) -> Self | None:
        return replace(self, share=_SHARE_STEP * self.share) if self.share > _LEAST_SHARE else None

    def fit(self, problem: Problem) -> Scorer:
        prepared = prepare(problem, column_scales=self.column_scales)
        ridge = self.share * max(
            solver.largest_ridge(prepared.centred, prepared.rates, prepared.dtype, problem.seed), 1e-6
        )
        goal = solver.Goal(_ROUGH_TOLERANCE, _ROUGH_SWEEPS, problem.seed, rough=True)
        found = solver.solve(
            prepared.centred, Regulariser(ridge, prepared.rates), ConvexMethod.start(problem, prepared), goal
        )
        return prepared.scorer(found.left, found.right, rule={"ridge": ridge}, description=SHRUNK)


@dataclass(frozen=True, eq=False)
class Curved(Method):
    """A method on the roots or logarithms of skewed columns. Its fills are still means on the original scale."""

    method: Method
    transform: Transform

    def for_check(self) -> Method:
        return replace(self, method=self.method.for_check())

    def fit(self, problem: Problem) -> Scorer:
        return self.method.fit(replace(problem, transform=self.transform))


def candidates(problem: Problem, transform: Transform, column_scales: bool | None) -> dict[str, Method]:
    """`transform` has the table's own centres and scales."""
    by_column = transform.by_column
    found: dict[str, Method] = {LOW_RANK: Bayes(column_scales=by_column)}
    if (curved := straightened(problem.transform, problem.layout.dense, not transform.differ_in_unit)) is not None:
        own_scales = True if transform.differ_in_unit else column_scales
        found[f"{LOW_RANK}, curved"] = Curved(Bayes(column_scales=own_scales), curved)
    return found | {SHRUNK: Shrunk(by_column), "offsets": Additive(by_column), MEAN: ColumnMeans(by_column)}

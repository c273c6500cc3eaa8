"""The methods that suit a table."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.methods.base import Method, Problem
from rankfill.methods.bayes.method import Bayes
from rankfill.methods.convex import solver
from rankfill.methods.convex.method import ConvexMethod
from rankfill.methods.convex.preparation import prepare
from rankfill.methods.convex.regulariser import Regulariser
from rankfill.methods.mixture.method import Mixture
from rankfill.methods.ordered import grid
from rankfill.methods.ordered.panel import MOST_PERIODS, Panel
from rankfill.methods.ordered.series import Series
from rankfill.methods.scorer import Scorer
from rankfill.methods.simple import Additive, ColumnMeans
from rankfill.transforms.skew import straightened
from rankfill.transforms.transform import Transform
from rankfill.validation.gaps import is_series

LOW_RANK, MIXTURE, PANEL, SHRUNK, MEAN = "low rank", "mixture", "panel", "shrunk low rank", "column mean"
CURVED = f"{LOW_RANK}, curved"
_FIRST_SHARE, _SHARE_STEP, _LEAST_SHARE = 0.55, 0.5, 1e-3
_ROUGH_TOLERANCE, _ROUGH_SWEEPS = 0.02, 60
_PANELS = {PANEL: 3.0, f"{PANEL}, stationary": 1e6}  # and the strength of each one's kernel
_FEWEST_PERIODS = 3
_WIDE = np.log(20)
_CATEGORY_RANK, _CATEGORY_TOLERANCE = 16, 1e-3  # indicators would each take a dimension, at great cost and no gain
_MANY = 150  # a panel with fewer units gains nothing from a mixture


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
class PowerTransformed(Method):
    """A method on the roots or logarithms of skewed columns. Its fills are still means on the original scale."""

    method: Method
    transform: Transform

    def for_validation(self) -> Method:
        return replace(self, method=self.method.for_validation())

    def again(self, problem: Problem, earlier: Scorer) -> Scorer:
        return self.method.again(replace(problem, transform=self.transform), earlier)

    def fit(self, problem: Problem) -> Scorer:
        return self.method.fit(replace(problem, transform=self.transform))


def by_ratio(problem: Problem) -> Problem:
    """Positive lines that differ in size many times over, as countries or proteins do, are fitted on logarithms.

    Otherwise the largest would choose the weights, and their errors would swamp the smallest.
    """
    order, transform, dense = problem.order, problem.transform, problem.layout.dense
    if transform.log or _is_long(problem):
        return problem
    if order is not None and order.groups is not None:
        wide = np.array([_differ_in_size(panel) for panel in grid.stacked(order, dense)])
        wide = np.pad(wide, (0, len(transform.powers) - len(wide)))
    else:
        alike = (order is not None and order.axis == "columns") or (not problem.categories and _in_one_unit(dense))
        wide = np.full(len(transform.powers), alike and _differ_in_size(dense))
    wide &= np.isinf(transform.bounds.high) & (transform.bounds.low >= 0)
    return replace(problem, transform=replace(transform, powers=np.where(wide, 0, transform.powers)))


def _log_means(values: Floats, axis: int) -> Floats:
    counts = np.sum(values > 0, axis=axis)
    return np.asarray(np.log(np.where(values > 0, values, 1)).sum(axis=axis)[counts > 0] / counts[counts > 0])


def _differ_in_size(lines: Floats) -> bool:
    levels = _log_means(lines, 1)
    return bool(len(levels) and not np.any(lines <= 0) and np.ptp(np.quantile(levels, [0.05, 0.95])) > _WIDE)


def _in_one_unit(dense: Floats) -> bool:
    return bool(len(levels := _log_means(dense, 0)) > 2 and np.ptp(levels) < _WIDE / 2)


def _is_long(problem: Problem) -> bool:
    order = problem.order
    return order is not None and (is_series(order, problem.layout.shape) or order.periods.max() >= MOST_PERIODS)


def _in_time(problem: Problem, by_column: bool) -> dict[str, Method]:
    order = problem.order
    if order is None or order.periods.max() < _FEWEST_PERIODS - 1 or (order.axis == "columns" and problem.categories):
        return {}
    if _is_long(problem):
        return {"series": Series(by_column)}
    return {name: Panel(by_column, strength) for name, strength in _PANELS.items()}


def candidates(problem: Problem, transform: Transform, low_rank: Bayes, rows: int) -> dict[str, Method]:
    """`transform` has the table's own centres and scales, and `rows` counts those that will be filled."""
    by_column, one_unit = transform.by_column, not transform.differ_in_unit
    if problem.categories:
        low_rank = replace(low_rank, max_rank=_CATEGORY_RANK, tol=_CATEGORY_TOLERANCE)
    found: dict[str, Method] = {LOW_RANK: replace(low_rank, column_scales=by_column)}
    in_time = _in_time(problem, by_column)
    if Mixture.suits(problem) and not (in_time and problem.order and problem.order.axis == "columns" and rows < _MANY):
        found[MIXTURE] = Mixture(rows=rows).for_validation() if in_time else Mixture(rows=rows)
    if (curved := straightened(problem.transform, problem.layout.dense, one_unit)) is not None:
        found[CURVED] = PowerTransformed(low_rank if one_unit else found[LOW_RANK], curved)
        in_time |= {f"{name}, curved": PowerTransformed(method, curved) for name, method in list(in_time.items())[:1]}
    plain = {SHRUNK: Shrunk(by_column), "offsets": Additive(by_column), MEAN: ColumnMeans(by_column)}
    return found | in_time | plain

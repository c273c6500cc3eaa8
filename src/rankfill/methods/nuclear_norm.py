"""Completion under the nuclear norm: weighted or not, penalised or constrained, plain or scaled by sampling rates."""

from dataclasses import dataclass, replace

import numpy as np

from rankfill import limits
from rankfill.common.arrays import Floats
from rankfill.common.settings import require_positive
from rankfill.engine.cells import Cells
from rankfill.errors import InputError
from rankfill.methods.base import Problem
from rankfill.methods.convex import solver
from rankfill.methods.convex.method import ConvexMethod
from rankfill.methods.convex.preparation import Prepared
from rankfill.methods.convex.radius import solve_within
from rankfill.methods.convex.regulariser import Regulariser
from rankfill.methods.convex.tuning import cross_validate
from rankfill.methods.scorer import Scorer, Tuning

_PATH_STEP = 0.75
_PATH_TOLERANCE = 0.02
# An exact fit can have twice the rank of a rough one, and must stay within the width limit.
_PATH_SHARE_OF_WIDTH = 3 / 8


@dataclass(frozen=True, kw_only=True)
class NuclearNorm(ConvexMethod):
    """Minimise ½ Σ w (a − y)² + penalty · ‖A‖*, or the loss alone under ‖A‖* ≤ radius.

    With neither given, the penalty is cross-validated. `by_rates` puts ‖R^½ A C^½‖* in the norm's place, R and C being
    the rows' and columns' counts over their means: the weighted trace norm of Negahban and Wainwright.
    """

    penalty: float | None = None
    radius: float | None = None
    by_rates: bool = False

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "penalty", "radius")
        if self.penalty is not None and self.radius is not None:
            raise InputError("Give a penalty or a radius, not both: each one settles the other.")

    def fit(self, problem: Problem) -> Scorer:
        prepared = self.prepare(problem)
        counts = prepared.cells.counts
        mean_counts = [side_counts[side_counts > 0].mean() for side_counts in counts]
        rates = prepared.rates
        if self.by_rates:
            rates = np.maximum(counts[0], 1) / mean_counts[0], np.maximum(counts[1], 1) / mean_counts[1]
        goal = solver.Goal(self.tol, self.max_iterations, problem.seed)

        penalty = self.penalty
        tuning = None
        if self.radius is not None:
            largest = solver.largest_ridge(prepared.centred, rates, prepared.dtype, problem.seed)
            prepared = self.in_double(prepared)
            ridge, state = solve_within(prepared.centred, self.radius / prepared.unit, rates, largest, goal)
            setting = f"radius {self.radius:.4g}"
        else:
            if penalty is None:
                tuning = problem.checkpoint.once("tuning", lambda: _tune_penalty(prepared, rates, problem.seed))
                penalty = tuning.chosen
            ridge = penalty / prepared.unit
            # Residuals end up about the size of the ridge, and single precision must resolve them to the tolerance.
            if ridge * self.tol < 1e-5 * np.sqrt(max(mean_counts)):
                prepared = self.in_double(prepared)
            start = self.start(problem, prepared)
            state = solver.solve(prepared.centred, Regulariser(ridge, rates), start, goal, problem.checkpoint)
            setting = _describe_penalty(penalty, tuning)

        rule = {"ridge_by_cell": ridge / mean_counts[0]} if self.by_rates else {"ridge": ridge}
        name = "weighted trace norm" if self.by_rates else "nuclear norm"
        return replace(self, penalty=penalty).fitted(prepared, state, f"{name}, {setting}", tuning, **rule)


def _tune_penalty(prepared: Prepared, rates: tuple[Floats, Floats], seed: int) -> Tuning:
    rough = solver.Goal(_PATH_TOLERANCE, 60, seed, rough=True)

    def solve(cells: Cells, ridge: float, start: solver.Iterate) -> solver.Iterate:
        return solver.solve(cells, Regulariser(ridge, rates), start, rough)

    first = max(solver.largest_ridge(prepared.centred, rates, prepared.dtype, seed), 1e-6)
    width = limits.FACTOR_WIDTH
    most_rank = _PATH_SHARE_OF_WIDTH * width if min(prepared.cells.shape) > width else np.inf
    return cross_validate(prepared, "penalty", first, _PATH_STEP, solve, seed, most_rank)


def _describe_penalty(penalty: float, tuning: Tuning | None) -> str:
    setting = f"penalty {penalty:.4g}"
    if tuning is None:
        return setting
    error_still_falling = tuning.measures.argmin() == len(tuning.measures) - 1
    if tuning.chosen > tuning.settings[-1] and error_still_falling:
        return f"{setting} (cross-validated, within the rank limit)"
    return f"{setting} (cross-validated)"

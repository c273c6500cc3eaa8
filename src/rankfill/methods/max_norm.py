"""Completion under a bound on the max norm."""

from dataclasses import dataclass, replace

import numpy as np

from rankfill.common.settings import require_count, require_positive
from rankfill.engine.cells import Cells
from rankfill.errors import InputError
from rankfill.methods.base import Problem
from rankfill.methods.convex import solver
from rankfill.methods.convex.method import ConvexMethod
from rankfill.methods.convex.preparation import Prepared
from rankfill.methods.convex.regulariser import Regulariser
from rankfill.methods.convex.tuning import cross_validate
from rankfill.methods.scorer import Scorer, Tuning

_PATH_STEP = 1.4
_PATH_TOLERANCE = 0.05


@dataclass(frozen=True, kw_only=True)
class MaxNorm(ConvexMethod):
    """Minimise ½ Σ w (a − y)² + ridge/2 · (‖U‖² + ‖V‖²) over A = UVᵀ, with each row of U and V of squared length at
    most `radius`. That is ‖A‖max ≤ radius.

    The radius is given; or is √rank · bound, which holds every matrix of that rank with entries within ±bound; or is
    cross-validated.
    """

    radius: float | None = None
    rank: int | None = None
    bound: float | None = None
    ridge: float = 0.0
    tol: float = 1e-2

    def __post_init__(self) -> None:
        super().__post_init__()
        require_positive(self, "radius", "bound")
        require_positive(self, "ridge", zero=True, required=True)
        if self.rank is not None:
            require_count("rank", self.rank)
        if (self.rank is None) != (self.bound is None) or (self.radius and self.rank):
            raise InputError("Give a radius, or a rank together with a bound on the entries, or none of the three.")

    def fit(self, problem: Problem) -> Scorer:
        prepared = self.prepare(problem)
        ridge = self.ridge / prepared.unit
        radius = float(np.sqrt(self.rank)) * self.bound if self.rank and self.bound else self.radius
        tuning = None
        if radius is None:
            tuning = problem.checkpoint.once("tuning", lambda: _tune_radius(prepared, ridge, problem.seed))
            radius = tuning.chosen

        cap = radius / prepared.unit
        regulariser = Regulariser(ridge, prepared.rates, cap)
        goal = solver.Goal(self.tol, self.max_iterations, problem.seed)
        state = solver.solve(prepared.centred, regulariser, self.start(problem, prepared), goal, problem.checkpoint)

        name = f"max norm, radius {radius:.4g}"
        if tuning:
            name += " (cross-validated)"
        settled = replace(self, radius=radius, rank=None, bound=None)
        return settled.fitted(prepared, state, name, tuning, ridge=ridge, cap=cap)


def _tune_radius(prepared: Prepared, ridge: float, seed: int) -> Tuning:
    rates = prepared.rates
    rough = solver.Goal(_PATH_TOLERANCE, 30, seed, rough=True)

    def solve(cells: Cells, cap: float, start: solver.Iterate) -> solver.Iterate:
        return solver.solve(cells, Regulariser(ridge, rates, cap), start, rough)

    root_mean_square = np.sqrt(2 * solver.half_squares(prepared.centred) / prepared.cells.size)
    first = max(0.25 * float(root_mean_square), 1e-6)
    return cross_validate(prepared, "radius", first, _PATH_STEP, solve, seed)

"""Completion under a bound on the max norm."""

from dataclasses import dataclass, replace

import numpy as np

from rankfill.common.settings import require_count, require_positive
from rankfill.engine.cells import Cells
from rankfill.errors import InputError
from rankfill.methods.base import Problem
from rankfill.methods.convex import solver
from rankfill.methods.convex.method import ConvexMethod
from rankfill.methods.convex.regulariser import Regulariser
from rankfill.methods.convex.tuning import cross_validate
from rankfill.methods.scorer import Scorer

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
        prepared, seed, tuning = self.prepare(problem), problem.seed, None
        radius = float(np.sqrt(self.rank)) * self.bound if self.rank and self.bound else self.radius
        ridge, rates = self.ridge / prepared.unit, prepared.rates

        def solve(cells: Cells, cap: float, start: solver.Iterate) -> solver.Iterate:
            rough = solver.Goal(_PATH_TOLERANCE, 30, seed, rough=True)
            return solver.solve(cells, Regulariser(ridge, rates, cap), start, rough)

        if radius is None:
            typical = np.sqrt(2 * solver.half_squares(prepared.centred) / prepared.cells.size)
            first = max(0.25 * float(typical), 1e-6)
            tuning = problem.checkpoint.once(
                "tuning", lambda: cross_validate(prepared, "radius", first, _PATH_STEP, solve, seed)
            )
            radius = tuning.chosen
        cap, start = radius / prepared.unit, self.start(problem, prepared)
        goal = solver.Goal(self.tol, self.max_iterations, seed)
        state = solver.solve(prepared.centred, Regulariser(ridge, rates, cap), start, goal, problem.checkpoint)
        name = f"max norm, radius {radius:.4g}{' (cross-validated)' if tuning else ''}"
        return replace(self, radius=radius, rank=None, bound=None).fitted(
            prepared, state, name, tuning, ridge=ridge, cap=cap
        )

"""The low-rank missing mechanism with every constraint of Mao, Wong and Chen, solved on dense arrays."""

from typing import Literal

import numpy as np

from rankfill.errors import InputError
from rankfill.propensity.dense.fast import solve_fast
from rankfill.propensity.dense.mask import Mask
from rankfill.propensity.dense.printed import solve_printed
from rankfill.propensity.dense.problem import MaskProblem, Solution

__all__ = ["MaskProblem", "Solution", "largest_penalty", "solve"]

SOLVERS = {"fast": solve_fast, "printed": solve_printed}
SINGLE_PRECISION_ERROR = 1e-6


def largest_penalty(problem: MaskProblem) -> float:
    """The penalty from which Z = 0 is optimal. Under ΣZ = 0 it is an upper bound, and usually a close one."""
    cells = Mask(problem, np.float64)
    # The margin keeps single-precision rounding from letting a first direction in.
    return cells.operator_norm(cells.null_iterate().multiplier) * (1 + 1e-5)


def solve(
    problem: MaskProblem,
    penalty: float,
    *,
    solver: Literal["fast", "printed"] = "fast",
    tol: float = 1e-4,
    max_iterations: int = 2000,
    start: Solution | None = None,
) -> Solution:
    """Minimise −ℓ(μJ + Z) + penalty · ‖Z‖* under the problem's constraints.

    Stops once the relative duality gap is within `tol` and no constraint is broken by more than √tol, which is
    about as closely as such a gap pins Z down. `start` is a solution of any problem with a mask of the same shape.
    """
    if solver not in SOLVERS:
        raise InputError(f"Unknown solver {solver!r}. Choose one of: {', '.join(SOLVERS)}.")
    if not (0 <= penalty < np.inf and tol > 0 and max_iterations >= 1):
        raise InputError(
            "The penalty must be finite and not negative, and tol and max_iterations positive; "
            f"got {penalty}, {tol} and {max_iterations}."
        )
    if start is not None and (len(start.left), len(start.right)) != problem.mask.shape:
        raise InputError("The starting solution belongs to a mask of another shape. Leave `start` out.")

    cells = Mask(problem, np.float32)
    # Rounding errs by so much a cell, and the objective per cell is about the share of the rarer outcome.
    if solver == "printed" or tol * min(cells.observed_share, 1 - cells.observed_share) < SINGLE_PRECISION_ERROR:
        cells = Mask(problem, np.float64)
    return SOLVERS[solver](cells, float(penalty), tol, max_iterations, start)

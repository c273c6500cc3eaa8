"""What the dense solvers are asked, and what they answer. Z, the scores' departures from μ, is called `deviations`."""

from dataclasses import dataclass, field

import numpy as np

from rankfill import limits
from rankfill.common.arrays import Array, Booleans
from rankfill.errors import InputError, LimitError
from rankfill.propensity.links import LINKS


@dataclass(frozen=True, eq=False)
class MaskProblem:
    """Fit P(observed) = link(μ + Z) to a mask, with ‖Z‖∞ ≤ box.

    Equation (3.1) leaves `offset` None, so that μ is free within ±`offset_bound`, and sets `zero_sum`, ΣZ = 0.
    Equation (3.4) fixes `offset` at the μ from (3.1). The 1-bit form fixes it at 0.

    `row_copies` and `column_copies` say how many identical rows or columns each one stands for. Cells where `applies`
    is False are left out of the likelihood, though not out of the constraints.
    """

    mask: Booleans
    link: str = "logistic"
    box: float = np.inf
    offset: float | None = None
    offset_bound: float = np.inf
    zero_sum: bool = False
    row_copies: Array | None = None
    column_copies: Array | None = None
    applies: Booleans | None = None

    def __post_init__(self) -> None:
        if self.mask.ndim != 2 or self.mask.dtype != bool or not self.mask.size:
            raise InputError("The mask must be a two-dimensional boolean array with at least one cell.")
        if self.mask.size > limits.DENSE_SOLVER_CELLS:
            raise LimitError(
                f"The dense solvers take at most {limits.DENSE_SOLVER_CELLS:,} cells and this mask has "
                f"{self.mask.size:,}. Use the logistic link without a box, and winsorise instead of re-estimating."
            )
        if self.link not in LINKS:
            raise InputError(f"Unknown link {self.link!r}. Choose one of: {', '.join(LINKS)}.")
        if not (self.box >= 0 and self.offset_bound >= 0 and np.isfinite(self.offset or 0)):
            raise InputError("The box and the offset's bound must not be negative, and a fixed offset must be finite.")
        for copies, length in zip((self.row_copies, self.column_copies), self.mask.shape, strict=True):
            if copies is not None and (np.shape(copies) != (length,) or not np.all(np.asarray(copies) >= 1)):
                raise InputError("Give one number of copies, at least 1, for each row or column of the mask.")
        if self.applies is not None and (
            self.applies.shape != self.mask.shape or self.applies.dtype != bool or not self.applies.any()
        ):
            raise InputError("`applies` must be a boolean array of the mask's shape with at least one True cell.")


@dataclass(frozen=True, eq=False)
class Point:
    """A solver's current answer: μ, Z = left @ right.T, and the multipliers that can vouch for it."""

    offset: float
    left: Array
    right: Array
    singular_values: Array
    multiplier: Array = field(repr=False)  # of the nuclear norm; its operator norm should be at most the penalty
    sum_multiplier: float  # of ΣZ = 0


@dataclass(frozen=True, eq=False)
class Solution(Point):
    """A finished fit. The factors are balanced, and ordered by singular value.

    `loss` is minus the log-likelihood with Z clipped to the box, and `objective` adds penalty · ‖Z‖*. `gap` is the
    objective's relative distance from a proven lower bound on the optimum. `infeasibility` is the most by which a cell
    leaves the box or the mean of Z misses zero. `rank` leaves out directions that only flatten Z against the box, so
    the factors can be wider than it.
    """

    penalty: float
    rank: int
    loss: float
    objective: float
    gap: float
    infeasibility: float
    iterations: int
    converged: bool

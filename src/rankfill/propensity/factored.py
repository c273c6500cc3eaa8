"""The low-rank mechanism in factored form:

    minimise −ℓ(μ + UVᵀ) + λ/2 (‖U‖² + ‖V‖²),   optionally with ΣUVᵀ = 0, or with μ = 0

which is the nuclear-norm problem (3.1) without its box, once the factors are wide enough. Side 0 is the rows, whose
factors U are `left`, and side 1 is the columns, whose factors V are `right`.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import logit

from rankfill import limits
from rankfill.common.arrays import Floats
from rankfill.engine import lbfgs, tables, threads
from rankfill.engine.kernels.vectors import LANES
from rankfill.propensity.likelihood import Likelihood

_ROUND_STEPS = 6
_MOST_ROUNDS = 120
_SPARE = 3


@dataclass(frozen=True, eq=False)
class Factors:
    """Balanced factors, strongest first. `multiplier` belongs to the constraint ΣZ = 0."""

    offset: float
    left: Floats
    right: Floats
    multiplier: float = 0.0
    loss: float = np.inf
    objective: float = np.inf
    rank: int = 0
    penalty: float = np.inf

    def truncated(self) -> Self:
        """Without the spare directions beyond the rank."""
        return replace(self, left=self.left[:, : self.rank], right=self.right[:, : self.rank])


def noise_edge(likelihood: Likelihood) -> float:
    """About the largest singular value that a uniform mask's residual would have."""
    rate = likelihood.layout.rate
    height, width = likelihood.layout.shape
    return float(np.sqrt(rate * (1 - rate)) * (np.sqrt(height) + np.sqrt(width)))


def _curvatures(likelihood: Likelihood) -> list[Floats]:
    """Roughly Σθ(1 − θ) along each row and each column."""
    lengths = likelihood.layout.shape[::-1]
    return [
        0.7 * (counts + 0.5) * (length - counts + 0.5) / length
        for counts, length in zip(likelihood.counts, lengths, strict=True)
    ]


def _balanced(likelihood: Likelihood, left: Floats, right: Floats) -> tuple[Floats, Floats, Floats]:
    roots = [np.sqrt(copies).astype(np.float32)[:, None] for copies in likelihood.copies]
    left, right, strengths = tables.balance(left * roots[0], right * roots[1])
    # LAPACK's signs can flip on the last bit, and a cluster adds in another order, so the data settles them.
    signs = np.where(tables.column_dots(right * right, right) < 0, -1, 1).astype(np.float32)
    return left * signs / roots[0], right * signs / roots[1], strengths


def probe(
    likelihood: Likelihood, factors: Factors, width: int, seed: int, rounds: int
) -> tuple[Floats, Floats, Floats]:
    """The leading singular triples of the residual W − θ outside the factors' span, by subspace iteration.

    The products come from the likelihood's own slopes: a column of V whose partner in U is zero changes no
    probability, and its partner's slope is the residual times that column.
    """
    used = factors.left.shape[1]
    random = np.random.default_rng([seed, used])
    roots = [np.sqrt(copies).astype(np.float32)[:, None] for copies in likelihood.copies]
    sides = factors.left, factors.right
    spans = [tables.orthonormal(side * root) if used else side for side, root in zip(sides, roots, strict=True)]

    def outside_span(table: Floats, side: int) -> Floats:
        return table - tables.times(spans[side], tables.gram(spans[side], table))

    image: Floats = random.standard_normal((len(factors.right), width), np.float32)
    for side in (1, 0) * rounds:
        basis = tables.orthonormal(outside_span(image, side))
        added = slice(used, used + basis.shape[1])
        extended = [tables.zeros(len(table), used + width, np.float32) for table in sides]
        extended[0][:, :used], extended[1][:, :used] = sides
        extended[side][:, added] = basis / roots[side]
        slopes = likelihood(factors.offset, *extended)[2:]
        image = -slopes[1 - side][:, added] / roots[1 - side]

    left, right, values = tables.balance(basis, outside_span(image, 1))
    scale = (1 / np.sqrt(values)).astype(np.float32)
    return left * scale / roots[0], right * scale / roots[1], values


def start(likelihood: Likelihood, intercept: bool) -> Factors:
    """The fit at rank zero."""
    left, right = (np.zeros((len(copies), 0), np.float32) for copies in likelihood.copies)
    return Factors(float(logit(likelihood.layout.rate)) if intercept else 0.0, left, right)


def widen(likelihood: Likelihood, factors: Factors, penalty: float, width: int, seed: int, rounds: int = 2) -> Factors:
    """Add up to `width` directions, each at about the size that would pay for its penalty."""
    left, right, values = probe(likelihood, factors, width, seed, rounds)

    row_curvatures, column_curvatures = _curvatures(likelihood)
    curvatures = (row_curvatures @ left**2) * (column_curvatures @ right**2) / row_curvatures.sum()
    excess = np.maximum(values - penalty, 0.1 * penalty)
    sizes = np.sqrt(0.5 * excess / np.maximum(curvatures, likelihood.layout.rate / 9))
    # Logits bend: a step that looks right at zero can be far too long for the most extreme cell.
    most_extreme = np.abs(left).max(0, initial=0) * np.abs(right).max(0, initial=0)
    sizes = np.minimum(sizes, 2 / np.sqrt(most_extreme))

    left = np.hstack([factors.left, left * sizes]).astype(np.float32)
    right = np.hstack([factors.right, right * sizes]).astype(np.float32)
    return replace(factors, left=left, right=right)


class _ScaledObjective:
    """The objective as a function of one vector: the offset, then U, then V, each variable scaled by its curvature.

    `sides` holds U and V, unscaled, at the vector that was last unpacked.
    """

    def __init__(
        self, likelihood: Likelihood, factors: Factors, penalty: float, intercept: bool, zero_sum: bool
    ) -> None:
        self.likelihood = likelihood
        self.penalty = penalty
        self.intercept = intercept
        self.zero_sum = zero_sum
        self.multiplier = factors.multiplier
        self.sides = [tables.padded(side, np.float32) for side in (factors.left, factors.right)]
        self.copies = [copies.astype(np.float32) for copies in likelihood.copies]
        self.cell_count = float(np.prod(likelihood.layout.shape, dtype=np.float64))
        self.tasks = [(side, rows) for side in (0, 1) for rows in tables.slices(*self.sides[side].shape)]

        curvatures = _curvatures(likelihood)
        self.stiffness = float(curvatures[0] @ self.copies[0])  # the offset's curvature
        self.offset_unit: float = self.stiffness**-0.5
        mean_squares = [
            curvature @ side**2 / curvature.sum() for curvature, side in zip(curvatures, self.sides, strict=True)
        ]
        self.units = [
            1 / np.sqrt((np.outer(curvature, other_squares) + penalty) * copies[:, None], dtype=np.float32)
            for curvature, other_squares, copies in zip(curvatures, mean_squares[::-1], self.copies, strict=True)
        ]

    def _views(self, vector: Floats) -> list[Floats]:
        left, right = self.sides
        return [vector[1 : 1 + left.size].reshape(left.shape), vector[1 + left.size :].reshape(right.shape)]

    def pack(self, offset: float) -> Floats:
        scaled = [(side / unit).ravel() for side, unit in zip(self.sides, self.units, strict=True)]
        return np.concatenate([[offset / self.offset_unit], *scaled], dtype=np.float32)

    def unpack(self, vector: Floats) -> float:
        """Set `sides`, and return the offset."""
        scaled = self._views(vector)

        def unscale(task: tuple[int, slice]) -> None:
            side, rows = task
            np.multiply(scaled[side][rows], self.units[side][rows], out=self.sides[side][rows])

        threads.each(unscale, self.tasks)
        return float(vector[0]) * self.offset_unit

    def violation(self) -> tuple[float, list[Floats]]:
        """The mean of Z, and the sums of U's rows and of V's that give it. Without the constraint, zero and none."""
        if not self.zero_sum:
            return 0.0, []
        totals: list[Floats] = [copies @ side for copies, side in zip(self.copies, self.sides, strict=True)]
        return float(totals[0] @ totals[1]) / self.cell_count, totals

    def __call__(self, vector: Floats) -> tuple[float, Floats]:
        offset = self.unpack(vector)
        # Under the constraint the logits use Z less its mean, which an augmented Lagrangian then drives to zero.
        mean, totals = self.violation()
        loss, offset_slope, *slopes = self.likelihood(offset - mean, *self.sides)
        sum_slope = (self.multiplier + self.stiffness * mean - offset_slope) / self.cell_count

        gradient = np.empty_like(vector)
        gradient[0] = offset_slope * self.offset_unit if self.intercept else 0
        gradients = self._views(gradient)

        def penalise(task: tuple[int, slice]) -> float:
            """Write these rows' gradient, and return their share of ‖U‖² + ‖V‖²."""
            side, rows = task
            weighted = self.sides[side][rows] * self.copies[side][rows, None]
            slope = slopes[side][rows] + self.penalty * weighted
            if self.zero_sum:
                slope += np.outer(self.copies[side][rows], sum_slope * totals[1 - side])
            np.multiply(slope, self.units[side][rows], out=gradients[side][rows])
            return float(np.vdot(weighted, self.sides[side][rows]))

        squares = sum(threads.each(penalise, self.tasks))
        return loss + self.penalty / 2 * squares + self.multiplier * mean + self.stiffness / 2 * mean**2, gradient

    def loss_within(self, value: float, mean: float) -> float:
        """The likelihood's part of the objective's `value` at `sides`, where Z has this `mean`."""
        squares = sum(
            float(copies @ np.sum(side**2, axis=1, dtype=np.float64))
            for copies, side in zip(self.copies, self.sides, strict=True)
        )
        return value - self.penalty / 2 * squares - self.multiplier * mean - self.stiffness / 2 * mean**2


def descend(
    likelihood: Likelihood, factors: Factors, penalty: float, steps: int, intercept: bool, zero_sum: bool
) -> Factors:
    """One round of quasi-Newton steps, and then an update of the multiplier."""
    objective = _ScaledObjective(likelihood, factors, penalty, intercept, zero_sum)
    point, value = lbfgs.minimise(objective, objective.pack(factors.offset), steps)

    offset = objective.unpack(point)
    mean, _ = objective.violation()
    loss = objective.loss_within(value, mean)
    multiplier = factors.multiplier + objective.stiffness * mean

    left, right, strengths = _balanced(likelihood, *objective.sides)
    # A direction counts once it moves the residual's singular value by a hundredth of the penalty.
    rank = int(np.sum(strengths * objective.stiffness / objective.cell_count > 0.01 * penalty))
    return Factors(offset, left, right, multiplier, loss, loss + penalty * strengths.sum(), rank, penalty)


def solve(
    likelihood: Likelihood,
    factors: Factors,
    penalty: float,
    intercept: bool,
    tolerance: float,
    seed: int,
    most: int = limits.FACTOR_WIDTH,
) -> Factors:
    """Descend until the objective settles, keeping spare directions so that the rank is free to grow to `most`."""
    widest = min(*likelihood.layout.mask.shape, most)
    for _ in range(_MOST_ROUNDS):
        width = factors.left.shape[1]
        if width < widest and (factors.penalty != penalty or factors.rank == width):
            wanted_width = ((factors.rank * 3 // 2 + _SPARE) // LANES + 1) * LANES
            added = min(wanted_width, widest) - factors.rank
            widened = widen(likelihood, factors.truncated(), penalty, added, seed, rounds=1 if factors.rank else 2)
            factors = replace(widened, objective=np.inf)

        previous = factors
        factors = descend(likelihood, factors, penalty, _ROUND_STEPS, intercept, zero_sum=intercept)
        if abs(previous.objective - factors.objective) <= tolerance * factors.objective:
            break
    return factors

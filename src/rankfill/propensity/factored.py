"""The low-rank mechanism in factored form:

    minimise −ℓ(μ + UVᵀ) + λ/2 (‖U‖² + ‖V‖²),   optionally with ΣUVᵀ = 0, or with μ = 0

which is the nuclear-norm problem (3.1) without its box, once the factors are wide enough.
"""

from dataclasses import dataclass, replace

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


def noise_edge(likelihood: Likelihood) -> float:
    """About the largest singular value that a uniform mask's residual would have."""
    rate, (height, width) = likelihood.layout.rate, likelihood.layout.shape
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
    used, random = factors.left.shape[1], np.random.default_rng([seed, factors.left.shape[1]])
    roots = [np.sqrt(copies).astype(np.float32)[:, None] for copies in likelihood.copies]
    sides = factors.left, factors.right
    spans = [tables.orthonormal(side * root) if used else side for side, root in zip(sides, roots, strict=True)]
    image: Floats = random.standard_normal((len(factors.right), width), np.float32)
    for side in (1, 0) * rounds:
        basis = tables.orthonormal(image - tables.times(spans[side], tables.gram(spans[side], image)))
        both = [tables.zeros(len(each), used + width, np.float32) for each in sides]
        both[0][:, :used], both[1][:, :used] = sides
        both[side][:, used : used + basis.shape[1]] = basis / roots[side]
        slopes = likelihood(factors.offset, *both)[2:]
        image = -slopes[1 - side][:, used : used + basis.shape[1]] / roots[1 - side]
    image = image - tables.times(spans[1], tables.gram(spans[1], image))
    left, right, values = tables.balance(basis, image)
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
    by_cell = (row_curvatures @ left**2) * (column_curvatures @ right**2) / row_curvatures.sum()
    sizes = np.sqrt(0.5 * np.maximum(values - penalty, 0.1 * penalty) / np.maximum(by_cell, likelihood.layout.rate / 9))
    # Logits bend: a step that looks right at zero can be far too long for the most extreme cell.
    sizes = np.minimum(sizes, 2 / np.sqrt(np.abs(left).max(0, initial=0) * np.abs(right).max(0, initial=0)))
    left, right = np.hstack([factors.left, left * sizes]), np.hstack([factors.right, right * sizes])
    return replace(factors, left=left.astype(np.float32), right=right.astype(np.float32))


def descend(
    likelihood: Likelihood, factors: Factors, penalty: float, steps: int, intercept: bool, zero_sum: bool
) -> Factors:
    """One round of quasi-Newton steps, on variables scaled by their curvature."""
    sides = [tables.padded(side, np.float32) for side in (factors.left, factors.right)]
    curvatures, copies = _curvatures(likelihood), [each.astype(np.float32) for each in likelihood.copies]
    stiffness = float(curvatures[0] @ copies[0])
    cell_count = float(np.prod(likelihood.layout.shape, dtype=np.float64))
    spreads = [curvature @ side**2 / curvature.sum() for curvature, side in zip(curvatures, sides, strict=True)]
    units = [
        1 / np.sqrt((np.outer(curvature, spread) + penalty) * count[:, None], dtype=np.float32)
        for curvature, spread, count in zip(curvatures, spreads[::-1], copies, strict=True)
    ]
    offset_unit: float = stiffness**-0.5
    work = [(side, rows) for side in (0, 1) for rows in tables.slices(*sides[side].shape)]

    def views(vector: Floats) -> list[Floats]:
        return [
            vector[1 : 1 + sides[0].size].reshape(sides[0].shape),
            vector[1 + sides[0].size :].reshape(sides[1].shape),
        ]

    def unpack(vector: Floats) -> float:
        scaled = views(vector)
        threads.each(lambda at: np.multiply(scaled[at[0]][at[1]], units[at[0]][at[1]], out=sides[at[0]][at[1]]), work)
        return float(vector[0]) * offset_unit

    def mean_of_z() -> tuple[float, list[Floats]]:
        totals: list[Floats] = [count @ side for count, side in zip(copies, sides, strict=True)]
        return float(totals[0] @ totals[1]) / cell_count, totals

    def evaluate(vector: Floats) -> tuple[float, Floats]:
        offset = unpack(vector)
        # Under the constraint the logits use Z less its mean, which an augmented Lagrangian then drives to zero.
        mean, totals = mean_of_z() if zero_sum else (0.0, [])
        loss, offset_slope, *slopes = likelihood(offset - mean, *sides)
        sum_slope = (factors.multiplier + stiffness * mean - offset_slope) / cell_count
        gradient = np.empty_like(vector)
        gradient[0] = offset_slope * offset_unit if intercept else 0
        gradients = views(gradient)

        def finish(at: tuple[int, slice]) -> float:
            side, rows = at
            weighted = sides[side][rows] * copies[side][rows, None]
            slope = slopes[side][rows] + penalty * weighted
            if zero_sum:
                slope += np.outer(copies[side][rows], sum_slope * totals[1 - side])
            np.multiply(slope, units[side][rows], out=gradients[side][rows])
            return float(np.vdot(weighted, sides[side][rows]))

        squares = sum(threads.each(finish, work))
        return loss + penalty / 2 * squares + factors.multiplier * mean + stiffness / 2 * mean**2, gradient

    scaled = [(side / unit).ravel() for side, unit in zip(sides, units, strict=True)]
    point = np.concatenate([[factors.offset / offset_unit], *scaled], dtype=np.float32)
    point, objective = lbfgs.minimise(evaluate, point, steps)
    offset = unpack(point)
    mean = mean_of_z()[0] if zero_sum else 0.0
    squares = sum(
        float(count @ np.sum(side**2, axis=1, dtype=np.float64)) for count, side in zip(copies, sides, strict=True)
    )
    loss = objective - penalty / 2 * squares - factors.multiplier * mean - stiffness / 2 * mean**2
    left, right, strengths = _balanced(likelihood, *sides)
    # A direction counts once it moves the residual's singular value by a hundredth of the penalty.
    rank = int(np.sum(strengths * stiffness / cell_count > 0.01 * penalty))
    return Factors(
        offset,
        left,
        right,
        factors.multiplier + stiffness * mean,
        loss,
        loss + penalty * strengths.sum(),
        rank,
        penalty,
    )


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
            kept = replace(factors, left=factors.left[:, : factors.rank], right=factors.right[:, : factors.rank])
            wanted = ((factors.rank * 3 // 2 + _SPARE) // LANES + 1) * LANES
            factors = replace(
                widen(likelihood, kept, penalty, min(wanted, widest) - kept.rank, seed, 1 + (not kept.rank)),
                objective=np.inf,
            )
        previous, factors = factors, descend(likelihood, factors, penalty, _ROUND_STEPS, intercept, intercept)
        if abs(previous.objective - factors.objective) <= tolerance * factors.objective:
            break
    return factors

"""The max norm and its dual, the Grothendieck norm: semidefinite programs, solved without forming one."""

import numpy as np
from numpy.typing import ArrayLike

from rankfill import limits
from rankfill.common.arrays import Array
from rankfill.common.stopping import Stop
from rankfill.errors import InputError
from rankfill.norms.bracket import Bracket
from rankfill.norms.inputs import as_matrix, unit_scaled

OVER_RELAXATION = 0.8
SWEEPS_PER_BOUND = 20


def max_norm(matrix: ArrayLike, tol: float = 1e-5, max_iterations: int = 5000) -> float:
    """The least ‖U‖₂→∞ ‖V‖₂→∞ over matrix = UVᵀ, to relative accuracy `tol`. This is not the largest entry."""
    return _middle_or_warn("The max norm", max_norm_bracket(matrix, tol, max_iterations), tol)


def grothendieck_norm(matrix: ArrayLike, tol: float = 1e-5, max_iterations: int = 5000) -> float:
    """The greatest Σ matrix_ij ⟨u_i, v_j⟩ over unit vectors u_i and v_j, to relative accuracy `tol`."""
    return _middle_or_warn("The Grothendieck norm", grothendieck_bracket(matrix, tol, max_iterations), tol)


def max_norm_bracket(matrix: ArrayLike, tol: float = 1e-5, max_iterations: int = 5000) -> Bracket:
    """Bounds on the max norm; `rows @ columns.T` is the factorisation that attains the upper one.

    Maximises ‖diag(√p) X diag(√q)‖* over probability vectors p and q. Every such value is a lower bound, and its SVD
    gives a factorisation of X. Weight moves to the factors' longest rows until the two bounds meet.
    """
    values, scale = _scaled_input(matrix, tol, max_iterations)
    best = np.zeros((values.shape[0], 1)), np.zeros((values.shape[1], 1))
    if not scale:
        return Bracket(0.0, 0.0, *best)

    split = [len(values)]
    # A floor under the weights keeps the factors accurate, and costs the lower bound less than the tolerance.
    floor = np.log(tol / (4 * max(values.shape)))
    log_weights = extrapolated = np.zeros(sum(values.shape))  # log p, then log q
    lower, upper = 1.0, np.inf
    previous_norm = 0.0
    streak = 0
    for _ in range(max_iterations):
        left, right, nuclear_norm = _weighted_factors(values, extrapolated)
        row_squares = np.sum(left**2, axis=1)
        column_squares = np.sum(right**2, axis=1)
        # Whatever rounding left unfactored has a max norm of at most its longest row.
        bound = np.sqrt(row_squares.max() * column_squares.max()) + _lengths(values - left @ right.T).max()
        if bound < upper:
            upper = float(bound)
            best = left, right
        lower = max(lower, nuclear_norm)
        if upper - lower <= tol * upper:
            break

        # A multiplicative update with Nesterov's momentum, restarted whenever it overshoots.
        streak = streak + 1 if nuclear_norm >= previous_norm else 0
        log_squares = np.log(np.concatenate([row_squares, column_squares]) + 1e-300)
        stepped = _levelled(extrapolated + log_squares, split, floor)
        extrapolated = _levelled(stepped + streak / (streak + 3) * (stepped - log_weights), split, floor)
        log_weights = stepped
        previous_norm = nuclear_norm
    return Bracket(scale * min(lower, upper), scale * upper, best[0] * scale**0.5, best[1] * scale**0.5)


def _weighted_factors(values: Array, log_weights: Array) -> tuple[Array, Array, float]:
    """The factors of X that the SVD of diag(√p) X diag(√q) gives, and that matrix's nuclear norm."""
    p, q = np.split(np.exp(log_weights), [len(values)])
    row_roots = np.sqrt(p / p.sum())[:, None]
    column_roots = np.sqrt(q / q.sum())[:, None]
    left, singular_values, right = np.linalg.svd(row_roots * values * column_roots.T, full_matrices=False)
    roots = np.sqrt(singular_values)
    return left * roots / row_roots, right.T * roots / column_roots, float(singular_values.sum())


def grothendieck_bracket(matrix: ArrayLike, tol: float = 1e-5, max_iterations: int = 5000) -> Bracket:
    """Bounds on the Grothendieck norm; `rows` and `columns` hold the unit vectors that attain the lower one."""
    values, scale = _scaled_input(matrix, tol, max_iterations)
    unit = align_vectors(values, tol, max_iterations)
    return Bracket(scale * unit.lower, scale * unit.upper, unit.rows, unit.columns)


def align_vectors(values: Array, tol: float, max_iterations: int) -> Bracket:
    """Maximise Σ X_ij ⟨u_i, v_j⟩ over unit vectors by over-relaxed alternation, for X with entries of at most 1.

    For any positive a and b the maximum is at most √(Σa Σb) ‖diag(a)^−½ X diag(b)^−½‖op. The lengths of the pulls on
    the vectors make that tight at the optimum.
    """
    # Wide enough to hold an optimum of the semidefinite program, with room to spare against local maxima.
    width = min(int(np.sqrt(2 * sum(values.shape))), *values.shape) + 2
    random = np.random.default_rng(0)
    left, right = (_turned(np.zeros(width), random.standard_normal((length, width))) for length in values.shape)

    upper = float(np.abs(values).sum())
    for iteration in range(1, max_iterations + 1):
        left = _turned(left, values @ right)
        right = _turned(right, values.T @ left)
        if iteration % SWEEPS_PER_BOUND == 0 or iteration == max_iterations:
            pull = values @ right
            lower = float(np.sum(left * pull))
            row_pulls = _lengths(pull) + 1e-100
            column_pulls = _lengths(values.T @ left) + 1e-100
            operator_norm = np.linalg.norm(values / np.sqrt(row_pulls * column_pulls.T), 2)
            upper = min(upper, float(np.sqrt(row_pulls.sum() * column_pulls.sum()) * operator_norm))
            if upper - lower <= tol * upper:
                break
    return Bracket(lower, max(upper, lower), left, right)


def _lengths(vectors: Array) -> Array:
    return np.asarray(np.linalg.norm(vectors, axis=1, keepdims=True))


def _turned(vectors: Array, pull: Array) -> Array:
    """Unit vectors turned towards their pulls and somewhat past; one with no pull stays as it is."""
    strength = _lengths(pull)
    aim = np.where(strength > 1e-100, pull / np.maximum(strength, 1e-100), vectors)
    past = aim + OVER_RELAXATION * (aim - vectors)
    return np.asarray(past / _lengths(past))


def _levelled(logs: Array, split: list[int], floor: float) -> Array:
    """Each side's log weights, shifted so that the largest is zero, and none below the floor."""
    return np.concatenate([np.maximum(side - side.max(), floor) for side in np.split(logs, split)])


def _scaled_input(matrix: ArrayLike, tol: float, max_iterations: int) -> tuple[Array, float]:
    if not (0 < tol < 1 and max_iterations >= 1):
        raise InputError(
            f"tol must lie between 0 and 1 and max_iterations be positive; got {tol} and {max_iterations}."
        )
    return unit_scaled(as_matrix(matrix, limits.NORM_CELLS))


def _middle_or_warn(name: str, bracket: Bracket, tol: float) -> float:
    if bracket.gap > tol:
        Stop.ITERATION_LIMIT.warn(name, "Raise max_iterations or tol.", bracket.gap, tol)
    return bracket.middle

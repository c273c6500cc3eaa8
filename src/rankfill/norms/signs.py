"""The ∞→1 and cut norms. Both are NP-hard, so they are exact only where the short side can be enumerated."""

import numpy as np
from numpy.typing import ArrayLike

from rankfill import limits
from rankfill.common.arrays import Array
from rankfill.norms.bracket import Bracket
from rankfill.norms.inputs import as_matrix, unit_scaled
from rankfill.norms.semidefinite import align_vectors

BLOCK_CELLS = 2**18
ROUNDINGS = 128
POLISHING_SWEEPS = 20


def infinity_to_one_norm(matrix: ArrayLike) -> Bracket:
    """The greatest uᵀXv over vectors of signs. `rows @ matrix @ columns` is the lower bound."""
    values, scale = unit_scaled(as_matrix(matrix, limits.NORM_CELLS))
    unit = _best_signs(values)
    return Bracket(scale * unit.lower, scale * unit.upper, unit.rows, unit.columns)


def cut_norm(matrix: ArrayLike) -> Bracket:
    """The greatest |sum| of a submatrix. The boolean `rows` and `columns` pick one that attains the lower bound."""
    values, scale = unit_scaled(as_matrix(matrix, limits.NORM_CELLS))
    # Bordered so that every row and column sums to zero, a matrix has an ∞→1 norm of four times its cut norm
    # (Alon and Naor 2004), and the sets are where the signs differ from the border's.
    bordered = np.column_stack([values, -values.sum(axis=1)])
    signs = _best_signs(np.vstack([bordered, -bordered.sum(axis=0)]))

    one_signed = float(max(values.sum(where=values > 0), -values.sum(where=values < 0)))
    lower = signs.lower / 4
    upper = max(min(signs.upper / 4, one_signed), lower)
    rows = signs.rows[:-1] != signs.rows[-1]
    columns = signs.columns[:-1] != signs.columns[-1]
    return Bracket(scale * lower, scale * upper, rows, columns)


def _best_signs(values: Array) -> Bracket:
    if values.shape[0] > values.shape[1]:
        flipped = _best_signs(values.T)
        return Bracket(flipped.lower, flipped.upper, flipped.columns, flipped.rows)

    if 2 ** (len(values) - 1) * values.shape[1] <= limits.EXACT_NORM_WORK:
        rows = _enumerated(values)
        upper = 0.0  # the lower bound is exact, and takes its place
    else:
        rows, upper = _rounded(values)
    columns = _signs(rows @ values)
    lower = float(rows @ values @ columns)
    return Bracket(lower, max(upper, lower), rows, columns)


def _enumerated(values: Array) -> Array:
    """The best row signs, by trying all with the last one fixed. The columns' best reply is the sign of their sums."""
    count = 2 ** (len(values) - 1)
    block = max(BLOCK_CELLS // values.shape[1], 1)

    def best_from(first: int) -> Array:
        bits = np.arange(first, min(first + block, count))[:, None] >> np.arange(len(values)) & 1
        return _best_of(1.0 - 2 * bits, values)

    return _best_of(np.array([best_from(first) for first in range(0, count, block)]), values)


def _rounded(values: Array) -> tuple[Array, float]:
    """Good row signs, by cutting the Grothendieck relaxation with random hyperplanes, and that relaxation's bound."""
    relaxed = align_vectors(values, tol=1e-4, max_iterations=1000)
    hyperplanes = np.random.default_rng(0).standard_normal((ROUNDINGS, relaxed.rows.shape[1]))
    candidates = _signs(hyperplanes @ relaxed.rows.T)
    for _ in range(POLISHING_SWEEPS):
        candidates = _signs(_signs(candidates @ values) @ values.T)
    return _best_of(candidates, values), relaxed.upper


def _best_of(candidates: Array, values: Array) -> Array:
    return np.array(candidates[np.abs(candidates @ values).sum(axis=1).argmax()])


def _signs(values: Array) -> Array:
    return np.where(values < 0, -1.0, 1.0)

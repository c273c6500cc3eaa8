"""Tall dense tables: laid out for the kernels, and multiplied on the thread pool."""

import numpy as np
from numpy.typing import DTypeLike

from rankfill.common.arrays import Array, Floats, Integers
from rankfill.engine import threads
from rankfill.engine.kernels.products import pair_dots
from rankfill.engine.kernels.vectors import LANES

_ALIGNMENT_BYTES = 64
_NEGLIGIBLE = 1e-7  # a factor this much weaker than the first
_SLICE_NUMBERS = 1 << 16
_COMPILED_PAIRS = 4096


def empty(count: int, width: int, dtype: DTypeLike) -> Floats:
    """A cache-aligned table, at least `width` wide and a whole number of vectors."""
    width = max(1, -(-width // LANES)) * LANES
    size = count * width * np.dtype(dtype).itemsize
    raw = np.empty(size + _ALIGNMENT_BYTES, np.uint8)
    skip = -raw.ctypes.data % _ALIGNMENT_BYTES
    table: Floats = raw[skip : skip + size].view(dtype).reshape(count, width)
    return table


def zeros(count: int, width: int, dtype: DTypeLike) -> Floats:
    table = empty(count, width, dtype)
    threads.each(lambda rows: table[rows].fill(0), slices(count, width // 4))
    return table


def zeros_like(table: Floats) -> Floats:
    return zeros(len(table), table.shape[1], table.dtype)


def padded(table: Array, dtype: DTypeLike) -> Floats:
    """A copy laid out as by `empty`, with zeros in the added columns."""
    count, width = table.shape
    out = empty(count, width, dtype)

    def copy(rows: slice) -> None:
        out[rows, :width] = table[rows]
        out[rows, width:] = 0

    threads.each(copy, slices(count, width // 4))
    return out


def slices(count: int, width: int, least: int = 64) -> list[slice]:
    """Ranges of rows, each worth a task."""
    step = max(least, _SLICE_NUMBERS // max(width, 1))
    return [slice(first, min(first + step, count)) for first in range(0, count, step)]


def gram(left: Floats, right: Floats) -> Floats:
    """leftᵀ · right, summed in float64."""
    width = max(left.shape[1], right.shape[1])
    parts = threads.each(lambda rows: left[rows].T @ right[rows], slices(len(left), min(width, 64)))
    return sum(parts, np.zeros((left.shape[1], right.shape[1])))


def along_spread(points: Floats) -> Integers:
    """The order of the rows along their first principal component."""
    points = points - points.mean(axis=0)
    _, directions = np.linalg.eigh(points.T @ points)
    return np.argsort(points @ directions[:, -1], kind="stable")


def column_dots(left: Floats, right: Floats, weights: Array | None = None) -> Floats:
    """The diagonal of leftᵀ · diag(weights) · right."""
    scales = np.ones(len(left), left.dtype) if weights is None else weights.astype(left.dtype)
    parts = threads.each(lambda rows: scales[rows] @ (left[rows] * right[rows]), slices(*left.shape))
    return sum(parts, np.zeros(left.shape[1]))


def scaled(table: Floats, scales: Floats) -> Floats:
    """Each row times its scale."""
    out = np.empty(table.shape, table.dtype)
    scales = scales.astype(table.dtype)
    threads.each(lambda rows: np.multiply(table[rows], scales[rows, None], out=out[rows]), slices(*table.shape))
    return out


def times(table: Floats, matrix: Floats) -> Floats:
    """table · matrix, in the table's precision."""
    out = np.empty((len(table), matrix.shape[1]), table.dtype)
    matrix = matrix.astype(table.dtype)
    threads.each(lambda rows: np.matmul(table[rows], matrix, out=out[rows]), slices(len(table), table.shape[1]))
    return out


def whitening(square: Floats, tolerance: float) -> tuple[Floats, Floats]:
    """For a Gram matrix TᵀT: W such that TW is orthonormal, and C with T ≈ TWC. Null directions are dropped."""
    lengths = np.sqrt(np.diag(square))
    lengths = np.where(lengths > 0, lengths, 1.0)
    values, vectors = np.linalg.eigh(square / np.outer(lengths, lengths))
    keep = values > tolerance
    roots = np.sqrt(values[keep])
    vectors = vectors[:, keep]
    return vectors / roots / lengths[:, None], (vectors * roots).T * lengths


def orthonormal(table: Floats, rounds: int = 2) -> Floats:
    """An orthonormal basis of the table's columns."""
    tolerance = 100 * float(np.finfo(table.dtype).eps)
    for _ in range(rounds):  # the second round removes the first one's rounding error
        whitener, _ = whitening(gram(table, table), tolerance)
        table = times(table, whitener)
    return table


def balance(left: Floats, right: Floats) -> tuple[Floats, Floats, Floats]:
    """The same product as (U√S, V√S, S), from its singular value decomposition USVᵀ."""
    tolerance = 10 * float(np.finfo(left.dtype).eps)
    left_basis, left_core = whitening(gram(left, left), tolerance)
    right_basis, right_core = whitening(gram(right, right), tolerance)
    turn_left, values, turn_right = np.linalg.svd(left_core @ right_core.T, full_matrices=False)
    roots = np.sqrt(values)
    return times(left, left_basis @ turn_left * roots), times(right, right_basis @ turn_right.T * roots), values


def pair_products(left: Floats, right: Floats, rows: Integers, columns: Integers) -> Floats:
    """left[row] · right[column] for each pair, in float64."""
    if len(rows) < _COMPILED_PAIRS:
        return np.asarray(np.einsum("ij,ij->i", left[rows], right[columns], dtype=np.float64))

    out = np.empty(len(rows))
    left = np.require(left, requirements=["C", "W"])
    right = np.require(right, requirements=["C", "W"])

    def part(pairs: slice) -> None:
        pair_dots(left, right, rows[pairs].astype(np.int32), columns[pairs].astype(np.int32), out[pairs])

    threads.each(part, slices(len(rows), 1))
    return out


def factors_of(grid: Floats) -> tuple[Floats, Floats, Floats, Floats]:
    """left, right, row offsets and column offsets that add up to the grid, by its singular values."""
    column_offsets = grid.mean(axis=0)
    grid = grid - column_offsets
    row_offsets = grid.mean(axis=1)
    grid -= row_offsets[:, None]

    height, width = grid.shape
    left, right, singular_values = balance(np.eye(height), grid.T) if width > height else balance(grid, np.eye(width))
    kept = singular_values > _NEGLIGIBLE * max(singular_values.max(initial=0), 1)
    return left[:, kept], right[:, kept], row_offsets, column_offsets

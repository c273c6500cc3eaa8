"""What the norms accept."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from rankfill.common.arrays import Array
from rankfill.errors import InputError, LimitError


def as_matrix(matrix: ArrayLike, most_cells: int) -> Array:
    """A dense, finite float64 matrix. A sparse one that is too large is refused before it is filled in."""
    try:
        values: Any = sparse.coo_array(matrix) if sparse.issparse(matrix) else np.ma.asarray(matrix)
    except ValueError as error:
        raise InputError("A norm needs a matrix, and these rows differ in length.") from error
    if values.ndim != 2 or 0 in values.shape or values.dtype.kind not in "biuf":
        raise InputError(
            f"A norm needs a non-empty two-dimensional array of real numbers, not shape {values.shape} "
            f"and type {values.dtype}."
        )
    rows, columns = values.shape
    if rows * columns > most_cells:
        raise LimitError(f"This norm takes at most {most_cells:,} cells, not {rows:,} × {columns:,}. Use a submatrix.")

    values = values.astype(np.float64)
    dense = np.asarray(values.toarray() if sparse.issparse(values) else values.filled(np.nan))
    if not np.isfinite(dense).all():
        raise InputError("The matrix has missing or infinite cells. Complete it, or fill them, before taking a norm.")
    return dense


def unit_scaled(matrix: Array) -> tuple[Array, float]:
    """The matrix over its largest magnitude, so that powers neither overflow nor vanish, and that magnitude."""
    largest = float(np.abs(matrix).max())
    return matrix / (largest or 1.0), largest

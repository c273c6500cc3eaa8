"""Quantities with a closed form."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from rankfill import limits
from rankfill.errors import InputError
from rankfill.norms.inputs import as_matrix, unit_scaled


def schatten_norm(matrix: ArrayLike, p: float) -> float:
    """The p-norm of the singular values, 1 ≤ p ≤ ∞: the nuclear norm at 1, Frobenius at 2, spectral at ∞."""
    if not p >= 1:
        raise InputError(f"A Schatten norm needs p of at least 1, not {p}.")
    values, scale = unit_scaled(np.linalg.svdvals(as_matrix(matrix, limits.DENSE_OUTPUT_CELLS)))
    return scale * float(np.linalg.norm(values, p))


def two_to_infinity_norm(matrix: ArrayLike) -> float:
    """The length of the longest row."""
    values, scale = unit_scaled(as_matrix(matrix, limits.DENSE_OUTPUT_CELLS))
    return scale * float(np.linalg.norm(values, axis=1).max())


def unevenness(probabilities_or_mask: ArrayLike) -> float:
    """γ = √(the highest observation rate of any row or column / the overall rate); 1 under even sampling.

    Logarithms aside, the nuclear-norm estimator's error bound is γ times the max-norm estimator's. A sparse matrix
    stays sparse, and may be of any size.
    """
    if sparse.issparse(probabilities_or_mask):
        rates = sparse.csr_array(probabilities_or_mask)
    else:
        rates = as_matrix(probabilities_or_mask, limits.DENSE_OUTPUT_CELLS)

    is_real_matrix = rates.ndim == 2 and 0 not in rates.shape and rates.dtype.kind != "c"
    if not is_real_matrix or not 0 <= rates.min() <= rates.max() <= 1:
        raise InputError("Unevenness needs a matrix of probabilities from 0 to 1, or a mask of the observed cells.")
    if not rates.max():
        raise InputError("No cell is observed, so unevenness is undefined. Mark observed cells with True or 1.")

    rates = rates.astype(np.float64, copy=False)
    by_column = rates.mean(axis=0)
    by_row = rates.mean(axis=1)
    return float(np.sqrt(max(by_row.max(), by_column.max()) / by_row.mean()))

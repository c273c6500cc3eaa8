"""A user's array or nested lists as a matrix of floats."""

from typing import Any

import numpy as np

from rankfill import limits
from rankfill.common.arrays import Floats
from rankfill.data.labels import is_missing
from rankfill.errors import InputError, LimitError


def require_matrix(shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if len(shape) != 2:
        raise InputError(f"Expected a matrix with two dimensions, but got shape {shape}.")
    if dtype.kind not in "biufOU":
        raise InputError(f"Expected real numbers, but got {dtype}.")
    if max(shape) > limits.SIDE_LENGTH:
        raise LimitError(f"The shape {shape} is past the limit of {limits.SIDE_LENGTH:,} rows or columns.")


def as_matrix(data: Any) -> Floats:
    try:
        array = np.asarray(data)
    except ValueError:
        raise InputError("The rows differ in length. Mark each missing cell with NaN or None.") from None
    require_matrix(array.shape, array.dtype)
    hidden = np.ma.getmask(data)
    if array.dtype.kind in "biuf":
        return np.where(hidden, np.nan, array.astype(np.float64, copy=False))
    dense = np.full(array.shape, np.nan)
    for cell, item in np.ndenumerate(np.where(hidden, np.array(None), array)):
        try:
            dense[cell] = np.nan if is_missing(item) else float(item)
        except (TypeError, ValueError):
            raise InputError(f"The cell {cell} holds {item!r}. Give a number, or NaN if it is missing.") from None
    return dense

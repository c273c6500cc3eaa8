"""Shifted logarithms for columns that have lost their low values to a detection limit.

A Box-Cox likelihood would take the missing tail for skew, so these go by quantiles.
"""

from dataclasses import replace

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.transforms.transform import Transform

_SAMPLE = 5_000
# For columns that have lost their low values: how many they need, and the least lean that counts.
_FEWEST_FOR_TAIL, _LEAST_LEAN, _LEAST_SHARED_LEAN = 50, 0.08, 1.0
_NORMAL_LEAN = 0.22  # of the quantiles 0.5, 0.85 and 0.99
_ROOM = 0.1  # below the lowest value, as a share of the range


def _lean(quantiles: Floats, count: int) -> Floats:
    """The log ratio of the upper gap to the lower, shrunk towards the median over the columns."""
    low, middle, high = quantiles
    slack = 3e-3 * (high - low) + 1e-300
    leans, error = np.log((high - middle + slack) / (middle - low + slack)), 5 / count
    variance = max(float(leans.var()) - error, 0)
    return np.asarray(np.median(leans) + (leans - np.median(leans)) * variance / (variance + error))


def has_long_tail(dense: Floats) -> bool:
    """Whether some column's upper half, which no detection limit has shaped, is longer than a normal's."""
    counts = np.sum(~np.isnan(dense), axis=0)
    if np.median(counts) < _FEWEST_FOR_TAIL or counts.min() < 2:
        return False
    upper = np.nanquantile(dense[:: 1 + counts.min() // _SAMPLE], [0.5, 0.85, 0.99], axis=0)
    return bool(np.any(_lean(upper, len(dense) // 2) > _NORMAL_LEAN + _LEAST_LEAN))


def symmetric(transform: Transform, dense: Floats, draw: Floats, by_column: bool) -> Transform | None:
    """With shifted logarithms that make the columns, as a `draw` completes them, symmetric; None where they are so."""
    whole = np.where(np.isnan(dense), draw, dense).reshape(-1, dense.shape[1] if by_column else 1)
    low, middle, high = quantiles = np.quantile(whole, [0.05, 0.5, 0.95], axis=0)
    leans = _lean(quantiles, len(whole))
    if not (curved := (leans > (_LEAST_LEAN if by_column else _LEAST_SHARED_LEAN)) & (high > middle)).any():
        return None
    lowest = np.nanmin(dense.reshape(whole.shape), axis=0)
    least = _ROOM * (high - low) - lowest
    least = np.where(lowest > 0, np.minimum(least, 0), least)
    shifts = np.maximum((high - middle) / np.expm1(np.maximum(leans, _LEAST_LEAN)) - middle, least) * curved
    extra = 0, len(transform.powers) - len(curved)
    curved, shifts = (np.pad(each, extra, "constant" if by_column else "edge") for each in (curved, shifts))
    return replace(transform, powers=1.0 - curved, shifts=shifts)

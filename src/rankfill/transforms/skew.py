"""Roots and logarithms for columns with a long right tail."""

from dataclasses import replace

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.transforms.transform import Transform

_FEWEST_VALUES = 8
_SKEWED = 0.8
_WIDE_RANGE = 4.0  # values in one unit that span this ratio may well err in proportion to their size
_CEILING = 2.0  # times the largest value: an error in a logarithm would otherwise grow without limit
_SAMPLE = 5_000
# For columns that have lost their low values: how many they need, and the least lean that counts.
_FEWEST_FOR_TAIL, _LEAST_LEAN, _LEAST_SHARED_LEAN = 50, 0.08, 1.0
_NORMAL_LEAN = 0.22  # of the quantiles 0.5, 0.85 and 0.99
_ROOM = 0.1  # below the lowest value, as a share of the range


def _skews(dense: Floats) -> Floats:
    counts = np.maximum(np.sum(~np.isnan(dense), axis=0), 1)
    centred = np.nan_to_num(dense - np.nansum(dense, axis=0) / counts)
    centred /= np.abs(centred).max(axis=0) + 1e-300
    return np.asarray(np.sum(centred**2 * centred, axis=0) * counts**0.5 / (np.sum(centred**2, axis=0) ** 1.5 + 1e-300))


def straightened(transform: Transform, dense: Floats, one_unit: bool) -> Transform | None:
    """With the power that leaves each column least skewed, or one power for all; None where none is called for.

    Only columns with no negative value and no ceiling are curved. A logarithm starts a little below zero, if 0 occurs.
    """
    if transform.curved:
        return None
    width, bounds = dense.shape[1], transform.bounds
    open_above = np.isinf(bounds.high[:width]) & ~np.any(dense < 0, axis=0) & (bounds.low[:width] >= 0)
    if one_unit and not open_above.all():
        return None
    lowest = np.fmin.reduce(dense.reshape(-1, 1) if one_unit else dense, axis=0)
    sample = dense[:: 1 + len(dense) // _SAMPLE].reshape(-1, len(lowest))
    positive = np.sort(np.where(sample > 0, sample, np.nan), axis=0)
    counts = np.sum(~np.isnan(positive), axis=0)
    small, large = np.nan_to_num(np.take_along_axis(positive, np.array([counts // 10, counts * 9 // 10]), 0), nan=1)
    shifts = np.where(lowest > 0, 0, small)
    with np.errstate(invalid="ignore", divide="ignore"):
        skews = np.array([_skews(each) for each in (sample, np.sqrt(sample), np.log(sample + shifts))])
    powers = np.array([1, 0.5, 0])[np.abs(np.nan_to_num(skews, nan=np.inf)).argmin(axis=0)]
    powers = np.where((skews[0] > _SKEWED) & (counts >= _FEWEST_VALUES), powers, 1)
    if one_unit:
        powers = np.where(
            (powers == 1) & (lowest > 0) & (large > _WIDE_RANGE**0.5 * small) & (counts >= _FEWEST_VALUES), 0, powers
        )
        powers, shifts = (np.repeat(each, len(transform.powers)) for each in (powers, shifts))
    else:
        extra = 0, len(transform.powers) - width
        powers, shifts = np.pad(np.where(open_above, powers, 1), extra, constant_values=1), np.pad(shifts, extra)
    if np.all(powers == 1):
        return None
    tops = np.nan_to_num(np.fmax.reduce(dense, axis=0))
    tops = np.full(len(powers), tops.max()) if one_unit else np.pad(tops, (0, len(powers) - width))
    bounds = replace(bounds, high=np.where(powers == 1, bounds.high, np.maximum(_CEILING * tops, bounds.low)))
    return replace(transform, powers=powers, shifts=np.where(powers == 0, shifts, 0), bounds=bounds)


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

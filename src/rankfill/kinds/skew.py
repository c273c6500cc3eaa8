"""Roots and logarithms for columns with a long right tail."""

from dataclasses import replace

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.kinds.transform import Transform

_FEWEST_VALUES = 8
_SKEWED = 0.8
_WIDE_RANGE = 4.0  # values in one unit that span this ratio may well err in proportion to their size
_CEILING = 2.0  # times the largest value: an error in a logarithm would otherwise grow without limit
_SAMPLE = 5_000


def _skews(dense: Floats) -> Floats:
    counts = np.maximum(np.sum(~np.isnan(dense), axis=0), 1)
    centred = np.nan_to_num(dense - np.nansum(dense, axis=0) / counts)
    centred /= np.abs(centred).max(axis=0) + 1e-300
    return np.asarray(np.sum(centred**3, axis=0) * counts**0.5 / (np.sum(centred**2, axis=0) ** 1.5 + 1e-300))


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

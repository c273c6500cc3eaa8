"""Shifted logarithms for columns that have lost their low values to a detection limit.

A Box-Cox likelihood would take the missing tail for skew, so these go by quantiles. The *skew* of three quantiles is
the log ratio of their upper spacing to their lower.
"""

from dataclasses import replace

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.transforms.transform import Transform

_SAMPLED_VALUES = 5_000
_FEWEST_FOR_TAIL = 50  # values in the typical column
_LEAST_SKEW = 0.08  # that counts in one column
_LEAST_SHARED_SKEW = 1.0  # and in all the columns together
_NORMAL_SKEW = 0.22  # of the quantiles 0.5, 0.85 and 0.99
_ROOM = 0.1  # below the lowest value, as a share of the range


def _skews(quantiles: Floats, count: int) -> Floats:
    """Of each column, from `count` values, shrunk towards the median over the columns."""
    low, middle, high = quantiles
    slack = 3e-3 * (high - low) + 1e-300
    skews = np.log((high - middle + slack) / (middle - low + slack))

    sampling_variance = 5 / count
    true_variance = max(float(skews.var()) - sampling_variance, 0)
    median = np.median(skews)
    return np.asarray(median + (skews - median) * true_variance / (true_variance + sampling_variance))


def has_long_tail(dense: Floats) -> bool:
    """Whether some column's upper half, which no detection limit has shaped, is longer than a normal's."""
    counts = np.sum(~np.isnan(dense), axis=0)
    if np.median(counts) < _FEWEST_FOR_TAIL or counts.min() < 2:
        return False
    sample = dense[:: 1 + counts.min() // _SAMPLED_VALUES]
    upper_quantiles = np.nanquantile(sample, [0.5, 0.85, 0.99], axis=0)
    return bool(np.any(_skews(upper_quantiles, len(dense) // 2) > _NORMAL_SKEW + _LEAST_SKEW))


def symmetric(transform: Transform, dense: Floats, draw: Floats, by_column: bool) -> Transform | None:
    """With shifted logarithms that make the columns, as a `draw` completes them, symmetric; None where they are so."""
    completed = np.where(np.isnan(dense), draw, dense).reshape(-1, dense.shape[1] if by_column else 1)
    quantiles = np.quantile(completed, [0.05, 0.5, 0.95], axis=0)
    low, middle, high = quantiles
    skews = _skews(quantiles, len(completed))
    least_skew = _LEAST_SKEW if by_column else _LEAST_SHARED_SKEW
    takes_log = (skews > least_skew) & (high > middle)
    if not takes_log.any():
        return None

    # A shift leaves room below the lowest value, though a positive column never needs one above zero.
    lowest = np.nanmin(dense.reshape(completed.shape), axis=0)
    least_shifts = _ROOM * (high - low) - lowest
    least_shifts = np.where(lowest > 0, np.minimum(least_shifts, 0), least_shifts)
    symmetric_shifts = (high - middle) / np.expm1(np.maximum(skews, _LEAST_SKEW)) - middle
    shifts = np.maximum(symmetric_shifts, least_shifts) * takes_log

    padding = 0, len(transform.powers) - len(takes_log)
    takes_log, shifts = (np.pad(part, padding, "constant" if by_column else "edge") for part in (takes_log, shifts))
    return replace(transform, powers=1.0 - takes_log, shifts=shifts)

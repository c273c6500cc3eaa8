"""Values so far from all the others that they are surely mistakes, such as a rating of 999."""

import numpy as np

from rankfill.common.arrays import Array, Booleans, Floats, Integers
from rankfill.data.schema import Fences, Order
from rankfill.tables.census import RunOnBlocks

_MOST_OUTLIERS = 5  # at either end
_TAIL = 10  # the values after those, which show how heavy the tail is
_FEWEST_VALUES = 8
_LEAST_RATIO = 5.0  # an outlier lies this many times as far from the median as the next value,
_LEAST_STEPS = 8.0  # and this many of the tail's own steps beyond it
_KEPT = _MOST_OUTLIERS + _TAIL + 1


def _reach(distances: Floats, counts: Floats) -> Floats:
    """For each column of distances from its median, largest first: the distance past which they are outliers."""
    logs = np.log(np.maximum(distances, 1e-300))
    reach = np.full(distances.shape[1], np.inf)
    for outliers in range(1, min(_MOST_OUTLIERS, len(logs) - 3) + 1):
        # Hill's estimate of the tail index, from the values after these outliers, is the scale of jumps in the tail.
        tail = logs[outliers : outliers + _TAIL + 1]
        used = np.arange(len(tail))[:, None] < np.minimum(_TAIL + 1, np.maximum(counts // 2, 3))
        tail_start = np.where(used, tail, np.inf).min(axis=0)
        step = np.sum((tail - tail_start) * used, axis=0) / (used.sum(axis=0) - 1)

        jump = logs[outliers - 1] - logs[outliers]
        apart = (jump > np.maximum(np.log(_LEAST_RATIO), _LEAST_STEPS * step)) & (counts >= _FEWEST_VALUES * outliers)
        geometric_midpoint = np.sqrt(distances[outliers - 1]) * np.sqrt(distances[outliers])
        reach = np.where(apart & (distances[outliers] > 0), geometric_midpoint, reach)
    return reach


def _extremes(rows: Integers, columns: Integers, values: Floats) -> tuple[Floats, Floats]:
    """A block's lowest and highest values, and a sample for the median."""
    if len(values) <= 2 * _KEPT:
        return values, values
    return np.sort(values)[np.r_[:_KEPT, -_KEPT:0]], values[:: 1 + len(values) // 1000]


def shared_fences(run: RunOnBlocks, observed: int) -> Fences:
    """The range outside which values are outliers, where all columns are in one unit."""
    extremes, sample = map(np.concatenate, zip(*run(_extremes), strict=True))
    median = np.median(sample)
    distances = np.sort(np.abs(extremes - median))[::-1]
    reach = _reach(distances[:_KEPT, None], np.array([observed]))
    return Fences(median - reach, median + reach)


def column_fences(dense: Floats, groupings: list[Array], order: Order | None) -> Fences:
    """The same for each column of a table. A column has no outlier if its own row, unit or neighbours explain one.

    Each of the `groupings` gives every row's unit, or its level of a category.
    """
    counts = np.sum(~np.isnan(dense), axis=0)
    sample = np.sort(dense[:: 1 + len(dense) // 20_000], axis=0)
    middle_rows = np.sum(~np.isnan(sample), axis=0) // 2
    medians = np.nan_to_num(np.take_along_axis(sample, middle_rows[None], 0)[0])

    distances = np.nan_to_num(np.abs(dense - medians))
    largest = -np.sort(np.partition(-distances, min(_KEPT, len(dense) - 1), axis=0)[:_KEPT], axis=0)
    reach = _reach(largest, counts)
    if np.isfinite(reach).any():
        far = (distances > 2.5 * largest[min(_MOST_OUTLIERS, len(largest) // 3)]) & (counts >= _FEWEST_VALUES)
        outliers = distances > reach
        far |= outliers
        for row, column in np.argwhere(outliers):
            # A code such as 999 does not vouch for itself.
            differs = ~np.isnan(dense[:, column]) & (dense[:, column] != dense[row, column])
            peers = [differs & (groups == groups[row]) for groups in groupings]
            in_far_group = any(2 * far[rows, column].sum() > rows.sum() for rows in peers)
            if far[row].sum() > 1 or in_far_group or far[_neighbours(order, row, differs), column].any():
                reach[column] = np.inf
    return Fences(medians - reach, medians + reach)


def _neighbours(order: Order | None, row: int, usable: Booleans) -> Integers:
    """The `usable` rows of the same unit that come last before this one in time, and first after it."""
    if order is None or order.axis != "rows":
        return np.zeros(0, int)
    rows = np.flatnonzero(usable if order.groups is None else usable & (order.groups == order.groups[row]))
    rows = rows[np.argsort(order.times[rows])]
    place = int(np.searchsorted(order.times[rows], order.times[row]))
    return rows[max(place - 1, 0) : place + 1]

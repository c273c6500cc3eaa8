"""Values so far from all the others that they are surely mistakes, such as a rating of 999."""

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.engine.cells import Cells
from rankfill.engine.shard import Shard

_MOST_OUTLIERS = 5  # at either end
_TAIL = 10  # the values after those, which show how heavy the tail is
_FEWEST_VALUES = 8
# A stray lies this many times as far from the median as the next value, and this many of the tail's own steps beyond.
_LEAST_RATIO, _LEAST_STEPS = 5.0, 8.0
_KEPT = _MOST_OUTLIERS + _TAIL + 1


def _reach(distances: Floats, counts: Floats) -> Floats:
    """For each column of distances from its median, largest first: the distance past which they are strays."""
    logs, reach = np.log(np.maximum(distances, 1e-300)), np.full(distances.shape[1], np.inf)
    for outliers in range(1, min(_MOST_OUTLIERS, len(logs) - 3) + 1):
        tail = logs[outliers : outliers + _TAIL + 1]
        used = np.arange(len(tail))[:, None] < np.minimum(_TAIL + 1, np.maximum(counts // 2, 3))
        step = np.sum((tail - np.where(used, tail, np.inf).min(axis=0)) * used, axis=0) / (used.sum(axis=0) - 1)
        jump = logs[outliers - 1] - logs[outliers]  # Hill's estimate of the tail index is the scale of such jumps
        apart = (jump > np.maximum(np.log(_LEAST_RATIO), _LEAST_STEPS * step)) & (counts >= _FEWEST_VALUES * outliers)
        reach = np.where(
            apart & (distances[outliers] > 0), np.sqrt(distances[outliers - 1]) * np.sqrt(distances[outliers]), reach
        )
    return reach


def _extremes(shard: Shard) -> tuple[Floats, Floats]:
    values = shard.values
    if len(values) <= 2 * _KEPT:
        return values, values
    some = values[:: 1 + len(values) // 1000]
    return np.sort(values)[np.r_[:_KEPT, -_KEPT:0]], some


def shared_fences(cells: Cells) -> tuple[float, float]:
    """The range outside which values are strays, where all columns are in one unit."""
    extremes, some = map(np.concatenate, zip(*cells.run(_extremes), strict=True))
    middle = float(np.median(some))
    reach = float(_reach(np.sort(np.abs(extremes - middle))[::-1, None][:_KEPT], np.array([cells.size]))[0])
    return middle - reach, middle + reach


def column_fences(dense: Floats) -> tuple[Floats, Floats]:
    """The same for each column of a table. A row that is far out in two columns is simply large."""
    counts = np.sum(~np.isnan(dense), axis=0)
    sample = np.sort(dense[:: 1 + len(dense) // 20_000], axis=0)
    middles = np.take_along_axis(sample, (np.sum(~np.isnan(sample), axis=0) // 2)[None], 0)[0]
    middles = np.nan_to_num(middles)
    distances = np.nan_to_num(np.abs(dense - middles))
    largest = -np.sort(np.partition(-distances, min(_KEPT, len(dense) - 1), axis=0)[:_KEPT], axis=0)
    reach = _reach(largest, counts)
    if np.isfinite(reach).any():
        far = (distances > 2.5 * largest[min(_MOST_OUTLIERS, len(largest) // 3)]) & (counts >= _FEWEST_VALUES)
        outliers = distances > reach
        reach[np.any(outliers & (np.sum(far | outliers, axis=1) > 1)[:, None], axis=0)] = np.inf
    return middles - reach, middles + reach

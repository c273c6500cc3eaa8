"""Where the mask's effect on the values is identified.

No observed cell of a column was itself missing. So what a row's mask says of a column can be learned only for masks
like those of the rows that have the column. Validation cannot see a fault here, so the limit holds by construction.
"""

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.engine import tables
from rankfill.engine.cells import Cells, Rows, Total
from rankfill.engine.shard import Shard

_REACH = 4.0  # in standard deviations, to either side of the mean
_PRIOR_ROWS = 30  # a column with fewer is too thin to narrow the range much
_FADE = 0.1  # of the range's width: so far outside it, a row's mask counts for 1/e


def _add_column_sums(shard: Shard, table: Floats, sums: Floats) -> None:
    by_column, _ = shard.pattern.flipped
    by_column.add_products(np.ones(len(by_column.indices), table.dtype), table, sums)


def seen_range(factors: Floats, counts: Integers) -> tuple[Floats, Floats]:
    """Of each mask factor, among the members that have cells."""
    return factors[counts > 0].min(axis=0), factors[counts > 0].max(axis=0)


def common_range(factors: Floats, cells: Cells) -> tuple[Floats, Floats]:
    """For each of the rows' mask factors, the range in which every column has rows."""
    row_counts, column_counts = cells.counts
    width = factors.shape[1]
    low, high = seen_range(factors, row_counts)
    if not width:
        return low, high

    powers = tables.padded(np.hstack([factors, factors**2]), np.float64)
    sums = tables.zeros(cells.shape[1], 2 * width, np.float64)
    cells.run(_add_column_sums, Rows(powers), Total(sums))
    counts = column_counts[column_counts > 0, None]
    means, mean_squares = np.split(sums[column_counts > 0, : 2 * width] / counts, 2, axis=1)

    deviations = np.sqrt(np.maximum(mean_squares - means**2, 0))
    reaches = _REACH * deviations + (high - low) * _PRIOR_ROWS / (_PRIOR_ROWS + counts)
    low = np.maximum(low, np.max(means - reaches, axis=0))
    return low, np.maximum(low, np.minimum(high, np.min(means + reaches, axis=0)))


def trust(factors: Floats, low: Floats, high: Floats) -> Floats:
    """How much each row's mask counts: in full within the range, and soon not at all outside it."""
    excesses = np.abs(factors - np.clip(factors, low, high)) / (_FADE * (high - low) + 1e-9)
    return np.asarray(np.exp(-np.sum(np.square(excesses, dtype=np.float64), axis=1)))

"""Rows that are copies of each other, and rows that have changed."""

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.engine.cells import Cells, Rows, Updated
from rankfill.engine.kernels.digest import digest_rows
from rankfill.engine.shard import Shard

_MOST_NATS = 3.0  # what one cell is taken to tell, at most
_MARGIN_NATS = 8.0


def _digest(shard: Shard, out: Integers) -> None:
    bits = (shard.values + 0.0).view(np.uint64)  # adding zero gives −0.0 the bits of 0.0
    digest_rows(shard.pattern.starts, shard.pattern.indices, bits, out)


def digests(cells: Cells) -> Integers:
    out = np.zeros(cells.shape[0], np.uint64)
    cells.run(_digest, Updated(out))
    return out


def _information(shard: Shard, wanted: Integers, by_column: Floats, out: Floats) -> None:
    if wanted.any():
        out[:] = shard.pattern.row_sums(by_column[shard.pattern.indices] * (shard.values != 0))


def originals(cells: Cells, levels: Floats) -> Integers:
    """For each row, the first that it is a copy of, or itself. `levels` is about how many values each column takes.

    Rows of a few coarse answers are alike by chance, and are no copies.
    """
    _, first, groups, sizes = np.unique(digests(cells), return_index=True, return_inverse=True, return_counts=True)
    repeated = (sizes[groups] > 1) & (cells.counts[0] > 1)

    nats = np.zeros(cells.shape[0])
    if repeated.any():
        nats_by_column = np.minimum(np.log(levels), _MOST_NATS)
        cells.run(_information, Rows(repeated), nats_by_column, Updated(nats))

    is_copy = nats > np.log(len(first)) + _MARGIN_NATS
    return np.where(is_copy, first[groups], np.arange(cells.shape[0]))

"""What a row will choose next: each column of its choices regressed on the others (Steck's EASE, 2019)."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.linalg import lapack

from rankfill import limits
from rankfill.common.arrays import Floats, Integers
from rankfill.common.progress import announce
from rankfill.common.settings import require
from rankfill.engine import tables, threads
from rankfill.engine.cells import Cells, Total
from rankfill.engine.kernels.ease import add_pairs
from rankfill.engine.shard import Shard

_KEPT = 256  # weights of each column
_RIDGE, _RIDGE_BY_CELL = 200.0, 1.0
_ACTIVITY = 0.25  # a row counts for its number of cells to minus this power
FEWEST_CELLS = 3


@dataclass(frozen=True, eq=False)
class EASE:
    """For each line of the columns: the others that choosing it speaks for or against, and by how much."""

    columns: Integers
    weights: Floats

    @classmethod
    def learn(cls, cells: Cells, lines: int, directions: Floats) -> Self:
        """Minimise Σ w ‖x − xB‖² + Σ (200 + count_i) ‖B_i‖² over the rows x, with B's diagonal 0.

        Past the limit, the most chosen columns are solved with one block of the others at a time, so that columns of
        different blocks do not inform each other. `directions` says which columns are alike, to share a block.
        """
        counts = cells.counts[1]
        kept = min(_KEPT, len(counts))
        found = cls(np.zeros((lines, kept), np.int32), np.zeros((lines, kept), np.float32))
        head, blocks = _blocks(counts, directions)
        for done, block in enumerate(blocks):
            announce("choices", done, len(blocks))
            members = np.union1d(head, block).astype(np.int32)
            weights = _regression(cells, members, counts[members])
            if done:
                shared = np.isin(members, head)
                weights[np.ix_(shared, shared)] = 0
            found._keep(members, weights, np.sqrt(counts, dtype=np.float32))
        return replace(found, weights=found.weights.astype(np.float16).astype(np.float32))  # as a file keeps them

    def _keep(self, members: Integers, weights: Floats, worth: Floats) -> None:
        """The strongest of the weights so far and these, times their columns' `worth`: a rare one is seldom listed."""

        def some(part: slice) -> None:
            lines, kept = members[part], self.columns.shape[1]
            both = np.hstack([self.weights[lines], weights[part]])
            sizes = np.hstack([self.weights[lines] * worth[self.columns[lines]], weights[part] * worth[members]])
            best = np.sort(np.argpartition(np.abs(sizes), -kept, axis=1)[:, -kept:], axis=1)
            older = np.take_along_axis(self.columns[lines], np.minimum(best, kept - 1), 1)
            self.columns[lines] = np.where(best < kept, older, members[np.maximum(best - kept, 0)])
            self.weights[lines] = np.take_along_axis(both, best, 1)

        threads.each(some, tables.slices(*weights.shape))

    def without_rare(self, counts: Integers) -> Self:
        """A weight of a column that few rows chose could give one of them away."""
        kept = counts >= FEWEST_CELLS
        return replace(self, weights=self.weights * kept[:, None] * kept[self.columns])

    def verify(self, width: int) -> None:
        require(self.columns.ndim == 2 and self.columns.shape == self.weights.shape and len(self.columns) == width)
        require(0 <= self.columns.min() <= self.columns.max() < width)


def _blocks(counts: Integers, directions: Floats) -> tuple[Integers, list[Integers]]:
    order, size = np.argsort(-counts, kind="stable"), limits.NEIGHBOUR_COLUMNS // 2
    if len(order) > 2 * size:
        order = order[: max(np.sum(counts >= FEWEST_CELLS), size)]
    blocks: list[Integers] = [order[size:]]
    done: list[Integers] = []
    while blocks:
        if len(block := blocks.pop()) <= size:
            done.append(block)
            continue
        own = directions[block].astype(np.float64)
        if own.size:
            block = block[tables.along_spread(own / (np.linalg.norm(own, axis=1, keepdims=True) + 1e-12))]
        blocks += np.split(block, [len(block) // 2])
    return order[:size], done


def _count_pairs(shard: Shard, members: Integers, usual: float, pairs: Floats) -> None:
    pattern, (flipped, places) = shard.pattern, shard.pattern.flipped
    slots = np.full(pattern.width, len(members), np.int32)
    slots[members] = np.arange(len(members))
    weights = ((np.maximum(pattern.counts, 1) / usual) ** -_ACTIVITY).astype(np.float32)
    cells = flipped.starts, flipped.indices, places, pattern.starts, slots[pattern.indices], shard.values, weights
    threads.each(lambda part: add_pairs(members[part], *cells, pairs[part]), tables.slices(*pairs.shape))


def _regression(cells: Cells, members: Integers, counts: Integers) -> Floats:
    """B = I − P / diag(P), where P is the inverse of the weighted counts of pairs plus the ridge."""
    size = len(members)
    pairs = np.zeros((size, size + 1), np.float32)  # the last column takes the cells outside the block
    cells.run(_count_pairs, members, cells.size / np.count_nonzero(cells.counts[0]), Total(pairs))
    pairs = np.ascontiguousarray(pairs[:, :size])
    pairs.flat[:: size + 1] += _RIDGE + _RIDGE_BY_CELL * counts
    inverse = lapack.spotri(lapack.spotrf(pairs.T, lower=1, overwrite_a=1)[0], lower=1, overwrite_c=1)[0].T
    diagonal = inverse.diagonal().copy()
    inverse.flat[:: size + 1] = 0
    for rows in tables.slices(size, size // 4):
        inverse[rows, : rows.stop] += inverse[: rows.stop, rows].T
    inverse /= -diagonal
    return np.asarray(inverse)

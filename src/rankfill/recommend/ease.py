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
_RIDGE = 200.0
_RIDGE_BY_CELL = 1.0
_ACTIVITY = 0.25  # a row counts for its number of cells to minus this power
FEWEST_CELLS = 3


@dataclass(frozen=True, eq=False)
class EASE:
    """For each column slot: the others that choosing it speaks for or against, and by how much."""

    columns: Integers
    weights: Floats

    @classmethod
    def learn(cls, cells: Cells, slot_count: int, directions: Floats) -> Self:
        """Minimise Σ w ‖x − xB‖² + Σ (200 + count_i) ‖B_i‖² over the rows x, with B's diagonal 0.

        Past the limit, the most chosen columns are solved with one block of the others at a time, so that columns of
        different blocks do not inform each other. `directions` says which columns are alike, to share a block.
        """
        counts = cells.counts[1]
        kept = min(_KEPT, len(counts))
        ease = cls(np.zeros((slot_count, kept), np.int32), np.zeros((slot_count, kept), np.float32))

        head, blocks = _blocks(counts, directions)
        for done, block in enumerate(blocks):
            announce("choices", done, len(blocks))
            members = np.union1d(head, block).astype(np.int32)
            weights = _regression(cells, members, counts[members])
            if done:  # the first block has given the weights within the head
                shared = np.isin(members, head)
                weights[np.ix_(shared, shared)] = 0
            ease._keep(members, weights, np.sqrt(counts, dtype=np.float32))
        return replace(ease, weights=ease.weights.astype(np.float16).astype(np.float32))  # as a file keeps them

    def _keep(self, members: Integers, weights: Floats, worth: Floats) -> None:
        """The strongest of the weights so far and these, times their columns' `worth`: a rare one is seldom listed."""
        kept = self.columns.shape[1]

        def merge(part: slice) -> None:
            slots = members[part]
            old_columns = self.columns[slots]
            old_weights = self.weights[slots]
            sizes = np.hstack([old_weights * worth[old_columns], weights[part] * worth[members]])
            best = np.sort(np.argpartition(np.abs(sizes), -kept, axis=1)[:, -kept:], axis=1)

            from_old = np.take_along_axis(old_columns, np.minimum(best, kept - 1), 1)
            from_new = members[np.maximum(best - kept, 0)]
            self.columns[slots] = np.where(best < kept, from_old, from_new)
            self.weights[slots] = np.take_along_axis(np.hstack([old_weights, weights[part]]), best, 1)

        threads.each(merge, tables.slices(*weights.shape))

    def without_rare(self, counts: Integers) -> Self:
        """A weight of a column that few rows chose could give one of them away."""
        kept = counts >= FEWEST_CELLS
        return replace(self, weights=self.weights * kept[:, None] * kept[self.columns])

    def verify(self, width: int) -> None:
        require(self.columns.ndim == 2 and self.columns.shape == self.weights.shape and len(self.columns) == width)
        require(0 <= self.columns.min() <= self.columns.max() < width)


def _blocks(counts: Integers, directions: Floats) -> tuple[Integers, list[Integers]]:
    """The head of most chosen columns, and the rest in blocks of like columns, halved until they are small enough."""
    size = limits.NEIGHBOUR_COLUMNS // 2
    order = np.argsort(-counts, kind="stable")
    if len(order) > 2 * size:
        order = order[: max(np.sum(counts >= FEWEST_CELLS), size)]

    waiting: list[Integers] = [order[size:]]
    blocks: list[Integers] = []
    while waiting:
        block = waiting.pop()
        if len(block) <= size:
            blocks.append(block)
            continue
        vectors = directions[block].astype(np.float64)
        if vectors.size:
            unit_vectors = vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-12)
            block = block[tables.along_spread(unit_vectors)]
        waiting += np.split(block, [len(block) // 2])
    return order[:size], blocks


def _count_pairs(shard: Shard, members: Integers, mean_count: float, pairs: Floats) -> None:
    pattern = shard.pattern
    member_of_column = np.full(pattern.width, len(members), np.int32)
    member_of_column[members] = np.arange(len(members))
    weights = ((np.maximum(pattern.counts, 1) / mean_count) ** -_ACTIVITY).astype(np.float32)

    flipped, places = pattern.flipped
    by_column = flipped.starts, flipped.indices, places
    by_row = pattern.starts, member_of_column[pattern.indices], shard.values
    threads.each(
        lambda part: add_pairs(members[part], *by_column, *by_row, weights, pairs[part]), tables.slices(*pairs.shape)
    )


def _regression(cells: Cells, members: Integers, counts: Integers) -> Floats:
    """B = I − P / diag(P), where P is the inverse of the weighted counts of pairs plus the ridge."""
    size = len(members)
    pairs = np.zeros((size, size + 1), np.float32)  # the last column takes the cells outside the block
    mean_count = cells.size / np.count_nonzero(cells.counts[0])
    cells.run(_count_pairs, members, mean_count, Total(pairs))
    pairs = np.ascontiguousarray(pairs[:, :size])
    pairs.flat[:: size + 1] += _RIDGE + _RIDGE_BY_CELL * counts

    cholesky, _ = lapack.spotrf(pairs.T, lower=1, overwrite_a=1)
    inverse = lapack.spotri(cholesky, lower=1, overwrite_c=1)[0].T
    diagonal = inverse.diagonal().copy()
    inverse.flat[:: size + 1] = 0
    for rows in tables.slices(size, size // 4):  # LAPACK filled one triangle only
        inverse[rows, : rows.stop] += inverse[: rows.stop, rows].T
    inverse /= -diagonal
    return np.asarray(inverse)

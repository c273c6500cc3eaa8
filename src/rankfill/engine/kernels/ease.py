"""Columns that the same rows choose: counting them, and listing each row's likeliest next choices."""

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.engine.kernels.compiling import kernel
from rankfill.engine.kernels.vectors import LANES, prefetch


@kernel
def add_pairs(
    columns: Integers, column_starts: Integers, rows: Integers, places: Integers, starts: Integers, members: Integers,
    strengths: Floats, weights: Floats, out: Floats,
) -> None:  # fmt: skip
    """out[i, member] += a row's weight × both strengths, for each of its cells from the one in columns[i] on.

    column_starts, rows and places are the cells by column; starts, members and strengths are the same cells by row.
    A cell's member is the column of `out` that stands for its own column.
    """
    for index in range(len(columns)):
        pair_sums = out[index]
        for cell in range(column_starts[columns[index]], column_starts[columns[index] + 1]):
            weight = weights[rows[cell]] * strengths[places[cell]]
            for other in range(places[cell], starts[rows[cell] + 1]):
                pair_sums[np.uint64(members[np.uint64(other)])] += weight * strengths[np.uint64(other)]


@kernel
def _offer(scores: Floats, columns: Integers, score: float, column: int) -> None:
    """Put a column in place of the worst of a heap."""
    parent = 0
    while 2 * parent + 1 < len(scores):
        child = 2 * parent + 1
        child += scores[min(child + 1, len(scores) - 1)] < scores[child]
        if scores[child] >= score:
            break
        scores[parent], columns[parent], parent = scores[child], columns[child], child
    scores[parent], columns[parent] = score, column


@kernel
def shortlist(
    rows: Integers, starts: Integers, chosen: Integers, strengths: Floats, taken_starts: Integers, taken: Integers,
    offered_starts: Integers, offered: Integers, slots: Integers, column_of_slot: Integers, popularity: Floats,
    neighbours: Integers, weights: Floats, best: Integers, scores: Floats,
) -> None:  # fmt: skip
    """For each of `rows`, the offered columns of greatest popularity + Σ strength · weight over its `chosen` cells.

    starts and taken_starts (rows + 1) cut `chosen` and `taken`. `offered` is for every row, most popular first, unless
    offered_starts cuts it too. `slots` (columns) and `column_of_slot` (slots) map between the table's offered columns
    and the rows of neighbours and weights (slots, count). best and scores (rows, length) come filled with −1 and −∞,
    and are heaps.
    """
    sums, marks = np.zeros(len(neighbours), np.float32), np.full(len(slots), -1, np.int32)
    for turn in range(len(rows)):
        row, heap, columns = rows[turn], scores[turn], best[turn]
        for cell in range(taken_starts[row], taken_starts[row + 1]):
            marks[taken[cell]] = turn
        choices = chosen[starts[row] : starts[row + 1]]
        for cell in range(starts[row], starts[row + 1]):
            source, strength = np.uint64(slots[chosen[cell]]), strengths[cell]
            following = slots[chosen[min(cell + 1, starts[row + 1] - 1)]] * neighbours.shape[1]
            for entry in range(0, neighbours.shape[1], LANES):
                prefetch(neighbours, following + entry)
                prefetch(weights, following + entry)
            for entry in range(neighbours.shape[1]):
                sums[np.uint64(neighbours[source, entry])] += strength * weights[source, entry]
        candidates = offered[offered_starts[row] : offered_starts[row + 1]] if len(offered_starts) else offered
        # Among very many columns, only the neighbours and the most popular of the rest can make the list.
        is_sparse = 4 * len(choices) * neighbours.shape[1] < len(sums)
        room = len(heap) if is_sparse and not len(offered_starts) else len(candidates)
        for column in candidates:
            total = sums[np.uint64(slots[np.uint64(column)])]
            score = total + popularity[np.uint64(column)]
            if score > heap[0] and marks[column] != turn:
                _offer(heap, columns, score, column)
            if is_sparse:
                room -= total >= 0 and marks[column] != turn
                marks[column] = turn
                if not room:
                    break
        if not is_sparse:
            sums[:] = 0
        for column in choices if is_sparse else choices[:0]:
            for neighbour in neighbours[slots[column]]:
                other = column_of_slot[neighbour]
                if not len(offered_starts) and other >= 0 and marks[other] != turn:
                    marks[other], score = turn, sums[neighbour] + popularity[other]
                    if score > heap[0]:
                        _offer(heap, columns, score, other)
                sums[neighbour] = 0

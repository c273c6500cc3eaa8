"""Columns that the same rows choose: counting them, and listing each row's likeliest next choices."""

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.engine.kernels.compiling import kernel
from rankfill.engine.kernels.vectors import LANES, prefetch


@kernel
def add_pairs(
    columns: Integers, column_starts: Integers, rows: Integers, places: Integers, starts: Integers, slots: Integers,
    strengths: Floats, weights: Floats, out: Floats,
) -> None:  # fmt: skip
    """out[i, slot] += a row's weight × both strengths, for each of its cells from the one in columns[i] on.

    column_starts, rows and places are the cells by column; starts, slots and strengths are them by row.
    """
    for at in range(len(columns)):
        line = out[at]
        for cell in range(column_starts[columns[at]], column_starts[columns[at] + 1]):
            weight = weights[rows[cell]] * strengths[places[cell]]
            for other in range(places[cell], starts[rows[cell] + 1]):
                line[np.uint64(slots[np.uint64(other)])] += weight * strengths[np.uint64(other)]


@kernel
def _offer(scores: Floats, columns: Integers, score: float, column: int) -> None:
    """Put a column in place of the worst of a heap."""
    at = 0
    while 2 * at + 1 < len(scores):
        child = 2 * at + 1
        child += scores[min(child + 1, len(scores) - 1)] < scores[child]
        if scores[child] >= score:
            break
        scores[at], columns[at], at = scores[child], columns[child], child
    scores[at], columns[at] = score, column


@kernel
def shortlist(
    rows: Integers, starts: Integers, chosen: Integers, strengths: Floats, taken_starts: Integers, taken: Integers,
    own_starts: Integers, offered: Integers, lines: Integers, places: Integers, popularity: Floats,
    ease: Integers, weights: Floats, best: Integers, scores: Floats,
) -> None:  # fmt: skip
    """For each of `rows`, the offered columns of greatest popularity + Σ strength · weight over its `chosen` cells.

    starts and taken_starts (rows + 1) cut `chosen` and `taken`. `offered` is for every row, most popular first, unless
    own_starts cuts it too. `lines` (columns) and `places` (lines) go between the table's offered columns and the lines
    of neighbours and weights (lines, count). best and scores (rows, length) come filled with −1 and −∞, and are heaps.
    """
    sums, marks = np.zeros(len(ease), np.float32), np.full(len(lines), -1, np.int32)
    for at in range(len(rows)):
        row, heap, columns = rows[at], scores[at], best[at]
        for cell in range(taken_starts[row], taken_starts[row + 1]):
            marks[taken[cell]] = at
        own = chosen[starts[row] : starts[row + 1]]
        for cell in range(starts[row], starts[row + 1]):
            source, strength = np.uint64(lines[chosen[cell]]), strengths[cell]
            following = lines[chosen[min(cell + 1, starts[row + 1] - 1)]] * ease.shape[1]
            for each in range(0, ease.shape[1], LANES):
                prefetch(ease, following + each)
                prefetch(weights, following + each)
            for each in range(ease.shape[1]):
                sums[np.uint64(ease[source, each])] += strength * weights[source, each]
        asked = offered[own_starts[row] : own_starts[row + 1]] if len(own_starts) else offered
        # Among very many columns, only the neighbours and the most popular of the rest can make the list.
        few = 4 * len(own) * ease.shape[1] < len(sums)
        room = len(heap) if few and not len(own_starts) else len(asked)
        for column in asked:
            total = sums[np.uint64(lines[np.uint64(column)])]
            score = total + popularity[np.uint64(column)]
            if score > heap[0] and marks[column] != at:
                _offer(heap, columns, score, column)
            if few:
                room -= total >= 0 and marks[column] != at
                marks[column] = at
                if not room:
                    break
        if not few:
            sums[:] = 0
        for column in own if few else own[:0]:
            for line in ease[lines[column]]:
                other = places[line]
                if not len(own_starts) and other >= 0 and marks[other] != at:
                    marks[other], score = at, sums[line] + popularity[other]
                    if score > heap[0]:
                        _offer(heap, columns, score, other)
                sums[line] = 0

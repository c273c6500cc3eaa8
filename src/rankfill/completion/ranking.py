"""Each row's best unobserved columns, a block of rows at a time."""

from collections.abc import Iterator

import numpy as np
import polars as pl

from rankfill.common.arrays import Floats, Integers
from rankfill.completion.matching import Matched
from rankfill.data import Labels
from rankfill.data.forms import unused_name
from rankfill.engine import threads
from rankfill.io import label_series
from rankfill.model import Model

_BLOCK_CELLS = 1 << 20
_BLOCKS_AT_ONCE = 16


def best_columns(
    model: Model, rows: Integers, columns: Integers, count: int, taken: tuple[Integers, Integers]
) -> tuple[Integers, Integers, Integers, Floats]:
    """Places in `rows` and `columns`, ranks from 1, and values. `taken` holds the places of cells to leave out.

    The order comes from unclipped scores, so that a rating scale's ceiling makes no ties.
    """
    scores = model.score_grid(rows, columns)
    scores[taken] = -np.inf
    count = min(count, len(columns))
    best = np.sort(np.argpartition(scores, -count, axis=1)[:, -count:], axis=1)
    best = np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1), axis=1, kind="stable"), 1)
    lines, ranks = np.nonzero(np.take_along_axis(scores, best, 1) > -np.inf)
    places = best[lines, ranks]
    return lines, places, ranks + 1, model.values_of(scores[lines, places], columns[places])


def candidates(model: Model, columns: Integers, count: int) -> Integers:
    """The places among `columns` worth scoring. A column with no cell and no features says nothing of any row, so
    of those only the first few can be needed."""
    lines = model.columns.at(columns)
    blank = (model.column_counts[lines] == 0) & (np.bincount(lines + 1)[lines + 1] > 1)
    return np.flatnonzero(~blank | (np.cumsum(blank) <= count))


def list_names(rows: Labels, columns: Labels) -> list[str]:
    names = [rows.name or "row"]
    for name in (columns.name or "column", "rank", "value"):
        names.append(unused_name(name, names))
    return names


def top_batches(model: Model, matched: Matched, count: int, rows: Integers) -> Iterator[pl.DataFrame]:
    """A long table of row, column, rank and value for `rows`, which are positions in the matched data."""
    data = matched.data
    offered = candidates(model, matched.columns, count)
    places = np.full(data.shape[1], -1)
    places[offered] = np.arange(len(offered))
    parts = [data] if matched.skipped is None else [data, matched.skipped]
    starts = [np.searchsorted(part.rows, np.arange(data.shape[0] + 1, dtype=part.rows.dtype)) for part in parts]
    row_ids, column_ids = label_series(data.row_labels), label_series(data.column_labels)
    names = list_names(data.row_labels, data.column_labels)

    def block(chosen: Integers) -> pl.DataFrame:
        lines, taken = [], []
        for part, start in zip(parts, starts, strict=True):
            counts = start[chosen + 1] - start[chosen]
            lines.append(np.repeat(np.arange(len(chosen)), counts))
            cells = np.arange(counts.sum()) + (start[chosen] - np.cumsum(counts) + counts)[lines[-1]]
            taken.append(places[part.columns[cells]])
        line, column = np.concatenate(lines), np.concatenate(taken)
        left_out = line[column >= 0], column[column >= 0]
        found, best, ranks, values = best_columns(
            model, matched.rows[chosen], matched.columns[offered], count, left_out
        )
        table = row_ids.gather(chosen[found]), column_ids.gather(offered[best]), ranks, values
        return pl.DataFrame(dict(zip(names, table, strict=True)))

    blocks = np.array_split(rows, min(max(len(rows), 1), 1 + len(rows) * len(offered) // _BLOCK_CELLS))
    for first in range(0, len(blocks), _BLOCKS_AT_ONCE):
        with threads.using():
            batch = pl.concat(threads.each(block, blocks[first : first + _BLOCKS_AT_ONCE]))
        yield batch

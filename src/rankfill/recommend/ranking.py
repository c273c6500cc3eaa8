"""Each row's best unobserved columns, a block of rows at a time."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import polars as pl

from rankfill import limits
from rankfill.common.arrays import Array, Floats, Integers
from rankfill.common.progress import announce
from rankfill.data.labels import Labels, as_ids
from rankfill.engine import threads
from rankfill.errors import InputError, LimitError
from rankfill.model.model import AlignedData, Model
from rankfill.tables.observations import Observations
from rankfill.tables.roles import unused_name

_BLOCK_CELLS = 1 << 20
_BLOCKS_AT_ONCE = 16


def id_names(rows: Labels, columns: Labels) -> list[str]:
    first = rows.name or "row"
    return [first, unused_name(columns.name or "column", [first])]


def best_columns(
    model: Model, rows: Integers, columns: Integers, count: int, taken: tuple[Integers, Integers]
) -> tuple[Integers, Integers, Integers, Floats]:
    """Places in `rows` and `columns`, ranks from 1, and values. `taken` holds the places of cells to leave out.

    The order comes from unclipped scores, so that a rating scale's ceiling makes no ties.
    """
    scores = model.scorer.unclipped(*model.slots(rows[:, None], columns))
    scores[taken] = -np.inf

    count = min(count, len(columns))
    best = np.sort(np.argpartition(scores, -count, axis=1)[:, -count:], axis=1)
    descending = np.argsort(-np.take_along_axis(scores, best, 1), axis=1, kind="stable")
    best = np.take_along_axis(best, descending, 1)

    row_places, ranks = np.nonzero(np.take_along_axis(scores, best, 1) > -np.inf)
    column_places = best[row_places, ranks]
    column_slots = model.columns.at(columns[column_places])
    values = model.scorer.transform.bounds.clip(scores[row_places, column_places], column_slots)
    return row_places, column_places, ranks + 1, values


def candidates(model: Model, columns: Integers, count: int) -> Integers:
    """The places among `columns` worth scoring. A column with no cell and no features says nothing of any row, so
    of those only the first few can be needed."""
    slots = model.columns.at(columns)
    shares_slot = np.bincount(slots + 1)[slots + 1] > 1
    blank = (model.column_counts[slots] == 0) & shares_slot
    return np.flatnonzero((~blank | (np.cumsum(blank) <= count)) & model.are_amounts(columns))


def chosen_rows(data: Observations, rows: Any, count: int) -> Integers:
    """The positions of the rows to rank for, where their lists are to be held at once."""
    chosen = np.arange(data.shape[0]) if rows is None else data.row_labels.locate(rows).ravel()
    if np.any(chosen < 0):
        unknown = as_ids(rows).ravel()[chosen < 0].tolist()[0]
        raise InputError(f"The data has no row {unknown!r}. New rows go through `fold_in`.")
    if len(chosen) * min(count, data.shape[1]) > limits.DENSE_OUTPUT_CELLS:
        raise LimitError(
            f"{count:,} columns for each of {len(chosen):,} rows are past the limit of {limits.DENSE_OUTPUT_CELLS:,} "
            "records. Ask for fewer, or for some rows at a time; `top_batches` and `rankfill top` have no such limit."
        )
    return chosen


def _cells_of(rows: Integers, starts: Integers, columns: Integers) -> tuple[Integers, Integers]:
    """For each cell of these rows, given in compressed form: its row's place in `rows`, and its column."""
    counts = starts[rows + 1] - starts[rows]
    row_places = np.repeat(np.arange(len(rows)), counts)
    cells = np.arange(counts.sum()) + (starts[rows] - np.cumsum(counts) + counts)[row_places]
    return row_places, columns[cells]


def top_batches(model: Model, aligned: AlignedData, count: int, rows: Integers) -> Iterator[pl.DataFrame]:
    """A long table of row, column, rank and value for `rows`, which are positions in the table."""
    data = aligned.data
    if model.clicks and len(data) > 1:
        raise InputError(
            "Every cell holds the same value, so no column is predicted above another. For clicks, use `recommend`."
        )

    offered = candidates(model, aligned.columns, count)
    place_of_column = np.full(data.shape[1], -1)
    place_of_column[offered] = np.arange(len(offered))
    parts = [part for part in (data, aligned.skipped, data.censored) if part is not None]
    starts = [np.searchsorted(part.rows, np.arange(data.shape[0] + 1, dtype=part.rows.dtype)) for part in parts]
    lists = Lists(data)

    def block(chosen: Integers) -> pl.DataFrame:
        taken = [_cells_of(chosen, start, part.columns) for part, start in zip(parts, starts, strict=True)]
        taken_rows = np.concatenate([row_places for row_places, _ in taken])
        taken_columns = np.concatenate([place_of_column[columns] for _, columns in taken])
        is_offered = taken_columns >= 0
        left_out = taken_rows[is_offered], taken_columns[is_offered]

        row_places, best, ranks, values = best_columns(model, chosen, aligned.columns[offered], count, left_out)
        return lists.frame(chosen[row_places], offered[best], ranks, values)

    return in_batches(block, rows, _BLOCK_CELLS // max(len(offered), 1))


class Lists:
    """Long frames of row, column, rank and value, and any `more` columns."""

    def __init__(self, data: Observations, *more: str) -> None:
        names = id_names(data.row_labels, data.column_labels)
        self.names = names + [unused_name(name, names) for name in ("rank", "value", *more)]
        # Integers are picked several times sooner from an array than from a series.
        self.ids = [
            labels.series if labels.values.dtype == object else labels.values
            for labels in (data.row_labels, data.column_labels)
        ]

    def frame(self, rows: Integers, columns: Integers, *numbers: Array) -> pl.DataFrame:
        ids = [side[positions.astype(np.uint32)] for side, positions in zip(self.ids, (rows, columns), strict=True)]
        return pl.DataFrame(dict(zip(self.names, (*ids, *numbers), strict=True)))


def in_batches(block: Callable[[Integers], pl.DataFrame], rows: Integers, size: int) -> Iterator[pl.DataFrame]:
    blocks = np.array_split(rows, 1 + max(len(rows) - 1, 0) // max(size, 1))
    for first in range(0, len(blocks), _BLOCKS_AT_ONCE):
        yield pl.concat(threads.each(block, blocks[first : first + _BLOCKS_AT_ONCE]))
        announce("Writing", min(first + _BLOCKS_AT_ONCE, len(blocks)), len(blocks))

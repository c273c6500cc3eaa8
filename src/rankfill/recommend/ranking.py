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
    best = np.take_along_axis(best, np.argsort(-np.take_along_axis(scores, best, 1), axis=1, kind="stable"), 1)
    lines, ranks = np.nonzero(np.take_along_axis(scores, best, 1) > -np.inf)
    places = best[lines, ranks]
    return (
        lines,
        places,
        ranks + 1,
        model.scorer.transform.bounds.clip(scores[lines, places], model.columns.at(columns[places])),
    )


def candidates(model: Model, columns: Integers, count: int) -> Integers:
    """The places among `columns` worth scoring. A column with no cell and no features says nothing of any row, so
    of those only the first few can be needed."""
    lines = model.columns.at(columns)
    blank = (model.column_counts[lines] == 0) & (np.bincount(lines + 1)[lines + 1] > 1)
    return np.flatnonzero((~blank | (np.cumsum(blank) <= count)) & model.are_amounts(columns))


def chosen_rows(data: Observations, rows: Any, count: int) -> Integers:
    """The positions of the rows to rank for, where their lists are to be held at once."""
    chosen = np.arange(data.shape[0]) if rows is None else data.row_labels.locate(rows).ravel()
    if np.any(chosen < 0):
        stray = as_ids(rows).ravel()[chosen < 0].tolist()[0]
        raise InputError(f"The data has no row {stray!r}. New rows go through `fold_in`.")
    if len(chosen) * min(count, data.shape[1]) > limits.DENSE_OUTPUT_CELLS:
        raise LimitError(
            f"{count:,} columns for each of {len(chosen):,} rows are past the limit of {limits.DENSE_OUTPUT_CELLS:,} "
            "lines. Ask for fewer, or for some rows at a time; `top_batches` and `rankfill top` have no such limit."
        )
    return chosen


def top_batches(model: Model, aligned: AlignedData, count: int, rows: Integers) -> Iterator[pl.DataFrame]:
    """A long table of row, column, rank and value for `rows`, which are positions in the table."""
    data = aligned.data
    if model.clicks and len(data) > 1:
        raise InputError(
            "Every cell holds the same value, so no column is predicted above another. For clicks, use `recommend`."
        )
    offered = candidates(model, aligned.columns, count)
    places = np.full(data.shape[1], -1)
    places[offered] = np.arange(len(offered))
    parts = [part for part in (data, aligned.skipped, data.censored) if part is not None]
    starts = [np.searchsorted(part.rows, np.arange(data.shape[0] + 1, dtype=part.rows.dtype)) for part in parts]
    lists = Lists(data)

    def block(chosen: Integers) -> pl.DataFrame:
        lines, taken = [], []
        for part, start in zip(parts, starts, strict=True):
            counts = start[chosen + 1] - start[chosen]
            lines.append(np.repeat(np.arange(len(chosen)), counts))
            cells = np.arange(counts.sum()) + (start[chosen] - np.cumsum(counts) + counts)[lines[-1]]
            taken.append(places[part.columns[cells]])
        line, column = np.concatenate(lines), np.concatenate(taken)
        left_out = line[column >= 0], column[column >= 0]
        found, best, ranks, values = best_columns(model, chosen, aligned.columns[offered], count, left_out)
        return lists.frame(chosen[found], offered[best], ranks, values)

    return in_batches(block, rows, _BLOCK_CELLS // max(len(offered), 1))


class Lists:
    """Long frames of row, column, rank and value, and any `more` columns."""

    def __init__(self, data: Observations, *more: str) -> None:
        names = id_names(data.row_labels, data.column_labels)
        self.names = names + [unused_name(name, names) for name in ("rank", "value", *more)]
        # Integers are picked several times sooner from an array than from a series.
        self.ids = [
            each.series if each.values.dtype == object else each.values
            for each in (data.row_labels, data.column_labels)
        ]

    def frame(self, rows: Integers, columns: Integers, *numbers: Array) -> pl.DataFrame:
        ids = [side[at.astype(np.uint32)] for side, at in zip(self.ids, (rows, columns), strict=True)]
        return pl.DataFrame(dict(zip(self.names, (*ids, *numbers), strict=True)))


def in_batches(block: Callable[[Integers], pl.DataFrame], rows: Integers, size: int) -> Iterator[pl.DataFrame]:
    blocks = np.array_split(rows, 1 + max(len(rows) - 1, 0) // max(size, 1))
    for first in range(0, len(blocks), _BLOCKS_AT_ONCE):
        yield pl.concat(threads.each(block, blocks[first : first + _BLOCKS_AT_ONCE]))
        announce("Writing", min(first + _BLOCKS_AT_ONCE, len(blocks)), len(blocks))

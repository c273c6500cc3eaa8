"""From a long table to the very labels and shards that one machine would have. Only ids and counts reach the client."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from rankfill import limits
from rankfill.cluster.remote import Remote
from rankfill.cluster.sources import LongTable, read_partition
from rankfill.cluster.team import Team
from rankfill.common.arrays import Array, Floats, Integers
from rankfill.data.labels import Labels
from rankfill.data.sorting import arrange
from rankfill.engine.cells import Rows, Total, shard_edges
from rankfill.engine.layout import Axis, Layout
from rankfill.engine.shard import Pattern, Shard
from rankfill.errors import InputError, LimitError
from rankfill.tables.frames import polars_table
from rankfill.tables.ids import factorize
from rankfill.tables.spelling import Spelling, parse_numbers

Piece = tuple[Integers, Integers, Floats]


@dataclass(frozen=True, eq=False)
class _Records:
    """A partition's records that have a value. On each side, `codes` point into the partition's own distinct `ids`."""

    ids: list[pl.Series]
    codes: list[Integers]
    values: Floats
    missing: int
    mark: int


@dataclass(frozen=True, eq=False)
class _Index:
    """One side's ids as the table spells them, in polars' order, and a number for each."""

    ids: pl.Series
    numbers: Integers

    def of(self, ids: pl.Series) -> Integers:
        return np.asarray(self.numbers[self.ids.search_sorted(ids.cast(self.ids.dtype)).to_numpy()])


def _factorize(ids: pl.Series) -> tuple[Integers, Labels]:
    return factorize(nw.from_native(ids, series_only=True))


def _coded(ids: pl.Series) -> tuple[Integers, pl.Series]:
    """Each record's place among the distinct ids, and those ids as the table spells them."""
    if not len(ids):
        return np.zeros(0, np.int32), ids
    codes, labels = _factorize(ids)
    examples = np.empty(len(labels), np.int64)
    examples[codes] = np.arange(len(codes))
    return codes, ids.gather(examples)


def _records(frame: pl.DataFrame) -> _Records:
    values = (
        parse_numbers(polars_table(frame[:, 2:]), [0], Spelling())[:, 0] if frame.width > 2 else np.ones(len(frame))
    )
    present, sides = ~np.isnan(values), [_coded(ids) for ids in frame.get_columns()[:2]]
    missing, mark = len(values) - int(present.sum()), zlib.crc32(frame.hash_rows().to_numpy().tobytes())
    return _Records([ids for _, ids in sides], [codes[present] for codes, _ in sides], values[present], missing, mark)


def _union(groups: Sequence[Sequence[pl.Series]]) -> list[pl.Series]:
    sides = ([ids.to_frame() for ids in side if len(ids)] or [side[0].to_frame()] for side in zip(*groups, strict=True))
    return [pl.concat(side, how="vertical_relaxed").to_series().unique().sort() for side in sides]


def partitions(team: Team, table: LongTable) -> Remote[pl.DataFrame]:
    parts = [team.client.compute(part) if hasattr(part, "__dask_graph__") else part for part in table.partitions]
    return Remote.of(team, parts).derive(read_partition, Rows(np.arange(len(parts))), replace(table, partitions=()))


def _count(records: _Records, indexes: list[_Index], *totals: Integers) -> int:
    for ids, codes, index, total in zip(records.ids, records.codes, indexes, totals, strict=True):
        total[index.of(ids)] += np.bincount(codes, minlength=len(ids))
    return records.missing


def _cut(records: _Records, mark: Integers, indexes: list[_Index], edges: list[int]) -> list[Piece]:
    """A piece for each shard, with rows counted from the shard's first. Records keep their order."""
    if records.mark != mark[0]:
        raise InputError(
            "A worker was lost, and the data that it held has changed since it was first read. Leave the files "
            "alone during a fit; write a Dask frame that is shuffled or sampled to Parquet first."
        )
    rows, columns = (index.of(ids) for index, ids in zip(indexes, records.ids, strict=True))
    targets = np.searchsorted(edges, rows, side="right") - 1
    rows = (rows - np.take(edges, targets)).astype(np.int32)
    targets = targets.astype(np.min_scalar_type(len(edges)))[records.codes[0]]
    order = np.argsort(targets, kind="stable")
    cells = rows[records.codes[0][order]], columns[records.codes[1][order]], records.values[order]
    ends = np.searchsorted(targets[order], np.arange(len(edges)))
    return [(cells[0][first:last], cells[1][first:last], cells[2][first:last]) for first, last in pairwise(ends)]


def _join(
    pieces: Sequence[Piece], slots: Integers, row_ids: Array, column_ids: Array, duplicates: str | None
) -> tuple[Shard, list[str]]:
    rows, columns, values = (np.concatenate(each) for each in zip(*pieces, strict=True))
    rows, columns, values, notes = arrange(rows, columns, values, Labels(row_ids), Labels(column_ids), duplicates)
    pattern = Pattern(np.searchsorted(rows, np.arange(len(slots) + 1, dtype=rows.dtype)), columns, len(column_ids))
    return Shard(int(slots[0]), pattern, values, np.broadcast_to(1.0, len(values))), notes


def _item(joined: tuple[Shard, list[str]], at: int) -> Any:
    return joined[at]


def load(team: Team, table: LongTable, duplicates: str | None, merge: bool = True) -> tuple[Layout, tuple[str, ...]]:
    """The layout, and notes on how the table was read. Without `merge`, ids that have no cells keep their own slots."""
    records = partitions(team, table).derive(_records)
    groups, marks = zip(*records.run(lambda own: (own.ids, own.mark)), strict=True)
    if not len((ids := _union(groups))[0]):
        raise InputError("There are no rows of data.")
    if max(map(len, ids)) > limits.SIDE_LENGTH:
        raise LimitError(f"The table is past the limit of {limits.SIDE_LENGTH:,} rows or columns.")
    positions, labels = zip(*map(_factorize, ids), strict=True)
    counts = [np.zeros(len(side), np.int64) for side in labels]
    missing = sum(records.run(_count, list(map(_Index, ids, positions)), *map(Total, counts)))
    if merge and not counts[0].any():
        raise InputError("There is no observed cell, so there is nothing to learn from. Check what counts as missing.")
    rows, columns = (Axis.merging(side, (count > 0) | (not merge)) for side, count in zip(labels, counts, strict=True))
    indexes = [_Index(ids[at], axis.slots[positions[at]]) for at, axis in enumerate((rows, columns))]
    names = [axis.labels.take(np.unique(axis.slots, return_index=True)[1]) for axis in (rows, columns)]
    shape = len(names[0]), len(names[1])

    def cut(edges: list[int]) -> tuple[Remote[Shard], list[str]]:
        arguments = Rows(np.arange(shape[0], dtype=np.int32)), Rows(names[0]), names[1], duplicates
        pieces = records.derive(_cut, Rows(np.array(marks)), indexes, edges)
        joined = pieces.exchanged(shape, edges).derive(_join, *arguments)
        return joined.derive(_item, 0), [note for notes in joined.run(_item, 1) for note in notes]

    cells, repeats = cut(shard_edges(np.bincount(rows.slots, counts[0]).astype(np.int64), shape[1]))
    if (edges := shard_edges(cells.counts[0], shape[1])) != cells.edges:  # repeated records were counted at first
        del cells
        cells, repeats = cut(edges)
    notes = ["Long layout: rows from column {!r}, columns from {!r}, values from {!r}.".format(*table.names, "value")]
    if missing:
        notes.append(f"The value is missing in {missing:,} of the records.")
    if repeats:  # each shard's note opens with its own count, and says "exact" unless values had to be merged
        rest = min(repeats, key=lambda note: "exact" in note).partition(" ")[2]
        notes.append(f"{int(counts[0].sum()) - cells.size:,} {rest}")
    return Layout(rows, columns, cells, cells), tuple(notes)

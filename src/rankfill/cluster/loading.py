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
from rankfill.tables.marks import are_ours, as_marks
from rankfill.tables.spelling import parse_numbers

Piece = tuple[Integers, Integers, Floats]


@dataclass(frozen=True, eq=False)
class _Records:
    """A partition's records that have a value. On each side, `codes` point into the partition's own distinct `ids`.

    `missing` counts the records with no value. `checksum` shows whether a second reading gave the same records.
    """

    ids: list[pl.Series]
    codes: list[Integers]
    values: Floats
    missing: int
    checksum: int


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


def _row_sizes(frame: pl.DataFrame) -> tuple[pl.DataFrame, pl.Series] | None:
    """Each row id's count of records and whether one is marked; and the column ids. None where the marks are none."""
    marks = as_marks(frame[:, 3])
    if marks is None:
        return None
    records = pl.DataFrame({"row": frame[:, 0], "marked": marks})
    return records.group_by("row").agg(pl.len(), pl.any("marked")), frame[:, 1].unique()


def _has_our_marks(parts: Remote[pl.DataFrame], table: LongTable) -> bool:
    summaries = parts.run(_row_sizes) if table.marks else [None]
    if any(summary is None for summary in summaries):
        return False
    sizes, column_ids = zip(*summaries, strict=True)
    rows = pl.concat(sizes, how="vertical_relaxed").group_by("row").agg(pl.sum("len"), pl.any("marked"))
    marked = rows.filter("marked")["len"].to_numpy()
    return len(marked) > 0 and are_ours(table.header, marked.min(), len(_union(column_ids)))


def _records(frame: pl.DataFrame, is_marked: bool) -> _Records:
    values: Floats = np.ones(len(frame))  # of clicks
    if frame.width > 2:
        values = parse_numbers(polars_table(frame[:, 2:3]), [0])[:, 0]
    marks = as_marks(frame[:, 3]) if is_marked else None
    if marks is not None:
        values = np.where(marks, np.nan, values)
    present = ~np.isnan(values)
    sides = [_coded(ids) for ids in frame.get_columns()[:2]]
    return _Records(
        ids=[ids for _, ids in sides],
        codes=[codes[present] for codes, _ in sides],
        values=values[present],
        missing=len(values) - int(present.sum()),
        checksum=zlib.crc32(frame.hash_rows().to_numpy().tobytes()),
    )


def _union(ids_by_partition: Sequence[pl.Series]) -> pl.Series:
    """The distinct ids of one side, sorted."""
    frames = [ids.to_frame() for ids in ids_by_partition if len(ids)] or [ids_by_partition[0].to_frame()]
    return pl.concat(frames, how="vertical_relaxed").to_series().unique().sort()


def partitions(team: Team, table: LongTable) -> Remote[pl.DataFrame]:
    parts = [team.client.compute(part) if hasattr(part, "__dask_graph__") else part for part in table.partitions]
    return Remote.of(team, parts).derive(read_partition, Rows(np.arange(len(parts))), replace(table, partitions=()))


def _count(records: _Records, indexes: list[_Index], *totals: Integers) -> int:
    for ids, codes, index, total in zip(records.ids, records.codes, indexes, totals, strict=True):
        total[index.of(ids)] += np.bincount(codes, minlength=len(ids))
    return records.missing


def _cut(records: _Records, checksum: Integers, indexes: list[_Index], edges: list[int]) -> list[Piece]:
    """A piece for each shard, with rows counted from the shard's first. Records keep their order."""
    if records.checksum != checksum[0]:
        raise InputError(
            "A worker was lost, and the data that it held has changed since it was first read. Leave the files "
            "alone during a fit; write a Dask frame that is shuffled or sampled to Parquet first."
        )

    row_slots, column_slots = (index.of(ids) for index, ids in zip(indexes, records.ids, strict=True))
    shard_of_id = np.searchsorted(edges, row_slots, side="right") - 1
    row_in_shard = (row_slots - np.take(edges, shard_of_id)).astype(np.int32)

    row_codes, column_codes = records.codes
    shard_of_record = shard_of_id.astype(np.min_scalar_type(len(edges)))[row_codes]
    order = np.argsort(shard_of_record, kind="stable")
    rows = row_in_shard[row_codes[order]]
    columns = column_slots[column_codes[order]]
    values = records.values[order]

    ends = np.searchsorted(shard_of_record[order], np.arange(len(edges)))
    return [(rows[first:last], columns[first:last], values[first:last]) for first, last in pairwise(ends)]


def _join(
    pieces: Sequence[Piece], slots: Integers, row_ids: Array, column_ids: Array, duplicates: str | None
) -> tuple[Shard, list[str]]:
    rows, columns, values = (np.concatenate(arrays) for arrays in zip(*pieces, strict=True))
    rows, columns, values, notes = arrange(rows, columns, values, Labels(row_ids), Labels(column_ids), duplicates)
    pattern = Pattern(np.searchsorted(rows, np.arange(len(slots) + 1, dtype=rows.dtype)), columns, len(column_ids))
    return Shard(int(slots[0]), pattern, values, np.broadcast_to(1.0, len(values))), notes


def _item(joined: tuple[Shard, list[str]], index: int) -> Any:
    return joined[index]


def _require_loadable(row_ids: pl.Series, column_ids: pl.Series) -> None:
    if not len(row_ids):
        raise InputError("There are no rows of data.")
    if max(len(row_ids), len(column_ids)) > limits.SIDE_LENGTH:
        raise LimitError(f"The table is past the limit of {limits.SIDE_LENGTH:,} rows or columns.")


def _notes(table: LongTable, missing: int, repeat_notes: list[str], repeats: int) -> tuple[str, ...]:
    notes = ["Long layout: rows from column {!r}, columns from {!r}, values from {!r}.".format(*table.names, "value")]
    if missing:
        notes.append(f"The value is missing in {missing:,} of the records.")
    if repeat_notes:  # each shard's note opens with its own count, and says "exact" unless values had to be merged
        _, _, wording = min(repeat_notes, key=lambda note: "exact" in note).partition(" ")
        notes.append(f"{repeats:,} {wording}")
    return tuple(notes)


def load(team: Team, table: LongTable, duplicates: str | None, merge: bool = True) -> tuple[Layout, tuple[str, ...]]:
    """The layout, and notes on how the table was read. Without `merge`, ids that have no cells keep their own slots."""
    parts = partitions(team, table)
    records = parts.derive(_records, _has_our_marks(parts, table))
    del parts
    ids_by_partition, checksums = zip(*records.run(lambda part: (part.ids, part.checksum)), strict=True)
    ids = [_union(side) for side in zip(*ids_by_partition, strict=True)]
    _require_loadable(*ids)

    positions, labels = zip(*map(_factorize, ids), strict=True)
    counts = [np.zeros(len(side), np.int64) for side in labels]
    missing = sum(records.run(_count, list(map(_Index, ids, positions)), *map(Total, counts)))
    if merge and not counts[0].any():
        raise InputError("There is no observed cell, so there is nothing to learn from. Review what counts as missing.")

    rows, columns = (Axis.merging(side, (count > 0) | (not merge)) for side, count in zip(labels, counts, strict=True))
    indexes = [_Index(ids[side], axis.slots[positions[side]]) for side, axis in enumerate((rows, columns))]
    row_ids = rows.labels.take(rows.first_positions)
    column_ids = columns.labels.take(columns.first_positions)
    shape = len(row_ids), len(column_ids)

    def cut(edges: list[int]) -> tuple[Remote[Shard], list[str]]:
        pieces = records.derive(_cut, Rows(np.array(checksums)), indexes, edges)
        slots = np.arange(shape[0], dtype=np.int32)
        joined = pieces.exchanged(shape, edges).derive(_join, Rows(slots), Rows(row_ids), column_ids, duplicates)
        return joined.derive(_item, 0), [note for notes in joined.run(_item, 1) for note in notes]

    record_counts = np.bincount(rows.slots, counts[0]).astype(np.int64)
    cells, repeat_notes = cut(shard_edges(record_counts, shape[1]))
    edges = shard_edges(cells.counts[0], shape[1])
    if edges != cells.edges:  # repeated records were counted at first
        del cells
        cells, repeat_notes = cut(edges)

    repeats = int(counts[0].sum()) - cells.size if repeat_notes else 0
    return Layout(rows, columns, cells, cells), _notes(table, missing, repeat_notes, repeats)

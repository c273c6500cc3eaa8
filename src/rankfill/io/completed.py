"""A completed matrix out, in the layout it came in, a block of rows at a time."""

from collections.abc import Callable, Iterator
from itertools import chain

import numpy as np
import polars as pl

from rankfill.common.arrays import Array, Floats, Integers
from rankfill.common.progress import announce
from rankfill.data.labels import label_series
from rankfill.io.destination import is_written_long, require_destination, table_format
from rankfill.io.source import Source
from rankfill.io.writing import write_table
from rankfill.tables.frames import is_pandas
from rankfill.tables.observations import Observations
from rankfill.tables.rebuilding import long_names, output_names, wide_frame
from rankfill.tables.roles import unused_name
from rankfill.tables.wide import MARK

Fill = Callable[[Integers, Integers], dict[str, Array]]
_BLOCK_CELLS = 1 << 20
_STYLE = "\0"  # starts the name of a column that only says which cells of a sheet to set off


def write_completed(data: Observations, fills: Fill | Iterator[Fill], destination: Source, mark: bool = False) -> None:
    """Write every cell: the observed as they are, and the others from `fill(rows, columns)`.

    `fill` gets the positions of unobserved cells and returns "value", NaN where a cell stays empty, and any other
    arrays, such as "low", "high" and "supported". Long output has a column for each, empty at observed cells. Wide
    output has `<name>_low` and `<name>_high` after its own columns and, with `mark`, `<name>_filled`. An iterator of
    fills gives the table once for each, numbered in a first column.
    """
    require_destination(destination, data=data)
    long = is_written_long(data)
    extension = table_format(destination)
    styled = extension == ".xlsx" and not long
    numbered = isinstance(fills, Iterator)

    def make_batches() -> Iterator[pl.DataFrame]:
        for number, fill in enumerate(fills if isinstance(fills, Iterator) else [fills], 1):
            for batch in _long_batches(data, fill) if long else _wide_batches(data, fill, mark, styled):
                if numbered:
                    batch = batch.insert_column(0, pl.lit(number).alias(unused_name("draw", batch.columns)))
                yield batch

    batches = make_batches()
    first = next(batches)
    marks = {name[1:]: name for name in first.columns if name.startswith(_STYLE)}
    shown = first.drop(marks.values())
    header = long or _came_with_header(data) or shown.width > len(output_names(data))
    subheader = [] if extension == ".parquet" else _subheader_batches(data, shown.columns)
    write_table(chain(subheader, [first], batches), destination, header=header, marks=marks)


def _came_with_header(data: Observations) -> bool:
    if data.table is not None:
        return bool(data.table.header)
    return not (data.row_labels.positional and data.column_labels.positional)


def _subheader_batches(data: Observations, names: list[str]) -> list[pl.DataFrame]:
    """The source's further header rows, if it had any; empty under the columns that were added."""
    if data.table is None or not data.table.subheader:
        return []
    rows = data.table.subheader
    by_name = dict(zip(output_names(data), zip(*rows, strict=True), strict=True))
    texts = {name: by_name.get(name, [""] * len(rows)) for name in names}
    return [pl.DataFrame(texts).with_columns(pl.all().replace("", None))]


def _blocks(data: Observations, fill: Fill) -> Iterator[tuple[int, Integers, dict[str, Array]]]:
    """For each block of rows: its first row, the flat places of its gaps, and `fill`'s arrays, "value" in full."""
    height, width = data.shape
    step = max(1, _BLOCK_CELLS // max(width, 1))
    for start in range(0, max(height, 1), step):
        stop = min(start + step, height)
        seen = slice(*np.searchsorted(data.rows, np.array([start, stop], dtype=np.int32)))
        values = np.full((stop - start, width), np.nan)
        values[data.rows[seen] - start, data.columns[seen]] = data.values[seen]
        gaps = np.flatnonzero(np.isnan(values))
        answer = fill(gaps // width + start, gaps % width)
        values.flat[gaps] = answer["value"]
        yield start, gaps, {**answer, "value": values}
        announce("Writing", stop, height)


def _long_batches(data: Observations, fill: Fill) -> Iterator[pl.DataFrame]:
    names = list(map(str, long_names(data)))
    row_ids, column_ids = label_series(data.row_labels, names[0]), label_series(data.column_labels, names[1])
    for start, gaps, answer in _blocks(data, fill):
        values = answer.pop("value")
        rows, columns = np.indices(values.shape, dtype=np.uint32).reshape(2, -1)
        filled = np.zeros(values.size, dtype=bool)
        filled[gaps] = ~np.isnan(values.flat[gaps])
        batch = [row_ids.gather(rows + start), column_ids.gather(columns), pl.Series(names[2], values.ravel())]
        batch.append(pl.Series(names[3], filled))
        source = np.zeros(values.size, dtype=np.uint32)
        source[gaps] = np.arange(len(gaps))
        picks = pl.Series(source).set(pl.Series(~filled), None)
        batch += [pl.Series(unused_name(key, names), extra).gather(picks) for key, extra in answer.items()]
        yield pl.DataFrame(batch)


def _wide_batches(data: Observations, fill: Fill, mark: bool, styled: bool) -> Iterator[pl.DataFrame]:
    names = output_names(data)
    roles = [column.role for column in data.schema.columns.values()] or ["value"] * len(names)
    value_names = [name for name, role in zip(names, roles, strict=True) if role == "value"]
    labels = data.row_labels
    has_index = data.table is None or (is_pandas(data.native) and not data.schema.named("label"))
    for start, gaps, answer in _blocks(data, fill):
        dense = answer["value"]
        missing = np.zeros(dense.shape, bool)
        missing.flat[gaps] = True
        filled = missing & ~np.isnan(dense)
        batch = wide_frame(data, dense, missing, start)
        if has_index and not labels.positional:
            index = label_series(labels.values[start : start + len(dense)], unused_name(labels.name or "id", names))
            batch = batch.insert_column(0, index)

        ends: dict[str, Floats] = {side: np.full(dense.shape, np.nan) for side in ("low", "high") if side in answer}
        for side, end in ends.items():
            end.flat[gaps] = np.where(filled.flat[gaps], answer[side], np.nan)
        further = _interval_columns(data, value_names, set(names), ends) if ends else []
        for column, name in enumerate(value_names if mark or styled else ()):
            if mark:
                further.append(pl.Series(name + MARK, filled[:, column]))
            if styled:
                further.append(pl.Series(_STYLE + name, filled[:, column]))
        yield batch.with_columns(further)


def _interval_columns(
    data: Observations, names: list[str], taken: set[str], ends: dict[str, Floats]
) -> list[pl.Series]:
    """A category has no interval, and an ordinal's ends are levels."""
    columns = []
    for column, (name, kind) in enumerate(zip(names, data.schema.variables.by_column(len(names)), strict=True)):
        if kind.is_nominal:
            continue
        for side, end in ends.items():
            cells = pl.Series(end[:, column])
            if kind.levels:
                cells = pl.Series(kind.levels, strict=False).gather(cells.fill_nan(None).cast(pl.UInt32))
            columns.append(cells.alias(unused_name(f"{name}_{side}", taken)))
    return columns

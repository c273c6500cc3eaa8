"""A completed matrix out, in the layout it came in, a block of rows at a time."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain, compress
from typing import Any

import numpy as np
import polars as pl

from rankfill.common.arrays import Array, Floats, Integers
from rankfill.common.progress import announce
from rankfill.data.labels import label_series
from rankfill.io.destination import is_written_long, require_destination, table_format
from rankfill.io.parquet import pandas_metadata
from rankfill.io.source import Source
from rankfill.io.writing import write_table
from rankfill.tables.frames import index_columns, index_of, is_pandas
from rankfill.tables.marks import MARK
from rankfill.tables.observations import Observations
from rankfill.tables.rebuilding import long_names, output_names, wide_frame
from rankfill.tables.roles import INDEX_NAME, unused_name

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
    if data.records is not None:
        rows, columns = data.records.rows, data.records.columns

        def by_record(fill: Fill) -> Fill:
            return lambda records, _: fill(rows[records], columns[records])

        fills = map(by_record, fills) if isinstance(fills, Iterator) else by_record(fills)
        data = data.records.observed_in(data)
    long = is_written_long(data)
    extension = table_format(destination)
    numbered = isinstance(fills, Iterator)

    def make_batches() -> Iterator[pl.DataFrame]:
        for number, fill in enumerate(fills if isinstance(fills, Iterator) else [fills], 1):
            for batch in _long_batches(data, fill) if long else _wide_batches(data, fill, mark, extension):
                if numbered:
                    batch = batch.insert_column(0, pl.lit(number).alias(unused_name("draw", batch.columns)))
                yield batch

    batches: Iterator[pl.DataFrame] = make_batches()
    first = next(batches)
    marks = {name[1:]: name for name in first.columns if name.startswith(_STYLE)}
    shown = first.drop(marks.values())
    header = long or _came_with_header(data) or shown.width > len(output_names(data))
    batches = chain([first], batches)
    if extension == ".parquet":
        write_table(batches, destination, metadata=_pandas_metadata(data, first), levels=_category_levels(data, first))
    elif data.table is not None and data.table.heading:
        write_table(
            chain([_heading(data, data.table.heading, shown.columns)], batches), destination, header=False, marks=marks
        )
    else:
        write_table(batches, destination, header=header, marks=marks)


def _came_with_header(data: Observations) -> bool:
    if data.table is not None:
        return bool(data.table.header)
    return not (data.row_labels.positional and data.column_labels.positional)


def _heading(data: Observations, rows: list[list[str]], names: list[str]) -> pl.DataFrame:
    """The header's rows as the file had them. A column that was added is named in the first."""
    by_name = dict(zip(output_names(data), zip(*rows, strict=True), strict=True))
    texts = {name: by_name.get(name, [name] + [""] * (len(rows) - 1)) for name in names}
    return pl.DataFrame(
        {name: [text or None for text in own] for name, own in texts.items()}, dict.fromkeys(names, pl.String)
    )


def _index(data: Observations) -> dict[str, tuple[pl.Series, str | None]]:
    """For row labels that are in no column: the columns to write them in, each with its level's own name."""
    labels, table, names = data.row_labels, data.table, output_names(data)
    if table is None:
        levels = [] if labels.positional else [label_series(labels, labels.name or "")]
    elif is_pandas(table.native) and not (data.schema.named("label") or table.index):
        index = index_of(table)
        levels = [] if index is not None and index.indexed else index_columns(table.native)
    else:
        levels = []
    columns: dict[str, tuple[pl.Series, str | None]] = {}
    for level in levels:
        columns[unused_name(level.name or "id", [*names, *columns])] = level, level.name or None
    return columns


def _category_levels(data: Observations, batch: pl.DataFrame) -> dict[str, Sequence[Any]]:
    """In their source's order, whose first is a regression's reference level."""
    names = output_names(data)
    by_name = {names[place]: levels for place, levels in data.table.levels.items()} if data.table else {}
    return {name: levels for name, levels in by_name.items() if batch.schema[name] == pl.Categorical and levels}


def _pandas_metadata(data: Observations, batch: pl.DataFrame) -> dict[str, str] | None:
    table = data.table
    if table is None or not (table.pandas or is_pandas(table.native)):
        return None
    index = {name: level_name for name, (_, level_name) in _index(data).items()}
    index |= {name: None if INDEX_NAME.fullmatch(name) else name for name in output_names(data)[: table.index]}
    return pandas_metadata(batch, index, table.pandas)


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


def _wide_batches(data: Observations, fill: Fill, mark: bool, extension: str) -> Iterator[pl.DataFrame]:
    names = output_names(data)
    fitted = [column.is_fitted for column in data.schema.columns.values()] or [True] * len(names)
    filled_names = dict(enumerate(compress(names, fitted)))
    for position in data.schema.predictors.tolist():
        del filled_names[position]
    index = _index(data)
    is_sheet = extension == ".xlsx"
    for start, gaps, answer in _blocks(data, fill):
        dense = answer["value"]
        missing = np.zeros(dense.shape, bool)
        missing.flat[gaps] = True
        filled = missing & ~np.isnan(dense)
        batch = wide_frame(data, dense, missing, start, as_text=not (is_sheet or extension == ".parquet"))
        if is_sheet and data.table is not None:
            batch = batch.with_columns(
                _with_numbers(batch[names[place]]) for place in data.table.mixed if place < len(names)
            )
        for place, (name, (level, _)) in enumerate(index.items()):
            batch = batch.insert_column(place, level.slice(start, len(dense)).alias(name))

        ends: dict[str, Floats] = {side: np.full(dense.shape, np.nan) for side in ("low", "high") if side in answer}
        for side, end in ends.items():
            end.flat[gaps] = np.where(filled.flat[gaps], answer[side], np.nan)
        taken = set(batch.columns)
        further = _interval_columns(data, filled_names, taken, ends) if ends else []
        for column, name in filled_names.items() if mark or is_sheet else ():
            if mark:
                further.append(pl.Series(unused_name(name + MARK, taken), filled[:, column]))
                taken.add(further[-1].name)
            if is_sheet:
                further.append(pl.Series(_STYLE + name, filled[:, column]))
        yield batch.with_columns(further) if further else batch


def _with_numbers(cells: pl.Series) -> pl.Series:
    """A sheet's column of numbers and text is read as text. Its numbers go back as numbers."""
    if cells.dtype != pl.String:
        return cells
    numbers = cells.cast(pl.Float64, strict=False)
    is_plain = numbers.is_finite() & (numbers.cast(pl.String).str.strip_suffix(".0") == cells)
    truths = {"true": True, "false": False}
    items = [
        number if plain else truths.get(text, text)
        for text, number, plain in zip(cells, numbers, is_plain, strict=True)
    ]
    return pl.Series(cells.name, items, dtype=pl.Object)


def _interval_columns(
    data: Observations, names: dict[int, str], taken: set[str], ends: dict[str, Floats]
) -> list[pl.Series]:
    """A category has no interval, and an ordinal's ends are levels."""
    columns = []
    for column, name in names.items():
        kind = data.schema.variables.of_column(column)
        if kind.is_nominal:
            continue
        for side, end in ends.items():
            cells = pl.Series(end[:, column])
            if kind.levels:
                cells = pl.Series(kind.levels, strict=False).gather(cells.fill_nan(None).cast(pl.UInt32))
            columns.append(cells.alias(unused_name(f"{name}_{side}", taken)))
    return columns

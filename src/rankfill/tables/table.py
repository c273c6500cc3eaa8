"""A file's or a frame's cells as a grid, before anything is known of what they mean."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from rankfill.common.arrays import Booleans
from rankfill.errors import InputError

ColumnKey = str | int
TEXT_TYPES = pl.String, pl.Categorical, pl.Enum


def option(name: str, value: str = "") -> str:
    """An option as a message names it, for the command line and for Python."""
    return f"--{name}{' ' if value else ''}{value} ({name.replace('-', '_')}= in Python)"


class Stack(Sequence[pl.Series]):
    """Columns of one type, kept end to end, so that a very wide table costs no call for each column."""

    def __init__(self, cells: pl.Series, width: int) -> None:
        self.cells = cells
        self.width = width
        self.height = len(cells) // max(width, 1)

    def __len__(self) -> int:
        return self.width

    def __getitem__(self, place: Any) -> Any:
        if isinstance(place, slice):
            first, last, _ = place.indices(self.width)
            return Stack(self.cells.slice(first * self.height, (last - first) * self.height), last - first)
        return self.cells.slice(range(self.width)[place] * self.height, self.height)

    def take(self, places: Any, rows: Any) -> pl.Series:
        return self.cells.gather((np.asarray(places, np.int64)[:, None] * self.height + rows).ravel())


@dataclass(eq=False)
class Table:
    """Text is trimmed, and null where empty. `row_numbers` has each row's place in its source, counted in `unit`s."""

    columns: Sequence[pl.Series]
    row_numbers: pl.Series
    header: list[str] | None = None
    unit: str = "line"
    separator: str | None = None
    notes: list[str] = field(default_factory=list)
    decimal: str | None = None
    """The decimal mark, if the user gave it."""
    typed: bool = False
    """Whether the source has a null of its own, so that none of its text marks a gap."""
    index: int = 0
    """How many of the first columns the source itself calls its index. They hold no values."""
    levels: dict[int, Sequence[Any]] = field(default_factory=dict)
    """The columns that the source calls categorical, with any levels that it lists."""
    ordered: set[int] = field(default_factory=set)
    """Those of them that it calls ordered."""
    codes: dict[int, dict[str, float]] = field(default_factory=dict)
    """For a column that shows a statistical package's labels, the code that each one names."""
    labels: dict[int, dict[str, float]] = field(default_factory=dict)
    """The same for a column that shows the codes, some of which have labels."""
    missing: dict[int, tuple[str, ...]] = field(default_factory=dict)
    """The values that the source itself declares as missing."""
    mixed: set[int] = field(default_factory=set)
    """A sheet's columns of text that also have cells of numbers."""
    heading: list[list[str]] = field(default_factory=list)
    """The rows of a file's header, as they were written."""
    pandas: dict[str, Any] | None = None
    """What pandas noted in a Parquet file."""
    native: Any = None
    """The frame or array that the columns were taken from, which a completed table is a copy of."""
    given: pl.DataFrame | None = None
    """The columns with their own types and padding, where the source had any."""

    def __len__(self) -> int:
        return len(self.row_numbers)

    @classmethod
    def numbered(cls, columns: Sequence[pl.Series], header: list[str] | None, **more: Any) -> "Table":
        """Of a typed source."""
        height = len(columns[0]) if columns else 0
        numbers = pl.int_range(1, height + 1, dtype=pl.UInt32, eager=True)
        return cls(columns, numbers, header, "row", typed=True, **more)

    @property
    def dtypes(self) -> list[pl.DataType]:
        if isinstance(self.columns, Stack):
            return [self.columns.cells.dtype] * len(self.columns)
        return [column.dtype for column in self.columns]

    def stacked(self, places: Sequence[int]) -> pl.Series:
        """Columns of one type, end to end."""
        if not isinstance(self.columns, Stack):
            return pl.concat([self.columns[place] for place in places])
        if list(places) == list(range(places[0], places[-1] + 1)):
            return pl.Series(self.columns[places[0] : places[-1] + 1].cells)
        return self.columns.take(places, np.arange(len(self)))

    def with_stacked(self, places: Sequence[int], cells: pl.Series) -> "Table":
        """A copy with other cells in these columns, which are given end to end. It shares the notes."""
        stack = Stack(cells, len(places))
        if len(places) == len(self.columns):
            return replace(self, columns=stack)
        columns = list(self.columns)
        for place, column in zip(places, stack, strict=True):
            columns[place] = column
        return replace(self, columns=columns)

    def as_written(self, place: int) -> pl.Series:
        """A column, with the padding that its text had in the source."""
        cells = self.columns[place]
        if cells.dtype != pl.String or (self.given is not None and self.given.dtypes[place] not in TEXT_TYPES):
            return cells
        if self.given is not None:
            return self.given.to_series(place).cast(pl.String)
        if not hasattr(self.native, "iloc") or place < self.index:
            return cells
        pairs = zip(self.native.iloc[:, place - self.index].tolist(), cells.to_list(), strict=True)
        return pl.Series([own if text and isinstance(own, str) else text for own, text in pairs], dtype=pl.String)

    def has_gaps(self, place: int) -> bool:
        cells = self.columns[place]
        return cells.has_nulls() or (cells.dtype.is_float() and bool(cells.is_nan().any()))

    def title(self, place: int) -> str:
        """A column as a message names it."""
        return repr(self.header[place]) if self.header and self.header[place] else str(place + 1)

    def where(self, row: int, place: int) -> str:
        if self.native is None:
            row_name = self.row_numbers[int(row)]
        elif hasattr(self.native, "iloc"):
            row_name = repr(self.native.index[[row]].tolist()[0])
        else:
            row_name = int(row)
        return f"{self.unit.capitalize()} {row_name}, column {self.title(place)}"

    def keep(self, rows: Booleans | slice) -> None:
        if isinstance(self.columns, Stack):
            width = len(self.columns)
            self.columns = Stack(self.columns.take(np.arange(width), np.arange(len(self))[rows]), width)
        else:
            self.columns = [_kept(column, rows) for column in self.columns]
        self.row_numbers = _kept(self.row_numbers, rows)
        if self.given is not None:
            self.given = self.given[rows] if isinstance(rows, slice) else self.given.filter(pl.Series(rows))

    def part(self, rows: Booleans | slice) -> "Table":
        """A copy with some of the rows."""
        table = replace(self)
        table.keep(rows)
        return table

    def blank_rows(self) -> Booleans:
        blank = np.full(len(self), len(self.columns) > 0)
        for column in self.columns:
            blank &= column.has_nulls() and column.is_null().to_numpy()
            if not blank.any():
                break
        return blank

    def drop_blank_rows(self) -> None:
        blank = self.blank_rows()
        if blank.any():
            self.keep(~blank)


def _kept(series: pl.Series, rows: Booleans | slice) -> pl.Series:
    return series[rows] if isinstance(rows, slice) else series.filter(pl.Series(rows))


def find_column(key: ColumnKey, header: list[str] | None, width: int, role: str) -> int:
    """The place of the column that the user gave by name, or by its number from 1."""
    for spell in (str, str.casefold):
        names = [spell(name) for name in header or ()]
        if names.count(spell(str(key))) == 1:
            return names.index(spell(str(key)))
    if str(key).isdecimal() and 1 <= int(key) <= width:
        return int(key) - 1
    choices = f"one of {', '.join(map(repr, header[:20]))}, or " if header else ""
    raise InputError(f"There is no single column {key!r}. Give {option(role)} {choices}a number from 1 to {width}.")


def column_names(table: Table) -> list[str]:
    """Distinct names. A table without a header numbers its columns from 0."""
    if not table.header:
        return [str(place) for place in range(len(table.columns))]
    names = [name or ("" if place == 0 else f"column {place + 1}") for place, name in enumerate(table.header)]
    if len(set(names)) < len(names):
        repeated = Counter(names).most_common(1)[0][0]
        rows = (
            f"; or, if the names stand in other rows, give those with {option('header-rows')}" if table.heading else ""
        )
        raise InputError(f"The name {repeated!r} appears more than once in the header. Make the names distinct{rows}.")
    return names


def id_column(table: Table, place: int) -> pl.Series:
    ids = table.as_written(place) if table.typed else table.columns[place]
    if ids.dtype.is_nested() or ids.dtype == pl.Binary:
        raise InputError(f"Column {table.title(place)} holds {ids.dtype}, which cannot be ids.")
    if ids.has_nulls():
        remedy = f"Give it one, or remove it. If the rows are no cells of a matrix, give {option('layout', 'wide')}."
        raise InputError(f"{table.where(ids.is_null().arg_true()[0], place)} has no id. {remedy}")
    return ids


def refuse_totals(table: Table, place: int) -> None:
    """A last id such as Total, which no other row has."""
    ids = table.columns[place]
    named = len(ids) and str(ids[-1]).lower().rstrip(":") in ("total", "totals", "grand total", "sum")
    if named and (ids == ids[-1]).sum() == 1:
        raise InputError(f"{table.where(-1, place)} starts a row of totals, which is not data. Remove or rename it.")

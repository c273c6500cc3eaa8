"""A file's cells as a grid, before anything is known of what they mean."""

import os
from dataclasses import dataclass, field

import polars as pl

from rankfill.errors import InputError

Source = str | os.PathLike[str]
ColumnKey = str | int


def option(name: str, value: str = "") -> str:
    """An option as a message names it, for the command line and for Python."""
    return f"--{name}{' ' if value else ''}{value} ({name}= in Python)"


@dataclass
class Table:
    """Text is trimmed, and null where empty. `lines` has each row's number in the file, counted in `unit`s."""

    columns: list[pl.Series]
    lines: pl.Series
    header: list[str] | None = None
    unit: str = "line"
    separator: str | None = None
    notes: list[str] = field(default_factory=list)
    indexed: bool = False
    """Whether the file itself says that the first column labels the rows."""

    def __len__(self) -> int:
        return len(self.lines)

    def title(self, place: int) -> str:
        """A column as a message names it."""
        return repr(self.header[place]) if self.header and self.header[place] else str(place + 1)

    def where(self, row: int, place: int) -> str:
        return f"{self.unit.capitalize()} {self.lines[int(row)]}, column {self.title(place)}"

    def keep(self, rows: pl.Series | slice) -> None:
        self.lines, *self.columns = (
            series[rows] if isinstance(rows, slice) else series.filter(rows) for series in (self.lines, *self.columns)
        )

    def drop_blank_rows(self) -> None:
        if all(column.has_nulls() for column in self.columns):
            blank = self.columns[0].is_null()
            for column in self.columns[1:]:
                blank &= column.is_null()
            self.keep(~blank)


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

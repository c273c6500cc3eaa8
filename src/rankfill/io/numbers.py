"""Numbers as people write them: decimal commas, thousands separators, and the spellings of missing."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from rankfill.common.arrays import Booleans, Floats
from rankfill.data.frames import MISSING_WORDS
from rankfill.errors import InputError
from rankfill.io.table import Table, option

_GAP = "[ '’\u00a0\u202f\u2009]"
_GRAMMAR = {
    decimal: rf"^[+−-]?(([0-9]+|[1-9][0-9]{{0,2}}(([{group}]|{_GAP})[0-9]{{3}})+)([{decimal}][0-9]*)?"
    rf"|[{decimal}][0-9]+)([eE][+-]?[0-9]+)?$"
    for decimal, group in ((".", ","), (",", "."))
}


@dataclass(frozen=True)
class Spelling:
    """The user's own codes for a missing cell, and the decimal mark if they gave it."""

    missing: tuple[str, ...] = ()
    decimal: str | None = None

    def __post_init__(self) -> None:
        if self.decimal not in (None, ".", ","):
            raise InputError(f"{option('decimal')} must be '.' or ',', not {self.decimal!r}.")

    def is_missing(self, cells: pl.Series) -> pl.Series:
        words = [*MISSING_WORDS, *(code.lower() for code in self.missing)]
        return cells.str.to_lowercase().is_in(words).fill_null(True)

    def blank_codes(self, values: Floats) -> Floats:
        """Numeric codes match by value, so that 0 also stands for 0.0."""
        codes = pl.Series(self.missing, dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls().to_numpy()
        if values.dtype == np.float32:
            codes = codes.astype(np.float32)
        return np.where(np.isin(values, codes), np.nan, values) if codes.size else values

    def classify(self, cells: pl.Series) -> tuple[Booleans, Booleans]:
        """Which cells are numbers, in any convention, and which are words. The rest are missing."""
        if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
            return cells.cast(pl.Float64).is_not_nan().fill_null(False).to_numpy(), np.zeros(len(cells), dtype=bool)
        if cells.dtype != pl.String:
            return np.zeros(len(cells), dtype=bool), cells.is_not_null().to_numpy()
        plain = cells.cast(pl.Float64, strict=False)
        number, word = plain.is_not_nan().fill_null(False).to_numpy(writable=True), np.zeros(len(cells), dtype=bool)
        if (rest := (plain.is_null() & cells.is_not_null()).arg_true()).len():
            odd = cells.gather(rest)
            written = odd.str.contains(_GRAMMAR["."]) | odd.str.contains(_GRAMMAR[","])
            number[rest.to_numpy()] = written.to_numpy()
            word[rest.to_numpy()] = ~(written | self.is_missing(odd)).to_numpy()
        return number, word


def parse_numbers(table: Table, places: list[int], spelling: Spelling) -> Floats:
    """The columns at `places` as a float64 matrix, NaN where missing. One decimal mark holds for them all."""
    if places and all(table.columns[place].dtype == pl.String for place in places):
        return spelling.blank_codes(_parse_text(table, places, spelling)).reshape(len(places), len(table)).T
    if len(places) == 1 and (column := table.columns[places[0]]).dtype == pl.Float64:
        return spelling.blank_codes(column.to_numpy())[:, None]
    values = np.empty((len(places), len(table)))
    text = []
    for slot, place in enumerate(places):
        column = table.columns[place]
        if column.dtype == pl.String:
            text.append(slot)
        elif column.dtype.is_numeric() or column.dtype in (pl.Boolean, pl.Null):
            values[slot] = spelling.blank_codes((column if column.dtype.is_float() else column.cast(float)).to_numpy())
        else:
            raise InputError(f"Column {table.title(place)} holds {column.dtype}, not numbers. See {option('value')}.")
    if text:
        values[text] = parse_numbers(table, [places[slot] for slot in text], spelling).T
    return values.T


def _parse_text(table: Table, places: list[int], spelling: Spelling) -> Floats:
    cells = pl.concat([table.columns[place] for place in places])

    def first(marks: pl.Series) -> str:
        slot, row = divmod(at := marks.arg_true()[0], len(table))
        return f"{table.where(row, places[slot])} has {cells[at][:60]!r}"

    values = cells.to_frame().lazy().cast(pl.Float64, strict=False).collect(engine="streaming").to_series()
    if values.null_count() > cells.null_count():
        odd = cells.filter(values.is_null()).drop_nulls().unique()
        cells = cells.set(cells.is_in(odd.filter(spelling.is_missing(odd)).implode()).fill_null(False), None)
    # Files with semicolons come from places where 1.234 may be a thousand.
    if values.null_count() == cells.null_count() and spelling.decimal != "," and table.separator != ";":
        return values.to_numpy()
    special = ~values.is_finite().fill_null(True)
    fits = {mark: cells.str.contains(grammar) | special for mark, grammar in _GRAMMAR.items()}
    if (stray := ~(fits["."] | fits[","])).any():
        raise InputError(
            f"{first(stray)}, where a number belongs. Correct it, or if it marks a missing cell, "
            f"say so with {option('missing')}."
        )
    decimal = spelling.decimal or max(fits, key=lambda mark: fits[mark].sum())
    if not fits[decimal].all():
        raise InputError(f"{first(~fits[decimal])}, but the decimal mark of this file is {decimal!r}. Correct it.")
    if not spelling.decimal and fits["."].all() and fits[","].all() and (marked := cells.str.contains("[.,]")).any():
        raise InputError(
            f"{first(marked)}, where the mark may be a decimal or a thousands separator. "
            f"Give the decimal mark, '.' or ',', with {option('decimal')}."
        )
    if decimal == ",":
        table.notes.append("Numbers have decimal commas.")
    cleaned = cells.str.replace_all(f"{_GAP}|[{',' if decimal == '.' else '.'}]", "")
    return cleaned.str.replace_many([",", "−"], [".", "-"]).cast(pl.Float64).to_numpy()

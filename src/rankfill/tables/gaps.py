"""Which cells are gaps. They become nulls once, here, so that no later step knows of any mark or code.

In a typed source, text is never a gap unless the user says so. A text file has one convention, which its columns of
numbers show: where those have empty cells, NA in a column of text is an answer, such as North America.
"""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl

from rankfill.common.arrays import Booleans
from rankfill.data.schema import Schema, listed
from rankfill.tables.spelling import FLAG, bare, classify, with_points
from rankfill.tables.table import Table

_WORDS = ("na", "n/a", "nan", "null", "#n/a", "<na>")
_NONE = "none"  # as likely a count of zero, so it marks a gap only in a file that has no other mark
SIGNS = (".", "..", "...", "…", ":", "-", "--", "–", "—")
_ERRORS = ("#div/0!", "#value!", "#num!", "#ref!", "#name?")  # of a spreadsheet, which count as signs do
MARK = f"(?i)^({'|'.join(map(re.escape, (*_WORDS, _NONE, *SIGNS, *_ERRORS)))}|:{FLAG})$"


@dataclass(frozen=True)
class Codes:
    """The user's marks of a gap: those for every column, and further ones by a column's place.

    A column whose own list is empty takes none at all.
    """

    shared: tuple[str, ...] = ()
    own: Mapping[int, tuple[str, ...]] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Gaps:
    """The `table` with nulls at its gaps, the `words` found to mark them, and the places that lost cells to a code."""

    table: Table
    words: tuple[str, ...]
    coded: list[int]


def find_gaps(table: Table, codes: Codes, places: Sequence[int] | None = None) -> Gaps:
    """In the columns at `places`, or in all. Keys are read from the table as it was, since NA and 0 can be ids."""
    places = range(len(table.columns)) if places is None else places
    dtypes, own = table.dtypes, codes.own
    texts = [place for place in places if dtypes[place] == pl.String and own.get(place) != ()]
    words: tuple[str, ...] = ()
    if texts and not table.typed:
        table, words = _without_marks(table, texts, has_codes=bool(codes.shared or any(own.values())))

    alike: dict[tuple[pl.DataType, tuple[str, ...]], list[int]] = {}
    for place in places if codes.shared or own or table.missing else ():
        if own.get(place) != ():
            marks = *codes.shared, *own.get(place, ()), *table.missing.get(place, ())
            alike.setdefault((dtypes[place], (*marks, *_aliases(table, place, marks))), []).append(place)
    coded = []
    for (_, marks), members in alike.items():
        cells = table.stacked(members)
        found = _matches(table, cells, marks)
        if found.any():
            table = table.with_stacked(members, _nulled(cells, found))
            coded += np.compress(found.reshape(len(members), -1).any(axis=1), members).tolist()
    return Gaps(table, words, sorted(coded))


def _nulled(cells: pl.Series, gaps: Booleans) -> pl.Series:
    return cells.zip_with(pl.Series(~gaps), cells.clear(1))


def has_mark(levels: Sequence[Any]) -> bool:
    return any(isinstance(level, str) and level.lower() in (*_WORDS, _NONE) for level in levels)


def _without_marks(table: Table, places: list[int], has_codes: bool) -> tuple[Table, tuple[str, ...]]:
    """The table with nulls for the usual marks, and the words that mark a gap in its columns of text too."""
    cells = table.stacked(places)
    is_mark = cells.str.contains(MARK).fill_null(False).to_numpy()
    if not is_mark.any():
        return table, ()

    numbers, words = (each.reshape(len(places), -1).sum(axis=1) for each in classify(_nulled(cells, is_mark)))
    columns = np.flatnonzero(is_mark) // len(table)
    marks = pl.DataFrame({"text": cells.filter(pl.Series(is_mark)), "lead": (numbers - words)[columns]})
    lower = pl.col("text").str.to_lowercase()
    marks = marks.with_columns(is_word=lower.is_in(_WORDS), is_none=lower == _NONE, among_numbers=pl.col("lead") > 0)
    # A sign is a gap also in a column that holds nothing else.
    is_sign = ~pl.col("is_word") & ~pl.col("is_none")
    marks = marks.with_columns(is_gap=(is_sign & (pl.col("lead") >= 0)) | (pl.col("is_word") & pl.col("among_numbers")))

    has_empty = _empty_cells(table, places, cells)
    holds_numbers = np.array([dtype.is_numeric() for dtype in table.dtypes])
    holds_numbers[places] = numbers > words
    if has_empty[holds_numbers].any():
        convention = marks.clear()
    elif marks["is_gap"].any() or has_empty.any() or has_codes:
        convention = marks.filter("is_gap", "is_word")
    else:  # there must be some gap, so it is one of these, unless it is capitalised as a name is
        convention = marks.filter("is_word", ~pl.col("text").str.contains("^[A-Z][a-z]+$"))
        convention = convention if len(convention) else marks.filter("among_numbers")

    used = convention["text"].unique().sort()
    gaps = np.zeros(len(cells), bool)
    gaps[is_mark] = (marks["is_gap"] | marks["text"].is_in(used.implode())).to_numpy()
    return table.with_stacked(places, _nulled(cells, gaps)), tuple(used)


def _empty_cells(table: Table, places: list[int], stacked: pl.Series) -> Booleans:
    """Which columns have one. A column or a row with nothing in it shows no convention."""
    empty = np.zeros((len(table.columns), len(table)), bool)
    empty[places] = stacked.is_null().to_numpy().reshape(len(places), -1)
    for place in set(range(len(empty))).difference(places):
        empty[place] = table.columns[place].is_null().to_numpy()
    empty = empty[:, ~empty.all(axis=0)]
    return np.asarray(empty.any(axis=1) & ~empty.all(axis=1))


def _numbers_among(marks: Sequence[str]) -> pl.Series:
    return pl.Series(marks, dtype=pl.String).cast(pl.Float64, strict=False).drop_nulls()


def _aliases(table: Table, place: int, marks: Sequence[str]) -> list[str]:
    """In a labelled column, a code also stands for its label, and a label for its code."""
    pairs = table.labels.get(place, {}).items()
    numbers = _numbers_among(marks).to_list() if pairs else []
    words = [mark.lower() for mark in marks]
    aliases = [label for label, code in pairs if code in numbers and place in table.codes]
    return aliases + [str(code) for label, code in pairs if label.lower() in words and place not in table.codes]


def _matches(table: Table, cells: pl.Series, marks: Sequence[str]) -> Booleans:
    """Numbers match by value, so that 0 also stands for 0.0. A word not found as spelled matches in any case."""
    numbers = _numbers_among(marks)
    if cells.dtype.is_numeric():
        precision = pl.Float32 if cells.dtype == pl.Float32 else pl.Float64
        return cells.cast(precision).is_in(numbers.cast(precision).implode()).fill_null(False).to_numpy()
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object, pl.Duration, pl.Null):
        return np.zeros(len(cells), bool)

    cells = cells.cast(pl.String)
    distinct = cells.unique().drop_nulls()
    inexact = [mark.lower() for mark in marks if mark not in distinct]
    found = distinct.is_in(list(marks)) | distinct.str.to_lowercase().is_in(
        pl.Series(inexact, dtype=pl.String).implode()
    )
    if len(numbers):
        has_commas = table.decimal == "," or (table.decimal is None and table.separator in (";", "\t"))
        for text in (bare(distinct), *([with_points(bare(distinct), ",")] if has_commas else [])):
            found |= text.cast(pl.Float64, strict=False).is_in(numbers.implode()).fill_null(False)
    return cells.is_in(distinct.filter(found).implode()).fill_null(False).to_numpy()


def as_codes(table: Table, places: Sequence[int]) -> Table:
    """With a statistical package's codes in place of their labels, in these columns."""
    labelled = table.codes.keys() & set(places)
    if not labelled:
        return table
    columns = list(table.columns)
    for place in labelled:
        columns[place] = columns[place].replace_strict(table.codes[place], default=None, return_dtype=pl.Float64)
    return replace(table, columns=columns)


def notes_on_codes(schema: Schema) -> list[str]:
    names_by_codes: dict[tuple[str, ...], list[Any]] = {}
    for name, column in schema.columns.items():
        if column.missing:
            names_by_codes.setdefault(column.missing, []).append(name)
    notes = [f"Taken as missing in {listed(names)}: {', '.join(codes)}." for codes, names in names_by_codes.items()]
    shared = schema.dialect.missing
    return [f"Taken as missing: {', '.join(shared)}.", *notes] if shared else notes

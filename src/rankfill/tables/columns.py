"""What a column of a wide table holds, going by its cells and its name."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
import polars as pl

from rankfill import limits
from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.errors import InputError
from rankfill.tables.roles import CODE_NAME, DATE_NAME, ID_NAME, PERIOD_NAME, plays
from rankfill.tables.spelling import ABSENT_WORDS, FLAG, PREFIX, SUFFIX, Spelling, signs_of
from rankfill.tables.table import Table
from rankfill.tables.times import looks_like_dates

# A float would spoil these: a leading zero, a telephone's plus, too many digits, or a well such as 1E1.
_SPOILED = r"^(0[0-9]+|\+[0-9]{7,}|-?[0-9]{16,}|[0-9]+E[0-9]+)$"
TRUTHS = ["true", "false"]


class Inference:
    """`suspects` are the places of the columns that may hold anything but measurements."""

    def __init__(self, table: Table, spelling: Spelling) -> None:
        self.table, self.spelling, dtypes = table, spelling, table.dtypes
        width = len(dtypes)
        self.numbers, self.words = np.zeros((2, width), int)
        self.spoiled, self.trimmed, typed = np.zeros((3, width), bool)
        types = np.array([type(dtype) for dtype in dtypes], object)
        if text := np.flatnonzero(types == pl.String).tolist():
            cells, shape = table.stacked(text), (len(text), len(table))
            number, word = spelling.classify(cells)
            self.numbers[text], self.words[text] = number.reshape(shape).sum(1), word.reshape(shape).sum(1)
            self._count_ranges_as_words(cells, number, np.array(text))
            odd = cells.str.contains(f"{_SPOILED}|^{PREFIX}|({SUFFIX}|{FLAG})$").fill_null(False).to_numpy() & number
            if (found := np.flatnonzero(odd)).size:
                odd_cells = cells.gather(found)
                marked = odd_cells.str.contains(_SPOILED).to_numpy()
                exact = odd_cells.str.contains("^-?[1-9][0-9]{15}$") & (
                    odd_cells.cast(pl.Int64, strict=False)
                    == odd_cells.cast(pl.Float64, strict=False).cast(pl.Int64, strict=False)
                )
                spoiled = marked & ~exact.fill_null(False).to_numpy()
                self.spoiled[np.take(text, found[spoiled] // len(table))] = True
                self.trimmed[np.take(text, found[~marked] // len(table))] = True
        for place in np.flatnonzero((types != pl.String) & (types != pl.Float64)).tolist():
            column = table.columns[place]
            typed[place] = not (column.dtype.is_numeric() or column.dtype == pl.Null)
            self.spoiled[place] = column.dtype.is_integer() and bool((column.cast(pl.Float64).abs() >= 2.0**53).any())
        telling = "|".join(each.pattern for each in (ID_NAME, CODE_NAME, DATE_NAME, PERIOD_NAME))
        named = pl.Series(table.header).str.contains(f"^(?:{telling})$").to_numpy() if table.header else False
        suspect = (self.words > 0) | self.spoiled | typed | named | (np.arange(width) == 0)
        self.suspects: list[int] = sorted({*np.flatnonzero(suspect).tolist(), *table.levels})

    def _count_ranges_as_words(self, cells: pl.Series, number: Booleans, places: Integers) -> None:
        """Limits with no exact number among them are levels, as "<18" is beside "18 to 64" or ">=18"."""
        found = np.flatnonzero(number & cells.str.contains("^[^0-9+.-]").fill_null(False).to_numpy())
        signs, slots = signs_of(cells.gather(found)).to_numpy(), found // max(len(self.table), 1)
        below, above = (np.bincount(slots[signs == sign], minlength=len(places)) for sign in (-1, 1))
        levels = places[(below + above == self.numbers[places]) & ((self.words[places] > 0) | (below * above > 0))]
        self.words[levels] += self.numbers[levels]
        self.numbers[levels] = 0

    def kind(self, place: int, by_name: bool = True) -> str:
        """One of "number", "category", "ordinal" and "carry"."""
        cells, numbers, words = self.table.columns[place], self.numbers[place], self.words[place]
        name = self.table.header[place] if self.table.header and by_name else "?"
        leading = place == 0 and by_name and (self.table.indexed or plays(name, "row"))
        ids = (ID_NAME.fullmatch(name) and (name or place == 0)) or leading
        if cells.dtype == pl.Boolean or (place in self.table.levels and not looks_like_dates(cells)):
            levelled = "ordinal" if place in self.table.ordered else "category"
            return levelled if not ids and self._has_levels(place, repeated=False) else "carry"
        if not (cells.dtype.is_numeric() or cells.dtype in (pl.String, pl.Null)) or self.spoiled[place]:
            return "carry"
        if DATE_NAME.fullmatch(name) or (words and looks_like_dates(cells)):
            return "carry"
        if not words:
            return "carry" if (ids or CODE_NAME.fullmatch(name)) and self.is_whole(place) else "number"
        distinct = cells.filter(self.spelling.classify(cells)[1]).unique()
        codes = self.is_whole(place) and distinct.str.contains(r"^[^<>≤≥]*[0-9]").sum() > 1
        # A few words among numbers are mistakes, or marks of a gap, however often they stand.
        if numbers and not (ids or codes) and (words <= numbers or (len(distinct) <= 2 and not self.is_whole(place))):
            return "number"
        return "category" if not ids and self._has_levels(place, repeated=True) else "carry"

    def is_whole(self, place: int) -> bool:
        cells = self.table.columns[place]
        if cells.dtype == pl.String:
            return bool(cells.filter(self.spelling.classify(cells)[0]).str.contains(r"^[+-]?[0-9]+(\.0)?$").all())
        return cells.dtype.is_numeric() and bool((cells.cast(pl.Float64).fill_nan(None) % 1 == 0).all())

    def answers(self, place: int) -> pl.Series:
        """A column's cells as levels, null at its gaps. "NA" is one only if no cell is empty, or a code like it."""
        cells = self.table.columns[place]
        if cells.dtype.is_numeric():
            numbers = self.spelling.blank_codes(cells.cast(pl.Float64).to_numpy())
            return cells.set(pl.Series(np.isnan(numbers)), None)
        if cells.dtype != pl.String:
            return cells
        distinct = cells.drop_nulls().unique()
        literal = cells.has_nulls() or (len(distinct) > 2 and distinct.str.contains("^[A-Z]{2}$").all())
        gaps = distinct.filter(self.spelling.is_missing(distinct, () if literal else ABSENT_WORDS))
        return cells.set(cells.is_in(gaps.implode()).fill_null(False), None) if len(gaps) else cells

    @cached_property
    def _repeated_words(self) -> pl.Series:
        """Across the table, since the questions of a short survey share their answers."""
        words = self.table.stacked(np.flatnonzero(self.words).tolist()).drop_nulls()
        return words.filter(words.is_duplicated()).unique()

    def _has_levels(self, place: int, repeated: bool) -> bool:
        cells = self.answers(place).drop_nulls()
        if not 2 <= (count := cells.n_unique()) <= limits.LEVELS:
            return False
        if not repeated or count <= len(cells) / 2 or cells.str.to_lowercase().is_in(TRUTHS).all():
            return True
        return count <= 10 and 2 * cells.is_in(self._repeated_words.implode()).sum() >= len(cells) and place > 0

    def affixes(self, place: int, seen: Booleans) -> tuple[str, str]:
        """What stands before and after each of a column's numbers. Flags vary by cell, and belong to no fill."""
        cells, found = self.table.columns[place], []
        for pattern in (f"^({PREFIX})", f"({SUFFIX})$"):
            marks = cells.str.extract(pattern).fill_null("").to_numpy()
            rows = np.flatnonzero(seen)
            if (others := rows[np.strings.strip(marks[rows].astype(str)) != marks[rows[0]].strip()]).size:
                raise InputError(
                    f"{self.table.where(others[0], place)} has {cells[int(others[0])]!r}, but the column starts with "
                    f"{cells[int(rows[0])]!r}, so they may be in different units. Write them all one way."
                )
            found.append(str(marks[rows[0]]))
        return found[0], found[1]


def refuse_codes(table: Table, places: Sequence[int], dense: Floats) -> None:
    """Refuse a repeated whole number that lies apart from all the others, as −200 or 9999 does: it may mark a gap."""
    if not dense.size:
        return
    for sign in (-1, 1):
        ends = (np.fmin if sign < 0 else np.fmax).reduce(dense, axis=0)
        nines = np.isin(np.abs(ends), [99, 999, 9999, 99999, 999999, 9999999, 99.9, 99.99, 999.9, 9999.9])
        slots = np.flatnonzero((sign * ends > 0) & (nines | ((ends <= -9) & (ends == np.floor(ends)))))
        at_end = dense[:, slots] == ends[slots]
        rest = np.where(at_end | np.isinf(dense[:, slots]), np.nan, dense[:, slots])
        low, high = np.fmin.reduce(rest, axis=0), np.fmax.reduce(rest, axis=0)
        gaps = low - ends[slots] if sign < 0 else ends[slots] - high
        apart = ((gaps / 6 > high / 2 - low / 2) | ((low >= 0) & (sign < 0))) & (np.isfinite(rest).sum(axis=0) >= 5)
        for code in np.unique(ends[slots[apart]]):
            where = apart & (ends[slots] == code)
            # In one column alone it may be a ceiling, or a real loss.
            if at_end[:, where].sum() > 1 and (where.sum() > 1 or (sign < 0 and nines[slots[where][0]])):
                slot = int(np.argmax(where))
                raise InputError(
                    f"{table.where(int(at_end[:, slot].argmax()), places[slots[slot]])} has {code:g}, which stands "
                    f"{at_end[:, where].sum():,} times, far from every other value. If it marks a missing cell, give "
                    f"--missing={code:g} (missing= in rankfill.read, or NaN in a frame). If it is a value, give "
                    f"--kind {_pattern(table, [places[at] for at in slots[where]]) + '=number'!r} (kinds= in Python)."
                )


def _pattern(table: Table, places: list[int]) -> str:
    return table.header[places[0]] if table.header and len(places) == 1 else "*"

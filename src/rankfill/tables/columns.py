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
        self.table = table
        self.spelling = spelling
        width = len(table.columns)
        self.numbers, self.words = np.zeros((2, width), int)
        self.spoiled, self.trimmed, typed = np.zeros((3, width), bool)

        types = np.array([type(dtype) for dtype in table.dtypes], object)
        text_places = np.flatnonzero(types == pl.String).tolist()
        if text_places:
            self._survey_text(text_places)
        for place in np.flatnonzero((types != pl.String) & (types != pl.Float64)).tolist():
            column = table.columns[place]
            typed[place] = not (column.dtype.is_numeric() or column.dtype == pl.Null)
            self.spoiled[place] = column.dtype.is_integer() and bool((column.cast(pl.Float64).abs() >= 2.0**53).any())

        telling = "|".join(name.pattern for name in (ID_NAME, CODE_NAME, DATE_NAME, PERIOD_NAME))
        named = pl.Series(table.header).str.contains(f"^(?:{telling})$").to_numpy() if table.header else False
        suspect = (self.words > 0) | self.spoiled | typed | named | (np.arange(width) == 0)
        self.suspects: list[int] = sorted({*np.flatnonzero(suspect).tolist(), *table.levels})

    def _survey_text(self, places: list[int]) -> None:
        """Count these columns' numbers and words. Mark those that a float would spoil, and those with affixes."""
        height = len(self.table)
        cells = self.table.stacked(places)
        number, word = self.spelling.classify(cells)
        self.numbers[places] = number.reshape(len(places), height).sum(1)
        self.words[places] = word.reshape(len(places), height).sum(1)
        self._count_ranges_as_words(cells, number, np.array(places))

        is_odd = cells.str.contains(f"{_SPOILED}|^{PREFIX}|({SUFFIX}|{FLAG})$").fill_null(False).to_numpy() & number
        odd = np.flatnonzero(is_odd)
        if not odd.size:
            return
        odd_cells = cells.gather(odd)
        marked = odd_cells.str.contains(_SPOILED).to_numpy()
        through_float = odd_cells.cast(pl.Float64, strict=False).cast(pl.Int64, strict=False)
        survives = odd_cells.cast(pl.Int64, strict=False) == through_float
        exact = odd_cells.str.contains("^-?[1-9][0-9]{15}$") & survives
        spoiled = marked & ~exact.fill_null(False).to_numpy()
        self.spoiled[np.take(places, odd[spoiled] // height)] = True
        self.trimmed[np.take(places, odd[~marked] // height)] = True

    def _count_ranges_as_words(self, cells: pl.Series, number: Booleans, places: Integers) -> None:
        """Limits with no exact number among them are levels, as "<18" is beside "18 to 64" or ">=18"."""
        prefixed = np.flatnonzero(number & cells.str.contains("^[^0-9+.-]").fill_null(False).to_numpy())
        signs = signs_of(cells.gather(prefixed)).to_numpy()
        columns = prefixed // max(len(self.table), 1)
        below, above = (np.bincount(columns[signs == sign], minlength=len(places)) for sign in (-1, 1))
        levels = places[(below + above == self.numbers[places]) & ((self.words[places] > 0) | (below * above > 0))]
        self.words[levels] += self.numbers[levels]
        self.numbers[levels] = 0

    def kind(self, place: int, by_name: bool = True) -> str:
        """One of "number", "category", "ordinal" and "carry"."""
        cells = self.table.columns[place]
        numbers, words = self.numbers[place], self.words[place]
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
        count = cells.n_unique()
        if not 2 <= count <= limits.LEVELS:
            return False
        if not repeated or count <= len(cells) / 2 or cells.str.to_lowercase().is_in(TRUTHS).all():
            return True
        return count <= 10 and 2 * cells.is_in(self._repeated_words.implode()).sum() >= len(cells) and place > 0

    def affixes(self, place: int, seen: Booleans) -> tuple[str, str]:
        """What stands before and after each of a column's numbers. Flags vary by cell, and belong to no fill."""
        cells = self.table.columns[place]
        rows = np.flatnonzero(seen)
        affixes = []
        for pattern in (f"^({PREFIX})", f"({SUFFIX})$"):
            marks = cells.str.extract(pattern).fill_null("").to_numpy()
            others = rows[np.strings.strip(marks[rows].astype(str)) != marks[rows[0]].strip()]
            if others.size:
                raise InputError(
                    f"{self.table.where(others[0], place)} has {cells[int(others[0])]!r}, but the column starts with "
                    f"{cells[int(rows[0])]!r}, so they may be in different units. Write them all one way."
                )
            affixes.append(str(marks[rows[0]]))
        return affixes[0], affixes[1]


def refuse_codes(table: Table, places: Sequence[int], dense: Floats) -> None:
    """Refuse a repeated whole number that lies apart from all the others, as −200 or 9999 does: it may mark a gap."""
    if not dense.size:
        return
    for sign in (-1, 1):
        ends = (np.fmin if sign < 0 else np.fmax).reduce(dense, axis=0)
        nines = np.isin(np.abs(ends), [99, 999, 9999, 99999, 999999, 9999999, 99.9, 99.99, 999.9, 9999.9])
        candidates = np.flatnonzero((sign * ends > 0) & (nines | ((ends <= -9) & (ends == np.floor(ends)))))
        ends, nines = ends[candidates], nines[candidates]

        at_end = dense[:, candidates] == ends
        rest = np.where(at_end | np.isinf(dense[:, candidates]), np.nan, dense[:, candidates])
        low, high = np.fmin.reduce(rest, axis=0), np.fmax.reduce(rest, axis=0)
        distances = low - ends if sign < 0 else ends - high
        is_far = distances / 6 > high / 2 - low / 2  # three ranges away, halved to keep from overflowing
        is_only_negative = (low >= 0) & (sign < 0)
        apart = (is_far | is_only_negative) & (np.isfinite(rest).sum(axis=0) >= 5)

        for code in np.unique(ends[apart]):
            has_code = apart & (ends == code)
            count = at_end[:, has_code].sum()
            first = int(np.argmax(has_code))
            # In one column alone it may be a ceiling, or a real loss.
            if count > 1 and (has_code.sum() > 1 or (sign < 0 and nines[first])):
                code_places = [places[column] for column in candidates[has_code]]
                raise InputError(
                    f"{table.where(int(at_end[:, first].argmax()), code_places[0])} has {code:g}, which stands "
                    f"{count:,} times, far from every other value. If it marks a missing cell, give "
                    f"--missing={code:g} (missing= in rankfill.read, or NaN in a frame). If it is a value, give "
                    f"--kind {_pattern(table, code_places) + '=number'!r} (kinds= in Python)."
                )


def _pattern(table: Table, places: list[int]) -> str:
    return table.header[places[0]] if table.header and len(places) == 1 else "*"

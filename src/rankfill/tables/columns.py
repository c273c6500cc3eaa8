"""What a column of a wide table holds, going by its cells alone."""

from functools import cached_property
from shlex import quote

import numpy as np
import polars as pl

from rankfill import limits
from rankfill.common.arrays import Booleans, Integers
from rankfill.data.schema import CARRY
from rankfill.errors import InputError
from rankfill.tables.spelling import FLAG, PREFIX, SUFFIX, classify, signs_of
from rankfill.tables.table import Table, column_names
from rankfill.tables.times import looks_like_dates

# A float would spoil these: a leading zero, a telephone's plus, too many digits, or a well such as 1E1.
_SPOILED = r"^(0[0-9]+|\+[0-9]{7,}|-?[0-9]{16,}|[0-9]+E[0-9]+)$"
_MOST_CODES = 21  # distinct numbers that may be levels beside words: as many as a rating scale has
TRUTHS = ["true", "false"]


class Inference:
    """For a table whose gaps are null. `suspects` are the places of the columns that may hold anything but numbers."""

    def __init__(self, table: Table) -> None:
        self.table = table
        width = len(table.columns)
        self.numbers, self.words, self.flagged = np.zeros((3, width), int)
        self.spoiled, self.trimmed, typed = np.zeros((3, width), bool)

        types = np.array([type(dtype) for dtype in table.dtypes], object)
        text_places = np.flatnonzero(types == pl.String).tolist()
        if text_places:
            self._survey_text(text_places)
        for place in np.flatnonzero((types != pl.String) & (types != pl.Float64)).tolist():
            column = table.columns[place]
            typed[place] = not (column.dtype.is_numeric() or column.dtype == pl.Null)
            self.spoiled[place] = column.dtype.is_integer() and bool((column.cast(pl.Float64).abs() >= 2.0**53).any())

        suspect = (self.words > 0) | self.spoiled | typed
        self.suspects: list[int] = sorted({*np.flatnonzero(suspect).tolist(), *table.levels})

    def _survey_text(self, places: list[int]) -> None:
        """Count these columns' numbers and words. Mark those that a float would spoil, and those with affixes."""
        height = len(self.table)
        cells = self.table.stacked(places)
        number, word = classify(cells)
        self.numbers[places] = number.reshape(len(places), height).sum(1)
        self.words[places] = word.reshape(len(places), height).sum(1)
        self._count_limits_as_words(cells, number, np.array(places))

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
        flagged = odd[odd_cells.str.contains(f"{FLAG}$").to_numpy()]
        self.flagged[places] = np.bincount(flagged // height, minlength=len(places))

    def _count_limits_as_words(self, cells: pl.Series, number: Booleans, places: Integers) -> None:
        """Limits with no exact number among them are levels, as "<18" is beside "18 to 64" or beside blanks.

        Only an analyte that was never detected has one limit in most of its rows, and nothing else.
        """
        prefixed = np.flatnonzero(number & cells.str.contains("^[^0-9+.-]").fill_null(False).to_numpy())
        signs = signs_of(cells.gather(prefixed)).to_numpy()
        columns = prefixed // max(len(self.table), 1)
        below, above = (np.bincount(columns[signs == sign], minlength=len(places)) for sign in (-1, 1))
        is_analyte = (self.words[places] == 0) & (below * above == 0) & (2 * (below + above) > len(self.table))
        levels = places[(below + above == self.numbers[places]) & ~is_analyte]
        self.words[levels] += self.numbers[levels]
        self.numbers[levels] = 0

    def kind(self, place: int, may_mix: bool = False) -> tuple[str, str]:
        """One of "number", "category", "ordinal" and "carry"; and for the last, the reason.

        `may_mix` says that words among its numbers are no mistake, as in a column of ids.
        """
        cells = self.table.columns[place]
        if looks_like_dates(cells) and not self.numbers[place] > self.words[place]:
            return CARRY, "it holds dates or times"
        if cells.dtype == pl.Boolean or place in self.table.levels:
            return self._levelled(place, "ordinal" if place in self.table.ordered else "category")
        if not (cells.dtype.is_numeric() or cells.dtype in (pl.String, pl.Null)):
            return CARRY, f"its type is {cells.dtype.base_type()}"
        if self.spoiled[place]:
            return CARRY, "it holds codes with a leading zero or too many digits for a number"
        if not self.words[place] or not (may_mix or self._is_text(place)):
            return "number", ""
        if not self._repeats(place):
            return CARRY, "it holds text that seldom repeats"
        return self._levelled(place, "category")

    def _is_text(self, place: int) -> bool:
        """Whether a column's words are its values. Among measurements they are mistakes or marks, and are refused."""
        cells = self.table.columns[place]
        numbers, words = (cells.filter(marks) for marks in classify(cells))
        if not self.numbers[place] or (len(words) > len(numbers) and words.n_unique() > 2):
            return True
        if not self.is_whole(place):
            return False
        are_codes = words.unique().str.contains(r"^[^<>≤≥]*[0-9]").sum() > 1  # such as tickets
        are_levels = numbers.n_unique() <= _MOST_CODES and len(words) > 1 and words.str.contains(r"\p{L}").all()
        return bool(are_codes or (are_levels and self._repeats(place)))

    def is_whole(self, place: int) -> bool:
        cells = self.table.columns[place]
        if cells.dtype == pl.String:
            return bool(cells.filter(classify(cells)[0]).str.contains(r"^[+-]?[0-9]+(\.0|%)?$").all())
        return cells.dtype.is_numeric() and bool((cells.cast(pl.Float64).fill_nan(None) % 1 == 0).all())

    def answers(self, place: int) -> pl.Series:
        """A column's cells as levels, null at its gaps."""
        cells = self.table.columns[place]
        return cells.fill_nan(None) if cells.dtype.is_float() else cells

    @cached_property
    def _repeated_words(self) -> pl.Series:
        """Across the table, since the questions of a short survey share their answers."""
        words = self.table.stacked(np.flatnonzero(self.words).tolist()).drop_nulls()
        return words.filter(words.is_duplicated()).unique()

    def _repeats(self, place: int) -> bool:
        cells = self.answers(place).drop_nulls()
        count = cells.n_unique()
        if count <= len(cells) / 2 or cells.str.to_lowercase().is_in(TRUTHS).all():
            return True
        return count <= 10 and 2 * cells.is_in(self._repeated_words.implode()).sum() >= len(cells) and place > 0

    def _levelled(self, place: int, kind: str) -> tuple[str, str]:
        count = self.answers(place).drop_nulls().n_unique()
        if count > limits.LEVELS and kind != "category":
            return CARRY, f"it has more than {limits.LEVELS} levels"
        return (kind, "") if count > 1 else (CARRY, "it has no two levels to choose between")

    def affixes(self, place: int, seen: Booleans, is_declared: bool) -> tuple[str, str]:
        """What stands before and after each of a column's numbers.

        Letters after a number are flags, which belong to no fill, in a table that also has some numbers without them.
        Otherwise they are units.
        """
        cells = self.table.columns[place]
        rows = np.flatnonzero(seen)
        has_flags = is_declared or np.any((self.flagged > 0) & (self.flagged < self.numbers))
        affixes = []
        for pattern in (f"^({PREFIX})", f"({SUFFIX})$" if has_flags else f"({SUFFIX}|{FLAG})$"):
            marks = cells.str.extract(pattern).fill_null("").to_numpy()
            others = rows[np.strings.strip(marks[rows].astype(str)) != marks[rows[0]].strip()]
            if others.size:
                declaration = quote(f"{column_names(self.table)[place]}=number")
                flags = f"; or, if the letters are only flags, give --kind {declaration}"
                raise InputError(
                    f"{self.table.where(others[0], place)} has {cells[int(others[0])]!r}, but the column starts with "
                    f"{cells[int(rows[0])]!r}, so they may be in different units. Write them all one way"
                    f"{flags if self.flagged[place] and not has_flags else ''}."
                )
            affixes.append(str(marks[rows[0]]))
        return affixes[0], affixes[1]

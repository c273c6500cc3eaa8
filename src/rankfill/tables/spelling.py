"""Numbers as people write them: decimal commas, thousands, per cent signs, flags and limits."""

from collections.abc import Sequence
from shlex import quote

import numpy as np
import polars as pl

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.errors import InputError
from rankfill.tables.table import Table, column_names, option

_GAP = "[ '’\u00a0\u202f\u2009]"
_NUMBER = {
    decimal: rf"[+−-]?(([0-9]+|[1-9][0-9]{{0,2}}(([{group}]|{_GAP})[0-9]{{3}})+)([{decimal}][0-9]*)?"
    rf"|[{decimal}][0-9]+)([eE][+-]?[0-9]+)?"
    for decimal, group in ((".", ","), (",", "."))
}
# A statistical office marks a value as provisional, estimated and so on by letters after it.
FLAG = " [bcdefnprsuz]{1,3}"
PREFIX = "[$€£] ?"
SUFFIX = "[ \u00a0\u202f]?[%€]"
_GRAMMAR = {mark: f"^({PREFIX})?{number}({SUFFIX}|{FLAG})?$" for mark, number in _NUMBER.items()}
# A censored cell has a relation before its limit, or a word in place of both.
_RELATION = "^([<>]=?|[≤≥]) ?"
_LIMIT = "(l?lo[dq]|[mr]?dl|[mr]?rl|mql|pql)"
_BELOW = f"(?i)^(n\\.?d\\.?|bdl|blo?q|not detected|undetected|< ?{_LIMIT})$"
_ABOVE = "(?i)^(alq|> ?u?lo[lq])$"
_TRIMMINGS = f"^{PREFIX}|({SUFFIX}|{FLAG})$"
COMMAS = "Numbers have decimal commas."


def classify(cells: pl.Series) -> tuple[Booleans, Booleans]:
    """Which cells are numbers, in any convention, and which are words. The rest are null or NaN."""
    if cells.dtype.is_numeric() or cells.dtype == pl.Boolean:
        return cells.cast(pl.Float64).is_not_nan().fill_null(False).to_numpy(), np.zeros(len(cells), dtype=bool)
    if cells.dtype != pl.String:
        return np.zeros(len(cells), dtype=bool), cells.is_not_null().to_numpy()
    plain = cells.cast(pl.Float64, strict=False)
    number = plain.is_not_nan().fill_null(False).to_numpy(writable=True)
    word = np.zeros(len(cells), dtype=bool)
    rest = (plain.is_null() & cells.is_not_null()).arg_true()
    if len(rest):
        odd = cells.gather(rest)
        written = (_is_number(odd) | (signs_of(odd) != 0)).to_numpy()
        number[rest.to_numpy()] = written
        word[rest.to_numpy()] = ~written
    return number, word


def bare(cells: pl.Series) -> pl.Series:
    """Numbers without a currency, a per cent sign or a flag."""
    return cells.str.replace_all(_TRIMMINGS, "")


def _is_number(cells: pl.Series) -> pl.Series:
    return cells.str.contains(_GRAMMAR["."]) | cells.str.contains(_GRAMMAR[","])


def signs_of(cells: pl.Series) -> pl.Series:
    """−1 for text that says a value is below a limit, 1 for above, and otherwise 0."""
    stated = _is_number(cells.str.replace(_RELATION, ""))
    below, above = (
        (stated & cells.str.contains(f"^[{marks}]")) | cells.str.contains(words)
        for marks, words in (("<≤", _BELOW), (">≥", _ABOVE))
    )
    return (above.cast(pl.Int8) - below.cast(pl.Int8)).fill_null(0)


def parse_numbers(table: Table, places: Sequence[int]) -> Floats:
    """As `parse_limits`, where every number must be exact."""
    values, signs = parse_limits(table, places)
    if signs is not None:
        row, column = np.argwhere(signs)[0]
        place = places[column]
        raise InputError(
            f"{table.where(row, place)} has {table.columns[place][int(row)]!r}, a censored value. Only "
            "rankfill.complete and `rankfill complete`, on one machine, take those."
        )
    return values


def parse_limits(table: Table, places: Sequence[int]) -> tuple[Floats, Integers | None]:
    """The columns at `places` as a float64 matrix, NaN where missing. One decimal mark holds for them all.

    A censored cell holds its limit, if it states one. Where there are any, the second matrix has their `signs_of`.
    """
    dtypes = table.dtypes
    alike: dict[type[pl.DataType], list[int]] = {}
    for column, place in enumerate(places):
        alike.setdefault(type(dtypes[place]), []).append(column)

    values = np.empty((len(places), len(table)) if len(alike) != 1 else 0)
    signs = None
    for dtype, columns in alike.items():
        chosen = [places[column] for column in columns]
        if dtype is pl.String:
            parsed, marks = _parse_text(table, chosen, len(places) > 1)
            if marks is not None:
                signs = np.zeros((len(table), len(places)), np.int8)
                signs[:, columns] = marks.reshape(len(columns), len(table)).T
        elif dtype is pl.Decimal:  # each may have a scale of its own
            parsed = np.concatenate([table.columns[place].cast(pl.Float64).to_numpy() for place in chosen])
        elif dtype.is_numeric() or dtype in (pl.Boolean, pl.Null):
            cells = table.stacked(chosen)
            parsed = (cells if dtype.is_float() else cells.cast(pl.Float64)).to_numpy()
        else:
            raise InputError(f"Column {table.title(chosen[0])} holds {dtype}, not numbers. See {option('value')}.")
        parsed = parsed.reshape(len(columns), len(table))
        if len(alike) == 1:
            return parsed.astype(np.float64, copy=False).T, signs
        values[columns] = parsed
    return values.T, signs


def _parse_text(table: Table, places: list[int], wide: bool) -> tuple[Floats, Integers | None]:
    cells = table.stacked(places)
    signs = None
    values = cells.to_frame().lazy().cast(pl.Float64, strict=False).collect(engine="streaming").to_series()
    if values.null_count() > cells.null_count():
        odd = cells.filter(values.is_null()).drop_nulls().unique()
        cells, signs = _split_off_signs(cells, odd)
        if signs is not None:
            values = cells.cast(pl.Float64, strict=False)

    # Files with semicolons come from places where 1.234 may be a thousand.
    if values.null_count() == cells.null_count() and table.decimal != "," and table.separator != ";":
        return values.to_numpy(), signs

    special = ~values.is_finite().fill_null(True)
    decimal = _find_decimal_mark(table, places, cells, special, wide)
    if decimal == "," and COMMAS not in table.notes:
        table.notes.append(COMMAS)
    return with_points(bare(cells), decimal).cast(pl.Float64).to_numpy(), signs


def _split_off_signs(cells: pl.Series, odd: pl.Series) -> tuple[pl.Series, Integers | None]:
    """The cells with each censored one as its bare limit, and any signs. `odd` has the texts that are no floats."""
    odd_signs = signs_of(odd)
    censored = odd_signs != 0
    if not censored.any():
        return cells, None
    limits = odd.str.replace(_RELATION, "")
    limits = limits.set(censored & ~_is_number(limits), None).zip_with(censored, odd)
    return cells.replace(odd, limits), cells.replace_strict(odd, odd_signs, default=0).to_numpy()


def _find_decimal_mark(table: Table, places: list[int], cells: pl.Series, special: pl.Series, wide: bool) -> str:
    """The one mark under which all the stacked `cells` are numbers. The `special` ones, such as inf, fit either."""

    def first(marks: pl.Series) -> tuple[str, int, str]:
        index = marks.arg_true()[0]
        column, row = divmod(index, len(table))
        return f"{table.where(row, places[column])} has {cells[index][:60]!r}", places[column], cells[index]

    fits = {mark: cells.str.contains(grammar) | special for mark, grammar in _GRAMMAR.items()}
    unreadable = ~(fits["."] | fits[","])
    if unreadable.any():
        where, place, word = first(unreadable)
        raise InputError(f"{where}, where a number belongs. {_remedy(table, place, word, wide)}")

    decimal = table.decimal or max(fits, key=lambda mark: fits[mark].sum())
    if not fits[decimal].all():
        where, place, word = first(~fits[decimal])
        raise InputError(
            f"{where}, but the decimal mark of this file is {decimal!r}. {_remedy(table, place, word, wide)}"
        )
    pairs = cells.str.contains(",", literal=True)
    if decimal == table.separator == "," and not table.decimal and _are_lists(cells.filter(pairs)):
        where, place, word = first(pairs)
        raise InputError(
            f"{where}, which may be a list of answers. {_remedy(table, place, word, wide)} "
            f"If the comma is a decimal mark, give {option('decimal', ',')}."
        )
    if not table.decimal and fits["."].all() and fits[","].all():
        marked = cells.str.contains("[.,]")
        if marked.any():
            raise InputError(
                f"{first(marked)[0]}, where the mark may be a decimal or a thousands separator. "
                f"Give the decimal mark, '.' or ',', with {option('decimal')}."
            )
    return decimal


def _are_lists(cells: pl.Series) -> bool:
    """Survey tools write the answers that were ticked in rising order, as in 1,3."""
    first, second = (cells.str.extract("^([1-9][0-9]?),([1-9][0-9]?)$", group).cast(pl.Int8) for group in (1, 2))
    return len(cells) > 0 and bool((first < second).all(ignore_nulls=False))


def with_points(cells: pl.Series, decimal: str) -> pl.Series:
    """Numbers with a decimal point, and no marks for thousands."""
    cleaned = cells.str.replace_all(f"({_GAP}|[{',' if decimal == '.' else '.'}])([0-9]{{3}})", "${2}")
    return cleaned.str.replace_many([",", "−"], [".", "-"])


def _remedy(table: Table, place: int, word: str, wide: bool) -> str:
    """A word with a digit in it holds information, which calling it missing would discard."""
    ways = ["Correct it"]
    if not any(map(str.isdigit, word)):
        code = quote(f"*={word[:60]}" if "=" in word else word[:60])
        ways.append(f"if it marks a missing cell, give --missing={code} (missing= in Python)")
    if wide:
        name = column_names(table)[place]
        ways.append(f"to leave the column as it is, give --kind {quote(name + '=carry')} (kinds= in Python)")
    return "; or, ".join(ways) + "."

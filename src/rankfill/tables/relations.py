"""Censored cells as tables write them: a sign before a limit, or a column of relations beside the values."""

import re
from typing import Any

import numpy as np
import polars as pl

from rankfill.common.arrays import Floats, Integers
from rankfill.data.censored import Censored
from rankfill.tables.table import Table

_SIGNS = {"<": -1, "<=": -1, "<<": -1, "≤": -1, ">": 1, ">=": 1, ">>": 1, "≥": 1, "=": 0, "~": 0}
_HEAD = 50


def censored_in(
    rows: Integers, columns: Integers, values: Floats, signs: Integers, notes: list[str]
) -> Censored | None:
    """The cells with a sign: −1 for below their value, 1 for above. The arguments hold all their columns' cells.

    A cell with no number, as ND has none, takes its column's median limit on that side, or else its extreme value.
    """
    limits = values.copy()
    for sign in (-1, 1):
        unstated = (signs == sign) & np.isnan(values)
        if unstated.any():
            limits[unstated] = _usual_limits(columns, values, signs, sign)[unstated]

    marked = signs != 0
    known = marked & np.isfinite(limits)
    if known.any():
        counts = {"below": np.sum(known & (signs < 0)), "above": np.sum(known & (signs > 0))}
        tally = " and ".join(f"{count:,} {side} a limit" for side, count in counts.items() if count)
        notes.append(f"Censored cells, filled within their own limits: {tally}.")
    guessed = np.sum(known & np.isnan(values))
    if guessed:
        notes.append(
            f"Those that state no limit ({guessed:,}) take their column's usual one, or else its extreme value."
        )
    lost = np.sum(marked & ~known)
    if lost:
        notes.append(f"{lost:,} censored cells count as missing: their columns have no number to give them a limit.")
    return Censored.of(rows[known], columns[known], limits[known], signs[known] > 0)


def _usual_limits(columns: Integers, values: Floats, signs: Integers, sign: int) -> Floats:
    """For each cell, its column's median limit on the side `sign`, or else its extreme exact value on that side."""
    cells = pl.DataFrame({"column": columns, "value": pl.Series(values, nan_to_null=True), "sign": signs})
    median_limit = pl.col("value").filter(pl.col("sign") == sign).median()
    extreme_value = sign * (sign * pl.col("value").filter(pl.col("sign") == 0)).max()
    return cells.select(median_limit.fill_null(extreme_value).over("column")).to_series().to_numpy()


def relation_signs(cells: pl.Series) -> Integers | None:
    """For a column that holds only relations such as = and >, the sign of each; otherwise None."""
    if cells.dtype not in (pl.String, pl.Categorical, pl.Enum) or not cells.count():
        return None
    for part in (cells.drop_nulls().head(_HEAD), cells):
        marks = part.cast(pl.String).str.strip_chars("' ")
        if not marks.drop_nulls().is_in(list(_SIGNS)).all():
            return None
    return np.asarray(marks.replace_strict(_SIGNS, default=0, return_dtype=pl.Int8).to_numpy())


def relation_columns(table: Table, places: Any) -> dict[int, Integers]:
    return {place: signs for place in places if (signs := relation_signs(table.columns[place])) is not None}


def qualified(place: int, names: list[str], numeric: list[int]) -> int | None:
    """The column that a wide table's column of relations speaks of: the one it is named after, or the next."""
    named = [other for other in numeric if re.search(rf"(^|[\W_]){re.escape(names[other])}([\W_]|$)", names[place])]
    if named:
        return max(named, key=lambda other: len(names[other]))
    return place + 1 if place + 1 in numeric else None

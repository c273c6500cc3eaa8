"""Cells whose value is known only to lie below a limit, or above one."""

import re
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import polars as pl

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.tables.table import Table

_SIGNS = {"<": -1, "<=": -1, "<<": -1, "≤": -1, ">": 1, ">=": 1, ">>": 1, "≥": 1, "=": 0, "~": 0}
_HEAD = 50


@dataclass(frozen=True, eq=False)
class Censored:
    """By position, sorted by row and then column."""

    rows: Integers
    columns: Integers
    limits: Floats
    above: Booleans

    @classmethod
    def of(cls, rows: Integers, columns: Integers, limits: Floats, above: Booleans) -> Self | None:
        """From cells in any order. Of several limits for one cell, the tightest lower one stands, or else upper one."""
        order = np.lexsort((np.where(above, -limits, limits), ~above, columns, rows))
        rows, columns = rows[order].astype(np.int32), columns[order].astype(np.int32)
        first = (np.diff(rows, prepend=-1) != 0) | (np.diff(columns, prepend=-1) != 0)
        return cls(rows[first], columns[first], limits[order][first], above[order][first]) if len(rows) else None

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, keep: Booleans) -> Self | None:
        return self.of(self.rows[keep], self.columns[keep], self.limits[keep], self.above[keep])

    def moved(self, rows: Integers, columns: Integers) -> Self | None:
        """To these positions, one for each cell. Those at −1 are left out."""
        kept = (rows >= 0) & (columns >= 0)
        return self.of(rows[kept], columns[kept], self.limits[kept], self.above[kept])


def censored_in(
    rows: Integers, columns: Integers, values: Floats, signs: Integers, notes: list[str]
) -> Censored | None:
    """The cells with a sign: −1 for below their value, 1 for above. The arguments hold all their columns' cells.

    A cell with no number, as ND has none, takes its column's median limit on that side, or else its extreme value.
    """
    marked, limits = signs != 0, values.copy()
    for sign in (-1, 1):
        if (unstated := (signs == sign) & np.isnan(values)).any():
            cells = pl.DataFrame({"column": columns, "value": pl.Series(values, nan_to_null=True), "sign": signs})
            value, own = pl.col("value"), pl.col("sign")
            usual = value.filter(own == sign).median().fill_null(sign * (sign * value.filter(own == 0)).max())
            limits[unstated] = cells.select(usual.over("column")).to_series().to_numpy()[unstated]
    known = marked & np.isfinite(limits)
    if known.any():
        counts = {"below": np.sum(known & (signs < 0)), "above": np.sum(known & (signs > 0))}
        found = " and ".join(f"{count:,} {side} a limit" for side, count in counts.items() if count)
        notes.append(f"Censored cells, filled within their own limits: {found}.")
    if guessed := np.sum(known & np.isnan(values)):
        notes.append(
            f"Those that state no limit ({guessed:,}) take their column's usual one, or else its extreme value."
        )
    if lost := np.sum(marked & ~known):
        notes.append(f"{lost:,} censored cells count as missing: their columns have no number to give them a limit.")
    return Censored.of(rows[known], columns[known], limits[known], signs[known] > 0)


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
    named = [at for at in numeric if re.search(rf"(^|[\W_]){re.escape(names[at])}([\W_]|$)", names[place])]
    return max(named, key=lambda at: len(names[at]), default=place + 1 if place + 1 in numeric else None)

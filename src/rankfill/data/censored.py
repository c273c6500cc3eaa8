"""Cells whose value is known only to lie below a limit, or above one."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers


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
        if not len(rows):
            return None
        order = np.lexsort((np.where(above, -limits, limits), ~above, columns, rows))
        rows, columns = rows[order].astype(np.int32), columns[order].astype(np.int32)
        starts_cell = (np.diff(rows, prepend=-1) != 0) | (np.diff(columns, prepend=-1) != 0)
        return cls(rows[starts_cell], columns[starts_cell], limits[order][starts_cell], above[order][starts_cell])

    def __len__(self) -> int:
        return len(self.rows)

    def select(self, keep: Booleans) -> Self | None:
        return self.of(self.rows[keep], self.columns[keep], self.limits[keep], self.above[keep])

    def moved(self, rows: Integers, columns: Integers) -> Self | None:
        """To these positions, one for each cell. Those at −1 are left out."""
        kept = (rows >= 0) & (columns >= 0)
        return self.of(rows[kept], columns[kept], self.limits[kept], self.above[kept])

"""From labelled observations to the engine's cells, with all empty rows merged into one, and columns likewise."""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import zip_longest
from typing import Any, Self

import numpy as np

from rankfill import limits
from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.settings import require
from rankfill.data.labels import Labels
from rankfill.data.matrix import Matrix
from rankfill.engine.cells import Cells, as_dense, local_cells
from rankfill.errors import InputError, LimitError

_SINGLES_AN_EMPTY = 3


@dataclass(frozen=True, eq=False)
class Axis:
    """The ids along one side, and the slot (a line of the factor table) that stands for each."""

    labels: Labels
    slots: Integers

    @classmethod
    def merging(cls, labels: Labels, occupied: Booleans) -> Self:
        """A slot for each occupied id, in order, then one that all the others share."""
        return cls(labels, np.where(occupied, np.cumsum(occupied) - 1, occupied.sum()).astype(np.int32))

    @property
    def copies(self) -> Floats:
        """How many ids each slot stands for."""
        return np.bincount(self.slots).astype(np.float64)

    @property
    def first_positions(self) -> Integers:
        """For each slot, the position of the first id that it stands for."""
        return np.unique(self.slots, return_index=True)[1]

    def verify(self, lines: int) -> None:
        require(self.slots.shape == (len(self.labels),) and self.slots.dtype.kind == "i")
        require(self.slots.min() >= 0 and self.slots.max() < lines)

    def at(self, positions: Integers) -> Integers:
        """The slots of positions. Position −1, an id never seen, gets slot −1: every table ends with a line for it."""
        return np.where(positions < 0, -1, self.slots[positions])


@dataclass(frozen=True, eq=False)
class Layout:
    """A matrix by slots. `mask` adds the skipped cells, at weight 0. `data` is None where a cluster holds the cells."""

    rows: Axis
    columns: Axis
    cells: Cells
    mask: Cells
    data: Matrix | None = None
    skipped: Matrix | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows.labels), len(self.columns.labels)

    @property
    def rate(self) -> float:
        """The observed share of the cells that apply."""
        return self.cells.size / (self.shape[0] * self.shape[1] - self.mask.size + self.cells.size)

    @cached_property
    def dense(self) -> Floats:
        return as_dense(self.cells)

    def turned(self) -> Self:
        mask = self.mask.turned()
        return type(self)(self.columns, self.rows, mask if self.mask is self.cells else self.cells.turned(), mask)

    def with_data(self, data: Matrix) -> "Layout":
        """Other cells, on the same slots."""
        return lay_out_on(self.rows, self.columns, data, self.skipped)


def empties_are_thin(counts: Integers) -> bool:
    """Whether the lines with no cell are few beside those with one, as when chance took the last cell of thin lines.

    Otherwise they are empty for another reason, which says nothing of their values.
    """
    return bool(0 < _SINGLES_AN_EMPTY * np.sum(counts == 0) <= np.sum(counts == 1))


def locate_pairs(row_labels: Labels, column_labels: Labels, rows: Any, columns: Any) -> tuple[Integers, Integers]:
    """The positions of cells given by label, broadcast against each other; −1 for an id never seen."""
    found = row_labels.locate(rows), column_labels.locate(columns)
    if (count := math.prod(map(max, zip_longest(*(each.shape[::-1] for each in found), fillvalue=1)))) > max(
        limits.DENSE_OUTPUT_CELLS, *(each.size for each in found)
    ):
        raise LimitError(
            f"These rows and columns make {count:,} cells, past the limit of {limits.DENSE_OUTPUT_CELLS:,}. "
            "Ask for a block of rows at a time."
        )
    try:
        row_positions, column_positions = np.broadcast_arrays(*found)
    except ValueError:
        raise InputError(
            f"Give one column for each row: there are {found[0].size:,} rows and {found[1].size:,} columns."
        ) from None
    return row_positions, column_positions


def lay_out(data: Matrix, skipped: Matrix | None = None, apart: Any = ()) -> Layout:
    """`skipped` has the data's labels and none of its cells. The columns at `apart` keep slots of their own, as all
    lines do in an ordered table, where an empty one still has its neighbours."""
    rows, columns = (np.full(count, data.schema.order is not None) for count in data.shape)
    columns[np.array(apart, int)] = True
    for part in (data,) if skipped is None else (data, skipped):
        rows[part.rows] = columns[part.columns] = True
    return lay_out_on(Axis.merging(data.row_labels, rows), Axis.merging(data.column_labels, columns), data, skipped)


def lay_out_on(rows: Axis, columns: Axis, data: Matrix, skipped: Matrix | None, shape: Any = None) -> Layout:
    """`shape` counts the lines, where some of them stand for none of the axes' ids."""
    shape = shape or (len(rows.copies), len(columns.copies))
    cells = mask = local_cells(rows.slots[data.rows], columns.slots[data.columns], data.values, shape)
    if skipped is not None:
        all_rows, all_columns = np.concatenate([data.rows, skipped.rows]), np.r_[data.columns, skipped.columns]
        order = np.lexsort((all_columns, all_rows))
        seen = (order < len(data)).astype(np.float64)
        mask = local_cells(rows.slots[all_rows[order]], columns.slots[all_columns[order]], seen, shape, seen)
    return Layout(rows, columns, cells, mask, data, skipped)

"""From labelled observations to the engine's cells, with all empty rows merged into one, and columns likewise.

A *slot* is a position in the engine's tables, which stands for a row id or a column id. Empty ids share one slot.
"""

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

_SINGLES_PER_EMPTY = 3


@dataclass(frozen=True, eq=False)
class Axis:
    """The ids along one side, and the slot (a row of the factor table) that stands for each."""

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

    def verify(self, slot_count: int) -> None:
        require(self.slots.shape == (len(self.labels),) and self.slots.dtype.kind == "i")
        require(self.slots.min() >= 0 and self.slots.max() < slot_count)

    def at(self, positions: Integers) -> Integers:
        """The slots of positions. Position −1, an id never seen, gets slot −1: every table ends with a row for it."""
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
        cells = mask if self.mask is self.cells else self.cells.turned()
        return type(self)(self.columns, self.rows, cells, mask)

    def with_data(self, data: Matrix) -> "Layout":
        """Other cells, on the same slots."""
        return lay_out_on(self.rows, self.columns, data, self.skipped)


def empties_are_thin(counts: Integers) -> bool:
    """Whether the rows (or columns) with no cell are few beside those with exactly one.

    They are then thinly observed ones that lost their last cell by chance. Otherwise they are empty for another reason,
    which says nothing of their values.
    """
    return bool(0 < _SINGLES_PER_EMPTY * np.sum(counts == 0) <= np.sum(counts == 1))


def _require_answerable(rows: Integers, columns: Integers) -> None:
    """Refuse positions that would broadcast to too many cells."""
    lengths_by_axis = zip_longest(rows.shape[::-1], columns.shape[::-1], fillvalue=1)
    count = math.prod(map(max, lengths_by_axis))
    if count > max(limits.DENSE_OUTPUT_CELLS, rows.size, columns.size):
        raise LimitError(
            f"These rows and columns make {count:,} cells, past the limit of {limits.DENSE_OUTPUT_CELLS:,}. "
            "Ask for a block of rows at a time."
        )


def locate_pairs(row_labels: Labels, column_labels: Labels, rows: Any, columns: Any) -> tuple[Integers, Integers]:
    """The positions of cells given by label, broadcast against each other; −1 for an id never seen."""
    row_positions = row_labels.locate(rows)
    column_positions = column_labels.locate(columns)
    _require_answerable(row_positions, column_positions)
    try:
        row_positions, column_positions = np.broadcast_arrays(row_positions, column_positions)
    except ValueError:
        raise InputError(
            f"Give one column for each row: there are {row_positions.size:,} rows "
            f"and {column_positions.size:,} columns."
        ) from None
    return row_positions, column_positions


def lay_out(data: Matrix, skipped: Matrix | None = None, apart: Any = ()) -> Layout:
    """`skipped` has the data's labels and none of its cells. The columns at `apart` keep slots of their own.

    So does every row and column of an ordered table, where an empty one still has its neighbours, and every row that
    has a unit.
    """
    is_ordered = data.schema.order is not None
    row_has_slot = np.full(data.shape[0], is_ordered or data.schema.units is not None)
    column_has_slot = np.full(data.shape[1], is_ordered)
    column_has_slot[np.array(apart, int)] = True
    for part in (data, skipped):
        if part is not None:
            row_has_slot[part.rows] = True
            column_has_slot[part.columns] = True

    rows = Axis.merging(data.row_labels, row_has_slot)
    columns = Axis.merging(data.column_labels, column_has_slot)
    return lay_out_on(rows, columns, data, skipped)


def lay_out_on(rows: Axis, columns: Axis, data: Matrix, skipped: Matrix | None, shape: Any = None) -> Layout:
    """`shape` counts the slots, where some of them stand for none of the axes' ids."""
    shape = shape or (len(rows.copies), len(columns.copies))
    cells = mask = local_cells(rows.slots[data.rows], columns.slots[data.columns], data.values, shape)
    if skipped is not None:
        all_rows = np.concatenate([data.rows, skipped.rows])
        all_columns = np.concatenate([data.columns, skipped.columns])
        order = np.lexsort((all_columns, all_rows))
        seen = (order < len(data)).astype(np.float64)
        mask = local_cells(rows.slots[all_rows[order]], columns.slots[all_columns[order]], seen, shape, seen)
    return Layout(rows, columns, cells, mask, data, skipped)

"""From labelled observations to the engine's cells, with all empty rows merged into one, and columns likewise."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.records import require, stored
from rankfill.data import Labels, Observations
from rankfill.engine.cells import Cells, local_cells
from rankfill.errors import InputError

stored("labels")(Labels)


@stored("axis")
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

    def check(self, lines: int) -> None:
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
    data: Observations | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.rows.labels), len(self.columns.labels)

    @property
    def rate(self) -> float:
        """The observed share of the cells that apply."""
        return self.cells.size / (self.shape[0] * self.shape[1] - self.mask.size + self.cells.size)


def locate_pairs(row_labels: Labels, column_labels: Labels, rows: Any, columns: Any) -> tuple[Integers, Integers]:
    """The positions of cells given by label, broadcast against each other; −1 for an id never seen."""
    found = row_labels.locate(rows), column_labels.locate(columns)
    try:
        row_positions, column_positions = np.broadcast_arrays(*found)
    except ValueError:
        raise InputError(
            f"Give one column for each row: there are {found[0].size:,} rows and {found[1].size:,} columns."
        ) from None
    return row_positions, column_positions


def _merge_axes(data: Observations, skipped: Observations | None) -> tuple[Axis, Axis]:
    rows, columns = np.zeros(data.shape[0], bool), np.zeros(data.shape[1], bool)
    for part in (data,) if skipped is None else (data, skipped):
        rows[part.rows] = columns[part.columns] = True
    return Axis.merging(data.row_labels, rows), Axis.merging(data.column_labels, columns)


def lay_out(data: Observations, skipped: Observations | None = None) -> Layout:
    """`skipped` has the data's labels and none of its cells."""
    rows, columns = _merge_axes(data, skipped)
    shape = len(rows.copies), len(columns.copies)
    cells = mask = local_cells(rows.slots[data.rows], columns.slots[data.columns], data.values, shape)
    if skipped is not None:
        all_rows, all_columns = np.concatenate([data.rows, skipped.rows]), np.r_[data.columns, skipped.columns]
        order = np.lexsort((all_columns, all_rows))
        seen = (order < len(data)).astype(np.float64)
        mask = local_cells(rows.slots[all_rows[order]], columns.slots[all_columns[order]], seen, shape, seen)
    return Layout(rows, columns, cells, mask, data)

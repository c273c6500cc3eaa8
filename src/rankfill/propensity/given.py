"""Propensities or weights that the user supplies."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.data.matrix import Matrix
from rankfill.engine.cells import Cells, local_cells
from rankfill.engine.layout import Layout
from rankfill.errors import InputError
from rankfill.propensity.base import Propensity, PropensityModel
from rankfill.tables.observations import Observations


@dataclass(frozen=True, eq=False)
class CellTable:
    """A user's number for each cell, matched to the data by label, or by position where either has no labels."""

    name: str
    table: Observations
    data: Matrix
    rows: Integers
    columns: Integers

    @classmethod
    def of(cls, given: Any, layout: Layout, name: str) -> "CellTable":
        if layout.data is None:
            raise InputError(f"A cluster cannot take {name} cell by cell. Use a propensity model instead.")
        try:
            table = Observations.of(given, order=False)
            rows = table.row_labels.match(layout.rows.labels, "row", by_label=table.is_long)
            columns = table.column_labels.match(layout.columns.labels, "column", by_label=table.is_long)
        except InputError as error:
            raise InputError(f"The {name} must be a matrix like the data, with one for each cell. {error}") from None
        return cls(name, table, layout.data, rows, columns)

    def at(self, rows: Integers, columns: Integers) -> Floats:
        """NaN where the user gave no number."""
        table_rows = np.where(rows < 0, -1, self.rows[rows])
        table_columns = np.where(columns < 0, -1, self.columns[columns])
        places = self.table.find(table_rows, table_columns)
        return np.append(self.table.values, np.nan)[places]

    def observed(self, most: float) -> Floats:
        """The numbers at the data's cells, which must all be above 0 and at most `most`."""
        numbers = self.at(self.data.rows, self.data.columns)
        invalid = np.flatnonzero(~((numbers > 0) & (numbers <= most)))
        if not invalid.size:
            return numbers

        first = invalid[0]
        row = self.data.row_labels.show(self.data.rows[first])
        column = self.data.column_labels.show(self.data.columns[first])
        number = "none" if np.isnan(numbers[first]) else f"{numbers[first]:g}"
        limit = f" and at most {most:g}" if np.isfinite(most) else ""
        raise InputError(
            f"The {self.name} must be above 0{limit} at every observed cell, but ({row}, {column}) has {number}."
        )


def weighted_cells(layout: Layout, data: Matrix, weights: Floats) -> Cells:
    rows = layout.rows.slots[data.rows]
    columns = layout.columns.slots[data.columns]
    return local_cells(rows, columns, data.values, layout.cells.shape, weights)


def weigh_as_given(layout: Layout, weights: Any) -> Cells:
    table = CellTable.of(weights, layout, "weights")
    return weighted_cells(layout, table.data, table.observed(np.inf))


@dataclass(frozen=True, eq=False, repr=False)
class TabulatedPropensity(Propensity):
    table: CellTable

    def at(self, rows: Integers, columns: Integers) -> Floats:
        return self.table.at(rows, columns)

    def weigh(self, layout: Layout) -> Cells:
        return weighted_cells(layout, self.table.data, 1 / self.table.observed(1))


@dataclass(frozen=True, eq=False)
class GivenPropensity(PropensityModel):
    """Known probabilities: an array of the data's shape, or a frame or Observations matched by label."""

    probabilities: Any

    def fit(self, layout: Layout, seed: int) -> TabulatedPropensity:
        table = CellTable.of(self.probabilities, layout, "propensities")
        table.observed(1)
        return TabulatedPropensity(layout.rows, layout.columns, "as given", table)

"""From a table and its treated cells to a panel of units by periods."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.data.labels import Labels, identity
from rankfill.data.schema import Order, Schema, listed
from rankfill.errors import InputError
from rankfill.methods.ordered import grid
from rankfill.tables.observations import Observations
from rankfill.tables.table import Table, find_column, option

_MARKS = {
    "1": 1,
    "true": 1,
    "yes": 1,
    "y": 1,
    "treated": 1,
    "0": 0,
    "false": 0,
    "no": 0,
    "n": 0,
    "control": 0,
    "untreated": 0,
}


@dataclass(frozen=True, eq=False)
class Treatment:
    """`values` and `treated` are (units, periods), in the order of time."""

    values: Floats
    treated: Booleans
    units: Labels
    periods: Labels
    order: Order

    @property
    def untreated(self) -> Booleans:
        """The cells that have a value and were not treated."""
        return ~np.isnan(self.values) & ~self.treated

    def without(self, hidden: Booleans) -> Observations:
        values = np.where(hidden, np.nan, self.values)
        return Observations.from_dense(values, self.units, self.periods, Schema("array", order=self.order)).decided()


def of_cells(data: Observations, cells: Any) -> Treatment:
    """Where nothing says otherwise, rows are units and columns are periods, in their order."""
    order = data.schema.order or Order("columns", np.arange(data.shape[1], dtype=float))
    if order.groups is not None or any(kind.is_encoded for kind in data.schema.variables.kinds):
        raise InputError(
            "This table is not one outcome by unit and period. Give the name of the column that marks the treated "
            "rows, and the outcome's as value=."
        )

    values = data.to_dense()
    treated = np.zeros(data.shape, bool)
    treated[data.locate(cells)] = True
    units, periods = data.row_labels, data.column_labels
    if order.axis == "rows":
        values, treated = values.T, treated.T
        units, periods = periods, units

    by_time = np.argsort(order.times, kind="stable")
    periods = replace(Labels.of(periods.take(by_time)), name=periods.name)
    sorted_order = Order("columns", order.times[by_time], order.unit)
    return Treatment(values[:, by_time], treated[:, by_time], units, periods, sorted_order)


def of_column(data: Observations, marks: str, value: Any) -> Treatment:
    """From a table with a row for each unit and period, in which the column `marks` says which are treated."""
    order = data.schema.order
    table = data.table
    if table is None or order is None or order.groups is None:
        raise InputError(
            f"A treated column needs a row for each unit and period. Name the column of periods with {option('order')} "
            f"and that of units with {option('group')}."
        )

    if order.repeats:
        raise InputError(f"Some rows repeat the unit and the period of another: {order.repeats:,}. Keep one of each.")

    marks_place = find_column(marks, table.header, len(table.columns), "treated")
    row_marks = _parse_marks(table, marks_place)
    outcome = _find_outcome(data, table, marks_place, value)
    values, treated = grid.stacked(order, np.column_stack([data.to_dense()[:, outcome], row_marks]))

    units = _labels_by(data, order.keys, order.groups)
    periods = _labels_by(data, () if order.by is None else (order.by,), order.periods)
    return Treatment(values, treated == 1, units, periods, Order("columns", grid.times_of(order), order.unit))


def _parse_marks(table: Table, place: int) -> list[int]:
    """1 for each treated row, and 0 for the others."""
    words = [identity(cell).casefold().removesuffix(".0") for cell in table.columns[place].to_list()]
    for row, word in enumerate(words):
        if word not in _MARKS:
            raise InputError(f"{table.where(row, place)} must say whether the row is treated: 1 or 0, true or false.")
    return [_MARKS[word] for word in words]


def _find_outcome(data: Observations, table: Table, marks_place: int, value: Any) -> int:
    """The column of `data` that `value` names, or else its only amount beside the marks."""
    names = [identity(name) for name in data.column_labels.values]
    kinds = data.schema.variables.by_column(len(names))
    if value is None:
        marks_name = (table.header or names)[marks_place]
        others = [name for name, kind in zip(names, kinds, strict=True) if not kind.is_encoded and name != marks_name]
        if len(others) != 1:
            raise InputError(f"Name the outcome with {option('value')}: the numbers are {listed(others) or 'none'}.")
        value = others[0]

    outcome = find_column(value, names, len(names), "value")
    if kinds[outcome].is_encoded:
        raise InputError(
            f"The outcome {value!r} must be an amount, and its kind is {kinds[outcome].name!r}. Code any levels as "
            "numbers, and declare it as 'number'."
        )
    return outcome


def _labels_by(data: Observations, names: tuple[str, ...], codes: Integers) -> Labels:
    """For each distinct code, its first row's cells in the named columns, or else that row's own label."""
    table = data.table
    first_rows = np.unique(codes, return_index=True)[1]
    if table is None or not names or not set(names) <= set(table.header or ()):
        return Labels.of(data.row_labels.take(first_rows))
    places = [find_column(name, table.header, len(table.columns), "group") for name in names]
    cells = [table.columns[place].gather(first_rows).to_list() for place in places]
    return Labels.of(cells[0] if len(cells) == 1 else list(zip(*cells, strict=True)), ", ".join(names))

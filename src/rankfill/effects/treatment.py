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
from rankfill.tables.table import find_column, option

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

    def without(self, hidden: Booleans) -> Observations:
        schema = Schema("array", order=self.order)
        return Observations.from_dense(
            np.where(hidden, np.nan, self.values), self.units, self.periods, schema
        ).decided()


def of_cells(data: Observations, cells: Any) -> Treatment:
    """Where nothing says otherwise, rows are units and columns are periods, in their order."""
    order = data.schema.order or Order("columns", np.arange(data.shape[1], dtype=float))
    if order.groups is not None or any(kind.is_encoded for kind in data.schema.variables.kinds):
        raise InputError(
            "This table is not one outcome by unit and period. Give the name of the column that marks the treated "
            "rows, and the outcome's as value=."
        )
    values, treated, sides = data.to_dense(), np.zeros(data.shape, bool), (data.row_labels, data.column_labels)
    treated[data.locate(cells)] = True
    if order.axis == "rows":
        values, treated, sides = values.T, treated.T, sides[::-1]
    times = np.argsort(order.times, kind="stable")
    periods = replace(Labels.of(sides[1].take(times)), name=sides[1].name)
    return Treatment(
        values[:, times], treated[:, times], sides[0], periods, Order("columns", order.times[times], order.unit)
    )


def of_column(data: Observations, marks: str, value: Any) -> Treatment:
    """From a table with a row for each unit and period, in which the column `marks` says which are treated."""
    order, table = data.schema.order, data.table
    if table is None or order is None or order.groups is None:
        raise InputError(
            f"A treated column needs a row for each unit and period. Name the column of periods with {option('order')} "
            f"and that of units with {option('group')}."
        )
    width = len(table.columns)
    place = find_column(marks, table.header, width, "treated")
    words = [identity(each).casefold().removesuffix(".0") for each in table.columns[place].to_list()]
    if odd := [at for at, word in enumerate(words) if word not in _MARKS]:
        raise InputError(f"{table.where(odd[0], place)} must say whether the row is treated: 1 or 0, true or false.")
    names = [identity(name) for name in data.column_labels.values]
    kinds = data.schema.variables.by_column(len(names))
    if value is None:
        marks_name = (table.header or names)[place]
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
    values, treated = grid.stacked(
        order, np.column_stack([data.to_dense()[:, outcome], [_MARKS[each] for each in words]])
    )

    units = _labels_by(data, order.keys, order.groups)
    periods = _labels_by(data, () if order.by is None else (order.by,), order.periods)
    return Treatment(values, treated == 1, units, periods, Order("columns", grid.times_of(order), order.unit))


def _labels_by(data: Observations, names: tuple[str, ...], codes: Integers) -> Labels:
    """For each distinct code, its first row's cells in the named columns, or else that row's own label."""
    table = data.table
    first_rows = np.unique(codes, return_index=True)[1]
    if table is None or not names or not set(names) <= set(table.header or ()):
        return Labels.of(data.row_labels.take(first_rows))
    places = [find_column(name, table.header, len(table.columns), "group") for name in names]
    cells = [table.columns[place].gather(first_rows).to_list() for place in places]
    return Labels.of(cells[0] if len(cells) == 1 else list(zip(*cells, strict=True)), ", ".join(names))

"""One form for each meaning of a table in order, whatever its layout, so that the layout has no effect on the fills.

One variable lies as units by periods. Several lie with a row for each unit and time, and a column for each variable.
Every cell has three *coordinates*: its unit, its period and its variable.
"""

from dataclasses import dataclass, replace

import numpy as np
import polars as pl

from rankfill.common.arrays import Floats, Integers
from rankfill.common.settings import require
from rankfill.data.labels import Labels, identity, label_series
from rankfill.data.matrix import Matrix
from rankfill.data.schema import Column, Order, Schema
from rankfill.data.units import Units
from rankfill.data.variables import Variables
from rankfill.kinds.number import Number
from rankfill.tables.observations import Observations
from rankfill.tables.roles import names_variables, unused_name

UNIT, PERIOD, VARIABLE = range(3)
SCALED_UNIT = "unit with a scale of its own"  # the key of units that are fitted as variables
_SIZE_RATIO = 100  # between the units at the 95th and the 5th percentile of size
_UNKNOWN = -(2**40)


@dataclass(frozen=True, eq=False)
class Coordinates:
    """A cell's coordinates are the sum of its row's and its column's. Each side ends with those of an id never seen.

    `records` has unit · `period_count` + period for each tidy row, in order. It is None for units by periods.
    `columns` has the tidy model's position for each of its periods or variables.
    """

    by_row: Integers
    by_column: Integers
    period_count: int
    records: Integers | None
    columns: Integers

    def inward(self, rows: Integers, columns: Integers) -> tuple[Integers, Integers]:
        """The cells' positions in the tidy form, with −1 for an id never seen."""
        units, periods, variables = (
            np.maximum(self.by_row[rows, each] + self.by_column[columns, each], -1) for each in range(3)
        )
        positions = np.append(self.columns, -1)
        if self.records is None:
            return units, positions[periods]
        wanted = np.where((units < 0) | (periods < 0), -1, units * self.period_count + periods)
        places = np.minimum(np.searchsorted(self.records, wanted), len(self.records) - 1)
        return np.where(self.records[places] == wanted, places, -1), positions[variables]

    def moved(self, cells: Matrix, rows: Integers, columns: Integers, labels: tuple[Labels, Labels]) -> Observations:
        """The cells under the tidy form's labels. `rows` and `columns` give their own sides' places here."""
        places = self.inward(rows[cells.rows], columns[cells.columns])
        known = (places[0] >= 0) & (places[1] >= 0)
        moved = Observations.from_cells(
            places[0][known], places[1][known], cells.values[known], *labels, duplicates="mean"
        )
        censored = cells.censored
        return moved.with_censored(
            censored and censored.moved(*self.inward(rows[censored.rows], columns[censored.columns]))
        )

    def verify(self, slot_counts: tuple[int, int], shape: tuple[int, int]) -> None:
        require((self.by_row.shape, self.by_column.shape) == ((slot_counts[0], 3), (slot_counts[1], 3)))
        highest = self.by_row.max(axis=0) + self.by_column.max(axis=0)
        require(self.columns.ndim == 1 and 0 <= self.columns.min() <= self.columns.max() < shape[1])
        if self.records is None:
            require(highest[UNIT] < shape[0] and highest[PERIOD] < len(self.columns))
        else:
            require(self.records.shape == (shape[0],) and highest[VARIABLE] < len(self.columns))


@dataclass(frozen=True, eq=False)
class Meaning:
    """What an ordered table's rows and columns stand for: their coordinates, and the names of those.

    `sources` has the table's column for each variable, or is None where its columns are periods.
    """

    by_row: Integers
    by_column: Integers
    units: Units | None
    times: Floats
    period_names: Labels
    variable_names: Labels | None
    sources: Integers | None

    @property
    def unit_names(self) -> Labels | None:
        return None if self.units is None else self.units.names


def _units_of(data: Matrix, order: Order) -> Units | None:
    """Where the periods lie across and there is no other key, the rows' labels are the one."""
    units = data.schema.units
    if units is None and order.axis == "columns":
        labels, key = data.row_labels, data.row_labels.name or "row"
        units = Units((key,), np.arange(len(labels))[:, None], (labels,), key if names_variables(key) else None)
    if units is None or units.axis != "rows" or units.variable_key is not None or order.has_own_times:
        return units
    if (order.axis == "columns" or data.shape[1] == 1) and _have_own_scales(data, units.members):
        return Units((SCALED_UNIT,), units.members[:, None], (replace(units.names, name=SCALED_UNIT),), SCALED_UNIT)
    return units


def _have_own_scales(data: Matrix, members: Integers) -> bool:
    """Whether the units differ many times in size, and a logarithm cannot even that out, since a value is negative."""
    if not np.any(data.values < 0):
        return False
    counts, sums = np.bincount(members[data.rows]), np.bincount(members[data.rows], np.abs(data.values))
    sizes = sums[sums > 0] / counts[sums > 0]
    return bool(np.quantile(sizes, 0.95) > _SIZE_RATIO * np.quantile(sizes, 0.05))


def _time_texts(data: Matrix, order: Order, positions: Integers) -> pl.Series:
    """As the table spells them."""
    table = data.table if isinstance(data, Observations) else None
    places = [place for place, column in enumerate(data.schema.columns.values()) if column.role == "time"]
    if table is None or not places or len(table) != len(order.times):
        labels = data.row_labels if order.axis == "rows" else data.column_labels
        own_labels = order.groups is None
        return label_series(labels.take(positions) if own_labels else order.times[positions].astype(int))
    parts = [label_series(np.array(table.columns[place].gather(positions).to_list(), object)) for place in places]
    return parts[0] if len(parts) == 1 else pl.select(pl.concat_str(parts, separator=" ")).to_series()


def meaning_of(data: Matrix) -> Meaning:
    order = data.schema.order
    assert order is not None
    sides = {"rows": np.zeros((data.shape[0], 3), np.int64), "columns": np.zeros((data.shape[1], 3), np.int64)}
    times, first_positions, periods = np.unique(order.times, return_index=True, return_inverse=True)
    sides[order.axis][:, PERIOD] = periods
    period_names = Labels(np.array(_time_texts(data, order, first_positions).to_list(), object), order.by)

    units = _units_of(data, order)
    names, sources = None, None
    if order.axis == "rows" and (units is None or units.axis == "rows"):
        names, sources = data.column_labels, np.arange(data.shape[1])
        sides["columns"][:, VARIABLE] = sources
    if units is not None and units.variables is not None:
        # Each level of the key is a variable, once for each column of values.
        used, codes = np.unique(units.variables[0], return_inverse=True)
        names = _variable_names(units.variables[1], used, names)
        sides[units.axis][:, VARIABLE] = len(names) // len(used) * codes
        sources = None if sources is None else np.tile(sources, len(used))

    units = units if units is not None and units.unit_keys else None
    if units is not None:
        sides[units.axis][:, UNIT] = units.members
    return Meaning(sides["rows"], sides["columns"], units, times, period_names, names, sources)


def _variable_names(levels: Labels, used: Integers, columns: Labels | None) -> Labels:
    if columns is None or len(columns) == 1:
        return Labels(levels.take(used), levels.name)
    pairs = [f"{identity(level)}: {identity(column)}" for level in levels.take(used) for column in columns.values]
    return Labels(np.array(pairs, object), levels.name)


@dataclass(frozen=True, eq=False)
class Tidied:
    """`sources` has the table's column for each tidy one, or is None where they are not its columns."""

    data: Observations
    skipped: Observations | None
    coordinates: Coordinates
    sources: Integers | None


def is_tidy(data: Matrix) -> bool:
    """Whether a table lies in its tidy form already, or has levels and so can lie in no other."""
    order = data.schema.order
    if order is None or any(kind.is_encoded or kind.has_levels for kind in data.schema.variables.kinds):
        return True
    units = _units_of(data, order)
    if units is None or (order.axis == "columns" and units.variable_key is None):
        return True
    if units.variable_key is not None or units.axis == "columns" or (data.shape[1] == 1 and not order.has_own_times):
        return False
    return bool(np.all(np.diff(np.lexsort((order.times, units.members))) == 1))


def tidied(data: Matrix, skipped: Matrix | None) -> Tidied:
    order, meaning = data.schema.order, meaning_of(data)
    assert order is not None
    period_count = len(meaning.times)
    has_one_variable = meaning.variable_names is None or (
        meaning.variable_names is data.column_labels and data.shape[1] == 1
    )
    if has_one_variable and meaning.units is not None and not order.has_own_times:
        records, sources = None, None
        labels, schema = _as_units_by_periods(data, order, meaning)
    else:
        by_side = [
            np.unique(side[:, UNIT] * period_count + side[:, PERIOD]) for side in (meaning.by_row, meaning.by_column)
        ]
        records, sources = np.unique(np.add.outer(by_side[0], by_side[1])), meaning.sources
        labels, schema = _as_records(data, order, meaning, records)

    # An id never seen leaves unknown whichever coordinates its side decides.
    by_row, by_column = (np.vstack([side, _UNKNOWN * side.any(axis=0)]) for side in (meaning.by_row, meaning.by_column))
    coordinates = Coordinates(by_row, by_column, period_count, records, np.arange(len(labels[1])))
    rows, columns = map(np.arange, data.shape)
    cells = replace(coordinates.moved(data, rows, columns, labels), schema=schema).decided()
    moved_skips = None if skipped is None else coordinates.moved(skipped, rows, columns, labels)
    return Tidied(cells, moved_skips, coordinates, sources)


def _as_units_by_periods(data: Matrix, order: Order, meaning: Meaning) -> tuple[tuple[Labels, Labels], Schema]:
    assert meaning.unit_names is not None
    kind = data.schema.variables.of_column(0)
    name = unused_name(identity(data.column_labels.values[0]), ("unit", "period"))
    columns = {"unit": Column("row"), "period": Column("column"), name: Column("value")}
    across = Order("columns", meaning.times, order.unit, order.by)
    schema = Schema("long", columns, across, variables=Variables.single(kind if kind.declared else Number()))
    return (meaning.unit_names, meaning.period_names), schema


def _as_records(
    data: Matrix, order: Order, meaning: Meaning, records: Integers
) -> tuple[tuple[Labels, Labels], Schema]:
    assert meaning.variable_names is not None
    members, periods = np.divmod(records, len(meaning.times))
    row_names = label_series(meaning.period_names).cast(pl.String).gather(periods)
    down, units = Order("rows", meaning.times[periods], order.unit, order.by), None
    if meaning.units is not None and meaning.unit_names is not None:
        row_names = label_series(meaning.unit_names).cast(pl.String).gather(members) + " " + row_names
        down = replace(down, groups=members, keys=tuple(meaning.units.unit_keys))
        units = Units((meaning.unit_names.name or "unit",), members[:, None], (meaning.unit_names,))

    # A variable keeps what was declared of the column that held it, and how that column wrote its numbers.
    names = meaning.variable_names
    own_kinds = data.schema.variables.by_column(data.shape[1])
    own_columns = [column for column in data.schema.columns.values() if column.is_fitted]
    sources = [0] * len(names) if meaning.sources is None else meaning.sources.tolist()
    kinds = [type(own_kinds[at])(declared=True) if own_kinds[at].declared else Number() for at in sources]
    columns = {
        name: Column("value", affixes=own_columns[at].affixes)
        for name, at in zip(names.values.tolist(), sources, strict=True)
    }
    schema = Schema("wide", columns, down, variables=Variables.along("columns", kinds, Number()), units=units)
    return (Labels(np.array(row_names.to_list(), object)), names), schema

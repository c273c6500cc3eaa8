"""Cells that a constant settles: a variable that never changes within a unit, or a series that never does at one phase.

A patient has one sex, and solar power is zero at every midnight. A model comes near such a value, and this gives it.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import polars as pl

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.settings import require
from rankfill.data.labels import Labels, identity
from rankfill.data.matrix import Matrix
from rankfill.methods.ordered import grid
from rankfill.methods.ordered.seasons import calendar_cycles, phase_count, phases_of

_CHANCE = 1e-3  # at most, that the values would agree as they do if they were independent
_MOST_CONFLICTS = 0.02  # as a share of those that independent values would have: a few slips of the pen


@dataclass(frozen=True, eq=False)
class Constants:
    """A cell's entry in `values` is that of its row's class and its column's class. Class −1 has none.

    `names` are those of the row classes. An entry that is not `exact` is the one fill of a unit that has no value.
    `step` is the spacing of the times where the classes are phases, and 0 where they are units.
    """

    row_classes: Integers
    column_classes: Integers
    names: Labels
    values: Floats
    has_value: Booleans
    exact: Booleans
    step: float = 0.0

    def at(self, rows: Integers, columns: Integers) -> tuple[Floats, Booleans, Booleans]:
        """For cells by position: the entries, which cells have one, and which of those are exact."""
        entries = np.append(self.row_classes, -1)[rows], np.append(self.column_classes, -1)[columns]
        has_class = (entries[0] >= 0) & (entries[1] >= 0)
        return self.values[entries], has_class & self.has_value[entries], has_class & self.exact[entries]

    def in_draw(self, draw: Floats, columns: Integers) -> Floats:
        """A table of all the rows, with the exact values. A unit that has none takes its first row's draw."""
        rows = np.arange(len(draw))
        settled, has_value, is_exact = self.at(rows[:, None], columns)
        _, first_rows, classes = np.unique(self.row_classes, return_index=True, return_inverse=True)
        return np.where(is_exact, settled, np.where(has_value, draw[first_rows[classes]], draw))

    def for_rows(self, positions: Integers) -> Self:
        return replace(self, row_classes=np.append(self.row_classes, -1)[positions])

    def nameless(self) -> Self:
        """For one row. It still says which columns are constant, and has no unit's value."""
        nothing = np.zeros((1, self.values.shape[1]), bool)
        return type(self)(np.full(1, -1), self.column_classes, Labels.range(1), 0.0 * nothing, nothing, nothing)

    def verify(self, shape: tuple[int, int]) -> None:
        require(self.values.shape == self.has_value.shape == self.exact.shape and self.values.size)
        require(len(self.values) == len(self.names) and self.step >= 0)
        for classes, length, count in zip(
            (self.row_classes, self.column_classes), shape, self.values.shape, strict=True
        ):
            require(classes.shape == (length,) and classes.min() >= -1 and classes.max() < count)


def find_constants(data: Matrix, earlier: tuple[Constants, ...] | None = None) -> tuple[Constants, ...]:
    """In the observed cells. For rows that are folded in, the `earlier` ones add what the fit found."""
    known = {bool(each.step): each for each in earlier or ()}
    found = [
        _within_units(data, known.get(False)) if earlier is None or False in known else None,
        _at_phases(data, known.get(True)),
    ]
    return tuple(each for each in found if each is not None)


def _tallies(
    data: Matrix, row_classes: Integers, column_classes: Integers, height: int
) -> tuple[Floats, Integers, Integers]:
    """By (row class, column class): one of its values, how many it has, and how many of those differ from that one."""
    shape = height, int(column_classes.max()) + 1
    classes = row_classes[data.rows], column_classes[data.columns]
    has_class = (classes[0] >= 0) & (classes[1] >= 0)
    entries, values = (classes[0] * shape[1] + classes[1])[has_class], data.values[has_class]
    examples = np.zeros(shape[0] * shape[1])
    examples[entries] = values
    counts = np.bincount(entries, minlength=len(examples))
    conflicts = np.bincount(entries[values != examples[entries]], minlength=len(examples))
    return examples.reshape(shape), counts.reshape(shape), conflicts.reshape(shape)


def _within_units(data: Matrix, earlier: Constants | None) -> Constants | None:
    units, order = data.schema.units, data.schema.order
    if units is None or units.axis != "rows" or units.members.max(initial=-1) < 0 or (order and order.axis != "rows"):
        return None
    values, counts, conflicts = _tallies(data, units.members, np.arange(data.shape[1]), len(units.names))
    if earlier is None:
        is_key = np.isin(list(map(identity, data.column_labels.values)), units.keys)
        is_constant = _agree_beyond_chance(data, np.maximum(counts - 1, 0).sum(axis=0), conflicts.sum(axis=0))
        is_constant = (is_constant | _are_recorded_once(counts, units.members)) & ~is_key
    else:
        is_constant = earlier.column_classes >= 0
    if not is_constant.any():
        return None
    classes = np.where(is_constant, np.cumsum(is_constant) - 1, -1)
    exact = ((counts > 0) & (conflicts == 0))[:, is_constant]
    found = Constants(units.members, classes, units.names, values[:, is_constant], exact, exact)
    return _with_earlier(found, earlier, counts[:, is_constant] == 0)


def _are_recorded_once(counts: Integers, members: Integers) -> Booleans:
    """By column: whether no unit has two values, as when sex is asked at the first visit, and not by chance."""
    sizes = np.bincount(members[members >= 0])
    expected_pairs = np.sum(sizes * (sizes - 1) / 2) * (counts.sum(axis=0) / sizes.sum()) ** 2
    return np.asarray((counts.max(axis=0) == 1) & (np.exp(-expected_pairs) < _CHANCE))


def _agree_beyond_chance(data: Matrix, repeats: Integers, conflicts: Integers) -> Booleans:
    """By column, from how often a unit has a further value, and how often that differs."""
    found = np.zeros(data.shape[1], bool)
    for column in np.flatnonzero((repeats > 0) & (conflicts <= _MOST_CONFLICTS * repeats)):
        shares = np.unique(data.values[data.columns == column], return_counts=True)[1]
        agreement = np.sum((shares / shares.sum()) ** 2)
        is_steady = conflicts[column] <= _MOST_CONFLICTS * repeats[column] * (1 - agreement)
        found[column] = is_steady and agreement ** repeats[column] < _CHANCE
    return found


def _at_phases(data: Matrix, earlier: Constants | None) -> Constants | None:
    """Of the calendar's shortest cycle."""
    order = data.schema.order
    if order is None or order.unit == "step" or order.has_own_times or not len(data):
        return None
    step = earlier.step if earlier else grid.step_of(grid.times_of(order))
    seasons = calendar_cycles(order.unit, step)
    if not seasons or (earlier is None and order.periods.max() < 2 * seasons[0]):
        return None

    phases, count = phases_of(order.times / step, seasons[0]), phase_count(seasons[0])
    if order.axis == "columns":
        row_classes, column_classes, names = np.arange(data.shape[0]), phases, data.row_labels
        series = np.repeat(row_classes[:, None], phases.max() + 1, axis=1)
    else:
        units = data.schema.units
        members = np.zeros(len(phases), int) if order.groups is None else order.groups
        unit_names = units.names.values if units and units.axis == "rows" else [""] * (members.max() + 1)
        row_classes, column_classes = members * count + phases, np.arange(data.shape[1])
        names = Labels(np.array([f"{identity(name)} {phase}" for name in unit_names for phase in range(count)], object))
        series = np.arange(len(names))[:, None] // count * data.shape[1] + column_classes

    values, counts, conflicts = _tallies(data, row_classes, column_classes, len(names))
    exact = (counts > 2) & (conflicts == 0)
    if exact.any():
        by_cell = series[row_classes[data.rows], column_classes[data.columns]]
        exact[exact] = _shares(by_cell, data.values, series[exact], values[exact]) ** counts[exact] < _CHANCE / count
    found = Constants(row_classes, column_classes, names, values, exact, exact, step)
    found = _with_earlier(found, earlier, conflicts == 0)
    return found if found.exact.any() else None


def _shares(series: Integers, values: Floats, asked_series: Integers, asked_values: Floats) -> Floats:
    """For each asked pair, the share of that series' values which equal that value."""
    tally = pl.DataFrame({"series": series, "value": values}).group_by("series", "value").len()
    tally = tally.with_columns(share=pl.col("len") / pl.sum("len").over("series"))
    asked = pl.DataFrame({"series": asked_series, "value": asked_values})
    return asked.join(tally, ["series", "value"], "left", maintain_order="left")["share"].to_numpy()


def _with_earlier(found: Constants, earlier: Constants | None, is_open: Booleans) -> Constants:
    """With the earlier fit's exact values, in the entries that the new cells leave open."""
    if earlier is None or earlier.values.shape[1] != found.values.shape[1]:
        return found
    known = earlier.names.search(found.names.values)
    taken = is_open & ~found.exact & earlier.exact[known] & (known >= 0)[:, None]
    exact = found.exact | taken
    return replace(found, values=np.where(taken, earlier.values[known], found.values), has_value=exact, exact=exact)


def with_shared_fills(constants: Constants, data: Matrix, fills: Floats, has_levels: Booleans) -> Constants:
    """A unit with no value gets one fill in all its rows: the mean of their `fills`, or the commonest level.

    `fills` and `has_levels` go by the constant columns.
    """
    counts = _tallies(data, constants.row_classes, constants.column_classes, len(constants.names))[1]
    values, is_shared = constants.values.copy(), (counts == 0) & ~constants.exact
    for column in np.flatnonzero(is_shared.any(axis=0)):
        rows = pl.DataFrame({"unit": constants.row_classes, "fill": fills[:, column]}).filter(pl.col("unit") >= 0)
        pooled = pl.col("fill").mode().min() if has_levels[column] else pl.col("fill").mean()
        by_unit = rows.group_by("unit").agg(pooled).sort("unit")["fill"].to_numpy()
        is_shared[:, column] &= np.isfinite(by_unit)
        values[is_shared[:, column], column] = by_unit[is_shared[:, column]]
    return replace(constants, values=values, has_value=constants.exact | is_shared)

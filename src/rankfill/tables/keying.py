"""A wide table's time and units, wherever they stand: in columns, in its index, or across its header."""

from contextlib import suppress
from dataclasses import dataclass, field, replace

import numpy as np
import polars as pl

from rankfill.common.arrays import Floats
from rankfill.data.labels import Labels, label_series
from rankfill.data.schema import CARRY, Order, listed
from rankfill.data.units import Units
from rankfill.errors import InputError
from rankfill.tables.declared import Declared, holds_numbers
from rankfill.tables.frames import is_pandas
from rankfill.tables.keys import aliases, completing_keys, repeated_id, units_at, units_in, with_variable_key
from rankfill.tables.ordering import FEWEST_PERIODS, Timing, asked_for, key_places, order_in_columns
from rankfill.tables.parts import Parts
from rankfill.tables.roles import names_variables
from rankfill.tables.table import Table
from rankfill.tables.times import date_parts, times_of

_LEADING = 8


@dataclass(frozen=True, eq=False)
class Keying:
    """`roles` has the columns that are times or keys, and so stay out of the matrix.

    `is_timed` says that the units have times, in their own columns or across the header.
    """

    timing: Timing | None = None
    units: Units | None = None
    roles: dict[int, str] = field(default_factory=dict)
    is_timed: bool = False

    @property
    def order(self) -> Order | None:
        return None if self.timing is None else self.timing.order


def keying_of(table: Table, names: list[str], declared: Declared, parts: Parts) -> Keying:
    """`table` has nulls at its gaps. A column that is known to hold values can be no time, and no key of a panel."""
    named = {*parts.kinds, *date_parts(table.header or [], range(len(names))).values()}
    free = [place for place in sorted(named) if not parts.holds_values(place)]
    periods = _periods_across(table, names, declared, parts)
    if periods:
        return _beside_periods(
            table, declared, parts, [place for place in free if place in parts.kinds and place not in periods]
        )

    # Any of the first columns may number the units.
    leading = [place for place in range(min(len(names), _LEADING)) if not parts.holds_values(place)]
    timing = order_in_columns(table, declared, sorted({*free, *leading}))
    if timing is None:
        return _without_times(table, declared, parts)
    roles = dict.fromkeys(timing.time_places, "time") | dict.fromkeys(timing.key_places, "group")
    if not timing.key_places:
        return Keying(timing, None, roles)
    units = units_at(table, timing.key_places)
    for place in aliases(table, [place for place in free if place not in roles], units):
        parts.carry(place, "it only names a key another way")
    return Keying(timing, units, roles, is_timed=True)


def _periods_across(table: Table, names: list[str], declared: Declared, parts: Parts) -> set[int]:
    """The places of the periods, where they stand beside columns of text or keys and nothing else."""
    by, _ = asked_for(declared)
    others = {place for place, kind in parts.kinds.items() if not holds_numbers(kind) or place in parts.keys}
    periods = [place for place in range(len(names)) if place not in others]
    if by not in (None, "columns") or not table.header or not others or len(periods) < FEWEST_PERIODS:
        return set()
    with suppress(InputError):
        header = pl.Series(names).gather(periods)
        if times_of(header.head(1), None) and times_of(header, None):
            return set(periods)
    return set()


def _beside_periods(table: Table, declared: Declared, parts: Parts, others: list[int]) -> Keying:
    """A matrix whose columns are periods has no room for other variables, so those that are complete are left out."""
    keys = key_places(table, declared) or []
    known = units_at(table, keys).members if keys else np.zeros(len(table), int)
    keys += completing_keys(table, [place for place in others if place not in keys], known) or []
    rest = [place for place in others if place not in keys and parts.kinds[place] != CARRY]
    if not any(map(table.has_gaps, rest)):
        for place in rest:
            parts.carry(place, "it stands beside periods")
    units = units_at(table, keys) if keys else None
    if units is not None and (len(units.names) < len(table) or units.members.min() < 0):
        return Keying()
    return Keying(None, units, dict.fromkeys(keys, "group"), is_timed=True)


def _without_times(table: Table, declared: Declared, parts: Parts) -> Keying:
    """Such a key stays what it is in the table, and also gives the rows their units."""
    is_fitted_key = declared.group is None and declared.like is not None
    if is_fitted_key and not set(asked_for(declared)[1] or ()) <= set(table.header or ()):
        return Keying()  # new rows need not say which unit they are of
    keys = key_places(table, declared)
    if keys is None:
        guessed = [place for place in parts.kinds if place not in parts.settled or parts.kinds[place] != CARRY]
        found = repeated_id(table, sorted(guessed))
        keys = [] if found is None else [found]
    return Keying(units=units_at(table, keys) if keys else None)


def settled_units(
    keying: Keying, table: Table, declared: Declared, order: Order | None, columns: Labels, dense: Floats | None
) -> Units | None:
    """Once the values are read: with the key that stacks variables, or with the keys in the levels of a header.

    `dense` is None where a usual column has levels, which stacked variables would leave out of the fit.
    """
    units, like = keying.units, None if declared.like is None else declared.like.units
    if units is None and order is not None and order.axis == "rows":
        units, dense = _in_header(table, columns), None if dense is None else dense.T
    elif not keying.is_timed:
        return units
    if units is None or order is None:
        return None

    asked = asked_for(declared)[1]
    if like is not None and like.keys == units.keys:
        return replace(units, variable_key=like.variable_key)
    if asked and units.axis == "rows":
        further = [*units.keys[len(asked) :], *(declared.schema.named("variable") if declared.schema else ())]
        return replace(units, variable_key=next((key for key in further if key in units.keys), None))
    return units if units.variable_key else with_variable_key(units, dense)


def _in_header(table: Table, columns: Labels) -> Units | None:
    """A pandas frame may have a level of its header for each key."""
    if not is_pandas(table.native) or table.native.columns.nlevels == 1:
        return None
    given = table.native.columns.names
    names = [str(name or f"level {number}") for number, name in enumerate(given)]
    levels = zip(*columns.values.tolist(), strict=True)
    cells = [label_series(np.fromiter(level, object)) for level in levels]
    units = units_in(dict(zip(names, cells, strict=True)), "columns")
    # Unstacking a frame leaves its former columns, the variables, as a level without a name.
    unnamed = [name for name, own in zip(names, given, strict=True) if own is None]
    is_named = any(map(names_variables, names))
    return replace(units, variable_key=unnamed[0]) if len(unnamed) == 1 and not is_named else units


def note_on_unused_periods(names: list[str], declared: Declared) -> list[str]:
    """Where most of a matrix's columns are named as periods, and the others keep it from being in order."""
    years = pl.Series(names, dtype=pl.String).str.contains(r"^\D{0,5}(1[789]|20)\d\d\b")
    if declared.order is not None or not FEWEST_PERIODS <= years.sum() > len(names) / 2:
        return []
    others = listed(pl.Series(names).filter(~years).to_list())
    if not others:
        return []
    return [
        f"The columns look like periods, but their order is not used, because of {others}. To use it, give those the "
        "kind 'carry' with --kind (kinds= in Python)."
    ]

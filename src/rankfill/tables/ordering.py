"""Which axis of a table is in order, and by what. Order never comes from mere position, unless the user says so."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import polars as pl

from rankfill.common.arrays import Floats, Integers
from rankfill.data.labels import Labels, identity, label_series
from rankfill.data.schema import Order
from rankfill.data.units import combined_codes
from rankfill.errors import InputError
from rankfill.tables.declared import Declared
from rankfill.tables.keys import MOST_REPEATED, completing_keys, panel_keys, units_at
from rankfill.tables.roles import names_time
from rankfill.tables.table import Table, find_column, option
from rankfill.tables.times import CLOCK, Times, date_parts, looks_like_dates, times_in_parts, times_of

AXES = ("rows", "columns")
FEWEST_PERIODS = 3


@dataclass(frozen=True, eq=False)
class Timing:
    """The order that a table's own columns give its rows, and the places of those columns."""

    order: Order
    time_places: list[int]
    key_places: list[int]
    times: Times | None


def asked_for(declared: Declared) -> tuple[Any, list[Any] | None]:
    """The user's order and keys, or else those of the fitted table that this one must be read as.

    The keys are None where nothing is said of them.
    """
    by, group, like = None if declared.order is True else declared.order, declared.group, declared.like
    if by is None and group is None and like is not None:
        by = False if like.order is None else like.order.axis if like.order.by is None else None
        if like.units is None:
            return by, list(like.order.keys) if like.order else []
        return by, list(like.units.keys) if like.units.axis == "rows" else []
    return by, None if group is None else [] if group is False else group if isinstance(group, list) else [group]


def key_places(table: Table, declared: Declared) -> list[int] | None:
    """Of the keys that were asked for."""
    names = asked_for(declared)[1]
    if names is None:
        return None
    return [find_column(identity(name), table.header, len(table.columns), "group") for name in names]


def order_in_columns(table: Table, declared: Declared, candidates: list[int]) -> Timing | None:
    """From the `candidates`, or the columns that were asked for."""
    by, _ = asked_for(declared)
    if by is False or (by in AXES and by not in (table.header or ())):
        keys = key_places(table, declared) if by == "rows" else None
        return _as_they_stand(table, keys) if keys else None

    keys = key_places(table, declared)
    candidates = [place for place in candidates if place not in (keys or ())]
    if by is not None:
        place = find_column(identity(by), table.header, len(table.columns), "order")
        return _timing(table, _with_further_parts(table, place, candidates), keys, candidates, is_declared=True)

    errors = []
    for place in _timely(table, candidates):
        try:
            return _timing(table, _with_further_parts(table, place, candidates), keys, candidates, is_declared=False)
        except InputError as error:
            errors.append((place, error))
    if errors and keys and declared.like is not None and declared.like.order is not None:
        raise errors[0][1]
    for place, reason in errors[:1]:
        if keys or looks_like_dates(table.columns[place]) or date_parts(table.header or [], candidates):
            table.notes.append(f"The rows are taken to have no order. {reason}")
    return None


def _as_they_stand(table: Table, keys: list[int]) -> Timing:
    groups = _unit_codes(table, keys)
    steps = pl.Series(groups).to_frame("unit").select(pl.int_range(pl.len()).over("unit")).to_series()
    order = Order("rows", steps.to_numpy().astype(float), "step", None, groups, _names(table, keys))
    return Timing(order, [], keys, None)


def _with_further_parts(table: Table, place: int, candidates: list[int]) -> list[int]:
    """A column of times, and the others that it takes: a year's month and day, or a date's clock."""
    parts = date_parts(table.header or [], sorted({place, *candidates}))
    if place in parts.values() and times_in_parts({part: table.columns[at] for part, at in parts.items()}):
        return list(parts.values())
    dates = table.columns[place]
    if looks_like_dates(dates) and not _is_clock(dates):
        return [place, *[other for other in candidates if other != place and _is_clock(table.columns[other])][:1]]
    return [place]


def _times_at(table: Table, places: list[int], is_declared: bool) -> Times:
    for place in places:
        if table.columns[place].has_nulls():
            row = table.columns[place].is_null().arg_true()[0]
            raise InputError(f"{table.where(row, place)} has no time. Give it one.")
    cells, name = table.columns[places[0]], _names(table, places)[0]
    parts = date_parts(table.header or [], places)
    if parts:
        times = times_in_parts({part: table.columns[place] for part, place in parts.items()})
    elif len(places) > 1:
        times = _date_and_clock(cells, table.columns[places[1]])
    else:
        times = times_of(cells, "time" if is_declared else name)
    if times is None:
        raise InputError(f"Column {name!r} holds no dates or numbers. Write dates as year-month-day.")
    return times


def _date_and_clock(dates: pl.Series, clocks: pl.Series) -> Times | None:
    days = dates.cast(pl.String).str.replace(" 00:00:00[.0]*$", "")
    times = times_of(days + " " + clocks.cast(pl.String), "time")
    if times is None:
        return None

    def spell(moments: pl.Series) -> list[pl.Series]:
        texts = times.spell(moments)[0].str.extract_groups(r"^(.*?) (\d+[:.]\d.*)$").struct.unnest()
        day = texts.to_series(0) if dates.dtype == pl.String else moments.dt.date().cast(dates.dtype)
        return [day, texts.to_series(1) if clocks.dtype == pl.String else moments.dt.time()]

    return replace(times, spell=spell)


def _timing(
    table: Table, places: list[int], keys: list[int] | None, candidates: list[int], is_declared: bool
) -> Timing:
    """With the `keys` that were asked for, and any that stacks variables; or else with those that the table shows."""
    times = _times_at(table, places, is_declared)
    others = [place for place in candidates if place not in places]
    if keys is None:
        keys = panel_keys(table, others, times.values) or []
    elif keys:
        periods = np.unique(times.values, return_inverse=True)[1]
        further = completing_keys(table, others, combined_codes(np.column_stack([_unit_codes(table, keys), periods])))
        keys = keys + further if further and len(further) == 1 else keys
    groups = _unit_codes(table, keys) if keys else None
    _require_distinct(times, groups)
    order = Order("rows", times.values, times.unit, _names(table, places)[0], groups, _names(table, keys))
    return Timing(order, places, keys, times)


def _names(table: Table, places: list[int]) -> tuple[str, ...]:
    return tuple(table.header[place] if table.header else str(place + 1) for place in places)


def _timely(table: Table, candidates: list[int]) -> list[int]:
    """Columns of dates first. Numbers named "time" are as likely a duration, unless they lead or repeat."""
    dates = [
        place
        for place in candidates
        if looks_like_dates(table.columns[place]) or (place < table.index and table.columns[place].dtype == pl.Duration)
    ]
    named = [
        place
        for place in candidates
        if table.header and names_time(table.header[place]) and place not in dates
        if place < 3 or table.header[place].lower() == "year" or 2 * table.columns[place].n_unique() <= len(table)
    ]
    return sorted(dates, key=lambda place: _is_clock(table.columns[place])) + named


def _is_clock(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype == pl.Time
    some = cells.head(50).drop_nulls()
    return len(some) > 0 and bool((some.str.contains(CLOCK) & some.str.contains(r":|\..*\.")).all())


def _unit_codes(table: Table, places: list[int]) -> Integers:
    """A number for each distinct combination of these columns' cells."""
    for place in places:
        cells = table.columns[place]
        if cells.has_nulls():
            raise InputError(f"{table.where(cells.is_null().arg_true()[0], place)} names no unit. Give it one.")
    return units_at(table, places).members


def _require_distinct(times: Times, groups: Integers | None) -> None:
    """Refuse repeated times, unless they are few."""
    moments: Floats = times.values
    order = np.lexsort((moments, np.zeros(len(moments)) if groups is None else groups))
    again = order[1:][(np.diff(moments[order]) == 0) & (groups is None or np.diff(groups[order]) == 0)]
    if len(again) > MOST_REPEATED * len(moments):
        repeated = f"The time {shown(times, times.moments[again[:1]])[0]} stands in more than one row"
        if groups is None:
            raise InputError(f"{repeated}. If rows are of several units, use {option('group')}.")
        raise InputError(
            f"{repeated} of one unit. Keep one or, if units have more keys, give all to {option('group')}."
        )


def shown(times: Times, moments: pl.Series) -> list[str]:
    """Some moments as a message quotes them, in the table's own spelling."""
    return [repr(" ".join(map(identity, parts))) for parts in zip(*times.spell(moments), strict=True)]


def times_in_labels(labels: Labels, name: str | None) -> Times | None:
    if labels.ranked:
        return Times(pl.Series(labels.ranked), lambda steps: [steps])
    if labels.positional or len(labels) < FEWEST_PERIODS:
        return None
    return times_of(label_series(labels, head=1), name) and times_of(label_series(labels), name)


def order_in_labels(declared: Declared, rows: Labels, columns: Labels, notes: list[str]) -> Order | None:
    """The order that the labels of one axis show, or that the user gave an axis."""
    by, _ = asked_for(declared)
    if by is False:
        return None
    sides = dict(zip(AXES, (rows, columns), strict=True))
    wanted = [axis for axis in AXES[::-1] if by is None or by == axis or identity(by) == sides[axis].name]
    if not wanted:
        raise InputError(f"{option('order')} must be 'rows', 'columns', a column of times, or False; got {by!r}.")
    for axis in wanted:
        labels = sides[axis]
        try:
            times = times_in_labels(labels, labels.name if by is None or by in AXES else "time")
            if times:
                _require_distinct(times, None)
                return Order(axis, times.values, times.unit, labels.name or "")
        except InputError as error:
            if by is not None and by not in AXES:
                raise
            if by is None:
                notes.append(f"The {axis} are taken to have no order. {error}")
        if by is not None:
            return Order(axis, np.arange(len(labels), dtype=float))
    return None

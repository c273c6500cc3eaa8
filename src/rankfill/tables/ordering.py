"""Which axis of a table is in order, and by what. Order never comes from mere position, unless the user says so."""

from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from rankfill.common.arrays import Floats, Integers
from rankfill.data.labels import Labels, identity, label_series
from rankfill.data.schema import Declared, Order
from rankfill.errors import InputError
from rankfill.tables.roles import ID_NAME, names_time, plays
from rankfill.tables.table import Table, find_column, option
from rankfill.tables.times import CLOCK, Times, looks_like_dates, times_of

AXES = ("rows", "columns")
_FEWEST_PERIODS = 3
_LEAST_FILLED = 0.2  # of a panel's units by periods
_DAY, _HOUR = 86_400, 3_600


def asked_for(declared: Declared) -> tuple[Any, Any]:
    """The user's order and group, or else those of the fitted table that this one must be read as."""
    if declared.order is not None or declared.group is not None or declared.like is None:
        return None if declared.order is True else declared.order, declared.group
    order = declared.like.order
    return (False, None) if order is None else (order.axis if order.by is None else None, order.group)


def panel_keys(table: Table, candidates: list[int]) -> tuple[int, int] | None:
    """The places of a unit and a time that both repeat, while no pair of them does."""
    header, repeating = table.header or [], {}
    for place in candidates if header else ():
        cells = table.columns[place]
        if not (cells.has_nulls() or cells.dtype.is_nested()) and 1 < (count := cells.n_unique()) <= len(cells) / 2:
            repeating[place] = count
    times = [place for place in repeating if names_time(header[place]) or looks_like_dates(table.columns[place])]
    for time in times:
        for unit in (place for place in repeating if place not in times):
            cells, name = table.columns[unit], header[unit]
            text = not cells.dtype.is_numeric() and cells.head(50).cast(pl.String).str.contains(r"\p{L}").any()
            named = ID_NAME.fullmatch(name) or plays(name, "row")
            grid = (text or named) and len(table) >= _LEAST_FILLED * repeating[unit] * repeating[time]
            if grid and pl.DataFrame({"unit": cells, "time": table.columns[time]}).n_unique() == len(table):
                return unit, time
    return None


def order_in_columns(table: Table, declared: Declared, candidates: list[int]) -> tuple[Order | None, dict[int, str]]:
    """The order that a wide table's own columns give its rows, and the roles of those columns."""
    by, group = asked_for(declared)
    header, width = table.header, len(table.columns)
    groups: Integers | None
    unit = None if group is None else find_column(identity(group), header, width, "group")
    if by is False or (by in AXES and by not in (header or ())):
        if unit is None or by != "rows":
            return None, {}
        groups = _codes(table, unit)
        steps = pl.Series(groups).to_frame("unit").select(pl.int_range(pl.len()).over("unit")).to_series()
        return Order("rows", steps.to_numpy().astype(float), "step", None, groups, str(group)), {unit: "group"}

    if by is not None:
        places = [find_column(identity(by), header, width, "order")]
    elif keys := panel_keys(table, candidates if unit is None else [unit, *_timely(table, candidates)]):
        unit, places = keys[0], [keys[1]]
    else:
        places = _timely(table, candidates)[:1]
    if not places:
        if unit is not None:
            raise InputError(f"{option('group')} needs a column of times. Name it with {option('order')}.")
        return None, {}
    cells, name = table.columns[places[0]], header[places[0]] if header else str(places[0] + 1)
    clocks = [place for place in candidates if place != places[0] and _is_clock(table.columns[place])]
    if clocks and looks_like_dates(cells) and not _is_clock(cells):
        places.append(clocks[0])
        cells = (
            cells.cast(pl.String).str.replace(" 00:00:00[.0]*$", "") + " " + table.columns[clocks[0]].cast(pl.String)
        )
    groups = None if unit is None else _codes(table, unit)
    try:
        if cells.has_nulls():
            raise InputError(f"{table.where(cells.is_null().arg_true()[0], places[0])} has no time. Give it one.")
        if (times := times_of(cells, "time" if by is not None else name)) is None:
            raise InputError(f"Column {name!r} holds no dates or numbers. Write dates as year-month-day.")
        found = Order("rows", _distinct(times, groups, cells), times[1], name, groups)
    except InputError as error:
        if by is not None or group is not None:
            raise
        if looks_like_dates(table.columns[places[0]]):
            table.notes.append(f"The rows are taken to have no order. {error}")
        return None, {}
    if unit is None:
        return found, dict.fromkeys(places, "time")
    return replace(found, group=header[unit] if header else str(unit + 1)), dict.fromkeys(places, "time") | {
        unit: "group"
    }


def _timely(table: Table, candidates: list[int]) -> list[int]:
    """Columns of dates first. Numbers named "time" are as likely a duration, unless they lead or are sorted."""
    dates = [place for place in candidates if looks_like_dates(table.columns[place])]
    named = [
        place
        for place in candidates
        if table.header and names_time(table.header[place]) and (place < 3 or table.header[place].lower() == "year")
    ]
    return sorted(dates, key=lambda place: _is_clock(table.columns[place])) + named


def _is_clock(cells: pl.Series) -> bool:
    if cells.dtype != pl.String:
        return cells.dtype == pl.Time
    some = cells.head(50).drop_nulls()
    return len(some) > 0 and bool((some.str.contains(CLOCK) & some.str.contains(r":|\..*\.")).all())


def _codes(table: Table, place: int) -> Integers:
    if (cells := table.columns[place]).has_nulls():
        raise InputError(f"{table.where(cells.is_null().arg_true()[0], place)} names no unit. Give it one.")
    return cells.rank("dense").to_numpy().astype(np.int64) - 1


def _distinct(times: Times, groups: Integers | None, shown: pl.Series) -> Floats:
    """Refuse a repeated time, but for the small hour that a clock shows twice when daylight saving ends."""
    moments, unit = times
    order = np.lexsort((moments, np.zeros(len(moments)) if groups is None else groups))
    again = order[1:][(np.diff(moments[order]) == 0) & (groups is None or np.diff(groups[order]) == 0)]
    hourly = unit == "second" and len(np.unique(moments % _DAY)) > 2
    if len(again) and not (hourly and np.all(moments[again] % _DAY < 4 * _HOUR) and len(again) < 0.05 * len(moments)):
        raise InputError(
            f"The time {identity(shown[int(again[0])])!r} stands in more than one row"
            + (
                " of one unit. Keep one."
                if groups is not None
                else f". If rows are of several units, use {option('group')}."
            )
        )
    return moments


def order_in_labels(declared: Declared, rows: Labels, columns: Labels, notes: list[str]) -> Order | None:
    """The order that the labels of one axis show, or that the user gave an axis."""
    by, group = asked_for(declared)
    if group is not None:
        raise InputError(f"{option('group')} goes with a wide table that has a column of units and one of times.")
    if by is False:
        return None
    sides = dict(zip(AXES, (rows, columns), strict=True))
    wanted = [axis for axis in AXES[::-1] if by is None or by == axis or identity(by) == sides[axis].name]
    if not wanted:
        raise InputError(f"{option('order')} must be 'rows', 'columns', a column of times, or False; got {by!r}.")
    for axis in wanted:
        labels, times = sides[axis], None
        try:
            if labels.ranked:
                times = np.array(labels.ranked, float), "step"
            elif not labels.positional and len(labels) >= _FEWEST_PERIODS:
                name = labels.name if by is None or by in AXES else "time"
                times = times_of(label_series(labels, head=1), name) and times_of(label_series(labels), name)
            if times:
                return Order(axis, _distinct(times, None, label_series(labels)), times[1], labels.name or "")
        except InputError as error:
            if by is not None and by not in AXES:
                raise
            notes += [f"The {axis} are taken to have no order. {error}"] * (by is None)
        if by is not None:
            return Order(axis, np.arange(len(labels), dtype=float))
    return None

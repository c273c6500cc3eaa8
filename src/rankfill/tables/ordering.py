"""Which axis of a table is in order, and by what. Order never comes from mere position, unless the user says so."""

from typing import Any

import numpy as np
import polars as pl

from rankfill.common.arrays import Floats, Integers
from rankfill.data.labels import Labels, identity, label_series
from rankfill.data.schema import Order
from rankfill.errors import InputError
from rankfill.tables.declared import Declared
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
        count = 0 if cells.has_nulls() or cells.dtype.is_nested() else cells.n_unique()
        if 1 < count <= len(cells) / 2:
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
    group_names = [] if group is None else group if isinstance(group, list) else [group]
    units = [find_column(identity(name), table.header, len(table.columns), "group") for name in group_names]
    if by is False or (by in AXES and by not in (table.header or ())):
        return _as_they_stand(table, units) if units and by == "rows" else (None, {})

    if by is not None:
        times = [find_column(identity(by), table.header, len(table.columns), "order")]
    else:
        timely = [place for place in _timely(table, candidates) if place not in units]
        pair = panel_keys(table, [*units, *timely] if units else candidates) if len(units) < 2 else None
        units, times = ([pair[0]], [pair[1]]) if pair else (units, timely[:1])
    if not times:
        if units:
            raise InputError(f"{option('group')} needs a column of times. Name it with {option('order')}.")
        return None, {}

    dates = table.columns[times[0]]
    if looks_like_dates(dates) and not _is_clock(dates):
        times += [place for place in candidates if place != times[0] and _is_clock(table.columns[place])][:1]
    try:
        order = _by_times(table, times, units, is_declared=by is not None)
    except InputError as error:
        if by is not None or group is not None:
            raise
        if looks_like_dates(dates):
            table.notes.append(f"The rows are taken to have no order. {error}")
        return None, {}
    return order, dict.fromkeys(times, "time") | dict.fromkeys(units, "group")


def _as_they_stand(table: Table, units: list[int]) -> tuple[Order, dict[int, str]]:
    groups = _unit_codes(table, units)
    steps = pl.Series(groups).to_frame("unit").select(pl.int_range(pl.len()).over("unit")).to_series()
    order = Order("rows", steps.to_numpy().astype(float), "step", None, groups, _names(table, units))
    return order, dict.fromkeys(units, "group")


def _by_times(table: Table, times: list[int], units: list[int], is_declared: bool) -> Order:
    """`times` are the places of a column of times, or of a date and a clock."""
    cells = table.columns[times[0]]
    name = _names(table, times)[0]
    if len(times) > 1:
        days = cells.cast(pl.String).str.replace(" 00:00:00[.0]*$", "")
        cells = days + " " + table.columns[times[1]].cast(pl.String)
    if cells.has_nulls():
        raise InputError(f"{table.where(cells.is_null().arg_true()[0], times[0])} has no time. Give it one.")
    parsed = times_of(cells, "time" if is_declared else name)
    if parsed is None:
        raise InputError(f"Column {name!r} holds no dates or numbers. Write dates as year-month-day.")
    groups = _unit_codes(table, units) if units else None
    return Order("rows", _distinct(parsed, groups, cells), parsed[1], name, groups, _names(table, units))


def _names(table: Table, places: list[int]) -> tuple[str, ...]:
    return tuple(table.header[place] if table.header else str(place + 1) for place in places)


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


def _unit_codes(table: Table, places: list[int]) -> Integers:
    """A number for each distinct combination of these columns' cells."""
    codes: Integers = np.zeros(len(table), np.int64)
    for place in places:
        cells = table.columns[place]
        if cells.has_nulls():
            raise InputError(f"{table.where(cells.is_null().arg_true()[0], place)} names no unit. Give it one.")
        combined = codes * (len(table) + 1) + cells.rank("dense").to_numpy()
        codes = np.unique(combined, return_inverse=True)[1]
    return codes


def _distinct(times: Times, groups: Integers | None, shown: pl.Series) -> Floats:
    """Refuse a repeated time, but for the small hour that a clock shows twice when daylight saving ends."""
    moments, unit = times
    order = np.lexsort((moments, np.zeros(len(moments)) if groups is None else groups))
    again = order[1:][(np.diff(moments[order]) == 0) & (groups is None or np.diff(groups[order]) == 0)]
    hourly = unit == "second" and len(np.unique(moments % _DAY)) > 2
    if len(again) and not (hourly and np.all(moments[again] % _DAY < 4 * _HOUR) and len(again) < 0.05 * len(moments)):
        repeated = f"The time {identity(shown[int(again[0])])!r} stands in more than one row"
        if groups is None:
            raise InputError(f"{repeated}. If rows are of several units, use {option('group')}.")
        raise InputError(
            f"{repeated} of one unit. Keep one or, if units have more keys, give all to {option('group')}."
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
            if by is None:
                notes.append(f"The {axis} are taken to have no order. {error}")
        if by is not None:
            return Order(axis, np.arange(len(labels), dtype=float))
    return None

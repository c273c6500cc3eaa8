"""Times that have no row: naming them, and adding rows for them."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from rankfill import limits
from rankfill.common.arrays import Integers
from rankfill.common.words import plural
from rankfill.errors import InputError, LimitError
from rankfill.tables.declared import Declared
from rankfill.tables.frames import is_pandas, table_of
from rankfill.tables.ordering import Timing, order_in_columns, shown
from rankfill.tables.table import Table, option
from rankfill.tables.times import Times, is_year

ABSENT = "no row for"
_MOST_NAMED = 3
# pandas' names for a spacing, as polars' own. "b" is a day from Monday to Friday.
_SPACINGS = {
    "s": "s", "min": "m", "h": "h", "d": "d", "b": "d", "w": "w",
    "m": "mo", "ms": "mo", "me": "mo", "mo": "mo", "q": "q", "qs": "q", "qe": "q", "y": "y", "ys": "y", "ye": "y",
}  # fmt: skip
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800, "mo": 2.6e6, "q": 7.8e6, "y": 3.1e7}


def note_on_absent(times: Times, groups: Integers | None) -> list[str]:
    """For evenly spaced times of which some are absent, within a unit's own span."""
    groups = np.zeros(len(times.values), int) if groups is None else groups
    rows = np.lexsort((times.values, groups))
    spacings = np.where(np.diff(groups[rows]) == 0, np.diff(times.values[rows]), 0)
    if not spacings.any():
        return []
    step = spacings[spacings > 0].min()
    strides = spacings / step
    if not np.allclose(strides, np.round(strides)) or np.mean(np.round(strides[strides > 0]) == 1) < 0.5:
        return []
    before = rows[:-1][strides > 1.5]
    if not len(before):
        return []

    moments = times.moments[before[:_MOST_NAMED]]
    unit = {"month": "mo", "second": "s"}.get(times.unit)
    if unit == "s" and step % _SECONDS["d"] == 0:
        step, unit = step / _SECONDS["d"], "d"
    absent = moments + step if unit is None else moments.dt.offset_by(f"{max(round(step), 1)}{unit}")
    absent = absent.dt.month_end() if unit == "mo" and times.at_month_ends else absent
    count = int(np.sum(np.maximum(np.round(strides) - 1, 0)))
    return [
        f"There is {ABSENT} {plural(count, 'time')}, such as {', '.join(shown(times, absent))}. To add them, give "
        f"their spacing with {option('frequency')}."
    ]


def with_absent_rows(table: Table, declared: Declared, frequency: Any) -> Table:
    """With an empty row for each time that a unit lacks, between its first and its last."""
    if table.native is None:
        table.drop_blank_rows()
    keyed = table_of(table.native, with_index=True) if is_pandas(table.native) else table
    notes: list[str] = []
    timing = order_in_columns(replace(keyed, notes=notes), declared, list(range(len(keyed.columns))))
    if timing is None or timing.times is None:
        remedy = f"Name their column with {option('order')}, and write dates as year-month-day."
        raise InputError(
            f"{option('frequency')} needs times down the rows, and not across. {' '.join(notes) or remedy}"
        )
    return _with_rows(table, keyed, timing, *_absent(timing, frequency, len(table.columns)))


def with_every_period(table: Table, declared: Declared) -> Table:
    """For a file with a record for each value: with an empty one wherever a unit lacks a time that others have."""
    timing = order_in_columns(replace(table, notes=[]), declared, list(range(len(table.columns))))
    if timing is None or timing.times is None:
        return table
    extended = _with_rows(table, table, timing, *_absent(timing, None, len(table.columns)))
    added = len(extended) - len(table)
    note = f"No value is blank, so records are added where a unit lacks a period: {added:,}."
    return replace(extended, notes=[*table.notes, note]) if added else table


def _with_rows(table: Table, keyed: Table, timing: Timing, sources: Integers, moments: pl.Series) -> Table:
    """`keyed` is the table with any index among its columns. Each new row comes after its row in `sources`."""
    if not len(sources):
        return table
    assert timing.times is not None

    # Each new row follows its unit's row before it in time, or precedes it in a table that has the newest first.
    is_rising = np.mean(np.sign(np.diff(timing.order.times))) >= 0
    places = np.r_[np.arange(len(table)), sources + (0.5 if is_rising else -0.5)]
    sequence = np.lexsort((np.arange(len(places)) * (1 if is_rising else -1), places))
    copied = np.r_[np.arange(len(table)), sources][sequence]
    is_new = sequence >= len(table)
    spelled = dict(zip(timing.time_places, timing.times.spell(moments[sequence[is_new] - len(table)]), strict=True))
    keys = [place for place in range(len(keyed.columns)) if _names_unit(keyed.columns[place], timing, place)]
    if is_pandas(table.native):
        return table_of(_pandas_rows(table.native, keyed.index, copied, is_new, keys, spelled))

    def extended(place: int, cells: pl.Series) -> pl.Series:
        cells = cells.gather(pl.Series(copied).scatter(np.flatnonzero(is_new & (place not in keys)), None))
        return cells.scatter(np.flatnonzero(is_new), spelled[place].cast(cells.dtype)) if place in spelled else cells

    given = None if table.given is None else pl.DataFrame([extended(*each) for each in enumerate(table.given)])
    if table.native is not None:
        return table_of(given)
    columns = [extended(*each) for each in enumerate(table.columns)]
    return replace(table, columns=columns, given=given, row_numbers=table.row_numbers.gather(copied))


def _names_unit(cells: pl.Series, timing: Timing, place: int) -> bool:
    """A key, or text that is the same throughout each unit."""
    if place in timing.key_places or cells.dtype != pl.String or cells.cast(pl.Float64, strict=False).count():
        return place in timing.key_places
    groups = timing.order.groups if timing.order.groups is not None else np.zeros(len(cells), int)
    return bool(pl.DataFrame({"unit": groups, "cell": cells}).n_unique() == groups.max() + 1)


def _absent(timing: Timing, frequency: Any, width: int) -> tuple[Integers, pl.Series]:
    """The absent moments in their order, each with its unit's last row before it.

    Without a `frequency`, they are those that other units have.
    """
    times = timing.times
    assert times is not None
    groups = timing.order.groups if timing.order.groups is not None else np.zeros(len(times.values), int)
    present = pl.DataFrame({"unit": groups, "moment": times.moments}).with_row_index("source")
    spans = present.group_by("unit").agg(first=pl.min("moment"), last=pl.max("moment"))
    if frequency is None:
        even = spans.join(present.select("moment").unique(), how="cross")
        even = even.filter(pl.col("moment").is_between("first", "last")).select("unit", "moment")
    else:
        even = _even_times(spans, times, frequency, width)
    if 2 * len(present.join(even, ["unit", "moment"], "semi")) < len(present):
        raise InputError(
            f"Most of the table's times do not fall on the spacing {frequency!r}. Give {option('frequency')} a finer "
            "one, or round the times first."
        )
    absent = even.join(present, ["unit", "moment"], "anti").sort("moment")
    absent = absent.join_asof(present.sort("moment"), on="moment", by="unit", check_sortedness=False)
    return absent["source"].to_numpy().astype(np.int64), absent["moment"]


def _even_times(spans: pl.DataFrame, times: Times, frequency: Any, width: int) -> pl.DataFrame:
    """Each unit's moments at this spacing. Bare numbers, such as years, go by its count alone."""
    spelled = re.fullmatch(r"([0-9]*)([a-z]*)(-[a-z]{3})?", str(frequency).lower())
    count, alias = (int(spelled[1] or 1), spelled[2]) if spelled else (0, "")
    is_known = alias in _SPACINGS and str(frequency).lstrip("0123456789") not in ("m", "ms")
    if times.unit == "step":
        are_years = _SPACINGS.get(alias) == "y" and is_year(times.values.min()) and is_year(times.values.max())
        if not count or (alias and not are_years):
            raise InputError(
                f"The times are bare numbers, so {option('frequency')} takes their spacing as a whole number, such as "
                f"1; got {frequency!r}."
            )
    elif not (count and is_known):
        raise InputError(
            f"{option('frequency')} takes a spacing such as 15min, h, D, B, W, MS, QS or YS; got {frequency!r}."
        )
    lengths = spans["last"] - spans["first"]
    lengths = lengths if times.unit == "step" else lengths.dt.total_seconds() / _SECONDS[_SPACINGS[alias]]
    if float(lengths.sum()) / count * width > limits.DENSE_OUTPUT_CELLS:
        raise LimitError(
            f"The spacing {frequency!r} would make more than {limits.DENSE_OUTPUT_CELLS:,} cells. Give a wider one."
        )

    if times.unit == "step":
        steps = pl.int_ranges(((pl.col("last") - pl.col("first")) / count).floor().cast(pl.Int64) + 1)
        even = spans.with_columns(step=steps).explode("step")
        return even.select("unit", moment=(pl.col("first") + count * pl.col("step")).cast(times.moments.dtype))
    even = spans.select("unit", moment=pl.datetime_ranges("first", "last", f"{count}{_SPACINGS[alias]}"))
    even = even.explode("moment").cast({"moment": times.moments.dtype})
    if times.at_month_ends and _SPACINGS[alias] in ("mo", "q", "y"):
        return even.with_columns(pl.col("moment").dt.month_end())
    return even.filter(pl.col("moment").dt.is_business_day()) if alias == "b" else even


def _pandas_rows(
    native: Any, levels: int, copied: Integers, is_new: Any, keys: list[int], spelled: dict[int, pl.Series]
) -> Any:
    """Places count the first `levels` of the index too."""
    import pandas

    def extended(place: int, cells: Any) -> Any:
        cells = pandas.Series(cells.array)
        if place not in spelled:
            return cells.reindex(np.where(is_new & (place not in keys), -1, copied)).reset_index(drop=True)
        cells = cells.iloc[copied].reset_index(drop=True)
        items = spelled[place].to_list()
        if cells.dtype == "category":
            cells = cells.cat.add_categories(sorted(set(items) - set(cells.cat.categories)))
        cells[is_new] = pandas.Series(items, dtype=object).astype(cells.dtype).array
        return cells

    frame = pandas.concat([extended(levels + at, cells) for at, (_, cells) in enumerate(native.items())], axis=1)
    frame = frame.set_axis(native.columns, axis=1)
    if not any(place < levels for place in (*keys, *spelled)):
        return frame
    index = [extended(level, native.index.get_level_values(level)) for level in range(levels)]
    return frame.set_index(index).rename_axis(native.index.names)

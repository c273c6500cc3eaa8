"""Labels as times: dates in their usual spellings, durations, years, quarters and months."""

import datetime
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from rankfill.common.arrays import Floats
from rankfill.errors import InputError
from rankfill.tables.roles import names_time

_DATES: tuple[str, ...] = (
    "%Y-%m-%d",
    "%Y/%m/%d",
    "%Y.%m.%d",
    "%d.%m.%Y",
    "%d %b %Y",
    "%d-%b-%Y",
    "%b %d, %Y",
    "%d %B %Y",
    "%B %d, %Y",
)
_DATES += ("%d%b%Y",)
_EITHER_WAY = (("%d/%m/%Y", "%m/%d/%Y"), ("%d-%m-%Y", "%m-%d-%Y"))
_CLOCKS = ("", " %H:%M", " %H:%M:%S%.f", " %H:%M:%S%.f%#z", " %H:%M%#z", " %I:%M %p", " %I:%M:%S %p", " %H.%M.%S")
_MONTHS = ("%Y-%m", "%Y/%m", "%YM%m", "%b %Y", "%B %Y", "%b-%Y", "%Y %b")
_DATE_LIKE = re.compile(
    r"\d\d[A-Za-z]{3}\d{4}|\d{1,4}[-/. M]\w{1,9}([-/. ]\d{2,4}([ T].*)?)?|[A-Za-z]{3,9}[ -](\d\d?, )?\d{4}"
)
CLOCK = r"^\d\d?[:.]\d\d([:.]\d\d)?( [AP]M)?$"
_YEAR = r"^(?:[XYxy]|YR|FY ?|[Yy]ear[ _]?)?(\d{4})(?:\.0| \[YR\d{4}\])?$"
_QUARTERS = r"^(?<year>\d{4})[- ]?Q(?<quarter>[1-4])$", r"^Q(?<quarter>[1-4])[- /](?<year>\d{4})$"
_WEEK = r"^(?<year>\d{4})-?W(?<week>\d\d)$"
_SCHOOL_YEAR = r"^(?<year>\d{4})[-/](?:\d\d)?(?<next>\d\d)$"
_SPAN = r"^(\d{4}-\d\d-\d\d)/\d{4}-\d\d-\d\d$"  # as pandas spells a week
_FIRST_YEAR, _LAST_YEAR = 1750, 2100
_FIRST_EPOCH, _LAST_EPOCH = 6e8, 4e9  # seconds since 1970, from 1989 on
_EPOCH = datetime.datetime(1970, 1, 1)

_PARTS = {"quarter": "%q", "month": "%-m", "week": "%-V", "day": "%-d", "hour": "%-H", "minute": "%-M", "second": "%-S"}
# The columns that a date may be split over, from the year down.
_SPLITS = (("year", "month", "day", "hour", "minute", "second"), ("year", "quarter"), ("year", "week"))


class AmbiguousDatesError(InputError):
    """Dates that may have the day or the month first."""


@dataclass(frozen=True, eq=False)
class Times:
    """`moments` are datetimes, or else bare numbers. `spell` writes others as these were, in as many columns."""

    moments: pl.Series
    spell: Callable[[pl.Series], list[pl.Series]]

    @cached_property
    def _days(self) -> pl.Series | None:
        """Without their zone, if all are midnights: a day is a day, also when the clocks change."""
        wall = self.moments.dt.replace_time_zone(None)
        return wall if (wall.dt.time() == datetime.time()).all() else None

    @cached_property
    def at_month_ends(self) -> bool:
        return self._days is not None and bool((self._days == self._days.dt.month_end()).all())

    @cached_property
    def unit(self) -> str:
        """One of "step", "second" and "month". Months are uneven in seconds, so monthly dates are counted in months."""
        if self.moments.dtype.is_numeric():
            return "step"
        is_monthly = self._days is not None and (self._days.dt.day().n_unique() == 1 or self.at_month_ends)
        return "month" if is_monthly else "second"

    @cached_property
    def values(self) -> Floats:
        return self.counted_in(self.unit)

    def counted_in(self, unit: str) -> Floats:
        if unit == "step":
            return self.moments.to_numpy().astype(float)
        moments = self.moments if self._days is None else self._days
        if unit == "month":
            return np.asarray((12 * moments.dt.year() + moments.dt.month()).to_numpy(), float)
        return np.asarray(moments.dt.epoch("us").to_numpy() / 1e6)


def is_year(number: float) -> bool:
    return _FIRST_YEAR <= number <= _LAST_YEAR


def looks_like_dates(cells: pl.Series) -> bool:
    if cells.dtype in (pl.Date, pl.Datetime, pl.Time):
        return True
    sample = cells.head(200).drop_nulls()
    if cells.dtype != pl.String or not sample.cast(pl.Float64, strict=False).has_nulls():
        return False
    try:
        return sample.str.contains(CLOCK).all() or bool(_parsed(sample))
    except AmbiguousDatesError:
        return True


def times_of(labels: pl.Series, name: str | None) -> Times | None:
    """Bare numbers are times under a name that says so, or where they are years under no name at all."""
    dtype = labels.dtype
    if not len(labels) or labels.has_nulls():
        return None
    if isinstance(dtype, pl.Enum):
        return Times(labels.to_physical(), lambda steps: [dtype.categories.gather(steps.cast(pl.UInt32)).cast(dtype)])
    if dtype in (pl.Date, pl.Datetime):
        return Times(labels.cast(pl.Datetime("us")) if dtype == pl.Date else labels, lambda each: [each.cast(dtype)])
    if dtype == pl.Time:
        return Times(_since_epoch(labels.cast(pl.Duration("us"))), lambda moments: [moments.dt.time()])
    if dtype == pl.Duration:
        return Times(_since_epoch(labels), lambda moments: [(moments - _EPOCH).cast(dtype)])
    if dtype == pl.String:
        return _in_text(labels, name)
    times = _numbers_as_times(labels.cast(pl.Float64), name) if dtype.is_numeric() else None
    return times and replace(times, spell=lambda moments: [times.spell(moments)[0].cast(dtype)])


def _since_epoch(durations: pl.Series) -> pl.Series:
    return durations.dt.total_microseconds().cast(pl.Datetime("us"))


def _in_text(labels: pl.Series, name: str | None) -> Times | None:
    pattern = "#"
    if re.match(_YEAR, labels[0]) and not labels.str.extract(_YEAR).has_nulls():
        pattern = re.sub(r"\d{4}", "#", labels[0])
        labels = labels.str.extract(_YEAR)
    if labels.head(1).cast(pl.Float64, strict=False).has_nulls():
        return _parsed(labels)
    times = _numbers_as_times(labels.cast(pl.Float64, strict=False), name)
    if times is None:
        return None

    def spell(moments: pl.Series) -> list[pl.Series]:
        numbers = times.spell(moments)[0].cast(pl.String).str.strip_suffix(".0")
        return [pl.Series([pattern.replace("#", number) for number in numbers], dtype=pl.String)]

    return replace(times, spell=spell)


def _numbers_as_times(numbers: pl.Series, name: str | None) -> Times | None:
    values = numbers.to_numpy()
    if not np.isfinite(values).all():
        return None
    steps = Times(numbers, lambda moments: [moments])
    whole = bool(np.all(values % 1 == 0))
    if not names_time(name):
        return steps if not name and whole and is_year(values.min()) and is_year(values.max()) else None
    for digits, form in ((100, "%Y%m"), (10_000, "%Y%m%d")):
        if whole and is_year(values.min() // digits) and is_year(values.max() // digits):
            dates = numbers.cast(pl.Int64).cast(pl.String).str.to_datetime(form, strict=False)
            if not dates.has_nulls():
                return Times(dates, _formatter(form))
    for scale, unit in ((1, "s"), (1000, "ms")):
        if whole and _FIRST_EPOCH <= values.min() / scale <= values.max() / scale <= _LAST_EPOCH:
            return _from_epoch(numbers, unit)
    return steps


def _from_epoch(numbers: pl.Series, unit: Any) -> Times:
    return Times(pl.from_epoch(numbers.cast(pl.Int64), unit), lambda moments: [moments.dt.epoch(unit)])


def _formatter(*forms: str) -> Callable[[pl.Series], list[pl.Series]]:
    return lambda moments: [moments.dt.strftime(form) for form in forms]


def _parsed(text: pl.Series) -> Times | None:
    times = _in_quarters_or_weeks(text) or _in_school_years(text)
    if times:
        return times
    joint = "T" if re.match(r"\d{4}-\d\d-\d\dT", text[0]) else " "
    text = text.str.replace(_SPAN, "${1}").str.replace(r"^(\d{4}-\d\d-\d\d)T", "${1} ")
    if not _DATE_LIKE.fullmatch(text[0]):
        return None

    for ways in (*((date,) for date in (*_DATES, *_MONTHS)), *_EITHER_WAY):
        readings = [times for times in (_spelled_as(text, date, joint) for date in ways) if times]
        if not readings:
            continue
        orderings = {np.argsort(times.values, kind="stable").tobytes() for times in readings}
        if len(orderings) > 1:
            raise AmbiguousDatesError(
                f"Dates such as {text[0]!r} may have the day or the month first. Write them as year-month-day."
            )
        return min(readings, key=lambda times: len(np.unique(np.diff(np.unique(times.values)))))
    return None


def _in_quarters_or_weeks(text: pl.Series) -> Times | None:
    pattern = next((each for each in (*_QUARTERS, _WEEK) if text.head(1).str.contains(each).all()), None)
    times = pattern and times_in_parts(text.str.extract_groups(pattern).struct.unnest().to_dict())
    if not times:
        return None
    year, rest = ("%G", "%V") if pattern == _WEEK else ("%Y", "%q")
    return replace(times, spell=_formatter(re.sub(r"\d\d?", rest, re.sub(r"\d{4}", year, text[0]))))


def _in_school_years(text: pl.Series) -> Times | None:
    """Such as 1970-71. One alone could be a month."""
    if not text.head(1).str.contains(_SCHOOL_YEAR).all() or text.n_unique() < 2:
        return None
    years, following = text.str.extract_groups(_SCHOOL_YEAR).struct.unnest().cast(pl.Int64)
    if not ((years + 1) % 100 == following).all(ignore_nulls=False):
        return None
    joint, digits = text[0][4], len(text[0]) - 5

    def spell(others: pl.Series) -> list[pl.Series]:
        others = others.cast(pl.Int64)
        return [others.cast(pl.String) + joint + (others + 1).cast(pl.String).str.tail(digits)]

    return Times(years, spell)


def _spelled_as(text: pl.Series, date: str, joint: str) -> Times | None:
    """Exports often leave out the clock at midnight, or the century, so each label may have its own form."""
    dates = [date.replace("%Y", "%y"), date] if date.endswith("%Y") and date not in _MONTHS else [date]
    moments = pl.Series([None], dtype=pl.Datetime("us")).new_from_index(0, len(text))
    for form in (each + clock for clock in (_CLOCKS if date not in _MONTHS else ("",)) for each in dates):
        if not text.filter(moments.is_null()).head(50).str.to_datetime(form, strict=False).count():
            continue
        parsed = text.str.to_datetime(form, time_unit="us", strict=False).dt.replace_time_zone(None)
        moments = moments.fill_null(parsed)
        if not moments.has_nulls():
            written = form.replace("%#z", "Z").replace("%Y-%m-%d ", f"%Y-%m-%d{joint}")
            return Times(moments, _formatter(written)) if moments.dt.year().is_between(1000, 2300).all() else None
    return None


def date_parts(header: list[str], candidates: Sequence[int]) -> dict[str, int]:
    """The places of the columns that a date is split over, from the year down. A year alone is no split."""
    places = {header[place].lower(): place for place in reversed(candidates)} if header else {}
    for split in _SPLITS:
        count = next((count for count, part in enumerate(split) if part not in places), len(split))
        if count > 1:
            return {part: places[part] for part in split[:count]}
    return {}


def times_in_parts(parts: dict[str, pl.Series]) -> Times | None:
    """From the columns of `date_parts`. A month may be named, and weeks are those of ISO 8601."""
    numbers = {part: cells.cast(pl.String).cast(pl.Float64, strict=False) for part, cells in parts.items()}
    forms = _PARTS | {"year": "%G" if "week" in parts else "%Y"}
    if "quarter" in parts:
        numbers["month"] = 3 * parts["quarter"].cast(pl.String).str.strip_prefix("Q").cast(pl.Float64, strict=False) - 2
        forms["quarter"] = "Q%q" if numbers.pop("quarter").has_nulls() else "%q"
    elif "month" in parts and numbers["month"].has_nulls():
        names = parts["month"].cast(pl.String)
        numbers["month"] = (names.str.head(3) + " 2000").str.to_date("%b %Y", strict=False).dt.month()
        forms["month"] = "%B" if (names.str.len_chars() > 3).any() else "%b"

    # The clock is added as a duration, since some loggers count their hours from 1 to 24.
    whole = pl.DataFrame(numbers).cast(pl.Int64, strict=False)
    clock = pl.duration(**{f"{part}s": part for part in ("hour", "minute", "second") if part in parts})  # type: ignore[arg-type]
    if "week" in parts:
        days = pl.format("{}-{}-1", "year", "week").str.to_datetime("%G-%V-%u", strict=False)
    else:
        day = pl.col("day") if "day" in parts else pl.lit(1)
        days = pl.format("{}-{}-{}", "year", "month", day).str.to_datetime("%Y-%m-%d", strict=False)
    moments = whole.select(days + clock).to_series()

    def spell(others: pl.Series) -> list[pl.Series]:
        return [others.dt.strftime(forms[part]).cast(cells.dtype) for part, cells in parts.items()]

    return None if moments.has_nulls() or not len(moments) else Times(moments, spell)

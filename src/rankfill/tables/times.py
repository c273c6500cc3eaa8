"""Labels as times: dates in their usual spellings, years, quarters and months."""

import datetime
import re

import numpy as np
import polars as pl

from rankfill.common.arrays import Floats
from rankfill.errors import InputError
from rankfill.tables.roles import names_time

Times = tuple[Floats, str]  # and their unit: "second", "month" or "step"

_DATES = ("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d %b %Y", "%d-%b-%Y", "%b %d, %Y", "%d %B %Y", "%B %d, %Y")
_EITHER_WAY = (("%d/%m/%Y", "%m/%d/%Y"), ("%d-%m-%Y", "%m-%d-%Y"), ("%d/%m/%y", "%m/%d/%y"))
_CLOCKS = ("", " %H:%M", " %H:%M:%S%.f", " %H:%M:%S%.f%#z", " %H:%M%#z", " %I:%M %p", " %I:%M:%S %p", " %H.%M.%S")
_MONTHS = ("%Y-%m", "%Y/%m", "%YM%m", "%b %Y", "%B %Y", "%b-%Y")
_DATE_LIKE = re.compile(r"\d{1,4}[-/. M]\w{1,9}([-/. ]\d{2,4}([ T].*)?)?|[A-Za-z]{3,9}[ -](\d\d?, )?\d{4}")
CLOCK = r"^\d\d?[:.]\d\d([:.]\d\d)?( [AP]M)?$"
_YEAR = r"^(?:[XYxy]|YR|[Yy]ear[ _]?)?(\d{4})(?:\.0| \[YR\d{4}\])?$"
_QUARTER = r"^(\d{4})[- ]?Q([1-4])$"
_FIRST_YEAR, _LAST_YEAR = 1750, 2100


class AmbiguousDatesError(InputError):
    """Dates that may have the day or the month first."""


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
    if not len(labels) or labels.has_nulls():
        return None
    if labels.dtype == pl.Enum:
        return labels.to_physical().to_numpy().astype(float), "step"
    if labels.dtype in (pl.Date, pl.Datetime):
        return _calendar(labels.cast(pl.Datetime("us")) if labels.dtype == pl.Date else labels)
    if labels.dtype == pl.Time:
        return labels.to_physical().to_numpy() / 1e9, "second"
    if labels.dtype == pl.String:
        if re.match(_YEAR, labels[0]):
            years = labels.str.extract(_YEAR)
            if not years.has_nulls():
                labels = years
        if labels.head(1).cast(pl.Float64, strict=False).has_nulls():
            return _parsed(labels)
        labels = labels.cast(pl.Float64, strict=False)
    if not labels.dtype.is_numeric():
        return None
    return _numbers_as_times(labels.cast(pl.Float64).to_numpy(), name)


def _numbers_as_times(numbers: Floats, name: str | None) -> Times | None:
    if not np.isfinite(numbers).all():
        return None
    whole = bool(np.all(numbers % 1 == 0))
    if not names_time(name):
        return (numbers, "step") if not name and whole and is_year(numbers.min()) and is_year(numbers.max()) else None
    for digits, spelled in ((100, "%Y%m"), (10_000, "%Y%m%d")):
        if whole and is_year(numbers.min() // digits) and is_year(numbers.max() // digits):
            dates = pl.Series(numbers).cast(pl.Int64).cast(pl.String).str.to_datetime(spelled, strict=False)
            if not dates.has_nulls():
                return _calendar(dates)
    return numbers, "step"


def _calendar(moments: pl.Series) -> Times:
    """Months are uneven in seconds, so monthly dates are counted in months."""
    wall = moments.dt.replace_time_zone(None)
    if (wall.dt.time() == datetime.time()).all():
        moments = wall  # a day is a day, also when the clocks change
        days = wall.dt.day()
        if days.n_unique() == 1 or (days == wall.dt.month_end().dt.day()).all():
            return (12 * wall.dt.year() + wall.dt.month()).to_numpy().astype(float), "month"
    return moments.dt.epoch("us").to_numpy() / 1e6, "second"


def _parsed(text: pl.Series) -> Times | None:
    if re.match(_QUARTER, text[0]):
        year, quarter = (text.str.extract(_QUARTER, group).cast(pl.Float64) for group in (1, 2))
        return None if year.has_nulls() else ((12 * year + 3 * quarter).to_numpy(), "month")
    if not _DATE_LIKE.fullmatch(text[0]):
        return None
    text = text.str.replace(r"^(\d{4}-\d\d-\d\d)T", "${1} ")

    def spelled(date: str) -> Times | None:
        """Exports often leave out the clock at midnight, so each label may have its own."""
        moments = pl.Series([None], dtype=pl.Datetime("us")).new_from_index(0, len(text))
        for clock in _CLOCKS if date not in _MONTHS else ("",):
            if not text.filter(moments.is_null()).head(50).str.to_datetime(date + clock, strict=False).count():
                continue
            parsed = text.str.to_datetime(date + clock, time_unit="us", strict=False).dt.replace_time_zone(None)
            moments = moments.fill_null(parsed)
            if not moments.has_nulls():
                return _calendar(moments) if moments.dt.year().is_between(1000, 2300).all() else None
        return None

    for ways in (*((date,) for date in (*_DATES, *_MONTHS)), *_EITHER_WAY):
        readings = [times for times in map(spelled, ways) if times]
        if not readings:
            continue
        orderings = {np.argsort(times[0], kind="stable").tobytes() for times in readings}
        if len(orderings) > 1:
            raise AmbiguousDatesError(
                f"Dates such as {text[0]!r} may have the day or the month first. Write them as year-month-day."
            )
        return min(readings, key=_count_distinct_steps)
    return None


def _count_distinct_steps(times: Times) -> int:
    return len(np.unique(np.diff(np.unique(times[0]))))

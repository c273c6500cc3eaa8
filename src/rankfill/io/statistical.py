"""The files of SPSS, Stata and SAS, through pyreadstat. Their codes are the data, and labels only name them."""

import datetime
import re
from io import BytesIO
from typing import Any

import polars as pl

from rankfill.data.labels import identity
from rankfill.errors import InputError
from rankfill.io.source import decoding, require_size
from rankfill.tables.frames import polars_table
from rankfill.tables.table import Table

_FORMATS = {
    rb"\$FL[23]": ("SPSS", "read_sav"),
    rb"<stata_dta>|[\x66-\x73][\x00-\x02]\x01\x00": ("Stata", "read_dta"),
    rb"\x00{12}\xc2\xea\x81\x60": ("SAS", "read_sas7bdat"),
    rb"HEADER RECORD\*{7}LIB": ("SAS transport", "read_xport"),
}
# A time is a number, and its display format says what it counts. The first pattern that fits holds.
_UNITS = {
    "SPSS": {
        "moments": "DATETIME|YMDHMS",
        "dates in seconds": "[AEJS]?DATE|QYR|MOYR|WKYR",
        "durations": "[DM]?TIME",
    },
    "Stata": {
        "milliseconds": "%-?t[cC]",
        "days": "%-?t?d",
        "weeks": "%-?tw",
        "months": "%-?tm",
        "quarters": "%-?tq",
        "half-years": "%-?th",
    },
    "SAS": {
        "moments": "DATETIME|DATEAMPM|DT|MDYAMPM|NLDATM|[BE]8601D[NTXZ]|IS8601D[TZ]",
        "days": "DATE|DDMMYY|MMDDYY|MMYY|MONYY|YYM|YYQ|YEAR|JULIAN|WEEKDAT|WORDDAT|NLDATE|([BE]|IS)8601DA",
        "durations": "TIME|TOD|HHMM|HOUR|MMSS|([BE]|IS)8601TM",
    },
}
_MONTHS = {"months": 1, "quarters": 3, "half-years": 6}
_MICROSECONDS = {"milliseconds": 1e3, "days": 86_400e6}  # and otherwise a second's


def read_statistical(raw: bytes, encoding: str | None) -> Table | None:
    """None for a file of another format."""
    name, reader = next((entry for start, entry in _FORMATS.items() if re.match(start, raw)), (None, ""))
    if name is None:
        return None
    try:
        import pyreadstat
    except ImportError:
        raise InputError(f"Reading {name} files needs pyreadstat. Install it with: pip install pyreadstat") from None
    # SPSS keeps its codes for a gap as ordinary values, which a column that is carried must not lose.
    options = {"disable_datetime_conversion": True} | ({"user_missing": True} if name == "SPSS" else {})
    with decoding(f"{name} file"):
        read = getattr(pyreadstat, reader)
        _, facts = read(BytesIO(raw), encoding=encoding, metadataonly=True, output_format="dict")
        require_size(8 * (facts.number_rows or 0) * facts.number_columns)
        frame, facts = read(BytesIO(raw), encoding=encoding, output_format="polars", **options)
        singles = [column for column, stored in facts.readstat_variable_types.items() if stored == "float"]
        frame = frame.cast(dict.fromkeys(singles, pl.Float32))
        columns = [
            _as_times(cells, name.split()[0], facts.original_variable_types.get(cells.name))
            for cells in frame.fill_nan(None)
        ]
    if frame.is_empty():
        raise InputError("There are no rows of data.")

    levels: dict[int, Any] = {}
    codes = {}
    named = {}
    missing = {}
    for place, cells in enumerate(columns):
        labels = facts.variable_value_labels.get(cells.name, {})
        ranges = facts.missing_ranges.get(cells.name, ())
        if not (labels or ranges) or cells.dtype.is_temporal():
            continue
        used = sorted(cells.drop_nulls().unique())
        absent = [code for code in used if any(each["lo"] <= code <= each["hi"] for each in ranges)]
        missing[place] = tuple(map(identity, absent))
        named[place] = {str(label).strip(): code for code, label in labels.items()}
        answers = [code for code in used if code not in absent]
        if not answers or not all(code in labels for code in answers):
            continue  # a scale with words at its ends alone stays a number

        shown = [str(labels.get(code, identity(code))).strip() for code in used]
        if all(shown) and len(set(shown)) == len(used) and cells.dtype.is_numeric():
            codes[place] = dict(zip(shown, used, strict=True))
            columns[place] = cells.replace_strict(used, shown, default=None)
            levels[place] = [label for label, code in codes[place].items() if code in answers]
        else:
            levels[place] = answers
    notes = [f"A{'n' if name == 'SPSS' else ''} {name} table."]
    return polars_table(pl.DataFrame(columns), levels=levels, codes=codes, labels=named, missing=missing, notes=notes)


def _as_times(cells: pl.Series, package: str, display: str | None) -> pl.Series:
    """Dates, moments or durations where the display format says so, and otherwise the cells as they are."""
    unit = next((unit for unit, pattern in _UNITS[package].items() if re.match(pattern, display or "")), None)
    if unit is None or not (cells.dtype.is_numeric() or cells.dtype == pl.Null):
        return cells
    counts = pl.lit(cells.cast(pl.Float64))
    if unit in _MONTHS:
        months = counts.cast(pl.Int64) * _MONTHS[unit]
        times = pl.date(1960 + months // 12, months % 12 + 1, 1)
    elif unit == "weeks":  # each year has 52, from 1 January
        times = pl.date(1960 + counts.cast(pl.Int64) // 52, 1, 1) + pl.duration(weeks=counts.cast(pl.Int64) % 52)
    else:
        times = (counts * _MICROSECONDS.get(unit, 1e6)).round().cast(pl.Int64).cast(pl.Duration("us"))
        if unit != "durations":
            times = datetime.datetime(*((1582, 10, 14) if package == "SPSS" else (1960, 1, 1))) + times
    converted = pl.select(times.alias(cells.name)).to_series()

    if unit == "durations":
        is_clock = cells.drop_nulls().is_between(0, 86_400, "left").all()
        return (converted.dt.total_nanoseconds()).cast(pl.Time) if is_clock else converted
    is_date = converted.dtype == pl.Datetime and unit in ("days", "dates in seconds")
    return converted.dt.date() if is_date and (converted.dt.time() == datetime.time()).all() else converted

"""A user's frame or array as a Table, so that it is read as a file would be."""

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from rankfill.data.labels import Labels, identity, is_missing
from rankfill.errors import InputError
from rankfill.tables.roles import unused_name
from rankfill.tables.table import Stack, Table

_WEEKDAYS = ("MON", "TUE", "WED", "THU", "FRI", "SAT", "SUN")
_NUMPY_UNITS = {"Y": "Y", "A": "Y", "M": "M", "D": "D", "h": "h", "min": "m", "s": "s"}


def is_arrow_dictionary(dtype: Any) -> bool:
    """Whether a pandas type is Arrow's form of a categorical."""
    return hasattr(getattr(dtype, "pyarrow_dtype", None), "ordered")


def as_frame(data: Any) -> nw.DataFrame[Any] | None:
    """A pandas frame as it is and any other as polars; None for what is no frame."""
    if is_pandas(data) and not data.columns.is_unique:
        Labels.of(data.columns, "the header")
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise InputError("This frame is lazy. Load it first, with collect() or compute().")
    if not isinstance(frame, nw.DataFrame):
        return None
    return frame if frame.implementation.is_pandas() else nw.from_native(frame.to_polars(), eager_only=True)


def is_pandas(data: Any) -> bool:
    return bool(nw.dependencies.is_pandas_dataframe(data))


def index_labels(index: Any) -> Labels:
    """A pandas index as labels."""
    if index.name is None and index.dtype.kind == "i" and np.array_equal(index, np.arange(len(index))):
        return replace(Labels.range(len(index)), indexed=True)
    labels = Labels.of(index, None if index.name is None else str(index.name))
    return replace(labels, ranked=tuple(index.codes.tolist())) if getattr(index, "ordered", False) else labels


def index_of(table: Table) -> Labels | None:
    """The rows of a frame whose index repeats, as it does after `concat`, go by position."""
    if not is_pandas(table.native):
        return None
    index = table.native.index
    are_labels = index.is_unique and (index.nlevels > 1 or not index.hasnans)
    return index_labels(index) if are_labels else Labels.range(len(index))


def index_columns(native: Any) -> list[pl.Series]:
    """A pandas index as columns, each under its level's name, or under none."""
    levels = (native.index.get_level_values(level) for level in range(native.index.nlevels))
    return [_from_pandas(level.to_series()).alias("" if level.name is None else str(level.name)) for level in levels]


def column_labels_of(table: Table, names: list[str], places: list[int]) -> Labels:
    if is_pandas(table.native):
        labels = table.native.columns[np.array(places, int) - table.index]
        # Years beside a column of text are integers again without it.
        return index_labels(labels.infer_objects() if labels.nlevels == 1 else labels)
    if not table.header:
        return Labels.of(places) if table.native is not None and len(places) < len(names) else Labels.range(len(places))
    return Labels(np.array(names, object)[places])


def _has_keys(index: Any) -> bool:
    """Whether a pandas index says more than which row is which: it has levels, holds durations, or has ids that repeat.

    Bare numbers that repeat are only what joining frames left behind.
    """
    repeats_ids = not index.is_unique and (index.name is not None or index.dtype.kind == "M")
    return bool(index.nlevels > 1 or index.dtype.kind == "m" or repeats_ids)


def table_of(native: Any, with_index: bool = False) -> Table:
    """Of a pandas or polars frame, or of an array of floats. A pandas index that has keys stands first."""
    if isinstance(native, np.ndarray):
        return Table.numbered(_stack(native), None, native=native)
    if not is_pandas(native):
        return polars_table(native, native=native)

    header = list(map(identity, native.columns))
    native = native.copy()
    columns = index_columns(native) if with_index or _has_keys(native.index) else []
    for number, level in enumerate(columns):
        name = level.name or ("" if len(columns) == 1 else f"__index_level_{number}__")
        header.insert(number, unused_name(name, header))
    index = len(columns)
    if not index and all(dtype == np.float64 for dtype in set(native.dtypes)):
        return Table.numbered(_stack(native.to_numpy(np.float64)), header, native=native)

    levels = {}
    ordered = set()
    for place, (_, series) in enumerate(native.items(), index):
        if is_arrow_dictionary(series.dtype):
            series = series.array.__arrow_array__().to_pandas()
        if series.dtype != "category":
            columns.append(_from_pandas(series))
            continue
        listed = _from_pandas(series.cat.categories.to_series())
        codes = series.cat.codes.to_numpy()
        if series.cat.ordered and listed.dtype == pl.String and listed.is_unique().all() and not listed.has_nulls():
            listed = listed.cast(pl.Enum(listed))
        columns.append(listed.gather(pl.Series(codes).set(pl.Series(codes < 0), None)))
        levels[place] = listed.to_list()
        if series.cat.ordered:
            ordered.add(place)
    return Table.numbered(columns, header, levels=levels, ordered=ordered, native=native, index=index)


def polars_table(frame: pl.DataFrame, **more: Any) -> Table:
    levels = {
        place: dtype.categories.to_list() if isinstance(dtype, pl.Enum) else []
        for place, dtype in enumerate(frame.dtypes)
        if dtype in (pl.Enum, pl.Categorical)
    }
    levels |= more.pop("levels", {})
    return Table.numbered(list(map(plain_column, frame)), frame.columns, levels=levels, given=frame, **more)


def plain_column(cells: pl.Series) -> pl.Series:
    """In a type that the interpreter knows."""
    if cells.dtype in (pl.String, pl.Categorical):
        return pl.Series(_trimmed(cells.cast(pl.String)))
    if isinstance(cells.dtype, pl.BaseExtension):
        return _period_text(cells) if cells.dtype.ext_name() == "pandas.period" else cells.ext.storage()
    return cells


def _period_text(cells: pl.Series) -> pl.Series:
    """pandas saves a period as its count of periods since 1970."""
    assert isinstance(cells.dtype, pl.BaseExtension)
    unit, _, anchor = json.loads(cells.dtype.ext_metadata() or "{}")["freq"].lstrip("0123456789").partition("-")
    counts = cells.ext.storage()
    if unit == "Q":
        return (1970 + counts // 4).cast(pl.String) + "Q" + (counts % 4 + 1).cast(pl.String)
    if unit == "W":  # named by its first day; week 1 starts on the anchor's morrow, from 29 December 1969 on
        return (7 * counts - 10 + (_WEEKDAYS.index(anchor) + 1) % 7).cast(pl.Date).cast(pl.String)
    if unit not in _NUMPY_UNITS:
        return counts.cast(pl.String)
    moments = counts.fill_null(0).to_numpy().astype(f"datetime64[{_NUMPY_UNITS[unit]}]")
    spelled = np.datetime_as_string(moments, "m" if unit == "h" else None)
    return pl.Series(cells.name, spelled).zip_with(counts.is_not_null(), counts.cast(pl.String))


def _trimmed(text: Any) -> Any:
    return text.str.strip_chars().replace("", None)


def _stack(dense: Any) -> Stack:
    return Stack(pl.Series(dense.ravel("F"), nan_to_null=True), dense.shape[1])


def _moments(series: Any) -> pl.Series:
    zone = series.dt.tz
    in_utc = series if zone is None else series.dt.tz_convert(None)
    moments = pl.Series(in_utc.to_numpy("datetime64[ns]" if series.dt.unit == "ns" else "datetime64[us]"))
    if zone is None:
        return moments
    moments = moments.dt.replace_time_zone("UTC")
    with suppress(pl.exceptions.PolarsError):  # a zone with no name, such as a fixed offset, stays in UTC
        return moments.dt.convert_time_zone(str(zone))
    return moments


def _from_pandas(series: Any) -> pl.Series:
    """polars' own conversion takes neither objects of mixed types nor pandas' own, such as periods."""
    from pandas.api.types import infer_dtype

    dtype = series.dtype
    if hasattr(dtype, "pyarrow_dtype"):
        return plain_column(pl.Series(series.array.__arrow_array__()))
    if dtype.kind == "m":
        return pl.Series(series.to_numpy("timedelta64[us]"))
    gaps = pl.Series(series.isna().to_numpy())
    if dtype.kind in "iufb":
        values = series.to_numpy(dtype.numpy_dtype, na_value=0) if hasattr(dtype, "numpy_dtype") else series.to_numpy()
        return pl.Series(values).set(gaps, None)
    if dtype.kind == "M" and hasattr(series.dt, "tz"):
        return _moments(series)

    items = series.to_numpy(object, na_value=None).tolist()
    inferred = infer_dtype(series, skipna=True)
    if inferred in ("boolean", "date", "time", "floating", "mixed-integer-float", "decimal"):
        return pl.Series(items, strict=False)
    if inferred != "string":
        items = [None if is_missing(item) else identity(item) for item in items]
    return pl.Series(_trimmed(pl.Series(items, dtype=pl.String)))

"""A completed matrix in the type and layout that its table came in. What the user gave is copied, never rewritten."""

from typing import TYPE_CHECKING, Any

import narwhals as nw
import numpy as np
import polars as pl

from rankfill.common.arrays import Array, Booleans, Floats
from rankfill.data.labels import Labels, identity, label_series
from rankfill.data.schema import Column
from rankfill.kinds.kind import Kind
from rankfill.tables.frames import is_pandas
from rankfill.tables.long import FILLED
from rankfill.tables.roles import ROLES, unused_name
from rankfill.tables.spelling import COMMAS, with_points
from rankfill.tables.table import Table

if TYPE_CHECKING:
    from rankfill.tables.observations import Observations


def rebuild(data: "Observations", dense: Floats) -> Any:
    """`dense` has the observed cells too, and NaN where a cell stays empty."""
    native, layout = data.native, data.schema.layout
    gaps = np.ones(dense.shape, bool)
    gaps[data.rows, data.columns] = False
    if layout == "long":
        return _long_frame(data, dense, gaps & ~np.isnan(dense))
    if layout == "sparse":
        from scipy import sparse

        cells = np.nonzero(~np.isnan(dense))  # by cell, because converting a dense array would drop its zeros
        return type(native)(sparse.coo_array((dense[cells], cells), shape=dense.shape))
    if layout in ("array", "coded"):
        if data.table is not None:
            dense = wide_frame(data, dense, gaps, 0).cast(pl.Float64).to_numpy()
        return np.ma.MaskedArray(dense, mask=np.isnan(dense)) if isinstance(native, np.ma.MaskedArray) else dense
    return _pandas_frame(data, dense, gaps) if is_pandas(native) else wide_frame(data, dense, gaps, 0)


def in_library_of(data: "Observations | None", frame: pl.DataFrame) -> Any:
    """A pandas frame for those who gave one, and otherwise a polars frame."""
    if data is None or not is_pandas(data.native):
        return frame
    import pandas

    return pandas.DataFrame({series.name: series.to_numpy() for series in frame})


def output_names(data: "Observations") -> list[str]:
    """The names of a wide table's columns. A file without a header numbers its values from 0."""
    if data.table is None:
        return [identity(name) for name in data.column_labels.values]
    if data.table.header:
        return list(map(identity, data.schema.columns))
    numbers = iter(range(data.shape[1]))
    roles = (column.role for column in data.schema.columns.values())
    return [str(next(numbers)) if role == "value" else f"text {at + 1}" for at, role in enumerate(roles)]


def wide_frame(data: "Observations", dense: Floats, gaps: Booleans, start: int) -> pl.DataFrame:
    """The table's rows from `start` on, as many as `dense` has."""
    table, names = data.table, output_names(data)
    columns = list(data.schema.columns.values()) if table is not None else [Column("value")] * len(names)
    places = [place for place, column in enumerate(columns) if column.role == "value"]
    frame = pl.from_numpy(np.asfortranarray(dense), [names[place] for place in places], orient="row").fill_nan(None)
    if table is None:
        return frame

    def as_given(place: int) -> pl.Series:
        cells = table.columns[place] if table.given is None else table.given.to_series(place)
        return cells.slice(start, len(dense)).alias(names[place])

    others = [as_given(place) for place, column in enumerate(columns) if column.role != "value"]
    dtypes = table.dtypes
    has_gaps = np.bincount(data.columns, minlength=len(places)) < len(table)
    for position, (place, kind) in enumerate(zip(places, data.schema.variables.by_column(len(places)), strict=True)):
        if not (kind.levels or columns[place].affixes) and dtypes[place] in (pl.String, pl.Float64):
            continue  # plain numbers, which the frame has already
        cells = as_given(place)
        if cells.dtype == pl.String and kind.levels and all(type(level) is int for level in kind.levels):
            cells = cells.cast(pl.Int64, strict=False)
        if has_gaps[position]:
            cells = _with_fills(table, columns[place], kind, cells, dense[:, position], pl.Series(gaps[:, position]))
        others.append(cells.alias(names[place]))
    return frame.with_columns(others).select(names) if others else frame


def _with_fills(
    table: Table, column: Column, kind: Kind, given: pl.Series, values: Floats, gaps: pl.Series
) -> pl.Series:
    numbers = pl.Series(values, nan_to_null=True)
    if kind.levels:
        levels = pl.Series(kind.levels, strict=False)
        if given.dtype == pl.Null or (given.dtype.is_numeric() and levels.dtype == pl.String and not given.count()):
            given = given.cast(levels.dtype)
        typed = levels.cast(given.dtype, strict=False)
        if typed.has_nulls():  # the fitted table had levels that this one's type lacks
            given = given.cast(pl.String)
            typed = levels.cast(pl.String)
        return typed.gather(numbers.cast(pl.UInt32)).zip_with(gaps, given)
    if column.affixes:
        fills = column.affixes[0] + numbers.cast(pl.String).str.strip_suffix(".0") + column.affixes[1]
        return fills.zip_with(gaps, with_points(given, ",") if COMMAS in table.notes else given)
    return numbers.cast(given.dtype) if given.dtype.is_float() else numbers


def _pandas_frame(data: "Observations", dense: Floats, gaps: Booleans) -> Any:
    import pandas

    native, table = data.native, data.table
    assert table is not None
    columns = list(data.schema.columns.values())
    places = [place for place, column in enumerate(columns) if column.role == "value"]
    dtypes = native.dtypes.tolist()
    has_gaps = np.count_nonzero(gaps, axis=0) > 0

    # Columns of plain floats go back as one block, which keeps a very wide frame quick.
    floats: list[int] = []
    typed = {}
    for position, (place, kind) in enumerate(zip(places, data.schema.variables.by_column(len(places)), strict=True)):
        column, dtype, values = columns[place], dtypes[place], dense[:, position]
        if dtype == np.float64 and not kind.levels:
            floats.append(position)
        elif not has_gaps[position]:
            continue
        elif kind.levels:
            typed[place] = _pandas_levels(native.iloc[:, place], kind, values, gaps[:, position])
        elif column.affixes:
            text = _with_fills(table, column, kind, table.columns[place], values, pl.Series(gaps[:, position]))
            typed[place] = pandas.Series(text.to_list(), dtype=dtype)
        else:
            typed[place] = pandas.Series(values, dtype=_float_type(dtype))

    block = pandas.DataFrame(dense[:, floats], columns=np.take(places, floats).astype(int))
    rest = np.setdiff1d(np.arange(len(columns)), [*block.columns, *typed])
    untouched = native.iloc[:, rest].set_axis(rest, axis=1).reset_index(drop=True)
    frame = pandas.concat([block, untouched, *(part.rename(place) for place, part in typed.items())], axis=1)
    return frame.sort_index(axis=1).set_axis(native.columns, axis=1).set_axis(native.index)


def _float_type(dtype: Any) -> Any:
    """The pandas type that holds a column's fills: its own, or the nullable float for a nullable integer."""
    if dtype.kind == "f":
        return dtype
    return "Float64" if not isinstance(dtype, np.dtype) and dtype.kind in "iu" else None


def _pandas_levels(given: Any, kind: Kind, codes: Floats, gaps: Booleans) -> Any:
    import pandas

    dtype, categorical = given.dtype, given.dtype == "category"
    own = {identity(level): level for level in (dtype.categories if categorical else given.dropna().unique())}
    levels = np.fromiter([*(own.get(identity(level), level) for level in kind.levels), None], object)
    items = np.where(gaps, levels[np.nan_to_num(codes, nan=-1).astype(int)], given.to_numpy(object))
    if categorical:
        new = [level for level in pandas.unique(items[gaps]) if level is not None and identity(level) not in own]
        dtype = given.cat.add_categories(new).dtype
    elif not given.count() or (isinstance(dtype, np.dtype) and dtype.kind in "iub" and np.isnan(codes).any()):
        return pandas.Series(items.tolist())
    return pandas.Series(items, dtype=object).astype(dtype)


def long_names(data: "Observations") -> list[Any]:
    """The names of a long output's row, column, value and mark."""
    names = list(data.schema.columns) if data.is_long else list(ROLES)
    return [*names, unused_name(FILLED, names)]


def _long_frame(data: "Observations", dense: Floats, filled: Booleans) -> Any:
    names, heads = long_names(data), data.native
    rows, columns = np.indices(dense.shape, np.uint32).reshape(2, -1)
    sides = zip(names, (data.row_labels, data.column_labels), (rows, columns), strict=False)
    ids = {
        name: _ids_as(labels, None if heads is None else heads[name])[positions] for name, labels, positions in sides
    }
    if is_pandas(heads):
        return type(heads)(ids | {names[2]: dense.ravel(), names[3]: filled.ravel()})
    return pl.DataFrame(ids | {names[2]: pl.Series(dense.ravel(), nan_to_null=True), names[3]: filled.ravel()})


def _ids_as(labels: Labels, like: Any) -> Any:
    """Ids in the type that they came in, so that "7" goes back as "7" and still joins."""
    if like is None or isinstance(like, pl.Series):
        ids = label_series(labels)
        text = like is not None and like.dtype in (pl.Categorical, pl.Enum)
        cast = ids if like is None else (ids.cast(pl.String) if text else ids).cast(like.dtype, strict=False)
        return ids if cast.has_nulls() else cast
    import pandas

    values: Array = labels.values
    if like.dtype == "category":
        own = {identity(level): level for level in like.cat.categories}
        levels = [own.get(identity(label), label) for label in values]
        return pandas.Categorical(levels, [*own.values(), *(set(levels) - set(own.values()))], like.cat.ordered)
    if nw.from_native(like, series_only=True).dtype == nw.String and values.dtype != object:
        values = values.astype(str).astype(object)
    series = pandas.Series(values.tolist())
    return (series.astype(like.dtype) if series.dtype.kind == like.dtype.kind else series).array

"""A completed matrix in the type and layout that its table came in. What the user gave is copied, never rewritten."""

from decimal import Decimal
from typing import TYPE_CHECKING, Any

import narwhals as nw
import numpy as np
import polars as pl

from rankfill.common.arrays import Array, Booleans, Floats
from rankfill.data.labels import Labels, identity, label_series
from rankfill.data.schema import Column
from rankfill.kinds.key import Key
from rankfill.kinds.kind import Kind
from rankfill.tables.frames import is_arrow_dictionary, is_pandas
from rankfill.tables.marks import FILLED
from rankfill.tables.roles import ROLES, unused_name
from rankfill.tables.spelling import COMMAS, signs_of, with_points
from rankfill.tables.table import Stack, Table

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
    if is_pandas(native):
        frame = _pandas_frame(data, dense, gaps)
        return frame if data.series is None else frame.iloc[:, 0].rename(data.series.name)
    frame = wide_frame(data, dense, gaps, 0)
    return frame if data.series is None else frame.to_series()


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
    columns = enumerate(data.schema.columns.values())
    return [str(next(numbers)) if column.is_fitted else f"text {at + 1}" for at, column in columns]


def wide_frame(data: "Observations", dense: Floats, gaps: Booleans, start: int, as_text: bool = False) -> pl.DataFrame:
    """The table's rows from `start` on, as many as `dense` has. `as_text` keeps the spelling of a file's numbers.

    A column has a place in the table and, if it is fitted, a position in the matrix.
    """
    names = output_names(data)
    if data.table is None:
        return _numbers_frame(dense, names)
    table = data.table.part(slice(start, start + len(dense)))
    columns, dtypes = list(data.schema.columns.values()), table.dtypes
    places = [place for place, column in enumerate(columns) if column.is_fitted]
    has_gaps = np.bincount(data.columns, minlength=len(places)) < len(data.table)

    # Plain numbers go as one block of floats or one of text, which keeps a very wide table quick.
    floats: list[int] = []
    texts: list[int] = []
    finished = {place: _as_given(table, place) for place, column in enumerate(columns) if not column.is_fitted}
    for position, (place, kind) in enumerate(zip(places, data.schema.variables.by_column(len(places)), strict=True)):
        column, values, own_gaps = columns[place], dense[:, position], gaps[:, position]
        was_parsed = dtypes[place] == pl.String and not (table.typed or kind.levels)
        is_float = not kind.levels and (dtypes[place] == pl.Float64 or place in table.codes)
        if column.role != "value" and (isinstance(kind, Key) or column.affixes or not was_parsed):
            finished[place] = _as_given(table, place)
        elif was_parsed and column.affixes:
            finished[place] = _spelled(table, [place], values[:, None], own_gaps[:, None], column.affixes)[0]
        elif was_parsed and as_text:
            texts.append(position)
        elif was_parsed or is_float:
            floats.append(position)
        else:
            cells = _as_given(table, place)
            if not table.typed and cells.dtype == pl.String and all(type(level) is int for level in kind.levels):
                cells = table.columns[place].cast(pl.Int64, strict=False)
            finished[place] = (
                _with_fills(column, kind, cells, values, pl.Series(own_gaps)) if has_gaps[position] else cells
            )
    if len(floats) == len(names):
        return _numbers_frame(dense, names)

    float_places = [places[position] for position in floats]
    finished |= zip(float_places, _numbers_frame(dense[:, floats], [names[at] for at in float_places]), strict=True)
    if texts:
        text_places = [places[position] for position in texts]
        is_filled = np.array([columns[place].role == "value" for place in text_places])
        spelled = _spelled(table, text_places, dense[:, texts], gaps[:, texts] & is_filled, ("", ""))
        finished |= zip(text_places, spelled, strict=True)
    return pl.DataFrame({name: finished[place] for place, name in enumerate(names)})


def _as_given(table: Table, place: int) -> pl.Series:
    return table.columns[place] if table.given is None else table.given.to_series(place)


def _numbers_frame(dense: Floats, names: list[str]) -> pl.DataFrame:
    return pl.from_numpy(np.asfortranarray(dense), names, orient="row").fill_nan(None) if names else pl.DataFrame()


def _as_text(values: Floats, affixes: tuple[str, str] | None) -> pl.Series:
    prefix, suffix = affixes or ("", "")
    return prefix + pl.Series(values, nan_to_null=True).cast(pl.String).str.strip_suffix(".0") + suffix


def _spelled(table: Table, places: list[int], dense: Floats, gaps: Booleans, affixes: tuple[str, str]) -> Stack:
    """A file's columns of numbers as it spelled them, but with decimal points, and with the fills at the gaps."""
    given = table.stacked(places)
    if COMMAS in table.notes:
        given = with_points(given, ",")
    fills = _as_text(np.where(gaps, dense, np.nan).ravel("F"), affixes)
    return Stack(fills.zip_with(pl.Series(gaps.ravel("F")), given), len(places))


def _with_fills(column: Column, kind: Kind, given: pl.Series, values: Floats, gaps: pl.Series) -> pl.Series:
    """In the column's own type, unless that is an integer's and the fills are means."""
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
    if given.dtype in (pl.String, pl.Null) and (column.affixes or (given.count() and _stays_text(given))):
        return _as_text(values, column.affixes).zip_with(gaps, given.cast(pl.String))
    if isinstance(given.dtype, pl.Decimal):
        fills = numbers.cast(given.dtype, strict=False)
        if fills.null_count() == numbers.null_count():
            return fills.zip_with(gaps, given)
    return numbers.cast(given.dtype) if given.dtype.is_float() else numbers


def _stays_text(cells: pl.Series) -> bool:
    """A column that is text only because of limits such as <0.05 is one of numbers once those are filled."""
    return not (signs_of(cells.str.strip_chars()) != 0).any()


def _pandas_frame(data: "Observations", dense: Floats, gaps: Booleans) -> Any:
    import pandas

    native, table = data.native, data.table
    assert table is not None
    columns = list(data.schema.columns.values())[table.index :]
    places = [place for place, column in enumerate(columns) if column.is_fitted]
    dtypes = native.dtypes.tolist()
    has_gaps = np.count_nonzero(gaps, axis=0) > 0

    # Columns of plain floats go back as one block, which keeps a very wide frame quick.
    floats: list[int] = []
    typed = {}
    for position, (place, kind) in enumerate(zip(places, data.schema.variables.by_column(len(places)), strict=True)):
        column, dtype, values = columns[place], dtypes[place], dense[:, position]
        if column.role != "value":
            continue
        if dtype == np.float64 and not kind.levels:
            floats.append(position)
        elif not has_gaps[position]:
            continue
        elif kind.levels:
            typed[place] = _pandas_levels(native.iloc[:, place], kind, values, gaps[:, position])
        else:
            typed[place] = _pandas_numbers(native.iloc[:, place], column, values, gaps[:, position])

    block = pandas.DataFrame(dense[:, floats], columns=np.take(places, floats).astype(int))
    rest = np.setdiff1d(np.arange(len(columns)), [*block.columns, *typed])
    untouched = native.iloc[:, rest].set_axis(rest, axis=1).reset_index(drop=True)
    frame = pandas.concat([block, untouched, *(part.rename(place) for place, part in typed.items())], axis=1)
    return frame.sort_index(axis=1).set_axis(native.columns, axis=1).set_axis(native.index)


def _pandas_numbers(given: Any, column: Column, values: Floats, gaps: Booleans) -> Any:
    """In the column's own type, or for integers in the float of the same family, since the fills are means."""
    import pandas

    dtype, seen = given.dtype, given.dropna()
    if dtype.kind == "f":
        return pandas.Series(values, dtype=dtype)
    if dtype.kind in "iub":
        family = "double[pyarrow]" if hasattr(dtype, "pyarrow_dtype") else "Float64"
        return pandas.Series(values, dtype=None if isinstance(dtype, np.dtype) else family)
    if not len(seen) and column.affixes:
        return pandas.Series(_as_text(values, column.affixes).to_list(), dtype=None if dtype == "category" else dtype)
    if dtype == "category" or not len(seen):
        return pandas.Series(values)

    fills: list[Any] = values.tolist()
    if all(isinstance(item, str) for item in seen):
        if not _stays_text(pl.Series(seen.tolist())):
            return pandas.Series(values)
        fills = _as_text(values, column.affixes).to_list()
    elif all(isinstance(item, Decimal) for item in seen):
        finest = Decimal(1).scaleb(min(item.as_tuple().exponent for item in seen))
        fills = [None if np.isnan(value) else Decimal(value).quantize(finest) for value in fills]
    return pandas.Series(np.where(gaps, np.fromiter(fills, object), given.to_numpy(object)), dtype=object).astype(dtype)


def _pandas_levels(given: Any, kind: Kind, codes: Floats, gaps: Booleans) -> Any:
    import pandas

    dtype, categorical = given.dtype, given.dtype == "category"
    known = list(dtype.categories if categorical else given.dropna().unique())
    own = {identity(level).strip(): level for level in known} | {identity(level): level for level in known}
    levels = np.fromiter([*(own.get(identity(level), level) for level in kind.levels), None], object)
    items = np.where(gaps, levels[np.nan_to_num(codes, nan=-1).astype(int)], given.to_numpy(object))
    if categorical:
        new = [level for level in pandas.unique(items[gaps]) if level is not None and identity(level) not in own]
        dtype = given.cat.add_categories(new).dtype
    elif (not given.count() and dtype != "boolean") or (
        isinstance(dtype, np.dtype) and dtype.kind in "iub" and np.isnan(codes).any()
    ):
        return pandas.Series(items.tolist())
    if is_arrow_dictionary(dtype):  # its order must stay
        levelled = _pandas_levels(given.array.__arrow_array__().to_pandas(), kind, codes, gaps)
        return levelled.astype(dtype)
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

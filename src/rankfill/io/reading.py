"""The ways in: a file of observations, of (row, column) pairs, or of features."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from rankfill.common.arrays import Array
from rankfill.data import Features, Labels, Observations
from rankfill.data.cells import factorize
from rankfill.data.labels import identity
from rankfill.data.roles import ID_NAME, plays
from rankfill.errors import InputError
from rankfill.io import matrices, shaping
from rankfill.io.layout import assign_roles, is_long, names_rows
from rankfill.io.numbers import Spelling, parse_numbers
from rankfill.io.parquet import read_parquet
from rankfill.io.source import load, open_zip
from rankfill.io.table import ColumnKey, Source, Table, option
from rankfill.io.text import read_text, to_utf8
from rankfill.io.workbook import read_workbook


def read(
    source: Source,
    *,
    layout: str | None = None,
    row: ColumnKey | None = None,
    column: ColumnKey | None = None,
    value: ColumnKey | None = None,
    missing: str | float | Iterable[str | float] | None = None,
    duplicates: str | None = None,
    sheet: str | int | None = None,
    header: bool | None = None,
    decimal: str | None = None,
) -> Observations:
    """Read delimited text, Parquet, xlsx, Matrix Market, npy or npz; "-" is standard input.

    The result's `notes` say how the file was read. Where it could be read in two ways, the error names the option
    that settles it: `layout` is "long" or "wide"; `row`, `column` and `value` are column names or numbers from 1
    (in a wide table `row` is the column of labels); `missing` is one or more codes for a missing cell; `duplicates`
    is "mean" or "last"; `sheet` is a name or a number from 1; `decimal` is "." or ",".
    """
    if layout not in (None, "long", "wide"):
        raise InputError(f"{option('layout')} must be 'long' or 'wide', not {layout!r}.")
    if layout == "wide" and (column is not None or value is not None):
        raise InputError("--column and --value (column= and value= in Python) apply to the long layout only.")
    codes = [] if missing is None else missing if isinstance(missing, Iterable) else [missing]
    spelling = Spelling(tuple(str(code).strip() for code in ([codes] if isinstance(codes, str) else codes)), decimal)
    long = layout == "long" or column is not None or value is not None
    if header is None and any(isinstance(key, str) and not key.isdecimal() for key in (row, column, value)):
        header = True
    with _naming(source):
        table = _open(source, sheet, header, spelling)
        if isinstance(table, np.ndarray) and table.ndim == 2 and table.dtype.kind in "iuf" and long:
            table = Table(
                [pl.Series(part.tolist()) for part in table.T], pl.Series(range(1, len(table) + 1)), unit="row"
            )
        if not isinstance(table, Table):
            data = _from_matrix(table, spelling, duplicates)
        elif long or (layout is None and is_long(table, spelling)):
            data = shaping.from_long(table, (row, column, value), spelling, duplicates)
        else:
            data = shaping.from_wide(table, row, spelling)
    if spelling.missing:
        data = replace(data, notes=(*data.notes, f"Taken as missing: {', '.join(spelling.missing)}."))
    return data


def read_pairs(
    source: Source,
    *,
    row: ColumnKey | None = None,
    column: ColumnKey | None = None,
    names: tuple[str | None, str | None] = (None, None),
    sheet: str | int | None = None,
    header: bool | None = None,
) -> tuple[Array, Array]:
    """The row ids and column ids of a list of cells, in the file's order; other columns are ignored.

    `names` are those of the data's own id columns. Where the file has them too, they pick the columns.
    """
    if header is None and any(isinstance(key, str) and not key.isdecimal() for key in (row, column)):
        header = True
    with _naming(source):
        table = _open(source, sheet, header, Spelling())
        if not isinstance(table, Table):
            raise InputError("Expected a table with a column of row ids and a column of column ids.")
        table.drop_blank_rows()
        if header is None and not table.header and set(names) <= set(top := _first_row(table)):
            table.header = top
            table.keep(slice(1, None))
        keys = [
            name if key is None and name in (table.header or ()) else key
            for key, name in zip((row, column), names, strict=True)
        ]
        places = assign_roles(table.header, len(table.columns), tuple(keys))
        named = all(any(plays(name, role) for name in table.header or ()) for role in ("row", "column"))
        if len(table.columns) > 4 and None in keys and not named:
            raise InputError(
                f"Expected pairs of ids, but there are {len(table.columns):,} columns. Keep two, or name the ids "
                "row and column. `predict` also takes --row and --column, or --layout wide for a matrix."
            )
        sides = [factorize(nw.from_native(shaping.id_column(table, place), series_only=True)) for place in places]
    rows, columns = (labels.take(codes) for codes, labels in sides)
    return rows, columns


def read_features(
    source: Source,
    labels: Labels,
    *,
    sheet: str | int | None = None,
    header: bool | None = None,
    decimal: str | None = None,
) -> Features:
    """A table with a column of ids, matched to `labels`; or bare numbers with a row for each label, in order."""
    spelling = Spelling(decimal=decimal)
    with _naming(source):
        table = _open(source, sheet, header, spelling)
        if not isinstance(table, Table):
            return Features.of(table, labels)
        if header is None and not table.header and not labels.positional:
            _promote_header(table, labels, spelling)
        names = shaping.column_names(table)
        label = _feature_ids(table, labels, spelling)
        ids = labels
        if label is not None:
            table.drop_blank_rows()
            ids = shaping.labels_in(table, label)
        elif len(table) != len(labels):
            raise InputError(f"There are {len(table):,} rows and no ids, but the data has {len(labels):,}.")
        places = [place for place in range(len(names)) if place != label]
        numeric = [place for place in places if shaping.holds_values(table, place, spelling)]
        values = dict(zip(numeric, parse_numbers(table, numeric, spelling).T, strict=True))
        columns = {names[at]: values[at] if at in values else _as_text(table.columns[at], spelling) for at in places}
        return Features.of(Features(ids, columns), labels)


def _feature_ids(table: Table, labels: Labels, spelling: Spelling) -> int | None:
    """The column that holds the ids; None where the rows go by position, as the data's own do."""
    header = table.header or []
    if labels.name in header:
        return header.index(labels.name)
    if header and (table.indexed or ID_NAME.fullmatch(header[0])):
        if not labels.positional or np.all(labels.search(table.columns[0].drop_nulls()) >= 0):
            return 0
        raise InputError(
            f"Column {table.title(0)} has ids, but the data has none and goes by position, from 0. "
            "Label the data too, or remove the column and give the rows in the data's order."
        )
    if labels.positional:
        return None
    first = table.columns[0].drop_nulls()
    if not first.dtype.is_nested() and first.is_unique().all():
        matched = np.count_nonzero(labels.search(first) >= 0)
        if spelling.classify(first)[1].any() or (header and names_rows(header[0])) or 2 * matched >= len(labels):
            return 0
    raise InputError(
        f"No column has ids to match with the data's, such as {labels.show(0)}. "
        f"Put them first, under the name {labels.name or 'id'!r}."
    )


def _promote_header(table: Table, labels: Labels, spelling: Spelling) -> None:
    """In a table of text alone, a first row of words is a header unless it starts with one of the data's ids."""
    top = _first_row(table)
    if spelling.classify(pl.Series(top))[1].all() and labels.search(top[0]) < 0:
        table.header = top
        table.keep(slice(1, None))


def _first_row(table: Table) -> list[str]:
    return ["" if cells[0] is None else str(cells[0]) for cells in table.columns]


def _as_text(cells: pl.Series, spelling: Spelling) -> Array:
    if cells.dtype == pl.String:
        cells = cells.set(spelling.is_missing(cells), None)
    return np.array([None if cell is None else identity(cell) for cell in cells.to_list()], dtype=object)


@contextmanager
def _naming(source: Source) -> Iterator[None]:
    """A command may read several files, so each error says which one it is about."""
    name = "standard input" if source == "-" else source
    try:
        yield
    except InputError as error:
        raise type(error)(f"{name}: {error}") from error.__cause__
    except OSError as error:
        raise InputError(f"Cannot read {name}: {error.strerror or error}.") from None


def _open(source: Source, sheet: str | int | None, header: bool | None, spelling: Spelling) -> Any:
    """A Table, an array or a sparse matrix. The contents decide the format, so a pipe works as a file does."""
    if source != "-" and Path(source).is_dir():
        return read_parquet(Path(source))
    raw = load(source)
    if raw.startswith(b"PK\x03\x04"):
        archive = open_zip(raw)
        if "xl/workbook.xml" in archive.namelist():
            return read_workbook(archive, raw, sheet, header, spelling)
        if all(name.endswith(".npy") for name in archive.namelist()):
            return matrices.read_npz(archive, raw)
        raise InputError("This zip file is neither xlsx nor npz. Unpack it, or save the table as CSV.")
    if sheet is not None:
        raise InputError(f"{option('sheet')} applies to xlsx files only.")
    if raw.startswith(b"PAR1\x15") or (raw.startswith(b"PAR1") and raw.endswith(b"PAR1")):
        return read_parquet(raw)
    if raw.startswith(b"\x93NUMPY"):
        return matrices.read_npy(raw)
    if raw.startswith(b"%%MatrixMarket"):
        return matrices.read_matrix_market(raw)
    raw = to_utf8(raw)
    return read_text(raw, header, spelling)


def _from_matrix(matrix: Any, spelling: Spelling, duplicates: str | None) -> Observations:
    if matrix.dtype.kind in "biuf":
        if isinstance(matrix, np.ndarray):
            matrix = spelling.blank_codes(matrix)
        else:
            matrix.data = spelling.blank_codes(matrix.data)
    data = Observations.of(matrix, duplicates=duplicates)
    kind = "A dense matrix" if isinstance(matrix, np.ndarray) else "A sparse matrix, whose stored cells are observed"
    return replace(data, notes=(f"{kind}; rows and columns go by position, from 0.", *data.notes))

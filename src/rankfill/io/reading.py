"""The ways in: a file of observations, of (row, column) pairs, or of features."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from rankfill.arrays import Array
from rankfill.data import Features, Labels, Observations
from rankfill.data.cells import factorize
from rankfill.errors import InputError
from rankfill.io import matrices, shaping
from rankfill.io.layout import assign_roles, is_long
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
        if header is None and not table.header and set(names) <= set(top := [cells[0] for cells in table.columns]):
            table.header = [name or "" for name in top]
            table.keep(slice(1, None))
        keys = [
            name if key is None and name in (table.header or ()) else key
            for key, name in zip((row, column), names, strict=True)
        ]
        places = assign_roles(table.header, len(table.columns), tuple(keys))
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
        label = names.index(labels.name) if labels.name in names else None
        if label is None and not labels.positional:
            table.drop_blank_rows()
            found = labels.search(table.columns[0].drop_nulls().to_list()) >= 0
            label = 0 if not table.header and found.any() and table.columns[0].is_unique().all() else None
            if label is None and not table.header:
                raise InputError(
                    f"The first column needs distinct ids to match the data's, such as {labels.show(0)}."
                )
        if label is not None:
            table.drop_blank_rows()
            names[label] = labels.name or "id"
            shaping.labels_in(table, label)
        numeric = [at for at in range(len(names)) if at != label and shaping.holds_values(table, at, spelling)]
        values = dict(zip(numeric, parse_numbers(table, numeric, spelling).T, strict=True))
        columns = [
            pl.Series(name, values[at])
            if at in values
            else _as_text(table.columns[at], spelling, at == 0 or at == label)
            for at, name in enumerate(names)
        ]
        return Features.of(pl.DataFrame(dict(zip(names, columns, strict=True))), labels)


def _promote_header(table: Table, labels: Labels, spelling: Spelling) -> None:
    """In a table of text alone, a first row of words is a header unless it starts with one of the data's ids."""
    top = [cells[0] or "" for cells in table.columns]
    if spelling.classify(pl.Series(top))[1].all() and labels.search(top[0]) < 0:
        table.header = top
        table.keep(slice(1, None))


def _as_text(cells: pl.Series, spelling: Spelling, may_be_ids: bool) -> pl.Series:
    if cells.dtype != pl.String or may_be_ids:
        return cells
    return cells.set(spelling.is_missing(cells), None).cast(pl.Categorical)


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

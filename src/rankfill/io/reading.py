"""The ways in: a file of observations, of (row, column) pairs, or of features."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from rankfill.common.arrays import Array
from rankfill.data.dialect import Dialect
from rankfill.data.labels import Labels
from rankfill.data.schema import Schema
from rankfill.errors import InputError
from rankfill.features.features import Features
from rankfill.io import matrices
from rankfill.io.parquet import read_parquet
from rankfill.io.source import Source, load, mode_of, open_zip
from rankfill.io.statistical import read_statistical
from rankfill.io.text import read_text, to_utf8
from rankfill.io.workbook import read_workbook
from rankfill.tables.arrangement import assign_roles
from rankfill.tables.declared import Declared
from rankfill.tables.frequency import with_absent_rows, with_every_period
from rankfill.tables.ids import factorize
from rankfill.tables.observations import Observations
from rankfill.tables.roles import names_all
from rankfill.tables.schema_file import read_schema
from rankfill.tables.spelling import COMMAS, classify
from rankfill.tables.table import ColumnKey, Table, id_column, option


def read(
    source: Source,
    *,
    schema: Source | Schema | None = None,
    layout: str | None = None,
    row: ColumnKey | None = None,
    column: ColumnKey | None = None,
    value: ColumnKey | None = None,
    missing: Any = None,
    duplicates: str | None = None,
    sheet: str | int | None = None,
    header: bool | None = None,
    header_rows: int | Iterable[int] | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
    fill: Any = None,
    only: Any = None,
    kinds: Mapping[Any, str | Sequence[Any]] | None = None,
    order: Any = None,
    group: Any = None,
    frequency: str | None = None,
    like: Schema | None = None,
) -> Observations:
    """Read delimited text, Parquet, xlsx, SPSS, Stata, SAS, Matrix Market, npy or npz.

    Parameters
    ----------
    source
        A file, a folder of Parquet parts, or "-" for standard input.
    schema
        A schema file, or a fit's schema. The other options outrank it.
    layout
        "long" for a record of each cell, or "wide" for the matrix as it stands.
    row, column, value
        A long table's columns, by name or by number from 1. In a wide table `row` is the column of labels.
    missing
        A code for a gap, or several; or a mapping from names or patterns of columns to their own codes.
    duplicates
        "mean" or "last", for a long table that gives a cell two values.
    sheet
        A workbook's sheet, by name or by number from 1.
    header
        Whether the first row names the columns.
    header_rows
        The numbers of the header's rows in the file, from 1. Rows above them are passed over.
    decimal
        The decimal mark, "." or ",".
    encoding
        The text's encoding, such as "cp1251".
    fill, only, kinds, order, group, frequency
        As in `rankfill.complete`.
    like
        A fit's schema, to read the file as that fit's table was, with the same levels and codes.

    Returns
    -------
    Observations
        Its `notes` and `schema` say how the file was read.

    Raises
    ------
    InputError
        Where the file cannot be read safely. The message names the cause, and the option that settles it.
    """
    if layout not in (None, "long", "wide"):
        raise InputError(f"{option('layout')} must be 'long' or 'wide', not {layout!r}.")
    if layout == "wide" and (column is not None or value is not None):
        raise InputError("--column and --value (column= and value= in Python) apply to the long layout only.")
    if decimal not in (None, ".", ","):
        raise InputError(f"{option('decimal')} must be '.' or ',', not {decimal!r}.")
    stated = {"fill": fill, "only": only, "kinds": kinds, "order": order, "group": group, "like": like}
    stated |= {"missing": missing, "schema": None if schema is None else read_schema(schema)}
    declared = Declared(row=row).adding(**stated)

    options = Dialect(header, _row_numbers(header_rows), sheet, decimal, encoding, duplicates)
    dialect = _with_defaults(options, declared)
    if dialect.header is None and any(
        isinstance(key, str) and not key.isdecimal() for key in (row, column, value, group)
    ):
        dialect = replace(dialect, header=True)

    with _naming(source):
        table = _open(source, dialect)
        is_long = layout == "long" or column is not None or value is not None
        if isinstance(table, np.ndarray) and table.ndim == 2 and table.dtype.kind in "iuf" and is_long:
            table = Table.numbered([pl.Series(part.tolist()) for part in table.T], None)
        if isinstance(table, Table):
            if table.heading or not table.typed:
                dialect = replace(dialect, header=bool(table.header))
            table = table if frequency is None else with_absent_rows(table, declared, frequency)
            data = Observations.from_table(table, declared, layout, (row, column, value), dialect.duplicates)
            if layout is None and schema is None and like is None and _lists_values(data):
                data = Observations.from_wide(with_every_period(table, declared), declared)
        else:
            data = _from_matrix(table, dialect.duplicates, stated | {"frequency": frequency})

        found = data.schema.dialect
        decimal = "," if COMMAS in data.notes else dialect.decimal
        dialect = replace(
            dialect, decimal=decimal, missing=found.missing, keep_rows=found.keep_rows, positions=found.positions
        )
        path = None if source == "-" else Path(source).absolute()
        return replace(
            data, schema=replace(data.schema, dialect=dialect), mode=mode_of(source), path=path
        ).as_described()


def _lists_values(data: Observations) -> bool:
    """Whether it has a record for each value under several keys, and none for the missing ones."""
    order = data.schema.order
    if data.is_long or order is None or order.groups is None or len(order.keys) < 2 or order.has_own_times:
        return False
    is_ragged = data.shape[0] < (order.periods.max() + 1) * (order.groups.max() + 1)
    return bool(is_ragged and len(np.unique(data.columns)) == 1 and len(data) == data.shape[0])


def _row_numbers(given: int | Iterable[int] | None) -> tuple[int, ...]:
    numbers = tuple(given) if isinstance(given, Iterable) else () if given is None else (given,)
    if not all(
        isinstance(number, int | np.integer) and not isinstance(number, bool) and number > 0 for number in numbers
    ):
        raise InputError(f"{option('header-rows')} takes the numbers of rows, from 1, as in [2, 3]; got {given!r}.")
    return tuple(sorted(set(map(int, numbers))))


def _with_defaults(options: Dialect, declared: Declared) -> Dialect:
    """The options, with a schema file's settings where they say nothing, and with all the user's codes for a gap."""
    dialect = options
    if declared.schema is not None:
        given = {
            name: setting
            for name, setting in vars(options).items()
            if setting not in (None, ()) and name != "keep_rows"
        }
        base = replace(declared.schema.dialect, header_rows=_row_numbers(declared.schema.dialect.header_rows))
        dialect = replace(base, **given)
    if options.header is False and not options.header_rows:
        dialect = replace(dialect, header_rows=())
    if dialect.header_rows and options.header is False:
        raise InputError("--header-rows and --no-header (header_rows= and header=False in Python) disagree. Give one.")
    entries = declared.schema.columns.values() if declared.schema else ()
    lists = [dialect.missing, *declared.missing.values(), *(entry.missing for entry in entries)]
    if declared.like is not None:
        lists += [declared.like.dialect.missing, *(column.missing for column in declared.like.columns.values())]
    return replace(dialect, missing=tuple({code for codes in lists for code in codes or ()}))


def read_pairs(
    source: Source,
    *,
    row: ColumnKey | None = None,
    column: ColumnKey | None = None,
    names: tuple[str | None, str | None] = (None, None),
    sheet: str | int | None = None,
    header: bool | None = None,
    encoding: str | None = None,
) -> tuple[Array, Array]:
    """The row ids and column ids of a list of cells, in the file's order; other columns are ignored.

    `names` are those of the data's own id columns. Where the file has them too, they pick the columns.
    """
    if header is None and any(isinstance(key, str) and not key.isdecimal() for key in (row, column)):
        header = True
    with _naming(source):
        table = _open(source, Dialect(header, sheet=sheet, encoding=encoding))
        if not isinstance(table, Table):
            raise InputError("Expected a table with a column of row ids and a column of column ids.")
        table.drop_blank_rows()
        if header is None and not table.header and set(names) <= set(_first_row(table)):
            table.header = _first_row(table)
            table.keep(slice(1, None))
        keys = [
            name if key is None and name in (table.header or ()) else key
            for key, name in zip((row, column), names, strict=True)
        ]
        places = assign_roles(table.header, len(table.columns), tuple(keys))
        named = names_all(table.header, "row", "column")
        if len(table.columns) > 4 and None in keys and not named:
            raise InputError(
                f"Expected pairs of ids, but there are {len(table.columns):,} columns. Keep two, or name the ids "
                "row and column. `predict` also takes --row and --column, or --layout wide for a matrix."
            )
        sides = [factorize(nw.from_native(id_column(table, place), series_only=True)) for place in places]
    rows, columns = (labels.take(codes) for codes, labels in sides)
    return rows, columns


def read_choices(source: Source, rows: Labels, columns: Labels) -> Any:
    """A list of column ids, with or without a header; or pairs, as `read_pairs` gives them."""
    with _naming(source):
        table = _open(source, Dialect())
    if not isinstance(table, Table) or len(table.columns) > 1:
        return read_pairs(source, names=(rows.name, columns.name))
    ids = [*(table.header or ()), *table.columns[0].drop_nulls().to_list()]
    return ids[1:] if ids and columns.search(ids[0]) < 0 and (table.header or ids[0] == columns.name) else ids


def read_features(
    source: Source,
    labels: Labels,
    *,
    sheet: str | int | None = None,
    header: bool | None = None,
    decimal: str | None = None,
    encoding: str | None = None,
) -> Features:
    """A table with a column of ids, matched to `labels`; or bare numbers with a row for each label, in order."""
    with _naming(source):
        table = _open(source, Dialect(header, sheet=sheet, decimal=decimal, encoding=encoding))
        if not isinstance(table, Table):
            return Features.of(table, labels)
        if header is None and not table.header and not labels.positional:
            _promote_header(table, labels)
        return Features.of(Features.from_table(table, labels), labels)


def _promote_header(table: Table, labels: Labels) -> None:
    """In a table of text alone, a first row of words is a header unless it starts with one of the data's ids."""
    top = _first_row(table)
    if classify(pl.Series(top))[1].all() and labels.search(top[0]) < 0:
        table.header = top
        table.keep(slice(1, None))


def _first_row(table: Table) -> list[str]:
    return ["" if cells[0] is None else str(cells[0]) for cells in table.columns]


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


def _open(source: Source, dialect: Dialect) -> Any:
    """A Table, an array or a sparse matrix. The contents decide the format, so a pipe works as a file does."""
    if source != "-" and Path(source).is_dir():
        return read_parquet(Path(source))
    raw = load(source)
    if raw.startswith(b"PK\x03\x04"):
        archive = open_zip(raw)
        if "xl/workbook.xml" in archive.namelist():
            return read_workbook(archive, raw, dialect)
        if all(name.endswith(".npy") for name in archive.namelist()):
            return matrices.read_npz(archive, raw)
        raise InputError("This zip file is neither xlsx nor npz. Unpack it, or save the table as CSV.")
    if dialect.sheet is not None:
        raise InputError(f"{option('sheet')} applies to xlsx files only.")
    if raw.startswith(b"PAR1\x15") or (raw.startswith(b"PAR1") and raw.endswith(b"PAR1")):
        return read_parquet(raw)
    if raw.startswith(b"\x93NUMPY"):
        return matrices.read_npy(raw)
    if raw.startswith(b"%%MatrixMarket"):
        return matrices.read_matrix_market(raw)
    table = read_statistical(raw, dialect.encoding)
    if table is None:
        raw, notes = to_utf8(raw, dialect.encoding)
        table = read_text(raw, dialect)
        table.notes[0] += notes
    return table


def _from_matrix(matrix: Any, duplicates: str | None, declarations: dict[str, Any]) -> Observations:
    data = Observations.of(matrix, duplicates=duplicates, **declarations)
    kind = "A dense matrix" if isinstance(matrix, np.ndarray) else "A sparse matrix, whose stored cells are observed"
    return replace(data, notes=(f"{kind}; rows and columns go by position, from 0.", *data.notes))

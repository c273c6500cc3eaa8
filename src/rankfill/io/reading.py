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
from rankfill.tables import long
from rankfill.tables.arrangement import Keys, assign_roles, click_places, long_places
from rankfill.tables.declared import Declared
from rankfill.tables.ids import factorize
from rankfill.tables.observations import Observations
from rankfill.tables.relations import relation_columns
from rankfill.tables.roles import ROLES, plays, unused_name
from rankfill.tables.spelling import Spelling
from rankfill.tables.table import ColumnKey, Table, id_column, option, refuse_totals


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
    encoding: str | None = None,
    only: Any = None,
    kinds: Mapping[Any, str | Sequence[Any]] | None = None,
    order: Any = None,
    group: Any = None,
    like: Schema | None = None,
) -> Observations:
    """Read delimited text, Parquet, xlsx, SPSS, Stata, SAS, Matrix Market, npy or npz; "-" is standard input.

    The result's `notes` and `schema` say how the file was read. Where it could be read in two ways, the error names the
    option that settles it: `layout` is "long" or "wide"; `row`, `column` and `value` are column names or numbers from 1
    (in a wide table `row` is the column of labels); `missing` is one or more codes for a missing cell; `duplicates`
    is "mean" or "last"; `sheet` is a name or a number from 1; `decimal` is "." or ",". `only`, `kinds`, `order` and
    `group` are as in `complete`, and `like` is a fit's schema, to read the file as that fit's table was.
    """
    if layout not in (None, "long", "wide"):
        raise InputError(f"{option('layout')} must be 'long' or 'wide', not {layout!r}.")
    if layout == "wide" and (column is not None or value is not None):
        raise InputError("--column and --value (column= and value= in Python) apply to the long layout only.")
    spelling = Spelling(_missing_codes(missing), decimal)
    declarations = {"only": only, "kinds": kinds, "order": order, "group": group, "like": like}
    declared = Declared(row=row, spelling=spelling).adding(**declarations)
    keys = row, column, value
    is_long = layout == "long" or column is not None or value is not None
    if header is None and (only or any(isinstance(key, str) and not key.isdecimal() for key in (*keys, group))):
        header = True

    with _naming(source):
        table = _open(source, sheet, header, spelling, encoding)
        if isinstance(table, np.ndarray) and table.ndim == 2 and table.dtype.kind in "iuf" and is_long:
            table = Table.numbered([pl.Series(part.tolist()) for part in table.T], None)
        if isinstance(table, Table):
            data = _from_table(table, keys, layout, is_long, declared, duplicates)
        else:
            data = _from_matrix(table, spelling, duplicates, declarations)
        if spelling.missing:
            data = replace(data, notes=(*data.notes, f"Taken as missing: {', '.join(spelling.missing)}."))
        return replace(data, mode=mode_of(source)).decided()


def _missing_codes(missing: str | float | Iterable[str | float] | None) -> tuple[str, ...]:
    if missing is None:
        return ()
    is_single = isinstance(missing, str) or not isinstance(missing, Iterable)
    codes: Any = [missing] if is_single else missing
    return tuple(str(code).strip() for code in codes)


def _from_table(
    table: Table, keys: Keys, layout: str | None, is_long: bool, declared: Declared, duplicates: str | None
) -> Observations:
    """As a log of clicks, or else as a long table, or else as a wide one."""
    may_be_long = layout != "wide" and not _implies_wide(declared, table)
    if may_be_long and keys[2] is None:
        places = click_places(table, keys, declared.spelling, is_long)
        if places:
            table = _with_ones(table)
            return _from_long(table, [*places, len(table.columns) - 1], declared, duplicates)

    if is_long or may_be_long:
        places = long_places(table, keys, declared.spelling, is_long)
        if places:
            return _from_long(table, places, declared, duplicates)
    return Observations.from_wide(table, declared)


def _with_ones(table: Table) -> Table:
    table.drop_blank_rows()
    table.columns = [*table.columns, pl.ones(len(table), eager=True)]
    table.header = table.header and [*table.header, unused_name("value", table.header)]
    table.notes.append("There is no column of values: each record is a click, with the value 1.")
    return table


def _implies_wide(declared: Declared, table: Table) -> bool:
    """Only a wide table has columns to choose among, categories, or a column of units beside its values."""
    like = declared.like
    if like is not None and like.layout == "wide" and table.header and set(like.named("value")) <= set(table.header):
        return True
    return bool(declared.only or declared.group is not None or declared.names_levels)


def _from_long(table: Table, places: list[int], declared: Declared, duplicates: str | None) -> Observations:
    table.drop_blank_rows()
    refuse_totals(table, places[0])
    names: list[str] = []
    for role, place in zip(ROLES, places, strict=True):
        names.append(unused_name((table.header and table.header[place]) or role, names))
    table.notes.append(
        "Long layout: rows from column {}, columns from {}, values from {}.".format(*map(table.title, places))
    )
    used = {*places, *relation_columns(table, range(len(table.columns)))}
    unused = [table.title(place) for place in range(len(table.columns)) if place not in used]
    if unused:
        table.notes.append(f"Columns not used: {', '.join(unused[:20])}.")
    ids = [nw.from_native(id_column(table, places[side]).alias(names[side]), series_only=True) for side in (0, 1)]
    table.given = None
    matrix, stamps = long.interpret(ids, table, places[2], names, declared, duplicates)
    return Observations.from_records(matrix, stamps, declared=declared)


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
        table = _open(source, sheet, header, Spelling(), encoding)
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
        named = all(any(plays(name, role) for name in table.header or ()) for role in ("row", "column"))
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
        table = _open(source, None, None, Spelling(), None)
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
    spelling = Spelling(decimal=decimal)
    with _naming(source):
        table = _open(source, sheet, header, spelling, encoding)
        if not isinstance(table, Table):
            return Features.of(table, labels)
        if header is None and not table.header and not labels.positional:
            _promote_header(table, labels, spelling)
        return Features.of(Features.from_table(table, labels, spelling), labels)


def _promote_header(table: Table, labels: Labels, spelling: Spelling) -> None:
    """In a table of text alone, a first row of words is a header unless it starts with one of the data's ids."""
    top = _first_row(table)
    if spelling.classify(pl.Series(top))[1].all() and labels.search(top[0]) < 0:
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


def _open(
    source: Source, sheet: str | int | None, header: bool | None, spelling: Spelling, encoding: str | None
) -> Any:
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
    table = read_statistical(raw, encoding)
    if table is None:
        raw, notes = to_utf8(raw, encoding)
        table = read_text(raw, header, spelling)
        table.notes[0] += notes
    return table


def _from_matrix(matrix: Any, spelling: Spelling, duplicates: str | None, declarations: dict[str, Any]) -> Observations:
    if matrix.dtype.kind in "biuf":
        if isinstance(matrix, np.ndarray):
            matrix = spelling.blank_codes(matrix)
        else:
            matrix.data = spelling.blank_codes(matrix.data)
    data = Observations.of(matrix, duplicates=duplicates, **declarations)
    kind = "A dense matrix" if isinstance(matrix, np.ndarray) else "A sparse matrix, whose stored cells are observed"
    return replace(data, notes=(f"{kind}; rows and columns go by position, from 0.", *data.notes))

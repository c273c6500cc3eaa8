"""The one interpreter of long tables, with a record for each cell."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from rankfill.common.arrays import Floats, Integers
from rankfill.data.dialect import Dialect
from rankfill.data.labels import Labels, label_series
from rankfill.data.matrix import Matrix
from rankfill.data.schema import Column, Schema
from rankfill.data.sorting import arrange
from rankfill.data.variables import Variables
from rankfill.tables.arrangement import Arrangement
from rankfill.tables.declared import Declared
from rankfill.tables.frequency import note_on_absent
from rankfill.tables.gaps import as_codes, find_gaps, notes_on_codes
from rankfill.tables.ids import factorize
from rankfill.tables.marks import are_ours, long_marks
from rankfill.tables.ordering import order_in_labels, times_in_labels
from rankfill.tables.relations import censored_in, relation_columns
from rankfill.tables.roles import ROLES, names_stamps, unused_name
from rankfill.tables.sentinels import refuse_codes
from rankfill.tables.spelling import parse_limits
from rankfill.tables.table import Table, id_column, option, refuse_totals

_MOST_COMPARED_IDS = 300_000
_MOST_STAMPS = 30_000_000


@dataclass(frozen=True, eq=False)
class Stamps:
    """When each record was made, as the table spells it, with the record's row and column."""

    rows: Integers
    columns: Integers
    times: pl.Series


@dataclass(frozen=True, eq=False)
class Interpreted:
    """`rows` and `columns` give each record's cell, in the table's order."""

    matrix: Matrix
    rows: Integers
    columns: Integers
    stamps: Stamps | None


def interpret_table(table: Table, found: Arrangement, declared: Declared, duplicates: str | None) -> Interpreted:
    """A table as it was arranged. Like `interpret`, it uses the table up."""
    table.drop_blank_rows()
    refuse_totals(table, found.row)
    places = [found.row, found.column, len(table.columns) if found.value is None else found.value]
    if found.value is None:
        table.columns = [*table.columns, pl.ones(len(table), eager=True)]
        table.header = table.header and [*table.header, unused_name("value", table.header)]
        table.notes.append("There is no column of values: each record is a click, with the value 1.")

    names: list[str] = []
    for role, place in zip(ROLES, places, strict=True):
        names.append(unused_name((table.header and table.header[place]) or role, names))
    table.notes.append(
        "Long layout: rows from column {}, columns from {}, values from {}.".format(*map(table.title, places))
    )
    if found.keep_rows:
        table.notes.append(f"It keeps its own rows. For a record of every cell, give {option('layout', 'long')}.")
    used = {*places, *relation_columns(table, range(len(table.columns)))}
    unused = [place for place in range(len(table.columns)) if place not in used]
    if unused:
        table.notes.append(f"Columns not used: {', '.join(map(table.title, unused[:20]))}.")
    if not found.keep_rows and any(map(table.has_gaps, unused)):
        table.notes.append(f"To keep those columns and fill them too, give {option('layout', 'wide')}.")
    ids = [nw.from_native(id_column(table, places[side]).alias(names[side]), series_only=True) for side in (0, 1)]
    table.given = None
    read = interpret(ids, table, places[2], names, declared, duplicates)
    positions = () if table.header else tuple(place + 1 for place in places[: 2 + (found.value is not None)])
    schema = read.matrix.schema
    schema = replace(schema, dialect=replace(schema.dialect, keep_rows=found.keep_rows, positions=positions))
    return replace(read, matrix=replace(read.matrix, schema=schema))


def interpret(
    ids: list[nw.Series[Any]], table: Table, place: int, names: list[Any], declared: Declared, duplicates: str | None
) -> Interpreted:
    """The matrix of the two columns of `ids` and the table's values at `place`, which have these three `names`.

    Adds to the table's notes, and takes its columns and the ids away: they are the largest things in memory.
    """
    dtypes = [*(str(each.dtype) for each in ids), str(table.columns[place].dtype)]
    codes = declared.for_values(names[2]).codes_at(table.header or list(map(str, range(len(table.columns)))))
    with ThreadPoolExecutor(2) as pool:
        sides = pool.map(factorize, ids)
        values, signs = _values_and_signs(find_gaps(table, codes, [place]).table, place, declared, names[2])
        (rows, row_labels), (columns, column_labels) = sides
    values = _without_fills(table, place, values, rows, len(column_labels))
    censored = None
    if signs is not None:
        censored = censored_in(rows, columns, values, signs, table.notes)
        values = np.where(signs, np.nan, values)
    timed = [at for at, name in enumerate(table.header or ()) if names_stamps(name) and name not in names]
    stamps = Stamps(rows, columns, table.columns[timed[0]]) if timed and len(rows) <= _MOST_STAMPS else None
    table.columns = []
    ids.clear()

    cells = arrange(rows, columns, values, row_labels, column_labels, duplicates, parallel=True)
    described = {name: Column(role, dtype) for name, role, dtype in zip(names, ROLES, dtypes, strict=True)}
    described[names[2]] = replace(described[names[2]], missing=codes.own.get(place))
    order = order_in_labels(declared, row_labels, column_labels, table.notes)
    times = order and times_in_labels(row_labels if order.axis == "rows" else column_labels, "time")
    table.notes += note_on_absent(times, None) if times else []
    schema = Schema(
        "long",
        described,
        order,
        variables=Variables.single(declared.value_kind(names[2])),
        dialect=Dialect(missing=codes.shared),
    )
    notes = *table.notes, *cells[3], *_look_alikes(row_labels), *_look_alikes(column_labels), *notes_on_codes(schema)
    matrix = Matrix(*cells[:3], row_labels, column_labels, notes, schema)
    return Interpreted(matrix.with_censored(censored), rows, columns, stamps)


def _values_and_signs(table: Table, place: int, declared: Declared, name: Any) -> tuple[Floats, Integers | None]:
    """Each record's number and, if any is censored, its sign: −1 for below that number, and 1 for above."""
    parsed, marked = parse_limits(as_codes(table, [place]), [place])
    values = parsed[:, 0]
    signs = None if marked is None else marked[:, 0]
    if not declared.value_kind(name).declared and len(values) and np.fmin.reduce(values) <= -99:
        refuse_codes(table, [place], parsed)
    relations = relation_columns(table, range(len(table.columns)))
    if len(relations) > 1:  # each measurement has its own, just before it or else just after
        relations = {at: relations[at] for at in (place + 1, place - 1) if at in relations}
    if relations:
        at, stated = relations.popitem()
        table.notes.append(f"Column {table.title(at)} says which values are censored.")
        signs = stated * ~np.isnan(values) | (0 if signs is None else signs)
    empty = np.count_nonzero(np.isnan(values) if signs is None else np.isnan(values) & (signs == 0))
    if empty:
        table.notes.append(f"The value is missing in {empty:,} of the records.")
    return values, signs


def _without_fills(table: Table, place: int, values: Floats, rows: Integers, width: int) -> Floats:
    filled = long_marks(table, place)
    if filled is None or not filled.any():
        return values
    if not are_ours(table.header or (), np.bincount(rows)[rows[filled.to_numpy()]].min(), width):
        return values
    table.notes.append(f"{filled.sum():,} records are marked as filled, and are taken as missing.")
    return np.where(filled, np.nan, values)


def _look_alikes(labels: Labels) -> list[str]:
    if labels.values.dtype != object or len(labels) > _MOST_COMPARED_IDS:
        return []
    ids = label_series(labels).cast(pl.String)
    plain = ids.str.to_lowercase().str.replace_all(r"\s+", " ").str.strip_chars()
    alike = plain.is_duplicated()
    if not alike.any():
        return []
    first, second = ids.filter(plain == plain.filter(alike)[0])[:2]
    return [
        f"{alike.sum():,} ids in {labels.name!r} differ from another only in case or spacing, such as {first!r} and "
        f"{second!r}. They are kept apart."
    ]

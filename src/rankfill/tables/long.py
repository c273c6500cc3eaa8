"""The one interpreter of long tables, with a record for each cell."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from rankfill.common.arrays import Floats, Integers
from rankfill.data.labels import Labels, label_series
from rankfill.data.matrix import Matrix
from rankfill.data.schema import Column, Schema
from rankfill.data.sorting import arrange
from rankfill.data.variables import Variables
from rankfill.tables.columns import refuse_codes
from rankfill.tables.declared import Declared
from rankfill.tables.ids import factorize
from rankfill.tables.ordering import order_in_labels
from rankfill.tables.relations import censored_in, relation_columns
from rankfill.tables.roles import ROLES, names_stamps
from rankfill.tables.spelling import parse_limits
from rankfill.tables.table import Table
from rankfill.tables.wide import is_true

FILLED = "filled"  # the column that says which records of a completed table were filled
_MOST_COMPARED_IDS = 300_000
_MOST_STAMPS = 30_000_000


@dataclass(frozen=True, eq=False)
class Stamps:
    """When each record was made, as the table spells it, with the record's row and column."""

    rows: Integers
    columns: Integers
    times: pl.Series


def interpret(
    ids: list[nw.Series[Any]], table: Table, place: int, names: list[Any], declared: Declared, duplicates: str | None
) -> tuple[Matrix, Stamps | None]:
    """The matrix of the two columns of `ids` and the table's values at `place`, which have these three `names`.

    Adds to the table's notes, and takes its columns and the ids away: they are the largest things in memory.
    """
    dtypes = [*(str(each.dtype) for each in ids), str(table.columns[place].dtype)]
    with ThreadPoolExecutor(2) as pool:
        sides = pool.map(factorize, ids)
        values, signs = _values_and_signs(table, place, declared, names[2])
        (rows, row_labels), (columns, column_labels) = sides
    values = _without_fills(table, values, names)
    censored = None
    if signs is not None:
        censored = censored_in(rows, columns, values, signs, table.notes)
        values = np.where(signs, np.nan, values)
    timed = [at for at, name in enumerate(table.header or ()) if names_stamps(name) and name not in names]
    stamps = Stamps(rows, columns, table.columns[timed[0]]) if timed and len(rows) <= _MOST_STAMPS else None
    table.columns = []
    ids.clear()

    rows, columns, values, repeats = arrange(
        rows, columns, values, row_labels, column_labels, duplicates, parallel=True
    )
    table.notes += [*repeats, *_look_alikes(row_labels), *_look_alikes(column_labels)]
    described = {name: Column(role, dtype) for name, role, dtype in zip(names, ROLES, dtypes, strict=True)}
    order = order_in_labels(declared, row_labels, column_labels, table.notes)
    schema = Schema("long", described, order, variables=Variables.single(declared.value_kind(names[2])))
    matrix = Matrix(rows, columns, values, row_labels, column_labels, tuple(table.notes), schema)
    return matrix.with_censored(censored), stamps


def _values_and_signs(table: Table, place: int, declared: Declared, name: Any) -> tuple[Floats, Integers | None]:
    """Each record's number and, if any is censored, its sign: −1 for below that number, and 1 for above."""
    parsed, marked = parse_limits(table, [place], declared.spelling)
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


def _without_fills(table: Table, values: Floats, names: list[Any]) -> Floats:
    """The fills of a completed table that is read again must not pass for observations."""
    marks = [at for at, name in enumerate(table.header or ()) if name.rstrip("_") == FILLED and name not in names]
    if not marks:
        return values
    filled = is_true(table.columns[marks[-1]])
    if filled.any():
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

"""The one interpreter of long tables, with a line for each cell."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from rankfill.common.arrays import Floats, Integers
from rankfill.data.censored import Censored, censored_in, relation_columns
from rankfill.data.labels import Labels, label_series
from rankfill.data.schema import NUMERIC, Column, Declared, Schema, numeric_kinds
from rankfill.data.sorting import arrange, factorize
from rankfill.errors import InputError
from rankfill.tables.columns import refuse_codes
from rankfill.tables.ordering import order_in_labels
from rankfill.tables.roles import names_stamps
from rankfill.tables.spelling import parse_limits
from rankfill.tables.table import Table
from rankfill.tables.wide import is_true

FILLED = "filled"  # the column that says which lines of a completed table were filled
_MOST_COMPARED_IDS = 300_000
_SAMPLE = 100_000
_MOST_STAMPS = 30_000_000


@dataclass(frozen=True, eq=False)
class Stamps:
    """When each line was recorded, as the table spells it, with the line's row and column."""

    rows: Integers
    columns: Integers
    times: pl.Series


def interpret(
    ids: list[nw.Series[Any]], table: Table, place: int, names: list[Any], declared: Declared, duplicates: str | None
) -> tuple[Integers, Integers, Floats, Labels, Labels, Schema, Censored | None, Stamps | None]:
    """Sorted cells, their labels, the schema, censored cells and stamps, from the ids and the values at `place`.

    Adds to the table's notes, and takes its columns and the ids away: they are the largest things in memory.
    """
    dtypes = [*(str(each.dtype) for each in ids), str(table.columns[place].dtype)]
    with ThreadPoolExecutor(2) as pool:
        sides = pool.map(factorize, ids)
        values, signs = parse_limits(table, [place], declared.spelling)
        values, signs = values[:, 0], None if signs is None else signs[:, 0]
        (rows, row_labels), (columns, column_labels) = sides
    if declared.only or set(declared.kinds) - {names[2], "*"} or set(declared.kinds.values()) - set(NUMERIC):
        raise InputError(
            f"In a long table only the column of values, {names[2]!r}, has a kind: {', '.join(NUMERIC)}. "
            "To choose among its other columns, use --value, or read it with --layout wide."
        )
    if not declared.kinds and len(values) and np.fmin.reduce(values) <= -99:
        refuse_codes(table, [place], values[:, None])
    relations = relation_columns(table, range(len(table.columns)))
    if len(relations) > 1:  # each measurement has its own, just before it or else just after
        relations = {at: relations[at] for at in (place + 1, place - 1) if at in relations}
    if relations:
        at, stated = relations.popitem()
        table.notes.append(f"Column {table.title(at)} says which values are censored.")
        signs = stated * ~np.isnan(values) | (0 if signs is None else signs)
    if empty := np.count_nonzero(np.isnan(values) if signs is None else np.isnan(values) & (signs == 0)):
        table.notes.append(f"The value is missing in {empty:,} of the records.")
    marks = [at for at, name in enumerate(table.header or ()) if name.rstrip("_") == FILLED and name not in names]
    if marks and (filled := is_true(table.columns[marks[-1]])).any():
        values = np.where(filled, np.nan, values)
        table.notes.append(f"{filled.sum():,} records are marked as filled, and are taken as missing.")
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

    sample = np.r_[values[:: 1 + len(values) // _SAMPLE], values.min(initial=0)]
    kind = next(iter(declared.kinds.values()), numeric_kinds(sample[:, None])[0])
    described = Column("row", dtype=dtypes[0]), Column("column", dtype=dtypes[1])
    value = Column("value", kind, dtype=dtypes[2], declared=bool(declared.kinds))
    order = order_in_labels(declared, row_labels, column_labels, table.notes)
    schema = Schema("long", dict(zip(names, (*described, value), strict=True)), order)
    return rows, columns, values, row_labels, column_labels, schema, censored, stamps


def _look_alikes(labels: Labels) -> list[str]:
    if labels.values.dtype != object or len(labels) > _MOST_COMPARED_IDS:
        return []
    ids = label_series(labels).cast(pl.String)
    plain = ids.str.to_lowercase().str.replace_all(r"\s+", " ").str.strip_chars()
    if not (alike := plain.is_duplicated()).any():
        return []
    first, second = ids.filter(plain == plain.filter(alike)[0])[:2]
    return [
        f"{alike.sum():,} ids in {labels.name!r} differ from another only in case or spacing, such as {first!r} and "
        f"{second!r}. They are kept apart."
    ]

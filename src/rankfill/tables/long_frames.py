"""A frame with a record for each cell. A frame is wide unless it is said, or named, to be long."""

from typing import Any

import narwhals as nw

from rankfill.errors import InputError
from rankfill.tables import long
from rankfill.tables.arrangement import MOST_LONG_COLUMNS, Arrangement, arrangement_of, choose_layout
from rankfill.tables.declared import Declared
from rankfill.tables.frames import as_frame, is_pandas, table_of
from rankfill.tables.marks import FILLED, SUPPORTED
from rankfill.tables.relations import relation_signs
from rankfill.tables.roles import ROLES, names_all, names_stamps, unused_name
from rankfill.tables.table import Table

_NO_KEYS = None, None, None


def arrangement_of_frame(table: Table, declared: Declared) -> Arrangement | None:
    """None for a wide frame. One that is named as long, and would not keep its rows, is refused."""
    names, like, schema = (table.header or [])[:MOST_LONG_COLUMNS], declared.like, declared.schema
    if table.index:
        return None
    if schema is not None:
        return choose_layout(table, declared, None, _NO_KEYS, None) if schema.layout == "long" else None
    if like is not None:
        is_alike = like.layout == "long" and like.columns and set(like.columns) <= set(names)
        return choose_layout(table, declared, None, _NO_KEYS, None) if is_alike else None

    are_clicks = sum(not names_stamps(name) for name in names) == 2
    if declared.only or declared.fill or not names_all(names, *ROLES[: 2 if are_clicks else 3]):
        return None
    found = arrangement_of(table, _NO_KEYS, declared, is_long=False)
    if found is None:
        return None
    if found.keep_rows and found.value is not None:
        return found if set(declared.kinds) <= {names[found.value]} and not declared.names_levels else None
    if declared.kinds:
        return None
    places = zip(ROLES, (found.row, found.column, found.value), strict=True)
    keywords = ", ".join(f"{role}={names[place]!r}" for role, place in places if place is not None)
    raise InputError(
        f"This frame seems to have a row for each cell. Use rankfill.Observations.from_long(frame, {keywords}); "
        "or, if it is a table as it stands, name the columns to fill with fill=."
    )


def heads_of(native: Any, row: int, column: int) -> Any:
    """The first ids of a long frame, which keep its library and their types."""
    frame = nw.from_native(native, eager_only=True)
    heads = frame.head(1).to_native()[[frame.columns[row], frame.columns[column]]]
    return heads.copy() if is_pandas(heads) else heads


def interpret_named(
    frame: Any, row: Any, column: Any, value: Any, duplicates: str | None
) -> tuple[long.Interpreted, Any]:
    """By the names of its columns; with its `heads_of`."""
    records = as_frame(frame)
    if records is None:
        raise InputError(f"from_long takes a pandas or polars frame, not {type(frame).__name__}.")
    if value is None:
        value = unused_name("value", records.columns)
        records = records.with_columns(nw.lit(1.0).alias(value))
    names = [row, column, value]
    for name in names:
        if name not in records.columns:
            raise InputError(f"The frame has no column {name!r}. Its columns are {records.columns}.")
    if len(set(names)) < 3:
        raise InputError("row=, column= and value= must name three different columns.")
    annotations = _annotating_columns(records, names)
    used = [name for name in records.columns if name == value or name in annotations]
    table = table_of(records.to_native()[used])
    ids = [records.get_column(row), records.get_column(column)]
    read = long.interpret(ids, table, used.index(value), names, Declared(), duplicates)
    return read, heads_of(records.to_native(), records.columns.index(row), records.columns.index(column))


def _annotating_columns(records: nw.DataFrame[Any], names: list[Any]) -> list[Any]:
    """The other columns that say something of a record: whether it was filled, when it was made, or a relation."""
    others = [name for name in records.columns if name not in names]
    found = [name for name in others if str(name).rstrip("_") in (FILLED, SUPPORTED) or names_stamps(str(name))]
    texts = [name for name in others if name not in found and not records.get_column(name).dtype.is_numeric()]
    samples = table_of(records.head(1000).to_native()[texts]).columns if texts else []
    for name, sample in zip(texts, samples, strict=True):
        if not sample.count() or relation_signs(sample) is not None:
            found.append(name)
    return found

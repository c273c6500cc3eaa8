"""The marks that a completed table carries, so that its fills never pass for observations when it is read again.

A user's own column may be called "filled" or end in "_filled". It is ours only where the rest of the table shows that.
"""

from collections.abc import Collection
from typing import Any

import polars as pl

from rankfill.tables.columns import TRUTHS
from rankfill.tables.table import Table

FILLED = "filled"  # ends in underscores where the table had that name already
MARK = "_filled"  # ends the name of a wide table's column that says which cells of another were filled
SUPPORTED = "supported"


def mark_name(names: Collection[Any], used: Collection[Any]) -> Any:
    """The column that may hold marks, or None. `used` are those of the ids and the values."""
    return next((name for name in reversed(list(names)) if str(name).rstrip("_") == FILLED and name not in used), None)


def as_marks(cells: pl.Series) -> pl.Series | None:
    """As booleans; None for a column that holds anything else."""
    if cells.dtype not in (pl.Boolean, pl.String):
        return None
    words = cells.cast(pl.String).str.to_lowercase()
    return (words == "true").fill_null(False) if words.drop_nulls().is_in(TRUTHS).all() else None


def long_marks(table: Table, value: int | None) -> pl.Series | None:
    """A long table's column of booleans that is named as marks are. `value` is the place of its values."""
    if value is None or not table.header:
        return None
    name = mark_name(table.header, [table.header[value]])
    return None if name is None else as_marks(table.columns[table.header.index(name)])


def are_ours(names: Collection[Any], fewest_records: int, width: int) -> bool:
    """A file of ours also says which fills are supported. In a frame, each row with a fill has all `width` columns.

    `fewest_records` is the least that any marked row has.
    """
    return SUPPORTED in names or fewest_records >= width


def wide_marks(table: Table, names: list[str], filled: list[int]) -> tuple[dict[int, pl.Series], list[int]]:
    """Each column's marks, by its place; and the places of all the columns that were added to a completed table.

    They are ours only if every one of the columns that would be `filled`, and there are several, has its own.
    """
    places = {name: place for place, name in enumerate(names)} if names[-1].endswith(MARK) else {}
    marks = {}
    added = []
    for place in filled if places else ():
        own = places.get(names[place] + MARK)
        cells = None if own is None else as_marks(table.columns[own])
        if cells is not None:
            marks[place] = cells
            added += [places[names[place] + end] for end in (MARK, "_low", "_high") if names[place] + end in places]
    return (marks, added) if len(marks) > 1 and set(filled) <= {*marks, *added} else ({}, [])

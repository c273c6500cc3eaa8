"""The ways in which a user may point at a set of cells."""

from typing import Any

import narwhals as nw
import numpy as np

from rankfill.common.arrays import Integers
from rankfill.data.labels import Labels, as_ids
from rankfill.data.matrix import Matrix
from rankfill.data.schema import CARRY
from rankfill.errors import InputError
from rankfill.tables import wide
from rankfill.tables.declared import Declared
from rankfill.tables.frames import as_frame, table_of


def is_scipy_sparse(data: Any) -> bool:
    return hasattr(data, "tocoo")


def locate_cells(cells: Any, row_labels: Labels, column_labels: Labels) -> tuple[Integers, Integers]:
    shape = (len(row_labels), len(column_labels))
    if isinstance(cells, Matrix):
        return (
            translate(cells.rows, cells.row_labels, row_labels, "row", cells.is_long),
            translate(cells.columns, cells.column_labels, column_labels, "column", cells.is_long),
        )
    if is_scipy_sparse(cells):
        _require_shape(cells.shape, shape)
        stored = cells.tocoo()
        chosen = stored.data if stored.dtype == bool else ~np.isnan(stored.data)
        return stored.row[chosen].astype(np.int64), stored.col[chosen].astype(np.int64)

    frame = as_frame(cells)
    if frame is not None:
        marked = _marked_in_frame(frame, row_labels, column_labels)
        if marked is not None:
            return marked
        cells = _id_columns(frame, row_labels, column_labels)
    elif not isinstance(cells, tuple):
        table_like = cells if isinstance(cells, np.ndarray) else np.array(list(cells), dtype=object)
        if table_like.dtype == bool or (table_like.size and isinstance(table_like.flat[0], bool | np.bool_)):
            _require_shape(table_like.shape, shape)
            rows, columns = np.nonzero(table_like)
            return rows, columns
        if not all(isinstance(pair, tuple | list | np.ndarray) and len(pair) == 2 for pair in cells):
            raise InputError("Give cells as (row, column) pairs, or as a boolean array of the data's shape.")
        cells = ([pair[0] for pair in cells], [pair[1] for pair in cells])
    return _locate_ids(cells, row_labels, column_labels)


def _marked_in_frame(
    frame: nw.DataFrame[Any], row_labels: Labels, column_labels: Labels
) -> tuple[Integers, Integers] | None:
    """The True cells of a frame of booleans, whose first column may hold labels; None for any other frame."""
    dtypes = list(frame.schema.values())
    if not (dtypes and all(dtype == nw.Boolean for dtype in dtypes[1:] or dtypes)):
        return None

    kinds = {name: "number" if dtype == nw.Boolean else CARRY for name, dtype in frame.schema.items()}
    table = table_of(frame.to_native())
    marks = wide.interpret(table, Declared(kinds, order=False))
    if not (dtypes[0] == nw.Boolean or marks.schema.named("label")):
        return None

    rows, columns = np.nonzero(marks.dense == 1)
    return translate(rows, marks.rows, row_labels, "row"), translate(columns, marks.columns, column_labels, "column")


def _id_columns(frame: nw.DataFrame[Any], row_labels: Labels, column_labels: Labels) -> tuple[Any, ...]:
    """The two columns named as the data's ids are, or else the frame's only two."""
    by_name: dict[str | None, str] = {str(name): name for name in frame.columns}
    names = [by_name[labels.name] for labels in (row_labels, column_labels) if labels.name in by_name]
    if len(set(names)) != 2:
        names = frame.columns
    if len(names) != 2:
        raise InputError("A frame of cells must be all True and False, or have two columns: row id and column id.")
    return tuple(frame.get_column(name) for name in names)


def _locate_ids(cells: tuple[Any, ...], row_labels: Labels, column_labels: Labels) -> tuple[Integers, Integers]:
    if len(cells) != 2:
        raise InputError("A tuple of cells must be (row ids, column ids). Put (row, column) pairs in a list.")
    rows, columns = _known(cells[0], row_labels, "row"), _known(cells[1], column_labels, "column")
    try:
        rows, columns = np.broadcast_arrays(rows, columns)
    except ValueError:
        raise InputError(f"The cells have {rows.size} row ids but {columns.size} column ids.") from None
    return rows.flatten(), columns.flatten()


def translate(positions: Integers, source: Labels, target: Labels, side: str, by_label: bool = False) -> Integers:
    """Positions among `source` as positions among `target`. An unknown id is an error."""
    translated = target.match(source, side, by_label=by_label)[positions]
    _known(source.take(positions[translated < 0][:1]), target, side)
    return translated


def _known(keys: Any, labels: Labels, side: str) -> Integers:
    positions = labels.locate(keys)
    if np.any(positions < 0):
        unknown = as_ids(keys)[positions < 0].tolist()[0]
        example = f" Its {side}s have ids such as {labels.show(0)}." if len(labels) else ""
        raise InputError(f"The data has no {side} {unknown!r}.{example}")
    return positions


def _require_shape(given: tuple[int, ...], shape: tuple[int, int]) -> None:
    if given != shape:
        raise InputError(f"The mask has shape {given}, but the data has shape {shape}.")

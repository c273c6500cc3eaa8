"""Another table, matched by label to a model's rows and columns."""

import warnings
from contextlib import suppress
from typing import Any

import numpy as np

from rankfill.common.arrays import Integers
from rankfill.data.labels import Labels, as_ids, identity
from rankfill.data.schema import Schema
from rankfill.engine.layout import locate_pairs
from rankfill.errors import InputError, UnseenWarning
from rankfill.methods.bayes.method import Bayes
from rankfill.model.model import Model
from rankfill.model.posing import skipping, suited
from rankfill.tables.observations import Observations
from rankfill.tables.roles import names_key


def on_columns(model: Model, given: Any, skip: Any) -> tuple[Observations, Observations | None, Integers]:
    """The data, read as the model's was; its skipped cells; and the model's position for each of its columns.

    Long data gains the model's other columns. A wide table must have them all.
    """
    data, known = Observations.of(given, like=model.schema), model.columns.labels
    fitted = known.head(model.shape[1])
    if data.is_long:
        data = data.extended(data.row_labels, data.column_labels.extended(fitted))
        return *skipping(data, skip), known.search(data.column_labels.values)
    theirs = data.column_labels
    # Ids and codes were never asked for, so a table may lack them.
    needed = (
        np.flatnonzero([not _is_key(model.schema, name) for name in fitted.values])
        if len(model.schema.predictors)
        else None
    )
    if needed is not None and theirs.positional and len(theirs) == len(needed):
        return *skipping(data, skip), needed
    columns = (fitted if theirs.positional or known.positional else known).match(theirs, "column")
    if np.any(columns < 0):
        raise InputError(
            f"The model has no column {theirs.show(np.argmin(columns))}. Give it the kind 'carry' with --kind (kinds= "
            "in rankfill.read or Observations.of), or fit again with it."
        )
    absent = np.setdiff1d(np.arange(len(fitted)) if needed is None else needed, columns)
    if absent.size:
        raise InputError(
            f"The table lacks {len(absent):,} of the model's columns, such as {fitted.show(absent[0])}. "
            "Add them, empty if need be, or give the cells as a long table."
        )
    return *skipping(data, skip), columns


def _is_key(schema: Schema, name: Any) -> bool:
    column = schema.columns.get(name) or schema.columns.get(identity(name))
    if column is None or column.role == "value":
        return False
    return name in schema.numeric_keys or names_key(identity(name), 0)


def on_rows(model: Model, given: Any, skip: Any) -> tuple[Observations, Observations | None, Integers]:
    """The same for new columns, with the model's position for each of the data's rows."""
    data, fitted = suited(Observations.of(given, order=False), Bayes()), model.rows.labels.head(model.shape[0])
    data = data.carrying(data.schema.numeric_keys)
    if data.is_long:
        data = data.extended(data.row_labels.extended(fitted), data.column_labels)
    return *skipping(data, skip), fitted.match(data.row_labels, "row", by_label=data.is_long)


def rows_in(model: Model, data: Observations) -> Integers:
    """The model's position for each of the data's rows, or −1 for one that it never saw."""
    known, theirs = model.rows.labels, data.row_labels
    with suppress(InputError):
        positional = (theirs.positional or known.positional) and not data.is_long
        return (known.head(model.shape[0]) if positional else known).match(theirs, "row", by_label=data.is_long)
    return np.full(len(theirs), -1)


def locate(model: Model, rows: Any, columns: Any) -> tuple[tuple[int, ...], Integers, Integers]:
    """The shape that the ids broadcast to, and their flat positions. An id never seen draws a warning."""
    sides = model.rows.labels, model.columns.labels
    found = locate_pairs(*sides, rows, columns)
    for keys, positions, labels, side in zip((rows, columns), found, sides, ("row", "column"), strict=True):
        _warn_of_unseen(keys, positions, labels, side)
    return found[0].shape, found[0].ravel(), found[1].ravel()


def _warn_of_unseen(keys: Any, positions: Integers, labels: Labels, side: str) -> None:
    unseen = positions < 0
    if unseen.any():
        example = np.broadcast_to(as_ids(keys), positions.shape)[unseen].tolist()[0]
        warnings.warn(
            f"The {side} {example!r} was never seen (the model has ids such as {labels.show(0)}). "
            f"{int(unseen.sum()):,} such predictions rest on offsets alone; `supported` marks them.",
            UnseenWarning,
            stacklevel=4,
        )

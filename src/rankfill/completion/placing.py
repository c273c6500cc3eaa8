"""A model, and the cells aligned with it, for a table other than the one that was fitted."""

from dataclasses import replace
from typing import Any

import numpy as np

from rankfill.common.arrays import Integers
from rankfill.completion import matching
from rankfill.engine.layout import Axis
from rankfill.errors import InputError
from rankfill.model import arranging, folding
from rankfill.model.model import AlignedData, Model
from rankfill.model.patching import patched
from rankfill.tables.observations import Observations


def given(model: Model, table: Any, skip: Any, features: Any) -> tuple[Model, AlignedData, int]:
    """Rows whose cells the model was fitted on keep their fit. The others are folded in, and counted."""
    aligned = AlignedData(*matching.on_columns(model, table, skip))
    data, skipped, columns = aligned.data, aligned.skipped, aligned.columns
    rows = matching.rows_in(model, data)
    changed = folding.changed_rows(model, data, skipped, rows, columns)
    count = int(changed.sum())
    if not count:
        axis = Axis(data.row_labels, model.rows.at(rows))
        schema = folding.schema_for_rows(model, rows)
        constants = tuple(each.for_rows(rows) for each in model.constants)
        shape = len(rows), model.shape[1]
        return replace(model, rows=axis, shape=shape, schema=schema, constants=constants), aligned, 0
    if model.tidy is not None:
        return *_rearranged(model, data, skipped, columns), count
    whole, notes = changed.all() or model.couples_rows, folding.unusual(model, data, columns)
    new = data if whole else data.select(changed[data.rows])
    if not whole and data.censored is not None:
        new = replace(new, censored=data.censored.select(changed[data.censored.rows]))
    folded = folding.fold_rows(model, new, skipped, columns, features)
    model = folded if whole else patched(model, folded, rows, changed)
    example = data.row_labels.show(changed.argmax())
    said = f"Folded in the rows whose cells the model was not fitted on: {count:,}, such as {example}."
    return replace(model, notes=(*notes, said)), aligned, count


def new_rows(model: Model, table: Any, skip: Any, features: Any) -> tuple[Model, AlignedData]:
    data, skipped, columns = matching.on_columns(model, table, skip)
    if not data.shape[0]:
        raise InputError("There are no rows to fold in.")
    if model.tidy is not None:
        return _rearranged(model, data, skipped, columns)
    data = replace(data, notes=data.notes + folding.unusual(model, data, columns))
    return folding.fold_rows(model, data, skipped, columns, features), AlignedData(data, skipped, columns)


def _rearranged(
    model: Model, data: Observations, skipped: Observations | None, columns: Integers
) -> tuple[Model, AlignedData]:
    folded, columns = arranging.on_other_times(model, data, skipped, columns)
    return folded, AlignedData(data, skipped, columns)


def new_columns(model: Model, table: Any, skip: Any, features: Any) -> tuple[Model, AlignedData]:
    data, skipped, rows = matching.on_rows(model, table, skip)
    if not data.shape[1]:
        raise InputError("There are no columns to fold in.")
    return folding.fold_columns(model, data, skipped, rows, features), AlignedData(
        data, skipped, np.arange(data.shape[1])
    )

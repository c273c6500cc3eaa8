"""Answers at times that the table has no row or column for."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from rankfill.common.arrays import Array, Floats
from rankfill.data.labels import Labels, as_ids, identity, label_series
from rankfill.data.schema import Order
from rankfill.errors import InputError
from rankfill.model.arranging import on_other_times
from rankfill.model.model import AlignedData, Model
from rankfill.tables.frames import is_pandas
from rankfill.tables.observations import Observations
from rankfill.tables.times import times_of
from rankfill.validation.holdout import ValidatingMethod


def reaching(model: Model, aligned: AlignedData | None, rows: Any, columns: Any) -> Model:
    """The model or, if some of these ids are times that it lacks, a model of its cells with those times added."""
    order = None if aligned is None else aligned.data.schema.order
    uses_order = isinstance(model.settings.method, ValidatingMethod) and not (model.row_coding or model.column_coding)
    if aligned is None or order is None or order.by is None or not uses_order:
        return model
    if order.groups is not None:
        return _with_records(model, aligned, rows)
    data, are_rows = aligned.data, order.axis == "rows"
    labels = data.row_labels if are_rows else data.column_labels
    ids, times = _absent_times(labels, order, as_ids(rows if are_rows else columns).ravel())
    if not len(ids):
        return model

    grown = labels.extended(Labels(ids))
    row_labels, column_labels = (grown, data.column_labels) if are_rows else (data.row_labels, grown)
    schema = replace(data.schema, order=replace(order, times=np.r_[order.times, times]))
    data = replace(data, row_labels=row_labels, column_labels=column_labels, schema=schema, table=None)
    skipped = aligned.skipped and replace(aligned.skipped, row_labels=row_labels, column_labels=column_labels)
    positions = np.pad(aligned.columns, (0, data.shape[1] - len(aligned.columns)), constant_values=-1)
    return on_other_times(model, data, skipped, positions)[0]


def _with_records(model: Model, aligned: AlignedData, rows: Any) -> Model:
    """For a pandas frame whose index has the keys and the time, so that an id says which unit and time it is."""
    data, order = aligned.data, aligned.data.schema.order
    assert order is not None
    if not is_pandas(data.native) or not {order.by, *order.keys} <= set(data.native.index.names) or aligned.skipped:
        return model
    index, asked = data.native.index, as_ids(rows).ravel()
    unseen = [each for each in asked[data.row_labels.search(asked) < 0].tolist() if np.shape(each) == (index.nlevels,)]
    if not unseen or not index.is_unique:
        return model
    added = type(index).from_tuples(list(dict.fromkeys(unseen)), names=index.names)
    with suppress(InputError):  # they are then ids never seen, like any others
        grown = Observations.of(data.native.reindex(index.append(added)), like=model.schema)
        grown = grown.select(data.find(grown.rows, grown.columns) >= 0)  # any hidden cells stay hidden
        return on_other_times(model, grown, None, aligned.columns)[0]
    return model


def _absent_times(labels: Labels, order: Order, asked: Array) -> tuple[Array, Floats]:
    """Those of the ids that are not among the labels, if all such are times of the order's sort; and their times."""
    if not (labels.positional or (labels.indexed and asked.dtype != object)):
        unseen = as_ids(list({identity(each): each for each in asked[labels.search(asked) < 0].tolist()}.values()))
        with suppress(InputError):  # they are then ids never seen, like any others
            times = times_of(label_series(unseen), "time")
            if times is not None and (times.unit == "step") == (order.unit == "step"):
                values = times.counted_in(order.unit)
                is_new = ~np.isin(values, order.times)
                return unseen[is_new], values[is_new]
    return asked[:0], np.zeros(0)

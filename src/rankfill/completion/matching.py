"""A table of observations, matched by label to a model's rows and columns."""

import warnings
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rankfill.common.arrays import Integers
from rankfill.data import Labels, Observations
from rankfill.errors import InputError, UnseenWarning
from rankfill.model import Model
from rankfill.model.fitting import skipping


@dataclass(frozen=True, eq=False)
class Matched:
    """`rows` and `columns` give the model's position for each of the data's, or −1 for an id that it never saw."""

    data: Observations
    skipped: Observations | None
    rows: Integers
    columns: Integers

    @classmethod
    def as_fitted(cls, data: Observations, skipped: Observations | None) -> Self:
        return cls(data, skipped, np.arange(data.shape[0]), np.arange(data.shape[1]))

    @classmethod
    def of(cls, model: Model, given: Any, skip: Any = None, *, new_rows: bool = False) -> Self:
        """Long data gains the model's other columns. A wide table must have them all."""
        data, known = Observations.of(given), model.columns.labels
        fitted = Labels(known.values[: model.shape[1]], known.name, known.positional)
        if data.is_long:
            columns = known.search(data.column_labels.values)
            data = data.extended(data.row_labels, data.column_labels.extended(fitted))
            columns = np.r_[columns, known.search(data.column_labels.values[len(columns) :])]
        else:
            columns = _positions(data.column_labels, known, model.shape[1], "column")
            _check_columns(data.column_labels, fitted, columns)
        if new_rows:
            rows: Integers = np.arange(data.shape[0])
        else:
            rows = _positions(data.row_labels, model.rows.labels, model.shape[0], "row", data.is_long)
            if np.any(unseen := rows < 0):
                raise InputError(
                    f"The model has never seen {int(unseen.sum()):,} of these rows, such as "
                    f"{data.row_labels.show(np.argmax(unseen))}. New rows go through `fold_in`, or `complete --model`."
                )
        return cls(*skipping(data, skip), rows, columns)


def _positions(theirs: Labels, ours: Labels, count: int, side: str, long: bool = False) -> Integers:
    if long or not (theirs.positional or ours.positional):
        return ours.search(theirs.values)
    if len(theirs) != count:
        raise InputError(
            f"The table has {len(theirs):,} {side}s and the model has {count:,}. Without labels on both, they are "
            "matched by position, so the counts must agree."
        )
    return np.arange(count)


def _check_columns(theirs: Labels, fitted: Labels, columns: Integers) -> None:
    if np.any(columns < 0):
        raise InputError(f"The model has no column {theirs.show(np.argmin(columns))}. Remove it, or fit again with it.")
    if (absent := np.setdiff1d(np.arange(len(fitted)), columns)).size:
        raise InputError(
            f"The table lacks {len(absent):,} of the model's columns, such as {fitted.show(absent[0])}. "
            "Add them, empty if need be, or give the cells as a long table."
        )


def warn_of_unseen(keys: Any, positions: Integers, labels: Labels, side: str) -> None:
    if np.any(unseen := positions < 0):
        example = np.broadcast_to(keys, positions.shape)[unseen].tolist()[0]
        warnings.warn(
            f"The {side} {example!r} was never seen (the model has ids such as {labels.show(0)}). "
            f"{int(unseen.sum()):,} such predictions rest on offsets alone; `supported` marks them.",
            UnseenWarning,
            stacklevel=4,
        )

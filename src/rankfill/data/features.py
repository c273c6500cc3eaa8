"""Side information on rows or columns, as the user gave it."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np

from rankfill.common.arrays import Array
from rankfill.data.frames import as_frame, index_labels, is_number_type, numbers
from rankfill.data.labels import Labels, identity, is_missing
from rankfill.data.roles import ID_NAME
from rankfill.errors import InputError


@dataclass(frozen=True, eq=False, repr=False)
class Features:
    """`columns` maps a name to float64 with NaN, or to text with None; each has an entry for each of `labels`."""

    labels: Labels
    columns: dict[str, Array]

    def __post_init__(self) -> None:
        for name, column in self.columns.items():
            column.flags.writeable = False
            if column.dtype != object and (infinite := np.flatnonzero(np.isinf(column))).size:
                raise InputError(f"The feature {name!r} is infinite for {self.labels.show(infinite[0])}. Correct it.")
        if not self.columns:
            raise InputError("The features have no column beside the ids.")

    def __repr__(self) -> str:
        return f"Features({len(self.labels):,} ids, {len(self.columns):,} columns)"

    @classmethod
    def of(cls, table: Any, labels: Labels) -> Features:
        """A frame is matched to `labels` by id, and a two-dimensional array by position."""
        if isinstance(table, Features):
            features = table
        elif (frame := as_frame(table)) is not None:
            ids, id_column = _ids(frame, labels)
            kept = (series for series in frame.iter_columns() if series.name != id_column)
            features = cls(ids, {identity(series.name): _raw(series, ids) for series in kept})
        else:
            array = _matrix(table)
            features = cls(_by_position(len(array), labels), {str(at): part for at, part in enumerate(array.T)})
        if len(labels) and not np.any(features.labels.search(labels.values) >= 0):
            theirs = f"ids such as {features.labels.show(0)}" if len(features.labels) else "no rows"
            raise InputError(
                f"No id of the features is in the data: the features have {theirs}, and the data has ids such as "
                f"{labels.show(0)}. Spell the ids the same way in both."
            )
        return features


def _matrix(table: Any) -> Array:
    dense = table.toarray() if hasattr(table, "toarray") else table
    try:
        array: Array = np.ma.filled(np.ma.array(dense, dtype=np.float64), np.nan)
    except (TypeError, ValueError):
        raise InputError("An array of features must hold numbers only. Put text features in a frame.") from None
    if array.ndim != 2:
        raise InputError(f"An array of features needs two dimensions, a row for each id, but has shape {array.shape}.")
    return np.array(array)


def _by_position(count: int, labels: Labels) -> Labels:
    if count != len(labels):
        raise InputError(
            f"The features have {count:,} rows and no ids, but the data has {len(labels):,}. "
            "Give a row for each, in order, or add a column of ids."
        )
    return labels


def _ids(frame: nw.DataFrame[Any], labels: Labels) -> tuple[Labels, Any]:
    """The frame's ids, and the name of the column that holds them, if one does."""
    index = frame.to_native().index if frame.implementation.is_pandas() else None
    # An unnamed index beside a column of ids is only what sorting or filtering left behind.
    if labels.name in frame.columns and (index is None or index.name != labels.name):
        return Labels.of(frame.get_column(str(labels.name)).to_list(), labels.name), labels.name
    if index is not None and not (indexed := index_labels(index)).positional:
        return indexed, None
    if not frame.columns or labels.positional:
        return _by_position(len(frame), labels), None
    first = frame.get_column(frame.columns[0])
    named = bool(ID_NAME.fullmatch(str(first.name)))
    if named or (first.n_unique() == len(first) and not first.null_count()):
        ids = Labels.of(first.to_list(), str(first.name))
        if named or not is_number_type(first) or np.mean(ids.search(labels.values) >= 0) >= 0.5:
            return ids, first.name
    if index is not None and len(index) == len(labels) and np.all(labels.search(index) >= 0):
        return Labels.of(index), None
    raise InputError(
        f"The features have no ids to match with the data's, such as {labels.show(0)}: their first column, "
        f"{first.name!r}, starts {first.head(2).to_list()}. Put the ids in a column named {labels.name or 'id'!r} "
        "at the front, or pass an array to match by position."
    )


def _raw(series: nw.Series[Any], ids: Labels) -> Array:
    declared = series.dtype in (nw.Categorical, nw.Enum)
    if not declared and (values := numbers(series, lambda row: f"row {ids.show(row)}")) is not None:
        return values.copy()
    return np.array([None if is_missing(item) else identity(item) for item in series.to_list()], dtype=object)

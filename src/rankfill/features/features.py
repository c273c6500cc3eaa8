"""Side information on rows or columns, as the user gave it."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from rankfill import limits
from rankfill.common.arrays import Array
from rankfill.data.labels import Labels, identity
from rankfill.errors import InputError
from rankfill.tables.columns import Inference
from rankfill.tables.frames import as_frame, index_of, table_of
from rankfill.tables.gaps import Codes, find_gaps
from rankfill.tables.roles import ID_NAME, names_rows
from rankfill.tables.spelling import classify, parse_limits
from rankfill.tables.table import Table, column_names
from rankfill.tables.wide import labels_in


@dataclass(frozen=True, eq=False, repr=False)
class Features:
    """`columns` maps a name to float64 with NaN, or to text with None; each has an entry for each of `labels`.

    A wide sparse matrix stays as it is, in `bits`, and its columns are named by position.
    """

    labels: Labels
    columns: dict[str, Array]
    bits: Any = None

    def __post_init__(self) -> None:
        for name, column in self.columns.items():
            column.flags.writeable = False
            if column.dtype != object and np.isinf(column).any():
                first_id = self.labels.show(np.isinf(column).argmax())
                raise InputError(f"The feature {name!r} is infinite for {first_id}. Correct it.")
        if self.bits is not None and not np.isfinite(self.bits.data).all():
            raise InputError("A sparse matrix of features must hold finite numbers only.")
        if not self.columns and self.bits is None:
            raise InputError("The features have no column beside the ids.")

    def __repr__(self) -> str:
        return f"Features({len(self.labels):,} ids, {len(self.columns):,} columns)"

    @property
    def numeric(self) -> list[str]:
        if self.bits is not None:
            return list(map(str, range(self.bits.shape[1])))
        return [name for name, column in self.columns.items() if column.dtype != object]

    def matrix(self, names: Sequence[str]) -> Any:
        """These columns, as a sparse matrix."""
        from scipy import sparse

        absent = set(names) - set(self.numeric)
        if absent:
            raise InputError(f"The features lack the numbers {min(absent)!r}, which the model was fitted with.")
        if self.bits is not None:
            return self.bits[:, list(map(int, names))]
        batches = (names[first : first + 256] for first in range(0, len(names), 256))  # few are dense at a time
        blocks = [sparse.csr_array(np.column_stack([self.columns[name] for name in batch])) for batch in batches]
        return sparse.hstack(blocks, "csr")

    @classmethod
    def of(cls, table: Any, labels: Labels) -> Features:
        """A frame is matched to `labels` by id, and a two-dimensional array by position."""
        frame = as_frame(table)
        if isinstance(table, Features):
            features = table
        elif frame is not None:
            features = cls.from_table(table_of(frame.to_native()), labels)
        elif hasattr(table, "tocsr") and table.shape[1] > limits.FEATURE_WIDTH:
            features = cls(_by_position(table.shape[0], labels), {}, table.tocsr().astype(np.float64))
        else:
            array = _matrix(table)
            columns = {str(place): column for place, column in enumerate(array.T)}
            features = cls(_by_position(len(array), labels), columns)

        if len(labels) and not np.any(features.labels.search(labels.values) >= 0):
            theirs = f"ids such as {features.labels.show(0)}" if len(features.labels) else "no rows"
            raise InputError(
                f"No id of the features is in the data: the features have {theirs}, and the data has ids such as "
                f"{labels.show(0)}. Spell the ids the same way in both."
            )
        return features

    @classmethod
    def from_table(cls, table: Table, labels: Labels) -> Features:
        """From a file's or a frame's table, with ids that are like `labels` or else a row for each of them."""
        ids = _ids(table, labels)
        id_place = ids if isinstance(ids, int) else None
        if id_place is not None and table.native is None:
            table.drop_blank_rows()

        names = column_names(table)
        inference = Inference(find_gaps(table, Codes()).table)
        places = [place for place in range(len(names)) if place != id_place]
        text_places = {
            place
            for place in inference.suspects
            if table.dtypes[place] != pl.Boolean and inference.kind(place)[0] != "number"
        }
        numeric_places = [place for place in places if place not in text_places]

        numbers, _ = parse_limits(inference.table, numeric_places)
        columns = dict(zip(numeric_places, numbers.T.copy(), strict=True))
        for place in text_places.intersection(places):
            levels = [None if answer is None else identity(answer) for answer in inference.answers(place)]
            columns[place] = np.array(levels, object)

        feature_labels = labels_in(table, ids) if isinstance(ids, int) else ids
        return cls(feature_labels, {names[place]: columns[place] for place in places})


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


def _ids(table: Table, labels: Labels) -> Labels | int:
    """The table's ids, or the place of the column that holds them."""
    header = table.header or []
    index = index_of(table)
    # An unnamed index beside a column of ids is only what sorting or filtering left behind.
    if labels.name in header and (index is None or index.name != labels.name):
        return header.index(labels.name)
    if index is not None and not index.positional:
        return index
    if not table.columns:
        return _by_position(len(table), labels)

    first = table.columns[0].drop_nulls()
    if header and (table.index or (ID_NAME.fullmatch(header[0]) and header[0].lower() != "name")):
        if not labels.positional or np.all(labels.search(first) >= 0):
            return 0
        raise InputError(
            f"Column {table.title(0)} of the features has ids, but the data has none and goes by position, from 0. "
            "Label the data too, or remove the column and give the rows in the data's order."
        )
    if labels.positional:
        return _by_position(len(table), labels)

    if not first.dtype.is_nested() and first.is_unique().all():
        matched = np.count_nonzero(labels.search(first) >= 0)
        _, words = classify(first)
        if words.any() or (header and names_rows(header[0])) or 2 * matched >= len(labels):
            return 0
    if index is not None and len(index) == len(labels) and (labels.indexed or np.all(labels.search(index.values) >= 0)):
        return labels if labels.indexed else index
    raise InputError(
        f"The features have no ids to match with the data's, such as {labels.show(0)}. Put the ids first, in a column "
        f"named {labels.name or 'id'!r}, or pass an array to match by position."
    )

"""The observed cells of a matrix: the one form in which data reaches every method."""

from __future__ import annotations

import os
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from typing import Any

import narwhals as nw
import numpy as np

from rankfill import limits
from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.data.cells import arrange, factorize
from rankfill.data.forms import ArrayForm, Form, LongForm, SparseForm
from rankfill.data.frames import as_frame, numbers, split_wide
from rankfill.data.labels import Labels, is_missing
from rankfill.data.selection import is_sparse, locate_cells, translate
from rankfill.errors import InputError, LimitError


@dataclass(frozen=True, eq=False, repr=False)
class Observations:
    """Labelled, sparse and immutable. Cell i is `values[i]` at `(rows[i], columns[i])`, sorted by row then column."""

    rows: Integers
    columns: Integers
    values: Floats
    row_labels: Labels
    column_labels: Labels
    notes: tuple[str, ...] = ()
    form: Form = field(default_factory=ArrayForm)

    def __post_init__(self) -> None:
        for array in (self.rows, self.columns, self.values):
            array.flags.writeable = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Observations, tuple(getattr(self, part.name) for part in fields(self))

    @classmethod
    def of(cls, data: Any, *, duplicates: str | None = None) -> Observations:
        """From an array with NaN, a masked array, a scipy sparse matrix, or a wide pandas or polars frame."""
        if isinstance(data, Observations):
            return data
        if isinstance(data, str | os.PathLike):
            raise InputError(f"Expected data, not a path. Load the file with rankfill.read({str(data)!r}).")
        if is_sparse(data):
            _check_matrix(data.shape, data.dtype)
            stored = data.tocoo()
            sides = Labels.range(data.shape[0]), Labels.range(data.shape[1])
            cells = cls.from_cells(stored.row, stored.col, stored.data, *sides, duplicates=duplicates)
            return replace(cells, form=SparseForm(type(data)))
        if (frame := as_frame(data)) is not None:
            table = split_wide(frame)
            return cls.from_dense(table.dense, table.row_labels, table.column_labels, table.form, table.notes)
        dense = _as_matrix(data)
        form = ArrayForm(masked=isinstance(data, np.ma.MaskedArray))
        return cls.from_dense(dense, Labels.range(dense.shape[0]), Labels.range(dense.shape[1]), form)

    @classmethod
    def from_dense(
        cls, dense: Floats, row_labels: Labels, column_labels: Labels, form: Form, notes: Iterable[str] = ()
    ) -> Observations:
        rows, columns = np.nonzero(~np.isnan(dense))
        cells = cls.from_cells(rows, columns, dense[rows, columns], row_labels, column_labels)
        return replace(cells, form=form, notes=tuple(notes))

    @classmethod
    def from_long(cls, frame: Any, *, row: Any, column: Any, value: Any, duplicates: str | None = None) -> Observations:
        """From a frame with a line for each cell. A cell given two values is refused, unless `duplicates` is
        "mean" or "last". A line with a missing value still puts its ids in the shape."""
        table = as_frame(frame)
        if table is None:
            raise InputError(f"from_long takes a pandas or polars frame, not {type(frame).__name__}.")
        for name in (row, column, value):
            if name not in table.columns:
                raise InputError(f"The frame has no column {name!r}. Its columns are {table.columns}.")
        if len({row, column, value}) < 3:
            raise InputError("row=, column= and value= must name three different columns.")
        row_ids, column_ids = table.get_column(row), table.get_column(column)
        rows, row_labels = factorize(row_ids)
        columns, column_labels = factorize(column_ids)
        values = numbers(table.get_column(value), lambda line: f"record {line + 1}", required=True)
        cells = cls.from_cells(rows, columns, values, row_labels, column_labels, duplicates=duplicates)
        text = (nw.String, nw.Categorical, nw.Enum)
        form = LongForm(
            table.implementation.value, (row, column, value), (row_ids.dtype in text, column_ids.dtype in text)
        )
        return replace(cells, form=form)

    @classmethod
    def from_cells(
        cls,
        rows: Any,
        columns: Any,
        values: Any,
        row_labels: Labels,
        column_labels: Labels,
        *,
        duplicates: str | None = None,
    ) -> Observations:
        """From positions among the given labels, in any order. A NaN value is a missing cell."""
        values = np.asarray(values, dtype=np.float64, order="C")
        rows, columns = _positions(rows, row_labels, "row"), _positions(columns, column_labels, "column")
        if values.ndim != 1 or not rows.shape == columns.shape == values.shape:
            raise InputError("Rows, columns and values must be flat and of one length.")
        rows, columns, values, notes = arrange(rows, columns, values, row_labels, column_labels, duplicates)
        return cls(rows, columns, values, row_labels, column_labels, tuple(notes))

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_labels), len(self.column_labels)

    @property
    def is_long(self) -> bool:
        return isinstance(self.form, LongForm)

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        height, width = self.shape
        share = 100 * len(self) / max(height * width, 1)
        return f"Observations({height:,} × {width:,}, {len(self):,} observed, {share:.3g}%)"

    def locate(self, cells: Any) -> tuple[Integers, Integers]:
        """The positions of `cells`: a tuple (row ids, column ids), a list of (row, column) pairs, a boolean array or
        frame, a frame of two id columns, a sparse matrix or an Observations. An unknown id is an error."""
        if isinstance(cells, Observations):
            return (
                translate(cells.rows, cells.row_labels, self.row_labels, "row"),
                translate(cells.columns, cells.column_labels, self.column_labels, "column"),
            )
        return locate_cells(cells, self.row_labels, self.column_labels)

    def find(self, rows: Any, columns: Any) -> Integers:
        """For cells given by position, the index into `values`; -1 where unobserved or outside the matrix."""
        rows, columns = np.broadcast_arrays(np.asarray(rows, dtype=np.int64), np.asarray(columns, dtype=np.int64))
        height, width = self.shape
        # Only the rows asked for are keyed, so that going through the matrix by blocks costs one pass.
        span = np.clip([rows.min(initial=height), rows.max(initial=-1) + 1], 0, height).astype(np.int32)
        start, stop = np.searchsorted(self.rows, span)
        if start >= stop:
            return np.full(rows.shape, -1, dtype=np.int64)
        keys = self.rows[start:stop].astype(np.int64) * width + self.columns[start:stop]
        wanted = rows * width + columns
        nearest = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        return np.where((keys[nearest] == wanted) & (columns >= 0) & (columns < width), nearest + start, -1)

    def without(self, cells: Any) -> Observations:
        """The same matrix with `cells` hidden. See `locate` for the ways to give them."""
        found = self.find(*self.locate(cells))
        keep = np.ones(len(self), dtype=bool)
        keep[found[found >= 0]] = False
        return self.select(keep)

    def select(self, keep: Booleans) -> Observations:
        keep = np.asarray(keep)
        if keep.dtype != bool or keep.shape != self.values.shape:
            raise InputError(f"Expected True or False for each of the {len(self):,} observed cells.")
        return replace(self, rows=self.rows[keep], columns=self.columns[keep], values=self.values[keep])

    def with_values(self, values: Any) -> Observations:
        values = np.array(values, dtype=np.float64)
        if values.shape != self.values.shape or not np.isfinite(values).all():
            raise InputError(f"Expected a finite number for each of the {len(self):,} observed cells.")
        return replace(self, values=values)

    def transposed(self) -> Observations:
        flipped = self.from_cells(self.columns, self.rows, self.values, self.column_labels, self.row_labels)
        return replace(flipped, notes=self.notes)

    def extended(self, row_labels: Labels, column_labels: Labels) -> Observations:
        """The same cells in a larger matrix, whose labels begin with the present ones."""
        if not (row_labels.starts_with(self.row_labels) and column_labels.starts_with(self.column_labels)):
            raise InputError("The new labels must begin with the present ones, in order.")
        if not self.is_long and (len(row_labels), len(column_labels)) != self.shape:
            raise InputError("Only long data can take new ids. Add empty rows or columns to the table instead.")
        return replace(self, row_labels=row_labels, column_labels=column_labels)

    def check_dense(self) -> None:
        """Refuse a matrix too large to hold cell by cell."""
        height, width = self.shape
        if height * width > limits.DENSE_OUTPUT_CELLS:
            raise LimitError(
                f"The full {height:,} × {width:,} matrix is past the limit of {limits.DENSE_OUTPUT_CELLS:,} cells. "
                "Ask for the cells you need with `predict`, or for each row's best with `top`."
            )

    def to_dense(self) -> Floats:
        self.check_dense()
        dense = np.full(self.shape, np.nan)
        dense[self.rows, self.columns] = self.values
        return dense

    def rebuild(self, dense: Floats) -> Any:
        """`dense` in the input's type and labels, with the observed cells untouched. NaN stays empty."""
        dense = np.array(dense, dtype=np.float64)
        if dense.shape != self.shape:
            raise InputError(f"Expected a matrix of shape {self.shape}, not {dense.shape}.")
        dense[self.rows, self.columns] = self.values
        if not isinstance(self.form, LongForm):
            return self.form.rebuild(dense)
        filled = ~np.isnan(dense)
        filled[self.rows, self.columns] = False
        return self.form.rebuild(dense, filled, self.row_labels, self.column_labels)


def _positions(given: Any, labels: Labels, side: str) -> Integers:
    positions = np.asarray(given)
    if not positions.size:
        return positions.astype(np.int32)
    if positions.dtype.kind not in "iu" or positions.min() < 0 or positions.max() >= len(labels):
        raise InputError(f"Each {side} position must be an integer from 0 to {len(labels) - 1}.")
    return positions.astype(np.int32, copy=False)


def _check_matrix(shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
    if len(shape) != 2:
        raise InputError(f"Expected a matrix with two dimensions, but got shape {shape}.")
    if dtype.kind not in "biufOU":
        raise InputError(f"Expected real numbers, but got {dtype}.")
    if max(shape) > limits.SIDE_LENGTH:
        raise LimitError(f"The shape {shape} is past the limit of {limits.SIDE_LENGTH:,} rows or columns.")


def _as_matrix(data: Any) -> Floats:
    try:
        array = np.asarray(data)
    except ValueError:
        raise InputError("The rows differ in length. Mark each missing cell with NaN or None.") from None
    _check_matrix(array.shape, array.dtype)
    hidden = np.ma.getmask(data)
    if array.dtype.kind in "biuf":
        return np.where(hidden, np.nan, array.astype(np.float64, copy=False))
    dense = np.full(array.shape, np.nan)
    for cell, item in np.ndenumerate(np.where(hidden, np.array(None), array)):
        try:
            dense[cell] = np.nan if is_missing(item) else float(item)
        except (TypeError, ValueError):
            raise InputError(f"The cell {cell} holds {item!r}. Give a number, or NaN if it is missing.") from None
    return dense

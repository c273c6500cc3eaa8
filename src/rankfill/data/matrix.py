"""The observed cells of a matrix: the one form in which data reaches every method."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

import numpy as np

from rankfill import limits
from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.data.censored import Censored
from rankfill.data.labels import Labels
from rankfill.data.schema import Schema
from rankfill.data.sorting import arrange
from rankfill.errors import InputError, LimitError


@dataclass(frozen=True, eq=False, repr=False)
class Matrix:
    """Labelled, sparse and immutable. Cell i is `values[i]` at `(rows[i], columns[i])`, sorted by row then column.

    A level's value is its position among its kind's levels. The `censored` cells have a limit in place of a value, and
    are not among the observed ones.
    """

    rows: Integers
    columns: Integers
    values: Floats
    row_labels: Labels
    column_labels: Labels
    notes: tuple[str, ...] = ()
    schema: Schema = field(default_factory=lambda: Schema("array"))
    censored: Censored | None = None

    def __post_init__(self) -> None:
        for array in (self.rows, self.columns, self.values):
            array.flags.writeable = False

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), tuple(getattr(self, part.name) for part in fields(self) if part.init)

    @classmethod
    def from_dense(
        cls, dense: Floats, row_labels: Labels, column_labels: Labels, schema: Schema, notes: Iterable[str] = ()
    ) -> Self:
        seen = ~np.isnan(dense)
        rows = np.repeat(np.arange(len(dense), dtype=np.int32), seen.sum(axis=1))
        columns = np.broadcast_to(np.arange(dense.shape[1], dtype=np.int32), dense.shape)[seen]
        values = dense[seen]
        if np.isinf(values).any():
            arrange(rows, columns, values, row_labels, column_labels, None)  # names the cell
        return cls(rows, columns, values, row_labels, column_labels, tuple(notes), schema)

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
    ) -> Self:
        """From positions among the given labels, in any order. A NaN value is a missing cell."""
        values = np.asarray(values, dtype=np.float64, order="C")
        rows, columns = _positions(rows, row_labels, "row"), _positions(columns, column_labels, "column")
        if values.ndim != 1 or not rows.shape == columns.shape == values.shape:
            raise InputError("Rows, columns and values must be flat and of one length.")
        rows, columns, values, notes = arrange(rows, columns, values, row_labels, column_labels, duplicates)
        return cls(rows, columns, values, row_labels, column_labels, tuple(notes))

    def marking(self, rows: Integers, columns: Integers) -> Self:
        """A set of cells, given by position, under these labels."""
        return self.from_cells(rows, columns, np.zeros(len(rows)), self.row_labels, self.column_labels)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.row_labels), len(self.column_labels)

    @property
    def is_long(self) -> bool:
        return self.schema.layout == "long"

    def __len__(self) -> int:
        return len(self.values)

    def __repr__(self) -> str:
        height, width = self.shape
        share = 100 * len(self) / max(height * width, 1)
        censored = f", {len(self.censored):,} censored" if self.censored else ""
        return f"{type(self).__name__}({height:,} × {width:,}, {len(self):,} observed, {share:.3g}%{censored})"

    def match(self, rows: Labels, columns: Labels) -> tuple[Integers, Integers]:
        """The position among another matrix's labels of each row and each column; −1 for an id that it lacks."""
        return (
            rows.match(self.row_labels, "row", by_label=self.is_long),
            columns.match(self.column_labels, "column", by_label=self.is_long),
        )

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

    def apart_from(self, cells: Matrix) -> Self:
        """Without a set of cells under these labels, censored ones included."""
        kept = self.select(cells.find(self.rows, self.columns) < 0)
        if self.censored is None:
            return kept
        return replace(kept, censored=self.censored.select(cells.find(self.censored.rows, self.censored.columns) < 0))

    def with_censored(self, cells: Censored | None) -> Self:
        """A cell that also has an exact value keeps that."""
        return replace(self, censored=cells and cells.select(self.find(cells.rows, cells.columns) < 0))

    def estimated(self, values: Floats | None = None) -> Self:
        """With the censored cells among the observed ones too: at these values, or else at their limits."""
        cells = self.censored
        if cells is None:
            return self
        parts = np.r_[self.rows, cells.rows], np.r_[self.columns, cells.columns]
        values = np.r_[self.values, cells.limits if values is None else values]
        whole = self.from_cells(*parts, values, self.row_labels, self.column_labels)
        return replace(self, rows=whole.rows, columns=whole.columns, values=whole.values)

    def exact(self) -> Booleans:
        """Which cells are not `estimated` ones."""
        marks = np.ones(len(self) + 1, bool)
        if self.censored is not None:
            marks[self.find(self.censored.rows, self.censored.columns)] = False
        return marks[:-1]

    def select(self, keep: Booleans) -> Self:
        keep = np.asarray(keep)
        if keep.dtype != bool or keep.shape != self.values.shape:
            raise InputError(f"Expected True or False for each of the {len(self):,} observed cells.")
        return replace(self, rows=self.rows[keep], columns=self.columns[keep], values=self.values[keep])

    def with_values(self, values: Any) -> Self:
        values = np.array(values, dtype=np.float64)
        if values.shape != self.values.shape or not np.isfinite(values).all():
            raise InputError(f"Expected a finite number for each of the {len(self):,} observed cells.")
        return replace(self, values=values)

    def transposed(self) -> Self:
        flipped = self.from_cells(self.columns, self.rows, self.values, self.column_labels, self.row_labels)
        censored = self.censored and self.censored.moved(self.censored.columns, self.censored.rows)
        return replace(flipped, notes=self.notes, censored=censored)

    def require_dense(self) -> None:
        """Refuse a matrix too large to hold cell by cell."""
        height, width = self.shape
        if height * width > limits.DENSE_OUTPUT_CELLS:
            raise LimitError(
                f"The full {height:,} × {width:,} matrix is past the limit of {limits.DENSE_OUTPUT_CELLS:,} cells. "
                "Ask for the cells you need with `predict`, or for each row's best with `top`."
            )

    def to_dense(self) -> Floats:
        self.require_dense()
        dense = np.full(self.shape, np.nan)
        dense[self.rows, self.columns] = self.values
        return dense


def _positions(given: Any, labels: Labels, side: str) -> Integers:
    positions = np.asarray(given)
    if not positions.size:
        return positions.astype(np.int32)
    if positions.dtype.kind not in "iu" or positions.min() < 0 or positions.max() >= len(labels):
        raise InputError(f"Each {side} position must be an integer from 0 to {len(labels) - 1}.")
    return positions.astype(np.int32, copy=False)

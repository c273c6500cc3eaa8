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
from rankfill.data.censored import Censored, relation_signs
from rankfill.data.labels import Labels, is_missing
from rankfill.data.schema import NUMERIC, Column, Declared, Schema, numeric_kinds
from rankfill.data.sorting import arrange
from rankfill.errors import InputError, LimitError
from rankfill.tables import long, rebuilding, wide
from rankfill.tables.arrangement import MOST_LONG_COLUMNS
from rankfill.tables.frames import as_frame, table_of
from rankfill.tables.ordering import order_in_labels
from rankfill.tables.roles import ROLES, names_stamps, plays, unused_name
from rankfill.tables.selection import is_sparse, locate_cells, translate
from rankfill.tables.spelling import COMMAS
from rankfill.tables.table import Table


@dataclass(frozen=True, eq=False, repr=False)
class Observations:
    """Labelled, sparse and immutable. Cell i is `values[i]` at `(rows[i], columns[i])`, sorted by row then column.

    A category's value is its place among the schema's levels. The last fields say where the cells came from: the wide
    `table`, an object of the input's type, what was `declared` of it, and the permissions of its file.
    The `censored` cells have a limit in place of a value, and are not among the observed ones.
    """

    rows: Integers
    columns: Integers
    values: Floats
    row_labels: Labels
    column_labels: Labels
    notes: tuple[str, ...] = ()
    schema: Schema = field(default_factory=lambda: Schema("array"))
    table: Table | None = None
    native: Any = None
    declared: Declared = field(default_factory=Declared)
    mode: int = 0o777
    censored: Censored | None = None
    stamps: long.Stamps | None = None

    def __post_init__(self) -> None:
        for array in (self.rows, self.columns, self.values):
            array.flags.writeable = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Observations, tuple(getattr(self, part.name) for part in fields(self))

    @classmethod
    def of(cls, data: Any, *, duplicates: str | None = None, **declarations: Any) -> Observations:
        """From an array with NaN, a masked array, a scipy sparse matrix, or a wide pandas or polars frame.

        `kinds`, `only`, `order` and `group` are as in `rankfill.complete`. `like` is a schema to read the data by.
        """
        if isinstance(data, Observations):
            return data._declaring(declarations) if any(each is not None for each in declarations.values()) else data
        if isinstance(data, str | os.PathLike):
            raise InputError(f"Expected data, not a path. Load the file with rankfill.read({str(data)!r}).")
        declared = Declared().adding(**declarations)
        if is_sparse(data):
            _require_matrix(data.shape, data.dtype)
            stored = data.tocoo()
            sides = Labels.range(data.shape[0]), Labels.range(data.shape[1])
            cells = cls.from_cells(stored.row, stored.col, stored.data, *sides, duplicates=duplicates)
            return replace(cells, schema=Schema("sparse"), native=type(data)((1, 1)))._declaring(declarations)
        if (frame := as_frame(data)) is not None:
            if not (declared.only or declared.kinds or declared.like):
                _refuse_long(frame.columns[:MOST_LONG_COLUMNS])
            return cls.from_wide(table_of(frame.to_native()), declared)
        dense, native = _as_matrix(data), np.ma.zeros(0) if isinstance(data, np.ma.MaskedArray) else None
        if _needs_table(declared):
            return replace(cls.from_wide(table_of(dense), declared), native=native)
        shared = {kind: Column("value", kind, dtype="Float64") for kind in NUMERIC}
        schema = Schema("array", {place: shared[kind] for place, kind in enumerate(numeric_kinds(dense))})
        cells = cls.from_dense(dense, Labels.range(dense.shape[0]), Labels.range(dense.shape[1]), schema)
        return replace(cells, native=native)._declaring(declarations)

    def _declaring(self, declarations: dict[str, Any]) -> Observations:
        """The same data, read again with more said of it. Cells that were hidden stay hidden."""
        declared, table = self.declared.adding(**declarations), self.table
        if self.schema.layout == "coded" or (
            declared.like is not None and declarations == {"like": self.declared.like}
        ):
            return self
        if table is None and self.schema.layout == "array" and _needs_table(declared):
            table = table_of(self.to_dense())
        if table is None:
            if declarations.get("kinds") or declarations.get("only"):
                raise InputError("kinds= and only= name the columns of a wide table or an array, and this is neither.")
            notes = list(self.notes)
            schema = replace(self.schema, order=order_in_labels(declared, self.row_labels, self.column_labels, notes))
            return replace(self, schema=schema, declared=declared, notes=tuple(dict.fromkeys(notes)))
        again = replace(self.from_wide(table, declared), native=self.native, mode=self.mode)
        before = self.column_labels.search(again.column_labels.values)[again.columns]
        return again.select((before < 0) | (self.find(again.rows, before) >= 0))

    @classmethod
    def from_wide(cls, table: Table, declared: Declared) -> Observations:
        table, said = replace(table, notes=list(table.notes)), table.notes
        dense, rows, columns, schema, censored = wide.interpret(table, declared)
        cells = cls.from_dense(dense, rows, columns, schema, table.notes)
        table.notes = [note for note in table.notes if note in said or note == COMMAS]
        return replace(cells, table=table, native=table.native, declared=declared, censored=censored)

    @classmethod
    def from_dense(
        cls, dense: Floats, row_labels: Labels, column_labels: Labels, schema: Schema, notes: Iterable[str] = ()
    ) -> Observations:
        seen = ~np.isnan(dense)
        rows = np.repeat(np.arange(len(dense), dtype=np.int32), seen.sum(axis=1))
        columns = np.broadcast_to(np.arange(dense.shape[1], dtype=np.int32), dense.shape)[seen]
        if np.isinf(values := dense[seen]).any():
            arrange(rows, columns, values, row_labels, column_labels, None)  # names the cell
        return cls(rows, columns, values, row_labels, column_labels, tuple(notes), schema)

    @classmethod
    def from_long(
        cls, frame: Any, *, row: Any, column: Any, value: Any = None, duplicates: str | None = None
    ) -> Observations:
        """From a frame with a line for each cell. A cell given two values is refused, unless `duplicates` is
        "mean" or "last". A line with a missing value still puts its ids in the shape. Without `value`, the lines are
        clicks."""
        lines = as_frame(frame)
        if lines is None:
            raise InputError(f"from_long takes a pandas or polars frame, not {type(frame).__name__}.")
        if value is None:
            value = unused_name("value", lines.columns)
            lines = lines.with_columns(nw.lit(1.0).alias(value))
        names = [row, column, value]
        for name in names:
            if name not in lines.columns:
                raise InputError(f"The frame has no column {name!r}. Its columns are {lines.columns}.")
        if len(set(names)) < 3:
            raise InputError("row=, column= and value= must name three different columns.")
        marks = [name for name in lines.columns if str(name).rstrip("_") == long.FILLED and name not in names]
        others = [name for name in lines.columns if name not in (*names, *marks) and not lines[name].dtype.is_numeric()]
        texts = table_of(lines.head(1000).to_native()[others]).columns if others else []
        marks += [name for name in lines.columns if names_stamps(str(name)) and name not in names]
        marks += [
            name
            for name, text in zip(others, texts, strict=True)
            if not text.count() or relation_signs(text) is not None
        ]
        table, ids = (
            table_of(lines.to_native()[[name for name in lines.columns if name in (value, *marks)]]),
            list(map(lines.get_column, names[:2])),
        )
        place = [name for name in lines.columns if name in (value, *marks)].index(value)
        cells = long.interpret(ids, table, place, names, Declared(), duplicates)
        heads = lines.head(1).to_native()[names[:2]]
        native = heads.copy() if hasattr(heads, "iloc") else heads
        return cls(*cells[:5], tuple(table.notes), cells[5], native=native, stamps=cells[7]).with_censored(cells[6])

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

    def marking(self, rows: Integers, columns: Integers) -> Observations:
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
        return f"Observations({height:,} × {width:,}, {len(self):,} observed, {share:.3g}%{censored})"

    def locate(self, cells: Any) -> tuple[Integers, Integers]:
        """The positions of `cells`: a tuple (row ids, column ids), a list of (row, column) pairs, a boolean array or
        frame, a frame of two id columns, a sparse matrix or an Observations. An unknown id is an error."""
        if isinstance(cells, Observations):
            return (
                translate(cells.rows, cells.row_labels, self.row_labels, "row", cells.is_long),
                translate(cells.columns, cells.column_labels, self.column_labels, "column", cells.is_long),
            )
        return locate_cells(cells, self.row_labels, self.column_labels)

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

    def without(self, cells: Any) -> Observations:
        """The same matrix with `cells` hidden. See `locate` for the ways to give them."""
        return self.apart_from(self.marking(*self.locate(cells)))

    def apart_from(self, cells: Observations) -> Observations:
        """Without a set of cells under these labels, censored ones included."""
        limits = self.censored and self.censored.select(cells.find(self.censored.rows, self.censored.columns) < 0)
        return replace(self.select(cells.find(self.rows, self.columns) < 0), censored=limits)

    def with_censored(self, cells: Censored | None) -> Observations:
        """A cell that also has an exact value keeps that."""
        return replace(self, censored=cells and cells.select(self.find(cells.rows, cells.columns) < 0))

    def estimated(self, values: Floats | None = None) -> Observations:
        """With the censored cells among the observed ones too: at these values, or else at their limits."""
        if (cells := self.censored) is None:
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
        censored = self.censored and self.censored.moved(self.censored.columns, self.censored.rows)
        return replace(flipped, notes=self.notes, censored=censored)

    def extended(self, row_labels: Labels, column_labels: Labels) -> Observations:
        """The same cells in a larger matrix, whose labels begin with the present ones."""
        if not (row_labels.starts_with(self.row_labels) and column_labels.starts_with(self.column_labels)):
            raise InputError("The new labels must begin with the present ones, in order.")
        if not self.is_long and (len(row_labels), len(column_labels)) != self.shape:
            raise InputError("Only long data can take new ids. Add empty rows or columns to the table instead.")
        grown = replace(self, row_labels=row_labels, column_labels=column_labels)
        return grown if grown.shape == self.shape or self.schema.order is None else grown._declaring({})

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

    def rebuild(self, dense: Floats) -> Any:
        """`dense` in the input's type and labels, with the observed cells untouched. NaN stays empty."""
        dense = np.array(dense, dtype=np.float64)
        if dense.shape != self.shape:
            raise InputError(f"Expected a matrix of shape {self.shape}, not {dense.shape}.")
        dense[self.rows, self.columns] = self.values
        return rebuilding.rebuild(self, dense)


def _needs_table(declared: Declared) -> bool:
    """Whether an array's columns are anything but numbers."""
    like = declared.like
    if like is not None and like.layout == "array":
        return any(column.kind not in NUMERIC or column.declared for column in like.columns.values())
    return bool(declared.kinds or declared.only or declared.group is not None)


def _refuse_long(names: list[Any]) -> None:
    found = {role: next((name for name in names if plays(str(name), role)), None) for role in ROLES}
    stamps = [name for name in names if names_stamps(str(name))]
    if len(names) - len(stamps) == 2 and found["value"] is None:  # clicks
        del found["value"]
    if None not in found.values():
        keywords = ", ".join(f"{role}={name!r}" for role, name in found.items())
        raise InputError(
            f"This frame seems to have a line for each cell. Use rankfill.Observations.from_long(frame, {keywords}); "
            "or, if it is a matrix as it stands, say which columns to complete with only=."
        )


def _positions(given: Any, labels: Labels, side: str) -> Integers:
    positions = np.asarray(given)
    if not positions.size:
        return positions.astype(np.int32)
    if positions.dtype.kind not in "iu" or positions.min() < 0 or positions.max() >= len(labels):
        raise InputError(f"Each {side} position must be an integer from 0 to {len(labels) - 1}.")
    return positions.astype(np.int32, copy=False)


def _require_matrix(shape: tuple[int, ...], dtype: np.dtype[Any]) -> None:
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
    _require_matrix(array.shape, array.dtype)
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

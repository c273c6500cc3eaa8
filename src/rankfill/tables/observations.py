"""A matrix together with the table that it was read from."""

from __future__ import annotations

import os
from dataclasses import dataclass, field, fields, replace
from pathlib import Path
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from rankfill.common.arrays import Floats, Integers
from rankfill.data.labels import Labels, identity
from rankfill.data.matrix import Matrix
from rankfill.data.schema import CARRY, Column, Schema
from rankfill.data.variables import Variables
from rankfill.errors import InputError
from rankfill.tables import long, long_frames, rebuilding, wide
from rankfill.tables.arrangement import Arrangement, Keys, choose_layout
from rankfill.tables.arrays import as_matrix, require_matrix
from rankfill.tables.deciding import decide_for
from rankfill.tables.declared import Declared
from rankfill.tables.frames import as_frame, table_of
from rankfill.tables.frequency import with_absent_rows
from rankfill.tables.gaps import find_gaps
from rankfill.tables.ordering import order_in_labels
from rankfill.tables.selection import is_scipy_sparse, locate_cells
from rankfill.tables.sentinels import refuse_constants
from rankfill.tables.spelling import COMMAS
from rankfill.tables.table import Table, column_names

_UNNAMED = "value"  # the column of a Series that has no name


@dataclass(frozen=True, eq=False)
class Records:
    """A long table that keeps its own rows. `sheet` is that table read as wide, with the values as its one column.

    `rows` and `columns` give each record's cell in the matrix.
    """

    sheet: Observations
    rows: Integers
    columns: Integers

    def observed_in(self, data: Matrix) -> Observations:
        """The sheet, without the cells that have since been hidden from the matrix."""
        return self.sheet.select(data.find(self.rows[self.sheet.rows], self.columns[self.sheet.rows]) >= 0)


@dataclass(frozen=True, eq=False, repr=False)
class Observations(Matrix):
    """The observed cells of a table, with its labels and its schema. It is immutable.

    Make one with `rankfill.read`, `Observations.of` or `Observations.from_long`.

    Attributes
    ----------
    rows, columns, values
        Cell i is `values[i]` at the position `(rows[i], columns[i])`.
    row_labels, column_labels
        The ids along each side, in their `values`.
    schema
        What the table was taken for.
    notes
        How it was read.
    """

    table: Table | None = None
    native: Any = None
    """An object of the input's type, for the way back."""
    declared: Declared = field(default_factory=Declared)
    mode: int = 0o777
    """The permissions of its file."""
    path: Path | None = None
    """Its file, which no output may replace."""
    stamps: long.Stamps | None = None
    records: Records | None = None
    coded: tuple[Any, ...] = ()
    """The columns that lost cells to a code for a gap, until it is checked that they still vary."""
    series: Any = None
    """An empty pandas or polars Series, if one was given in place of a frame."""
    _is_decided: bool = field(default=False, init=False)
    """Whether the schema was decided on these very cells. A copy with other cells starts without the mark."""

    @classmethod
    def of(
        cls, data: Any, *, duplicates: str | None = None, frequency: Any = None, **declarations: Any
    ) -> Observations:
        """Convert any of the inputs that `rankfill.complete` takes.

        Parameters
        ----------
        data
            An array with NaN, a masked array, a SciPy sparse matrix, a pandas or polars frame or Series, or
            Observations.
        duplicates
            "mean" or "last", for a sparse matrix that stores a cell twice.
        frequency
            The spacing of a frame's times, to add rows for the absent ones, as in `rankfill.complete`.
        **declarations
            `kinds`, `fill`, `only`, `missing`, `order`, `group` and `schema`, as in `rankfill.complete`; and `like`, a
            fitted schema to read the data by.

        Returns
        -------
        Observations
        """
        series = data.head(0) if nw.dependencies.is_into_series(data) and hasattr(data, "to_frame") else None
        if series is not None:
            data = data.to_frame(_UNNAMED if data.name is None else data.name)
        if frequency is not None:
            data = _with_absent_rows(data, frequency, declarations)
        read = cls._read(data, duplicates, declarations)
        read = read if series is None else replace(read, series=series)
        return read.decided() if read is data else read.as_described()

    @classmethod
    def _read(cls, data: Any, duplicates: str | None, declarations: dict[str, Any]) -> Observations:
        if isinstance(data, Observations):
            return data._declaring(declarations) if any(each is not None for each in declarations.values()) else data
        if isinstance(data, str | os.PathLike):
            raise InputError(f"Expected data, not a path. Load the file with rankfill.read({str(data)!r}).")
        declared = Declared().adding(**declarations)
        if is_scipy_sparse(data):
            require_matrix(data.shape, data.dtype)
            stored = data.tocoo()
            sides = Labels.range(data.shape[0]), Labels.range(data.shape[1])
            table = Table.numbered([pl.Series(stored.data)], None)
            values = find_gaps(table, declared.codes_at([])).table.columns[0].cast(pl.Float64).to_numpy()
            cells = cls.from_cells(stored.row, stored.col, values, *sides, duplicates=duplicates)
            return replace(cells, schema=Schema("sparse"), native=type(data)((1, 1)))._reordered(declared)
        frame = as_frame(data)
        if frame is not None:
            return cls._from_frame(frame, declared, duplicates)
        dense = as_matrix(data)
        native = np.ma.zeros(0) if isinstance(data, np.ma.MaskedArray) else None
        if _needs_table(declared):
            return replace(cls.from_wide(table_of(dense), declared), native=native)
        schema = Schema("array", dict.fromkeys(range(dense.shape[1]), Column("value", "Float64")))
        cells = cls.from_dense(dense, Labels.range(dense.shape[0]), Labels.range(dense.shape[1]), schema)
        return replace(cells, native=native)._declaring(declarations)

    @classmethod
    def _from_frame(cls, frame: nw.DataFrame[Any], declared: Declared, duplicates: str | None) -> Observations:
        if not frame.columns:
            raise InputError("The frame has no columns. Give it at least one of values.")
        table = table_of(frame.to_native())
        found = long_frames.arrangement_of_frame(table, declared)
        if found is None:
            return cls.from_wide(table, declared)
        stated = declared.schema.dialect.duplicates if declared.schema else None
        return cls._from_arranged(table, found, declared, duplicates or stated)

    @classmethod
    def from_table(
        cls,
        table: Table,
        declared: Declared,
        layout: str | None = None,
        keys: Keys = (None, None, None),
        duplicates: str | None = None,
    ) -> Observations:
        """In the layout that was given, or that the table shows. `keys` are any row, column and value given."""
        found = choose_layout(table, declared, layout, keys, duplicates)
        return (
            cls.from_wide(table, declared) if found is None else cls._from_arranged(table, found, declared, duplicates)
        )

    @classmethod
    def _from_arranged(
        cls, table: Table, found: Arrangement, declared: Declared, duplicates: str | None
    ) -> Observations:
        table.drop_blank_rows()
        if not found.keep_rows or found.value is None:
            native = None if table.native is None else long_frames.heads_of(table.native, found.row, found.column)
            return cls._from_records(
                long.interpret_table(table, found, declared, duplicates), declared=declared, native=native
            )

        name = column_names(table)[found.value]
        stated = declared.for_values(name)
        as_wide = Declared(
            {name: "number"}, only=(name,), missing=stated.missing, order=False, group=False, like=stated.like
        )
        sheet = cls.from_wide(replace(table, notes=[]), as_wide)
        read = long.interpret_table(table, found, declared, duplicates)
        records = Records(sheet, read.rows, read.columns)
        return cls._from_records(read, declared=declared, native=table.native, records=records)

    def as_described(self) -> Observations:
        """Decided, and with any kind of a schema file declared where the values alone would give another."""
        data, schema = self.decided(), self.declared.schema
        if schema is None:
            return data
        names = list(data.schema.columns)
        stated = {name: entry.kind for name, entry in schema.columns.items() if entry.kind}
        if not data.is_long:
            entries = data.declared.entries_at(list(map(identity, names)))
            stated = {names[place]: entry.kind for place, entry in entries.items() if entry.kind}
        found = data.schema.value_kinds
        differing = {name: kind for name, kind in stated.items() if name in found and found[name].name != kind}
        differing = {name: kind for name, kind in differing.items() if not found[name].declared}
        return data._declaring({"kinds": differing}).as_described() if differing else data

    def decided(self) -> Observations:
        """With the schema's kinds, keys and regime decided on these cells. Every fit's data passes through here."""
        if self._is_decided:
            return self
        schema = decide_for(self)
        refuse_constants(schema, self.coded)
        data = replace(self, schema=schema, coded=())
        object.__setattr__(data, "_is_decided", True)
        return data

    def _declaring(self, declarations: dict[str, Any]) -> Observations:
        """The same data, read again with more said of it. Cells that were hidden stay hidden."""
        declared = self.declared.adding(**declarations)
        already_so = declared.like is not None and declarations == {"like": self.declared.like}
        if self.schema.layout == "coded" or already_so:
            return self
        table = self.table
        if table is None and self.schema.layout == "array" and _needs_table(declared):
            table = table_of(self.to_dense())
        if table is not None:
            return self._interpreted_again(table, declared)
        if declared.missing != self.declared.missing:
            raise InputError("The cells of a long table are already read. Give missing= to rankfill.read.")
        return self._reordered(declared)

    def _interpreted_again(self, table: Table, declared: Declared) -> Observations:
        again = replace(self.from_wide(table, declared), native=self.native, mode=self.mode, path=self.path)
        again = replace(again, series=self.series)
        dialect = replace(self.schema.dialect, missing=again.schema.dialect.missing)
        again = replace(again, schema=replace(again.schema, dialect=dialect))
        old_columns = self.column_labels.search(again.column_labels.values)[again.columns]
        was_hidden = (old_columns >= 0) & (self.find(again.rows, old_columns) < 0)
        return again.select(~was_hidden)

    def _reordered(self, declared: Declared) -> Observations:
        """For cells that come without a table. Only their order and their one kind can be declared."""
        notes = list(self.notes)
        order = order_in_labels(declared, self.row_labels, self.column_labels, notes)
        kind = declared.value_kind(self.schema.named("value")[0] if self.is_long and self.schema.columns else "*")
        schema = replace(self.schema, order=order, variables=Variables.single(kind))
        return replace(self, schema=schema, declared=declared, notes=tuple(dict.fromkeys(notes)))

    @classmethod
    def from_wide(cls, table: Table, declared: Declared) -> Observations:
        earlier_notes = table.notes
        table = replace(table, notes=list(earlier_notes))
        read = wide.interpret(table, declared)
        cells = cls.from_dense(read.dense, read.rows, read.columns, read.schema, table.notes)
        # The table may be interpreted again, and must then start from the notes that its reader made.
        table.notes = [note for note in table.notes if note in earlier_notes or note == COMMAS]
        return replace(
            cells, table=table, native=table.native, declared=declared, censored=read.censored, coded=read.coded
        )

    @classmethod
    def _from_records(cls, read: long.Interpreted, **origin: Any) -> Observations:
        parts = {part.name: getattr(read.matrix, part.name) for part in fields(Matrix)}
        return cls(**parts, stamps=read.stamps, **origin)

    @classmethod
    def from_long(
        cls, frame: Any, *, row: Any, column: Any, value: Any = None, duplicates: str | None = None
    ) -> Observations:
        """Convert a frame with a record for each cell.

        Parameters
        ----------
        frame
            A pandas or polars frame. A record with a missing value still puts its ids in the shape.
        row, column
            The names of its two columns of ids.
        value
            The name of its column of values. Without one, the records are clicks.
        duplicates
            "mean" or "last". Without it, a cell that is given two values is refused.

        Returns
        -------
        Observations
        """
        read, heads = long_frames.interpret_named(frame, row, column, value, duplicates)
        return cls._from_records(read, native=heads).decided()

    def locate(self, cells: Any) -> tuple[Integers, Integers]:
        """The positions of `cells`, given in any of the ways that `without` takes. An unknown id is an error."""
        return locate_cells(cells, self.row_labels, self.column_labels)

    def without(self, cells: Any) -> Observations:
        """The same matrix with some cells hidden.

        Parameters
        ----------
        cells
            A tuple (row ids, column ids), a list of (row, column) pairs, a boolean array or frame, a frame of two id
            columns, a sparse matrix or Observations.

        Returns
        -------
        Observations
        """
        return self.apart_from(self.marking(*self.locate(cells))).decided()

    def carrying(self, names: list[Any]) -> Observations:
        """The same table with these columns out of the matrix."""
        return self._declaring({"kinds": dict.fromkeys(names, CARRY)}).as_described() if names else self

    def extended(self, row_labels: Labels, column_labels: Labels) -> Observations:
        """The same cells in a larger matrix, whose labels begin with the present ones."""
        if not (row_labels.starts_with(self.row_labels) and column_labels.starts_with(self.column_labels)):
            raise InputError("The new labels must begin with the present ones, in order.")
        if not self.is_long and (len(row_labels), len(column_labels)) != self.shape:
            raise InputError("Only long data can take new ids. Add empty rows or columns to the table instead.")
        grown = replace(self, row_labels=row_labels, column_labels=column_labels)
        return grown if grown.shape == self.shape or self.schema.order is None else grown._reordered(self.declared)

    def rebuild(self, dense: Floats) -> Any:
        """`dense` in the input's type and labels, with the observed cells untouched. NaN stays empty."""
        dense = np.array(dense, dtype=np.float64)
        if dense.shape != self.shape:
            raise InputError(f"Expected a matrix of shape {self.shape}, not {dense.shape}.")
        if self.records is not None:
            return self.records.observed_in(self).rebuild(dense[self.records.rows, self.records.columns, None])
        dense[self.rows, self.columns] = self.values
        return rebuilding.rebuild(self, dense)


def _with_absent_rows(data: Any, frequency: Any, declarations: dict[str, Any]) -> Any:
    frame = as_frame(data)
    if frame is None:
        raise InputError(
            "frequency= goes with a frame or a Series that has times. For a file, give it to rankfill.read."
        )
    return with_absent_rows(table_of(frame.to_native()), Declared().adding(**declarations), frequency).native


def _needs_table(declared: Declared) -> bool:
    """Whether an array's columns are anything but numbers."""
    like = declared.like
    if like is not None and like.layout == "array":
        has_codes = like.dialect.missing or any(column.missing for column in like.columns.values())
        return (
            bool(has_codes)
            or len(like.named("value")) < len(like.columns)
            or any(kind.declared for kind in like.variables.kinds)
        )
    stated = declared.kinds or declared.only or declared.fill or declared.missing or declared.schema
    return bool(stated or declared.group)

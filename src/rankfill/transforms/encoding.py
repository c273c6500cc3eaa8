"""The matrix that methods fit, in which a category or an angle takes several columns of numbers."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.data.labels import Labels, identity
from rankfill.data.matrix import Matrix
from rankfill.data.variables import Variables
from rankfill.kinds.kind import Kind
from rankfill.tables.roles import unused_name


@dataclass(frozen=True, eq=False)
class Encoding:
    """Of a table with `width` columns.

    The first number of a variable's encoding stands in its own column. The others stand after all the table's columns,
    in order.
    """

    variables: Variables
    width: int

    @cached_property
    def is_encoded(self) -> Booleans:
        """For each of the table's columns."""
        return self.variables.columns_where(lambda kind: kind.is_encoded, self.width)

    @cached_property
    def has_levels(self) -> Booleans:
        return self.variables.columns_where(lambda kind: bool(kind.levels), self.width)

    @property
    def is_identity(self) -> bool:
        return not self.places

    def kind(self, column: int) -> Kind:
        return self.variables.of_column(column)

    @cached_property
    def places(self) -> dict[int, Integers]:
        """The positions of each encoded variable's numbers, by its column."""
        places = {}
        end = self.width
        for column in np.flatnonzero(self.is_encoded).tolist():
            start, end = end, end + self.kind(column).width - 1
            places[column] = np.r_[column, start:end]
        return places

    @cached_property
    def owners(self) -> Integers:
        """For each column of numbers, the table's column that it belongs to."""
        further = [np.full(len(places) - 1, column) for column, places in self.places.items()]
        return np.concatenate([np.arange(self.width), *further])

    def slots_where(self, holds: Callable[[Kind], bool], slots: Integers) -> list[Integers]:
        """The slots of each encoded variable of whose kind this holds."""
        return [slots[places] for column, places in self.places.items() if holds(self.kind(column))]

    def labels(self, own: Labels) -> Labels:
        """The table's column labels, then one for each further number."""
        if len(self.owners) == self.width:
            return own
        if own.positional:
            return replace(own, values=np.arange(len(self.owners)))
        taken = set(map(identity, own.values))
        further = []
        for column, places in self.places.items():
            parts = self.kind(column).levels or range(len(places))
            for part in parts[1 : len(places)]:
                further.append(unused_name(f"{identity(own.values[column])}={identity(part)}", taken))
                taken.add(further[-1])
        return own.extended(Labels.of(further))

    def encode(self, data: Matrix, labels: Labels) -> Matrix:
        """The cells as numbers, under the `labels` of all the columns of numbers."""
        if self.is_identity:
            return data
        plain = ~self.is_encoded[data.columns]
        parts = [(data.rows[plain], data.columns[plain], data.values[plain])]
        for column, cells in self.cells_by_column(data.columns):
            places = self.places[column]
            numbers = self.kind(column).encode(data.values[cells])
            parts.append((np.repeat(data.rows[cells], len(places)), np.tile(places, len(cells)), numbers.ravel()))
        rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
        encoded = Matrix.from_cells(rows, columns, values, data.row_labels, labels)
        return replace(encoded, schema=data.schema, censored=data.censored)

    def unusable(self, columns: Integers, values: Floats) -> Integers:
        """The indices of the values that have no encoding: a level never seen, or an angle off the circle."""
        found = [np.zeros(0, int)]
        for column, cells in self.cells_by_column(columns):
            distinct, which = np.unique(values[cells], return_inverse=True)
            found.append(cells[np.isnan(self.kind(column).encode(distinct)[:, 0])[which]])
        return np.sort(np.concatenate(found))

    def cells_by_column(self, columns: Integers) -> Iterator[tuple[int, Integers]]:
        """Each encoded column among these, with the indices at which it stands."""
        if self.is_identity:
            return
        indices = np.flatnonzero(self.among(self.is_encoded, columns))
        indices = indices[np.argsort(columns[indices], kind="stable")]
        distinct, starts = np.unique(columns[indices], return_index=True)
        yield from zip(distinct.tolist(), np.split(indices, starts[1:]), strict=False)

    def among(self, marks: Booleans, columns: Integers) -> Booleans:
        """Whether each of these columns is marked. An unseen id, at −1 or past the table's columns, is not."""
        return np.asarray(np.append(marks, False)[np.minimum(columns, self.width)])

"""A category owns a score for each of its levels but the last: the chance of that level."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.data.labels import Labels, identity
from rankfill.data.schema import Schema
from rankfill.tables.observations import Observations
from rankfill.tables.roles import unused_name


@dataclass(frozen=True, eq=False)
class Categories:
    """`sizes` counts each column's levels, and is 0 for a number.

    A category's first score stands in its own column. The others stand after all the table's columns, in order.
    """

    sizes: Integers

    @classmethod
    def of(cls, schema: Schema, width: int) -> Self:
        sizes = [len(column.levels) for column in schema.values]
        return cls(np.array(sizes, int) if any(sizes) else np.zeros(width, np.int8))

    def __bool__(self) -> bool:
        return bool(self.places)

    @cached_property
    def places(self) -> dict[int, Integers]:
        """The positions of each category's scores, by its column."""
        columns = np.flatnonzero(self.sizes)
        ends = len(self.sizes) + np.r_[0, np.cumsum(np.maximum(self.sizes[columns] - 2, 0))]
        return {int(column): np.r_[column, ends[at] : ends[at + 1]] for at, column in enumerate(columns)}

    @cached_property
    def owners(self) -> Integers:
        """The column that each score belongs to."""
        columns = np.arange(len(self.sizes))
        return np.concatenate([columns, np.repeat(columns, np.maximum(self.sizes - 2, 0))])

    def labels(self, own: Labels, schema: Schema) -> Labels:
        if own.positional:
            return replace(own, values=np.arange(len(self.owners)))
        taken, more = set(map(identity, own.values)), []
        for column, places in self.places.items():
            for level in schema.values[column].levels[1 : len(places)]:
                more.append(unused_name(f"{identity(own.values[column])}={identity(level)}", taken))
                taken.add(more[-1])
        return own.extended(Labels.of(more))

    def expanded(self, data: Observations, labels: Labels) -> Observations:
        """The cells with an indicator for each score. A level that the fit never saw says nothing, and is left out."""
        if not self:
            return data
        numeric = self.sizes[data.columns] == 0
        parts = [(data.rows[numeric], data.columns[numeric], data.values[numeric])]
        for column, places in self.places.items():
            cells = np.flatnonzero((data.columns == column) & (data.values < self.sizes[column]))
            marks = data.values[cells, None] == np.arange(len(places))
            parts.append((np.repeat(data.rows[cells], len(places)), np.tile(places, len(cells)), marks.ravel()))
        rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
        scores = Observations.from_cells(rows, columns, values, data.row_labels, labels)
        return replace(scores, schema=data.schema, censored=data.censored)


def probabilities(scores: Floats, size: int) -> Floats:
    """Every level's probability, from a category's scores along the last axis."""
    whole = np.concatenate([scores, 1 - scores.sum(axis=-1, keepdims=True)], axis=-1)[..., :size]
    whole = np.maximum(whole, 1e-12)
    return np.asarray(whole / whole.sum(axis=-1, keepdims=True))


def drawn(probabilities: Floats, random: np.random.Generator) -> Integers:
    passed = np.cumsum(probabilities, axis=-1)[..., :-1] < random.random(probabilities.shape[:-1])[..., None]
    return np.asarray(passed.sum(axis=-1))

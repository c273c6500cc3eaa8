"""The plain fills that any other must beat."""

from dataclasses import dataclass, replace

import numpy as np

from rankfill.methods.base import Method, Problem
from rankfill.methods.convex.offsets import Offsets, column_means
from rankfill.methods.convex.preparation import prepare
from rankfill.methods.scorer import Scorer


@dataclass(frozen=True)
class Additive(Method):
    """A shrunken offset for each row and each column, and nothing more."""

    column_scales: bool | None = None

    def fit(self, problem: Problem) -> Scorer:
        return prepare(problem, column_scales=self.column_scales).scorer(method=self, description="offsets")


@dataclass(frozen=True)
class ColumnMeans(Method):
    """Each column's mean. A column with no cell gets the mean of the others'."""

    column_scales: bool | None = None

    def fit(self, problem: Problem) -> Scorer:
        prepared = prepare(problem, column_scales=self.column_scales, offsets=False)
        means = column_means(prepared.cells)
        occupied = prepared.cells.counts[1] > 0
        level = float(means[occupied].mean())
        offsets = Offsets(np.zeros(prepared.cells.shape[0]), np.where(occupied, means - level, 0), level)
        return replace(prepared, offsets=offsets).scorer(method=self, description="column means")

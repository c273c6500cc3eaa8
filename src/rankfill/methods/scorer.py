"""What a method gives back: scores for cells, and whichever of the optional protocols it can honour.

Cells go by slot. Each side has the layout's slots, then one for each extra id, the last being for ids never seen.
`rows` and `columns` are either flat and of one length, or a column (n, 1) and a flat row, for their whole grid.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Protocol, Self, runtime_checkable

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.certificate import Certificate
from rankfill.common.settings import require
from rankfill.common.stopping import Stop
from rankfill.engine import tables
from rankfill.engine.cells import Cells
from rankfill.engine.layout import Layout
from rankfill.propensity import FactoredPropensity, Propensity
from rankfill.transforms.transform import Transform


@dataclass(frozen=True, eq=False)
class Tuning:
    """A curve that the method followed: held-out error against a setting, or the evidence bound by sweep."""

    setting: str
    measure: str
    settings: Floats
    measures: Floats
    chosen: float


@dataclass(frozen=True, eq=False, kw_only=True)
class Scorer(ABC):
    """`description` is a line for the summary. `method` has whatever was tuned filled in, and is not saved."""

    transform: Transform
    description: str
    stop: Stop = Stop.CONVERGED
    propensity: Propensity | None = None
    certificate: Certificate | None = None
    tuning: Tuning | None = None
    method: Any = None

    keeps_shape: ClassVar[bool] = False
    """Whether its draws follow the columns' own distributions, which moving them would spoil."""
    reads_codes: ClassVar[bool] = False
    """Whether it fills the categories whose levels are too many for indicators."""
    folding_sides: ClassVar[tuple[int, ...]] = (0, 1)

    @abstractmethod
    def scores(self, rows: Integers, columns: Integers) -> Floats: ...

    def unclipped(self, rows: Integers, columns: Integers) -> Floats:
        """The values to expect, which may lie past the bounds."""
        scores = self.scores(rows, columns)
        if self.transform.needs_variances and isinstance(self, Posterior):
            return self.transform.means(rows, columns, scores, *self.variances(rows, columns))
        return self.transform.unclipped(scores, columns)

    def predict(self, rows: Integers, columns: Integers) -> Floats:
        return self.transform.bounds.clip(self.unclipped(rows, columns), columns)

    def affinities(self, rows: Integers, columns: Integers) -> Floats:
        """How much likelier each row is than the typical one to choose the column, in log odds."""
        propensity = self.propensity
        if isinstance(propensity, FactoredPropensity) and propensity.link != "log":
            return propensity.affinities(rows, columns)
        return 0.0 * rows

    def as_observed(self) -> Self:
        """For cells that are known to have been observed, as held-out ones are."""
        return replace(self, transform=self.transform.as_observed())

    def as_drawn(self, layout: Layout) -> Self:
        """With the means and variances of its own draws, for the cells that it was fitted to."""
        return self

    def forgetting_rows(self) -> Self:
        """Without what it knows of its rows' units, which would otherwise inform the rows that are folded in."""
        return self

    @property
    def rank(self) -> int:
        return 0

    @property
    def couples_rows(self) -> bool:
        """Whether a row's scores rest on other rows' cells, as in a series, so that rows fold in only together."""
        return False

    def clusters(self, columns: Integers) -> Booleans:
        """Whether, in each column, the rows of one unit share an effect that its draws keep."""
        return np.zeros(len(columns), bool)

    def continues(self, columns: Integers) -> Booleans:
        """Whether each column is predicted from its neighbours in time, and so needs no value of its own."""
        return np.zeros(len(columns), bool)

    def verify(self, height: int, width: int, features: tuple[int, int]) -> None:
        """For a scorer from a file: that its parts fit these slots, and the widths of the features to be folded in."""
        self.transform.verify(height, width)
        if self.propensity is not None:
            assert isinstance(self.propensity, FactoredPropensity)
            self.propensity.verify()
            require(len(self.propensity.right) <= width)


@runtime_checkable
class Posterior(Protocol):
    def variances(self, rows: Integers, columns: Integers) -> tuple[Floats, Floats]:
        """For each cell, the variance of its noiseless score and that of its noise."""


@runtime_checkable
class Drawing(Protocol):
    def draws(
        self, cells: Cells, rows: Integers, columns: Integers, count: int, random: np.random.Generator
    ) -> Iterator[Floats]:
        """Random grids of values, given the observed cells. Both `rows` and `columns` are flat."""


@runtime_checkable
class Redrawing(Protocol):
    def redraws(
        self, cells: Cells, rows: Integers, drafts: Iterable[Floats], slots: Booleans, random: np.random.Generator
    ) -> Iterator[Floats]:
        """Each draft of these rows, with the gaps in some column `slots` drawn given the rest. NaN is not known."""


@runtime_checkable
class Factored(Protocol):
    def factors(self) -> tuple[Floats, Floats, Floats, Floats]:
        """left, right, row offsets and column offsets, such that a score is both offsets + left · rightᵀ."""


@runtime_checkable
class Folding(Protocol):
    def fold(self, layout: Layout, features: Floats, side: int) -> Scorer:
        """The scorer of new rows (side 0) or new columns (side 1), with the other side held fixed.

        The layout's other side is this scorer's slots. `features` ends with a row for an id never seen.
        """


@dataclass(frozen=True, eq=False, kw_only=True)
class LowRankScorer(Scorer):
    """score = row offset + column offset + left · rightᵀ."""

    left: Floats
    right: Floats
    row_offsets: Floats
    column_offsets: Floats

    def __post_init__(self) -> None:
        for name in ("left", "right"):  # the kernels would otherwise copy them at each call
            object.__setattr__(self, name, np.ascontiguousarray(getattr(self, name)))

    def scores(self, rows: Integers, columns: Integers) -> Floats:
        if rows.ndim == 1:
            products = tables.pair_products(self.left, self.right, rows, columns)
        else:
            products = self.left[rows[:, 0]].astype(np.float64) @ self.right[columns].T.astype(np.float64)
        return products + self.row_offsets[rows] + self.column_offsets[columns]

    def factors(self) -> tuple[Floats, Floats, Floats, Floats]:
        return self.left, self.right, self.row_offsets, self.column_offsets

    @property
    def rank(self) -> int:
        return int(self.left.shape[1])

    def prepared_to_fold(self, layout: Layout, side: int) -> Self:
        """With the propensities of the new rows or columns and, for new columns, their transform."""
        propensity = self.propensity.fold(layout, side) if isinstance(self.propensity, FactoredPropensity) else None
        folded = replace(self, propensity=propensity)
        return replace(folded, transform=self.transform.for_columns(layout.cells)) if side else folded

    def on_slots(self, rows: Integers, columns: Integers) -> Self:
        """With these of its slots, as a start for another fit."""
        on_rows = self.with_side(0, self.left[rows], self.row_offsets[rows])
        return on_rows.with_side(1, self.right[columns], self.column_offsets[columns])

    def with_side(self, side: int, factors: Floats, offsets: Floats) -> Self:
        if side:
            return replace(self, right=factors, column_offsets=offsets, certificate=None)
        return replace(self, left=factors, row_offsets=offsets, certificate=None)

    def verify(self, height: int, width: int, features: tuple[int, int]) -> None:
        super().verify(height, width, features)
        require(self.left.shape == (height, self.rank) and self.right.shape == (width, self.rank))
        require(self.row_offsets.shape == (height,) and self.column_offsets.shape == (width,))

"""A model of the missing mechanism, and what fitting one gives."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.common.certificate import Certificate
from rankfill.common.settings import require
from rankfill.engine import tables
from rankfill.engine.cells import Cells, Rows
from rankfill.engine.layout import Axis, Layout, locate_pairs
from rankfill.engine.shard import Shard
from rankfill.propensity.folding import fold_factors
from rankfill.propensity.links import LINKS

# Keeps every weight finite in single precision.
SMALLEST = 1e-15


@dataclass(frozen=True, eq=False, repr=False)
class Propensity(ABC):
    """Each cell's probability of being observed."""

    rows: Axis
    columns: Axis
    description: str

    def __repr__(self) -> str:
        return f"Propensity({self.description})"

    def predict(self, rows: Any, columns: Any) -> Floats:
        """The probabilities of cells given by label, or by position where the data had no labels."""
        row_positions, column_positions = locate_pairs(self.rows.labels, self.columns.labels, rows, columns)
        return self.at(row_positions.ravel(), column_positions.ravel()).reshape(row_positions.shape)[()]

    @abstractmethod
    def at(self, rows: Integers, columns: Integers) -> Floats:
        """The probabilities of cells given by position."""

    @abstractmethod
    def weigh(self, layout: Layout) -> Cells:
        """The cells this was fitted on, each weighted by the inverse of its probability."""


class PropensityModel(ABC):
    """Settings for estimating who gets observed."""

    @abstractmethod
    def fit(self, layout: Layout, seed: int) -> Propensity: ...


def _probabilities(scores: Floats, offset: float, link: str, box: float) -> Floats:
    scores = offset + np.clip(scores.astype(np.float64), -box, box)
    probabilities = np.exp(scores) if link == "log" else LINKS[link].probability(scores)
    return np.clip(probabilities, SMALLEST, 1)


def _weigh(shard: Shard, left: Floats, right: Floats, offset: float, link: str, box: float) -> Shard:
    scores = shard.pattern.cell_products(left, right)
    return replace(shard, weights=1 / _probabilities(scores, offset, link, box))


@dataclass(frozen=True, eq=False, repr=False)
class FactoredPropensity(Propensity):
    """θ = link(offset + Z), where Z is left · rightᵀ clipped to ±box. Each table's last row is for unseen ids."""

    offset: float
    left: Floats
    right: Floats
    link: str = "logistic"
    box: float = np.inf
    rank: int = 0
    penalty: float = 0.0
    certificate: Certificate | None = None
    curve: tuple[tuple[float, float, int], ...] = ()  # (penalty, AIC, rank) of each fit tried

    def at(self, rows: Integers, columns: Integers) -> Floats:
        scores = tables.pair_products(self.left, self.right, self.rows.at(rows), self.columns.at(columns))
        return _probabilities(scores, self.offset, self.link, self.box)

    @cached_property
    def _typical_scores(self) -> Floats:
        return np.asarray(self.right @ self.left[-1])

    def affinities(self, rows: Integers, columns: Integers) -> Floats:
        """By slot: how far a row's Z at a column exceeds the typical row's."""
        rows = np.minimum(rows, len(self.left) - 1)
        columns = np.minimum(columns, len(self.right) - 1)
        return np.asarray(tables.pair_products(self.left, self.right, rows, columns) - self._typical_scores[columns])

    def weigh(self, layout: Layout) -> Cells:
        left = tables.padded(self.left, np.float32)
        right = tables.padded(self.right, np.float32)
        return layout.cells.derive(_weigh, Rows(left), right, self.offset, self.link, self.box)

    def verify(self) -> None:
        require((self.link == "log" or self.link in LINKS) and abs(self.offset) < 700 and self.penalty < np.inf)
        require(self.left.ndim == self.right.ndim == 2 and self.left.shape[1] == self.right.shape[1])
        self.rows.verify(len(self.left) - 1)
        self.columns.verify(len(self.right) - 1)

    def turned(self) -> Self:
        return replace(self, rows=self.columns, columns=self.rows, left=self.right, right=self.left)

    def fold(self, layout: Layout, side: int = 0) -> Self:
        """The propensities of new rows or new columns, from their own masks. The other side is this model's slots."""
        if side:
            return self.turned().fold(layout.turned()).turned()
        copies = self.columns.copies
        right = self.right[: len(copies)].astype(np.float64)
        left = fold_factors(layout.mask, self.offset, right, copies, self.link, self.penalty)
        return replace(self, rows=layout.rows, left=np.vstack([left, self.left[-1:]], dtype=self.left.dtype))


def with_typical(factors: Floats, axis: Axis) -> Floats:
    """The factors and, for ids never seen, their mean."""
    return np.vstack([factors, axis.copies @ factors / len(axis.labels)], dtype=factors.dtype)

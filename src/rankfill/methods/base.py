"""What every method is given, and what it gives back."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field, replace
from typing import ClassVar, Self

import numpy as np

from rankfill.arrays import Booleans, Floats, Integers
from rankfill.certificate import Certificate
from rankfill.engine import tables
from rankfill.engine.checkpoint import Checkpoint
from rankfill.engine.layout import Layout
from rankfill.methods.scaling import Scaling
from rankfill.propensity import FactoredPropensity, Propensity
from rankfill.records import stored


@dataclass(frozen=True, eq=False)
class Covariates:
    """One side's coded features: `known` for each slot, and `extra` for ids that have features and no cells.

    The last extra line is for ids never seen. `sources` names the slot whose mask each extra line shares, or −1.
    """

    known: Floats
    extra: Floats
    sources: Integers
    groups: Integers


@dataclass(frozen=True, eq=False)
class Reference:
    """Randomly chosen cells, by slot, and whether each is also among the observed ones."""

    rows: Integers
    columns: Integers
    values: Floats
    observed: Booleans


@dataclass(frozen=True, eq=False)
class Problem:
    layout: Layout
    row_covariates: Covariates
    column_covariates: Covariates
    shared_scale: bool  # all values lie on one rating scale
    seed: int = 0
    reference: Reference | None = None
    checkpoint: Checkpoint = field(default_factory=Checkpoint)


@dataclass(frozen=True, eq=False)
class Estimate(ABC):
    """A fitted matrix: column centre + column scale · (row offset + column offset + left · rightᵀ).

    Each side has a line for each slot, then one for each extra id, the last being for ids never seen.
    """

    left: Floats
    right: Floats
    row_offsets: Floats
    column_offsets: Floats
    scaling: Scaling

    def standard_pairs(self, rows: Integers, columns: Integers) -> Floats:
        products = tables.pair_products(self.left, self.right, rows, columns)
        return products + self.row_offsets[rows] + self.column_offsets[columns]

    def standard_grid(self, rows: Integers, columns: Integers) -> Floats:
        products = self.left[rows].astype(np.float64) @ self.right[columns].T.astype(np.float64)
        return products + self.row_offsets[rows, None] + self.column_offsets[columns]

    def predict(self, rows: Integers, columns: Integers) -> Floats:
        """The values of cells, pair by pair."""
        return self.scaling.restore(self.standard_pairs(rows, columns), columns)

    def grid(self, rows: Integers, columns: Integers) -> Floats:
        """The values of every one of `columns` in every one of `rows`."""
        return self.scaling.restore(self.standard_grid(rows, columns), columns)

    @abstractmethod
    def fold(self, layout: Layout, propensity: FactoredPropensity | None, features: Floats) -> Self:
        """The estimate for the layout's rows, then one never seen, with the columns held fixed."""

    def with_rows(self, left: Floats, offsets: Floats) -> Self:
        left = np.vstack([left, self.left[-1:]])
        return replace(self, left=left, row_offsets=np.append(offsets, self.row_offsets[-1]))


@stored("tuning")
@dataclass(frozen=True, eq=False)
class Tuning:
    """A curve that the method followed: held-out error against a setting, or the evidence bound by sweep."""

    setting: str
    measure: str
    settings: Floats
    measures: Floats
    chosen: float


@dataclass(frozen=True, eq=False)
class Fitted:
    """`settled` is the method with whatever was tuned filled in. `description` is a line for the summary."""

    estimate: Estimate
    propensity: Propensity
    settled: "Method"
    description: str
    converged: bool
    certificate: Certificate | None = None
    tuning: Tuning | None = None


class Method(ABC):
    """Immutable settings. A method is one subclass, and one Estimate that knows how to take in new rows."""

    takes_features: ClassVar[bool] = False

    @abstractmethod
    def fit(self, problem: Problem) -> Fitted: ...

"""What every method is given, and what it gives back."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import ClassVar, Self

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.certificate import Certificate
from rankfill.common.records import require, stored
from rankfill.engine import tables
from rankfill.engine.cells import Cells
from rankfill.engine.checkpoint import Checkpoint
from rankfill.engine.layout import Layout
from rankfill.errors import InputError
from rankfill.methods.scaling import Scaling
from rankfill.propensity import FactoredPropensity, Propensity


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
    """Randomly chosen cells, by line of the estimate, and whether each is also among the observed ones."""

    rows: Integers
    columns: Integers
    values: Floats
    observed: Booleans
    low: Floats  # the bounds that predictions will be held to
    high: Floats


@dataclass(frozen=True, eq=False)
class Problem:
    layout: Layout
    row_covariates: Covariates
    column_covariates: Covariates
    shared_scale: bool  # all values lie on one rating scale
    seed: int = 0
    log: bool = False  # the values are logarithms of the user's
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

    def variances(self, rows: Integers, columns: Integers) -> tuple[Floats, Floats] | None:
        """For each cell, the posterior variance of its noiseless value and the variance of its noise, if known."""
        return None

    def as_observed(self) -> Self:
        """The estimate for cells that are observed, where it differs from that for cells that are not."""
        return self

    def quantiles(self, rows: Integers, columns: Integers, levels: tuple[float, ...]) -> Floats | None:
        """A line for each level, where the cells' distribution is one that held-out cells cannot calibrate."""
        return None

    def detected(self, rows: Integers, columns: Integers, values: Floats) -> Floats:
        """The probability that these cells are observed, given their values. The arguments broadcast."""
        raise InputError("This fit has no detection curve. Fit with rankfill.Bayes(below_limit=True).")

    def draws(
        self, cells: Cells, rows: Integers, columns: Integers, ends: Floats, count: int, seed: int
    ) -> Iterator[Floats]:
        """Random grids of `rows` by `columns`, given the observed cells. `ends` holds the columns' lows and highs."""
        raise InputError("Only the default method, 'bayes', has a posterior to draw from. Fit with it.")

    def check(self, mechanism_width: int, feature_width: int) -> None:
        """For an estimate from a file: that its parts fit each other, and the inputs that `fold` will be given."""
        height, width, rank = len(self.left), len(self.right), self.left.shape[1]
        require(self.left.shape == (height, rank) and self.right.shape == (width, rank) and height and width)
        require(self.row_offsets.shape == (height,) and self.column_offsets.shape == (width,))
        require(self.scaling.centres.shape == self.scaling.scales.shape == (width,))

    @abstractmethod
    def fold(self, layout: Layout, propensity: FactoredPropensity | None, features: Floats) -> Self:
        """The estimate for the layout's rows, then one never seen, with the columns held fixed.

        `propensity` and `features` are those rows' own, and end with the line for one never seen.
        """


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

    @property
    def takes_reference(self) -> bool:
        return False

    @abstractmethod
    def fit(self, problem: Problem) -> Fitted: ...

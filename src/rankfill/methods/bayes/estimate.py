"""The fitted posterior: predictions, their variances, and new rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import ndtr

from rankfill.common.arrays import Array, Floats, Integers
from rankfill.common.records import require, stored
from rankfill.engine import tables, threads
from rankfill.engine.cells import Cells
from rankfill.engine.layout import Layout
from rankfill.errors import InputError
from rankfill.methods.base import Estimate
from rankfill.methods.bayes import gibbs, posterior
from rankfill.methods.bayes.bounded import beta_draws
from rankfill.methods.bayes.detection import HARD_SLOPE, Detection
from rankfill.methods.bayes.lines import Lines, grid_variances, kept_columns, pair_variances, rows_given
from rankfill.methods.bayes.prior import Design, Prior
from rankfill.methods.bayes.search import Source
from rankfill.methods.bayes.sites import Sites
from rankfill.methods.bayes.sweep import Data, State
from rankfill.propensity import FactoredPropensity

_FOLDING_STEPS = 20


@stored("bayes-estimate")
@dataclass(frozen=True, eq=False)
class BayesEstimate(Estimate):
    """`rows` and `columns` hold all but the means. A cell's noise precision is its row's times its column's.

    Cells that went unobserved differ from the rest under `detection`, or under a `tilt`: their odds of being
    observed go as exp(tilt · value), which lowers their mean by the tilt times their variance.
    """

    rows: Lines
    columns: Lines
    design: Design
    prior: Prior
    detection: Detection | None = None
    tilt: float = 0.0

    @property
    def row_means(self) -> Floats:
        return np.column_stack([self.left, self.row_offsets])

    @property
    def column_means(self) -> Floats:
        return np.column_stack([self.right, self.column_offsets])

    @property
    def _selective(self) -> bool:
        return self.detection is not None or self.tilt != 0

    def noise(self, rows: Integers, columns: Integers) -> Floats:
        return 1 / (self.rows.precisions[rows].astype(np.float64) * self.columns.precisions[columns])

    def uncertainty(self, rows: Integers, columns: Integers) -> Floats:
        """The variances of the noiseless values, in standard units."""
        out = np.empty(len(rows))

        def part(pairs: slice) -> None:
            ours, theirs = rows[pairs], columns[pairs]
            sides = self.rows.covariances[ours], self.columns.covariances[theirs]
            out[pairs] = pair_variances(self.left[ours], self.right[theirs], *sides)

        threads.each(part, tables.slices(len(rows), self.columns.covariances.shape[1]))
        return out

    def grid_uncertainty(self, rows: Integers, columns: Integers) -> Floats:
        sides = self.rows.covariances[rows], self.columns.covariances[columns]
        return grid_variances(self.left[rows], self.right[columns], *sides)

    def moments_at(self, sites: Sites) -> tuple[Floats, Floats, Floats]:
        """The means, uncertainties and noise variances of the missing cells, in standard units."""
        grid, missing = (np.arange(sites.shape[0]), np.arange(sites.shape[1])), sites.missing
        return self.standard_grid(*grid)[missing], self.grid_uncertainty(*grid)[missing], self.noise(*missing)

    def _unobserved(self, rows: Integers, columns: Integers, means: Floats, uncertainty: Floats) -> Floats:
        noise = self.noise(rows, columns)
        if self.detection is not None:
            return self.scaling.restore(self.detection.missed(rows, columns, means, uncertainty, noise).mean, columns)
        return self.scaling.restore(means - self.tilt * (uncertainty + noise), columns)

    def predict(self, rows: Integers, columns: Integers) -> Floats:
        if not self._selective:
            return super().predict(rows, columns)
        return self._unobserved(rows, columns, self.standard_pairs(rows, columns), self.uncertainty(rows, columns))

    def grid(self, rows: Integers, columns: Integers) -> Floats:
        if not self._selective:
            return super().grid(rows, columns)
        moments = self.standard_grid(rows, columns), self.grid_uncertainty(rows, columns)
        return self._unobserved(rows[:, None], columns, *moments)

    def variances(self, rows: Integers, columns: Integers) -> tuple[Floats, Floats]:
        squares = self.scaling.scales[columns] ** 2
        return squares * self.uncertainty(rows, columns), squares * self.noise(rows, columns)

    def as_observed(self) -> Self:
        return replace(self, detection=None, tilt=0.0)

    def quantiles(self, rows: Integers, columns: Integers, levels: tuple[float, ...]) -> Floats | None:
        if self.detection is None:
            return None
        moments = self.standard_pairs(rows, columns), self.uncertainty(rows, columns), self.noise(rows, columns)
        return self.scaling.restore(self.detection.missed(rows, columns, *moments).quantiles(levels), columns)

    def detected(self, rows: Integers, columns: Integers, values: Floats) -> Floats:
        if (curve := self.detection) is None:
            return super().detected(rows, columns, values)
        return np.asarray(
            ndtr(curve.rows[rows] + curve.columns[columns] + curve.slope * self.scaling.standard(values, columns))
        )

    def draws(
        self, cells: Cells, rows: Integers, columns: Integers, ends: Floats, count: int, seed: int
    ) -> Iterator[Floats]:
        random = np.random.default_rng(seed)
        held = np.isfinite(ends).all(axis=0) & (self.scaling.scales[columns] > 0)
        low, high = self.scaling.standard(ends[:, held], columns[held])
        # The chain conditions on observed cells alone, which would undo what the undetected ones say.
        given = None if self.detection else self.scaling.standardise(cells, np.float64)
        shift = (
            self.tilt * (self.grid_uncertainty(rows, columns) + self.noise(rows[:, None], columns)) if self.tilt else 0
        )
        sides = (self.row_means, self.rows), (self.column_means, self.columns)
        for values, noise in gibbs.draws(given, *sides, (rows, columns), count, random):
            if self.detection is None:
                values -= shift
                within = beta_draws(values[:, held], noise[:, held], low, high, random)
                values += np.sqrt(noise) * random.standard_normal(values.shape)
                values[:, held] = within
            else:
                values = self.detection.missed(rows[:, None], columns, values, np.zeros(1), noise).draw(random)
            yield self.scaling.restore(values, columns)

    def fold(self, layout: Layout, propensity: FactoredPropensity | None, features: Floats) -> "BayesEstimate":
        used = len(self.design.low)
        mechanism = propensity.left[:, :used] if propensity else np.zeros((len(features), 0))
        prior_means = self.design.apply(mechanism, features) @ self.prior.coefficients
        columns = posterior.side_of(self.column_means, self.columns.covariances, self.columns.precisions, np.float64)
        cells = self.scaling.standardise(layout.cells, np.float64)

        def given(cells: Cells, counts: Array) -> BayesEstimate:
            means, rows = rows_given(cells, counts, columns, self.prior.covariance, prior_means, self.rows.freedom)
            return replace(self, left=means[:, :-1], row_offsets=means[:, -1], rows=rows)

        folded = given(cells, cells.counts[0])
        if self.detection is None or propensity is None:
            return folded
        if self.detection.slope >= HARD_SLOPE and self.detection.rows.any():
            raise InputError("The detection limits go by row, so new rows have none. Fit again with those rows.")
        curve = replace(self.detection, rows=np.zeros(len(prior_means)))
        sites = Sites(cells, layout.mask, len(propensity.columns.copies))
        for _ in range(_FOLDING_STEPS):
            folded = given(*sites.cells(curve, *folded.moments_at(sites))[:2])
        return replace(folded, detection=curve)

    def check(self, mechanism_width: int, feature_width: int) -> None:
        super().check(mechanism_width, feature_width)
        self.design.apply(np.zeros((1, min(len(self.design.low), mechanism_width))), np.zeros((1, feature_width)))
        require(len(self.design.low) <= mechanism_width and self.design.centres.shape == self.design.scales.shape)
        require(np.isfinite(self.prior.precision).all() and np.isfinite(self.tilt))
        size = self.left.shape[1] + 1
        self.rows.check(len(self.left), size)
        self.columns.check(len(self.right), size)
        require(self.columns.covariances.shape[1] == size * (size + 1) // 2)
        require(self.prior.covariance.shape == (size, size))
        require(self.prior.coefficients.shape == (1 + len(self.design.order), size))
        if self.detection is not None:
            require(self.detection.rows.shape == (len(self.left),) and np.isfinite(self.detection.slope))
            require(self.detection.columns.shape == (len(self.right),))


def estimate_of(source: Source, data: Data, state: State) -> BayesEstimate:
    """The state's columns, and the rows given them, so that folding in a training row gives its own fit."""
    row_prior, column_prior = state.row_prior, state.column_prior
    prior_means = source.features[0] @ row_prior.coefficients
    row_means, rows = rows_given(
        data.cells, data.counts[0].each, state.columns, row_prior.covariance, prior_means, state.row_freedom
    )
    prior_means = source.features[1] @ column_prior.coefficients
    column_means, columns = kept_columns(
        state.columns, column_prior.covariance, prior_means, state.column_freedom, state.variance
    )
    factors = row_means[:, :-1], column_means[:, :-1], row_means[:, -1], column_means[:, -1]
    return BayesEstimate(
        *factors, source.scaling.extended(len(column_means)), rows, columns, source.designs[0], row_prior
    )

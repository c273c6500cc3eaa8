"""The fitted posterior: predictions, their variances, and new rows."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from rankfill.censoring.detection import HARD_SLOPE
from rankfill.common.arrays import Array, Floats, Integers
from rankfill.common.settings import require
from rankfill.engine import tables, threads
from rankfill.engine.cells import Cells
from rankfill.engine.kernels.gaussian import pair_variances
from rankfill.engine.layout import Layout
from rankfill.errors import InputError
from rankfill.methods.bayes import gibbs, posterior, sides, tails
from rankfill.methods.bayes.evidence import Evidence, Undetected
from rankfill.methods.bayes.noise import EQUAL_ROWS
from rankfill.methods.bayes.prior import Design, Prior
from rankfill.methods.bayes.sides import SidePosterior, SidePrior
from rankfill.methods.bayes.sites import Sites, undetected
from rankfill.methods.bayes.sweep import Inputs, State
from rankfill.methods.scorer import LowRankScorer
from rankfill.propensity import FactoredPropensity
from rankfill.transforms.noise import with_noise

_SETTLING_STEPS = 20
_GRID_GAIN = 20  # a cell of a grid costs this many times less than one asked for alone


def _side_prior(
    design: Design, prior: Prior, degrees_of_freedom: float, variance: float, empty_covariance: Floats
) -> SidePrior:
    mask_coefficients = prior.coefficients[1 : 1 + len(empty_covariance)]
    scatter = mask_coefficients.T @ empty_covariance @ mask_coefficients
    return SidePrior(design, prior.coefficients, prior.covariance, degrees_of_freedom, variance, scatter)


def _regressed_prior(data: Inputs, side: int, fitted: SidePosterior) -> Prior:
    """The new design may differ from the fitted one, so the prior means are regressed on it anew."""
    features = data.all_features[side][: data.cells.shape[side]]
    gram = tables.gram(features, features) + np.eye(features.shape[1])
    cross = tables.gram(features, fitted.prior_means[: len(features)].astype(float))
    coefficients = np.linalg.solve(gram, cross)
    coefficients[0, :-1] = 0

    group_count = len(data.designs[side].edges) - 1
    covariance = fitted.prior.covariance
    return Prior(coefficients, covariance, np.tile(covariance, (group_count, 1, 1)))


@dataclass(frozen=True, eq=False, kw_only=True)
class BayesScorer(LowRankScorer):
    """`rows` and `columns` hold all but the means. A cell's noise precision is its row's times its column's.

    `folded` says that one side was fitted to other cells than the other was.
    """

    rows: SidePosterior
    columns: SidePosterior
    folded: bool = False

    @classmethod
    def of(cls, data: Inputs, state: State, empty_covariances: tuple[Floats, Floats], **scorer_fields: Any) -> Self:
        """The state's columns, and the rows given them, so that folding in a training row gives its own fit.

        `empty_covariances` says, by side, how the mask's part of f varies among members with no cell.
        """
        row_prior = _side_prior(data.designs[0], state.row_prior, state.row_degrees, 1.0, empty_covariances[0])
        column_prior = _side_prior(
            data.designs[1], state.column_prior, state.column_degrees, state.variance, empty_covariances[1]
        )
        row_prior_means = data.all_features[0] @ row_prior.coefficients
        column_prior_means = data.all_features[1] @ column_prior.coefficients

        left, rows = sides.rows_given(data.cells, data.counts[0].per_member, state.columns, row_prior, row_prior_means)
        right, columns = sides.kept_columns(state.columns, data.counts[1].per_member, column_prior, column_prior_means)
        return cls(
            left=left[:, :-1],
            right=right[:, :-1],
            row_offsets=left[:, -1],
            column_offsets=right[:, -1],
            rows=rows,
            columns=columns,
            **scorer_fields,
        )

    def as_state(self, data: Inputs) -> State:
        """A warm start on the same slots."""
        row_prior = _regressed_prior(data, 0, self.rows)
        column_prior = _regressed_prior(data, 1, self.columns)
        width = data.cells.shape[1]
        columns = posterior.side_of(
            self.means(1)[:width], self.columns.covariances[:width], self.columns.precisions[:width], data.dtype
        )

        row_square = tables.gram(self.left, self.left) / len(self.left)
        row_degrees = self.rows.prior.degrees_of_freedom if data.first_row_degrees != EQUAL_ROWS else EQUAL_ROWS
        column_noise = self.columns.prior.degrees_of_freedom, self.columns.prior.variance
        return State(columns, row_prior, column_prior, row_square, row_degrees, *column_noise)

    def on_slots(self, rows: Integers, columns: Integers) -> Self:
        return replace(super().on_slots(rows, columns), rows=self.rows.take(rows), columns=self.columns.take(columns))

    def _posterior(self, side: int) -> SidePosterior:
        return self.columns if side else self.rows

    def means(self, side: int) -> Floats:
        """Each member's factors, and then its offset."""
        return np.column_stack([self.right, self.column_offsets] if side else [self.left, self.row_offsets])

    def variances(self, rows: Integers, columns: Integers) -> tuple[Floats, Floats]:
        noise = 1 / (self.rows.precisions[rows].astype(np.float64) * self.columns.precisions[columns])
        if rows.ndim == 1:
            return self._pair_uncertainty(rows, columns), noise
        rows = rows[:, 0]
        covariances = self.rows.covariances[rows], self.columns.covariances[columns]
        return sides.grid_variances(self.left[rows], self.right[columns], *covariances), noise

    def _pair_uncertainty(self, rows: Integers, columns: Integers) -> Floats:
        out = np.empty(len(rows))
        left, right, row_covariances, column_covariances = (
            np.require(table, requirements=["C", "W"])
            for table in (self.left, self.right, self.rows.covariances, self.columns.covariances)
        )

        def block(pairs: slice) -> None:
            block_rows, block_columns = rows[pairs].astype(np.int32), columns[pairs].astype(np.int32)
            pair_variances(left, right, row_covariances, column_covariances, block_rows, block_columns, out[pairs])

        threads.each(block, tables.slices(len(rows), 8))
        return out

    def moments_at(self, sites: Sites) -> tuple[Floats, Floats, Floats]:
        """The means, uncertainties and noise variances of the missing cells' scores."""
        if _GRID_GAIN * len(sites.missing[0]) < sites.shape[0] * sites.shape[1]:
            return self.scores(*sites.missing), *self.variances(*sites.missing)
        grid = np.arange(sites.shape[0])[:, None], np.arange(sites.shape[1])
        uncertainty, noise = self.variances(*grid)
        return self.scores(*grid)[sites.missing], uncertainty[sites.missing], noise[sites.missing]

    @cached_property
    def _fixed_columns(self) -> posterior.Side:
        """Kept, since a server folds in one row after another."""
        return self._fixed(1)

    def _fixed(self, side: int) -> posterior.Side:
        fitted = self._posterior(side)
        covariances = sides.packed(fitted.covariances, self.rank + 1)
        return posterior.side_of(self.means(side), covariances, fitted.precisions, np.float64)

    def _given(
        self,
        side: int,
        cells: Cells,
        fixed: posterior.Side,
        counts: Array,
        prior: SidePrior,
        prior_means: Floats,
        observed_counts: Array,
        learn: bool,
    ) -> Self:
        """With one side fitted to these cells, and the other held fixed. `counts` takes in any pseudo-observations."""
        cells = cells.turned() if side else cells
        if len(prior.tails):
            unobserved = observed_counts == 0
            means, fitted = tails.members_given(
                cells, counts.astype(float), fixed, prior, prior_means, unobserved, learn
            )
        elif side:
            means, fitted = sides.columns_given(cells, fixed, prior, prior_means)
        else:
            means, fitted = sides.rows_given(cells, counts, fixed, prior, prior_means)

        scorer = self.with_side(side, means[:, :-1], means[:, -1])
        return replace(scorer, columns=fitted) if side else replace(scorer, rows=fitted)

    def settled(self, evidence: Evidence, side: int, prior: SidePrior, prior_means: Floats, learn: bool) -> Self:
        """`_given`, in turn with what the missing cells say."""
        sites = evidence.sites
        if not len(sites.missing[0]):
            return self

        observed_counts = np.bincount(sites.observed[side], minlength=sites.shape[side])
        fixed = self._fixed(1 - side)
        scorer = self
        for _ in range(_SETTLING_STEPS):
            cells, *counts = evidence.cells(*scorer.moments_at(sites))
            scorer = scorer._given(side, cells, fixed, counts[side], prior, prior_means, observed_counts, learn)
            prior = scorer._posterior(side).prior
        return scorer

    def draws(
        self, cells: Cells, rows: Integers, columns: Integers, count: int, random: np.random.Generator
    ) -> Iterator[Floats]:
        transform = self.transform
        # The chain conditions on these cells alone, which would undo what undetected ones say, or the fitted rows'.
        given = None if transform.detection or self.folded else transform.apply(cells, np.float64)
        shift = transform.tilt * np.add(*self.variances(rows[:, None], columns)) if transform.tilt else 0
        row_side = self.means(0), self.rows
        column_side = self.means(1), self.columns

        for scores, noise in gibbs.draws(given, row_side, column_side, (rows, columns), count, random):
            if transform.detection is None:
                scores = with_noise(scores - shift, noise, transform.ends(columns), random)
            else:
                scores = transform.detection.draw(rows, columns, scores, noise, random)
            yield transform.unclipped(scores, columns)

    def fold(self, layout: Layout, features: Floats, side: int) -> "BayesScorer":
        detection = self.transform.detection
        if detection is not None and (side or (detection.slope >= HARD_SLOPE and detection.rows.any())):
            members = "columns" if side else "rows"
            raise InputError(f"The new {members} have no detection limits of their own. Fit again with them.")

        prepared = replace(self.prepared_to_fold(layout, side), folded=True)
        propensity = prepared.propensity
        cells = prepared.transform.apply(layout.cells, np.float64)
        counts = cells.counts[side]

        prior = self._posterior(side).prior
        mechanism: Floats = np.zeros((len(features), 0))
        if isinstance(propensity, FactoredPropensity):
            mechanism = (propensity.right if side else propensity.left)[:, : len(prior.design.low)]
        occupied = np.append(counts > 0, False)
        prior_means = prior.design.apply(mechanism, features, occupied) @ prior.coefficients

        fixed = self._fixed(0) if side else self._fixed_columns
        folded = prepared._given(side, cells, fixed, counts, prior, prior_means, counts, learn=False)
        if detection is None or propensity is None:
            return folded

        height = len(prior_means)
        width = len(propensity.columns.copies)
        curve = replace(detection, rows=np.zeros(height))
        if curve.side:  # no row's fills may depend on the rows that come with it
            curve = replace(curve, off_rate=0.0, groupings=np.arange(height)[None])
        evidence = Undetected(Sites(cells, undetected(layout.mask, width), width), curve, learn=False)
        return folded.settled(evidence, 0, prior, prior_means, learn=False).with_detection(evidence)

    def with_detection(self, evidence: Undetected) -> Self:
        detection = evidence.detection(self.moments_at(evidence.sites)[2])
        return replace(self, transform=replace(self.transform, detection=detection))

    def verify(self, height: int, width: int, features: tuple[int, int]) -> None:
        super().verify(height, width, features)
        size = self.rank + 1
        mechanism_width = self.propensity.left.shape[1] if isinstance(self.propensity, FactoredPropensity) else 0
        self.rows.verify(height, size, mechanism_width, features[0])
        self.columns.verify(width, size, mechanism_width, features[1])
        require(self.columns.covariances.shape[1] == size * (size + 1) // 2)
        for shares in (self.rows.prior.tails, self.columns.prior.tails):
            require(shares.shape in ((0,), tails.EVEN_SHARES.shape) and np.all(shares > 0))

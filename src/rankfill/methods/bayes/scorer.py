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
from rankfill.methods.bayes.prior import Prior
from rankfill.methods.bayes.sides import SidePosterior, SidePrior
from rankfill.methods.bayes.sites import Sites, undetected
from rankfill.methods.bayes.sweep import Inputs, State
from rankfill.methods.scorer import LowRankScorer
from rankfill.propensity import FactoredPropensity
from rankfill.transforms.noise import with_noise

_SETTLING_STEPS = 20
_GRID_GAIN = 20  # a cell of a grid costs this many times less than one asked for alone


@dataclass(frozen=True, eq=False, kw_only=True)
class BayesScorer(LowRankScorer):
    """`rows` and `columns` hold all but the means. A cell's noise precision is its row's times its column's.

    `folded` says that one side was fitted to other cells than the other was.
    """

    rows: SidePosterior
    columns: SidePosterior
    folded: bool = False

    @classmethod
    def of(cls, data: Inputs, state: State, variations: tuple[Floats, Floats], **account: Any) -> Self:
        """The state's columns, and the rows given them, so that folding in a training row gives its own fit."""
        learned = state.row_prior, state.column_prior
        noises = (state.row_degrees, 1.0), (state.column_degrees, state.variance)
        priors = []
        for design, own, noise, variation in zip(data.designs, learned, noises, variations, strict=True):
            by_mask = own.coefficients[1 : 1 + len(variation)]
            priors.append(SidePrior(design, own.coefficients, own.covariance, *noise, by_mask.T @ variation @ by_mask))
        means = [features @ prior.coefficients for features, prior in zip(data.lines, priors, strict=True)]
        left, rows = sides.rows_given(data.cells, data.counts[0].each, state.columns, priors[0], means[0])
        right, columns = sides.kept_columns(state.columns, data.counts[1].each, priors[1], means[1])
        factors: dict[str, Any] = {"left": left[:, :-1], "right": right[:, :-1]}
        return cls(
            **factors, row_offsets=left[:, -1], column_offsets=right[:, -1], rows=rows, columns=columns, **account
        )

    def as_state(self, data: Inputs) -> State:
        """A warm start on the same lines. The designs may differ, so the priors' means are regressed on them anew."""
        priors = []
        for side, own in enumerate((self.rows, self.columns)):
            features = data.lines[side][: data.cells.shape[side]]
            gram = tables.gram(features, features) + np.eye(features.shape[1])
            coefficients = np.linalg.solve(gram, tables.gram(features, own.prior_means[: len(features)].astype(float)))
            coefficients[0, :-1] = 0
            groups = len(data.designs[side].edges) - 1
            priors.append(Prior(coefficients, own.prior.covariance, np.tile(own.prior.covariance, (groups, 1, 1))))
        width, own = data.cells.shape[1], self.columns
        columns = posterior.side_of(self.means(1)[:width], own.covariances[:width], own.precisions[:width], data.dtype)
        degrees_of_freedom = self.rows.prior.degrees_of_freedom if data.first_row_degrees != EQUAL_ROWS else EQUAL_ROWS
        noise = degrees_of_freedom, own.prior.degrees_of_freedom, own.prior.variance
        return State(columns, priors[0], priors[1], tables.gram(self.left, self.left) / len(self.left), *noise)

    def on_slots(self, rows: Integers, columns: Integers) -> Self:
        return replace(super().on_slots(rows, columns), rows=self.rows.take(rows), columns=self.columns.take(columns))

    def means(self, side: int) -> Floats:
        return np.column_stack([self.right, self.column_offsets] if side else [self.left, self.row_offsets])

    def variances(self, rows: Integers, columns: Integers) -> tuple[Floats, Floats]:
        noise = 1 / (self.rows.precisions[rows].astype(np.float64) * self.columns.precisions[columns])

        of_rows, of_columns = self.rows.covariances, self.columns.covariances
        if rows.ndim > 1:
            ours = rows[:, 0]
            return sides.grid_variances(self.left[ours], self.right[columns], of_rows[ours], of_columns[columns]), noise
        out = np.empty(len(rows))
        parts = [np.require(each, requirements=["C", "W"]) for each in (self.left, self.right, of_rows, of_columns)]

        def block(pairs: slice) -> None:
            asked = rows[pairs].astype(np.int32), columns[pairs].astype(np.int32)
            pair_variances(parts[0], parts[1], parts[2], parts[3], asked[0], asked[1], out[pairs])

        threads.each(block, tables.slices(len(rows), 8))
        return out, noise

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
        own = self.columns if side else self.rows
        covariances = sides.packed(own.covariances, self.rank + 1)
        return posterior.side_of(self.means(side), covariances, own.precisions, np.float64)

    def _given(
        self,
        side: int,
        cells: Cells,
        fixed: posterior.Side,
        counts: Array,
        prior: SidePrior,
        prior_means: Floats,
        seen: Array,
        learn: bool,
    ) -> Self:
        """With one side's lines fitted to these cells, and the other's held fixed. `seen` counts the observed."""
        cells = cells.turned() if side else cells
        if len(prior.tails):
            means, found = tails.lines_given(cells, counts.astype(float), fixed, prior, prior_means, seen == 0, learn)
        elif side:
            means, found = sides.columns_given(cells, fixed, prior, prior_means)
        else:
            means, found = sides.rows_given(cells, counts, fixed, prior, prior_means)
        changed: dict[str, Any] = {"columns" if side else "rows": found}
        return replace(self.with_side(side, means[:, :-1], means[:, -1]), **changed)

    def settled(self, evidence: Evidence, side: int, prior: SidePrior, prior_means: Floats, learn: bool) -> Self:
        """`_given`, in turn with what the missing cells say."""
        scorer, seen = self, np.bincount(evidence.sites.observed[side], minlength=evidence.sites.shape[side])
        fixed = self._fixed(1 - side)
        for _ in range(_SETTLING_STEPS if len(evidence.sites.missing[0]) else 0):
            cells, *counts = evidence.cells(*scorer.moments_at(evidence.sites))
            scorer = scorer._given(side, cells, fixed, counts[side], prior, prior_means, seen, learn)
            prior = (scorer.rows, scorer.columns)[side].prior
        return scorer

    def draws(
        self, cells: Cells, rows: Integers, columns: Integers, count: int, random: np.random.Generator
    ) -> Iterator[Floats]:
        transform = self.transform
        # The chain conditions on these cells alone, which would undo what undetected ones say, or the fitted rows'.
        given = None if transform.detection or self.folded else transform.apply(cells, np.float64)
        shift = transform.tilt * np.add(*self.variances(rows[:, None], columns)) if transform.tilt else 0
        both = (self.means(0), self.rows), (self.means(1), self.columns)
        for scores, noise in gibbs.draws(given, *both, (rows, columns), count, random):
            if transform.detection is None:
                scores = with_noise(scores - shift, noise, transform.ends(columns), random)
            else:
                scores = transform.detection.draw(rows, columns, scores, noise, random)
            yield transform.unclipped(scores, columns)

    def fold(self, layout: Layout, features: Floats, side: int) -> "BayesScorer":
        detection = self.transform.detection
        if detection is not None and (side or (detection.slope >= HARD_SLOPE and detection.rows.any())):
            raise InputError("The new lines have no detection limits of their own. Fit again with them.")
        ready = replace(self.prepared_to_fold(layout, side), folded=True)
        own = self.columns if side else self.rows
        cells, propensity = ready.transform.apply(layout.cells, np.float64), ready.propensity
        mechanism: Floats = np.zeros((len(features), 0))
        if isinstance(propensity, FactoredPropensity):
            mechanism = (propensity.right if side else propensity.left)[:, : len(own.prior.design.low)]
        occupied = np.append(cells.counts[side] > 0, False)
        prior_means = own.prior.design.apply(mechanism, features, occupied) @ own.prior.coefficients
        fixed = self._fixed(0) if side else self._fixed_columns
        folded = ready._given(side, cells, fixed, cells.counts[side], own.prior, prior_means, cells.counts[side], False)
        if detection is None or propensity is None:
            return folded
        width, height = len(propensity.columns.copies), len(prior_means)
        curve = replace(detection, rows=np.zeros(height))
        if curve.side:  # no row's fills may depend on the rows that come with it
            curve = replace(curve, off_rate=0.0, groupings=np.arange(height)[None])
        evidence = Undetected(Sites(cells, undetected(layout.mask, width), width), curve, learn=False)
        return folded.settled(evidence, 0, own.prior, prior_means, learn=False).with_detection(evidence)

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

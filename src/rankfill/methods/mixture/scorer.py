"""Ensembles of mixtures, weighted by column."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.common.settings import require
from rankfill.engine import tables, threads
from rankfill.engine.cells import Cells, as_dense
from rankfill.engine.layout import Layout
from rankfill.methods.mixture import drawing
from rankfill.methods.mixture.em import fit_batch
from rankfill.methods.mixture.ensemble import Ensemble
from rankfill.methods.tabulated import TabulatedScorer
from rankfill.transforms.transform import Transform

_BLOCK_ROWS = 8_192
_BOOTSTRAP_ROWS = 20_000
_DETERMINED = 0.01  # a column with less of its variance left is drawn last, by the ensemble that knows it best


def as_scores(moments: Floats, transform: Transform, slots: Integers) -> Floats:
    """From an ensemble's means and standard deviations to scores and their variances, in place."""
    slopes = transform.slopes(moments[0], slots)
    moments[0] = transform.scores(moments[0], slots)
    moments[1:] = (moments[1:] / np.where(slopes > 0, slopes, np.inf)) ** 2
    return moments


def tabulate(
    ensembles: tuple[Ensemble, ...], weights: Floats, transform: Transform, dense: Floats, height: int
) -> Floats:
    """The scorer's table for these rows and then, up to `height`, for rows with no cell."""
    slots = np.sort(ensembles[0].slots)
    table = np.zeros((3, height, len(transform.scales)), np.float32)
    table[2] = 1

    def fill_block(rows: slice) -> None:
        block = np.full((rows.stop - rows.start, dense.shape[1]), np.nan)
        block[: len(dense[rows])] = dense[rows]

        forecasts = np.zeros((3, len(block), len(slots)))
        squared_scores = np.zeros((len(block), len(slots)))
        for ensemble, ensemble_weights in zip(ensembles, weights, strict=True):
            moments = as_scores(ensemble.moments(block), transform, ensemble.slots)
            if not np.array_equal(ensemble.slots, slots):
                moments = moments[:, :, np.argsort(ensemble.slots)]
            forecasts += ensemble_weights[slots] * moments
            squared_scores += ensemble_weights[slots] * moments[0] ** 2

        # The ensembles' disagreement adds to the uncertainty.
        forecasts[1] += np.maximum(squared_scores - forecasts[0] ** 2, 0)
        table[:, rows, slots] = forecasts

    block_rows = min(_BLOCK_ROWS, max(256, height // 8))
    threads.each(fill_block, tables.slices(height, 1 << 30, block_rows))
    return table


def _bootstrapped(ensemble: Ensemble, sample: Floats, random: np.random.Generator) -> Ensemble:
    """With one new batch of members, each fitted under random weights on the rows: the Bayesian bootstrap."""
    rows = ensemble.coded(sample)
    bags = random.standard_exponential((len(rows), ensemble.shape.members))
    return ensemble.with_batches([fit_batch(rows.take(rows.by_pattern), bags, ensemble.shape, random)])


@dataclass(frozen=True, eq=False, kw_only=True)
class MixtureScorer(TabulatedScorer):
    """`weights` has a row for each ensemble. Draws come from members like the `sampler`'s, which is the likeliest.

    `folded` says that the rows are not those that were fitted.
    """

    ensembles: tuple[Ensemble, ...]
    weights: Floats
    sampler: Ensemble
    folded: bool = False

    keeps_shape = True
    folding_sides = (0,)

    def fold(self, layout: Layout, features: Floats, side: int) -> Self:
        table = tabulate(self.ensembles, self.weights, self.transform, layout.dense, layout.cells.shape[0] + 1)
        return replace(self, table=table, folded=True)

    def draws(
        self, cells: Cells, rows: Integers, columns: Integers, count: int, random: np.random.Generator
    ) -> Iterator[Floats]:
        """Each draw has a member of its own: one from the Bayesian bootstrap or, for folded rows, a fitted one."""
        dense = as_dense(cells)
        observed = dense[rows]
        numbers = self._incomplete_numbers(dense)
        variances = self.table[1:, :, numbers].sum(axis=0).mean(axis=0)
        determined = numbers[variances < _DETERMINED]
        undetermined = numbers[variances >= _DETERMINED]

        sampler = self.sampler
        for number in range(count):
            member = number % sampler.shape.members
            if self.folded or member == 0:
                sample = dense[random.permutation(np.flatnonzero(cells.counts[0]))[:_BOOTSTRAP_ROWS]]
            if self.folded:
                member = int(random.integers(sampler.members))
            elif member == 0:
                sampler = _bootstrapped(sampler, sample, random)

            imputed = drawing.completed(sampler, observed, member, random)
            sample_counts = np.sum(~np.isnan(sample[:, undetermined]), axis=0)
            well_observed = undetermined[sample_counts >= drawing.FEWEST_FOR_QUANTILES]
            if len(well_observed):
                drawing.match_quantiles(imputed, well_observed, sampler, sample, member, random)
                imputed = np.where(np.isnan(observed), imputed, observed)
            self._redraw(imputed, observed, determined, random)

            # A slot that no mixture knows is standard normal in scores.
            values = self.transform.unclipped(random.standard_normal((len(rows), self.table.shape[2])), slice(None))
            values[:, sampler.slots] = imputed[:, sampler.slots]
            yield values[:, columns]

    def _redraw(self, imputed: Floats, observed: Floats, slots: Integers, random: np.random.Generator) -> None:
        """Draw the gaps of these slots again, in place, each by the ensemble with the most weight in it."""
        imputed[:, slots] = observed[:, slots]
        best_ensembles = self.weights[:, slots].argmax(axis=0)
        for best in np.unique(best_ensembles):
            ensemble = self.ensembles[best]
            member = int(random.integers(ensemble.members))
            its_slots = slots[best_ensembles == best]
            imputed[:, its_slots] = drawing.completed(ensemble, imputed, member, random)[:, its_slots]

    def _incomplete_numbers(self, dense: Floats) -> Integers:
        """The column slots with gaps, but for binary ones and a category's indicators."""
        bounds = self.transform.bounds
        slots = self.sampler.numbers
        has_gaps = np.isnan(dense[:, slots]).any(axis=0)
        is_binary = bounds.high - bounds.low == bounds.steps
        return np.extract(has_gaps & ~is_binary[slots], slots)

    def verify(self, height: int, width: int, features: tuple[int, int]) -> None:
        super().verify(height, width, features)
        require(self.weights.shape == (len(self.ensembles), width))
        for ensemble in (*self.ensembles, self.sampler):
            ensemble.verify(width)
            require(np.array_equal(np.sort(ensemble.slots), np.unique(self.sampler.slots)))

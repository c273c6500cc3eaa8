"""Ensembles of mixtures, weighted by column."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.common.settings import require
from rankfill.engine import threads
from rankfill.engine.cells import Cells, as_dense
from rankfill.engine.layout import Layout
from rankfill.methods.gaussian import fit_gaussian
from rankfill.methods.mixture import drawing
from rankfill.methods.mixture.em import fit_batch
from rankfill.methods.mixture.ensemble import Ensemble
from rankfill.methods.mixture.quantiles import quantile_maps
from rankfill.methods.tabulated import TabulatedScorer, bootstrap_sample, row_blocks
from rankfill.transforms.transform import Transform

# A draw passes any bias on to an analysis, whose errors fall with the rows. So this is for all of a column's cells.
_TOLERANCE = 0.04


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

    threads.each(fill_block, row_blocks(height))
    return table


def _bootstrapped(ensemble: Ensemble, sample: Floats, random: np.random.Generator) -> Ensemble:
    """With one new batch of members, each fitted under random weights on the rows: the Bayesian bootstrap."""
    rows = ensemble.coded(sample)
    bags = random.standard_exponential((len(rows), ensemble.shape.members))
    # A start from earlier draws would drift, wherever the data leave a parameter free.
    scores = rows.values.astype(np.float64)
    gaussian = fit_gaussian(scores, bags[:, 0])
    drawn = replace(rows, values=gaussian.draw(scores, random).astype(np.float32))
    order = rows.by_pattern
    batch = fit_batch(rows.take(order), drawn.take(order), bags, ensemble.shape, _TOLERANCE / len(rows), random)

    # A weighted fit takes up two degrees of freedom for each predictor, which would leave the draws too narrow.
    width = len(ensemble.numbers)
    precisions = batch[:, 1 + width : 1 + width + width * (width + 1) // 2]
    precisions /= 1 + 2 * (width - 1) * ensemble.shape.size / len(rows)
    return ensemble.with_batches([batch])


@dataclass(frozen=True, eq=False, kw_only=True)
class MixtureScorer(TabulatedScorer):
    """`weights` has a row for each ensemble. Draws come from members like the `sampler`'s.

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

    def as_drawn(self, layout: Layout) -> Self:
        whole = np.ones((1, self.table.shape[2]))
        return replace(self, table=tabulate((self.sampler,), whole, self.transform, layout.dense, self.table.shape[1]))

    def draws(
        self, cells: Cells, rows: Integers, columns: Integers, count: int, random: np.random.Generator
    ) -> Iterator[Floats]:
        """Each draw has a member of its own: one from the Bayesian bootstrap or, for folded rows, a fitted one."""
        dense = as_dense(cells)
        observed = dense[rows]
        sample = bootstrap_sample(dense, random)
        maps = quantile_maps(self.sampler, sample, self._incomplete_numbers(observed), random)

        sampler = self.sampler
        for number in range(count):
            member = int(random.integers(sampler.members)) if self.folded else number % sampler.shape.members
            if member == 0 and not self.folded:
                sampler = _bootstrapped(self.sampler, sample, random)

            imputed = drawing.completed(sampler, observed, member, random)
            for slot, quantile_map in maps.items():
                gaps = np.isnan(observed[:, slot])
                imputed[gaps, slot] = quantile_map.apply(imputed[gaps, slot], random)

            # A slot that no mixture knows is standard normal in scores.
            values = self.transform.unclipped(random.standard_normal((len(rows), self.table.shape[2])), slice(None))
            values[:, sampler.slots] = imputed[:, sampler.slots]
            yield values[:, columns]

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

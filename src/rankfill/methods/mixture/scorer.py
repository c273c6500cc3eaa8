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


def as_scores(moments: Floats, transform: Transform, lines: Integers) -> Floats:
    """From an ensemble's means and deviations to scores and their variances, in place."""
    slopes = transform.slopes(moments[0], lines)
    moments[0] = transform.scores(moments[0], lines)
    moments[1:] = (moments[1:] / np.where(slopes > 0, slopes, np.inf)) ** 2
    return moments


def tabulate(
    ensembles: tuple[Ensemble, ...], weights: Floats, transform: Transform, dense: Floats, height: int
) -> Floats:
    """The table for these rows and then, up to `height`, for rows with no cell."""
    lines = np.sort(ensembles[0].lines)
    table = np.zeros((3, height, len(transform.scales)), np.float32)
    table[2] = 1

    def block(rows: slice) -> None:
        part = np.full((rows.stop - rows.start, dense.shape[1]), np.nan)
        part[: len(dense[rows])] = dense[rows]
        total = np.zeros((4, len(part), len(lines)))
        for ensemble, own in zip(ensembles, weights, strict=True):
            found = as_scores(ensemble.moments(part), transform, ensemble.lines)
            found = found if np.array_equal(ensemble.lines, lines) else found[:, :, np.argsort(ensemble.lines)]
            total[:3] += own[lines] * found
            total[3] += own[lines] * found[0] ** 2
        total[1] += np.maximum(total[3] - total[0] ** 2, 0)
        table[:, rows, lines] = total[:3]

    threads.each(block, tables.slices(height, 1 << 30, min(_BLOCK_ROWS, max(256, height // 8))))
    return table


@dataclass(frozen=True, eq=False, kw_only=True)
class MixtureScorer(TabulatedScorer):
    """`weights` has a line for each ensemble. Draws come from members like the `sampler`'s, which is the likeliest.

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
        """Each draw has a member of its own, fitted under random weights on the rows, as in the Bayesian bootstrap."""
        dense, sampler = as_dense(cells), self.sampler
        given, numbers = dense[rows], self._free_numbers(dense)
        variances = self.table[1:, :, numbers].sum(axis=0).mean(axis=0)
        determined, rest = numbers[variances < _DETERMINED], numbers[variances >= _DETERMINED]
        for number in range(count):
            if self.folded or not number % sampler.shape.members:
                sample = dense[random.permutation(np.flatnonzero(cells.counts[0]))[:_BOOTSTRAP_ROWS]]
            if self.folded:
                member = int(random.integers(sampler.members))
            elif not (member := number % sampler.shape.members):
                coded = sampler.coded(sample)
                bags = random.standard_exponential((len(coded), sampler.shape.members))
                sampler = sampler.with_batches([fit_batch(coded.take(coded.by_pattern), bags, sampler.shape, random)])
            whole = drawing.completed(sampler, given, member, random)
            if len(shaped := rest[np.sum(~np.isnan(sample[:, rest]), axis=0) >= drawing.FEWEST_RESHAPED]):
                drawing.reshape(whole, shaped, sampler, sample, member, random)
                whole = np.where(np.isnan(given), whole, given)
            whole[:, determined] = given[:, determined]
            for best in np.unique(owners := self.weights[:, determined].argmax(axis=0)):
                ensemble, lines = self.ensembles[best], determined[owners == best]
                whole[:, lines] = drawing.completed(ensemble, whole, int(random.integers(ensemble.members)), random)[
                    :, lines
                ]
            values = self.transform.unclipped(random.standard_normal((len(rows), self.table.shape[2])), slice(None))
            values[:, sampler.lines] = whole[:, sampler.lines]
            yield values[:, columns]

    def _free_numbers(self, dense: Floats) -> Integers:
        """The lines with gaps, but for yes or no and a category's levels."""
        bounds, lines = self.transform.bounds, self.sampler.numbers
        return np.extract(
            np.isnan(dense[:, lines]).any(axis=0) & (bounds.high - bounds.low != bounds.steps)[lines], lines
        )

    def verify(self, height: int, width: int, features: tuple[int, int]) -> None:
        super().verify(height, width, features)
        require(self.weights.shape == (len(self.ensembles), width))
        for ensemble in (*self.ensembles, self.sampler):
            ensemble.verify(width)
            require(np.array_equal(np.sort(ensemble.lines), np.unique(self.sampler.lines)))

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
from rankfill.kinds.transform import Transform
from rankfill.methods.mixture.em import fit_batch
from rankfill.methods.mixture.ensemble import Ensemble
from rankfill.methods.tabulated import TabulatedScorer

_BLOCK_ROWS = 8_192
_BOOTSTRAP_ROWS = 20_000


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
            found = as_scores(ensemble.moments(part, everywhere=True), transform, ensemble.lines)
            found = found if np.array_equal(ensemble.lines, lines) else found[:, :, np.argsort(ensemble.lines)]
            total[:3] += own[lines] * found
            total[3] += own[lines] * found[0] ** 2
        total[1] += np.maximum(total[3] - total[0] ** 2, 0)
        table[:, rows, lines] = total[:3]

    threads.each(block, tables.slices(height, 1 << 30, min(_BLOCK_ROWS, max(256, height // 8))))
    return table


@dataclass(frozen=True, eq=False, kw_only=True)
class MixtureScorer(TabulatedScorer):
    """`weights` has a line for each ensemble. Draws come from members like the `drawer`'s, which is the likeliest.

    `folded` says that the rows are not those that were fitted.
    """

    ensembles: tuple[Ensemble, ...]
    weights: Floats
    drawer: Ensemble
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
        dense, drawer = as_dense(cells), self.drawer
        for number in range(count):
            if self.folded:
                member = int(random.integers(drawer.members))
            elif not (member := number % drawer.shape.members):
                coded = drawer.coded(dense[random.permutation(np.flatnonzero(cells.counts[0]))[:_BOOTSTRAP_ROWS]])
                bags = random.standard_exponential((len(coded), drawer.shape.members))
                drawer = drawer.with_batches([fit_batch(coded.take(coded.by_pattern), bags, drawer.shape, random)])
            values = np.empty((len(rows), len(self.transform.scales)))
            values[:] = self.transform.unclipped(random.standard_normal(values.shape), slice(None))
            for part in tables.slices(len(rows), 1 << 30, _BLOCK_ROWS):
                values[part, drawer.lines] = drawer.draw(dense[rows[part]], member, random)
            yield values[:, columns]

    def check(self, height: int, width: int, features: tuple[int, int]) -> None:
        super().check(height, width, features)
        require(self.weights.shape == (len(self.ensembles), width))
        for ensemble in (*self.ensembles, self.drawer):
            ensemble.check(width)
            require(np.array_equal(np.sort(ensemble.lines), np.unique(self.drawer.lines)))

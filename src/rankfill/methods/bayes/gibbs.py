"""Draws of the factors and the noise level.

The variational posterior treats rows and columns as independent, which understates their joint uncertainty. A Gibbs
chain started from it restores that.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.engine import tables
from rankfill.engine.cells import Cells, Rows, Total, Updated
from rankfill.engine.kernels import gaussian
from rankfill.engine.shard import Shard
from rankfill.methods.bayes import posterior
from rankfill.methods.bayes.noise import SMALLEST_VARIANCE
from rankfill.methods.bayes.posterior import MISFIT, WEIGHT, Side
from rankfill.methods.bayes.sides import SidePosterior, packed

# Steps between draws. With many cells a member, the two sides are nearly independent and a few steps do.
_STEPS = 15
_FEW_STEPS = 3
_QUICK_MIXING_CELLS = 200_000
# One rare value can make a row look far noisier than it is. Its draws get no more than this inverse of the variance.
LEAST_WEIGHT = 0.25


class _Chain(NamedTuple):
    """A draw of each side's factors and offsets, and of its noise precisions."""

    rows: Floats
    columns: Floats
    row_weights: Floats
    column_precisions: Floats


def _scattered(covariances: Floats, normals: Floats) -> Floats:
    """Zero-mean draws with these packed covariances."""
    size = normals.shape[1]
    out = np.empty_like(normals)
    for slots in tables.slices(len(normals), size * size // 16):
        squares = packed(covariances[slots], size).astype(np.float64)[:, gaussian.places(size)]
        try:
            roots = np.linalg.cholesky(squares)
        except np.linalg.LinAlgError:  # rounding can leave a tight posterior just short of positive definite
            values, vectors = np.linalg.eigh(squares)
            roots = vectors * np.sqrt(np.maximum(values, 0))[:, None, :]
        out[slots] = np.einsum("nij,nj->ni", roots, normals[slots])
    return out


def _condition(
    shard: Shard, other: Side, scales: Floats, precision: Floats, prior_means: Floats, normals: Floats, *out: Floats
) -> None:
    """Writes into `out` what `_given` returns, for a shard."""
    means, departures, misfits = out
    rank = normals.shape[1] - 1
    sums = posterior.new_sums(len(normals), rank, np.float64)
    z_means = tables.zeros(len(normals), rank + 2, np.float64)
    facts = np.empty((len(normals), 3))
    posterior.gather(shard, other, sums)
    posterior.solve(sums, scales, np.zeros(len(scales)), 0.0, precision, prior_means, z_means, facts)

    means[:] = z_means.take(posterior.unknowns(rank), axis=1)
    departures[:] = _scattered(posterior.covariances_of(z_means, sums[0], facts[:, WEIGHT], rank), normals)
    misfits[:] = facts[:, MISFIT]


def _given(
    cells: Cells,
    fitted: SidePosterior,
    scales: Floats,
    other: Floats,
    other_precisions: Floats,
    random: np.random.Generator,
) -> tuple[Floats, Floats, Floats]:
    """One side's conditional means, a draw of the departures from them, and the misfits."""
    prior_means = np.ascontiguousarray(fitted.prior_means, np.float64)
    precision = np.linalg.inv(fitted.prior.covariance)[gaussian.triangle(prior_means.shape[1])]
    other_side = posterior.side_of(other, None, other_precisions, np.float64)
    normals = random.normal(size=prior_means.shape)

    out = np.empty_like(prior_means), np.empty_like(prior_means), np.empty(len(prior_means))
    cells.run(_condition, other_side, Rows(scales), precision, Rows(prior_means), Rows(normals), *map(Updated, out))
    return out


def _as_factors(rows: Floats, columns: Floats) -> tuple[Floats, Floats]:
    """Two tables whose product takes in the offsets."""
    rank = rows.shape[1] - 1
    return np.insert(rows, rank, 1, axis=1), np.insert(columns, rank + 1, 1, axis=1)


def _add_squares(shard: Shard, left: Floats, right: Floats, weights: Floats, squares: Floats) -> None:
    residuals = shard.values - shard.pattern.cell_products(left, right)
    squares += shard.pattern.column_sums(shard.pattern.spread(weights) * (residuals**2 + SMALLEST_VARIANCE))


def _step(
    cells: Cells, chain: _Chain, fitted_rows: SidePosterior, fitted_columns: SidePosterior, random: np.random.Generator
) -> _Chain:
    """Draw the rows with their weights, then the columns, then the columns' precisions."""
    ones = np.ones(len(chain.rows))
    means, departures, misfits = _given(cells, fitted_rows, ones, chain.columns, chain.column_precisions, random)
    row_degrees = fitted_rows.prior.degrees_of_freedom
    weights = random.chisquare(row_degrees + cells.counts[0]) / (row_degrees + misfits)
    weights = np.maximum(weights, LEAST_WEIGHT)
    rows = means + departures / np.sqrt(weights)[:, None]

    means, departures, _ = _given(cells.transposed, fitted_columns, chain.column_precisions, rows, weights, random)
    columns = means + departures

    column_prior = fitted_columns.prior
    left, right = (tables.padded(side, np.float64) for side in _as_factors(rows, columns))
    squares = np.full(len(columns), column_prior.degrees_of_freedom * column_prior.variance)
    cells.run(_add_squares, Rows(left), right, Rows(weights), Total(squares))
    precisions = random.chisquare(column_prior.degrees_of_freedom + cells.counts[1]) / squares
    return _Chain(rows, columns, weights, precisions)


def _variational_draw(
    row_side: tuple[Floats, SidePosterior], column_side: tuple[Floats, SidePosterior], random: np.random.Generator
) -> _Chain:
    rows, columns = (
        means + _scattered(fitted.covariances, random.normal(size=means.shape))
        for means, fitted in (row_side, column_side)
    )
    weights = np.maximum(row_side[1].precisions, LEAST_WEIGHT, dtype=np.float64)
    return _Chain(rows, columns, weights, column_side[1].precisions.astype(np.float64))


def _apart(drawn: Floats, side: tuple[Floats, SidePosterior], wanted: Integers, random: np.random.Generator) -> Floats:
    """The draw at the wanted slots. Empty ids share a slot, but each gets a draw of its own."""
    means, fitted = side
    drawn = drawn[wanted]
    shared = np.flatnonzero(np.bincount(wanted + 1)[wanted + 1] > 1)
    normals = random.normal(size=(len(shared), drawn.shape[1]))
    drawn[shared] = means[wanted[shared]] + _scattered(fitted.covariances[wanted[shared]], normals)
    return drawn


def draws(
    cells: Cells | None,
    row_side: tuple[Floats, SidePosterior],
    column_side: tuple[Floats, SidePosterior],
    wanted: tuple[Integers, Integers],
    count: int,
    random: np.random.Generator,
) -> Iterator[tuple[Floats, Floats]]:
    """Noiseless matrices, each with its cells' noise variances. Without cells, they come from the variational fit."""
    wanted_rows, wanted_columns = wanted
    for number in range(count):
        if cells is None or not number:
            chain = _variational_draw(row_side, column_side, random)
        if cells is not None:
            for _ in range(_FEW_STEPS if cells.size > _QUICK_MIXING_CELLS else _STEPS):
                chain = _step(cells, chain, row_side[1], column_side[1], random)

        rows = _apart(chain.rows, row_side, wanted_rows, random)
        columns = _apart(chain.columns, column_side, wanted_columns, random)
        left, right = _as_factors(rows, columns)
        yield left @ right.T, 1 / np.outer(chain.row_weights[wanted_rows], chain.column_precisions[wanted_columns])

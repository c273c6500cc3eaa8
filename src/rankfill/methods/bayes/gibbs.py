"""Draws of the factors and the noise level.

The variational posterior treats rows and columns as independent, which understates their joint uncertainty. A Gibbs
chain started from it restores that.
"""

from collections.abc import Iterator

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

# Steps between draws. With many cells a line, the two sides are nearly independent and a few steps do.
_STEPS, _FEW_STEPS, _QUICK_MIXING_CELLS = 15, 3, 200_000


# One rare value can make a row look far noisier than it is. Its draws get no more than this inverse of the variance.
LEAST_WEIGHT = 0.25


def _scattered(covariances: Floats, normals: Floats) -> Floats:
    """Zero-mean draws with these packed covariances."""
    size, out = normals.shape[1], np.empty_like(normals)
    for lines in tables.slices(len(normals), size * size // 16):
        squares = packed(covariances[lines], size).astype(np.float64)[:, gaussian.places(size)]
        try:
            roots = np.linalg.cholesky(squares)
        except np.linalg.LinAlgError:  # rounding can leave a tight posterior just short of positive definite
            values, vectors = np.linalg.eigh(squares)
            roots = vectors * np.sqrt(np.maximum(values, 0))[:, None, :]
        out[lines] = np.einsum("nij,nj->ni", roots, normals[lines])
    return out


def _condition(
    shard: Shard, other: Side, scales: Floats, precision: Floats, prior_means: Floats, normals: Floats, *out: Floats
) -> None:
    rank = normals.shape[1] - 1
    sums = posterior.new_sums(len(normals), rank, np.float64)
    whole, facts = tables.zeros(len(normals), rank + 2, np.float64), np.empty((len(normals), 3))
    posterior.gather(shard, other, sums)
    posterior.solve(sums, scales, np.zeros(len(scales)), 0.0, precision, prior_means, whole, facts)
    out[0][:] = whole.take(posterior.unknowns(rank), axis=1)
    out[1][:] = _scattered(posterior.covariances_of(whole, sums[0], facts[:, WEIGHT], rank), normals)
    out[2][:] = facts[:, MISFIT]


def _given(
    cells: Cells,
    lines: SidePosterior,
    scales: Floats,
    other: Floats,
    other_precisions: Floats,
    random: np.random.Generator,
) -> tuple[Floats, Floats, Floats]:
    """One side's conditional means, a draw of the departures from them, and the misfits."""
    prior_means = np.ascontiguousarray(lines.prior_means, np.float64)
    out = np.empty_like(prior_means), np.empty_like(prior_means), np.empty(len(prior_means))
    precision = np.linalg.inv(lines.prior.covariance)[gaussian.triangle(prior_means.shape[1])]
    side, normals = posterior.side_of(other, None, other_precisions, np.float64), random.normal(size=prior_means.shape)
    cells.run(_condition, side, Rows(scales), precision, Rows(prior_means), Rows(normals), *map(Updated, out))
    return out


def _as_factors(rows: Floats, columns: Floats) -> tuple[Floats, Floats]:
    """Two tables whose product takes in the offsets."""
    rank = rows.shape[1] - 1
    return np.insert(rows, rank, 1, axis=1), np.insert(columns, rank + 1, 1, axis=1)


def _add_squares(shard: Shard, left: Floats, right: Floats, weights: Floats, squares: Floats) -> None:
    residuals = shard.values - shard.pattern.cell_products(left, right)
    squares += shard.pattern.column_sums(shard.pattern.spread(weights) * (residuals**2 + SMALLEST_VARIANCE))


def _apart(drawn: Floats, side: tuple[Floats, SidePosterior], wanted: Integers, random: np.random.Generator) -> Floats:
    """The wanted lines. Empty ids share a line, but each gets a draw of its own."""
    drawn, shared = drawn[wanted], np.flatnonzero(np.bincount(wanted + 1)[wanted + 1] > 1)
    normals = random.normal(size=(len(shared), drawn.shape[1]))
    drawn[shared] = side[0][wanted[shared]] + _scattered(side[1].covariances[wanted[shared]], normals)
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
    row_lines, column_lines = row_side[1], column_side[1]
    weights, precisions = (
        np.maximum(row_lines.precisions, LEAST_WEIGHT, dtype=np.float64),
        column_lines.precisions.astype(np.float64),
    )
    for number in range(count):
        if cells is None or not number:
            rows, columns = (
                means + _scattered(lines.covariances, random.normal(size=means.shape))
                for means, lines in (row_side, column_side)
            )
        if cells is not None:
            for _ in range(_FEW_STEPS if cells.size > _QUICK_MIXING_CELLS else _STEPS):
                means, departures, misfits = _given(cells, row_lines, np.ones(len(rows)), columns, precisions, random)
                weights = random.chisquare(row_lines.prior.degrees_of_freedom + cells.counts[0]) / (
                    row_lines.prior.degrees_of_freedom + misfits
                )
                weights = np.maximum(weights, LEAST_WEIGHT)
                rows = means + departures / np.sqrt(weights)[:, None]
                means, departures, _ = _given(cells.transposed, column_lines, precisions, rows, weights, random)
                columns = means + departures
                left, right = (tables.padded(side, np.float64) for side in _as_factors(rows, columns))
                squares = np.full(len(columns), column_lines.prior.degrees_of_freedom * column_lines.prior.variance)
                cells.run(_add_squares, Rows(left), right, Rows(weights), Total(squares))
                precisions = random.chisquare(column_lines.prior.degrees_of_freedom + cells.counts[1]) / squares
        left, right = _as_factors(
            _apart(rows, row_side, wanted[0], random), _apart(columns, column_side, wanted[1], random)
        )
        yield left @ right.T, 1 / np.outer(weights[wanted[0]], precisions[wanted[1]])

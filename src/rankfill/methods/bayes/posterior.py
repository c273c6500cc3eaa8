"""The posterior of every row given the columns, and of every column given the rows.

Both sides keep z = (factors, 1, offset) as `means`, and the packed triangle of E[zzᵀ] as `moments`.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike

from rankfill.common.arrays import Floats, Integers
from rankfill.engine import tables, threads
from rankfill.engine.kernels.gaussian import places, solve_posteriors, triangle
from rankfill.engine.shard import Shard

WEIGHT, MISFIT, RESIDUALS = range(3)  # the columns of `facts`


def unknowns(rank: int) -> Integers:
    """The places in z of a line's unknowns: its factors and its offset."""
    return np.append(np.arange(rank), rank + 1)


def unknown_places(rank: int) -> Integers:
    return places(rank + 2).take(unknowns(rank), axis=0).take(unknowns(rank), axis=1)


@dataclass(frozen=True, eq=False)
class Side:
    """What one side shows the other. A row's moments already carry its precision; a column's do not."""

    means: Floats
    moments: Floats
    precisions: Floats


def side_of(means: Floats, covariances: Floats | None, precisions: Floats, dtype: DTypeLike) -> Side:
    """From the unknowns' means and packed covariances."""
    rank = means.shape[1] - 1
    whole = np.insert(means.astype(dtype), rank, 1, axis=1)
    high, low = triangle(rank + 2)
    moments = tables.zeros(len(means), len(high), dtype)
    covered = unknown_places(rank)[triangle(rank + 1)]

    def block(lines: slice) -> None:
        np.multiply(whole[lines].take(high, axis=1), whole[lines].take(low, axis=1), out=moments[lines, : len(high)])
        if covariances is not None:
            moments[lines, covered] += covariances[lines]

    threads.each(block, tables.slices(*moments.shape))
    return Side(tables.padded(whole, dtype), moments, precisions.astype(dtype))


def covariances_of(means: Floats, moments: Floats, weights: Floats, rank: int) -> Floats:
    """The unknowns' packed covariances, from moments that carry `weights` on their means."""
    high, low = (unknowns(rank)[each] for each in triangle(rank + 1))
    covered, out = places(rank + 2)[high, low], np.empty((len(means), len(high)), means.dtype)

    def block(lines: slice) -> None:
        products = (means[lines] * weights[lines, None]).take(high, axis=1) * means[lines].take(low, axis=1)
        np.subtract(moments[lines].take(covered, axis=1), products, out=out[lines])

    threads.each(block, tables.slices(*out.shape))
    return out


def new_sums(count: int, rank: int, dtype: DTypeLike) -> tuple[Floats, Floats, Floats]:
    """Tables for Σ E[zzᵀ], Σ y · E[z] and Σ y² over each line's cells."""
    widths = (rank + 2) * (rank + 3) // 2, rank + 2, 1
    return tables.zeros(count, widths[0], dtype), tables.zeros(count, widths[1], dtype), tables.zeros(count, 1, dtype)


def solve(
    sums: tuple[Floats, Floats, Floats],
    scales: Floats,
    counts: Floats,
    degrees_of_freedom: float,
    prior_precision: Floats,
    prior_means: Floats,
    means: Floats,
    facts: Floats,
) -> Floats:
    """Update lines from the sums over their cells. Writes `means` and `facts`, and turns the first sum into moments.

    Returns the summed moments, followed by the summed log-determinant of the covariances.
    """
    moments, dtype = sums[0], means.dtype
    scales, shapes = scales.astype(dtype), (degrees_of_freedom + counts).astype(dtype)

    def block(lines: slice) -> Floats:
        pivots = np.empty(prior_means[lines].shape, dtype)
        solve_posteriors(
            sums[0][lines], sums[1][lines], sums[2][lines], scales[lines], shapes[lines], degrees_of_freedom,
            prior_precision, prior_means[lines], means[lines], moments[lines], pivots, facts[lines],
        )  # fmt: skip
        summary = np.empty(moments.shape[1] + 1)
        summary[:-1] = np.ones(len(pivots), dtype) @ moments[lines]
        with np.errstate(all="ignore"):  # a failed factorisation shows as a bound that is not finite
            summary[-1] = -np.log(pivots).sum(dtype=np.float64)
        return summary

    return np.asarray(np.sum(threads.each(block, tables.slices(len(means), moments.shape[1] // 2)), axis=0))


def gather(shard: Shard, other: Side, sums: tuple[Floats, Floats, Floats]) -> None:
    ones = tables.zeros(len(other.means), 1, other.means.dtype)
    ones[:, 0] = 1
    jobs = [(shard.weights, other.moments, sums[0]), (shard.weighted_values, other.means, sums[1])]
    shard.pattern.add_scaled_products(other.precisions, [*jobs, (shard.weighted_squares, ones, sums[2])])


def update_rows(
    shard: Shard,
    columns: Side,
    counts: Floats,
    degrees_of_freedom: float,
    prior_precision: Floats,
    prior_means: Floats,
    means: Floats,
    facts: Floats,
) -> tuple[Floats, Floats]:
    """`solve` for a shard's rows. Returns their moments too."""
    sums = new_sums(len(means), prior_means.shape[1] - 1, means.dtype)
    gather(shard, columns, sums)
    return sums[0], solve(
        sums, np.ones(len(means)), counts, degrees_of_freedom, prior_precision, prior_means, means, facts
    )


def add_into_columns(shard: Shard, means: Floats, moments: Floats, weights: Floats, *sums: Floats) -> None:
    flipped, weighted = shard.flipped, tables.padded(weights[:, None], means.dtype)
    jobs = [
        (flipped.weights, moments, sums[0]),
        (flipped.weighted_values, means * weighted[:, :1], sums[1]),
        (flipped.weighted_squares, weighted, sums[2]),
    ]
    flipped.pattern.add_scaled_products(np.ones(len(means), means.dtype), jobs)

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

# The columns of `facts`, which the kernel writes for each member: its weight ω; its squared residuals plus the prior's
# quadratic, at the mean; and its expected squared residuals.
WEIGHT, MISFIT, RESIDUALS = range(3)


def unknowns(rank: int) -> Integers:
    """The places in z of a member's unknowns: its factors and its offset."""
    return np.append(np.arange(rank), rank + 1)


def unknown_places(rank: int) -> Integers:
    """For each pair of unknowns, its place among the packed moments."""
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
    z_means = np.insert(means.astype(dtype), rank, 1, axis=1)
    high, low = triangle(rank + 2)
    moments = tables.zeros(len(means), len(high), dtype)
    moment_places = unknown_places(rank)[triangle(rank + 1)]

    def block(slots: slice) -> None:
        np.multiply(
            z_means[slots].take(high, axis=1), z_means[slots].take(low, axis=1), out=moments[slots, : len(high)]
        )
        if covariances is not None:
            moments[slots, moment_places] += covariances[slots]

    threads.each(block, tables.slices(*moments.shape))
    return Side(tables.padded(z_means, dtype), moments, precisions.astype(dtype))


def covariances_of(means: Floats, moments: Floats, weights: Floats, rank: int) -> Floats:
    """The unknowns' packed covariances, from moments that carry `weights` on their means."""
    high, low = (unknowns(rank)[indices] for indices in triangle(rank + 1))
    moment_places = places(rank + 2)[high, low]
    out = np.empty((len(means), len(high)), means.dtype)

    def block(slots: slice) -> None:
        products = (means[slots] * weights[slots, None]).take(high, axis=1) * means[slots].take(low, axis=1)
        np.subtract(moments[slots].take(moment_places, axis=1), products, out=out[slots])

    threads.each(block, tables.slices(*out.shape))
    return out


def new_sums(count: int, rank: int, dtype: DTypeLike) -> tuple[Floats, Floats, Floats]:
    """Tables for Σ E[zzᵀ], Σ y · E[z] and Σ y² over each member's cells."""
    moments = tables.zeros(count, (rank + 2) * (rank + 3) // 2, dtype)
    return moments, tables.zeros(count, rank + 2, dtype), tables.zeros(count, 1, dtype)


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
    """Update members from the sums over their cells. Writes `means` and `facts`, and turns the first sum into moments.

    Returns the summed moments, followed by the summed log-determinant of the covariances.
    """
    moments = sums[0]
    dtype = means.dtype
    scales = scales.astype(dtype)
    shapes = (degrees_of_freedom + counts).astype(dtype)

    def block(slots: slice) -> Floats:
        pivots = np.empty(prior_means[slots].shape, dtype)
        solve_posteriors(
            sums[0][slots], sums[1][slots], sums[2][slots], scales[slots], shapes[slots], degrees_of_freedom,
            prior_precision, prior_means[slots], means[slots], moments[slots], pivots, facts[slots],
        )  # fmt: skip
        summary = np.empty(moments.shape[1] + 1)
        summary[:-1] = np.ones(len(pivots), dtype) @ moments[slots]
        with np.errstate(all="ignore"):  # a failed factorisation shows as a bound that is not finite
            summary[-1] = -np.log(pivots).sum(dtype=np.float64)
        return summary

    summaries = threads.each(block, tables.slices(len(means), moments.shape[1] // 2))
    return np.asarray(np.sum(summaries, axis=0))


def gather(shard: Shard, other: Side, sums: tuple[Floats, Floats, Floats]) -> None:
    """Add the other side, weighted by its precisions, into the sums of a shard's rows."""
    ones = tables.zeros(len(other.means), 1, other.means.dtype)
    ones[:, 0] = 1
    jobs = [
        (shard.weights, other.moments, sums[0]),
        (shard.weighted_values, other.means, sums[1]),
        (shard.weighted_squares, ones, sums[2]),
    ]
    shard.pattern.add_scaled_products(other.precisions, jobs)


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
    summary = solve(sums, np.ones(len(means)), counts, degrees_of_freedom, prior_precision, prior_means, means, facts)
    return sums[0], summary


def add_into_columns(shard: Shard, means: Floats, moments: Floats, weights: Floats, *sums: Floats) -> None:
    """Add a shard's rows into the columns' sums."""
    flipped = shard.flipped
    weighted = tables.padded(weights[:, None], means.dtype)
    jobs = [
        (flipped.weights, moments, sums[0]),
        (flipped.weighted_values, means * weighted[:, :1], sums[1]),
        (flipped.weighted_squares, weighted, sums[2]),
    ]
    flipped.pattern.add_scaled_products(np.ones(len(means), means.dtype), jobs)

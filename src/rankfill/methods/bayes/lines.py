"""What is kept of each row's and column's posterior, and the variance of a cell that follows from it."""

from dataclasses import dataclass

import numpy as np

from rankfill.common.arrays import Array, Floats
from rankfill.common.records import require, stored
from rankfill.engine import tables
from rankfill.engine.cells import Cells, Rows, Updated
from rankfill.engine.shard import Shard
from rankfill.methods.bayes import posterior
from rankfill.methods.bayes.posterior import WEIGHT, Side, triangle

# Past this many numbers, rows keep only the diagonals of their covariances.
_COVARIANCE_NUMBERS = 1 << 25


@stored("bayes-lines")
@dataclass(frozen=True, eq=False)
class Lines:
    """For each line: the covariance of its (factors, offset), packed or as a diagonal; its noise precision; and its
    prior mean. The rest is the prior that all share: a covariance, and a gamma distribution for the precisions."""

    covariances: Floats
    precisions: Floats
    prior_means: Floats
    prior_covariance: Floats
    freedom: float
    variance: float

    def check(self, count: int, size: int) -> None:
        require(self.covariances.shape in ((count, size), (count, size * (size + 1) // 2)))
        require(self.precisions.shape == (count,) and self.prior_means.shape == (count, size))
        require(self.prior_covariance.shape == (size, size) and self.precisions.min() > 0 and 2 < self.freedom < np.inf)


def diagonal_places(size: int) -> Array:
    return np.diagonal(posterior.places(size))


def packed(covariances: Floats, size: int) -> Floats:
    if covariances.shape[1] > size:
        return covariances
    whole = np.zeros((len(covariances), size * (size + 1) // 2), covariances.dtype)
    whole[:, diagonal_places(size)] = covariances
    return whole


def _terms(left: Floats, right: Floats, of_rows: Floats, of_columns: Floats) -> list[tuple[Floats, Floats]]:
    """Var(u·v + b + c) = ⟨cov(u, b), E[(v, 1)(v, 1)ᵀ]⟩ + ⟨cov(v, c), (ū, 1)(ū, 1)ᵀ⟩, as pairs of packed tables."""
    rank = left.shape[1]
    high, low = triangle(rank + 1)
    twice = np.where(high == low, 1, 2).astype(left.dtype)
    outers = []
    for factors in (left, right):
        whole = np.column_stack([factors, np.ones(len(factors), factors.dtype)])
        outers.append(whole.take(high, axis=1) * whole.take(low, axis=1))
    inner = rank * (rank + 1) // 2
    outers[1][:, :inner] += of_columns[:, :inner]
    return [(packed(of_rows, rank + 1), outers[1] * twice), (outers[0], of_columns * twice)]


def pair_variances(left: Floats, right: Floats, of_rows: Floats, of_columns: Floats) -> Floats:
    first, second = (np.einsum("ij,ij->i", *term) for term in _terms(left, right, of_rows, of_columns))
    return np.asarray(np.maximum(first + second, 0), np.float64)


def grid_variances(left: Floats, right: Floats, of_rows: Floats, of_columns: Floats) -> Floats:
    first, second = (ours @ theirs.T for ours, theirs in _terms(left, right, of_rows, of_columns))
    return np.maximum(first + second, 0, dtype=np.float64)


def _update(
    shard: Shard,
    columns: Side,
    counts: Floats,
    freedom: float,
    precision: Floats,
    prior_means: Floats,
    means: Floats,
    covariances: Floats,
    precisions: Floats,
) -> None:
    size = means.shape[1]
    whole, facts = tables.zeros(len(means), size + 1, means.dtype), np.empty((len(means), 3), means.dtype)
    moments, _ = posterior.update_rows(shard, columns, counts, freedom, precision, prior_means, whole, facts)
    found = posterior.covariances_of(whole, moments, facts[:, WEIGHT], size - 1)
    means[:] = whole.take(posterior.unknowns(size - 1), axis=1)
    precisions[:] = facts[:, WEIGHT] * (1 - 2 / (freedom + counts))  # 1 / E[1/ω]
    covariances[:] = found if covariances.shape == found.shape else found[:, diagonal_places(size)]
    covariances /= precisions[:, None]


def rows_given(
    cells: Cells, counts: Array, columns: Side, covariance: Floats, prior_means: Floats, freedom: float
) -> tuple[Floats, Lines]:
    """The rows' means and the rest of their posteriors. Lines of `prior_means` past the cells' keep their prior."""
    dtype, height, (count, size) = columns.means.dtype, cells.shape[0], prior_means.shape
    prior_means = np.ascontiguousarray(prior_means, dtype)
    alone = covariance[triangle(size)] * freedom / (freedom - 2)
    if count * len(alone) > _COVARIANCE_NUMBERS:
        alone = alone[diagonal_places(size)]
    means, covariances = prior_means.copy(), np.empty((count, len(alone)), dtype)
    covariances[height:] = alone
    precisions = np.full(count, 1 - 2 / freedom, dtype)
    precision = np.linalg.inv(covariance)[triangle(size)].astype(dtype)
    written = (Updated(each[:height]) for each in (means, covariances, precisions))
    cells.run(_update, columns, Rows(counts.astype(float)), freedom, precision, Rows(prior_means[:height]), *written)
    return means, Lines(covariances, precisions, prior_means, covariance, freedom, 1.0)


def kept_columns(
    side: Side, covariance: Floats, prior_means: Floats, freedom: float, variance: float
) -> tuple[Floats, Lines]:
    """The same for the columns, from their moments."""
    dtype, width, (count, size) = side.means.dtype, len(side.means), prior_means.shape
    found = posterior.covariances_of(side.means, side.moments, np.ones(width, dtype), size - 1)
    means = np.vstack([side.means.take(posterior.unknowns(size - 1), axis=1), prior_means[width:]], dtype=dtype)
    covariances = np.vstack([found, np.tile(covariance[triangle(size)], (count - width, 1))], dtype=dtype)
    precisions = np.concatenate([side.precisions, np.full(count - width, 1 / variance)], dtype=dtype)
    return means, Lines(covariances, precisions, prior_means.astype(dtype), covariance, freedom, variance)

"""What is kept of each row's and column's posterior, and the variance of a cell that follows from it."""

from dataclasses import dataclass, field

import numpy as np

from rankfill.common.arrays import Array, Floats
from rankfill.common.settings import require
from rankfill.engine import tables
from rankfill.engine.cells import Cells, Rows, Updated
from rankfill.engine.kernels import gaussian
from rankfill.engine.shard import Shard
from rankfill.methods.bayes import posterior
from rankfill.methods.bayes.posterior import RESIDUALS, WEIGHT, Side
from rankfill.methods.bayes.prior import Design

# Past so many numbers, rows keep only the diagonals of their covariances. With many cells for each unknown, those are
# nearly all there is.
_COVARIANCE_NUMBERS, _INFORMED_NUMBERS, _INFORMED_CELLS = 1 << 25, 1 << 21, 4
_NOISE_STEPS = 5


@dataclass(frozen=True, eq=False)
class SidePrior:
    """What the lines of one side share: (factors, offset) ~ N(coefficientsᵀ · f, covariance), with f from the design,
    and a gamma distribution for their noise precisions. An empty line also has the `scatter` that a mask would
    explain. Any `tails` are the shares of the grid of scales in tails.py."""

    design: Design
    coefficients: Floats
    covariance: Floats
    degrees_of_freedom: float
    variance: float
    scatter: Floats
    tails: Floats = field(default_factory=lambda: np.zeros(0))


@dataclass(frozen=True, eq=False)
class SidePosterior:
    """For each row, or each column: the covariance of its (factors, offset), packed or as a diagonal; its noise
    precision; and its prior mean."""

    covariances: Floats
    precisions: Floats
    prior_means: Floats
    prior: SidePrior

    def take(self, lines: Array) -> "SidePosterior":
        return SidePosterior(self.covariances[lines], self.precisions[lines], self.prior_means[lines], self.prior)

    def verify(self, count: int, size: int, mechanism_width: int, feature_width: int) -> None:
        prior, design = self.prior, self.prior.design
        require(self.covariances.shape in ((count, size), (count, size * (size + 1) // 2)))
        require(self.precisions.shape == (count,) and self.prior_means.shape == (count, size))
        require(design.empty.shape == (np.sum(design.order < 2 * len(design.low)),))
        require(
            prior.covariance.shape == prior.scatter.shape == (size, size)
            and np.linalg.eigvalsh(prior.covariance).min() > 0
        )
        require(self.precisions.min() > 0 and 2 < prior.degrees_of_freedom < np.inf and prior.variance > 0)
        require(len(design.low) <= mechanism_width and design.centres.shape == design.scales.shape)
        require(prior.coefficients.shape == (1 + len(design.order), size))
        design.apply(np.zeros((1, len(design.low))), np.zeros((1, feature_width)), np.ones(1, bool))


def diagonal_places(size: int) -> Array:
    return np.diagonal(gaussian.places(size))


def packed(covariances: Floats, size: int) -> Floats:
    if covariances.shape[1] > size:
        return covariances
    whole = np.zeros((len(covariances), size * (size + 1) // 2), covariances.dtype)
    whole[:, diagonal_places(size)] = covariances
    return whole


def _terms(left: Floats, right: Floats, of_rows: Floats, of_columns: Floats) -> list[tuple[Floats, Floats]]:
    """Var(u·v + b + c) = ⟨cov(u, b), E[(v, 1)(v, 1)ᵀ]⟩ + ⟨cov(v, c), (ū, 1)(ū, 1)ᵀ⟩, as pairs of packed tables."""
    rank = left.shape[1]
    high, low = gaussian.triangle(rank + 1)
    twice = np.where(high == low, 1, 2).astype(left.dtype)
    outers = []
    for factors in (left, right):
        whole = np.column_stack([factors, np.ones(len(factors), factors.dtype)])
        outers.append(whole.take(high, axis=1) * whole.take(low, axis=1))
    inner = rank * (rank + 1) // 2
    outers[1][:, :inner] += of_columns[:, :inner]
    return [(packed(of_rows, rank + 1), outers[1] * twice), (outers[0], of_columns * twice)]


def grid_variances(left: Floats, right: Floats, of_rows: Floats, of_columns: Floats) -> Floats:
    first, second = (ours @ theirs.T for ours, theirs in _terms(left, right, of_rows, of_columns))
    return np.maximum(first + second, 0, dtype=np.float64)


def _update(
    shard: Shard,
    columns: Side,
    counts: Floats,
    degrees_of_freedom: float,
    precision: Floats,
    prior_means: Floats,
    means: Floats,
    covariances: Floats,
    precisions: Floats,
) -> None:
    size = means.shape[1]
    whole, facts = tables.zeros(len(means), size + 1, means.dtype), np.empty((len(means), 3), means.dtype)
    moments, _ = posterior.update_rows(shard, columns, counts, degrees_of_freedom, precision, prior_means, whole, facts)
    found = posterior.covariances_of(whole, moments, facts[:, WEIGHT], size - 1)
    means[:] = whole.take(posterior.unknowns(size - 1), axis=1)
    precisions[:] = facts[:, WEIGHT] * (1 - 2 / (degrees_of_freedom + counts))  # 1 / E[1/ω]
    covariances[:] = found if covariances.shape == found.shape else found[:, diagonal_places(size)]
    covariances /= precisions[:, None]


def rows_given(
    cells: Cells, counts: Array, columns: Side, prior: SidePrior, prior_means: Floats
) -> tuple[Floats, SidePosterior]:
    """The rows' means and the rest of their posteriors. Lines of `prior_means` past the cells' keep their prior."""
    dtype, height, (count, size) = columns.means.dtype, cells.shape[0], prior_means.shape
    prior_means, covariance, degrees_of_freedom = (
        np.ascontiguousarray(prior_means, dtype),
        prior.covariance,
        prior.degrees_of_freedom,
    )
    alone = covariance[gaussian.triangle(size)] * degrees_of_freedom / (degrees_of_freedom - 2)
    if count * len(alone) > (_INFORMED_NUMBERS if cells.size > _INFORMED_CELLS * size * count else _COVARIANCE_NUMBERS):
        alone = alone[diagonal_places(size)]
    means, covariances = prior_means.copy(), np.empty((count, len(alone)), dtype)
    covariances[height:] = alone
    precisions = np.full(count, 1 - 2 / degrees_of_freedom, dtype)
    precision = np.linalg.inv(covariance)[gaussian.triangle(size)].astype(dtype)
    written = (Updated(each[:height]) for each in (means, covariances, precisions))
    cells.run(
        _update,
        columns,
        Rows(counts.astype(float)),
        degrees_of_freedom,
        precision,
        Rows(prior_means[:height]),
        *written,
    )
    scatter = prior.scatter[gaussian.triangle(size)]
    covariances[np.pad(counts, (0, count - height)) == 0] += (
        scatter if len(alone) == len(scatter) else scatter[diagonal_places(size)]
    )
    return means, SidePosterior(covariances, precisions, prior_means, prior)


def kept_columns(side: Side, counts: Array, prior: SidePrior, prior_means: Floats) -> tuple[Floats, SidePosterior]:
    """The same for the columns, from their moments."""
    dtype, width, (count, size) = side.means.dtype, len(side.means), prior_means.shape
    found = posterior.covariances_of(side.means, side.moments, np.ones(width, dtype), size - 1)
    means = np.vstack([side.means.take(posterior.unknowns(size - 1), axis=1), prior_means[width:]], dtype=dtype)
    covariances = np.vstack(
        [found, np.tile(prior.covariance[gaussian.triangle(size)], (count - width, 1))], dtype=dtype
    )
    covariances[np.pad(counts, (0, count - width)) == 0] += prior.scatter[gaussian.triangle(size)]
    precisions = np.concatenate([side.precisions, np.full(count - width, 1 / prior.variance)], dtype=dtype)
    return means, SidePosterior(covariances, precisions, prior_means.astype(dtype), prior)


def columns_given(cells: Cells, rows: Side, prior: SidePrior, prior_means: Floats) -> tuple[Floats, SidePosterior]:
    """As `rows_given`, for cells that are transposed. A column's noise does not scale its prior, so it is iterated."""
    width, size, counts = cells.shape[0], prior_means.shape[1], cells.counts[0].astype(float)
    sums = posterior.new_sums(width, size - 1, np.float64)
    cells.run(lambda shard, *parts: posterior.gather(shard, rows, parts), *map(Updated, sums))
    precision, precisions = np.linalg.inv(prior.covariance)[gaussian.triangle(size)], np.full(width, 1 / prior.variance)
    means, facts = tables.zeros(width, size + 1, np.float64), np.empty((width, 3))
    for _ in range(_NOISE_STEPS):
        moments = sums[0].copy()
        posterior.solve((moments, *sums[1:]), precisions, counts, 0.0, precision, prior_means[:width], means, facts)
        precisions = (prior.degrees_of_freedom + counts) / (
            prior.degrees_of_freedom * prior.variance + facts[:, RESIDUALS]
        )
    return kept_columns(Side(means, moments, precisions), counts, prior, prior_means)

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
_COVARIANCE_NUMBERS = 1 << 25
_INFORMED_NUMBERS = 1 << 21
_INFORMED_CELLS = 4
_NOISE_STEPS = 5


@dataclass(frozen=True, eq=False)
class SidePrior:
    """What the members of one side share: (factors, offset) ~ N(coefficientsᵀ · f, covariance), with f from the
    design, and a gamma distribution for their noise precisions. An empty member also has the `scatter` that a mask
    would explain. Any `tails` are the shares of the grid of scales in tails.py."""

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

    def take(self, slots: Array) -> "SidePosterior":
        return SidePosterior(self.covariances[slots], self.precisions[slots], self.prior_means[slots], self.prior)

    def verify(self, count: int, size: int, mechanism_width: int, feature_width: int) -> None:
        prior = self.prior
        design = prior.design
        require(self.covariances.shape in ((count, size), (count, size * (size + 1) // 2)))
        require(self.precisions.shape == (count,) and self.prior_means.shape == (count, size))
        require(design.empty.shape == (np.sum(design.order < 2 * len(design.low)),))
        require(prior.covariance.shape == prior.scatter.shape == (size, size))
        require(np.linalg.eigvalsh(prior.covariance).min() > 0)
        require(self.precisions.min() > 0 and 2 < prior.degrees_of_freedom < np.inf and prior.variance > 0)
        require(len(design.low) <= mechanism_width and design.centres.shape == design.scales.shape)
        require(prior.coefficients.shape == (1 + len(design.order), size))
        design.apply(np.zeros((1, len(design.low))), np.zeros((1, feature_width)), np.ones(1, bool))


def diagonal_places(size: int) -> Array:
    return np.diagonal(gaussian.places(size))


def packed(covariances: Floats, size: int) -> Floats:
    """As packed triangles, whether they were kept so or as diagonals."""
    if covariances.shape[1] > size:
        return covariances
    triangles = np.zeros((len(covariances), size * (size + 1) // 2), covariances.dtype)
    triangles[:, diagonal_places(size)] = covariances
    return triangles


def _outer_products(factors: Floats) -> Floats:
    """(u, 1)(u, 1)ᵀ for each row u, packed."""
    high, low = gaussian.triangle(factors.shape[1] + 1)
    extended = np.column_stack([factors, np.ones(len(factors), factors.dtype)])
    return np.asarray(extended.take(high, axis=1) * extended.take(low, axis=1))


def grid_variances(left: Floats, right: Floats, row_covariances: Floats, column_covariances: Floats) -> Floats:
    """Var(u·v + b + c) = ⟨cov(u, b), E[(v, 1)(v, 1)ᵀ]⟩ + ⟨cov(v, c), (ū, 1)(ū, 1)ᵀ⟩, for each row and column."""
    rank = left.shape[1]
    high, low = gaussian.triangle(rank + 1)
    multiplicities = np.where(high == low, 1, 2).astype(left.dtype)  # a packed triangle stands for both halves

    column_moments = _outer_products(right)
    factor_places = rank * (rank + 1) // 2
    column_moments[:, :factor_places] += column_covariances[:, :factor_places]

    from_rows = packed(row_covariances, rank + 1) @ (column_moments * multiplicities).T
    from_columns = _outer_products(left) @ (column_covariances * multiplicities).T
    return np.maximum(from_rows + from_columns, 0, dtype=np.float64)


def _update(
    shard: Shard,
    columns: Side,
    counts: Floats,
    degrees_of_freedom: float,
    prior_precision: Floats,
    prior_means: Floats,
    means: Floats,
    covariances: Floats,
    precisions: Floats,
) -> None:
    """Writes the last three, for a shard's rows."""
    size = means.shape[1]
    z_means = tables.zeros(len(means), size + 1, means.dtype)
    facts = np.empty((len(means), 3), means.dtype)
    moments, _ = posterior.update_rows(
        shard, columns, counts, degrees_of_freedom, prior_precision, prior_means, z_means, facts
    )
    triangles = posterior.covariances_of(z_means, moments, facts[:, WEIGHT], size - 1)

    means[:] = z_means.take(posterior.unknowns(size - 1), axis=1)
    precisions[:] = facts[:, WEIGHT] * (1 - 2 / (degrees_of_freedom + counts))  # 1 / E[1/ω]
    covariances[:] = triangles if covariances.shape == triangles.shape else triangles[:, diagonal_places(size)]
    covariances /= precisions[:, None]


def rows_given(
    cells: Cells, counts: Array, columns: Side, prior: SidePrior, prior_means: Floats
) -> tuple[Floats, SidePosterior]:
    """The rows' means and the rest of their posteriors. Rows of `prior_means` past the cells' keep their prior."""
    dtype = columns.means.dtype
    height = cells.shape[0]
    count, size = prior_means.shape
    prior_means = np.ascontiguousarray(prior_means, dtype)
    degrees_of_freedom = prior.degrees_of_freedom

    triangle = gaussian.triangle(size)
    marginal_covariance = prior.covariance[triangle] * degrees_of_freedom / (degrees_of_freedom - 2)  # a Student t's
    scatter = prior.scatter[triangle]
    most_numbers = _INFORMED_NUMBERS if cells.size > _INFORMED_CELLS * size * count else _COVARIANCE_NUMBERS
    if count * len(marginal_covariance) > most_numbers:
        marginal_covariance = marginal_covariance[diagonal_places(size)]
        scatter = scatter[diagonal_places(size)]

    means = prior_means.copy()
    covariances = np.empty((count, len(marginal_covariance)), dtype)
    covariances[height:] = marginal_covariance
    precisions = np.full(count, 1 - 2 / degrees_of_freedom, dtype)

    prior_precision = np.linalg.inv(prior.covariance)[triangle].astype(dtype)
    prior_arguments = degrees_of_freedom, prior_precision, Rows(prior_means[:height])
    outputs = (Updated(output[:height]) for output in (means, covariances, precisions))
    cells.run(_update, columns, Rows(counts.astype(float)), *prior_arguments, *outputs)
    covariances[np.pad(counts, (0, count - height)) == 0] += scatter
    return means, SidePosterior(covariances, precisions, prior_means, prior)


def kept_columns(side: Side, counts: Array, prior: SidePrior, prior_means: Floats) -> tuple[Floats, SidePosterior]:
    """The same for the columns, from their moments."""
    dtype = side.means.dtype
    width = len(side.means)
    count, size = prior_means.shape
    triangle = gaussian.triangle(size)
    means = np.vstack([side.means.take(posterior.unknowns(size - 1), axis=1), prior_means[width:]], dtype=dtype)

    fitted_covariances = posterior.covariances_of(side.means, side.moments, np.ones(width, dtype), size - 1)
    prior_covariances = np.tile(prior.covariance[triangle], (count - width, 1))
    covariances = np.vstack([fitted_covariances, prior_covariances], dtype=dtype)
    covariances[np.pad(counts, (0, count - width)) == 0] += prior.scatter[triangle]

    precisions = np.concatenate([side.precisions, np.full(count - width, 1 / prior.variance)], dtype=dtype)
    return means, SidePosterior(covariances, precisions, prior_means.astype(dtype), prior)


def columns_given(cells: Cells, rows: Side, prior: SidePrior, prior_means: Floats) -> tuple[Floats, SidePosterior]:
    """As `rows_given`, for cells that are transposed. A column's noise does not scale its prior, so it is iterated."""
    width = cells.shape[0]
    size = prior_means.shape[1]
    counts = cells.counts[0].astype(float)
    sums = posterior.new_sums(width, size - 1, np.float64)
    cells.run(lambda shard, *parts: posterior.gather(shard, rows, parts), *map(Updated, sums))

    prior_precision = np.linalg.inv(prior.covariance)[gaussian.triangle(size)]
    precisions = np.full(width, 1 / prior.variance)
    means = tables.zeros(width, size + 1, np.float64)
    facts = np.empty((width, 3))
    for _ in range(_NOISE_STEPS):
        moments = sums[0].copy()
        posterior.solve(
            (moments, *sums[1:]), precisions, counts, 0.0, prior_precision, prior_means[:width], means, facts
        )
        squares = prior.degrees_of_freedom * prior.variance + facts[:, RESIDUALS]
        precisions = (prior.degrees_of_freedom + counts) / squares
    return kept_columns(Side(means, moments, precisions), counts, prior, prior_means)

"""One Gaussian over rows with gaps, fitted by EM to convergence.

It is the start of every mixture, the base of the boosted trees, and the source of the propensity model's features.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.settings import require
from rankfill.engine.kernels import conditioning

MOST_COLUMNS = 160  # a row's cost goes as the cube of its gaps

_TOLERANCE = 0.1  # of a parameter's standard error, for the change in one step
_VARIANCE_TOLERANCE = 0.01  # of a conditional variance
_MOST_CYCLES = 50  # of three steps each
_LEAST_VARIANCE = 1e-3  # of a column that is constant in these rows
_LEAST_RIDGE = 1e-7  # which keeps an exact relation invertible


@dataclass(frozen=True, eq=False)
class Patterns:
    """The distinct patterns of gaps among some rows, and each row's place among them."""

    is_gap: Booleans
    distinct: Booleans
    places: Integers

    @classmethod
    def of(cls, values: Floats) -> Self:
        is_gap = np.isnan(values, order="C")
        packed = np.packbits(np.column_stack([is_gap, np.ones(len(values), bool)]), axis=1)  # never of no width
        keys = packed.view(f"V{packed.shape[1]}")[:, 0]
        _, first_rows, places = np.unique(keys, return_index=True, return_inverse=True)
        return cls(is_gap, is_gap[first_rows], places)

    @cached_property
    def edges(self) -> Integers:
        """Where each pattern's covariance matrix starts in a flat array, and where the last one ends."""
        return np.concatenate([[0], np.cumsum(self.distinct.sum(axis=1) ** 2)])


@dataclass(frozen=True, eq=False)
class Gaussian:
    means: Floats
    covariance: Floats

    @cached_property
    def precision(self) -> Floats:
        # Through the Cholesky factor, which fails unless the covariance is positive definite.
        inverse_root = np.linalg.inv(np.linalg.cholesky(self.covariance))
        return np.asarray(inverse_root.T @ inverse_root)

    def given(self, values: Floats, patterns: Patterns | None = None, weights: Floats | None = None) -> "Conditional":
        """The distribution of these rows' gaps. `weights` are the rows' in the total of the gaps' covariances."""
        patterns = patterns or Patterns.of(values)
        pattern_weights = np.bincount(patterns.places, weights).astype(float)
        covariances = np.empty(patterns.edges[-1])
        total = np.zeros(self.covariance.shape)
        conditioning.gap_covariances(
            patterns.distinct, pattern_weights, self.precision, patterns.edges, covariances, total
        )

        starts = patterns.edges[patterns.places]
        residuals = np.ascontiguousarray(np.where(patterns.is_gap, 0, values - self.means))
        variances = np.zeros(residuals.shape)
        gradients = residuals @ self.precision
        conditioning.complete_rows(patterns.is_gap, gradients, starts, covariances, residuals, variances)
        completed = np.where(patterns.is_gap, residuals + self.means, values)
        return Conditional(self, patterns.is_gap, completed, variances, starts, covariances, total)

    def draw(self, values: Floats, random: np.random.Generator) -> Floats:
        """The rows with a joint draw in their gaps: an unconditional one, corrected by the observed cells."""
        noise = random.standard_normal(values.shape) @ np.linalg.cholesky(self.covariance).T
        return np.asarray(noise + self.given(values - noise).completed)

    def verify(self, width: int) -> None:
        require(self.means.shape == (width,) and self.covariance.shape == (width, width))
        require(self.means.dtype == self.covariance.dtype == np.float64)
        require(np.all(np.linalg.eigvalsh(self.covariance) > 0))


@dataclass(frozen=True, eq=False)
class Conditional:
    """Rows `completed` by their gaps' conditional means, and the `variances` of those gaps."""

    gaussian: Gaussian
    is_gap: Booleans
    completed: Floats
    variances: Floats
    starts: Integers
    covariances: Floats
    total_covariance: Floats

    def given_the_rest(self) -> tuple[Floats, Floats]:
        """Each cell's mean and variance, were the rest of its completed row observed. A gap's mean is its fill."""
        precision = self.gaussian.precision
        variances = 1 / np.diag(precision)
        return self.completed - (self.completed - self.gaussian.means) @ precision * variances, variances

    def leaving_out(self, columns: Integers, rows: Integers) -> tuple[Floats, Floats]:
        """These rows completed as if their observed `columns` were gaps too, and those columns' variances."""
        precision = self.gaussian.precision
        completed = np.ascontiguousarray(self.completed[rows])
        gradients = (completed - self.gaussian.means) @ precision[:, columns]
        variances = np.empty(gradients.shape)
        gaps = self.is_gap[rows], columns, precision, gradients, self.starts[rows], self.covariances
        conditioning.forget_columns(*gaps, completed, variances)
        return completed, variances


def fit_gaussian(scores: Floats, weights: Floats | None = None, start: Gaussian | None = None) -> Gaussian:
    """Of standardised columns, by EM with SQUAREM's acceleration (Varadhan and Roland 2008).

    Under MAR the first steps are the biased ones, so the prior regularises the fit, and the stopping rule does not.
    """
    height, width = scores.shape
    if not width:
        return Gaussian(np.zeros(0), np.zeros((0, 0)))
    row_weights = np.ones(height) if weights is None else weights / weights.mean()
    patterns = Patterns.of(scores)

    def step(parameters: Floats) -> Floats:
        gaussian = Gaussian(parameters[0], parameters[1:])
        conditional = gaussian.given(scores, patterns, row_weights)
        means = row_weights @ conditional.completed / height
        residuals = (conditional.completed - means) * np.sqrt(row_weights)[:, None]
        scatter = residuals.T @ residuals + conditional.total_covariance
        return np.vstack([means, shrunk_covariance(scatter, height, gaussian.precision)])

    start = start or Gaussian(np.zeros(width), np.eye(width))
    parameters = step(np.vstack([start.means, start.covariance]))
    longest = 2.0
    for _ in range(_MOST_CYCLES):
        once = step(parameters)
        change = once - parameters
        # Near an exact relation, small steps can still shrink a conditional variance many times over.
        shrinking = np.log(np.diag(np.linalg.inv(once[1:])) / np.diag(np.linalg.inv(parameters[1:])))
        if np.abs(change).max() < _TOLERANCE / np.sqrt(height) and np.abs(shrinking).max() < _VARIANCE_TOLERANCE:
            return Gaussian(once[0], once[1:])

        twice = step(once)
        curvature = twice - once - change
        length = np.clip(np.linalg.norm(change) / (np.linalg.norm(curvature) + 1e-300), 1, longest)
        try:
            parameters = step(parameters + 2 * length * change + length**2 * curvature)
            longest = 2 * length
        except np.linalg.LinAlgError:  # the leap left the positive definite matrices
            parameters = twice
            longest = max(length / 2, 1)
    return Gaussian(parameters[0], parameters[1:])


def shrunk_covariance(
    scatter: Floats, height: int, precision: Floats, least_variance: float = _LEAST_VARIANCE
) -> Floats:
    """The covariance under a prior of inverse Wishart (K, p + 1), which is uniform on each correlation.

    The diagonal K takes one step from the present `precision` towards the most evidence (Huang and Wand 2013). It
    falls to nothing in the columns that obey an exact relation. The variances themselves are not shrunk.
    """
    degrees_of_freedom = len(scatter) + 1
    shares = np.maximum(degrees_of_freedom / (degrees_of_freedom + height - 1) / np.diag(precision), _LEAST_RIDGE)
    covariance = scatter / height + np.diag(shares)
    scales = np.sqrt(np.maximum(np.diag(scatter) / height, least_variance) / np.diag(covariance))
    return np.asarray(covariance * np.outer(scales, scales))

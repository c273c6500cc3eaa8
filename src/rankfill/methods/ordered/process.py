"""Trajectories as draws from one Gaussian process over the periods, each at a scale of its own: a Student-t process."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from scipy.linalg import cho_factor, cho_solve

from rankfill.common.arrays import Floats, Integers
from rankfill.engine.kernels.panel import condition_trajectories

DEGREES_OF_FREEDOM = 12.0

# A kernel's parameters are logarithms: of the variances of the constant, exponential, Matérn, seasonal and white parts,
# then of the exponential and Matérn length scales.
_PRIOR_MEANS = np.log([0.3, 0.1, 0.2, 0.02, 0.03, 10.0, 10.0])
_PRIOR_STANDARD_DEVIATIONS = np.array([4.0, 4, 4, 4, 4, 2, 2])
_PARAMETER_BOUNDS = [(-14.0, 5.0)] * 4 + [(-13.0, 3.0)] + [(-1.0, 7.0)] * 2

_KERNEL_STEPS = 40
_EM_STEPS = 8
_WORK = 2e7  # the kernel is fitted on as many trajectories as this many multiplications a step allow
_FEWEST_TRAJECTORIES = 40  # to keep, whatever the work
_NO_NORMALS = np.zeros((0, 0))


def stationary(parameters: Floats, times: Floats, season: float) -> tuple[Floats, Floats]:
    """Constant + exponential + Matérn-3/2 + seasonal + white, and its derivative by each of the parameters."""
    variances, (exponential_length, matern_length) = np.split(np.exp(parameters), [5])
    distances = np.abs(times[:, None] - times)
    exponential_distances = distances / exponential_length
    matern_distances = np.sqrt(3) * distances / matern_length

    constant = np.ones_like(exponential_distances)
    exponential = np.exp(-exponential_distances)
    matern = (1 + matern_distances) * np.exp(-matern_distances)
    if season:
        seasonal = np.exp(-2 * np.sin(np.pi * distances / season) ** 2 - distances / (20 * season))
    else:
        seasonal = np.zeros_like(constant)
    parts = variances[:, None, None] * np.array([constant, exponential, matern, seasonal, np.eye(len(times))])

    # Each part is its own derivative by the logarithm of its variance.
    by_length = [parts[1] * exponential_distances, parts[2] * matern_distances**2 / (1 + matern_distances)]
    return parts.sum(axis=0), np.concatenate([parts, by_length])


def inverted(covariance: Floats) -> tuple[Floats, float]:
    """The precision, and the log determinant of the covariance."""
    identity = np.eye(len(covariance))
    root = cho_factor(covariance + 1e-12 * np.trace(covariance) * identity, check_finite=False)
    log_determinant = 2 * float(np.log(np.diag(root[0])).sum())
    return cho_solve(root, identity, check_finite=False), log_determinant


@dataclass(frozen=True, eq=False)
class Conditioned:
    """The E-step: trajectories less their means, with the gaps' conditional means and `variances`.

    `weights` are the trajectories' expected precisions under Student's t. The gaps' conditional covariances are added
    up, plain and by those weights. `loss` is −2 log-likelihood, without the covariance's log determinant.
    """

    residuals: Floats
    weights: Floats
    variances: Floats
    gap_covariance: Floats
    weighted_gap_covariance: Floats
    loss: float

    @property
    def scatter(self) -> Floats:
        return np.asarray(self.residuals.T * self.weights @ self.residuals + self.gap_covariance)


@dataclass(frozen=True, eq=False)
class Trajectories:
    """(trajectories, periods), with NaN at the gaps."""

    values: Floats

    @cached_property
    def _by_pattern(self) -> Integers:
        keys = np.isnan(self.values) @ np.random.default_rng(0).random(self.values.shape[1])
        return np.argsort(keys, kind="stable")

    def thinned(self, work: float = np.inf) -> "Trajectories":
        """Those with a value, thinned evenly to so many multiplications an E-step."""
        periods = self.values.shape[1]
        gap_counts = np.isnan(self.values).sum(axis=1).astype(float)
        occupied = np.flatnonzero(gap_counts < periods)
        full_work = np.sum(gap_counts[occupied] ** 3 + periods**2 / 4)
        stride = min(full_work / work, len(occupied) / _FEWEST_TRAJECTORIES)
        return Trajectories(self.values[occupied[:: max(int(stride), 1)]])

    def given(self, means: Floats, precision: Floats, normals: Floats = _NO_NORMALS) -> Conditioned:
        """With standard `normals` of the values' shape, the gaps get draws in place of their conditional means."""
        residuals = np.ascontiguousarray(self.values - means)
        slopes = np.nan_to_num(residuals) @ precision
        precision = np.ascontiguousarray(precision)

        weights = np.empty(len(residuals))
        variances = np.zeros(residuals.shape)
        gap_covariances = np.zeros((2, *precision.shape))
        outputs = weights, variances, gap_covariances
        loss = condition_trajectories(
            residuals, slopes, self._by_pattern, precision, DEGREES_OF_FREEDOM, *outputs, normals
        )
        return Conditioned(residuals, weights, variances, gap_covariances[0], gap_covariances[1], loss)


@dataclass(frozen=True, eq=False)
class Process:
    """The periods' means, the covariance of a trajectory about them, and that of the means' own error."""

    means: Floats
    covariance: Floats
    mean_covariance: Floats

    def moments(self, trajectories: Trajectories) -> Floats:
        """(3, trajectories, periods): the scores, their uncertainty and their noise.

        An observed cell gets its mean given the rest of its completed trajectory. The noise is the variance that is
        left when all the other periods are known.
        """
        precision, _ = inverted(self.covariance)
        conditioned = trajectories.given(self.means, precision)
        seen = ~np.isnan(trajectories.values)
        least_variances = 1 / np.diag(precision)
        scores = self.means + conditioned.residuals - seen * least_variances * (conditioned.residuals @ precision)

        weights = conditioned.weights[:, None]
        variances = np.where(seen, least_variances, np.maximum(conditioned.variances, least_variances)) / weights
        noise = least_variances / weights

        # Where few trajectories were seen, the period's mean is uncertain too. A trajectory's own level makes up for
        # the uncertainty that is usual.
        mean_variances = np.diag(self.mean_covariance)
        excess_variances = np.maximum(mean_variances - np.median(mean_variances), 0)
        return np.array([scores, variances - noise + excess_variances, noise])

    def draw(self, trajectories: Trajectories, random: np.random.Generator) -> Floats:
        """The periods' means are drawn first, and then the gaps about them."""
        eigenvalues, eigenvectors = np.linalg.eigh(self.mean_covariance)
        errors = np.sqrt(np.maximum(eigenvalues, 0)) * random.standard_normal(len(eigenvalues))
        means = self.means + eigenvectors @ errors

        normals = random.standard_normal(trajectories.values.shape)
        precision, _ = inverted(self.covariance)
        return np.asarray(means + trajectories.given(means, precision, normals).residuals)


def _fit_means(
    trajectories: Trajectories, means: Floats, precision: Floats, prior_precision: Floats
) -> tuple[Floats, Floats]:
    """The periods' means and their covariance.

    They come from generalised least squares, so that they do not follow whoever was observed then. Their prior takes
    them for one more trajectory, at a scale of its own, which carries them across periods with few values or none.
    """
    conditioned = trajectories.given(means, precision)
    information = conditioned.weights.sum() * precision - precision @ conditioned.weighted_gap_covariance @ precision
    target = precision @ (conditioned.weights @ conditioned.residuals) + information @ means

    prior_scale = 1.0
    for _ in range(4):
        mean_covariance = np.linalg.inv((information + information.T) / 2 + prior_precision / prior_scale)
        means = mean_covariance @ target
        expected_square = float(means @ prior_precision @ means + np.sum(prior_precision * mean_covariance))
        prior_scale = max(expected_square / len(means), 1e-6)
    return means, mean_covariance


def fit_kernel(trajectories: Trajectories, times: Floats, season: float) -> Floats:
    """Maximise the likelihood of the trajectories about their periods' means, under a weak prior."""
    trajectories = trajectories.thinned(_WORK)
    count = len(trajectories.values)
    fits_means = count > 2
    free_count = count - 1 if fits_means else count  # the means take up one trajectory's worth of the scatter
    cell_count = max(count, 1) * len(times)
    means: Floats = np.zeros(len(times))

    def loss_and_gradient(parameters: Floats) -> tuple[float, Floats]:
        covariance, derivatives = stationary(parameters, times, season)
        precision, log_determinant = inverted(covariance)
        conditioned = trajectories.given(means, precision)
        departures = (parameters - _PRIOR_MEANS) / _PRIOR_STANDARD_DEVIATIONS
        loss = free_count * log_determinant + conditioned.loss + departures @ departures

        by_covariance = free_count * precision - precision @ conditioned.scatter @ precision
        gradient = np.tensordot(derivatives, by_covariance) + 2 * departures / _PRIOR_STANDARD_DEVIATIONS
        return loss / cell_count, gradient / cell_count

    parameters = _PRIOR_MEANS
    for steps in (_KERNEL_STEPS // 4, _KERNEL_STEPS):
        if fits_means:
            covariance, _ = stationary(parameters, times, season)
            precision, _ = inverted(covariance)
            means, _ = _fit_means(trajectories, means, precision, precision)
        options = {"maxiter": steps, "ftol": 1e-5, "gtol": 1e-4}
        result = scipy.optimize.minimize(
            loss_and_gradient, parameters, jac=True, method="L-BFGS-B", bounds=_PARAMETER_BOUNDS, options=options
        )
        parameters = result.x
    return parameters


def fit_process(trajectories: Trajectories, kernel: Floats, strength: float) -> Process:
    """EM for the covariance (scatter + ν · kernel) / (trajectories + ν), with ν = `strength` · periods."""
    trajectories = trajectories.thinned(20 * _WORK)
    count = len(trajectories.values)
    prior_count = strength * len(kernel)
    learns_covariance = prior_count < 100 * count  # or else the scatter would hardly move it
    kernel_precision, _ = inverted(kernel)

    means: Floats = np.zeros(len(kernel))
    covariance = kernel
    precision = kernel_precision
    for _ in range(_EM_STEPS if learns_covariance else 2):
        means, mean_covariance = _fit_means(trajectories, means, precision, kernel_precision)
        if learns_covariance:
            scatter = trajectories.given(means, precision).scatter
            covariance = (scatter + prior_count * kernel) / (count + prior_count)
            precision = inverted(covariance)[0]
    return Process(means, covariance, mean_covariance)

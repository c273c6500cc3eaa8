"""Lines as draws from one Gaussian process over the periods, each at a scale of its own."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy
from scipy.linalg import cho_factor, cho_solve

from rankfill.common.arrays import Floats, Integers
from rankfill.engine.kernels.panel import condition_trajectories

DEGREES_OF_FREEDOM = 12.0
# Logarithms of the variances of the constant, exponential, Matérn, seasonal and white parts, then of the two ranges.
_FIRST = np.log([0.3, 0.1, 0.2, 0.02, 0.03, 10.0, 10.0])
_LIMITS = [(-14.0, 5.0)] * 4 + [(-13.0, 3.0)] + [(-1.0, 7.0)] * 2
_PRIOR_DEVIATIONS = np.array([4.0, 4, 4, 4, 4, 2, 2])
_KERNEL_STEPS, _STEPS = 40, 8
_WORK, _FEWEST_LINES = 2e7, 40  # the kernel is fitted on as many lines as this many multiplications a step allow
_NO_NORMALS = np.zeros((0, 0))


def stationary(parameters: Floats, times: Floats, season: float) -> tuple[Floats, Floats]:
    """Constant + exponential + Matérn-3/2 + seasonal + white, and its derivative by each of the parameters."""
    sizes, distances = np.exp(parameters), np.abs(times[:, None] - times)
    rough, smooth = distances / sizes[5], np.sqrt(3) * distances / sizes[6]
    cycle = np.exp(-2 * np.sin(np.pi * distances / season) ** 2 - distances / (20 * season)) if season else 0 * rough
    shapes = np.ones_like(rough), np.exp(-rough), (1 + smooth) * np.exp(-smooth), cycle, np.eye(len(times))
    parts = sizes[:5, None, None] * np.array(shapes)
    return parts.sum(axis=0), np.concatenate([parts, [parts[1] * rough, parts[2] * smooth**2 / (1 + smooth)]])


def inverted(covariance: Floats) -> tuple[Floats, float]:
    """With the log determinant."""
    root = cho_factor(covariance + 1e-12 * np.trace(covariance) * np.eye(len(covariance)), check_finite=False)
    return cho_solve(root, np.eye(len(covariance)), check_finite=False), 2 * float(np.log(np.diag(root[0])).sum())


@dataclass(frozen=True, eq=False)
class Conditioned:
    """Lines less their means, completed. `sums` adds up the gaps' covariances: plain, and by the lines' `weights`."""

    residuals: Floats
    weights: Floats
    variances: Floats
    sums: Floats
    loss: float

    @property
    def scatter(self) -> Floats:
        return np.asarray(self.residuals.T * self.weights @ self.residuals + self.sums[0])


@dataclass(frozen=True, eq=False)
class Trajectories:
    """(lines, periods), with NaN at the gaps."""

    values: Floats

    @cached_property
    def _by_pattern(self) -> Integers:
        return np.argsort(np.isnan(self.values) @ np.random.default_rng(0).random(self.values.shape[1]), kind="stable")

    def occupied(self, work: float = np.inf) -> "Trajectories":
        """Those with a value, thinned evenly to so much work."""
        gaps = np.isnan(self.values).sum(axis=1).astype(float)
        kept = np.flatnonzero(gaps < self.values.shape[1])
        every = min(np.sum(gaps[kept] ** 3 + self.values.shape[1] ** 2 / 4) / work, len(kept) / _FEWEST_LINES)
        return Trajectories(self.values[kept[:: max(int(every), 1)]])

    def given(self, means: Floats, precision: Floats, normals: Floats = _NO_NORMALS) -> Conditioned:
        residuals = np.ascontiguousarray(self.values - means)
        found = np.empty(len(residuals)), np.zeros(residuals.shape), np.zeros((2, *precision.shape))
        slopes, precision = np.nan_to_num(residuals) @ precision, np.ascontiguousarray(precision)
        loss = condition_trajectories(
            residuals, slopes, self._by_pattern, precision, DEGREES_OF_FREEDOM, *found, normals
        )
        return Conditioned(residuals, *found, loss)


@dataclass(frozen=True, eq=False)
class Process:
    """The periods' means, the covariance of a line about them, and that of the means' own error."""

    means: Floats
    covariance: Floats
    mean_covariance: Floats

    def moments(self, lines: Trajectories) -> Floats:
        """(3, lines, periods). An observed cell gets its mean given the rest of its completed line."""
        precision = inverted(self.covariance)[0]
        found, seen, least = lines.given(self.means, precision), ~np.isnan(lines.values), 1 / np.diag(precision)
        scores = self.means + found.residuals - seen * least * (found.residuals @ precision)
        spreads = np.where(seen, least, np.maximum(found.variances, least)) / found.weights[:, None]
        noise = least / found.weights[:, None]
        # Where few lines were seen, the period's mean is in doubt too. A line's own level makes up for the usual doubt.
        mean_covariance = np.maximum(np.diag(self.mean_covariance) - np.median(np.diag(self.mean_covariance)), 0)
        return np.array([scores, spreads - noise + mean_covariance, noise])

    def draw(self, lines: Trajectories, random: np.random.Generator) -> Floats:
        values, vectors = np.linalg.eigh(self.mean_covariance)
        means = self.means + vectors @ (np.sqrt(np.maximum(values, 0)) * random.standard_normal(len(values)))
        normals = random.standard_normal(lines.values.shape)
        return np.asarray(means + lines.given(means, inverted(self.covariance)[0], normals).residuals)


def _means(lines: Trajectories, means: Floats, precision: Floats, prior: Floats) -> tuple[Floats, Floats, Conditioned]:
    """By generalised least squares, so that they do not follow whoever was observed then; and their covariance.

    They are taken for one more line, of a size of its own, which carries them across periods with few values or none.
    """
    found = lines.given(means, precision)
    information = found.weights.sum() * precision - precision @ found.sums[1] @ precision
    target, size = precision @ (found.weights @ found.residuals) + information @ means, 1.0
    for _ in range(4):
        mean_covariance = np.linalg.inv((information + information.T) / 2 + prior / size)
        means = mean_covariance @ target
        size = max(float(means @ prior @ means + np.sum(prior * mean_covariance)) / len(means), 1e-6)
    return means, mean_covariance, found


def fit_kernel(lines: Trajectories, times: Floats, season: float) -> Floats:
    """Maximise the likelihood of the lines about their periods' means, under a weak prior."""
    lines, parameters = lines.occupied(_WORK), _FIRST
    means: Floats = np.zeros(len(times))
    count = len(lines.values)
    # The means take up one line's worth of the scatter.
    free = count - (count > 2)

    def loss(parameters: Floats) -> tuple[float, Floats]:
        covariance, derivatives = stationary(parameters, times, season)
        precision, volume = inverted(covariance)
        found, departures = lines.given(means, precision), (parameters - _FIRST) / _PRIOR_DEVIATIONS
        gradient = np.tensordot(derivatives, free * precision - precision @ found.scatter @ precision)
        scale = max(count, 1) * len(times)
        return (free * volume + found.loss + departures @ departures) / scale, (
            gradient + 2 * departures / _PRIOR_DEVIATIONS
        ) / scale

    for steps in (_KERNEL_STEPS // 4, _KERNEL_STEPS):
        if count > 2:
            precision = inverted(stationary(parameters, times, season)[0])[0]
            means = _means(lines, means, precision, precision)[0]
        options = {"maxiter": steps, "ftol": 1e-5, "gtol": 1e-4}
        parameters = scipy.optimize.minimize(
            loss, parameters, jac=True, method="L-BFGS-B", bounds=_LIMITS, options=options
        ).x
    return parameters


def fit_process(lines: Trajectories, kernel: Floats, strength: float) -> Process:
    """EM for the covariance (scatter + ν · kernel) / (lines + ν), with ν = `strength` · periods."""
    lines, prior, lent = lines.occupied(20 * _WORK), inverted(kernel)[0], strength * len(kernel)
    means: Floats = np.zeros(len(kernel))
    covariance, precision, own = kernel, prior, lent < 100 * len(lines.values)
    for _ in range(_STEPS if own else 2):
        means, mean_covariance, _ = _means(lines, means, precision, prior)
        if own:
            found = lines.given(means, precision)
            covariance = (found.scatter + lent * kernel) / (len(lines.values) + lent)
            precision = inverted(covariance)[0]
    return Process(means, covariance, mean_covariance)

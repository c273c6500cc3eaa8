"""A vector autoregression with gaps. Values are (periods, series), on an even grid.

Given the observed cells, the gaps are jointly Gaussian with a banded precision, which conjugate gradients solve.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded

from rankfill.common.arrays import Booleans, Floats, Integers

_PRIOR_PRECISION = 1e-3  # of a gap, which holds a long one if the fitted process does not
_BANDWIDTH = 3  # the preconditioner couples a series' gaps this far apart
_MOST_STEPS = 300
_RIDGES = 10.0 ** np.arange(0, 6.1, 0.5)  # to choose from, for the lags of the other series
_OWN_RIDGE = 0.1  # for a series' own lags
_LEAST_VARIANCE = 1e-5
_FOLDS = 2
_TIME_BLOCKS = 12


@dataclass(frozen=True, eq=False)
class Autoregression:
    """A period's innovations, Σᵢ values[t − lags[i]] · filters[i], are independent with unit variance."""

    lags: Integers
    filters: Floats

    def whitened(self, values: Floats) -> Floats:
        """The innovations."""
        innovations: Floats = values @ self.filters[0]
        for lag, lag_filter in zip(self.lags[1:], self.filters[1:], strict=True):
            innovations[lag:] += values[:-lag] @ lag_filter
        return innovations

    def gradient(self, innovations: Floats) -> Floats:
        """The transpose of `whitened`, which is the gradient of half the squared innovations in the values."""
        gradient: Floats = innovations @ self.filters[0].T
        for lag, lag_filter in zip(self.lags[1:], self.filters[1:], strict=True):
            gradient[:-lag] += innovations[lag:] @ lag_filter.T
        return gradient

    @cached_property
    def bands(self) -> Floats:
        """(distances, series): the precision between a series' near periods. The last distance is too far, and zero.

        Only lags within one cluster are paired. Each cluster then adds a positive semidefinite part.
        """
        cluster_starts = [0]
        for lag in self.lags[1:]:
            is_near = lag - cluster_starts[-1] <= _BANDWIDTH
            cluster_starts.append(cluster_starts[-1] if is_near else lag)

        bands = np.zeros((_BANDWIDTH + 2, self.filters.shape[1]))
        for first, second in zip(*np.triu_indices(len(self.lags)), strict=True):
            if cluster_starts[first] == cluster_starts[second]:
                distance = self.lags[second] - self.lags[first]
                bands[distance] += np.sum(self.filters[first].astype(float) * self.filters[second], axis=1)
        return bands


class Gaps:
    """The conditional distribution of the cells that are not `seen`."""

    def __init__(self, model: Autoregression, seen: Booleans) -> None:
        series, times = np.nonzero(~seen.T)
        self.model = model
        self.places = times * seen.shape[1] + series

        too_far = _BANDWIDTH + 1
        banded = np.zeros((_BANDWIDTH + 1, len(series)))
        for offset in range(min(_BANDWIDTH + 1, len(series))):
            earlier = slice(len(series) - offset)
            later = slice(offset, None)
            distances = np.where(series[earlier] == series[later], times[later] - times[earlier], too_far)
            banded[offset, earlier] = model.bands[np.minimum(distances, too_far), series[earlier]]
        banded[0] = banded[0] * (1 + 1e-6) + _PRIOR_PRECISION
        self.preconditioner = cholesky_banded(banded, lower=True, check_finite=False)

    def solve(self, start: Floats, tolerance: float, random: np.random.Generator | None = None) -> Floats:
        """From completed values to those with the gaps' means or, perturbed by `random`, a draw of them."""
        model = self.model
        places = self.places
        innovations = model.whitened(start)
        if random is not None:
            innovations += random.standard_normal(start.shape, np.float32)

        solution = start.ravel()[places].astype(float)
        residual = -model.gradient(innovations).ravel()[places] - _PRIOR_PRECISION * solution
        direction = np.zeros(len(places))
        previous_square = 1.0
        grid = np.zeros_like(start)
        for _ in range(_MOST_STEPS):
            preconditioned = cho_solve_banded((self.preconditioner, True), residual, check_finite=False)
            square = float(residual @ preconditioned)
            if square <= tolerance**2 * len(places):
                break
            direction = preconditioned + square / previous_square * direction
            grid.ravel()[places] = direction
            product = model.gradient(model.whitened(grid)).ravel()[places] + _PRIOR_PRECISION * direction
            step = square / (direction @ product)
            solution += step * direction
            residual -= step * product
            previous_square = square

        grid[:] = start
        grid.ravel()[places] = solution
        return grid


def lagged_grams(values: Floats, lags: Integers, usable: Booleans) -> Floats:
    """(folds, lags · series, lags · series), over the `usable` periods, in interleaved blocks of time."""
    size = len(lags) * values.shape[1]
    grams = np.zeros((_FOLDS, size, size))
    for block, times in enumerate(np.array_split(np.flatnonzero(usable), _TIME_BLOCKS)):
        design = np.hstack([values[times - lag] for lag in lags])
        grams[block % _FOLDS] += design.T @ design
    return grams


def _coefficients(gram: Floats, series_count: int, ridges: Floats) -> Floats:
    """(ridges, lags · series, series). Each series' own lags are spared the ridge, by Woodbury's identity."""
    eigenvalues, eigenvectors = np.linalg.eigh(gram[series_count:, series_count:])
    own_lags = np.arange(len(eigenvalues)).reshape(-1, series_count).T
    series = np.arange(series_count)[:, None]

    coefficients = []
    for ridge in ridges:
        inverse = eigenvectors / (np.maximum(eigenvalues, 0) + ridge) @ eigenvectors.T
        uniformly_shrunk = inverse @ gram[series_count:, :series_count]
        own_inverses = inverse[own_lags[:, :, None], own_lags[:, None, :]]
        capacitance = np.eye(own_lags.shape[1]) / (ridge - _OWN_RIDGE) - own_inverses
        corrections = np.linalg.solve(capacitance, uniformly_shrunk[own_lags, series, None])[:, :, 0]
        coefficients.append(uniformly_shrunk + np.einsum("pjl,jl->pj", inverse[:, own_lags], corrections))
    return np.array(coefficients)


def _filters(coefficients: Floats) -> Floats:
    """The matrix that takes a period's values and their lags to its residuals."""
    return np.vstack([np.eye(coefficients.shape[1]), -coefficients])


def best_ridge(grams: Floats, series_count: int) -> float:
    """The one whose squared innovations in each fold, fitted on the other, have the least geometric mean."""
    losses = np.zeros((len(_RIDGES), series_count))
    for training, validation in (grams, grams[::-1]):
        for number, coefficients in enumerate(_coefficients(training, series_count, _RIDGES)):
            filters = _filters(coefficients)
            losses[number] += np.sum(filters * (validation @ filters), axis=0)
    log_losses = np.log(np.maximum(losses, 0) + 1e-6).sum(axis=1)
    return float(_RIDGES[log_losses.argmin()])


def fit_autoregression(gram: Floats, period_count: int, lags: Integers, ridge: float) -> Autoregression:
    """By ridge regression. The innovations' correlations are shrunk by a period for each series and each lag."""
    series_count = len(gram) // len(lags)
    filters = _filters(_coefficients(gram, series_count, np.array([ridge]))[0])

    scatter = filters.T @ gram @ filters
    variances = (np.maximum(np.diag(scatter), 0) + 0.01) / (max(period_count - len(lags), 0) + 0.01)
    prior_periods = series_count + len(lags)
    shrunk = (scatter + prior_periods * np.diag(variances)) / (period_count + prior_periods)
    covariance = shrunk + _LEAST_VARIANCE * np.eye(series_count)

    eigenvalues, eigenvectors = np.linalg.eigh(covariance)
    whitening = eigenvectors / np.sqrt(np.maximum(eigenvalues, _LEAST_VARIANCE))
    filters = (filters @ whitening).reshape(len(lags), series_count, series_count)
    return Autoregression(lags, filters.astype(np.float32))

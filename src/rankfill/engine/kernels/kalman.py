"""The Kalman filter and smoother of a structural time series, in continuous time (Durbin and Koopman 2012).

A value is a level with a slope + an autoregression + Fourier terms + white noise. The state holds the level, the slope,
the autoregression, and then the Fourier terms' coefficients, which are random walks. So the transition touches only
the first three entries, and any spacing of the times costs the same.

`initial` has the state's variances at the first time. `rates` has what each gains in a unit of time, except that the
autoregression's entry is its time scale. `frequencies` are in radians, one for each pair of coefficients.
"""

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.engine.kernels.compiling import kernel

LEVEL, SLOPE, AUTOREGRESSION, FOURIER = 0, 1, 2, 3


@kernel
def _load(time: float, frequencies: Floats, loadings: Floats) -> None:
    """What each entry of the state adds to the value at this time."""
    loadings[LEVEL], loadings[SLOPE], loadings[AUTOREGRESSION] = 1, 0, 1
    fundamental, cosine, sine, step_cosine, step_sine = 0.0, 1.0, 0.0, 1.0, 0.0
    for term in range(len(frequencies)):
        # A harmonic is the term before it, turned once more.
        if term == 0 or abs(frequencies[term] - frequencies[term - 1] - fundamental) > 1e-12:
            fundamental, cosine, sine = frequencies[term], 1.0, 0.0
            step_cosine, step_sine = np.cos(fundamental * time), np.sin(fundamental * time)
        cosine, sine = cosine * step_cosine - sine * step_sine, sine * step_cosine + cosine * step_sine
        loadings[FOURIER + 2 * term], loadings[FOURIER + 2 * term + 1] = cosine, sine


@kernel
def _transit(vector: Floats, matrix: Floats, target: int, source: int, elapsed: float, decay: float) -> None:
    """T · vector and T · matrix · Tᵀ, where T adds the `source` entry to the `target` and lets the third decay."""
    vector[target] += elapsed * vector[source]
    vector[AUTOREGRESSION] *= decay
    for place in range(len(matrix)):
        matrix[target, place] += elapsed * matrix[source, place]
        matrix[AUTOREGRESSION, place] *= decay
    for place in range(len(matrix)):
        matrix[place, target] += elapsed * matrix[place, source]
        matrix[place, AUTOREGRESSION] *= decay


@kernel
def _advance(state: Floats, covariance: Floats, elapsed: float, initial: Floats, rates: Floats) -> None:
    decay = np.exp(-elapsed / rates[AUTOREGRESSION])
    _transit(state, covariance, LEVEL, SLOPE, elapsed, decay)
    for place in range(len(state)):
        covariance[place, place] += (
            initial[place] * (1 - decay**2) if place == AUTOREGRESSION else rates[place] * elapsed
        )
    covariance[LEVEL, LEVEL] += rates[SLOPE] * elapsed**3 / 3
    covariance[LEVEL, SLOPE] += rates[SLOPE] * elapsed**2 / 2
    covariance[SLOPE, LEVEL] += rates[SLOPE] * elapsed**2 / 2


@kernel
def _dot(first: Floats, second: Floats) -> float:
    total = 0.0
    for place in range(len(first)):
        total += first[place] * second[place]
    return total


@kernel
def _multiply(matrix: Floats, vector: Floats, out: Floats) -> None:
    for row in range(len(vector)):
        total = 0.0
        for place in range(len(vector)):
            total += matrix[row, place] * vector[place]
        out[row] = total


@kernel
def _filter(
    values: Floats, times: Floats, frequencies: Floats, initial: Floats, rates: Floats, noise: float,
    state: Floats, crosses: Floats, predictions: Floats,
) -> tuple[float, float]:  # fmt: skip
    """Returns Σ log F and Σ v² / F over the innovations v with variances F, and leaves the last `state`.

    If they have a row for each time, `predictions` gets the signal's mean and variance given the past, and `crosses`
    its covariance with the state.
    """
    size = len(state)
    covariance, loadings = np.zeros((size, size)), np.empty(size)
    for place in range(size):
        state[place], covariance[place, place] = 0, initial[place]
    log_variances, squares = 0.0, 0.0
    for period in range(len(values)):
        if period:
            _advance(state, covariance, times[period] - times[period - 1], initial, rates)
        _load(times[period], frequencies, loadings)
        kept = min(period, len(crosses) - 1)
        cross = crosses[kept]
        _multiply(covariance, loadings, cross)
        mean, variance = _dot(loadings, state), max(_dot(loadings, cross), 0.0)
        predictions[kept, 0], predictions[kept, 1] = mean, variance
        if np.isnan(values[period]):
            continue

        innovation, precision = values[period] - mean, 1 / (variance + noise)
        log_variances -= np.log(precision)
        squares += innovation**2 * precision
        for row in range(size):
            gain = cross[row] * precision
            state[row] += gain * innovation
            for place in range(size):
                covariance[row, place] -= gain * cross[place]
    return log_variances, squares


@kernel
def likelihood_terms(
    values: Floats, times: Floats, edges: Integers, frequencies: Floats, initial: Floats, rates: Floats, noise: float
) -> Floats:
    """(series, 2): the two sums of `_filter`, for series that lie end to end between the `edges`."""
    terms = np.empty((len(edges) - 1, 2))
    state, crosses, predictions = np.empty(len(initial)), np.empty((1, len(initial))), np.empty((1, 2))
    for series in range(len(terms)):
        own = slice(edges[series], edges[series + 1])
        terms[series, 0], terms[series, 1] = _filter(
            values[own], times[own], frequencies, initial, rates, noise, state, crosses, predictions
        )
    return terms


@kernel
def smooth(
    values: Floats, times: Floats, frequencies: Floats, initial: Floats, rates: Floats, noise: float,
    means: Floats, variances: Floats, states: Floats, squares: Floats,
) -> None:  # fmt: skip
    """For (series, periods): each signal's mean and variance given the series' other values.

    Each series also gets its last state, and its sum of squared standardised innovations.
    """
    size, length = len(initial), values.shape[1]
    crosses, predictions = np.empty((length, size)), np.empty((length, 2))
    loadings, pull = np.empty(size), np.empty(size)
    for series in range(len(values)):
        own, when = values[series], times[min(series, len(times) - 1)]
        squares[series] = _filter(own, when, frequencies, initial, rates, noise, states[series], crosses, predictions)[
            1
        ]

        # The gradient and the information that the later values give about the state.
        gradient, information = np.zeros(size), np.zeros((size, size))
        for period in range(length - 1, -1, -1):
            cross, mean, variance = crosses[period], predictions[period, 0], predictions[period, 1]
            _multiply(information, cross, pull)
            shift, explained = _dot(cross, gradient), _dot(cross, pull)
            if np.isnan(own[period]):
                means[series, period], variances[series, period] = mean + shift, variance - explained
            else:
                precision = 1 / (variance + noise)
                surprise = (own[period] - mean - shift) * precision
                certainty = precision + explained * precision**2
                means[series, period] = own[period] - surprise / certainty
                variances[series, period] = 1 / certainty - noise
                _load(when[period], frequencies, loadings)
                for row in range(size):
                    gradient[row] += loadings[row] * surprise
                    by_loading, by_pull = certainty * loadings[row] - precision * pull[row], precision * loadings[row]
                    for place in range(size):
                        information[row, place] += by_loading * loadings[place] - by_pull * pull[place]
            if period:
                elapsed = when[period] - when[period - 1]
                _transit(gradient, information, SLOPE, LEVEL, elapsed, np.exp(-elapsed / rates[AUTOREGRESSION]))


@kernel
def accumulate(shocks: Floats, decays: Floats) -> None:
    """Turn (series, periods) of shocks into autoregressions, in place."""
    for series in range(len(shocks)):
        for period in range(1, shocks.shape[1]):
            shocks[series, period] += decays[series, period] * shocks[series, period - 1]

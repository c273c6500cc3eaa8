"""The variances of a structural time series: their likelihood, and the smoother and the simulation that they give.

Values are (series, periods) in standard units, with NaN at the gaps. Times have the same shape, or one row for all.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import scipy

from rankfill.common.arrays import Floats, Integers
from rankfill.engine.kernels import kalman

_MOST_HARMONICS = 6  # of a season. A sharper shape is left to the vector autoregression's means by phase
_LEVEL_VARIANCE = 4.0  # at the first time
_SCALE_CELLS = 8.0  # that the shared scale counts for, beside a series' own innovations
_PRIOR_DEVIATION = 3.0  # of each parameter, about its starting value
_PARAMETER_RANGE = -30.0, 8.0
_MOST_STEPS = 40
PARAMETER_COUNT = 9  # and one more for each season


class Smoothed(NamedTuple):
    """The signal given a series' other values, each series' own factor on all variances, and its last state."""

    means: Floats
    variances: Floats
    factors: Floats
    states: Floats


def harmonics_of(seasons: Floats) -> tuple[Integers, Integers]:
    """For each Fourier term, its season's place and its multiple of that season's frequency."""
    counts = np.minimum(seasons // 2, _MOST_HARMONICS).astype(int)
    places = np.repeat(np.arange(len(seasons)), counts)
    return places, np.arange(len(places)) - np.searchsorted(places, places) + 1


def fourier_terms(seasons: Floats, times: Floats) -> Floats:
    """(periods, terms): cosines and sines by turns."""
    places, multiples = harmonics_of(seasons)
    angles = times[:, None] * 2 * np.pi * multiples / seasons[places]
    return np.stack([np.cos(angles), np.sin(angles)], axis=2).reshape(len(times), 2 * len(places))


@dataclass(frozen=True, eq=False)
class Dynamics:
    """A local linear trend + Fourier seasons + an autoregression of order one + white noise.

    The `parameters` are logarithms, in the order in which `_system` unpacks them. `seasons` are lengths of time.
    """

    parameters: Floats
    seasons: Floats

    @cached_property
    def _system(self) -> tuple[Floats, Floats, Floats, float]:
        """As the kernels take it: the frequencies, the state's initial variances and rates, and the noise."""
        numbers = np.exp(self.parameters)
        noise, level_rate, first_slope, slope_rate, autoregression, time_scale = numbers[:6]
        season_rate, harmonic_decay, drift_decay = numbers[6:PARAMETER_COUNT]
        places, multiples = harmonics_of(self.seasons)
        amplitudes = numbers[PARAMETER_COUNT:][places] * multiples**-harmonic_decay
        drifts = season_rate * amplitudes * multiples**-drift_decay / self.seasons[places]
        initial = np.r_[_LEVEL_VARIANCE, first_slope, autoregression, np.repeat(amplitudes, 2)]
        rates = np.r_[level_rate, slope_rate, time_scale, np.repeat(drifts, 2)]
        return 2 * np.pi * multiples / self.seasons[places], initial, rates, float(noise) + 1e-9

    @property
    def noise(self) -> float:
        return self._system[3]

    @classmethod
    def starting(cls, roughness: float, span: float, seasons: Floats) -> Self:
        """`roughness` is the mean squared change from one value to the next, and `span` a series' length in time."""
        trend = roughness / 8, roughness / 16, 4 / span**2, roughness * 1e-4, min(roughness, 0.3), 4.0
        amplitudes = np.full(len(seasons), min(roughness, 0.3))
        return cls(np.log([*trend, 0.003, 2.0, 0.5, *amplitudes]), seasons)

    def fitted(self, values: Floats, times: Floats, edges: Integers) -> Self:
        """By maximum likelihood, under a weak prior about these parameters.

        The series lie end to end, between the `edges`. Each has a scale of its own, which is integrated out.
        """
        counts = np.diff(edges)

        def loss(parameters: Floats) -> float:
            system = replace(self, parameters=parameters)._system
            log_variances, squares = kalman.likelihood_terms(values, times, edges, *system).T
            departures = (parameters - self.parameters) / _PRIOR_DEVIATION
            total = log_variances.sum() + (counts + _SCALE_CELLS) @ np.log1p(squares / _SCALE_CELLS)
            return float((total + departures @ departures) / np.sqrt(len(values) + 1))

        result = scipy.optimize.minimize(
            loss,
            self.parameters,
            method="L-BFGS-B",
            bounds=[_PARAMETER_RANGE] * len(self.parameters),
            options={"maxiter": _MOST_STEPS, "ftol": 1e-4, "gtol": 1e-2, "eps": 1e-4},
        )
        return replace(self, parameters=result.x)

    def smoothed(self, values: Floats, times: Floats) -> Smoothed:
        means, variances = np.empty((2, *values.shape))
        states, squares = np.empty((len(values), len(self._system[1]))), np.empty(len(values))
        kalman.smooth(
            np.ascontiguousarray(values, float),
            np.ascontiguousarray(times),
            *self._system,
            means,
            variances,
            states,
            squares,
        )
        factors = (_SCALE_CELLS + squares) / (_SCALE_CELLS + np.sum(~np.isnan(values), axis=1))
        return Smoothed(means, np.maximum(variances, 0), factors, states)

    def draw(self, values: Floats, times: Floats, smoothed: Smoothed, random: np.random.Generator) -> Floats:
        """The simulation smoother: the means, plus the smoother's errors on a simulated series with the same gaps."""
        simulated = self._simulated(np.broadcast_to(times, values.shape), random)
        errors = simulated - self.smoothed(np.where(np.isnan(values), np.nan, simulated), times).means
        return np.asarray(smoothed.means + np.sqrt(smoothed.factors)[:, None] * errors)

    def _simulated(self, times: Floats, random: np.random.Generator) -> Floats:
        frequencies, initial, rates, noise = self._system
        elapsed = np.diff(times, axis=1, prepend=times[:, :1])

        def normals(variances: Floats | float) -> Floats:
            return np.asarray(np.sqrt(variances) * random.standard_normal(times.shape))

        def walk(entry: int) -> Floats:
            variances = rates[entry] * elapsed
            variances[:, 0] = initial[entry]
            return np.cumsum(normals(variances), axis=1)

        # The slope's integral is the trapezoid's area, and a Brownian bridge's.
        slopes = walk(kalman.SLOPE)
        areas = (slopes + np.roll(slopes, 1, axis=1)) / 2 * elapsed + normals(rates[kalman.SLOPE] * elapsed**3 / 12)
        values = walk(kalman.LEVEL) + np.cumsum(areas, axis=1) + normals(noise)
        for term, frequency in enumerate(frequencies):
            values += walk(kalman.FOURIER + 2 * term) * np.cos(frequency * times)
            values += walk(kalman.FOURIER + 2 * term + 1) * np.sin(frequency * times)

        decays = np.exp(-elapsed / rates[kalman.AUTOREGRESSION])
        decays[:, 0] = 0
        autoregression = normals(initial[kalman.AUTOREGRESSION] * (1 - decays**2))
        kalman.accumulate(autoregression, np.ascontiguousarray(decays))
        return np.asarray(values + autoregression)

"""The Box-Cox transform (value + shift)^power, at the three powers whose means come back in closed form.

They are 1, ½, and 0 for the logarithm. Powers and shifts broadcast against the values.
"""

import numpy as np

from rankfill.common.arrays import Floats

POWERS = (1.0, 0.5, 0.0)

_FEWEST_VALUES = 8
_MOST_VALUES = 5_000  # of a variable, which settle a choice among three
_LEAST_GAIN = 0.05  # in log-likelihood a value. A smaller gain does not pay for the further fits; set on the corpus
_LARGEST_EXPONENT = 709
_TINY = 1e-300


def choose_power_transform(values: Floats) -> tuple[Floats, Floats]:
    """For each column of non-negative values, with NaN at its gaps: the power of highest likelihood, and its shift.

    A column with zeros is shifted by its lowest decile above zero, since no power's likelihood is finite at zero.
    """
    lowest = np.fmin.reduce(values, axis=0)
    sample = values[:: 1 + len(values) // _MOST_VALUES]
    positives = np.sort(np.where(sample > 0, sample, np.nan), axis=0)
    counts = np.sum(~np.isnan(positives), axis=0)
    deciles = np.nan_to_num(positives[counts // 10, np.arange(len(counts))], nan=1)
    shifts = np.where(lowest > 0, 0, deciles)

    gains = np.array([_log_likelihood(sample + shifts, power) for power in POWERS])
    gains -= gains[0]
    worthwhile = (gains.max(axis=0) > _LEAST_GAIN) & (counts >= _FEWEST_VALUES)
    powers = np.where(worthwhile, np.take(POWERS, gains.argmax(axis=0)), 1.0)
    return powers, np.where(powers == 0, shifts, 0.0)


def _log_likelihood(positives: Floats, power: float) -> Floats:
    """The profile log-likelihood a value, up to a constant, of each column being normal after the transform."""
    seen = ~np.isnan(positives)
    counts = np.maximum(seen.sum(axis=0), 1)
    logs = np.log(np.where(seen, np.maximum(positives, _TINY), 1))
    # Over their geometric mean, the values have the same Jacobian at every power.
    logs = np.clip(logs - logs.sum(axis=0) / counts, -300, 300) * seen
    transformed = np.expm1(power * logs) / power if power else logs
    deviations = (transformed - transformed.sum(axis=0) / counts) * seen
    return np.asarray(-np.log(np.sum(deviations**2, axis=0) / counts + 1e-20) / 2)


def forward(values: Floats, powers: Floats, shifts: Floats) -> Floats:
    shifted = np.maximum(values + shifts, _TINY)
    return np.where(powers == 1, values, np.where(powers == 0, np.log(shifted), np.sqrt(shifted)))


def mean_of_inverse(means: Floats, variances: Floats | float, powers: Floats, shifts: Floats) -> Floats:
    """The mean of a value whose transform is normal. With no variance, this is the inverse of `forward`."""
    from_logarithm = np.exp(np.minimum(means + variances / 2, _LARGEST_EXPONENT))
    from_root = np.maximum(np.where(powers == 0.5, means, 0), 0) ** 2 + variances
    return np.asarray(np.where(powers == 1, means, np.where(powers == 0, from_logarithm, from_root) - shifts))


def slope_of_inverse(values: Floats, powers: Floats, shifts: Floats) -> Floats:
    """The change in these values for each unit of their transform."""
    shifted = np.maximum(values + shifts, _TINY)
    return np.where(powers == 1, 1, np.where(powers == 0, shifted, 2 * np.sqrt(shifted)))

"""The Box-Cox transform (value + shift)^power, at the three powers whose means come back in closed form.

They are 1, ½, and 0 for the logarithm. Powers and shifts broadcast against the values.
"""

from typing import NamedTuple

import numpy as np

from rankfill.common.arrays import Floats

POWERS = (1.0, 0.5, 0.0)

_FEWEST_VALUES = 8
_MOST_ROWS = 5_000  # enough to settle a choice among three
_TWO_WAY_SWEEPS = (0, 1) * 3  # means taken out by column and by row in turn, since gaps make the two interfere
_SIGNIFICANT = 1.92  # a gain in log-likelihood over the identity: half the 95th percentile of χ² with one degree
_LARGEST_EXPONENT = 709
_TINY = 1e-300


class PowerChoice(NamedTuple):
    """For each variable. `gains` are in log-likelihood a value, over the identity."""

    powers: Floats
    shifts: Floats
    gains: Floats


def choose_power_transform(values: Floats, shared: bool = False) -> PowerChoice:
    """For each column of non-negative values, with NaN at its gaps: the power of highest likelihood, and its shift.

    A column is taken to be normal about its mean, after the transform. If the columns are `shared` by one variable,
    there is one choice for all, and the values are normal about a row effect plus a column effect (Box and Cox 1964).

    A variable with zeros is shifted by a low value: one with as many positive values below it as there are zeros, up to
    a tenth of them. The zeros themselves have no say: they are a point mass, whose density any stronger power would
    seem to raise.
    """
    sample = values[:: 1 + len(values) // _MOST_ROWS]
    lowest = np.fmin.reduce(values.reshape(-1, 1) if shared else values, axis=0)
    zero_counts = np.sum(sample.reshape(-1, len(lowest)) == 0, axis=0)
    sample = np.where(sample > 0, sample, np.nan)
    positives = np.sort(sample.reshape(-1, len(lowest)), axis=0)
    counts = np.sum(~np.isnan(positives), axis=0)
    places = np.minimum(zero_counts, counts // 10)
    shifts = np.where(lowest > 0, 0, np.nan_to_num(positives[places, np.arange(len(counts))], nan=1))

    gains = np.array([_log_likelihood(sample + shifts, power, shared) for power in POWERS])
    gains -= gains[0]
    best_gains = gains.max(axis=0)
    significant = (best_gains * counts > _SIGNIFICANT) & (counts >= _FEWEST_VALUES)
    powers = np.where(significant, np.take(POWERS, gains.argmax(axis=0)), 1.0)
    return PowerChoice(powers, np.where(significant, shifts, 0.0), np.where(significant, best_gains, 0.0))


def _log_likelihood(positives: Floats, power: float, shared: bool) -> Floats:
    """The profile log-likelihood a value, up to a constant, for each variable."""
    seen = ~np.isnan(positives)
    over = None if shared else 0

    def mean(terms: Floats, axis: int | None) -> Floats:
        return np.asarray(np.sum(terms * seen, axis, keepdims=True) / np.maximum(seen.sum(axis, keepdims=True), 1))

    # Over their geometric mean, the values have the same Jacobian at every power.
    logs = np.log(np.where(seen, np.maximum(positives, _TINY), 1))
    logs = np.clip(logs - mean(logs, over), -300, 300)
    residuals = np.expm1(power * logs) / power if power else logs
    for axis in _TWO_WAY_SWEEPS if shared and min(seen.shape) > 1 else (over,):
        residuals = residuals - mean(residuals, axis)
    return np.asarray(-np.log(mean(residuals**2, over).ravel() + 1e-20) / 2)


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

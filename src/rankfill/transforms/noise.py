"""Noise that stays within bounds. Clipping normal draws would narrow them, and bias what is pooled from them."""

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.engine import tables, threads

# A mean at the very end of the range would leave no room to vary. It moves in by this many noise deviations.
_MARGIN = 0.03
_REACH = 3  # in deviations of the noise
_MOST_SKEW = 4  # the largest variance above a floor, in squared distances from it


def beta_draws(means: Floats, variances: Floats, low: Floats, high: Floats, random: np.random.Generator) -> Floats:
    """A grid of beta draws with these means. Each column keeps its average variance, with less of it near the ends."""
    variances = variances / (high - low) ** 2
    margin = np.clip(_MARGIN * np.sqrt(variances), 1e-15, 0.5)
    inside = np.clip((means - low) / (high - low), margin, 1 - margin)
    room = inside * (1 - inside)
    used = np.clip(variances / room.mean(axis=0), 1e-24, 0.99)
    drawn = random.beta(inside * (1 / used - 1), (1 - inside) * (1 / used - 1))
    return np.asarray(low + (high - low) * drawn)


def with_noise(means: Floats, variances: Floats, ends: Floats, random: np.random.Generator) -> Floats:
    """A grid of draws: beta between two ends, gamma above a floor that is within the noise's reach, or normal."""
    out, parts = np.empty(means.shape), tables.slices(means.shape[1], len(means), least=8)

    def block(task: tuple[slice, np.random.Generator]) -> None:
        columns, own = task
        out[:, columns] = _noisy(means[:, columns], variances[:, columns], ends[:, columns], own)

    threads.each(block, list(zip(parts, random.spawn(len(parts)), strict=True)))
    return out


def _noisy(means: Floats, variances: Floats, ends: Floats, random: np.random.Generator) -> Floats:
    low, high = ends
    draws = means + np.sqrt(variances) * random.standard_normal(means.shape)
    held = np.isfinite(low) & np.isfinite(high)
    draws[:, held] = beta_draws(means[:, held], variances[:, held], low[held], high[held], random)
    floored = ~held & np.isfinite(low) & np.any(means - low < _REACH * np.sqrt(variances), axis=0)
    spread = variances[:, floored]
    above = np.maximum(means[:, floored] - low[floored], _MARGIN * np.sqrt(spread))
    spread = np.minimum(spread, _MOST_SKEW * above**2)
    draws[:, floored] = low[floored] + random.gamma(above**2 / spread, spread / above)
    return draws

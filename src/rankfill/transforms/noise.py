"""Noise that stays within bounds. Clipping normal draws would narrow them, and bias what is pooled from them."""

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.engine import tables, threads

# These two are in standard deviations of the noise.
_MARGIN = 0.03  # a mean at the very end of the range would leave no room to vary, and moves in by this much
_FLOOR_REACH = 3  # a floor farther than this below every mean is ignored

_MOST_RELATIVE_VARIANCE = 4  # above a floor, in squared distances from it, which limits the gamma's skew


def with_noise(means: Floats, variances: Floats, ends: Floats, random: np.random.Generator) -> Floats:
    """A grid of draws: beta between two ends, gamma above a floor that is within the noise's reach, or normal."""
    draws = np.empty(means.shape)
    blocks = tables.slices(means.shape[1], len(means), least=8)

    def fill_block(task: tuple[slice, np.random.Generator]) -> None:
        columns, block_random = task
        draws[:, columns] = _draw_block(means[:, columns], variances[:, columns], ends[:, columns], block_random)

    threads.each(fill_block, list(zip(blocks, random.spawn(len(blocks)), strict=True)))
    return draws


def _draw_block(means: Floats, variances: Floats, ends: Floats, random: np.random.Generator) -> Floats:
    low, high = ends
    draws = means + np.sqrt(variances) * random.standard_normal(means.shape)

    bounded = np.isfinite(low) & np.isfinite(high)
    draws[:, bounded] = beta_draws(means[:, bounded], variances[:, bounded], low[bounded], high[bounded], random)

    is_near_floor = np.any(means - low < _FLOOR_REACH * np.sqrt(variances), axis=0)
    floored = ~bounded & np.isfinite(low) & is_near_floor
    draws[:, floored] = _gamma_draws(means[:, floored], variances[:, floored], low[floored], random)
    return draws


def beta_draws(means: Floats, variances: Floats, low: Floats, high: Floats, random: np.random.Generator) -> Floats:
    """A grid of beta draws with these means. Each column keeps its average variance, with less of it near the ends."""
    unit_variances = variances / (high - low) ** 2
    margins = np.clip(_MARGIN * np.sqrt(unit_variances), 1e-15, 0.5)
    unit_means = np.clip((means - low) / (high - low), margins, 1 - margins)

    largest_variances = unit_means * (1 - unit_means)
    variance_shares = np.clip(unit_variances / largest_variances.mean(axis=0), 1e-24, 0.99)
    concentrations = 1 / variance_shares - 1
    unit_draws = random.beta(unit_means * concentrations, (1 - unit_means) * concentrations)
    return np.asarray(low + (high - low) * unit_draws)


def _gamma_draws(means: Floats, variances: Floats, floors: Floats, random: np.random.Generator) -> Floats:
    heights = np.maximum(means - floors, _MARGIN * np.sqrt(variances))
    variances = np.minimum(variances, _MOST_RELATIVE_VARIANCE * heights**2)
    return np.asarray(floors + random.gamma(heights**2 / variances, variances / heights))

"""Noise that stays within bounds. Clipping normal draws would narrow them, and bias what is pooled from them."""

import numpy as np

from rankfill.common.arrays import Floats

# A mean at the very end of the range would leave no room to vary. It moves in by this many noise deviations.
_MARGIN = 0.03


def beta_draws(means: Floats, variances: Floats, low: Floats, high: Floats, random: np.random.Generator) -> Floats:
    """A grid of beta draws with these means. Each column keeps its average variance, with less of it near the ends."""
    variances = variances / (high - low) ** 2
    margin = np.clip(_MARGIN * np.sqrt(variances), 1e-15, 0.5)
    inside = np.clip((means - low) / (high - low), margin, 1 - margin)
    room = inside * (1 - inside)
    used = np.clip(variances / room.mean(axis=0), 1e-24, 0.99)
    drawn = random.beta(inside * (1 / used - 1), (1 - inside) * (1 / used - 1))
    return np.asarray(low + (high - low) * drawn)

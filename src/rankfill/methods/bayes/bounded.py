"""Noise that stays within bounds. Clipping normal draws would narrow them, and bias what is pooled from them."""

import numpy as np

from rankfill.common.arrays import Floats

_MARGIN = 0.01  # a mean at the very end of the range would leave no room to vary


def beta_draws(means: Floats, variances: Floats, low: Floats, high: Floats, random: np.random.Generator) -> Floats:
    """A grid of beta draws with these means. Each column keeps its average variance, with less of it near the ends."""
    shares = (means - low) / (high - low)
    inside = np.clip(shares, _MARGIN, 1 - _MARGIN)
    room = inside * (1 - inside)
    used = np.clip(variances / (high - low) ** 2 / room.mean(axis=0), 1e-24, 0.99)
    drawn = random.beta(inside * (1 / used - 1), (1 - inside) * (1 / used - 1))
    # Where the noise is small beside the margin, the draw stays by its own mean.
    drawn += (np.clip(shares, 0, 1) - inside) * (1 - np.minimum(np.sqrt(used * room) / _MARGIN, 1))
    return np.asarray(low + (high - low) * drawn)

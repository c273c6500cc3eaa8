"""Small tables for tests."""

import numpy as np


def low_rank(shape=(40, 25), rank=2, noise=0.1, observed=0.6, seed=0):
    """(with gaps, whole)."""
    random = np.random.default_rng(seed)
    whole = random.normal(size=(shape[0], rank)) @ random.normal(size=(rank, shape[1]))
    whole += noise * random.normal(size=shape)
    return np.where(random.random(shape) < observed, whole, np.nan), whole


def ratings(shape=(60, 30), seed=0):
    gappy, _ = low_rank(shape, seed=seed)
    return np.clip(np.round(3.3 + gappy), 1, 5)


def grid(fit, shape):
    return fit.predict(*np.indices(shape))


def rmse(errors):
    return float(np.sqrt(np.mean(np.square(errors))))

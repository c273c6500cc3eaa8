"""The simulation design of Mao, Wong and Chen, as reconstructed from their tables."""

from dataclasses import dataclass

import numpy as np
import scipy
from scipy.special import expit

from rankfill import limits
from rankfill.common.arrays import Floats
from rankfill.errors import InputError, LimitError
from rankfill.tables.observations import Observations


@dataclass(frozen=True)
class Simulation:
    """What was observed, beside the noiseless matrix, each cell's propensity and the noise's standard deviation."""

    data: Observations
    truth: Floats
    propensity: Floats
    noise: float


def simulate(
    shape: int | tuple[int, int] = 600,
    rank: int = 11,
    *,
    observed: float = 0.2,
    signal_to_noise: float = 1.0,
    seed: int = 0,
) -> Simulation:
    """Draw a matrix of the given rank, and observe a share of it through a logistic mechanism of rank 11.

    The matrix is 2.5 + UVᵀ, with Var(UVᵀ) = 2.5. The noise variance is the matrix's mean square over
    `signal_to_noise`. The mechanism's logits are PQᵀ − c, with ten N(−0.4, 1) factors and c set to meet `observed`.
    """
    height, width = (shape, shape) if isinstance(shape, int) else shape
    if min(height, width, rank) < 1 or not 0 < observed < 1 or not signal_to_noise > 0:
        raise InputError("simulate needs a positive shape, rank and signal_to_noise, and observed between 0 and 1.")
    if height * width > limits.DENSE_OUTPUT_CELLS:
        raise LimitError(f"A simulation is dense: choose a shape of at most {limits.DENSE_OUTPUT_CELLS:,} cells.")

    random = np.random.default_rng(seed)
    logits = random.normal(-0.4, 1, (height, 10)) @ random.normal(-0.4, 1, (10, width))
    intercept = scipy.optimize.brentq(lambda shift: expit(logits - shift).mean() - observed, -100, 100, xtol=1e-8)
    propensity = expit(logits - intercept)

    factor_scale = (2.5 / max(rank - 1, 1)) ** 0.25
    left = random.normal(0, factor_scale, (height, rank - 1))
    right = random.normal(0, factor_scale, (rank - 1, width))
    truth = 2.5 + left @ right

    noise = float(np.sqrt(np.mean(truth**2) / signal_to_noise))
    seen = random.random(truth.shape) < propensity
    values = np.where(seen, truth + noise * random.normal(size=truth.shape), np.nan)
    return Simulation(Observations.of(values), truth, propensity, noise)

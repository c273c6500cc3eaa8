"""Lines with heavy tails: each has a scale for its factors and another for its noise, drawn from a grid.

Most proteins do not change and a few change greatly. Under one Gaussian, the first would be given changes that they
do not have, and their imputations would make false discoveries. The grid's shares are learned from the evidence.
"""

from dataclasses import replace

import numpy as np
from scipy.special import softmax

from rankfill.common.arrays import Booleans, Floats
from rankfill.engine import tables
from rankfill.engine.cells import Cells, Updated
from rankfill.engine.kernels import gaussian
from rankfill.engine.kernels.gaussian import solve_posteriors
from rankfill.methods.bayes import posterior
from rankfill.methods.bayes.posterior import MISFIT, Side
from rankfill.methods.bayes.sides import SidePosterior, SidePrior

# Multiples of the prior's variance, and of the noise's.
_FACTOR_SCALES, _NOISE_SCALES = (0.01, 1.0, 4.0, 25.0), (0.3, 1.0, 3.5)
# A draw of a moderate change, where gaps alone hint at one, would pass a test as if it had been measured.
_TRUST = (1, 0.07, 0.07, 1)
_GRID = [(factors, noise) for factors in _FACTOR_SCALES for noise in _NOISE_SCALES]
EVEN_SHARES = np.full(len(_GRID), 1 / len(_GRID))
_LEARNING_STEPS = 10


def lines_given(
    cells: Cells, counts: Floats, other: Side, prior: SidePrior, prior_means: Floats, bare: Booleans, learn: bool
) -> tuple[Floats, SidePosterior]:
    """The means and the rest of the posteriors of the cells' rows, each summed over the grid into one Gaussian.

    The `bare` rows have no observed cell to tell their scales by, and keep the prior's own.
    """
    height, (count, size) = cells.shape[0], prior_means.shape
    sums, prior_means = posterior.new_sums(count, size - 1, np.float64), np.ascontiguousarray(prior_means, float)
    cells.run(lambda shard, *parts: posterior.gather(shard, other, parts), *(Updated(each[:height]) for each in sums))
    counts, (high, low) = np.pad(counts, (0, count - height)), gaussian.triangle(size)
    own, covered = posterior.unknowns(size - 1), posterior.unknown_places(size - 1)[high, low]
    means, moments = tables.zeros(count, size + 1, np.float64), tables.zeros_like(sums[0])
    pivots, facts = np.empty((count, size)), np.empty((count, 3))
    # A line's mean level keeps its own prior. Only the departures from it are scaled.
    average = other.means[: cells.shape[1], : size - 1].mean(axis=0)

    def evidence(factors: float, noise: float) -> Floats:
        """Also leaves this grid point's posteriors in `means` and `moments`."""
        scaling = np.diag(np.r_[np.full(size - 1, factors**0.5), 1])
        scaling[-1, :-1] = (1 - factors**0.5) * average
        precision, scale = np.linalg.inv(scaling @ prior.covariance @ scaling.T), 1 / (noise * prior.variance)
        solve_posteriors(
            *sums, np.full(count, scale), counts, 0.0, precision[high, low], prior_means, means, moments, pivots, facts
        )
        volume = np.linalg.slogdet(precision)[1] - np.log(pivots).sum(axis=1)
        return np.asarray((counts * np.log(scale) + volume - facts[:, MISFIT]) / 2)

    evidences, shares = np.array([evidence(*point) for point in _GRID]), prior.tails
    likelihoods = softmax(evidences, axis=0)
    # A table lists the lines that were detected often enough, which favours lopsided ones among the faint.
    fuller = likelihoods[:, counts >= np.median(counts[:height])]
    for _ in range(_LEARNING_STEPS * learn):
        shares = (shares * (fuller @ (1 / (shares @ fuller))) + EVEN_SHARES) / (fuller.shape[1] + 1)
    weights = (shares * np.repeat(_TRUST, len(_NOISE_SCALES)))[:, None] * likelihoods
    weights /= weights.sum(axis=0)
    weights[:, np.pad(bare, (0, count - height), constant_values=True)] = np.array([[each == (1, 1)] for each in _GRID])
    first, second = np.zeros((count, size)), np.zeros((count, len(high)))
    for point, weight in zip(_GRID, weights[:, :, None], strict=True):
        evidence(*point)
        first += weight * means[:, own]
        second += weight * moments[:, covered]
    precisions = 1 / (prior.variance * np.array(_GRID)[:, 1] @ weights)
    return first, SidePosterior(
        second - first[:, high] * first[:, low], precisions, prior_means, replace(prior, tails=shares)
    )

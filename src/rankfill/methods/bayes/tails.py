"""Members with heavy tails: each has a scale for its factors and another for its noise, drawn from a grid.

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
_FACTOR_SCALES = (0.01, 1.0, 4.0, 25.0)
_NOISE_SCALES = (0.3, 1.0, 3.5)
# A draw of a moderate change, where gaps alone hint at one, would pass a test as if it had been measured.
_TRUST = (1, 0.07, 0.07, 1)  # a multiple of each factor scale's share
_GRID = [(factors, noise) for factors in _FACTOR_SCALES for noise in _NOISE_SCALES]
EVEN_SHARES = np.full(len(_GRID), 1 / len(_GRID))
_LEARNING_STEPS = 10


class _GridSolver:
    """The posteriors of the cells' rows at one point of the grid at a time, left in `means` and `moments`."""

    def __init__(self, cells: Cells, counts: Floats, other: Side, prior: SidePrior, prior_means: Floats) -> None:
        count, size = prior_means.shape
        self.counts = counts
        self.prior = prior
        self.prior_means = prior_means
        self.other_average = other.means[: cells.shape[1], : size - 1].mean(axis=0)

        self.sums = posterior.new_sums(count, size - 1, np.float64)
        outputs = (Updated(table[: cells.shape[0]]) for table in self.sums)
        cells.run(lambda shard, *parts: posterior.gather(shard, other, parts), *outputs)

        self.means = tables.zeros(count, size + 1, np.float64)
        self.moments = tables.zeros_like(self.sums[0])
        self.pivots = np.empty((count, size))
        self.facts = np.empty((count, 3))

    def solve(self, factor_scale: float, noise_scale: float) -> Floats:
        """Returns each row's log evidence."""
        count, size = self.prior_means.shape
        # A member's mean level keeps its own prior. Only the departures from it are scaled.
        scaling = np.diag(np.r_[np.full(size - 1, factor_scale**0.5), 1])
        scaling[-1, :-1] = (1 - factor_scale**0.5) * self.other_average
        precision = np.linalg.inv(scaling @ self.prior.covariance @ scaling.T)
        noise_precision = 1 / (noise_scale * self.prior.variance)

        solve_posteriors(
            *self.sums, np.full(count, noise_precision), self.counts, 0.0, precision[gaussian.triangle(size)],
            self.prior_means, self.means, self.moments, self.pivots, self.facts,
        )  # fmt: skip
        log_volume = np.linalg.slogdet(precision)[1] - np.log(self.pivots).sum(axis=1)
        return np.asarray((self.counts * np.log(noise_precision) + log_volume - self.facts[:, MISFIT]) / 2)

    def mixed(self, weights: Floats) -> tuple[Floats, Floats]:
        """The means and packed covariances of the mixture over the grid. `weights` has a row for each point."""
        count, size = self.prior_means.shape
        high, low = gaussian.triangle(size)
        unknowns = posterior.unknowns(size - 1)
        moment_places = posterior.unknown_places(size - 1)[high, low]

        means = np.zeros((count, size))
        moments = np.zeros((count, len(high)))
        for point, weight in zip(_GRID, weights[:, :, None], strict=True):
            self.solve(*point)
            means += weight * self.means[:, unknowns]
            moments += weight * self.moments[:, moment_places]
        return means, moments - means[:, high] * means[:, low]


def _learned_shares(shares: Floats, likelihoods: Floats) -> Floats:
    """EM on the grid's shares, with one even pseudo-member."""
    for _ in range(_LEARNING_STEPS):
        expected_counts = shares * (likelihoods @ (1 / (shares @ likelihoods)))
        shares = (expected_counts + EVEN_SHARES) / (likelihoods.shape[1] + 1)
    return shares


def members_given(
    cells: Cells, counts: Floats, other: Side, prior: SidePrior, prior_means: Floats, unobserved: Booleans, learn: bool
) -> tuple[Floats, SidePosterior]:
    """The means and the rest of the posteriors of the cells' rows, each summed over the grid into one Gaussian.

    The `unobserved` rows have no observed cell to tell their scales by, and keep the prior's own.
    """
    height = cells.shape[0]
    padding = (0, len(prior_means) - height)
    counts = np.pad(counts, padding)
    prior_means = np.ascontiguousarray(prior_means, float)
    solver = _GridSolver(cells, counts, other, prior, prior_means)
    likelihoods = softmax(np.array([solver.solve(*point) for point in _GRID]), axis=0)

    shares = prior.tails
    if learn:
        # A table lists the analytes that were detected often enough, which favours lopsided ones among the faint.
        well_observed = counts >= np.median(counts[:height])
        shares = _learned_shares(shares, likelihoods[:, well_observed])

    weights = (shares * np.repeat(_TRUST, len(_NOISE_SCALES)))[:, None] * likelihoods
    weights /= weights.sum(axis=0)
    weights[:, np.pad(unobserved, padding, constant_values=True)] = np.array([[point == (1, 1)] for point in _GRID])

    means, covariances = solver.mixed(weights)
    precisions = 1 / (prior.variance * np.array(_GRID)[:, 1] @ weights)
    return means, SidePosterior(covariances, precisions, prior_means, replace(prior, tails=shares))

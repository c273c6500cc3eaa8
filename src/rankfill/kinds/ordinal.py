"""Levels in an order, such as a tumour's stage or a degree of agreement."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import softmax

from rankfill.common.arrays import Floats
from rankfill.kinds.category import Category
from rankfill.kinds.kind import Forecast, Kind, Summary

_UNSEEN_COUNT = 0.1  # the values that a level counts for, beyond its own
_LEAST_VARIANCE = 0.01  # of a rank, which keeps the next level's probability within floating point
_HALVINGS = 30


@dataclass(frozen=True)
class Ordinal(Category):
    """Encoded as one number, the level's rank."""

    name = "ordinal"
    is_nominal = False

    def fitted(self, summary: Summary) -> Self:
        return replace(self, shares=self._shares(summary, _UNSEEN_COUNT))

    @property
    def width(self) -> int:
        return 1

    @property
    def encoded_support(self) -> tuple[float, float, float]:
        return 0.0, max(len(self.levels) - 1.0, 0.0), 1.0

    def encode(self, values: Floats) -> Floats:
        return np.where(values < len(self.levels), values, np.nan)[:, None]

    def probabilities(self, forecast: Forecast) -> Floats:
        """The levels' shares, updated by a Gaussian likelihood of the rank, as in linear discriminant analysis.

        The likelihood's precision is what the forecast has gained over the shares, and its centre is solved so that
        the mean rank is the forecast's. A forecast that knows nothing thus gives back the shares, however skewed.
        """
        ranks = np.arange(len(self.levels))
        shares = np.array(self.shares)
        prior_variance = shares @ (ranks - shares @ ranks) ** 2
        variances = np.maximum(forecast.variances(), _LEAST_VARIANCE)
        precisions = np.maximum(1 / variances - 1 / max(prior_variance, _LEAST_VARIANCE), 0)
        distances = ranks - forecast.means
        log_weights = np.log(shares) - precisions * distances**2 / 2

        # The mean rises with an exponential tilt, which bisection finds.
        reach = precisions + 20
        low, high = -reach, reach
        for _ in range(_HALVINGS):
            tilts = (low + high) / 2
            probabilities = softmax(log_weights + tilts * distances, axis=1)
            too_high = np.sum(probabilities * distances, axis=1, keepdims=True) > 0
            low = np.where(too_high, low, tilts)
            high = np.where(too_high, tilts, high)
        return np.asarray(probabilities)

    def quantiles(self, forecast: Forecast, level: float) -> tuple[Floats, Floats]:
        """The lowest and highest level of a central range, which always holds the fill."""
        probabilities = self.probabilities(forecast)
        cumulative = np.cumsum(probabilities, axis=1)[:, :-1]
        fills = probabilities.argmax(axis=1)
        low = np.sum(cumulative < (1 - level) / 2, axis=1)
        high = np.sum(cumulative < (1 + level) / 2, axis=1)
        return np.minimum(low, fills).astype(float), np.maximum(high, fills).astype(float)

    def draw(self, encoded: Floats, random: np.random.Generator) -> Floats:
        return Kind(*self.encoded_support).draw(encoded, random)

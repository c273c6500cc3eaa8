"""P(observed | y) = Φ(row term + column term + slope · y), and what it says of a cell that went undetected."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import erfcx, log_ndtr, ndtri_exp

from rankfill.common.arrays import Floats, Integers
from rankfill.engine import tables

# A known limit is a curve this steep, in standard units.
HARD_SLOPE = 1e9
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_GRID = np.linspace(0, 1, 161)


def hazard(z: Floats) -> Floats:
    """φ(z) / Φ(z)."""
    return np.asarray(np.sqrt(2 / np.pi) / erfcx(-np.minimum(z, 30) / np.sqrt(2)))


def _narrowing(z: Floats) -> Floats:
    """The share of a standard normal's variance that is lost by keeping it below z."""
    ratio = hazard(z := np.maximum(z, -1e3))
    return np.clip(ratio * (z + ratio), 0, 1)


@dataclass(frozen=True, eq=False)
class Missed:
    """N(centre, variance), given that y went undetected."""

    centre: Floats
    variance: Floats
    intercept: Floats
    slope: float

    @cached_property
    def _terms(self) -> tuple[Floats, Floats]:
        """z, with P(undetected) = Φ(z), and the covariance of y with the standard normal that decides it."""
        spread = np.sqrt(1 + self.slope**2 * self.variance)
        return -(self.intercept + self.slope * self.centre) / spread, self.slope * self.variance / spread

    @property
    def mean(self) -> Floats:
        return self.centre - self._terms[1] * hazard(self._terms[0])

    def draw(self, random: np.random.Generator) -> Floats:
        z, covariance = self._terms
        deciding = ndtri_exp(log_ndtr(z) - random.standard_exponential(z.shape))
        rest = np.sqrt(self.variance / (1 + self.slope**2 * self.variance))
        return np.asarray(self.centre + covariance * deciding + rest * random.standard_normal(z.shape))

    def quantiles(self, levels: tuple[float, ...]) -> Floats:
        """By summing the density on a grid."""
        z, covariance = self._terms
        deviation = np.sqrt(np.maximum(self.variance - covariance**2 * _narrowing(z), 1e-6 * self.variance))
        low, high = self.mean - 7 * deviation, self.mean + 7 * deviation
        if self.slope >= HARD_SLOPE:
            high = np.minimum(high, -self.intercept / self.slope)
        out = np.empty((len(levels), len(z)))
        for cells in tables.slices(len(z), len(_GRID)):
            middles = low[cells, None] + (high - low)[cells, None] * (_GRID[1:] + _GRID[:-1]) / 2
            logs = log_ndtr(-self.intercept[cells, None] - self.slope * middles)
            logs -= (middles - self.centre[cells, None]) ** 2 / (2 * self.variance[cells, None])
            masses = np.exp(logs - logs.max(axis=1, keepdims=True)) + 1e-100
            masses /= masses.sum(axis=1, keepdims=True)
            before = np.cumsum(masses, axis=1) - masses
            for line, level in enumerate(levels):
                passed = np.clip((level - before) / masses, 0, 1).mean(axis=1)
                out[line, cells] = low[cells] + (high - low)[cells] * passed
        return out


@dataclass(frozen=True, eq=False)
class Detection:
    """In standard units, by line."""

    rows: Floats
    columns: Floats
    slope: float

    def probits(self, rows: Integers, columns: Integers, scores: Floats) -> Floats:
        return self.rows[rows] + self.columns[columns] + self.slope * scores

    def sites(
        self, rows: Integers, columns: Integers, means: Floats, uncertainty: Floats, noise: Floats
    ) -> tuple[Floats, Floats, Floats]:
        """What going undetected says of a noiseless value f ~ N(mean, uncertainty).

        Returns the expected slope and curvature of −log P(undetected | f), and the expected squared noise.
        """
        intercepts, spread = self.rows[rows] + self.columns[columns], np.sqrt(1 + self.slope**2 * noise)
        steepness, deviations = self.slope / spread, np.sqrt(uncertainty)
        gradient, curvature, excess = np.zeros((3, *means.shape))
        for node, weight in zip(_NODES, _NODE_WEIGHTS / _NODE_WEIGHTS.sum(), strict=True):
            z = np.maximum(-(intercepts + self.slope * (means + node * deviations)) / spread, -1e3)
            ratio = hazard(z)
            gradient += weight * ratio
            curvature += weight * np.clip(ratio * (z + ratio), 0, 1)
            excess -= weight * z * ratio
        return steepness * gradient, steepness**2 * curvature, noise + (steepness * noise) ** 2 * excess

    def missed(self, rows: Integers, columns: Integers, means: Floats, uncertainty: Floats, noise: Floats) -> Missed:
        """The fit already knows that these cells went undetected. Take that out first, so that it counts once."""
        if uncertainty.any():
            gradient, curvature, _ = self.sites(rows, columns, means, uncertainty, noise)
            means, uncertainty = without_site(means, uncertainty, gradient, curvature)
        return Missed(means, uncertainty + noise, self.rows[rows] + self.columns[columns], self.slope)


def without_site(means: Floats, uncertainty: Floats, gradient: Floats, curvature: Floats) -> tuple[Floats, Floats]:
    wider = uncertainty / (1 - np.minimum(curvature * uncertainty, 0.8))
    return means + gradient * wider, wider

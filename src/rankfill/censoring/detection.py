"""P(observed | y) = (1 − dropout) · Φ(row term + column term + slope · y), and what it says of an undetected cell."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import erfcx, log_ndtr, ndtr, ndtri_exp

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.settings import require
from rankfill.engine import tables

# A known limit is a curve this steep, in standard units.
HARD_SLOPE = 1e9
# Where a line is switched off, it lies this far below the middle of the curve, give or take so much.
_OFF_DEPTH, _OFF_DEVIATION = 0.75, 0.35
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
    """N(centre, variance), given that y fell under the curve Φ(intercept + slope · y)."""

    centre: Floats
    variance: Floats
    intercept: Floats
    slope: Floats | float

    @cached_property
    def _terms(self) -> tuple[Floats, Floats]:
        """z, with P(undetected) = Φ(z), and the covariance of y with the standard normal that decides it."""
        spread = np.sqrt(1 + self.slope**2 * self.variance)
        return -(self.intercept + self.slope * self.centre) / spread, self.slope * self.variance / spread

    @property
    def chance(self) -> Floats:
        """That y would fall under the curve."""
        return np.asarray(ndtr(self._terms[0]))

    @cached_property
    def mean(self) -> Floats:
        return self.centre - self._terms[1] * hazard(self._terms[0])

    @property
    def remaining_variance(self) -> Floats:
        z, covariance = self._terms
        return np.asarray(np.maximum(self.variance - covariance**2 * _narrowing(z), 1e-6 * self.variance))

    def draw(self, random: np.random.Generator) -> Floats:
        z, covariance = self._terms
        deciding = ndtri_exp(log_ndtr(z) - random.standard_exponential(z.shape))
        rest = np.sqrt(self.variance / (1 + self.slope**2 * self.variance))
        return np.asarray(self.centre + covariance * deciding + rest * random.standard_normal(z.shape))

    def distribution(self, cells: slice) -> tuple[Floats, Floats]:
        """For some cells: a grid of values, and the chance of lying below each, by summing the density."""
        part = Missed(self.centre[cells], self.variance[cells], self.intercept[cells], self.slope)
        deviation = np.sqrt(part.remaining_variance)
        low, high = part.mean - 7 * deviation, part.mean + 7 * deviation
        if np.max(self.slope) >= HARD_SLOPE:
            high = np.minimum(high, -part.intercept / self.slope)
        grid = low[:, None] + (high - low)[:, None] * _GRID
        middles = (grid[:, 1:] + grid[:, :-1]) / 2
        logs = log_ndtr(-part.intercept[:, None] - self.slope * middles)
        logs -= (middles - part.centre[:, None]) ** 2 / (2 * part.variance[:, None])
        passed = np.cumsum(np.exp(logs - logs.max(axis=1, keepdims=True)) + 1e-100, axis=1)
        return grid, np.pad(passed / passed[:, -1:], ((0, 0), (1, 0)))


def quantiles(parts: list[Missed], shares: Floats, levels: tuple[float, ...]) -> Floats:
    """Of a mixture, with a line of `shares` for each part."""
    out = np.empty((len(levels), shares.shape[1]))
    for cells in tables.slices(shares.shape[1], len(_GRID)):
        used = [
            (*part.distribution(cells), own) for part, own in zip(parts, shares[:, cells], strict=True) if own.any()
        ]
        lines = np.arange(len(used[0][0]))
        low, high = np.min([each[0][:, 0] for each in used], 0), np.max([each[0][:, -1] for each in used], 0)
        low, high = np.tile(low, (len(levels), 1)), np.tile(high, (len(levels), 1))
        for _ in range(32):
            middle, passed = (low + high) / 2, np.zeros(low.shape)
            for grid, probabilities, own in used:
                places = np.clip((middle - grid[:, 0]) / (grid[:, -1] - grid[:, 0] + 1e-300), 0, 1) * (len(_GRID) - 1)
                steps = np.minimum(places.astype(int), len(_GRID) - 2)
                before, after = probabilities[lines, steps], probabilities[lines, steps + 1]
                passed += own * (before + (places - steps) * (after - before))
            under = passed < np.array(levels)[:, None]
            low, high = np.where(under, middle, low), np.where(under, high, middle)
        out[:, cells] = low
    return out


def site_terms(
    intercepts: Floats, slope: Floats | float, means: Floats, uncertainty: Floats, noise: Floats
) -> tuple[Floats, Floats, Floats]:
    """What falling under a curve says of a noiseless value f ~ N(mean, uncertainty).

    Returns the expected slope and curvature of −log P(under | f), and what it adds to the expected squared noise.
    """
    spread = np.sqrt(1 + slope**2 * noise)
    steepness, deviations = slope / spread, np.sqrt(uncertainty)
    gradient, curvature, excess = np.zeros((3, *means.shape))
    for node, weight in zip(_NODES, _NODE_WEIGHTS / _NODE_WEIGHTS.sum(), strict=True):
        z = np.maximum(-(intercepts + slope * (means + node * deviations)) / spread, -1e3)
        ratio = hazard(z)
        gradient += weight * ratio
        curvature += weight * np.clip(ratio * (z + ratio), 0, 1)
        excess -= weight * z * ratio
    return steepness * gradient, steepness**2 * curvature, (steepness * noise) ** 2 * excess


def without_site(means: Floats, uncertainty: Floats, gradient: Floats, curvature: Floats) -> tuple[Floats, Floats]:
    wider = uncertainty / (1 - np.minimum(curvature * uncertainty, 0.8))
    return means + gradient * wider, wider


@dataclass(frozen=True, eq=False)
class Detection:
    """In standard units, by line.

    `shares` (2, lines, lines) has each cell's chance of having been too low to detect, and of lying where its line is
    switched off. The rest is its chance of having dropped out whatever its value. Both are 0 where a cell was observed
    or never measured. The lines of `side` are those that may be switched off, as `off_rate` of them are.
    `switched` marks those, and each of `groupings` numbers the groups of the other side's lines that they lose whole.
    `replicates` says that those lines are what is measured, and the other side's are samples of them.
    """

    rows: Floats
    columns: Floats
    slope: float
    dropout: float
    side: int
    replicates: bool
    off_rate: float
    groupings: Integers
    shares: Floats
    switched: Booleans

    def intercepts(self, rows: Integers, columns: Integers) -> Floats:
        return np.asarray(self.rows[rows] + self.columns[columns])

    def probabilities(self, rows: Integers, columns: Integers, scores: Floats) -> Floats:
        """Of being detected."""
        return np.asarray((1 - self.dropout) * ndtr(self.intercepts(rows, columns) + self.slope * scores))

    def _off_levels(self, intercepts: Floats) -> Floats:
        middles = -intercepts / max(self.slope, 1e-9)
        return np.asarray((middles if self.slope >= HARD_SLOPE else np.clip(middles, -3, 3)) - _OFF_DEPTH)

    def _parts(
        self, rows: Integers, columns: Integers, means: Floats, uncertainty: Floats, noise: Floats
    ) -> tuple[list[Missed], Floats]:
        """Too low, switched off and neither, with their shares. The fit already knows which cells went undetected:
        that is taken out first, so that it counts once."""
        (low, off), intercepts = self.shares[:, rows, columns].astype(float), self.intercepts(rows, columns)
        gradient, curvature, _ = site_terms(intercepts, self.slope, means, uncertainty, noise)
        means, uncertainty = without_site(means, uncertainty, low * gradient, low * curvature)
        parts = [
            Missed(means, uncertainty + noise, intercepts, self.slope),
            Missed(self._off_levels(intercepts), _OFF_DEVIATION**2 + noise, intercepts, self.slope),
            Missed(means, uncertainty + noise, np.zeros(means.shape), 0.0),
        ]
        return parts, np.array([low, off, np.maximum(1 - low - off, 0)])

    def moments(self, rows: Integers, columns: Integers, *posterior: Floats) -> tuple[Floats, Floats]:
        """The mean and variance of each cell's score, from the posterior's means, uncertainty and noise."""
        parts, shares = self._parts(rows, columns, *posterior)
        means, variances = np.array([(part.mean, part.remaining_variance) for part in parts]).swapaxes(0, 1)
        mean = np.sum(shares * means, axis=0)
        return mean, np.sum(shares * (variances + (means - mean) ** 2), axis=0)

    def quantiles(self, rows: Integers, columns: Integers, levels: tuple[float, ...], *posterior: Floats) -> Floats:
        return quantiles(*self._parts(rows, columns, *posterior), levels)

    def draw(
        self, rows: Integers, columns: Integers, scores: Floats, noise: Floats, random: np.random.Generator
    ) -> Floats:
        """A grid, from a draw of the noiseless scores. A line is switched off, or not, and at one level, as a whole."""
        (low, off), intercepts = self.shares[:, rows[:, None], columns], self.intercepts(rows[:, None], columns)
        by_line = (1, len(columns)) if self.side else (len(rows), 1)
        switched = random.random(by_line) < off
        levels = self._off_levels(intercepts) + _OFF_DEVIATION * random.standard_normal(by_line)
        under = switched | (random.random(scores.shape) * (1 - off) < low)
        return Missed(np.where(switched, levels, scores), noise, intercepts * under, self.slope * under).draw(random)

    def verify(self, height: int, width: int) -> None:
        require(self.rows.shape == (height,) and self.columns.shape == (width,) and self.side in (0, 1))
        require(self.shares.shape == (2, height, width) and self.shares.min() >= 0 and self.shares.max() <= 1)
        require(0 <= self.dropout < 1 and 0 <= self.off_rate < 1)
        lines, samples = (width, height) if self.side else (height, width)
        require(self.switched.shape == (lines,) and self.groupings.shape[1:] == (samples,))
        require(0 <= self.groupings.min() <= self.groupings.max() < samples)

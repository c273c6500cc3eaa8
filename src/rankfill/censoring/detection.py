"""P(observed | y) = (1 − dropout) · Φ(row term + column term + slope · y), and what it says of an undetected cell.

An "analyte" is a row or column of the side that is measured, such as a protein. The other side's are its "samples".
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.special import erfcx, log_ndtr, ndtr, ndtri_exp

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.settings import require
from rankfill.engine import tables

# A known limit is a curve this steep, in standard units.
HARD_SLOPE = 1e9
# A switched-off analyte lies this far below the middle of the curve, with this standard deviation.
_OFF_DEPTH = 0.75
_OFF_DEVIATION = 0.35
_NODES, _NODE_WEIGHTS = np.polynomial.hermite_e.hermegauss(7)
_GRID = np.linspace(0, 1, 161)
_HALVINGS = 32


def hazard(z: Floats) -> Floats:
    """φ(z) / Φ(z), the inverse Mills ratio."""
    return np.asarray(np.sqrt(2 / np.pi) / erfcx(-np.minimum(z, 30) / np.sqrt(2)))


def _narrowing(z: Floats) -> Floats:
    """The share of a standard normal's variance that is lost by keeping it below z."""
    z = np.maximum(z, -1e3)
    ratio = hazard(z)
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
    def probability(self) -> Floats:
        """That y would fall under the curve."""
        return np.asarray(ndtr(self._terms[0]))

    @cached_property
    def mean(self) -> Floats:
        z, covariance = self._terms
        return self.centre - covariance * hazard(z)

    @property
    def remaining_variance(self) -> Floats:
        z, covariance = self._terms
        return np.asarray(np.maximum(self.variance - covariance**2 * _narrowing(z), 1e-6 * self.variance))

    def draw(self, random: np.random.Generator) -> Floats:
        z, covariance = self._terms
        deciding = ndtri_exp(log_ndtr(z) - random.standard_exponential(z.shape))
        conditional_deviation = np.sqrt(self.variance / (1 + self.slope**2 * self.variance))
        return np.asarray(self.centre + covariance * deciding + conditional_deviation * random.standard_normal(z.shape))

    def distribution(self, cells: slice) -> tuple[Floats, Floats]:
        """For some cells: a grid of values, and the probability of lying below each, by summing the density."""
        part = Missed(self.centre[cells], self.variance[cells], self.intercept[cells], self.slope)
        deviation = np.sqrt(part.remaining_variance)
        low, high = part.mean - 7 * deviation, part.mean + 7 * deviation
        if np.max(self.slope) >= HARD_SLOPE:
            high = np.minimum(high, -part.intercept / self.slope)
        grid = low[:, None] + (high - low)[:, None] * _GRID

        middles = (grid[:, 1:] + grid[:, :-1]) / 2
        log_densities = log_ndtr(-part.intercept[:, None] - self.slope * middles)
        log_densities -= (middles - part.centre[:, None]) ** 2 / (2 * part.variance[:, None])
        cumulative = np.cumsum(np.exp(log_densities - log_densities.max(axis=1, keepdims=True)) + 1e-100, axis=1)
        return grid, np.pad(cumulative / cumulative[:, -1:], ((0, 0), (1, 0)))


def _interpolated(grid: Floats, cumulative: Floats, values: Floats) -> Floats:
    """Each cell's distribution function at `values`, which has a column for each cell."""
    cells = np.arange(len(grid))
    places = np.clip((values - grid[:, 0]) / (grid[:, -1] - grid[:, 0] + 1e-300), 0, 1) * (len(_GRID) - 1)
    steps = np.minimum(places.astype(int), len(_GRID) - 2)
    before, after = cumulative[cells, steps], cumulative[cells, steps + 1]
    return np.asarray(before + (places - steps) * (after - before))


def quantiles(parts: list[Missed], shares: Floats, levels: tuple[float, ...]) -> Floats:
    """Of a mixture, by bisection. `shares` has a row for each part."""
    out = np.empty((len(levels), shares.shape[1]))
    for cells in tables.slices(shares.shape[1], len(_GRID)):
        components = [
            (*part.distribution(cells), part_shares)
            for part, part_shares in zip(parts, shares[:, cells], strict=True)
            if part_shares.any()
        ]
        grids = [grid for grid, _, _ in components]
        low = np.tile(np.min([grid[:, 0] for grid in grids], 0), (len(levels), 1))
        high = np.tile(np.max([grid[:, -1] for grid in grids], 0), (len(levels), 1))

        for _ in range(_HALVINGS):
            middle = (low + high) / 2
            probabilities = np.zeros(low.shape)
            for grid, cumulative, part_shares in components:
                probabilities += part_shares * _interpolated(grid, cumulative, middle)
            too_low = probabilities < np.array(levels)[:, None]
            low = np.where(too_low, middle, low)
            high = np.where(too_low, high, middle)
        out[:, cells] = low
    return out


def site_terms(
    intercepts: Floats, slope: Floats | float, means: Floats, uncertainty: Floats, noise: Floats
) -> tuple[Floats, Floats, Floats]:
    """What falling under a curve says of a noiseless value f ~ N(mean, uncertainty).

    Returns the expected slope and curvature of −log P(under | f), and what it adds to the expected squared noise.
    The expectations are by Gauss-Hermite quadrature.
    """
    spread = np.sqrt(1 + slope**2 * noise)
    steepness = slope / spread
    deviations = np.sqrt(uncertainty)

    gradient, curvature, excess = np.zeros((3, *means.shape))
    for node, weight in zip(_NODES, _NODE_WEIGHTS / _NODE_WEIGHTS.sum(), strict=True):
        z = np.maximum(-(intercepts + slope * (means + node * deviations)) / spread, -1e3)
        ratio = hazard(z)
        gradient += weight * ratio
        curvature += weight * np.clip(ratio * (z + ratio), 0, 1)
        excess -= weight * z * ratio
    return steepness * gradient, steepness**2 * curvature, (steepness * noise) ** 2 * excess


def without_site(means: Floats, uncertainty: Floats, gradient: Floats, curvature: Floats) -> tuple[Floats, Floats]:
    """The cavity distribution: a value's mean and variance with its own pseudo-observation taken out."""
    cavity_variances = uncertainty / (1 - np.minimum(curvature * uncertainty, 0.8))
    return means + gradient * cavity_variances, cavity_variances


@dataclass(frozen=True, eq=False)
class Detection:
    """In standard units, by slot. `rows` and `columns` are the curve's terms.

    `shares` (2, row slots, column slots) has each cell's probability of having been too low to detect, and of lying
    where its analyte is switched off. The rest is its probability of having dropped out whatever its value. Both are 0
    where a cell was observed or never measured.

    The analytes are the rows or columns of `side`, and `off_rate` of them are switched off. `switched` marks those, and
    each of `groupings` numbers the groups of samples that they lose whole. `replicates` says that the analytes' levels
    are most of the variance, so that the samples are near replicates of each other.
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
        if self.slope < HARD_SLOPE:
            middles = np.clip(middles, -3, 3)
        return np.asarray(middles - _OFF_DEPTH)

    def _parts(
        self, rows: Integers, columns: Integers, means: Floats, uncertainty: Floats, noise: Floats
    ) -> tuple[list[Missed], Floats]:
        """Too low, switched off and neither, with their shares. The fit already knows which cells went undetected:
        that is taken out first, so that it counts once."""
        low, off = self.shares[:, rows, columns].astype(float)
        intercepts = self.intercepts(rows, columns)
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
        """A grid, from a draw of the noiseless scores.

        An analyte is switched off, or not, and at one level, as a whole.
        """
        low, off = self.shares[:, rows[:, None], columns]
        intercepts = self.intercepts(rows[:, None], columns)

        by_analyte = (1, len(columns)) if self.side else (len(rows), 1)
        switched = random.random(by_analyte) < off
        off_levels = self._off_levels(intercepts) + _OFF_DEVIATION * random.standard_normal(by_analyte)
        under = switched | (random.random(scores.shape) * (1 - off) < low)

        # A cell that dropped out gets a flat curve, which says nothing of its value.
        centres = np.where(switched, off_levels, scores)
        return Missed(centres, noise, intercepts * under, self.slope * under).draw(random)

    def verify(self, height: int, width: int) -> None:
        require(self.rows.shape == (height,) and self.columns.shape == (width,) and self.side in (0, 1))
        require(self.shares.shape == (2, height, width) and self.shares.min() >= 0 and self.shares.max() <= 1)
        require(0 <= self.dropout < 1 and 0 <= self.off_rate < 1)
        analytes, samples = (width, height) if self.side else (height, width)
        require(self.switched.shape == (analytes,) and self.groupings.shape[1:] == (samples,))
        require(0 <= self.groupings.min() <= self.groupings.max() < samples)

"""The noise precision of a cell is its row's ω times its column's τ. Both have gamma priors, learned here."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from rankfill.common.arrays import Array, Floats

# Degrees of freedom on offer. Rows get no heavier tails than the first: that would discount the very rows that show
# the weaker dimensions.
ROW_FREEDOMS = (30.0, 100.0, 300.0, 3000.0)
EQUAL_ROWS = 1e7  # so many that every row's weight is 1
COLUMN_FREEDOMS = (4.0, 10.0, 30.0, 100.0, 1000.0)
SMALLEST_VARIANCE = 1e-11
LEAST_SHARE = 0.3


@dataclass(frozen=True, eq=False)
class Counts:
    """The cells in each line, with their distinct values at hand for the gamma function."""

    each: Floats
    distinct: Array
    repeats: Array

    @classmethod
    def of(cls, counts: Array) -> "Counts":
        return cls(counts.astype(np.float64), *np.unique(counts, return_counts=True))

    def constant(self, freedom: float, variance: float) -> float:
        """The part of `evidence` that does not depend on the residuals."""
        constant = self.repeats @ (gammaln((freedom + self.distinct) / 2) - gammaln(freedom / 2))
        return float(constant - self.repeats @ self.distinct / 2 * np.log(np.pi * freedom * variance))

    def evidence(self, freedom: float, variance: float, squares: Floats) -> float:
        """log ∫ Π N(residual | 0, 1/p) Gamma(p | freedom/2, freedom · variance/2) dp, summed over the lines."""
        return self.constant(freedom, variance) - misfit_cost(self.each, freedom, variance, squares)


def misfit_cost(counts: Floats, freedom: float, variance: float, squares: Floats) -> float:
    return float((freedom + counts) @ np.log1p(squares / (freedom * variance)) / 2)


def _neighbours(freedom: float, offered: tuple[float, ...]) -> tuple[float, ...]:
    place = offered.index(freedom)
    return offered[max(place - 1, 0) : place + 2]


def row_freedoms_near(freedom: float) -> tuple[float, ...]:
    return _neighbours(freedom, ROW_FREEDOMS) if freedom in ROW_FREEDOMS else (freedom,)


def best_column_prior(counts: Counts, freedom: float, variance: float, squares: Floats) -> tuple[float, float]:
    """Degrees of freedom and a typical variance with more evidence than the given ones, or those."""
    candidates = [(freedom, variance)]
    # A few nearly constant columns would otherwise pull the typical variance to nothing, and then be interpolated.
    least = max(SMALLEST_VARIANCE, LEAST_SHARE * float(squares.sum() / counts.each.sum()))
    for each in _neighbours(freedom, COLUMN_FREEDOMS):
        better = variance
        for _ in range(3):  # the fixed point at which the evidence is flat in the variance
            shares = (each + counts.each) / (each + squares / better)
            better = max(least, float(shares @ squares / counts.each.sum()))
        candidates.append((each, better))
    return max(candidates, key=lambda candidate: counts.evidence(candidate[0], candidate[1], squares))

"""The noise precision of a cell is its row's ω times its column's τ. Both have gamma priors, learned here."""

from dataclasses import dataclass

import numpy as np
from scipy.special import gammaln

from rankfill.common.arrays import Array, Floats

# Degrees of freedom on offer. Rows get no heavier tails than the first: that would discount the very rows that show
# the weaker dimensions.
ROW_DEGREES = (30.0, 100.0, 300.0, 3000.0)
EQUAL_ROWS = 1e7  # so many that every row's weight is 1
COLUMN_DEGREES = (4.0, 10.0, 30.0, 100.0, 1000.0)
SMALLEST_VARIANCE = 1e-11
LEAST_SHARE = 0.3


@dataclass(frozen=True, eq=False)
class Counts:
    """The cells in each member, with their distinct values at hand for the gamma function."""

    per_member: Floats
    distinct: Array
    repeats: Array

    @classmethod
    def of(cls, counts: Array) -> "Counts":
        return cls(counts.astype(np.float64), *np.unique(counts, return_counts=True))

    def constant(self, degrees_of_freedom: float, variance: float) -> float:
        """The part of `evidence` that does not depend on the residuals."""
        constant = self.repeats @ (gammaln((degrees_of_freedom + self.distinct) / 2) - gammaln(degrees_of_freedom / 2))
        return float(constant - self.repeats @ self.distinct / 2 * np.log(np.pi * degrees_of_freedom * variance))

    def evidence(self, degrees_of_freedom: float, variance: float, squares: Floats) -> float:
        """log ∫ Π N(residual | 0, 1/p) Gamma(p | ν/2, ν · variance/2) dp, summed over the members.

        ν is the degrees of freedom, and `squares` has each member's summed squared residuals.
        """
        cost = misfit_cost(self.per_member, degrees_of_freedom, variance, squares)
        return self.constant(degrees_of_freedom, variance) - cost


def misfit_cost(counts: Floats, degrees_of_freedom: float, variance: float, squares: Floats) -> float:
    return float((degrees_of_freedom + counts) @ np.log1p(squares / (degrees_of_freedom * variance)) / 2)


def _neighbours(degrees_of_freedom: float, offered: tuple[float, ...]) -> tuple[float, ...]:
    place = offered.index(degrees_of_freedom)
    return offered[max(place - 1, 0) : place + 2]


def row_degrees_near(degrees_of_freedom: float) -> tuple[float, ...]:
    return _neighbours(degrees_of_freedom, ROW_DEGREES) if degrees_of_freedom in ROW_DEGREES else (degrees_of_freedom,)


def best_column_prior(
    counts: Counts, degrees_of_freedom: float, variance: float, squares: Floats
) -> tuple[float, float]:
    """Degrees of freedom and a typical variance with more evidence than the given ones, or those."""
    candidates = [(degrees_of_freedom, variance)]
    # A few nearly constant columns would otherwise pull the typical variance to nothing, and then be interpolated.
    least = max(SMALLEST_VARIANCE, LEAST_SHARE * float(squares.sum() / counts.per_member.sum()))
    for degrees in _neighbours(degrees_of_freedom, COLUMN_DEGREES):
        estimate = variance
        for _ in range(3):  # the fixed point at which the evidence is flat in the variance
            shares = (degrees + counts.per_member) / (degrees + squares / estimate)
            estimate = max(least, float(shares @ squares / counts.per_member.sum()))
        candidates.append((degrees, estimate))
    return max(candidates, key=lambda candidate: counts.evidence(candidate[0], candidate[1], squares))

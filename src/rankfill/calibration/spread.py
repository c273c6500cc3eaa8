"""How large an error to expect in a cell, where there is no posterior to say."""

from dataclasses import dataclass

import numpy as np
from scipy.optimize import nnls

from rankfill.common.arrays import Array, Floats, Integers
from rankfill.common.records import require, stored
from rankfill.methods.bayes.noise import Counts, best_column_prior
from rankfill.model import Model

# A line's share of doubt is k/(k + its cells), for each of these k.
_HALF_KNOWN = np.array([3.0, 12.0, 50.0])
# The shape assumed before any cell is held out, and the number of cells that it counts for.
_PRIOR = np.array([1.0, 1, 0, 0, 0, 0, 0, 1, 0, 0])
_PRIOR_CELLS = 200


def _terms(row_counts: Array, column_counts: Array, strengths: Floats) -> Floats:
    """A row with few cells costs most in the columns that vary most with the row."""
    rows, columns = (_HALF_KNOWN / (_HALF_KNOWN + counts[:, None]) for counts in (row_counts, column_counts))
    return np.column_stack([np.ones(len(rows)), rows, rows * strengths[:, None], columns])


@stored("spread")
@dataclass(frozen=True, eq=False)
class Spread:
    """In standard units, a cell's error variance is its column's factor times a sum of terms that fall with counts.

    `factors` and `strengths`, the variance of the low-rank part down each column, go by line of the estimate.
    `offsets` holds the variances of the row and column offsets, and `unknowns` is the effective rank plus one.
    """

    coefficients: Floats
    factors: Floats
    strengths: Floats
    offsets: Floats
    unknowns: float

    def at(self, model: Model, rows: Integers, columns: Integers) -> tuple[Floats, Floats]:
        """The spreads, and the part of them that a line with fewer cells than unknowns cannot escape."""
        lines, counts = model.columns.at(columns), model.counts(rows, columns)
        shape = _terms(*counts, self.strengths[lines]) @ self.coefficients
        in_rows, in_columns = (np.maximum(1 - each / self.unknowns, 0) for each in counts)
        least = np.maximum(
            in_rows * (self.strengths[lines] + self.offsets[0]), in_columns * (self.strengths.mean() + self.offsets[1])
        )
        return np.sqrt(self.factors[lines] * shape), np.sqrt(least)

    def check(self, model: Model) -> None:
        require(self.coefficients.shape == _PRIOR.shape and self.offsets.shape == (2,) and self.unknowns >= 1)
        require(self.factors.shape == self.strengths.shape == model.column_counts.shape)
        require(min(self.coefficients.min(), self.factors.min(), self.strengths.min(), self.offsets.min()) >= 0)


def _coefficients(terms: Floats, squares: Floats) -> Floats:
    """The Gaussian likelihood's non-negative maximum, by reweighted least squares, pulled towards the prior shape."""
    coefficients = prior = _PRIOR * np.mean(squares / (terms @ _PRIOR))
    trust = len(squares) / (len(squares) + _PRIOR_CELLS)
    for _ in range(3 if len(squares) > _PRIOR_CELLS / 4 else 0):
        expected = terms @ coefficients
        # The cap keeps one wild cell from bending the shape. The quantiles still see it in full.
        fitted = nnls(terms / expected[:, None], np.minimum(squares / expected, 25), maxiter=1000)[0]
        coefficients = trust * fitted + (1 - trust) * prior
    return np.asarray(coefficients)


def fit_spread(
    model: Model, errors: Floats, columns: Integers, row_counts: Array, column_counts: Array
) -> tuple[Spread, Floats]:
    """From held-out errors in standard units: the model, and each of those cells' spread without its own error."""
    left, right = (side.astype(np.float64) for side in (model.estimate.left, model.estimate.right))
    moments = left.T @ left / len(left)
    strengths, powers = np.maximum(np.sum(right @ moments * right, axis=1), 0), moments @ (right.T @ right)
    offsets = np.array([np.var(model.estimate.row_offsets), np.var(model.estimate.column_offsets)], float)
    unknowns = 1 + float(np.trace(powers) ** 2 / max(np.sum(powers * powers.T), 1e-300))
    if not len(errors):
        return Spread(_PRIOR, np.ones(len(right)), strengths, offsets, unknowns), errors
    lines, squares = model.columns.at(columns), errors**2 + 1e-24
    terms = _terms(row_counts, column_counts, strengths[lines])
    counts, factors = np.bincount(lines, minlength=len(right)).astype(float), np.ones(len(right))
    freedom, typical = 10.0, 1.0
    for _ in range(3):
        coefficients = _coefficients(terms, squares / factors[lines])
        shape = terms @ coefficients
        sums = np.bincount(lines, squares / shape, len(right)).astype(float)
        freedom, typical = best_column_prior(Counts.of(counts), freedom, typical, sums)
        factors = (freedom * typical + sums) / (freedom + counts)
    others = (freedom * typical + np.maximum(sums[lines] - squares / shape, 0)) / (freedom + counts[lines] - 1)
    return Spread(coefficients, factors, strengths, offsets, unknowns), np.sqrt(others * shape)

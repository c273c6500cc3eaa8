"""How large an error to expect in a cell, from its posterior if it has one, and from its lines' counts."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from rankfill.common.arrays import Array, Floats, Integers
from rankfill.common.settings import require
from rankfill.methods.bayes.noise import Counts, best_column_prior
from rankfill.methods.scorer import Factored, Posterior, Scorer
from rankfill.validation.holdout import HeldOut

# A line's share of doubt is k/(k + its cells), for each of these k.
_HALF_KNOWN = np.array([3.0, 12.0, 50.0])
# The shape assumed before any cell is held out, without a posterior and with one, and the cells that it counts for.
_BY_COUNTS = np.array([1.0, 1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0])
_BY_POSTERIOR = np.array([0.0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1])
_PRIOR_CELLS = 200
_FEWEST_FOR_POSTERIOR = 100  # one from fewer cells can claim an exact fit, and is then no guide
_WILD = 25  # a squared error counts as no more than this many times its expectation, in the shape


def _terms(counts: tuple[Array, Array], strengths: Floats, variances: Array) -> Floats:
    """A row with few cells costs most in the columns that vary most with the row."""
    rows, columns = (_HALF_KNOWN / (_HALF_KNOWN + each[:, None]) for each in counts)
    return np.column_stack([np.ones(len(rows)), rows, rows * strengths[:, None], columns, *np.nan_to_num(variances)])


@dataclass(frozen=True, eq=False)
class Spread:
    """A cell's error variance, in scores, is its column's factor times a sum of terms: some that fall with its lines'
    counts, and the posterior's uncertainty and noise.

    `factors` and `strengths`, the variance of the low-rank part down each column, go by line. `offsets` holds the
    variances of the row and column offsets, and `unknowns` is the effective rank plus one. `trust` is the share of the
    posterior's uncertainty that held-out cells cannot talk down.
    """

    coefficients: Floats
    factors: Floats
    strengths: Floats
    offsets: Floats
    unknowns: float
    trust: float

    @property
    def uses_posterior(self) -> bool:
        return bool(self.coefficients[-2:].any())

    def at(
        self, scorer: Scorer, rows: Integers, columns: Integers, counts: tuple[Array, Array]
    ) -> tuple[Floats, Floats]:
        """The spreads, and the part of them that a line with few cells cannot escape."""
        variances: Array = np.zeros((2, len(rows)))
        if self.uses_posterior and isinstance(scorer, Posterior):
            variances = np.array(scorer.variances(rows, columns))
        shape = _terms(counts, self.strengths[columns], variances) @ self.coefficients
        in_rows, in_columns = (np.maximum(1 - each / self.unknowns, 0) for each in counts)
        if self.uses_posterior:
            least = variances[0] * np.maximum(self.trust, np.maximum(in_rows, in_columns))
        else:
            least = in_rows * (self.strengths[columns] + self.offsets[0])
            least = np.maximum(least, in_columns * (self.strengths.mean() + self.offsets[1]))
        return np.sqrt(self.factors[columns] * shape), np.sqrt(least)

    def for_columns(self, width: int) -> Self:
        return replace(self, factors=np.full(width, self.factors[-1]), strengths=np.full(width, self.strengths.mean()))

    def verify(self, width: int) -> None:
        require(self.coefficients.shape == _BY_COUNTS.shape and self.offsets.shape == (2,) and self.unknowns >= 1)
        require(self.factors.shape == self.strengths.shape == (width,) and self.trust >= 0)
        require(min(self.coefficients.min(), self.factors.min(), self.strengths.min(), self.offsets.min()) >= 0)


def _coefficients(terms: Floats, squares: Floats, weights: Floats, shape: Floats) -> Floats:
    """The Gaussian likelihood's non-negative maximum, by reweighted least squares, pulled towards the prior shape."""
    ratios = squares / (terms @ shape)
    coefficients = prior = shape * np.average(np.minimum(ratios, _WILD * np.quantile(ratios, 0.9)), weights=weights)
    trust, roots = weights.sum() / (weights.sum() + _PRIOR_CELLS), np.sqrt(weights)
    for _ in range(4 if weights.sum() > _PRIOR_CELLS / 4 else 0):
        expected = terms @ coefficients
        scaled = terms * (roots / expected)[:, None]
        sizes = np.linalg.norm(scaled, axis=0) + 1e-300
        fitted = (
            scipy.optimize.nnls(scaled / sizes, roots * np.minimum(squares / expected, _WILD), maxiter=1000)[0] / sizes
        )
        coefficients = trust * fitted + (1 - trust) * prior
    return np.asarray(coefficients)


def first_spread(scorer: Scorer, posterior: bool) -> Spread:
    """Before any cell is held out."""
    width = len(scorer.transform.scales)
    if posterior or not isinstance(scorer, Factored):
        return Spread(_BY_POSTERIOR if posterior else _BY_COUNTS, np.ones(width), np.zeros(width), np.ones(2), 1.0, 1.0)
    left, right, *offsets = (each.astype(np.float64) for each in scorer.factors())
    moments = left.T @ left / len(left)
    strengths, powers = np.maximum(np.sum(right @ moments * right, axis=1), 0), moments @ (right.T @ right)
    unknowns = 1 + float(np.trace(powers) ** 2 / max(np.sum(powers * powers.T), 1e-300))
    return Spread(_BY_COUNTS, np.ones(width), strengths, np.array(list(map(np.var, offsets))), unknowns, 1.0)


def fit_spread(scorer: Scorer, held: HeldOut, counted: Array) -> tuple[Spread, Floats]:
    """From the `counted` held-out cells: the model, and each of those cells' spread without its own error."""
    forecasts, lines = held.forecasts[:, counted], held.columns[counted]
    spread = first_spread(scorer, len(lines) >= _FEWEST_FOR_POSTERIOR and bool(np.isfinite(forecasts).all()))
    if not len(lines):
        return spread, np.zeros(0)
    squares, width = (held.values[counted] - forecasts[0]) ** 2 + 1e-24, len(spread.factors)
    variances = forecasts[1:] * spread.uses_posterior + 1e-30
    terms = _terms(
        (held.counts[0][counted], held.counts[1][counted]), spread.strengths[lines], variances * spread.uses_posterior
    )
    # Scattered cells beside look-alikes count for little. Among scattered cells alone, all count alike.
    weights = held.weights[counted] if held.weights.max() <= 1 else np.ones(len(lines))
    weights = weights / weights.max()
    factors, degrees_of_freedom, typical = np.ones(width), 10.0, 1.0
    for _ in range(3):
        coefficients = _coefficients(terms, squares / factors[lines], weights, spread.coefficients)
        shape = terms @ coefficients
        # In a thin row the error is doubt about the row, and says little of the column's noise. A posterior knows that.
        telling = 1.0 if spread.uses_posterior else np.minimum(np.quantile(shape, 0.25) / shape, 1) ** 2
        ratios = telling * np.minimum(squares / shape, _WILD * factors[lines])
        counts, sums = (
            np.bincount(lines, each, width).astype(float) for each in (telling * np.ones(len(lines)), ratios)
        )
        degrees_of_freedom, typical = best_column_prior(Counts.of(counts), degrees_of_freedom, typical, sums)
        factors = (degrees_of_freedom * typical + sums) / (degrees_of_freedom + counts)
    others = (degrees_of_freedom * typical + np.maximum(sums[lines] - ratios, 0)) / (
        degrees_of_freedom + counts[lines] - telling
    )
    trust = min(1.0, 0.25 * float(np.median(others * shape / variances.sum(axis=0)))) if spread.uses_posterior else 1.0
    return replace(spread, coefficients=coefficients, factors=factors, trust=trust), np.sqrt(others * shape)

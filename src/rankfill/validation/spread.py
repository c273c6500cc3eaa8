"""How large an error to expect in a cell: from its posterior if it has one, and from its row's and column's counts."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import scipy

from rankfill.common.arrays import Array, Floats, Integers
from rankfill.common.settings import require
from rankfill.methods.bayes.noise import Counts, best_column_prior
from rankfill.methods.scorer import Factored, Posterior, Scorer
from rankfill.validation.holdout import HeldOut

# The share of a row or column that is still uncertain is k/(k + its cells), for each of these k.
_HALF_KNOWN = np.array([3.0, 12.0, 50.0])
# The coefficients of `_terms` that are assumed before any cell is held out, without a posterior and with one.
_BY_COUNTS = np.array([1.0, 1, 0, 0, 0, 0, 0, 1, 0, 0, 0, 0])
_BY_POSTERIOR = np.array([0.0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1, 1])
_PRIOR_CELLS = 200  # that those count for
_FEWEST_FOR_POSTERIOR = 100  # one from fewer cells can claim an exact fit, and is then no guide
_FEWEST_IN_TIME = 20  # there nothing else knows how deep in a gap a cell lies
_OUTLIER_RATIO = 25  # a squared error counts as no more than this many times its expectation


def _terms(counts: tuple[Array, Array], strengths: Floats, variances: Array) -> Floats:
    """(cells, 12): a constant; three terms each for the row, the row by `strengths` and the column; the `variances`."""
    by_row, by_column = (_HALF_KNOWN / (_HALF_KNOWN + side_counts[:, None]) for side_counts in counts)
    # A row with few cells costs most in the columns that vary most with the row.
    by_strength = by_row * strengths[:, None]
    return np.column_stack([np.ones(len(by_row)), by_row, by_strength, by_column, *np.nan_to_num(variances)])


@dataclass(frozen=True, eq=False)
class Spread:
    """A cell's error variance, in scores, is its column's factor times a sum of terms with these `coefficients`.

    Some terms fall with the counts of cells in its row and column. The last two are the posterior's uncertainty and
    noise.

    `factors` and `strengths`, the variance of the low-rank part down each column, go by column slot. `offsets` holds
    the variances of the row and column offsets, and `unknowns` is the effective rank plus one. `trust` is the share of
    the posterior's uncertainty that stands, however small the held-out errors are.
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
        """The errors' standard deviations, and the least ones, which a row or column with few cells cannot escape."""
        variances: Array = np.zeros((2, len(rows)))
        if self.uses_posterior and isinstance(scorer, Posterior):
            variances = np.array(scorer.variances(rows, columns))
        base_variances = _terms(counts, self.strengths[columns], variances) @ self.coefficients

        # The share of a row's or column's unknowns that its cells are too few to determine.
        free_in_row, free_in_column = (np.maximum(1 - side_counts / self.unknowns, 0) for side_counts in counts)
        if scorer.couples_rows:  # the periods around an empty row say much of it
            free_in_row = np.zeros(len(rows))
        if self.uses_posterior:
            least_variances = variances[0] * np.maximum(self.trust, np.maximum(free_in_row, free_in_column))
        else:
            from_row = free_in_row * (self.strengths[columns] + self.offsets[0])
            from_column = free_in_column * (self.strengths.mean() + self.offsets[1])
            least_variances = np.maximum(from_row, from_column)
        return np.sqrt(self.factors[columns] * base_variances), np.sqrt(least_variances)

    def for_columns(self, width: int) -> Self:
        return replace(self, factors=np.full(width, self.factors[-1]), strengths=np.full(width, self.strengths.mean()))

    def verify(self, width: int) -> None:
        require(self.coefficients.shape == _BY_COUNTS.shape and self.offsets.shape == (2,) and self.unknowns >= 1)
        require(self.factors.shape == self.strengths.shape == (width,) and self.trust >= 0)
        require(min(self.coefficients.min(), self.factors.min(), self.strengths.min(), self.offsets.min()) >= 0)


def prior_spread(scorer: Scorer, uses_posterior: bool) -> Spread:
    """Before any cell is held out."""
    width = len(scorer.transform.scales)
    if uses_posterior or not isinstance(scorer, Factored):
        coefficients = _BY_POSTERIOR if uses_posterior else _BY_COUNTS
        return Spread(coefficients, np.ones(width), np.zeros(width), np.ones(2), unknowns=1.0, trust=1.0)

    left, right, *offsets = (part.astype(np.float64) for part in scorer.factors())
    row_moments = left.T @ left / len(left)
    strengths = np.maximum(np.sum(right @ row_moments * right, axis=1), 0)
    offset_variances = np.array([np.var(side_offsets) for side_offsets in offsets])

    # The eigenvalues λ of this product go as the squared singular values. The effective rank is (Σ λ)² / Σ λ².
    product = row_moments @ (right.T @ right)
    effective_rank = float(np.trace(product) ** 2 / max(np.sum(product * product.T), 1e-300))
    return Spread(_BY_COUNTS, np.ones(width), strengths, offset_variances, unknowns=1 + effective_rank, trust=1.0)


def fit_spread(scorer: Scorer, held: HeldOut, counted: Array) -> tuple[Spread, Floats]:
    """From the `counted` held-out cells: the model, and each of those cells' spread without its own error."""
    forecasts = held.forecasts[:, counted]
    columns = held.columns[counted]
    is_guide = len(columns) >= (_FEWEST_IN_TIME if scorer.couples_rows else _FEWEST_FOR_POSTERIOR)
    has_posterior = is_guide and bool(np.isfinite(forecasts).all())
    prior = prior_spread(scorer, has_posterior)
    if not len(columns):
        return prior, np.zeros(0)

    squares = (held.values[counted] - forecasts[0]) ** 2 + 1e-24
    variances = forecasts[1:] + 1e-30 if has_posterior else np.zeros((2, len(columns)))
    counts = held.counts[0][counted], held.counts[1][counted]
    terms = _terms(counts, prior.strengths[columns], variances)
    weights = held.mild_weights[counted]

    spread, error_variances = _fit_variances(
        prior, terms, squares, weights * weights.sum() / (weights @ weights), columns
    )
    if has_posterior:
        median_ratio = float(np.median(error_variances / variances.sum(axis=0)))
        spread = replace(spread, trust=min(1.0, 0.25 * median_ratio))
    return spread, np.sqrt(error_variances)


def _fit_variances(
    prior: Spread, terms: Floats, squares: Floats, weights: Floats, columns: Integers
) -> tuple[Spread, Floats]:
    """The coefficients and the columns' factors, in turn; and each cell's variance, with itself left out of its factor.

    The factors are shrunk towards a typical one, under an inverse chi-squared prior that is fitted too.
    """
    width = len(prior.factors)
    factors = np.ones(width)
    degrees_of_freedom = 10.0
    typical = 1.0
    # Within a column, the weights are scaled to add up to its effective sample size.
    totals, total_squares = np.bincount(columns, weights), np.bincount(columns, weights**2)
    effective = weights * totals[columns] / total_squares[columns]
    for _ in range(3):
        coefficients = _fit_coefficients(terms, squares / factors[columns], weights, prior.coefficients)
        base_variances = terms @ coefficients

        # In a thin row the error is uncertainty about the row, and says little of the column's noise. A posterior
        # allows for that already.
        relevance = effective
        if not prior.uses_posterior:
            relevance = effective * np.minimum(np.quantile(base_variances, 0.25) / base_variances, 1) ** 2
        ratios = relevance * np.minimum(squares / base_variances, _OUTLIER_RATIO * factors[columns])
        counts = np.bincount(columns, relevance, width).astype(float)
        sums = np.bincount(columns, ratios, width).astype(float)
        degrees_of_freedom, typical = best_column_prior(Counts.of(counts), degrees_of_freedom, typical, sums)
        factors = (degrees_of_freedom * typical + sums) / (degrees_of_freedom + counts)

    other_sums = degrees_of_freedom * typical + np.maximum(sums[columns] - ratios, 0)
    other_counts = degrees_of_freedom + counts[columns] - relevance
    return replace(prior, coefficients=coefficients, factors=factors), other_sums / other_counts * base_variances


def _fit_coefficients(terms: Floats, squares: Floats, weights: Floats, assumed: Floats) -> Floats:
    """The Gaussian likelihood's non-negative maximum, by reweighted least squares.

    It is shrunk towards the `assumed` coefficients, once those are scaled to the squared errors.
    """
    ratios = squares / (terms @ assumed)
    capped_ratios = np.minimum(ratios, _OUTLIER_RATIO * np.quantile(ratios, 0.9))
    prior = assumed * np.average(capped_ratios, weights=weights)
    if not weights.sum() > _PRIOR_CELLS / 4:
        return np.asarray(prior)

    data_share = weights.sum() / (weights.sum() + _PRIOR_CELLS)
    root_weights = np.sqrt(weights)
    coefficients = prior
    for _ in range(4):
        expected = terms @ coefficients
        design = terms * (root_weights / expected)[:, None]
        targets = root_weights * np.minimum(squares / expected, _OUTLIER_RATIO)
        norms = np.linalg.norm(design, axis=0) + 1e-300
        fitted = scipy.optimize.nnls(design / norms, targets, maxiter=1000)[0] / norms
        coefficients = data_share * fitted + (1 - data_share) * prior
    return np.asarray(coefficients)

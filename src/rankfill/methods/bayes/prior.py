"""One side's prior: a member's factors and offset are N(Bᵀf, Σ), with B and Σ learned from the evidence.

The features f come in groups. Each row of B in group g is N(0, Ω_g), so a group that says nothing is shrunk away,
and a group that speaks of some dimensions only is shrunk in the others.
"""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np
import scipy.linalg

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.engine import tables, threads
from rankfill.methods.bayes.overlap import trust

_SMALLEST_VARIANCE = 1e-14


def _weighted(mechanism: Floats, features: Floats, low: Floats, high: Floats) -> tuple[Floats, Floats]:
    """The raw features side by side, and how much each counts in each member."""
    clipped = np.clip(mechanism, low, high)
    # A factor's length grows with the member's count of cells. Its direction says what kind of cells they are.
    lengths = np.linalg.norm(clipped, axis=1, keepdims=True)
    raw = np.hstack([clipped, clipped / np.maximum(lengths, 1e-6), features], dtype=np.float64)
    weights = np.ones(raw.shape)
    weights[:, : 2 * mechanism.shape[1]] = trust(mechanism, low, high)[:, None]
    return raw, weights


@dataclass(frozen=True, eq=False)
class Design:
    """Turns the mechanism's factors and the user's features into f: a constant, then groups of unit variance.

    The mechanism's factors count only from `low` to `high`, where their effect is identified. A member outside that
    range is given the average prior and not an extrapolated one. A member with no cell has no mask to go by, and takes
    `empty` for that part of f. `order` lists the raw features that are kept, and `edges` has each group's range in f.
    """

    low: Floats
    high: Floats
    centres: Floats
    scales: Floats
    order: Integers
    edges: tuple[int, ...]
    empty: Floats

    @classmethod
    def learn(cls, mechanism: Floats, ends: tuple[Floats, Floats], features: Floats, groups: Integers) -> Self:
        """From the members that have cells."""
        groups = np.r_[np.repeat([-2, -1], mechanism.shape[1]), groups]

        def power_sums(rows: slice) -> Floats:
            raw, weights = _weighted(mechanism[rows], features[rows], *ends)
            return np.stack([weights.sum(axis=0), np.sum(weights * raw, axis=0), np.sum(weights * raw**2, axis=0)])

        block_sums = threads.each(power_sums, tables.slices(len(mechanism), len(groups)))
        totals, *sums = np.sum(block_sums, axis=0)
        centres, mean_squares = sums / np.maximum(totals, 1e-300)
        variances = mean_squares - centres**2

        by_group = [np.flatnonzero(groups == group) for group in np.unique(groups)]
        varying = [places for places in by_group if variances[places].sum() > 1e-8 * mean_squares[places].sum()]
        order = np.concatenate([np.zeros(0, np.intp), *varying])
        scales = np.concatenate([[], *(np.full(len(places), variances[places].sum() ** -0.5) for places in varying)])
        edges = np.cumsum([1, *map(len, varying)]).tolist()
        empty = np.zeros(np.sum(order < 2 * mechanism.shape[1]))
        return cls(*ends, centres[order], scales, order, tuple(edges), empty)

    def apply(self, mechanism: Floats, features: Floats, occupied: Booleans) -> Floats:
        out = np.empty((len(mechanism), 1 + len(self.order)))

        def block(rows: slice) -> None:
            raw, weights = (
                part.take(self.order, axis=1)
                for part in _weighted(mechanism[rows], features[rows], self.low, self.high)
            )
            out[rows, 0] = 1
            out[rows, 1:] = weights * (raw - self.centres) * self.scales

        threads.each(block, tables.slices(*out.shape))
        out[~occupied, 1 : 1 + len(self.empty)] = self.empty
        return out


@dataclass(frozen=True, eq=False)
class Prior:
    coefficients: Floats  # B; its first row, for the constant, is zero but for the offset
    covariance: Floats  # Σ
    spreads: Floats  # Ω for each group

    @classmethod
    def first(cls, edges: tuple[int, ...], variances: Floats) -> Self:
        covariance = np.diag(variances)
        spreads = np.tile(covariance, (len(edges) - 1, 1, 1))
        return cls(np.zeros((edges[-1], len(variances))), covariance, spreads)

    @property
    def precision(self) -> Floats:
        return np.linalg.inv(self.covariance)

    def mapped(self, matrix: Floats) -> Self:
        """The prior of a · matrix."""
        covariance = matrix.T @ self.covariance @ matrix
        spreads = matrix.T @ self.spreads @ matrix
        return replace(self, coefficients=self.coefficients @ matrix, covariance=covariance, spreads=spreads)


@dataclass(frozen=True, eq=False)
class Gram:
    """Σ ω ffᵀ over the members, with the eigenvalues and eigenvectors of each group's block."""

    matrix: Floats
    edges: tuple[int, ...]

    @cached_property
    def spectra(self) -> list[tuple[Floats, Floats]]:
        blocks = (np.linalg.eigh(self.matrix[first:last, first:last]) for first, last in pairwise(self.edges))
        return [(np.maximum(values, 0), vectors) for values, vectors in blocks]


def update_prior(
    prior: Prior,
    features: Gram,
    cross: Floats,
    second_moments: Floats,
    log_determinant: float,
    count: int,
    rounding: float,
    learn: bool,
) -> tuple[Prior, float]:
    """Improve B and, if `learn`, Ω and Σ. Returns the new prior and this side's share of the evidence bound.

    Over the `count` members, `cross` is Σ ω f aᵀ, `second_moments` is Σ E[ω aaᵀ], and `log_determinant` is the sum of
    their covariances'. `rounding` is the relative error of the arithmetic behind them.
    """
    size = len(second_moments)
    coefficients, spreads, uncertainty, divergence = _update_coefficients(prior, features, cross, learn)

    explained = coefficients.T @ cross
    scatter = second_moments - explained - explained.T + coefficients.T @ features.matrix @ coefficients + uncertainty
    covariance = prior.covariance
    if learn:
        values, vectors = np.linalg.eigh(scatter / count)
        floor = max(_SMALLEST_VARIANCE, 30 * rounding * second_moments.diagonal().max() / count)
        covariance = (vectors * np.maximum(values, floor)) @ vectors.T

    divergence += np.trace(np.linalg.solve(covariance, scatter)) + count * (np.linalg.slogdet(covariance)[1] - size)
    return Prior(coefficients, covariance, spreads), float(log_determinant - divergence) / 2


def _update_coefficients(
    prior: Prior, features: Gram, cross: Floats, learn: bool
) -> tuple[Floats, Floats, Floats, float]:
    """One pass over the groups. Returns B, Ω, the scatter that B's uncertainty adds, and twice B's KL divergence."""
    size = len(prior.covariance)
    gram = features.matrix
    precision = prior.precision
    coefficients, spreads = prior.coefficients.copy(), prior.spreads.copy()
    coefficients[0, -1] += (cross[0] - gram[0] @ coefficients) @ precision[-1] / (gram[0, 0] * precision[-1, -1])

    uncertainty = np.zeros((size, size))
    divergence = 0.0
    for group, (first, last) in enumerate(pairwise(features.edges)):
        rows = slice(first, last)
        # In the eigenvectors of the features' Gram matrix and of Ω against Σ, every coefficient stands alone.
        strengths, feature_basis = features.spectra[group]
        ratios, basis = scipy.linalg.eigh(spreads[group], prior.covariance, check_finite=False)
        inverse_basis = basis.T @ prior.covariance

        target = cross[rows] - gram[rows] @ coefficients + gram[rows, rows] @ coefficients[rows]
        variances = 1 / (strengths[:, None] + 1 / np.maximum(ratios, _SMALLEST_VARIANCE))
        rotated_means = feature_basis.T @ target @ basis * variances
        coefficients[rows] = feature_basis @ rotated_means @ inverse_basis
        uncertainty += (inverse_basis.T * (strengths @ variances)) @ inverse_basis

        scatter = rotated_means.T @ rotated_means + np.diag(variances.sum(axis=0))
        if learn:
            # Few features cannot fix a whole covariance: pull Ω towards a multiple of Σ.
            spread = (scatter + np.trace(scatter) / (last - first) * np.eye(size)) / (last - first + size)
            spreads[group] = inverse_basis.T @ spread @ inverse_basis
        else:
            spread = np.diag(np.maximum(ratios, _SMALLEST_VARIANCE))
        divergence += np.trace(np.linalg.solve(spread, scatter)) - variances.size - np.log(variances).sum()
        divergence += (last - first) * np.linalg.slogdet(spread)[1]
    return coefficients, spreads, uncertainty, divergence

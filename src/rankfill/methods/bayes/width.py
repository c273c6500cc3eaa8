"""Choosing the factor width: starting dimensions, and dropping those that have collapsed."""

from dataclasses import replace

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.engine import tables, threads
from rankfill.engine.kernels import gaussian
from rankfill.methods.bayes import noise, posterior
from rankfill.methods.bayes.posterior import Side
from rankfill.methods.bayes.prior import Prior
from rankfill.methods.bayes.sweep import Inputs, State

# The start, as shares of the standardised values' variance.
FIRST_NOISE = 0.4
FIRST_SIGNAL = 0.5
FIRST_OFFSETS = 0.2
MASK_START = 0.85  # the correlation of the first factors with the first features
DEAD = 1e-4  # a dimension that explains less than this share of the noise has collapsed
_NEGLIGIBLE = 1e-9


def widened(data: Inputs, state: State | None, rank: int, seed: int) -> State:
    """A fresh start at this width, with the dimensions that `state` has learned beside new random ones."""
    width = data.cells.shape[1]
    variance = state.variance if state else FIRST_NOISE
    spread = np.sqrt(FIRST_SIGNAL / FIRST_NOISE * variance / rank)

    means = np.random.default_rng([seed, rank]).normal(size=(width, rank + 1))
    if not state:
        # Columns chosen by the same rows tend to have like values, so the start leans on the first features.
        hints = data.features(1)[:, 1 : min([rank + 1, *data.designs[1].edges[1:2]])]
        leaning = means[:, : hints.shape[1]]
        leaning[:] = MASK_START * hints / (hints.std(axis=0) + 1e-9) + np.sqrt(1 - MASK_START**2) * leaning
    means *= np.r_[np.full(rank, np.sqrt(spread)), 0]

    priors = [Prior.first(design.edges, np.r_[np.full(rank, spread), FIRST_OFFSETS]) for design in data.designs]
    precisions = np.full(width, 1 / variance)
    if state:
        old = np.r_[: state.rank, rank]  # the places of the learned factors, and of the offset
        means[:, old] = state.columns.means[:, posterior.unknowns(state.rank)]
        precisions = state.columns.precisions
        for prior, learned in zip(priors, (state.row_prior, state.column_prior), strict=True):
            prior.coefficients[:, old] = learned.coefficients
            prior.covariance[np.ix_(old, old)] = learned.covariance
            prior.spreads[:, old[:, None], old] = learned.spreads

    columns = posterior.side_of(means, None, precisions, data.dtype)
    degrees = data.first_row_degrees, noise.COLUMN_DEGREES[1]
    return State(columns, priors[0], priors[1], np.zeros((rank, rank)), *degrees, variance)


def signals(state: State) -> tuple[Floats, Floats, Floats]:
    """The variance that each principal dimension of the fit explains, and the maps of both sides into them."""
    rank = state.rank
    column_factors = state.columns.means[:, :rank]
    column_square = tables.gram(column_factors, column_factors) / len(column_factors)
    row_root = _cholesky_root(state.row_square, state.row_prior)
    column_root = _cholesky_root(column_square, state.column_prior)

    row_rotation, values, column_rotation = np.linalg.svd(row_root.T @ column_root)
    row_map = column_root @ column_rotation.T / np.sqrt(values)
    column_map = row_root @ row_rotation / np.sqrt(values)
    return values**2, row_map, column_map


def _cholesky_root(square: Floats, prior: Prior) -> Floats:
    """A trace of the prior keeps the root invertible where the means have vanished."""
    rank = len(square)
    return np.asarray(np.linalg.cholesky(square + 1e-5 * (prior.covariance[:rank, :rank] + np.diag(square.diagonal()))))


def dimensions_in_use(data: Inputs, state: State) -> int:
    """A dimension is in use while it explains a visible share of the noise; with more cells, less is visible."""
    share = min(DEAD, 100 * DEAD * sum(data.cells.shape) / data.cells.size)
    return int(np.sum(signals(state)[0] > max(share / state.columns.precisions.mean(), _NEGLIGIBLE)))


def most_gain(state: State, added: int) -> float:
    """The log-likelihood a cell that more dimensions would bring, were each as strong as the weakest so far."""
    return float(added * signals(state)[0][-1] * state.columns.precisions.mean() / 2)


def narrowed(state: State, rank: int) -> State:
    """The state in its `rank` strongest principal dimensions."""
    _, row_map, column_map = signals(state)

    def beside_identity(matrix: Floats, extra: int) -> Floats:
        extended = np.zeros((state.rank + extra, rank + extra))
        extended[: state.rank, :rank] = matrix[:, :rank]
        extended[state.rank :, rank:] = np.eye(extra)
        return extended

    old = state.columns
    old_size = state.rank + 2
    dtype = old.means.dtype
    high, low = gaussian.triangle(rank + 2)
    z_map = beside_identity(column_map, 2).astype(dtype)
    moments = tables.zeros(len(old.means), len(high), dtype)

    def block(slots: slice) -> None:
        square = z_map.T @ old.moments[slots].take(gaussian.places(old_size), axis=1) @ z_map
        moments[slots, : len(high)] = square.reshape(len(square), -1).take(high * (rank + 2) + low, axis=1)

    threads.each(block, tables.slices(*old.moments.shape))
    means = tables.padded(tables.times(old.means[:, :old_size], z_map), dtype)
    return replace(
        state,
        columns=Side(means, moments, old.precisions),
        row_prior=state.row_prior.mapped(beside_identity(row_map, 1)),
        column_prior=state.column_prior.mapped(beside_identity(column_map, 1)),
        row_square=row_map[:, :rank].T @ state.row_square @ row_map[:, :rank],
    )

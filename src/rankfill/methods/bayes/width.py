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
MASK_START = 0.85
DEAD = 1e-4
_NEGLIGIBLE = 1e-9


def widened(data: Inputs, state: State | None, rank: int, seed: int) -> State:
    """A fresh start at this width, with the dimensions that `state` has learned beside new random ones."""
    width = data.cells.shape[1]
    kept = state.rank if state else 0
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
        old = np.r_[:kept, rank]
        means[:, old] = state.columns.means[:, posterior.unknowns(kept)]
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
    roots = []
    columns = tables.gram(means := state.columns.means[:, :rank], means) / len(means)
    for square, prior in ((state.row_square, state.row_prior), (columns, state.column_prior)):
        # A trace of the prior keeps the maps invertible where the means have vanished.
        roots.append(np.linalg.cholesky(square + 1e-5 * (prior.covariance[:rank, :rank] + np.diag(square.diagonal()))))
    turn_rows, values, turn_columns = np.linalg.svd(roots[0].T @ roots[1])
    return values**2, roots[1] @ turn_columns.T / np.sqrt(values), roots[0] @ turn_rows / np.sqrt(values)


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
        whole = np.zeros((state.rank + extra, rank + extra))
        whole[: state.rank, :rank], whole[state.rank :, rank:] = matrix[:, :rank], np.eye(extra)
        return whole

    old, size = state.columns, state.rank + 2
    dtype, (high, low) = old.means.dtype, gaussian.triangle(rank + 2)
    whole, moments = beside_identity(column_map, 2).astype(dtype), tables.zeros(len(old.means), len(high), dtype)

    def block(lines: slice) -> None:
        square = whole.T @ old.moments[lines].take(gaussian.places(size), axis=1) @ whole
        moments[lines, : len(high)] = square.reshape(len(square), -1).take(high * (rank + 2) + low, axis=1)

    threads.each(block, tables.slices(*old.moments.shape))
    return replace(
        state,
        columns=Side(tables.padded(tables.times(old.means[:, :size], whole), dtype), moments, old.precisions),
        row_prior=state.row_prior.mapped(beside_identity(row_map, 1)),
        column_prior=state.column_prior.mapped(beside_identity(column_map, 1)),
        row_square=row_map[:, :rank].T @ state.row_square @ row_map[:, :rank],
    )

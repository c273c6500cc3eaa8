"""One sweep of variational EM: the rows, their prior, the columns, their prior, and the noise."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.engine import tables
from rankfill.engine.cells import Cells, Rows, Total, Updated
from rankfill.methods.bayes import noise, posterior
from rankfill.methods.bayes.noise import Counts
from rankfill.methods.bayes.posterior import MISFIT, RESIDUALS, WEIGHT, Side
from rankfill.methods.bayes.prior import Design, Prior, update_prior


@dataclass(frozen=True, eq=False)
class Inputs:
    """Scores in one precision and, for rows and then columns, their counts, designs and features f.

    `lines` holds f in full, for the slots and then the extra ids.
    """

    cells: Cells
    counts: tuple[Counts, Counts]
    designs: tuple[Design, Design]
    lines: tuple[Floats, Floats]
    dtype: type[np.floating[Any]]

    @cached_property
    def features(self) -> list[Floats]:
        return [side[:count].astype(self.dtype) for side, count in zip(self.lines, self.cells.shape, strict=True)]


@dataclass(frozen=True, eq=False)
class State:
    """All that the next sweep needs, and the rows' means from the last one."""

    columns: Side
    row_prior: Prior
    column_prior: Prior
    row_means: Floats
    row_freedom: float
    column_freedom: float
    variance: float
    bound: float = -np.inf

    @property
    def dtype(self) -> type[np.floating[Any]]:
        return self.columns.means.dtype.type

    @property
    def rank(self) -> int:
        return len(self.row_prior.covariance) - 1


def prior_arguments(prior: Prior, features: Floats) -> tuple[Floats, Floats]:
    """The packed precision and each line's prior mean, as the kernel takes them."""
    precision = prior.precision[posterior.triangle(len(prior.covariance))]
    return precision.astype(features.dtype), tables.times(features, prior.coefficients)


def row_arguments(data: Inputs, state: State) -> tuple[tuple[Any, ...], Floats, Floats]:
    """The arguments of `update_rows` after the shard, and the means and facts that it will write."""
    height = data.cells.shape[0]
    means, facts = tables.zeros(height, state.rank + 2, data.dtype), np.zeros((height, 3), data.dtype)
    precision, prior_means = prior_arguments(state.row_prior, data.features[0])
    shared = state.columns, Rows(data.counts[0].each), state.row_freedom, precision
    return (*shared, Rows(prior_means), Updated(means), Updated(facts)), means, facts


def sweep(data: Inputs, state: State, learn_priors: bool = True) -> State:
    """Each step maximises the evidence bound in its own block, so the bound does not fall."""
    rank, width = state.rank, data.cells.shape[1]
    own, own_places = posterior.unknowns(rank), posterior.unknown_places(rank)

    def improved(
        side: int, prior: Prior, weights: Floats | None, means: Floats, summary: Floats
    ) -> tuple[Prior, float]:
        if not np.isfinite(summary).all():
            raise FloatingPointError("a posterior's precision was not positive definite")
        edges, features = data.designs[side].edges, data.features[side]
        return update_prior(prior, edges, features, weights, means, summary[own_places], summary[-1], learn_priors)

    arguments, row_means, facts = row_arguments(data, state)
    sums = posterior.new_sums(width, rank, data.dtype)
    summary = np.sum(data.cells.run(posterior.sweep_shard, *arguments, *map(Total, sums)), axis=0)
    row_means, misfits = row_means.take(own, axis=1), facts[:, MISFIT].astype(np.float64)
    row_prior, bound = improved(0, state.row_prior, facts[:, WEIGHT], row_means, summary)
    # The rows' weights are paid for here; the residuals and the constant come in with the columns.
    bound += data.counts[0].evidence(state.row_freedom, 1.0, misfits) + float(facts[:, WEIGHT] @ misfits) / 2
    bound += data.counts[0].each.sum() / 2 * np.log(2 * np.pi)

    counts, precisions = data.counts[1], state.columns.precisions
    means, facts = tables.zeros(width, rank + 2, data.dtype), np.empty((width, 3), data.dtype)
    prior = prior_arguments(state.column_prior, data.features[1])
    summary = posterior.solve(sums, precisions, counts.each, 0.0, *prior, means, facts)
    column_prior, column_bound = improved(1, state.column_prior, None, means.take(own, axis=1), summary)
    squares = facts[:, RESIDUALS] + noise.SMALLEST_VARIANCE * counts.each
    freedom, variance = noise.best_column_prior(counts, state.column_freedom, state.variance, squares)
    precisions = ((freedom + counts.each) / (freedom * variance + squares)).astype(data.dtype)
    state = replace(state, column_freedom=freedom, variance=variance)
    if learn_priors:
        state = replace(state, row_freedom=noise.best_row_freedom(data.counts[0], state.row_freedom, misfits))
    bound += column_bound + counts.evidence(state.column_freedom, state.variance, squares)
    columns = Side(means, sums[0], precisions)
    return replace(
        state, columns=columns, row_prior=row_prior, column_prior=column_prior, row_means=row_means, bound=float(bound)
    )

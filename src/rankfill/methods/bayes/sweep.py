"""One sweep of variational EM: the rows, their prior, the columns, their prior, and the noise.

The rows follow from the columns and the prior, so they are worked out beside their cells and only their sums are kept.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rankfill import limits
from rankfill.common.arrays import Floats
from rankfill.engine import tables
from rankfill.engine.cells import Cells, Rows, Sharded, Total
from rankfill.engine.kernels import gaussian
from rankfill.engine.shard import Shard
from rankfill.methods.bayes import noise, posterior
from rankfill.methods.bayes.noise import Counts
from rankfill.methods.bayes.posterior import MISFIT, RESIDUALS, WEIGHT, Side
from rankfill.methods.bayes.prior import Design, Gram, Prior, update_prior

_Block = tuple[Shard, Floats, Floats]  # with its rows' features and counts


def _block(shard: Shard, features: Floats, counts: Floats) -> _Block:
    return shard, features, counts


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

    def features(self, side: int) -> Floats:
        return self.lines[side][: self.cells.shape[side]].astype(self.dtype, copy=False)

    @cached_property
    def blocks(self) -> Sharded[_Block]:
        return self.cells.derive(_block, Rows(self.features(0)), Rows(self.counts[0].each))

    @property
    def first_row_degrees(self) -> float:
        """With wide features the rows get no weights, which would cost a new Gram matrix in every sweep."""
        return noise.EQUAL_ROWS if self.lines[0].shape[1] > limits.FEATURE_WIDTH else noise.ROW_DEGREES[0]

    def _gram(self, side: int) -> Gram:
        return Gram(tables.gram(features := self.features(side), features), self.designs[side].edges)

    @cached_property
    def row_gram(self) -> Gram:
        return self._gram(0)

    @cached_property
    def column_gram(self) -> Gram:
        return self._gram(1)


@dataclass(frozen=True, eq=False)
class State:
    """All that the next sweep needs. `row_square` is the mean of uuᵀ over the rows' means in the last one."""

    columns: Side
    row_prior: Prior
    column_prior: Prior
    row_square: Floats
    row_degrees: float
    column_degrees: float
    variance: float
    bound: float = -np.inf

    @property
    def dtype(self) -> type[np.floating[Any]]:
        return self.columns.means.dtype.type

    @property
    def rank(self) -> int:
        return len(self.row_prior.covariance) - 1


def _prior_arguments(prior: Prior, features: Floats) -> tuple[Floats, Floats]:
    """The packed precision and each line's prior mean, as the kernel takes them."""
    precision = prior.precision[gaussian.triangle(len(prior.covariance))]
    return precision.astype(features.dtype), tables.times(features, prior.coefficients)


def _sweep_rows(block: _Block, columns: Side, prior: Prior, degrees_of_freedom: float, *totals: Floats) -> None:
    """Update a shard's rows, and add them into the sums that `sweep` names."""
    (shard, features, counts), (summary, square, cross, gram, costs, *sums) = block, totals
    rank = len(square)
    means, facts = tables.zeros(len(counts), rank + 2, features.dtype), np.zeros((len(counts), 3), features.dtype)
    moments, own = posterior.update_rows(
        shard, columns, counts, degrees_of_freedom, *_prior_arguments(prior, features), means, facts
    )
    weights, misfits = facts[:, WEIGHT], facts[:, MISFIT].astype(np.float64)
    posterior.add_into_columns(shard, means, moments, weights, *sums)
    means = means.take(posterior.unknowns(rank), axis=1)
    with np.errstate(all="ignore"):  # a failure shows in the summary
        weighted = tables.scaled(features, weights)
        summary += own
        square += tables.gram(means, means)[:rank, :rank]
        cross += tables.gram(weighted, means)
        gram += tables.gram(weighted, features) if gram.size else 0
        costs[:-1] += [
            noise.misfit_cost(counts, each, 1.0, misfits) for each in noise.row_degrees_near(degrees_of_freedom)
        ]
        costs[-1] += weights @ misfits / 2


def sweep(data: Inputs, state: State, learn_priors: bool = True) -> State:
    """Each step maximises the evidence bound in its own block, so the bound does not fall."""
    rank, (height, width), size = state.rank, data.cells.shape, len(state.row_prior.coefficients)

    def improved(side: int, prior: Prior, gram: Gram, cross: Floats, summary: Floats) -> tuple[Prior, float]:
        if not np.isfinite(summary).all():
            raise FloatingPointError("a posterior's precision was not positive definite")
        moments, count, rounding = (
            summary[posterior.unknown_places(rank)],
            data.cells.shape[side],
            float(np.finfo(data.dtype).eps),
        )
        return update_prior(prior, gram, cross, moments, summary[-1], count, rounding, learn_priors)

    sums, degrees = posterior.new_sums(width, rank, data.dtype), noise.row_degrees_near(state.row_degrees)
    weighted = state.row_degrees != noise.EQUAL_ROWS
    shapes = sums[0].shape[1] + 1, (rank, rank), (size, rank + 1), (size * weighted,) * 2, len(degrees) + 1
    summary, square, cross, gram, costs = totals = [np.zeros(shape) for shape in shapes]
    data.blocks.run(_sweep_rows, state.columns, state.row_prior, state.row_degrees, *map(Total, (*totals, *sums)))
    rows = Gram(gram, data.designs[0].edges) if weighted else data.row_gram
    row_prior, bound = improved(0, state.row_prior, rows, cross, summary)
    # The rows' weights are paid for here; the residuals and the constant come in with the columns.
    evidence = {each: data.counts[0].constant(each, 1.0) - cost for each, cost in zip(degrees, costs, strict=False)}
    bound += evidence[state.row_degrees] + costs[-1] + data.counts[0].each.sum() / 2 * np.log(2 * np.pi)

    counts, features = data.counts[1], data.features(1)
    means, facts = tables.zeros(width, rank + 2, data.dtype), np.empty((width, 3), data.dtype)
    prior = _prior_arguments(state.column_prior, features)
    moments = posterior.solve(sums, state.columns.precisions, counts.each, 0.0, *prior, means, facts)
    products = tables.gram(features, means.take(posterior.unknowns(rank), axis=1))
    column_prior, column_bound = improved(1, state.column_prior, data.column_gram, products, moments)
    squares = facts[:, RESIDUALS] + noise.SMALLEST_VARIANCE * counts.each
    degrees_of_freedom, variance = noise.best_column_prior(counts, state.column_degrees, state.variance, squares)
    precisions = ((degrees_of_freedom + counts.each) / (degrees_of_freedom * variance + squares)).astype(data.dtype)
    bound += column_bound + counts.evidence(degrees_of_freedom, variance, squares)
    row_degrees = max(evidence, key=evidence.__getitem__) if learn_priors else state.row_degrees
    columns = Side(means, sums[0], precisions)
    return State(
        columns, row_prior, column_prior, square / height, row_degrees, degrees_of_freedom, variance, float(bound)
    )

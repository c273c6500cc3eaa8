"""One sweep of variational EM: the rows, their prior, the columns, their prior, and the noise.

The rows follow from the columns and the prior, so they are worked out beside their cells and only their sums are kept.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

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

    `all_features` holds f for every slot, those of the extra ids included.
    """

    cells: Cells
    counts: tuple[Counts, Counts]
    designs: tuple[Design, Design]
    all_features: tuple[Floats, Floats]
    dtype: type[np.floating[Any]]

    def features(self, side: int) -> Floats:
        return self.all_features[side][: self.cells.shape[side]].astype(self.dtype, copy=False)

    @cached_property
    def blocks(self) -> Sharded[_Block]:
        return self.cells.derive(_block, Rows(self.features(0)), Rows(self.counts[0].per_member))

    @property
    def first_row_degrees(self) -> float:
        """With wide features the rows get no weights, which would cost a new Gram matrix in every sweep."""
        return noise.EQUAL_ROWS if self.all_features[0].shape[1] > limits.FEATURE_WIDTH else noise.ROW_DEGREES[0]

    def _gram(self, side: int) -> Gram:
        features = self.features(side)
        return Gram(tables.gram(features, features), self.designs[side].edges)

    @cached_property
    def row_gram(self) -> Gram:
        return self._gram(0)

    @cached_property
    def column_gram(self) -> Gram:
        return self._gram(1)


@dataclass(frozen=True, eq=False)
class State:
    """All that the next sweep needs. `row_square` is the mean of uuᵀ over the rows' means in the last one.

    The degrees of freedom and the typical `variance` are those of the noise's gamma priors.
    """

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
    """The packed precision and each member's prior mean, as the kernel takes them."""
    precision = prior.precision[gaussian.triangle(len(prior.covariance))]
    return precision.astype(features.dtype), tables.times(features, prior.coefficients)


class _RowTotals(NamedTuple):
    """Sums over the rows, whose unknowns a are the factors u and the offset."""

    summary: Floats  # as `posterior.solve` returns it
    square: Floats  # Σ uuᵀ
    cross: Floats  # Σ ω f aᵀ
    gram: Floats  # Σ ω ffᵀ, or empty where every ω is 1
    costs: Floats  # the misfit cost at each of the degrees of freedom on offer, and then Σ ω · misfit / 2


def _sweep_rows(block: _Block, columns: Side, prior: Prior, degrees_of_freedom: float, *totals: Floats) -> None:
    """Update a shard's rows, and add them into `totals`: the `_RowTotals`, and then the columns' sums."""
    shard, features, counts = block
    summary, square, cross, gram, costs, *column_sums = totals
    rank = len(square)

    means = tables.zeros(len(counts), rank + 2, features.dtype)
    facts = np.zeros((len(counts), 3), features.dtype)
    moments, shard_summary = posterior.update_rows(
        shard, columns, counts, degrees_of_freedom, *_prior_arguments(prior, features), means, facts
    )
    weights = facts[:, WEIGHT]
    misfits = facts[:, MISFIT].astype(np.float64)
    posterior.add_into_columns(shard, means, moments, weights, *column_sums)

    means = means.take(posterior.unknowns(rank), axis=1)
    with np.errstate(all="ignore"):  # a failure shows in the summary
        weighted = tables.scaled(features, weights)
        summary += shard_summary
        square += tables.gram(means, means)[:rank, :rank]
        cross += tables.gram(weighted, means)
        if gram.size:
            gram += tables.gram(weighted, features)
        offered = noise.row_degrees_near(degrees_of_freedom)
        costs[:-1] += [noise.misfit_cost(counts, degrees, 1.0, misfits) for degrees in offered]
        costs[-1] += weights @ misfits / 2


def _update_rows(data: Inputs, state: State) -> tuple[_RowTotals, tuple[Floats, Floats, Floats]]:
    """What the rows' new posteriors add up to: overall, and over each column's cells."""
    rank = state.rank
    feature_count = len(state.row_prior.coefficients)
    gram_size = 0 if state.row_degrees == noise.EQUAL_ROWS else feature_count
    column_sums = posterior.new_sums(data.cells.shape[1], rank, data.dtype)
    totals = _RowTotals(
        summary=np.zeros(column_sums[0].shape[1] + 1),
        square=np.zeros((rank, rank)),
        cross=np.zeros((feature_count, rank + 1)),
        gram=np.zeros((gram_size, gram_size)),
        costs=np.zeros(len(noise.row_degrees_near(state.row_degrees)) + 1),
    )
    outputs = map(Total, (*totals, *column_sums))
    data.blocks.run(_sweep_rows, state.columns, state.row_prior, state.row_degrees, *outputs)
    return totals, column_sums


def _improved_prior(
    data: Inputs, side: int, prior: Prior, gram: Gram, cross: Floats, summary: Floats, learn: bool
) -> tuple[Prior, float]:
    """One side's new prior, and its share of the evidence bound."""
    if not np.isfinite(summary).all():
        raise FloatingPointError("a posterior's precision was not positive definite")
    second_moments = summary[posterior.unknown_places(len(prior.covariance) - 1)]
    rounding = float(np.finfo(data.dtype).eps)
    return update_prior(prior, gram, cross, second_moments, summary[-1], data.cells.shape[side], rounding, learn)


def _update_columns(
    data: Inputs, state: State, sums: tuple[Floats, Floats, Floats], learn_prior: bool
) -> tuple[Side, Prior, tuple[float, float], float]:
    """The columns, their prior, their noise's degrees of freedom and typical variance, and their share of the bound."""
    width = data.cells.shape[1]
    counts = data.counts[1]
    features = data.features(1)
    means = tables.zeros(width, state.rank + 2, data.dtype)
    facts = np.empty((width, 3), data.dtype)
    prior_arguments = _prior_arguments(state.column_prior, features)
    summary = posterior.solve(sums, state.columns.precisions, counts.per_member, 0.0, *prior_arguments, means, facts)

    cross = tables.gram(features, means.take(posterior.unknowns(state.rank), axis=1))
    prior, bound = _improved_prior(data, 1, state.column_prior, data.column_gram, cross, summary, learn_prior)

    squares = facts[:, RESIDUALS] + noise.SMALLEST_VARIANCE * counts.per_member
    degrees, variance = noise.best_column_prior(counts, state.column_degrees, state.variance, squares)
    precisions = ((degrees + counts.per_member) / (degrees * variance + squares)).astype(data.dtype)
    bound += counts.evidence(degrees, variance, squares)
    return Side(means, sums[0], precisions), prior, (degrees, variance), bound


def sweep(data: Inputs, state: State, learn_priors: bool = True) -> State:
    """Each step maximises the evidence bound in its own block, so the bound does not fall."""
    totals, column_sums = _update_rows(data, state)
    gram = data.row_gram if state.row_degrees == noise.EQUAL_ROWS else Gram(totals.gram, data.designs[0].edges)
    row_prior, bound = _improved_prior(data, 0, state.row_prior, gram, totals.cross, totals.summary, learn_priors)

    # The rows' weights are paid for here; the residuals and the constant come in with the columns.
    counts = data.counts[0]
    costs = zip(noise.row_degrees_near(state.row_degrees), totals.costs[:-1], strict=True)
    evidence = {degrees: counts.constant(degrees, 1.0) - cost for degrees, cost in costs}
    bound += evidence[state.row_degrees] + totals.costs[-1] + counts.per_member.sum() / 2 * np.log(2 * np.pi)
    row_degrees = max(evidence, key=evidence.__getitem__) if learn_priors else state.row_degrees

    columns, column_prior, column_noise, column_bound = _update_columns(data, state, column_sums, learn_priors)
    row_square = totals.square / data.cells.shape[0]
    return State(columns, row_prior, column_prior, row_square, row_degrees, *column_noise, float(bound + column_bound))

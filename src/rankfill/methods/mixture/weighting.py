"""Stacking weights for ensembles of mixtures, from their out-of-bag errors."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.engine import threads
from rankfill.methods.mixture.ensemble import Ensemble
from rankfill.methods.mixture.scorer import as_scores
from rankfill.methods.stacking import column_grams, owners_and_units, shrunk_weights
from rankfill.transforms.transform import Transform

_MOST_PASSES = 8
_PRIOR_CELLS = 100  # that the whole table's errors count for, in each column
_EXCESS_SHARE = 0.5  # of the members' excess disagreement, to take back from their squared error
_NEARLY_AS_LIKELY = 0.06  # in twice the log-likelihood of a cell


@dataclass(frozen=True, eq=False)
class Stack:
    """Fitted ensembles, and their `weights` by column slot.

    `sampler` is the place of the one whose whole predictive distribution is best. `gain` is the share of the squared
    error that stacking saves over the best single Gaussian.
    """

    ensembles: list[Ensemble]
    weights: Floats
    sampler: int
    gain: float


@dataclass(frozen=True, eq=False)
class _HiddenCells:
    """The observed cells at `rows` and `columns`, whose scores are `truth`, each hidden in one of a few passes.

    `masked` has a copy of all the rows for each pass, and a cell is hidden in its row of `masked_rows`.
    """

    rows: Integers
    columns: Integers
    truth: Floats
    passes: int
    masked: Floats
    masked_rows: Integers

    @classmethod
    def of(cls, dense: Floats, transform: Transform, variables: list[Integers]) -> Self:
        height, width = dense.shape
        passes = min(max(len(variables), 1), _MOST_PASSES)
        in_turn = np.tile(np.arange(len(variables)) % passes, (height, 1))
        pass_by_variable = np.random.default_rng(0).permuted(in_turn, axis=1)
        pass_by_cell = np.full((height, width), -1)
        for slots, pass_by_row in zip(variables, pass_by_variable.T, strict=True):
            pass_by_cell[:, slots] = pass_by_row[:, None]

        rows, columns = np.nonzero(~np.isnan(dense) & (transform.scales[:width] > 0))
        truth = transform.scores(dense[rows, columns], columns)
        masked = np.where(pass_by_cell == np.arange(passes)[:, None, None], np.nan, dense).reshape(-1, width)
        masked_rows = pass_by_cell[rows, columns] * height + rows
        return cls(rows, columns, truth, passes, masked, masked_rows)

    def validate(self, ensemble: Ensemble, bags: Booleans, transform: Transform) -> Floats:
        """(3, cells): the out-of-bag errors, their excess variance, and the predictive variances."""
        out_of_bag = ~bags | bags.all(axis=1, keepdims=True)
        places = np.zeros(len(transform.scales), int)
        places[ensemble.slots] = np.arange(len(ensemble.slots))
        cells = self.masked_rows, places[self.columns]
        moments = ensemble.moments(self.masked, np.tile(out_of_bag, (self.passes, 1)), cells)
        scores, between_members, within_members = as_scores(moments, transform, self.columns)

        # The mean of the few members that did not see a row varies more than the mean of all of them will.
        member_counts = out_of_bag.sum(axis=1)[self.rows]
        excess = between_members / np.maximum(member_counts - 1, 1) * (1 - member_counts / ensemble.members)
        return np.array([scores - self.truth, excess, between_members + within_members])


def stack_ensembles(
    ensembles: list[Ensemble],
    bags: list[Booleans],
    dense: Floats,
    transform: Transform,
    variables: list[Integers],
    categories: list[Integers],
) -> Stack:
    """`bags` says which rows each member saw, and `dense` has the first of those rows.

    In each of a few passes, every row has other variables hidden, and is predicted by the members that never saw it.
    """
    bags = [ensemble_bags[: len(dense)] for ensemble_bags in bags]
    is_comparable = np.all([~ensemble_bags.all(axis=1) for ensemble_bags in bags], axis=0) | (len(dense) < 2)
    hidden = _HiddenCells.of(dense[is_comparable], transform, variables)

    def validate(number: int) -> Floats:
        return hidden.validate(ensembles[number], bags[number][is_comparable], transform)

    errors, excess, variances = np.array(threads.each(validate, range(len(ensembles)))).transpose(1, 0, 2)

    width = len(transform.scales)
    owners, units = owners_and_units(categories, transform.scales)
    cell_owners = owners[hidden.columns]
    grams = _error_grams(errors, excess, cell_owners, units[hidden.columns] ** 2, width)
    counts = np.bincount(cell_owners, minlength=width) / np.maximum(np.bincount(owners, minlength=width), 1)
    table_gram = grams.sum(axis=0) / max(counts.sum(), 1) + 1e-12 * np.eye(len(errors))
    weights = shrunk_weights(table_gram, grams, counts, _PRIOR_CELLS)

    sampler = _best_sampler(ensembles, errors, variances)
    return Stack(ensembles, weights[:, owners], sampler, _gain(ensembles, weights, grams))


def _error_grams(errors: Floats, excess: Floats, columns: Integers, cell_weights: Floats, width: int) -> Floats:
    """For each column, the Gram matrix of the ensembles' errors, less some of their excess variance."""
    grams = column_grams(errors, columns, cell_weights, width)
    for number, ensemble_excess in enumerate(excess):
        column_excess = np.bincount(columns, ensemble_excess * cell_weights, width)
        grams[:, number, number] -= _EXCESS_SHARE * np.minimum(column_excess, 0.3 * grams[:, number, number])
    return grams


def _best_sampler(ensembles: list[Ensemble], errors: Floats, variances: Floats) -> int:
    """By the Gaussian likelihood of the errors, with each cell's part capped."""
    variances = variances + 1e-3
    losses = np.sum(np.minimum(errors**2 / variances, 50) + np.log(variances), axis=1)

    # Too few components blunt an interaction, so of those that are nearly as likely, the largest draws.
    nearly_best = np.flatnonzero(losses <= losses.min() + _NEARLY_AS_LIKELY * errors.shape[1])
    return int(min(nearly_best, key=lambda number: (-ensembles[number].shape.size, losses[number])))


def _gain(ensembles: list[Ensemble], weights: Floats, grams: Floats) -> float:
    is_gaussian = [ensemble.shape.size == 1 for ensemble in ensembles]
    gaussian_loss = grams.diagonal(axis1=1, axis2=2)[:, is_gaussian].min(axis=1).sum()
    stacked_loss = np.einsum("ic,cij,jc->", weights, grams, weights)
    return float(1 - stacked_loss / max(gaussian_loss, 1e-300))

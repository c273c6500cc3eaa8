"""Held-out cells, and the weights that make them stand for the cells that were never observed."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.data import Observations
from rankfill.engine.layout import lay_out
from rankfill.methods.bayes import Bayes
from rankfill.model import Model
from rankfill.model.fitting import Recipe, fit
from rankfill.propensity import Propensity, QuickPropensity

SAMPLED_CELLS = 100_000
_FOLDS = 5
_ENOUGH_HELD = 10_000
_MOST_HELD = 200_000
# Strata of propensity, as shares of the held-out cells. They are finer where a cell has to stand for many.
_STRATA = np.array([0.0025, 0.005, 0.01, 0.02, 0.035, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9])
_SMALLEST_STRATUM = 40


@dataclass(frozen=True, eq=False)
class Unobserved:
    """An even sample of the `total` cells that apply and have no value."""

    rows: Integers
    columns: Integers
    total: int

    @classmethod
    def sample(
        cls, data: Observations, skipped: Observations | None, random: np.random.Generator, most: int = SAMPLED_CELLS
    ) -> Self:
        height, width = data.shape
        taken = data.rows.astype(np.int64) * width + data.columns
        if skipped is not None:
            taken = np.union1d(taken, skipped.rows.astype(np.int64) * width + skipped.columns)
        total = height * width - len(taken)
        ranks = np.arange(total) if total <= most else np.sort(random.choice(total, most, replace=False))
        taken -= np.arange(len(taken))  # now the number of free cells before each taken one
        return cls(*np.divmod(ranks + np.searchsorted(taken, ranks, "right"), width), total)


def marked(data: Observations, rows: Integers, columns: Integers) -> Observations:
    """A set of cells, given by position, under the data's labels."""
    return Observations.from_cells(rows, columns, np.zeros(len(rows)), data.row_labels, data.column_labels)


def marking(count: int, chosen: Integers) -> Booleans:
    marks = np.zeros(count, bool)
    marks[chosen] = True
    return marks


def stand_ins(held: Floats, sampled: Floats, total: int) -> Floats:
    """How many of `total` unobserved cells each held-out cell stands for: (1 − θ)/θ, up to a constant.

    Both kinds of cell are given by their fitted propensities, which only sort them into strata. The ratio is then
    counted in each stratum, so a shrunken fit does not flatten the weights, and no single cell can dominate them.
    """
    cuts = [0]
    for cut in np.round(_STRATA * len(held)).astype(int):
        if min(cut - cuts[-1], len(held) - cut) >= _SMALLEST_STRATUM:
            cuts.append(cut)
    edges = np.unique(np.sort(held)[cuts[1:]])
    edges = edges[edges > held.min()]
    strata = np.searchsorted(edges, held, "right")
    sizes = np.bincount(strata)
    # One pseudo-cell for each stratum keeps every weight above zero in a nearly complete table.
    shares = np.bincount(np.searchsorted(edges, sampled, "right"), minlength=len(sizes)) + sizes / sizes.mean()
    return np.asarray((total * shares / shares.sum() / sizes)[strata])


def effective_size(weights: Floats) -> float:
    return float(weights.sum() ** 2 / (weights @ weights)) if len(weights) else 0.0


def fit_mechanism(data: Observations, skipped: Observations | None, seed: int) -> Propensity:
    return QuickPropensity().fit(lay_out(data, skipped), seed)


def units(model: Model, columns: Integers) -> Floats:
    return model.estimate.scaling.scales[model.columns.at(columns)]


def within_bounds(model: Model, scores: Floats, columns: Integers) -> Floats:
    """Scores held to the model's bounds, on the scale that was fitted."""
    ends = model.bounds.at(columns)
    return np.clip(scores, *(np.log(np.maximum(ends, 1e-300)) if model.log else ends))


def scores_as_observed(model: Model, rows: Integers, columns: Integers) -> Floats:
    """Predictions on the fitted scale for cells that are known to have been observed, as held-out ones are."""
    scores = model.estimate.as_observed().predict(model.rows.at(rows), model.columns.at(columns))
    return within_bounds(model, scores, columns)


def posterior_spreads(model: Model, rows: Integers, columns: Integers) -> tuple[Floats, Floats] | None:
    """The deviations of the noisy values and the noiseless ones, in standard units, whose squares cannot overflow."""
    scaling = model.estimate.scaling
    standard = replace(model.estimate, scaling=replace(scaling, scales=np.ones(len(scaling.scales))))
    variances = standard.variances(model.rows.at(rows), model.columns.at(columns))
    return None if variances is None else (np.sqrt(variances[0] + variances[1]), np.sqrt(variances[0]))


@dataclass(frozen=True, eq=False)
class Fold:
    """Observed cells, as seen by a fit that had neither their values nor their places in the mask.

    Values and predictions are on the fitted scale. `spreads` is the posterior's, or zero where there is none.
    """

    columns: Integers
    values: Floats
    predictions: Floats
    spreads: Floats
    row_counts: Integers
    column_counts: Integers
    propensities: Floats
    sampled: Floats  # the propensities of the sample of unobserved cells


@dataclass(frozen=True, eq=False)
class HeldOut(Fold):
    """Every fold's cells. Each stands for `stands_for` unobserved cells; `kept` is the share left for training."""

    stands_for: Floats
    kept: float

    @property
    def weights(self) -> Floats:
        """Towards the unobserved cells; even, if there are none."""
        return self.stands_for if self.stands_for.any() else np.ones(len(self.values))


def _fold(recipe: Recipe, data: Observations, model: Model, held: Booleans, unobserved: Unobserved) -> Fold:
    train, rows, columns = data.select(~held), data.rows[held], data.columns[held]
    part = replace(fit(recipe, train)[0], bounds=model.bounds)
    mechanism = part.propensity if isinstance(recipe.method, Bayes) else None
    mechanism = mechanism or fit_mechanism(train, recipe.skipped, recipe.seed)
    spreads, unit = posterior_spreads(part, rows, columns), units(part, columns)
    return Fold(
        columns,
        np.log(data.values[held]) if model.log else data.values[held],
        scores_as_observed(part, rows, columns),
        np.zeros(len(rows)) if spreads is None else spreads[0] * np.where(unit > 0, unit, units(model, columns)),
        *part.counts(rows, columns),
        mechanism.at(rows, columns),
        mechanism.at(unobserved.rows, unobserved.columns),
    )


def hold_out(recipe: Recipe, data: Observations, model: Model) -> HeldOut | None:
    """Refit without a fifth of the cells. Small data goes through further fifths. None for a single cell."""
    if len(data) < 2:
        return None
    random = np.random.default_rng([recipe.seed, _FOLDS])
    unobserved = Unobserved.sample(data, recipe.skipped, random)
    size = min(-(-len(data) // _FOLDS), _MOST_HELD)
    order = random.choice(len(data), min(len(data), size * -(-_ENOUGH_HELD // size)), replace=False)
    folds = [
        _fold(recipe, data, model, marking(len(data), order[first : first + size]), unobserved)
        for first in range(0, len(order), size)
    ]
    cells = {name: np.concatenate([getattr(fold, name) for fold in folds]) for name in vars(folds[0])}
    stands_for = stand_ins(cells["propensities"], cells["sampled"], unobserved.total)
    return HeldOut(**cells, stands_for=stands_for, kept=1 - size / len(data))

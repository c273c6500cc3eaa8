"""Fits without some of the cells, and what they then predict for those cells."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rankfill.common.arrays import Array, Booleans, Floats, Integers
from rankfill.common.stopping import quietly
from rankfill.engine.cells import Rows, gathered
from rankfill.engine.repeats import originals
from rankfill.engine.shard import Shard, starts_of
from rankfill.methods.base import Method, Problem
from rankfill.methods.scorer import Posterior, Scorer
from rankfill.methods.simple import ColumnMeans
from rankfill.transforms.transform import Transform
from rankfill.validation import gaps
from rankfill.validation.sampling import Unobserved, importance_weights, marking

_FOLDS, _ENOUGH_SCATTERED, _MOST_SCATTERED = 5, 10_000, 200_000
_BORROWING_SHARE = 0.25
# Draws of look-alikes are repeated until they hold this many cells, in this many rows.
_ENOUGH_CELLS, _ENOUGH_ROWS, _MOST_DRAWS, _MOST_TINY_DRAWS, _TINY = 1_500, 150, 4, 10, 60
_SCATTERED_WEIGHT = 0.02  # of a scattered cell, beside a look-alike's 1


@dataclass(frozen=True, eq=False)
class ValidationSplit:
    """A problem without some cells, and those cells: by slot, and by position. `alike` marks the look-alike gaps."""

    problem: Problem
    rows: Integers
    columns: Integers
    values: Floats
    alike: Booleans
    positions: tuple[Integers, Integers]

    @classmethod
    def of(cls, problem: Problem, held: Booleans, alike: Booleans) -> Self:
        data, layout = problem.data, problem.layout
        rest = problem.without(held)
        # A row that has borrowed another's gaps is not the kind of row that they tell of, so it keeps its own mask.
        rest = rest.with_mechanism() if _is_scattered(problem) else replace(rest, mechanism=problem.mechanism)
        scored = held & data.exact()
        rows, columns = data.rows[scored], data.columns[scored]
        slots = layout.rows.slots[rows], layout.columns.slots[columns]
        return cls(rest, *slots, data.values[scored], alike[scored], (rows, columns))

    @classmethod
    def among_shards(cls, problem: Problem, held: Integers) -> Self:
        """For cells that a cluster holds. `held` numbers them in order."""
        layout = problem.layout
        starts = Rows(starts_of(layout.cells.counts[0])[:-1])
        held = np.sort(held)
        rest = layout.cells.derive(_numbered, starts, held, False)
        rows, columns, values = gathered(layout.cells.derive(_numbered, starts, held, True))
        positions = layout.rows.first_positions[rows], layout.columns.first_positions[columns]
        without = problem.on_layout(replace(layout, cells=rest, mask=rest)).with_mechanism()
        return cls(without, rows, columns, values, np.ones(len(rows), bool), positions)

    def forecast(self, scorer: Scorer, transform: Transform) -> Floats:
        return restated(scorer.as_observed(), transform, self.rows, self.columns)


def _numbered(shard: Shard, starts: Integers, held: Integers, which: bool) -> Shard:
    first, last = np.searchsorted(held, [starts[0], starts[0] + len(shard.values)])
    return shard.select(marking(len(shard.values), held[first:last] - starts[0]) == which)


def _is_scattered(problem: Problem) -> bool:
    """Look-alike gaps need a dense mask, on one machine."""
    return problem.layout.data is None or problem.schema.regime.is_sparse


def restated(scorer: Scorer, transform: Transform, rows: Integers, columns: Integers) -> Floats:
    """A scorer's predictions as scores of another transform, then their uncertainty and noise, or NaN for those."""
    values = scorer.predict(rows, columns)
    forecasts = np.full((3, *values.shape), np.nan)
    forecasts[0] = transform.scores(values, columns)
    if isinstance(scorer, Posterior):
        ours, theirs = np.broadcast_arrays(transform.slopes(values, columns), scorer.transform.slopes(values, columns))
        ratios = np.divide(theirs, ours, out=np.ones(ours.shape), where=(ours > 0) & (theirs > 0))
        forecasts[1:] = np.array(scorer.variances(rows, columns)) * ratios**2
    return forecasts


def validation_splits(problem: Problem, transform: Transform, enough: int = _ENOUGH_CELLS) -> list[ValidationSplit]:
    """Sparse data loses a fifth of its cells, and other data cells like its gaps. Small data has several splits."""
    random = np.random.default_rng([problem.seed, _FOLDS])
    if problem.layout.cells.size < 2:
        return []
    if _is_scattered(problem):
        return _scattered_splits(problem, random)
    return _look_alike_splits(problem.with_mechanism(), transform, enough, random)


def _scattered_splits(problem: Problem, random: np.random.Generator) -> list[ValidationSplit]:
    count = problem.layout.cells.size
    size = min(math.ceil(count / _FOLDS), _MOST_SCATTERED)
    chosen = random.choice(count, min(count, size * math.ceil(_ENOUGH_SCATTERED / size)), replace=False)
    folds = np.split(chosen, range(size, len(chosen), size))
    if problem.layout.data is None:
        return [ValidationSplit.among_shards(problem, fold) for fold in folds]
    masks = (marking(count, fold) for fold in folds)
    return [ValidationSplit.of(problem, held, held) for held in masks if np.any(held & problem.data.exact())]


def _look_alike_splits(
    problem: Problem, transform: Transform, enough: int, random: np.random.Generator
) -> list[ValidationSplit]:
    data = problem.data
    look_alikes = look_alikes_of(problem, transform)
    splits = []
    cells = rows = 0
    for draw in range(_MOST_TINY_DRAWS):
        if (cells >= enough and rows >= _ENOUGH_ROWS) or (draw >= _MOST_DRAWS and cells >= _TINY):
            break
        held, alike = look_alikes.draw(_BORROWING_SHARE, random, not transform.differ_in_unit)
        if np.any(held & data.exact()) and not held.all():
            splits.append(ValidationSplit.of(problem, held, alike))
            counted = held & (data.columns < problem.encoding.width)
            cells += int(counted.sum())
            rows += max(len(np.unique(side[counted])) for side in (data.rows, data.columns))
    return splits


def look_alikes_of(problem: Problem, transform: Transform) -> gaps.LookAlikes:
    layout = problem.layout
    copied_from = layout.rows.first_positions[originals(layout.cells, transform.levels())][layout.rows.slots]
    # Empty rows share a slot, but each is a gap to be filled.
    is_empty = layout.cells.counts[0][layout.rows.slots] == 0
    copied_from = np.where(is_empty, np.arange(len(is_empty)), copied_from)
    return gaps.LookAlikes(problem.data, layout.skipped, problem.encoding.owners, copied_from)


def joined(splits: list[ValidationSplit], name: str) -> Array:
    """One of the splits' arrays, end to end."""
    return np.concatenate([getattr(split, name) for split in splits])


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Observed cells by slot, as seen by fits that had neither their values nor their places in the mask.

    All are scores of one transform. `forecasts` has the predictions, their uncertainty and their noise, and `simple`
    the column means'. `weights` lean towards the gaps. `counts` has the cells that the fits had in each one's row and
    column, on the whole data's scale.
    """

    rows: Integers
    columns: Integers
    values: Floats
    forecasts: Floats
    simple: Floats
    weights: Floats
    propensities: Floats
    counts: tuple[Floats, Floats]

    @classmethod
    def of(cls, problem: Problem, transform: Transform, splits: list[ValidationSplit], forecasts: Floats) -> Self:
        columns = joined(splits, "columns")
        scores = transform.scores(joined(splits, "values"), columns)
        simple = np.concatenate([split.forecast(ColumnMeans().fit(split.problem), transform)[0] for split in splits])
        mechanisms = [split.problem.fitted_mechanism() for split in splits]
        propensities = np.concatenate(
            [mechanism.at(*split.positions) for mechanism, split in zip(mechanisms, splits, strict=True)]
        )
        in_rows = np.concatenate([split.problem.layout.cells.counts[0][split.rows] for split in splits])
        in_columns = np.concatenate([split.problem.layout.cells.counts[1][split.columns] for split in splits])

        weights = weights_of(joined(splits, "alike"))
        kept_share = 1.0
        if _is_scattered(problem):
            unobserved = Unobserved.of(problem.layout, np.random.default_rng([problem.seed, _FOLDS, 1]))
            if unobserved.total:
                sampled = np.concatenate([each.at(unobserved.rows, unobserved.columns) for each in mechanisms])
                weights = importance_weights(propensities, sampled, unobserved.total)
            # That more cells shrink the errors is not taken on trust.
            kept_share = splits[0].problem.layout.cells.size / problem.layout.cells.size
        counts = in_rows / kept_share, in_columns / kept_share
        return cls(joined(splits, "rows"), columns, scores, forecasts, simple, weights, propensities, counts)


def weights_of(alike: Booleans) -> Floats:
    return np.where(alike, 1, _SCATTERED_WEIGHT)


class ValidatingMethod(Method):
    """A method that holds cells out as it fits, so that its intervals need no second fit."""

    @abstractmethod
    def fit_and_validate(self, problem: Problem) -> tuple[Scorer, HeldOut | None]: ...

    def fit(self, problem: Problem) -> Scorer:
        return self.fit_and_validate(problem)[0]


def hold_out(problem: Problem, method: Method, transform: Transform) -> HeldOut | None:
    """Refit the method, with its settings as tuned. None where no cell can be held out."""
    splits = validation_splits(problem, transform, _ENOUGH_SCATTERED)  # with one method to refit, more draws are cheap
    if not splits:
        return None
    with quietly():
        forecasts = [split.forecast(method.fit(replace(split.problem, reference=None)), transform) for split in splits]
    return HeldOut.of(problem, transform, splits, np.hstack(forecasts))

"""Fits without some of the cells, and what they then predict for those cells."""

import math
from abc import abstractmethod
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rankfill.common.arrays import Array, Booleans, Floats, Integers
from rankfill.common.stopping import quietly
from rankfill.engine.cells import Rows, gathered
from rankfill.engine.layout import lay_out_on
from rankfill.engine.repeats import originals
from rankfill.engine.shard import Shard, starts_of
from rankfill.methods.base import Method, Problem
from rankfill.methods.ordered.interpolation import interpolated
from rankfill.methods.scorer import Posterior, Scorer
from rankfill.methods.simple import ColumnMeans
from rankfill.transforms.transform import Transform
from rankfill.validation import gaps
from rankfill.validation.column_propensity import towards_the_gaps
from rankfill.validation.sampling import Unobserved, importance_weights, marking

_FOLDS = 5
_ENOUGH_SCATTERED = 10_000  # cells, over all the folds
_MOST_SCATTERED = 200_000  # in one fold

_BORROWING_SHARE = 0.25  # of the rows, which take on another's gaps in one draw of look-alikes
# Draws are repeated until they hold enough cells in enough rows, up to a limit that is higher while the cells are few.
_ENOUGH_CELLS = 1_500
_ENOUGH_ROWS = 150
_MOST_DRAWS = 4
_FEW_CELLS = 60
_MOST_DRAWS_FOR_FEW = 10
_SCATTERED_WEIGHT = 0.02  # of a scattered cell, beside a look-alike's 1


@dataclass(frozen=True, eq=False)
class ValidationSplit:
    """A problem without some cells, and those cells: by slot, and by position. `weights` lean towards the gaps."""

    problem: Problem
    rows: Integers
    columns: Integers
    values: Floats
    weights: Floats
    positions: tuple[Integers, Integers]

    @classmethod
    def of(
        cls, problem: Problem, held: Booleans, scored: Booleans, alike: Booleans, is_one_variable: bool = True
    ) -> Self:
        data = problem.data
        layout = problem.layout
        training = problem.without(held)
        if _is_scattered(problem):
            training = training.with_mechanism()
        elif is_one_variable:
            # Where all columns measure one thing, the mask tells of a row's level, and borrowed gaps do not.
            training = replace(training, mechanism=problem.mechanism)
        else:
            training = _disguised(training, np.unique(data.rows[alike]))

        rows = data.rows[scored]
        columns = data.columns[scored]
        slots = layout.rows.slots[rows], layout.columns.slots[columns]
        weights = np.where(alike[scored], 1, _SCATTERED_WEIGHT)
        return cls(training, *slots, data.values[scored], weights, (rows, columns))

    @classmethod
    def among_shards(cls, problem: Problem, held: Integers) -> Self:
        """For cells that a cluster holds. `held` numbers them in order."""
        layout = problem.layout
        row_starts = Rows(starts_of(layout.cells.counts[0])[:-1])
        held = np.sort(held)
        training_cells = layout.cells.derive(_select_numbered, row_starts, held, False)
        rows, columns, values = gathered(layout.cells.derive(_select_numbered, row_starts, held, True))

        positions = layout.rows.first_positions[rows], layout.columns.first_positions[columns]
        training = problem.on_layout(replace(layout, cells=training_cells, mask=training_cells)).with_mechanism()
        return cls(training, rows, columns, values, np.ones(len(rows)), positions)

    def forecast(self, scorer: Scorer, transform: Transform) -> Floats:
        return restated(scorer.as_observed(), transform, self.rows, self.columns)


def _disguised(problem: Problem, recipients: Integers) -> Problem:
    """So that neither a recipient's mask nor its skipped cells tell what it has lost, as a follow-up tells its gate."""
    layout = problem.layout
    if layout.skipped is not None:
        skipped = layout.skipped.select(~np.isin(layout.skipped.rows, recipients))
        problem = problem.on_layout(lay_out_on(layout.rows, layout.columns, problem.data, skipped))
    return replace(problem.with_mechanism(), recipients=layout.rows.slots[recipients])


def _select_numbered(shard: Shard, row_starts: Integers, held: Integers, keep_held: bool) -> Shard:
    """The shard's cells whose numbers are in `held`, or the others. `row_starts` numbers each row's first cell."""
    offset = row_starts[0]
    first, last = np.searchsorted(held, [offset, offset + len(shard.values)])
    is_held = marking(len(shard.values), held[first:last] - offset)
    return shard.select(is_held == keep_held)


def _is_scattered(problem: Problem) -> bool:
    """Look-alike gaps need a dense mask, on one machine."""
    return problem.layout.data is None or problem.schema.regime.is_sparse


def restated(scorer: Scorer, transform: Transform, rows: Integers, columns: Integers) -> Floats:
    """A scorer's predictions as scores of another transform, then their uncertainty and noise, or NaN for those."""
    values = scorer.predict(rows, columns)
    forecasts = np.full((3, *values.shape), np.nan)
    forecasts[0] = transform.scores(values, columns)
    if isinstance(scorer, Posterior):
        # The delta method takes the variances from one scale to the other.
        new_slopes = transform.slopes(values, columns)
        old_slopes = scorer.transform.slopes(values, columns)
        new_slopes, old_slopes = np.broadcast_arrays(new_slopes, old_slopes)
        is_defined = (new_slopes > 0) & (old_slopes > 0)
        ratios = np.divide(old_slopes, new_slopes, out=np.ones(new_slopes.shape), where=is_defined)
        forecasts[1:] = np.array(scorer.variances(rows, columns)) * ratios**2
    return forecasts


def validation_splits(problem: Problem, transform: Transform, enough: int = _ENOUGH_CELLS) -> list[ValidationSplit]:
    """Sparse data loses a fifth of its cells, and other data cells like its gaps. Small data has several splits."""
    random = np.random.default_rng([problem.seed, _FOLDS])
    if problem.layout.cells.size < 2:
        return []
    if _is_scattered(problem):
        return _scattered_splits(problem, random)
    splits = _look_alike_splits(problem.with_mechanism(), transform, enough, random)
    height, width = problem.layout.cells.shape
    if not splits or problem.order is not None or width > height:
        return splits

    weights = towards_the_gaps(problem, *(joined(splits, name) for name in ("rows", "columns", "weights")))
    by_split = np.split(weights, np.cumsum([len(split.rows) for split in splits[:-1]]).astype(int))
    return [replace(split, weights=own) for split, own in zip(splits, by_split, strict=True)]


def _scattered_splits(problem: Problem, random: np.random.Generator) -> list[ValidationSplit]:
    count = problem.layout.cells.size
    fold_size = min(math.ceil(count / _FOLDS), _MOST_SCATTERED)
    fold_count = math.ceil(_ENOUGH_SCATTERED / fold_size)
    chosen = random.choice(count, min(count, fold_size * fold_count), replace=False)
    folds = np.split(chosen, range(fold_size, len(chosen), fold_size))

    if problem.layout.data is None:
        return [ValidationSplit.among_shards(problem, fold) for fold in folds]
    masks = (marking(count, fold) for fold in folds)
    is_exact = problem.data.exact()
    return [ValidationSplit.of(problem, held, held & is_exact, held) for held in masks if np.any(held & is_exact)]


def _look_alike_splits(
    problem: Problem, transform: Transform, enough: int, random: np.random.Generator
) -> list[ValidationSplit]:
    data = problem.data
    look_alikes = look_alikes_of(problem, transform)
    exchangeable = not transform.differ_in_unit
    is_one_variable = exchangeable and problem.encoding.is_identity and problem.layout.skipped is None
    # Copies of a row are hidden with it, and are no further evidence.
    is_scored = data.exact() & ((look_alikes.originals[data.rows] == data.rows) | (problem.order is not None))
    splits = []
    cell_count = 0
    row_count = 0  # or columns, where those are more
    for draw in range(_MOST_DRAWS_FOR_FEW):
        has_enough = cell_count >= enough and row_count >= _ENOUGH_ROWS
        is_at_limit = draw >= _MOST_DRAWS and cell_count >= _FEW_CELLS
        if has_enough or is_at_limit:
            break

        held, alike = look_alikes.draw(_BORROWING_SHARE, random, exchangeable)
        if np.any(held & is_scored) and not held.all():
            splits.append(ValidationSplit.of(problem, held, held & is_scored, alike, is_one_variable))
            counted = held & is_scored & (data.columns < problem.encoding.width)
            cell_count += int(counted.sum())
            row_count += max(len(np.unique(side[counted])) for side in (data.rows, data.columns))
    return splits


def look_alikes_of(problem: Problem, transform: Transform) -> gaps.LookAlikes:
    layout = problem.layout
    original_slots = originals(layout.cells, transform.levels())
    copied_from = layout.rows.first_positions[original_slots][layout.rows.slots]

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
    the column means' or, if it `interpolates`, those of straight lines in time. `weights` lean towards the gaps.
    `mild_weights` do so only as far as a model of the errors can bear. `counts` has the cells that the fits had in each
    one's row and column, on the whole data's scale.
    """

    rows: Integers
    columns: Integers
    values: Floats
    forecasts: Floats
    simple: Floats
    weights: Floats
    mild_weights: Floats
    propensities: Floats
    counts: tuple[Floats, Floats]
    interpolates: bool

    @classmethod
    def of(cls, problem: Problem, transform: Transform, splits: list[ValidationSplit], forecasts: Floats) -> Self:
        columns = joined(splits, "columns")
        scores = transform.scores(joined(splits, "values"), columns)
        simple = np.concatenate([_simple_fills(split, transform) for split in splits])
        mechanisms = [split.problem.fitted_mechanism() for split in splits]
        propensities = np.concatenate(
            [mechanism.at(*split.positions) for mechanism, split in zip(mechanisms, splits, strict=True)]
        )

        weights = mild_weights = joined(splits, "weights")
        kept_share = 1.0
        if _is_scattered(problem):
            unobserved = Unobserved.of(problem.layout, np.random.default_rng([problem.seed, _FOLDS, 1]))
            if unobserved.total:
                sampled = [mechanism.at(unobserved.rows, unobserved.columns) for mechanism in mechanisms]
                weights = importance_weights(propensities, np.concatenate(sampled), unobserved.total)
            # Scaling the counts up means that the final fit, with more cells, is not assumed to err less.
            kept_share = splits[0].problem.layout.cells.size / problem.layout.cells.size

        row_counts = np.concatenate([split.problem.layout.cells.counts[0][split.rows] for split in splits])
        column_counts = np.concatenate([split.problem.layout.cells.counts[1][split.columns] for split in splits])
        counts = row_counts / kept_share, column_counts / kept_share
        rows = joined(splits, "rows")
        interpolates = problem.order is not None and not _is_scattered(problem)
        return cls(rows, columns, scores, forecasts, simple, weights, mild_weights, propensities, counts, interpolates)


def _simple_fills(split: ValidationSplit, transform: Transform) -> Floats:
    problem = split.problem
    means = split.forecast(ColumnMeans().fit(problem), transform)[0]
    if problem.order is None or _is_scattered(problem):
        return np.asarray(means)
    straight = interpolated(problem.order, problem.layout.dense)[split.rows, split.columns]
    return np.where(np.isnan(straight), means, transform.scores(straight, split.columns))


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

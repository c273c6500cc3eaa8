"""Fits without some of the cells, and what they then predict for those cells."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.stopping import quietly
from rankfill.engine.cells import Rows, gathered
from rankfill.engine.checkpoint import Checkpoint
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
    """A problem without the cells that are `held`. Those that look like the gaps are marked `alike`."""

    problem: Problem
    rows: Integers
    columns: Integers
    values: Floats
    alike: Booleans
    positions: tuple[Integers, Integers]

    @classmethod
    def of(cls, problem: Problem, held: Booleans, alike: Booleans) -> Self:
        data, layout = problem.data, problem.layout
        without, held = problem.without(held), held & data.exact()
        positions = data.rows[held], data.columns[held]
        lines = layout.rows.slots[positions[0]], layout.columns.slots[positions[1]]
        # A line that has borrowed a pattern is not the kind of line that it tells of, so it keeps its own mask.
        without = without if gaps.is_sparse(data) else replace(without, shared={"mechanism": problem.mechanism})
        return cls(without, *lines, data.values[held], alike[held], positions)

    @classmethod
    def among_shards(cls, problem: Problem, held: Integers) -> Self:
        """For cells that a cluster holds. `held` numbers them in order."""
        layout = problem.layout
        starts, held = starts_of(layout.cells.counts[0]), np.sort(held)
        rest, own = (layout.cells.derive(_numbered, Rows(starts[:-1]), held, which) for which in (False, True))
        rows, columns, values = gathered(own)
        positions = [np.unique(axis.slots, return_index=True)[1] for axis in (layout.rows, layout.columns)]
        without = replace(problem, layout=replace(layout, cells=rest, mask=rest), checkpoint=Checkpoint(), shared={})
        return cls(
            without, rows, columns, values, np.ones(len(rows), bool), (positions[0][rows], positions[1][columns])
        )

    def forecast(self, scorer: Scorer, transform: Transform) -> Floats:
        return restated(scorer.as_observed(), transform, self.rows, self.columns, True)


def _numbered(shard: Shard, starts: Integers, held: Integers, which: bool) -> Shard:
    first, last = np.searchsorted(held, [starts[0], starts[0] + len(shard.values)])
    return shard.select(marking(len(shard.values), held[first:last] - starts[0]) == which)


def _is_scattered(problem: Problem) -> bool:
    return problem.layout.data is None or gaps.is_sparse(problem.data)


def restated(scorer: Scorer, transform: Transform, rows: Integers, columns: Integers, variances: bool) -> Floats:
    """A scorer's predictions as scores of another transform, then their uncertainty and noise, or NaN for those."""
    values = scorer.predict(rows, columns)
    out = np.full((3 if variances else 1, *values.shape), np.nan)
    out[0] = transform.scores(values, columns)
    if variances and isinstance(scorer, Posterior):
        ours, theirs = np.broadcast_arrays(transform.slopes(values, columns), scorer.transform.slopes(values, columns))
        ratios = np.divide(theirs, ours, out=np.ones(ours.shape), where=(ours > 0) & (theirs > 0))
        out[1:] = np.array(scorer.variances(rows, columns)) * ratios**2
    return out


def validation_splits(problem: Problem, transform: Transform, enough: int = _ENOUGH_CELLS) -> list[ValidationSplit]:
    """Sparse data loses a fifth of its cells, and other data cells like its gaps. Small data has several trials."""
    count, random = problem.layout.cells.size, np.random.default_rng([problem.seed, _FOLDS])
    if count < 2:
        return []
    if _is_scattered(problem):
        size = min(-(-count // _FOLDS), _MOST_SCATTERED)
        order = random.choice(count, min(count, size * -(-_ENOUGH_SCATTERED // size)), replace=False)
        parts = np.split(order, range(size, len(order), size))
        if problem.layout.data is None:
            return [ValidationSplit.among_shards(problem, part) for part in parts]
        folds = (marking(count, part) for part in parts)
        return [ValidationSplit.of(problem, held, held) for held in folds if np.any(held & problem.data.exact())]

    data, found = problem.data, list[ValidationSplit]()
    look_alikes, cells, rows = look_alikes_of(problem, transform), 0, 0
    for draw in range(_MOST_TINY_DRAWS):
        if (cells >= enough and rows >= _ENOUGH_ROWS) or (draw >= _MOST_DRAWS and cells >= _TINY):
            break
        held, alike = look_alikes.draw(_BORROWING_SHARE, random, not transform.differ_in_unit)
        if np.any(held & data.exact()) and not held.all():
            found.append(ValidationSplit.of(problem, held, alike))
            counted = held & (data.columns < len(problem.categories.sizes))
            cells += int(counted.sum())
            rows += max(len(np.unique(side[counted])) for side in (data.rows, data.columns))
    return found


def look_alikes_of(problem: Problem, transform: Transform) -> gaps.LookAlikes:
    layout = problem.layout
    positions = np.unique(layout.rows.slots, return_index=True)[1]
    copies = positions[originals(layout.cells, transform.levels())][layout.rows.slots]
    own = layout.cells.counts[0][layout.rows.slots] == 0  # empty rows share a line, but each is a gap to be filled
    return gaps.LookAlikes(
        problem.data, layout.skipped, problem.categories.owners, np.where(own, np.arange(len(own)), copies)
    )


@dataclass(frozen=True, eq=False)
class HeldOut:
    """Observed cells by line, as seen by fits that had neither their values nor their places in the mask.

    All are scores of one transform. `forecasts` has the predictions, their uncertainty and their noise, and `simple`
    the column means'. `weights` lean towards the gaps. The counts are those of lines in the fits, on the data's scale.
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
    def of(cls, problem: Problem, transform: Transform, made: list[ValidationSplit], forecasts: Floats) -> Self:
        rows, columns, values, alike = (
            np.concatenate([getattr(trial, name) for trial in made]) for name in ("rows", "columns", "values", "alike")
        )
        simple = np.concatenate([trial.forecast(ColumnMeans().fit(trial.problem), transform)[0] for trial in made])
        propensities = np.concatenate([trial.problem.mechanism.at(*trial.positions) for trial in made])
        counts = [
            np.concatenate(
                [trial.problem.layout.cells.counts[side][(trial.rows, trial.columns)[side]] for trial in made]
            )
            for side in (0, 1)
        ]
        weights, kept = weights_of(alike), 1.0
        if _is_scattered(problem):
            random = np.random.default_rng([problem.seed, _FOLDS, 1])
            unobserved = Unobserved.of(problem.layout, random)
            sampled = np.concatenate(
                [trial.problem.mechanism.at(unobserved.rows, unobserved.columns) for trial in made]
            )
            weights = importance_weights(propensities, sampled, unobserved.total) if unobserved.total else weights
            # That more cells shrink the errors is not taken on trust.
            kept = made[0].problem.layout.cells.size / problem.layout.cells.size
        scores = transform.scores(values, columns)
        return cls(
            rows, columns, scores, forecasts, simple, weights, propensities, (counts[0] / kept, counts[1] / kept)
        )


def weights_of(alike: Booleans) -> Floats:
    return np.where(alike, 1, _SCATTERED_WEIGHT)


def hold_out(problem: Problem, method: Method, transform: Transform) -> HeldOut | None:
    """Refit the method, with its settings as tuned. None where no cell can be held out."""
    if not (
        made := validation_splits(problem, transform, _ENOUGH_SCATTERED)
    ):  # with one method to refit, more draws are cheap
        return None
    with quietly():
        forecasts = [trial.forecast(method.fit(replace(trial.problem, reference=None)), transform) for trial in made]
    return HeldOut.of(problem, transform, made, np.hstack(forecasts))

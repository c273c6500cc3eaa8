"""The cells that a model is trained on, and those that it is scored on."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.engine.layout import lay_out
from rankfill.errors import InputError
from rankfill.evaluation.scores import Sampling
from rankfill.methods.base import Problem
from rankfill.model.posing import require_above_zero
from rankfill.propensity import GivenPropensity, Propensity, PropensityModel
from rankfill.tables.observations import Observations
from rankfill.tables.times import times_of
from rankfill.validation.holdout import look_alikes_of
from rankfill.validation.sampling import Unobserved, fit_mechanism, importance_weights, marking


@dataclass(frozen=True, eq=False)
class Split:
    """Scored cells go by position in `train`; −1 is an id that it lacks."""

    train: Observations
    rows: Integers
    columns: Integers
    values: Floats
    notes: tuple[str, ...] = ()


def _hiding(data: Observations, held: Any) -> Split:
    if held.all() or not held.any():
        raise InputError(
            f"{len(data):,} observed cells in {data.shape[0]:,} × {data.shape[1]:,} are too few to split this way. "
            "Give test cells of your own, or change the holdout."
        )
    return Split(data.select(~held), data.rows[held], data.columns[held], data.values[held])


def among_filled(split: Split, whole: Observations | None) -> Split:
    """Without the cells of columns that are never filled. If they were hidden from the `whole`, they go back."""
    scored = ~np.isin(split.columns, split.train.schema.predictors)
    if scored.all():
        return split
    if not scored.any():
        raise InputError("No held-out cell lies in a column that is filled. Hold out more, or give test cells.")
    split = replace(split, rows=split.rows[scored], columns=split.columns[scored], values=split.values[scored])
    return split if whole is None else replace(split, train=whole.apart_from(whole.marking(split.rows, split.columns)))


def by_cells(data: Observations, share: float, random: np.random.Generator) -> Split:
    count = min(max(round(share * len(data)), 1), len(data))
    return _hiding(data, marking(len(data), random.choice(len(data), count, replace=False)))


def by_blocks(data: Observations, share: float, random: np.random.Generator) -> Split:
    """A random √share of the rows each lose the last √share of their cells, as a panel's treated units do."""
    root_share = np.sqrt(share)
    counts = np.bincount(data.rows)
    eligible = np.flatnonzero(counts > 1)
    chosen_count = max(min(round(root_share * len(eligible)), len(eligible) - 1), 1)
    chosen = marking(len(counts), random.permutation(eligible)[:chosen_count])

    hidden_counts = np.where(chosen, np.clip(np.round(root_share * counts), 1, counts - 1), 0)
    rank_from_end = np.cumsum(counts)[data.rows] - np.arange(len(data))
    return _hiding(data, rank_from_end <= hidden_counts[data.rows])


def by_time(data: Observations, share: float) -> Split:
    """Each row loses the last `share` of its cells, by their timestamps. It keeps its first."""
    stamps = data.stamps
    if stamps is None:
        raise InputError("A split by time needs a long table with a column named timestamp, date or time.")
    parsed = times_of(stamps.times, "timestamp")
    if parsed is None:
        raise InputError("Every record needs a timestamp, as a date or a number. Correct those that have none.")
    record_times = parsed.values

    # A cell with several records counts from the earliest.
    cells = data.find(stamps.rows, stamps.columns)
    times = np.full(len(data), np.inf)
    np.minimum.at(times, cells[cells >= 0], record_times[cells >= 0])

    counts = np.bincount(data.rows)
    row_starts = np.cumsum(counts) - counts
    rank_in_row = np.empty(len(data))
    rank_in_row[np.lexsort((times, data.rows))] = np.arange(1, len(data) + 1) - row_starts[data.rows]
    is_late = rank_in_row > (1 - share) * counts[data.rows] + 1e-9
    return _hiding(data, is_late & (rank_in_row > 1))


def by_gaps(problem: Problem, data: Observations, share: float, random: np.random.Generator) -> Split:
    """A share of the rows or columns lose cells like the table's own gaps, as in the default method's validation."""
    transform = problem.transform.standardised(problem.layout.cells, None)
    held, alike = look_alikes_of(problem, transform).draw(share, random, not transform.differ_in_unit)
    chosen = alike if alike.any() else held
    cells = data.find(problem.data.rows[chosen], problem.data.columns[chosen])
    return _hiding(data, marking(len(data), cells[cells >= 0]))


def by_test(data: Observations, given: Any, reference: Any, log: bool) -> Split:
    """The user's test cells, less those whose values the fit is given."""
    test = Observations.of(given, like=data.schema)
    if log:
        require_above_zero(test)
    rows, columns = _positions_in(data, test)

    known = data.find(rows, columns) >= 0
    where = "the data"
    if reference is not None:
        sample = data.marking(*data.locate(Observations.of(reference, like=data.schema)))
        known |= sample.find(rows, columns) >= 0
        where = "the data or the reference"
    if known.all():
        raise InputError(f"There is no test cell that is not also in {where}. Give cells that the fit does not see.")

    notes = []
    if known.any():
        notes.append(f"{known.sum():,} test cells are also in {where}, and are not scored.")
    has_new_id = (rows < 0) | (columns < 0)
    if has_new_id.any():
        notes.append(f"{has_new_id.sum():,} test cells have an id that the data lacks.")
    return Split(data, rows[~known], columns[~known], test.values[~known], tuple(notes))


def _positions_in(data: Observations, test: Observations) -> tuple[Integers, Integers]:
    """Each test cell's row and column in `data`; −1 for an id that it lacks."""
    row_positions, column_positions = test.match(data.row_labels, data.column_labels)
    rows = row_positions[test.rows]
    columns = column_positions[test.columns]
    if len(test) and ((rows < 0).all() or (columns < 0).all()):
        raise InputError(
            f"The test cells share no {'row' if (rows < 0).all() else 'column'} with the data: they have ids such as "
            f"({test.row_labels.show(0)}, {test.column_labels.show(0)}), and the data has ids such as "
            f"({data.row_labels.show(0)}, {data.column_labels.show(0)}). Spell the ids the same way in both."
        )
    return rows, columns


def sampling_of(
    split: Split, data: Observations, skipped: Observations | None, given: Any, random: np.random.Generator, seed: int
) -> tuple[Sampling, str]:
    """The held-out cells' inverse probabilities, and a description of the propensities behind them."""
    mechanism, known = _mechanism(split, data, skipped, given, seed)
    unobserved = Unobserved.sample(data, skipped, random)
    held_propensities = mechanism.at(split.rows, split.columns)
    sampled_propensities = mechanism.at(unobserved.rows, unobserved.columns)

    share = len(split.rows) / len(data)
    if known:
        weights = 1 / (share * held_propensities)
    else:
        weights = 1 / share + importance_weights(held_propensities, sampled_propensities, unobserved.total)

    features, sampled_features = _loss_features(split, data, unobserved, held_propensities, sampled_propensities)
    halves = random.integers(2, size=len(held_propensities))
    sampling = Sampling(weights, share, unobserved.total, features, sampled_features, halves, known)
    return sampling, mechanism.description


def _mechanism(
    split: Split, data: Observations, skipped: Observations | None, given: Any, seed: int
) -> tuple[Propensity, bool]:
    """The propensities, and whether the user knows them. Otherwise they are estimated from the training cells."""
    if isinstance(given, Propensity):
        raise InputError(
            "A fitted propensity has seen the held-out cells. Give a model such as rankfill.LowRankPropensity(), "
            "a matrix of known probabilities, or nothing."
        )
    if given is None:
        return fit_mechanism(split.train, skipped, seed), False
    if isinstance(given, GivenPropensity):
        return given.fit(lay_out(data, skipped), seed), True
    if isinstance(given, PropensityModel):
        return given.fit(lay_out(split.train, skipped), seed), False
    return GivenPropensity(given).fit(lay_out(data, skipped), seed), True


def _loss_features(
    split: Split, data: Observations, unobserved: Unobserved, held_propensities: Floats, sampled_propensities: Floats
) -> tuple[Floats, Floats]:
    """Predictors of the loss, in [0, 1], at the held-out cells and at the sample of unobserved ones.

    They are an intercept, how few training cells the row and the column have, and how rarely the cell is observed.
    """
    rows = np.r_[split.rows, unobserved.rows]
    columns = np.r_[split.columns, unobserved.columns]
    row_counts = np.bincount(split.train.rows, minlength=data.shape[0])
    column_counts = np.bincount(split.train.columns, minlength=data.shape[1])
    features = [np.ones(len(rows)), 5 / (5 + row_counts[rows]), 5 / (5 + column_counts[columns])]

    if np.isfinite(sampled_propensities).all():  # the user may know the propensities of observed cells only
        observed_rate = len(data) / (len(data) + unobserved.total)
        rarity = 1 / (1 + np.r_[held_propensities, sampled_propensities] / observed_rate)
        features += [rarity, rarity**3]

    held_features, sampled_features = np.split(np.column_stack(features), [len(held_propensities)])
    return held_features, sampled_features

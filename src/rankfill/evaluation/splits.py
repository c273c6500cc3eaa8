"""The cells that a model is trained on, and those that it is scored on."""

from dataclasses import dataclass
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


def by_cells(data: Observations, share: float, random: np.random.Generator) -> Split:
    count = min(max(round(share * len(data)), 1), len(data))
    return _hiding(data, marking(len(data), random.choice(len(data), count, replace=False)))


def by_blocks(data: Observations, share: float, random: np.random.Generator) -> Split:
    """A random √share of the rows each lose the last √share of their cells, as a panel's treated units do."""
    counts, root = np.bincount(data.rows), np.sqrt(share)
    eligible = np.flatnonzero(counts > 1)
    count = max(min(round(root * len(eligible)), len(eligible) - 1), 1)
    chosen = marking(len(counts), random.permutation(eligible)[:count])
    hidden = np.where(chosen, np.clip(np.round(root * counts), 1, counts - 1), 0)
    from_end = np.cumsum(counts)[data.rows] - np.arange(len(data))
    return _hiding(data, from_end <= hidden[data.rows])


def by_time(data: Observations, share: float) -> Split:
    """Each row loses the last `share` of its cells, by their timestamps."""
    if (stamps := data.stamps) is None:
        raise InputError("A split by time needs a long table with a column named timestamp, date or time.")
    if (found := times_of(stamps.times, "timestamp")) is None:
        raise InputError("Every line needs a timestamp, as a date or a number. Correct those that have none.")
    cells, times = data.find(stamps.rows, stamps.columns), np.full(len(data), np.inf)
    np.minimum.at(times, cells[cells >= 0], found[0][cells >= 0])
    counts, places = np.bincount(data.rows), np.empty(len(data))
    places[np.lexsort((times, data.rows))] = np.arange(1, len(data) + 1) - (np.cumsum(counts) - counts)[data.rows]
    return _hiding(data, (places > (1 - share) * counts[data.rows] + 1e-9) & (places > 1))


def by_gaps(problem: Problem, data: Observations, share: float, random: np.random.Generator) -> Split:
    """A share of the lines lose cells like the table's own gaps, as in the default method's check."""
    transform = problem.transform.standardised(problem.layout.cells, None)
    held, alike = look_alikes_of(problem, transform).draw(share, random, not transform.differ_in_unit)
    chosen = alike if alike.any() else held
    found = data.find(problem.data.rows[chosen], problem.data.columns[chosen])
    return _hiding(data, marking(len(data), found[found >= 0]))


def by_test(data: Observations, given: Any, reference: Any, log: bool) -> Split:
    """The user's test cells, less those whose values the fit is given."""
    test = Observations.of(given, like=data.schema)
    if log:
        require_above_zero(test)
    rows, columns = test.match(data.row_labels, data.column_labels)
    rows, columns = rows[test.rows], columns[test.columns]
    unseen = (rows < 0) | (columns < 0)
    if len(test) and ((rows < 0).all() or (columns < 0).all()):
        raise InputError(
            f"The test cells share no {'row' if (rows < 0).all() else 'column'} with the data: they have ids such as "
            f"({test.row_labels.show(0)}, {test.column_labels.show(0)}), and the data has ids such as "
            f"({data.row_labels.show(0)}, {data.column_labels.show(0)}). Spell the ids the same way in both."
        )
    known, where = data.find(rows, columns) >= 0, "the data"
    if reference is not None:
        sample, where = (
            data.marking(*data.locate(Observations.of(reference, like=data.schema))),
            "the data or the reference",
        )
        known |= sample.find(rows, columns) >= 0
    if known.all():
        raise InputError(f"There is no test cell that is not also in {where}. Give cells that the fit does not see.")
    notes = (f"{known.sum():,} test cells are also in {where}, and are not scored.",) * bool(known.any())
    notes += (f"{unseen.sum():,} test cells have an id that the data lacks.",) * bool(unseen.any())
    return Split(data, rows[~known], columns[~known], test.values[~known], notes)


def sampling_of(
    split: Split, data: Observations, skipped: Observations | None, given: Any, random: np.random.Generator, seed: int
) -> tuple[Sampling, str]:
    """The chances that the held-out cells had, and a line on where those come from."""
    mechanism: Propensity
    known = given is not None and (isinstance(given, GivenPropensity) or not isinstance(given, PropensityModel))
    if isinstance(given, Propensity):
        raise InputError(
            "A fitted propensity has seen the held-out cells. Give a model such as rankfill.LowRankPropensity(), "
            "a matrix of known probabilities, or nothing."
        )
    if known:
        table = given if isinstance(given, GivenPropensity) else GivenPropensity(given)
        mechanism = table.fit(lay_out(data, skipped), seed)
    elif given is None:
        mechanism = fit_mechanism(split.train, skipped, seed)
    else:
        mechanism = given.fit(lay_out(split.train, skipped), seed)
    unobserved, share = Unobserved.sample(data, skipped, random), len(split.rows) / len(data)
    held, sampled = mechanism.at(split.rows, split.columns), mechanism.at(unobserved.rows, unobserved.columns)
    weights = 1 / (share * held) if known else 1 / share + importance_weights(held, sampled, unobserved.total)

    rows, columns = np.r_[split.rows, unobserved.rows], np.r_[split.columns, unobserved.columns]
    sides = zip((split.train.rows, split.train.columns), data.shape, (rows, columns), strict=True)
    features = [np.ones(len(rows))]
    features += [5 / (5 + np.bincount(lines, minlength=length)[wanted]) for lines, length, wanted in sides]
    if np.isfinite(sampled).all():  # the user may know the propensities of observed cells only
        rarity = 1 / (1 + np.r_[held, sampled] / (len(data) / (len(data) + unobserved.total)))
        features += [rarity, rarity**3]
    ours, theirs = np.split(np.column_stack(features), [len(held)])
    halves = random.integers(2, size=len(held))
    return Sampling(weights, share, unobserved.total, ours, theirs, halves, known), mechanism.description

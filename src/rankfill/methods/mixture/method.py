"""Choosing the ensembles that suit a table, fitting them, and weighting them on rows that they did not see."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.engine import threads
from rankfill.engine.kernels.vectors import LANES
from rankfill.engine.repeats import originals
from rankfill.methods.base import Method, Problem
from rankfill.methods.mixture.em import Coded, Shape, fit_batch
from rankfill.methods.mixture.ensemble import Ensemble
from rankfill.methods.mixture.scorer import MixtureScorer, as_scores, tabulate
from rankfill.methods.scorer import Scorer
from rankfill.methods.stacking import column_grams, owners_and_units, shrunk_weights
from rankfill.transforms.transform import Transform

MOST_COLUMNS = 160  # of one Gaussian
_MOST_MIXED_COLUMNS = 48  # of a Gaussian with others beside it
_FOLDS, _FEWEST_ROWS = 5, 15
_ROWS_A_COMPONENT = ((150, 16), (40, 48), (12, 128))  # and the most components
_FITTED_ROWS, _JUDGED_ROWS = 12_000, 2_000
_JUDGING_WORK = 4e6  # rows × squared columns
_NEARLY_AS_LIKELY = 0.06  # in twice the log-likelihood of a cell
_MOST_PASSES = 8
_PRIOR_CELLS = 100
_DEGREES_OF_FREEDOM, _STRONG_RIDGE = 8.0, 3.0
_HEAVY_TAIL_DEGREES, _DIAGONAL_RIDGE = 3.0, 100.0
_MOST_JOINED = 32  # columns and indicators, for categories to stand within each component's Gaussian
_EXCESS = 0.5  # the share of the members' disagreement that is taken back
_MANY_ROWS, _LEAST_GAIN = 30_000, 0.01  # with this many rows to fill, larger mixtures must show such a gain first
_FEW_ROWS = 500
_MUCH_WORK, _SOME_GAIN = 1.5e6, 0.002  # and a lesser one with this many rows × squared columns to fit
_FILLING_WORK = 1e10  # rows × components × squared columns


def _size(rows: int, each: int, most: int) -> int:
    """A number of components that fills whole vectors, or divides one."""
    wanted = min(rows / each, most)
    return int(2 ** round(np.log2(max(wanted, 1)))) if wanted < LANES else LANES * round(wanted / LANES)


@dataclass(frozen=True)
class Mixture(Method):
    """Maximise the likelihood of rows as a mixture of Gaussians with shrunken covariances, by EM from random starts.

    Mixtures of several sizes are each fitted `members` times, on four fifths of the rows. The sizes are then weighted,
    by column, to minimise the squared error at cells of the rows that a member did not see.
    """

    members: int = 10
    rows: int = 0
    """How many will be filled, if that is more than are fitted."""
    power_transform: Transform | None = None
    """The variables' Box-Cox choices, if any is not the identity. Some of the mixtures are fitted on that scale."""

    def for_validation(self) -> Self:
        return replace(self, members=2 if self.rows > _FEW_ROWS else _FOLDS)

    @staticmethod
    def suits(problem: Problem) -> bool:
        """Whether there are few enough columns for a full covariance, and enough rows to learn it from."""
        rows, columns = (np.count_nonzero(counts) for counts in problem.layout.cells.counts)
        numbers = columns - sum(map(len, problem.indicator_slots))
        return bool(numbers <= MOST_COLUMNS and columns <= 4 * MOST_COLUMNS and rows >= max(_FEWEST_ROWS, numbers / 2))

    def fit(self, problem: Problem) -> Scorer:
        layout, random = problem.layout, np.random.default_rng([problem.seed, _FOLDS])
        transform = problem.transform.standardised(layout.cells, True)
        distinct = originals(layout.cells, transform.levels()) == np.arange(layout.cells.shape[0])
        dense = layout.dense[random.permutation(np.flatnonzero(distinct & (layout.cells.counts[0] > 0)))[:_FITTED_ROWS]]
        categories = [lines for lines in problem.indicator_slots if layout.cells.counts[1][lines[0]]]
        numbers = np.setdiff1d(np.flatnonzero(layout.cells.counts[1]), np.concatenate([[], *categories]))
        judged = int(np.clip(_JUDGING_WORK / dense.shape[1] ** 2, _JUDGED_ROWS / 2, _JUDGED_ROWS))
        # The numbers that encode one variable are hidden together, as they go missing together.
        joint = [slots for slots in problem.encoded_slots if len(slots) > 1 and slots[0] in numbers]
        variables = [*np.setdiff1d(numbers, np.concatenate([[], *joint]))[:, None], *joint, *categories]
        planned = _planned(problem, transform, self.power_transform, numbers, categories, len(dense))

        def tried(planned: list[Ensemble], members: int) -> tuple[list[Ensemble], Floats, int, float]:
            ensembles, bags = _fitted(planned, dense, members, problem.seed)
            return ensembles, *_weighted(ensembles, bags, dense[:judged], transform, variables, categories)

        members, work = self.members, max(self.rows, 1) * (len(numbers) + 4) ** 2
        if self.rows > _MANY_ROWS or len(dense) * len(numbers) ** 2 > _MUCH_WORK:
            least = min((each.shape.size for each in planned if each.shape.size > 1), default=1)
            first = tried([each for each in planned if each.shape.size <= least], 1)
            if first[3] <= (_LEAST_GAIN if self.rows > _MANY_ROWS else _SOME_GAIN):
                planned = [each for each in planned if each.shape.size == 1]
            members = int(np.clip(_FILLING_WORK / work / sum(each.shape.size for each in planned), 1, members))
        ensembles, weights, sampler, _ = tried(planned, members)
        kept = np.flatnonzero(weights.any(axis=1))
        chosen = tuple(ensembles[at] for at in kept)
        return MixtureScorer(
            transform=transform,
            description=f"mixtures of {', '.join(map(str, sorted({each.shape.size for each in chosen})))} components",
            table=tabulate(chosen, weights[kept], transform, layout.dense, problem.slot_counts[0]),
            ensembles=chosen,
            weights=weights[kept],
            sampler=ensembles[sampler],
            method=self,
        )


def _fitted(planned: list[Ensemble], dense: Floats, count: int, seed: int) -> tuple[list[Ensemble], list[Booleans]]:
    """The ensembles with at least `count` members, and for each, which rows each member saw."""
    bags, tasks = [], []
    for at, ensemble in enumerate(planned):
        each, rows = ensemble.shape.members, ensemble.coded(dense)
        members = np.arange(-(-count // each) * each)
        # The first members of every ensemble leave out the same rows, on which they can all be compared.
        folds = np.tile(np.arange(len(dense)) % _FOLDS, (len(members) // _FOLDS + 1, 1))
        folds[1:] = np.random.default_rng([seed, at]).permuted(folds[1:], axis=1)
        bags.append((members % _FOLDS != folds[members // _FOLDS].T) | (len(dense) < 2))
        ordered = rows.take(rows.by_pattern)
        tasks += [(at, first, ordered, bags[-1][rows.by_pattern, first : first + each]) for first in members[::each]]

    def run(task: tuple[int, int, Coded, Floats]) -> Floats:
        at, first, rows, own = task
        return fit_batch(rows, own, planned[at].shape, np.random.default_rng([seed, at, first]))

    batches = list(zip(tasks, threads.each(run, tasks), strict=True))
    return [each.with_batches([own for task, own in batches if task[0] == at]) for at, each in enumerate(planned)], bags


def _planned(
    problem: Problem,
    transform: Transform,
    power_transform: Transform | None,
    numbers: Integers,
    categories: list[Integers],
    rows: int,
) -> list[Ensemble]:
    """Ensembles with no member yet. Categories are indicators within the Gaussian, or independent beside it."""
    transforms = [transform]
    if power_transform is not None:
        transforms.append(power_transform.standardised(problem.layout.cells, True))
    everything, planned = np.concatenate([numbers, *categories]), []

    def add(shape: Shape, own: Transform, joined: bool) -> None:
        apart = () if joined else tuple(categories)
        planned.append(Ensemble(shape, own, everything if joined else numbers, apart, np.zeros(0)))

    few, joined = rows < 50 * len(everything), len(everything) <= MOST_COLUMNS
    add(Shape(1, ridge=0.1), transforms[-1], joined)
    if few or power_transform is not None:
        add(Shape(1, ridge=_STRONG_RIDGE if few else 0.1), transform, joined)
    sizes = (
        sorted({_size(rows, *each) for each in _ROWS_A_COMPONENT} - {1}) if len(numbers) <= _MOST_MIXED_COLUMNS else []
    )
    for size in sizes:
        for own in transforms:
            add(Shape(size, _DEGREES_OF_FREEDOM), own, False)
        if few and size == sizes[-1]:  # too few rows to learn each component's correlations
            add(Shape(size, _HEAVY_TAIL_DEGREES, _DIAGONAL_RIDGE), transform, False)
        if categories and len(everything) <= _MOST_JOINED and size <= 2 * LANES:
            add(Shape(size, _DEGREES_OF_FREEDOM), transforms[-1], True)
    return planned


def _weighted(
    ensembles: list[Ensemble],
    bags: list[Booleans],
    dense: Floats,
    transform: Transform,
    variables: list[Integers],
    categories: list[Integers],
) -> tuple[Floats, int, float]:
    """Each ensemble's weight for each line; the place of the one whose whole predictive distribution is best; and the
    share of the squared error that the blend saves over the best single Gaussian.

    In each of a few passes, every row has other variables hidden, and is predicted by the members that never saw it.
    """
    fair = np.all([~each[: len(dense)].all(axis=1) for each in bags], axis=0) | (len(dense) < 2)
    dense, bags = dense[fair], [each[: len(fair)][fair] for each in bags]
    width, passes = len(transform.scales), min(max(len(variables), 1), _MOST_PASSES)
    (owners, units), turns = owners_and_units(categories, transform.scales), np.full((len(dense), dense.shape[1]), -1)
    drawn = np.random.default_rng(0).permuted(np.tile(np.arange(len(variables)) % passes, (len(dense), 1)), axis=1)
    for lines, own in zip(variables, drawn.T, strict=True):
        turns[:, lines] = own[:, None]
    rows, columns = np.nonzero(~np.isnan(dense) & (transform.scales[: dense.shape[1]] > 0))
    truth = transform.scores(dense[rows, columns], columns)
    stacked = np.where(turns == np.arange(passes)[:, None, None], np.nan, dense).reshape(-1, dense.shape[1])
    copies = turns[rows, columns] * len(dense) + rows

    def judged(at: int) -> Floats:
        ensemble, unseen = ensembles[at], ~bags[at] | bags[at].all(axis=1, keepdims=True)
        places = np.zeros(width, int)
        places[ensemble.lines] = np.arange(len(ensemble.lines))
        found = ensemble.moments(stacked, np.tile(unseen, (passes, 1)), (copies, places[columns]))
        found = as_scores(found, transform, columns)
        # The few members that did not see a row disagree more than all of them will.
        count = unseen.sum(axis=1)[rows]
        excess = found[1] / np.maximum(count - 1, 1) * (1 - count / ensemble.members)
        return np.array([found[0] - truth, excess, found[1] + found[2]])

    errors, excess, variances = np.array(threads.each(judged, range(len(ensembles)))).transpose(1, 0, 2)
    grams = column_grams(errors, owners[columns], units[columns] ** 2, width)
    for at, own in enumerate(excess):
        grams[:, at, at] -= _EXCESS * np.minimum(
            np.bincount(owners[columns], own * units[columns] ** 2, width), 0.3 * grams[:, at, at]
        )
    counts = np.bincount(owners[columns], minlength=width) / np.maximum(np.bincount(owners, minlength=width), 1)
    weights = shrunk_weights(
        grams.sum(axis=0) / max(counts.sum(), 1) + 1e-12 * np.eye(len(errors)), grams, counts, _PRIOR_CELLS
    )
    losses = np.sum(np.minimum(errors**2 / (variances + 1e-3), 50) + np.log(variances + 1e-3), axis=1)
    # Too few components blunt an interaction, so of those that are nearly as likely, the largest draws.
    near = np.flatnonzero(losses <= losses.min() + _NEARLY_AS_LIKELY * len(truth))
    sampler = int(min(near, key=lambda at: (-ensembles[at].shape.size, losses[at])))
    single = grams.diagonal(axis1=1, axis2=2)[:, [each.shape.size == 1 for each in ensembles]].min(axis=1).sum()
    saved = 1 - np.einsum("ic,cij,jc->", weights, grams, weights) / max(single, 1e-300)
    return weights[:, owners], sampler, float(saved)

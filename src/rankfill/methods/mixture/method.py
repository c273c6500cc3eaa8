"""Choosing the ensembles that suit a table, fitting them, and weighting them on rows that they did not see."""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from rankfill.common.arrays import Array, Booleans, Floats, Integers
from rankfill.engine import threads
from rankfill.engine.kernels.vectors import LANES
from rankfill.engine.repeats import originals
from rankfill.methods.base import Method, Problem
from rankfill.methods.mixture.em import Coded, Shape, fit_batch
from rankfill.methods.mixture.ensemble import Ensemble
from rankfill.methods.mixture.scorer import MixtureScorer, tabulate
from rankfill.methods.mixture.weighting import Stack, stack_ensembles
from rankfill.methods.scorer import Scorer
from rankfill.transforms.transform import Transform

MOST_COLUMNS = 160  # of one Gaussian
_MOST_MIXED_COLUMNS = 48  # of a Gaussian with others beside it
_MOST_WITH_INDICATORS = 32  # columns and indicators, for categories to stand within each component's Gaussian
_FEWEST_ROWS = 15
_FEW_ROWS = 500
_FOLDS = 5

_MIXTURE_SIZES = ((150, 16), (40, 48), (12, 128))  # rows for each component, and the most components
_DEGREES_OF_FREEDOM = 8.0
_HEAVY_TAIL_DEGREES = 3.0
_WEAK_RIDGE = 0.1
_STRONG_RIDGE = 3.0
_DIAGONAL_RIDGE = 100.0

_TRAINING_ROWS = 12_000
_VALIDATION_ROWS = 2_000
_VALIDATION_WORK = 4e6  # rows × squared columns
_FILLING_WORK = 1e10  # rows × components × squared columns
# Where mixtures are costly, the smallest must first show a gain over a single Gaussian.
_MANY_ROWS = 30_000  # to fill
_GAIN_FOR_MANY_ROWS = 0.01
_MUCH_WORK = 1.5e6  # rows × squared columns, to fit
_GAIN_FOR_MUCH_WORK = 0.002


@dataclass(frozen=True, eq=False)
class _Training:
    """The rows to fit, and the column slots of their numbers, of each category, and of each variable of any kind."""

    dense: Floats
    transform: Transform
    numbers: Integers
    categories: list[Integers]
    variables: list[Integers]
    seed: int

    @classmethod
    def of(cls, problem: Problem) -> Self:
        """With distinct rows, in random order."""
        layout = problem.layout
        row_counts, column_counts = layout.cells.counts
        transform = problem.transform.standardised(layout.cells, True)
        is_distinct = originals(layout.cells, transform.levels()) == np.arange(layout.cells.shape[0])
        random = np.random.default_rng([problem.seed, _FOLDS])
        rows = random.permutation(np.flatnonzero(is_distinct & (row_counts > 0)))[:_TRAINING_ROWS]

        categories = [slots for slots in problem.indicator_slots if column_counts[slots[0]]]
        numbers = np.setdiff1d(np.flatnonzero(column_counts), np.concatenate([[], *categories]))
        # The numbers that encode one variable are hidden together, as they go missing together.
        joint = [slots for slots in problem.encoded_slots if len(slots) > 1 and slots[0] in numbers]
        single = np.setdiff1d(numbers, np.concatenate([[], *joint]))
        variables = [*single[:, None], *joint, *categories]
        return cls(layout.dense[rows], transform, numbers, categories, variables, problem.seed)

    def fit_stack(self, planned: list[Ensemble], members: int) -> Stack:
        ensembles, bags = _fit_members(planned, self.dense, members, self.seed)
        affordable_rows = _VALIDATION_WORK / self.dense.shape[1] ** 2
        row_count = int(np.clip(affordable_rows, _VALIDATION_ROWS / 2, _VALIDATION_ROWS))
        return stack_ensembles(ensembles, bags, self.dense[:row_count], self.transform, self.variables, self.categories)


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
        training = _Training.of(problem)
        power_transform = self.power_transform
        if power_transform is not None:
            power_transform = power_transform.standardised(problem.layout.cells, True)
        planned, members = self._within_budget(_plan(training, power_transform), training)
        stack = training.fit_stack(planned, members)

        kept = np.flatnonzero(stack.weights.any(axis=1))
        ensembles = tuple(stack.ensembles[number] for number in kept)
        weights = stack.weights[kept]
        sizes = sorted({ensemble.shape.size for ensemble in ensembles})
        return MixtureScorer(
            transform=training.transform,
            description=f"mixtures of {', '.join(map(str, sizes))} components",
            table=tabulate(ensembles, weights, training.transform, problem.layout.dense, problem.slot_counts[0]),
            ensembles=ensembles,
            weights=weights,
            sampler=stack.ensembles[stack.sampler],
            method=self,
        )

    def _within_budget(self, planned: list[Ensemble], training: _Training) -> tuple[list[Ensemble], int]:
        """The ensembles that are worth their cost, and how many members each can have."""
        width = len(training.numbers)
        has_many_rows = self.rows > _MANY_ROWS
        if not has_many_rows and len(training.dense) * width**2 <= _MUCH_WORK:
            return planned, self.members

        smallest = min((ensemble.shape.size for ensemble in planned if ensemble.shape.size > 1), default=1)
        pilot = training.fit_stack([ensemble for ensemble in planned if ensemble.shape.size <= smallest], members=1)
        if pilot.gain <= (_GAIN_FOR_MANY_ROWS if has_many_rows else _GAIN_FOR_MUCH_WORK):
            planned = [ensemble for ensemble in planned if ensemble.shape.size == 1]

        work_per_component = max(self.rows, 1) * (width + 4) ** 2
        components = sum(ensemble.shape.size for ensemble in planned)
        return planned, int(np.clip(_FILLING_WORK / work_per_component / components, 1, self.members))


def _plan(training: _Training, power_transform: Transform | None) -> list[Ensemble]:
    """Ensembles with no member yet. Categories are indicators within the Gaussian, or independent beside it."""
    plain = training.transform
    transforms = [plain] if power_transform is None else [plain, power_transform]
    all_slots = np.concatenate([training.numbers, *training.categories])
    has_few_rows = len(training.dense) < 50 * len(all_slots)
    planned = []

    def add(shape: Shape, transform: Transform, as_indicators: bool) -> None:
        numbers = all_slots if as_indicators else training.numbers
        categories = () if as_indicators else tuple(training.categories)
        planned.append(Ensemble(shape, transform, numbers, categories, np.zeros(0)))

    fits_one_gaussian = len(all_slots) <= MOST_COLUMNS
    add(Shape(1, ridge=_WEAK_RIDGE), transforms[-1], as_indicators=fits_one_gaussian)
    if has_few_rows or power_transform is not None:
        add(Shape(1, ridge=_STRONG_RIDGE if has_few_rows else _WEAK_RIDGE), plain, as_indicators=fits_one_gaussian)
    if len(training.numbers) > _MOST_MIXED_COLUMNS:
        return planned

    sizes = sorted({_component_count(len(training.dense), *limits) for limits in _MIXTURE_SIZES} - {1})
    for size in sizes:
        for transform in transforms:
            add(Shape(size, _DEGREES_OF_FREEDOM), transform, as_indicators=False)
        if has_few_rows and size == sizes[-1]:  # too few rows to learn each component's correlations
            add(Shape(size, _HEAVY_TAIL_DEGREES, _DIAGONAL_RIDGE), plain, as_indicators=False)
        if training.categories and len(all_slots) <= _MOST_WITH_INDICATORS and size <= 2 * LANES:
            add(Shape(size, _DEGREES_OF_FREEDOM), transforms[-1], as_indicators=True)
    return planned


def _component_count(rows: int, rows_per_component: int, most: int) -> int:
    """A number of components that fills whole vectors, or divides one."""
    wanted = min(rows / rows_per_component, most)
    if wanted < LANES:
        return int(2 ** round(np.log2(max(wanted, 1))))
    return LANES * round(wanted / LANES)


class _BatchTask(NamedTuple):
    ensemble: int
    first_member: int
    rows: Coded
    bags: Floats


def _fit_members(
    planned: list[Ensemble], dense: Floats, least_members: int, seed: int
) -> tuple[list[Ensemble], list[Booleans]]:
    """The ensembles with whole batches of members, and for each, which rows each member saw."""
    bags = []
    tasks = []
    for number, ensemble in enumerate(planned):
        per_batch = ensemble.shape.members
        members = np.arange(-(-least_members // per_batch) * per_batch)
        ensemble_bags = _draw_bags(len(dense), members, np.random.default_rng([seed, number]))
        bags.append(ensemble_bags)

        rows = ensemble.coded(dense)
        ordered_rows = rows.take(rows.by_pattern)
        for first in members[::per_batch]:
            batch_bags = ensemble_bags[rows.by_pattern, first : first + per_batch]
            tasks.append(_BatchTask(number, first, ordered_rows, batch_bags))

    def run(task: _BatchTask) -> Floats:
        random = np.random.default_rng([seed, task.ensemble, task.first_member])
        return fit_batch(task.rows, task.bags, planned[task.ensemble].shape, random)

    batches: list[list[Floats]] = [[] for _ in planned]
    for task, batch in zip(tasks, threads.each(run, tasks), strict=True):
        batches[task.ensemble].append(batch)
    return [ensemble.with_batches(batches[number]) for number, ensemble in enumerate(planned)], bags


def _draw_bags(row_count: int, members: Integers, random: np.random.Generator) -> Array:
    """(rows, members): whether the member sees the row. Members leave out the folds in turn, as in repeated k-fold."""
    folds = np.tile(np.arange(row_count) % _FOLDS, (len(members) // _FOLDS + 1, 1))
    # The first members of every ensemble leave out the same rows, on which they can all be compared.
    folds[1:] = random.permuted(folds[1:], axis=1)
    return np.asarray((members % _FOLDS != folds[members // _FOLDS].T) | (row_count < 2))

"""Choosing the ensembles that suit a table, fitting them, and weighting them on rows that they did not see."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.engine import threads
from rankfill.engine.kernels.vectors import LANES
from rankfill.methods.base import Method, Problem
from rankfill.methods.gaussian import MOST_COLUMNS
from rankfill.methods.mixture.em import Shape, fit_batch
from rankfill.methods.mixture.ensemble import Ensemble
from rankfill.methods.mixture.scorer import MixtureScorer, tabulate
from rankfill.methods.mixture.weighting import OutOfBag
from rankfill.methods.scorer import Scorer
from rankfill.methods.training import Training
from rankfill.transforms.transform import Transform

_FOLDS = 5
_MOST_WITH_INDICATORS = 32  # columns and indicators, for categories to stand within each component's Gaussian
_SIZES = ((100, 16), (40, 48), (12, 128))  # rows for each component, and the most components
_ROWS_A_COLUMN = 10  # in each of the sampler's components, at the least
_MOST_IN_SAMPLER = 8  # components. More blunt a curve under MAR, where they extrapolate from few rows each
_DEGREES_OF_FREEDOM = 8.0
_WEAK_RIDGE = 0.1
_FAINT_RIDGE = 1e-4  # so that an exact relation can win
_TOLERANCE = 3e-3
_WORK = 4e10  # for one ensemble: components × rows × cubed columns
_LEAST_GAIN = 0.005  # of the squared error, which one size must save for the next to be tried


@dataclass(frozen=True)
class Mixture(Method):
    """Maximise the likelihood of rows as a mixture of Gaussians with shrunken covariances, by EM from random starts.

    Mixtures of growing size are each fitted up to `members` times, on four fifths of the rows, for as long as they
    gain. They are weighted, by column, to minimise the squared error at cells of the rows that a member did not see.
    """

    members: int = 10
    rows: int = 0
    """How many will be filled, if that is more than are fitted."""
    power_transform: Transform | None = None
    """The variables' Box-Cox choices, if any is not the identity. Some of the mixtures are fitted on that scale."""

    def for_validation(self) -> Self:
        return replace(self, members=2)

    def fit(self, problem: Problem) -> Scorer:
        training = Training.of(problem)
        scaled = Training.of(problem, self.power_transform)
        out_of_bag = OutOfBag.of(training)
        ensembles: list[Ensemble] = []
        errors: list[Floats] = []
        least_loss = np.inf
        for planned in _plan(training, scaled):
            for ensemble, bags in self._fitted(planned, scaled, [problem.seed, len(ensembles)]):
                ensembles.append(ensemble)
                errors.append(out_of_bag.errors(ensemble, bags))
            weights, loss = out_of_bag.weights(np.array(errors))
            if loss > (1 - _LEAST_GAIN) * least_loss:
                break
            least_loss = loss

        kept = np.flatnonzero(weights.any(axis=1))
        weighted = tuple(ensembles[number] for number in kept)
        sizes = sorted({ensemble.shape.size for ensemble in weighted})
        return MixtureScorer(
            transform=training.transform,
            description=f"mixtures of {', '.join(map(str, sizes))} components",
            table=tabulate(weighted, weights[kept], training.transform, problem.layout.dense, problem.slot_counts[0]),
            ensembles=weighted,
            weights=weights[kept],
            sampler=ensembles[0],
            method=self,
        )

    def _fitted(self, planned: list[Ensemble], training: Training, seed: list[int]) -> list[tuple[Ensemble, Booleans]]:
        """The ensembles with as many members as they can afford, and for each, which rows each member saw."""
        row_count = len(training.dense)
        order = planned[0].coded(training.dense).by_pattern
        coded = [(each.coded(training.dense[order]), each.coded(training.drawn[order])) for each in planned]
        bags = []
        tasks = []
        for number, ensemble in enumerate(planned):
            shape = ensemble.shape
            # Filling a row costs about a tenth of fitting one.
            work = shape.size * (row_count + self.rows / 10) * (len(ensemble.numbers) + 4) ** 3
            batch_count = -(-int(np.clip(_WORK / work, 1, self.members)) // shape.members)
            bags.append(_draw_bags(row_count, batch_count * shape.members, np.random.default_rng([*seed, number])))
            tasks += [(number, batch_bags) for batch_bags in np.split(bags[-1][order], batch_count, axis=1)]

        def run(task: int) -> Floats:
            number, batch_bags = tasks[task]
            random = np.random.default_rng([*seed, number, task])
            return fit_batch(*coded[number], batch_bags, planned[number].shape, _TOLERANCE, random)

        batches: list[list[Floats]] = [[] for _ in planned]
        for (number, _), batch in zip(tasks, threads.each(run, range(len(tasks))), strict=True):
            batches[number].append(batch)
        return [(ensemble.with_batches(batches[number]), bags[number]) for number, ensemble in enumerate(planned)]


def _plan(plain: Training, scaled: Training) -> list[list[Ensemble]]:
    """Ensembles with no member yet, in rounds of growing size. The very first is the sampler.

    Categories are indicators within each Gaussian, or independent beside it.
    """
    indicators = tuple(category.slots for category in plain.categories if not category.is_coded)
    all_slots = np.concatenate([plain.number_slots, *indicators])
    transforms = [scaled.transform] if scaled is plain else [scaled.transform, plain.transform]
    row_count = len(plain.dense)

    def ensemble(shape: Shape, transform: Transform, most_with_indicators: int = 0) -> Ensemble:
        if len(all_slots) <= most_with_indicators:
            return Ensemble(shape, transform, all_slots, (), np.zeros(0))
        return Ensemble(shape, transform, plain.number_slots, indicators, np.zeros(0))

    affordable = _WORK / row_count / (min(len(all_slots), MOST_COLUMNS) + 4) ** 3
    sizes = [_component_count(min(row_count / rows, most, affordable)) for rows, most in _SIZES]
    sampler_size = min(
        sizes[0], _MOST_IN_SAMPLER, _component_count(row_count / max(_ROWS_A_COLUMN * len(all_slots), 1))
    )
    # Student's t predicts better, but its draws are biased under MAR. So the sampler's components are Gaussian.
    sampler = ensemble(Shape(sampler_size, ridge=_WEAK_RIDGE), scaled.transform, MOST_COLUMNS)
    rounds = [[sampler, ensemble(Shape(1, ridge=_FAINT_RIDGE), scaled.transform, MOST_COLUMNS)]]
    for size in sorted(set(sizes) - {1}):
        shape = Shape(size, _DEGREES_OF_FREEDOM)
        rounds.append([ensemble(shape, transform) for transform in transforms])
        if indicators and len(all_slots) <= _MOST_WITH_INDICATORS and size <= 2 * LANES:
            rounds[-1].append(ensemble(shape, scaled.transform, _MOST_WITH_INDICATORS))
    return rounds


def _component_count(wanted: float) -> int:
    """A number of components that fills whole vectors, or divides one."""
    if wanted < LANES:
        return int(2 ** round(np.log2(max(wanted, 1))))
    return LANES * round(wanted / LANES)


def _draw_bags(row_count: int, member_count: int, random: np.random.Generator) -> Booleans:
    """(rows, members): whether the member sees the row. Members leave out the folds in turn, as in repeated k-fold."""
    members: Integers = np.arange(member_count)
    folds = np.tile(np.arange(row_count) % _FOLDS, (member_count // _FOLDS + 1, 1))
    # The first members of every ensemble leave out the same rows, on which they can all be compared.
    folds[1:] = random.permuted(folds[1:], axis=1)
    return np.asarray((members % _FOLDS != folds[members // _FOLDS].T) | (row_count < 2))

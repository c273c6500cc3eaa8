"""The multilevel model as a method, and its scorer."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.settings import require
from rankfill.data.labels import Labels, identity
from rankfill.engine.cells import Cells, as_dense
from rankfill.engine.layout import Layout
from rankfill.methods.base import Method, Problem
from rankfill.methods.gaussian import Gaussian, Patterns, fit_gaussian
from rankfill.methods.scorer import Scorer
from rankfill.methods.tabulated import RedrawingScorer
from rankfill.methods.training import Training
from rankfill.methods.units.multilevel import Effects, Multilevel

_STEPS, _BOOTSTRAP_STEPS = 20, 10
_LEAST_CORRELATION = 0.05  # within a unit, for it to matter to an analysis
_VARIANCE_DRAWS = 10
_MOST_WITH_INDICATORS = 24  # columns. More cost their cube, and say little of a unit
_MOST_ROWS = 12_000  # to fit
_WORK = 2e7  # for one step: units × cubed columns


def _members_of(layout: Layout, height: int) -> tuple[Integers, Labels]:
    """By row slot, and with the units' names. A row with no unit is one by itself, after the others."""
    units = layout.data.schema.units if layout.data is not None else None
    members = np.full(height, -1)
    if units is None or units.members.max(initial=-1) < 0:
        return np.arange(height), Labels.range(0)
    members[layout.rows.slots] = units.members
    members[members < 0] = len(units.names) + np.arange(np.sum(members < 0))
    return members, units.names


def _some_units(scores: Floats, members: Integers, random: np.random.Generator) -> tuple[Floats, Integers]:
    """The rows of as many random units as a fit can afford, and those units numbered afresh."""
    occupied = np.flatnonzero(~np.isnan(scores).all(axis=1))
    unit_count, width = members.max() + 1, scores.shape[1]
    share = min(_MOST_ROWS / max(len(occupied), 1), _WORK / width**3 / unit_count)
    is_chosen = random.permutation(unit_count) < max(share * unit_count, 4 * width)
    rows = random.permutation(occupied[is_chosen[members[occupied]]])[: 2 * _MOST_ROWS]
    return scores[rows], np.unique(members[rows], return_inverse=True)[1]


@dataclass(frozen=True, eq=False, kw_only=True)
class UnitEffectsScorer(RedrawingScorer):
    """The `model` is of the column `slots`. `members` has each row slot's unit.

    `effects` (2, units, slots) has the means and variances of the effects of the units that have `names`. They are
    the prior for further rows of those units. `folded` says that these rows are not those that were fitted.
    """

    slots: Integers
    model: Multilevel
    members: Integers
    names: Labels
    effects: Floats
    folded: bool = False

    keeps_shape = True
    folding_sides = (0,)

    def _scores(self, dense: Floats) -> Floats:
        """With empty rows for the slots past the cells'."""
        scores = np.full((len(self.members), len(self.slots)), np.nan)
        scores[: len(dense)] = self.transform.scores(dense[:, self.slots], self.slots)
        return scores

    def tabulated(self, layout: Layout, height: int) -> Self:
        members, names = _members_of(layout, height)
        scorer = replace(self, members=members)
        scores = scorer._scores(layout.dense)
        patterns, within = Patterns.of(scores), self.model.within
        known = np.full((2, members.max() + 1, len(self.slots)), np.nan)
        earlier = self.names.search(names.values)
        known[:, np.flatnonzero(earlier >= 0)] = self.effects[:, earlier[earlier >= 0]]
        random = np.random.default_rng(0)
        effects = self.model.effects(
            within.given(scores, patterns), members, _VARIANCE_DRAWS, random, known=tuple(known)
        )

        def predictions(by_unit: Floats) -> tuple[Floats, Floats]:
            given = within.given(scores - by_unit[members], patterns)
            means, least_variances = given.given_the_rest()
            return means + by_unit[members], np.maximum(given.variances, least_variances)

        means, noise = predictions(effects.means)
        uncertainty = sum((predictions(draw)[0] - means) ** 2 for draw in effects.draws) / _VARIANCE_DRAWS
        table = np.zeros((3, height, len(self.transform.scales)), np.float32)
        table[2] = 1
        table[:, :, self.slots] = means, uncertainty, noise
        named = np.array([effects.means, effects.variances])[:, : len(names)]
        return replace(scorer, table=table, names=names, effects=named)

    def fold(self, layout: Layout, features: Floats, side: int) -> Self:
        return replace(self.tabulated(layout, layout.cells.shape[0] + 1), folded=True)

    def clusters(self, columns: Integers) -> Booleans:
        between, within = np.diag(self.model.between), np.diag(self.model.within.covariance)
        is_amount = self.transform.levels()[self.slots] > 2  # a Gaussian draws an indicator poorly
        return np.isin(columns, self.slots[is_amount & (between > _LEAST_CORRELATION * (between + within))])

    def forgetting_rows(self) -> Self:
        return replace(self, names=Labels.range(0), effects=self.effects[:, :0])

    def redraws(
        self, cells: Cells, rows: Integers, drafts: Iterable[Floats], slots: Booleans, random: np.random.Generator
    ) -> Iterator[Floats]:
        """Each draw has a model that is refitted under random weights on the units, then their effects, then gaps."""
        observed = self._scores(as_dense(cells))
        for draft in drafts:
            scores = observed.copy()
            drafted = self.transform.scores(draft[:, self.slots], self.slots)
            scores[rows] = np.where(np.isnan(scores[rows]) & ~slots[self.slots], drafted, scores[rows])
            model, effects = self._drawn_effects(observed, scores, random)
            by_row = effects[self.members]

            # A slot outside the model is standard normal in scores.
            drawn = random.standard_normal(draft.shape)
            drawn[:, self.slots] = (by_row + model.within.draw(scores - by_row, random))[rows]
            yield np.where(slots, self.transform.unclipped(drawn, slice(None)), draft)

    def _drawn_effects(
        self, observed: Floats, scores: Floats, random: np.random.Generator
    ) -> tuple[Multilevel, Floats]:
        model = self.model
        if not self.folded:
            some, members = _some_units(observed, self.members, random)
            weights = random.standard_exponential(members.max() + 1)
            model = model.refitted(some, members, weights, _BOOTSTRAP_STEPS, random)
        found: Effects = model.effects(model.within.given(scores), self.members, 1, random)
        effects = found.draws[0]
        if self.folded:  # what the fitted rows said of these units is in their stored effects alone
            means, variances = self.effects
            effects[: len(means)] = means + np.sqrt(variances) * random.standard_normal(means.shape)
        return model, effects

    def verify(self, height: int, width: int, features: tuple[int, int]) -> None:
        super().verify(height, width, features)
        count = len(self.slots)
        require(self.slots.ndim == 1 and count and np.all(np.diff(np.r_[-1, self.slots, width]) > 0))
        self.model.within.verify(count)
        Gaussian(self.model.within.means, self.model.between).verify(count)
        require(self.members.shape == (height,) and self.members.min() >= 0 and np.bincount(self.members).all())
        require(self.effects.shape == (2, len(self.names), count) and np.all(self.effects[1] > 0))
        require(len(self.names) <= self.members.max() + 1)


def modelled_slots(problem: Problem) -> Integers:
    """The numbers and, as far as there is room, the commonest levels' indicators. The keys are left out."""
    units, columns = problem.schema.units, problem.layout.columns
    assert units is not None
    is_key = np.isin(list(map(identity, columns.labels.values[: problem.encoding.width])), units.keys)
    training, key_slots = Training.of(problem), columns.slots[is_key[problem.encoding.owners]]
    numbers = np.setdiff1d(np.intersect1d(training.number_slots, training.gaussian_slots), key_slots)
    indicators = np.setdiff1d(training.gaussian_slots, np.r_[numbers, key_slots])
    by_count = indicators[np.argsort(-np.nansum(training.dense[:, indicators], axis=0), kind="stable")]
    return np.union1d(numbers, by_count[: max(_MOST_WITH_INDICATORS - len(numbers), 0)])


@dataclass(frozen=True)
class UnitEffects(Method):
    """Maximise the likelihood of rows as a Gaussian plus a Gaussian effect of their unit, in every column at once."""

    def fit(self, problem: Problem) -> Scorer:
        layout, height = problem.layout, problem.slot_counts[0]
        slots = modelled_slots(problem)
        transform = problem.transform.standardised(layout.cells, True)
        random = np.random.default_rng(problem.seed)
        members = _members_of(layout, height)[0][: len(layout.dense)]
        scores, members = _some_units(transform.scores(layout.dense[:, slots], slots), members, random)

        pooled = fit_gaussian(scores)
        start = Multilevel(Gaussian(pooled.means, 0.7 * pooled.covariance), 0.3 * pooled.covariance)
        scorer = UnitEffectsScorer(
            transform=transform,
            description="unit effects",
            table=np.zeros(0),
            slots=slots,
            model=start.refitted(scores, members, np.ones(members.max() + 1), _STEPS, random),
            members=np.zeros(0, int),
            names=Labels.range(0),
            effects=np.zeros((2, 0, len(slots))),
            method=self,
        )
        return scorer.tabulated(layout, height)

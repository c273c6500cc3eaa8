"""The fitted trees: a model for each variable, on a base that they share."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.settings import require
from rankfill.engine import threads
from rankfill.engine.cells import Cells, as_dense
from rankfill.engine.layout import Layout
from rankfill.methods.gaussian import Conditional, Gaussian, fit_gaussian
from rankfill.methods.tabulated import RedrawingScorer, bootstrap_sample, row_blocks
from rankfill.methods.training import Nominal
from rankfill.methods.trees.variable import CategoryModel, Evidence, NumberModel
from rankfill.transforms.transform import Transform

VariableModel = NumberModel | CategoryModel


@dataclass(frozen=True, eq=False)
class Base:
    """A Gaussian over some column `slots`, in the scores of `transform`, and the categories that it holds in part."""

    gaussian: Gaussian
    transform: Transform
    slots: Integers
    groupings: tuple[Nominal, ...]

    @cached_property
    def places(self) -> Integers:
        """For each column slot, its place in the Gaussian, or −1."""
        places = np.full(len(self.transform.scales), -1)
        places[self.slots] = np.arange(len(self.slots))
        return places

    def scores(self, dense: Floats) -> Floats:
        return self.transform.scores(dense[:, self.slots], self.slots)

    def given(self, dense: Floats) -> Conditional:
        return self.gaussian.given(self.scores(dense))

    def groups(self, dense: Floats) -> Integers:
        return np.array([grouping.levels(dense) for grouping in self.groupings], int).reshape(-1, len(dense)).T

    def expected(self, means: Floats, variances: Floats, slots: Integers) -> Floats:
        """The mean values of scores with these moments."""
        return self.transform.bounds.clip(self.transform.unclipped(means, slots, variances), slots)

    def of_number(
        self, slot: int, completed: Floats, variances: Floats, groups: Integers, scale: Transform
    ) -> Evidence:
        """The evidence in `completed` rows, in the scores of another `scale`. `variances` are the number's own."""
        slots = np.array([slot])
        values = self.expected(completed[:, self.places[slots]], variances[:, None], slots)
        return Evidence(completed, scale.scores(values, slots), np.sqrt(variances), groups)

    def of_category(self, model: CategoryModel, completed: Floats, groups: Integers) -> Evidence:
        """The levels that the Gaussian lacks split what probability is left, by their shares."""
        slots = model.slots
        held = np.flatnonzero(self.places[slots] >= 0)
        probabilities = self.expected(completed[:, self.places[slots[held]]], np.zeros(1), slots[held])
        other_shares = model.shares.copy()
        other_shares[held] = 0
        remainders = np.maximum(1 - probabilities.sum(axis=1, keepdims=True), 0)
        means = remainders * other_shares / other_shares.sum()
        means[:, held] = probabilities

        is_own = [grouping.slots[0] == slots[0] for grouping in self.groupings]
        return Evidence(completed, means, np.ones(len(means)), np.where(is_own, -1, groups))

    def verify(self, width: int) -> None:
        self.transform.verify(0, width)
        require(self.slots.ndim == 1 and np.all(np.diff(np.r_[-1, self.slots, width]) > 0))
        self.gaussian.verify(len(self.slots))
        for grouping in self.groupings:
            grouping.verify(width)


def _evidence(
    base: Base, model: VariableModel, conditional: Conditional, groups: Integers, rows: Integers, scale: Transform
) -> Evidence:
    """In rows where the variable is a gap."""
    completed = conditional.completed[rows]
    if isinstance(model, CategoryModel):
        return base.of_category(model, completed, groups[rows])
    variances = conditional.variances[rows, base.places[model.slot]]
    return base.of_number(model.slot, completed, variances, groups[rows], scale)


def tabulate(base: Base, models: tuple[VariableModel, ...], transform: Transform, dense: Floats, height: int) -> Floats:
    """The scorer's table for these rows and then, up to `height`, for rows with no cell.

    The trees were fitted to the observed cells, so those get the Gaussian's prediction alone.
    """
    table = np.zeros((3, height, len(transform.scales)), np.float32)
    table[2] = 1

    def fill_block(rows: slice) -> None:
        block = np.full((rows.stop - rows.start, dense.shape[1]), np.nan)
        block[: len(dense[rows])] = dense[rows]
        conditional, groups = base.given(block), base.groups(block)
        means, _, noise = table[:, rows]
        scores, variances = conditional.given_the_rest()
        means[:, base.slots] = transform.scores(base.expected(scores, variances, base.slots), base.slots)
        noise[:, base.slots] = variances

        is_gap = np.isnan(block)
        for model in models:
            gaps = np.flatnonzero(is_gap[:, model.slots[0]])
            if not len(gaps):
                continue
            evidence = _evidence(base, model, conditional, groups, gaps, transform)
            if isinstance(model, NumberModel):
                means[gaps, model.slot], noise[gaps, model.slot] = model.moments(evidence)
                continue
            expected = model.expected(evidence)
            cells = gaps[:, None], model.slots
            means[cells] = transform.scores(expected, model.slots)
            scales = np.maximum(transform.scales[model.slots], 1e-3)
            noise[cells] = np.maximum(expected * (1 - expected), 0) / scales**2

    threads.each(fill_block, row_blocks(height))
    return table


@dataclass(frozen=True, eq=False, kw_only=True)
class TreesScorer(RedrawingScorer):
    """`folded` says that the rows are not those that were fitted."""

    base: Base
    models: tuple[VariableModel, ...]
    folded: bool = False

    keeps_shape = True
    reads_codes = True
    folding_sides = (0,)

    def fold(self, layout: Layout, features: Floats, side: int) -> Self:
        table = tabulate(self.base, self.models, self.transform, layout.dense, layout.cells.shape[0] + 1)
        return replace(self, table=table, folded=True)

    def redraws(
        self, cells: Cells, rows: Integers, drafts: Iterable[Floats], slots: Booleans, random: np.random.Generator
    ) -> Iterator[Floats]:
        """One variable after another, each given those drawn before it. Each draw has a bootstrapped Gaussian."""
        dense = as_dense(cells)
        observed = dense[rows]
        width = dense.shape[1]
        models = [model for model in self.models if slots[model.slots[0]]]
        base = self.base
        for draft in drafts:
            if not self.folded:
                scores = base.scores(bootstrap_sample(dense, random))
                weights = random.standard_exponential(len(scores))
                base = replace(base, gaussian=fit_gaussian(scores, weights, self.base.gaussian))

            known = np.where(np.isnan(observed) & ~slots[:width], draft[:, :width], observed)
            for block in row_blocks(len(rows)):
                self._complete(base, models, known[block], random)

            # A slot with no model is standard normal in scores.
            values = self.transform.unclipped(random.standard_normal(draft.shape), slice(None))
            np.copyto(values[:, :width], known, where=~np.isnan(known))
            yield np.where(slots, values, draft)

    def _complete(self, base: Base, models: list[VariableModel], dense: Floats, random: np.random.Generator) -> None:
        """Draw the gaps of these models' variables, in place."""
        for number in random.permutation(len(models)):
            model = models[number]
            gaps = np.flatnonzero(np.isnan(dense[:, model.slots[0]]))
            if not len(gaps):
                continue
            block = dense[gaps]
            groups = base.groups(block)
            evidence = _evidence(base, model, base.given(block), groups, np.arange(len(gaps)), self.transform)
            drawn = model.draw(evidence, random)
            if isinstance(model, NumberModel):
                drawn = self.transform.values(drawn[:, None], model.slots)
            dense[gaps[:, None], model.slots] = drawn

    def verify(self, height: int, width: int, features: tuple[int, int]) -> None:
        super().verify(height, width, features)
        self.base.verify(width)
        for model in self.models:
            model.verify(width, len(self.base.slots))
            require(len(model.effects) == len(self.base.groupings))
            require(isinstance(model, CategoryModel) or self.base.places[model.slot] >= 0)

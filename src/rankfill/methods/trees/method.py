"""Boosted trees as a method."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rankfill.common.arrays import Integers
from rankfill.engine import threads
from rankfill.methods.base import Method, Problem
from rankfill.methods.scorer import Scorer
from rankfill.methods.training import Nominal, Training
from rankfill.methods.trees.scorer import Base, TreesScorer, VariableModel, tabulate
from rankfill.methods.trees.variable import CategoryModel, NumberModel


@dataclass(frozen=True)
class Trees(Method):
    """Fit one Gaussian by EM, and boost trees on each variable's residuals from its leave-one-out conditional mean.

    Each variable's forest is the mean of `members` fits, which are stopped early on different rows.
    """

    members: int = 3

    def for_validation(self) -> Self:
        return replace(self, members=1)

    def fit(self, problem: Problem) -> Scorer:
        # Unlike other methods, this one reads the coded categories.
        transform = replace(problem.transform, unread=()).standardised(problem.layout.cells, True)
        training = Training.of(problem)
        slots = training.gaussian_slots
        groupings = tuple(each for each in training.categories if not np.isin(each.slots, slots).all())
        base = Base(training.gaussian, training.transform, slots, groupings)

        dense = training.dense
        conditional, groups = base.given(dense), base.groups(dense)
        has_own_gaps = ~np.isin(training.rows, problem.recipients)
        level_counts = [grouping.level_count for grouping in groupings]

        def fit_variable(variable: Integers | Nominal) -> list[VariableModel]:
            own_slots = variable.slots if isinstance(variable, Nominal) else variable
            random = np.random.default_rng([problem.seed, own_slots[0]])
            rows = np.flatnonzero(~np.isnan(dense[:, own_slots[0]]))
            if isinstance(variable, Nominal):
                # A filled feature betrays its gap, and gaps can tell a category, as follow-ups tell their gate.
                rows = rows[has_own_gaps[rows]] if has_own_gaps[rows].any() else rows
            places = base.places[own_slots]
            completed, variances = conditional.leaving_out(places[places >= 0], rows)
            settings = level_counts, self.members, random
            if isinstance(variable, Nominal):
                levels = variable.levels(dense)[rows]
                model = CategoryModel.of(variable, levels)
                return [model.fitted(base.of_category(model, completed, groups[rows]), levels, *settings)]

            models: list[VariableModel] = []
            for slot, slot_variances in zip(own_slots.tolist(), variances.T, strict=True):
                evidence = base.of_number(slot, completed, slot_variances, groups[rows], transform)
                models.append(NumberModel.fit(slot, evidence, transform.scores(dense[rows, slot], slot), *settings))
            return models

        numbers = [variable for variable in training.numbers if np.all(base.places[variable] >= 0)]
        variables: list[Integers | Nominal] = [*training.categories, *numbers]
        fitted = threads.each(fit_variable, variables)
        models = tuple(model for variable_models in fitted for model in variable_models)
        return TreesScorer(
            transform=transform,
            description="boosted trees",
            table=tabulate(base, models, transform, problem.layout.dense, problem.slot_counts[0]),
            base=base,
            models=models,
            method=self,
        )

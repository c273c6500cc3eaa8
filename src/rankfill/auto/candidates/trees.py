"""Boosted trees, which find thresholds and interactions, and alone can read a category of very many levels."""

from rankfill.auto.candidates.base import Candidate, Context, Variant, has_time_model, on_power_scale
from rankfill.methods.base import Problem
from rankfill.methods.training import fits_one_gaussian
from rankfill.methods.trees.method import Trees


class TreesCandidate(Candidate):
    def supports(self, problem: Problem) -> bool:
        # Beside a model of time they gain nothing, unless each unit has only a few times of its own.
        has_periods = has_time_model(problem) and not (problem.order and problem.order.has_own_times)
        is_plain_table = fits_one_gaussian(problem) and not has_periods
        return super().supports(problem) and (is_plain_table or bool(problem.transform.unread))

    def variants(self, context: Context) -> list[Variant]:
        trees = Variant("trees", Trees(), suits_categories=True)
        return [trees, *on_power_scale(trees, context, refines=True)]

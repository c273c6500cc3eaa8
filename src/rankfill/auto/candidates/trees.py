"""Boosted trees, which find thresholds and interactions, and alone can read a category of very many levels."""

from rankfill.auto.candidates.base import Candidate, Context, Variant, on_power_scale
from rankfill.auto.candidates.ordered import has_time_model
from rankfill.methods.base import Problem
from rankfill.methods.training import fits_one_gaussian
from rankfill.methods.trees.method import Trees


class TreesCandidate(Candidate):
    def supports(self, problem: Problem) -> bool:
        # Beside a model of time they gain nothing.
        is_plain_table = fits_one_gaussian(problem) and not has_time_model(problem)
        return super().supports(problem) and (is_plain_table or bool(problem.transform.unread))

    def variants(self, context: Context) -> list[Variant]:
        trees = Variant("trees", Trees(), suits_categories=True)
        return [trees, *on_power_scale(trees, context, refines=True)]

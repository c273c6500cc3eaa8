"""Mixtures of Gaussians over the rows, which follow a tall table's curves."""

from rankfill.auto.candidates.base import Candidate, Context, Variant, has_time_model
from rankfill.methods.base import Problem
from rankfill.methods.mixture.method import Mixture
from rankfill.methods.training import fits_one_gaussian


class MixtureCandidate(Candidate):
    def supports(self, problem: Problem) -> bool:
        return super().supports(problem) and fits_one_gaussian(problem)

    def variants(self, context: Context) -> list[Variant]:
        method = Mixture(rows=context.rows, power_transform=context.power_transform)
        # Beside a model of time it earns little weight, so its cheaper form serves.
        return [
            Variant(
                "mixture",
                method.for_validation() if has_time_model(context.problem) else method,
                suits_categories=True,
                is_joint=True,
            )
        ]

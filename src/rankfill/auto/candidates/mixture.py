"""Mixtures of Gaussians over the rows, which follow a tall table's curves."""

from rankfill.auto.candidates.base import Candidate, Context, Variant
from rankfill.auto.candidates.ordered import has_time_model
from rankfill.data.regime import Regime
from rankfill.methods.base import Problem
from rankfill.methods.mixture.method import Mixture

_FEWEST_UNITS = 150  # a panel with fewer gains nothing from a mixture


class MixtureCandidate(Candidate):
    regimes = (Regime.TABLE, Regime.PANEL, Regime.SERIES)

    def supports(self, problem: Problem) -> bool:
        periods_across = problem.order is not None and problem.order.axis == "columns" and has_time_model(problem)
        has_few_units = periods_across and problem.slot_counts[0] < _FEWEST_UNITS
        return super().supports(problem) and Mixture.suits(problem) and not has_few_units

    def variants(self, context: Context) -> list[Variant]:
        method = Mixture(rows=context.rows, power_transform=context.power_transform)
        # Beside a model of time it earns little weight, so its cheaper form serves.
        return [Variant("mixture", method.for_validation() if has_time_model(context.problem) else method)]

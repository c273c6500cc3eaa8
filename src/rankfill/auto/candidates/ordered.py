"""Models of time: Gaussian processes for a panel, and a vector autoregression for series."""

from rankfill.auto.candidates.base import Candidate, Context, Variant, on_power_scale
from rankfill.data.regime import Regime
from rankfill.methods.base import Problem
from rankfill.methods.ordered.panel import Panel
from rankfill.methods.ordered.series import Series

_FEWEST_PERIODS = 3
# The units that a panel's stationary kernel counts for, for each period: a few, or so many that it stands alone.
_WEAK_KERNEL, _STATIONARY = 3.0, 1e6


def has_time_model(problem: Problem) -> bool:
    """Periods across the columns must all be encoded alike."""
    order = problem.order
    if order is None or order.periods.max() + 1 < _FEWEST_PERIODS:
        return False
    return order.axis == "rows" or problem.encoding.is_identity or problem.schema.variables.axis is None


class PanelCandidate(Candidate):
    regimes = (Regime.PANEL,)

    def supports(self, problem: Problem) -> bool:
        return super().supports(problem) and has_time_model(problem)

    def variants(self, context: Context) -> list[Variant]:
        column_scales = bool(context.column_scales)
        panel = Variant("panel", Panel(column_scales, _WEAK_KERNEL))
        stationary = Variant("panel, stationary", Panel(column_scales, _STATIONARY), starts_from=panel.name)
        return [panel, stationary, *on_power_scale(panel, context)]


class SeriesCandidate(Candidate):
    regimes = (Regime.SERIES,)

    def supports(self, problem: Problem) -> bool:
        return super().supports(problem) and has_time_model(problem)

    def variants(self, context: Context) -> list[Variant]:
        series = Variant("series", Series(bool(context.column_scales)))
        return [series, *on_power_scale(series, context)]

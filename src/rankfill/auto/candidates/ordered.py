"""Models of time: Gaussian processes for a panel, a vector autoregression for series, and a structural model."""

from rankfill.auto.candidates.base import Candidate, Context, Variant, has_time_model, on_power_scale
from rankfill.data.regime import MOST_PANEL_PERIODS, Regime
from rankfill.methods.base import Problem
from rankfill.methods.ordered.panel import Panel
from rankfill.methods.ordered.series import Series
from rankfill.methods.ordered.structural import Structural

# The units that a panel's stationary kernel counts for, for each period: a few, or so many that it stands alone.
_WEAK_KERNEL, _STATIONARY = 3.0, 1e6


class _TimeCandidate(Candidate):
    relates_columns = False

    def supports(self, problem: Problem) -> bool:
        return super().supports(problem) and has_time_model(problem)


class PanelCandidate(_TimeCandidate):
    def supports(self, problem: Problem) -> bool:
        is_short = problem.order is not None and problem.order.periods.max() < MOST_PANEL_PERIODS
        return super().supports(problem) and is_short

    def variants(self, context: Context) -> list[Variant]:
        column_scales = bool(context.column_scales)
        panel = Variant("panel", Panel(column_scales, _WEAK_KERNEL))
        stationary = Variant("panel, stationary", Panel(column_scales, _STATIONARY), starts_from=panel.name)
        return [panel, stationary, *on_power_scale(panel, context)]


class SeriesCandidate(_TimeCandidate):
    regimes = (Regime.SERIES,)

    def variants(self, context: Context) -> list[Variant]:
        series = Variant("series", Series(bool(context.column_scales)))
        return [series, *on_power_scale(series, context)]


class StructuralCandidate(_TimeCandidate):
    def supports(self, problem: Problem) -> bool:
        """Many units with the same few periods tell a panel model more than each one's own past could."""
        order = problem.order
        if order is None or not super().supports(problem):
            return False
        height, width = problem.layout.shape
        units = order.groups.max() + 1 if order.groups is not None else width if order.axis == "rows" else height
        is_long = problem.schema.regime is Regime.SERIES or order.periods.max() >= 2 * units
        return bool(is_long or order.has_own_times)

    def variants(self, context: Context) -> list[Variant]:
        structural = Variant("structural", Structural(bool(context.column_scales)))
        return [structural, *on_power_scale(structural, context, refines=True)]

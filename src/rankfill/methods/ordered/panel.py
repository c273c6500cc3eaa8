"""Panels: many trajectories with few periods."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.common.settings import require
from rankfill.engine import threads
from rankfill.methods.base import Method, Problem
from rankfill.methods.ordered import grid
from rankfill.methods.ordered.process import Process, Trajectories, fit_kernel, fit_process, stationary
from rankfill.methods.ordered.scorer import OrderedScorer
from rankfill.methods.ordered.seasons import calendar_seasons
from rankfill.methods.scorer import Scorer


@dataclass(frozen=True, eq=False, kw_only=True)
class PanelScorer(OrderedScorer):
    """`kernels` has the parameters of each panel's stationary kernel, for times counted in `step`s.

    `processes` are kept where the periods are columns. Where they are rows, new rows bring periods of their own, and
    the processes are fitted again.
    """

    kernels: Floats
    step: float
    season: float
    strength: float
    processes: tuple[Process, ...] = ()

    def processes_of(self, stack: Floats) -> tuple[Process, ...]:
        def fit_panel(number: int) -> Process:
            kernel, _ = stationary(self.kernels[number], grid.times_of(self.order) / self.step, self.season)
            return fit_process(Trajectories(stack[number]), kernel, self.strength)

        return self.processes or tuple(threads.each(fit_panel, range(len(stack))))

    def moments(self, stack: Floats) -> Floats:
        pairs = zip(self.processes_of(stack), stack, strict=True)
        return np.stack([process.moments(Trajectories(panel)) for process, panel in pairs], axis=1)

    def drawn(self, stack: Floats, random: np.random.Generator) -> Iterator[Floats]:
        pairs = list(zip(self.processes_of(stack), map(Trajectories, stack), strict=True))
        while True:
            yield np.array([process.draw(trajectories, random) for process, trajectories in pairs])

    def verify(self, height: int, width: int, features: tuple[int, int]) -> None:
        super().verify(height, width, features)
        periods = len(self.order.times)
        if not self.couples_rows:
            panels = self.width // periods
        elif self.order.groups is None:
            panels = 1
        else:
            panels = self.width

        require(self.kernels.shape == (panels, 7))
        require(self.step > 0 and self.season >= 0 and self.strength > 0 and len(self.processes) in (0, panels))
        for process in self.processes:
            require(process.means.shape == (periods,))
            require(process.covariance.shape == process.mean_covariance.shape == (periods, periods))


@dataclass(frozen=True)
class Panel(Method):
    """Maximise the likelihood of trajectories as Student's t about their periods' means.

    Their sample covariance is shrunk to a stationary kernel, which is fitted by likelihood too. The kernel counts for
    `strength` trajectories for each period.
    """

    column_scales: bool
    strength: float

    def fit(self, problem: Problem) -> Scorer:
        order = problem.order
        layout = problem.layout
        assert order is not None
        times = grid.times_of(order)
        step = grid.step_of(times)
        period_span = np.ptp(times) / step + 1
        seasons = [season for season in calendar_seasons(order.unit, step) if 2 * season <= period_span]
        scorer = PanelScorer(
            transform=problem.transform.standardised(layout.cells, self.column_scales and order.axis == "rows"),
            description="panel",
            table=np.zeros(0),
            order=order,
            width=layout.cells.shape[1],
            kernels=np.zeros(0),
            step=step,
            season=float(seasons[0]) if seasons else 0.0,
            strength=self.strength,
            method=self,
        )

        start = problem.start
        if isinstance(start, PanelScorer) and np.array_equal(start.transform.powers, scorer.transform.powers):
            kernels = start.kernels  # they do not depend on the strength
        else:
            stack, _ = scorer.stack_of(layout.dense)
            panels = [Trajectories(panel) for panel in stack]
            kernels = np.array(threads.each(lambda panel: fit_kernel(panel, times / step, scorer.season), panels))
        return self.again(problem, replace(scorer, kernels=kernels))

    def again(self, problem: Problem, earlier: Scorer) -> Scorer:
        assert isinstance(earlier, PanelScorer)
        scorer = replace(earlier, processes=())
        stack, _ = earlier.stack_of(problem.layout.dense)
        if not scorer.couples_rows:
            scorer = replace(scorer, processes=scorer.processes_of(stack))
        return scorer.tabulated(problem.layout.dense, problem.slot_counts[0])

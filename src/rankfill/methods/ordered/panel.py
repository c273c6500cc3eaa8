"""Many lines with few periods."""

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
    """`kernels` has each panel's parameters, for times counted in `step`s. `processes` are kept where the periods are
    columns. Where they are rows, new rows bring periods of their own, and the processes are found again."""

    kernels: Floats
    step: float
    season: float
    strength: float
    processes: tuple[Process, ...] = ()

    def processes_of(self, stack: Floats) -> tuple[Process, ...]:
        def fitted(at: int) -> Process:
            kernel = stationary(self.kernels[at], grid.times_of(self.order) / self.step, self.season)[0]
            return fit_process(Trajectories(stack[at]), kernel, self.strength)

        return self.processes or tuple(threads.each(fitted, range(len(stack))))

    def moments(self, stack: Floats) -> Floats:
        pairs = zip(self.processes_of(stack), stack, strict=True)
        return np.stack([process.moments(Trajectories(lines)) for process, lines in pairs], axis=1)

    def drawn(self, stack: Floats, random: np.random.Generator) -> Iterator[Floats]:
        pairs = list(zip(self.processes_of(stack), map(Trajectories, stack), strict=True))
        while True:
            yield np.array([process.draw(lines, random) for process, lines in pairs])

    def verify(self, height: int, width: int, features: tuple[int, int]) -> None:
        super().verify(height, width, features)
        periods = len(self.order.times)
        panels = self.width // periods if not self.couples_rows else 1 if self.order.groups is None else self.width
        require(self.kernels.shape == (panels, 7))
        require(self.step > 0 and self.season >= 0 and self.strength > 0 and len(self.processes) in (0, panels))
        for process in self.processes:
            require(
                process.covariance.shape == process.mean_covariance.shape == process.means.shape * 2 == (periods,) * 2
            )


@dataclass(frozen=True)
class Panel(Method):
    """Maximise the likelihood of lines as Student's t about their periods' means. Their covariance is the lines' own,
    shrunk by `strength` lines for each period to a stationary kernel, which is fitted by likelihood too."""

    column_scales: bool
    strength: float

    def fit(self, problem: Problem) -> Scorer:
        order, layout = problem.order, problem.layout
        assert order is not None
        times = grid.times_of(order)
        step = grid.step_of(times)
        seasons = [each for each in calendar_seasons(order.unit, step) if 2 * each <= np.ptp(times) / step + 1]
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
            panels = [Trajectories(panel) for panel in scorer.stack_of(layout.dense)[0]]
            kernels = np.array(threads.each(lambda panel: fit_kernel(panel, times / step, scorer.season), panels))
        return self.again(problem, replace(scorer, kernels=kernels))

    def again(self, problem: Problem, earlier: Scorer) -> Scorer:
        assert isinstance(earlier, PanelScorer)
        scorer, stack = replace(earlier, processes=()), earlier.stack_of(problem.layout.dense)[0]
        scorer = scorer if scorer.couples_rows else replace(scorer, processes=scorer.processes_of(stack))
        return scorer.tabulated(problem.layout.dense, problem.slot_counts[0])

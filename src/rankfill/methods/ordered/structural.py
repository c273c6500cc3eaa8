"""Each series by itself, as a trend, seasons and autoregressive noise. Values are (series, periods)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.common.settings import require
from rankfill.data.schema import Order
from rankfill.engine import tables, threads
from rankfill.engine.kernels.kalman import FOURIER
from rankfill.methods.base import Method, Problem
from rankfill.methods.ordered import grid
from rankfill.methods.ordered.dynamics import PARAMETER_COUNT, Dynamics, fourier_terms, harmonics_of
from rankfill.methods.ordered.scorer import OrderedScorer
from rankfill.methods.ordered.seasons import calendar_cycles, find_seasons, phases_of
from rankfill.methods.scorer import Scorer

_FITTED_CELLS = 6_000  # over all the groups of series
_MOST_GROUPS = 8  # of series that share their dynamics
_CELLS_A_GROUP = 500  # at the least, unless each series is a variable of its own
_FEWEST_CYCLES = 1.5
_SEARCHED_SERIES = 64
_NO_SEASONS = np.zeros(0)

_Block = tuple[Integers, Dynamics, Floats, Floats]


@dataclass(frozen=True, eq=False)
class Standards:
    """A series is offsets + scales · its dynamics, with those two by (series, phase of the first season).

    The scale is zero at a phase that never varies, as solar power does not at night. `roughness` decides each series'
    dynamics. `profiles` are the last coefficients of its Fourier terms, from which later periods start.
    """

    offsets: Floats
    scales: Floats
    roughness: Floats
    profiles: Floats

    @classmethod
    def of(cls, values: Floats, times: Floats, seasons: Floats) -> "Standards":
        """By phase only where a series is then smoother. Scales that followed chance would make waves of a trend."""
        candidates, losses = [], []
        for own_seasons in (_NO_SEASONS, seasons)[: 1 + bool(len(seasons))]:
            phases = phases_of(times, own_seasons[0] if len(own_seasons) else 1)
            offsets, scales = _moments_by_phase(values, np.broadcast_to(phases, values.shape))
            unmeasured = cls(offsets, scales, np.zeros(0), np.zeros((len(values), 0)))
            roughness = _roughness(unmeasured.standardise(values, times, own_seasons)[0])
            candidates.append(replace(unmeasured, roughness=roughness))
            # Minus twice a random walk's log-likelihood, for each value. A phase that never varies settles it.
            losses.append(np.log(roughness) + 2 * np.log(scales + 1e-300).mean(axis=1))

        plain, phased = candidates[0], candidates[-1]
        is_phased = losses[-1] < losses[0]
        return replace(
            phased,
            offsets=np.where(is_phased[:, None], phased.offsets, plain.offsets),
            scales=np.where(is_phased[:, None], phased.scales, plain.scales),
            roughness=np.where(is_phased, phased.roughness, plain.roughness),
        )

    def standardise(self, values: Floats, times: Floats, seasons: Floats) -> tuple[Floats, Floats, Floats]:
        """The values in standard units, and each cell's offset and scale."""
        phases = phases_of(times, seasons[0] if len(seasons) else 1) % self.offsets.shape[1]
        offsets, scales = (np.take_along_axis(each, phases, axis=1) for each in (self.offsets, self.scales))
        if self.profiles.shape[1]:
            offsets = offsets + scales * (self.profiles @ fourier_terms(seasons, times[0]).T)
        return (values - offsets) / np.where(scales > 0, scales, np.nan), offsets, scales


def _moments_by_phase(values: Floats, phases: Integers) -> tuple[Floats, Floats]:
    """Offsets and scales. They follow the phase only as far as the log variances differ by more than chance."""
    counts = np.sum(~np.isnan(values), axis=1, keepdims=True)
    centres = np.nansum(values, axis=1, keepdims=True) / np.maximum(counts, 1)
    residuals = values - centres
    squares = np.nansum(residuals**2, axis=1, keepdims=True)
    # A series with few values takes the others' variance, and one with none the whole table's.
    usual = np.median(squares[counts > 1] / (counts[counts > 1] - 1)) if np.any(counts > 1) else 1.0
    variances = np.where(counts > 0, (squares + 3 * usual / (1 + counts)) / (counts - 1 + 3 / (1 + counts)), 1)

    seen = ~np.isnan(values)
    shape = len(values), int(phases.max(initial=0)) + 1
    places = (np.arange(len(values))[:, None] * shape[1] + phases)[seen]
    sizes, sums, sums_of_squares = (
        np.bincount(places, residuals[seen] ** power, shape[0] * shape[1]).reshape(shape) for power in (0, 1, 2)
    )
    means = sums / np.maximum(sizes, 1)
    ratios = (sums_of_squares - sums * means) / np.maximum(sizes - 1, 1) / (variances + 1e-300)
    is_steady = (sizes > 4) & (ratios < 1e-12)
    is_usable = (sizes > 2) & (ratios >= 1e-12)

    # The logarithms are random effects, with a known sampling variance.
    usable_counts = np.maximum(is_usable.sum(axis=1, keepdims=True), 1)
    logarithms = np.log(np.where(is_usable, ratios, 1))
    logarithms = is_usable * (logarithms - logarithms.sum(axis=1, keepdims=True) / usable_counts)
    sampling_variances = 2 / np.maximum(sizes - 2, 1)
    spreads = np.maximum(np.sum(is_usable * (logarithms**2 - sampling_variances), axis=1, keepdims=True), 0)
    trust = is_usable * spreads / (spreads + usable_counts * sampling_variances)
    scales = np.sqrt(variances * np.exp(trust * logarithms))
    return centres + np.where(is_steady, 1, trust) * means, np.where(is_steady, 0, scales)


def _roughness(values: Floats) -> Floats:
    """Each series' mean squared change from one of its values to the next."""
    series, periods = np.nonzero(~np.isnan(values))
    is_pair = series[1:] == series[:-1]
    changes = np.diff(values[series, periods])[is_pair]
    counts, squares = (np.bincount(series[1:][is_pair], changes**power, len(values)) for power in (0, 2))
    return np.asarray(np.where(counts > 0, squares / np.maximum(counts, 1), 1) + 1e-8)


def _seasons(values: Floats, times: Floats, unit: str, step: float) -> Floats:
    """The calendar's cycles that the series span, and any other season that their autocorrelation shows."""
    span = np.median(times[:, -1] - times[:, 0])
    cycles = [cycle for cycle in calendar_cycles(unit, step) if _FEWEST_CYCLES * cycle <= span]
    if len(times) == 1 and span < 2 * times.shape[1]:
        some = values[:: 1 + len(values) // _SEARCHED_SERIES]
        standardised = Standards.of(some, times, _NO_SEASONS).standardise(some, times, _NO_SEASONS)[0]
        even = np.full((int(span) + 2, len(some)), np.nan)
        even[np.round(times[0] - times[0, 0]).astype(int)] = standardised.T
        found = find_seasons(even, [round(cycle) for cycle in cycles])[:1]
        cycles += [season for season in found if not np.any(np.abs(np.array(cycles) / season - 1) < 0.05)]
    return np.sort(np.array(cycles, float))


def _fitting_cells(values: Floats, times: Floats, count: int) -> tuple[Floats, Floats, Integers]:
    """About `count` observed cells, as evenly chosen series or the end of one: their values, times and edges."""
    seen = ~np.isnan(values)
    occupied = np.flatnonzero(seen.any(axis=1))
    chosen = occupied[:: 1 + seen.sum() // count] if len(occupied) else occupied
    seen = seen[chosen]
    seen &= np.cumsum(seen[:, ::-1], axis=1)[:, ::-1] <= count
    edges = np.r_[0, np.cumsum(seen.sum(axis=1))]
    return values[chosen][seen], np.broadcast_to(times, values.shape)[chosen][seen], edges


@dataclass(frozen=True, eq=False, kw_only=True)
class StructuralScorer(OrderedScorer):
    """Times are counted in `step`s. A series' roughness, among the `edges`, chooses its row of `parameters`.

    `standards` are kept where the series are columns. Otherwise new rows are new series, and get their own.
    """

    step: float
    seasons: Floats
    parameters: Floats
    edges: Floats
    standards: Standards | None = None

    def series_of(self, stack: Floats) -> tuple[Floats, Floats]:
        """The stack's values and times, by series."""
        values = stack.reshape(-1, stack.shape[2])
        times = grid.own_times(self.order) / self.step
        return values, times if len(times) == 1 else np.tile(times, (len(stack), 1))

    def _blocks(self, stack: Floats) -> tuple[list[_Block], Floats, Floats]:
        """Blocks of series, each with its dynamics, standardised values and times; and all offsets and scales."""
        values, times = self.series_of(stack)
        standards = self.standards or Standards.of(values, times, self.seasons)
        values, offsets, scales = standards.standardise(values, times, self.seasons)
        groups = np.searchsorted(self.edges, standards.roughness)
        blocks: list[_Block] = []
        for group, parameters in enumerate(self.parameters):
            members = np.flatnonzero(groups == group)
            for part in tables.slices(len(members), 20 * values.shape[1]) if len(members) else ():
                series = members[part]
                own_times = times if len(times) == 1 else times[series]
                blocks.append((series, Dynamics(parameters, self.seasons), values[series], own_times))
        return blocks, offsets, scales

    def moments(self, stack: Floats) -> Floats:
        blocks, offsets, scales = self._blocks(stack)
        moments = np.empty((3, *offsets.shape), np.float32)

        def fill_block(block: _Block) -> None:
            series, dynamics, values, times = block
            smoothed = dynamics.smoothed(values, times)
            variance_units = smoothed.factors[:, None] * scales[series] ** 2
            moments[0, series] = offsets[series] + scales[series] * smoothed.means
            moments[1, series] = variance_units * smoothed.variances
            moments[2, series] = variance_units * dynamics.noise

        threads.each(fill_block, blocks)
        return moments.reshape(3, *stack.shape)

    def drawn(self, stack: Floats, random: np.random.Generator) -> Iterator[Floats]:
        blocks, offsets, scales = self._blocks(stack)
        smoothed = [dynamics.smoothed(values, times) for _, dynamics, values, times in blocks]
        while True:
            scores = np.empty(offsets.shape)
            for (series, dynamics, values, times), own in zip(blocks, smoothed, strict=True):
                scores[series] = dynamics.draw(values, times, own, random)
            yield (offsets + scales * scores).reshape(stack.shape)

    def profiles(self, stack: Floats) -> Floats:
        """Each series' Fourier coefficients at its last period, going by its last stretch."""
        blocks, offsets, _ = self._blocks(stack)
        profiles = np.zeros((len(offsets), 2 * len(harmonics_of(self.seasons)[0])))
        for series, dynamics, values, times in blocks if profiles.shape[1] else ():
            last = slice(-_FITTED_CELLS // 4, None)
            profiles[series] = dynamics.smoothed(values[:, last], times[:, last]).states[:, FOURIER:]
        return profiles

    def verify(self, height: int, width: int, features: tuple[int, int]) -> None:
        super().verify(height, width, features)
        require(self.step > 0 and self.seasons.ndim == self.edges.ndim == 1 and np.all(self.seasons >= 2))
        require(self.parameters.shape == (len(self.edges) + 1, PARAMETER_COUNT + len(self.seasons)))
        if self.standards is not None:
            offsets, scales, roughness, profiles = vars(self.standards).values()
            require(offsets.shape == scales.shape and offsets.ndim == 2 and offsets.size and scales.min() >= 0)
            require(roughness.shape == (self.width,) == offsets.shape[:1])
            require(profiles.shape == (self.width, 2 * len(harmonics_of(self.seasons)[0])))


def _are_columns(order: Order) -> bool:
    return order.axis == "rows" and order.groups is None


@dataclass(frozen=True)
class Structural(Method):
    """Maximise the likelihood of each series as a local linear trend + Fourier seasons + autoregressive noise.

    Gaps get the Kalman smoother's means (Harvey 1989). Series of a like roughness share the model's variances.
    """

    column_scales: bool

    def fit(self, problem: Problem) -> Scorer:
        order, layout = problem.order, problem.layout
        assert order is not None
        scorer = StructuralScorer(
            transform=problem.transform.standardised(layout.cells, self.column_scales and order.axis == "rows"),
            description="structural",
            table=np.zeros(0),
            order=order,
            width=layout.cells.shape[1],
            step=grid.step_of(grid.own_times(order)),
            seasons=np.zeros(0),
            parameters=np.zeros(0),
            edges=np.zeros(0),
            method=self,
        )
        values, times = scorer.series_of(scorer.stack_of(layout.dense)[0])
        seasons = _seasons(values, times, order.unit, scorer.step)
        standards = Standards.of(values, times, seasons)
        values = standards.standardise(values, times, seasons)[0]

        affordable = len(values) if _are_columns(order) else 1 + layout.cells.size // _CELLS_A_GROUP
        group_count = min(len(values), affordable, _MOST_GROUPS)
        edges = np.quantile(standards.roughness, np.arange(1, group_count) / group_count, method="lower")
        groups = np.searchsorted(edges, standards.roughness)

        def fit_group(group: int) -> Floats:
            is_member = groups == group
            own_times = times if len(times) == 1 else times[is_member]
            roughness = np.median(standards.roughness[is_member]) if is_member.any() else 1.0
            start = Dynamics.starting(roughness, max(np.median(np.ptp(times, axis=1)), 1), seasons)
            return start.fitted(*_fitting_cells(values[is_member], own_times, _FITTED_CELLS // group_count)).parameters

        parameters = np.array(threads.each(fit_group, range(group_count)))
        return self.again(problem, replace(scorer, seasons=seasons, parameters=parameters, edges=edges))

    def again(self, problem: Problem, earlier: Scorer) -> Scorer:
        assert isinstance(earlier, StructuralScorer)
        scorer = replace(earlier, standards=None).tabulated(problem.layout.dense, problem.slot_counts[0])
        if not _are_columns(scorer.order):
            return scorer
        stack, _ = scorer.stack_of(problem.layout.dense)
        standards = Standards.of(*scorer.series_of(stack), scorer.seasons)
        return replace(scorer, standards=replace(standards, profiles=scorer.profiles(stack)))

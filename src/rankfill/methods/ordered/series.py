"""Long time series with seasons. Values are (periods, series)."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.settings import require
from rankfill.engine import threads
from rankfill.methods.base import Method, Problem
from rankfill.methods.ordered import grid
from rankfill.methods.ordered.autoregression import Autoregression, Gaps, best_ridge, fit_autoregression, lagged_grams
from rankfill.methods.ordered.scorer import OrderedScorer
from rankfill.methods.ordered.seasons import calendar_seasons, find_seasons, phase_means
from rankfill.methods.scorer import Scorer

_MOST_SERIES = 50  # of one autoregression, so that many series cost in proportion to their number
_FITTED_PERIODS = 12_000  # a longer series is fitted on pieces that add up to this many
_PIECES = 4
_EM_STEPS = 8
_AVERAGED_STEPS = 3  # the last ones, whose statistics give the final fit
_INITIAL_RIDGE = 1e4
_DRAW_TOLERANCE = 0.03  # in conditional standard deviations
_MEAN_TOLERANCE = 0.005
_MOST_ABSENT = 4  # the grid is at most this many times the periods that are there
_BURN_IN = 48  # empty periods before the first, from which the process starts
_DRAWN_CELLS = 100_000  # to estimate the variances from
_MOST_DRAWS = 12


@dataclass(frozen=True, eq=False)
class Clock:
    """Each period's place on an even grid, and each place's phase. Very long absences are shortened."""

    places: Integers
    phases: Integers

    @classmethod
    def of(cls, times: Floats, step: float, burn_in: int) -> "Clock":
        strides = np.maximum(np.round(np.diff(times) / step), 1)
        while strides.sum() > _MOST_ABSENT * len(times):
            strides = np.minimum(strides, strides.max() // 2)
        places = burn_in + np.r_[0, np.cumsum(strides)].astype(int)

        # A period keeps the phase of its true time, and an absent place counts on from the period before it.
        period_phases = np.round(times / step + 0.25).astype(np.int64)
        all_places = np.arange(places[-1] + 1)
        previous_periods = np.maximum(np.searchsorted(places, all_places, "right") - 1, 0)
        return cls(places, period_phases[previous_periods] + all_places - places[previous_periods])

    def on_grid(self, values: Floats) -> Floats:
        """With NaN at the absent places."""
        gridded = np.full((len(self.phases), values.shape[1]), np.nan, np.float32)
        gridded[self.places] = values
        return gridded


def _interpolated(values: Floats) -> Floats:
    completed = np.zeros(values.shape, np.float32)
    times = np.arange(len(values))
    for series, seen in enumerate(~np.isnan(values.T)):
        if seen.any():
            completed[:, series] = np.interp(times, times[seen], values[seen, series])
    return completed


def _depth_classes(seen: Booleans) -> Integers:
    """Each cell's depth in its gap, on a logarithmic scale.

    The depth is the harmonic mean of the distances to the series' values before and after the cell.
    """
    times = np.arange(len(seen), dtype=np.float32)[:, None]
    far = np.float32(4 * len(seen))
    since_last = times - np.maximum.accumulate(np.where(seen, times, -far), axis=0)
    until_next = np.minimum.accumulate(np.where(seen, times, far)[::-1], axis=0)[::-1] - times
    depths = np.minimum(2 * since_last * until_next / np.maximum(since_last + until_next, 1), 2 * len(seen))
    return np.asarray(np.round(1.5 * np.log2(np.maximum(depths, 1))), np.int8)


def _pooled_variances(squares: Floats, seen: Booleans, least_variances: Floats) -> tuple[Floats, Integers]:
    """The gaps' mean `squares` by (depth class, series), made to rise with depth; and each cell's flat place there."""
    series_count = len(least_variances)
    classes = _depth_classes(seen)
    keys = classes.astype(int) * series_count + np.arange(series_count)
    key_count = (int(classes.max()) + 1) * series_count
    sums = np.bincount(keys[~seen], squares[~seen], key_count).reshape(-1, series_count)
    counts = np.bincount(keys[~seen], minlength=key_count).reshape(-1, series_count)
    variances = np.maximum(sums / np.maximum(counts, 1), least_variances)
    return np.maximum.accumulate(variances, axis=0), keys


@dataclass(frozen=True, eq=False)
class Block:
    """Some of the `series`, which are means[phase] + scales · an autoregression."""

    series: Integers
    means: Floats
    scales: Floats
    model: Autoregression

    def _conditioned(self, values: Floats, clock: Clock) -> tuple[Gaps, Floats, Floats, Booleans]:
        """The gaps, the autoregression's conditional means, the seasonal means, and the cells that are seen."""
        seasonal = self.means[clock.phases % len(self.means)].astype(np.float32)
        residuals = (clock.on_grid(values[:, self.series]) - seasonal) / self.scales.astype(np.float32)
        seen = ~np.isnan(residuals)
        gaps = Gaps(self.model, seen)
        return gaps, gaps.solve(_interpolated(residuals), _MEAN_TOLERANCE), seasonal, seen

    def moments(self, values: Floats, clock: Clock) -> Floats:
        """(3, periods, series). The variances are those of draws, pooled over a series' cells at like depths."""
        gaps, expected, seasonal, seen = self._conditioned(values, clock)
        least_variances = 1 / self.model.bands[0]  # given all the other cells

        random = np.random.default_rng(0)
        draw_count = int(np.clip(_DRAWN_CELLS // len(gaps.places), 1, _MOST_DRAWS))
        squares = sum((gaps.solve(expected, _DRAW_TOLERANCE, random) - expected) ** 2 for _ in range(draw_count))
        variances, keys = _pooled_variances(np.asarray(squares / draw_count), seen, least_variances)

        # An observed cell gets its mean given all the others.
        expected -= seen * least_variances.astype(np.float32) * self.model.gradient(self.model.whitened(expected))

        moments = np.empty((3, len(values), len(least_variances)), np.float32)
        moments[0] = (seasonal + self.scales * expected)[clock.places]
        moments[1] = ((variances - least_variances) * self.scales**2).ravel()[keys[clock.places]]
        moments[2] = least_variances * self.scales**2
        return moments

    def draws(self, values: Floats, clock: Clock, random: np.random.Generator) -> Iterator[Floats]:
        gaps, expected, seasonal, _ = self._conditioned(values, clock)
        while True:
            yield (seasonal + self.scales * gaps.solve(expected, _DRAW_TOLERANCE, random))[clock.places]


def _split(values: Floats, series: Integers) -> list[Integers]:
    """Into blocks of series that move together, by halving along the direction in which they differ most."""
    if len(series) <= _MOST_SERIES:
        return [np.sort(series)]

    centred = values[:, series] - values[:, series].mean(axis=1, keepdims=True)
    direction = np.random.default_rng(0).standard_normal(len(series))
    for _ in range(8):  # power iteration
        direction = centred.T @ (centred @ direction)
        direction /= np.linalg.norm(direction) + 1e-30

    ordered = series[np.argsort(direction, kind="stable")]
    middle = len(ordered) // 2
    return _split(values, ordered[:middle]) + _split(values, ordered[middle:])


def _fit_block(values: Floats, phases: Integers, seasons: list[int], seed: int) -> tuple[Floats, Autoregression]:
    """The means by phase of standardised series, and the autoregression of what those leave."""
    lags = np.unique([0, 1, 2, 3, *(season + offset for season in seasons for offset in (-1, 0, 1))])
    lags = lags[lags <= max(len(values) // 4, 1)]
    seen = ~np.isnan(values)
    means = phase_means(_interpolated(values), seen, phases, seasons[0] if seasons else 1)
    residuals = _interpolated(values - means[phases % len(means)])

    if len(values) > _FITTED_PERIODS:
        length = _FITTED_PERIODS // _PIECES
        starts = np.linspace(0, len(values) - length, _PIECES).astype(int)
        kept = (starts[:, None] + np.arange(length)).ravel()
        seen = seen[kept]
        residuals = residuals[kept]
        places_in_piece = np.tile(np.arange(length), _PIECES)
    else:
        places_in_piece = np.arange(len(values))

    # No period is regressed across a joint between pieces, or before the first value.
    usable = (places_in_piece >= lags[-1]) & np.maximum.accumulate(seen.any(axis=1))
    return means, _stochastic_em(residuals, seen, lags, usable, np.random.default_rng(seed))


def _stochastic_em(
    completed: Floats, seen: Booleans, lags: Integers, usable: Booleans, random: np.random.Generator
) -> Autoregression:
    """Regress the `usable` periods on their lags, draw the gaps, and regress again."""
    gram_history = []
    ridge = _INITIAL_RIDGE
    for step in range(_EM_STEPS):
        fold_grams = lagged_grams(completed, lags, usable)
        gram_history.append(fold_grams.sum(axis=0))
        if step in (1, _EM_STEPS // 2):
            ridge = best_ridge(fold_grams, completed.shape[1])

        draws_again = step < _EM_STEPS - 1 and not seen.all()
        gram = gram_history[-1] if draws_again else np.mean(gram_history[-_AVERAGED_STEPS:], axis=0)
        model = fit_autoregression(gram, int(usable.sum()), lags, ridge)
        if draws_again:
            completed = Gaps(model, seen).solve(completed, _DRAW_TOLERANCE, random)
    return model


def fit_blocks(values: Floats, clock: Clock, calendar: list[int], seed: int) -> tuple[Block, ...]:
    """For the series that have any value."""
    occupied = np.flatnonzero(~np.isnan(values).all(axis=0))
    if not len(occupied):
        return ()

    centres, scales = np.zeros((2, values.shape[1]))
    centres[occupied] = np.nanmean(values[:, occupied], axis=0)
    scales[occupied] = np.nanstd(values[:, occupied], axis=0)
    counts = np.sum(~np.isnan(values), axis=0)
    scales = np.maximum(scales, 1e-6 + 1 / (1 + counts**2))
    standardised = clock.on_grid((values - centres) / scales)
    seasons = find_seasons(standardised[:, occupied], calendar)

    def block_of(series: Integers) -> Block:
        means, model = _fit_block(standardised[:, series], clock.phases, seasons, seed)
        return Block(series, centres[series] + scales[series] * means, scales[series], model)

    thinned = np.nan_to_num(standardised[:: 1 + len(standardised) // 2000])
    return tuple(threads.each(block_of, _split(thinned, occupied)))


@dataclass(frozen=True, eq=False, kw_only=True)
class SeriesScorer(OrderedScorer):
    """`blocks` are kept where the series are columns. Otherwise new rows are new series, and are fitted afresh."""

    step: float
    blocks: tuple[Block, ...] = ()

    def prepared(self, stack: Floats) -> tuple[Floats, Clock, tuple[Block, ...]]:
        """The stack as (periods, series), their clock, and their blocks."""
        values = stack.reshape(-1, stack.shape[2]).T
        times = grid.times_of(self.order)
        calendar = calendar_seasons(self.order.unit, self.step)
        blocks = self.blocks or fit_blocks(values, Clock.of(times, self.step, burn_in=0), calendar, seed=0)
        longest_lag = max((block.model.lags[-1] for block in blocks), default=0)
        return values, Clock.of(times, self.step, _BURN_IN + longest_lag), blocks

    def moments(self, stack: Floats) -> Floats:
        values, clock, blocks = self.prepared(stack)
        moments = np.zeros((3, *values.shape[::-1]), np.float32)
        moments[2] = 1

        def fill_block(block: Block) -> None:
            moments[:, block.series] = block.moments(values, clock).transpose(0, 2, 1)

        threads.each(fill_block, blocks)
        return moments.reshape(3, *stack.shape)

    def drawn(self, stack: Floats, random: np.random.Generator) -> Iterator[Floats]:
        values, clock, blocks = self.prepared(stack)
        draws_by_block = [(block.series, block.draws(values, clock, random)) for block in blocks]
        while True:
            scores = random.standard_normal(values.shape)
            for series, draws in draws_by_block:
                scores[:, series] = next(draws)
            yield scores.T.reshape(stack.shape)

    def verify(self, height: int, width: int, features: tuple[int, int]) -> None:
        super().verify(height, width, features)
        require(self.step > 0)
        for block in self.blocks:
            (count,) = block.series.shape
            lags = block.model.lags
            require(0 <= block.series.min() <= block.series.max() < self.width and block.scales.shape == (count,))
            require(block.means.shape[1:] == (count,) and len(block.means) and block.scales.min() > 0)
            require(block.model.filters.shape == (len(lags), count, count) and lags[0] == 0)
            require(np.all(np.diff(lags) > 0) and lags[-1] < 10_000)


@dataclass(frozen=True)
class Series(Method):
    """Maximise the likelihood of series, less their means by phase of the season, as a vector autoregression.

    It has short lags and those around each season's. A validated ridge shrinks the other series' lags, and spares a
    series' own.
    """

    column_scales: bool

    def fit(self, problem: Problem) -> Scorer:
        order = problem.order
        layout = problem.layout
        assert order is not None
        scorer = SeriesScorer(
            transform=problem.transform.standardised(layout.cells, self.column_scales and order.axis == "rows"),
            description="series",
            table=np.zeros(0),
            order=order,
            width=layout.cells.shape[1],
            step=grid.step_of(grid.times_of(order)),
            method=self,
        )
        if order.axis == "rows" and order.groups is None:
            stack, _ = scorer.stack_of(layout.dense)
            _, _, blocks = scorer.prepared(stack)
            scorer = replace(scorer, blocks=blocks)
        return scorer.tabulated(layout.dense, problem.slot_counts[0])

"""Long series with seasons."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.settings import require
from rankfill.engine import threads
from rankfill.methods.base import Method, Problem
from rankfill.methods.ordered import grid
from rankfill.methods.ordered.autoregression import Autoregression, Gaps, best_ridge, lagged_grams, regressed
from rankfill.methods.ordered.scorer import OrderedScorer
from rankfill.methods.ordered.seasons import calendar_seasons, find_seasons, phase_means
from rankfill.methods.scorer import Scorer

_MOST_LINES = 50  # of one autoregression, so that many series cost in proportion to their number
_FITTED_PERIODS, _PIECES = 12_000, 4
_ROUNDS, _AVERAGED = 8, 3
_ROUGH, _FINE = 0.03, 0.005  # tolerances, in conditional deviations
_MOST_ABSENT = 4  # the grid is at most this many times the periods that are there
_LEAD = 48  # empty periods before the first, from which the process starts
_DRAWN_CELLS, _MOST_DRAWS = 100_000, 12  # for the variances


@dataclass(frozen=True, eq=False)
class Clock:
    """Each period's place on an even grid, and each place's phase. Very long absences are shortened."""

    places: Integers
    phases: Integers

    @classmethod
    def of(cls, times: Floats, step: float, lead: int) -> "Clock":
        true = np.round(times / step + 0.25).astype(np.int64)
        strides = np.maximum(np.round(np.diff(times) / step), 1)
        while strides.sum() > _MOST_ABSENT * len(times):
            strides = np.minimum(strides, strides.max() // 2)
        places = lead + np.r_[0, np.cumsum(strides)].astype(int)
        before = np.maximum(np.searchsorted(places, np.arange(places[-1] + 1), "right") - 1, 0)
        return cls(places, true[before] + np.arange(places[-1] + 1) - places[before])

    def spread(self, values: Floats) -> Floats:
        out = np.full((len(self.phases), values.shape[1]), np.nan, np.float32)
        out[self.places] = values
        return out


def _interpolated(values: Floats) -> Floats:
    out, times = np.zeros(values.shape, np.float32), np.arange(len(values))
    for line, seen in enumerate(~np.isnan(values.T)):
        if seen.any():
            out[:, line] = np.interp(times, times[seen], values[seen, line])
    return out


def _classes(seen: Booleans) -> Integers:
    """Cells of a line that are about as far from its values, on one side or on both, are in one class."""
    times, reach = np.arange(len(seen), dtype=np.float32)[:, None], np.float32(4 * len(seen))
    before = times - np.maximum.accumulate(np.where(seen, times, -reach), axis=0)
    after = np.minimum.accumulate(np.where(seen, times, reach)[::-1], axis=0)[::-1] - times
    depth = np.minimum(2 * before * after / np.maximum(before + after, 1), 2 * len(seen))
    return np.asarray(np.round(1.5 * np.log2(np.maximum(depth, 1))), np.int8)


@dataclass(frozen=True, eq=False)
class Block:
    """Some `lines`, which are means[phase] + scales · an autoregression."""

    lines: Integers
    means: Floats
    scales: Floats
    model: Autoregression

    def _prepared(self, values: Floats, clock: Clock) -> tuple[Gaps, Floats, Floats, Booleans]:
        """The gaps, the autoregression's conditional means, the seasonal means, and the cells that are seen."""
        means = self.means[clock.phases % len(self.means)].astype(np.float32)
        rest = (clock.spread(values[:, self.lines]) - means) / self.scales.astype(np.float32)
        gaps = Gaps(self.model, seen := ~np.isnan(rest))
        return gaps, gaps.solve(_interpolated(rest), _FINE), means, seen

    def moments(self, values: Floats, clock: Clock) -> Floats:
        """(3, periods, lines). The variances are those of draws, pooled over a line's cells at like depths in a gap."""
        gaps, found, means, seen = self._prepared(values, clock)
        random, least = np.random.default_rng(0), 1 / self.model.bands[0]
        count = int(np.clip(_DRAWN_CELLS // len(gaps.places), 1, _MOST_DRAWS))
        squares = sum((gaps.solve(found, _ROUGH, random) - found) ** 2 for _ in range(count)) / count
        classes = _classes(seen)
        keys = classes.astype(int) * len(least) + np.arange(len(least))
        sums, counts = (
            np.bincount(keys[~seen], each, (int(classes.max()) + 1) * len(least)).reshape(-1, len(least))
            for each in (np.asarray(squares)[~seen], None)
        )
        variances = np.maximum.accumulate(np.maximum(sums / np.maximum(counts, 1), least), axis=0)
        found -= seen * least.astype(np.float32) * self.model.gradient(self.model.whitened(found))
        out = np.empty((3, len(values), len(least)), np.float32)
        out[0], out[2] = (means + self.scales * found)[clock.places], least * self.scales**2
        out[1] = ((variances - least) * self.scales**2).ravel()[keys[clock.places]]
        return out

    def draws(self, values: Floats, clock: Clock, random: np.random.Generator) -> Iterator[Floats]:
        gaps, found, means, _ = self._prepared(values, clock)
        while True:
            yield (means + self.scales * gaps.solve(found, _ROUGH, random))[clock.places]


def _split(values: Floats, lines: Integers) -> list[Integers]:
    """Into blocks of lines that move together, by halving along the direction in which they differ most."""
    if len(lines) <= _MOST_LINES:
        return [np.sort(lines)]
    own = values[:, lines] - values[:, lines].mean(axis=1, keepdims=True)
    direction = np.random.default_rng(0).standard_normal(len(lines))
    for _ in range(8):
        direction = own.T @ (own @ direction)
        direction /= np.linalg.norm(direction) + 1e-30
    lines = lines[np.argsort(direction, kind="stable")]
    return _split(values, lines[: len(lines) // 2]) + _split(values, lines[len(lines) // 2 :])


def _fitted(values: Floats, phases: Integers, seasons: list[int], seed: int) -> tuple[Floats, Autoregression]:
    """Stochastic EM on standardised lines: draw the gaps, and regress again."""
    lags = np.unique([0, 1, 2, 3, *(season + near for season in seasons for near in (-1, 0, 1))])
    lags = lags[lags <= max(len(values) // 4, 1)]
    seen, random = ~np.isnan(values), np.random.default_rng(seed)
    means = phase_means(_interpolated(values), seen, phases, seasons[0] if seasons else 1)
    rest = _interpolated(values - means[phases % len(means)])
    if len(values) > _FITTED_PERIODS:
        # Pieces are joined at one phase, and no period is regressed across a joint.
        length = _FITTED_PERIODS // _PIECES
        kept = np.linspace(0, len(values) - length, _PIECES).astype(int)[:, None] + np.arange(length)
        ages = np.tile(np.arange(length), _PIECES)
        seen, rest = seen[kept.ravel()], rest[kept.ravel()]
    else:
        ages = np.arange(len(values))
    usable = (ages >= lags[-1]) & np.maximum.accumulate(seen.any(axis=1))
    history, ridge = [], 1.0
    for done in range(_ROUNDS):
        grams = lagged_grams(rest, lags, usable)
        history.append(grams.sum(axis=0))
        ridge = best_ridge(grams, values.shape[1]) if done in (1, _ROUNDS // 2) else ridge if done else 1e4
        last = done == _ROUNDS - 1 or seen.all()
        gram = np.mean(history[-_AVERAGED:], axis=0) if last else history[-1]
        model = regressed(gram, int(usable.sum()), lags, ridge)
        if done < _ROUNDS - 1 and not seen.all():
            rest = Gaps(model, seen).solve(rest, _ROUGH, random)
    return means, model


def fit_blocks(values: Floats, clock: Clock, calendar: list[int], seed: int) -> tuple[Block, ...]:
    """For the lines of values (periods, lines) that have any."""
    lines = np.flatnonzero(~np.isnan(values).all(axis=0))
    if not len(lines):
        return ()
    centres, scales = np.zeros((2, values.shape[1]))
    centres[lines], scales[lines] = np.nanmean(values[:, lines], axis=0), np.nanstd(values[:, lines], axis=0)
    scales = np.maximum(scales, 1e-6 + 1 / (1 + np.sum(~np.isnan(values), axis=0) ** 2))
    standard = clock.spread((values - centres) / scales)
    seasons = find_seasons(standard[:, lines], calendar)

    def block(own: Integers) -> Block:
        means, model = _fitted(standard[:, own], clock.phases, seasons, seed)
        return Block(own, centres[own] + scales[own] * means, scales[own], model)

    return tuple(threads.each(block, _split(np.nan_to_num(standard[:: 1 + len(standard) // 2000]), lines)))


@dataclass(frozen=True, eq=False, kw_only=True)
class SeriesScorer(OrderedScorer):
    """`blocks` are kept where the lines are columns. Otherwise new rows are new lines, and are fitted afresh."""

    step: float
    blocks: tuple[Block, ...] = ()

    def prepared(self, stack: Floats) -> tuple[Floats, Clock, tuple[Block, ...]]:
        values, times = stack.reshape(-1, stack.shape[2]).T, grid.times_of(self.order)
        calendar = calendar_seasons(self.order.unit, self.step)
        blocks = self.blocks or fit_blocks(values, Clock.of(times, self.step, 0), calendar, 0)
        return (
            values,
            Clock.of(times, self.step, _LEAD + max((each.model.lags[-1] for each in blocks), default=0)),
            blocks,
        )

    def moments(self, stack: Floats) -> Floats:
        values, clock, blocks = self.prepared(stack)
        out = np.zeros((3, *values.shape[::-1]), np.float32)
        out[2] = 1

        def block(own: Block) -> None:
            out[:, own.lines] = own.moments(values, clock).transpose(0, 2, 1)

        threads.each(block, blocks)
        return out.reshape(3, *stack.shape)

    def drawn(self, stack: Floats, random: np.random.Generator) -> Iterator[Floats]:
        values, clock, blocks = self.prepared(stack)
        draws = [(block.lines, block.draws(values, clock, random)) for block in blocks]
        while True:
            out = random.standard_normal(values.shape)
            for lines, own in draws:
                out[:, lines] = next(own)
            yield out.T.reshape(stack.shape)

    def verify(self, height: int, width: int, features: tuple[int, int]) -> None:
        super().verify(height, width, features)
        require(self.step > 0)
        for block in self.blocks:
            (count,), lags = block.lines.shape, block.model.lags
            require(0 <= block.lines.min() <= block.lines.max() < self.width and block.scales.shape == (count,))
            require(block.means.shape[1:] == (count,) and len(block.means) and block.scales.min() > 0)
            require(block.model.filters.shape == (len(lags), count, count) and lags[0] == 0)
            require(np.all(np.diff(lags) > 0) and lags[-1] < 10_000)


@dataclass(frozen=True)
class Series(Method):
    """Maximise the likelihood of lines, less their means by phase of the season, as a vector autoregression at short
    lags and those around a season's. A validated ridge holds the other lines' lags, and spares a line's own."""

    column_scales: bool

    def fit(self, problem: Problem) -> Scorer:
        order, layout = problem.order, problem.layout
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
            scorer = replace(scorer, blocks=scorer.prepared(scorer.stack_of(layout.dense)[0])[2])
        return scorer.tabulated(layout.dense, problem.slot_counts[0])

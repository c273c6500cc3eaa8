"""The outer loop: sweep until the evidence bound settles, narrowing and widening the factors on the way."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from rankfill.common.progress import announce
from rankfill.common.stopping import Stop
from rankfill.engine import tables
from rankfill.methods.bayes import width
from rankfill.methods.bayes.posterior import Side
from rankfill.methods.bayes.sweep import Inputs, State, sweep

# Sweeps before the priors are learned. Factors form sooner with many cells.
_HELD_SWEEPS = 8
_FEWER_HELD_SWEEPS = 4
_QUICK_FORMING_CELLS = 500_000
# Single precision serves while the noise is above this share of the variance, and pays from this many cells.
_SINGLE_NOISE = 5e-3
_SINGLE_CELLS = 50_000
# Under this share of the variance, the noise is lost in rounding: a sweep that fails there had nothing left to gain.
_EXACT_NOISE = 1e-6
# While the bound climbs faster than this a cell, the noise is still falling and weak dimensions may yet appear.
_CALM_GAIN = 5e-3
# Doubling the width takes several times as long as all before it, so it must promise this many times the tolerance.
_WIDENING_GAIN = 5
_LEAST_TOTAL_GAIN = 0.01


@dataclass(frozen=True, eq=False)
class Search:
    """`age` counts the sweeps since the last widening, and `rival` is the fit that the widening must beat."""

    state: State
    widest: int
    rival: State | None = None
    age: int = 0
    sweeps: int = 0
    gain: float = np.inf
    bounds: tuple[float, ...] = ()
    may_narrow: bool = True
    stop: Stop | None = None

    @property
    def finished(self) -> bool:
        return self.stop is not None


def default_tolerance(size: int) -> float:
    """With more cells, the last of the bound's gain changes the predictions less and costs more."""
    return float(np.clip(1e-9 * size, 1e-4, 1e-3))


def in_double(state: State) -> State:
    columns = state.columns
    means = tables.padded(columns.means, np.float64)
    moments = tables.padded(columns.moments, np.float64)
    return replace(state, columns=Side(means, moments, columns.precisions.astype(float)))


def held_sweep(data: Inputs, state: State) -> State:
    """While the factors form, the priors stand and the noise may only fall. Otherwise weak dimensions die early."""
    state = sweep(data, state, learn_priors=False)
    precisions = np.maximum(state.columns.precisions, 1 / width.FIRST_NOISE)
    return replace(state, columns=replace(state.columns, precisions=precisions), bound=-np.inf)


@dataclass(frozen=True, eq=False)
class Searcher:
    """`inputs` gives the data in a floating-point precision, and `size` counts its cells."""

    inputs: Callable[[type], Inputs]
    size: int
    most_rank: int
    tol: float
    max_sweeps: int
    seed: int

    @property
    def held_sweeps(self) -> int:
        return _FEWER_HELD_SWEEPS if self.size >= _QUICK_FORMING_CELLS else _HELD_SWEEPS

    def start(self, warm: Callable[[Inputs], State] | None) -> Search:
        """Start about as wide as the cells could support: far too wide a start spreads the signal thin and loses it."""
        data = self.inputs(np.float32 if self.size >= _SINGLE_CELLS else np.float64)
        rank = min(int(np.clip(self.size / sum(data.cells.shape), 10, 30)), self.most_rank)
        if warm is None:
            return Search(width.widened(data, None, rank, self.seed), rank)
        state = warm(data)
        return Search(state, max(rank, state.rank), age=self.held_sweeps)

    def step(self, search: Search) -> Search:
        """One sweep, and whatever follows from its bound."""
        announce("completion", search.sweeps)
        state = search.state
        if state.dtype is np.float32 and state.columns.precisions.max() > 1 / _SINGLE_NOISE:
            state = in_double(state)
        search = replace(search, state=state, age=search.age + 1, sweeps=search.sweeps + 1)

        data = self.inputs(state.dtype)
        held = search.age <= self.held_sweeps
        start = self._narrowed(search, data)
        try:
            reached = held_sweep(data, start) if held else sweep(data, start)
            if not (held or np.isfinite(reached.bound)):
                raise FloatingPointError("the bound is not finite")
        except (FloatingPointError, np.linalg.LinAlgError):
            return self._after_failure(search, narrowing=start is not state)

        search = replace(search, state=reached) if held else self._judged(search, start, reached)
        if not held and start is state and search.gain < max(self.tol, _LEAST_TOTAL_GAIN / self.size):
            return self._widened(search, data) or _stopped(search, Stop.CONVERGED)
        return _stopped(search, Stop.ITERATION_LIMIT) if search.sweeps >= self.max_sweeps else search

    def _narrowed(self, search: Search, data: Inputs) -> State:
        state = search.state
        if search.may_narrow and search.gain < _CALM_GAIN and state.rank:
            used = width.dimensions_in_use(data, state)
            if state.rank - used >= max(1, state.rank // 10):
                return width.narrowed(state, used)
        return state

    def _after_failure(self, search: Search, narrowing: bool) -> Search:
        state = search.state
        if state.dtype is np.float32:
            return replace(search, state=in_double(state))
        if narrowing:
            return replace(search, may_narrow=False)
        exact = state.columns.precisions.max() > 1 / _EXACT_NOISE
        return _stopped(search, Stop.EXACT_FIT if exact else Stop.NUMERICAL_FAILURE)

    def _judged(self, search: Search, start: State, reached: State) -> Search:
        """Keep the sweep if the bound rose. A narrowing that lowered it is not tried again."""
        gain = (reached.bound - search.state.bound) / self.size
        narrowing = start is not search.state
        if gain >= 0:
            search = replace(search, state=reached)
            best = search.bounds[-1] if search.bounds else -np.inf
            if reached.bound >= best:  # a widening starts below its rival, and the recorded curve only rises
                search = replace(search, bounds=(*search.bounds, reached.bound))
        return replace(search, may_narrow=gain >= 0) if narrowing else replace(search, gain=gain)

    def _widened(self, search: Search, data: Inputs) -> Search | None:
        """A search at twice the width, where every dimension is in use and more promise to pay."""
        state = search.state
        rank = min(self.most_rank, 2 * search.widest)
        if _is_beaten(search) or search.sweeps >= self.max_sweeps or rank <= search.widest or not state.rank:
            return None
        if width.dimensions_in_use(data, state) < search.widest:
            return None
        if width.most_gain(state, search.widest) < _WIDENING_GAIN * self.tol:
            return None
        wider = width.widened(data, state, rank, self.seed)
        return Search(wider, rank, state, sweeps=search.sweeps, bounds=search.bounds)

    def tidied(self, state: State) -> State:
        """The finished state in its principal dimensions, without those that have collapsed."""
        if not state.rank:
            return state
        return width.narrowed(state, width.dimensions_in_use(self.inputs(state.dtype), state))


def _is_beaten(search: Search) -> bool:
    return search.rival is not None and search.rival.bound >= search.state.bound


def _stopped(search: Search, stop: Stop) -> Search:
    if search.rival is not None and _is_beaten(search):
        return replace(search, state=search.rival, rival=None, stop=Stop.CONVERGED)
    return replace(search, rival=None, stop=stop)

"""The outer loop: sweep until the evidence bound settles, narrowing and widening the factors on the way."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.common.progress import announce
from rankfill.common.records import stored
from rankfill.engine import tables
from rankfill.engine.cells import Cells
from rankfill.methods.bayes import width
from rankfill.methods.bayes.noise import Counts
from rankfill.methods.bayes.posterior import Side
from rankfill.methods.bayes.prior import Design
from rankfill.methods.bayes.sweep import Data, State, sweep
from rankfill.methods.scaling import Scaling

# Sweeps before the priors are learned. Factors form sooner with many cells.
HELD_SWEEPS, FEWER_HELD_SWEEPS, MANY_CELLS = 8, 4, 500_000
# Single precision serves while the noise is above this share of the variance, and pays from this many cells.
_SINGLE_NOISE = 5e-3
_SINGLE_CELLS = 50_000
# While the bound climbs faster than this a cell, the noise is still falling and weak dimensions may yet appear.
_CALM_GAIN = 5e-3
# Doubling the width takes several times as long as all before it, so it must promise this many times the tolerance.
_WIDENING_GAIN = 5


@dataclass(frozen=True, eq=False)
class Source:
    """The data in either precision, each made when first needed. `features` runs on past the slots, to extra ids."""

    cells: Cells
    scaling: Scaling
    designs: tuple[Design, Design]
    features: tuple[Floats, Floats]

    def _in(self, dtype: type) -> Data:
        rows, columns = self.cells.counts
        of_rows, of_columns = self.features[0][: len(rows)], self.features[1][: len(columns)]
        cells = self.scaling.standardise(self.cells, dtype)
        cells.counts = rows, columns
        return Data(
            cells,
            (Counts.of(rows), Counts.of(columns)),
            self.designs,
            (of_rows.astype(dtype), of_columns.astype(dtype)),
        )

    @cached_property
    def single(self) -> Data:
        return self._in(np.float32)

    @cached_property
    def double(self) -> Data:
        return self._in(np.float64)

    def data_for(self, state: State) -> Data:
        return self.single if state.columns.means.dtype == np.float32 else self.double


@stored("bayes-search")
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
    converged: bool = False
    finished: bool = False


def default_tolerance(size: int) -> float:
    """With more cells, the last of the bound's gain changes the predictions less and costs more."""
    return float(np.clip(1e-9 * size, 1e-4, 1e-3))


def begin(source: Source, most_rank: int, seed: int) -> Search:
    """Start about as wide as the cells could support: far too wide a start spreads the signal thin and loses it."""
    cells = source.cells
    rank = min(int(np.clip(cells.size / sum(cells.shape), 10, 30)), most_rank)
    data = source.single if cells.size >= _SINGLE_CELLS else source.double
    return Search(width.widened(data, None, rank, seed), rank)


def in_double(state: State) -> State:
    old = state.columns
    means, moments = (tables.padded(each, np.float64) for each in (old.means, old.moments))
    columns = Side(means, moments, old.precisions.astype(float))
    return replace(state, columns=columns, row_means=state.row_means.astype(float))


def held_sweep(data: Data, state: State) -> State:
    """While the factors form, the priors stand and the noise may only fall. Otherwise weak dimensions die early."""
    state = sweep(data, state, learn_priors=False)
    precisions = np.maximum(state.columns.precisions, 1 / width.FIRST_NOISE)
    return replace(state, columns=replace(state.columns, precisions=precisions), bound=-np.inf)


def advance(source: Source, search: Search, most_rank: int, tol: float, max_sweeps: int, seed: int) -> Search:
    """One sweep, and whatever follows from its bound."""
    state, size = search.state, source.cells.size
    single = state.columns.means.dtype == np.float32
    if single and state.columns.precisions.max() > 1 / _SINGLE_NOISE:
        state, single = in_double(state), False
    data = source.data_for(state)
    announce("completion", search.sweeps)
    search = replace(search, state=state, age=search.age + 1, sweeps=search.sweeps + 1)
    start, held = state, search.age <= (FEWER_HELD_SWEEPS if size >= MANY_CELLS else HELD_SWEEPS)
    if search.may_narrow and search.gain < _CALM_GAIN and state.rank:
        used = width.dimensions_in_use(data, state)
        if state.rank - used >= max(1, state.rank // 10):
            start = width.narrowed(state, used)
    try:
        reached = held_sweep(data, start) if held else sweep(data, start)
    except (FloatingPointError, np.linalg.LinAlgError):
        if single:
            return replace(search, state=in_double(state))
        reached = replace(state, bound=-np.inf)  # the limit of double precision: nothing more can be gained

    exhausted = search.sweeps >= max_sweeps
    if held:
        return _stop(search, reached, False) if exhausted else replace(search, state=reached)
    gain = (reached.bound - state.bound) / size if np.isfinite(reached.bound) else -np.inf
    if gain >= 0:
        best = search.bounds[-1] if search.bounds else -np.inf
        search = replace(search, state=reached, bounds=search.bounds + (reached.bound,) * (reached.bound >= best))
    elif start is not state:
        search = replace(search, may_narrow=False)
    if start is state:
        search = replace(search, gain=gain)
    if start is not state or gain >= max(tol, 0.01 / size):
        return _stop(search, search.state, False) if exhausted else search

    state = search.state
    beaten = search.rival is not None and search.rival.bound >= state.bound
    rank = min(most_rank, 2 * search.widest)
    if beaten or exhausted or rank == search.widest or width.dimensions_in_use(data, state) < search.widest:
        return _stop(search, state, True)
    if width.most_gain(state, search.widest) < _WIDENING_GAIN * tol:
        return _stop(search, state, True)
    return Search(width.widened(data, state, rank, seed), rank, state, sweeps=search.sweeps, bounds=search.bounds)


def _stop(search: Search, state: State, converged: bool) -> Search:
    if search.rival is not None and search.rival.bound >= state.bound:
        state, converged = search.rival, True
    return replace(search, state=state, rival=None, converged=converged, finished=True)


def tidied(source: Source, state: State) -> State:
    """The finished state in its principal dimensions, without those that have collapsed."""
    return width.narrowed(state, width.dimensions_in_use(source.data_for(state), state)) if state.rank else state

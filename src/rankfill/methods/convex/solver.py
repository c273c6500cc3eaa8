"""Minimise ½ Σ w (y − u·v)² + a regulariser, over factors that widen and narrow until the duality gap closes."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from rankfill import limits
from rankfill.common.arrays import Array, Floats
from rankfill.common.certificate import Certificate
from rankfill.common.progress import announce
from rankfill.common.stopping import Stop
from rankfill.engine import tables, threads
from rankfill.engine.cells import Cells, Rows, Updated
from rankfill.engine.checkpoint import Checkpoint
from rankfill.engine.kernels.ridge import improve_rows
from rankfill.engine.shard import Shard
from rankfill.methods.convex import spectrum
from rankfill.methods.convex.regulariser import Regulariser
from rankfill.methods.convex.residuals import Residuals, curvatures

_STEPS, _CAPPED_STEPS = 2, 4  # of conjugate gradients, for each row in each sweep
# New dimensions settle soonest with little over-relaxation, and the last of the gap closes soonest with much.
_EARLY_RELAXATION, _RELAXATION, _LATE_RELAXATION = 1.5, 1.7, 1.85
_SWEEPS_BETWEEN_BALANCES = 8
_FEW_CELLS = 10_000
# The fewest probes, and the Lanczos steps. A wide fit reaches into the noise, where singular values crowd together:
# a shallow search finds a few a round, and each round costs several sweeps.
_ROUGH_SEARCH, _SEARCH, _DEEP_SEARCH = (16, 3), (32, 4), (32, 8)
_CROWDED_RANK, _STILL_GROWING, _MOST_PROBES = 96, 60, 48
_DIRECTIONS = 3  # for each probe
_ALWAYS_EXACT_COLUMNS = 128
# A dimension is weak while the loss's curvature along it is under this share of the regulariser's.
_WEAK = 0.3
# A cold start lowers the ridge by this factor a round, so that dimensions arrive in order and few are spurious.
_DESCENT = 0.4
# Where the loss can reach zero, the gap is measured against no less than this share of ½ Σ w y².
LEAST_SCALE = 0.01
# Shares of the tolerance: the gain at which sweeps have stalled, and the error allowed in an operator norm.
_STALLED, NORM_ERROR = 0.01, 0.05


@dataclass(frozen=True, eq=False)
class Iterate:
    """`probes` are the last round's leading unused directions, `added` is how many it used, and `boost` is the ridge's
    multiple on a cold start."""

    left: Floats
    right: Floats
    probes: Floats
    boost: float = np.inf
    added: int = 0
    sweeps: int = 0
    rounds: int = 0
    certificate: Certificate | None = None
    finished: bool = False

    @classmethod
    def zero(cls, shape: tuple[int, int], dtype: DTypeLike) -> "Iterate":
        return cls(np.zeros((shape[0], 0), dtype), np.zeros((shape[1], 0), dtype), np.zeros((min(shape), 0), dtype))

    @property
    def rank(self) -> int:
        return int(self.left.shape[1])

    def transposed(self) -> "Iterate":
        return replace(self, left=self.right, right=self.left)


@dataclass(frozen=True)
class Goal:
    """A `rough` solve, as on a tuning path, trusts its first estimate of the gap."""

    tol: float
    max_iterations: int
    seed: int
    rough: bool = False


def improve(
    shard: Shard,
    factors: Floats,
    table: Floats,
    ridges: Floats,
    spread: Floats,
    cap: float,
    steps: int,
    relaxation: float,
) -> None:
    pattern = shard.pattern
    threads.each(
        lambda rows: improve_rows(
            pattern.starts_in(rows), pattern.indices, shard.values, shard.weights, factors[rows], table,
            ridges[rows], spread, cap, steps, relaxation,
        ),
        pattern.blocks(4 * table.shape[1] + 64),
    )  # fmt: skip


def spread_of(table: Floats, counts: Array) -> Floats:
    """The mean square of each dimension over the cells, for the rows' preconditioner."""
    return _floored(tables.column_dots(table, table, counts) / max(counts.sum(), 1), table.dtype)


def _squares(shard: Shard, table: Floats) -> Floats:
    return tables.column_dots(table, table, shard.pattern.counts)


def _floored(squares: Any, dtype: DTypeLike) -> Floats:
    return np.asarray(np.maximum(squares, 1e-12 * squares.max() + 1e-30), dtype)


def alternate(
    cells: Cells,
    sides: Sequence[Floats],
    regulariser: Regulariser,
    *,
    sweeps: int,
    boost: float = 1.0,
    relaxation: float = _RELAXATION,
) -> None:
    """Improve the rows' padded factors and then the columns', in place, with the ridge times `boost`."""
    steps = _CAPPED_STEPS if regulariser.capped else _STEPS
    ridges = [Rows(boost * regulariser.ridge * rates) for rates in regulariser.rates]
    spreads: dict[int, Floats] = {}
    both = cells, cells.transposed
    held = [side.hold(factors) for side, factors in zip(both, sides, strict=True)]
    for done in range(sweeps):
        for at, side in enumerate(both):
            if done % 4 == 0:
                spreads[at] = _floored(sum(both[1 - at].run(_squares, Rows(held[1 - at]))) / cells.size, sides[0].dtype)
            side.run(
                improve, Updated(held[at]), held[1 - at], ridges[at], spreads[at], regulariser.cap, steps, relaxation
            )
    for side, own, factors in zip(both, held, sides, strict=True):
        side.release(own, factors)


def _half_squares(shard: Shard) -> float:
    return float(np.einsum("i,i,i->", shard.weights, shard.values, shard.values, dtype=np.float64)) / 2


def half_squares(cells: Cells) -> float:
    """½ Σ w y², the loss at zero."""
    return sum(cells.run(_half_squares))


def _rescaled(parts: Sequence[Floats], sizes: Floats) -> Floats:
    """The parts side by side, each dimension times the root of its size, and without those that have none."""
    kept = np.flatnonzero(sizes > 0)
    out, roots = np.empty((len(parts[0]), len(kept)), parts[0].dtype), np.sqrt(sizes[kept]).astype(parts[0].dtype)

    def block(rows: slice) -> None:
        np.multiply(np.hstack([part[rows] for part in parts]).take(kept, axis=1), roots, out=out[rows])

    threads.each(block, tables.slices(*out.shape))
    return out


class _Solver:
    """For cells whose columns are the short side."""

    def __init__(self, cells: Cells, regulariser: Regulariser, goal: Goal) -> None:
        self.cells, self.regulariser, self.goal = cells, regulariser, goal
        self.widest = min(limits.FACTOR_WIDTH, sum(cells.shape) if regulariser.capped else cells.shape[1])
        self.least_scale = LEAST_SCALE * half_squares(cells) if regulariser.capped else 0.0

    def round(self, state: Iterate) -> Iterate:
        """A few sweeps, a certificate and, unless that holds, a better width."""
        state = self._swept(state)
        left, right, goal, previous = state.left, state.right, self.goal, state.certificate
        residuals = Residuals(self.cells, tables.padded(left, left.dtype), tables.padded(right, left.dtype))
        objective = residuals.loss + self.regulariser.value(left, right)
        scale = max(objective, self.least_scale)
        if not scale > 0:
            return replace(state, certificate=Certificate(0.0, 0.0, 0.0, Stop.CONVERGED, state.sweeps), finished=True)
        # A stubborn gap comes from rows with hardly any multiplier, and a higher floor under those narrows it.
        stubborn = previous.gap if previous and state.rounds > 5 else 0.0
        multipliers = self.regulariser.multipliers(residuals, left, right, 0.4 * max(goal.tol, stubborn) * scale)
        operator = spectrum.Operator(residuals, *((each**-0.5).astype(left.dtype) for each in multipliers))

        def certify(found: spectrum.Exact | spectrum.Subspace, norm: float) -> Certificate:
            gap = max(objective - self.regulariser.lower_bound(residuals, multipliers, norm), 0.0)
            return Certificate(
                objective, gap / scale, gap, Stop.of(gap <= goal.tol * scale), state.sweeps, not found.exact
            )

        exhausted = max(state.sweeps, state.rounds) >= goal.max_iterations
        span = right / operator.column_scales[:, None]
        deep = state.rank >= _CROWDED_RANK and not goal.rough and state.added < _STILL_GROWING
        fewest, steps = _DEEP_SEARCH if deep else _ROUGH_SEARCH if goal.rough else _SEARCH
        count = min(max(fewest, state.added // 4 * 8), _MOST_PROBES)
        found: spectrum.Exact | spectrum.Subspace
        if len(right) <= _ALWAYS_EXACT_COLUMNS:
            found = spectrum.Exact(operator, span, 2 * count)
        else:
            found = spectrum.Subspace(operator, span, self._probes(state, count), steps, _DIRECTIONS * count)
        # The norm outside the span is no greater than the whole. If even that fails, the rest need not be found.
        certificate = certify(found, float(found.directions[0].max(initial=0)))
        if exhausted or found.exact or state.rank >= self.widest or certificate.converged:
            certificate = certify(found, found.norm)
        if isinstance(found, spectrum.Subspace) and (certificate.converged or exhausted) and not goal.rough:
            found.refine(NORM_ERROR * goal.tol)
            if (exhausted or certify(found, found.norm).converged) and spectrum.can_be_exact(self.cells.shape):
                found = spectrum.Exact(operator, span, count)
            certificate = certify(found, found.norm)
        state = replace(state, certificate=certificate, rounds=state.rounds + 1)
        if certificate.converged or exhausted:
            return replace(state, finished=True)
        values, directions = found.directions
        # With no width left to add, stop once the sweeps have done what they can.
        cramped = state.rank >= limits.FACTOR_WIDTH and values.max(initial=0) > 1 + 3 * goal.tol
        if cramped and previous is not None and previous.objective - objective < _STALLED * goal.tol * scale:
            return replace(state, certificate=replace(certificate, reason=Stop.RANK_LIMIT), finished=True)
        if state.boost > 1:
            top = 0.0 if self.regulariser.capped else float(values.max(initial=0))
            state = replace(state, boost=max(1.0, _DESCENT * min(state.boost, top)))
        return self._resized(state, operator, values, directions)

    def _swept(self, state: Iterate) -> Iterate:
        left, right = state.left, state.right
        # Checks are worth less as the width settles. On a small matrix, one costs as much as several sweeps.
        count = (1 if state.boost > 1 else min(2 + state.rounds // 4, 10)) if state.rank else 0
        count *= 4 if self.cells.size < _FEW_CELLS else 1
        count = min(count, self.goal.max_iterations - state.sweeps)
        relaxation = _EARLY_RELAXATION if 10 * state.added > state.rank or not state.rounds else _LATE_RELAXATION
        relaxation = _RELAXATION if self.regulariser.capped or state.rank < _CROWDED_RANK else relaxation
        for first in range(0, count, _SWEEPS_BETWEEN_BALANCES):
            rank, sides = left.shape[1], (tables.padded(left, left.dtype), tables.padded(right, left.dtype))
            sweeps = min(_SWEEPS_BETWEEN_BALANCES, count - first)
            alternate(self.cells, sides, self.regulariser, sweeps=sweeps, boost=state.boost, relaxation=relaxation)
            left, right = self.regulariser.principal(sides[0][:, :rank], sides[1][:, :rank])
        if not self.goal.rough:
            announce("completion", state.sweeps + count)
        return replace(state, left=left, right=right, sweeps=state.sweeps + count)

    def _probes(self, state: Iterate, count: int) -> Floats:
        """Last round's directions, and always a few random ones, so that no direction can stay hidden."""
        random = np.random.default_rng([self.goal.seed, state.rounds])
        probes = random.standard_normal((len(state.right), count)).astype(state.right.dtype)
        kept = min(state.probes.shape[1], count - 2)
        probes[:, :kept] = state.probes[:, :kept]
        return probes

    def _resized(self, state: Iterate, operator: spectrum.Operator, values: Floats, directions: Floats) -> Iterate:
        """A Newton step on the size of each weak dimension, old or new. Sweeps alone move those very slowly."""
        left, right, scales = state.left, state.right, (operator.row_scales, operator.column_scales)
        rank = state.rank
        new = min(int(np.sum(values > state.boost * (1 + 0.1 * self.goal.tol))), self.widest - rank)
        added = [left[:, :0], right[:, :0]]
        if new:
            partners = operator.times(directions[:, :new] / values[:new].astype(left.dtype))
            added = [tables.scaled(partners, scales[0]), tables.scaled(directions[:, :new], scales[1])]
        sides = list(zip((left, right), added, strict=True))
        squares = [
            np.concatenate([tables.column_dots(part, part, own**-2) for part in parts])
            for parts, own in zip(sides, scales, strict=True)
        ]
        costs = state.boost / 2 * (squares[0] + squares[1])
        gains, curvature = operator.residuals.along_dimensions()[:, :rank]
        if new:
            gains, curvature = np.r_[gains, values[:new]], np.r_[curvature, curvatures(self.cells, *added)]
        curvature = np.maximum(curvature, 1e-30)
        steps = (gains - costs) / curvature
        sizes = np.r_[np.where(curvature < _WEAK * costs, np.minimum(1 + steps, 10), 1)[:rank], steps[rank:]]
        left, right = (self.regulariser.held(_rescaled(parts, sizes)) for parts in sides)
        return replace(state, left=left, right=right, probes=directions[:, new:], added=new)


def solve(
    cells: Cells, regulariser: Regulariser, start: Iterate, goal: Goal, checkpoint: Checkpoint | None = None
) -> Iterate:
    """The finished state, with its certificate."""
    if cells.shape[1] > cells.shape[0]:
        return solve(cells.turned(), regulariser.transposed(), start.transposed(), goal, checkpoint).transposed()
    start = replace(start, sweeps=0, rounds=0, finished=False, boost=1.0 if start.rank else np.inf)
    return (checkpoint or Checkpoint()).iterate("convex", lambda: start, _Solver(cells, regulariser, goal).round)


def largest_ridge(cells: Cells, rates: tuple[Floats, Floats], dtype: DTypeLike, seed: int) -> float:
    """About the least ridge at which the answer is zero."""
    residuals = Residuals(cells, *(tables.zeros(count, 1, dtype) for count in cells.shape))
    operator = spectrum.Operator(residuals, *((each**-0.5).astype(dtype) for each in rates))
    probes = np.random.default_rng(seed).standard_normal((cells.shape[1], 8)).astype(dtype)
    return spectrum.Subspace(operator, probes[:, :0], probes, 6).norm

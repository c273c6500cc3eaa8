"""Minimise ½ Σ w (y − u·v)² + a regulariser, over factors that widen and narrow until the duality gap closes."""

from collections.abc import Callable, Sequence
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

# Steps of conjugate gradients, for each row in each sweep.
_STEPS = 2
_CAPPED_STEPS = 4
# New dimensions settle soonest with little over-relaxation, and the last of the gap closes soonest with much.
_EARLY_RELAXATION = 1.5
_RELAXATION = 1.7
_LATE_RELAXATION = 1.85
_SWEEPS_BETWEEN_BALANCES = 8
_FEW_CELLS = 10_000
# The fewest probes, and the Lanczos steps. A wide fit reaches into the noise, where singular values crowd together:
# a shallow search finds a few a round, and each round costs several sweeps.
_ROUGH_SEARCH = (16, 3)
_SEARCH = (32, 4)
_DEEP_SEARCH = (32, 8)
_CROWDED_RANK = 96
_STILL_GROWING = 60  # dimensions added in one round
_MOST_PROBES = 48
_DIRECTIONS = 3  # for each probe
_ALWAYS_EXACT_COLUMNS = 128
# A dimension is weak while the loss's curvature along it is under this share of the regulariser's.
_WEAK = 0.3
# A cold start lowers the ridge by this factor a round, so that dimensions arrive in order and few are spurious.
_DESCENT = 0.4
# Where the loss can reach zero, the gap is measured against no less than this share of ½ Σ w y².
LEAST_SCALE = 0.01
# Shares of the tolerance: the gain at which sweeps have stalled, and the error allowed in an operator norm.
_STALLED = 0.01
NORM_ERROR = 0.05

_Spectrum = spectrum.Exact | spectrum.Subspace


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
    """Steps of conjugate gradients on each row's `factors`, in place, with the other side's `table` held fixed."""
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
    cells_by_side = cells, cells.transposed
    held = [side_cells.hold(factors) for side_cells, factors in zip(cells_by_side, sides, strict=True)]

    for done in range(sweeps):
        for side, other in ((0, 1), (1, 0)):
            if done % 4 == 0:
                squares = sum(cells_by_side[other].run(_squares, Rows(held[other])))
                spreads[side] = _floored(squares / cells.size, sides[0].dtype)
            settings = ridges[side], spreads[side], regulariser.cap, steps, relaxation
            cells_by_side[side].run(improve, Updated(held[side]), held[other], *settings)

    for side_cells, held_factors, factors in zip(cells_by_side, held, sides, strict=True):
        side_cells.release(held_factors, factors)


def _half_squares(shard: Shard) -> float:
    return float(np.einsum("i,i,i->", shard.weights, shard.values, shard.values, dtype=np.float64)) / 2


def half_squares(cells: Cells) -> float:
    """½ Σ w y², the loss at zero."""
    return sum(cells.run(_half_squares))


def _rescaled(parts: Sequence[Floats], sizes: Floats) -> Floats:
    """The parts side by side, each dimension times the root of its size, and without those that have none."""
    kept = np.flatnonzero(sizes > 0)
    roots = np.sqrt(sizes[kept]).astype(parts[0].dtype)
    out = np.empty((len(parts[0]), len(kept)), parts[0].dtype)

    def block(rows: slice) -> None:
        np.multiply(np.hstack([part[rows] for part in parts]).take(kept, axis=1), roots, out=out[rows])

    threads.each(block, tables.slices(*out.shape))
    return out


class _Solver:
    """For cells whose columns are the short side."""

    def __init__(self, cells: Cells, regulariser: Regulariser, goal: Goal) -> None:
        self.cells = cells
        self.regulariser = regulariser
        self.goal = goal
        self.widest = min(limits.FACTOR_WIDTH, sum(cells.shape) if regulariser.capped else cells.shape[1])
        self.least_scale = LEAST_SCALE * half_squares(cells) if regulariser.capped else 0.0

    def round(self, state: Iterate) -> Iterate:
        """A few sweeps, a certificate and, unless that holds, a better width."""
        state = self._swept(state)
        left, right = state.left, state.right
        previous = state.certificate
        residuals = Residuals(self.cells, tables.padded(left, left.dtype), tables.padded(right, left.dtype))
        objective = residuals.loss + self.regulariser.value(left, right)
        scale = max(objective, self.least_scale)
        if not scale > 0:
            return replace(state, certificate=Certificate(0.0, 0.0, 0.0, Stop.CONVERGED, state.sweeps), finished=True)

        # A stubborn gap comes from rows with hardly any multiplier, and a higher floor under those narrows it.
        stubborn_gap = previous.gap if previous and state.rounds > 5 else 0.0
        slack = 0.4 * max(self.goal.tol, stubborn_gap) * scale
        multipliers = self.regulariser.multipliers(residuals, left, right, slack)
        operator = spectrum.Operator(residuals, *((ridges**-0.5).astype(left.dtype) for ridges in multipliers))

        def certify(estimate: _Spectrum, norm: float) -> Certificate:
            gap = max(objective - self.regulariser.lower_bound(residuals, multipliers, norm), 0.0)
            reason = Stop.of(gap <= self.goal.tol * scale)
            return Certificate(objective, gap / scale, gap, reason, state.sweeps, not estimate.exact)

        exhausted = max(state.sweeps, state.rounds) >= self.goal.max_iterations
        estimate, certificate = self._certified(state, operator, certify, exhausted)
        state = replace(state, certificate=certificate, rounds=state.rounds + 1)
        if certificate.converged or exhausted:
            return replace(state, finished=True)

        # With no width left to add, stop once the sweeps have done what they can.
        values, directions = estimate.directions
        cramped = state.rank >= limits.FACTOR_WIDTH and values.max(initial=0) > 1 + 3 * self.goal.tol
        if cramped and previous is not None and previous.objective - objective < _STALLED * self.goal.tol * scale:
            return replace(state, certificate=replace(certificate, reason=Stop.RANK_LIMIT), finished=True)
        return self._resized(self._with_lower_boost(state, values), operator, values, directions)

    def _certified(
        self,
        state: Iterate,
        operator: spectrum.Operator,
        certify: Callable[[_Spectrum, float], Certificate],
        exhausted: bool,
    ) -> tuple[_Spectrum, Certificate]:
        """The operator's spectrum and the certificate that follows, made more exact only where the solve may end."""
        span = state.right / operator.column_scales[:, None]
        probe_count, steps = self._search_size(state)
        estimate: _Spectrum
        if len(state.right) <= _ALWAYS_EXACT_COLUMNS:
            estimate = spectrum.Exact(operator, span, 2 * probe_count)
        else:
            probes = self._probes(state, probe_count)
            estimate = spectrum.Subspace(operator, span, probes, steps, _DIRECTIONS * probe_count)

        # The norm outside the span is no greater than the whole. If even that fails, the rest need not be found.
        certificate = certify(estimate, float(estimate.directions[0].max(initial=0)))
        if exhausted or estimate.exact or state.rank >= self.widest or certificate.converged:
            certificate = certify(estimate, estimate.norm)

        if isinstance(estimate, spectrum.Subspace) and (certificate.converged or exhausted) and not self.goal.rough:
            estimate.refine(NORM_ERROR * self.goal.tol)
            if (exhausted or certify(estimate, estimate.norm).converged) and spectrum.can_be_exact(self.cells.shape):
                estimate = spectrum.Exact(operator, span, probe_count)
            certificate = certify(estimate, estimate.norm)
        return estimate, certificate

    def _search_size(self, state: Iterate) -> tuple[int, int]:
        """The number of probes, and of Lanczos steps."""
        if self.goal.rough:
            fewest_probes, steps = _ROUGH_SEARCH
        elif state.rank >= _CROWDED_RANK and state.added < _STILL_GROWING:
            fewest_probes, steps = _DEEP_SEARCH
        else:
            fewest_probes, steps = _SEARCH
        return min(max(fewest_probes, state.added // 4 * 8), _MOST_PROBES), steps

    def _with_lower_boost(self, state: Iterate, values: Floats) -> Iterate:
        if not state.boost > 1:
            return state
        top = 0.0 if self.regulariser.capped else float(values.max(initial=0))
        return replace(state, boost=max(1.0, _DESCENT * min(state.boost, top)))

    def _swept(self, state: Iterate) -> Iterate:
        left, right = state.left, state.right
        count = self._sweep_count(state)
        relaxation = self._relaxation(state)
        for first in range(0, count, _SWEEPS_BETWEEN_BALANCES):
            rank = left.shape[1]
            sides = tables.padded(left, left.dtype), tables.padded(right, left.dtype)
            sweeps = min(_SWEEPS_BETWEEN_BALANCES, count - first)
            alternate(self.cells, sides, self.regulariser, sweeps=sweeps, boost=state.boost, relaxation=relaxation)
            left, right = self.regulariser.principal(sides[0][:, :rank], sides[1][:, :rank])

        if not self.goal.rough:
            announce("completion", state.sweeps + count)
        return replace(state, left=left, right=right, sweeps=state.sweeps + count)

    def _sweep_count(self, state: Iterate) -> int:
        """Certificates are worth less as the width settles. On a small matrix, one costs as much as several sweeps."""
        if not state.rank:
            count = 0
        elif state.boost > 1:
            count = 1
        else:
            count = min(2 + state.rounds // 4, 10)
        if self.cells.size < _FEW_CELLS:
            count *= 4
        return min(count, self.goal.max_iterations - state.sweeps)

    def _relaxation(self, state: Iterate) -> float:
        if self.regulariser.capped or state.rank < _CROWDED_RANK:
            return _RELAXATION
        if 10 * state.added > state.rank or not state.rounds:
            return _EARLY_RELAXATION
        return _LATE_RELAXATION

    def _probes(self, state: Iterate, count: int) -> Floats:
        """Last round's directions, and always a few random ones, so that no direction can stay hidden."""
        random = np.random.default_rng([self.goal.seed, state.rounds])
        probes = random.standard_normal((len(state.right), count)).astype(state.right.dtype)
        kept = min(state.probes.shape[1], count - 2)
        probes[:, :kept] = state.probes[:, :kept]
        return probes

    def _resized(self, state: Iterate, operator: spectrum.Operator, values: Floats, directions: Floats) -> Iterate:
        """A Newton step on the size of each weak dimension, old or new. Sweeps alone move those very slowly."""
        left, right = state.left, state.right
        rank = state.rank
        scales = operator.row_scales, operator.column_scales
        new_count = min(int(np.sum(values > state.boost * (1 + 0.1 * self.goal.tol))), self.widest - rank)
        added = [left[:, :0], right[:, :0]]
        if new_count:
            partners = operator.times(directions[:, :new_count] / values[:new_count].astype(left.dtype))
            added = [tables.scaled(partners, scales[0]), tables.scaled(directions[:, :new_count], scales[1])]
        sides = list(zip((left, right), added, strict=True))

        # Along each dimension: the regulariser's slope, and the loss's downward slope and its curvature.
        squares = [
            np.concatenate([tables.column_dots(part, part, side_scales**-2) for part in parts])
            for parts, side_scales in zip(sides, scales, strict=True)
        ]
        costs = state.boost / 2 * (squares[0] + squares[1])
        gains, curvature = operator.residuals.along_dimensions()[:, :rank]
        if new_count:
            gains = np.r_[gains, values[:new_count]]
            curvature = np.r_[curvature, curvatures(self.cells, *added)]
        curvature = np.maximum(curvature, 1e-30)

        # An old dimension steps from size one, and a new one from zero.
        steps = (gains - costs) / curvature
        old_sizes = np.where(curvature < _WEAK * costs, np.minimum(1 + steps, 10), 1)[:rank]
        sizes = np.r_[old_sizes, steps[rank:]]
        left, right = (self.regulariser.within_cap(_rescaled(parts, sizes)) for parts in sides)
        return replace(state, left=left, right=right, probes=directions[:, new_count:], added=new_count)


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
    operator = spectrum.Operator(residuals, *((side_rates**-0.5).astype(dtype) for side_rates in rates))
    probes = np.random.default_rng(seed).standard_normal((cells.shape[1], 8)).astype(dtype)
    return spectrum.Subspace(operator, probes[:, :0], probes, 6).norm

"""The low-rank model as a method."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any

import numpy as np

from rankfill import limits
from rankfill.censoring.detection import HARD_SLOPE
from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.settings import require_choice, require_count, require_positive
from rankfill.common.stopping import Stop, quietly
from rankfill.engine.cells import Cells, Rows
from rankfill.engine.checkpoint import Checkpoint
from rankfill.engine.layout import Axis, empties_are_thin
from rankfill.engine.repeats import originals
from rankfill.engine.shard import Shard
from rankfill.errors import InputError
from rankfill.methods.base import Covariates, Method, Problem
from rankfill.methods.bayes import censored, search, sites
from rankfill.methods.bayes.censored import Maker
from rankfill.methods.bayes.curve import KnownLimits
from rankfill.methods.bayes.noise import Counts
from rankfill.methods.bayes.prior import Design
from rankfill.methods.bayes.scorer import BayesScorer
from rankfill.methods.bayes.sweep import Inputs, State
from rankfill.methods.reference import tilt_for
from rankfill.methods.scorer import Scorer, Tuning
from rankfill.transforms import skew

_VALIDATION_TOLERANCE = 1e-3
_SAMPLED_LINES = 5_000
_SKEW_ROUNDS, _ROUGH_SWEEPS = 2, 30


@dataclass(frozen=True, kw_only=True)
class Bayes(Method):
    """Maximise the variational evidence bound of

        y_ij = m + b_i + c_j + u_i·v_j + noise,    (u_i, b_i) ~ N(Bᵀf_i, Σ),    and likewise for columns,

    where f holds the missing mechanism's factors and the user's features. Rank, regularisation and noise are learned.

    `below_limit` says that cells go missing because their values are low, and learns the detection curve. `limits`
    gives known detection limits instead: one number, or one a column, or one a row. `column_scales` says whether
    columns have units of their own. `mechanism=False` leaves the mask out of the prior. `tol` is the gain in the bound,
    per cell and sweep, at which to stop.
    """

    below_limit: bool = False
    limits: Any = field(default=None, compare=False)
    column_scales: bool | None = None
    mechanism: bool = True
    max_rank: int = 64
    tol: float | None = None
    max_iterations: int = 1000

    takes_features = True
    screens = True

    def __post_init__(self) -> None:
        require_choice("below_limit", self.below_limit, (True, False))
        require_choice("column_scales", self.column_scales, (True, False, None))
        require_choice("mechanism", self.mechanism, (True, False))
        require_count("max_rank", self.max_rank, 1, limits.BAYES_RANK)
        require_count("max_iterations", self.max_iterations)
        require_positive(self, "tol")

    @property
    def censored(self) -> bool:
        return self.below_limit or self.limits is not None

    @property
    def takes_reference(self) -> bool:
        return not self.censored

    def for_validation(self) -> Method:
        return replace(self, tol=self.tol or _VALIDATION_TOLERANCE)

    def fit(self, problem: Problem) -> Scorer:
        if not self.censored:
            return self._fitted(problem)
        if problem.layout.data is None:
            raise InputError("Detection limits need the data on one machine. Leave out the client.")
        sites.require_size(problem.layout.cells.shape)
        problem = problem.with_mechanism()
        # A long right tail would pass for a steep limit. How long it is shows only once the gaps are roughly filled.
        method, cells, dense = self, problem.layout.cells, problem.layout.dense
        skewed = self.limits is None and not problem.transform.has_powers and skew.has_long_tail(dense)
        for _ in range(_SKEW_ROUNDS * skewed):
            quick = replace(method, max_iterations=min(self.max_iterations, _ROUGH_SWEEPS))
            with quietly():
                rough = quick._fitted(replace(problem, checkpoint=Checkpoint()))
            curve, (rows, columns) = rough.transform.detection, map(np.arange, cells.shape)
            by_column = self.column_scales is not False and not (curve and curve.replicates and curve.side == 0)
            draw = next(rough.draws(cells, rows, columns, 1, np.random.default_rng(problem.seed)))
            if (curved := skew.symmetric(problem.transform, dense, draw, by_column)) is None:
                break
            problem, method = replace(problem, transform=curved), replace(self, column_scales=by_column)
        scorer = method._fitted(problem)
        return replace(scorer, method=self) if skewed else scorer

    def _finished(
        self,
        problem: Problem,
        inputs: Callable[[type], Inputs],
        state: State,
        scorer_of: Maker,
        known: KnownLimits | None,
    ) -> BayesScorer:
        if self.censored:
            return censored.fit_undetected(problem, inputs(np.float64), state, scorer_of, known, self.max_iterations)
        return scorer_of(inputs(state.dtype), state)

    def _fitted(self, problem: Problem) -> BayesScorer:
        layout, seed = problem.layout, problem.seed
        known = None if self.limits is None else KnownLimits.of(self.limits, problem)
        by_column = self.column_scales
        if known is not None and known.by_row:
            if by_column:
                raise InputError("Limits by row need columns in one unit. Leave column_scales unset.")
            by_column = False
        transform = problem.transform.standardised(layout.cells, by_column, truncated=self.censored)
        # A copy of a row is no further evidence. Counted as such, it would have its noise fitted as signal.
        first = originals(layout.cells, transform.levels()) == np.arange(layout.cells.shape[0])
        distinct = layout.cells if first.all() else layout.cells.derive(_only_rows, Rows(first))

        # The detection curve already explains the mask, which must not count twice.
        propensity = problem.fitted_mechanism()
        used = propensity.left.shape[1] if self.mechanism and not self.censored else 0
        masks, counts = (propensity.left[:-1, :used], propensity.right[:-1, :used]), layout.cells.counts
        rows, columns = map(_design, masks, problem.covariates, counts, (layout.rows, layout.columns))

        @cache
        def inputs(dtype: type, cells: Cells = distinct) -> Inputs:
            tallies = Counts.of(cells.counts[0]), Counts.of(cells.counts[1])
            return Inputs(transform.apply(cells, dtype), tallies, (rows[0], columns[0]), (rows[1], columns[1]), dtype)

        warm = problem.start.as_state if isinstance(problem.start, BayesScorer) and problem.start.rank else None
        # A warm start has had its sweeps already, and reaches a cold one's error before it reaches its tolerance.
        tol = self.tol or search.default_tolerance(distinct.size) * (2 if warm else 1)
        most_rank = min(self.max_rank, *distinct.shape)
        searcher = search.Searcher(inputs, distinct.size, most_rank, tol, self.max_iterations, seed)
        found = problem.checkpoint.iterate("bayes", lambda: searcher.start(warm), searcher.step)
        stop = found.stop or Stop.CONVERGED
        remedy = "Raise max_iterations, or tol." if stop is Stop.ITERATION_LIMIT else "Lower max_rank."
        stop.warn("The Bayesian fit", remedy, min(found.gain, 1), tol)

        state, sweeps = searcher.tidied(found.state), np.arange(len(found.bounds), dtype=float)
        scorer_of = partial(
            BayesScorer.of,
            variations=(rows[2], columns[2]),
            transform=transform,
            description="",
            stop=stop,
            propensity=propensity,
            tuning=Tuning("sweep", "evidence bound", sweeps, np.array(found.bounds), len(sweeps) - 1.0),
            method=replace(self, column_scales=transform.by_column),
        )
        whole: Callable[[type], Inputs] = inputs if first.all() else partial(inputs, cells=layout.cells)
        scorer = self._finished(problem, whole, state, scorer_of, known)
        inputs.cache_clear()
        if problem.reference is not None:
            scorer = replace(scorer, transform=replace(transform, tilt=tilt_for(scorer, problem.reference)))
        return replace(scorer, description=_describe(scorer, found.sweeps, self.max_rank))


def _only_rows(shard: Shard, kept: Booleans) -> Shard:
    return shard.select(np.repeat(kept, shard.pattern.counts))


def _design(mechanism: Floats, covariates: Covariates, counts: Integers, axis: Axis) -> tuple[Design, Floats, Floats]:
    """The design; f for each slot and then each extra id; and how the mask's part of f varies among empty lines.

    An empty line is like the line of a random observed cell or, if it is likely one, like those with a single cell.
    """
    design, extra = Design.learn(mechanism, covariates.known, covariates.groups, counts > 0), len(covariates.extra)
    counts, features = np.pad(counts, (0, extra)), np.vstack([covariates.known, covariates.extra])
    lines = design.apply(np.pad(mechanism, ((0, extra), (0, 0))), features, counts > 0)
    masks, weights = (
        lines[:, 1 : 1 + len(design.empty)],
        (counts == 1) if empties_are_thin(counts[axis.slots]) else counts,
    )
    design = replace(design, empty=weights @ masks / weights.sum())
    masks[counts == 0] = design.empty
    some = (masks - design.empty)[:: 1 + len(masks) // _SAMPLED_LINES]
    weights = weights[:: 1 + len(masks) // _SAMPLED_LINES]
    return design, lines, (some.T * weights) @ some / max(weights.sum(), 1)


def _describe(scorer: BayesScorer, sweeps: int, cap: int) -> str:
    transform = scorer.transform
    parts = [f"Bayes, rank {scorer.rank}{' (at max_rank)' if scorer.rank == cap else ''}, {sweeps} sweeps"]
    parts.append("a scale for each column" if transform.by_column else "one scale for all columns")
    if transform.detection is not None:
        slope = transform.detection.slope
        parts.append("known detection limits" if slope >= HARD_SLOPE else f"detection slope {slope:.3g} a deviation")
        parts += [f"{transform.detection.dropout:.1%} dropping out by chance"] * (transform.detection.dropout > 0.005)
    if transform.tilt:
        parts.append(f"tilted by {transform.tilt:.3g} a deviation to match the reference")
    return ", ".join(parts)

"""The low-rank model as a method."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Any, NamedTuple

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
from rankfill.methods.bayes.censored import ScorerBuilder
from rankfill.methods.bayes.curve import KnownLimits
from rankfill.methods.bayes.noise import Counts
from rankfill.methods.bayes.overlap import common_range, seen_range
from rankfill.methods.bayes.prior import Design
from rankfill.methods.bayes.scorer import BayesScorer
from rankfill.methods.bayes.sweep import Inputs, State
from rankfill.methods.reference import tilt_for
from rankfill.methods.scorer import Scorer, Tuning
from rankfill.propensity import FactoredPropensity
from rankfill.transforms import skew
from rankfill.transforms.transform import Transform

_VALIDATION_TOLERANCE = 1e-3
_SAMPLED_MEMBERS = 5_000
_SKEW_ROUNDS = 2
_ROUGH_SWEEPS = 30


class _SideDesign(NamedTuple):
    """`features` is f for each slot, and `empty_covariance` is how the mask's part of f varies among empty members."""

    design: Design
    features: Floats
    empty_covariance: Floats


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

        if self.limits is None and not problem.transform.has_powers and skew.has_long_tail(problem.layout.dense):
            method, problem = self._power_transformed(problem)
            return replace(method._fitted(problem), method=self)
        return self._fitted(problem)

    def _power_transformed(self, problem: Problem) -> tuple["Bayes", Problem]:
        """The method and problem with a Box-Cox transform, where that makes the values symmetric.

        A long right tail would pass for a steep limit. How long it is shows only once the gaps are roughly filled.
        """
        method = self
        cells = problem.layout.cells
        dense = problem.layout.dense
        rows, columns = map(np.arange, cells.shape)
        for _ in range(_SKEW_ROUNDS):
            quick = replace(method, max_iterations=min(self.max_iterations, _ROUGH_SWEEPS))
            with quietly():
                rough = quick._fitted(replace(problem, checkpoint=Checkpoint()))

            curve = rough.transform.detection
            columns_are_replicates = curve is not None and curve.replicates and curve.side == 0
            by_column = self.column_scales is not False and not columns_are_replicates
            draw = next(rough.draws(cells, rows, columns, 1, np.random.default_rng(problem.seed)))
            transform = skew.symmetric(problem.transform, dense, draw, by_column)
            if transform is None:
                break
            problem = replace(problem, transform=transform)
            method = replace(self, column_scales=by_column)
        return method, problem

    def _finished(
        self,
        problem: Problem,
        inputs: Callable[[type], Inputs],
        state: State,
        scorer_of: ScorerBuilder,
        known: KnownLimits | None,
    ) -> BayesScorer:
        """The scorer, from the fit to the observed cells."""
        if self.censored:
            return censored.fit_undetected(problem, inputs(np.float64), state, scorer_of, known, self.max_iterations)
        return scorer_of(inputs(state.dtype), state)

    def _fitted(self, problem: Problem) -> BayesScorer:
        cells = problem.layout.cells
        known = None if self.limits is None else KnownLimits.of(self.limits, problem)
        transform = self._standardised(problem, known)
        # A copy of a row is no further evidence. Counted as such, it would have its noise fitted as signal.
        is_original = originals(cells, transform.levels()) == np.arange(cells.shape[0])
        distinct = cells if is_original.all() else cells.derive(_only_rows, Rows(is_original))

        propensity = problem.fitted_mechanism()
        rows, columns = self._designs(problem, propensity, transform)

        @cache
        def inputs(dtype: type, cells: Cells = distinct) -> Inputs:
            counts = Counts.of(cells.counts[0]), Counts.of(cells.counts[1])
            designs = rows.design, columns.design
            return Inputs(transform.apply(cells, dtype), counts, designs, (rows.features, columns.features), dtype)

        result, state = self._searched(problem, inputs, distinct)
        sweeps = np.arange(len(result.bounds), dtype=float)
        scorer_of = partial(
            BayesScorer.of,
            empty_covariances=(rows.empty_covariance, columns.empty_covariance),
            transform=transform,
            description="",
            stop=result.stop or Stop.CONVERGED,
            propensity=propensity,
            tuning=Tuning("sweep", "evidence bound", sweeps, np.array(result.bounds), len(sweeps) - 1.0),
            method=replace(self, column_scales=transform.by_column),
        )
        inputs_with_copies: Callable[[type], Inputs] = inputs if is_original.all() else partial(inputs, cells=cells)
        scorer = self._finished(problem, inputs_with_copies, state, scorer_of, known)
        inputs.cache_clear()

        if problem.reference is not None:
            scorer = replace(scorer, transform=replace(transform, tilt=tilt_for(scorer, problem.reference)))
        return replace(scorer, description=_describe(scorer, result.sweeps, self.max_rank))

    def _standardised(self, problem: Problem, known: KnownLimits | None) -> Transform:
        by_column = self.column_scales
        if known is not None and known.by_row:
            if by_column:
                raise InputError("Limits by row need columns in one unit. Leave column_scales unset.")
            by_column = False
        return problem.transform.standardised(problem.layout.cells, by_column, truncated=self.censored)

    def _designs(
        self, problem: Problem, propensity: FactoredPropensity, transform: Transform
    ) -> tuple[_SideDesign, _SideDesign]:
        # A detection curve already explains the mask, which must not count twice.
        mechanism_width = propensity.left.shape[1] if self.mechanism and not self.censored else 0
        layout = problem.layout
        counts = layout.cells.counts
        left, right = propensity.left[:-1, :mechanism_width], propensity.right[:-1, :mechanism_width]
        # Sparse columns in one unit are exchangeable, so what a mask says of one is learned from all of them.
        is_pooled = problem.schema.regime.is_sparse and not transform.by_column
        row_ends = seen_range(left, counts[0]) if is_pooled else common_range(left, layout.cells)
        rows = _design(left, row_ends, problem.covariates[0], counts[0], layout.rows)
        columns = _design(right, seen_range(right, counts[1]), problem.covariates[1], counts[1], layout.columns)
        return rows, columns

    def _searched(
        self, problem: Problem, inputs: Callable[[type], Inputs], cells: Cells
    ) -> tuple[search.Search, State]:
        """The finished search, and its tidied state. Warns if it stopped short."""
        warm = problem.start.as_state if isinstance(problem.start, BayesScorer) and problem.start.rank else None
        # A warm start has had its sweeps already, and reaches a cold one's error before it reaches its tolerance.
        tol = self.tol or search.default_tolerance(cells.size) * (2 if warm else 1)
        most_rank = min(self.max_rank, *cells.shape)
        searcher = search.Searcher(inputs, cells.size, most_rank, tol, self.max_iterations, problem.seed)
        result = problem.checkpoint.iterate("bayes", lambda: searcher.start(warm), searcher.step)

        stop = result.stop or Stop.CONVERGED
        remedy = "Raise max_iterations, or tol." if stop is Stop.ITERATION_LIMIT else "Lower max_rank."
        stop.warn("The Bayesian fit", remedy, min(result.gain, 1), tol)
        return result, searcher.tidied(result.state)


def _only_rows(shard: Shard, kept: Booleans) -> Shard:
    return shard.select(np.repeat(kept, shard.pattern.counts))


def _design(
    mechanism: Floats, ends: tuple[Floats, Floats], covariates: Covariates, counts: Integers, axis: Axis
) -> _SideDesign:
    """An empty member is like that of a random observed cell or, if it is likely one, like those with a single cell."""
    design = Design.learn(mechanism[counts > 0], ends, covariates.known[counts > 0], covariates.groups)
    extra_count = len(covariates.extra)
    counts = np.pad(counts, (0, extra_count))
    user_features = np.vstack([covariates.known, covariates.extra])
    features = design.apply(np.pad(mechanism, ((0, extra_count), (0, 0))), user_features, counts > 0)

    mask_features = features[:, 1 : 1 + len(design.empty)]  # a view: writing to it changes `features`
    weights = (counts == 1) if empties_are_thin(counts[axis.slots]) else counts
    design = replace(design, empty=weights @ mask_features / weights.sum())
    mask_features[counts == 0] = design.empty

    stride = 1 + len(mask_features) // _SAMPLED_MEMBERS
    departures = (mask_features - design.empty)[::stride]
    weights = weights[::stride]
    return _SideDesign(design, features, (departures.T * weights) @ departures / max(weights.sum(), 1))


def _describe(scorer: BayesScorer, sweeps: int, max_rank: int) -> str:
    transform = scorer.transform
    note = " (at max_rank)" if scorer.rank == max_rank else ""
    parts = [f"Bayes, rank {scorer.rank}{note}, {sweeps} sweeps"]
    parts.append("a scale for each column" if transform.by_column else "one scale for all columns")

    detection = transform.detection
    if detection is not None:
        if detection.slope >= HARD_SLOPE:
            parts.append("known detection limits")
        else:
            parts.append(f"detection slope {detection.slope:.3g} per standard deviation")
        if detection.dropout > 0.005:
            parts.append(f"{detection.dropout:.1%} dropping out at random")
    if transform.tilt:
        parts.append(f"tilted by {transform.tilt:.3g} per standard deviation to match the reference")
    return ", ".join(parts)

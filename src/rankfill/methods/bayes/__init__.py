"""The default method: Bayesian completion, informed by the missing mechanism."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rankfill import limits
from rankfill.common.arrays import Floats
from rankfill.common.settings import check_choice, check_count, check_positive
from rankfill.errors import InputError, warn_unconverged
from rankfill.methods.base import Covariates, Fitted, Method, Problem, Reference, Tuning
from rankfill.methods.bayes import censored, search, sites
from rankfill.methods.bayes.curve import KnownLimits
from rankfill.methods.bayes.detection import HARD_SLOPE
from rankfill.methods.bayes.estimate import BayesEstimate, estimate_of
from rankfill.methods.bayes.prior import Design
from rankfill.methods.scaling import fit_scaling
from rankfill.propensity import QuickPropensity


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

    def __post_init__(self) -> None:
        check_choice("below_limit", self.below_limit, (True, False))
        check_choice("column_scales", self.column_scales, (True, False, None))
        check_choice("mechanism", self.mechanism, (True, False))
        check_count("max_rank", self.max_rank, 1, limits.BAYES_RANK)
        check_count("max_iterations", self.max_iterations)
        check_positive(self, "tol")

    @property
    def censored(self) -> bool:
        return self.below_limit or self.limits is not None

    @property
    def takes_reference(self) -> bool:
        return not self.censored

    def fit(self, problem: Problem) -> Fitted:
        layout, seed = problem.layout, problem.seed
        if self.censored:
            if layout.data is None:
                raise InputError("Detection limits need the data on one machine. Leave out the client.")
            sites.check_size(layout.cells.shape)
        known = None if self.limits is None else KnownLimits.of(self.limits, problem)
        propensity = problem.checkpoint.once("mechanism", lambda: QuickPropensity().fit(layout, seed))
        by_column = self.column_scales
        if known is not None and known.by_row:
            if by_column:
                raise InputError("Limits by row need columns in one unit. Leave column_scales unset.")
            by_column = False
        scaling = fit_scaling(
            layout.cells, False if by_column is None and problem.shared_scale else by_column, self.censored
        )
        # The detection curve already explains the mask, which must not count twice.
        used = propensity.left.shape[1] if self.mechanism and not self.censored else 0
        row_design, row_features = _design(propensity.left[:, :used], problem.row_covariates, layout.cells.counts[0])
        column_design, column_features = _design(
            propensity.right[:, :used], problem.column_covariates, layout.cells.counts[1]
        )
        source = search.Source(layout.cells, scaling, (row_design, column_design), (row_features, column_features))
        most_rank = min(self.max_rank, *layout.cells.shape)
        tol = self.tol or search.default_tolerance(layout.cells.size)
        found = problem.checkpoint.iterate(
            "bayes",
            lambda: search.begin(source, most_rank, seed),
            lambda state: search.advance(source, state, most_rank, tol, self.max_iterations, seed),
        )
        if not found.converged:
            warn_unconverged("The Bayesian fit", min(found.gain, 1), tol, "Raise max_iterations, or tol.")
        state = search.tidied(source, found.state)
        if self.censored:
            estimate, move = censored.refit(source, state, layout, known, self.max_iterations)
            if move >= censored.TOLERANCE:
                found = replace(found, converged=False)
                warn_unconverged(
                    "The fit to undetected cells", min(move, 1), censored.TOLERANCE, "Raise max_iterations."
                )
        else:
            estimate = estimate_of(source, source.data_for(state), state)
        if problem.reference is not None:
            estimate = replace(estimate, tilt=_tilt(estimate, problem.reference))
        sweeps = np.arange(len(found.bounds), dtype=float)
        tuning = Tuning("sweep", "evidence bound", sweeps, np.array(found.bounds), len(sweeps) - 1.0)
        settled = replace(self, column_scales=scaling.by_column)
        description = _describe(estimate, found, self.max_rank)
        return Fitted(estimate, propensity, settled, description, found.converged, tuning=tuning)


def _design(mechanism: Floats, covariates: Covariates, counts: Any) -> tuple[Design, Floats]:
    """The design, and f for each slot and then each extra id."""
    design = Design.learn(mechanism[:-1], covariates.known, covariates.groups, counts > 0)
    mechanism = np.vstack([mechanism[:-1], mechanism[covariates.sources]])
    return design, design.apply(mechanism, np.vstack([covariates.known, covariates.extra]))


def _tilt(estimate: BayesEstimate, reference: Reference) -> float:
    """The tilt at which predictions are right on average at the reference cells that were not also observed."""
    fresh = ~reference.observed & (estimate.scaling.scales[reference.columns] > 0)
    rows, columns = reference.rows[fresh], reference.columns[fresh]
    means = estimate.standard_pairs(rows, columns)
    variances = estimate.uncertainty(rows, columns) + estimate.noise(rows, columns)
    low, high, values = (
        estimate.scaling.standard(each[fresh], columns) for each in (reference.low, reference.high, reference.values)
    )
    # A prior of half a deviation either way keeps a handful of cells from moving every fill.
    prior, tilt = 4 * float(np.sum(variances)) / max(len(rows), 1), 0.0
    for _ in range(30 if len(rows) else 0):
        errors = np.clip(means - tilt * variances, low, high) - values
        tilt += float((errors.sum() - prior * tilt) / (variances.sum() + prior))
    return tilt


def _describe(estimate: BayesEstimate, found: search.Search, cap: int) -> str:
    rank = estimate.left.shape[1]
    parts = [f"Bayes, rank {rank}{' (at max_rank)' if rank == cap else ''}, {found.sweeps} sweeps"]
    parts.append("a scale for each column" if estimate.scaling.by_column else "one scale for all columns")
    if estimate.detection is not None:
        slope = estimate.detection.slope
        parts.append("known detection limits" if slope >= HARD_SLOPE else f"detection slope {slope:.3g} a deviation")
    if estimate.tilt:
        parts.append(f"tilted by {estimate.tilt:.3g} a deviation to match the reference")
    return ", ".join(parts)

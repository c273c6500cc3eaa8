"""The settings and the steps that the certified methods have in common."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rankfill import limits
from rankfill.common.settings import require_choice, require_count, require_positive
from rankfill.engine.shard import Shard
from rankfill.methods.base import Method, Problem
from rankfill.methods.convex.preparation import Prepared, prepare
from rankfill.methods.convex.solver import Iterate
from rankfill.methods.convex.weights import require_weights
from rankfill.methods.scorer import LowRankScorer, Scorer, Tuning
from rankfill.propensity import PropensityModel
from rankfill.propensity.given import GivenPropensity

# Single precision serves down to this tolerance.
_SINGLE_TOLERANCE = 1e-4


def _in_double(shard: Shard) -> Shard:
    return shard.with_numbers(shard.values.astype(np.float64))


@dataclass(frozen=True, kw_only=True)
class ConvexMethod(Method):
    """`weights` is None, a propensity model, or a matrix of the user's own; they are rescaled to mean one.

    `center` takes out offsets first, and scales where columns have units of their own (`column_scales`; by default
    decided from the data). `tol` is the relative duality gap at which to stop.
    """

    weights: Any = None
    center: bool = True
    column_scales: bool | None = None
    tol: float = 1e-3
    max_iterations: int = 10_000

    keeps_tuning = True

    @property
    def keeps_signs(self) -> bool:
        return self.center

    def __post_init__(self) -> None:
        require_weights(self.weights)
        require_choice("center", self.center, (True, False))
        require_choice("column_scales", self.column_scales, (True, False, None))
        require_positive(self, "tol", required=True)
        require_count("max_iterations", self.max_iterations)

    @property
    def takes_reference(self) -> bool:
        return isinstance(self.weights, PropensityModel)

    @property
    def holds_cells(self) -> bool:
        return isinstance(self.weights, GivenPropensity) or not isinstance(self.weights, PropensityModel | None)

    def prepare(self, problem: Problem) -> Prepared:
        dtype = np.float32 if self.tol >= _SINGLE_TOLERANCE else np.float64
        return prepare(problem, weights=self.weights, center=self.center, column_scales=self.column_scales, dtype=dtype)

    @staticmethod
    def start(problem: Problem, prepared: Prepared) -> Iterate:
        """Nothing, or the factors of the fit to go on from."""
        start = Iterate.zero(prepared.cells.shape, prepared.dtype)
        if not isinstance(problem.start, LowRankScorer):
            return start
        sides = zip(problem.start.factors(), prepared.cells.shape, strict=False)
        left, right = (side[:count].astype(prepared.dtype) for side, count in sides)
        return replace(start, left=left, right=right)

    @staticmethod
    def in_double(prepared: Prepared) -> Prepared:
        if prepared.dtype == np.float64:
            return prepared
        return replace(prepared, centred=prepared.centred.derive(_in_double), dtype=np.float64)

    def fitted(self, prepared: Prepared, state: Iterate, name: str, tuning: Tuning | None, **rule: float) -> Scorer:
        """The scorer of a finished solve, with a warning if it fell short. `rule` has fields of `RowRule`."""
        assert state.certificate is not None
        certificate = prepared.in_units(state.certificate)

        remedy = "Raise max_iterations, or tol."
        if state.rank >= limits.FACTOR_WIDTH:
            remedy = f"The rank is at its limit of {limits.FACTOR_WIDTH}: use a larger penalty or a smaller radius."
        certificate.reason.warn("The solver", remedy, certificate.gap, self.tol)

        weighted = "" if self.weights is None else "weighted, "
        return prepared.scorer(
            state.left,
            state.right,
            rule=rule,
            description=f"{name}, rank {state.rank}, {weighted}{prepared.description}",
            stop=certificate.reason,
            certificate=certificate,
            tuning=tuning,
            method=replace(self, column_scales=prepared.transform.by_column),
        )

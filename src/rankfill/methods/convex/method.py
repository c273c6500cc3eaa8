"""The settings and the steps that the certified methods have in common."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rankfill import limits
from rankfill.common.settings import check_choice, check_count, check_positive
from rankfill.engine.shard import Shard
from rankfill.errors import warn_unconverged
from rankfill.methods.base import Fitted, Method, Problem, Tuning
from rankfill.methods.convex.preparation import Prepared, prepare
from rankfill.methods.convex.solver import State
from rankfill.methods.convex.weights import check_weights
from rankfill.propensity import PropensityModel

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

    def __post_init__(self) -> None:
        check_weights(self.weights)
        check_choice("center", self.center, (True, False))
        check_choice("column_scales", self.column_scales, (True, False, None))
        check_positive(self, "tol", required=True)
        check_count("max_iterations", self.max_iterations)

    @property
    def takes_reference(self) -> bool:
        return isinstance(self.weights, PropensityModel)

    def prepare(self, problem: Problem) -> Prepared:
        dtype = np.float32 if self.tol >= _SINGLE_TOLERANCE else np.float64
        return prepare(problem, self.weights, self.center, self.column_scales, dtype)

    @staticmethod
    def in_double(prepared: Prepared) -> Prepared:
        if prepared.dtype == np.float64:
            return prepared
        return replace(prepared, centred=prepared.centred.derive(_in_double), dtype=np.float64)

    def fitted(self, prepared: Prepared, state: State, name: str, tuning: Tuning | None, **rule: float) -> Fitted:
        assert state.certificate is not None
        certificate = prepared.in_units(state.certificate)
        if not certificate.converged:
            remedy = "Raise max_iterations, or tol."
            if state.rank >= limits.FACTOR_WIDTH:
                remedy = f"The rank is at its limit of {limits.FACTOR_WIDTH}: use a larger penalty or a smaller radius."
            warn_unconverged("The solver", certificate.gap, self.tol, remedy)
        weighted = "" if self.weights is None else "weighted, "
        description = f"{name}, rank {state.rank}, {weighted}{prepared.description}"
        estimate = prepared.estimate(state.left, state.right, **rule)
        settled = replace(self, column_scales=prepared.scaling.by_column)
        return Fitted(estimate, prepared.propensity, settled, description, certificate.converged, certificate, tuning)

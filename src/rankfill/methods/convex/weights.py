"""Weights of mean one: equal, inverse to a propensity, or the user's own."""

from dataclasses import replace
from typing import Any

import numpy as np

from rankfill.engine.cells import Cells
from rankfill.engine.layout import Layout
from rankfill.engine.shard import Shard
from rankfill.errors import InputError
from rankfill.methods.base import Problem
from rankfill.propensity import FactoredPropensity, Propensity, PropensityModel, UniformPropensity
from rankfill.propensity.given import GivenPropensity, weigh_as_given


def require_weights(weights: Any) -> None:
    if isinstance(weights, str | int | float | type | Propensity):
        raise InputError(
            "weights must be None, a propensity model such as rankfill.LowRankPropensity(), or a matrix of your own "
            f"weights; got {weights!r}."
        )


def weigh(problem: Problem, weights: Any) -> tuple[Cells, Propensity]:
    """The cells with their weights, not yet normalised, and the propensities that stand behind them."""
    layout: Layout = problem.layout
    if not isinstance(weights, GivenPropensity | PropensityModel):
        uniform: FactoredPropensity = UniformPropensity().fit(layout, problem.seed)
        cells = layout.cells if weights is None else weigh_as_given(layout, weights)
        return cells, uniform

    propensity: Propensity
    if isinstance(weights, GivenPropensity):
        propensity = weights.fit(layout, problem.seed)
    elif problem.weighting is not None:
        propensity = problem.weighting
    else:
        propensity = problem.checkpoint.once("weights", lambda: weights.fit(layout, problem.seed))
    return propensity.weigh(layout), propensity


def _total(shard: Shard) -> float:
    return float(shard.weights.sum(dtype=np.float64))


def _scaled(shard: Shard, factor: float) -> Shard:
    return replace(shard, weights=shard.weights * factor)


def _tilted(shard: Shard, tilt: float) -> Shard:
    return replace(shard, weights=shard.weights * np.exp(-tilt * np.clip(shard.values, -4, 4)))


def mean_weight(cells: Cells) -> float:
    return sum(cells.run(_total)) / cells.size


def divided(cells: Cells, mean: float) -> Cells:
    return cells if mean == 1 else cells.derive(_scaled, 1 / mean)


def tilted(cells: Cells, tilt: float) -> Cells:
    """For propensities that go as exp(tilt · value), in standard units."""
    return cells.derive(_tilted, tilt) if tilt else cells

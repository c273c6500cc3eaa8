"""What a candidate of the default method declares."""

import math
from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

from rankfill.data.regime import Regime
from rankfill.data.schema import Schema
from rankfill.engine.layout import Layout
from rankfill.methods.base import Method, Problem
from rankfill.methods.scorer import Scorer
from rankfill.transforms.transform import Transform

# Sparse data is stacked only while a dense copy costs little: up to so many observed cells, and so many in all.
_MOST_SPARSE_CELLS, _MOST_SPARSE_AREA = 20_000, 1_000_000


@dataclass(frozen=True, eq=False)
class Context:
    """What the default has settled for all its candidates."""

    problem: Problem
    column_scales: bool | None
    """Whether each column has a scale of its own. None leaves that to a method that is fitted alone."""
    uses_mask: bool
    rows: int
    """How many will be filled, which is more than the problem's where that is a sample."""
    power_transform: Transform | None = None
    """The variables' Box-Cox choices, if any is not the identity."""


@dataclass(frozen=True, eq=False)
class Variant:
    """One method that a candidate puts forward, under the name that `fit.check` shows."""

    name: str
    method: Method
    path: tuple[Method, ...] = ()
    """Further settings to try in turn, each started from the last, for as long as they gain."""
    starts_from: str | None = None
    """An earlier variant, whose fit on the same cells saves this one work."""
    refines: str | None = None
    """An earlier variant that this one differs little from. It is not tried if that one is clearly beaten."""
    is_favourite: bool = False
    """Whether it usually wins where validation is noisy, so that the weights are shrunk towards it."""
    knows_empty_rows: bool = False
    """Whether it predicts an empty row or column from its features or its mask."""
    keeps_checkpoint: bool = False


class Candidate(ABC):
    """A family of models."""

    regimes: ClassVar[tuple[Regime, ...]] = (Regime.SPARSE, Regime.TABLE, Regime.PANEL, Regime.SERIES)
    needs_dense: ClassVar[bool] = True
    """Whether it is worth trying only where the whole table can be held, cell by cell, on one machine."""

    def supports(self, problem: Problem) -> bool:
        is_dense = problem.layout.data is not None and can_be_dense(problem.schema, problem.layout)
        return problem.schema.regime in self.regimes and (is_dense or not self.needs_dense)

    @abstractmethod
    def variants(self, context: Context) -> list[Variant]:
        """For a problem that it supports."""


def can_be_dense(schema: Schema, layout: Layout) -> bool:
    """Sparse ratings never are: the low-rank model wins alone on them, at any size."""
    if not schema.regime.is_sparse:
        return True
    is_small = layout.cells.size < _MOST_SPARSE_CELLS and math.prod(layout.cells.shape) <= _MOST_SPARSE_AREA
    return is_small and not schema.variables.are_ratings


@dataclass(frozen=True, eq=False)
class PowerTransformed(Method):
    """A method on the Box-Cox scale. Its fills are still means on the original scale."""

    method: Method
    transform: Transform

    def for_validation(self) -> Method:
        return replace(self, method=self.method.for_validation())

    def again(self, problem: Problem, earlier: Scorer) -> Scorer:
        return self.method.again(replace(problem, transform=self.transform), earlier)

    def fit(self, problem: Problem) -> Scorer:
        return self.method.fit(replace(problem, transform=self.transform))


def on_power_scale(variant: Variant, context: Context) -> list[Variant]:
    """The same variant on the Box-Cox scale, if there is one."""
    if context.power_transform is None:
        return []
    method = PowerTransformed(variant.method, context.power_transform)
    return [Variant(f"{variant.name}, Box-Cox", method)]

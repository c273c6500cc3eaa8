"""What a candidate of the default method declares."""

from abc import ABC, abstractmethod
from dataclasses import dataclass, replace
from typing import ClassVar

from rankfill.data.regime import Regime, is_affordable
from rankfill.data.schema import Schema
from rankfill.engine.layout import Layout
from rankfill.methods.base import Method, Problem
from rankfill.methods.gaussian import MOST_COLUMNS
from rankfill.methods.scorer import Scorer
from rankfill.transforms.transform import Transform

_FEWEST_PERIODS = 3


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
    suits_categories: bool = False
    """Whether it is among the best at a category, as a rule."""
    is_joint: bool = False
    """Whether it models whole rows with their interactions, so that its draws are preferred."""
    knows_empty_rows: bool = False
    """Whether it predicts an empty row or column from its features or its mask."""
    keeps_checkpoint: bool = False


class Candidate(ABC):
    """A family of models."""

    regimes: ClassVar[tuple[Regime, ...]] = (Regime.SPARSE, Regime.TABLE, Regime.PANEL, Regime.SERIES)
    needs_dense: ClassVar[bool] = True
    """Whether it is worth trying only where the whole table can be held, cell by cell, on one machine."""

    relates_columns: ClassVar[bool] = True
    """Whether it predicts a cell from the rest of its row, which a lone series does not have."""

    def supports(self, problem: Problem) -> bool:
        is_lone = problem.layout.shape[1] == 1 and not len(problem.covariates[0].groups)
        if self.relates_columns and is_lone and has_time_model(problem):
            return False
        # No other method can fill a coded category, and its table was given whole.
        is_worth_holding = can_be_dense(problem.schema, problem.layout) or bool(problem.transform.unread)
        is_dense = problem.layout.data is not None and is_worth_holding
        return problem.schema.regime in self.regimes and (is_dense or not self.needs_dense)

    @abstractmethod
    def variants(self, context: Context) -> list[Variant]:
        """For a problem that it supports."""


def has_time_model(problem: Problem) -> bool:
    """Periods across the columns must all be encoded alike."""
    order = problem.order
    if order is None or order.periods.max() + 1 < _FEWEST_PERIODS:
        return False
    return order.axis == "rows" or problem.encoding.is_identity or problem.schema.variables.axis is None


def can_be_dense(schema: Schema, layout: Layout) -> bool:
    """Sparse data can where it is small, or is a table of few columns. On ratings, the low-rank model wins alone."""
    if not schema.regime.is_sparse:
        return True
    height, width = layout.cells.shape
    # Only a table of few columns may take more room the more cells it has.
    cell_count = layout.cells.size if width <= MOST_COLUMNS else 0
    return is_affordable(cell_count, height * width) and not schema.variables.are_ratings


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


def on_power_scale(variant: Variant, context: Context, refines: bool = False) -> list[Variant]:
    """The same variant on the Box-Cox scale, if there is one. If it only `refines` the variant, it may go untried."""
    if context.power_transform is None:
        return []
    method = PowerTransformed(variant.method, context.power_transform)
    name, refined = f"{variant.name}, Box-Cox", variant.name if refines else None
    return [Variant(name, method, refines=refined, suits_categories=variant.suits_categories)]

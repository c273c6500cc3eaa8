"""What the plots know of a fit: its model, its cells if they are at hand, and cells held out from a refit."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from rankfill.common.arrays import Integers
from rankfill.completion.completion import Completion, state_of
from rankfill.completion.matching import on_columns, rows_in
from rankfill.completion.state import FitState
from rankfill.errors import InputError
from rankfill.model.model import AlignedData, Model
from rankfill.propensity import FactoredPropensity, Propensity
from rankfill.validation.holdout import HeldOut
from rankfill.validation.sampling import fit_mechanism

FEWEST_HELD = 50


class NothingToPlotError(InputError):
    """A plot that this fit cannot have. The page gives the reason in its place."""


@dataclass(frozen=True, eq=False)
class Subject:
    """`rows` gives the model's position for each row of the `aligned` cells."""

    state: FitState
    model: Model
    aligned: AlignedData | None
    rows: Integers

    @classmethod
    def of(cls, fit: Completion, data: Any = None) -> "Subject":
        if not isinstance(fit, Completion):
            raise InputError(f"Expected the result of rankfill.complete or rankfill.load, not {type(fit).__name__}.")
        state = state_of(fit)
        if data is None:
            return cls(state, state.model, state.aligned, np.arange(state.model.shape[0]))

        aligned = AlignedData(*on_columns(state.model, data, None))
        fitted = state.aligned
        if (
            fitted
            and fitted.data.row_labels == aligned.data.row_labels
            and fitted.data.column_labels == aligned.data.column_labels
        ):
            aligned = AlignedData(*on_columns(state.model, data, fitted.skipped))

        rows = rows_in(state.model, aligned.data)
        if np.any(rows < 0):
            raise InputError("The model has never seen some of these rows. Report on `fit.fold_in(data)`.")
        return cls(state, state.model, aligned, rows)

    @cached_property
    def tidy(self) -> "Subject":
        """The same fit in the form in which it was made and validated."""
        if self.model.tidy is None:
            return self
        inner = self.model.tidy.inner
        aligned = self.aligned and self.aligned.in_tidy_form(self.model, self.rows)
        state = replace(self.state, model=inner, aligned=aligned if self.state.aligned else None)
        return Subject(state, inner, aligned, np.arange(inner.shape[0]))

    @property
    def cells(self) -> AlignedData:
        if self.aligned is None or not len(self.aligned.data):
            raise NothingToPlotError("A model file holds none of the observed cells: pass data=.")
        return self.aligned

    @property
    def can_refit(self) -> bool:
        return bool(self.state.options and self.state.aligned and self.model.row_counts.sum() >= FEWEST_HELD)

    @property
    def held(self) -> HeldOut:
        if self.state.options is None or self.state.aligned is None:
            raise NothingToPlotError("This takes a refit, which a loaded or folded-in model cannot make.")
        held = self.state.held_out() if self.can_refit else None
        if held is None:
            raise NothingToPlotError(f"Fewer than {FEWEST_HELD} cells are too few to hold some out and judge by them.")
        return held

    @property
    def levels(self) -> list[Integers]:
        """The slots of each category and each ordinal."""
        return self.model.encoding.slots_where(lambda kind: kind.has_levels, self.model.columns.slots)

    @cached_property
    def mechanism(self) -> tuple[Propensity, Any, Any]:
        """The fit's own propensities or, if it has none, some fitted here; and their positions for the data's."""
        cells = self.cells
        propensity = self.model.scorer.propensity
        if isinstance(propensity, FactoredPropensity) and propensity.left.shape[1] and self.model.encoding.is_identity:
            return propensity, self.rows, cells.columns
        with self.state.working():
            fitted = fit_mechanism(cells.data, cells.skipped, 0)
        return fitted, np.arange(cells.data.shape[0]), np.arange(cells.data.shape[1])

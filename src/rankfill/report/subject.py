"""What the plots know of a fit: its model, its cells if they are at hand, and cells held out from a refit."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from rankfill.check.holdout import HeldOut
from rankfill.check.sampling import fit_mechanism
from rankfill.common.arrays import Integers
from rankfill.completion.answers import Placed
from rankfill.completion.completion import Completion
from rankfill.completion.matching import on_columns, rows_in
from rankfill.errors import InputError
from rankfill.model.model import Model
from rankfill.propensity import FactoredPropensity, Propensity

FEWEST_HELD = 50


class NothingToPlotError(InputError):
    """A plot that this fit cannot have. The page gives the reason in its place."""


@dataclass(frozen=True, eq=False)
class Subject:
    """`rows` gives the model's position for each row of the `placed` cells."""

    fit: Completion
    model: Model
    placed: Placed | None
    rows: Integers

    @classmethod
    def of(cls, fit: Completion, data: Any = None) -> "Subject":
        if not isinstance(fit, Completion):
            raise InputError(f"Expected the result of rankfill.complete or rankfill.load, not {type(fit).__name__}.")
        if data is None:
            return cls(fit, fit.model, fit.placed, np.arange(fit.model.shape[0]))
        placed, own = Placed(*on_columns(fit.model, data, None)), fit.placed
        if (
            own
            and own.data.row_labels == placed.data.row_labels
            and own.data.column_labels == placed.data.column_labels
        ):
            placed = Placed(*on_columns(fit.model, data, own.skipped))
        if np.any((rows := rows_in(fit.model, placed.data)) < 0):
            raise InputError("The model has never seen some of these rows. Report on `fit.fold_in(data)`.")
        return cls(fit, fit.model, placed, rows)

    @property
    def cells(self) -> Placed:
        if self.placed is None or not len(self.placed.data):
            raise NothingToPlotError("A model file holds none of the observed cells: pass data=.")
        return self.placed

    @property
    def can_refit(self) -> bool:
        return bool(self.fit.options and self.fit.placed and self.model.row_counts.sum() >= FEWEST_HELD)

    @property
    def held(self) -> HeldOut:
        if self.fit.options is None or self.fit.placed is None:
            raise NothingToPlotError("This takes a refit, which a loaded or folded-in model cannot make.")
        if not self.can_refit or (held := self.fit.held_out()) is None:
            raise NothingToPlotError(f"Fewer than {FEWEST_HELD} cells are too few to hold some out and judge by them.")
        return held

    @property
    def levels(self) -> list[Integers]:
        """The lines of each category."""
        return [self.model.columns.at(places) for places in self.model.categories.places.values()]

    @cached_property
    def mechanism(self) -> tuple[Propensity, Any, Any]:
        """The fit's own propensities or, if it has none, some fitted here; and their positions for the data's."""
        own, cells = self.model.scorer.propensity, self.cells
        if isinstance(own, FactoredPropensity) and own.left.shape[1] and not self.model.categories:
            return own, self.rows, cells.columns
        with self.fit.working():
            fitted = fit_mechanism(cells.data, cells.skipped, 0)
        return fitted, np.arange(cells.data.shape[0]), np.arange(cells.data.shape[1])

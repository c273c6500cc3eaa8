"""What the plots know of a fit: its model, its cells if they are at hand, and cells held out from a refit."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from rankfill.calibration.holdout import HeldOut, fit_mechanism, hold_out
from rankfill.completion import Completion
from rankfill.completion.matching import Matched
from rankfill.engine import threads
from rankfill.errors import InputError
from rankfill.model import Model
from rankfill.propensity import FactoredPropensity, Propensity

FEWEST_HELD = 50

_held: WeakKeyDictionary[Completion, HeldOut | None] = WeakKeyDictionary()


class NothingToPlotError(InputError):
    """A plot that this fit cannot have. The page gives the reason in its place."""


@dataclass(frozen=True, eq=False)
class Subject:
    fit: Completion
    model: Model
    matched: Matched | None

    @classmethod
    def of(cls, fit: Completion, data: Any = None) -> "Subject":
        if not isinstance(fit, Completion):
            raise InputError(f"Expected the result of rankfill.complete or rankfill.load, not {type(fit).__name__}.")
        if data is None:
            return cls(fit, fit._model, fit._matched)
        matched, own = Matched.of(fit._model, data), fit._matched
        if (
            own
            and own.data.row_labels == matched.data.row_labels
            and own.data.column_labels == matched.data.column_labels
        ):
            matched = Matched.of(fit._model, data, own.skipped)
        return cls(fit, fit._model, matched)

    @property
    def cells(self) -> Matched:
        if self.matched is None or not len(self.matched.data):
            raise NothingToPlotError("A model file holds none of the observed cells: pass data=.")
        return self.matched

    @property
    def can_refit(self) -> bool:
        return self.fit._recipe is not None and self.model.row_counts.sum() >= FEWEST_HELD

    @property
    def held(self) -> HeldOut:
        """The refit is made once for all the plots of a fit."""
        recipe, own = self.fit._recipe, self.fit._matched
        if recipe is None or own is None:
            raise NothingToPlotError("This takes a refit, which a loaded or folded-in model cannot make.")
        if self.can_refit and self.fit not in _held:
            with threads.using(recipe.threads):
                _held[self.fit] = hold_out(replace(recipe, checkpoint=None), own.data, self.model)
        if (held := _held.get(self.fit)) is None:
            raise NothingToPlotError(f"Fewer than {FEWEST_HELD} cells are too few to hold some out and judge by them.")
        return held

    @cached_property
    def mechanism(self) -> tuple[Propensity, Any, Any]:
        """The fit's own propensities or, if it has none, some fitted here; and their positions for the data's."""
        own, cells = self.model.propensity, self.cells
        if isinstance(own, FactoredPropensity) and own.left.shape[1]:
            return own, cells.rows, cells.columns
        with threads.using(self.fit._threads):
            fitted = fit_mechanism(cells.data, cells.skipped, 0)
        return fitted, np.arange(cells.data.shape[0]), np.arange(cells.data.shape[1])

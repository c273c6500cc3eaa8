"""The scorer of a table that was fitted in its tidy form."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Self

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.settings import require
from rankfill.engine import tables
from rankfill.engine.layout import Layout
from rankfill.errors import InputError
from rankfill.methods.scorer import Posterior, Scorer
from rankfill.model.tidy import PERIOD, Coordinates
from rankfill.propensity import FactoredPropensity

if TYPE_CHECKING:
    from rankfill.model.model import Model


@dataclass(frozen=True, eq=False, kw_only=True)
class Rearranged(Scorer):
    """Each answer is that of the `inner` model, at the cell's `coordinates`, which go by slot."""

    inner: "Model"
    coordinates: Coordinates

    @property
    def has_variables(self) -> bool:
        """Whether the tidy form has a column for each variable, in place of one for each period."""
        return self.coordinates.records is not None

    def _flat(self, rows: Integers, columns: Integers) -> tuple[tuple[int, ...], Integers, Integers]:
        inner_rows, inner_columns = self.coordinates.inward(rows, columns)
        return inner_rows.shape, inner_rows.ravel(), inner_columns.ravel()

    def unclipped(self, rows: Integers, columns: Integers) -> Floats:
        shape, *cells = self._flat(rows, columns)
        return self.inner.predict(*cells).reshape(shape)

    def predict(self, rows: Integers, columns: Integers) -> Floats:
        return self.bounded(self.unclipped(rows, columns), columns)

    def bounded(self, values: Floats, columns: Integers) -> Floats:
        """Stacked variables have bounds of their own, and a lone one has its column's."""
        return values if self.has_variables else self.transform.bounds.clip(values, columns)

    def scores(self, rows: Integers, columns: Integers) -> Floats:
        return self.transform.scores(self.unclipped(rows, columns), columns)

    def variances(self, rows: Integers, columns: Integers) -> tuple[Floats, Floats]:
        shape, *cells = self._flat(rows, columns)
        scorer, slots = self.inner.scorer, self.inner.slots(*cells)
        assert isinstance(scorer, Posterior)
        uncertainty, noise = np.array(scorer.variances(*slots)) * scorer.transform.scales[slots[1]] ** 2
        return uncertainty.reshape(shape), noise.reshape(shape)

    def ends(self, rows: Integers, columns: Integers, level: float) -> tuple[Floats, Floats]:
        low, high = self.inner.interval(*self._flat(rows, columns)[1:], level)
        return self.bounded(low, columns), self.bounded(high, columns)

    @cached_property
    def _factors(self) -> tuple[Floats, Floats, Floats, Floats]:
        rows, columns = (np.arange(len(side)) for side in (self.coordinates.by_row, self.coordinates.by_column))
        return tables.factors_of(np.nan_to_num(self.scores(rows[:, None], columns)))

    def factors(self) -> tuple[Floats, Floats, Floats, Floats]:
        return self._factors

    def fold(self, layout: Layout, features: Floats, side: int) -> Self:
        """Only for the empty row of a model without its rows. `arranging` folds any others, since they need keys."""
        if side:
            raise InputError(
                "This table was fitted by unit, time and variable, so it cannot take in new columns alone."
            )
        by_row = np.tile(self.coordinates.by_row[-1], (layout.cells.shape[0] + 1, 1))
        records = None if self.coordinates.records is None else np.zeros(1, int)
        propensity = self.propensity.fold(layout, side) if isinstance(self.propensity, FactoredPropensity) else None
        return replace(
            self, coordinates=replace(self.coordinates, by_row=by_row, records=records), propensity=propensity
        )

    @property
    def rank(self) -> int:
        return self.inner.scorer.rank

    @property
    def couples_rows(self) -> bool:
        return True

    def continues(self, columns: Integers) -> Booleans:
        return np.full(len(columns), self.coordinates.by_column[:, PERIOD].any())

    def verify(self, height: int, width: int, features: tuple[int, int]) -> None:
        super().verify(height, width, features)
        require(isinstance(self.inner.scorer, Posterior) and self.inner.tidy is None)
        self.inner.verify()
        self.coordinates.verify((height, width), self.inner.shape)

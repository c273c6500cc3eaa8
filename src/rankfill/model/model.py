"""A fitted model, addressed by position. It holds none of the user's cells, and is what a model file stores."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from rankfill.censoring.stated import CensoredPosterior
from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.settings import require
from rankfill.data.regime import Regime
from rankfill.data.schema import Schema
from rankfill.engine.layout import Axis
from rankfill.features.coding import FeatureCoding
from rankfill.kinds.kind import Forecast
from rankfill.methods.scorer import Posterior, Scorer
from rankfill.model.constants import Constants
from rankfill.model.rearranged import Rearranged
from rankfill.model.settings import Settings
from rankfill.tables.observations import Observations
from rankfill.transforms.encoding import Encoding
from rankfill.validation.intervals import Calibration

if TYPE_CHECKING:
    from rankfill.recommend.ease import EASE


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """The axes run on past `shape`: to the further numbers of encoded variables, and to ids known only from features.

    Position −1 is an id never seen. As for a scorer, `rows` may be a column (n, 1), to ask for a grid.
    """

    rows: Axis
    columns: Axis
    shape: tuple[int, int]
    schema: Schema
    settings: Settings
    scorer: Scorer
    row_counts: Integers
    """The observed cells in each row slot."""
    column_counts: Integers
    digests: Integers | None
    """Of each row slot's cells, to tell whether a row has changed."""
    row_coding: FeatureCoding | None
    column_coding: FeatureCoding | None
    blank: Integers = field(default_factory=lambda: np.zeros(0, int))
    """The columns that have no value and a unit of their own, and so are left empty."""
    notes: tuple[str, ...] = ()
    calibration: Calibration | None = None
    censored_cells: CensoredPosterior | None = None
    """The cells that were given as limits have answers of their own."""
    ease: "EASE | None" = None
    """What rows choose, which is learned when a list is first asked for."""
    stale_cells: int = 0
    """How many have changed since the mechanism was fitted."""
    constants: tuple[Constants, ...] = ()
    """They outrank the scorer, in the cells that they settle."""

    @property
    def tidy(self) -> Rearranged | None:
        """The scorer, if the table was fitted in another form than its own."""
        return self.scorer if isinstance(self.scorer, Rearranged) else None

    @property
    def validated(self) -> "Model":
        """The model that has the calibration, if there is one."""
        return self if self.tidy is None else self.tidy.inner

    @property
    def couples_rows(self) -> bool:
        """Whether a row's fills rest on other rows' cells, so that rows fold in only together."""
        return self.scorer.couples_rows or self.schema.units is not None or bool(self.constants)

    @cached_property
    def encoding(self) -> Encoding:
        return Encoding(self.schema.variables, self.shape[1])

    @property
    def censored(self) -> bool:
        """Whether predictions are for cells known to have gone undetected. Held-out cells cannot calibrate those."""
        return self.scorer.transform.detection is not None

    @property
    def clicks(self) -> bool:
        return self.schema.regime is Regime.CLICKS

    def slots(self, rows: Integers, columns: Integers) -> tuple[Integers, Integers]:
        return self.rows.at(rows), self.columns.at(columns)

    def predict(self, rows: Integers, columns: Integers) -> Floats:
        """Each cell's fill. A level's is its position among its kind's levels."""
        slots = self.slots(rows, columns)
        values = self.schema.variables.clip_rows(self.scorer.predict(*slots), rows)
        if self.censored_cells is not None:
            found, cells = self.censored_cells.find(*slots)
            values[found] = self.censored_cells.fills[cells]
        for column, asked in self.encoding.cells_by_column(columns):
            kind = self.encoding.kind(column)
            if rows.ndim == 1:
                values[asked] = kind.mean(self.forecast(rows[asked], column))
            else:
                values[:, asked] = kind.mean(self.forecast(rows[:, 0], column))[:, None]
        for constants in self.constants:
            settled, has_value, _ = constants.at(rows, columns)
            values = np.where(has_value, settled, values)
        return self.blanked(values, columns)

    def forecast(self, rows: Integers, column: int) -> Forecast:
        """Of the numbers that encode one variable, in these rows."""
        places = self.encoding.places[column]
        slots = self.slots(rows[:, None], places)

        def variances() -> Floats:
            if not isinstance(self.scorer, Posterior):  # it claims no precision
                return np.full((len(rows), len(places)), np.inf)
            return np.asarray(np.add(*self.scorer.variances(*slots)) * self.scorer.transform.scales[slots[1]] ** 2)

        def interval(level: float) -> tuple[Floats, Floats]:
            low, high = self._ends(np.repeat(rows, len(places)), np.tile(places, len(rows)), level)
            return low.reshape(-1, len(places)), high.reshape(-1, len(places))

        return Forecast(self.scorer.predict(*slots), variances, interval)

    def blanked(self, values: Floats, columns: Integers) -> Floats:
        """With NaN in the blank columns."""
        if len(self.blank):
            values[..., np.isin(columns, self.blank)] = np.nan
        return values

    def are_amounts(self, columns: Integers) -> Booleans:
        """Which of these columns have fills that can be ranked and averaged: those neither left empty nor encoded."""
        left = np.r_[self.blank, self.schema.predictors]
        return ~(np.isin(columns, left) | self.encoding.among(self.encoding.is_encoded, columns))

    def interval(self, rows: Integers, columns: Integers, level: float) -> tuple[Floats, Floats]:
        """The two ends for each of some flat cells."""
        if not len(rows):
            return np.zeros(0), np.zeros(0)
        low, high = (self.schema.variables.clip_rows(end, rows) for end in self._ends(rows, columns, level))
        if self.censored_cells is not None:
            found, cells = self.censored_cells.find(*self.slots(rows, columns))
            low[found], high[found] = self.censored_cells.quantiles(cells, np.array([[1 - level], [1 + level]]) / 2)
        for column, asked in self.encoding.cells_by_column(columns):
            low[asked], high[asked] = self.encoding.kind(column).quantiles(self.forecast(rows[asked], column), level)
        for constants in self.constants:
            settled, _, is_exact = constants.at(rows, columns)
            low, high = (np.where(is_exact & ~np.isnan(end), settled, end) for end in (low, high))
        return self.blanked(low, columns), self.blanked(high, columns)

    def _ends(self, rows: Integers, columns: Integers, level: float) -> tuple[Floats, Floats]:
        """For the numbers that were fitted: conformal or, for undetected cells, from the posterior."""
        scorer, slots = self.scorer, self.slots(rows, columns)
        if self.tidy is not None:
            return self.tidy.ends(*slots, level)
        if self.calibration is not None:
            return self.calibration.ends(scorer, *slots, self.counts(rows, columns), level)
        detection = scorer.transform.detection
        assert detection is not None
        assert isinstance(scorer, Posterior)
        tails = (1 - level) / 2, (1 + level) / 2
        scores = detection.quantiles(*slots, tails, scorer.scores(*slots), *scorer.variances(*slots))
        low, high = scorer.transform.values(scores, slots[1])
        return low, high

    def counts(self, rows: Integers, columns: Integers) -> tuple[Integers, Integers]:
        return self.row_counts[self.rows.at(rows)], self.column_counts[self.columns.at(columns)]

    def supported(self, rows: Integers, columns: Integers) -> Booleans:
        """Whether both the row and the column have an observed cell."""
        in_rows, in_columns = self.counts(rows, columns)
        return (in_rows > 0) & (in_columns > 0)

    def verify(self) -> None:
        """For a model from a file. The kernels test no bounds."""
        (height,), (width,) = self.row_counts.shape, self.column_counts.shape
        row_features, column_features = (
            coding.width if coding else 0 for coding in (self.row_coding, self.column_coding)
        )
        self.scorer.verify(height, width, (row_features, column_features))
        self.rows.verify(height)
        self.columns.verify(width)
        require(0 < self.shape[0] <= len(self.rows.labels) and 0 < self.shape[1] <= len(self.columns.labels))
        require(min(self.row_counts.min(), self.column_counts.min()) >= 0)
        require(self.digests is None or self.digests.shape == (height,))
        self.schema.variables.verify(self.shape)
        require(len(self.encoding.owners) <= len(self.columns.labels))
        require(self.blank.ndim == 1 and (self.calibration is None or not self.censored))
        if self.scorer.propensity is not None:
            require(not self.column_counts[len(self.scorer.propensity.columns.copies) :].any())
        if self.censored_cells is not None:
            self.censored_cells.verify()
        if self.ease is not None:
            self.ease.verify(width)
        if self.schema.units is not None:
            self.schema.units.verify()
        for constants in self.constants:
            constants.verify(self.shape)
        corner = np.array([0, -1])
        require(self.tidy is not None or np.isfinite(self.scorer.predict(corner, corner)).all())
        if self.calibration is not None:
            self.calibration.verify(width)
            ends = self.calibration.ends(self.scorer, corner, corner, (corner + 1, corner + 1), 0.9)
            require(np.isfinite(ends).all())


@dataclass(frozen=True, eq=False)
class AlignedData:
    """A table whose rows are a model's. `columns` gives the model's position for each of its columns."""

    data: Observations
    skipped: Observations | None
    columns: Integers

    def in_tidy_form(self, model: Model, rows: Integers) -> "AlignedData":
        """For the inner model of one that is rearranged. `rows` gives that one's position for each of the data's."""
        assert model.tidy is not None
        inner = model.tidy.inner
        labels = inner.rows.labels.head(inner.shape[0]), inner.columns.labels.head(inner.shape[1])
        coordinates, slots = model.tidy.coordinates, model.slots(rows, self.columns)
        data = coordinates.moved(self.data, *slots, labels)
        skipped = self.skipped and coordinates.moved(self.skipped, *slots, labels)
        return AlignedData(replace(data, schema=inner.schema), skipped, np.arange(inner.shape[1]))

    def emptied(self, dense: Floats) -> Floats:
        """With NaN wherever a gap is left."""
        dense[:, self.data.schema.predictors] = np.nan
        if self.skipped is not None:
            dense[self.skipped.rows, self.skipped.columns] = np.nan
        return dense

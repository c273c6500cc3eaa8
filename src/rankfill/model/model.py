"""A fitted model, addressed by position. It holds none of the user's cells, and is what a model file stores."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from rankfill.censoring.stated import CensoredPosterior
from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.settings import require
from rankfill.data.schema import Schema
from rankfill.engine.layout import Axis
from rankfill.features.coding import FeatureCoding
from rankfill.methods.scorer import Posterior, Scorer
from rankfill.recommend.ease import EASE
from rankfill.transforms.encoding import Categories, probabilities
from rankfill.validation.intervals import Calibration


@dataclass(frozen=True, eq=False)
class Model:
    """The axes run on past `shape`: to the further scores of categories, and to ids known only from their features.
    Position −1 is an id never seen. As for a scorer, `rows` may be a column (n, 1), to ask for a grid.

    Counts and `digests` of observed cells go by line. The `blank` columns have no value in a unit of their own, and are
    left empty. The cells that were censored have answers of their own, in `censored_cells`. `ease` are learned
    when first needed, to recommend. `stale_cells` have changed since the mechanism was fitted.
    """

    rows: Axis
    columns: Axis
    shape: tuple[int, int]
    schema: Schema
    scorer: Scorer
    row_counts: Integers
    column_counts: Integers
    digests: Integers | None
    row_coding: FeatureCoding | None
    column_coding: FeatureCoding | None
    blank: Integers = field(default_factory=lambda: np.zeros(0, int))
    notes: tuple[str, ...] = ()
    calibration: Calibration | None = None
    censored_cells: CensoredPosterior | None = None
    ease: EASE | None = None
    stale_cells: int = 0

    @cached_property
    def categories(self) -> Categories:
        return Categories.of(self.schema, self.shape[1])

    @property
    def censored(self) -> bool:
        """Whether predictions are for cells known to have gone undetected. Held-out cells cannot calibrate those."""
        return self.scorer.transform.detection is not None

    @cached_property
    def clicks(self) -> bool:
        """Whether every cell holds one value, so that only the mask says anything."""
        transform = self.scorer.transform
        return not (transform.scales.any() or np.ptp(transform.centres))

    def slots(self, rows: Integers, columns: Integers) -> tuple[Integers, Integers]:
        return self.rows.at(rows), self.columns.at(columns)

    def predict(self, rows: Integers, columns: Integers) -> Floats:
        """Values within the bounds; for a category, the place of its likeliest level."""
        values = self.scorer.predict(*(lines := self.slots(rows, columns)))
        if self.censored_cells is not None:
            found, cells = self.censored_cells.find(*lines)
            values[found] = self.censored_cells.fills[cells]
        for column in self.categories.places:
            if (asked := columns == column).any():
                likeliest = self.probabilities(rows[asked] if rows.ndim == 1 else rows[:, 0], column).argmax(axis=1)
                values[..., asked] = likeliest if rows.ndim == 1 else likeliest[:, None]
        return self.blanked(values, columns, False)

    def probabilities(self, rows: Integers, column: int) -> Floats:
        scores = self.scorer.predict(*self.slots(rows[:, None], self.categories.places[column]))
        return probabilities(scores, self.categories.sizes[column])

    def blanked(self, values: Floats, columns: Integers, categories: bool) -> Floats:
        """With NaN in the blank columns and, if asked, in the categories."""
        if len(empty := np.r_[self.blank, list(self.categories.places) * categories]):
            values[..., np.isin(columns, empty)] = np.nan
        return values

    def interval(self, rows: Integers, columns: Integers, level: float) -> tuple[Floats, Floats]:
        lines, scorer = self.slots(rows, columns), self.scorer
        if not len(rows):
            return np.zeros(0), np.zeros(0)
        if self.calibration is not None:
            low, high = self.calibration.ends(scorer, *lines, self.counts(rows, columns), level)
        else:
            assert scorer.transform.detection is not None
            assert isinstance(scorer, Posterior)
            levels, posterior = ((1 - level) / 2, (1 + level) / 2), (scorer.scores(*lines), *scorer.variances(*lines))
            low, high = scorer.transform.values(
                scorer.transform.detection.quantiles(*lines, levels, *posterior), lines[1]
            )
        if self.censored_cells is not None:
            found, cells = self.censored_cells.find(*lines)
            low[found], high[found] = self.censored_cells.quantiles(cells, np.array([[1 - level], [1 + level]]) / 2)
        return self.blanked(low, columns, True), self.blanked(high, columns, True)

    def counts(self, rows: Integers, columns: Integers) -> tuple[Integers, Integers]:
        return self.row_counts[self.rows.at(rows)], self.column_counts[self.columns.at(columns)]

    def supported(self, rows: Integers, columns: Integers) -> Booleans:
        """Whether both the row and the column have an observed cell."""
        in_rows, in_columns = self.counts(rows, columns)
        return (in_rows > 0) & (in_columns > 0)

    def verify(self) -> None:
        """For a model from a file. The kernels test no bounds."""
        (height,), (width,) = self.row_counts.shape, self.column_counts.shape
        codings = self.row_coding, self.column_coding
        self.scorer.verify(
            height, width, (codings[0].width if codings[0] else 0, codings[1].width if codings[1] else 0)
        )
        self.rows.verify(height)
        self.columns.verify(width)
        require(0 < self.shape[0] <= len(self.rows.labels) and 0 < self.shape[1] <= len(self.columns.labels))
        require(min(self.row_counts.min(), self.column_counts.min()) >= 0)
        require(self.digests is None or self.digests.shape == (height,))
        require(len(self.categories.sizes) == self.shape[1] and len(self.categories.owners) <= len(self.columns.labels))
        require(self.blank.ndim == 1 and (self.calibration is None or not self.censored))
        if self.scorer.propensity is not None:
            require(not self.column_counts[len(self.scorer.propensity.columns.copies) :].any())
        if self.censored_cells is not None:
            self.censored_cells.verify()
        if self.ease is not None:
            self.ease.verify(width)
        corner = np.array([0, -1])
        require(np.isfinite(self.scorer.predict(corner, corner)).all())
        if self.calibration is not None:
            self.calibration.verify(width)
            require(
                np.isfinite(self.calibration.ends(self.scorer, corner, corner, (corner + 1, corner + 1), 0.9)).all()
            )

"""A fitted model, addressed by position. It holds none of the user's cells, and is what a model file stores."""

from dataclasses import dataclass

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.certificate import Certificate
from rankfill.common.records import require, stored
from rankfill.data import FeatureCoding
from rankfill.engine.layout import Axis
from rankfill.methods.base import Estimate, Tuning
from rankfill.model.bounds import Bounds
from rankfill.propensity import FactoredPropensity, Propensity

stored("feature-coding")(FeatureCoding)


@stored("model")
@dataclass(frozen=True, eq=False)
class Model:
    """The axes run on past `shape`, to ids known only from their features. Position −1 is an id never seen.

    The counts of observed cells go by line of the estimate. Under `log`, the estimate is of the values' logarithms.
    """

    rows: Axis
    columns: Axis
    shape: tuple[int, int]
    row_counts: Integers
    column_counts: Integers
    estimate: Estimate
    propensity: Propensity | None
    bounds: Bounds
    log: bool
    row_coding: FeatureCoding | None
    description: str
    notes: tuple[str, ...]
    converged: bool
    certificate: Certificate | None
    tuning: Tuning | None

    @property
    def censored(self) -> bool:
        """Whether predictions are for cells known to have gone undetected. Held-out cells cannot calibrate those."""
        return getattr(self.estimate, "detection", None) is not None

    def scores(self, rows: Integers, columns: Integers) -> Floats:
        """Predictions on the scale that was fitted, unclipped."""
        return self.estimate.predict(self.rows.at(rows), self.columns.at(columns))

    def score_grid(self, rows: Integers, columns: Integers) -> Floats:
        return self.estimate.grid(self.rows.at(rows), self.columns.at(columns))

    def values_of(self, scores: Floats, columns: Integers) -> Floats:
        """Scores on the user's scale, within the bounds."""
        return self.bounds.clip(np.exp(np.minimum(scores, 709)) if self.log else scores, columns)

    def predict(self, rows: Integers, columns: Integers) -> Floats:
        return self.values_of(self.scores(rows, columns), columns)

    def counts(self, rows: Integers, columns: Integers) -> tuple[Integers, Integers]:
        return self.row_counts[self.rows.at(rows)], self.column_counts[self.columns.at(columns)]

    def supported(self, rows: Integers, columns: Integers) -> Booleans:
        """Whether both the row and the column have an observed cell."""
        in_rows, in_columns = self.counts(rows, columns)
        return (in_rows > 0) & (in_columns > 0)

    def check(self) -> None:
        mechanism_width = self.propensity.left.shape[1] if isinstance(self.propensity, FactoredPropensity) else 0
        self.estimate.check(mechanism_width, self.row_coding.width if self.row_coding else 0)
        height, width = len(self.estimate.left), len(self.estimate.right)
        self.rows.check(height)
        self.columns.check(width)
        require(0 < self.shape[0] <= len(self.rows.labels) and 0 < self.shape[1] <= len(self.columns.labels))
        require(self.row_counts.shape == (height,) and self.column_counts.shape == (width,))
        require(self.bounds.low.shape == self.bounds.high.shape and self.bounds.low.ndim == 1)
        require(min(self.row_counts.min(), self.column_counts.min()) >= 0)
        if self.propensity is not None:
            assert isinstance(self.propensity, FactoredPropensity)
            self.propensity.check()
            require(not self.column_counts[len(self.propensity.columns.copies) :].any())

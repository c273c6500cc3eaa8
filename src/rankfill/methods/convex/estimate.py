"""A fit by a convex method, and the rule that gives a new row its factor."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.common.records import require, stored
from rankfill.engine import tables
from rankfill.engine.cells import Cells, Rows, Updated
from rankfill.engine.layout import Layout
from rankfill.methods.base import Estimate
from rankfill.methods.convex import weights as weighting
from rankfill.methods.convex.offsets import Offsets, row_offsets
from rankfill.methods.convex.residuals import Residuals
from rankfill.methods.convex.solver import improve, spread_of
from rankfill.propensity import FactoredPropensity


@stored("row-rule")
@dataclass(frozen=True, eq=False)
class RowRule:
    """The problem that each training row solved.

    Its offset is shrunk by `stiffness`. Its weights are inverse propensities over `mean_weight` (equal, if that is
    zero), tilted. Its factor has a ridge of `ridge` + `ridge_by_cell` × its count, under `cap`; or, for the spectral
    methods, it is the row's projection times `gains`, rescaled if its count lies outside the training rows' `counts`.
    """

    stiffness: float
    mean_weight: float
    tilt: float
    ridge: float = 0.0
    ridge_by_cell: float = 0.0
    cap: float = np.inf
    gains: Floats | None = None
    counts: tuple[int, int] = (1, 1)

    def factors(self, cells: Cells, right: Floats) -> Floats:
        rank, table = right.shape[1], tables.padded(right, np.float64)
        left = tables.zeros(cells.shape[0], rank, np.float64)
        if self.gains is not None:
            counts = np.maximum(cells.counts[0], 1)[:, None]
            gains: Floats = self.gains * np.clip(counts, *self.counts) / counts
            return Residuals(cells, left, table).times(right) * gains
        ridges = self.ridge + self.ridge_by_cell * cells.counts[0].astype(float)
        # An even preconditioner makes conjugate gradients find the shortest factor where many fit.
        spread = np.full(table.shape[1], spread_of(table, np.ones(len(table))).mean())
        for _ in range(30 if np.isfinite(self.cap) else 2):
            cells.run(improve, Updated(left), table, Rows(ridges), spread, self.cap, rank + 1, 1.0)
        return left[:, :rank]


@stored("convex-estimate")
@dataclass(frozen=True, eq=False)
class ConvexEstimate(Estimate):
    rule: RowRule

    def fold(self, layout: Layout, propensity: FactoredPropensity | None, features: Floats) -> Self:
        cells, rule = layout.cells, self.rule
        if propensity is not None and rule.mean_weight:
            cells = weighting.tilted(self.scaling.standardise(propensity.weigh(layout), np.float64), rule.tilt)
            cells = weighting.divided(cells, rule.mean_weight)
        else:
            cells = self.scaling.standardise(cells, np.float64)
        offsets = row_offsets(cells, self.column_offsets, rule.stiffness)
        left = rule.factors(Offsets(offsets, self.column_offsets).taken_from(cells), self.right)
        return replace(self, left=np.pad(left, ((0, 1), (0, 0))), row_offsets=np.append(offsets, 0))

    def check(self, mechanism_width: int, feature_width: int) -> None:
        super().check(mechanism_width, feature_width)
        rule = self.rule
        require(min(rule.stiffness, rule.cap) > 0 and min(rule.mean_weight, rule.ridge, rule.ridge_by_cell) >= 0)
        require(abs(rule.tilt) < 10 and (rule.gains is None or rule.gains.shape == (self.left.shape[1],)))

"""A fit by a convex method, and the rule that gives a new row its factor."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.common.settings import require
from rankfill.engine import tables
from rankfill.engine.cells import Cells, Rows, Updated
from rankfill.engine.layout import Layout
from rankfill.methods.convex import weights as weighting
from rankfill.methods.convex.offsets import Offsets, row_offsets
from rankfill.methods.convex.residuals import Residuals
from rankfill.methods.convex.solver import improve, spread_of
from rankfill.methods.scorer import LowRankScorer


@dataclass(frozen=True, eq=False)
class RowRule:
    """The problem that each training row solved, which a new row or column solves in its turn.

    Its offset is shrunk by `stiffness`. Its weights are inverse propensities over `mean_weight` (equal, if that is
    zero), tilted. Its factor has a ridge of `ridge` + `ridge_by_cell` × its count, under `cap`; or, for the spectral
    methods, it is the row's projection times `gains`, rescaled if its count lies outside the training rows' `counts`.
    """

    stiffness: float
    column_stiffness: float
    mean_weight: float
    tilt: float
    ridge: float = 0.0
    ridge_by_cell: float = 0.0
    cap: float = np.inf
    gains: Floats | None = None
    counts: tuple[int, int] = (1, 1)

    def factors(self, cells: Cells, right: Floats) -> Floats:
        rank = right.shape[1]
        table = tables.padded(right, np.float64)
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


@dataclass(frozen=True, eq=False, kw_only=True)
class ConvexScorer(LowRankScorer):
    rule: RowRule

    def fold(self, layout: Layout, features: Floats, side: int) -> Self:
        folded = self.prepared_to_fold(layout, side)
        rule = self.rule
        if folded.propensity is not None and rule.mean_weight:
            cells = folded.transform.apply(folded.propensity.weigh(layout), np.float64)
            cells = weighting.divided(weighting.tilted(cells, rule.tilt), rule.mean_weight)
        else:
            cells = folded.transform.apply(layout.cells, np.float64)

        if side:  # the columns' offsets hold the table's level, and their counts have no known range
            cells = cells.turned()
            level = float(self.column_offsets[-1])
            fixed_factors, fixed_offsets = self.left, self.row_offsets + level
            ridge_by_cell = rule.ridge_by_cell * len(self.right) / len(self.left)
            rule = replace(
                rule, counts=(1, len(self.left)), ridge_by_cell=ridge_by_cell, stiffness=rule.column_stiffness
            )
        else:
            level = 0.0
            fixed_factors, fixed_offsets = self.right, self.column_offsets

        offsets = row_offsets(cells, fixed_offsets, rule.stiffness)
        factors = rule.factors(Offsets(offsets, fixed_offsets).taken_from(cells), fixed_factors)
        # The last slot is for ids never seen.
        return folded.with_side(side, np.pad(factors, ((0, 1), (0, 0))), level + np.append(offsets, 0))

    def verify(self, height: int, width: int, features: tuple[int, int]) -> None:
        super().verify(height, width, features)
        rule = self.rule
        require(min(rule.stiffness, rule.column_stiffness, rule.cap) > 0)
        require(min(rule.mean_weight, rule.ridge, rule.ridge_by_cell) >= 0 and abs(rule.tilt) < 10)
        require(rule.gains is None or rule.gains.shape == (self.rank,))

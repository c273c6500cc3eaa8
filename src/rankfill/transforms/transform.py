"""The one way from a column's values to scores, and back."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
from numpy.typing import DTypeLike

from rankfill.censoring.detection import Detection
from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.settings import require
from rankfill.data.schema import Schema
from rankfill.engine.cells import Cells
from rankfill.engine.shard import Shard
from rankfill.kinds import boxcox
from rankfill.transforms import scaling
from rankfill.transforms.bounds import Bounds

_MOST_VARIANCE = 1.0  # of a score, in the mean of a power-transformed value: the column's own


def _scored(shard: Shard, transform: "Transform", dtype: DTypeLike) -> Shard:
    return shard.with_numbers(transform.scores(shard.values, shard.pattern.indices).astype(dtype, copy=False))


@dataclass(frozen=True, eq=False)
class Transform:
    """score = ((value + shift)^power − centre) / scale, by column slot. The last slot is for ids never seen.

    A power is 1, ½, or 0 for the logarithm, and a constant column has scale zero. Values come back within `bounds`, as
    means; under the user's own `log`, as medians. Cells that went unobserved differ from the rest under `detection`,
    or under a `tilt`: their odds of being observed go as exp(tilt · score), which lowers their mean by the tilt times
    their variance.

    `by_column` says that each column has its own centre and scale. Until those are found, `one_scale` and `sparse` hold
    what the schema says that bears on it.
    """

    centres: Floats
    scales: Floats
    powers: Floats
    shifts: Floats
    bounds: Bounds
    by_column: bool = False
    log: bool = False
    detection: Detection | None = None
    tilt: float = 0.0
    one_scale: bool | None = None
    sparse: bool = False
    unread: tuple[int, ...] = ()
    """Slots whose numbers are no amounts. They get scale zero, so that a method sees a constant column there."""

    @classmethod
    def plain(cls, bounds: Bounds, logged: Booleans, schema: Schema) -> Self:
        """With no centre or scale yet. `logged` marks the slots that the user's `log` applies to."""
        zeros = np.zeros(len(logged))
        return cls(
            zeros,
            zeros + 1,
            1.0 - logged,
            zeros,
            bounds,
            log=bool(logged.any()),
            one_scale=schema.variables.one_scale,
            sparse=schema.regime.is_sparse,
        )

    @cached_property
    def has_powers(self) -> bool:
        return bool(np.any(self.powers != 1))

    @property
    def needs_variances(self) -> bool:
        return self.detection is not None or self.tilt != 0 or (self.has_powers and not self.log)

    @cached_property
    def differ_in_unit(self) -> bool:
        """Whether one column says nothing of the size of another's values."""
        return self.by_column and scaling.differ_in_unit(self.centres[:-1], self.scales[:-1])

    def as_observed(self) -> Self:
        return replace(self, detection=None, tilt=0.0)

    def standardised(self, cells: Cells, by_column: bool | None, *, truncated: bool = False) -> Self:
        """With these cells' centres and scales. Where `by_column` is None, the schema or else the cells decide it."""
        if by_column is None and self.one_scale is not None:
            by_column = not self.one_scale
        return self._scaled(*scaling.standard_units(self._powered_cells(cells), by_column, truncated, self.sparse))

    def uncentred(self, cells: Cells) -> Self:
        return self._scaled(*scaling.root_mean_square(self._powered_cells(cells)), False)

    def _powered_cells(self, cells: Cells) -> Cells:
        return self._scaled(np.zeros(1), np.ones(1), False).apply(cells, np.float64) if self.has_powers else cells

    def _scaled(self, centres: Floats, scales: Floats, by_column: bool) -> Self:
        slots = np.minimum(np.arange(len(self.powers)), len(scales) - 1)
        scales = scales[slots]
        scales[list(self.unread)] = 0
        return replace(self, centres=centres[slots], scales=scales, by_column=by_column)

    def for_columns(self, cells: Cells) -> Self:
        """For new columns. They are like one never seen, but for units of their own if these have them."""
        last = np.full(cells.shape[1] + 1, -1)
        unseen = replace(
            self,
            centres=self.centres[last],
            scales=self.scales[last],
            powers=self.powers[last],
            shifts=self.shifts[last],
            bounds=self.bounds.take(last),
            sparse=False,
            unread=(),
        )
        return unseen.standardised(cells, True) if self.by_column and cells.size else unseen

    def levels(self) -> Floats:
        """About how many values each column takes."""
        every = slice(None)
        spreads = self.slopes(self.unclipped(np.zeros(1), every), every)
        steps = self.bounds.steps
        on_grid = 1 + 2 * spreads / np.where(steps > 0, steps, 1)
        return np.where(steps > 0, on_grid, np.where(spreads > 0, np.inf, 1))

    def apply(self, cells: Cells, dtype: DTypeLike) -> Cells:
        scored = cells.derive(_scored, self, dtype)
        scored.counts = cells.counts
        return scored

    def powered(self, values: Floats, columns: Any) -> Floats:
        """Values on the scale that is fitted, before any centre or scale."""
        return boxcox.forward(values, self.powers[columns], self.shifts[columns]) if self.has_powers else values

    @cached_property
    def _inverses(self) -> Floats:
        return np.divide(1, self.scales, out=np.zeros(len(self.scales)), where=self.scales > 0)

    def scores(self, values: Floats, columns: Any) -> Floats:
        return np.asarray((self.powered(values, columns) - self.centres[columns]) * self._inverses[columns])

    def ends(self, columns: Integers) -> Floats:
        """The bounds as scores: lows, then highs. A constant column has none."""
        with np.errstate(invalid="ignore"):
            low, high = (self.scores(end[columns], columns) for end in (self.bounds.low, self.bounds.high))
        open_below = (self.powers[columns] == 0) & (self.bounds.low[columns] + self.shifts[columns] <= 0)
        varied = (self.scales[columns] > 0) & (self.bounds.low[columns] < self.bounds.high[columns])
        return np.array([np.where(varied & ~open_below, low, -np.inf), np.where(varied, high, np.inf)])

    def unclipped(self, scores: Floats, columns: Any, variances: Floats | float = 0.0) -> Floats:
        """The values of scores or, given their variances, the means of those values."""
        fitted = self.centres[columns] + self.scales[columns] * scores
        if not self.has_powers:
            return np.asarray(fitted)
        # Under the user's own logarithm a fill is the median, which needs no variance.
        spread = 0.0 if self.log else np.minimum(variances, _MOST_VARIANCE) * self.scales[columns] ** 2
        return boxcox.mean_of_inverse(fitted, spread, self.powers[columns], self.shifts[columns])

    def values(self, scores: Floats, columns: Any) -> Floats:
        return self.bounds.clip(self.unclipped(scores, columns), columns)

    def means(self, rows: Integers, columns: Integers, scores: Floats, uncertainty: Floats, noise: Floats) -> Floats:
        """The unclipped values to expect in cells that went unobserved."""
        if self.detection is not None:
            means, variances = self.detection.moments(rows, columns, scores, uncertainty, noise)
            return self.unclipped(means, columns, variances)
        return self.unclipped(scores - self.tilt * (uncertainty + noise), columns, uncertainty + noise)

    def slopes(self, values: Floats, columns: Any) -> Floats:
        """The change in these values for each unit of score."""
        if not self.has_powers:
            return np.asarray(self.scales[columns])
        return np.asarray(
            self.scales[columns] * boxcox.slope_of_inverse(values, self.powers[columns], self.shifts[columns])
        )

    def verify(self, height: int, width: int) -> None:
        require(self.centres.shape == self.scales.shape == self.powers.shape == self.shifts.shape == (width,))
        require(np.isin(self.powers, boxcox.POWERS).all() and self.scales.min() >= 0)
        self.bounds.verify(width)
        if self.detection is not None:
            self.detection.verify(height, width)

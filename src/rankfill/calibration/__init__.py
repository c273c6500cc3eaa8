"""Conformal intervals, weighted towards the unobserved cells (Gui, Barber and Ma 2023).

An interval is the prediction ± q · spread, where q is a weighted quantile of held-out |error| / spread.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.special import stdtrit

from rankfill.calibration.holdout import HeldOut, effective_size, hold_out, posterior_spreads, units, within_bounds
from rankfill.calibration.spread import Spread, fit_spread
from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.records import require, stored
from rankfill.data import Observations
from rankfill.model import Model
from rankfill.model.fitting import Recipe

_LEVELS = np.r_[np.arange(1, 100) / 100, 0.995, 0.998, 0.999, 0.9995, 0.9999]
_FEW_CELLS = 20
_TAIL_FREEDOM = 4


def _student(freedom: float, levels: Floats | float) -> Floats:
    return np.asarray(-stdtrit(freedom, (1 - levels) / 2))


@stored("quantiles")
@dataclass(frozen=True, eq=False)
class Quantiles:
    """The multiples of the spread that cover at some levels, learned from `size` effective cells.

    Those cells can vouch for a level of size/(size + 1) at most. Past it, where the conformal interval is infinite,
    the largest ratio seen is widened along a heavy tail, Student's t.
    """

    levels: Floats
    multiples: Floats
    size: float

    @classmethod
    def of(cls, ratios: Floats, weights: Floats) -> Self:
        if not len(ratios):
            return cls(np.array([0.5]), np.ones(1), 0.0)
        size, order = effective_size(weights), np.argsort(ratios)
        reach = size / (size + 1)
        levels = np.append(_LEVELS[np.less(_LEVELS, reach)], reach)
        places = np.searchsorted(np.cumsum(weights[order]) / weights.sum(), levels / reach - 1e-12)
        return cls(levels, ratios[order[np.minimum(places, len(order) - 1)]], size)

    def at(self, level: float) -> float:
        freedom = min(max(self.size, 1), _TAIL_FREEDOM)
        multiple = np.interp(level, np.r_[0, self.levels], np.r_[0, self.multiples])
        multiple *= max(1, float(_student(freedom, level) / _student(freedom, self.levels[-1])))
        # A handful of cells can all be lucky, so they may widen the model's own interval but not narrow it.
        return float(max(multiple, _student(max(self.size, 1), level) if self.size < _FEW_CELLS else 0))


@stored("calibration")
@dataclass(frozen=True, eq=False)
class Calibration:
    """`spread` is None where the posterior gives it. `least_unit` stands in where the data shows no spread at all."""

    quantiles: Quantiles
    spread: Spread | None
    least_unit: float

    def score_interval(self, model: Model, rows: Integers, columns: Integers, level: float) -> tuple[Floats, Floats]:
        """(low, high) on the fitted scale, for cells given by position."""
        spreads = self.spread.at(model, rows, columns) if self.spread else posterior_spreads(model, rows, columns)
        assert spreads is not None
        # Held-out cells may all lie in lines that were easy to fit. They cannot talk down the doubt about an empty one.
        reach = np.maximum(self.quantiles.at(level) * spreads[0], _student(np.inf, level) * spreads[1])
        reach *= np.maximum(units(model, columns), self.least_unit)
        centres = within_bounds(model, model.scores(rows, columns), columns)
        return centres - reach, centres + reach

    def check(self, model: Model) -> None:
        levels, multiples, corner = self.quantiles.levels, self.quantiles.multiples, np.array([0, -1])
        require(levels.shape == multiples.shape == (len(levels),) and self.quantiles.size >= 0)
        require(np.all(np.diff(np.r_[0, levels, 1]) > 0) and np.all(np.diff(np.r_[0, multiples]) >= 0))
        if self.spread is not None:
            self.spread.check(model)
        require(np.isfinite(self.score_interval(model, corner, corner, 0.9)).all())


def error_ratios(model: Model, held: HeldOut) -> tuple[Booleans, Floats, Spread | None]:
    """Which held-out cells count (a constant column's do not), their errors over their spreads, and the spread."""
    unit = units(model, held.columns)
    counted = unit > 0
    errors = (held.values - held.predictions)[counted]
    # A posterior from a few cells can claim an exact fit, and is then no guide to the size of an error.
    if held.spreads.any() and len(errors) >= 5 * _FEW_CELLS:
        return counted, errors / held.spreads[counted], None
    errors = errors / unit[counted]
    # Counts as the whole data would have them: that more cells shrink the errors is not taken on trust.
    counts = (each[counted] / held.kept for each in (held.row_counts, held.column_counts))
    spread, spreads = fit_spread(model, errors, held.columns[counted], *counts)
    return counted, errors / spreads, spread


def calibrate(recipe: Recipe, data: Observations, model: Model) -> Calibration:
    """`model` is what `recipe`, with its method already tuned, made of the whole of `data`."""
    constant = np.ptp(data.values) == 0
    held = None if constant else hold_out(recipe, data, model)
    if held is None:
        nothing, none = np.zeros(0), np.zeros(0, int)
        # Equal values earn an interval of no width only once there are too many of them for chance.
        least_unit = 0.0 if len(data) >= _FEW_CELLS else 1.0 if model.log else abs(float(data.values[0])) or 1.0
        return Calibration(Quantiles.of(nothing, nothing), fit_spread(model, nothing, none, none, none)[0], least_unit)
    counted, ratios, spread = error_ratios(model, held)
    return Calibration(Quantiles.of(np.abs(ratios), held.weights[counted]), spread, 0.0)

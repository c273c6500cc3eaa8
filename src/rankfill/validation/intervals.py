"""Conformal intervals, weighted towards the unobserved cells (Gui, Barber and Ma 2023).

An interval is the prediction ± q · spread, where q is a weighted quantile of held-out |error| / spread.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import stdtrit

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.settings import require
from rankfill.engine.cells import Cells, value_range
from rankfill.methods.scorer import Scorer
from rankfill.transforms.encoding import Categories, probabilities
from rankfill.validation.holdout import HeldOut
from rankfill.validation.sampling import effective_size
from rankfill.validation.spread import Spread, first_spread, fit_spread

_LEVELS = np.r_[np.arange(1, 100) / 100, 0.995, 0.998, 0.999, 0.9995, 0.9999]
_FEW_CELLS = 20
_TAIL_DEGREES = 4


def _student(degrees_of_freedom: float, levels: Floats | float) -> Floats:
    return np.asarray(-stdtrit(degrees_of_freedom, (1 - levels) / 2))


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
        degrees_of_freedom = min(max(self.size, 1), _TAIL_DEGREES)
        multiple = np.interp(level, np.r_[0, self.levels], np.r_[0, self.multiples])
        multiple *= max(1, float(_student(degrees_of_freedom, level) / _student(degrees_of_freedom, self.levels[-1])))
        # A handful of cells can all be lucky, so they may widen the model's own interval but not narrow it.
        return float(max(multiple, _student(max(self.size, 1), level) if self.size < _FEW_CELLS else 0))


@dataclass(frozen=True, eq=False)
class Calibration:
    """`least_unit` stands in where the data shows no spread at all.

    `errors` has a line for each line of the columns: its held-out cells, their root mean squared error on the fitted
    scale, and that of the column's mean. For a category, the errors are the share of wrong levels.
    """

    quantiles: Quantiles
    spread: Spread
    least_unit: float
    errors: Floats

    def ends(
        self, scorer: Scorer, rows: Integers, columns: Integers, counts: tuple[Integers, Integers], level: float
    ) -> tuple[Floats, Floats]:
        """(low, high) in the data's units, for cells given by line."""
        transform, spreads = scorer.transform, self.spread.at(scorer, rows, columns, counts)
        # Held-out cells may all lie in lines that were easy to fit. They cannot talk down the doubt about an empty one.
        reach = np.maximum(self.quantiles.at(level) * spreads[0], _student(np.inf, level) * spreads[1])
        transform = replace(transform, scales=np.maximum(transform.scales, self.least_unit))
        centres = transform.scores(scorer.predict(rows, columns), columns)
        return transform.values(centres - reach, columns), transform.values(centres + reach, columns)

    def for_columns(self, width: int) -> Self:
        return replace(self, spread=self.spread.for_columns(width), errors=np.zeros((width, 3)))

    def verify(self, width: int) -> None:
        levels, multiples = self.quantiles.levels, self.quantiles.multiples
        require(levels.shape == multiples.shape == (len(levels),) and self.quantiles.size >= 0)
        require(np.all(np.diff(np.r_[0, levels, 1]) > 0) and np.all(np.diff(np.r_[0, multiples]) >= 0))
        require(self.errors.shape == (width, 3))
        self.spread.verify(width)


def error_ratios(scorer: Scorer, held: HeldOut, levels: list[Integers]) -> tuple[Booleans, Floats, Spread]:
    """Which held-out cells count, their errors over their spreads, and the spread. A constant column's do not count,
    nor a category's, whose lines are among `levels`."""
    counted = (scorer.transform.scales[held.columns] > 0) & ~np.isin(held.columns, np.concatenate([[], *levels]))
    spread, spreads = fit_spread(scorer, held, counted)
    return counted, (held.values - held.forecasts[0])[counted] / spreads, spread


def calibrate(
    scorer: Scorer, held: HeldOut | None, cells: Cells, categories: Categories, slots: Integers
) -> Calibration:
    """`slots` gives the line of each of the columns."""
    width, nothing = len(scorer.transform.scales), np.zeros(0)
    low, high = value_range(cells)
    if held is None or low == high:
        # Equal values earn an interval of no width only once there are too many of them for chance.
        least_unit = 0.0 if cells.size >= _FEW_CELLS else 1.0 if scorer.transform.log else abs(low) or 1.0
        return Calibration(
            Quantiles.of(nothing, nothing), first_spread(scorer, False), least_unit, np.zeros((width, 3))
        )
    levels = {column: slots[places] for column, places in categories.places.items()}
    counted, ratios, spread = error_ratios(scorer, held, list(levels.values()))

    errors, total = np.zeros((width, 3)), np.bincount(held.columns, held.weights, width) + 1e-300
    errors[:, 0] = np.bincount(held.columns, minlength=width)
    for place, predictions in enumerate((held.forecasts[0], held.simple), 1):
        misses = held.values - predictions
        if scorer.transform.curved and not scorer.transform.log:
            ends = [scorer.transform.unclipped(each, held.columns) for each in (held.values, predictions)]
            misses = (ends[0] - ends[1]) / np.maximum(scorer.transform.scales[held.columns], 1e-300)
        errors[:, place] = np.sqrt(np.bincount(held.columns, held.weights * misses**2, width) / total)
        errors[:, place] *= scorer.transform.scales
        for column, lines in levels.items():
            if (own := np.array([np.flatnonzero(held.columns == line) for line in lines]).T).size:
                truth, found = (
                    probabilities(scorer.transform.values(each[own], lines), categories.sizes[column]).argmax(axis=1)
                    for each in (held.values, predictions)
                )
                errors[lines, place] = np.average(truth != found, weights=held.weights[own[:, 0]])
    return Calibration(Quantiles.of(np.abs(ratios), held.weights[counted]), spread, 0.0, errors)

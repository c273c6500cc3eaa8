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
from rankfill.kinds.kind import Forecast
from rankfill.methods.scorer import Scorer
from rankfill.transforms.encoding import Encoding
from rankfill.transforms.transform import Transform
from rankfill.validation.holdout import HeldOut
from rankfill.validation.sampling import effective_size
from rankfill.validation.spread import Spread, fit_spread, prior_spread

_LEVELS = np.r_[np.arange(1, 100) / 100, 0.995, 0.998, 0.999, 0.9995, 0.9999]
_FEW_CELLS = 20
_TAIL_DEGREES = 4


def _student_multiple(degrees_of_freedom: float, levels: Floats | float) -> Floats:
    """The half-width of the central interval of Student's t at these levels."""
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
        size = effective_size(weights)
        highest_level = size / (size + 1)
        levels = np.append(_LEVELS[np.less(_LEVELS, highest_level)], highest_level)

        order = np.argsort(ratios)
        cumulative_shares = np.cumsum(weights[order]) / weights.sum()
        places = np.searchsorted(cumulative_shares, levels / highest_level - 1e-12)
        return cls(levels, ratios[order[np.minimum(places, len(order) - 1)]], size)

    def at(self, level: float) -> float:
        multiple = np.interp(level, np.r_[0, self.levels], np.r_[0, self.multiples])
        tail_degrees = min(max(self.size, 1), _TAIL_DEGREES)
        widening = _student_multiple(tail_degrees, level) / _student_multiple(tail_degrees, self.levels[-1])
        multiple *= max(1, float(widening))

        # A handful of cells can all be lucky, so they may widen the model's own interval but not narrow it.
        least_multiple = _student_multiple(max(self.size, 1), level) if self.size < _FEW_CELLS else 0
        return float(max(multiple, least_multiple))


@dataclass(frozen=True, eq=False)
class Calibration:
    """`least_unit` stands in where the data shows no spread at all.

    `errors` has a row for each column slot: its held-out cells, their root mean squared error on the fitted
    scale, and that of the column's mean or, if it `interpolates`, of straight lines.
    For a category, the errors are the share of wrong levels.
    """

    quantiles: Quantiles
    spread: Spread
    least_unit: float
    errors: Floats
    interpolates: bool = False

    def ends(
        self, scorer: Scorer, rows: Integers, columns: Integers, counts: tuple[Integers, Integers], level: float
    ) -> tuple[Floats, Floats]:
        """(low, high) in the data's units, for cells given by slot."""
        spreads, least_spreads = self.spread.at(scorer, rows, columns, counts)
        # Held-out cells may all lie in rows that were easy to fit. They cannot lessen the uncertainty of an empty one.
        half_widths = np.maximum(self.quantiles.at(level) * spreads, _student_multiple(np.inf, level) * least_spreads)

        transform = replace(scorer.transform, scales=np.maximum(scorer.transform.scales, self.least_unit))
        centres = transform.scores(scorer.predict(rows, columns), columns)
        return transform.values(centres - half_widths, columns), transform.values(centres + half_widths, columns)

    def for_columns(self, width: int) -> Self:
        return replace(self, spread=self.spread.for_columns(width), errors=np.zeros((width, 3)))

    def verify(self, width: int) -> None:
        levels = self.quantiles.levels
        multiples = self.quantiles.multiples
        require(levels.shape == multiples.shape == (len(levels),) and self.quantiles.size >= 0)
        require(np.all(np.diff(np.r_[0, levels, 1]) > 0) and np.all(np.diff(np.r_[0, multiples]) >= 0))
        require(self.errors.shape == (width, 3))
        self.spread.verify(width)


def error_ratios(scorer: Scorer, held: HeldOut, levelled: list[Integers]) -> tuple[Booleans, Floats, Spread]:
    """Which held-out cells count, their errors over their spreads, and the spread.

    A constant column's do not count, nor do those in the `levelled` slots, which belong to categories and ordinals.
    """
    transform = scorer.transform
    varies = (transform.scales > 0) & (transform.bounds.low < transform.bounds.high)
    counted = varies[held.columns] & ~np.isin(held.columns, np.concatenate([[], *levelled]))
    spread, spreads = fit_spread(scorer, held, counted)
    return counted, (held.values - held.forecasts[0])[counted] / spreads, spread


def calibrate(scorer: Scorer, held: HeldOut | None, cells: Cells, encoding: Encoding, slots: Integers) -> Calibration:
    """`slots` gives the slot of each column of numbers."""
    width = len(scorer.transform.scales)
    low, high = value_range(cells)
    if held is None or low == high:
        no_quantiles = Quantiles.of(np.zeros(0), np.zeros(0))
        least_unit = _least_unit(scorer.transform, cells.size, low)
        return Calibration(no_quantiles, prior_spread(scorer, uses_posterior=False), least_unit, np.zeros((width, 3)))

    counted, ratios, spread = error_ratios(scorer, held, encoding.slots_where(lambda kind: kind.has_levels, slots))
    quantiles = Quantiles.of(np.abs(ratios), held.weights[counted])

    cell_counts = np.bincount(held.columns, minlength=width)
    variances = held.forecasts[1:].sum(axis=0)
    errors = _errors_by_slot(scorer.transform, held, held.forecasts[0], variances, encoding, slots)
    nothing_known = np.full(len(held.values), np.inf)
    simple_errors = _errors_by_slot(scorer.transform, held, held.simple, nothing_known, encoding, slots)
    return Calibration(quantiles, spread, 0.0, np.column_stack([cell_counts, errors, simple_errors]), held.interpolates)


def _least_unit(transform: Transform, cell_count: int, value: float) -> float:
    """Equal values earn an interval of no width only once there are too many of them to be luck."""
    if cell_count >= _FEW_CELLS:
        return 0.0
    if transform.log:
        return 1.0
    return abs(value) or 1.0


def _errors_by_slot(
    transform: Transform, held: HeldOut, scores: Floats, variances: Floats, encoding: Encoding, slots: Integers
) -> Floats:
    """The root mean squared error of these predicted scores, in the data's units; for levels, the misclassified share.

    An encoded variable is judged as a whole, by its kind, and all its slots get that error.
    """
    width = len(transform.scales)
    if transform.has_powers and not transform.log:
        residuals = transform.unclipped(held.values, held.columns) - transform.unclipped(scores, held.columns)
        residuals /= np.maximum(transform.scales[held.columns], 1e-300)  # keeps the squares in range
    else:
        residuals = held.values - scores
    total_weights = np.bincount(held.columns, held.weights, width) + 1e-300
    total_squares = np.bincount(held.columns, held.weights * residuals**2, width)
    errors = np.sqrt(total_squares / total_weights) * transform.scales

    for column, places in encoding.places.items():
        kind = encoding.kind(column)
        variable_slots = slots[places]
        cells = _whole_values(held, variable_slots)
        if not len(cells):
            continue
        truth = Forecast.of(transform.values(held.values[cells], variable_slots), np.zeros(cells.shape))
        value_variances = variances[cells] * np.maximum(transform.scales[variable_slots], 1e-9) ** 2
        forecast = Forecast.of(transform.values(scores[cells], variable_slots), value_variances)
        squares = kind.errors(kind.mean(forecast), kind.mean(truth)) ** 2
        loss = np.average(squares, weights=held.weights[cells[:, 0]])
        errors[variable_slots] = loss if kind.has_levels else np.sqrt(loss)
    return errors


def _whole_values(held: HeldOut, slots: Integers) -> Integers:
    """The held-out cells of one encoded variable, a row for each value. Scattered cells may hold only part of one."""
    cells = np.flatnonzero(np.isin(held.columns, slots))
    starts = np.flatnonzero(held.columns[cells] == slots[0])
    starts = starts[starts + len(slots) <= len(cells)]
    runs = cells[starts[:, None] + np.arange(len(slots))]
    is_whole = np.all((held.columns[runs] == slots) & (held.rows[runs] == held.rows[runs[:, :1]]), axis=1)
    return np.asarray(runs[is_whole])

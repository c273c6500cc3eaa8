"""Standard units: one centre and scale for the matrix, or one for each column where columns have their own."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import DTypeLike

from rankfill.common.arrays import Floats, Integers
from rankfill.common.records import stored
from rankfill.engine.cells import Cells, Total
from rankfill.engine.shard import Shard

# Deviations this many times from the typical column's are in other units, given enough cells to be sure.
_OTHER_UNITS = 4.0
_WELL_OBSERVED = 20


def _standardise(shard: Shard, centres: Floats, inverses: Floats, dtype: DTypeLike) -> Shard:
    columns = shard.pattern.indices
    return shard.with_numbers(((shard.values - centres[columns]) * inverses[columns]).astype(dtype))


@stored("scaling")
@dataclass(frozen=True, eq=False)
class Scaling:
    """A centre and a scale for each column, then for columns never seen. A constant column has scale zero."""

    centres: Floats
    scales: Floats
    by_column: bool

    def standard(self, values: Floats, columns: Integers | slice) -> Floats:
        return (values - self.centres[columns]) * self.inverses[columns]

    @property
    def inverses(self) -> Floats:
        return np.divide(1, self.scales, out=np.zeros(len(self.scales)), where=self.scales > 0)

    def standardise(self, cells: Cells, dtype: DTypeLike) -> Cells:
        return cells.derive(_standardise, self.centres, self.inverses, dtype)

    def restore(self, standard: Floats, columns: Integers) -> Floats:
        return self.centres[columns] + self.scales[columns] * standard

    def extended(self, count: int) -> Self:
        """With `count` lines, the new ones as for columns never seen."""
        lines = np.minimum(np.arange(count), len(self.scales) - 1)
        return replace(self, centres=self.centres[lines], scales=self.scales[lines])


def _add_powers(shard: Shard, centres: Floats, unit: float, power: int, sums: Floats) -> None:
    sums += shard.pattern.column_sums(((shard.values - centres[shard.pattern.indices]) / unit) ** power)


def _largest(shard: Shard) -> float:
    return float(max(shard.values.max(initial=0), -shard.values.min(initial=0)))


def _column_sums(cells: Cells, centres: Floats, unit: float, power: int) -> Floats:
    sums = np.zeros(cells.shape[1])
    cells.run(_add_powers, centres, unit, power, Total(sums))
    return sums


def uncentred_scaling(cells: Cells) -> Scaling:
    """The root mean square as the unit, which only keeps the arithmetic in range."""
    unit, centres = max(cells.run(_largest)) or 1.0, np.zeros(cells.shape[1] + 1)
    scale = unit * np.sqrt(_column_sums(cells, centres, unit, 2).sum() / cells.size)
    return Scaling(centres, np.full(len(centres), scale), False)


def _spread(estimates: Floats, errors: Floats) -> tuple[float, float]:
    """The median of the estimates, and a robust variance of what they estimate."""
    middle = float(np.median(estimates))
    return middle, max(0.0, float(np.median((estimates - middle) ** 2) / 0.455 - np.median(errors**2)))


def _shrink(estimates: Floats, errors: Floats) -> Floats:
    """Pull noisy estimates towards their median, except those too far from it for chance."""
    middle, variance = _spread(estimates, errors)
    far = np.abs(estimates - middle) >= 3 * np.sqrt(variance + errors**2)
    return np.where(far, estimates, middle + (estimates - middle) * variance / np.maximum(variance + errors**2, 1e-300))


def _have_own_units(means: Floats, deviations: Floats, counts: Integers, truncated: bool) -> bool:
    # Cutting off low values narrows some columns more than others, so it takes larger differences to be sure.
    leeway = 3 if truncated else 1
    logs = np.log(deviations)
    middle, variance = _spread(logs, 1 / np.sqrt(2 * (counts - 1)))
    surprise = (counts - 1) * (np.abs(logs - middle) - leeway * np.log(_OTHER_UNITS))
    if np.any(surprise > np.log(len(logs)) + 3):
        return True
    apart = np.abs(means - np.median(means)).max() > 20 * np.exp(middle)
    return bool(np.median(counts) >= _WELL_OBSERVED and (variance > (0.2 * leeway) ** 2 or apart))


def fit_scaling(cells: Cells, by_column: bool | None, truncated: bool = False) -> Scaling:
    """Where `by_column` is None, decide it from how much the columns' deviations and means differ."""
    counts, width = cells.counts[1], cells.shape[1]
    unit = max(cells.run(_largest)) or 1.0  # keeps squares from overflowing
    means = np.zeros(width)
    for _ in range(2):  # the second round makes a constant column's mean exact
        means = means + unit * _column_sums(cells, means, unit, 1) / np.maximum(counts, 1)
    squares = _column_sums(cells, means, unit, 2)
    centre = means[np.argmax(counts)]
    centre += counts @ ((means - centre) / cells.size)
    scale = unit * np.sqrt((squares.sum() + counts @ ((means - centre) / unit) ** 2) / cells.size)
    varied = squares > 0
    deviations = np.sqrt(squares[varied] / (counts[varied] - 1))
    if by_column is None:
        by_column = bool(varied.any()) and _have_own_units(means[varied] / unit, deviations, counts[varied], truncated)
    if not (by_column and varied.any()):
        return Scaling(np.full(width + 1, centre), np.full(width + 1, scale), False)

    seen = np.append(counts > 0, False)
    scales = np.full(width + 1, np.exp(np.median(np.log(deviations))))
    scales[:-1][varied] = np.exp(_shrink(np.log(deviations), 1 / np.sqrt(2 * (counts[varied] - 1))))
    scales[:-1][~varied & (counts >= 5)] = 0
    centres = np.full(width + 1, np.median(means[counts > 0]))
    centres[seen] = unit * _shrink(means[counts > 0] / unit, scales[seen] / np.sqrt(counts[counts > 0]))
    centres[:-1][scales[:-1] == 0] = means[scales[:-1] == 0]
    return Scaling(centres, unit * scales, True)

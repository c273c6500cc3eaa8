"""Standard units: one centre and scale for the matrix, or one for each column where columns have their own."""

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.engine.cells import Cells, Total
from rankfill.engine.shard import Shard

# Deviations this many times from the typical column's are in other units, given enough cells to be sure.
_OTHER_UNITS = 4.0
_WELL_OBSERVED = 20
_THIN = 10  # a column with fewer values may be constant by chance, and tells little of its deviation
_OTHER_MAGNITUDE = 100.0
_UNLIKE_SIZES = 1.2  # the deviation of the columns' logarithmic sizes
_LEAST_RELATIVE_SCALE = 0.1


def _add_powers(shard: Shard, centres: Floats, unit: float, power: int, sums: Floats) -> None:
    terms = centres.take(shard.pattern.indices)
    np.divide(np.subtract(shard.values, terms, out=terms), unit, out=terms)
    terms **= power
    sums += shard.pattern.column_sums(terms)


def _largest(shard: Shard) -> float:
    return float(max(shard.values.max(initial=0), -shard.values.min(initial=0)))


def _column_sums(cells: Cells, centres: Floats, unit: float, power: int) -> Floats:
    sums = np.zeros(cells.shape[1])
    cells.run(_add_powers, centres, unit, power, Total(sums))
    return sums


def root_mean_square(cells: Cells) -> tuple[Floats, Floats]:
    """No centre, and a unit that only keeps the arithmetic in range."""
    unit = max(cells.run(_largest)) or 1.0
    return np.zeros(1), unit * np.sqrt([_column_sums(cells, np.zeros(cells.shape[1]), unit, 2).sum() / cells.size])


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
    # A few columns have no typical one to differ from, so they are held against each other.
    if len(logs) <= 3 and counts.min() > 3 and np.ptp(logs) > leeway * np.log(_OTHER_UNITS):
        return True
    apart = np.abs(means - np.median(means)).max() > 20 * np.exp(middle)
    return bool(np.median(counts) >= _WELL_OBSERVED and (variance > (0.2 * leeway) ** 2 or apart))


def standard_units(cells: Cells, by_column: bool | None, truncated: bool) -> tuple[Floats, Floats, bool]:
    """A centre and a scale for each column and then for one never seen, or one for all; and which of those it is.

    Where `by_column` is None, decide it from how much the columns' deviations and means differ.
    """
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
    sizes = np.sqrt((means / unit) ** 2 + squares / np.maximum(counts, 1))
    tabular = varied.any() and cells.size >= np.count_nonzero(counts) * np.count_nonzero(cells.counts[0]) / 4
    with np.errstate(divide="ignore"):
        orders = np.abs(np.log(sizes / np.median(sizes[varied]))) if tabular else np.zeros(width)
    foreign = (orders > np.log(_OTHER_MAGNITUDE)) & (sizes > 0)
    if by_column is None:
        by_column = bool(varied.any()) and _have_own_units(means[varied] / unit, deviations, counts[varied], truncated)
        by_column |= bool(foreign.any()) and not truncated
    if not (by_column and varied.any()):
        return np.array([centre]), np.array([scale]), False

    seen = np.append(counts > 0, False)
    scales = np.full(width + 1, np.exp(np.median(np.log(deviations))))
    scales[:-1][varied] = np.exp(_shrink(np.log(deviations), 1 / np.sqrt(2 * (counts[varied] - 1))))
    # Where columns differ in size, a thin one is taken to vary by the usual share of its own.
    sized = (counts < _THIN) & (sizes > 0) & (foreign | (np.std(np.log(sizes[varied])) > _UNLIKE_SIZES))
    usual = max(float(np.median(deviations / sizes[varied])), _LEAST_RELATIVE_SCALE) * sizes[sized]
    scales[:-1][sized] = np.sqrt((squares[sized] + 2 * usual**2) / (counts[sized] + 1))
    scales[:-1][~varied & (counts >= _THIN)] = 0
    centres = np.full(width + 1, np.median(means[counts > 0]))
    centres[seen] = unit * _shrink(means[counts > 0] / unit, scales[seen] / np.sqrt(counts[counts > 0]))
    own = sized | (scales[:-1] == 0)
    centres[:-1][own] = means[own]
    return centres, unit * scales, True


def differ_in_unit(centres: Floats, scales: Floats) -> bool:
    """Whether columns with these centres and scales say nothing of the size of another's values."""
    sizes = np.hypot(centres, scales)
    return bool(
        np.std(np.log(sizes[sizes > 0])) > _UNLIKE_SIZES
        or np.std(centres / sizes.max()) > 3 * np.median(scales / sizes.max())
    )

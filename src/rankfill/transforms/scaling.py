"""Standard units: one centre and scale for the matrix, or one for each column where columns have their own."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.engine.cells import Cells, Total
from rankfill.engine.shard import Shard

# A column is in other units if it is this many times from the typical column:
_OTHER_UNITS = 4.0  # in standard deviation, given enough cells to be sure
_OTHER_MAGNITUDE = 100.0  # or in root mean square, which is its *size*

_WELL_OBSERVED = 20
_THIN = 10  # a column with fewer values may be constant by chance, and tells little of its standard deviation
_UNLIKE_SIZES = 1.2  # the standard deviation of the logarithms of the columns' sizes
_LEAST_RELATIVE_SCALE = 0.1
_MEDIAN_CHI_SQUARE = 0.455  # with one degree of freedom


def _add_powers(shard: Shard, centres: Floats, unit: float, power: int, sums: Floats) -> None:
    terms = centres.take(shard.pattern.indices)
    np.subtract(shard.values, terms, out=terms)
    np.divide(terms, unit, out=terms)
    terms **= power
    sums += shard.pattern.column_sums(terms)


def _largest(shard: Shard) -> float:
    return float(max(shard.values.max(initial=0), -shard.values.min(initial=0)))


def _column_sums(cells: Cells, centres: Floats, unit: float, power: int) -> Floats:
    """Σ ((value − centre) / unit)^power down each column."""
    sums = np.zeros(cells.shape[1])
    cells.run(_add_powers, centres, unit, power, Total(sums))
    return sums


def root_mean_square(cells: Cells) -> tuple[Floats, Floats]:
    """No centre, and a scale that only keeps the arithmetic in range."""
    unit = max(cells.run(_largest)) or 1.0
    squares = _column_sums(cells, np.zeros(cells.shape[1]), unit, 2)
    return np.zeros(1), unit * np.sqrt([squares.sum() / cells.size])


@dataclass(frozen=True, eq=False)
class _Moments:
    """Of each column. `means` are in the data's units, and the rest in `unit`s, which keeps squares from overflowing.

    `squares` are summed about the means. `standard_deviations` are those of the columns that vary, alone.
    """

    unit: float
    counts: Integers
    means: Floats
    squares: Floats
    sizes: Floats
    varies: Booleans
    standard_deviations: Floats

    @classmethod
    def of(cls, cells: Cells) -> Self:
        counts = cells.counts[1]
        unit = max(cells.run(_largest)) or 1.0
        means = np.zeros(cells.shape[1])
        for _ in range(2):  # the second round makes a constant column's mean exact
            means = means + unit * _column_sums(cells, means, unit, 1) / np.maximum(counts, 1)

        squares = _column_sums(cells, means, unit, 2)
        sizes = np.sqrt((means / unit) ** 2 + squares / np.maximum(counts, 1))
        varies = squares > 0
        standard_deviations = np.sqrt(squares[varies] / (counts[varies] - 1))
        return cls(unit, counts, means, squares, sizes, varies, standard_deviations)

    def log_scales(self) -> tuple[Floats, Floats]:
        """The logarithms of the standard deviations, and their standard errors."""
        return np.log(self.standard_deviations), 1 / np.sqrt(2 * (self.counts[self.varies] - 1))


def standard_units(cells: Cells, by_column: bool | None, truncated: bool, sparse: bool) -> tuple[Floats, Floats, bool]:
    """A centre and a scale for each column and then for one never seen, or one for all; and which of those it is.

    Where `by_column` is None, decide it from how much the columns' standard deviations and means differ.
    """
    moments = _Moments.of(cells)
    if not moments.varies.any():
        return *_shared_units(moments, cells.size), False

    # Among sparse data's thin columns, some are far from the rest by chance.
    other_magnitude = np.zeros(cells.shape[1], bool) if sparse else _of_other_magnitude(moments)
    if by_column is None:
        by_column = _have_own_units(moments, truncated) or (bool(other_magnitude.any()) and not truncated)
    if by_column:
        return *_column_units(moments, other_magnitude), True
    return *_shared_units(moments, cells.size), False


def _shared_units(moments: _Moments, cell_count: int) -> tuple[Floats, Floats]:
    """The mean and standard deviation of all the cells."""
    counts = moments.counts
    means = moments.means
    centre = means[np.argmax(counts)]
    centre += counts @ ((means - centre) / cell_count)
    between_columns = counts @ ((means - centre) / moments.unit) ** 2
    scale = moments.unit * np.sqrt((moments.squares.sum() + between_columns) / cell_count)
    return np.array([centre]), np.array([scale])


def _column_units(moments: _Moments, other_magnitude: Booleans) -> tuple[Floats, Floats]:
    """The columns' means and standard deviations, shrunk towards the typical ones, which come last."""
    counts = moments.counts
    means = moments.means
    sizes = moments.sizes
    varies = moments.varies

    log_scales, standard_errors = moments.log_scales()
    typical_scale = np.exp(np.median(log_scales))
    scales = np.full(len(counts), typical_scale)
    scales[varies] = np.exp(_shrink(log_scales, standard_errors))

    # Where columns differ in size, a thin one is taken to vary by the usual share of its own.
    sizes_differ = np.std(np.log(sizes[varies])) > _UNLIKE_SIZES
    by_size = (counts < _THIN) & (sizes > 0) & (other_magnitude | sizes_differ)
    usual_share = max(float(np.median(moments.standard_deviations / sizes[varies])), _LEAST_RELATIVE_SCALE)
    prior_scales = usual_share * sizes[by_size]
    scales[by_size] = np.sqrt((moments.squares[by_size] + 2 * prior_scales**2) / (counts[by_size] + 1))
    scales[~varies & (counts >= _THIN)] = 0

    seen = counts > 0
    typical_centre = np.median(means[seen])
    centres = np.full(len(counts), typical_centre)
    centres[seen] = moments.unit * _shrink(means[seen] / moments.unit, scales[seen] / np.sqrt(counts[seen]))
    keeps_mean = by_size | (scales == 0)
    centres[keeps_mean] = means[keeps_mean]
    return np.append(centres, typical_centre), moments.unit * np.append(scales, typical_scale)


def _of_other_magnitude(moments: _Moments) -> Booleans:
    """The columns whose size is far from the typical one."""
    sizes = moments.sizes
    with np.errstate(divide="ignore"):
        log_ratios = np.abs(np.log(sizes / np.median(sizes[moments.varies])))
    return np.asarray((log_ratios > np.log(_OTHER_MAGNITUDE)) & (sizes > 0))


def _have_own_units(moments: _Moments, truncated: bool) -> bool:
    """Whether the columns that vary differ too much, in standard deviation or in mean, to share a unit."""
    counts = moments.counts[moments.varies]
    log_scales, standard_errors = moments.log_scales()
    median, variance = _median_and_variance(log_scales, standard_errors)
    # Cutting off low values narrows some columns more than others, so it takes larger differences to be sure.
    leeway = 3 if truncated else 1
    largest_log_ratio = leeway * np.log(_OTHER_UNITS)

    evidence = (counts - 1) * (np.abs(log_scales - median) - largest_log_ratio)
    if np.any(evidence > np.log(len(log_scales)) + 3):
        return True
    # A few columns have no typical one to differ from, so they are compared with each other.
    if len(log_scales) <= 3 and counts.min() > 3 and np.ptp(log_scales) > largest_log_ratio:
        return True

    means = moments.means[moments.varies] / moments.unit
    means_differ = np.abs(means - np.median(means)).max() > 20 * np.exp(median)
    scales_differ = variance > (0.2 * leeway) ** 2
    return bool(np.median(counts) >= _WELL_OBSERVED and (scales_differ or means_differ))


def _median_and_variance(estimates: Floats, standard_errors: Floats) -> tuple[float, float]:
    """The median of the estimates, and a robust variance of what they estimate."""
    median = float(np.median(estimates))
    total_variance = np.median((estimates - median) ** 2) / _MEDIAN_CHI_SQUARE
    return median, max(0.0, float(total_variance - np.median(standard_errors**2)))


def _shrink(estimates: Floats, standard_errors: Floats) -> Floats:
    """Pull noisy estimates towards their median, except the outliers among them."""
    median, variance = _median_and_variance(estimates, standard_errors)
    total_variances = variance + standard_errors**2
    is_outlier = np.abs(estimates - median) >= 3 * np.sqrt(total_variances)
    shrunk = median + (estimates - median) * variance / np.maximum(total_variances, 1e-300)
    return np.where(is_outlier, estimates, shrunk)


def differ_in_unit(centres: Floats, scales: Floats) -> bool:
    """Whether columns with these centres and scales say nothing of the size of another's values."""
    sizes = np.hypot(centres, scales)
    if np.std(np.log(sizes[sizes > 0])) > _UNLIKE_SIZES:
        return True
    return bool(np.std(centres / sizes.max()) > 3 * np.median(scales / sizes.max()))

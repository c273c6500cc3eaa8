"""Gaussian posteriors of many rows, sixteen at a time, one to a lane.

A row's unknowns are a = (factors, offset), d numbers. Its *moments* are the packed lower triangle of E[zzᵀ] for
z = (factors, 1, offset). Summed over a row's cells, the other side's moments hold that row's precision in their
first d(d + 1)/2 places, and what the other side's offsets explain in the rest.
"""

from functools import cache

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.engine.kernels.compiling import kernel
from rankfill.engine.kernels.vectors import LANES, load, splat, store


@cache
def triangle(size: int) -> tuple[Integers, Integers]:
    high, low = np.tril_indices(size)
    return high, low


@cache
def places(size: int) -> Integers:
    """Where each entry of a symmetric matrix lies in its packed triangle."""
    high, low = triangle(size)
    table = np.empty((size, size), np.intp)
    table[high, low] = table[low, high] = np.arange(len(high))
    return table


@kernel
def invert(matrix: Floats, first: int, size: int, column: Floats, pivots: Floats) -> None:
    """Turn packed symmetric matrices into minus their inverses, by the sweep operator.

    matrix (size · (size + 1)/2, LANES), from the flat offset `first`; column, which is scratch, and pivots
    (size, LANES).
    """
    one = splat(matrix, 1)
    for pivot in range(size):
        pivot_start = pivot * (pivot + 1) // 2
        for other in range(size):
            place = pivot_start + other if other <= pivot else other * (other + 1) // 2 + pivot
            store(column, other * LANES, load(matrix, first + place * LANES))
        store(pivots, pivot * LANES, load(column, pivot * LANES))
        inverse = one / load(column, pivot * LANES)
        place = first
        for row in range(size):
            factor = load(column, row * LANES) * inverse
            for other in range(0, (row + 1) * LANES, LANES):
                store(matrix, place + other, load(matrix, place + other) - factor * load(column, other))
            place += (row + 1) * LANES
        for other in range(size):
            place = pivot_start + other if other <= pivot else other * (other + 1) // 2 + pivot
            store(matrix, first + place * LANES, load(column, other * LANES) * inverse)
        store(matrix, first + (pivot_start + pivot) * LANES, splat(matrix, 0) - inverse)


@kernel
def _apply(matrix: Floats, vector: Floats, out: Floats) -> None:
    """out = matrix · vector, for packed symmetric matrices. vector and out (size, LANES)."""
    place = 0
    for row in range(0, len(vector) * LANES, LANES):
        element, value = load(vector, row), splat(out, 0)
        for other in range(0, row, LANES):
            entry = load(matrix, place + other)
            value += entry * load(vector, other)
            store(out, other, load(out, other) + entry * element)
        store(out, row, value + load(matrix, place + row) * element)
        place += row + LANES


@kernel
def solve_posteriors(
    sums: Floats, linear: Floats, squares: Floats, scales: Floats, shapes: Floats, degrees_of_freedom: float,
    prior_precision: Floats, prior_means: Floats, means: Floats, moments: Floats, pivots: Floats, statistics: Floats,
) -> None:  # fmt: skip
    """Give each row the Gaussian whose precision is ω · (scale · Σ E[xxᵀ] + prior_precision).

    `sums` is Σ of the other side's moments, `linear` is Σ y · E[z], and `squares` holds Σ y² in its first column.
    The row's weight ω is its shape / (degrees_of_freedom + misfit), or 1 where `degrees_of_freedom` is 0.

    Written: the means of z; its moments, times ω; pivots whose product is the precision's determinant at ω = 1; and
    three statistics: ω, the misfit (squared residuals plus the prior's quadratic, at the mean), and the expected
    squared residuals.

    With n rows, d unknowns and t = (d + 1)(d + 2)/2, and tables padded to LANES: sums and moments (n, t); linear and
    means (n, d + 1); squares (n, 1); scales and shapes (n); prior_precision (d(d + 1)/2); prior_means and pivots
    (n, d); statistics (n, 3).
    """
    count, size = prior_means.shape
    packed = size * (size + 1) // 2
    last = packed - size  # where the triangle's last row, that of this side's offset, begins
    data, matrix = np.empty((packed, LANES), sums.dtype), np.empty((packed, LANES), sums.dtype)
    work = np.empty((6, size, LANES), sums.dtype)
    column, diagonal, target, slope, mean, step = work[0], work[1], work[2], work[3], work[4], work[5]
    lanes = np.empty((3, LANES), sums.dtype)
    for first in range(0, count, LANES):
        for lane in range(LANES):
            row = min(first + lane, count - 1)
            lanes[0, lane], lanes[1, lane] = scales[row], shapes[row]
            lanes[2, lane] = squares[row, 0] - 2 * linear[row, size] + sums[row, packed + size]
            for place in range(packed):
                data[place, lane] = sums[row, place]
            for index in range(size):
                target[index, lane] = linear[row, index] - sums[row, np.uint64(packed + index)]
                mean[index, lane] = prior_means[row, index]
        scale, residuals = load(lanes, 0), load(lanes, 2 * LANES)
        for place in range(packed):
            store(matrix, place * LANES, scale * load(data, place * LANES) + splat(sums, prior_precision[place]))
        invert(matrix, 0 * size, size, column, diagonal)

        # Solve for the step from the prior's mean: a tight prior then costs no digits.
        _apply(data, mean, slope)
        for index in range(0, size * LANES, LANES):
            store(slope, index, scale * (load(target, index) - load(slope, index)))
        _apply(matrix, slope, step)
        misfit = scale * residuals
        for index in range(0, size * LANES, LANES):
            misfit += load(slope, index) * load(step, index)
            misfit -= load(mean, index) * (scale * load(target, index) + load(slope, index))
            store(mean, index, load(mean, index) - load(step, index))
        store(lanes, 0, misfit)
        for lane in range(LANES):
            lanes[0, lane] = max(lanes[0, lane], 0)
            lanes[1, lane] = lanes[1, lane] / (degrees_of_freedom + lanes[0, lane]) if degrees_of_freedom > 0 else 1

        place = 0
        for index in range(0, size * LANES, LANES):
            weighted_mean, term, half = load(mean, index) * load(lanes, LANES), splat(sums, 0), splat(sums, 0)
            for other in range(0, index + LANES, LANES):
                moment = weighted_mean * load(mean, other) - load(matrix, place + other)
                store(matrix, place + other, moment)
                term = moment * load(data, place + other)
                half += term
            place += index + LANES
            half -= weighted_mean * load(target, index)
            residuals += half + half - term
        store(lanes, 2 * LANES, residuals)

        for lane in range(min(LANES, count - first)):
            row, weight = first + lane, lanes[1, lane]
            statistics[row, 0], statistics[row, 1], statistics[row, 2] = weight, lanes[0, lane], max(lanes[2, lane], 0)
            for place in range(last):
                moments[row, place] = matrix[place, lane]
            for index in range(size):
                pivots[row, index] = diagonal[index, lane]
                means[row, index] = mean[index, lane]
                moments[row, last + index] = weight * mean[index, lane]
                moments[row, packed + index] = matrix[last + index, lane]
            means[row, size - 1], means[row, size] = 1, mean[size - 1, lane]
            moments[row, packed - 1], moments[row, packed + size - 1] = weight, weight * mean[size - 1, lane]
            moments[row, packed + size] = matrix[packed - 1, lane]
            for place in range(packed + size + 1, moments.shape[1]):
                moments[row, place] = 0


@kernel
def pair_variances(
    left: Floats, right: Floats, of_rows: Floats, of_columns: Floats, rows: Integers, columns: Integers, out: Floats
) -> None:
    """Var(u·v + b + c) = (v, 1)ᵀ cov(u, b) (v, 1) + (u, 1)ᵀ cov(v, c) (u, 1) + ⟨cov(u), cov(v)⟩, for each pair.

    left and right (slots, rank). The covariances are of_columns (slots, packed triangle) and of_rows, which is the same
    or only its diagonal.
    """
    rank = left.shape[1]
    u, v = np.ones(rank + 1, of_columns.dtype), np.ones(rank + 1, of_columns.dtype)
    expanded = np.zeros(of_columns.shape[1], of_rows.dtype)
    for pair in range(len(out)):
        by_row, by_column = of_rows[rows[pair]], of_columns[columns[pair]]
        for index in range(rank):
            u[index], v[index] = left[rows[pair], index], right[columns[pair], index]
        if len(by_row) < len(expanded):
            for index in range(rank + 1):
                expanded[index * (index + 3) // 2] = by_row[index]
            by_row = expanded
        total, place = 0.0, 0
        for index in range(rank + 1):
            row_sum = diagonal = of_columns.dtype.type(0)
            shared = of_columns.dtype.type(index < rank)
            for other in range(index + 1):
                first, second = by_row[np.uint64(place + other)], by_column[np.uint64(place + other)]
                row_sum += first * (v[index] * v[other] + shared * second) + second * u[index] * u[other]
            place += index + 1
            first, second = by_row[place - 1], by_column[place - 1]
            diagonal += first * (v[index] ** 2 + shared * second) + second * u[index] ** 2
            total += 2 * row_sum - diagonal
        out[pair] = max(total, 0.0)

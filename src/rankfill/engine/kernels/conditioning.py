"""The conditional distribution of each row's gaps under one Gaussian, in double precision.

With precision P, gaps m and a residual r that is zero at m, the gaps have covariance C = P_mm⁻¹ and mean −C (P r)_m.
Each row's C lies flat in `covariances`, from its place in `starts`. Rows with one pattern of gaps may share a place.
"""

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.engine.kernels.compiling import kernel


@kernel
def _invert(matrix: Floats, column: Floats) -> None:
    """A positive definite matrix, in place, by Gauss-Jordan elimination. `column` is scratch."""
    size = len(matrix)
    for pivot in range(size):
        inverse = 1 / matrix[pivot, pivot]
        matrix[pivot, pivot] = 1
        for place in range(size):
            column[place] = matrix[pivot, place] * inverse
        for row in range(size):
            factor = matrix[row, pivot]
            matrix[row, pivot] = 0
            for place in range(size):
                matrix[row, place] -= factor * column[place]
        for place in range(size):
            matrix[pivot, place] = column[place]


@kernel
def _list_gaps(is_gap: Booleans, out: Integers) -> int:
    count = 0
    for column in range(len(is_gap)):
        out[count] = column
        count += is_gap[column]
    return count


@kernel
def gap_covariances(
    patterns: Booleans, weights: Floats, precision: Floats, starts: Integers, covariances: Floats, total: Floats
) -> None:
    """Write each pattern's C, and add it to `total` (p, p) at its weight."""
    gaps, scratch = np.empty(len(precision) + 1, np.uint64), np.empty(len(precision))
    for pattern in range(len(patterns)):
        count = _list_gaps(patterns[pattern], gaps)
        covariance = covariances[starts[pattern] : starts[pattern] + count * count].reshape(count, count)
        for first in range(count):
            for second in range(count):
                covariance[first, second] = precision[gaps[first], gaps[second]]
        _invert(covariance, scratch)
        for first in range(count):
            for second in range(count):
                total[gaps[first], gaps[second]] += weights[pattern] * covariance[first, second]


@kernel
def complete_rows(
    is_gap: Booleans, gradients: Floats, starts: Integers, covariances: Floats, residuals: Floats, variances: Floats
) -> None:
    """Write the gaps' means into `residuals`, and their `variances`. `gradients` is P r for each row."""
    gaps = np.empty(is_gap.shape[1] + 1, np.uint64)
    for row in range(len(is_gap)):
        count = _list_gaps(is_gap[row], gaps)
        covariance = covariances[starts[row] : starts[row] + count * count].reshape(count, count)
        for first in range(count):
            mean = 0.0
            for second in range(count):
                mean -= covariance[first, second] * gradients[row, gaps[second]]
            residuals[row, gaps[first]] = mean
            variances[row, gaps[first]] = covariance[first, first]


@kernel
def forget_columns(
    is_gap: Booleans, columns: Integers, precision: Floats, gradients: Floats, starts: Integers, covariances: Floats,
    completed: Floats, variances: Floats,
) -> None:  # fmt: skip
    """Turn `completed` rows into what they would be if their observed `columns`, J, were gaps too.

    With A = C P_mJ, those columns have precision Q = P_JJ − P_Jm A given the other observed cells. They move by
    d = −Q⁻¹ g, where `gradients` has g = (P r)_J of the completed row, and the gaps move by −A d. `variances` (n, J)
    gets the diagonal of Q⁻¹.
    """
    size, width = len(columns), len(precision)
    gaps, scratch = np.empty(width + 1, np.uint64), np.empty(width)
    slopes, cross, schur = np.empty((size, width)), np.empty((size, width)), np.empty((size, size))
    for row in range(len(is_gap)):
        count = _list_gaps(is_gap[row], gaps)
        covariance = covariances[starts[row] : starts[row] + count * count].reshape(count, count)
        for own in range(size):
            for gap in range(count):
                cross[own, gap] = precision[columns[own], gaps[gap]]
            for gap in range(count):
                slope = 0.0
                for other in range(count):
                    slope += covariance[gap, other] * cross[own, other]
                slopes[own, gap] = slope
            for other in range(own + 1):
                entry = precision[columns[own], columns[other]]
                for gap in range(count):
                    entry -= cross[other, gap] * slopes[own, gap]
                schur[own, other] = schur[other, own] = entry
        _invert(schur, scratch)

        for own in range(size):
            step = 0.0
            for other in range(size):
                step -= schur[own, other] * gradients[row, other]
            completed[row, columns[own]] += step
            variances[row, own] = schur[own, own]
            for gap in range(count):
                completed[row, gaps[gap]] -= slopes[own, gap] * step


@kernel
def add_by_group(is_gap: Booleans, starts: Integers, covariances: Floats, groups: Integers, totals: Floats) -> None:
    """Add each row's C to its group's matrix in `totals` (groups, p, p)."""
    gaps = np.empty(is_gap.shape[1] + 1, np.uint64)
    for row in range(len(is_gap)):
        count = _list_gaps(is_gap[row], gaps)
        for first in range(count):
            for second in range(count):
                totals[groups[row], gaps[first], gaps[second]] += covariances[starts[row] + first * count + second]

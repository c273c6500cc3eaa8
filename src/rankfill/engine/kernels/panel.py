"""Conditioning Gaussian trajectories, which share one precision, on their observed periods. All in float64."""

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.engine.kernels.compiling import kernel


@kernel
def _inverse_root(precision: Floats, gaps: Integers, count: int, root: Floats, inverse: Floats) -> float:
    """Leave in `inverse` the upper triangle U with U Uᵀ = precision[gaps, gaps]⁻¹, and return that block's log det."""
    log_determinant = 0.0
    for gap in range(count):
        for other in range(gap + 1):
            rest = precision[gaps[gap], gaps[other]]
            for inner in range(other):
                rest -= root[gap, inner] * root[other, inner]
            if other < gap:
                root[gap, other] = rest / root[other, other]
            else:
                root[gap, gap] = np.sqrt(max(rest, 1e-14 * precision[gaps[gap], gaps[gap]]))
        log_determinant += 2 * np.log(root[gap, gap])
    for gap in range(count):
        for other in range(gap, count):
            rest = 1.0 if other == gap else 0.0
            for inner in range(gap, other):
                rest -= root[other, inner] * inverse[gap, inner]
            inverse[gap, other] = rest / root[other, other]
    return log_determinant


@kernel
def condition_trajectories(
    residuals: Floats, slopes: Floats, order: Integers, precision: Floats, degrees_of_freedom: float,
    weights: Floats, variances: Floats, sums: Floats, normals: Floats,
) -> float:  # fmt: skip
    """Fill the NaNs of residuals (units, periods) with their conditional means, and return −2 log-likelihood, less
    the units' share of log det of the covariance. Each unit's trajectory is Student's t with `degrees_of_freedom`.

    slopes (units, periods) is the precision times the residuals, with zero at their gaps. `order` puts units with one
    pattern together. weights (units) gets their expected precisions, and variances (units, periods) the gaps' variances
    at a precision of one. The gaps' covariances are added to sums (2, periods, periods): plain, then weighted. With
    normals (units, periods), the gaps get draws instead.
    """
    periods, count, log_determinant, loss = len(precision), -1, 0.0, 0.0
    gaps, means = np.zeros(periods, np.int64), np.zeros(periods)
    root, inverse, covariance = np.zeros((periods, periods)), np.zeros((periods, periods)), np.zeros((periods, periods))
    for unit in order:
        gap_count, changed, square = 0, False, 0.0
        for period in range(periods):
            if np.isnan(residuals[unit, period]):
                changed |= gaps[gap_count] != period
                gaps[gap_count] = period
                gap_count += 1
            else:
                square += residuals[unit, period] * slopes[unit, period]
        if changed or gap_count != count:
            count = gap_count
            log_determinant = _inverse_root(precision, gaps, count, root, inverse)
            for gap in range(count):
                for other in range(gap + 1):
                    entry = 0.0
                    for inner in range(gap, count):
                        entry += inverse[gap, inner] * inverse[other, inner]
                    covariance[gap, other] = covariance[other, gap] = entry
        for gap in range(count):
            mean = 0.0
            for other in range(count):
                mean -= covariance[gap, other] * slopes[unit, gaps[other]]
            means[gap] = mean
            square += mean * slopes[unit, gaps[gap]]
        square = max(square, 0.0)
        weights[unit] = weight = (degrees_of_freedom + periods - count) / (degrees_of_freedom + square)
        loss += log_determinant + (degrees_of_freedom + periods - count) * np.log1p(square / degrees_of_freedom)
        for gap in range(count):
            for other in range(count):
                sums[0, gaps[gap], gaps[other]] += covariance[gap, other]
                sums[1, gaps[gap], gaps[other]] += weight * covariance[gap, other]
            for other in range(gap, count if len(normals) else 0):
                means[gap] += inverse[gap, other] * normals[unit, other] / np.sqrt(weight)
            residuals[unit, gaps[gap]], variances[unit, gaps[gap]] = means[gap], covariance[gap, gap]
    return loss

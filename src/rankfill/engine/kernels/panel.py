"""Conditioning Gaussian lines with one precision on their observed periods. All in float64."""

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.engine.kernels.compiling import kernel


@kernel
def _inverse_root(precision: Floats, gaps: Integers, count: int, root: Floats, inverse: Floats) -> float:
    """Leave in `inverse` the upper triangle U with U Uᵀ = precision[gaps, gaps]⁻¹, and return that block's log det."""
    volume = 0.0
    for at in range(count):
        for other in range(at + 1):
            rest = precision[gaps[at], gaps[other]]
            for inner in range(other):
                rest -= root[at, inner] * root[other, inner]
            if other < at:
                root[at, other] = rest / root[other, other]
            else:
                root[at, at] = np.sqrt(max(rest, 1e-14 * precision[gaps[at], gaps[at]]))
        volume += 2 * np.log(root[at, at])
    for at in range(count):
        for other in range(at, count):
            rest = 1.0 if other == at else 0.0
            for inner in range(at, other):
                rest -= root[other, inner] * inverse[at, inner]
            inverse[at, other] = rest / root[other, other]
    return volume


@kernel
def condition_lines(
    residuals: Floats, slopes: Floats, order: Integers, precision: Floats, degrees_of_freedom: float,
    weights: Floats, variances: Floats, sums: Floats, normals: Floats,
) -> float:  # fmt: skip
    """Fill the NaNs of residuals (lines, periods) with their conditional means, and return −2 log-likelihood, less
    the lines' share of log det of the covariance. Lines are Student's t with this `degrees_of_freedom`.

    slopes (lines, periods) is the precision times the residuals, with zero at their gaps. `order` puts lines with one
    pattern together. weights (lines) gets their expected precisions, and variances (lines, periods) the gaps' variances
    at unit precision. The gaps' covariances are added to sums (2, periods, periods): plain, then weighted. With
    normals (lines, periods), the gaps get draws instead.
    """
    periods, count, volume, loss = len(precision), -1, 0.0, 0.0
    gaps, means = np.zeros(periods, np.int64), np.zeros(periods)
    root, inverse, covariance = np.zeros((periods, periods)), np.zeros((periods, periods)), np.zeros((periods, periods))
    for line in order:
        found, changed, square = 0, False, 0.0
        for period in range(periods):
            if np.isnan(residuals[line, period]):
                changed |= gaps[found] != period
                gaps[found] = period
                found += 1
            else:
                square += residuals[line, period] * slopes[line, period]
        if changed or found != count:
            count = found
            volume = _inverse_root(precision, gaps, count, root, inverse)
            for at in range(count):
                for other in range(at + 1):
                    entry = 0.0
                    for inner in range(at, count):
                        entry += inverse[at, inner] * inverse[other, inner]
                    covariance[at, other] = covariance[other, at] = entry
        for at in range(count):
            mean = 0.0
            for other in range(count):
                mean -= covariance[at, other] * slopes[line, gaps[other]]
            means[at] = mean
            square += mean * slopes[line, gaps[at]]
        square = max(square, 0.0)
        weights[line] = weight = (degrees_of_freedom + periods - count) / (degrees_of_freedom + square)
        loss += volume + (degrees_of_freedom + periods - count) * np.log1p(square / degrees_of_freedom)
        for at in range(count):
            for other in range(count):
                sums[0, gaps[at], gaps[other]] += covariance[at, other]
                sums[1, gaps[at], gaps[other]] += weight * covariance[at, other]
            for other in range(at, count if len(normals) else 0):
                means[at] += inverse[at, other] * normals[line, other] / np.sqrt(weight)
            residuals[line, gaps[at]], variances[line, gaps[at]] = means[at], covariance[at, at]
    return loss

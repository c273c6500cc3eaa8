"""The logistic loss in float32, with an exponential and a logarithm that vectorise."""

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.engine.kernels.compiling import kernel
from rankfill.engine.kernels.vectors import float_from_bits

single = np.float32

# At or below this margin a cell has no loss and no slope, which is how cells are left out of a tile.
LEFT_OUT = -80.0


@kernel
def softplus_slopes(margins: Floats, shift: float, row_weights: Floats, column_weights: Floats) -> tuple[float, float]:
    """Overwrite each margin m with weight · sigmoid(m + shift); return Σ weight · softplus(m + shift) and Σ of those.

    Both are right to about 2e-7, relative. margins (rows, columns); row_weights (rows); column_weights (columns).
    """
    one, moved = single(1), single(shift)
    loss = slope = 0.0
    for row in range(margins.shape[0]):
        row_margins, row_weight = margins[row], row_weights[row]
        row_loss = row_slope = single(0)
        for column in range(len(row_margins)):
            margin = row_margins[column] + moved
            # exp(−|m|) = 2^power · exp(rest), with |rest| ≤ ln(2)/2
            exponent = max(-abs(margin), single(LEFT_OUT))
            power = np.int32(exponent * single(1.442695041) - single(0.5))
            rest = exponent - single(power) * single(0.6931471806)
            series = single(1 / 24) + rest * (single(1 / 120) + rest * single(1 / 720))
            series = one + rest * (one + rest * (single(0.5) + rest * (single(1 / 6) + rest * series)))
            small = series * float_from_bits(np.int32((power + 127) << 23))
            small = small if exponent > single(-40) else single(0)  # keeps later products out of the subnormals
            # log(1 + e) = 2 artanh(e / (2 + e)); one division serves it and the sigmoid
            shared = one / ((one + small) * (single(2) + small))
            ratio = small * (one + small) * shared
            square = ratio * ratio
            series = single(2 / 7) + square * (single(2 / 9) + square * single(0.2176))
            logarithm = ratio * (single(2) + square * (single(2 / 3) + square * (single(2 / 5) + square * series)))
            weight = row_weight * column_weights[column]
            value = weight * (one if margin > 0 else small) * (single(2) + small) * shared
            row_loss += weight * (max(margin, single(0)) + logarithm)
            row_slope += value
            row_margins[column] = value
        loss += np.float64(row_loss)
        slope += np.float64(row_slope)
    return loss, slope

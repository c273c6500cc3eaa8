"""A start for the low-rank mechanism from the mask's own singular vectors, as in correspondence analysis.

To first order about a row-by-column model with rates E, Z = (W − E) / E(1 − E). A pass over the observed cells gives a
product with W − E, at a fraction of the likelihood's cost. The vectors are accurate once there are many cells.
"""

import numpy as np
from scipy.special import logit

from rankfill.common.arrays import Floats
from rankfill.engine import tables
from rankfill.engine.cells import Rows, Total, Updated
from rankfill.engine.shard import Shard
from rankfill.propensity.factored import Factors
from rankfill.propensity.likelihood import Likelihood

_PASSES = 5
_FLOOR = 0.2  # added to each line's variance, as a share of the mean, so that sparse lines do not lead
_SHRINKAGE, _LEAST = 0.7, 0.05  # as shares of the noise's largest singular value


class _Indicators:
    """A shard of W, with E in the skipped cells so that they leave no residual."""

    def __init__(self, shard: Shard, row_counts: Floats, column_shares: Floats) -> None:
        self.pattern = pattern = shard.pattern
        self.by_row = self.by_column = shard.weights.astype(np.float32)
        if not self.by_row.all():
            self.by_row += (1 - self.by_row) * pattern.spread(row_counts) * column_shares[pattern.indices]
            self.by_column = pattern.by_column(self.by_row)

    def times(self, right: Floats, out: Floats) -> None:
        self.pattern.add_products(self.by_row, right, out)

    def transposed_times(self, left: Floats, out: Floats) -> None:
        self.pattern.flipped[0].add_products(self.by_column, left, out)


def start(likelihood: Likelihood, width: int, seed: int) -> Factors:
    """Two dimensions for the rows' and columns' own rates, and the rest from subspace iteration."""
    layout, counts = likelihood.layout, likelihood.counts
    rates = [(each + 1) / (length + 2) for each, length in zip(counts, layout.shape[::-1], strict=True)]
    variances = [(each + 1) * (1 - rate) for each, rate in zip(counts, rates, strict=True)]
    shares = [(each / each.sum()).astype(np.float32) for each in counts]
    mask = layout.mask.derive(_Indicators, Rows(counts[0]), shares[1])
    scales = [(each + _FLOOR * each.mean()) ** -0.5 for each in variances]

    def centred(table: Floats, side: int, power: int) -> Floats:
        table = tables.padded(tables.scaled(table, scales[side] ** power), np.float32)
        table -= shares[side] @ table
        return table

    image: Floats = np.random.default_rng(seed).standard_normal((len(counts[1]), width - 2), np.float32)
    for done in range(_PASSES):
        right = tables.orthonormal(image, 1)
        left = tables.zeros(len(counts[0]), right.shape[1], np.float32)
        mask.run(_Indicators.times, centred(right, 1, 1), Updated(left))
        if done + 1 < _PASSES:
            image = tables.zeros(len(counts[1]), right.shape[1], np.float32)
            mask.run(_Indicators.transposed_times, Rows(centred(left, 0, 2)), Total(image))
            image = tables.scaled(image, scales[1])
    left, right, values = tables.balance(tables.scaled(left[:, : right.shape[1]], scales[0]), right)

    total = variances[0].sum()
    edge = np.sqrt(layout.mask.shape).sum() / np.sqrt(total) / (1 + _FLOOR)
    sizes = np.sqrt(total * np.maximum(values - _SHRINKAGE * edge, _LEAST * edge) / np.maximum(values, _LEAST * edge))
    offset = float(logit(layout.rate))
    own = [logit(each) - offset for each in rates]
    left = np.column_stack([own[0], np.ones(len(left)), tables.scaled(left, scales[0]) * sizes]).astype(np.float32)
    right = np.column_stack([np.ones(len(right)), own[1], tables.scaled(right, scales[1]) * sizes]).astype(np.float32)
    return Factors(offset, *tables.balance(left, right)[:2])

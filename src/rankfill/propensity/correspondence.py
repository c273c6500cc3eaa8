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
_FLOOR = 0.2  # added to each row's or column's variance, as a share of the mean, so that sparse ones do not lead
_SHRINKAGE = 0.7  # taken off each singular value, as a share of the noise's largest
_LEAST = 0.05  # what is always left of one, as the same share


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


def _singular_triples(
    likelihood: Likelihood, scales: list[Floats], width: int, seed: int
) -> tuple[Floats, Floats, Floats]:
    """Balanced factors and singular values of W − E, its rows and columns times `scales`, by subspace iteration."""
    row_counts, column_counts = likelihood.counts
    shares = [(counts / counts.sum()).astype(np.float32) for counts in likelihood.counts]
    mask = likelihood.layout.mask.derive(_Indicators, Rows(row_counts), shares[1])

    def centred(table: Floats, side: int, power: int) -> Floats:
        """Scaled, and centred so that a product with W is one with W − E."""
        table = tables.padded(tables.scaled(table, scales[side] ** power), np.float32)
        table -= shares[side] @ table
        return table

    image: Floats = np.random.default_rng(seed).standard_normal((len(column_counts), width), np.float32)
    for done in range(_PASSES):
        right = tables.orthonormal(image, 1)
        left = tables.zeros(len(row_counts), right.shape[1], np.float32)
        mask.run(_Indicators.times, centred(right, side=1, power=1), Updated(left))
        if done + 1 < _PASSES:
            image = tables.zeros(len(column_counts), right.shape[1], np.float32)
            mask.run(_Indicators.transposed_times, Rows(centred(left, side=0, power=2)), Total(image))
            image = tables.scaled(image, scales[1])
    return tables.balance(tables.scaled(left[:, : right.shape[1]], scales[0]), right)


def start(likelihood: Likelihood, width: int, seed: int) -> Factors:
    """Two dimensions for the rows' and columns' own rates, and the rest from subspace iteration."""
    layout = likelihood.layout
    rates = [(counts + 1) / (length + 2) for counts, length in zip(likelihood.counts, layout.shape[::-1], strict=True)]
    variances = [(counts + 1) * (1 - rate) for counts, rate in zip(likelihood.counts, rates, strict=True)]
    scales = [(variance + _FLOOR * variance.mean()) ** -0.5 for variance in variances]
    left, right, values = _singular_triples(likelihood, scales, width - 2, seed)

    total_variance = variances[0].sum()
    noise_edge = np.sqrt(layout.mask.shape).sum() / np.sqrt(total_variance) / (1 + _FLOOR)
    shrunk = np.maximum(values - _SHRINKAGE * noise_edge, _LEAST * noise_edge)
    sizes = np.sqrt(total_variance * shrunk / np.maximum(values, _LEAST * noise_edge))
    left = tables.scaled(left, scales[0]) * sizes
    right = tables.scaled(right, scales[1]) * sizes

    offset = float(logit(layout.rate))
    row_effects, column_effects = (logit(rate) - offset for rate in rates)
    left = np.column_stack([row_effects, np.ones(len(left)), left]).astype(np.float32)
    right = np.column_stack([np.ones(len(right)), column_effects, right]).astype(np.float32)
    left, right, _ = tables.balance(left, right)
    return Factors(offset, left, right)

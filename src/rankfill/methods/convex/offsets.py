"""Row and column offsets by weighted means, each shrunk by as much as its few cells warrant."""

from dataclasses import dataclass, replace

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.engine import tables
from rankfill.engine.cells import Cells, Rows, Updated
from rankfill.engine.shard import Shard

_ROUNDS = 12


@dataclass(frozen=True, eq=False)
class Offsets:
    """`stiffness` is the noise's variance over the row offsets', which new rows are shrunk by too."""

    rows: Floats
    columns: Floats
    mean: float = 0.0
    stiffness: float = np.inf
    column_stiffness: float = 1e-9

    @classmethod
    def none(cls, shape: tuple[int, int]) -> "Offsets":
        return cls(np.zeros(shape[0]), np.zeros(shape[1]), column_stiffness=np.inf)

    def taken_from(self, cells: Cells) -> Cells:
        centred = cells.derive(_subtract, Rows(self.rows), self.mean + self.columns)
        centred.counts = cells.counts
        centred.transposed = cells.transposed.derive(_subtract, Rows(self.mean + self.columns), self.rows)
        return centred


def _subtract(shard: Shard, rows: Floats, columns: Floats) -> Shard:
    dtype = shard.values.dtype
    offsets = shard.pattern.spread(rows.astype(dtype)) + columns.astype(dtype)[shard.pattern.indices]
    return replace(shard, values=shard.values - offsets)


def _row_sums(shard: Shard, out: Floats) -> None:
    """Σ w, Σ w², Σ wy and Σ wy² for each row."""
    weighted = shard.values * shard.weights
    for place, per_cell in enumerate((shard.weights, shard.weights**2, weighted, weighted * shard.values)):
        out[:, place] = shard.pattern.row_sums(per_cell)


def _weigh(shard: Shard, other: Floats, out: Floats) -> None:
    table = tables.padded(other[:, None], shard.weights.dtype)
    sums = tables.zeros(len(out), 1, shard.weights.dtype)
    shard.pattern.add_products(shard.weights, table, sums)
    out[:] = sums[:, 0]


class _Sums:
    """The sums over each row that stay the same from round to round."""

    def __init__(self, cells: Cells) -> None:
        sums = np.zeros((cells.shape[0], 4))
        cells.run(_row_sums, Updated(sums))
        weights, squared_weights, totals, squares = sums.T

        self.cells = cells
        self.occupied = weights > 0
        self.weights = weights
        self.totals = totals
        self.squares = float(squares.sum())
        self.counts = weights**2 / np.maximum(squared_weights, 1e-300)  # effective sample sizes

    def means(self, other: Floats) -> Floats:
        """Each row's weighted mean, once the other side's offsets are taken out."""
        explained = np.zeros(len(self.weights))
        self.cells.run(_weigh, other, Updated(explained))
        return (self.totals - explained) / np.maximum(self.weights, 1e-300)


def row_offsets(cells: Cells, columns: Floats, stiffness: float) -> Floats:
    side = _Sums(cells)
    return side.means(columns) * side.counts / (side.counts + stiffness)


@dataclass(frozen=True, eq=False)
class _SideFit:
    """One side's `offsets`: its `raw_means` shrunk towards `mean`. `variance` is the new estimate of their prior's."""

    offsets: Floats
    uncertainty: Floats
    raw_means: Floats
    mean: float
    stiffness: float
    variance: float


def _fit_side(side: _Sums, other_offsets: Floats, variance: float, noise: float) -> _SideFit:
    raw_means = side.means(other_offsets)
    stiffness = max(noise / variance, 1e-9)
    shares = side.counts / (side.counts + stiffness)
    mean = float(shares @ raw_means / shares.sum())
    offsets = shares * (raw_means - mean)

    uncertainty = variance * (1 - shares)
    new_variance = max(float(np.mean((offsets**2 + uncertainty)[side.occupied])), 1e-9)
    return _SideFit(offsets, uncertainty, raw_means, mean, stiffness, new_variance)


def fit_offsets(cells: Cells) -> Offsets:
    """Alternate between the sides, learning the offsets' variances and the noise's by EM. Values are standardised."""
    column_sums = _Sums(cells.transposed)
    row_sums = _Sums(cells)
    total_weight = column_sums.weights.sum()
    rows: Floats = np.zeros(cells.shape[0])
    row_variance = column_variance = 0.3
    noise = 0.7

    for _ in range(_ROUNDS):
        column_fit = _fit_side(column_sums, rows, column_variance, noise)
        columns, column_variance = column_fit.offsets, column_fit.variance
        row_fit = _fit_side(row_sums, columns, row_variance, noise)
        rows, row_variance = row_fit.offsets, row_fit.variance

        # The expected Σ w (y − row level − column offset)², expanded so that it needs no pass over the cells.
        levels = rows + row_fit.mean
        squares = row_sums.squares + columns @ (column_sums.weights * columns - 2 * column_sums.totals)
        squares += row_sums.weights @ (levels * (levels - 2 * row_fit.raw_means) + row_fit.uncertainty)
        noise = max(float(squares / total_weight), 1e-9)
    return Offsets(rows, columns, row_fit.mean, row_fit.stiffness, max(noise / column_variance, 1e-9))


def column_means(cells: Cells) -> Floats:
    return _Sums(cells.transposed).means(np.zeros(cells.shape[0]))

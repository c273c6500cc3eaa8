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
    weighted = shard.values * shard.weights
    for place, per_cell in enumerate((shard.weights, shard.weights**2, weighted, weighted * shard.values)):
        out[:, place] = shard.pattern.row_sums(per_cell)


def _weigh(shard: Shard, other: Floats, out: Floats) -> None:
    table, sums = tables.padded(other[:, None], shard.weights.dtype), tables.zeros(len(out), 1, shard.weights.dtype)
    shard.pattern.add_products(shard.weights, table, sums)
    out[:] = sums[:, 0]


class _Sums:
    """The sums over each row that stay the same from round to round."""

    def __init__(self, cells: Cells) -> None:
        sums = np.zeros((cells.shape[0], 4))
        cells.run(_row_sums, Updated(sums))
        self.cells, self.occupied = cells, sums[:, 0] > 0
        self.weights, self.totals, self.squares = sums[:, 0], sums[:, 2], float(sums[:, 3].sum())
        self.counts = self.weights**2 / np.maximum(sums[:, 1], 1e-300)  # effective sample sizes

    def means(self, other: Floats) -> Floats:
        """Each row's weighted mean, once the other side's offsets are taken out."""
        explained = np.zeros(len(self.weights))
        self.cells.run(_weigh, other, Updated(explained))
        return (self.totals - explained) / np.maximum(self.weights, 1e-300)


def row_offsets(cells: Cells, columns: Floats, stiffness: float) -> Floats:
    side = _Sums(cells)
    return side.means(columns) * side.counts / (side.counts + stiffness)


def fit_offsets(cells: Cells) -> Offsets:
    """Alternate between the sides, learning the offsets' variances and the noise's by EM. Values are standard."""
    sides = _Sums(cells.transposed), _Sums(cells)
    offsets, variances = [np.zeros(count) for count in cells.shape[::-1]], [0.3, 0.3]
    total, mean, noise, stiffness = sides[0].weights.sum(), 0.0, 0.7, 1.0
    for _ in range(_ROUNDS):
        for this, side in enumerate(sides):
            means, stiffness = side.means(offsets[1 - this]), max(noise / variances[this], 1e-9)
            shares = side.counts / (side.counts + stiffness)
            mean = float(shares @ means / shares.sum())
            offsets[this] = shares * (means - mean)
            doubts = variances[this] * (1 - shares)
            variances[this] = max(float(np.mean((offsets[this] ** 2 + doubts)[side.occupied])), 1e-9)
        columns, rows = offsets[0], offsets[1] + mean
        squares = sides[1].squares + columns @ (sides[0].weights * columns - 2 * sides[0].totals)
        squares += sides[1].weights @ (rows * (rows - 2 * means) + doubts)
        noise = max(float(squares / total), 1e-9)
    return Offsets(offsets[1], offsets[0], mean, stiffness, max(noise / variances[0], 1e-9))


def column_means(cells: Cells) -> Floats:
    return _Sums(cells.transposed).means(np.zeros(cells.shape[0]))

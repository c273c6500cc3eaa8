"""G = w ∘ (y − a) at the observed cells, as a matrix to multiply by."""

from dataclasses import dataclass

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.engine import tables, threads
from rankfill.engine.cells import Cells, Rows, Sharded, Total, Updated
from rankfill.engine.kernels.products import weigh_residuals
from rankfill.engine.shard import Pattern, Shard


@dataclass(frozen=True, eq=False)
class _Part:
    pattern: Pattern
    pulls: Floats
    sums: Floats


def _part(shard: Shard, left: Floats, right: Floats) -> _Part:
    pulls = shard.pattern.cell_products(left, right)
    sums = threads.each(
        lambda cells: weigh_residuals(shard.values[cells], shard.weights[cells], pulls[cells]),
        tables.slices(len(pulls), 1, least=1 << 18),
    )
    return _Part(shard.pattern, pulls, np.sum([(0.0, 0.0), *sums], axis=0))


def _sums(part: _Part) -> Floats:
    return part.sums


def _squares(shard: Shard, left: Floats, right: Floats) -> float:
    return float(_part(shard, left, right).sums[0])


def _multiply(part: _Part, table: Floats, out: Floats) -> None:
    part.pattern.add_products(part.pulls, table, out)


def _multiply_weights(shard: Shard, table: Floats, out: Floats) -> None:
    shard.pattern.add_products(shard.weights, table, out)


def _add_gram(part: _Part, scales: Floats, gram: Floats) -> None:
    pattern = part.pattern

    def block(rows: slice) -> Floats:
        cells, counts = slice(pattern.starts[rows.start], pattern.starts[rows.stop]), pattern.counts[rows]
        dense = np.zeros((len(counts), pattern.width), part.pulls.dtype)
        dense[np.repeat(np.arange(len(counts)), counts), pattern.indices[cells]] = part.pulls[cells]
        dense *= scales[rows, None]
        return dense.T @ dense

    blocks = tables.slices(len(pattern), pattern.width // 16)
    for first in range(0, len(blocks), 4):
        gram += sum(threads.each(block, blocks[first : first + 4]))


def squared_error(cells: Cells, left: Floats, right: Floats) -> float:
    """Σ w (y − a)², for padded factors."""
    return sum(cells.run(_squares, Rows(left), right))


def curvatures(cells: Cells, left: Floats, right: Floats) -> Floats:
    """Σ w u²v² for each pair of columns u and v: the loss's curvature along uvᵀ."""
    table = tables.padded(right**2, right.dtype)
    out = tables.zeros(len(left), table.shape[1], right.dtype)
    cells.run(_multiply_weights, table, Updated(out))
    return tables.column_dots(out[:, : left.shape[1]], left**2)


class Residuals:
    """`loss` is ½ Σ w (y − a)² and `along` is ⟨G, y⟩. The factors must be padded."""

    def __init__(self, cells: Cells, left: Floats, right: Floats) -> None:
        self.dtype, self.shape = left.dtype, cells.shape
        self._sides: tuple[Sharded[_Part], Sharded[_Part]] = (
            cells.derive(_part, Rows(left), right),
            cells.transposed.derive(_part, Rows(right), left),
        )
        squares, along = np.sum(self._sides[0].run(_sums), axis=0)
        self.loss, self.along = float(squares) / 2, float(along)

    def times(self, table: Floats, transposed: bool = False) -> Floats:
        """G · table, or Gᵀ · table."""
        side = self._sides[transposed]
        out = tables.zeros(side.shape[0], table.shape[1], self.dtype)
        side.run(_multiply, tables.padded(table, self.dtype), Updated(out))
        return out[:, : table.shape[1]]

    def gram(self, row_scales: Floats) -> Floats:
        """Gᵀ · diag(row_scales)² · G, for a matrix with few columns."""
        gram = np.zeros((self.shape[1], self.shape[1]))
        self._sides[0].run(_add_gram, Rows(row_scales), Total(gram))
        return gram

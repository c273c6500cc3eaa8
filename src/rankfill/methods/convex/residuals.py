"""G = w ∘ (y − a) at the observed cells, as a matrix to multiply by."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.engine import tables, threads
from rankfill.engine.cells import Cells, Rows, Total, Updated
from rankfill.engine.kernels.products import weigh_residuals
from rankfill.engine.shard import Shard


@dataclass(frozen=True, eq=False)
class _Part:
    """A shard, with G as its values, and its rows' factors. `sums` is Σ w (y − a)² and ⟨G, y⟩."""

    shard: Shard
    left: Floats
    sums: Floats

    @cached_property
    def by_column(self) -> Floats:
        return self.shard.pattern.by_column(self.shard.values)

    def times(self, table: Floats) -> Floats:
        out = tables.zeros(len(self.left), table.shape[1], table.dtype)
        self.shard.pattern.add_products(self.shard.values, table, out)
        return out


def _part(shard: Shard, left: Floats, right: Floats) -> _Part:
    gradients = shard.pattern.cell_products(left, right)
    sums = threads.each(
        lambda cells: weigh_residuals(shard.values[cells], shard.weights[cells], gradients[cells]),
        tables.slices(len(gradients), 1, least=1 << 18),
    )
    return _Part(replace(shard, values=gradients), left, np.sum([(0.0, 0.0), *sums], axis=0))


def _sums(part: _Part) -> Floats:
    return part.sums


def _squares(shard: Shard, left: Floats, right: Floats) -> float:
    return float(_part(shard, left, right).sums[0])


def _multiply(part: _Part, table: Floats, out: Floats) -> None:
    part.shard.pattern.add_products(part.shard.values, table, out)


def _add_transposed(part: _Part, table: Floats, out: Floats) -> None:
    part.shard.pattern.flipped[0].add_products(part.by_column, table, out)


def _add_squared(part: _Part, table: Floats, scales: Floats, out: Floats) -> None:
    """The shard's image stays in the cache between the two products."""
    image = part.times(table)
    image *= scales[:, None]
    _add_transposed(part, image, out)


def _wide_products(shard: Shard, coefficients: Floats, table: Floats) -> Floats:
    out = tables.zeros(len(shard.pattern), table.shape[1], table.dtype)
    shard.pattern.add_scaled_products(np.ones(len(table), table.dtype), [(coefficients, table, out)])
    return out


def _curvatures(shard: Shard, left: Floats, squares: Floats) -> Floats:
    return tables.column_dots(_wide_products(shard, shard.weights, squares)[:, : left.shape[1]], left**2)


def _along_dimensions(part: _Part, right: Floats, squares: Floats) -> Floats:
    gains = tables.column_dots(part.left, _wide_products(part.shard, part.shard.values, right))
    return np.array([gains, _curvatures(part.shard, part.left, squares)])


def _add_gram(part: _Part, scales: Floats, gram: Floats) -> None:
    pattern = part.shard.pattern
    gradients = part.shard.values

    def block(rows: slice) -> Floats:
        cells = slice(pattern.starts[rows.start], pattern.starts[rows.stop])
        counts = pattern.counts[rows]
        dense = np.zeros((len(counts), pattern.width), gradients.dtype)
        dense[np.repeat(np.arange(len(counts)), counts), pattern.indices[cells]] = gradients[cells]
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
    return np.asarray(np.sum(cells.run(_curvatures, Rows(left), tables.padded(right**2, right.dtype)), axis=0))


class Residuals:
    """`loss` is ½ Σ w (y − a)² and `along` is ⟨G, y⟩. The factors must be padded."""

    def __init__(self, cells: Cells, left: Floats, right: Floats) -> None:
        self.dtype = left.dtype
        self.shape = cells.shape
        self._right = right
        self._parts = cells.derive(_part, Rows(left), right)
        squares, along = np.sum(self._parts.run(_sums), axis=0)
        self.loss, self.along = float(squares) / 2, float(along)

    def times(self, table: Floats, transposed: bool = False) -> Floats:
        """G · table, or Gᵀ · table."""
        out = tables.zeros(self.shape[transposed], table.shape[1], self.dtype)
        padded = tables.padded(table, self.dtype)
        if transposed:
            self._parts.run(_add_transposed, Rows(padded), Total(out))
        else:
            self._parts.run(_multiply, padded, Updated(out))
        return out[:, : table.shape[1]]

    def squared(self, table: Floats, row_scales: Floats) -> Floats:
        """Gᵀ · diag(row_scales)² · G · table."""
        out = tables.zeros(self.shape[1], table.shape[1], self.dtype)
        self._parts.run(_add_squared, tables.padded(table, self.dtype), Rows(row_scales**2), Total(out))
        return out[:, : table.shape[1]]

    def along_dimensions(self) -> Floats:
        """For each pair of the factors' columns u and v: uᵀGv, and the loss's curvature along uvᵀ."""
        squares = tables.padded(self._right**2, self.dtype)
        return np.asarray(np.sum(self._parts.run(_along_dimensions, self._right, squares), axis=0))

    def gram(self, row_scales: Floats) -> Floats:
        """Gᵀ · diag(row_scales)² · G, for a matrix with few columns."""
        gram = np.zeros((self.shape[1], self.shape[1]))
        self._parts.run(_add_gram, Rows(row_scales), Total(gram))
        return gram

"""The logistic likelihood of a mask, tile by tile, at a cost that follows the observed cells.

Observed cells are always summed exactly. Unobserved ones are summed over dense tiles of rows by columns: all of
them in a small matrix, and in a large one a fixed sample of columns for each group of rows, each weighted by the
inverse of its probability of being drawn.

The rows of a group share their sample's error, and a low-rank fit would learn that pattern in place of the mask's.
So each group's mean row is also summed over every column, less its own sampled sum: a term of mean zero that cancels
the shared error.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.engine import tables, threads
from rankfill.engine.cells import Rows, Total, Updated
from rankfill.engine.kernels.logistic import LEFT_OUT, softplus_slopes
from rankfill.engine.layout import Layout
from rankfill.engine.shard import Pattern, Shard, starts_of

EXACT_CELLS = 6_000_000
SAMPLED_PER_OBSERVED = 4
_FEWEST_SAMPLED_COLUMNS = 64
_TILE_ROWS = 192
_TILE_CELLS = 1 << 17
_ONE = np.ones(1, np.float32)
_NO_HOLES = np.zeros(0, np.int32)


@dataclass(frozen=True, eq=False)
class _Tile:
    rows: Integers
    columns: Integers
    row_weights: Floats
    column_weights: Floats
    holes: Integers  # the flat places of cells that are observed or skipped


@dataclass(frozen=True, eq=False)
class _Groups:
    """Each row's group and share of it, and each column's weight in each group's mean row."""

    of_row: Integers
    shares: Floats
    weights: Floats

    @classmethod
    def empty(cls, height: int, width: int, count: int) -> Self:
        return cls(np.empty(height, np.int32), np.empty(height, np.float32), np.empty((width, count), np.float32))

    def describe(self, group: int, rows: Integers, copies: Floats, unsampled: Floats, observed: Integers) -> None:
        """Fill in one group. `observed` has the column of each of its cells.

        `unsampled` is each column's copies less its weight in the group's sample.
        """
        self.of_row[rows] = group
        self.shares[rows] = copies / copies.sum()
        missing = copies.sum() - np.bincount(observed, minlength=len(unsampled))
        self.weights[:, group] = unsampled * missing

    def add_slopes(
        self, left: Floats, right: Floats, offset: float, left_slopes: Floats, right_slopes: Floats
    ) -> list[tuple[float, float]]:
        members = Pattern(np.arange(len(left) + 1), self.of_row, self.weights.shape[1])
        means = tables.zeros(members.width, left.shape[1], np.float32)
        members.flipped[0].add_products(members.by_column(self.shares), left, means)

        def block(columns: slice) -> tuple[tuple[float, float], Floats]:
            margins = right[columns] @ means.T
            sums = softplus_slopes(margins.reshape(1, -1), offset, _ONE, self.weights[columns].reshape(-1))
            right_slopes[columns] += margins @ means
            return sums, margins.T @ right[columns]

        sums, slopes = zip(*threads.each(block, tables.slices(*right.shape)), strict=True)
        members.add_products(self.shares, np.sum(slopes, axis=0), left_slopes)
        return list(sums)


@dataclass(frozen=True, eq=False)
class _Tiling:
    """A shard's tiles. The two patterns add the tiles' stacked results into the rows and columns they belong to."""

    pattern: Pattern
    seen: Floats
    tiles: list[_Tile]
    row_places: Integers
    column_places: Integers
    to_rows: Pattern
    to_columns: Pattern
    groups: "_Groups | None"


def _inclusion_probabilities(shares: Floats, expected: float) -> Floats:
    """In proportion to `shares`, capped at one, and summing to about `expected`."""
    scale = expected / shares.sum()
    for _ in range(4):
        scale *= expected / np.minimum(scale * shares, 1).sum()
    return np.asarray(np.minimum(scale * shares, 1))


def _sample_columns(shares: Floats, mean_count: float, copies: Floats, phases: Floats) -> tuple[Integers, Floats]:
    """The columns for a group whose rows have `mean_count` cells, and their weights.

    The sampling is systematic: `phases` is advanced in place, so a column's turns are spread evenly over the groups.
    """
    expected = max(_FEWEST_SAMPLED_COLUMNS, SAMPLED_PER_OBSERVED * mean_count)
    probabilities = _inclusion_probabilities(shares, min(expected, len(shares)))
    phases += probabilities
    columns = np.flatnonzero(phases >= 1)
    phases[columns] -= 1
    return columns, copies[columns] / probabilities[columns]


def _cells_of(pattern: Pattern, rows: Integers) -> tuple[Integers, Integers]:
    """For each cell of these rows: its row's place in `rows`, and its column."""
    counts = pattern.counts[rows]
    row_places = np.repeat(np.arange(len(rows)), counts)
    cells = np.arange(len(row_places)) + (pattern.starts[rows] - starts_of(counts)[:-1])[row_places]
    return row_places, pattern.indices[cells]


def _cut_into_tiles(whole: _Tile, cell_rows: Integers, cell_columns: Integers, width: int) -> list[_Tile]:
    """A group's rows by its columns, in tiles that fit the cache, with holes at its cells (as from `_cells_of`)."""
    place_of_column = np.full(width, -1)
    place_of_column[whole.columns] = np.arange(len(whole.columns))
    places = place_of_column[cell_columns]

    tiles = []
    tile_count = 1 + len(whole.rows) * len(whole.columns) // _TILE_CELLS
    for part in np.array_split(np.arange(len(whole.columns)), tile_count):
        first = part[0] if len(part) else 0
        inside = (places >= first) & (places < first + len(part))
        holes = (cell_rows[inside] * len(part) + places[inside] - first).astype(np.int32)
        tiles.append(_Tile(whole.rows, whole.columns[part], whole.row_weights, whole.column_weights[part], holes))
    return tiles


def _collector(targets: list[Integers], count: int) -> Pattern:
    """The pattern whose product with the tiles' stacked results adds each to its target, of which there are `count`."""
    stacked = np.concatenate(targets).astype(np.int32)
    return Pattern(np.arange(len(stacked) + 1), stacked, count).flipped[0]


def _tiling_of(shard: Shard, tiles: list[_Tile], groups: _Groups | None) -> _Tiling:
    return _Tiling(
        pattern=shard.pattern,
        seen=shard.weights.astype(np.float32),
        tiles=tiles,
        row_places=starts_of(np.array([len(tile.rows) for tile in tiles])),
        column_places=starts_of(np.array([len(tile.columns) for tile in tiles])),
        to_rows=_collector([tile.rows for tile in tiles], len(shard.pattern)),
        to_columns=_collector([tile.columns for tile in tiles], shard.pattern.width),
        groups=groups,
    )


def _tile(shard: Shard, row_copies: Floats, column_copies: Floats, shares: Floats | None, seed: int) -> _Tiling:
    """Columns are sampled in proportion to `shares`. Without them, every column is taken."""
    pattern = shard.pattern
    phases = np.random.default_rng([seed, shard.first]).random(pattern.width)
    # Rows of like activity share a tile, so that the busy ones get the larger samples.
    order = np.argsort(pattern.counts, kind="stable")
    height = max(_TILE_ROWS, _TILE_CELLS // pattern.width) if shares is None else _TILE_ROWS
    group_count = -(-len(order) // height)

    groups = None
    if shares is not None and group_count * pattern.width <= SAMPLED_PER_OBSERVED * len(pattern.indices):
        groups = _Groups.empty(len(order), pattern.width, group_count)

    tiles = []
    for group, rows in enumerate(np.array_split(order, group_count)):
        columns: Integers
        if shares is None:
            columns = np.arange(pattern.width)
            weights = column_copies
        else:
            columns, weights = _sample_columns(shares, pattern.counts[rows].mean(), column_copies, phases)

        cell_rows, cell_columns = _cells_of(pattern, rows)
        if groups is not None:
            unsampled = column_copies.copy()
            unsampled[columns] -= weights
            groups.describe(group, rows, row_copies[rows], unsampled, cell_columns)
        whole = _Tile(rows, columns, row_copies[rows].astype(np.float32), weights.astype(np.float32), _NO_HOLES)
        tiles += _cut_into_tiles(whole, cell_rows, cell_columns, pattern.width)

    tiles.reverse()  # the largest first
    return _tiling_of(shard, tiles, groups)


def _add_unobserved(
    tiling: _Tiling, left: Floats, right: Floats, offset: float, left_slopes: Floats, right_slopes: Floats
) -> list[tuple[float, float]]:
    """Add the tiles' slopes, and return each tile's loss and slope in the offset."""
    row_places, column_places = tiling.row_places, tiling.column_places
    row_parts = np.empty((row_places[-1], left.shape[1]), np.float32)
    column_parts = np.empty((column_places[-1], left.shape[1]), np.float32)

    def on_tile(index: int) -> tuple[float, float]:
        tile = tiling.tiles[index]
        tile_left = left.take(tile.rows, axis=0)
        tile_right = right.take(tile.columns, axis=0)
        margins = tile_left @ tile_right.T
        margins.reshape(-1)[tile.holes] = LEFT_OUT - offset
        sums = softplus_slopes(margins, offset, tile.row_weights, tile.column_weights)  # leaves slopes in `margins`
        np.matmul(margins, tile_right, out=row_parts[row_places[index] : row_places[index + 1]])
        np.matmul(margins.T, tile_left, out=column_parts[column_places[index] : column_places[index + 1]])
        return sums

    sums = threads.each(on_tile, range(len(tiling.tiles)))
    tiling.to_rows.add_products(np.ones(len(row_parts), np.float32), row_parts, left_slopes)
    tiling.to_columns.add_products(np.ones(len(column_parts), np.float32), column_parts, right_slopes)
    return sums


def _add_observed(
    tiling: _Tiling, left: Floats, right: Floats, offset: float, left_slopes: Floats, right_slopes: Floats
) -> list[tuple[float, float]]:
    """As `_add_unobserved`, for the observed cells."""
    pattern = tiling.pattern
    slopes = pattern.cell_products(-left, right)

    def on_cells(cells: slice) -> tuple[float, float]:
        # A weight of −1 turns sigmoid(−m) into the slope of softplus(−m), and the loss's sign with it.
        loss, slope = softplus_slopes(slopes[None, cells], -offset, -_ONE, tiling.seen[cells])
        return -loss, slope

    sums = threads.each(on_cells, tables.slices(len(slopes), 1))
    pattern.add_products(slopes, right, left_slopes)
    pattern.flipped[0].add_products(pattern.by_column(slopes), left, right_slopes)
    return sums


def _evaluate(
    tiling: _Tiling, left: Floats, right: Floats, offset: float, left_slopes: Floats, right_slopes: Floats
) -> Floats:
    sums = _add_unobserved(tiling, left, right, offset, left_slopes, right_slopes)
    if tiling.groups is not None:
        sums += tiling.groups.add_slopes(left, right, offset, left_slopes, right_slopes)
    sums += _add_observed(tiling, left, right, offset, left_slopes, right_slopes)
    return np.asarray(np.sum(sums, axis=0))


def _count_observed(shard: Shard, rows: Floats, columns: Floats) -> None:
    rows[:] = shard.pattern.row_sums(shard.weights)
    columns += shard.pattern.column_sums(shard.weights)


class Likelihood:
    """Minus the log-likelihood of the mask under θ = sigmoid(offset + left · rightᵀ), and its slopes."""

    def __init__(self, layout: Layout, seed: int) -> None:
        self.layout = layout
        self.copies = layout.rows.copies, layout.columns.copies
        height, width = layout.mask.shape
        self.counts = np.zeros(height), np.zeros(width)
        layout.mask.run(_count_observed, Updated(self.counts[0]), Total(self.counts[1]))
        self.sampled = height * width > max(EXACT_CELLS, 2 * SAMPLED_PER_OBSERVED * layout.mask.size)
        # A floor under the rare columns' shares keeps their weights, and so the noise, bounded.
        shares = self.counts[1] + 0.3 * self.counts[1].mean() if self.sampled else None
        self.tilings = layout.mask.derive(_tile, Rows(self.copies[0]), self.copies[1], shares, seed)

    def __call__(self, offset: float, left: Floats, right: Floats) -> tuple[float, float, Floats, Floats]:
        """The loss, and its slopes in the offset, in `left` and in `right`."""
        left_slopes = tables.zeros_like(left)
        right_slopes = tables.zeros_like(right)
        sums = self.tilings.run(_evaluate, Rows(left), right, offset, Updated(left_slopes), Total(right_slopes))
        loss, offset_slope = np.sum(sums, axis=0)
        return float(loss), float(offset_slope), left_slopes, right_slopes

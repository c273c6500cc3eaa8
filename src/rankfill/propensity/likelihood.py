"""The logistic likelihood of a mask, tile by tile, at a cost that follows the observed cells.

Observed cells are always summed exactly. Unobserved ones are summed over dense tiles of rows by columns: all of
them in a small matrix, and in a large one a fixed sample of columns for each group of rows, each weighted by the
inverse of its chance of being drawn.

The rows of a group share their sample's error, and a low-rank fit would learn that pattern in place of the mask's.
So each group's mean row is also summed over every column, less its own sampled sum: a term of mean zero that cancels
the shared error.
"""

from dataclasses import dataclass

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


def _probabilities(shares: Floats, expected: float) -> Floats:
    """Chances in proportion to `shares`, capped at one, that sum to about `expected`."""
    scale = expected / shares.sum()
    for _ in range(4):
        scale *= expected / np.minimum(scale * shares, 1).sum()
    return np.asarray(np.minimum(scale * shares, 1))


def _collector(targets: list[Integers], count: int) -> Pattern:
    stacked = np.concatenate(targets).astype(np.int32)
    return Pattern(np.arange(len(stacked) + 1), stacked, count).flipped[0]


def _tile(shard: Shard, row_copies: Floats, column_copies: Floats, shares: Floats | None, seed: int) -> _Tiling:
    pattern, random = shard.pattern, np.random.default_rng([seed, shard.first])
    # Rows of like activity share a tile, so that the busy ones get the larger samples.
    order = np.argsort(pattern.counts, kind="stable")
    height = max(_TILE_ROWS, _TILE_CELLS // pattern.width) if shares is None else _TILE_ROWS
    phases = random.random(pattern.width)
    tiles, count, groups = [], -(-len(order) // height), None
    if shares is not None and count * pattern.width <= SAMPLED_PER_OBSERVED * len(pattern.indices):
        groups = _Groups(
            np.empty(len(order), np.int32), np.empty(len(order), "f4"), np.empty((pattern.width, count), "f4")
        )
    for group, rows in enumerate(np.array_split(order, count)):
        counts = pattern.counts[rows]
        if shares is None:
            columns, weights = np.arange(pattern.width), column_copies
        else:
            expected = max(_FEWEST_SAMPLED_COLUMNS, SAMPLED_PER_OBSERVED * counts.mean())
            probabilities = _probabilities(shares, min(expected, pattern.width))
            # Systematic sampling: a column's turns are spread evenly over the groups of rows.
            phases += probabilities
            columns = np.flatnonzero(phases >= 1)
            phases[columns] -= 1
            weights = column_copies[columns] / probabilities[columns]
        lines = np.repeat(np.arange(len(rows)), counts)
        cells = np.arange(len(lines)) + (pattern.starts[rows] - starts_of(counts)[:-1])[lines]
        if groups is not None:
            groups.of_row[rows], groups.shares[rows] = group, row_copies[rows] / row_copies[rows].sum()
            unsampled = column_copies.copy()
            unsampled[columns] -= weights
            missing = row_copies[rows].sum() - np.bincount(pattern.indices[cells], None, pattern.width)
            groups.weights[:, group] = unsampled * missing
        places = np.full(pattern.width, -1)
        places[columns] = np.arange(len(columns))
        places = places[pattern.indices[cells]]
        for part in np.array_split(np.arange(len(columns)), 1 + len(rows) * len(columns) // _TILE_CELLS):
            first = part[0] if len(part) else 0
            inside = (places >= first) & (places < first + len(part))
            holes = (lines[inside] * len(part) + places[inside] - first).astype(np.int32)
            tiles.append(_Tile(rows, columns[part], row_copies[rows].astype("f4"), weights[part].astype("f4"), holes))
    tiles.reverse()  # the largest first
    rows_of, columns_of = [tile.rows for tile in tiles], [tile.columns for tile in tiles]
    return _Tiling(
        pattern,
        shard.weights.astype(np.float32),
        tiles,
        starts_of(np.array([len(each) for each in rows_of])),
        starts_of(np.array([len(each) for each in columns_of])),
        _collector(rows_of, len(pattern)),
        _collector(columns_of, pattern.width),
        groups,
    )


def _evaluate(
    tiling: _Tiling, left: Floats, right: Floats, offset: float, left_slopes: Floats, right_slopes: Floats
) -> Floats:
    pattern, rows_at, columns_at = tiling.pattern, tiling.row_places, tiling.column_places
    row_parts = np.empty((rows_at[-1], left.shape[1]), np.float32)
    column_parts = np.empty((columns_at[-1], left.shape[1]), np.float32)

    def unobserved(index: int) -> tuple[float, float]:
        tile = tiling.tiles[index]
        ours, theirs = left.take(tile.rows, axis=0), right.take(tile.columns, axis=0)
        margins = ours @ theirs.T
        margins.reshape(-1)[tile.holes] = LEFT_OUT - offset
        sums = softplus_slopes(margins, offset, tile.row_weights, tile.column_weights)
        np.matmul(margins, theirs, out=row_parts[rows_at[index] : rows_at[index + 1]])
        np.matmul(margins.T, ours, out=column_parts[columns_at[index] : columns_at[index + 1]])
        return sums

    sums = threads.each(unobserved, range(len(tiling.tiles)))
    tiling.to_rows.add_products(np.ones(len(row_parts), np.float32), row_parts, left_slopes)
    tiling.to_columns.add_products(np.ones(len(column_parts), np.float32), column_parts, right_slopes)
    if tiling.groups is not None:
        sums += tiling.groups.add_slopes(left, right, offset, left_slopes, right_slopes)

    slopes = pattern.cell_products(-left, right)

    def observed(cells: slice) -> tuple[float, float]:
        # A weight of −1 turns sigmoid(−m) into the slope of softplus(−m), and the loss's sign with it.
        loss, slope = softplus_slopes(slopes[None, cells], -offset, -_ONE, tiling.seen[cells])
        return -loss, slope

    sums += threads.each(observed, tables.slices(len(slopes), 1))
    pattern.add_products(slopes, right, left_slopes)
    pattern.flipped[0].add_products(pattern.by_column(slopes), left, right_slopes)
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
        slopes = tables.zeros_like(left), tables.zeros_like(right)
        sums = self.tilings.run(_evaluate, Rows(left), right, offset, Updated(slopes[0]), Total(slopes[1]))
        loss, offset_slope = np.sum(sums, axis=0)
        return float(loss), float(offset_slope), *slopes

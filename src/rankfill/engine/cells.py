"""A matrix's cells as shards of rows, and the one way to compute on them.

A method calls `cells.run(function, ...)`, and `function(shard, ...)` runs on every shard. Marks on the arguments
say what each shard needs and gives back, so the same call works on threads here and on a cluster's workers.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any, Generic, TypeVar

import numpy as np

from rankfill.common.arrays import Array, Floats, Integers
from rankfill.engine import threads
from rankfill.engine.shard import Pattern, Shard, shard_of, starts_of

Part = TypeVar("Part")
Other = TypeVar("Other")

# A shard's own tables should fit the processor's last cache, and its cells outweigh one visit to every column.
SHARD_ROWS = 4096
_CELLS_PER_COLUMN = 20
_SHARD_CELLS = 1 << 22


@dataclass(frozen=True)
class Rows:
    """An array whose first axis runs over the matrix's rows. A shard reads the slice for its own rows."""

    array: Any


class Updated(Rows):
    """Like Rows, but the shard also writes to its slice."""


@dataclass(frozen=True)
class Total:
    """An array that every shard adds to, and does not read."""

    array: Array


def shard_edges(counts: Integers, width: int) -> list[int]:
    """Where to cut rows into shards. It depends on the counts alone, so a cluster cuts the same shards."""
    starts = starts_of(counts)
    cell_count = int(starts[-1])
    for_cache = -(-len(counts) // SHARD_ROWS)
    most_worthwhile = cell_count // (_CELLS_PER_COLUMN * width)
    for_size = -(-cell_count // _SHARD_CELLS)
    shard_count = max(1, min(for_cache, most_worthwhile), for_size)

    inner_edges = np.searchsorted(starts, np.linspace(0, starts[-1], shard_count + 1)[1:-1])
    return sorted({0, *inner_edges.tolist(), len(counts)})


def _unmarked(argument: Any, first: int, last: int) -> Any:
    if isinstance(argument, Rows):
        return argument.array[first:last]
    if isinstance(argument, Total):
        return argument.array
    return argument


def arguments_for(arguments: Iterable[Any], first: int, last: int) -> list[Any]:
    """The arguments as the shard of rows from `first` to `last` receives them."""
    return [_unmarked(argument, first, last) for argument in arguments]


class Sharded(ABC, Generic[Part]):
    """One object for each range of rows between `edges`."""

    shape: tuple[int, int]
    edges: list[int]

    @abstractmethod
    def run(self, function: Callable[..., Other], *arguments: Any) -> list[Other]:
        """Call `function(part, *arguments)` on every part, and return the results, which should be small."""

    @abstractmethod
    def derive(self, function: Callable[..., Other], *arguments: Any) -> "Sharded[Other]":
        """Like `run`, but the results stay where the parts are. Nothing may be Updated or a Total."""

    @abstractmethod
    def regroup(self: "Sharded[Shard]", edges: list[int]) -> "Sharded[Shard]":
        """The transposed matrix, cut at `edges`."""

    def hold(self, array: Array) -> Any:
        """Keep an array over the matrix's rows beside the parts, to be marked or passed whole to later calls."""
        return array

    def release(self, held: Any, array: Array) -> None:
        """Bring what was held, as it has been Updated, back into its array."""
        assert held is array

    @cached_property
    def counts(self: "Sharded[Shard]") -> tuple[Integers, Integers]:
        """The cells in each row and in each column."""
        rows = np.zeros(self.shape[0], np.int64)
        columns = np.zeros(self.shape[1], np.int64)
        self.run(_count, Updated(rows), Total(columns))
        return rows, columns

    @cached_property
    def transposed(self: "Sharded[Shard]") -> "Sharded[Shard]":
        return self.regroup(shard_edges(self.counts[1], self.shape[0]))

    def turned(self: "Sharded[Shard]") -> "Sharded[Shard]":
        """The transposed matrix, which knows this one as its own transpose."""
        turned = copy.copy(self.transposed)  # a copy, so that the two do not keep each other alive
        turned.transposed = self
        turned.counts = self.counts[::-1]
        return turned

    @property
    def size(self: "Sharded[Shard]") -> int:
        return int(self.counts[0].sum())


Cells = Sharded[Shard]


def _count(shard: Shard, rows: Integers, columns: Integers) -> None:
    rows[:] = shard.pattern.counts
    columns += np.bincount(shard.pattern.indices, minlength=len(columns))


def column_pieces(shard: Shard, edges: list[int]) -> list[tuple[int, Shard]]:
    """A shard's transpose, cut at `edges`; each piece goes with the shard's first row."""
    flipped = shard.rows_between(0, len(shard.pattern)).flipped  # of a view, so that the shard does not keep it
    return [(shard.first, flipped.rows_between(first, last)) for first, last in pairwise(edges)]


def join_pieces(pieces: Sequence[tuple[int, Shard]], width: int) -> Shard:
    """One shard of the transposed matrix, from every shard's piece of it."""
    _, any_piece = pieces[0]  # they all cover the same rows
    first = any_piece.first
    return shard_of(
        np.concatenate([piece.pattern.rows() + first for _, piece in pieces]),
        np.concatenate([piece.pattern.indices + offset for offset, piece in pieces]),
        np.concatenate([piece.values for _, piece in pieces]),
        np.concatenate([piece.weights for _, piece in pieces]),
        range(first, first + len(any_piece.pattern)),
        width,
    )


class Local(Sharded[Part]):
    """Parts in this process. They run in order, each on every thread, so totals add up the same way each time."""

    def __init__(self, shape: tuple[int, int], edges: list[int], parts: list[Part]) -> None:
        self.shape = shape
        self.edges = edges
        self.parts = parts

    def _calls(self, arguments: Sequence[Any]) -> list[list[Any]]:
        spans = pairwise(self.edges)
        return [[part, *arguments_for(arguments, *span)] for part, span in zip(self.parts, spans, strict=True)]

    def run(self, function: Callable[..., Other], *arguments: Any) -> list[Other]:
        return [function(*call) for call in self._calls(arguments)]

    def derive(self, function: Callable[..., Other], *arguments: Any) -> "Local[Other]":
        return Local(self.shape, self.edges, threads.each(lambda call: function(*call), self._calls(arguments)))

    def regroup(self: "Local[Shard]", edges: list[int]) -> "Local[Shard]":
        pieces = list(zip(*self.derive(column_pieces, edges).parts, strict=True))
        return Local(self.shape[::-1], edges, threads.each(lambda group: join_pieces(group, self.shape[0]), pieces))


def local_cells(
    rows: Integers, columns: Integers, values: Floats, shape: tuple[int, int], weights: Floats | None = None
) -> Local[Shard]:
    """Cells from positions sorted by row, then column."""
    starts = np.searchsorted(rows, np.arange(shape[0] + 1, dtype=rows.dtype))
    pattern = Pattern(starts, np.require(columns, np.int32, ["C", "W"]), shape[1])
    whole = Shard(0, pattern, values, np.broadcast_to(1.0, len(values)) if weights is None else weights)
    edges = shard_edges(pattern.counts, shape[1])
    return Local(shape, edges, [whole.rows_between(first, last) for first, last in pairwise(edges)])


def gathered(cells: Cells) -> tuple[Integers, Integers, Floats]:
    """The rows, columns and values of all the cells, in this process."""
    shards = cells.run(lambda shard: shard)
    rows = np.concatenate([shard.first + shard.pattern.rows() for shard in shards])
    columns = np.concatenate([shard.pattern.indices for shard in shards])
    values = np.concatenate([shard.values for shard in shards])
    return rows, columns, values


def as_dense(cells: Cells) -> Floats:
    """With NaN where there is no cell. Only for a table that is mostly observed, or small."""
    dense = np.full(cells.shape, np.nan)
    for shard in cells.run(lambda shard: shard):
        dense[shard.first + shard.pattern.rows(), shard.pattern.indices] = shard.values
    return dense


def _ends(shard: Shard) -> tuple[float, float]:
    return shard.values.min(initial=np.inf), shard.values.max(initial=-np.inf)


def value_range(cells: Cells) -> tuple[float, float]:
    lows, highs = zip(*cells.run(_ends), strict=True)
    return float(min(lows)), float(max(highs))

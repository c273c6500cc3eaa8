"""The cells of a range of rows, and what can be computed from them alone."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.engine import tables, threads
from rankfill.engine.kernels.products import STRIP, add_products, cell_products, copy_strip, sort_by_column

# A task handles about this many numbers: enough to hide its dispatch, few enough to share out evenly.
_TASK_NUMBERS = 1 << 22
_ROW_COST = 16  # in cells
_REORDERED_CELLS = 1 << 17  # by one task


def starts_of(counts: Integers) -> Integers:
    return np.concatenate([[0], np.cumsum(counts, dtype=np.int64)])


@dataclass(frozen=True, eq=False)
class Pattern:
    """Where cells lie, in compressed sparse rows: row i has the columns indices[starts[i] : starts[i + 1]]."""

    starts: Integers
    indices: Integers
    width: int

    def __len__(self) -> int:
        return len(self.starts) - 1

    @cached_property
    def counts(self) -> Integers:
        return np.diff(self.starts)

    def rows(self) -> Integers:
        return np.repeat(np.arange(len(self), dtype=np.int32), self.counts)

    @cached_property
    def flipped(self) -> tuple["Pattern", Integers]:
        """The same cells by column, and the place of each in row order."""
        starts = starts_of(np.bincount(self.indices, minlength=self.width))
        rows = np.empty_like(self.indices)
        order = np.empty_like(self.indices)
        sort_by_column(self.starts, self.indices, starts.copy(), rows, order)
        return Pattern(starts, rows, len(self)), order

    def blocks(self, numbers_per_cell: int) -> list[slice]:
        """Ranges of rows of about equal work."""
        numbers = (len(self.indices) + _ROW_COST * len(self)) * numbers_per_cell
        count = min(64, 1 + numbers // _TASK_NUMBERS)
        if count == 1:
            return [slice(0, len(self))]

        work = self.starts + _ROW_COST * np.arange(len(self.starts))
        edges = np.unique(np.searchsorted(work, np.linspace(0, work[-1], count + 1)))
        return [slice(first, last) for first, last in pairwise(edges.tolist())]

    def starts_in(self, rows: slice) -> Integers:
        return self.starts[rows.start : rows.stop + 1]

    def add_products(self, coefficients: Floats, table: Floats, out: Floats) -> None:
        """out += S · table, where S holds the coefficients at these cells."""
        threads.each(
            lambda rows: add_products(self.starts_in(rows), self.indices, coefficients, table, out[rows], 0),
            self.blocks(table.shape[1] + 32),
        )

    def add_scaled_products(self, scales: Floats, jobs: list[tuple[Floats, Floats, Floats]]) -> None:
        """out += S · diag(scales) · table for each (coefficients, table, out), where the tables are wide.

        Each task copies out one strip of a table, which then stays in that core's cache for all the rows.
        """
        if len(self.indices) < self.width:  # too few cells to pay for the copies
            for coefficients, table, out in jobs:
                add_products(self.starts, self.indices, coefficients * scales[self.indices], table, out, 0)
            return

        def strip(task: tuple[Floats, Floats, Floats, int]) -> None:
            coefficients, table, out, skip = task
            part = tables.empty(len(table), min(STRIP, table.shape[1] - skip), table.dtype)
            copy_strip(table, skip, scales, part)
            add_products(self.starts, self.indices, coefficients, part, out, skip)

        tasks = [(*job, skip) for job in jobs for skip in range(0, job[1].shape[1], STRIP)]
        # Neighbouring strips of `out` are cached and prefetched together, so keep them apart in time.
        tasks = tasks[::2] + tasks[1::2]
        threads.each(strip, tasks, len(self.indices) * len(tasks) * STRIP > _TASK_NUMBERS)

    def cell_products(self, left: Floats, right: Floats) -> Floats:
        """left · rightᵀ at these cells."""
        out = np.empty(len(self.indices), left.dtype)
        threads.each(
            lambda rows: cell_products(self.starts_in(rows), self.indices, left[rows], right, out),
            self.blocks(left.shape[1] + 32),
        )
        return out

    def by_column(self, per_cell: Floats) -> Floats:
        """Numbers given in row order, in the order of `flipped`."""
        _, order = self.flipped
        out = np.empty_like(per_cell)
        parts = [slice(first, first + _REORDERED_CELLS) for first in range(0, len(order), _REORDERED_CELLS)]
        threads.each(lambda part: np.take(per_cell, order[part], out=out[part], mode="clip"), parts)
        return out

    def row_sums(self, per_cell: Floats) -> Floats:
        sums = np.zeros(len(self))
        occupied = self.counts > 0
        if len(per_cell):
            sums[occupied] = np.add.reduceat(per_cell, self.starts[:-1][occupied], dtype=np.float64)
        return sums

    def column_sums(self, per_cell: Floats) -> Floats:
        return np.bincount(self.indices, per_cell, self.width).astype(np.float64, copy=False)

    def spread(self, per_row: Floats) -> Floats:
        """Each row's number, at every one of its cells."""
        return np.repeat(per_row, self.counts)


@dataclass(frozen=True, eq=False)
class Shard:
    """A pattern with a value and a weight in each cell. `first` is the number of its first row in the matrix."""

    first: int
    pattern: Pattern
    values: Floats
    weights: Floats

    def with_numbers(self, values: Floats, weights: Floats | None = None) -> Self:
        """The same cells with other values. The weights take the values' precision."""
        return replace(self, values=values, weights=(self.weights if weights is None else weights).astype(values.dtype))

    def select(self, keep: Booleans) -> "Shard":
        starts = starts_of(keep.view(np.int8))[self.pattern.starts]
        pattern = Pattern(starts, self.pattern.indices[keep], self.pattern.width)
        return Shard(self.first, pattern, self.values[keep], self.weights[keep])

    @cached_property
    def flipped(self) -> "Shard":
        pattern = self.pattern
        return Shard(0, pattern.flipped[0], pattern.by_column(self.values), pattern.by_column(self.weights))

    @cached_property
    def weighted_values(self) -> Floats:
        return self.values if (self.weights == 1).all() else self.values * self.weights

    @cached_property
    def weighted_squares(self) -> Floats:
        return self.values * self.weighted_values

    def rows_between(self, first: int, last: int) -> "Shard":
        starts = self.pattern.starts[first : last + 1]
        cells = slice(starts[0], starts[-1])
        pattern = Pattern(starts - starts[0], self.pattern.indices[cells], self.pattern.width)
        return Shard(self.first + first, pattern, self.values[cells], self.weights[cells])


def shard_of(rows: Integers, columns: Integers, values: Floats, weights: Floats, span: range, width: int) -> Shard:
    """The shard of rows `span`, from its cells in any order that keeps each row's columns ascending."""
    # Flipping a one-row pattern whose columns are the rows is a stable counting sort by row.
    scattered = Pattern(np.array([0, len(rows)]), (rows - span.start).astype(np.int32), len(span))
    grouped, order = scattered.flipped
    pattern = Pattern(grouped.starts, columns[order].astype(np.int32, copy=False), width)
    return Shard(span.start, pattern, values[order], weights[order])

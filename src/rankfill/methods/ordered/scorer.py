"""What the ordered methods share: a table of answers, draws and folding, all from a model of trajectories."""

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.special import erfcx

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.settings import require
from rankfill.data.schema import Order
from rankfill.engine.cells import Cells, as_dense
from rankfill.engine.layout import Layout
from rankfill.errors import InputError
from rankfill.methods.ordered import grid
from rankfill.methods.tabulated import TabulatedScorer

_FLOOR_REACH = 0.5  # in standard deviations: at a full one, fills well clear of the floor come out too high


def _truncate_at_floors(moments: Floats, floors: Floats) -> None:
    """Raise the scores of (3, rows, columns) to the means of normals truncated at their columns' floors, in place."""
    for column in np.flatnonzero(np.isfinite(floors)):
        scores, uncertainty, noise = moments[:, :, column]
        scales = _FLOOR_REACH * np.sqrt(uncertainty + noise) + 1e-12
        heights = np.minimum((scores - floors[column]) / scales, 8)
        moments[0, :, column] += scales * np.sqrt(2 / np.pi) / erfcx(-heights / np.sqrt(2))


@dataclass(frozen=True, eq=False, kw_only=True)
class OrderedScorer(TabulatedScorer):
    """`order` is that of the rows or columns in `table`, and `width` counts the columns that were fitted."""

    order: Order
    width: int

    folding_sides = (0,)

    @abstractmethod
    def moments(self, stack: Floats) -> Floats:
        """(3, panels, trajectories, periods): the scores, their uncertainty and their noise."""

    @abstractmethod
    def drawn(self, stack: Floats, random: np.random.Generator) -> Iterator[Floats]:
        """Random stacks, without end."""

    @property
    def couples_rows(self) -> bool:
        return self.order.axis == "rows"

    def continues(self, columns: Integers) -> Booleans:
        return (columns < self.width) & (self.order.axis == "columns")

    def stack_of(self, dense: Floats) -> tuple[Floats, tuple[int, ...]]:
        """The scores as a stack, and the shape of the part of the table that it holds."""
        dense = grid.cropped(self.order, dense, self.width)
        scores = self.transform.scores(dense, slice(dense.shape[1]))
        return grid.stacked(self.order, scores), dense.shape

    def tabulated(self, dense: Floats, height: int) -> Self:
        """With its answers for these cells. Rows past them get each column's mean and variance over the others."""
        stack, shape = self.stack_of(dense)
        row_count, column_count = shape
        moments = grid.unstacked(self.order, self.moments(stack), shape)

        # Where no value is at the floor, a missing one is known to lie above it.
        floors = self.transform.ends(np.arange(column_count))[0]
        if np.isfinite(floors).any() and not np.any(grid.unstacked(self.order, stack, shape) <= floors):
            _truncate_at_floors(moments, floors)

        table = np.zeros((3, height, len(self.transform.scales)), np.float32)
        table[2] = 1
        table[:, :row_count, :column_count] = moments
        table[:, row_count:, :column_count] = moments.mean(axis=1, keepdims=True)
        table[1, row_count:, :column_count] += moments[0].var(axis=0)
        return replace(self, table=table)

    def fold(self, layout: Layout, features: Floats, side: int) -> Self:
        scorer = self
        if self.couples_rows:
            order = None if layout.data is None else layout.data.schema.order
            if order is None or order.axis != "rows" or (order.groups is None) != (self.order.groups is None):
                raise InputError(
                    f"This fit's {self.order}, so new rows need their times too. Give them in the form of the fitted "
                    "table, or fit with order=False."
                )
            scorer = replace(self, order=order)
        return scorer.tabulated(layout.dense, layout.cells.shape[0] + 1)

    def draws(
        self, cells: Cells, rows: Integers, columns: Integers, count: int, random: np.random.Generator
    ) -> Iterator[Floats]:
        stack, shape = self.stack_of(as_dense(cells))
        for _, draw in zip(range(count), self.drawn(stack, random), strict=False):
            # The model's draw replaces these independent ones wherever a cell has a time.
            means, uncertainty, noise = self.table
            scores = means + np.sqrt(uncertainty + noise) * random.standard_normal(means.shape)
            scores[: shape[0], : shape[1]] = grid.unstacked(self.order, draw, shape)
            yield self.transform.unclipped(scores[rows][:, columns], columns)

    def verify(self, height: int, width: int, features: tuple[int, int]) -> None:
        super().verify(height, width, features)
        require(0 < self.width <= width and self.order.times.ndim == 1)
        if self.couples_rows:
            require(0 < len(self.order.times) <= height)
        else:
            require(self.width % len(self.order.times) == 0)

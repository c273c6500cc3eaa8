"""A scorer that keeps its answer for every cell, for methods whose predictions rest on a row's own cells."""

from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.settings import require
from rankfill.engine import tables
from rankfill.engine.cells import Cells
from rankfill.methods.scorer import Scorer

BLOCK_ROWS = 8_192
_BOOTSTRAP_ROWS = 20_000


def row_blocks(height: int) -> list[slice]:
    """Ranges of rows to tabulate, enough to share among threads."""
    return tables.slices(height, 1 << 30, min(BLOCK_ROWS, max(256, height // 8)))


def bootstrap_sample(dense: Floats, random: np.random.Generator) -> Floats:
    """The rows that have a cell, or some of them, to refit a model on for one draw."""
    occupied = np.flatnonzero(~np.isnan(dense).all(axis=1))
    return np.asarray(dense[random.permutation(occupied)[:_BOOTSTRAP_ROWS]])


@dataclass(frozen=True, eq=False, kw_only=True)
class TabulatedScorer(Scorer):
    """`table` is (3, row slots, column slots): the scores, their uncertainty and their noise.

    At an observed cell it holds a prediction from the other cells, and never the value.
    """

    table: Floats

    def scores(self, rows: Integers, columns: Integers) -> Floats:
        return np.asarray(self.table[0][rows, columns], np.float64)

    def variances(self, rows: Integers, columns: Integers) -> tuple[Floats, Floats]:
        return self.table[1][rows, columns].astype(np.float64), self.table[2][rows, columns].astype(np.float64)

    def verify(self, height: int, width: int, features: tuple[int, int]) -> None:
        super().verify(height, width, features)
        require(self.table.shape == (3, height, width) and self.table[1:].min() >= 0)


class RedrawingScorer(TabulatedScorer):
    """A scorer with `redraws` of its own. A draw is then a redraw of every slot, from an empty draft."""

    @abstractmethod
    def redraws(
        self, cells: Cells, rows: Integers, drafts: Iterable[Floats], slots: Booleans, random: np.random.Generator
    ) -> Iterator[Floats]:
        """For each draft of the `rows`, their values with the gaps of the column `slots` drawn afresh."""

    def draws(
        self, cells: Cells, rows: Integers, columns: Integers, count: int, random: np.random.Generator
    ) -> Iterator[Floats]:
        drafts = (np.full((len(rows), self.table.shape[2]), np.nan) for _ in range(count))
        for values in self.redraws(cells, rows, drafts, np.ones(self.table.shape[2], bool), random):
            yield values[:, columns]

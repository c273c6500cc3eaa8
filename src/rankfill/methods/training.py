"""A table as the models of whole rows see it: which slots hold which variables, some rows, and their Gaussian."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.common.settings import require
from rankfill.engine.repeats import originals
from rankfill.methods.base import Problem
from rankfill.methods.gaussian import MOST_COLUMNS, Gaussian, fit_gaussian
from rankfill.transforms.transform import Transform

_MOST_ROWS = 12_000  # more cost time, and gain little
_MOST_WORK = 1e9  # for one step of EM, in which a row costs the cube of its gaps
_MOST_INDICATORS = 16  # of one category in the Gaussian. Its rarer levels inform through their own effects


@dataclass(frozen=True, eq=False)
class Nominal:
    """A category's `slots`: an indicator for each level but the last or, if `is_coded`, one for the level's number."""

    slots: Integers
    level_count: int

    @property
    def is_coded(self) -> bool:
        return self.level_count > len(self.slots) + 1

    def levels(self, dense: Floats) -> Integers:
        """Each row's level, or −1 at a gap."""
        cells = dense[:, self.slots]
        indicated = np.where(cells.any(axis=1), cells.argmax(axis=1), len(self.slots))
        levels = cells[:, 0] if self.is_coded else indicated
        return np.where(np.isnan(cells[:, 0]), -1, levels).astype(int)

    def encode(self, levels: Integers) -> Floats:
        return np.asarray(levels[:, None] if self.is_coded else levels[:, None] == np.arange(len(self.slots)), float)

    def verify(self, width: int) -> None:
        require(self.slots.ndim == 1 and self.slots.min() >= 0 and self.slots.max() < width)
        require(self.level_count == len(self.slots) + 1 or (len(self.slots) == 1 and self.level_count > 2))


@dataclass(frozen=True, eq=False)
class Training:
    """The slots of distinct `rows` in random order, and their cells. `numbers` has each other variable's slots."""

    rows: Integers
    dense: Floats
    transform: Transform
    numbers: list[Integers]
    categories: list[Nominal]

    @classmethod
    def of(cls, problem: Problem, transform: Transform | None = None) -> Self:
        """On the problem's own scale, or another. Methods that fit the same cells share one."""
        transform = transform or problem.transform
        key = cls, transform.powers.tobytes(), transform.shifts.tobytes()
        if key not in problem.shared:
            problem.shared[key] = cls._of(problem, transform.standardised(problem.layout.cells, True))
        training: Self = problem.shared[key]
        return training

    @classmethod
    def _of(cls, problem: Problem, transform: Transform) -> Self:
        layout, encoding = problem.layout, problem.encoding
        row_counts = layout.cells.counts[0]
        is_distinct = originals(layout.cells, transform.levels()) == np.arange(layout.cells.shape[0])
        random = np.random.default_rng(problem.seed)
        rows = random.permutation(np.flatnonzero(is_distinct & (row_counts > 0)))[:_MOST_ROWS]
        dense = layout.dense[rows]

        has_values = ~np.isnan(dense).all(axis=0)
        numbers, categories = [], []
        for column, places in encoding.places.items():
            slots, kind = layout.columns.slots[places], encoding.kind(column)
            if has_values[slots[0]] and kind.is_nominal:
                categories.append(Nominal(slots, max(len(kind.levels), 2)))
            elif has_values[slots[0]]:
                numbers.append(slots)
            has_values[slots] = False
        return cls(rows, dense, transform, [*np.flatnonzero(has_values)[:, None], *numbers], categories)

    @cached_property
    def number_slots(self) -> Integers:
        return np.sort(np.concatenate([np.zeros(0, int), *self.numbers]))

    @cached_property
    def gaussian_slots(self) -> Integers:
        """The numbers, and the indicators of the commonest levels, as far as one Gaussian can hold them."""
        indicated = [category.slots for category in self.categories if not category.is_coded]
        counts = np.nansum(self.dense, axis=0)
        common = [slots[np.argsort(-counts[slots], kind="stable")[:_MOST_INDICATORS]] for slots in indicated]
        indicators = np.concatenate([np.zeros(0, int), *common])
        by_count = indicators[np.argsort(-counts[indicators], kind="stable")]
        return np.sort(np.concatenate([self.number_slots, by_count])[:MOST_COLUMNS])

    @cached_property
    def scores(self) -> Floats:
        return self.transform.scores(self.dense[:, self.gaussian_slots], self.gaussian_slots)

    @cached_property
    def gaussian(self) -> Gaussian:
        return fit_gaussian(self.scores)

    @cached_property
    def drawn(self) -> Floats:
        """`dense` with one of the Gaussian's draws in the gaps of its slots."""
        slots = self.gaussian_slots
        scores = self.gaussian.draw(self.scores, np.random.default_rng(0))
        # The inverse of a power transform can overshoot by far.
        ceilings = np.where(self.transform.powers == 1, np.inf, self.transform.bounds.high)[slots]
        values = np.minimum(self.transform.unclipped(scores, slots), ceilings)
        drawn = self.dense.copy()
        drawn[:, slots] = np.where(np.isnan(self.scores), values, self.dense[:, slots])
        return drawn


def fits_one_gaussian(problem: Problem) -> bool:
    """Whether the table has few enough variables and gaps for a full covariance, and enough rows to learn it."""
    row_counts, column_counts = problem.layout.cells.counts
    rows, columns = int(np.count_nonzero(row_counts)), int(np.count_nonzero(column_counts))
    variables = columns - sum(len(slots) - 1 for slots in problem.nominal_slots)
    gap_counts = variables * (1 - row_counts[row_counts > 0] / max(columns, 1))
    work = np.sum(gap_counts**3) * min(_MOST_ROWS / max(rows, 1), 1)
    return bool(variables <= min(MOST_COLUMNS, 2 * rows) and work <= _MOST_WORK)

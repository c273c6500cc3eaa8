"""Several mixtures of one shape, each fitted to most of the rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from rankfill.common.arrays import Array, Booleans, Floats, Integers
from rankfill.common.settings import require
from rankfill.engine.kernels import mixture
from rankfill.engine.kernels.vectors import LANES
from rankfill.methods.mixture.em import Coded, Shape, aligned, by_lane
from rankfill.transforms.transform import Transform

_FARTHEST = 1e4  # in deviations, so that squares stay within single precision
_NO_SHARES = np.zeros((0, 0), np.float32)
_USUAL, _WILD = 4.0, 7.0  # in a column's deviations: of a score, and of its uncertainty


def shrink_extrapolations(scores: Floats, variances: Floats) -> Floats:
    """A component's slopes are local. In a row far from all of them they give absurd fills, wildly uncertain, and those
    are drawn back to the usual range."""
    usual = np.clip(scores, -_USUAL, _USUAL)
    return np.asarray(usual + (scores - usual) / (1 + (variances / _WILD**2) ** 2))


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The columns at `numbers` are jointly Gaussian within a component, in the scores of `transform`. Each of the
    `categories`, given by its lines, is independent of the rest there. `batches` hold the members."""

    shape: Shape
    transform: Transform
    numbers: Integers
    categories: tuple[Integers, ...]
    batches: Floats

    @cached_property
    def sizes(self) -> Integers:
        return np.array([len(lines) + 1 for lines in self.categories], int)

    @cached_property
    def lines(self) -> Integers:
        """Those that it predicts."""
        return np.concatenate([self.numbers, *self.categories])

    @property
    def members(self) -> int:
        return len(self.batches) * self.shape.members

    def coded(self, dense: Floats) -> Coded:
        """From values by line."""
        scores = np.clip(self.transform.scores(dense[:, self.numbers], self.numbers), -_FARTHEST, _FARTHEST)
        codes = np.empty((len(dense), len(self.categories)), np.int32)
        for at, (lines, first) in enumerate(zip(self.categories, np.cumsum(self.sizes) - self.sizes, strict=True)):
            marks = dense[:, lines]
            level = np.where(marks.any(axis=1), marks.argmax(axis=1), len(lines))
            codes[:, at] = np.where(np.isnan(marks[:, 0]), -1, first + level)
        return Coded(np.ascontiguousarray(scores, np.float32), codes, self.sizes)

    def add_moments(
        self, rows: Coded, batch: Floats, bags: Array, everywhere: bool, out: Floats, shares: Floats
    ) -> None:
        width, shape = len(self.numbers), self.shape
        probabilities = np.exp(batch[:, batch.shape[1] - self.sizes.sum() :])
        scratch, room = mixture.lanes_for(2, out.shape[2]), mixture.workspace(batch, width)
        settings = shape.size, float(shape.degrees_of_freedom), probabilities, everywhere
        cells = rows.values, rows.codes, *by_lane(bags, shape), aligned(batch), *settings
        mixture.predict(*cells, scratch, out, shares, *room)

    def moments(
        self, dense: Floats, bags: Booleans | None = None, cells: tuple[Integers, Integers] | None = None
    ) -> Floats:
        """(3, rows, lines) in the data's units: the means, and the deviations between the members and within them.

        `bags` (rows, members) says which members speak for each row. Without, all do. With `cells`, which are gaps
        given by rows and by places among the lines, the result is (3, cells).
        """
        rows, each, width = self.coded(dense), self.shape.members, len(self.numbers)
        order = rows.by_pattern
        rows, sums = rows.take(order), np.zeros((len(dense), 3, width + self.sizes.sum()), np.float32)
        bags = np.ones((len(dense), self.members), bool) if bags is None else bags[order]
        for at, batch in enumerate(self.batches):
            self.add_moments(rows, batch, bags[:, at * each : (at + 1) * each], cells is None, sums, _NO_SHARES)
        back = np.empty_like(order)
        back[order] = np.arange(len(order))
        own, places = (back[:, None], np.arange(len(self.lines))) if cells is None else (back[cells[0]], cells[1])
        kept = np.delete(np.arange(sums.shape[2]), width + np.cumsum(self.sizes) - 1)
        means, squares, seconds = sums.transpose(1, 0, 2)[:, own, kept[places]] / bags.sum(axis=1)[own]
        out = np.array([means, squares - means**2, seconds - squares])
        out[1:] = np.sqrt(np.maximum(out[1:], 1e-8))
        numbers, lines = out[..., places < width], self.lines[places[places < width]]
        variances = numbers[1] ** 2 + numbers[2] ** 2
        if self.shape.size > 1:
            numbers[0] = shrink_extrapolations(numbers[0], variances)
        numbers[0] = self.transform.unclipped(numbers[0], lines, np.minimum(variances, 1))
        numbers[0] = self.transform.bounds.clip(numbers[0], lines)
        numbers[1:] *= self.transform.slopes(numbers[0], lines)
        out[..., places < width] = numbers
        return out

    def with_batches(self, batches: list[Floats]) -> Self:
        return replace(self, batches=np.array(batches))

    def verify(self, width: int) -> None:
        count, shape = len(self.numbers), self.shape
        require(
            shape.size > 0 and (shape.size % LANES == 0 or LANES % shape.size == 0) and shape.degrees_of_freedom >= 0
        )
        depth = 1 + count + count * (count + 1) // 2 + self.sizes.sum()
        require(self.batches.shape[1:] == (max(shape.size // LANES, 1), depth, LANES) and len(self.batches))
        require(self.batches.dtype == np.float32 and self.lines.ndim == 1 and np.all(self.sizes > 1))
        require(self.lines.min() >= 0 and self.lines.max() < width)
        self.transform.verify(0, width)

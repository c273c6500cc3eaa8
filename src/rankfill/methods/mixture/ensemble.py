"""Several mixtures of one shape, each fitted to most of the rows."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.settings import require
from rankfill.engine.kernels import mixture
from rankfill.engine.kernels.vectors import LANES
from rankfill.kinds.category import drawn
from rankfill.kinds.transform import Transform
from rankfill.methods.mixture.em import Coded, Shape, aligned, by_lane, lanes_of

_FARTHEST = 1e4  # in deviations, so that squares stay within single precision
_NO_SHARES = np.zeros((0, 0), np.float32)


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

    def _add(self, rows: Coded, batch: Floats, bags: Floats, everywhere: bool, out: Floats, shares: Floats) -> None:
        width, shape = len(self.numbers), self.shape
        chances = np.exp(batch[:, batch.shape[1] - self.sizes.sum() :])
        scratch, room = mixture.lanes_for(2, out.shape[2]), mixture.workspace(batch, width)
        settings = shape.size, float(shape.freedom), chances, everywhere
        mixture.predict(
            rows.values, rows.codes, *by_lane(bags, shape), aligned(batch), *settings, scratch, out, shares, *room
        )

    def moments(self, dense: Floats, bags: Booleans | None = None, everywhere: bool = False) -> Floats:
        """(3, rows, lines) in the data's units: the means, and the deviations between the members and within them.

        `bags` (rows, members) says which members speak for each row. Without, all do.
        """
        rows, each, width = self.coded(dense), self.shape.members, len(self.numbers)
        order = rows.by_pattern
        rows, sums = rows.take(order), np.zeros((len(dense), 3, width + self.sizes.sum()), np.float32)
        ones = np.ones((len(dense), each), np.float32)
        for at, batch in enumerate(self.batches):
            own = ones if bags is None else bags[order, at * each : (at + 1) * each]
            self._add(rows, batch, own, everywhere, sums, _NO_SHARES)
        sums[order] = sums.copy()
        sums = np.delete(sums, width + np.cumsum(self.sizes) - 1, axis=2).transpose(1, 0, 2)
        means, squares, seconds = sums / (self.members if bags is None else bags.sum(axis=1, keepdims=True))
        out = np.array([means, squares - means**2, seconds - squares], np.float64)
        out[1:] = np.sqrt(np.maximum(out[1:], 1e-8))
        numbers = out[:, :, :width]
        numbers[0] = self.transform.unclipped(
            numbers[0], self.numbers, np.minimum(numbers[1] ** 2 + numbers[2] ** 2, 1)
        )
        numbers[0] = self.transform.bounds.clip(numbers[0], self.numbers)
        numbers[1:] *= self.transform.slopes(numbers[0], self.numbers)
        return out

    def with_batches(self, batches: list[Floats]) -> Self:
        return replace(self, batches=np.array(batches))

    def draw(self, dense: Floats, member: int, random: np.random.Generator) -> Floats:
        """(rows, lines) in the data's units: from one member, a component for each row, and then its gaps."""
        rows, shape, width = self.coded(dense), self.shape, len(self.numbers)
        batch, first = self.batches[member // shape.members], member % shape.members * shape.size
        shares = np.empty((len(dense), len(batch) * LANES), np.float32)
        unused = np.zeros((len(dense), 3, width + self.sizes.sum()), np.float32)
        self._add(rows, batch, np.ones((len(dense), shape.members), np.float32), False, unused, shares)
        chosen, lanes = (
            first + drawn(shares[:, first : first + shape.size], random),
            lanes_of(batch).T.astype(np.float64),
        )
        high, low = np.tril_indices(width)
        precisions = np.empty((len(lanes), width, width))
        precisions[:, high, low] = precisions[:, low, high] = lanes[:, 1 + width : 1 + width + len(high)]

        gaps, means = np.isnan(rows.values), lanes[chosen, 1 : 1 + width]
        residuals, counts = np.nan_to_num(rows.values - means), gaps.sum(axis=1)
        bounds, (lows, highs) = self.transform.bounds.take(self.numbers), self.transform.ends(self.numbers)
        scaled = (bounds.steps > 0) & np.isfinite(lows) & np.isfinite(highs)
        binary = scaled & (bounds.high - bounds.low == bounds.steps)
        order, lows, spans = (
            np.argsort(binary, kind="stable"),
            np.where(scaled, lows, 0),
            np.where(scaled, highs - lows, 1),
        )
        for count in np.unique(counts[counts > 0]):
            which = np.flatnonzero(counts == count)
            places = order[np.nonzero(gaps[which][:, order])[1]].reshape(-1, count)
            lines = precisions[chosen[which, None], places]
            roots = np.linalg.cholesky(np.take_along_axis(lines, places[:, None, :], 2) + 1e-6 * np.eye(count))
            slopes = np.linalg.solve(roots, lines @ residuals[which, :, None])
            noise = np.asarray(random.standard_normal(slopes.shape))
            if shape.freedom:
                own = residuals[which]
                square = np.einsum("ni,nij,nj->n", own, precisions[chosen[which]], own) - np.sum(slopes**2, axis=(1, 2))
                spread = (shape.freedom + np.maximum(square, 0)) / random.chisquare(
                    shape.freedom + width - count, len(which)
                )
                noise *= np.sqrt(spread)[:, None, None]
            # Last to first, each given those after it. Clipping would narrow a rating scale, and blunt a yes or no.
            found = np.zeros(places.shape)
            for at, column in reversed(list(enumerate(places.T))):
                pivots, centres = roots[:, at, at], means[which, column]
                mean = -(slopes[:, at, 0] + np.sum(roots[:, :, at] * found, axis=1)) / pivots
                found[:, at] = mean + noise[:, at, 0] / pivots
                if (on := scaled[column]).any():
                    low, span = lows[column][on], spans[column][on]
                    share = np.clip(((centres + mean)[on] - low) / span, 1e-12, 1 - 1e-12)
                    size = np.maximum(share * (1 - share) * (pivots[on] * span) ** 2 - 1, 0.01)
                    yes, between = random.random(len(share)) < share, random.beta(share * size, (1 - share) * size)
                    found[on, at] = low + span * np.where(binary[column][on], yes, between) - centres[on]
            residuals[which[:, None], places] = found
        curved = self.transform.powers[self.numbers] != 1
        tops = np.where(curved, self.transform.bounds.high[self.numbers], np.inf)
        parts = [np.minimum(self.transform.unclipped(means + residuals, self.numbers), tops)]
        for size, end in zip(self.sizes, 1 + width + len(high) + np.cumsum(self.sizes), strict=True):
            parts.append(drawn(np.exp(lanes[chosen, end - size : end]), random)[:, None] == np.arange(size - 1))
        return np.hstack(parts)

    def check(self, width: int) -> None:
        count, shape = len(self.numbers), self.shape
        require(shape.size > 0 and (shape.size % LANES == 0 or LANES % shape.size == 0) and shape.freedom >= 0)
        depth = 1 + count + count * (count + 1) // 2 + self.sizes.sum()
        require(self.batches.shape[1:] == (max(shape.size // LANES, 1), depth, LANES) and len(self.batches))
        require(self.batches.dtype == np.float32 and self.lines.ndim == 1 and np.all(self.sizes > 1))
        require(self.lines.min() >= 0 and self.lines.max() < width)
        self.transform.check(0, width)

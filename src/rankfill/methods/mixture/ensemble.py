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

_NO_RESPONSIBILITIES = np.zeros((0, 0), np.float32)
# These are in a column's standard deviations.
_LARGEST_SCORE = 1e4  # so that squares stay within single precision
_USUAL_SCORE = 4.0
_WILD_UNCERTAINTY = 7.0  # at this, a fill keeps half of its distance past the usual scores


def shrink_extrapolations(scores: Floats, variances: Floats) -> Floats:
    """Draw wildly uncertain fills back to the usual range.

    A component's slopes are local. In a row far from all the components they give absurd fills.
    """
    usual = np.clip(scores, -_USUAL_SCORE, _USUAL_SCORE)
    return np.asarray(usual + (scores - usual) / (1 + (variances / _WILD_UNCERTAINTY**2) ** 2))


@dataclass(frozen=True, eq=False)
class Ensemble:
    """The column slots at `numbers` are jointly Gaussian within a component, in the scores of `transform`.

    Each of the `categories` is independent of the rest there. It is given by the slots of its indicators, one for each
    level but the last. `batches` hold the members.
    """

    shape: Shape
    transform: Transform
    numbers: Integers
    categories: tuple[Integers, ...]
    batches: Floats

    @cached_property
    def level_counts(self) -> Integers:
        return np.array([len(slots) + 1 for slots in self.categories], int)

    @cached_property
    def slots(self) -> Integers:
        """The column slots that it predicts."""
        return np.concatenate([self.numbers, *self.categories])

    @property
    def members(self) -> int:
        return len(self.batches) * self.shape.members

    def coded(self, dense: Floats) -> Coded:
        """From values by column slot."""
        scores = self.transform.scores(dense[:, self.numbers], self.numbers)
        scores = np.clip(scores, -_LARGEST_SCORE, _LARGEST_SCORE)

        codes = np.empty((len(dense), len(self.categories)), np.int32)
        first_codes = np.cumsum(self.level_counts) - self.level_counts
        for category, (slots, first_code) in enumerate(zip(self.categories, first_codes, strict=True)):
            indicators = dense[:, slots]
            levels = np.where(indicators.any(axis=1), indicators.argmax(axis=1), len(slots))
            codes[:, category] = np.where(np.isnan(indicators[:, 0]), -1, first_code + levels)
        return Coded(np.ascontiguousarray(scores, np.float32), codes, self.level_counts)

    def add_moments(
        self, rows: Coded, batch: Floats, bags: Array, everywhere: bool, sums: Floats, responsibilities: Floats
    ) -> None:
        """Add each member's mean, squared mean and second moment to `sums` (rows, 3, numbers + levels).

        That is done at the gaps, or `everywhere`. `responsibilities` (rows, components) is filled if it has any rows.
        """
        shape = self.shape
        data = rows.values, rows.codes, *by_lane(bags, shape)
        level_probabilities = np.exp(batch[:, batch.shape[1] - self.level_counts.sum() :])
        model = aligned(batch), shape.size, float(shape.degrees_of_freedom), level_probabilities
        scratch = mixture.lanes_for(2, sums.shape[2])
        workspace = mixture.workspace(batch, len(self.numbers))
        mixture.predict(*data, *model, everywhere, scratch, sums, responsibilities, *workspace)

    def moments(
        self, dense: Floats, bags: Booleans | None = None, cells: tuple[Integers, Integers] | None = None
    ) -> Floats:
        """(3, rows, slots) in the data's units: the means, and the standard deviations between and within members.

        `bags` (rows, members) says which members predict each row. Without, all do. With `cells`, which are gaps
        given by rows and by places among the slots, the result is (3, cells).
        """
        rows = self.coded(dense)
        order = rows.by_pattern
        bags = np.ones((len(dense), self.members), bool) if bags is None else bags[order]
        sums = self._summed_moments(rows.take(order), bags, everywhere=cells is None)

        ranks = np.empty_like(order)
        ranks[order] = np.arange(len(order))
        if cells is None:
            sum_rows = ranks[:, None]
            places: Integers = np.arange(len(self.slots))
        else:
            sum_rows = ranks[cells[0]]
            places = cells[1]
        width = len(self.numbers)
        last_levels = width + np.cumsum(self.level_counts) - 1  # which have no slot
        sum_columns = np.delete(np.arange(sums.shape[2]), last_levels)[places]

        member_counts = bags.sum(axis=1)[sum_rows]
        means, squared_means, second_moments = sums.transpose(1, 0, 2)[:, sum_rows, sum_columns] / member_counts
        moments = np.array([means, squared_means - means**2, second_moments - squared_means])
        moments[1:] = np.sqrt(np.maximum(moments[1:], 1e-8))

        is_number = places < width
        moments[..., is_number] = self._as_values(moments[..., is_number], self.slots[places[is_number]])
        return moments

    def _summed_moments(self, rows: Coded, bags: Booleans, everywhere: bool) -> Floats:
        sums = np.zeros((len(rows), 3, len(self.numbers) + self.level_counts.sum()), np.float32)
        per_batch = self.shape.members
        for number, batch in enumerate(self.batches):
            batch_bags = bags[:, number * per_batch : (number + 1) * per_batch]
            self.add_moments(rows, batch, batch_bags, everywhere, sums, _NO_RESPONSIBILITIES)
        return sums

    def _as_values(self, moments: Floats, slots: Integers) -> Floats:
        """From the means and standard deviations of scores to those of values, in place."""
        variances = moments[1] ** 2 + moments[2] ** 2
        if self.shape.size > 1:
            moments[0] = shrink_extrapolations(moments[0], variances)
        moments[0] = self.transform.unclipped(moments[0], slots, np.minimum(variances, 1))
        moments[0] = self.transform.bounds.clip(moments[0], slots)
        moments[1:] *= self.transform.slopes(moments[0], slots)
        return moments

    def with_batches(self, batches: list[Floats]) -> Self:
        return replace(self, batches=np.array(batches))

    def verify(self, width: int) -> None:
        size = self.shape.size
        require(size > 0 and (size % LANES == 0 or LANES % size == 0))
        require(self.shape.degrees_of_freedom >= 0)

        count = len(self.numbers)
        parameter_count = 1 + count + count * (count + 1) // 2 + self.level_counts.sum()
        require(self.batches.shape[1:] == (max(size // LANES, 1), parameter_count, LANES) and len(self.batches))
        require(self.batches.dtype == np.float32 and self.slots.ndim == 1 and np.all(self.level_counts > 1))
        require(self.slots.min() >= 0 and self.slots.max() < width)
        self.transform.verify(0, width)

"""Fitting one batch of mixtures by EM. engine/kernels/mixture.py gives the layout."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rankfill.common.arrays import Array, Booleans, Floats, Integers
from rankfill.engine import tables
from rankfill.engine.kernels import mixture
from rankfill.engine.kernels.vectors import LANES

_STEPS, _GAUSSIAN_STEPS = 12, 8
_MANY_INDICATORS, _FEW_GAPS = 30, 1 / 3
_FEWEST_ROWS = 2.5  # a component with fewer could give one of them away, and is dropped
_FIRST_PRECISION, _FIRST_LEVEL = 40.0, 5.0  # the first is shared out among the columns
_PACKED_COLUMNS = 15


@dataclass(frozen=True, eq=False)
class Coded:
    """Rows as the kernels take them, with `sizes` levels in each category."""

    values: Floats
    codes: Integers
    sizes: Integers

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Integers | slice) -> "Coded":
        return Coded(self.values[rows], self.codes[rows], self.sizes)

    @cached_property
    def by_pattern(self) -> Integers:
        marks = np.isnan(self.values)
        if marks.shape[1] > _PACKED_COLUMNS:
            keys = marks @ np.random.default_rng(0).random(marks.shape[1])
        else:
            keys = marks @ 2 ** np.arange(marks.shape[1], dtype=np.int16)
        return np.argsort(keys, kind="stable")

    @cached_property
    def shares(self) -> Floats:
        counts = np.bincount(self.codes[self.codes >= 0], minlength=self.sizes.sum()) + 0.5
        owners = np.repeat(np.arange(len(self.sizes)), self.sizes)
        return np.asarray(counts / np.bincount(owners, counts)[owners])


@dataclass(frozen=True)
class Shape:
    """`size` components, Student's t with this `degrees_of_freedom` or, at 0, Gaussian.

    Each covariance is shrunk to the pooled one, and that to its diagonal by `ridge` rows for each column.
    """

    size: int
    degrees_of_freedom: float = 0.0
    ridge: float = 0.5

    @property
    def members(self) -> int:
        """In one batch."""
        return max(LANES // self.size, 1)


def aligned(batch: Floats) -> Floats:
    out = mixture.lanes_for(*batch.shape[:2])
    out[:] = batch
    return out


def lanes_of(batch: Floats) -> Floats:
    return batch.transpose(1, 0, 2).reshape(batch.shape[1], len(batch) * LANES)


def _in_blocks(points: Floats, members: Integers) -> Integers:
    """An order in which each block's points lie close together, so that a row is near few blocks."""
    if len(members) <= LANES:
        return members
    halves = np.split(members[tables.along_spread(points[members])], [len(members) // LANES // 2 * LANES])
    return np.concatenate([_in_blocks(points, half) for half in halves])


def _first(rows: Coded, bags: Floats, shape: Shape, random: np.random.Generator) -> Floats:
    """Random rows as centres, with each member's columns weighted at random, so that members cut the table unlike."""
    width, size = rows.values.shape[1], shape.size
    centres = np.concatenate(
        [random.choice(np.flatnonzero(bag), size, bool(size > np.count_nonzero(bag))) for bag in bags.T]
    )
    strengths = np.repeat(random.standard_exponential((width + len(rows.sizes), bags.shape[1])) + 0.02, size, axis=1)
    high, low = np.tril_indices(width)
    precisions = np.where(
        (high == low)[:, None],
        _FIRST_PRECISION / max(width, 5) * strengths[high] if size > 1 else np.ones(len(centres)),
        0,
    )
    levels = np.zeros((rows.sizes.sum() + 1, len(centres)))
    levels[rows.codes[centres].T, np.arange(len(centres))] = _FIRST_LEVEL * strengths[width:]
    means = np.nan_to_num(rows.values[centres].T) * (size > 1)
    lanes = np.vstack([np.zeros(len(centres)), means, precisions, levels[:-1]])
    lanes = lanes[:, _in_blocks(np.vstack([means, levels > 0]).T, np.arange(len(centres)))]
    return aligned(lanes.reshape(len(lanes), -1, LANES).transpose(1, 0, 2))


def by_lane(bags: Array, shape: Shape) -> tuple[Integers, Floats, Booleans]:
    """From (rows, members): the rows with any weight, their weights by lane, and the blocks that each is near."""
    near = np.ones((len(bags), max(shape.size // LANES, 1)), bool)
    return np.flatnonzero(bags.any(axis=1)), np.repeat(bags.astype(np.float32), min(shape.size, LANES), axis=1), near


def _steps(rows: Coded, shape: Shape) -> int:
    """Indicators make one Gaussian wide and costly. They say little of each other, so with few gaps it soon settles."""
    if shape.size > 1:
        return _STEPS
    values, gaps = rows.values, np.isnan(rows.values)
    ends = (values == np.fmin.reduce(values)) | (values == np.fmax.reduce(values))
    quick = np.sum(np.all(ends | gaps, axis=0)) > max(_MANY_INDICATORS, values.shape[1] / 2) and gaps.mean() < _FEW_GAPS
    return _GAUSSIAN_STEPS // 2 if quick else _GAUSSIAN_STEPS


def fit_batch(rows: Coded, bags: Floats, shape: Shape, random: np.random.Generator) -> Floats:
    """`bags` (rows, members) holds each row's weight in each member. The rows stand in the order of their patterns."""
    batch, width, steps = _first(rows, bags, shape, random), rows.values.shape[1], _steps(rows, shape)
    room, cells = mixture.workspace(batch, width), (rows.values, rows.codes, *by_lane(bags, shape))
    sums, pooled = mixture.lanes_for(len(batch), batch.shape[1] + 1), mixture.lanes_for(width * (width + 1) // 2)
    levels = np.cumsum(rows.sizes), rows.shares
    for step in range(steps):
        sums[:] = pooled[:] = 0
        if step == 1:  # from then on, a row passes over the blocks of components that it has left
            cells[-1][:] = True
        mixture.accumulate(*cells, batch, shape.size, float(shape.degrees_of_freedom if step else 0), sums, *room)
        fewest = 0.0 if shape.size == 1 else _FEWEST_ROWS if step == steps - 1 else 0.1
        mixture.maximise(sums, batch, width, shape.size, shape.ridge * width, fewest, *levels, pooled, *room[-2:])
    return batch

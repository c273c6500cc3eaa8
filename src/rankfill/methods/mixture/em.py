"""Fitting one batch of mixtures by EM. engine/kernels/mixture.py gives the layout."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.engine.kernels import mixture
from rankfill.engine.kernels.gaussian import invert
from rankfill.engine.kernels.vectors import LANES

_STEPS, _GAUSSIAN_STEPS = 12, 8
_LEAST_VARIANCE = 2e-4  # single precision cannot hold a tighter component
_FEWEST_ROWS = 2.5  # a component with fewer could give one of them away, and is dropped
_MEAN_ROWS, _LEVEL_ROWS = 0.02, 2.0  # the table's own mean and shares count for this many rows in each component
_POOLED_ROWS, _POOLED_ROWS_A_COLUMN = 3.0, 0.35  # and the pooled covariance for the larger of these
_FIRST_PRECISION, _FIRST_LEVEL = 40.0, 5.0  # the first is shared out among the columns
_PACKED_COLUMNS = 15
_DROPPED = -1e9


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
    def owners(self) -> Floats:
        """(levels, levels): 1 where two levels are of one category."""
        owners = np.repeat(np.arange(len(self.sizes)), self.sizes)
        return np.asarray(owners[:, None] == owners, np.float32)

    @cached_property
    def shares(self) -> Floats:
        counts = np.bincount(self.codes[self.codes >= 0], minlength=self.sizes.sum()) + 0.5
        return np.asarray(counts / (self.owners @ counts))


@dataclass(frozen=True)
class Shape:
    """`size` components, Student's t with this `freedom` or, at 0, Gaussian.

    Each covariance is shrunk to the pooled one, and that to its diagonal by `ridge` rows for each column.
    """

    size: int
    freedom: float = 0.0
    ridge: float = 0.5

    @property
    def members(self) -> int:
        """In one batch."""
        return max(LANES // self.size, 1)


def _blocks(lanes: Floats) -> Floats:
    """From (lines, components) to (blocks, lines, LANES)."""
    return np.ascontiguousarray(
        lanes.reshape(len(lanes), lanes.shape[1] // LANES, LANES).transpose(1, 0, 2), np.float32
    )


def lanes_of(batch: Floats) -> Floats:
    return batch.transpose(1, 0, 2).reshape(batch.shape[1], len(batch) * LANES)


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
    return _blocks(np.vstack([np.zeros(len(centres)), means, precisions, levels[:-1]]))


def _improved(rows: Coded, batch: Floats, sums: Floats, shape: Shape, last: bool) -> Floats:
    """The M-step."""
    width, size = rows.values.shape[1], shape.size
    high, low = np.tril_indices(width)
    sums, diagonal = lanes_of(sums), (high == low)[:, None]
    (counts,), firsts, seconds, levels, (scaled,) = np.split(sums, [1, 1 + width, 1 + width + len(high), -1])
    before = lanes_of(batch)[1 : 1 + width]
    steps = (firsts - _MEAN_ROWS * before) / (scaled + _MEAN_ROWS)
    scatter = seconds - steps[high] * firsts[low] - firsts[high] * steps[low] + scaled * steps[high] * steps[low]

    def by_member(lanes: Floats) -> Floats:
        return np.repeat(lanes.reshape(len(lanes), len(counts) // size, size).sum(axis=2), size, axis=1)

    together, ridge = by_member(counts[None]), shape.ridge * width
    pooled = by_member(scatter) / np.maximum(together - size, 0.5 * together + 1e-3)
    pooled = np.where(diagonal, pooled, pooled * together / (together + ridge))
    pooling = max(_POOLED_ROWS, _POOLED_ROWS_A_COLUMN * width)
    covariances = _blocks(
        (scatter + pooling * pooled) / (np.maximum(counts - 1, 0) + pooling) + _LEAST_VARIANCE * diagonal
    )
    pivots, scratch = np.ones((len(batch), width + 1, LANES), np.float32), np.empty((width + 1, LANES), np.float32)
    for block, own in zip(covariances, pivots, strict=True):
        invert(block, width, scratch, own)
    sound = np.all(lanes_of(pivots) > 0, axis=0) & np.isfinite(lanes_of(covariances)).all(axis=0)
    kept = sound & ((counts >= _FEWEST_ROWS if last else counts > 0.1) | (size == 1))
    heights = np.log(counts + 1e-3) - np.log(np.where(kept, lanes_of(pivots), 1)).sum(axis=0) / 2
    levels = levels + _LEVEL_ROWS * rows.shares[:, None]
    found = np.vstack([heights, before + steps, -lanes_of(covariances), np.log(levels / (rows.owners @ levels))])
    return _blocks(np.where(kept, found, np.r_[_DROPPED, np.zeros(width), high == low, np.log(rows.shares)][:, None]))


def fit_batch(rows: Coded, bags: Floats, shape: Shape, random: np.random.Generator) -> Floats:
    """`bags` (rows, members) holds each row's weight in each member. The rows stand in the order of their patterns."""
    batch, bags = _first(rows, bags, shape, random), np.ascontiguousarray(bags, np.float32)
    room = mixture.workspace(batch, rows.values.shape[1])
    for step in range(steps := _STEPS if shape.size > 1 else _GAUSSIAN_STEPS):
        sums = np.zeros((len(batch), batch.shape[1] + 1, LANES), np.float32)
        freedom = shape.freedom if step else 0.0
        mixture.accumulate(rows.values, rows.codes, bags, batch, shape.size, freedom, sums, *room)
        batch = _improved(rows, batch, sums, shape, step == steps - 1)
    return batch

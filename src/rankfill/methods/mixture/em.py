"""Fitting one batch of mixtures by EM.

A *member* is one mixture. A *batch* holds as many members as fill whole vectors, with a component in each *lane* and
`LANES` components in a *block*. `bags` are the rows' weights in each member, as in bagging. engine/kernels/mixture.py
gives the layout.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rankfill.common.arrays import Array, Booleans, Floats, Integers
from rankfill.engine import tables
from rankfill.engine.kernels import mixture
from rankfill.engine.kernels.vectors import LANES

_STARTING_STEPS = 3  # on rows that one Gaussian has completed
_MOST_STEPS = 200
_FEWEST_ROWS = 2.5  # a component with fewer could give one of them away, and is dropped
_FEWEST_ROWS_MIDWAY = 0.1  # the same before the last step, while a component may still grow
_INITIAL_PRECISION = 40.0  # shared out among the columns
_INITIAL_LOG_ODDS = 5.0  # for the levels of the row that a component starts from
_PACKED_COLUMNS = 15  # a pattern of gaps in this many fits the bits of an int16


@dataclass(frozen=True, eq=False)
class Coded:
    """Rows as the kernels take them.

    `values` has the numbers' scores, with NaN at the gaps. `codes` has, for each category, the place of the row's
    level among the levels of all categories, or −1 at a gap.
    """

    values: Floats
    codes: Integers
    level_counts: Integers

    def __len__(self) -> int:
        return len(self.values)

    def take(self, rows: Integers | slice) -> "Coded":
        return Coded(self.values[rows], self.codes[rows], self.level_counts)

    @cached_property
    def by_pattern(self) -> Integers:
        """An order in which rows with one pattern of gaps stand together, and so share their solves."""
        gaps = np.isnan(self.values)
        if gaps.shape[1] > _PACKED_COLUMNS:
            keys = gaps @ np.random.default_rng(0).random(gaps.shape[1])
        else:
            keys = gaps @ 2 ** np.arange(gaps.shape[1], dtype=np.int16)
        return np.argsort(keys, kind="stable")

    @cached_property
    def level_shares(self) -> Floats:
        """Each level's smoothed share of its category."""
        counts = np.bincount(self.codes[self.codes >= 0], minlength=self.level_counts.sum()) + 0.5
        categories = np.repeat(np.arange(len(self.level_counts)), self.level_counts)
        return np.asarray(counts / np.bincount(categories, counts)[categories])


@dataclass(frozen=True)
class Shape:
    """`size` components, Student's t with these degrees of freedom or, at 0, Gaussian.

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
    """A copy at an address that suits the kernels' vector loads."""
    copy = mixture.lanes_for(*batch.shape[:2])
    copy[:] = batch
    return copy


def lanes_of(batch: Floats) -> Floats:
    """The batch as (parameters, components)."""
    return batch.transpose(1, 0, 2).reshape(batch.shape[1], len(batch) * LANES)


def _in_blocks(points: Floats, components: Integers) -> Integers:
    """An order in which the components of each block lie close together, so that a row is near few blocks."""
    if len(components) <= LANES:
        return components
    ordered = components[tables.along_spread(points[components])]
    middle = len(components) // LANES // 2 * LANES
    return np.concatenate([_in_blocks(points, half) for half in np.split(ordered, [middle])])


def _initial_batch(rows: Coded, bags: Array, shape: Shape, random: np.random.Generator) -> Floats:
    """Components centred on random rows. Each member weights the columns at random, to cut the table its own way."""
    width = rows.values.shape[1]
    size = shape.size
    centre_rows = np.concatenate(
        [random.choice(np.flatnonzero(bag), size, replace=bool(size > np.count_nonzero(bag))) for bag in bags.T]
    )
    components = np.arange(len(centre_rows))
    weights_by_member = random.standard_exponential((width + len(rows.level_counts), bags.shape[1])) + 0.02
    column_weights = np.repeat(weights_by_member, size, axis=1)

    # A single Gaussian starts as the standard one.
    means = np.nan_to_num(rows.values[centre_rows].T) * (size > 1)
    entry_rows, entry_columns = np.tril_indices(width)
    diagonal = _INITIAL_PRECISION / max(width, 5) * column_weights[entry_rows] if size > 1 else np.ones(len(components))
    precisions = np.where((entry_rows == entry_columns)[:, None], diagonal, 0)

    # The spare last row takes the gaps' code of −1.
    log_odds = np.zeros((rows.level_counts.sum() + 1, len(components)))
    log_odds[rows.codes[centre_rows].T, components] = _INITIAL_LOG_ODDS * column_weights[width:]

    log_weights = np.zeros(len(components))
    lanes = np.vstack([log_weights, means, precisions, log_odds[:-1]])
    lanes = lanes[:, _in_blocks(np.vstack([means, log_odds > 0]).T, components)]
    return aligned(lanes.reshape(len(lanes), -1, LANES).transpose(1, 0, 2))


def by_lane(bags: Array, shape: Shape) -> tuple[Integers, Floats, Booleans]:
    """From (rows, members): the rows with any weight, their weights by lane, and the blocks that each is near."""
    weighted_rows = np.flatnonzero(bags.any(axis=1))
    lane_weights = np.repeat(bags.astype(np.float32), min(shape.size, LANES), axis=1)
    is_near = np.ones((len(bags), max(shape.size // LANES, 1)), bool)
    return weighted_rows, lane_weights, is_near


def fit_batch(
    rows: Coded, drawn: Coded, bags: Array, shape: Shape, tolerance: float, random: np.random.Generator
) -> Floats:
    """EM, until a step gains less than `tolerance` in log-likelihood for each cell.

    Under MAR, EM's first steps are the biased ones. So they are taken on `drawn`, the same rows as the converged
    Gaussian completes them. `bags` (rows, members) holds each row's weight in each member. The rows stand in the order
    of their patterns.
    """
    batch = _initial_batch(drawn, bags, shape, random)
    width = rows.values.shape[1]
    ridge = shape.ridge * width
    weighted_rows, lane_weights, is_near = by_lane(bags, shape)
    levels = np.cumsum(rows.level_counts), rows.level_shares

    workspace = mixture.workspace(batch, width)
    scratch = workspace[-2:]
    statistics = mixture.lanes_for(len(batch), batch.shape[1] + 1)
    pooled_scatter = mixture.lanes_for(width * (width + 1) // 2)

    def step(data: Coded, degrees_of_freedom: float, fewest_rows: float) -> float:
        statistics[:] = 0
        pooled_scatter[:] = 0
        weighted = data.values, data.codes, weighted_rows, lane_weights, is_near
        found = mixture.accumulate(*weighted, batch, shape.size, float(degrees_of_freedom), statistics, *workspace)
        fewest_rows *= shape.size > 1
        mixture.maximise(statistics, batch, width, shape.size, ridge, fewest_rows, *levels, pooled_scatter, *scratch)
        return found

    for _ in range(_STARTING_STEPS if shape.size > 1 else 1):
        step(drawn, 0, _FEWEST_ROWS_MIDWAY)
        is_near[:] = True  # from then on, a row passes over the blocks of components that it has left

    least_gain = tolerance * lane_weights.sum() * (width + len(rows.level_counts))
    log_likelihood = -np.inf
    for _ in range(_MOST_STEPS):
        previous, log_likelihood = log_likelihood, step(rows, shape.degrees_of_freedom, _FEWEST_ROWS_MIDWAY)
        if log_likelihood - previous < least_gain:
            break
    step(rows, shape.degrees_of_freedom, _FEWEST_ROWS)
    return batch

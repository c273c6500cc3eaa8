"""Observed cells to hold out that look like the table's own gaps.

Missing cells are rarely scattered, so scattered cells say little about them. The functions here work on a matrix of
which cells are `seen`, and one of which are `gaps`: the rest do not apply.

A *unit* is a row of those matrices, which may stand for the table's row, its column, or a group of its rows. A
*recipient* unit comes to look like a *donor* by losing the cells that the donor lacks.
"""

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.data.matrix import Matrix
from rankfill.data.regime import Regime
from rankfill.data.schema import Order
from rankfill.engine.layout import empties_are_thin

_MOST_HELD = 40_000

_CHOICES = 8  # of a recipient for each donor
_REUSE_COST = 0.7  # for each time that a unit has lost those cells, beside 1 for each gap that its donor has not
_KEPT_SHARE = 0.8  # a recipient keeps this share of as many cells as its donor has
_MOST_COLUMN_LOSS = 1 / 3  # no column loses more than this share
_THIN_COLUMN = 100  # cells

_SERIES_SHARE = 0.05  # of a series' cells, to hold out where its gaps are few
_MOST_COPIES = 50  # of a run of gaps

_CELLS_A_COLUMN = 150  # scattered cells make a column's look-alikes up to this many
_MOST_SCATTERED_SHARE = 0.08


class LookAlikes:
    """`owners` gives the column that each of the data's stands for, and `originals` the row that each is a copy of."""

    def __init__(self, data: Matrix, skipped: Matrix | None, owners: Integers, originals: Integers) -> None:
        self.cells = data.rows, owners[data.columns]
        self.originals = originals
        self.order = data.schema.order
        self.is_series = data.schema.regime is Regime.SERIES

        self.seen = np.zeros((data.shape[0], int(owners.max()) + 1), bool)
        self.seen[self.cells] = True
        self.gaps = ~self.seen
        if skipped is not None:
            self.gaps[skipped.rows, owners[skipped.columns]] = False

        # How often each unit has lost each cell. The key is the number of units, which tells the sides apart.
        self.times_lost: dict[int, Integers] = {}

    def draw(self, share: float, random: np.random.Generator, exchangeable: bool) -> tuple[Booleans, Booleans]:
        """For each observed cell: whether it is held out, and whether as a look-alike.

        The other held-out cells are scattered, so that columns without gaps are validated too. `exchangeable` says that
        the columns are measured on one scale.
        """
        if self.order is None:
            alike = self._unordered(share, random, exchangeable)
        elif self.order.groups is None:
            alike = self._in_time(self.order, share, random)
        else:
            alike = self._in_groups(self.order.groups, self.order.periods, share, random)
        scattered = self._scattered(alike, share, random, exchangeable)

        if self.order is None:  # a copy of a row would give the answer away
            alike = alike[self.originals]
            scattered = scattered[self.originals]
        return (alike | scattered)[self.cells], alike[self.cells]

    def _scattered(self, alike: Booleans, share: float, random: np.random.Generator, exchangeable: bool) -> Booleans:
        """Random cells of the rows that have no look-alike."""
        seen = self.seen
        height, width = seen.shape
        counts = seen.sum(axis=0)
        alike_counts = alike.sum(axis=0)
        probabilities: Floats = np.zeros(width)
        if not alike.any():
            probabilities += min(share / 2, _MOST_HELD / counts.sum())
        elif not exchangeable:
            shortfalls = np.minimum(_CELLS_A_COLUMN, counts * share / 2) - alike_counts
            probabilities = np.clip(shortfalls / (counts + 1), 0, _MOST_SCATTERED_SHARE)

        scattered = seen & (random.random(seen.shape, np.float32) < probabilities) & ~alike.any(axis=1, keepdims=True)
        if not (alike.any() or scattered.any()) and counts.sum() > 1:
            scattered.flat[random.choice(np.flatnonzero(seen))] = True

        # They must not leave a row or column empty.
        remaining = seen & ~alike & ~scattered
        row_survives = remaining.any(axis=1, keepdims=True) | (width == 1)
        column_survives = remaining.any(axis=0) | (height == 1)
        scattered &= row_survives & column_survives
        return np.asarray(scattered)

    def _unordered(self, share: float, random: np.random.Generator, exchangeable: bool) -> Booleans:
        """The units are the distinct rows, or the columns of a wide table whose gaps gather in some columns."""
        height, width = self.seen.shape
        if exchangeable and width > height and _breadth(self.gaps.T) <= _breadth(self.gaps):
            return self._borrowed(self.seen.T, self.gaps.T, share, random).T

        is_original = self.originals == np.arange(height)
        alike = np.zeros_like(self.seen)
        alike[is_original] = self._borrowed(self.seen[is_original], self.gaps[is_original], share, random)
        return alike

    def _in_groups(self, groups: Integers, periods: Integers, share: float, random: np.random.Generator) -> Booleans:
        """The units are the groups of rows, each with all its periods and columns."""
        group_count = int(groups.max()) + 1
        shape = group_count, int(periods.max()) + 1, self.seen.shape[1]
        seen, gaps = np.zeros((2, *shape), bool)
        seen[groups, periods] = self.seen
        gaps[groups, periods] = self.gaps

        hidden = self._borrowed(seen.reshape(group_count, -1), gaps.reshape(group_count, -1), share, random)
        return hidden.reshape(shape)[groups, periods]

    def _in_time(self, order: Order, share: float, random: np.random.Generator) -> Booleans:
        """Series get copies of their runs of gaps. A panel's trajectories are units, and it may lose whole periods."""
        is_transposed = order.axis == "columns"
        by_time = np.argsort(order.times, kind="stable")
        seen = (self.seen.T if is_transposed else self.seen)[by_time]
        gaps = (self.gaps.T if is_transposed else self.gaps)[by_time]

        hidden = np.empty_like(seen)
        if self.is_series:
            hidden[by_time] = _copied_runs(gaps & seen.any(axis=0), share, random) & seen
        else:
            empty_periods = np.asarray(gaps.any(axis=1, keepdims=True) & ~seen.any(axis=1, keepdims=True))
            hidden_periods = _copied_runs(empty_periods, share, random) & (random.random() < 0.5)
            borrowed = self._borrowed(seen.T, gaps.T, share, random).T
            hidden[by_time] = (borrowed | hidden_periods) & seen
        return hidden.T if is_transposed else hidden

    def _borrowed(self, seen: Booleans, gaps: Booleans, share: float, random: np.random.Generator) -> Booleans:
        """The cells that a share of the units lose, each to look like a random donor."""
        gaps = gaps & seen.any(axis=0)
        gap_counts = gaps.sum(axis=1)
        occupied = np.flatnonzero(seen.any(axis=1))
        hidden = np.zeros(seen.shape, bool)
        if not gap_counts.any() or len(occupied) < 2:
            return hidden

        most_donors = 1 + _MOST_HELD // gap_counts[gap_counts > 0].mean()
        donor_count = int(np.clip(share * len(occupied), 1, most_donors))
        donors = random.choice(np.flatnonzero(gap_counts), donor_count)
        # Of two donors that want one recipient, the barer gets it, and so can have any kind of unit.
        donors = donors[np.argsort(-gap_counts[donors], kind="stable")]

        times_lost = self.times_lost.setdefault(len(seen), np.zeros(seen.shape, np.int8))
        matches = _match_recipients(seen, gaps, donors, occupied, times_lost, random)
        recipients, first_matches = np.unique(matches, return_index=True)

        lost = _lost_cells(seen, gaps, donors[first_matches], recipients, random)
        hidden[recipients] = _sparing_columns(lost, seen.sum(axis=0), random)
        times_lost += hidden
        return hidden


def _match_recipients(
    seen: Booleans,
    gaps: Booleans,
    donors: Integers,
    occupied: Integers,
    times_lost: Integers,
    random: np.random.Generator,
) -> Integers:
    """For each donor, the best of a few `occupied` units: that with the fewest other gaps, and the freshest cells."""
    choices = random.choice(occupied, (_CHOICES, len(donors)))
    cell_counts = seen.sum(axis=1)
    if empties_are_thin(cell_counts):  # an empty unit is then like those with a single cell
        is_empty = cell_counts[donors] == 0
        choices[:, is_empty] = random.choice(np.flatnonzero(cell_counts == 1), np.sum(is_empty))

    other_gaps = np.array([np.sum(gaps[units] & ~gaps[donors], axis=1) for units in choices])
    # A unit with no cell to lose costs infinitely much.
    reuses = [
        np.where(seen[units] & gaps[donors], times_lost[units], np.float32("inf")).min(axis=1) for units in choices
    ]
    costs = other_gaps + _REUSE_COST * np.array(reuses)
    return np.asarray(choices[costs.argmin(axis=0), np.arange(len(donors))])


def _lost_cells(
    seen: Booleans, gaps: Booleans, donors: Integers, recipients: Integers, random: np.random.Generator
) -> Booleans:
    """For each recipient, the cells that its donor lacks.

    One with gaps of its own would end far barer than its donor, so it keeps the cells where gaps are least usual.
    """
    lost = seen[recipients] & gaps[donors]
    recipient_counts = seen[recipients].sum(axis=1)
    donor_counts = np.sum(seen[donors] & (seen[recipients] | gaps[recipients]), axis=1)
    most_lost = np.maximum(recipient_counts - np.ceil(_KEPT_SHARE * donor_counts), recipient_counts > 1)

    priorities = np.where(lost, gaps.mean(axis=0) + 0.1 * random.random(lost.shape), -1)
    ranks = np.argsort(np.argsort(-priorities, axis=1), axis=1)
    return np.asarray(lost & (ranks < most_lost[:, None]))


def _sparing_columns(lost: Booleans, column_counts: Integers, random: np.random.Generator) -> Booleans:
    """The `lost` cells, taken in a random order of the units until a column has lost as many as it can spare.

    Later units lose nothing, since what goes missing together must be hidden together. A thin column is passed over.
    """
    shuffled = random.permutation(len(lost))
    lost_so_far = np.cumsum(lost[shuffled], axis=0)[np.argsort(shuffled)]
    is_spare = lost_so_far <= np.maximum(_MOST_COLUMN_LOSS * column_counts, column_counts > 1)
    is_in_time = is_spare[:, column_counts >= _THIN_COLUMN].all(axis=1, keepdims=True)
    return np.asarray(lost & is_spare & is_in_time)


def _breadth(gaps: Booleans) -> float:
    """The share of the units that the gaps are in effect spread over."""
    counts = gaps.sum(axis=1).astype(float)
    return float(counts.sum() ** 2 / max(counts @ counts, 1) / len(counts))


def _runs(gaps: Booleans) -> tuple[Integers, Integers, Integers]:
    """For each run of gaps down a column: its column, its first period, and the period after its last."""
    columns, edges = np.nonzero(np.diff(gaps.T.astype(np.int8), axis=1, prepend=0, append=0))
    return columns[::2], edges[::2], edges[1::2]


def _copied_runs(gaps: Booleans, share: float, random: np.random.Generator) -> Booleans:
    """Copies of the runs of gaps in (periods, columns), at other times.

    A run at the start or end of time goes to that edge of another column, or beside its own.
    """
    periods = len(gaps)
    width = int(gaps.shape[1])
    columns, starts, ends = _runs(gaps)
    if not len(starts):
        return np.zeros(gaps.shape, bool)

    copies_per_run = min(max(share * gaps.sum(), _SERIES_SHARE * gaps.size), _MOST_HELD) / gaps.sum()
    lengths = np.minimum(ends - starts, max(periods // 3, 1))
    is_leading = starts == 0
    is_trailing = ends == periods
    is_at_edge = is_leading | is_trailing
    observed_starts = np.zeros(width, int)
    observed_starts[columns[is_leading]] = ends[is_leading]
    observed_ends = np.full(width, periods)
    observed_ends[columns[is_trailing]] = starts[is_trailing]

    # Random numbers go by a run's start, so that runs that begin together, as in an outage, stay together.
    cover_changes = np.zeros((periods + 1, width), np.int32)
    for copy in range(int(min(np.ceil(copies_per_run), _MOST_COPIES))):
        chosen = random.random(periods)[starts] < copies_per_run - copy
        chosen &= ~is_at_edge | (copy < max(1, share * width))
        new_columns = np.where(is_at_edge, (columns + random.integers(width)) % width, columns)

        new_starts = (random.random(periods)[starts] * (periods - lengths)).astype(int)
        new_starts = np.where(is_trailing, observed_ends[new_columns] - lengths, new_starts)
        new_starts = np.where(is_leading, observed_starts[new_columns], new_starts)
        new_starts = np.clip(new_starts, 0, periods - lengths)
        np.add.at(cover_changes, (new_starts[chosen], new_columns[chosen]), 1)
        np.add.at(cover_changes, ((new_starts + lengths)[chosen], new_columns[chosen]), -1)

    hidden = np.cumsum(cover_changes[:-1], axis=0) > 0
    column_survives = np.any(~gaps & ~hidden, axis=0)
    return np.asarray(hidden & column_survives)

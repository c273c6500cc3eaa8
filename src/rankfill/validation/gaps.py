"""Observed cells to hold out that look like the table's own gaps.

Missing cells are rarely scattered, so scattered cells say little about them. The functions here work on a matrix of
which cells are `seen`, and one of which are `gaps`: the rest do not apply.
"""

import numpy as np

from rankfill.common.arrays import Booleans, Integers
from rankfill.data.matrix import Matrix
from rankfill.data.regime import Regime
from rankfill.data.schema import Order
from rankfill.engine.layout import empties_are_thin

_CHOICES = 8  # of a line to give each pattern to
_KEPT_SHARE = 0.8  # a line keeps this share of as many cells as its donor has
_MOST_HELD = 40_000
_SERIES_SHARE = 0.05  # of a series' cells, to hold out where its gaps are few
_EDGE_OF_COLUMN = 1 / 3  # no column loses more than this share
_CELLS_A_COLUMN, _SCATTERED_SHARE, _FEWEST_ALIKE = 150, 0.08, 10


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
        self.used: dict[int, Integers] = {}

    def draw(self, share: float, random: np.random.Generator, exchangeable: bool) -> tuple[Booleans, Booleans]:
        """For each observed cell: whether it is held out, and whether as a look-alike. The others are scattered, so
        that columns without gaps are validated too. `exchangeable` says that the columns are in one unit."""
        seen, order = self.seen, self.order
        if order is not None:
            alike = self._in_time(order, share, random)
        elif exchangeable and seen.shape[1] > seen.shape[0] and _breadth(self.gaps.T) <= _breadth(self.gaps):
            alike = self._borrowed(seen.T, self.gaps.T, share, random).T
        else:
            alike = np.zeros_like(seen)
            first = self.originals == np.arange(len(seen))
            alike[first] = self._borrowed(seen[first], self.gaps[first], share, random)
        counts, found = seen.sum(axis=0), alike.sum(axis=0)
        probabilities = np.zeros(len(counts))
        if found.sum() < _FEWEST_ALIKE:
            probabilities += min(share / 2, _MOST_HELD / counts.sum())
        elif not exchangeable:
            probabilities = np.clip(
                (np.minimum(_CELLS_A_COLUMN, counts * share / 2) - found) / (counts + 1), 0, _SCATTERED_SHARE
            )
        scattered = seen & (random.random(seen.shape, np.float32) < probabilities) & ~alike.any(axis=1, keepdims=True)
        if not (alike.any() or scattered.any()) and counts.sum() > 1:
            scattered.flat[random.choice(np.flatnonzero(seen))] = True
        left = seen & ~alike & ~scattered
        scattered &= (left.any(axis=1, keepdims=True) | (seen.shape[1] == 1)) & (left.any(axis=0) | (len(seen) == 1))
        if order is None:  # a copy would give the answer away
            alike, scattered = alike[self.originals], scattered[self.originals]
        return (alike | scattered)[self.cells], alike[self.cells]

    def _in_time(self, order: Order, share: float, random: np.random.Generator) -> Booleans:
        if order.groups is not None:
            places = order.groups, order.periods
            shape = *(int(each.max()) + 1 for each in places), self.seen.shape[1]
            seen, gaps = np.zeros((2, *shape), bool)
            seen[places], gaps[places] = self.seen, self.gaps
            return self._borrowed(seen.reshape(shape[0], -1), gaps.reshape(shape[0], -1), share, random).reshape(shape)[
                places
            ]
        turned, times = order.axis == "columns", np.argsort(order.times, kind="stable")
        seen, gaps = ((each.T if turned else each)[times] for each in (self.seen, self.gaps))
        hidden = np.empty_like(seen)
        if self.is_series:
            hidden[times] = _copied_runs(gaps & seen.any(axis=0), share, random) & seen
        else:
            empty = np.asarray(gaps.any(axis=1, keepdims=True) & ~seen.any(axis=1, keepdims=True))
            periods = _copied_runs(empty, share, random) & (random.random() < 0.5)
            hidden[times] = (self._borrowed(seen.T, gaps.T, share, random).T | periods) & seen
        return hidden.T if turned else hidden

    def _borrowed(self, seen: Booleans, gaps: Booleans, share: float, random: np.random.Generator) -> Booleans:
        """A share of the lines each lose the cells that some line with gaps lacks, and so come to look like it."""
        gaps, hidden = gaps & seen.any(axis=0), np.zeros(seen.shape, bool)
        lacking, lines = gaps.sum(axis=1), np.flatnonzero(seen.any(axis=1))
        if not lacking.any() or len(lines) < 2:
            return hidden
        count = int(min(np.ceil(share * len(lines)), 1 + _MOST_HELD // lacking[lacking > 0].mean()))
        donors = random.choice(np.flatnonzero(lacking), count)
        used = self.used.setdefault(len(seen), np.zeros(len(seen), int))
        # Of a few lines, the one with the fewest other gaps of its own, and that has served least often.
        offered = random.choice(lines, (_CHOICES, count))
        if empties_are_thin(counts := seen.sum(axis=1)):
            offered[:, counts[donors] == 0] = random.choice(np.flatnonzero(counts == 1), np.sum(counts[donors] == 0))
        costs = np.array([np.sum(gaps[each] & ~gaps[donors], axis=1) + 0.7 * used[each] for each in offered])
        costs[[~np.any(seen[each] & gaps[donors], axis=1) for each in offered]] = np.inf
        takers, first = np.unique(offered[costs.argmin(axis=0), np.arange(count)], return_index=True)
        donors = donors[first]
        used[takers] += 1
        lost = seen[takers] & gaps[donors]
        # A line with gaps of its own would end far barer than its donor. It keeps cells where gaps are least usual.
        has = np.sum(seen[donors] & (seen[takers] | gaps[takers]), axis=1)
        room = np.maximum(seen[takers].sum(axis=1) - np.ceil(_KEPT_SHARE * has), counts[takers] > 1)
        usual = np.where(lost, gaps.mean(axis=0) + 0.1 * random.random(lost.shape), -1)
        lost &= np.argsort(np.argsort(-usual, axis=1), axis=1) < room[:, None]
        lost &= np.cumsum(lost[(mixed := random.permutation(len(lost)))], axis=0)[np.argsort(mixed)] <= np.maximum(
            _EDGE_OF_COLUMN * seen.sum(axis=0), seen.sum(axis=0) > 1
        )
        hidden[takers] = lost
        return hidden


def _breadth(gaps: Booleans) -> float:
    """The share of the lines that the gaps are in effect spread over."""
    counts = gaps.sum(axis=1).astype(float)
    return float(counts.sum() ** 2 / max(counts @ counts, 1) / len(counts))


def _copied_runs(gaps: Booleans, share: float, random: np.random.Generator) -> Booleans:
    """Copies of the runs down each column, at other times. Runs that begin together, as in an outage, stay together.
    A run at an edge goes to that edge of another column, or beside its own."""
    periods, width = len(gaps), int(gaps.shape[1])
    columns, times = np.nonzero(np.diff(gaps.T.astype(np.int8), axis=1, prepend=0, append=0))
    columns, starts, ends = columns[::2], times[::2], times[1::2]
    if not len(starts):
        return np.zeros(gaps.shape, bool)
    wanted = min(max(share * gaps.sum(), _SERIES_SHARE * gaps.size), _MOST_HELD) / gaps.sum()
    lengths, steps = np.minimum(ends - starts, max(periods // 3, 1)), np.zeros((periods + 1, width), np.int32)
    head, tail = starts == 0, ends == periods
    first, last = np.zeros(width, int), np.full(width, periods)
    first[columns[head]], last[columns[tail]] = ends[head], starts[tail]
    for copy in range(int(min(np.ceil(wanted), 50))):
        chosen = random.random(periods)[starts] < wanted - copy
        chosen &= ~(head | tail) | (copy < max(1, share * width))
        others = np.where(head | tail, (columns + random.integers(width)) % width, columns)
        moved = (random.random(periods)[starts] * (periods - lengths)).astype(int)
        moved = np.clip(
            np.where(head, first[others], np.where(tail, last[others] - lengths, moved)), 0, periods - lengths
        )
        np.add.at(steps, (moved[chosen], others[chosen]), 1)
        np.add.at(steps, ((moved + lengths)[chosen], others[chosen]), -1)
    hidden = np.cumsum(steps[:-1], axis=0) > 0
    return np.asarray(hidden & np.any(~gaps & ~hidden, axis=0))

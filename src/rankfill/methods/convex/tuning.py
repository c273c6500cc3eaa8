"""Algorithm 3: cross-validation over observed cells, scored with the weights of the fit, along a warm-started path."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.common.progress import announce
from rankfill.engine import tables, threads
from rankfill.engine.cells import Cells
from rankfill.engine.shard import Shard
from rankfill.methods.convex.offsets import fit_offsets
from rankfill.methods.convex.preparation import Prepared
from rankfill.methods.convex.residuals import squared_error
from rankfill.methods.convex.solver import Iterate
from rankfill.methods.convex.weights import mean_weight
from rankfill.methods.scorer import Tuning

FOLDS = 5
# From this many cells, one fold's score is steady enough, and the other four are not run.
ONE_FOLD_CELLS = 300_000
_MOST_STEPS = 60
_MOST_STEPS_BACK = 8
_FLAT = 0.98


@dataclass(frozen=True, eq=False)
class Fold:
    """Both parts are centred by the training part's own offsets."""

    train: Cells
    test: Cells
    test_weight: float

    def error(self, left: Floats, right: Floats) -> float:
        return squared_error(self.test, tables.padded(left, left.dtype), tables.padded(right, left.dtype))


def _part(shard: Shard, fold: int, held_out: bool, seed: int) -> Shard:
    folds = (np.arange(len(shard.values)) % FOLDS).astype(np.int8)
    np.random.default_rng([seed, shard.first]).shuffle(folds)
    return shard.select((folds == fold) == held_out)


def make_folds(prepared: Prepared, seed: int) -> list[Fold]:
    cells = prepared.cells

    def make(fold: int) -> Fold | None:
        train, test = (cells.derive(_part, fold, held_out, seed) for held_out in (False, True))
        if not (train.size and test.size):
            return None
        weight = mean_weight(test) * test.size
        if prepared.center:
            offsets = fit_offsets(train)
            train, test = offsets.taken_from(train), offsets.taken_from(test)
        return Fold(train, test, weight)

    return [fold for fold in threads.each(make, range(1 if cells.size >= ONE_FOLD_CELLS else FOLDS)) if fold]


def cross_validate(
    prepared: Prepared,
    name: str,
    first: float,
    step: float,
    solve: Callable[[Cells, float, Iterate], Iterate],
    seed: int,
    most_rank: float = np.inf,
) -> Tuning:
    """Walk from `first`, the simplest fit, by factors of `step` until the held-out error turns up, or the rank
    passes `most_rank` for little gain.

    A path that grows, as a radius does, extends backwards too if its first point is the best.
    """
    folds = make_folds(prepared, seed)
    scores: dict[int, float] = {}

    def visit(place: int, starts: list[Iterate]) -> list[Iterate]:
        def run(at: int) -> tuple[Iterate, float]:
            state = solve(folds[at].train, first * step**place, starts[at])
            return state, folds[at].error(state.left, state.right)

        results = threads.each(run, range(len(folds)))
        scores[place] = sum(error for _, error in results) / (sum(fold.test_weight for fold in folds) or 1)
        announce("cross-validation", len(scores))
        return [state for state, _ in results]

    def best() -> int:
        return min(sorted(scores), key=scores.__getitem__)

    states = zeros = [Iterate.zero(fold.train.shape, prepared.dtype) for fold in folds]
    rank, furthest = 1, np.inf
    for place in range(_MOST_STEPS):
        states = visit(place, states)
        earlier, rank = rank, max([1, *(state.rank for state in states)])
        if earlier <= most_rank < rank and scores[place] > _FLAT * scores.get(place - 1, np.inf):
            # The rank grows about geometrically.
            furthest = place - np.log(rank / most_rank) / np.log(rank / earlier)
            # All the cells hold more noise than a fold's, and the same rank comes that much sooner.
            furthest -= np.log(FOLDS / (FOLDS - 1)) / 2 / abs(np.log(step))
            break
        lowest = scores[best()]
        # The first dimensions can be noise from a few odd rows, so a path that has gained nothing yet goes further.
        gained = lowest < 0.997 * scores[0]
        stalled = place >= (2 if gained else 10) and scores[place - 2] - lowest <= 1e-4 * lowest
        if stalled or scores[place] > (1.002 if gained else 1.01) * lowest or lowest <= 1e-7 * scores[0]:
            break
    while step > 1 and best() == min(scores) > -_MOST_STEPS_BACK:
        visit(best() - 1, zeros)

    chosen: float = best()
    if best() - 1 in scores and best() + 1 in scores:  # the lowest point of a parabola through the best three
        before, middle, after = (scores[best() + offset] for offset in (-1, 0, 1))
        chosen += (before - after) / max(2 * (before + after - 2 * middle), 1e-300)
    chosen, places = min(chosen, furthest), np.array(sorted(scores))
    errors = np.sqrt([scores[place] for place in places])
    unit = prepared.unit
    settings = unit * first * step**places
    return Tuning(name, "held-out RMSE", settings, unit * errors, float(unit * first * step**chosen))

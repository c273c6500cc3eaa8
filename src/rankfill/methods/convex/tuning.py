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
_FLAT = 0.98  # a step that leaves more than this share of the error has gained little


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

    count = 1 if cells.size >= ONE_FOLD_CELLS else FOLDS
    return [fold for fold in threads.each(make, range(count)) if fold]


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
    total_weight = sum(fold.test_weight for fold in folds) or 1
    errors: dict[int, float] = {}  # mean squared, by place on the path: the setting there is first · step^place

    def visit(place: int, starts: list[Iterate]) -> list[Iterate]:
        def on_fold(number: int) -> tuple[Iterate, float]:
            state = solve(folds[number].train, first * step**place, starts[number])
            return state, folds[number].error(state.left, state.right)

        results = threads.each(on_fold, range(len(folds)))
        errors[place] = sum(error for _, error in results) / total_weight
        announce("cross-validation", len(errors))
        return [state for state, _ in results]

    zeros = [Iterate.zero(fold.train.shape, prepared.dtype) for fold in folds]
    furthest = _walk_forwards(visit, zeros, errors, step, most_rank)
    while step > 1 and _best_place(errors) == min(errors) > -_MOST_STEPS_BACK:
        visit(min(errors) - 1, zeros)

    chosen = min(_interpolated_best(errors), furthest)
    places = np.array(sorted(errors))
    unit = prepared.unit
    settings = unit * first * step**places
    rmse = unit * np.sqrt([errors[place] for place in places])
    return Tuning(name, "held-out RMSE", settings, rmse, float(unit * first * step**chosen))


def _walk_forwards(
    visit: Callable[[int, list[Iterate]], list[Iterate]],
    states: list[Iterate],
    errors: dict[int, float],
    step: float,
    most_rank: float,
) -> float:
    """Visit each place in turn, which fills in `errors`. Returns the furthest place that `most_rank` allows."""
    rank = 1
    for place in range(_MOST_STEPS):
        states = visit(place, states)
        previous_rank = rank
        rank = max([1, *(state.rank for state in states)])
        if previous_rank <= most_rank < rank and errors[place] > _FLAT * errors.get(place - 1, np.inf):
            # The rank grows about geometrically.
            crossing = place - np.log(rank / most_rank) / np.log(rank / previous_rank)
            # All the cells hold more noise than a fold's, and the same rank comes that much sooner.
            return float(crossing - np.log(FOLDS / (FOLDS - 1)) / 2 / abs(np.log(step)))
        if _is_past_best(errors, place):
            break
    return np.inf


def _is_past_best(errors: dict[int, float], place: int) -> bool:
    lowest = errors[_best_place(errors)]
    # The first dimensions can be noise from a few odd rows, so a path that has gained nothing yet goes further.
    gained = lowest < 0.997 * errors[0]
    stalled = place >= (2 if gained else 10) and errors[place - 2] - lowest <= 1e-4 * lowest
    turned_up = errors[place] > (1.002 if gained else 1.01) * lowest
    exact = lowest <= 1e-7 * errors[0]
    return stalled or turned_up or exact


def _best_place(errors: dict[int, float]) -> int:
    return min(sorted(errors), key=errors.__getitem__)


def _interpolated_best(errors: dict[int, float]) -> float:
    """The lowest point of a parabola through the best place and its neighbours, if it has both."""
    best = _best_place(errors)
    if best - 1 not in errors or best + 1 not in errors:
        return best
    before, middle, after = errors[best - 1], errors[best], errors[best + 1]
    return best + (before - after) / max(2 * (before + after - 2 * middle), 1e-300)

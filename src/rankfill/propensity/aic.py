"""Choose a nuclear-norm penalty by Akaike's criterion, with few solves."""

from collections.abc import Callable
from itertools import pairwise
from math import inf
from typing import Generic, Protocol, TypeVar

from rankfill.common.progress import announce

STEP = 0.7
MOST_STEPS = 20
MOST_REFINEMENTS = 4
_FLOOD_RANKS = 8  # a step is a flood if it more than doubles the rank, by this many


class Fit(Protocol):
    @property
    def loss(self) -> float: ...

    @property
    def rank(self) -> int: ...


FitT = TypeVar("FitT", bound=Fit)


class _Path(Generic[FitT]):
    """The fits made so far, by penalty."""

    def __init__(self, solve: Callable[[float, FitT | None], FitT], shape: tuple[int, int], stage: str) -> None:
        self.solve = solve
        self.shape = shape
        self.stage = stage
        self.fits: dict[float, FitT] = {}

    def visit(self, penalty: float, start: FitT | None) -> FitT:
        self.fits[penalty] = self.solve(penalty, start)
        announce(self.stage, len(self.fits))
        return self.fits[penalty]

    def criterion(self, loss: float, rank: float) -> float:
        return 2 * loss + 2 * rank * (sum(self.shape) - rank)

    def aic(self, penalty: float) -> float:
        return self.criterion(self.fits[penalty].loss, self.fits[penalty].rank)

    def least_aic(self) -> float:
        return min(map(self.aic, self.fits))

    def descend(self, penalty: float, first: float, edge: float) -> None:
        """Lower a visited penalty step by step, until AIC can no longer be expected to fall."""
        floods = 0
        for _ in range(MOST_STEPS):
            previous = self.fits[penalty]
            penalty = min(STEP * penalty, first)
            fit = self.visit(penalty, previous)

            # A rise alone proves little, since factors enter shrunk to nothing and pay their way later. The loss that
            # shrinkage costs goes as the penalty squared, so the last step shows how much of it is left to win back.
            recoverable = (previous.loss - fit.loss) * STEP**2 / (1 - STEP**2)
            if self.aic(penalty) - 2 * max(recoverable, 0) > self.least_aic():
                break

            # Real factors arrive together and stop. Noise keeps coming.
            has_risen = self.aic(penalty) > self.least_aic()
            is_flood = has_risen and fit.rank > 2 * previous.rank + _FLOOD_RANKS
            floods = floods + 1 if is_flood else 0
            if floods == 2 or (has_risen and STEP * penalty < edge):
                break

    def most_promising_interval(self) -> tuple[float, float] | None:
        """The two neighbouring penalties between which AIC is guessed to be lowest, if it could beat the best."""
        best = self.least_aic()
        guesses = []
        for low, high in pairwise(sorted(self.fits)):
            loose, tight = self.fits[low], self.fits[high]
            # In between, AIC can be no lower than with the one's loss and the other's rank.
            if self.criterion(loose.loss, tight.rank) < best:
                # Ranks arrive ever faster as the penalty falls, so fewer than half are in by the midpoint.
                guess = self.criterion((loose.loss + tight.loss) / 2, (loose.rank + 2 * tight.rank) / 3)
                guesses.append((guess, low, high))
        if not guesses:
            return None
        _, low, high = min(guesses)
        return low, high


def choose_by_aic(
    solve: Callable[[float, FitT | None], FitT],
    largest: float,
    shape: tuple[int, int],
    stage: str,
    first: float = inf,
    refinements: int = MOST_REFINEMENTS,
    edge: float = 0.0,
) -> tuple[float, FitT, list[tuple[float, float, int]]]:
    """Minimise AIC = 2 loss + 2r(n₁ + n₂ − r) over penalties up to `largest`, the one at which the rank r is zero.

    `solve(penalty, start)` is given a neighbouring fit to start from. The path goes straight from `largest` to any
    `first`, and passes the noise's `edge` only while AIC is falling. Returns the chosen penalty, its fit, and (penalty,
    AIC, rank) for every penalty tried, largest first.
    """
    path = _Path(solve, shape, stage)
    path.visit(largest, None)
    if largest > 0:
        path.descend(largest, first, edge)

    for _ in range(refinements):
        interval = path.most_promising_interval()
        if interval is None:
            break
        low, high = interval
        path.visit((low * high) ** 0.5, path.fits[high])

    tried = sorted(path.fits, reverse=True)
    chosen = min(tried, key=path.aic)
    curve = [(penalty, path.aic(penalty), path.fits[penalty].rank) for penalty in tried]
    return chosen, path.fits[chosen], curve

"""Choose a nuclear-norm penalty by Akaike's criterion, with few solves."""

from collections.abc import Callable
from itertools import pairwise
from math import inf
from typing import Protocol, TypeVar

from rankfill.common.progress import announce

STEP = 0.7
MOST_STEPS = 20
MOST_REFINEMENTS = 4
_FEW = 8


class Fit(Protocol):
    @property
    def loss(self) -> float: ...

    @property
    def rank(self) -> int: ...


FitT = TypeVar("FitT", bound=Fit)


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
    fits: dict[float, FitT] = {}

    def visit(penalty: float, start: FitT | None) -> None:
        fits[penalty] = solve(penalty, start)
        announce(stage, len(fits))

    def criterion(loss: float, rank: float) -> float:
        return 2 * loss + 2 * rank * (sum(shape) - rank)

    def aic(penalty: float) -> float:
        return criterion(fits[penalty].loss, fits[penalty].rank)

    visit(largest, None)
    penalty, floods = largest, 0
    for _ in range(MOST_STEPS if largest > 0 else 0):
        previous = fits[penalty]
        penalty = min(STEP * penalty, first)
        visit(penalty, previous)
        # A rise alone proves little, since factors enter shrunk to nothing and pay their way later. The loss that
        # shrinkage costs goes as the penalty squared, so the last step shows how much of it is left to win back.
        recoverable = (previous.loss - fits[penalty].loss) * STEP**2 / (1 - STEP**2)
        if aic(penalty) - 2 * max(recoverable, 0) > min(map(aic, fits)):
            break
        # Real factors arrive together and stop. Noise keeps coming.
        risen = aic(penalty) > min(map(aic, fits))
        floods = (floods + 1) * (risen and fits[penalty].rank > 2 * previous.rank + _FEW)
        if floods == 2 or (risen and STEP * penalty < edge):
            break

    for _ in range(refinements):
        best, guesses = min(map(aic, fits)), []
        for low, high in pairwise(sorted(fits)):
            loose, tight = fits[low], fits[high]
            # In between, AIC can be no lower than with the one's loss and the other's rank.
            if criterion(loose.loss, tight.rank) < best:
                # Ranks arrive ever faster as the penalty falls, so fewer than half are in by the midpoint.
                guess = criterion((loose.loss + tight.loss) / 2, (loose.rank + 2 * tight.rank) / 3)
                guesses.append((guess, low, high))
        if not guesses:
            break
        _, low, high = min(guesses)
        visit((low * high) ** 0.5, fits[high])

    tried = sorted(fits, reverse=True)
    chosen = min(tried, key=aic)
    return chosen, fits[chosen], [(penalty, aic(penalty), fits[penalty].rank) for penalty in tried]

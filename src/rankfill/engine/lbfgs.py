"""Limited-memory BFGS for long float32 vectors, with the vector work on the thread pool."""

from collections.abc import Callable

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.engine import tables, threads

_MEMORY = 5
_BACKTRACKS = 12
_ROUNDING = 1e-4  # a relative change in the objective below this is lost in single precision
_SUFFICIENT_DECREASE = 1e-4  # Armijo's constant

Objective = Callable[[Floats], tuple[float, Floats]]


class _History:
    """The latest steps, then the matching changes in the gradient, then the gradient; and their Gram matrix.

    Every search direction combines these vectors, so the recursion runs on coefficients and never reads a long vector.
    """

    def __init__(self, point: Floats, gradient: Floats) -> None:
        self.vectors = np.zeros((2 * _MEMORY + 1, len(point)), point.dtype)
        self.vectors[-1] = gradient
        self.gram = np.zeros((len(self.vectors), len(self.vectors)))
        self.gram[-1, -1] = gradient @ gradient
        self.pairs: list[int] = []  # the usable pairs of a step and its change, oldest first
        self.parts = tables.slices(len(point), 1)

    def direction(self) -> Floats:
        """The search direction's coefficients, by the two-loop recursion."""
        gram, pairs = self.gram, self.pairs
        coefficients = np.zeros(len(gram))
        coefficients[-1] = -1.0

        amounts = {}
        for pair in reversed(pairs):
            amounts[pair] = gram[pair] @ coefficients / gram[pair, _MEMORY + pair]
            coefficients[_MEMORY + pair] -= amounts[pair]
        if pairs:
            change = _MEMORY + pairs[-1]
            coefficients *= gram[pairs[-1], change] / gram[change, change]
        for pair in pairs:
            coefficients[pair] += amounts[pair] - gram[_MEMORY + pair] @ coefficients / gram[pair, _MEMORY + pair]
        return coefficients

    def advance(self, point: Floats, coefficients: Floats, out: Floats) -> None:
        """out = point + this combination of the vectors."""
        threads.each(lambda part: np.add(point[part], coefficients @ self.vectors[:, part], out=out[part]), self.parts)

    def accept(self, pair: int, point: Floats, trial: Floats, gradient: Floats) -> None:
        """Move `point` to `trial`, and keep that step and its change in the gradient in place of an old `pair`."""
        vectors, gram = self.vectors, self.gram
        change = _MEMORY + pair
        rewritten = [pair, change, 2 * _MEMORY]

        def update(part: slice) -> Floats:
            np.subtract(trial[part], point[part], out=vectors[pair, part])
            np.subtract(gradient[part], vectors[-1, part], out=vectors[change, part])
            vectors[-1, part] = gradient[part]
            point[part] = trial[part]
            return np.stack([vectors[:, part] @ vectors[row, part] for row in rewritten])

        gram[rewritten] = np.sum(threads.each(update, self.parts), axis=0, dtype=np.float64)
        gram[:, rewritten] = gram[rewritten].T

        self.pairs = [other for other in self.pairs if other != pair]
        lengths = np.sqrt(gram[pair, pair] * gram[change, change])
        if gram[pair, change] > 1e-6 * lengths > 0:  # at an exact optimum, the lengths underflow
            self.pairs.append(pair)


def _backtrack(
    evaluate: Objective, history: _History, point: Floats, value: float, trial: Floats
) -> tuple[float, Floats] | None:
    """Leave a better point in `trial`, and return its value and gradient. None if no step lowers the value enough."""
    direction = history.direction()
    slope = float(history.gram[-1] @ direction)
    if not slope < 0:
        return None

    length = 1.0
    for _ in range(_BACKTRACKS):
        history.advance(point, (length * direction).astype(point.dtype), out=trial)
        reached, gradient = evaluate(trial)
        change = reached - value
        if abs(change) < _ROUNDING * abs(value):  # the slopes at both ends measure so small a change better
            change = (length * slope + float(gradient @ (trial - point))) / 2
        if change <= _SUFFICIENT_DECREASE * length * slope:
            return reached, gradient
        parabola_minimum = -slope * length / (2 * (change - slope * length))
        length *= float(np.clip(parabola_minimum, 0.1, 0.5))
    return None


def minimise(evaluate: Objective, point: Floats, steps: int) -> tuple[Floats, float]:
    """The point and value after at most `steps` steps. Variables should be scaled to about unit curvature."""
    value, gradient = evaluate(point)
    history = _History(point, gradient)
    trial = np.empty_like(point)
    point = point.copy()

    for step in range(steps):
        improved = _backtrack(evaluate, history, point, value, trial)
        if improved is None:
            break
        value, gradient = improved
        history.accept(step % _MEMORY, point, trial, gradient)
    return point, value

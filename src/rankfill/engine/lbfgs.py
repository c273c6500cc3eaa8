"""Limited-memory BFGS for long float32 vectors, with the vector work on the thread pool."""

from collections.abc import Callable

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.engine import tables, threads

_MEMORY = 5
_BACKTRACKS = 12
_ROUNDING = 1e-4


def _direction(gram: Floats, pairs: list[int]) -> Floats:
    """The two-loop recursion, on coefficients of the history: steps, then gradient changes, then the gradient."""
    mix = np.zeros(len(gram))
    mix[-1] = -1.0
    amounts = {}
    for pair in reversed(pairs):
        amounts[pair] = gram[pair] @ mix / gram[pair, _MEMORY + pair]
        mix[_MEMORY + pair] -= amounts[pair]
    if pairs:
        change = _MEMORY + pairs[-1]
        mix *= gram[pairs[-1], change] / gram[change, change]
    for pair in pairs:
        mix[pair] += amounts[pair] - gram[_MEMORY + pair] @ mix / gram[pair, _MEMORY + pair]
    return mix


def minimise(evaluate: Callable[[Floats], tuple[float, Floats]], point: Floats, steps: int) -> tuple[Floats, float]:
    """The point and value after at most `steps` steps. Variables should be scaled to about unit curvature."""
    value, gradient = evaluate(point)
    history = np.zeros((2 * _MEMORY + 1, len(point)), point.dtype)
    history[-1] = gradient
    gram = np.zeros((len(history), len(history)))
    gram[-1, -1] = gradient @ gradient
    parts, pairs, trial = tables.slices(len(point), 1), list[int](), np.empty_like(point)
    point = point.copy()

    def advance(mix: Floats) -> None:
        threads.each(lambda part: np.add(point[part], mix @ history[:, part], out=trial[part]), parts)

    def remember(slot: int, gradient: Floats) -> None:
        fresh = [slot, _MEMORY + slot, 2 * _MEMORY]

        def update(part: slice) -> Floats:
            np.subtract(trial[part], point[part], out=history[slot, part])
            np.subtract(gradient[part], history[-1, part], out=history[_MEMORY + slot, part])
            history[-1, part], point[part] = gradient[part], trial[part]
            return np.stack([history[:, part] @ history[line, part] for line in fresh])

        gram[fresh] = np.sum(threads.each(update, parts), axis=0, dtype=np.float64)
        gram[:, fresh] = gram[fresh].T

    for step in range(steps):
        mix = _direction(gram, pairs)
        slope = float(gram[-1] @ mix)
        if not slope < 0:
            break
        length = 1.0
        for _ in range(_BACKTRACKS):
            advance((length * mix).astype(point.dtype))
            reached, gradient = evaluate(trial)
            change = reached - value
            if abs(change) < _ROUNDING * abs(value):  # the slopes at both ends measure so small a change better
                change = (length * slope + float(gradient @ (trial - point))) / 2
            if change <= 1e-4 * length * slope:
                break
            length *= float(np.clip(-slope * length / (2 * (change - slope * length)), 0.1, 0.5))
        else:
            break
        value, slot = reached, step % _MEMORY
        remember(slot, gradient)
        pairs = [pair for pair in pairs if pair != slot]
        lengths = np.sqrt(gram[slot, slot] * gram[_MEMORY + slot, _MEMORY + slot])
        if gram[slot, _MEMORY + slot] > 1e-6 * lengths > 0:  # at an exact optimum, the lengths underflow
            pairs.append(slot)
    return point, value

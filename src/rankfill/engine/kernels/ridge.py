"""Row-wise weighted least squares by conjugate gradients, with a ridge and an optional cap on the row's norm."""

import numpy as np

from rankfill.arrays import Floats, Integers
from rankfill.engine.kernels.vectors import LANES, kernel, load, splat, store, total


@kernel
def _pull(
    first: int, last: int, indices: Integers, values: Floats, share: float, weights: Floats, table: Floats,
    point: Floats, out: Floats,
) -> None:  # fmt: skip
    """out = Σ weight · (share · value − point · x) · x over a row's cells, four at a time."""
    width = table.shape[1]
    zero = splat(out, 0)
    part = out.dtype.type(share)
    for lane in range(0, width, LANES):
        store(out, lane, zero)
    for cell in range(first, last, 4):
        a, b = np.uint64(cell), np.uint64(min(cell + 1, last - 1))
        c, d = np.uint64(min(cell + 2, last - 1)), np.uint64(min(cell + 3, last - 1))
        from_a, from_b, from_c, from_d = indices[a] * width, indices[b] * width, indices[c] * width, indices[d] * width
        at_a = at_b = at_c = at_d = zero
        for lane in range(0, width, LANES):
            own = load(point, lane)
            at_a += own * load(table, from_a + lane)
            at_b += own * load(table, from_b + lane)
            at_c += own * load(table, from_c + lane)
            at_d += own * load(table, from_d + lane)
        at_a = splat(out, weights[a] * (part * values[a] - total(at_a)))
        at_b = splat(out, weights[b] * (part * values[b] - total(at_b))) if cell + 1 < last else zero
        at_c = splat(out, weights[c] * (part * values[c] - total(at_c))) if cell + 2 < last else zero
        at_d = splat(out, weights[d] * (part * values[d] - total(at_d))) if cell + 3 < last else zero
        for lane in range(0, width, LANES):
            value = load(out, lane) + at_a * load(table, from_a + lane) + at_b * load(table, from_b + lane)
            store(out, lane, value + at_c * load(table, from_c + lane) + at_d * load(table, from_d + lane))


@kernel
def _dot(left: Floats, right: Floats) -> float:
    product = splat(left, 0)
    for lane in range(0, len(left), LANES):
        product += load(left, lane) * load(right, lane)
    return np.float64(total(product))


@kernel
def _blend(out: Floats, keep: float, other: Floats, amount: float) -> None:
    """out = keep · out + amount · other."""
    for lane in range(0, len(out), LANES):
        store(out, lane, splat(out, keep) * load(out, lane) + splat(out, amount) * load(other, lane))


@kernel
def improve_rows(
    starts: Integers, indices: Integers, values: Floats, weights: Floats, factors: Floats, table: Floats,
    ridges: Floats, spread: Floats, cap: float, steps: int, relaxation: float,
) -> None:  # fmt: skip
    """Move each row u towards the minimum of ½ Σ w (y − u·x)² + ridge/2 ‖u‖² under ‖u‖² ≤ cap.

    `spread` is the mean of x² by dimension, for a diagonal preconditioner. A row pressed against the cap moves
    along it, with its multiplier added to the ridge; a row inside stops where it meets the cap.
    """
    work = np.zeros((7, table.shape[1]), table.dtype)
    residual, scaled, direction, bent, move, inverse, normal = (
        work[0], work[1], work[2], work[3], work[4], work[5], work[6]
    )  # fmt: skip
    for row in range(len(starts) - 1):
        first, last, point, ridge = starts[row], starts[row + 1], factors[row], np.float64(ridges[row])
        if first == last:
            _blend(point, 0.0, point, 0.0)
            continue
        _pull(first, last, indices, values, 1.0, weights, table, point, residual)
        _blend(residual, 1.0, point, -ridge)
        length, outward = _dot(point, point), _dot(residual, point)
        pressed = length >= cap * (1 - 1e-5) and outward > 0
        if pressed:
            ridge += outward / length
            _blend(residual, 1.0, point, -outward / length)
        mass = 0.0
        for cell in range(first, last):
            mass += weights[np.uint64(cell)]
        for lane in range(0, len(point), LANES):
            diagonal = splat(point, mass) * load(spread, lane) + splat(point, ridge)
            store(inverse, lane, splat(point, 1) / diagonal)
            store(normal, lane, load(point, lane) / diagonal)
        _blend(move, 0.0, point, 0.0)
        previous = floor = 0.0
        for step in range(steps):
            for lane in range(0, len(point), LANES):
                store(scaled, lane, load(inverse, lane) * load(residual, lane))
            if pressed:
                _blend(scaled, 1.0, normal, -_dot(scaled, point) / _dot(normal, point))
            current = _dot(residual, scaled)
            if not current > floor:
                break
            floor = max(floor, current * (1e-10 if work.itemsize == 4 else 1e-24))
            _blend(direction, current / previous if step else 0.0, scaled, 1.0)
            _pull(first, last, indices, values, 0.0, weights, table, direction, bent)
            _blend(bent, 1.0, direction, -ridge)
            curvature = -_dot(direction, bent)
            if not curvature > 0:
                break
            _blend(move, 1.0, direction, current / curvature)
            _blend(residual, 1.0, bent, current / curvature)
            previous = current
        reach, along, size = relaxation, _dot(point, move), _dot(move, move)
        if not pressed and size > 0 and length < cap * (1 - 1e-5):
            reach = min(reach, (np.sqrt(along * along + size * (cap - length)) - along) / size)
        _blend(point, 1.0, move, reach)
        length = _dot(point, point)
        if pressed or length > cap:
            _blend(point, np.sqrt(cap / length), point, 0.0)

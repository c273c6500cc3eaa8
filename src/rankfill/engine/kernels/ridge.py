"""Row-wise weighted least squares by conjugate gradients, with a ridge and an optional cap on the row's norm."""

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.engine.kernels.compiling import kernel
from rankfill.engine.kernels.vectors import LANES, load, prefetch, splat, store, total


@kernel
def _residual_product(
    first: int, last: int, indices: Integers, values: Floats, share: float, weights: Floats, table: Floats,
    point: Floats, out: Floats, wants_product: bool,
) -> float:  # fmt: skip
    """With r = share · value − point · x, write out = Σ weight · r · x over a row's cells, four at a time, if
    `wants_product`; otherwise return Σ weight · r², which takes half the work."""
    width = table.shape[1]
    zero = squares = splat(out, 0)
    part = out.dtype.type(share)
    for lane in range(0, width, LANES):
        store(out, lane, zero)
    for cell in range(first, last, 4):
        a, b = np.uint64(cell), np.uint64(min(cell + 1, last - 1))
        c, d = np.uint64(min(cell + 2, last - 1)), np.uint64(min(cell + 3, last - 1))
        from_a, from_b, from_c, from_d = indices[a] * width, indices[b] * width, indices[c] * width, indices[d] * width
        at_a = at_b = at_c = at_d = zero
        for lane in range(0, width, LANES):
            coordinates = load(point, lane)
            at_a += coordinates * load(table, from_a + lane)
            at_b += coordinates * load(table, from_b + lane)
            at_c += coordinates * load(table, from_c + lane)
            at_d += coordinates * load(table, from_d + lane)
        at_a, at_b = splat(out, part * values[a] - total(at_a)), splat(out, part * values[b] - total(at_b))
        at_c, at_d = splat(out, part * values[c] - total(at_c)), splat(out, part * values[d] - total(at_d))
        by_a = at_a * splat(out, weights[a])
        by_b = at_b * splat(out, weights[b]) if cell + 1 < last else zero
        by_c = at_c * splat(out, weights[c]) if cell + 2 < last else zero
        by_d = at_d * splat(out, weights[d]) if cell + 3 < last else zero
        if not wants_product:
            squares += by_a * at_a + by_b * at_b + by_c * at_c + by_d * at_d
            continue
        # The table's next four rows come from memory while these, now in the cache, are added up.
        a, b = np.uint64(min(cell + 4, last - 1)), np.uint64(min(cell + 5, last - 1))
        c, d = np.uint64(min(cell + 6, last - 1)), np.uint64(min(cell + 7, last - 1))
        next_a, next_b, next_c, next_d = indices[a] * width, indices[b] * width, indices[c] * width, indices[d] * width
        for lane in range(0, width, LANES):
            prefetch(table, next_a + lane)
            prefetch(table, next_b + lane)
            prefetch(table, next_c + lane)
            prefetch(table, next_d + lane)
            value = load(out, lane) + by_a * load(table, from_a + lane) + by_b * load(table, from_b + lane)
            store(out, lane, value + by_c * load(table, from_c + lane) + by_d * load(table, from_d + lane))
    return np.float64(total(squares)) / LANES


@kernel
def _dot(left: Floats, right: Floats) -> float:
    product = splat(left, 0)
    for lane in range(0, len(left), LANES):
        product += load(left, lane) * load(right, lane)
    return np.float64(total(product))


@kernel
def _combine(out: Floats, keep: float, other: Floats, amount: float) -> None:
    """out = keep · out + amount · other."""
    for lane in range(0, len(out), LANES):
        store(out, lane, splat(out, keep) * load(out, lane) + splat(out, amount) * load(other, lane))


@kernel
def _along_cap(
    lengths: tuple[float, float, float], slopes: tuple[float, float], forms: tuple[float, float, float], cap: float,
    pressed: bool, relaxation: float,
) -> tuple[float, float]:  # fmt: skip
    """Amounts of a point p on the cap and of a move m that lower the objective and stay within the cap.

    The triples are quadratic forms at (p, p), (p, m) and (m, m). Pulling a step back onto the cap can undo its gain,
    so the step is halved for as long as that helps.
    """
    best, keep, amount, relaxed = 0.0, 1.0, 0.0, (1.0, 0.0, 0.0)
    for trial in range(24):
        reach = 0.5 ** (trial - 1) if trial else relaxation
        shrink = np.sqrt(cap / (lengths[0] + reach * (2 * lengths[1] + reach * lengths[2])))
        shrink = shrink if pressed else min(shrink, 1.0)
        back, on = shrink - 1, shrink * reach
        change = back * (back * forms[0] / 2 + on * forms[1] - slopes[0]) + on * (on * forms[2] / 2 - slopes[1])
        if not trial:
            relaxed = shrink, on, change
        elif change < best:
            best, keep, amount = change, shrink, on
        elif best < 0:
            break
    if relaxed[2] < 0.3 * best:
        return relaxed[0], relaxed[1]
    if slopes[0] < 0 < forms[0] and -(slopes[0] ** 2) / (2 * forms[0]) < best:  # straight inwards does better
        return max(1 + slopes[0] / forms[0], 0.0), 0.0
    return keep, amount


@kernel
def improve_rows(
    starts: Integers, indices: Integers, values: Floats, weights: Floats, factors: Floats, table: Floats,
    ridges: Floats, mean_squares: Floats, cap: float, steps: int, relaxation: float,
) -> None:  # fmt: skip
    """Move each row u towards the minimum of ½ Σ w (y − u·x)² + ridge/2 ‖u‖² under ‖u‖² ≤ cap.

    `mean_squares` is the mean of x² by dimension, for a diagonal preconditioner. A row pressed against the cap moves
    along it, with its multiplier added to the ridge; a row inside stops where it meets the cap.

    starts (rows + 1); indices, values and weights (cells); factors (rows, width); table (columns, width); ridges
    (rows); mean_squares (width).
    """
    work = np.zeros((7, table.shape[1]), table.dtype)
    residual, scaled, direction, product, move, inverse, normal = (
        work[0], work[1], work[2], work[3], work[4], work[5], work[6]
    )  # fmt: skip
    for row in range(len(starts) - 1):
        first, last, point, ridge = starts[row], starts[row + 1], factors[row], np.float64(ridges[row])
        if first == last:
            _combine(point, 0.0, point, 0.0)
            continue
        _residual_product(first, last, indices, values, 1.0, weights, table, point, residual, steps > 0)
        _combine(residual, 1.0, point, -ridge)
        length, outward = _dot(point, point), _dot(residual, point)
        pressed = length >= cap * (1 - 1e-5) and outward > 0
        if pressed:
            ridge += outward / length
            _combine(residual, 1.0, point, -outward / length)
        mass = 0.0
        for cell in range(first, last):
            mass += weights[np.uint64(cell)]
        for lane in range(0, len(point), LANES):
            diagonal = splat(point, mass) * load(mean_squares, lane) + splat(point, ridge)
            store(inverse, lane, splat(point, 1) / diagonal)
            store(normal, lane, load(point, lane) / diagonal)
        _combine(move, 0.0, point, 0.0)
        previous = floor = gain = 0.0
        for step in range(steps):
            for lane in range(0, len(point), LANES):
                store(scaled, lane, load(inverse, lane) * load(residual, lane))
            if pressed:
                _combine(scaled, 1.0, normal, -_dot(scaled, point) / _dot(normal, point))
            current = _dot(residual, scaled)
            if not current > floor:
                break
            floor = max(floor, current * (1e-10 if work.itemsize == 4 else 1e-24))
            _combine(direction, current / previous if step else 0.0, scaled, 1.0)
            curvature = _residual_product(
                first, last, indices, values, 0.0, weights, table, direction, product, step + 1 < steps
            )
            _combine(product, 1.0, direction, -ridge)
            curvature -= _dot(direction, product)
            if not curvature > 0:
                break
            _combine(move, 1.0, direction, current / curvature)
            _combine(residual, 1.0, product, current / curvature)
            previous, gain = current, gain + current * current / curvature
        reach, along, size = relaxation, _dot(point, move), _dot(move, move)
        if length < cap * (1 - 1e-5):
            if size > 0:
                reach = min(reach, (np.sqrt(along * along + size * (cap - length)) - along) / size)
            _combine(point, 1.0, move, reach)
            continue
        _residual_product(first, last, indices, values, 0.0, weights, table, point, product, steps > 0)
        _combine(product, -1.0, point, np.float64(ridges[row]))
        forms = _dot(product, point), _dot(product, move), gain - (ridge - ridges[row]) * size
        keep, reach = _along_cap((length, along, size), (outward, gain), forms, cap, pressed, relaxation)
        _combine(point, keep, move, reach)

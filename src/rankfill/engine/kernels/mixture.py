"""The E-step of mixtures over rows with gaps, sixteen components at a time, one to a lane. All in float32.

A *batch* is (blocks, 1 + p + p(p + 1)/2 + levels, LANES): for each component, the logarithm of its weight over its
normalising constant, its mean, its packed precision, and the logarithm of each level's probability. Every `size` lanes
in a row make one mixture, a *member*. Rows are `values` (n, p), with NaN at the gaps, and `codes` (n, categories),
each a place among all the levels or −1. Rows with one pattern of gaps should stand together, to share their solves.

With precision P, gaps m and a residual r that is zero at m, the gaps' conditional mean is −P_mm⁻¹ (P r)_m.
"""

import numpy as np

from rankfill.common.arrays import Array, Floats, Integers
from rankfill.engine.kernels.gaussian import invert
from rankfill.engine.kernels.vectors import LANES, bits_from_float, float_from_bits, kernel, load, splat, store, total

single = np.float32
_NEGLIGIBLE = 1e-4  # a block of components with less of a row than this is passed over
SHARE, SCALE, VOLUME, SCRATCH = range(4)  # the lines of `lanes`

Workspace = tuple[Array, Array, Array, Array, Array]


def workspace(batch: Floats, width: int) -> Workspace:
    """The gaps then the other columns, and their count; by block, minus the gaps' covariance and the residuals;
    four numbers for each lane; and three scratch vectors."""
    blocks = len(batch)
    tables = (
        (blocks, width * (width + 1) // 2 + 1, LANES),
        (blocks, width + 1, LANES),
        (4, blocks * LANES),
        (3, width + 1, LANES),
    )
    inverses, residuals, lanes, vectors = (np.zeros(shape, single) for shape in tables)
    return np.zeros(width + 1, np.int64), inverses, residuals, lanes, vectors


@kernel
def _logarithms(numbers: Floats, count: int) -> None:
    """In place, to about 1e-6, in a loop that vectorises."""
    for at in range(count):
        bits = bits_from_float(max(numbers[at], single(1e-30)))
        power = np.int32((bits - np.int32(0x3F3504F3)) >> 23)
        rest = float_from_bits(np.int32(bits - (power << 23)))
        ratio = (rest - single(1)) / (rest + single(1))
        square = ratio * ratio
        series = single(2) + square * (single(2 / 3) + square * (single(2 / 5) + square * single(2 / 7)))
        numbers[at] = single(power) * single(0.6931471806) + ratio * series


@kernel
def _softmax(shares: Floats, size: int) -> None:
    """Of each member's log-likelihoods, in place."""
    for first in range(0, len(shares), size):
        top = shares[first]
        for lane in range(first + 1, first + size):
            top = max(top, shares[lane])
        for lane in range(first, first + size):
            shares[lane] -= top
    for lane in range(len(shares)):
        exponent = max(shares[lane], single(-30))
        power = np.int32(exponent * single(1.442695041) - single(0.5))
        rest = exponent - single(power) * single(0.6931471806)
        series = single(1) + rest * (single(1) + rest * (single(0.5) + rest * (single(1 / 6) + rest * single(1 / 24))))
        shares[lane] = series * float_from_bits(np.int32((power + 127) << 23))
    for first in range(0, len(shares), size):
        whole = single(0)
        for lane in range(first, first + size):
            whole += shares[lane]
        for lane in range(first, first + size):
            shares[lane] /= whole


@kernel
def condition(
    values: Floats, codes: Integers, row: int, first: bool, batch: Floats, size: int, freedom: float,
    places: Integers, inverses: Floats, residuals: Floats, lanes: Floats, vectors: Floats,
) -> None:  # fmt: skip
    """Leave in the workspace a row's completed residuals, its SHARE of each component, and the weight (SCALE) that
    Student's t with this `freedom` gives it; 0 is Gaussian."""
    width, depth, count, gaps, changed = values.shape[1], batch.shape[1], lanes.shape[1], 0, first
    for column in range(width):
        if np.isnan(values[row, column]):
            changed = changed or bool(gaps >= places[width] or places[gaps] != column)
            places[gaps] = column
            gaps += 1
    changed = changed or gaps != int(places[width])
    places[width], seen = gaps, gaps
    for column in range(width):
        if not np.isnan(values[row, column]):
            places[seen] = column
            seen += 1
    zero, stride = splat(batch, 0), (width + 1) * LANES
    for block in range(len(batch)):
        start, own, inverse = block * depth * LANES, block * stride, block * inverses.shape[1] * LANES
        matrix = start + (1 + width) * LANES
        if changed:
            place = inverse
            for at in range(gaps):
                line = matrix + places[at] * (places[at] + 1) // 2 * LANES
                for other in range(at + 1):
                    store(inverses, place, load(batch, line + places[other] * LANES))
                    place += LANES
            invert(inverses[block], gaps, vectors[0], vectors[1])
            _logarithms(vectors[1].reshape(-1), gaps * LANES)
            volume = zero
            for at in range(gaps):
                volume += load(vectors, stride + at * LANES)
            store(lanes, VOLUME * count + block * LANES, volume)

        square = zero
        for at in range(gaps, width):
            column = places[at]
            residual = splat(batch, values[row, column]) - load(batch, start + (1 + column) * LANES)
            store(residuals, own + column * LANES, residual)
            line, product = matrix + column * (column + 1) // 2 * LANES, zero
            for other in range(gaps, at):
                product += load(batch, line + places[other] * LANES) * load(residuals, own + places[other] * LANES)
            square += residual * (product + product + residual * load(batch, line + column * LANES))
        for at in range(gaps):
            product = zero
            for other in range(gaps, width):
                high, low = max(places[at], places[other]), min(places[at], places[other])
                entry = load(batch, matrix + (high * (high + 1) // 2 + low) * LANES)
                product += entry * load(residuals, own + places[other] * LANES)
            store(vectors, at * LANES, product)
        for at in range(gaps):
            residual = zero
            for other in range(gaps):
                high, low = max(at, other), min(at, other)
                residual += load(inverses, inverse + (high * (high + 1) // 2 + low) * LANES) * load(
                    vectors, other * LANES
                )
            store(residuals, own + places[at] * LANES, residual)
            square += residual * load(vectors, at * LANES)

        likelihood = load(batch, start) - splat(batch, 0.5) * load(lanes, VOLUME * count + block * LANES)
        for category in range(codes.shape[1]):
            if codes[row, category] >= 0:
                likelihood += load(batch, matrix + (width * (width + 1) // 2 + codes[row, category]) * LANES)
        store(lanes, SHARE * count + block * LANES, likelihood)
        store(lanes, SCRATCH * count + block * LANES, square)

    half = single(0.5)
    if freedom > 0:
        half, inverse_freedom = single((freedom + width - gaps) / 2), single(1 / freedom)
        for lane in range(count):
            lanes[SCRATCH, lane] = single(1) + max(lanes[SCRATCH, lane], single(0)) * inverse_freedom
            lanes[SCALE, lane] = single(2) * half * inverse_freedom / lanes[SCRATCH, lane]
        _logarithms(lanes[SCRATCH], count)
    elif first:
        for lane in range(count):
            lanes[SCALE, lane] = 1
    for lane in range(count):
        lanes[SHARE, lane] -= half * lanes[SCRATCH, lane]
    _softmax(lanes[SHARE], size)


@kernel
def accumulate(
    values: Floats, codes: Integers, bags: Floats, batch: Floats, size: int, freedom: float, sums: Floats,
    places: Integers, inverses: Floats, residuals: Floats, lanes: Floats, vectors: Floats,
) -> None:  # fmt: skip
    """Add each row's expected statistics about the present means, times its weight in each member: bags (n, members).

    sums has a batch's shape and one more line: shares, residuals, their packed squares, levels, and scaled shares.
    """
    width, depth, count, first = values.shape[1], sums.shape[1], lanes.shape[1], True
    for row in range(len(values)):
        if bags.shape[1] == 1 and bags[row, 0] == 0:
            continue
        condition(values, codes, row, first, batch, size, freedom, places, inverses, residuals, lanes, vectors)
        first = False
        for member in range(bags.shape[1]):
            for lane in range(member * size, (member + 1) * size):
                lanes[SHARE, lane] *= bags[row, member]
        for block in range(len(batch)):
            share = load(lanes, SHARE * count + block * LANES)
            if total(share) < _NEGLIGIBLE:
                continue
            start, own = block * depth * LANES, block * (width + 1) * LANES
            scaled, last = share * load(lanes, SCALE * count + block * LANES), start + (depth - 1) * LANES
            store(sums, start, load(sums, start) + share)
            store(sums, last, load(sums, last) + scaled)
            matrix = place = start + (1 + width) * LANES
            for column in range(0, width * LANES, LANES):
                weighted = scaled * load(residuals, own + column)
                store(sums, start + LANES + column, load(sums, start + LANES + column) + weighted)
                for other in range(0, column + LANES, LANES):
                    store(sums, place + other, load(sums, place + other) + weighted * load(residuals, own + other))
                place += column + LANES
            for category in range(codes.shape[1]):
                if codes[row, category] >= 0:
                    level = place + codes[row, category] * LANES
                    store(sums, level, load(sums, level) + share)
            place = block * inverses.shape[1] * LANES
            for at in range(places[width]):
                for other in range(at + 1):
                    entry = matrix + (places[at] * (places[at] + 1) // 2 + places[other]) * LANES
                    store(sums, entry, load(sums, entry) - share * load(inverses, place))
                    place += LANES


@kernel
def predict(
    values: Floats, codes: Integers, bags: Floats, batch: Floats, size: int, freedom: float,
    chances: Floats, everywhere: bool, moments: Floats, out: Floats, shares: Floats,
    places: Integers, inverses: Floats, residuals: Floats, lanes: Floats, vectors: Floats,
) -> None:  # fmt: skip
    """Add each member's mean, its square and its second moment, times bags (n, members), to out (n, 3, p + levels).

    That is done at the gaps or `everywhere`: an observed number then gets its mean given the rest of the completed
    row. chances (blocks, levels, LANES) are the levels' probabilities, and moments (2, p + levels, LANES) is scratch.
    If shares (n, lanes) has any rows, it gets each row's share of each component.
    """
    width, depth, count, first = values.shape[1], batch.shape[1], lanes.shape[1], True
    whole, zero, one = out.shape[2], splat(batch, 0), splat(batch, 1)
    for row in range(len(values)):
        if bags.shape[1] == 1 and bags[row, 0] == 0:
            continue
        condition(values, codes, row, first, batch, size, freedom, places, inverses, residuals, lanes, vectors)
        first, gaps = False, places[width]
        for lane in range(count if len(shares) else 0):
            shares[row, lane] = lanes[SHARE, lane]
        for place in range(0, 2 * whole * LANES, LANES):
            store(moments, place, zero)
        for block in range(len(batch)):
            share = load(lanes, SHARE * count + block * LANES)
            if total(share) < _NEGLIGIBLE * _NEGLIGIBLE:
                continue
            start, own = block * depth * LANES, block * (width + 1) * LANES
            matrix, stretch = start + (1 + width) * LANES, one / load(lanes, SCALE * count + block * LANES)
            for at in range(width if everywhere else gaps):
                column = places[at]
                mean = load(batch, start + (1 + column) * LANES) + load(residuals, own + column * LANES)
                if at < gaps:
                    variance = zero - load(inverses, (block * inverses.shape[1] + at * (at + 3) // 2) * LANES)
                else:
                    variance, product = one / load(batch, matrix + column * (column + 3) // 2 * LANES), zero
                    for other in range(width):
                        high, low = max(column, other), min(column, other)
                        entry = load(batch, matrix + (high * (high + 1) // 2 + low) * LANES)
                        product += entry * load(residuals, own + other * LANES)
                    mean -= variance * product
                place, second = column * LANES, (whole + column) * LANES
                store(moments, place, load(moments, place) + share * mean)
                store(moments, second, load(moments, second) + share * (mean * mean + stretch * variance))
            for level in range(whole - width):
                place = (width + level) * LANES
                store(
                    moments,
                    place,
                    load(moments, place) + share * load(chances, (block * (whole - width) + level) * LANES),
                )
        for column in range(whole):
            for member in range(bags.shape[1]):
                if size >= LANES:
                    average, square = (
                        total(load(moments, column * LANES)),
                        total(load(moments, (whole + column) * LANES)),
                    )
                else:
                    average = square = single(0)
                    for lane in range(member * size, (member + 1) * size):
                        average += moments[0, column, lane]
                        square += moments[1, column, lane]
                out[row, 0, column] += bags[row, member] * average
                out[row, 1, column] += bags[row, member] * average * average
                out[row, 2, column] += bags[row, member] * (square if column < width else average)

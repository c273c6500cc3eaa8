"""EM for mixtures over rows with gaps, sixteen components at a time, one to a lane. All in float32.

A *batch* is (blocks, 1 + p + p(p + 1)/2 + levels, LANES): for each component, the logarithm of its weight over its
normalising constant, its mean, its packed precision, and the logarithm of each level's probability. Every `size` lanes
side by side make one mixture, a *member*. Rows are `values` (n, p), with NaN at the gaps, and `codes` (n, categories),
each a place among all the levels or −1. `bags` (n, LANES) holds each row's weight in each lane's member, and `rows`
lists those with any. Rows with one pattern of gaps should stand together, to share their solves.

With precision P, gaps m and a residual r that is zero at m, the gaps' conditional mean is −P_mm⁻¹ (P r)_m.

A row's *share* of a component is its responsibility. Its `turn` is its position in the tile of rows being worked on.
"""

import math
from typing import Any

import numpy as np

from rankfill.common.arrays import Array, Booleans, Floats, Integers
from rankfill.engine import tables
from rankfill.engine.kernels import gaussian
from rankfill.engine.kernels.compiling import kernel
from rankfill.engine.kernels.gaussian import invert
from rankfill.engine.kernels.vectors import (
    LANES,
    exponent,
    group_maximum,
    group_total,
    load,
    maximum,
    power_of_two,
    splat,
    store,
    total,
)

_NEGLIGIBLE = 1e-4  # a block of components with less of a row than this is passed over
_TILE = 16  # rows go through a block together, while it is in the nearest cache
_LEAST_VARIANCE = 2e-4  # single precision cannot hold a tighter component
_MEAN_ROWS, _LEVEL_ROWS = 0.02, 2.0  # the table's own mean and shares count for this many rows in each component
_POOLED_ROWS, _POOLED_ROWS_A_COLUMN = 3.0, 0.35  # and the pooled covariance for the larger of these
_DROPPED = -1e9


def lanes_for(*shape: int) -> Floats:
    """An array of (*shape, LANES) that is cache-aligned, with nothing in it yet."""
    return tables.empty(math.prod(shape), LANES, np.float32).reshape(*shape, LANES)


def workspace(batch: Floats, width: int) -> tuple[Array, ...]:
    """The arrays that the kernels work in, for one tile of rows, in the order of their arguments.

    For each row, `places` holds its gaps and then its other columns, its count of gaps, and the row whose solve it
    shares; its last column is a list of rows. `entries` holds the offset of each entry in a packed matrix.
    """
    places = np.zeros((_TILE, width + 3), np.int64)
    entries = gaussian.places(width) * LANES

    blocks = len(batch)
    inverses = lanes_for(blocks, _TILE, width * (width + 1) // 2 + 1)  # minus the gaps' covariance
    residuals = lanes_for(blocks, _TILE, width + 1)  # completed at the gaps; then, in block 0, the log-likelihood
    shares = lanes_for(blocks, _TILE)
    scales = lanes_for(blocks, _TILE)  # the expected precisions under Student's t

    work = lanes_for(width + 1, _TILE)
    spare = lanes_for(width + 1, _TILE)
    return places, entries, inverses, residuals, shares, scales, work, spare


@kernel
def _logarithm(numbers: Any, one: Any) -> Any:
    """Of positive lanes, to about 1e-6."""
    power = exponent(numbers)
    rest = numbers * power_of_two(splat(one, 0) - power)
    ratio = (rest - one) / (rest + one)
    square = ratio * ratio
    series = splat(one, 2 / 3) + square * (splat(one, 2 / 5) + square * splat(one, 2 / 7))
    return power * splat(one, 0.6931471806) + ratio * (splat(one, 2) + square * series)


@kernel
def _log_product(pivots: Floats, count: int) -> Any:
    """Four pivots' product stays within single precision."""
    one, out = splat(pivots, 1), splat(pivots, 0)
    for first in range(0, count, 4):
        product = one
        for index in range(first, min(first + 4, count)):
            product = product * maximum(load(pivots, index * LANES), splat(pivots, 1e-9))
        out += _logarithm(product, one)
    return out


@kernel
def _arrange(values: Floats, rows: Integers, places: Integers) -> None:
    width = values.shape[1]
    for turn in range(len(rows)):
        row, gaps, same = rows[turn], 0, turn > 0
        for column in range(width):
            places[turn, gaps] = column
            gaps += np.isnan(values[row, column])
        seen = gaps
        for column in range(width):
            places[turn, seen] = column
            seen += not np.isnan(values[row, column])
        places[turn, width] = gaps
        for index in range(width + 1):
            same &= places[turn, index] == places[turn - 1, index]
        places[turn, width + 1] = places[turn - 1, width + 1] if same else turn


@kernel
def _softmax(shares: Floats, turn: int, size: int) -> Any:
    """Of each member's log-likelihoods for one row of the tile, in place. Returns the row's own log-likelihoods."""
    first, last, step = turn * LANES, shares.size, _TILE * LANES
    top, normaliser, one, magic = load(shares, first), splat(shares, 0), splat(shares, 1), splat(shares, 1.5 * 2**23)
    for place in range(first, last, step):
        top = maximum(load(shares, place), top)
    top = group_maximum(top, size)
    for place in range(first, last, step):
        log_share = maximum(load(shares, place) - top, splat(one, -30))
        power = log_share * splat(one, 1.442695041) + magic - magic  # which rounds it
        rest = log_share - power * splat(one, 0.6931471806)
        series = splat(one, 1 / 2) + rest * (splat(one, 1 / 6) + rest * splat(one, 1 / 24))
        share = (one + rest * (one + rest * series)) * power_of_two(power)
        store(shares, place, share)
        normaliser += share
    normaliser = group_total(normaliser, size)
    inverse = one / normaliser
    for place in range(first, last, step):
        store(shares, place, load(shares, place) * inverse)
    return top + _logarithm(normaliser, one)


@kernel
def _squares(batch: Floats, block: int, count: int, places: Integers, residuals: Floats, out: Floats) -> None:
    """rᵀPr for the `count` listed rows, four at a time so that they share the reading of P."""
    width, zero = places.shape[1] - 3, splat(batch, 0)
    for index in range(0, count, 4):
        first, second = (
            block * _TILE + places[index, width + 2],
            block * _TILE + places[min(index + 1, count - 1), width + 2],
        )
        third = block * _TILE + places[min(index + 2, count - 1), width + 2]
        fourth = block * _TILE + places[min(index + 3, count - 1), width + 2]
        stride, row_start = (width + 1) * LANES, (block * batch.shape[1] + 1 + width) * LANES
        one = two = three = four = zero
        for column in range(0, width * LANES, LANES):
            a = b = c = d = zero
            for other in range(0, column + LANES, LANES):
                entry = load(batch, row_start + other) * splat(batch, 1 + (other < column))
                a += entry * load(residuals, first * stride + other)
                b += entry * load(residuals, second * stride + other)
                c += entry * load(residuals, third * stride + other)
                d += entry * load(residuals, fourth * stride + other)
            row_start += column + LANES
            one += a * load(residuals, first * stride + column)
            two += b * load(residuals, second * stride + column)
            three += c * load(residuals, third * stride + column)
            four += d * load(residuals, fourth * stride + column)
        store(out, first * LANES, one)
        store(out, second * LANES, two)
        store(out, third * LANES, three)
        store(out, fourth * LANES, four)


@kernel
def _condition(
    values: Floats, codes: Integers, rows: Integers, near: Booleans, batch: Floats, size: int,
    degrees_of_freedom: float,
    places: Integers, entries: Integers, inverses: Floats, residuals: Floats, shares: Floats, scales: Floats,
    work: Floats, spare: Floats,
) -> None:  # fmt: skip
    """Fill the workspace for a tile of rows. A `degrees_of_freedom` of 0 is Gaussian.

    A row has no share of a block that it is not `near` (n, blocks).
    """
    width, zero, one = values.shape[1], splat(batch, 0), splat(batch, 1)
    _arrange(values, rows, places)
    for block in range(len(batch)):
        start, log_determinant, listed, solved = block * batch.shape[1] * LANES, zero, 0 * block, -1
        matrix = start + (1 + width) * LANES
        for turn in range(len(rows)):
            store(shares, (block * _TILE + turn) * LANES, splat(one, 2 * _DROPPED))
            places[listed, width + 2] = turn
            listed += near[rows[turn], block]
        for place in range(listed):
            turn = places[place, width + 2]
            row, residual_at = rows[turn], (block * _TILE + turn) * (width + 1) * LANES
            for column in range(width):
                residual = splat(batch, values[row, column]) - load(batch, start + (1 + column) * LANES)
                store(residuals, residual_at + column * LANES, zero if np.isnan(values[row, column]) else residual)
        _squares(batch, block, listed, places, residuals, shares)
        for place in range(listed):
            turn = places[place, width + 2]
            row, gaps, block_row = rows[turn], places[turn, width], block * _TILE + turn
            residual_at, square = block_row * (width + 1) * LANES, load(shares, block_row * LANES)
            inverse = (block * _TILE + places[turn, width + 1]) * inverses.shape[2] * LANES
            if places[turn, width + 1] != solved:
                for index in range(gaps):
                    for other in range(index + 1):
                        entry = load(batch, matrix + entries[places[turn, index], places[turn, other]])
                        store(inverses, inverse + entries[index, other], entry)
                invert(inverses, inverse, gaps, work, spare)
                log_determinant, solved = _log_product(spare, gaps), places[turn, width + 1]
            for index in range(gaps):
                gap, product = np.uint64(places[turn, index]), zero
                for other in range(width):
                    product += load(batch, matrix + entries[gap, other]) * load(residuals, residual_at + other * LANES)
                store(work, index * LANES, product)
            for index in range(gaps):
                residual = zero
                for other in range(gaps):
                    residual += load(inverses, inverse + entries[index, other]) * load(work, other * LANES)
                store(residuals, residual_at + places[turn, index] * LANES, residual)
                square += residual * load(work, index * LANES)

            scale = one
            if degrees_of_freedom > 0:
                spread, count = (
                    one + maximum(square, zero) * splat(one, 1 / degrees_of_freedom),
                    degrees_of_freedom + width - gaps,
                )
                scale, square = (
                    splat(one, count / degrees_of_freedom) / spread,
                    splat(one, count) * _logarithm(spread, one),
                )
            likelihood = load(batch, start) - splat(one, 0.5) * (log_determinant + square)
            for category in range(codes.shape[1]):
                if codes[row, category] >= 0:
                    likelihood += load(batch, matrix + (width * (width + 1) // 2 + codes[row, category]) * LANES)
            store(shares, block_row * LANES, likelihood)
            store(scales, block_row * LANES, scale)
    for turn in range(len(rows)):
        store(residuals, (turn * (width + 1) + width) * LANES, _softmax(shares, turn, size))


@kernel
def _add(table: Floats, place: int, vector: Any) -> None:
    store(table, place, load(table, place) + vector)


@kernel
def accumulate(
    values: Floats, codes: Integers, rows: Integers, bags: Floats, near: Booleans, batch: Floats, size: int,
    degrees_of_freedom: float, sums: Floats,
    places: Integers, entries: Integers, inverses: Floats, residuals: Floats, shares: Floats, scales: Floats,
    work: Floats, spare: Floats,
) -> float:  # fmt: skip
    """The E-step: add each row's expected statistics about the present means, times its weight in each member.

    sums is a batch with one more entry a block: shares, residuals, their packed squares, levels, and scaled shares.
    A row stops being `near` a block of which it has next to no share. Returns the log-likelihood, summed
    over the lanes, up to a constant.
    """
    width, depth, zero, stride = values.shape[1], sums.shape[1], splat(sums, 0), _TILE * LANES
    scratch = places, entries, inverses, residuals, shares, scales, work, spare
    log_likelihood = 0.0
    for first in range(0, len(rows), _TILE):
        tile = rows[first : first + _TILE]
        _condition(values, codes, tile, near, batch, size, degrees_of_freedom, *scratch)
        for turn in range(len(tile)):
            row_likelihood = load(residuals, (turn * (width + 1) + width) * LANES)
            log_likelihood += total(row_likelihood * load(bags, tile[turn] * LANES))
        for block in range(len(batch)):
            start, kept = block * depth * LANES, 0
            matrix = start + (1 + width) * LANES
            for turn in range(len(tile)):
                row, block_row = tile[turn], block * _TILE + turn
                share = load(shares, block_row * LANES) * load(bags, row * LANES)
                near[row, block] = total(share) >= _NEGLIGIBLE
                if not near[row, block]:
                    continue
                scaled = share * load(scales, block_row * LANES)
                _add(sums, start, share)
                _add(sums, start + (depth - 1) * LANES, scaled)
                for column in range(width):
                    residual = load(residuals, (block_row * (width + 1) + column) * LANES)
                    store(work, column * stride + kept, residual)
                    store(spare, column * stride + kept, scaled * residual)
                    _add(sums, start + (1 + column) * LANES, scaled * residual)
                kept += LANES
                for category in range(codes.shape[1]):
                    if codes[row, category] >= 0:
                        _add(sums, matrix + (width * (width + 1) // 2 + codes[row, category]) * LANES, share)
                place = (block * _TILE + places[turn, width + 1]) * inverses.shape[2] * LANES
                for index in range(places[turn, width]):
                    row_start = matrix + places[turn, index] * (places[turn, index] + 1) // 2 * LANES
                    for other in range(index + 1):
                        _add(sums, row_start + places[turn, other] * LANES, zero - share * load(inverses, place))
                        place += LANES
            for column in range(width):
                row_start = matrix + column * (column + 1) // 2 * LANES
                for other in range(0, column + 1, 2):
                    even = odd = zero
                    for index in range(0, kept, LANES):
                        weighted = load(spare, column * stride + index)
                        even += weighted * load(work, other * stride + index)
                        odd += weighted * load(work, min(other + 1, column) * stride + index)
                    _add(sums, row_start + other * LANES, even)
                    if other < column:
                        _add(sums, row_start + (other + 1) * LANES, odd)
    return log_likelihood


@kernel
def maximise(
    sums: Floats, batch: Floats, width: int, size: int, ridge: float, fewest: float, ends: Integers,
    level_shares: Floats, pooled: Floats, work: Floats, spare: Floats,
) -> None:  # fmt: skip
    """The M-step, in place. Each covariance is shrunk to its member's pooled one, and that to its diagonal by `ridge`
    rows. A component with under `fewest` rows is dropped.

    `ends` says where each category's levels end, and `level_shares` holds their shares in the table.
    pooled (triangle, LANES) starts at zero.
    """
    zero, one, triangle = splat(sums, 0), splat(sums, 1), width * (width + 1) // 2
    depth, levels, together = batch.shape[1], 1 + width + triangle, zero
    for block in range(len(batch)):
        start, means = block * (depth + 1) * LANES, (block * depth + 1) * LANES
        scaled, place = load(sums, start + depth * LANES), 0
        together += load(sums, start)
        for column in range(0, width * LANES, LANES):
            first, before = load(sums, start + LANES + column), load(batch, means + column)
            step = (first - splat(one, _MEAN_ROWS) * before) / (scaled + splat(one, _MEAN_ROWS))
            store(work, column, step)
            store(batch, means + column, before + step)
            for other in range(0, column + LANES, LANES):
                scatter = load(sums, start + (1 + width) * LANES + place) - step * load(sums, start + LANES + other)
                scatter += (scaled * step - first) * load(work, other)
                store(batch, means + width * LANES + place, scatter)
                _add(pooled, place, scatter)
                place += LANES
    together, pooling = group_total(together, size), splat(one, max(_POOLED_ROWS, _POOLED_ROWS_A_COLUMN * width))
    weight = pooling / maximum(together - splat(one, size), splat(one, 0.5) * together + splat(one, 1e-3))
    for block in range(len(batch)):
        start, batch_at, place = block * (depth + 1) * LANES, block * depth * LANES, 0
        counts, matrix = load(sums, start), batch_at + (1 + width) * LANES
        share, apart = one / (maximum(counts - one, zero) + pooling), together / (together + splat(one, ridge))
        for column in range(width):
            for other in range(column + 1):
                prior = weight * group_total(load(pooled, place), size) * (one if other == column else apart)
                floor = splat(one, _LEAST_VARIANCE * (other == column))
                store(batch, matrix + place, (load(batch, matrix + place) + prior) * share + floor)
                place += LANES
        invert(batch, matrix, width, work, spare)
        store(
            batch, batch_at, _logarithm(counts + splat(one, 1e-3), one) - splat(one, 0.5) * _log_product(spare, width)
        )
        flaws = zero  # or NaN, where an entry is not finite
        for place in range(matrix, matrix + triangle * LANES, LANES):
            store(batch, place, zero - load(batch, place))
            flaws += zero * load(batch, place)
        store(work, 0, flaws)
        for category in range(len(ends)):
            first, level_total = ends[category - 1] if category else 0, splat(one, _LEVEL_ROWS)
            for level in range(first, ends[category]):
                level_total += load(sums, start + (levels + level) * LANES)
            for level in range(first, ends[category]):
                count = load(sums, start + (levels + level) * LANES) + splat(one, _LEVEL_ROWS * level_shares[level])
                store(batch, batch_at + (levels + level) * LANES, _logarithm(count / level_total, one))
        for lane in range(LANES):
            sound = work[0, 0, lane] == 0 and sums[block, 0, lane] >= fewest
            for column in range(width):
                sound &= spare[column // _TILE, column % _TILE, lane] > 0
            if not sound:
                for entry in range(depth):
                    batch[block, entry, lane] = np.log(level_shares[entry - levels]) if entry >= levels else 0.0
                for column in range(width):
                    batch[block, 1 + width + column * (column + 3) // 2, lane] = 1
                batch[block, 0, lane] = _DROPPED


@kernel
def predict(
    values: Floats, codes: Integers, rows: Integers, bags: Floats, near: Booleans, batch: Floats, size: int,
    degrees_of_freedom: float, probabilities: Floats, everywhere: bool, moments: Floats, out: Floats, chosen: Floats,
    places: Integers, entries: Integers, inverses: Floats, residuals: Floats, shares: Floats, scales: Floats,
    work: Floats, spare: Floats,
) -> None:  # fmt: skip
    """Add each member's mean, its square and its second moment, times its weight, to out (n, 3, p + levels).

    That is done at the gaps or `everywhere`: an observed number then gets its mean given the rest of the completed
    row. probabilities (blocks, levels, LANES) are those of the levels, and moments (2, p + levels, LANES) is scratch.
    If chosen (n, components) has any rows, it gets each row's share of each component.
    """
    width, depth, outputs, zero, one = values.shape[1], batch.shape[1], out.shape[2], splat(batch, 0), splat(batch, 1)
    scratch = places, entries, inverses, residuals, shares, scales, work, spare
    for first in range(0, len(rows), _TILE):
        tile = rows[first : first + _TILE]
        _condition(values, codes, tile, near, batch, size, degrees_of_freedom, *scratch)
        for turn in range(len(tile)):
            row, gaps = tile[turn], places[turn, width]
            wanted = width if everywhere else gaps
            for place in range(0, 2 * outputs * LANES, LANES):
                store(moments, place, zero)
            for block in range(len(batch)):
                block_row = block * _TILE + turn
                share = load(shares, block_row * LANES)
                if len(chosen):
                    store(chosen, (row * len(batch) + block) * LANES, share)
                if total(share) < _NEGLIGIBLE * _NEGLIGIBLE:
                    continue
                start, residual_at = block * depth * LANES, block_row * (width + 1) * LANES
                inverse = (block * _TILE + places[turn, width + 1]) * inverses.shape[2] * LANES
                matrix, stretch = start + (1 + width) * LANES, one / load(scales, block_row * LANES)
                for index in range(wanted):
                    column = places[turn, index]
                    mean = load(batch, start + (1 + column) * LANES) + load(residuals, residual_at + column * LANES)
                    if index < gaps:
                        variance = zero - load(inverses, inverse + index * (index + 3) // 2 * LANES)
                    else:
                        variance, product = one / load(batch, matrix + column * (column + 3) // 2 * LANES), zero
                        for other in range(width):
                            entry = load(batch, matrix + entries[column, other])
                            product += entry * load(residuals, residual_at + other * LANES)
                        mean -= variance * product
                    _add(moments, column * LANES, share * mean)
                    _add(moments, (outputs + column) * LANES, share * (mean * mean + stretch * variance))
                for level in range(outputs - width):
                    _add(
                        moments,
                        (width + level) * LANES,
                        share * load(probabilities, (block * (outputs - width) + level) * LANES),
                    )
            weights = load(bags, row * LANES)
            for index in range(wanted + outputs - width):
                column = places[turn, index] if index < wanted else width + index - wanted
                parts = weights * load(moments, column * LANES)
                out[row, 0, column] += total(parts)
                out[row, 1, column] += total(parts * group_total(load(moments, column * LANES), size))
                out[row, 2, column] += total(
                    weights * load(moments, (outputs + column) * LANES) if index < wanted else parts
                )

"""Products between observed cells and dense tables whose width is a multiple of LANES."""

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.engine.kernels.compiling import kernel
from rankfill.engine.kernels.vectors import LANES, load, splat, store, total

STRIP = 2 * LANES


@kernel
def add_products(
    starts: Integers, indices: Integers, coefficients: Floats, table: Floats, out: Floats, skip: int
) -> None:
    """out[i, skip:] += Σ coefficient · table[index] over the cells of row i.

    starts (rows + 1); indices and coefficients (cells); table (columns, width); out (rows, skip + width or more).
    """
    width = table.shape[1]
    # A strip of the table at a time: it stays in cache across rows, and its sums stay in registers.
    for strip in range(0, width, STRIP):
        second = min(STRIP, width - strip) - LANES
        for row in range(len(starts) - 1):
            cell, end = starts[row], starts[row + 1]
            if cell == end:
                continue
            # Even and odd cells have sums of their own, so that no addition waits for the one before it.
            even_low = even_high = odd_low = odd_high = splat(out, 0)
            while cell + 1 < end:
                even, odd = indices[np.uint64(cell)] * width + strip, indices[np.uint64(cell + 1)] * width + strip
                by_even = splat(out, coefficients[np.uint64(cell)])
                by_odd = splat(out, coefficients[np.uint64(cell + 1)])
                even_low += by_even * load(table, even)
                even_high += by_even * load(table, even + second)
                odd_low += by_odd * load(table, odd)
                odd_high += by_odd * load(table, odd + second)
                cell += 2
            if cell < end:
                even, by_even = indices[np.uint64(cell)] * width + strip, splat(out, coefficients[np.uint64(cell)])
                even_low += by_even * load(table, even)
                even_high += by_even * load(table, even + second)
            # In a short strip the two vectors coincide, so both sums are formed before either is stored.
            target = row * out.shape[1] + skip + strip
            low, high = even_low + odd_low + load(out, target), even_high + odd_high + load(out, target + second)
            store(out, target, low)
            store(out, target + second, high)


@kernel
def copy_strip(table: Floats, skip: int, scales: Floats, out: Floats) -> None:
    """out = the columns of the table from `skip` on, each row times its scale. scales (rows); out (rows, strip)."""
    for row in range(out.shape[0]):
        scale = splat(out, scales[row])
        for lane in range(0, out.shape[1], LANES):
            store(out, row * out.shape[1] + lane, scale * load(table, row * table.shape[1] + skip + lane))


@kernel
def cell_products(starts: Integers, indices: Integers, left: Floats, right: Floats, out: Floats) -> None:
    """out[cell] = left[row] · right[index]. starts (rows + 1); left (rows, width); right (columns, width)."""
    width = right.shape[1]
    for row in range(len(starts) - 1):
        for cell in range(starts[row], starts[row + 1]):
            source = indices[np.uint64(cell)] * width
            product = splat(left, 0)
            for lane in range(0, width, LANES):
                product += load(left, row * width + lane) * load(right, source + lane)
            out[np.uint64(cell)] = total(product)


@kernel
def sort_by_column(starts: Integers, indices: Integers, cursors: Integers, rows: Integers, order: Integers) -> None:
    """A counting sort. `cursors` holds where each column begins; `order` gets each cell's place in row order.

    starts (rows + 1); cursors (columns); indices, rows and order (cells).
    """
    for row in range(len(starts) - 1):
        for cell in range(starts[row], starts[row + 1]):
            place = cursors[indices[cell]]
            cursors[indices[cell]] = place + 1
            rows[place] = row
            order[place] = cell


@kernel
def weigh_residuals(values: Floats, weights: Floats, fitted: Floats) -> tuple[float, float]:
    """Overwrite each fitted value a with g = w · (y − a); return Σ g · (y − a) and Σ g · y. All are (cells)."""
    squares = along = 0.0
    for cell in range(len(values)):
        residual = values[cell] - fitted[cell]
        descent = weights[cell] * residual
        fitted[cell] = descent
        squares += np.float64(descent * residual)
        along += np.float64(descent * values[cell])
    return squares, along


@kernel
def pair_dots(left: Floats, right: Floats, rows: Integers, columns: Integers, out: Floats) -> None:
    """out[pair] = left[row] · right[column], in float64, for tables of any width."""
    for pair in range(len(out)):
        row_factors, column_factors, dot = left[rows[pair]], right[columns[pair]], 0.0
        for place in range(len(row_factors)):
            dot += np.float64(row_factors[place]) * np.float64(column_factors[place])
        out[pair] = dot

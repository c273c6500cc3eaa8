"""Records of (row, column, value) as sorted, distinct cells, with few copies of the records."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from rankfill.common.arrays import Array, Floats, Integers
from rankfill.data.labels import Labels
from rankfill.errors import InputError

BLOCK = 1 << 15


def blocks_of(count: int, size: int = BLOCK) -> list[slice]:
    """Working by blocks keeps NumPy's temporaries in the cache, and out of the peak memory."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def arrange(
    rows: Integers,
    columns: Integers,
    values: Array,
    row_labels: Labels,
    column_labels: Labels,
    duplicates: str | None,
    parallel: bool = False,
) -> tuple[Integers, Integers, Floats, list[str]]:
    """New arrays of the cells that have a value, sorted by row then column, each once; and notes on repeats.

    `parallel` uses two threads.
    """
    if duplicates not in (None, "mean", "last"):
        raise InputError(f"--duplicates (duplicates= in Python) must be 'mean' or 'last', not {duplicates!r}.")

    def name(row: Any, column: Any) -> str:
        return f"({row_labels.show(row)}, {column_labels.show(column)})"

    if not np.isfinite(values).all():
        infinite = np.flatnonzero(np.isinf(values))
        if infinite.size:
            cell = name(rows[infinite[0]], columns[infinite[0]])
            raise InputError(
                f"The cell {cell} is infinite. Correct it or, for a gap, give --missing=inf (missing= in Python)."
            )
        present = ~np.isnan(values)
        rows, columns, values = rows[present], columns[present], values[present]

    rows, columns, values = _sort(rows, columns, values, len(row_labels), len(column_labels), parallel)
    repeat = (rows[1:] == rows[:-1]) & (columns[1:] == columns[:-1])
    if not repeat.any():
        return rows, columns, values, []

    clashes = np.flatnonzero(repeat & (values[1:] != values[:-1]))
    if clashes.size and duplicates is None:
        first = clashes[0]
        cell = name(rows[first], columns[first])
        raise InputError(
            f"The cell {cell} has two values, {values[first]:.15g} and {values[first + 1]:.15g}. "
            "Choose with --duplicates mean or --duplicates last (duplicates= in Python). If each row of a file is "
            "a case of its own, give --layout wide."
        )

    ends = np.flatnonzero(np.append(~repeat, True))
    merged = values[ends]
    if duplicates == "mean":
        counts = np.diff(ends, prepend=-1)
        # Averaging the differences leaves exact repeats exact.
        merged += np.add.reduceat(values - np.repeat(merged, counts), ends - counts + 1) / counts
    rule = f"each cell takes its {duplicates} value" if clashes.size else "exact repeats count once"
    return rows[ends], columns[ends], merged, [f"{int(repeat.sum()):,} of the records repeated a cell; {rule}."]


def _sort(
    rows: Integers, columns: Integers, values: Array, height: int, width: int, parallel: bool
) -> tuple[Integers, Integers, Floats]:
    """A stable sort, so that "last" means the last record."""
    count = len(values)
    bits = count.bit_length()
    blocks = blocks_of(count, 4 * BLOCK)

    def keys(records: slice) -> Integers:
        return rows[records].astype(np.int64) * width + columns[records]

    if all(np.all(np.diff(keys(slice(block.start, block.stop + 1))) >= 0) for block in blocks):
        return rows.astype(np.int32), columns.astype(np.int32), values.astype(np.float64)
    if (height * width) << bits > 2**64:
        order = np.argsort(keys(slice(None)), kind="stable")
        return rows[order], columns[order], values[order]

    # With the record's number in the low bits, a plain sort does an argsort's work several times faster.
    packed = np.empty(count, dtype=np.uint64)
    sorted_rows = np.empty(count, dtype=np.int32)
    sorted_columns = np.empty(count, dtype=np.int32)
    sorted_values = packed.view(np.float64)  # each value takes the place of a key that is no longer needed

    def pack(block: slice) -> None:
        packed[block] = keys(block).view(np.uint64) << bits | np.arange(block.start, block.stop, dtype=np.uint64)

    def unpack(block: slice) -> None:
        cells = packed[block] >> bits
        quotients = cells // width
        sorted_rows[block] = quotients
        sorted_columns[block] = cells - quotients * width
        sorted_values[block] = values.take(packed[block].view(np.int64) & (1 << bits) - 1)

    with ThreadPoolExecutor(2) as pool:
        map_blocks = pool.map if parallel else map
        list(map_blocks(pack, blocks))
        packed.sort()
        list(map_blocks(unpack, blocks))
    return sorted_rows, sorted_columns, sorted_values

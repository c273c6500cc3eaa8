"""Turning lines of (row id, column id, value) into sorted, distinct cells, with few copies of the lines."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from rankfill.common.arrays import Array, Floats, Integers
from rankfill.data.labels import Labels, as_ids, as_integer, identity
from rankfill.errors import InputError
from rankfill.tables.times import times_of

_BLOCK = 1 << 15
_SAMPLE = 1 << 19


def factorize(series: nw.Series[Any]) -> tuple[Integers, Labels]:
    """Each line's position among the column's sorted, distinct ids."""
    name = str(series.name)
    absent = series.is_null() | series.is_nan() if series.dtype.is_float() else series.is_null()
    if absent.any():
        raise InputError(f"Record {absent.arg_true()[0] + 1} has no id in {name!r}. Give it one, or remove it.")
    if series.dtype == nw.String and series.implementation.is_polars():
        series = _integers_if_plain(series)
    if series.dtype.is_integer() and len(series):
        ids = series.to_numpy()
        low, high = int(ids.min()), int(ids.max())
        if high - low < max(len(ids), 1 << 20) and high < 2**63:
            return _factorize_compact(ids, low, high, name)
    codes, distinct = _hash_codes(series)
    ranks, labels = _sort_ids(distinct, name, series.dtype.categories if isinstance(series.dtype, nw.Enum) else ())
    positions = np.empty(len(codes), dtype=np.int32)
    for block in _blocks(len(codes)):
        positions[block] = ranks.take(codes[block])
    return positions, labels


def plain_integers(text: pl.Expr) -> pl.Expr:
    """Text as integers; null where it has a sign or a leading zero, or is anything else that would not read back."""
    return pl.when((text >= "1") | (text == "0")).then(text.cast(pl.Int32, strict=False))


def _integers_if_plain(series: nw.Series[Any]) -> nw.Series[Any]:
    """Parsing is quicker than hashing."""
    frame = series.to_polars().to_frame("id")
    for part in (frame.head(100), frame):
        parsed = part.lazy().select(plain_integers(pl.col("id"))).collect(engine="streaming").to_series()
        if parsed.has_nulls():
            return series
    return nw.from_native(parsed, series_only=True)


def _blocks(count: int, size: int = _BLOCK) -> list[slice]:
    """Working by blocks keeps NumPy's temporaries in the cache, and out of the peak memory."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def _factorize_compact(ids: Array, low: int, high: int, name: str) -> tuple[Integers, Labels]:
    """Integers in a narrow range need a lookup table only."""
    present = np.zeros(high - low + 1, dtype=bool)
    for block in _blocks(len(ids)):
        present[ids[block].astype(np.int64) - low] = True
    ranks, codes = np.cumsum(present, dtype=np.int32) - 1, np.empty(len(ids), dtype=np.int32)
    for block in _blocks(len(ids)):
        codes[block] = ranks.take(ids[block].astype(np.int64) - low)
    return codes, Labels(np.flatnonzero(present) + low, name)


def _hash_codes(series: nw.Series[Any]) -> tuple[Array, Array]:
    if series.implementation.is_pandas_like():
        codes, distinct = series.to_native().factorize()
        return codes, as_ids(distinct)
    column = series.to_polars()
    if column.dtype in (pl.Categorical, pl.Enum):
        column = column.cast(pl.String)
    if column.dtype == pl.String:
        return _text_codes(column)
    distinct = column.unique()
    numbers = pl.int_range(len(distinct), dtype=pl.Int32, eager=True)
    return column.replace_strict(distinct, numbers).to_numpy(), as_ids(distinct.to_list())


def _text_codes(column: pl.Series) -> tuple[Array, Array]:
    """Guess each line's id from its hash, through a table filled from a sample, and check the guess against the text.

    That is several times quicker than polars' own coding, which is left with the lines guessed wrong.
    """
    sample = column.gather_every(len(column) // _SAMPLE + 1).unique()
    size = 1 << (16 * len(sample)).bit_length()
    table, codes = np.zeros(size, dtype=np.int32), np.empty(len(column), dtype=np.int32)
    table[sample.hash().to_numpy() % size] = np.arange(len(sample))
    wrong = np.empty(len(column), dtype=bool)
    for block in _blocks(len(column), 4 * _BLOCK):
        lines = column[block]
        codes[block] = table.take(lines.hash().to_numpy().view(np.int64) & (size - 1))
        wrong[block] = (sample.gather(codes[block].view(np.uint32)) != lines).to_numpy()
    rest = column.filter(pl.Series(wrong))
    distinct = pl.concat([sample, rest.unique()]).unique(maintain_order=True)
    codes[wrong] = rest.cast(pl.Enum(distinct)).to_physical().to_numpy()
    return codes, as_ids(distinct)


def _sort_ids(distinct: Array, name: str, levels: tuple[Any, ...]) -> tuple[Integers, Labels]:
    """Ids go in their own order: that of an ordered categorical's `levels`, of numbers, of dates, or else of text."""
    keys = distinct
    if levels:
        keys = Labels.of(list(levels)).search(distinct)
    elif distinct.dtype == object:
        texts = [identity(label) for label in distinct]
        if all(as_integer(text) is not None for text in texts):
            keys = distinct = np.array(list(map(int, texts)), dtype=np.int64)
        elif not all(isinstance(label, int | float) for label in distinct):
            keys = _text_ranks(pl.Series(texts, dtype=pl.String))
    ordered, first, ranks = np.unique(keys, return_index=True, return_inverse=True)
    labels = Labels(distinct[first], name)
    return ranks.astype(np.int32), replace(labels, ranked=tuple(ordered.tolist())) if levels else labels


def _text_ranks(texts: pl.Series) -> Array:
    """Dates sort as dates, and one word around a number, as in t1 to t12, by that number."""
    first = None
    with suppress(InputError):
        first = (times_of(texts, "text") or (None,))[0]
    if first is None and texts.str.replace("[0-9]{1,18}", "#").n_unique() == 1:
        first = texts.str.extract("([0-9]{1,18})").cast(pl.Int64).fill_null(0).to_numpy()
    ranks = texts.rank("dense").to_numpy().astype(np.int64)
    return ranks if first is None else np.unique(first, return_inverse=True)[1] * (len(texts) + 1) + ranks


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
        if (infinite := np.flatnonzero(np.isinf(values))).size:
            cell = name(rows[infinite[0]], columns[infinite[0]])
            raise InputError(f"The cell {cell} is infinite. Correct it, or mark it as missing.")
        present = ~np.isnan(values)
        rows, columns, values = rows[present], columns[present], values[present]
    rows, columns, values = _sort(rows, columns, values, len(row_labels), len(column_labels), parallel)
    repeat = (rows[1:] == rows[:-1]) & (columns[1:] == columns[:-1])
    if not repeat.any():
        return rows, columns, values, []
    clashes = np.flatnonzero(repeat & (values[1:] != values[:-1]))
    if clashes.size and duplicates is None:
        at = clashes[0]
        raise InputError(
            f"The cell {name(rows[at], columns[at])} has two values, {values[at]:.15g} and {values[at + 1]:.15g}. "
            "Choose with --duplicates mean or --duplicates last (duplicates= in Python)."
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
    """A stable sort, so that "last" means the last line."""
    count = len(values)
    bits, blocks = count.bit_length(), _blocks(count, 4 * _BLOCK)

    def keys(lines: slice) -> Integers:
        return rows[lines].astype(np.int64) * width + columns[lines]

    if all(np.all(np.diff(keys(slice(block.start, block.stop + 1))) >= 0) for block in blocks):
        return rows.astype(np.int32), columns.astype(np.int32), values.astype(np.float64)
    if (height * width) << bits > 2**64:
        order = np.argsort(keys(slice(None)), kind="stable")
        return rows[order], columns[order], values[order]
    # With the line number in the low bits, a plain sort does an argsort's work several times faster.
    packed, places = np.empty(count, dtype=np.uint64), [np.empty(count, dtype=np.int32) for _ in range(2)]
    ordered = packed.view(np.float64)  # each value takes the place of a key that is no longer needed

    def pack(block: slice) -> None:
        packed[block] = keys(block).view(np.uint64) << bits | np.arange(block.start, block.stop, dtype=np.uint64)

    def unpack(block: slice) -> None:
        cells = packed[block] >> bits
        places[0][block] = quotients = cells // width
        places[1][block] = cells - quotients * width
        ordered[block] = values.take(packed[block].view(np.int64) & (1 << bits) - 1)

    with ThreadPoolExecutor(2) as pool:
        each = pool.map if parallel else map
        list(each(pack, blocks))
        packed.sort()
        list(each(unpack, blocks))
    return places[0], places[1], ordered

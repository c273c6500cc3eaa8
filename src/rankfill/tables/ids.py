"""A column of ids as sorted, distinct labels, and each record's position among them."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from rankfill.common.arrays import Array, Integers
from rankfill.data.labels import Labels, as_ids, as_integer, identity
from rankfill.data.sorting import BLOCK, blocks_of
from rankfill.errors import InputError
from rankfill.tables.times import times_of

_SAMPLE = 1 << 19


def factorize(series: nw.Series[Any]) -> tuple[Integers, Labels]:
    """Each record's position among the column's sorted, distinct ids."""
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
    for block in blocks_of(len(codes)):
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


def _factorize_compact(ids: Array, low: int, high: int, name: str) -> tuple[Integers, Labels]:
    """Integers in a narrow range need a lookup table only."""
    present = np.zeros(high - low + 1, dtype=bool)
    for block in blocks_of(len(ids)):
        present[ids[block].astype(np.int64) - low] = True
    ranks = np.cumsum(present, dtype=np.int32) - 1
    codes = np.empty(len(ids), dtype=np.int32)
    for block in blocks_of(len(ids)):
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
    """Guess each record's id from its hash, through a table filled from a sample, and compare the guess with the text.

    That is several times quicker than polars' own coding, which is left with the records guessed wrong.
    """
    sample = column.gather_every(len(column) // _SAMPLE + 1).unique()
    size = 1 << (16 * len(sample)).bit_length()
    table = np.zeros(size, dtype=np.int32)
    table[sample.hash().to_numpy() % size] = np.arange(len(sample))

    codes = np.empty(len(column), dtype=np.int32)
    wrong = np.empty(len(column), dtype=bool)
    for block in blocks_of(len(column), 4 * BLOCK):
        texts = column[block]
        codes[block] = table.take(texts.hash().to_numpy().view(np.int64) & (size - 1))
        wrong[block] = (sample.gather(codes[block].view(np.uint32)) != texts).to_numpy()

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
        times = times_of(texts, "text")
        first = times.values if times else None
    if first is None and texts.str.replace("[0-9]{1,18}", "#").n_unique() == 1:
        first = texts.str.extract("([0-9]{1,18})").cast(pl.Int64).fill_null(0).to_numpy()
    ranks = texts.rank("dense").to_numpy().astype(np.int64)
    return ranks if first is None else np.unique(first, return_inverse=True)[1] * (len(texts) + 1) + ranks

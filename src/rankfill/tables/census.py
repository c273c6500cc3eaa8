"""Summaries of the variables' values, gathered a block of cells at a time, here or on a cluster."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rankfill import limits
from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.data.censored import Censored
from rankfill.data.labels import Labels
from rankfill.data.matrix import Matrix
from rankfill.data.schema import Fences
from rankfill.data.sorting import blocks_of
from rankfill.kinds.kind import Summary

RunOnBlocks = Callable[..., list[Any]]
"""`run(function, *arguments)` calls `function(rows, columns, values, *arguments)` on each block of a matrix's cells."""

Tally = Counter[float]

_BLOCK_CELLS = 1 << 22
_FIRST_LOOK = 2 * limits.LEVELS  # values that show at once that there are too many distinct ones to tally


@dataclass(frozen=True, eq=False)
class CellSource:
    """A matrix's cells, wherever they are held. `dense` gives them all at once, where one machine can."""

    run: RunOnBlocks
    labels: tuple[Labels, Labels]
    occupied_area: Callable[[], int]
    dense: Callable[[], Floats] | None = None
    censored: Censored | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.labels[0]), len(self.labels[1])


def local_blocks(matrix: Matrix) -> RunOnBlocks:
    def run(function: Callable[..., Any], *arguments: Any) -> list[Any]:
        blocks = blocks_of(max(len(matrix), 1), _BLOCK_CELLS) if len(matrix) else [slice(0)]
        return [
            function(matrix.rows[block], matrix.columns[block], matrix.values[block], *arguments) for block in blocks
        ]

    return run


@dataclass(frozen=True, eq=False)
class Ranges:
    """For each variable: how many values it has, the lowest and the highest, and whether all are whole."""

    sizes: Integers
    lows: Floats
    highs: Floats
    whole: Booleans

    def summary(self, variable: int) -> Summary:
        return Summary(
            int(self.sizes[variable]),
            float(self.lows[variable]),
            float(self.highs[variable]),
            bool(self.whole[variable]),
        )


@dataclass(frozen=True, eq=False)
class Census:
    """Of the cells within any `fences`. There are `count` variables, along the "rows" or the "columns"."""

    run: RunOnBlocks
    axis: str
    count: int
    fences: Fences | None = None

    def pooled(self) -> Summary:
        """Of all the values together."""
        blocks: list[Summary] = self.run(_pooled, self.fences)
        return Summary(
            sum(block.size for block in blocks),
            min(block.low for block in blocks),
            max(block.high for block in blocks),
            all(block.whole for block in blocks),
            _merged([block.tally for block in blocks]),
        )

    def ranges(self) -> Ranges:
        sizes, lows, highs, whole = zip(*self.run(_ranges, self.fences, self.axis, self.count), strict=True)
        return Ranges(np.sum(sizes, axis=0), np.min(lows, axis=0), np.max(highs, axis=0), np.all(whole, axis=0))

    def tallies(self, wanted: Booleans) -> dict[int, Tally | None]:
        """For the `wanted` variables: how often each value occurs, or None where there are too many."""
        if not wanted.any():
            return {}
        by_variable = zip(*self.run(_tallies, self.fences, self.axis, wanted), strict=True)
        return dict(zip(np.flatnonzero(wanted).tolist(), map(_merged, by_variable), strict=True))


def _admitted(
    rows: Integers, columns: Integers, values: Floats, fences: Fences | None, axis: str
) -> tuple[Integers, Floats]:
    """Each value within the fences, after the variable that it belongs to."""
    variables = rows if axis == "rows" else columns
    if fences is None:
        return variables, values
    inside = fences.admit(values, columns)
    return variables[inside], values[inside]


def _tally(values: Floats) -> Tally | None:
    if len(values) > _FIRST_LOOK and len(np.unique(values[:_FIRST_LOOK])) > limits.LEVELS:
        return None
    distinct, counts = np.unique(values, return_counts=True)
    return (
        Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True))) if len(distinct) <= limits.LEVELS else None
    )


def _merged(tallies: Sequence[Any]) -> Tally | None:
    if any(tally is None for tally in tallies):
        return None
    merged: Tally = sum(tallies[1:], tallies[0])
    return merged


def _pooled(rows: Integers, columns: Integers, values: Floats, fences: Fences | None) -> Summary:
    values = _admitted(rows, columns, values, fences, "columns")[1]
    tally = _tally(values)
    distinct = values if tally is None else np.array(list(tally))
    low, high = float(distinct.min(initial=np.inf)), float(distinct.max(initial=-np.inf))
    return Summary(len(values), low, high, bool(np.all(distinct == np.floor(distinct))), tally)


def _ranges(
    rows: Integers, columns: Integers, values: Floats, fences: Fences | None, axis: str, count: int
) -> tuple[Integers, Floats, Floats, Booleans]:
    variables, values = _admitted(rows, columns, values, fences, axis)
    variables = variables.astype(np.intp)
    lows = np.full(count, np.inf)
    highs = np.full(count, -np.inf)
    np.minimum.at(lows, variables, values)
    np.maximum.at(highs, variables, values)
    whole = np.ones(count, bool)
    whole[variables[values != np.floor(values)]] = False
    return np.bincount(variables, minlength=count), lows, highs, whole


def _tallies(
    rows: Integers, columns: Integers, values: Floats, fences: Fences | None, axis: str, wanted: Booleans
) -> list[Tally | None]:
    variables, values = _admitted(rows, columns, values, fences, axis)
    # NumPy sorts short integers by radix, several times sooner.
    order = np.argsort(variables.astype(np.min_scalar_type(len(wanted))), kind="stable")
    sizes = np.bincount(variables, minlength=len(wanted))
    ends = np.cumsum(sizes)
    return [
        _tally(values[order[ends[variable] - sizes[variable] : ends[variable]]]) for variable in np.flatnonzero(wanted)
    ]

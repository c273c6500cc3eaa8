"""The keys that say which unit a row belongs to and, where variables are stacked, which variable it holds."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from rankfill.common.arrays import Booleans, Integers
from rankfill.common.settings import require
from rankfill.data.labels import Labels


@dataclass(frozen=True, eq=False)
class Units:
    """`codes` (rows, keys) has each row's place among each key's sorted `levels`, or −1 where the key is blank.

    `variable_key` is the one of the `keys` whose levels are variables, such as indicators. The others name a unit
    together. Where `axis` is "columns", the keys are the levels of a header, and `codes` goes by column.
    """

    keys: tuple[str, ...]
    codes: Integers
    levels: tuple[Labels, ...]
    variable_key: str | None = None
    axis: str = "rows"

    @property
    def unit_keys(self) -> list[str]:
        return [key for key in self.keys if key != self.variable_key]

    @cached_property
    def members(self) -> Integers:
        """Each row's unit, numbered in the order of the keys' levels; −1 where a key is blank."""
        return combined_codes(self.codes[:, [key != self.variable_key for key in self.keys]])

    @cached_property
    def names(self) -> Labels:
        """Of the units: a key's level, or the levels of several."""
        members, first_rows = np.unique(self.members, return_index=True)
        places = [self.keys.index(key) for key in self.unit_keys]
        by_key = [self.levels[place].take(self.codes[first_rows[members >= 0], place]) for place in places]
        if len(by_key) == 1:
            return Labels(by_key[0], self.unit_keys[0])
        combinations = list(zip(*(levels.tolist() for levels in by_key), strict=True)) or [()]
        return Labels(np.fromiter(combinations, object), ", ".join(self.unit_keys))

    @property
    def variables(self) -> tuple[Integers, Labels] | None:
        """Each row's variable, and their names."""
        if self.variable_key is None:
            return None
        place = self.keys.index(self.variable_key)
        return self.codes[:, place], self.levels[place]

    def take(self, rows: Integers | Booleans) -> Self:
        return replace(self, codes=self.codes[rows]) if self.axis == "rows" else self

    def nameless(self) -> Self:
        """For one row, and with nothing about any unit."""
        blank = np.full((1, len(self.keys)), -1)
        return replace(self, codes=blank, levels=(Labels.range(1),) * len(self.keys))

    def verify(self) -> None:
        require(self.axis in ("rows", "columns") and self.variable_key in (None, *self.keys))
        require(self.codes.shape[1:] == (len(self.keys),) == (len(self.levels),))
        require(np.all((self.codes >= -1) & (self.codes < [len(levels) for levels in self.levels])))

    def __str__(self) -> str:
        parts = [f"a unit is one {' and '.join(map(repr, self.unit_keys))}"] if self.unit_keys else []
        if self.variable_key is not None:
            parts.append(f"each {self.variable_key!r} is a variable of its own")
        return "; ".join(parts)


def combined_codes(codes: Integers) -> Integers:
    """A number for each distinct row of `codes`, in their sorted order; −1 for a row with a negative entry."""
    is_whole = np.all(codes >= 0, axis=1)
    numbers: Integers = np.zeros(np.count_nonzero(is_whole), np.int64)
    for column in codes[is_whole].T:
        numbers = np.unique(numbers * (int(column.max(initial=0)) + 1) + column, return_inverse=True)[1]
    combined = np.full(len(codes), -1)
    combined[is_whole] = numbers
    return combined

"""What each column of a table is and how its axes are ordered, as inferred or as the user declared."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from fnmatch import translate
from functools import cached_property
from typing import Any, Self

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.data.labels import identity
from rankfill.errors import InputError
from rankfill.tables.spelling import Spelling
from rankfill.tables.table import ColumnKey, option

NUMERIC = ("number", "positive", "count")
KINDS = (*NUMERIC, "category", "carry")
_MOST_NAMED = 6
_MOST_ABSENT = 10  # periods of a unit, for each that it has


@dataclass(frozen=True)
class Column:
    """`role` is "value" for a column that is fitted. The others are "label", "time", "group" and "carried", and a long
    table's "row" and "column". `affixes` stand before and after each number, as a per cent sign does."""

    role: str
    kind: str = "carry"
    levels: tuple[Any, ...] = ()
    dtype: str = field(default="", compare=False)
    declared: bool = field(default=False, compare=False)
    affixes: tuple[str, str] | None = field(default=None, compare=False)


@dataclass(frozen=True, eq=False)
class Order:
    """The time of each row or of each column, counted in `unit`s: "second", "month" or "step".

    With `groups`, each row is one unit at one time. `by` and `group` name the columns that these came from.
    """

    axis: str
    times: Floats
    unit: str = "step"
    by: str | None = None
    groups: Integers | None = None
    group: str | None = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Order) and str(self) == str(other) and np.array_equal(self.times, other.times)

    @cached_property
    def periods(self) -> Integers:
        """Each line's place among the distinct times or, where the units share too few of them, among its unit's."""
        distinct, periods = np.unique(self.times, return_inverse=True)
        if self.groups is None or len(distinct) * (self.groups.max() + 1) <= _MOST_ABSENT * len(periods):
            return periods
        order = np.lexsort((self.times, self.groups))
        periods[order] = np.arange(len(order)) - np.searchsorted(self.groups[order], self.groups[order])
        return periods

    def __str__(self) -> str:
        by = f"by {self.by!r}" if self.by else "as they stand" if self.by is None else "by their labels"
        return f"{self.axis} are in order {by}" + (f", within each {self.group!r}" if self.group else "")


@dataclass(frozen=True, repr=False)
class Schema:
    """`layout` is "wide", "long", "array", "sparse", or "coded" for cells that are already numbers and levels.

    `columns` are those of the table as it was given."""

    layout: str
    columns: dict[Any, Column] = field(default_factory=dict)
    order: Order | None = None

    @property
    def kinds(self) -> dict[Any, str]:
        return {name: column.kind for name, column in self.columns.items()}

    @property
    def values(self) -> list[Column]:
        """Those of a wide table or an array that are the matrix's columns, in its order."""
        return [column for column in self.columns.values() if column.role == "value" and self.layout != "long"]

    def named(self, role: str) -> list[Any]:
        return [name for name, column in self.columns.items() if column.role == role]

    def lines(self) -> list[str]:
        """What each column was taken for, briefly however wide the table is."""
        groups: dict[str, list[Any]] = {}
        for name, column in self.columns.items():
            groups.setdefault(column.kind if column.role == "value" else column.role, []).append(name)
        lines = [f"{taken}: {listed(names)}" for taken, names in groups.items()]
        return lines + [str(self.order)] * (self.order is not None)

    def __repr__(self) -> str:
        return "\n  ".join([f"Schema ({self.layout})", *self.lines()])


def listed(names: Sequence[Any]) -> str:
    shown = ", ".join(repr(name if isinstance(name, int) else identity(name)[:40]) for name in names[:_MOST_NAMED])
    return shown + (f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else "")


def numeric_kinds(dense: Floats) -> list[str]:
    """For each column: "count" if it has only whole numbers from zero up, "positive" if it has no negative one."""
    signed = np.any(dense < 0, axis=0) | np.isnan(dense).all(axis=0)
    fractions = np.any(dense > np.floor(dense), axis=0)
    return [NUMERIC[at] for at in np.where(signed, 0, np.where(fractions, 1, 2)).tolist()]


@dataclass(frozen=True)
class Declared:
    """What the user said of a table. `like` is the schema of a fitted table that this one must be read as."""

    kinds: Mapping[Any, str] = field(default_factory=dict)
    only: tuple[Any, ...] = ()
    order: Any = None
    group: Any = None
    row: ColumnKey | None = None
    spelling: Spelling = field(default_factory=Spelling)
    like: Schema | None = None

    def adding(
        self, kinds: Any = None, only: Any = None, order: Any = None, group: Any = None, like: Schema | None = None
    ) -> Self:
        if not isinstance(kinds, Mapping | None):
            raise InputError(f"kinds must map names or patterns to kinds, as in {{'zip': 'carry'}}; got {kinds!r}.")
        for name, kind in (kinds or {}).items():
            if kind not in KINDS:
                raise InputError(f"The kind of {name!r} must be one of {', '.join(KINDS)}; got {kind!r}.")
        if only is not None:
            only = tuple(only) if isinstance(only, Iterable) and not isinstance(only, str) else (only,)
            if not only:
                raise InputError(f"{option('only')} names no column. Give names or patterns, or leave it out.")
        return replace(
            self,
            kinds={**self.kinds, **(kinds or {})},
            only=self.only if only is None else only,
            order=self.order if order is None else order,
            group=self.group if group is None else group,
            like=like or self.like,
        )

    def kinds_at(self, names: list[str]) -> dict[int, str]:
        """The declared kinds by place. A name outranks a pattern, and a later pattern an earlier one."""
        found: dict[int, str] = {}
        if self.only:
            chosen = {place for key in self.only for place in _matching(key, names, "only")}
            found = {place: "carry" for place in range(len(names)) if place not in chosen}
        carried, exact = set(found), Counter(names)
        for key in sorted(self.kinds, key=lambda key: identity(key) in exact):
            places = _matching(key, names, "kinds")
            found |= {place: self.kinds[key] for place in places if place not in carried or identity(key) in exact}
        return found


def _matching(key: Any, names: list[str], keyword: str) -> list[int]:
    text = identity(key)
    if text in names:
        return [names.index(text)]
    for flags in (re.NOFLAG, re.IGNORECASE):
        pattern = re.compile(translate(text), flags)
        if places := [place for place, name in enumerate(names) if pattern.match(name)]:
            return places
    raise InputError(
        f"--{keyword.removesuffix('s')} ({keyword}= in Python) has {key!r}, which matches no column. "
        f"The columns are {listed(names)}; a pattern may use * and ?."
    )

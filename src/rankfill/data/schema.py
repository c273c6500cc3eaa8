"""What a table means: its unit keys, its time and its variables, and the part that each of its columns plays."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.common.files import atomic
from rankfill.data.dialect import Dialect
from rankfill.data.labels import identity
from rankfill.data.regime import Regime
from rankfill.data.schema_text import text_of
from rankfill.data.units import Units
from rankfill.data.variables import Variables
from rankfill.errors import InputError
from rankfill.kinds.key import Key
from rankfill.kinds.kind import Kind

CARRY = "carry"  # declared in place of a kind, for a column that is passed through as it is

_MOST_NAMED = 6
MOST_ABSENT = 10  # periods of a unit, for each that it has


@dataclass(frozen=True)
class Column:
    """A column of the table as it was given.

    `role` is "value" for one that is filled, and "predictor" for one that only informs the others. The rest are
    "label", "time", "group", "variable" and "carried", and a long table's "row" and "column". A label of numbers may be
    a predictor too, and then it `informs`.

    `affixes` stand before and after each number, as a per cent sign does. `missing` has the column's own codes for a
    gap. If it has gaps that are left, `reason` says why.
    """

    role: str
    dtype: str = field(default="", compare=False)
    affixes: tuple[str, str] | None = field(default=None, compare=False)
    informs: bool = False
    missing: tuple[str, ...] | None = field(default=None, compare=False)
    reason: str = field(default="", compare=False)

    @property
    def is_fitted(self) -> bool:
        """Whether it is a column of the matrix."""
        return self.role in ("value", "predictor") or self.informs


@dataclass(frozen=True, eq=False)
class Order:
    """The time of each row or of each column, counted in `unit`s: "second", "month" or "step".

    With `groups`, each row is one unit at one time. `by` names the column of times, and `keys` those of the units.
    """

    axis: str
    times: Floats
    unit: str = "step"
    by: str | None = None
    groups: Integers | None = None
    keys: tuple[str, ...] = ()

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Order) and str(self) == str(other) and np.array_equal(self.times, other.times)

    @property
    def group(self) -> str | list[str] | None:
        """The keys, as `group=` takes them."""
        return None if not self.keys else self.keys[0] if len(self.keys) == 1 else list(self.keys)

    @cached_property
    def has_own_times(self) -> bool:
        """Whether the units share too few of their times to lie on one grid of periods."""
        if self.groups is None or self.axis == "columns":
            return False
        return bool(len(np.unique(self.times)) * (self.groups.max(initial=0) + 1) > MOST_ABSENT * len(self.times))

    @cached_property
    def periods(self) -> Integers:
        """Each time's place among the distinct times or, where the units have their own, among its unit's."""
        periods = np.unique(self.times, return_inverse=True)[1]
        if self.groups is None or not self.has_own_times:
            return periods
        order = np.lexsort((self.times, self.groups))
        periods[order] = np.arange(len(order)) - np.searchsorted(self.groups[order], self.groups[order])
        return periods

    @cached_property
    def repeats(self) -> int:
        """How many rows have the time, and the unit, of another."""
        units = 0 if self.groups is None else self.groups
        return len(self.times) - len(np.unique(np.unique(self.times, return_inverse=True)[1] + len(self.times) * units))

    def __str__(self) -> str:
        by = f"by {self.by!r}" if self.by else "as they stand" if self.by is None else "by their labels"
        within = f", within each {' and '.join(map(repr, self.keys))}" if self.keys else ""
        return f"{self.axis} are in order {by}{within}"


@dataclass(frozen=True, eq=False)
class Fences:
    """Values below `low` or above `high` are outliers. Each has an entry for each column, or one for all."""

    low: Floats
    high: Floats

    def admit(self, values: Floats, columns: Integers) -> Any:
        at = columns if len(self.low) > 1 else 0
        return (values >= self.low[at]) & (values <= self.high[at])


@dataclass(frozen=True, repr=False)
class Schema:
    """What a table was taken for. It is decided once, as the table is read, and every later step goes by it.

    Attributes
    ----------
    layout
        "wide", "long", "array", "sparse", or "coded" for cells that are already numbers and levels.
    columns
        The table's own columns by name, each with its role.
    order
        The time, if the table has one.
    keys
        The names of what identifies a unit, such as ("country",) or ("user", "item").
    variables
        Which way the variables lie in the matrix, and the kind of each.
    regime
        Clicks, sparse, table, panel or series.
    fences
        The range outside which a value is an outlier, if there is any such value.
    dialect
        How its file was written: the header, the decimal mark, the marks of a gap and so on.
    units
        The unit that each row belongs to, where rows share units, and its variable, where variables are stacked.
    """

    layout: str
    columns: dict[Any, Column] = field(default_factory=dict)
    order: Order | None = None
    keys: tuple[str, ...] = field(default=(), compare=False)
    variables: Variables = field(default_factory=Variables)
    regime: Regime = Regime.TABLE
    fences: Fences | None = field(default=None, compare=False)
    dialect: Dialect = field(default_factory=Dialect, compare=False)
    units: Units | None = field(default=None, compare=False)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the schema as TOML, to read, to edit, and to give to `schema=` or `--schema`.

        Parameters
        ----------
        path
            A name that ends in .toml. The file appears whole or not at all.
        """
        if Path(path).suffix.lower() != ".toml":
            raise InputError(f"A schema file is TOML. End its name in .toml; got {path}.")
        with atomic(path) as partial:
            partial.write_text(text_of(self), "utf-8")

    @cached_property
    def value_kinds(self) -> dict[Any, Kind]:
        """The kind of each of the table's columns that is fitted, by name."""
        names = [name for name, column in self.columns.items() if column.is_fitted]
        if self.layout == "long":
            return dict.fromkeys(names, self.variables.common)
        return dict(zip(names, self.variables.by_column(len(names)), strict=True))

    @property
    def kinds(self) -> dict[Any, str]:
        """The name of each column's kind, as `kinds=` takes it; "carry" for a column that is not fitted."""
        fitted = self.value_kinds
        return {name: fitted[name].name if name in fitted else CARRY for name in self.columns}

    @cached_property
    def predictors(self) -> Integers:
        """The positions of the matrix's columns whose gaps are left."""
        return np.flatnonzero([column.role != "value" for column in self.columns.values() if column.is_fitted])

    @property
    def numeric_keys(self) -> list[Any]:
        """The names of the ids, codes and dates that are fitted as numbers."""
        return [name for name, kind in self.value_kinds.items() if isinstance(kind, Key)]

    def named(self, role: str) -> list[Any]:
        return [name for name, column in self.columns.items() if column.role == role]

    def describe(self) -> list[str]:
        """What each column was taken for, briefly however wide the table is."""
        groups: dict[str, list[Any]] = {}
        for name, column in self.columns.items():
            taken_for = self.value_kinds[name].name if column.role == "value" else column.role
            groups.setdefault(taken_for, []).append(name)
            if column.informs:
                groups.setdefault("predictor", []).append(name)
        sentences = [f"{taken_for}: {listed(names)}" for taken_for, names in groups.items()]
        for name in groups.get("ordinal", [])[:_MOST_NAMED]:
            sentences.append(f"the levels of {listed([name])} rise as {listed(self.value_kinds[name].levels)}")
        return [*sentences, *(str(part) for part in (self.order, self.units) if part is not None)]

    def __repr__(self) -> str:
        variables = {None: "one variable", "columns": "a variable in each column", "rows": "a variable in each row"}
        keyed = f", by {' and '.join(map(repr, self.keys))}" if self.keys else ""
        title = f"Schema ({self.layout}, {self.regime}): {variables[self.variables.axis]}{keyed}"
        return "\n  ".join([title, *self.describe()])


def listed(names: Sequence[Any]) -> str:
    shown = ", ".join(repr(name if isinstance(name, int) else identity(name)[:40]) for name in names[:_MOST_NAMED])
    return shown + (f" and {len(names) - _MOST_NAMED:,} more" if len(names) > _MOST_NAMED else "")

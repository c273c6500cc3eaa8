"""The ids along one side of a matrix, and the rule for when two ids are the same."""

from __future__ import annotations

import datetime
import re
import unicodedata
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import polars as pl

from rankfill.common.arrays import Array, Integers
from rankfill.errors import InputError

_INTEGER = re.compile(r"0|-?[1-9][0-9]{0,18}")
_MANY_KEYS = 10_000
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*")


def identity(label: Any) -> str:
    """The text by which ids are compared: 7, 7.0 and "7" share one, as do a date and its ISO text."""
    if isinstance(label, str):
        if _MOMENT.match(label):
            with suppress(ValueError):
                return identity(datetime.datetime.fromisoformat(label))
        return unicodedata.normalize("NFC", str(label))
    if isinstance(label, np.datetime64):
        return identity(label.astype("datetime64[us]").item())
    if isinstance(label, float | np.floating) and float(label).is_integer():
        return str(int(label))
    if isinstance(label, datetime.datetime):
        label = label if label.tzinfo is None else label.astimezone(datetime.UTC)
        return str(label.isoformat()).removesuffix("T00:00:00")
    if isinstance(label, tuple):
        return str(tuple(map(identity, label)))
    return str(label)


def as_integer(text: str) -> int | None:
    """The int64 that is spelled exactly `text`, if any: "7" has one and "007" has none."""
    return int(text) if _INTEGER.fullmatch(text) and -(2**63) <= int(text) < 2**63 else None


def is_missing(value: Any) -> bool:
    try:
        return value is None or bool(value != value)
    except TypeError:  # pandas.NA refuses to be a truth value
        return True


def as_ids(keys: Any) -> Array:
    """Ids as an integer or object array, without NumPy's habit of turning [7, "a"] into text or tuples into axes."""
    if getattr(getattr(keys, "dtype", None), "time_zone", None):  # NumPy would drop the zone
        keys = keys.to_list()
    if hasattr(keys, "to_numpy"):
        keys = keys.to_numpy()
    if isinstance(keys, range):
        return np.arange(keys.start, keys.stop, keys.step)
    if isinstance(keys, list | tuple):
        if keys and isinstance(keys[0], list | np.ndarray):
            return np.stack([as_ids(part) for part in keys])
        if all(isinstance(key, int | np.integer) and not isinstance(key, bool) for key in keys):
            with suppress(OverflowError):
                return np.array(keys, dtype=np.int64)
        return np.fromiter(keys, dtype=object, count=len(keys))
    ids: Array = np.asarray(keys)
    if ids.dtype.kind == "i" or (ids.dtype.kind == "u" and int(ids.max(initial=0)) < 2**63):
        return ids.astype(np.int64, copy=False)
    if ids.dtype.kind == "f" and np.all((np.abs(ids) < 2**53) & (ids == np.round(ids))):
        return ids.astype(np.int64)
    if ids.dtype.kind == "M":
        ids = ids.astype("datetime64[us]")
    return ids.astype(object, copy=False)


@dataclass(frozen=True, eq=False, repr=False)
class Labels:
    """Distinct ids in a fixed order. `positional` says that the input had none, so they are 0, 1, 2, ...

    `indexed` says that a pandas frame numbered them from 0, and `ranked` holds their ranks in an ordered categorical.
    """

    values: Array
    name: str | None = None
    positional: bool = False
    indexed: bool = False
    ranked: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        self.values.flags.writeable = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Labels, (self.values, self.name, self.positional, self.indexed, self.ranked)

    @classmethod
    def range(cls, count: int) -> Labels:
        return cls(np.arange(count, dtype=np.int64), positional=True)

    @classmethod
    def of(cls, values: Any, name: str | None = None) -> Labels:
        if isinstance(values, Labels):
            return values if name is None else replace(values, name=name)
        ids = as_ids(values).copy()
        where = f" in {name!r}" if name else ""
        if ids.ndim != 1:
            raise InputError(f"The labels{where} must be a flat sequence, not of shape {ids.shape}.")
        labels = cls(ids, name)
        if ids.dtype == object:
            if any(map(is_missing, ids)):
                raise InputError(f"A label{where} is missing. Give every row and column an id.")
            distinct = len(labels._positions) == len(ids)
        else:
            distinct = bool(np.all(np.diff(np.sort(ids))))
        if not distinct:
            repeated = Counter(map(identity, ids)).most_common(1)[0][0]
            raise InputError(f"The label {repeated!r} appears more than once{where}. Make the labels distinct.")
        return labels

    def __len__(self) -> int:
        return len(self.values)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Labels) and len(self) == len(other) and self.starts_with(other)

    def __repr__(self) -> str:
        shown = ", ".join(map(repr, self.values[:3].tolist())) + (", ..." if len(self) > 3 else "")
        return f"Labels({len(self):,} {'positions' if self.positional else self.name or 'ids'}: {shown})"

    @cached_property
    def _positions(self) -> dict[str, int]:
        return {identity(label): position for position, label in enumerate(self.values.tolist())}

    @cached_property
    def _sorted(self) -> tuple[Array, Integers]:
        order = np.argsort(self.values)
        return self.values[order], order

    @cached_property
    def series(self) -> pl.Series:
        return label_series(self)

    def search(self, keys: Any) -> Integers:
        """Like `locate`, but an unknown key is -1 for positional labels too."""
        if isinstance(keys, pl.Series) and keys.dtype == pl.String and len(keys) > _MANY_KEYS:
            distinct = keys.unique()  # each is looked up once
            return keys.replace_strict(distinct, pl.Series(self.search(distinct.to_list()))).to_numpy()
        ids = as_ids(keys)
        if not len(self):
            return np.full(ids.shape, -1, dtype=np.int64)
        if ids.dtype == object or self.values.dtype == object:
            known = self._positions
            listed = ids.ravel().tolist()
            # Text is nearly always its own identity.
            positions = np.array([known.get(key, -1) if type(key) is str else -1 for key in listed], np.int64)
            others = np.flatnonzero(positions < 0)
            positions[others] = [known.get(identity(listed[place]), -1) for place in others.tolist()]
            return positions.reshape(ids.shape)
        if self.positional:
            return np.where((ids >= 0) & (ids < len(self)), ids, -1)
        ascending, order = self._sorted
        nearest = np.minimum(np.searchsorted(ascending, ids), len(self) - 1)
        return np.where(ascending[nearest] == ids, order[nearest], -1)

    def locate(self, keys: Any) -> Integers:
        """The position of each key, in the keys' shape; -1 for an id never seen."""
        if self.indexed and not self.positional and as_ids(keys).dtype != object:
            return Labels.range(len(self)).locate(keys)
        positions = self.search(keys)
        if self.positional and np.any(positions < 0):
            unknown = as_ids(keys)[positions < 0].tolist()[0]
            raise InputError(f"The data had no labels, so ask by position, from 0 to {len(self) - 1}; got {unknown!r}.")
        return positions

    def match(self, other: Labels, side: str, *, by_label: bool = False) -> Integers:
        """The position here of each of another table's rows or columns; −1 for an id never seen.

        They are matched by label, and by position only where one of the tables has none. A frame's own numbering
        counts as labels wherever it fits, since sorting the frame moves it along with the rows.
        """
        if by_label or not (self.positional or other.positional):
            return self.search(other.values)
        if other.indexed or not other.positional:
            positions = self.search(other.values)
            known = positions >= 0
            if known.all() or (self.positional and self.indexed and known.any()):
                return positions
        if len(other) != len(self):
            raise InputError(
                f"There are {len(other):,} {side}s to match with {len(self):,} {side}s. "
                "Without labels on both sides, they are matched by position, so the counts must agree."
            )
        return np.arange(len(self))

    def head(self, count: int) -> Labels:
        return self if count == len(self) else replace(self, values=self.values[:count], ranked=())

    def take(self, positions: Any) -> Array:
        return np.asarray(self.values[np.asarray(positions, dtype=np.intp)], dtype=self.values.dtype)

    def show(self, position: Any) -> str:
        """One label as a message quotes it."""
        label = self.values[position]
        return repr(label) if type(label) is str else identity(label)

    def starts_with(self, other: Labels) -> bool:
        return bool(np.array_equal(self.search(other.values), np.arange(len(other))))

    def extended(self, other: Labels) -> Labels:
        """These labels, then the ids of `other` that are new."""
        new = other.values[self.search(other.values) < 0]
        if not len(new):
            return self
        return Labels(np.concatenate([self.values, new]), self.name, self.positional and other.positional, self.indexed)


def label_series(labels: Labels | Array, name: str = "", head: int | None = None) -> pl.Series:
    """Ids as a column: integers, numbers and dates in their own type, and anything else as text."""
    ids = (labels.values if isinstance(labels, Labels) else labels)[:head]
    if ids.dtype != object:
        return pl.Series(name, ids)
    items = ids.tolist()
    kinds = set(map(type, items))
    if kinds == {str}:
        return pl.Series(name, items, dtype=pl.String)
    if len(kinds) == 1 and isinstance(items[0], float | datetime.date):
        with suppress(TypeError, ValueError, pl.exceptions.PolarsError):  # as for several time zones
            return pl.Series(name, items)
    return pl.Series(name, list(map(_as_text, items)), dtype=pl.String)


def _as_text(label: Any) -> str | None:
    if type(label) is str:
        return label
    return None if is_missing(label) else identity(label)

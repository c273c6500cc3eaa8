"""Raw features as centred numeric columns, by a recipe that is learned once and stored with the model."""

from __future__ import annotations

from collections import Counter
from dataclasses import dataclass
from typing import Any

import numpy as np

from rankfill import limits
from rankfill.common.arrays import Array, Floats, Integers
from rankfill.data.labels import Labels, identity
from rankfill.errors import InputError, LimitError
from rankfill.features.features import Features
from rankfill.features.kernel import KernelCoding


@dataclass(frozen=True)
class NumberCoding:
    """(value - mean) / scale, and a centred mark of the missing where `missing_share` is not 0."""

    name: str
    mean: float
    scale: float
    missing_share: float
    binary: bool

    @property
    def width(self) -> int:
        return 2 if self.missing_share else 1

    def encode(self, raw: Array) -> Floats:
        if raw.dtype == object:
            raise InputError(f"The feature {self.name!r} held numbers when the model was fitted, but now holds text.")
        absent = np.isnan(raw)
        coded = np.column_stack([np.where(absent, 0.0, (raw - self.mean) / self.scale), absent - self.missing_share])
        return coded[:, : self.width]


@dataclass(frozen=True)
class CategoryCoding:
    """A centred indicator for each of `levels`, then one for all of `pooled` together."""

    name: str
    levels: tuple[str, ...]
    pooled: tuple[str, ...]
    shares: tuple[float, ...]

    @property
    def width(self) -> int:
        return len(self.shares)

    def encode(self, raw: Array) -> Floats:
        code_of = dict.fromkeys(self.pooled, len(self.levels)) | {level: code for code, level in enumerate(self.levels)}
        codes = np.array([-1 if item is None else code_of.get(identity(item), -1) for item in raw], dtype=int)[:, None]
        return np.where(codes >= 0, (codes == np.arange(self.width)) - np.array(self.shares), 0.0)


@dataclass(frozen=True)
class FeatureCoding:
    parts: tuple[NumberCoding | CategoryCoding | KernelCoding, ...]
    notes: tuple[str, ...] = ()

    @classmethod
    def learn(cls, features: Features) -> FeatureCoding:
        kernel = _learn_kernel(features)
        numbers: list[NumberCoding] = []
        tallies: dict[str, Counter[str]] = {}
        notes = []
        for name, raw in features.columns.items():
            if raw.dtype == object:
                tally = Counter(item for item in raw if item is not None)
                if 1 < len(tally) < tally.total():
                    tallies[name] = tally
                else:
                    reason = "every value differs" if len(tally) > 1 else "it never varies"
                    notes.append(f"The feature {name!r} is left out: {reason}.")
            elif kernel is None:
                number = _learn_number(name, raw)
                if number is None:
                    notes.append(f"The feature {name!r} is left out: it never varies.")
                else:
                    numbers.append(number)

        categories = _learn_categories(tallies, room=limits.FEATURE_WIDTH - sum(number.width for number in numbers))
        for category in categories:
            if category.pooled:
                notes.append(f"The {len(category.pooled):,} rarest levels of the feature {category.name!r} are pooled.")

        by_name: dict[str, NumberCoding | CategoryCoding] = {number.name: number for number in numbers}
        by_name |= {category.name: category for category in categories}
        parts = [by_name[name] for name in features.columns if name in by_name]
        if kernel is None:
            return cls(tuple(parts), tuple(notes))
        notes.append(f"{len(features.numeric):,} features are taken as {kernel.width:,} components of a kernel.")
        return cls((*parts, kernel), tuple(notes))

    @property
    def width(self) -> int:
        return sum(part.width for part in self.parts)

    @property
    def groups(self) -> Integers:
        """For each coded column, its group: the columns of a group share a prior variance."""
        numbers: dict[Any, int] = {}
        keys: list[Any] = []
        for part in self.parts:
            if isinstance(part, KernelCoding):
                keys += part.bands.tolist()
            else:
                keys += [None if isinstance(part, NumberCoding) and part.binary else part.name] * part.width
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys], dtype=np.int64)

    def encode(self, features: Features, labels: Labels) -> Floats:
        """A row for each of `labels`: zeros, which is the mean, for an id without features."""
        source = features.labels.search(labels.values)
        known = source >= 0
        coded = np.zeros((len(labels), self.width))
        start = 0
        for part in self.parts:
            if isinstance(part, KernelCoding):
                raw = features.matrix(part.names)
            elif part.name in features.columns:
                raw = features.columns[part.name]
            else:
                raise InputError(f"The features lack the column {part.name!r}, which the model was fitted with.")
            coded[known, start : start + part.width] = part.encode(raw[source[known]])
            start += part.width
        return coded


def _learn_kernel(features: Features) -> KernelCoding | None:
    """One for all the numbers, where they are too many to take singly."""
    names = features.numeric
    if len(names) <= limits.FEATURE_WIDTH:
        return None

    # A table of similarities has a column for each id: named after it or, if the table is square, in the same place.
    id_columns = Labels.of(names).search(features.labels.values)
    matrix = features.matrix(names)
    if np.all(id_columns >= 0):
        return KernelCoding.learn(names, matrix, id_columns)
    is_square = len(names) == len(features.labels)
    return KernelCoding.learn(names, matrix, np.arange(len(names)) if is_square else None)


def _learn_number(name: str, raw: Floats) -> NumberCoding | None:
    present = raw[~np.isnan(raw)]
    if not present.size or (present.size == raw.size and present.min() == present.max()):
        return None
    binary = bool(np.isin(present, (0, 1)).all())
    scale = 1.0 if binary or present.min() == present.max() else float(present.std())
    return NumberCoding(name, float(present.mean()), scale, 1 - present.size / raw.size, binary)


def _learn_categories(tallies: dict[str, Counter[str]], room: int) -> list[CategoryCoding]:
    """They share `room` coded columns, but get at least two each."""
    room = max(room, min(2 * len(tallies), limits.FEATURE_WIDTH))
    if room < 2 * len(tallies):
        raise LimitError(
            f"The features of text need more than the limit of {limits.FEATURE_WIDTH} coded columns. "
            "Keep the most useful, or give them as columns of 0 and 1."
        )

    # Narrow columns go first, so that the wide ones share whatever room they leave.
    categories = []
    for done, name in enumerate(sorted(tallies, key=lambda name: len(tallies[name]))):
        category = _learn_category(name, tallies[name], room // (len(tallies) - done))
        room -= category.width
        categories.append(category)
    return categories


def _learn_category(name: str, tally: Counter[str], room: int) -> CategoryCoding:
    ranked = sorted(tally, key=lambda level: (-tally[level], level))
    kept = len(ranked) if len(ranked) <= room else room - 1
    levels, pooled = ranked[:kept], ranked[kept:]
    counts = [tally[level] for level in levels]
    if pooled:
        counts.append(sum(tally[level] for level in pooled))
    total = tally.total()
    return CategoryCoding(name, tuple(levels), tuple(pooled), tuple(count / total for count in counts))

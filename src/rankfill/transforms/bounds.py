"""The variables' supports as arrays by slot, and the changes that a fit's settings make to them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Literal, Self

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.settings import require
from rankfill.common.words import plural
from rankfill.data.labels import Labels
from rankfill.data.schema import Fences, listed
from rankfill.data.variables import Variables
from rankfill.engine.cells import Cells, Total
from rankfill.engine.layout import Axis
from rankfill.engine.shard import Shard
from rankfill.errors import InputError
from rankfill.kinds.kind import Kind
from rankfill.kinds.positive import Positive
from rankfill.transforms.encoding import Encoding

GivenBounds = tuple[float, float] | dict[Any, tuple[float, float]] | Literal[False] | None


@dataclass(frozen=True, eq=False)
class Bounds:
    """By column slot: each number lies from `low` to `high`, on a grid of `steps` unless that is 0.

    Observed values outside the fences are outliers. `shared` says that all values lie on one rating scale.
    """

    low: Floats
    high: Floats
    steps: Floats
    low_fences: Floats
    high_fences: Floats
    shared: bool = False
    description: str = ""

    @classmethod
    def of(cls, encoding: Encoding, slots: Integers, count: int, fences: Fences | None, description: str) -> Self:
        """For `count` slots, of which `slots` gives each encoded column's. The others get the common kind's."""
        variables = encoding.variables
        supports = np.array([kind.encoded_support for kind in variables.kinds])
        by_slot = np.tile(variables.common.encoded_support, (count, 1))
        by_slot[slots] = supports[variables.places_of("columns", encoding.owners)]
        limits = np.tile([-np.inf, np.inf], (count, 1))
        if fences is not None:
            limits[slots[: encoding.width] if len(fences.low) > 1 else slice(None)] = np.c_[fences.low, fences.high]
        for places in encoding.places.values():  # fences are in the values' unit, and not in their encoding's
            limits[slots[places]] = -np.inf, np.inf
        low, high, steps = by_slot.T.copy()
        return cls(low, high, steps, limits[:, 0].copy(), limits[:, 1].copy(), variables.are_ratings, description)

    def clip(self, values: Floats, columns: Any) -> Floats:
        return np.asarray(np.clip(values, self.low[columns], self.high[columns]))

    def admits(self, values: Floats, columns: Any) -> Booleans:
        return np.asarray((values >= self.low_fences[columns]) & (values <= self.high_fences[columns]))

    @property
    def fenced(self) -> bool:
        return bool(np.isfinite(self.high_fences).any())

    def without_outliers(self, cells: Cells) -> Cells:
        return cells.derive(_admitted, self) if self.fenced else cells

    def take(self, slots: Integers) -> Self:
        parts: dict[str, Any] = {name: part[slots] for name, part in vars(self).items() if isinstance(part, np.ndarray)}
        return replace(self, **parts)

    def verify(self, width: int) -> None:
        parts = self.low, self.high, self.steps, self.low_fences, self.high_fences
        require(all(each.shape == (width,) for each in parts) and np.all(self.low <= self.high))
        require(self.low.max() < np.inf and self.high.min() > -np.inf and np.isfinite(self.steps).all())


def _admitted(shard: Shard, bounds: Bounds) -> Shard:
    return shard.select(bounds.admits(shard.values, shard.pattern.indices))


def parse_bounds(given: Any) -> GivenBounds:
    """The user's `bounds=`, with numbers for all ends."""
    if given is None or given is False:
        return None if given is None else False
    return {label: _pair(ends) for label, ends in given.items()} if isinstance(given, Mapping) else _pair(given)


def without_floors(variables: Variables) -> Variables:
    """For a method that may give a negative fill where no value is negative."""

    def opened(kind: Kind) -> Kind:
        return kind.within(-np.inf, kind.high) if isinstance(kind, Positive) and not kind.declared else kind

    return variables.mapped(opened)


def without_inferred_ends(variables: Variables) -> Variables:
    """Under a detection limit, the lowest value seen is no end."""

    def opened(kind: Kind) -> Kind:
        return kind if kind.declared or kind.is_encoded else replace(kind, low=-np.inf, high=np.inf, step=0.0)

    return variables if variables.are_ratings else variables.mapped(opened)


def with_given_bounds(variables: Variables, given: GivenBounds, columns: Labels) -> Variables:
    """Levels and angles keep their own supports."""
    if given is None:
        return variables
    if not isinstance(given, dict):
        low, high = given or (-np.inf, np.inf)
        return variables.mapped(lambda kind: kind if kind.is_encoded else kind.within(low, high))
    kinds = variables.by_column(len(columns))
    for (label, ends), position in zip(given.items(), columns.search(list(given)).tolist(), strict=True):
        if position < 0:
            raise InputError(
                f"bounds names the column {label!r}, which the data does not have. Its columns are "
                f"{listed(columns.values.tolist())}. In a long file, --column (column= in Python) chooses them."
            )
        if kinds[position].is_encoded:
            raise InputError(
                f"bounds names the column {label!r}, whose kind, {kinds[position].name!r}, has a range of its own. "
                "Leave it out."
            )
        kinds[position] = kinds[position].within(*ends)
    return Variables.along("columns", kinds, variables.common, variables.one_scale)


def require_within(bounds: Bounds, cells: Cells, columns: Axis) -> None:
    counts = np.zeros(cells.shape[1])
    cells.run(_count_outside, bounds.low, bounds.high, Total(counts))
    if counts.any():
        raise InputError(
            f"{counts.sum():,.0f} observed values lie outside the bounds, some in column "
            f"{columns.labels.show(np.argmax(columns.slots == np.argmax(counts)))}. Widen the bounds or, if they are a "
            "code for missing cells, mark them as missing."
        )


def describe_bounds(variables: Variables, given: GivenBounds) -> str:
    """For the summary. `variables` are as they were before any `given` bounds."""
    if given is False:
        return ""
    if isinstance(given, tuple):
        return f"{given[0]:g} to {given[1]:g}, as given"
    inferred = _describe_supports(variables)
    if given is None:
        return inferred
    own = f"as given for {plural(len(given), 'column')}"
    return f"{own}; otherwise {inferred}" if inferred else own


def _describe_supports(variables: Variables) -> str:
    common = variables.common
    if variables.are_ratings:
        return f"the rating scale, {common.low:g} to {common.high:g}"
    if variables.axis is None:
        return "the values are non-negative" if common.low == 0 and not common.is_encoded else ""
    counts = np.bincount(variables.places[:-1], minlength=len(variables.kinds))
    ranged = floored = 0
    for kind, count in zip(variables.kinds, counts.tolist(), strict=True):
        if not kind.is_encoded:
            ranged += count * (kind.high < np.inf)
            floored += count * (kind.high == np.inf and kind.low == 0)
    noun = variables.axis.removesuffix("s")
    sentences = []
    if ranged:
        sentences.append(f"{plural(ranged, noun)} {'keeps to its' if ranged == 1 else 'keep to their'} own range")
    if floored:
        sentences.append(f"{plural(floored, noun)} {'is' if floored == 1 else 'are'} non-negative")
    return "; ".join(sentences)


def _pair(given: Any) -> tuple[float, float]:
    try:
        low, high = given
        ends = -np.inf if low is None else float(low), np.inf if high is None else float(high)
    except (TypeError, ValueError):
        raise InputError(
            f"bounds must be (low, high), a mapping from columns to such pairs, or False; got {given!r}."
        ) from None
    if not ends[0] < ends[1]:
        raise InputError(f"The lower bound must be below the upper one; got {given!r}.")
    return ends


def _count_outside(shard: Shard, low: Floats, high: Floats, counts: Floats) -> None:
    columns = shard.pattern.indices
    counts += shard.pattern.column_sums(((shard.values < low[columns]) | (shard.values > high[columns])).astype(float))

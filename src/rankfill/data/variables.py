"""The variables that a matrix holds, and the kind of each."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.settings import require
from rankfill.kinds.kind import Kind
from rankfill.kinds.number import Number
from rankfill.kinds.rating import Rating


@dataclass(frozen=True, eq=False)
class Variables:
    """Each variable is one of the matrix's "columns" or one of its "rows", as `axis` says.

    Where `axis` is None, one variable fills the matrix: ratings by user and item, or an outcome by unit and period.
    Variables often share a kind, so `kinds` holds the distinct ones and `places` each variable's place among them. The
    last place is that of the `common` kind, which holds every value, and serves an id that was never seen.

    `one_scale` says whether the columns are known to be in one unit. None leaves that to their spreads.
    """

    axis: str | None = None
    kinds: tuple[Kind, ...] = (Number(),)
    places: Integers = field(default_factory=lambda: np.zeros(1, np.int32))
    one_scale: bool | None = None

    @classmethod
    def single(cls, kind: Kind, one_scale: bool | None = None) -> Self:
        return cls(None, (kind,), one_scale=one_scale)

    @classmethod
    def along(cls, axis: str, kinds: Sequence[Kind], common: Kind, one_scale: bool | None = None) -> Self:
        """From a kind for each row, or for each column."""
        objects = {id(kind): kind for kind in (*kinds, common)}
        # By their text, because the levels (0, 1) equal (False, True).
        texts = {key: repr(kind) for key, kind in objects.items()}
        distinct = {texts[key]: kind for key, kind in objects.items()}
        place_of = {text: place for place, text in enumerate(distinct)}
        places = np.array([place_of[texts[id(kind)]] for kind in (*kinds, common)], np.int32)
        return cls(axis, tuple(distinct.values()), places, one_scale)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Variables) and self.axis == other.axis and self._names() == other._names()

    def _names(self) -> list[tuple[str, tuple[object, ...]]]:
        return [(self.kinds[place].name, self.kinds[place].levels) for place in self.places.tolist()]

    @property
    def common(self) -> Kind:
        return self.kinds[int(self.places[-1])]

    @property
    def are_ratings(self) -> bool:
        """Whether all the values lie on one rating scale."""
        return bool(self.one_scale) and isinstance(self.common, Rating)

    def places_of(self, axis: str, positions: Integers) -> Integers:
        """For each of these rows or columns, the place of the kind that holds all its cells. −1 is an unseen id."""
        if axis != self.axis:
            return np.broadcast_to(self.places[-1], positions.shape)
        return np.asarray(self.places[np.minimum(positions, len(self.places) - 1)])

    def of_column(self, position: int) -> Kind:
        return (
            self.kinds[int(self.places[min(position, len(self.places) - 1)])] if self.axis == "columns" else self.common
        )

    def by_column(self, width: int) -> list[Kind]:
        return [self.kinds[place] for place in self.places_of("columns", np.arange(width)).tolist()]

    def columns_where(self, holds: Callable[[Kind], bool], width: int) -> Booleans:
        """Which columns have a kind of which this holds."""
        return np.asarray(np.array([holds(kind) for kind in self.kinds])[self.places_of("columns", np.arange(width))])

    def grouped(self, axis: str, positions: Integers) -> Iterator[tuple[Kind, Integers]]:
        """Each kind among these rows or columns, with the indices into `positions` of those that have it."""
        places = self.places_of(axis, positions)
        order = np.argsort(places, kind="stable")
        distinct, starts = np.unique(places[order], return_index=True)
        for place, members in zip(distinct.tolist(), np.split(order, starts[1:]), strict=False):
            yield self.kinds[place], members

    def mapped(self, change: Callable[[Kind], Kind]) -> Self:
        return replace(self, kinds=tuple(map(change, self.kinds)))

    def for_rows(self, positions: Integers) -> Self:
        """For other rows, which stand at these positions among the present ones, or at −1."""
        if self.axis != "rows":
            return self
        used, places = np.unique(self.places_of("rows", np.append(positions, -1)), return_inverse=True)
        return replace(self, kinds=tuple(self.kinds[place] for place in used), places=places.astype(np.int32))

    def clip_rows(self, values: Floats, rows: Integers) -> Floats:
        """Values within the supports of their rows' variables. A model knows only those of its columns."""
        if self.axis != "rows":
            return values
        lows, highs = np.array([(kind.low, kind.high) for kind in self.kinds]).T
        places = self.places_of("rows", rows)
        return np.asarray(np.clip(values, lows[places], highs[places]))

    def verify(self, shape: tuple[int, int]) -> None:
        """For variables from a file."""
        require(self.places.shape == (1 + {None: 0, "rows": shape[0], "columns": shape[1]}[self.axis],))
        require(0 <= self.places.min() <= self.places.max() < len(self.kinds))
        require(all(kind.low <= kind.high and kind.step >= 0 for kind in self.kinds))

"""What the user said of a table, which outranks anything that is inferred."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import translate
from typing import Any, Self

from rankfill.data.labels import identity
from rankfill.data.schema import CARRY, Schema, listed
from rankfill.errors import InputError
from rankfill.kinds import KINDS
from rankfill.kinds.kind import Kind
from rankfill.kinds.number import Number
from rankfill.kinds.ordinal import Ordinal
from rankfill.tables.spelling import Spelling
from rankfill.tables.table import ColumnKey, option

ORDINAL = Ordinal.name


@dataclass(frozen=True)
class Declared:
    """`kinds` maps a name or a pattern to a kind's name, or to an ordinal's levels from lowest to highest.

    `like` is the schema of a fitted table that this one must be read as.
    """

    kinds: Mapping[Any, str | tuple[Any, ...]] = field(default_factory=dict)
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
        if only is not None:
            only = tuple(only) if isinstance(only, Iterable) and not isinstance(only, str) else (only,)
            if not only:
                raise InputError(f"{option('only')} names no column. Give names or patterns, or leave it out.")
        return replace(
            self,
            kinds={**self.kinds, **{name: _known_kind(name, kind) for name, kind in (kinds or {}).items()}},
            only=self.only if only is None else only,
            order=self.order if order is None else order,
            group=self.group if group is None else group,
            like=like or self.like,
        )

    @property
    def names_levels(self) -> bool:
        """Whether some column is declared to hold anything but numbers."""
        return not all(holds_numbers(kind) for kind in self.kinds.values())

    def kinds_at(self, names: list[str]) -> dict[int, str]:
        """The names of the declared kinds, by the place of their columns."""
        return {place: ORDINAL if isinstance(kind, tuple) else kind for place, kind in self._by_place(names).items()}

    def levels_at(self, names: list[str]) -> dict[int, tuple[Any, ...]]:
        return {place: kind for place, kind in self._by_place(names).items() if isinstance(kind, tuple)}

    def _by_place(self, names: list[str]) -> dict[int, str | tuple[Any, ...]]:
        """A name outranks `only`, which outranks a pattern. A later pattern outranks an earlier one."""
        exact = set(names)
        found: dict[int, str | tuple[Any, ...]] = {}
        for key, kind in self.kinds.items():
            if identity(key) not in exact:
                found |= dict.fromkeys(_matching(key, names, "kinds"), kind)
        if self.only:
            chosen = {place for key in self.only for place in _matching(key, names, "only")}
            found |= {place: CARRY for place in range(len(names)) if place not in chosen}
        return found | {names.index(identity(key)): kind for key, kind in self.kinds.items() if identity(key) in exact}

    def value_kind(self, name: Any) -> Kind:
        """For a table with a single column of values, which has this name."""
        if self.only or self.names_levels or set(self.kinds) - {name, "*"}:
            choices = ", ".join(filter(holds_numbers, KINDS))
            raise InputError(
                f"In a long or sparse table only the values, {name!r}, have a kind: {choices}. "
                "To give its ids kinds of their own, pivot it so that each has a column. To choose among a file's "
                "other columns, use --value, or read it with --layout wide."
            )
        if self.kinds:
            return KINDS[str([*self.kinds.values()][-1])](declared=True)
        if self.like is not None and self.like.layout in ("long", "sparse"):
            return self.like.variables.common
        return Number()


def holds_numbers(kind: str | tuple[Any, ...]) -> bool:
    return isinstance(kind, str) and kind != CARRY and not KINDS[kind].has_levels


def _known_kind(name: Any, kind: Any) -> str | tuple[Any, ...]:
    if isinstance(kind, list | tuple):
        if len(kind) < 2 or len(set(map(identity, kind))) < len(kind):
            raise InputError(f"The levels of {name!r} must be two or more, each given once; got {kind!r}.")
        return tuple(kind)
    if not isinstance(kind, str) or kind not in (*KINDS, CARRY):
        raise InputError(
            f"The kind of {name!r} must be one of {', '.join(reversed(KINDS))}, {CARRY}, or a list of levels from "
            f"lowest to highest; got {kind!r}."
        )
    return kind


def _matching(key: Any, names: list[str], keyword: str) -> list[int]:
    text = identity(key)
    if text in names:
        return [names.index(text)]
    for flags in (re.NOFLAG, re.IGNORECASE):
        pattern = re.compile(translate(text), flags)
        places = [place for place, name in enumerate(names) if pattern.match(name)]
        if places:
            return places
    raise InputError(
        f"--{keyword.removesuffix('s')} ({keyword}= in Python) has {key!r}, which matches no column. "
        f"The columns are {listed(names)}; a pattern may use * and ?."
    )

"""What the user said of a table, which outranks anything that is inferred. An option outranks a schema file."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from fnmatch import translate
from typing import Any, Self, TypeVar

from rankfill.data.labels import identity
from rankfill.data.schema import CARRY, Schema, listed
from rankfill.errors import InputError
from rankfill.kinds import KINDS
from rankfill.kinds.key import Key
from rankfill.kinds.kind import Kind
from rankfill.kinds.number import Number
from rankfill.kinds.ordinal import Ordinal
from rankfill.tables.gaps import Codes
from rankfill.tables.schema_file import Entry, SchemaFile, read_schema
from rankfill.tables.table import ColumnKey, option

ORDINAL = Ordinal.name
_Setting = TypeVar("_Setting")


@dataclass(frozen=True)
class Declared:
    """`kinds` maps a name or a pattern to a kind's name, or to an ordinal's levels from lowest to highest.

    `missing` maps one to its codes for a gap, and None to those for every column. `like` is the schema of a fitted
    table that this one must be read as.
    """

    kinds: Mapping[Any, str | tuple[Any, ...]] = field(default_factory=dict)
    only: tuple[Any, ...] = ()
    fill: tuple[Any, ...] = ()
    missing: Mapping[Any, tuple[str, ...]] = field(default_factory=dict)
    order: Any = None
    group: Any = None
    row: ColumnKey | None = None
    schema: SchemaFile | None = None
    like: Schema | None = None

    def adding(
        self,
        kinds: Any = None,
        only: Any = None,
        fill: Any = None,
        missing: Any = None,
        order: Any = None,
        group: Any = None,
        schema: Any = None,
        like: Schema | None = None,
    ) -> Self:
        if not isinstance(kinds, Mapping | None):
            raise InputError(f"kinds must map names or patterns to kinds, as in {{'zip': 'carry'}}; got {kinds!r}.")
        codes = dict(self.missing)
        for key, more in (missing if isinstance(missing, Mapping) else {None: missing}).items():
            if more is None:
                continue
            marks = [identity(code).strip() for code in _several(more)]
            if marks or key is not None:  # a column's empty list says that it has no codes
                codes[key] = tuple(dict.fromkeys([*codes.get(key, ()), *marks]))
        added = replace(
            self,
            kinds={**self.kinds, **{name: _known_kind(name, kind) for name, kind in (kinds or {}).items()}},
            only=self.only if only is None else _some_columns(only, "only"),
            fill=self.fill if fill is None else _some_columns(fill, "fill"),
            missing=codes,
            order=self.order if order is None else order,
            group=self.group if group is None else group,
            like=like or self.like,
        )
        return added if schema is None else added._following(read_schema(schema))

    def _following(self, schema: SchemaFile) -> Self:
        """With the keys that a schema file names."""
        order = next(iter(schema.named("time")), schema.order)
        keys = [name for name, entry in schema.columns.items() if entry.role in ("group", "variable")]
        group = keys if keys and self.order is not False else None if schema.group is None else list(schema.group)
        return replace(
            self,
            schema=schema,
            order=order if self.order is None else self.order,
            group=group if self.group is None else self.group,
        )

    @property
    def names_levels(self) -> bool:
        """Whether some column is declared to hold anything but numbers."""
        return not all(holds_numbers(kind) for kind in self.kinds.values())

    def entries_at(self, names: list[str]) -> dict[int, Entry]:
        """What the schema file says, by the place of each column."""
        return {} if self.schema is None else _by_place(self.schema.columns, names, self.schema.title)

    def kinds_at(self, names: list[str]) -> dict[int, str]:
        """The names of the declared kinds, by the place of their columns."""
        return {place: ORDINAL if isinstance(kind, tuple) else kind for place, kind in self._kinds(names).items()}

    def levels_at(self, names: list[str]) -> dict[int, tuple[Any, ...]]:
        entries = self.entries_at(names).items()
        described = {place: _known_kind(names[place], entry.levels) for place, entry in entries if entry.levels}
        return {place: kind for place, kind in (described | self._kinds(names)).items() if isinstance(kind, tuple)}

    def _kinds(self, names: list[str]) -> dict[int, str | tuple[Any, ...]]:
        """A name outranks `only`, which outranks a pattern."""
        found = _by_place(self.kinds, names, _option("kinds"))
        named = {identity(key) for key in self.kinds}
        return found | {place: CARRY for place in self.outside_only(names) if names[place] not in named}

    def outside_only(self, names: list[str]) -> set[int]:
        chosen = _by_place(dict.fromkeys(self.only), names, _option("only"))
        return set(range(len(names))).difference(chosen) if self.only else set()

    def filled_at(self, names: list[str]) -> set[int]:
        return set(_by_place(dict.fromkeys(self.fill), names, _option("fill")))

    def codes_at(self, names: list[str]) -> Codes:
        """Those of the options are added to those of a schema file. With neither, a fitted table's hold."""
        places = {name: place for place, name in enumerate(names)}
        if self.like is not None and not (self.missing or self.schema):
            kept = {identity(name): column.missing for name, column in self.like.columns.items()}
            own = {places[name]: codes for name, codes in kept.items() if codes is not None and name in places}
            return Codes(self.like.dialect.missing, own)

        own = {place: entry.missing for place, entry in self.entries_at(names).items() if entry.missing is not None}
        for key, codes in self.missing.items():
            for place in () if key is None else _matching(key, places, _option("missing")):
                own[place] = codes and (*own.get(place, ()), *codes)
        stated = self.schema.dialect.missing if self.schema else ()
        return Codes((*stated, *self.missing.get(None, ())), own)

    def for_values(self, name: str) -> Self:
        """For a long table, where a schema file's codes matter only in the column of values, which has this name."""
        if self.schema is None:
            return self
        own = self.schema.columns.get(name, Entry()).missing
        return replace(self, schema=None).adding(missing=(*self.schema.dialect.missing, *(own or ())))

    def value_kind(self, name: Any) -> Kind:
        """For a table with a single column of values, which has this name."""
        if self.group:
            raise InputError(f"{option('group')} goes with a wide table. In a long one, the rows' ids are the units.")
        if self.only or self.fill or self.names_levels or set(self.kinds) - {name, "*"}:
            choices = ", ".join(kind for kind in KINDS if holds_numbers(kind) and kind != Key.name)
            raise InputError(
                f"In a long or sparse table only the values, {name!r}, have a kind: {choices}. "
                "To give its ids kinds of their own, pivot it so that each has a column. To choose among a file's "
                "other columns, use --value, or read it with --layout wide."
            )
        if self.kinds:
            return KINDS[str([*self.kinds.values()][-1])](declared=True)
        entry = self.schema and self.schema.columns.get(identity(name))
        if entry and entry.kind and entry.declared:
            return replace(self, kinds={name: entry.kind}).value_kind(name)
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


def _several(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)


def _some_columns(given: Any, keyword: str) -> tuple[Any, ...]:
    columns = _several(given)
    if not columns:
        raise InputError(f"{option(keyword)} names no column. Give names or patterns, or leave it out.")
    return columns


def _option(keyword: str) -> str:
    return f"--{keyword.replace('kinds', 'kind')} ({keyword}= in Python)"


def _by_place(settings: Mapping[Any, _Setting], names: list[str], source: str) -> dict[int, _Setting]:
    """From settings by name or pattern. A name outranks a pattern, and a later pattern an earlier one."""
    places = {name: place for place, name in enumerate(names)} if settings else {}
    by_pattern: dict[int, _Setting] = {}
    by_name: dict[int, _Setting] = {}
    for key, setting in settings.items():
        found = by_name if identity(key) in places else by_pattern
        found |= dict.fromkeys(_matching(key, places, source), setting)
    return by_pattern | by_name


def _matching(key: Any, places: dict[str, int], source: str) -> list[int]:
    if identity(key) in places:
        return [places[identity(key)]]
    for flags in (re.NOFLAG, re.IGNORECASE):
        pattern = re.compile(translate(identity(key)), flags)
        found = [place for name, place in places.items() if pattern.match(name)]
        if found:
            return found
    raise InputError(
        f"{source} has {key!r}, which matches no column. The columns are {listed(list(places))}. "
        "A pattern may use * and ?."
    )

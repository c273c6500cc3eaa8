"""A schema file, read and checked. docs/schema-file.md gives its keys."""

import os
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from rankfill.data.dialect import Dialect
from rankfill.data.labels import identity
from rankfill.data.schema import Schema
from rankfill.data.schema_text import document_of
from rankfill.errors import InputError
from rankfill.kinds import KINDS
from rankfill.kinds.ordinal import Ordinal

_WIDE_ROLES = ("value", "predictor", "carried", "label", "time", "group", "variable")
_LONG_ROLES = ("row", "column", "value", "carried")
_SCALARS = str, int, float
_PHRASES = {bool: "true or false", str: "text in quotes", int: "a whole number"}

# For each key: a tuple of its values, a set of its types, or a list of the types of its items.
_SETTINGS: dict[str, Any] = {
    "layout": ("wide", "long"),
    "keep_rows": {bool},
    "positions": [int],
    "header": {bool},
    "header_rows": [int],
    "sheet": {str, int},
    "decimal": (".", ","),
    "encoding": {str},
    "duplicates": ("mean", "last"),
    "missing": [*_SCALARS],
    "order": {str, bool},
    "group": [str],
}
_FIELDS: dict[str, Any] = {
    "role": tuple(dict.fromkeys(_WIDE_ROLES + _LONG_ROLES)),
    "kind": tuple(reversed(KINDS)),
    "levels": [*_SCALARS, bool],
    "declared": {bool},
    "missing": [*_SCALARS],
}


@dataclass(frozen=True)
class Entry:
    """What the file says of a column. A kind that is not `declared` gives way to an inferred one of the same name."""

    role: str | None = None
    kind: str | None = None
    levels: tuple[Any, ...] = ()
    declared: bool = False
    missing: tuple[str, ...] | None = None


@dataclass(frozen=True)
class SchemaFile:
    """`columns` goes by name or pattern. `title` is how messages name the file."""

    title: str
    layout: str | None
    dialect: Dialect
    order: str | bool | None
    columns: dict[str, Entry]
    group: tuple[str, ...] | None = None

    def named(self, role: str) -> list[str]:
        return [name for name, entry in self.columns.items() if entry.role == role]


def read_schema(source: Any) -> SchemaFile:
    """From a path, or from the Schema of a fit."""
    if isinstance(source, SchemaFile):
        return source
    if isinstance(source, Schema):
        return _checked("The schema", document_of(source))
    if not isinstance(source, str | os.PathLike):
        raise InputError(f"schema= takes the path of a TOML file, or a fit's schema; got {type(source).__name__}.")
    try:
        document = tomllib.loads(Path(source).read_text("utf-8-sig"))
    except OSError as error:
        raise InputError(f"Cannot read {source}: {error.strerror or error}.") from None
    except ValueError as error:
        raise InputError(f"The schema {source} is not TOML in UTF-8: {error}. Correct it there.") from None
    return _checked(f"The schema {source}", document)


def _checked(title: str, document: dict[str, Any]) -> SchemaFile:
    columns = document.pop("columns", {})
    if not isinstance(columns, dict):
        raise InputError(f"{title} must list the columns under a line [columns].")
    settings = _fields(title, document, _SETTINGS)
    layout, order, group = (settings.pop(name, None) for name in ("layout", "order", "group"))
    entries = {name: _entry(f"{title}, at the column {name!r},", entry) for name, entry in columns.items()}
    if layout is None and any(entry.role in ("row", "column") for entry in entries.values()):
        layout = "long"
    schema = SchemaFile(title, layout, Dialect(**settings), order, entries, group)

    roles = _LONG_ROLES if layout == "long" else _WIDE_ROLES
    for name, entry in entries.items():
        if entry.role not in (None, *roles):
            raise InputError(f"{title} gives {name!r} the role {entry.role!r}. A {layout} table has {_choices(roles)}.")
    for role in _LONG_ROLES[:3] if layout == "long" else ("label",):
        names = schema.named(role)
        if len(names) > 1:
            raise InputError(f"{title} gives the role {role!r} to {names[0]!r} and to {names[1]!r}. Keep one.")
    timed = schema.named("time")
    if timed and order not in (None, True, timed[0]):
        raise InputError(
            f"{title} gives {timed[0]!r} the role 'time', and also has a line for order. Remove that line."
        )
    return schema


def _entry(where: str, given: Any) -> Entry:
    if not isinstance(given, dict):
        raise InputError(
            f'{where} has {given!r}. Write a column as {{ role = "value", kind = "number" }}, and put the settings for '
            "the whole file above [columns]."
        )
    fields = _fields(where, given, _FIELDS)
    if "levels" in fields and fields.setdefault("kind", Ordinal.name) != Ordinal.name:
        raise InputError(f"{where} lists levels, which only an ordinal has. Remove them, or make it an ordinal.")
    return Entry(**fields)


def _fields(where: str, given: dict[str, Any], allowed: dict[str, Any]) -> dict[str, Any]:
    """The checked values, with tuples for lists."""
    fields = {}
    for key, setting in given.items():
        if key not in allowed:
            raise InputError(f"{where} has the key {key!r}, which is none of {_choices(tuple(allowed))}.")
        form = allowed[key]
        if isinstance(form, list):
            setting = tuple(setting) if isinstance(setting, list) else (setting,)
            is_right = all(type(item) in form for item in setting)
            wanted = "a list of whole numbers" if form == [int] else "a list of numbers or texts"
        elif isinstance(form, set):
            is_right = type(setting) in form
            wanted = " or ".join(phrase for kind, phrase in _PHRASES.items() if kind in form)
        else:
            is_right = setting in form
            wanted = _choices(form)
        if not is_right:
            raise InputError(f"{where} has {key} = {given[key]!r}. It must be {wanted}.")
        fields[key] = tuple(map(identity, setting)) if key == "missing" else setting
    return fields


def _choices(names: tuple[str, ...]) -> str:
    return f"{', '.join(map(repr, names[:-1]))} or {names[-1]!r}"

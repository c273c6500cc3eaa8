"""A file's contents as plain records, held against the written schema of its version."""

import math
import tomllib
from dataclasses import dataclass
from functools import cache
from importlib import resources
from typing import Any

import numpy as np

from rankfill.common.arrays import Array
from rankfill.common.settings import require

_PLAIN: dict[str, tuple[type, ...]] = {
    "text": (str,),
    "bool": (bool,),
    "int": (int,),
    "float": (int, float),
    "end": (int, float),
    "scalar": (str, int, float, bool),
    "json": (dict,),
}
_ARRAYS = {"floats": "f", "ends": "f", "integers": "iu", "booleans": "b"}
_MAY_BE_INFINITE = ("end", "ends")


@dataclass
class Record:
    name: str
    fields: dict[str, Any]

    def __getitem__(self, field: str) -> Any:
        return self.fields[field]


def record_of(name: str, old: Record | None = None, /, *kept: str, **fields: Any) -> Record:
    """With the fields that are `kept` from an old record, and some new ones."""
    return Record(name, {key: old[key] for key in kept if old is not None} | fields)


@cache
def schema_of(version: int) -> dict[str, dict[str, str]]:
    """The type of each field of each record."""
    records = tomllib.loads(resources.files(__package__).joinpath(f"schemas/version-{version}.toml").read_text("utf-8"))
    earlier = schema_of(records.pop("amends")) if "amends" in records else {}
    for name, fields in records.items():
        parent = fields.pop("extends", None)
        records[name] = (earlier if parent == name else earlier | records).get(parent, {}) | fields
    return earlier | records


def verify_record(value: Any, kind: str, version: int) -> None:
    if kind.endswith("?"):
        return None if value is None else verify_record(value, kind[:-1], version)
    if kind.startswith("["):
        require(isinstance(value, tuple))
        for item in value:
            verify_record(item, kind[1:-1], version)
    elif kind in _PLAIN:
        require(type(value) in _PLAIN[kind])
        require(type(value) is not float or math.isfinite(value) or (kind in _MAY_BE_INFINITE and math.isinf(value)))
    elif kind in _ARRAYS:
        require(isinstance(value, np.ndarray) and value.dtype.kind in _ARRAYS[kind])
        require(not np.isnan(value).any() if kind in _MAY_BE_INFINITE else np.isfinite(value).all())
    else:
        require(isinstance(value, Record) and value.name in kind.split("|"))
        fields = schema_of(version)[value.name]
        require(value.fields.keys() == fields.keys())
        for name, own in fields.items():
            verify_record(value[name], own, version)
    return None


def decode(node: Any, arrays: dict[str, Array]) -> Any:
    """From the header's JSON, with tuples for lists."""
    match node:
        case {"array": path}:
            return np.require(arrays[path], requirements=["C", "W"])
        case {"float": "inf" | "-inf" as text}:
            return float(text)
        case {"record": str(name), "json": parts}:
            return Record(name, {"json": parts})
        case {"record": str(name), "fields": dict(fields)}:
            return Record(name, {key: decode(part, arrays) for key, part in fields.items()})
        case list():
            return tuple(decode(item, arrays) for item in node)
    return node


def encode(value: Any, arrays: dict[str, Array], path: str) -> Any:
    """As JSON, with arrays put into `arrays` under their paths. One that stands in two places is kept once."""
    if isinstance(value, np.ndarray):
        path = next((known for known, array in arrays.items() if array is value), path)
        arrays[path] = value
        return {"array": path}
    if isinstance(value, Record):
        return {
            "record": value.name,
            "fields": {key: encode(part, arrays, f"{path}.{key}") for key, part in value.fields.items()},
        }
    if isinstance(value, tuple):
        return [encode(item, arrays, f"{path}.{at}") for at, item in enumerate(value)]
    return {"float": str(value)} if isinstance(value, float) and math.isinf(value) else value

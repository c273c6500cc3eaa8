"""Dataclasses to JSON and arrays and back, for model files and checkpoints. Only registered classes are built."""

from collections.abc import Callable
from dataclasses import fields
from functools import cache
from types import UnionType
from typing import Any, TypeVar, get_args, get_origin, get_type_hints

import numpy as np

from rankfill.common.arrays import Array

Class = TypeVar("Class", bound=type)

_classes: dict[str, Any] = {}
_names: dict[type, str] = {}


def stored(name: str) -> Callable[[Class], Class]:
    """Register a dataclass, or a class with `to_json` and `from_json`. The name and fields are part of the format."""

    def register(kind: Class) -> Class:
        _classes[name], _names[kind] = kind, name
        return kind

    return register


def require(condition: object) -> None:
    """For the checks on what a file held: the kernels test no bounds."""
    if not condition:
        raise ValueError("its parts do not fit together")


def flatten(value: Any, arrays: dict[str, Array], path: str) -> Any:
    """`value` as JSON, with its arrays put into `arrays` under their paths."""
    if isinstance(value, np.ndarray):
        arrays[path] = value
        return {"array": path}
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, float) and not np.isfinite(value):
        return {"float": str(value)}
    if isinstance(value, tuple | list):
        return [flatten(item, arrays, f"{path}.{index}") for index, item in enumerate(value)]
    if value is None or isinstance(value, str | int | float):
        return value
    if hasattr(value, "to_json"):
        return {"record": _names[type(value)], "json": value.to_json()}
    parts = {part.name: flatten(getattr(value, part.name), arrays, f"{path}.{part.name}") for part in fields(value)}
    return {"record": _names[type(value)], "fields": parts}


@cache
def _hints(name: str) -> dict[str, Any]:
    return get_type_hints(_classes[name])


def _conforms(value: Any, hint: Any) -> bool:
    """Whether a restored field is what its annotation says."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin is UnionType:
        return any(_conforms(value, each) for each in arguments)
    if origin is tuple:
        if not isinstance(value, tuple):
            return False
        arguments = arguments[:1] * len(value) if arguments[-1] is ... else arguments
        return len(value) == len(arguments) and all(map(_conforms, value, arguments))
    if origin is np.ndarray:
        kind = get_args(arguments[1])[0]
        return isinstance(value, np.ndarray) and (kind is Any or np.issubdtype(value.dtype, get_origin(kind) or kind))
    return isinstance(value, int | float if hint is float else hint) and value == value  # NaN is never stored


def restore(value: Any, arrays: dict[str, Array]) -> Any:
    """The inverse of `flatten`, with tuples for lists."""
    match value:
        case {"array": path}:
            return np.require(arrays[path], requirements=["C", "W"])
        case {"float": "inf" | "-inf" as text}:
            return float(text)
        case {"record": name, "json": parts}:
            return _classes[name].from_json(parts)
        case {"record": name, "fields": parts}:
            values = {key: restore(part, arrays) for key, part in parts.items()}
            require(all(_conforms(value, _hints(name)[key]) for key, value in values.items()))
            return _classes[name](**values)
        case list():
            return tuple(restore(item, arrays) for item in value)
    return value

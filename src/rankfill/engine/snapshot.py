"""A solver's state as JSON and arrays, for checkpoints. It follows the classes, so it is for one release only."""

import sys
from dataclasses import fields, is_dataclass
from enum import Enum
from typing import Any

import numpy as np

from rankfill.common.arrays import Array
from rankfill.data.labels import as_ids, identity


def flatten(value: Any, arrays: dict[str, Array], path: str) -> Any:
    """`value` as JSON, with its arrays put into `arrays` under their paths."""
    if isinstance(value, np.ndarray):
        if value.dtype == object:
            return {"ids": [label if type(label) is int else identity(label) for label in value]}
        arrays[path] = value
        return {"array": path}
    if isinstance(value, tuple | list):
        return [flatten(item, arrays, f"{path}.{index}") for index, item in enumerate(value)]
    name = [type(value).__module__, type(value).__name__]
    if isinstance(value, Enum):
        return {"class": name, "fields": {"value": value.value}}
    if is_dataclass(value):
        parts = {part.name: flatten(getattr(value, part.name), arrays, f"{path}.{part.name}") for part in fields(value)}
        return {"class": name, "fields": parts}
    return value.item() if isinstance(value, np.generic) else value


def restore(value: Any, arrays: dict[str, Array]) -> Any:
    """The inverse of `flatten`, with tuples for lists. Only this package's own dataclasses and enums are built."""
    match value:
        case {"array": path}:
            return np.require(arrays[path], requirements=["C", "W"])
        case {"ids": ids}:
            return as_ids(ids).astype(object)
        case {"class": [module, name], "fields": parts}:
            kind = getattr(sys.modules[module], name)
            if not (kind.__module__.startswith("rankfill.") and (is_dataclass(kind) or issubclass(kind, Enum))):
                raise TypeError(name)
            return kind(**{key: restore(part, arrays) for key, part in parts.items()})
        case list():
            return tuple(restore(item, arrays) for item in value)
    return value

"""A method's settings as records. They go by their public names, which are the same in every release."""

from dataclasses import fields
from typing import Any

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.data.labels import identity
from rankfill.presets import PRESETS
from rankfill.propensity import LowRankPropensity, RowColumnPropensity, UniformPropensity
from rankfill.propensity.base import PropensityModel
from rankfill.storage.records import Record

_CLASSES: dict[str, Any] = {
    each.__name__: each
    for each in (*map(type, PRESETS.values()), LowRankPropensity, RowColumnPropensity, UniformPropensity)
}


def method_record(method: Any) -> Record | None:
    """None where the method, or its model of the propensities, is the user's own."""
    if type(method) not in _CLASSES.values():
        return None
    parameters = []
    for part in fields(method):
        value = getattr(method, part.name)
        parameter: dict[str, Any] = {"name": part.name, "value": None, "method": None, "numbers": None, "labels": None}
        if isinstance(value, PropensityModel):
            parameter["method"] = method_record(value)
            if parameter["method"] is None:
                return None
        elif value is None or isinstance(value, str | bool | int):
            parameter["value"] = value
        elif hasattr(value, "items"):
            labels, numbers = zip(*value.items(), strict=True)
            parameter |= {"labels": tuple(map(plain_label, labels)), "numbers": np.array(numbers, float)}
        elif np.ndim(value):
            parameter["numbers"] = np.array(value, float)
        else:
            parameter["value"] = value.item() if isinstance(value, np.generic | np.ndarray) else float(value)
        parameters.append(Record("parameter", parameter))
    return Record("method", {"name": type(method).__name__, "parameters": tuple(parameters)})


def read_method(name: str, parameters: tuple[tuple[str, Any], ...]) -> Any:
    return _CLASSES[name](**dict(parameters))


def read_parameter(name: str, value: Any, method: Any, numbers: Floats | None, labels: Any) -> tuple[str, Any]:
    if numbers is None:
        return name, method or value
    return name, numbers if labels is None else dict(zip(labels, numbers.tolist(), strict=True))


def plain_label(label: Any) -> int | str:
    return label if type(label) in (int, str) else identity(label)

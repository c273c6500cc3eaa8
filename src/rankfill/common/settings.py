"""Guards on users' settings, so that a mistake is refused before any work."""

import math
from collections.abc import Collection
from numbers import Integral, Real
from typing import Any

from rankfill.errors import InputError, LimitError


def require_positive(owner: object, *names: str, zero: bool = False, required: bool = False) -> None:
    """Each named setting is None (unless `required`), or a finite number above zero (or zero itself, if `zero`)."""
    for name in names:
        value = getattr(owner, name)
        if value is None and not required:
            continue
        if isinstance(value, Real) and 0 <= float(value) < math.inf and (zero or value):
            continue
        allowed = "from zero up" if zero else "above zero"
        raise InputError(f"{name} must be a finite number {allowed}, not {value!r}.")


def require_count(name: str, value: Any, least: int = 1, most: float = math.inf) -> None:
    if not isinstance(value, Integral) or isinstance(value, bool) or int(value) < least:
        raise InputError(f"{name} must be a whole number from {least} up, not {value!r}.")
    if int(value) > most:
        raise LimitError(f"{name}={value} is past the limit of {most}. Choose a smaller one.")


def require_choice(name: str, value: Any, choices: Collection[Any]) -> None:
    if not any(value is choice or (isinstance(value, str) and value == choice) for choice in choices):
        raise InputError(f"{name} must be one of {', '.join(map(repr, choices))}; got {value!r}.")


def require(condition: object) -> None:
    """For `verify` methods, which test what a file held, since the kernels test no bounds."""
    if not condition:
        raise ValueError("its parts do not fit together")


def require_level(level: Any) -> None:
    if not (isinstance(level, Real) and 0 < float(level) < 1):
        raise InputError(f"level must lie between 0 and 1, such as 0.9; got {level!r}.")

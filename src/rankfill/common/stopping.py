"""Why a solver stopped."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from enum import StrEnum

from rankfill.errors import ConvergenceWarning

_quiet: ContextVar[bool] = ContextVar("quiet", default=False)


@contextmanager
def quietly() -> Iterator[None]:
    """For fits that are only a means, whose stopping short is no news to the user."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


class Stop(StrEnum):
    CONVERGED = "converged"
    EXACT_FIT = "fitted to the limit of precision"
    ITERATION_LIMIT = "reached the iteration limit"
    RANK_LIMIT = "reached the rank limit"
    NUMERICAL_FAILURE = "failed numerically"

    @classmethod
    def of(cls, converged: bool) -> "Stop":
        return cls.CONVERGED if converged else cls.ITERATION_LIMIT

    @property
    def converged(self) -> bool:
        return self in (Stop.CONVERGED, Stop.EXACT_FIT)

    @property
    def verdict(self) -> str:
        return str(self) if self.converged else f"NOT converged ({self})"

    def warn(self, solver: str, remedy: str, gap: float | None = None, target: float | None = None) -> None:
        if not (self.converged or _quiet.get()):
            short = "" if gap is None else f" at a relative gap of {gap:.2g}, above the target {target:.2g}"
            warnings.warn(f"{solver} {self}{short}. {remedy}", ConvergenceWarning, stacklevel=3)

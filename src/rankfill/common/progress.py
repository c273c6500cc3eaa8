"""Long work announces its steps here; the command line listens and draws a bar."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

Listener = Callable[[str, int, int | None], None]

_listener: ContextVar[Listener | None] = ContextVar("listener", default=None)


def announce(stage: str, done: int, total: int | None = None) -> None:
    """Say that `done` steps of `stage` are finished; `total` is None where it is not known ahead."""
    listener = _listener.get()
    if listener:
        listener(stage, done, total)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)

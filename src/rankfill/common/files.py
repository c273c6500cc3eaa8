"""Writing a file whole or not at all, and open to no more people than its input was."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from rankfill.errors import InputError, RankfillError

_widest: ContextVar[int] = ContextVar("widest", default=0o777)


@contextmanager
def no_wider_than(mode: int) -> Iterator[None]:
    """What is written in this block is open to nobody whom these permissions shut out."""
    token = _widest.set(widest_mode() & mode)
    try:
        yield
    finally:
        _widest.reset(token)


def widest_mode() -> int:
    return _widest.get()


@contextmanager
def atomic(path: str | os.PathLike[str]) -> Iterator[Path]:
    """A path to write to, which takes the place of `path` only if the block ends well."""
    target = Path(os.path.realpath(path))
    partial = target.with_name(f".rankfill-{secrets.token_hex(6)}.partial")
    try:
        if target.exists() and not target.is_file():
            raise InputError(f"Cannot write {path}: it is a folder or a device. Give a file name.")
        partial.touch(0o666 & widest_mode(), exist_ok=False)
        if target.exists():
            partial.chmod(target.stat().st_mode & widest_mode())
        yield partial
        with partial.open("rb+") as written:
            os.fsync(written.fileno())
        partial.replace(target)
    except OSError as error:
        raise RankfillError(f"Cannot write {path}: {error.strerror or error}. Nothing was changed.") from error
    finally:
        with suppress(OSError):
            partial.unlink()

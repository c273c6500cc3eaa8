# mypy: allow-untyped-defs, allow-subclassing-any, allow-untyped-calls
"""The decorator that compiles a kernel, and keeps the machine code between processes.

numba notices an edit only to the file that a kernel stands in, but kernels call into each other's files. So each
kernel's cache is filed under a digest of this whole folder. That needs only numba's public interface. The two uses of
its private parts below are conveniences, and each is passed over where a release of numba lacks them.
"""

import contextlib
import hashlib
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])

_SOURCES = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
_DIGEST = hashlib.sha256(_SOURCES).hexdigest()[:12]


def kernel(function: Function) -> Function:
    """Compile on first use, without the interpreter lock, keeping NaN tests intact.

    A kernel with a private name can be called only from other kernels, which saves compiling its way in from Python.
    """
    function.__qualname__ += f"_{_DIGEST}"  # numba names the cache's files after it
    options = {"nogil": True, "fastmath": {"reassoc", "contract"}, "error_model": "numpy", **_lean_options(function)}
    try:
        compiled = numba.njit(cache=True, **options)(function)
    except RuntimeError:  # there is no writable folder, so each process compiles
        return cast(Function, numba.njit(**options)(function))
    _remove_stale_files(compiled.stats.cache_path)
    with contextlib.suppress(ImportError, AttributeError, TypeError):
        compiled._cache = _tolerant_cache()(function)
    return cast(Function, compiled)


@cache
def _remove_stale_files(folder: str) -> None:
    """Those of earlier sources would otherwise pile up with each upgrade."""
    for path in Path(folder).glob("*.nb[ic]"):
        if _DIGEST not in path.name:
            with contextlib.suppress(OSError):
                path.unlink()


def _lean_options(function: Callable[..., Any]) -> dict[str, bool]:
    """Undocumented options that shorten compilation, as far as this numba knows them."""
    try:
        from numba.core.cpu import CPUTargetOptions
    except ImportError:
        return {}
    options = {"no_rewrites": True, "no_cfunc_wrapper": True, "no_cpython_wrapper": function.__name__.startswith("_")}
    return {name: value for name, value in options.items() if hasattr(CPUTargetOptions, name)}


@cache
def _tolerant_cache() -> type:
    from numba.core.caching import FunctionCache

    class TolerantCache(FunctionCache):
        """A cache only saves time, so one that is cut off or cannot be written must not stop a fit."""

        def load_overload(self, *arguments):
            try:
                return super().load_overload(*arguments)
            except Exception:  # unpickling a damaged file can raise anything
                with contextlib.suppress(Exception):
                    self.flush()
                return None

        def save_overload(self, *arguments):
            with contextlib.suppress(Exception):
                super().save_overload(*arguments)

    return TolerantCache

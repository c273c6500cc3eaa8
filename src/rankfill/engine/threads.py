"""Serial kernels on a thread pool. Work is cut by its size, never by the thread count, so the bits do not vary."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from numbers import Integral
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (loads SciPy's own BLAS, so that the controller sees it)
from threadpoolctl import ThreadpoolController

from rankfill.errors import InputError

Item = TypeVar("Item")
Result = TypeVar("Result")

_count: ContextVar[int] = ContextVar("threads", default=0)  # 0 outside `using`: work stays on the calling thread


class _SingleBlas:
    """BLAS's thread count belongs to the process, so concurrent fits share one hold on it."""

    def __init__(self) -> None:
        self.controller = ThreadpoolController()
        self.reset()

    def reset(self) -> None:
        self.lock = threading.Lock()
        self.holders = 0
        self.limit: Any = None

    def __enter__(self) -> None:
        with self.lock:
            if not self.holders:
                self.limit = self.controller.limit(limits=1, user_api="blas")
                self.release()
            self.holders += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.holders -= 1
            if not self.holders:
                self.limit.restore_original_limits()
                self.release()

    def release(self) -> None:
        """From version 3.8, threadpoolctl ignores other threads until the one that set a limit lets go."""
        for library in self.controller.lib_controllers:
            if hasattr(library, "clear_controlling_thread"):
                library.clear_controlling_thread()


_single_blas = _SingleBlas()


@cache
def _pool(size: int) -> ThreadPoolExecutor:
    return ThreadPoolExecutor(size, thread_name_prefix="rankfill")


if hasattr(os, "register_at_fork"):  # a child inherits the pools but not their threads
    os.register_at_fork(after_in_child=_pool.cache_clear)
    os.register_at_fork(after_in_child=_single_blas.reset)


def _default_count() -> int:
    available = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else (os.cpu_count() or 1)

    # joblib and job schedulers tell their workers' share through this variable.
    limit = os.environ.get("OMP_NUM_THREADS", "")
    return min(available, int(limit)) if limit.isdecimal() and int(limit) else available


@contextmanager
def using(count: int | None = None) -> Iterator[None]:
    """Run the engine on `count` threads: by default the enclosing count, or else every available core."""
    if count is not None and (not isinstance(count, Integral) or count < 1):
        raise InputError(f"threads must be a whole number from 1 up, not {count!r}.")
    token = _count.set(int(count or 0) or _count.get() or _default_count())
    try:
        with _single_blas:
            yield
    finally:
        _count.reset(token)


def each(task: Callable[[Item], Result], items: Sequence[Item], worthwhile: bool = True) -> list[Result]:
    """`task` of every item, in order. The calling thread works too, and tasks do not fan out further."""
    helpers = min(_count.get(), len(items)) - 1
    if helpers < 1 or not worthwhile:
        return [task(item) for item in items]

    results: list[Any] = [None] * len(items)
    waiting = iter(range(len(items)))

    def work() -> None:
        for index in waiting:
            results[index] = task(items[index])

    futures = [_pool(_count.get() - 1).submit(work) for _ in range(helpers)]
    token = _count.set(1)
    try:
        work()
    finally:
        _count.reset(token)
        for _ in waiting:  # after an error or Ctrl-C, leave the helpers nothing more to start
            pass
        for future in futures:
            if not future.cancel():
                future.result()
    return results

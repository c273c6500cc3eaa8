"""A client's workers, for the length of one job."""

import secrets
import threading
from collections.abc import Callable
from concurrent.futures import CancelledError
from contextlib import ExitStack, suppress
from typing import Any, Self

import numpy as np

import rankfill
from rankfill.cluster.connection import require_dask
from rankfill.engine import threads
from rankfill.errors import InputError, RankfillError

_PULSE_SECONDS = 0.25
_FEWEST_GROUPS = 2  # so that a worker that joins a lone one has something to take


def _task(release: str, function: Callable[..., Any], *arguments: Any) -> Any:
    if release != rankfill.__version__:
        raise RankfillError(f"Every worker needs rankfill {release}, but one has {rankfill.__version__}. Install it.")
    with threads.using(require_dask().get_worker().state.nthreads):
        return function(*arguments)


class Team:
    """A context manager. Dask places the tasks, moves them and runs them again."""

    def __init__(self, client: Any) -> None:
        if not isinstance(client, require_dask().Client) or client.asynchronous or client.status != "running":
            raise InputError(
                f"client must be an open, blocking Dask client, as from rankfill.cluster.connect; got {client!r}."
            )
        self.client = client
        self.stack = ExitStack()

    def __enter__(self) -> Self:
        import dask.config

        self.stack.enter_context(dask.config.set({"distributed.admin.large-graph-warning-threshold": "1 PB"}))
        done = threading.Event()
        pulse = threading.Thread(target=self._pulse, args=[done], daemon=True)
        pulse.start()
        self.stack.callback(done.set)
        return self

    def __exit__(self, *_: object) -> None:
        self.stack.close()

    def _pulse(self, done: threading.Event) -> None:
        """While the client computes, an empty task now and then keeps the scheduler from timing out."""
        with suppress(Exception):  # the job itself will find that the scheduler has gone
            while not done.wait(_PULSE_SECONDS):
                _ = self.client.submit(int, pure=False)

    def cuts(self, count: int) -> list[int]:
        """Where to cut so many parts into groups, one for each worker."""
        groups = min(count, max(len(self.client.nthreads()), _FEWEST_GROUPS))
        return list(map(int, np.linspace(0, count, groups + 1).round()))

    def submit(self, function: Callable[..., Any], *arguments: Any, like: Any = None) -> Any:
        """The task is named for the dashboard after its function, or the one that it is `like`."""
        name = getattr(like or function, "__name__", "step").strip("<>_")
        key = f"rankfill_{name}-{secrets.token_hex(16)}"
        return self.client.submit(_task, rankfill.__version__, function, *arguments, key=key)

    def gather(self, futures: list[Any]) -> list[Any]:
        try:
            return list(self.client.gather(futures))
        except require_dask().KilledWorker as error:
            raise RankfillError(
                "One step killed several workers. They may lack memory: see docs/cluster.md for sizes."
            ) from error
        except (CancelledError, ConnectionError) as error:
            raise RankfillError(
                "The scheduler has gone. Start the cluster again; a fit with a checkpoint resumes where it was."
            ) from error

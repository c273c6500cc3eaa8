"""A client for a running cluster, or for a new one on this machine."""

import importlib
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from rankfill.common.settings import require_count
from rankfill.errors import InputError, RankfillError

_LOOPBACK = "127.0.0.1"
_LOCAL_SETTINGS = {
    # Dask would put these variables into the caller's own environment too, and leave later fits on one thread.
    "distributed.nanny.pre-spawn-environ": {},
    "distributed.worker.profile.enabled": False,
}


def require_dask() -> Any:
    """The `distributed` package."""
    try:
        return importlib.import_module("distributed")
    except ImportError:
        raise RankfillError(
            "A cluster needs Dask. Install it with: pip install 'dask[dataframe,distributed]'"
        ) from None


@contextmanager
def connect(scheduler: str | None = None, workers: int | None = None) -> Iterator[Any]:
    """A dask.distributed client for the scheduler at an address, or for `workers` new processes on this machine.

    A new cluster shares out the cores, by default one to a worker. It listens on loopback only and ends with the block.
    """
    if scheduler is not None and workers is not None:
        raise InputError(
            "Give a scheduler's address to use its cluster, or a number of workers to start one; not both."
        )
    if workers is not None:
        require_count("workers", workers)

    distributed = require_dask()
    if scheduler is None:
        with _local_cluster(workers) as cluster, distributed.Client(cluster, set_as_default=False) as client:
            yield client
        return
    try:
        client = distributed.Client(scheduler or "?://", set_as_default=False)
    except (OSError, ValueError) as error:
        raise InputError(
            f"Cannot reach a Dask scheduler at {scheduler!r} ({error}). "
            "Give a running one's address, as tcp://HOST:PORT."
        ) from None
    with client:
        yield client


@contextmanager
def _local_cluster(workers: int | None) -> Iterator[Any]:
    import dask.config
    from dask.system import CPU_COUNT

    threads = max(1, CPU_COUNT // (workers or CPU_COUNT))
    with (
        dask.config.set(_LOCAL_SETTINGS),
        require_dask().LocalCluster(
            n_workers=workers or CPU_COUNT,
            threads_per_worker=threads,
            processes=True,
            protocol="tcp://",
            host=_LOOPBACK,
            # Without a dashboard there is still an HTTP server, and by default it listens on every interface.
            dashboard_address=f"{_LOOPBACK}:0",
            worker_dashboard_address=f"{_LOOPBACK}:0",
            scheduler_kwargs={"dashboard": False},
            memory_limit=0,  # shards cannot spill, so a limit below the machine's own would only stop fits that fit
            env={"POLARS_MAX_THREADS": str(threads)},
            silence_logs=logging.CRITICAL,
        ) as cluster,
    ):
        yield cluster

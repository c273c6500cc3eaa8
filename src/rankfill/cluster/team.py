"""The client's connections to the workers.

A fit makes thousands of short calls with large arguments. As Dask tasks each would wait on the scheduler and pass
through its memory, so the client keeps a connection to each worker, with the cluster's own transport and security.
"""

import asyncio
import itertools
import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import rankfill
from rankfill.cluster import worker
from rankfill.cluster.connection import require_dask
from rankfill.cluster.wire import pack, unpack
from rankfill.cluster.worker import Lost
from rankfill.errors import InputError, RankfillError

Result = TypeVar("Result")

SECONDS_FOR_REPLACEMENT = 30.0
SECONDS_FOR_ANY_WORKER = 120.0
_SECONDS_TO_CONNECT = 10.0
_ATTEMPTS = 4


@dataclass(eq=False)
class Link:
    """`dropped` holds the steps whose parts the worker may free. They go with the next request."""

    address: str
    comm: Any
    dropped: list[int] = field(default_factory=list)


class Team:
    """A context manager: when it ends, the workers free all that they held for it."""

    def __init__(self, client: Any) -> None:
        if not isinstance(client, require_dask().Client) or client.asynchronous or client.status != "running":
            raise InputError(
                f"client must be an open, blocking Dask client, as from rankfill.cluster.connect; got {client!r}."
            )
        self.client, self.name = client, secrets.token_hex(8)
        self.links: list[Link] = []
        self.keys = itertools.count()
        self.lock = threading.RLock()  # methods call from several threads, and a link carries one request at a time

    def __enter__(self) -> Self:
        self._recruit(1)
        return self

    def __exit__(self, *_: object) -> None:
        links, self.links = self.links, []
        for link in links:
            with suppress(AttributeError, RuntimeError):  # the client has closed, and its loop with it
                self.client.loop.add_callback(link.comm.abort)

    def ask(self, requests: dict[Link, tuple[Any, ...]]) -> dict[Link, Any]:
        """Run `action(desk, *arguments)` on each worker at once. Workers that are lost have no entry in the result."""

        async def call(link: Link, frames: list[Any]) -> Any:
            try:
                await link.comm.write(frames)
                return await link.comm.read()
            except OSError:
                link.comm.abort()
                return None

        async def call_all(messages: dict[Link, list[Any]]) -> list[Any]:
            return await asyncio.gather(*itertools.starmap(call, messages.items()))

        messages = {}
        for link in self.links:
            if link in requests or link.dropped:
                dropped = [link.dropped.pop() for _ in range(len(link.dropped))]
                messages[link] = pack((dropped, *requests.get(link, (worker.nothing,))))
        replies = dict(zip(messages, self.client.sync(call_all, messages), strict=True))
        self.links = [link for link in self.links if replies.get(link, True)]
        answers = {}
        for link in filter(replies.get, replies):
            answer, failure = unpack(replies[link])
            if failure is None:
                answers[link] = answer
            elif not isinstance(error := failure[0], Lost):
                if not isinstance(error, RankfillError):
                    error.add_note(f"On the worker {link.address}:\n{failure[1]}")
                raise error
        return {link: answers[link] for link in requests if link in answers}

    def persevere(self, work: Callable[[], Result]) -> Result:
        """Do `work`, and after a loss do it again with the workers there are then."""
        with self.lock:
            for _ in range(_ATTEMPTS):
                size = len(self.links)
                with suppress(Lost):
                    return work()
                self.ask(dict.fromkeys(self.links, (worker.nothing,)))  # finds who else has gone
                time.sleep(0.2)  # for the scheduler to notice too
                self._recruit(size)
        raise RankfillError(
            f"Workers were lost {_ATTEMPTS} times in one step. They may lack memory, or not reach each other: "
            "see their logs, and docs/cluster.md for sizes. A fit with a checkpoint resumes where it was."
        )

    def _recruit(self, wanted: int) -> None:
        """Link to every worker. Waiting a little for a replacement saves doubling up on the others for good."""
        began = time.monotonic()
        while True:
            try:
                listed = sorted(self.client.nthreads())
            except Exception as error:  # what Dask raises depends on how far the client has got in closing
                raise RankfillError(
                    "The scheduler has gone. Start the cluster again; a fit with a checkpoint resumes where it was."
                ) from error
            if new := [address for address in listed if all(link.address != address for link in self.links)]:
                self.links += filter(None, self.client.sync(self._link_all, self._installed(new)))
            waited = time.monotonic() - began
            if len(self.links) >= max(wanted, 1) or (self.links and waited > SECONDS_FOR_REPLACEMENT):
                return
            if not self.links and listed and waited > 2 * _SECONDS_TO_CONNECT:
                raise RankfillError(
                    f"Cannot reach the workers, such as {listed[0]}. Run the client inside the cluster's network."
                )
            if waited > SECONDS_FOR_ANY_WORKER:
                raise RankfillError(f"The cluster has had no worker for {waited:.0f} s. Start some, and try again.")
            time.sleep(0.2)

    def _installed(self, addresses: list[str]) -> list[str]:
        found = self.client.run(worker.install, workers=addresses, on_error="return")
        for address, version in found.items():
            if version != rankfill.__version__ and not isinstance(version, OSError):
                raise RankfillError(
                    f"Every worker needs rankfill {rankfill.__version__}, but {address} answered {version!r}. "
                    "Install the same release there."
                )
        return [address for address in addresses if found.get(address) == rankfill.__version__]

    async def _link_all(self, addresses: list[str]) -> list[Link | None]:
        async def link(address: str) -> Link | None:
            with suppress(OSError):
                security = self.client.security.get_connection_args("client")
                comm = await require_dask().comm.connect(address, _SECONDS_TO_CONNECT, **security)
                await comm.write({"op": "rankfill_serve", "team": self.name, "reply": False})
                await comm.read()
                return Link(address, comm)
            return None

        return await asyncio.gather(*map(link, addresses))

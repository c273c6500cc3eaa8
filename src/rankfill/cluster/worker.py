"""What runs inside a Dask worker. A client's parts last as long as its connection, so a killed client leaves none."""

import asyncio
import inspect
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import rankfill
from rankfill.cluster.wire import pack, unpack
from rankfill.engine import threads


class Lost(Exception):
    """A worker went away with parts that were needed."""


@dataclass(eq=False)
class Desk:
    """One client's things on one worker: each step's parts by their index, and an answer waiting to be fetched."""

    worker: Any
    team: str
    parts: dict[int, dict[int, Any]] = field(default_factory=dict)
    waiting: Any = None

    async def compute(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """On the worker's share of the cores, and off its event loop, which must go on answering the scheduler."""
        # Entered here, always on the same thread: threadpoolctl lets only one thread set BLAS's limit.
        with threads.using(self.worker.state.nthreads):
            return await asyncio.to_thread(function, *arguments)


_desks: dict[tuple[str, str], Desk] = {}


def install(dask_worker: Any) -> str:
    """Teach a worker to serve clients, and to hand pieces to its peers."""

    async def serve(comm: Any, team: str) -> None:
        desk = _desks[team, dask_worker.address] = Desk(dask_worker, team)
        try:
            with suppress(OSError):
                await comm.write("ready")
                while True:
                    await comm.write(await _answer(desk, unpack(await comm.read(), for_kernels=True)))
        finally:
            desk.parts, desk.waiting = {}, None
            if _desks.get((team, dask_worker.address)) is desk:
                del _desks[team, dask_worker.address]
            comm.abort()

    def hand_over(team: str, key: int, target: int) -> list[Any] | None:
        desk = _desks.get((team, dask_worker.address))
        if desk is None or key not in desk.parts:
            return None
        return pack({source: pieces[target] for source, pieces in desk.parts[key].items()})

    dask_worker.handlers.update(rankfill_serve=serve, rankfill_hand_over=hand_over)
    return rankfill.__version__


async def _answer(desk: Desk, request: Any) -> list[Any]:
    dropped, action, *arguments = request
    for key in dropped:
        desk.parts.pop(key, None)
    try:
        if inspect.iscoroutinefunction(action):
            return pack((await action(desk, *arguments), None))
        return pack((await desk.compute(action, desk, *arguments), None))
    except Exception as error:
        return pack((None, (error, traceback.format_exc())))


async def nothing(desk: Desk) -> None:
    pass


async def fetch(desk: Desk) -> Any:
    answer, desk.waiting = desk.waiting, None
    return answer


def visit(desk: Desk, key: int, indices: list[int], function: Callable[..., Any], given: Any, waits: bool) -> Any:
    answer = function([desk.parts[key][index] for index in indices], given)
    desk.waiting = answer if waits else None
    return None if waits else answer


def derive(desk: Desk, key: int, source: int, function: Callable[..., Any], calls: dict[int, list[Any]]) -> None:
    made = threads.each(lambda index: function(desk.parts[source][index], *calls[index]), list(calls))
    desk.parts.setdefault(key, {}).update(zip(calls, made, strict=True))


async def exchange(
    desk: Desk, key: int, source: int, peers: list[str], join: Callable[..., Any], calls: dict[int, list[Any]]
) -> None:
    """Make each part from its pieces, which come straight from the workers that cut them."""

    async def pieces_from(peer: str, target: int) -> Any:
        if peer == desk.worker.address:
            return {index: pieces[target] for index, pieces in desk.parts[source].items()}
        with suppress(OSError):
            if frames := await desk.worker.rpc(peer).rankfill_hand_over(team=desk.team, key=source, target=target):
                return unpack(frames)
        raise Lost

    for target, arguments in calls.items():
        groups = await asyncio.gather(*(pieces_from(peer, target) for peer in peers))
        pieces = {index: piece for group in groups for index, piece in group.items()}
        made = await desk.compute(join, [pieces[index] for index in sorted(pieces)], *arguments)
        desk.parts.setdefault(key, {})[target] = made


def keep(team: str, key: int, index: int, read: Callable[..., tuple[Any, Any]], *arguments: Any) -> tuple[str, Any]:
    """An ordinary Dask task, which leaves a part on the desk where it ran. Returns that address and the part's mark."""
    from distributed import get_worker

    address = get_worker().address
    if (desk := _desks.get((team, address))) is None:
        return "", None  # a worker that the client has not met yet
    part, mark = read(*arguments)
    desk.parts.setdefault(key, {})[index] = part
    return address, mark

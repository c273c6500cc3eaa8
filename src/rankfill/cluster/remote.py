"""The engine's shards, held by a cluster's workers."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from rankfill.cluster.lineage import Derived, Exchanged, Step
from rankfill.cluster.wire import aligned
from rankfill.common.arrays import Array
from rankfill.engine.cells import Other, Part, Rows, Sharded, Total, Updated, column_pieces, join_pieces
from rankfill.engine.shard import Shard


class _Lease:
    """Keeps a step's parts on the workers until it is collected. Copies of a `Remote` share one."""

    def __init__(self, step: Step) -> None:
        step.users.add(user := object())
        weakref.finalize(self, step.release, user)


@dataclass(frozen=True)
class _Zeros:
    """Stands for an array of zeros, which need not travel."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]

    def made(self) -> Array:
        array = aligned(self.shape, self.dtype)
        array.fill(0)
        return array


class Remote(Sharded[Part]):
    """The parts of a step, made now so that bad input shows at once."""

    def __init__(self, shape: tuple[int, int], step: Step) -> None:
        self.shape, self.edges, self.step, self._lease = shape, step.edges, step, _Lease(step)

        def make() -> None:
            with step.held(step.indices):
                pass

        step.team.persevere(make)

    def run(self, function: Callable[..., Other], *arguments: Any) -> list[Other]:
        results: dict[int, Other] = {}
        updated = [at for at, each in enumerate(arguments) if isinstance(each, Updated)]
        totals = [at for at, each in enumerate(arguments) if isinstance(each, Total)]
        shared = [_Zeros(each.array.shape, each.array.dtype) if isinstance(each, Total) else each for each in arguments]

        def lines(at: int, index: int) -> Any:
            return arguments[at].array[self.edges[index] : self.edges[index + 1]]

        def argument(at: int, index: int) -> Any:
            if not isinstance(shared[at], Rows):
                return shared[at]
            own = lines(at, index)
            with np.errstate(invalid="ignore"):  # an output may hold any bits until it is written
                return _Zeros(own.shape, own.dtype) if at in updated and not own.any() else own

        def give(indices: list[int]) -> Any:
            return function, [[argument(at, index) for at in range(len(shared))] for index in indices], updated, totals

        def take(indices: list[int], answer: Any) -> None:
            returned, written, sums = answer
            results.update(zip(indices, returned, strict=True))
            for index, arrays in zip(indices, written, strict=True):
                for at, array in zip(updated, arrays, strict=True):
                    lines(at, index)[...] = array
            for at, array in zip(totals, sums, strict=True):
                arguments[at].array[...] += array

        self.step.visit(_run, give, take, bulky=bool(totals))
        return [results[index] for index in self.step.indices]

    def derive(self, function: Callable[..., Other], *arguments: Any) -> "Remote[Other]":
        return Remote(self.shape, Derived(self.step, function, arguments))

    def regroup(self: "Remote[Shard]", edges: list[int]) -> "Remote[Shard]":
        pieces = Derived(self.step, column_pieces, [edges])
        return Remote(self.shape[::-1], Exchanged(pieces, join_pieces, [self.shape[0]], edges))


def _run(parts: Sequence[Any], given: Any) -> tuple[list[Any], list[list[Array]], list[Array]]:
    """On a worker. Its parts run in order and add to the same totals, which then travel once."""
    function, calls, updated, totals = given
    sums = {at: calls[0][at].made() for at in totals}
    calls = [
        [sums[at] if at in sums else each.made() if isinstance(each, _Zeros) else each for at, each in enumerate(call)]
        for call in calls
    ]
    returned = [function(part, *call) for part, call in zip(parts, calls, strict=True)]
    return returned, [[call[at] for at in updated] for call in calls], list(sums.values())

"""The engine's shards as Dask futures: a group of them to a worker, and a task for each group in each call.

Arguments travel inside their tasks and are never scattered, so Dask can compute anything that it loses again.
"""

import pickle
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from rankfill.cluster.team import Team
from rankfill.common.arrays import Array
from rankfill.engine import tables
from rankfill.engine.cells import Other, Part, Rows, Sharded, Total, Updated, column_pieces, join_pieces
from rankfill.engine.shard import Shard

_FAN_IN = 4


def _aligned(shape: tuple[int, ...], dtype: Any, fill: Any) -> Array:
    """An array that starts on a cache line, as the kernels like their tables."""
    count = int(np.prod(shape))
    array = tables.empty(1, count, dtype)[0, :count].reshape(shape)
    array[...] = fill
    return array


class Parcel:
    """Any value, as of now, and opaque to Dask's graph. Whoever opens it gets arrays of their own."""

    def __init__(self, value: Any) -> None:
        import cloudpickle

        buffers: list[pickle.PickleBuffer] = []
        self.head = cloudpickle.dumps(value, protocol=5, buffer_callback=buffers.append)
        self.buffers = [np.array(each.raw()) for each in buffers]

    def __sizeof__(self) -> int:
        return len(self.head) + sum(map(len, self.buffers))

    def open(self) -> Any:
        return pickle.loads(self.head, buffers=[_aligned(each.shape, np.uint8, each) for each in self.buffers])


@dataclass(frozen=True)
class _Zeros:
    shape: tuple[int, ...]
    dtype: Any


@dataclass(frozen=True, eq=False)
class Answer:
    """A task's result for each of its parts, the lines that it updated, and its totals."""

    parts: list[Any]
    lines: Sequence[dict[int, Array]] = ()
    totals: Sequence[Array] = ()

    def __sizeof__(self) -> int:
        """So that Dask knows what moving it would cost."""
        return _bytes([self.parts, *(list(each.values()) for each in self.lines), list(self.totals)], 6)


def _bytes(thing: Any, depth: int) -> int:
    within = thing if isinstance(thing, list | tuple) else getattr(thing, "__dict__", {}).values()
    return int(getattr(thing, "nbytes", 64)) + sum(_bytes(each, depth - 1) for each in (within if depth else ()))


@dataclass(eq=False)
class _Held:
    """Rows that stay on the workers, as the lines at `place` of each group's answer."""

    futures: list[Any]
    place: int


def _run(group: Answer, edges: list[int], shared: Parcel, own: Parcel, *held: list[Answer]) -> Answer:
    """The group's parts run in order and add to the same totals, which then travel once."""
    (function, arguments, marks), sources = shared.open(), iter(held)
    arguments = list(arguments)
    for at, each in [*enumerate(arguments), *own.open().items()]:
        if isinstance(each, _Held):
            pieces = [answer.lines[0][each.place] for answer in next(sources)]
            each = _aligned((sum(map(len, pieces)), *pieces[0].shape[1:]), pieces[0].dtype, 0)
            np.concatenate(pieces, out=each)
        arguments[at] = _aligned(each.shape, each.dtype, 0) if isinstance(each, _Zeros) else each
    results = []
    for part, (first, last) in zip(group.parts, pairwise(edges), strict=True):
        lines = slice(first - edges[0], last - edges[0])
        results.append(
            function(
                part,
                *(
                    each[lines] if mark in (Rows, Updated) else each
                    for each, mark in zip(arguments, marks, strict=True)
                ),
            )
        )
    updated = {at: arguments[at] for at, mark in enumerate(marks) if mark is Updated}
    return Answer(results, [updated], [arguments[at] for at, mark in enumerate(marks) if mark is Total])


def _merged(*answers: Answer) -> Answer:
    totals = [sum(each[1:], each[0]) for each in zip(*(answer.totals for answer in answers), strict=True)]
    return Answer(
        [part for each in answers for part in each.parts], [own for each in answers for own in each.lines], totals
    )


def _unpacked(parts: Parcel) -> Answer:
    return Answer(*parts.open())


def _pieces_for(group: Answer, first: int, last: int) -> Answer:
    return Answer([pieces[first:last] for pieces in group.parts])


def _transposed(*groups: Answer) -> Answer:
    return Answer(list(zip(*(pieces for group in groups for pieces in group.parts), strict=True)))


def _same(value: Any) -> Any:
    return value


class Remote(Sharded[Part]):
    """Group g holds the parts from `cuts[g]` to `cuts[g + 1]`."""

    def __init__(
        self, team: Team, shape: tuple[int, int], edges: list[int], cuts: list[int], groups: list[Any]
    ) -> None:
        self.team, self.shape, self.edges, self.cuts, self.groups = team, shape, edges, cuts, groups

    @classmethod
    def of(cls, team: Team, parts: list[Any]) -> "Remote[Any]":
        """From small things, or futures, one to a line."""
        cuts = team.cuts(len(parts))
        groups = [team.submit(lambda *own: Answer(list(own)), *parts[first:last]) for first, last in pairwise(cuts)]
        return cls(team, (len(parts), 0), list(range(len(parts) + 1)), cuts, groups)

    def _spans(self) -> list[slice]:
        return [slice(self.edges[first], self.edges[last]) for first, last in pairwise(self.cuts)]

    def _submit(self, function: Callable[..., Any], arguments: Sequence[Any]) -> list[Any]:
        marks = [type(each) if isinstance(each, Rows | Total) else None for each in arguments]
        values = [each.array if mark else each for each, mark in zip(arguments, marks, strict=True)]
        held = {at: each for at, each in enumerate(values) if isinstance(each, _Held)}
        cut = [at for at, mark in enumerate(marks) if mark in (Rows, Updated) and at not in held]
        common = [
            _Zeros(each.shape, each.dtype) if mark is Total else each for each, mark in zip(values, marks, strict=True)
        ]
        common = [
            None if at in cut else _Held([], held[at].place) if at in held else each for at, each in enumerate(common)
        ]
        shared, futures = self.team.submit(_same, Parcel((function, common, marks))), []
        for group, (span, (first, last)) in enumerate(zip(self._spans(), pairwise(self.cuts), strict=True)):
            own = {at: values[at][span] for at in cut}
            own |= {
                at: _Zeros(own[at].shape, own[at].dtype)
                for at in cut
                if marks[at] is Updated and not own[at].view(np.uint8).any()
            }
            sources = [each.futures[group : group + 1] if marks[at] else each.futures for at, each in held.items()]
            futures.append(
                self.team.submit(
                    _run, self.groups[group], self.edges[first : last + 1], shared, Parcel(own), *sources, like=function
                )
            )
        return futures

    def run(self, function: Callable[..., Other], *arguments: Any) -> list[Other]:
        """A call that updates held rows is only queued, and gives nothing back."""
        futures, updated = (
            self._submit(function, arguments),
            [(at, each.array) for at, each in enumerate(arguments) if isinstance(each, Updated)],
        )
        if any(isinstance(array, _Held) for _, array in updated):
            for at, held in updated:
                held.futures, held.place = futures, at
            return []
        totals = [each.array for each in arguments if isinstance(each, Total)]
        while totals and len(futures) > 1:
            futures = [self.team.submit(_merged, *futures[at : at + _FAN_IN]) for at in range(0, len(futures), _FAN_IN)]
        answer = _merged(*self.team.gather(futures))
        for span, lines in zip(self._spans(), answer.lines, strict=True):
            for at, array in updated:
                array[span] = lines[at]
        for total, own in zip(totals, answer.totals, strict=True):
            total += own
        return answer.parts

    def derive(self, function: Callable[..., Other], *arguments: Any) -> "Remote[Other]":
        return Remote(self.team, self.shape, self.edges, self.cuts, self._submit(function, arguments))

    def hold(self, array: Array) -> Any:
        parcels = (Parcel(([], [{0: array[span]}])) for span in self._spans())
        return _Held([self.team.submit(_unpacked, parcel) for parcel in parcels], 0)

    def release(self, held: Any, array: Array) -> None:
        for span, answer in zip(self._spans(), self.team.gather(held.futures), strict=True):
            array[span] = answer.lines[0][held.place]

    def exchanged(self, shape: tuple[int, int], edges: list[int]) -> "Remote[Any]":
        """Each part is a list with a piece for each range between `edges`. Each new part has all its own pieces."""
        cuts, groups = self.team.cuts(len(edges) - 1), []
        for span in pairwise(cuts):
            pieces = [self.team.submit(_pieces_for, group, *span) for group in self.groups]
            groups.append(self.team.submit(_transposed, *pieces))
        return Remote(self.team, shape, edges, cuts, groups)

    def regroup(self: "Remote[Shard]", edges: list[int]) -> "Remote[Shard]":
        return self.derive(column_pieces, edges).exchanged(self.shape[::-1], edges).derive(join_pieces, self.shape[0])

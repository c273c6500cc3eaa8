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
    """An array that is cache-aligned, as the kernels like their tables."""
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
        self.buffers = [np.array(buffer.raw()) for buffer in buffers]

    def __sizeof__(self) -> int:
        return len(self.head) + sum(map(len, self.buffers))

    def open(self) -> Any:
        return pickle.loads(self.head, buffers=[_aligned(buffer.shape, np.uint8, buffer) for buffer in self.buffers])


@dataclass(frozen=True)
class _Zeros:
    """Travels in place of an array of zeros."""

    shape: tuple[int, ...]
    dtype: Any


@dataclass(frozen=True, eq=False)
class Answer:
    """A task's result for each of its parts, and its totals.

    `updated` has, for each group, that group's rows of the Updated arrays, by their position among the arguments.
    """

    parts: list[Any]
    updated: Sequence[dict[int, Array]] = ()
    totals: Sequence[Array] = ()

    def __sizeof__(self) -> int:
        """So that Dask knows what moving it would cost."""
        return _bytes([self.parts, *(list(arrays.values()) for arrays in self.updated), list(self.totals)], 6)


def _bytes(value: Any, depth: int) -> int:
    size = int(getattr(value, "nbytes", 64))
    if not depth:
        return size
    children = value if isinstance(value, list | tuple) else getattr(value, "__dict__", {}).values()
    return size + sum(_bytes(child, depth - 1) for child in children)


@dataclass(eq=False)
class _Held:
    """Rows that stay on the workers, as the updated array at `place` in each group's answer."""

    futures: list[Any]
    place: int


def _joined(answers: list[Answer], place: int) -> Array:
    """Held rows, from the answers that hold them."""
    pieces = [answer.updated[0][place] for answer in answers]
    rows = _aligned((sum(map(len, pieces)), *pieces[0].shape[1:]), pieces[0].dtype, 0)
    np.concatenate(pieces, out=rows)
    return rows


def _run(group: Answer, edges: list[int], shared: Parcel, sliced: Parcel, *held: list[Answer]) -> Answer:
    """The group's parts run in order and add to the same totals, which then travel once.

    `shared` is the call as every group gets it, and `sliced` has this group's rows of the marked arrays, by position.
    """
    function, arguments, marks = shared.open()
    arguments = list(arguments)
    holders = iter(held)
    for position, argument in [*enumerate(arguments), *sliced.open().items()]:
        if isinstance(argument, _Held):
            arguments[position] = _joined(next(holders), argument.place)
        elif isinstance(argument, _Zeros):
            arguments[position] = _aligned(argument.shape, argument.dtype, 0)
        else:
            arguments[position] = argument

    marked = list(zip(arguments, marks, strict=True))
    results = []
    for part, (first, last) in zip(group.parts, pairwise(edges), strict=True):
        rows = slice(first - edges[0], last - edges[0])
        part_arguments = [argument[rows] if mark in (Rows, Updated) else argument for argument, mark in marked]
        results.append(function(part, *part_arguments))

    updated = {position: argument for position, (argument, mark) in enumerate(marked) if mark is Updated}
    totals = [argument for argument, mark in marked if mark is Total]
    return Answer(results, [updated], totals)


def _merged(*answers: Answer) -> Answer:
    parts = [part for answer in answers for part in answer.parts]
    updated = [arrays for answer in answers for arrays in answer.updated]
    totals = [sum(terms[1:], terms[0]) for terms in zip(*(answer.totals for answer in answers), strict=True)]
    return Answer(parts, updated, totals)


def _unpacked(parts: Parcel) -> Answer:
    return Answer(*parts.open())


def _pieces_for(group: Answer, first: int, last: int) -> Answer:
    return Answer([pieces[first:last] for pieces in group.parts])


def _transposed(*groups: Answer) -> Answer:
    return Answer(list(zip(*(pieces for group in groups for pieces in group.parts), strict=True)))


def _same(value: Any) -> Any:
    return value


def _as_shared(value: Any, mark: type | None) -> Any:
    """What every group is sent for an argument. Marked rows are left out, since each group gets its own."""
    if isinstance(value, _Held):
        return _Held([], value.place)
    if mark is Total:
        return _Zeros(value.shape, value.dtype)
    if mark in (Rows, Updated):
        return None
    return value


def _as_sliced(rows: Array, mark: type | None) -> Array | _Zeros:
    if mark is Updated and not rows.view(np.uint8).any():
        return _Zeros(rows.shape, rows.dtype)
    return rows


class Remote(Sharded[Part]):
    """Group g holds the parts from `cuts[g]` to `cuts[g + 1]`."""

    def __init__(
        self, team: Team, shape: tuple[int, int], edges: list[int], cuts: list[int], groups: list[Any]
    ) -> None:
        self.team = team
        self.shape = shape
        self.edges = edges
        self.cuts = cuts
        self.groups = groups

    @classmethod
    def of(cls, team: Team, parts: list[Any]) -> "Remote[Any]":
        """From small things, or futures, each of which counts as one row."""
        cuts = team.cuts(len(parts))
        groups = [team.submit(lambda *items: Answer(list(items)), *parts[first:last]) for first, last in pairwise(cuts)]
        return cls(team, (len(parts), 0), list(range(len(parts) + 1)), cuts, groups)

    def _spans(self) -> list[slice]:
        return [slice(self.edges[first], self.edges[last]) for first, last in pairwise(self.cuts)]

    def _submit(self, function: Callable[..., Any], arguments: Sequence[Any]) -> list[Any]:
        """A future for each group."""
        marks = [type(argument) if isinstance(argument, Rows | Total) else None for argument in arguments]
        values = [argument.array if mark else argument for argument, mark in zip(arguments, marks, strict=True)]
        held = {position: value for position, value in enumerate(values) if isinstance(value, _Held)}
        to_slice = [position for position, mark in enumerate(marks) if mark in (Rows, Updated) and position not in held]
        shared_values = [_as_shared(value, mark) for value, mark in zip(values, marks, strict=True)]
        shared = self.team.submit(_same, Parcel((function, shared_values, marks)))

        futures = []
        for group, (span, (first, last)) in enumerate(zip(self._spans(), pairwise(self.cuts), strict=True)):
            edges = self.edges[first : last + 1]
            sliced = Parcel({position: _as_sliced(values[position][span], marks[position]) for position in to_slice})
            # A held array that is marked gives the group its own rows. Unmarked, it is passed whole.
            holders = [
                rows.futures[group : group + 1] if marks[position] else rows.futures for position, rows in held.items()
            ]
            futures.append(self.team.submit(_run, self.groups[group], edges, shared, sliced, *holders, like=function))
        return futures

    def _merged_on_workers(self, futures: list[Any]) -> list[Any]:
        """Down to one future, so that only one copy of the totals reaches the client."""
        while len(futures) > 1:
            batches = [futures[first : first + _FAN_IN] for first in range(0, len(futures), _FAN_IN)]
            futures = [self.team.submit(_merged, *batch) for batch in batches]
        return futures

    def run(self, function: Callable[..., Other], *arguments: Any) -> list[Other]:
        """A call that updates held rows is only queued, and gives nothing back."""
        futures = self._submit(function, arguments)
        updated = {
            position: argument.array for position, argument in enumerate(arguments) if isinstance(argument, Updated)
        }
        if any(isinstance(array, _Held) for array in updated.values()):
            for position, held in updated.items():
                held.futures = futures
                held.place = position
            return []

        totals = [argument.array for argument in arguments if isinstance(argument, Total)]
        if totals:
            futures = self._merged_on_workers(futures)
        answer = _merged(*self.team.gather(futures))

        for span, group_rows in zip(self._spans(), answer.updated, strict=True):
            for position, array in updated.items():
                array[span] = group_rows[position]
        for total, addition in zip(totals, answer.totals, strict=True):
            total += addition
        return answer.parts

    def derive(self, function: Callable[..., Other], *arguments: Any) -> "Remote[Other]":
        return Remote(self.team, self.shape, self.edges, self.cuts, self._submit(function, arguments))

    def hold(self, array: Array) -> Any:
        parcels = (Parcel(([], [{0: array[span]}])) for span in self._spans())
        return _Held([self.team.submit(_unpacked, parcel) for parcel in parcels], 0)

    def release(self, held: Any, array: Array) -> None:
        for span, answer in zip(self._spans(), self.team.gather(held.futures), strict=True):
            array[span] = answer.updated[0][held.place]

    def exchanged(self, shape: tuple[int, int], edges: list[int]) -> "Remote[Any]":
        """Each part is a list with a piece for each range between `edges`. Each new part has all its own pieces."""
        cuts = self.team.cuts(len(edges) - 1)
        groups = []
        for span in pairwise(cuts):
            pieces = [self.team.submit(_pieces_for, group, *span) for group in self.groups]
            groups.append(self.team.submit(_transposed, *pieces))
        return Remote(self.team, shape, edges, cuts, groups)

    def regroup(self: "Remote[Shard]", edges: list[int]) -> "Remote[Shard]":
        return self.derive(column_pieces, edges).exchanged(self.shape[::-1], edges).derive(join_pieces, self.shape[0])

"""How each part on the workers was made, so that a lost one can be made again.

A step keeps the steps before it but not their parts, which are freed when the last user lets go.
"""

import copy
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rankfill.cluster import worker
from rankfill.cluster.team import Link, Team
from rankfill.cluster.worker import Lost
from rankfill.engine.cells import arguments_for


class Step(ABC):
    """A part for each range of rows between `edges`. `holders` says which worker has each, if any does."""

    def __init__(self, team: Team, edges: list[int]) -> None:
        self.team, self.edges, self.key = team, edges, next(team.keys)
        self.indices = range(len(edges) - 1)
        self.holders: dict[int, Link] = {}
        self.users: set[object] = set()

    @abstractmethod
    def make(self, indices: list[int]) -> None:
        """Make these parts and note their holders, or raise Lost."""

    @contextmanager
    def held(self, indices: Iterable[int]) -> Iterator[dict[Link, list[int]]]:
        """Make whichever of these parts are missing, and keep them for the block. Gives them by worker."""
        self.users.add(user := object())
        try:
            indices, alive = list(indices), set(self.team.links)
            if missing := [index for index in indices if self.holders.get(index) not in alive]:
                self.make(missing)
            yield _grouped({index: self.holders[index] for index in indices})
        finally:
            self.release(user)

    def release(self, user: object) -> None:
        """The garbage collector calls this from any thread, so it takes no lock and sends nothing."""
        self.users.discard(user)
        if not self.users:
            key, self.key, self.holders = self.key, next(self.team.keys), {}
            for link in self.team.links:
                link.dropped.append(key)

    def visit(
        self,
        function: Callable[[list[Any], Any], Any],
        give: Callable[[list[int]], Any],
        take: Callable[[list[int], Any], None],
        bulky: bool,
    ) -> None:
        """`take(indices, function(parts, give(indices)))` for each worker's parts; every part counts exactly once.

        Bulky answers are fetched one worker at a time, so that the client's memory does not grow with their number.
        """
        team, pending = self.team, set(self.indices)

        def attempt() -> None:
            with self.held(sorted(pending)) as groups:
                answers = team.ask(
                    {link: (worker.visit, self.key, own, function, give(own), bulky) for link, own in groups.items()}
                )
                for link in answers:
                    arrived = team.ask({link: (worker.fetch,)}) if bulky else answers
                    if link in arrived:
                        take(groups[link], arrived[link])
                        pending.difference_update(groups[link])
                    del arrived
            if pending:
                raise Lost

        team.persevere(attempt)

    def placed(self, indices: list[int]) -> dict[int, Link]:
        """Each part goes to the worker that has the fewest."""
        if not self.team.links:
            raise Lost
        loads, places = Counter(self.holders.values()), {}
        for index in indices:
            places[index] = link = min(self.team.links, key=loads.__getitem__)
            loads[link] += 1
        return places


def _grouped(places: dict[int, Link]) -> dict[Link, list[int]]:
    groups: dict[Link, list[int]] = {}
    for index, link in places.items():
        groups.setdefault(link, []).append(index)
    return groups


class Derived(Step):
    """`function(part, *arguments)` of each of the source's parts, where that part is."""

    def __init__(
        self, source: Step, function: Callable[..., Any], arguments: Sequence[Any], edges: list[int] | None = None
    ) -> None:
        super().__init__(source.team, edges or source.edges)
        # A copy, since the caller may go on to change its arrays in place.
        self.source, self.function, self.arguments = source, function, copy.deepcopy(arguments)

    def make(self, indices: list[int]) -> None:
        with self.source.held(indices) as groups:
            self._order(groups, worker.derive, self.key, self.source.key)

    def _order(self, groups: dict[Link, list[int]], *request: Any) -> None:
        def calls(indices: list[int]) -> dict[int, list[Any]]:  # a pickle holds the shared arguments once
            return {index: arguments_for(self.arguments, *self.edges[index : index + 2]) for index in indices}

        done = self.team.ask({link: (*request, self.function, calls(own)) for link, own in groups.items()})
        self.holders.update({index: link for link in done for index in groups[link]})
        if len(done) < len(groups):
            raise Lost


class Exchanged(Derived):
    """Each of the source's parts is a list, with a piece for each new part: `function(pieces, *arguments)`."""

    def make(self, indices: list[int]) -> None:
        with self.source.held(self.source.indices) as groups:
            peers = [link.address for link in groups]
            self._order(_grouped(self.placed(indices)), worker.exchange, self.key, self.source.key, peers)

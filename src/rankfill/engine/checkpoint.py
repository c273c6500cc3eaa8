"""Resumable fits: each stage's latest state, written to one file from time to time."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, Protocol, TypeVar

from rankfill.arrays import Array
from rankfill.errors import InputError
from rankfill.io.archive import read_archive, write_archive
from rankfill.records import flatten, restore

SECONDS_BETWEEN_WRITES = 30.0


class Resumable(Protocol):
    @property
    def finished(self) -> bool: ...


State = TypeVar("State", bound=Resumable)
Value = TypeVar("Value")


class Checkpoint:
    """Without a path it only runs the stages. `fingerprint` stands for the data and the settings."""

    def __init__(self, path: Path | None = None, fingerprint: str = "") -> None:
        self.path, self.fingerprint = path, fingerprint
        self.states: dict[str, Any] = {}
        self.written = time.monotonic()
        if path is not None and path.exists():
            header, arrays = read_archive(path)
            if header.get("checkpoint") != fingerprint:
                raise InputError(
                    f"{path} is not a checkpoint of this data with these settings. Remove it, or name another file."
                )
            self.states = {stage: restore(state, arrays) for stage, state in header["stages"].items()}

    def _keep(self, stage: str, state: Value, at_once: bool) -> Value:
        if self.path is not None:
            self.states[stage] = state
            if at_once or time.monotonic() - self.written >= SECONDS_BETWEEN_WRITES:
                arrays: dict[str, Array] = {}
                stages = {name: flatten(each, arrays, name) for name, each in self.states.items()}
                write_archive(self.path, {"checkpoint": self.fingerprint, "stages": stages}, arrays)
                self.written = time.monotonic()
        return state

    def once(self, stage: str, compute: Callable[[], Value]) -> Value:
        return self.states[stage] if stage in self.states else self._keep(stage, compute(), True)

    def iterate(self, stage: str, start: Callable[[], State], step: Callable[[State], State]) -> State:
        """Apply `step` until the state is finished. A step must depend on the state alone."""
        state: State = self.states[stage] if stage in self.states else start()
        while not state.finished:
            state = step(state)
            self._keep(stage, state, state.finished)
        return state

    def discard(self) -> None:
        if self.path is not None:
            self.path.unlink(missing_ok=True)

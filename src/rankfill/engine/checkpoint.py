"""Resumable fits: each stage's latest state, written to one file from time to time."""

import hashlib
import os
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

import numpy as np

import rankfill
from rankfill.common.arrays import Array
from rankfill.data.labels import as_ids, identity
from rankfill.data.schema import Schema
from rankfill.engine.snapshot import flatten, restore
from rankfill.errors import InputError, ModelFileError, RankfillError
from rankfill.io.archive import read_archive, write_archive
from rankfill.io.destination import require_destination
from rankfill.io.source import Source
from rankfill.tables.observations import Observations

SECONDS_BETWEEN_WRITES = 30.0
_WORK_PER_WRITE = 10  # a state that is slow to write is written less often
_REMEDY = "Remove it, or name another file."


class Resumable(Protocol):
    @property
    def finished(self) -> bool: ...


State = TypeVar("State", bound=Resumable)
Value = TypeVar("Value")


def usable_path(path: Source, source: Source | None = None) -> Path:
    """Refuse a place that cannot take a checkpoint, before any work is spent. `source` is the data's own path."""
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"checkpoint must be a file's path; got {path!r}.")
    require_destination(Path(path), [source], table=False)
    if Path(path).exists():
        _read(Path(path))
    return Path(path).resolve()


def _read(path: Path) -> tuple[dict[str, Any], dict[str, Array]]:
    with suppress(ModelFileError):
        header, arrays, _ = read_archive(path)
        if "checkpoint" in header:
            return header, arrays
    raise InputError(f"{path} is not a checkpoint, or is a damaged one, and it will not be overwritten. {_REMEDY}")


def fingerprint(*values: Any) -> str:
    """A digest of settings, arrays and tables in full, where `repr` would shorten them, and of this release."""
    digest = hashlib.sha256(rankfill.__version__.encode())

    def add(value: Any) -> None:
        digest.update(f"<{type(value).__name__}>".encode())
        if isinstance(value, Observations):
            add((value.rows, value.columns, value.values, value.row_labels, value.column_labels))
        elif isinstance(value, Schema):
            add(value.order)
        elif is_dataclass(value):
            add([getattr(value, part.name) for part in fields(value)])
        elif isinstance(value, list | tuple):
            for item in (len(value), *value):
                add(item)
        elif isinstance(value, dict):
            add(list(value.items()))
        elif isinstance(value, np.ma.MaskedArray):
            add((value.data, np.ma.getmaskarray(value)))
        elif isinstance(value, np.ndarray):
            digest.update(repr((value.shape, value.dtype.str)).encode())
            if value.dtype == object:
                digest.update(repr(list(map(identity, value.flat))).encode())
            else:
                digest.update(value.tobytes())
        elif len(getattr(value, "shape", ())) == 2:  # a frame or a sparse matrix
            add(Observations.of(value, order=False))
        elif hasattr(value, "to_numpy"):  # a series
            add((as_ids(value), as_ids(value.index) if hasattr(value, "iloc") else None))
        else:
            digest.update(repr(value).encode())

    add(values)
    return digest.hexdigest()


class Checkpoint:
    """Without a path it only runs the stages. `fingerprint` stands for the data and the settings."""

    def __init__(self, path: Path | None = None, fingerprint: str = "") -> None:
        self.path = path
        self.fingerprint = fingerprint
        self.states: dict[str, Any] = {}
        self.due = time.monotonic() + SECONDS_BETWEEN_WRITES
        self.stamp = self._stamp()
        if path is not None and self.stamp is not None:
            header, arrays = _read(path)
            if header["checkpoint"] != fingerprint:
                raise InputError(f"{path} is the checkpoint of other data, settings or release. {_REMEDY}")
            try:
                self.states = {stage: restore(state, arrays) for stage, state in header["stages"].items()}
            except (AttributeError, LookupError, TypeError, ValueError) as error:
                raise InputError(f"The checkpoint {path} is damaged. {_REMEDY}") from error

    def _stamp(self) -> tuple[int, int] | None:
        """Tells the file that this fit read or wrote from any that has since taken its place."""
        if self.path is None or not self.path.exists():
            return None
        status = self.path.stat()
        return status.st_size, status.st_mtime_ns

    def _write(self) -> None:
        if self.path is None:
            return
        if self._stamp() not in (None, self.stamp):
            raise InputError(
                f"Something else wrote to {self.path} during the fit. Give each fit a checkpoint of its own."
            )

        began = time.monotonic()
        arrays: dict[str, Array] = {}
        stages = {name: flatten(state, arrays, name) for name, state in self.states.items()}
        write_archive(self.path, {"checkpoint": self.fingerprint, "stages": stages}, arrays)
        self.stamp = self._stamp()

        now = time.monotonic()
        self.due = now + max(SECONDS_BETWEEN_WRITES, _WORK_PER_WRITE * (now - began))

    def _keep(self, stage: str, state: Value, at_once: bool) -> Value:
        if self.path is not None:
            self.states[stage] = state
            if at_once or time.monotonic() >= self.due:
                self._write()
        return state

    def once(self, stage: str, compute: Callable[[], Value]) -> Value:
        """The stage's saved result, or else a new one, which is saved at once."""
        if stage in self.states:
            return cast(Value, self.states[stage])
        return self._keep(stage, compute(), at_once=True)

    def iterate(self, stage: str, start: Callable[[], State], step: Callable[[State], State]) -> State:
        """Apply `step` until the state is finished. A step must depend on the state alone, and leave it unchanged."""
        state: State = self.states[stage] if stage in self.states else start()
        while not state.finished:
            try:
                state = step(state)
            except BaseException:  # after Ctrl-C or the loss of a cluster, no finished step need be done again
                with suppress(RankfillError):
                    self._write()
                raise
            self._keep(stage, state, state.finished)
        return state

    def discard(self) -> None:
        if self.path is not None and self._stamp() == self.stamp:
            self.path.unlink(missing_ok=True)

"""Predictions and top lists, written by the workers as a folder of Parquet parts."""

import os
import secrets
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from rankfill.cluster.loading import load
from rankfill.cluster.remote import Remote
from rankfill.cluster.sources import Partitions, open_table
from rankfill.cluster.team import Team
from rankfill.common.arrays import Array, Integers
from rankfill.common.settings import check_count
from rankfill.completion.completion import Completion
from rankfill.data.labels import Labels
from rankfill.data.observations import Observations
from rankfill.data.schema import Schema
from rankfill.engine.cells import Rows
from rankfill.engine.shard import Shard
from rankfill.errors import InputError, RankfillError, UnseenWarning
from rankfill.io.destination import widest_mode
from rankfill.io.source import Source, mode_of
from rankfill.io.writing import write_table

_SHARED = "Every worker must see the output's folder at the client's path."


def predict(
    fit: Completion, pairs: Any, out_folder: Source, *, client: Any, columns: Any = None, level: float | None = None
) -> int:
    """Write row, column, value and supported for each pair of ids, in their order. Returns the number of lines.

    `pairs` is a Parquet folder or a Dask frame, and `columns` names its (row, column). `level` adds the low and high
    ends of intervals, for a fit that has them. `out_folder` must be new or empty.
    """
    names, target = _id_names(fit), _destination(out_folder, pairs)
    team, table = Team(client), open_table(pairs, columns, 2, names)
    fit.prediction_batches([], [], level)  # checks the level, and calibrates if it must
    with _staged(target, len(table.partitions), fit, pairs) as folder, team:
        parts: Remote[pl.DataFrame] = Remote((len(table.partitions), 0), Partitions(team, table, pl.DataFrame.rechunk))
        numbers = Rows(np.arange(parts.shape[0]))
        lines, unseen = np.sum(parts.run(_predict, numbers, fit.without_cells(), level, folder), axis=0)
    if unseen:
        warnings.warn(
            f"{unseen:,} of the pairs have an id that was never seen. Their predictions rest on offsets alone; "
            "`supported` marks them.",
            UnseenWarning,
            stacklevel=2,
        )
    return int(lines)


def top(fit: Completion, data: Any, out_folder: Source, *, client: Any, count: int = 10, columns: Any = None) -> int:
    """Write each row's best `count` columns among those it has no value in. Returns the number of lines.

    `data` holds the observed cells, as for `rankfill.complete`. `out_folder` must be new or empty.
    """
    check_count("count", count)
    names, target = _id_names(fit), _destination(out_folder, data)
    team, table = Team(client), open_table(data, columns, 3, names)
    with team:
        layout, _ = load(team, table, "last", merge=False)
        rows, edges = layout.rows.labels, layout.cells.edges
        numbers = np.repeat(np.arange(len(edges) - 1, dtype=np.int32), np.diff(edges))
        with _staged(target, len(edges) - 1, fit, data) as folder:
            shared = rows.name, layout.columns.labels, fit.without_cells(), count, folder
            return sum(layout.cells.run(_top, Rows(numbers), Rows(rows.values), *shared))


def _predict(pairs: pl.DataFrame, number: Integers, fit: Completion, level: float | None, folder: Path) -> list[int]:
    sides = zip((fit.model.rows.labels, fit.model.columns.labels), pairs, strict=True)
    with warnings.catch_warnings(action="ignore", category=UnseenWarning):  # the client warns, once
        write_table(fit.prediction_batches(pairs[:, 0], pairs[:, 1], level), _part(folder, number[0]))
    return [len(pairs), int(np.sum(np.minimum(*(labels.locate(ids) for labels, ids in sides)) < 0))]


def _top(
    shard: Shard,
    number: Integers,
    ids: Array,
    name: str | None,
    columns: Labels,
    fit: Completion,
    count: int,
    folder: Path,
) -> int:
    cells = shard.pattern.rows(), shard.pattern.indices[:], shard.values[:]
    batches = list(
        fit.given(Observations(*cells, Labels(ids, name), columns, schema=Schema("long"))).top_batches(count)
    )
    write_table(batches, _part(folder, number[0]))
    return sum(map(len, batches))


def _id_names(fit: Any) -> tuple[str | None, str | None]:
    if not isinstance(fit, Completion):
        raise InputError(f"Expected a fit, from rankfill.complete or rankfill.load; got {type(fit).__name__}.")
    return fit.model.rows.labels.name, fit.model.columns.labels.name


def _part(folder: Path, number: int) -> Path:
    if not folder.is_dir():
        raise InputError(f"A worker cannot write to {folder.parent}. {_SHARED}")
    return folder / f"part-{number:06d}.parquet"


def _destination(folder: Source, source: Any) -> Path:
    target = Path(os.path.realpath(folder))
    try:
        if isinstance(source, str | os.PathLike) and target.is_relative_to(os.path.realpath(source)):
            raise InputError(f"The output {folder} is, or is inside, the input {source}. Choose another place.")
        if folder == "-" or (target.exists() and (not target.is_dir() or any(target.iterdir()))):
            raise InputError(f"A cluster writes a new folder, and {folder} is taken. Remove it, or name another.")
    except OSError as error:
        raise InputError(f"Cannot write {folder}: {error.strerror or error}.") from None
    if not (target.parent.is_dir() and os.access(target.parent, os.W_OK)):
        raise InputError(f"Cannot write {folder}: the folder {target.parent} must exist, and be writable.")
    return target


@contextmanager
def _staged(target: Path, count: int, fit: Completion, source: Any) -> Iterator[Path]:
    """A hidden folder for `count` parts, which takes the target's place only once they are all there."""
    folder = target.with_name(f".rankfill-{secrets.token_hex(6)}.partial")
    try:
        folder.mkdir(fit.mode & widest_mode() & mode_of(source if isinstance(source, str | os.PathLike) else None))
        yield folder
        parts = {_part(folder, number) for number in range(count)}
        if not parts <= (found := set(folder.iterdir())):
            raise RankfillError(f"The workers' parts are not in {target.parent}. {_SHARED}")
        for stray in found - parts:  # from a worker that was killed as it wrote
            shutil.rmtree(stray) if stray.is_dir() else stray.unlink()
        folder.rename(target)  # fails if anything has appeared there since
    except OSError as error:
        raise RankfillError(f"Cannot write {target}: {error.strerror or error}. Nothing was changed.") from error
    finally:
        shutil.rmtree(folder, ignore_errors=True)

"""Predictions and lists, written by the workers as a folder of Parquet parts."""

import os
import secrets
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

import numpy as np
import polars as pl

from rankfill.cluster.fitting import ease_from
from rankfill.cluster.loading import load, partitions
from rankfill.cluster.sources import file_system, open_table
from rankfill.cluster.team import Team
from rankfill.common.arrays import Array, Integers
from rankfill.common.files import widest_mode
from rankfill.common.settings import require_count
from rankfill.completion.completion import Completion, state_of
from rankfill.data.labels import Labels
from rankfill.data.schema import Schema
from rankfill.engine.cells import Rows
from rankfill.engine.shard import Shard
from rankfill.errors import InputError, RankfillError, UnseenWarning
from rankfill.io.source import Source, mode_of
from rankfill.recommend.recommender import within_rows
from rankfill.tables.observations import Observations

Write = Callable[[Iterable[pl.DataFrame], int], int]


def predict(
    fit: Completion, pairs: Any, out_folder: Source, *, client: Any, columns: Any = None, level: float | None = None
) -> int:
    """Write row, column, value and supported for each pair of ids, in their order. Returns the number of records.

    `pairs` is a Parquet folder or a Dask frame, and `columns` names its (row, column). `level` adds the low and high
    ends of intervals. `out_folder` must be new or empty.
    """
    table = open_table(pairs, columns, 2, _id_names(fit))
    fit.prediction_batches([], [], level)  # refuses a bad level, and calibrates if it must

    with _staged(out_folder, fit, pairs) as write, Team(client) as team:
        numbers = Rows(np.arange(len(table.partitions)))
        counts = partitions(team, table).run(_predict, numbers, _for_workers(fit), level, write)

    records, unseen = np.sum(counts, axis=0)
    if unseen:
        message = "of the pairs have an id that was never seen. They rest on offsets alone; `supported` marks them."
        warnings.warn(f"{unseen:,} {message}", UnseenWarning, stacklevel=2)
    return int(records)


def top(fit: Completion, data: Any, out_folder: Source, *, client: Any, count: int = 10, columns: Any = None) -> int:
    """Write `fit.top` for every row, and return the number of records.

    `data` holds the observed cells, as for `rankfill.complete`. `out_folder` must be new or empty.
    """
    return _lists(fit, data, out_folder, client, count, columns, None)


def recommend(
    fit: Completion,
    data: Any,
    out_folder: Source,
    *,
    client: Any,
    count: int = 10,
    columns: Any = None,
    candidates: Any = None,
    exclude: Any = None,
) -> int:
    """As `top`, for `fit.recommend`. A fit that has not yet learned what rows choose learns it from `data`."""
    return _lists(fit, data, out_folder, client, count, columns, (candidates, exclude))


def _for_workers(fit: Completion) -> Completion:
    return Completion(state_of(fit).without_cells())


def _lists(fit: Completion, data: Any, out_folder: Source, client: Any, count: int, columns: Any, choices: Any) -> int:
    """`choices` is `recommend`'s (candidates, exclude), or None for `top`."""
    require_count("count", count)
    table = open_table(data, columns, 3, _id_names(fit))
    with _staged(out_folder, fit, data) as write, Team(client) as team:
        layout, _ = load(team, table, "last", merge=False)
        state = state_of(fit)
        if choices is not None and state.aligned is not None:
            state.learn_ease()
        if choices is not None and state.model.ease is None:
            state.model = ease_from(state.model, layout)

        rows = layout.rows.labels
        edges = layout.cells.edges
        numbers = np.repeat(np.arange(len(edges) - 1, dtype=np.int32), np.diff(edges))
        shared = rows.name, layout.columns.labels, _for_workers(fit), count, choices, write
        return sum(layout.cells.run(_list, Rows(numbers), Rows(rows.values), *shared))


def _predict(pairs: pl.DataFrame, number: Integers, fit: Completion, level: float | None, write: Write) -> list[int]:
    """Write one part. Returns its count of pairs, and of those with an id that was never seen."""
    row_ids, column_ids = pairs[:, 0], pairs[:, 1]
    with warnings.catch_warnings(action="ignore", category=UnseenWarning):  # the client warns, once
        write(fit.prediction_batches(row_ids, column_ids, level), number[0])

    model = state_of(fit).model
    unseen = (model.rows.labels.locate(row_ids) < 0) | (model.columns.labels.locate(column_ids) < 0)
    return [len(pairs), int(np.sum(unseen))]


def _list(
    shard: Shard,
    number: Integers,
    ids: Array,
    name: str | None,
    columns: Labels,
    fit: Completion,
    count: int,
    choices: Any,
    write: Write,
) -> int:
    rows = Labels(ids, name)
    cells = shard.pattern.rows(), shard.pattern.indices[:], shard.values[:]
    fit = fit.given(Observations(*cells, rows, columns, schema=Schema("long")))
    if not choices:
        return write(fit.top_batches(count), number[0])
    candidates, exclude = (within_rows(given, rows) for given in choices)
    return write(fit.recommend_batches(count, candidates, exclude), number[0])


def _id_names(fit: Any) -> tuple[str | None, str | None]:
    if not isinstance(fit, Completion):
        raise InputError(f"Expected a fit, from rankfill.complete or rankfill.load; got {type(fit).__name__}.")
    model = state_of(fit).model
    return model.rows.labels.name, model.columns.labels.name


def _require_new_folder(address: Source, system: Any, target: str, source: Source | None) -> None:
    """`system` and `target` are the file system and path of the `address`."""
    if source and f"{target}/".startswith(f"{file_system(source)[1]}/"):
        raise InputError(f"The output {address} is, or is inside, the input {source}. Choose another place.")
    if address == "-" or (system.exists(target) and (not system.isdir(target) or system.ls(target))):
        raise InputError(f"A cluster writes a new folder, and {address} is taken. Remove it, or name another.")
    parent = target.rpartition("/")[0]
    if "file" in system.protocol and not (system.isdir(parent) and os.access(parent, os.W_OK)):
        raise InputError(f"Cannot write {address}: the folder {parent} must exist, and be writable.")


@contextmanager
def _staged(address: Source, fit: Completion, source: Any) -> Iterator[Write]:
    """Parts go into a hidden folder, which takes the target's place only once they are all there."""
    system, target = file_system(address)
    if not isinstance(source, str | os.PathLike):
        source = None
    _require_new_folder(address, system, target, source)

    is_local = "file" in system.protocol
    parent = target.rpartition("/")[0]
    folder = f"{parent}/.rankfill-{secrets.token_hex(6)}.partial"

    def write(batches: Iterable[pl.DataFrame], number: int) -> int:
        if not system.exists(f"{folder}/.begun"):
            raise InputError(f"A worker cannot write to {parent}. Every worker must see it at the client's address.")
        frame = pl.concat(batches).fill_nan(None)
        with system.open(f"{folder}/part-{number:06d}.parquet", "wb") as stream:
            frame.write_parquet(stream)
        return len(frame)

    try:
        if is_local:
            os.mkdir(folder, state_of(fit).mode & widest_mode() & mode_of(source and file_system(source)[1]))
        system.pipe(f"{folder}/.begun", b"")
        yield write
        system.rm(f"{folder}/.begun")
        system.invalidate_cache()
        if is_local:
            os.rename(folder, target)  # fails if anything has appeared there since
        else:
            system.mv(f"{folder}/", target, recursive=True)
    except OSError as error:
        raise RankfillError(f"Cannot write {address}: {error.strerror or error}. Nothing was changed.") from error
    finally:
        with suppress(OSError):
            system.rm(folder, recursive=True)

"""Predictions and top lists, written by the workers as a folder of Parquet parts."""

import os
import secrets
import shutil
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import polars as pl

from rankfill.cluster.cells import Remote
from rankfill.cluster.loading import coded, load
from rankfill.cluster.sources import Partitions, open_table
from rankfill.cluster.team import Team
from rankfill.common.arrays import Array, Integers
from rankfill.common.settings import check_count
from rankfill.completion import Completion
from rankfill.completion.matching import Matched
from rankfill.completion.ranking import list_names, top_batches
from rankfill.data import Labels, Observations
from rankfill.data.forms import LongForm, unused_name
from rankfill.engine.cells import Rows
from rankfill.engine.shard import Shard
from rankfill.errors import InputError, RankfillError, UnseenWarning
from rankfill.io import write_table
from rankfill.io.table import Source
from rankfill.model import Model
from rankfill.propensity import FactoredPropensity

_SHARED = "Every worker must see the output's folder at the client's path."


def predict(
    fit: Completion, pairs: Any, out_folder: Source, *, client: Any, columns: Any = None, level: float | None = None
) -> int:
    """Write row, column, value and supported for each pair of ids, in their order. Returns the number of lines.

    `pairs` is a Parquet folder or a Dask frame, and `columns` names its (row, column). `level` adds the low and high
    ends of intervals, for a fit that has them. `out_folder` must be new or empty.
    """
    model = _model_of(fit)
    target = _destination(out_folder, pairs)
    team, table = Team(client), open_table(pairs, columns, 2, (model.rows.labels.name, model.columns.labels.name))
    if level is not None:
        fit._interval(np.zeros(1, int), np.zeros(1, int), level=level)  # checks the level, and calibrates if it must
    bare = Completion(model, calibration=fit._calibration)  # a local fit's cells stay behind
    with _staged(target, len(table.partitions)) as folder, team:
        parts: Remote[pl.DataFrame] = Remote((len(table.partitions), 0), Partitions(team, table, pl.DataFrame.rechunk))
        lines, unseen = np.sum(parts.run(_predict, Rows(np.arange(parts.shape[0])), bare, level, folder), axis=0)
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
    model = _model_of(fit)
    target = _destination(out_folder, data)
    team, table = Team(client), open_table(data, columns, 3, (model.rows.labels.name, model.columns.labels.name))
    with team:
        layout, _ = load(team, table, "last", merge=False)  # only the cells' places matter
        ids = Observations.from_cells([], [], [], layout.rows.labels, layout.columns.labels)
        matched = Matched.of(model, replace(ids, form=LongForm("polars", (None, None, None))))
        rows, edges = matched.data.row_labels, layout.cells.edges
        numbers = np.repeat(np.arange(len(edges) - 1, dtype=np.int32), np.diff(edges))
        by_row = map(Rows, (numbers, rows.values, matched.rows))
        with _staged(target, len(edges) - 1) as folder:
            shared = rows.name, matched.data.column_labels, matched.columns, model, count, folder
            return sum(layout.cells.run(_top, *by_row, *shared))


def _predict(pairs: pl.DataFrame, number: Integers, fit: Completion, level: float | None, folder: Path) -> list[int]:
    model = fit._model
    sides = model.rows.labels, model.columns.labels
    rows, columns = (
        known.locate(ids)[codes] for known, (codes, ids) in zip(sides, map(coded, pairs.get_columns()), strict=True)
    )
    answer: dict[str, Array] = {"value": model.predict(rows, columns)}
    if level is not None:
        answer["low"], answer["high"] = fit._interval(rows, columns, level=level) if len(rows) else np.zeros((2, 0))
    answer["supported"] = model.supported(rows, columns)
    names = list_names(*sides)[:2]
    names += [unused_name(name, names) for name in answer]
    write_table([pl.DataFrame(dict(zip(names, [*pairs, *answer.values()], strict=True)))], _part(folder, number[0]))
    return [len(rows), int(np.sum((rows < 0) | (columns < 0)))]


def _top(
    shard: Shard,
    number: Integers,
    ids: Array,
    rows: Integers,
    name: str | None,
    column_labels: Labels,
    columns: Integers,
    model: Model,
    count: int,
    folder: Path,
) -> int:
    data = Observations(
        shard.pattern.rows(), shard.pattern.indices[:], shard.values[:], Labels(ids, name), column_labels
    )
    batches = list(top_batches(model, Matched(data, None, rows, columns), count, np.arange(len(rows))))
    write_table(batches, _part(folder, number[0]))
    return sum(map(len, batches))


def _model_of(fit: Any) -> Model:
    if not isinstance(fit, Completion):
        raise InputError(f"Expected a fit, from rankfill.complete or rankfill.load; got {type(fit).__name__}.")
    model = fit._model
    # As in a model file: the user's own table of propensities would bring their cells along.
    return model if isinstance(model.propensity, FactoredPropensity) else replace(model, propensity=None)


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
def _staged(target: Path, count: int) -> Iterator[Path]:
    """A hidden folder for `count` parts, which takes the target's place only once they are all there."""
    folder = target.with_name(f".rankfill-{secrets.token_hex(6)}.partial")
    try:
        folder.mkdir()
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

"""A long table, as Parquet files or a Dask frame, read by the workers a partition at a time."""

import hashlib
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import polars as pl

from rankfill.cluster import worker
from rankfill.cluster.connection import require_dask
from rankfill.cluster.lineage import Step
from rankfill.cluster.team import Team
from rankfill.cluster.worker import Lost
from rankfill.data.arrangement import Keys, assign_roles
from rankfill.data.roles import ROLES, plays
from rankfill.errors import InputError, RankfillError
from rankfill.io.parquet import parquet_columns, parquet_files
from rankfill.io.source import decoding

PARTITION_RECORDS = 1 << 22


@dataclass(frozen=True)
class _Slice:
    file: Path
    first: int
    count: int


@dataclass(frozen=True)
class LongTable:
    """`names` are the columns that are read: the two of ids, and perhaps the values."""

    partitions: Sequence[Any]
    names: tuple[str, ...]


def is_dask_frame(data: Any) -> bool:
    return hasattr(data, "__dask_graph__") and hasattr(data, "columns")


def open_table(data: Any, columns: Any, count: int = 3, usual: Sequence[str | None] = ()) -> LongTable:
    """Find `count` columns from the schema alone. Those not given are looked for under the `usual` names first."""
    if columns is not None and not (isinstance(columns, tuple | list) and len(columns) == count):
        raise InputError(f"columns must name the ({', '.join(ROLES[:count])}) columns; got {columns!r}.")

    def keys_among(header: list[str]) -> Keys:
        pairs = zip(columns or [None] * count, [*usual, None, None, None], strict=False)
        return tuple(name if key is None and name in header else key for key, name in pairs)

    def chosen(header: list[str]) -> tuple[str, ...]:
        places = assign_roles(header, len(header), keys_among(header))
        if count == 3 and len(header) > 4 and keys_among(header)[2] is None and not plays(header[places[2]], "value"):
            raise InputError(f"Say which of {header[:20]} to use, with columns=(row, column, value).")
        return tuple(header[at] for at in places)

    if is_dask_frame(data):
        if data.index.name is not None and data.index.name not in data.columns:
            data = data.reset_index()
        originals = {str(name): name for name in data.columns}
        names = chosen(list(originals))
        return LongTable(data[[originals[name] for name in names]].to_delayed(), names)
    if not isinstance(data, str | os.PathLike):
        raise InputError(
            f"A cluster reads a Parquet folder or a Dask frame, with a line for each cell; got {type(data).__name__}. "
            "Data that is already in memory needs no client."
        )
    if not (path := Path(data).absolute()).exists():
        raise InputError(f"Cannot read {data}: there is no such folder. For remote storage, give a Dask frame.")
    files = parquet_files(path)
    with decoding(f"Parquet file, {files[0]}"):
        header = _scan(files[0]).collect_schema().names()
    for key in (part.partition("=")[0] for part in files[0].relative_to(path).parts[:-1] if "=" in part):
        if key not in header and (key in (*(columns or ()), *usual) or any(plays(key, role) for role in ROLES)):
            raise InputError(
                f"The column {key!r} is kept in the names of the folders. Give dask.dataframe.read_parquet(folder)."
            )
    names = parquet_columns(path, *keys_among(header))[1] if count == 3 else chosen(header)
    return LongTable([part for file in files for part in _slices(file)], names)


def _scan(file: Path) -> pl.LazyFrame:
    return pl.scan_parquet(file, glob=False, hive_partitioning=False)


def _slices(file: Path) -> list[_Slice]:
    with decoding(f"Parquet file, {file}"):
        count = _scan(file).select(pl.len()).collect().item()
    return [_Slice(file, first, PARTITION_RECORDS) for first in range(0, max(count, 1), PARTITION_RECORDS)]


def _read_slice(part: _Slice, names: tuple[str, ...]) -> pl.DataFrame:
    if not os.access(part.file, os.R_OK):
        raise InputError(f"A worker cannot read {part.file}. Every worker must see the folder at the client's path.")
    with decoding(f"Parquet file, {part.file}"):
        scan = _scan(part.file).slice(part.first, part.count)
        if absent := set(names) - set(scan.collect_schema()):
            raise InputError(f"{part.file} has no column {min(absent)!r}. Keep only parts of one table in the folder.")
        frame = scan.select(names).collect()
        if all(series.has_nulls() for series in frame):  # blank lines are passed over, as `rankfill.read` does
            frame = scan.filter(pl.any_horizontal(pl.all().is_not_null())).select(names).collect()
    return frame


def _read(prepare: Callable[[pl.DataFrame], Any], part: Any, names: tuple[str, ...], index: int) -> tuple[Any, bytes]:
    if isinstance(part, _Slice):
        frame, where = _read_slice(part, names), str(part.file)
    else:
        plain = {name: object for name, dtype in part.dtypes.items() if dtype == "category"}
        frame, where = pl.from_pandas(part.astype(plain).set_axis(names, axis=1)), f"Partition {index}"
    frame = frame.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
    try:
        for ids in frame.get_columns()[:2]:
            if ids.dtype.is_nested() or ids.dtype == pl.Binary:
                raise InputError(f"Column {ids.name!r} holds {ids.dtype}, which cannot be ids.")
            if ids.has_nulls():
                raise InputError(f"A record has no id in {ids.name!r}. Give it one, or remove it.")
        return prepare(frame), hashlib.sha256(frame.hash_rows().to_numpy().tobytes()).digest()
    except InputError as error:
        raise InputError(f"{where}: {error}") from None


class Partitions(Step):
    """`prepare(frame)` of each partition. A partition that is read again must not have changed."""

    def __init__(self, team: Team, table: LongTable, prepare: Callable[[pl.DataFrame], Any]) -> None:
        super().__init__(team, list(range(len(table.partitions) + 1)))
        self.table, self.prepare = table, prepare
        self.marks: dict[int, bytes] = {}

    def make(self, indices: list[int]) -> None:
        team, client, distributed = self.team, self.team.client, require_dask()
        parts = [self.table.partitions[index] for index in indices]
        if not isinstance(parts[0], _Slice):
            parts = client.compute(parts)
        futures = [
            client.submit(
                worker.keep, team.name, self.key, index, _read, self.prepare, part, self.table.names, index,
                workers=[link.address], allow_other_workers=True, pure=False,
            )
            for (index, link), part in zip(self.placed(indices).items(), parts, strict=True)
        ]  # fmt: skip
        del parts  # so that Dask frees each partition once it is taken in
        try:
            found = client.gather(futures)
        except distributed.KilledWorker as error:
            raise RankfillError("Reading one partition killed several workers. Use smaller partitions.") from error
        finally:
            client.cancel(futures)
        links = {link.address: link for link in team.links}
        kept = {index: each for index, each in zip(indices, found, strict=True) if each[0] in links}
        if any(self.marks.setdefault(index, mark) != mark for index, (_, mark) in kept.items()):
            raise InputError(
                "A worker was lost, and the data that it held has changed since it was first read. Leave the files "
                "alone during a fit; write a Dask frame that is shuffled or sampled to Parquet first."
            )
        self.holders.update({index: links[address] for index, (address, _) in kept.items()})
        if len(kept) < len(indices):
            raise Lost

"""A long table, as Parquet at any address or as a Dask frame, read by the workers a partition at a time."""

import os
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import PureWindowsPath
from typing import Any

import polars as pl

from rankfill.errors import InputError
from rankfill.io.parquet import parts_among
from rankfill.io.source import decoding
from rankfill.tables.arrangement import assign_roles
from rankfill.tables.marks import mark_name
from rankfill.tables.relations import relation_signs
from rankfill.tables.roles import INDEX_NAME, ROLES, names_stamps, plays

PARTITION_RECORDS = 1 << 22


@dataclass(frozen=True)
class LongTable:
    """`names` are the columns that are read: two of ids, and any of values. `texts` are looked at for relations.

    `header` has all the columns' names.
    """

    partitions: Sequence[Any]
    names: tuple[str, ...]
    texts: tuple[str, ...] = ()
    header: tuple[str, ...] = ()

    @property
    def marks(self) -> tuple[str, ...]:
        """Any column that may say which records were filled."""
        name = mark_name(self.header, self.names) if len(self.names) > 2 else None
        return () if name is None else (name,)

    @property
    def read(self) -> list[str]:
        return list(dict.fromkeys([*self.names, *self.texts, *self.marks]))


class _RowGroups:
    def __init__(self, system: Any, path: str, numbers: list[int]) -> None:
        self.system = system
        self.path = path
        self.numbers = numbers


def file_system(address: Any) -> tuple[Any, str]:
    import fsspec

    try:
        system, path = fsspec.core.url_to_fs(os.fspath(address))
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot open {address}: {error}.") from None
    if "file" not in system.protocol:
        return system, path
    path = os.path.realpath(path)
    # fsspec's paths have forward slashes, on Windows too.
    return system, path if path.startswith("/") else PureWindowsPath(path).as_posix()


def _chosen(header: list[str], columns: Any, count: int, usual: Sequence[str | None]) -> tuple[str, ...]:
    pairs = zip(columns or [None] * count, [*usual, None, None, None], strict=False)
    keys = tuple(name if key is None and name in header else key for key, name in pairs)
    if keys[2:] == (None,) and sum(name.lower() == "time" or not names_stamps(name) for name in header) == 2:
        keys = keys[:2]  # clicks
    places = assign_roles(header, len(header), keys)
    is_completed = mark_name(header[3:4], ()) is not None
    if keys[2:] == (None,) and len(header) > 4 and not (is_completed or plays(header[places[2]], "value")):
        raise InputError(f"Say which of {header[:20]} to use: --row, --column and --value, or columns= in Python.")
    return tuple(header[place] for place in places)


def _open_frame(frame: Any, columns: Any, count: int, usual: Sequence[str | None]) -> LongTable:
    if frame.index.name is not None and frame.index.name not in frame.columns:
        frame = frame.reset_index()
    frame = frame.rename(columns=str)
    names = _chosen(list(frame.columns), columns, count, usual)
    texts = tuple(name for name in frame.columns if frame.dtypes[name].kind in "OU" and name not in names)
    table = LongTable((), names, texts, tuple(frame.columns))
    return replace(table, partitions=frame[table.read].to_delayed())


def _partitions_of(system: Any, path: str, metadata: Any) -> list[_RowGroups]:
    """A file's row groups, in runs of about PARTITION_RECORDS records. A file with none has one empty run."""
    numbers = list(range(metadata.num_row_groups))
    step = max(1, metadata.num_row_groups * PARTITION_RECORDS // max(metadata.num_rows, 1))
    return [_RowGroups(system, path, numbers[first : first + step]) for first in range(0, len(numbers) or 1, step)]


def _require_keys_in_files(relative_path: str, in_files: Collection[str], wanted: Sequence[Any]) -> None:
    """Refuse a table whose folders, as in user=7/part.parquet, are the only place where a needed column is kept."""
    folders = relative_path.split("/")[:-1]
    keys = [folder.partition("=")[0] for folder in folders if "=" in folder]
    for key in keys:
        if key not in in_files and (key in wanted or any(plays(key, role) for role in ROLES)):
            raise InputError(
                f"The column {key!r} is kept in the names of the folders. Give dask.dataframe.read_parquet(folder)."
            )


def _open_parquet(address: Any, columns: Any, count: int, usual: Sequence[str | None]) -> LongTable:
    import pyarrow.parquet

    system, root = file_system(address)
    if not system.exists(root):
        raise InputError(f"Cannot read {address}: there is no such folder.")
    files = parts_among(system.find(root), root, system.open) if system.isdir(root) else [root]

    partitions: list[Any] = []
    for path in reversed(files):  # which leaves the first file's metadata, to give the types
        with decoding(f"Parquet file, {path}"), system.open(path) as stream:
            metadata = pyarrow.parquet.read_metadata(stream)
        partitions[:0] = _partitions_of(system, path, metadata)

    fields = metadata.schema.to_arrow_schema()
    types = {field.name: str(field.type) for field in fields if not INDEX_NAME.fullmatch(field.name)}
    _require_keys_in_files(files[0].removeprefix(root), types, (*(columns or ()), *usual))
    names = _chosen(list(types), columns, count, usual)
    texts = tuple(name for name in types if "string" in types[name] and name not in names)
    return LongTable(partitions, names, texts, tuple(types))


def open_table(data: Any, columns: Any, count: int = 3, usual: Sequence[str | None] = ()) -> LongTable:
    """Find `count` columns from the schema alone. Those not given are looked for under the `usual` names first."""
    if columns is not None and not (isinstance(columns, tuple | list) and len(columns) == count):
        raise InputError(f"columns must name the ({', '.join(ROLES[:count])}) columns; got {columns!r}.")
    if hasattr(data, "__dask_graph__") and hasattr(data, "columns"):
        return _open_frame(data, columns, count, usual)
    if isinstance(data, str | os.PathLike):
        return _open_parquet(data, columns, count, usual)
    raise InputError(
        f"A cluster reads a Parquet folder or a Dask frame, with a record for each cell; got {type(data).__name__}. "
        "Data that is already in memory needs no client."
    )


def _read_row_groups(part: _RowGroups, wanted: list[str]) -> pl.DataFrame:
    import pyarrow.parquet

    path = part.path
    if not part.system.exists(path):
        raise InputError(f"A worker cannot read {path}. Every worker must see it at the client's address.")
    with decoding(f"Parquet file, {path}"), part.system.open(path) as stream:
        file = pyarrow.parquet.ParquetFile(stream)
        absent = set(wanted) - set(file.schema_arrow.names)
        if absent:
            raise InputError(f"{path} has no column {min(absent)!r}. Keep only parts of one table in the folder.")
        return pl.DataFrame(file.read_row_groups(part.numbers, wanted))


def _require_uncensored(texts: pl.Series, where: str) -> None:
    signs = relation_signs(texts)
    if signs is not None and signs.any():
        raise InputError(f"{where}: column {texts.name!r} marks censored values. Fit those on one machine.")


def _require_ids(ids: pl.Series, where: str) -> None:
    if ids.dtype.is_nested() or ids.dtype == pl.Binary:
        raise InputError(f"{where}: Column {ids.name!r} holds {ids.dtype}, which cannot be ids.")
    if ids.has_nulls():
        raise InputError(f"{where}: A record has no id in {ids.name!r}. Give it one, or remove it.")


def read_partition(part: Any, number: Any, table: LongTable) -> pl.DataFrame:
    if isinstance(part, _RowGroups):
        frame = _read_row_groups(part, table.read)
        where = part.path
    else:
        plain_types = {name: object for name, dtype in part.dtypes.items() if dtype == "category"}
        frame = pl.from_pandas(part.astype(plain_types))
        where = f"Partition {number[0]}"

    frame = frame.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
    frame = frame.filter(pl.any_horizontal(pl.all().is_not_null()))  # blank records, as `rankfill.read` passes over

    has_values = len(table.names) > 2
    if has_values:
        for name in table.texts:
            _require_uncensored(frame[name], where)
    for ids in frame.select(table.names[:2]):
        _require_ids(ids, where)
    return frame.select(*table.names, *table.marks).rechunk()

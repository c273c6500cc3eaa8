"""A long table, as Parquet at any address or as a Dask frame, read by the workers a partition at a time."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import polars as pl

from rankfill.errors import InputError
from rankfill.io.parquet import parts_among
from rankfill.io.source import decoding
from rankfill.tables.arrangement import assign_roles
from rankfill.tables.relations import relation_signs
from rankfill.tables.roles import ROLES, names_stamps, plays

PARTITION_RECORDS = 1 << 22


@dataclass(frozen=True)
class LongTable:
    """`names` are the columns that are read: two of ids, and any of values. `texts` are looked at for relations."""

    partitions: Sequence[Any]
    names: tuple[str, ...]
    texts: tuple[str, ...] = ()


class _RowGroups:
    def __init__(self, system: Any, path: str, numbers: list[int]) -> None:
        self.system, self.path, self.numbers = system, path, numbers


def file_system(address: Any) -> tuple[Any, str]:
    import fsspec

    try:
        system, path = fsspec.core.url_to_fs(os.fspath(address))
    except (ImportError, ValueError) as error:
        raise InputError(f"Cannot open {address}: {error}.") from None
    return system, os.path.realpath(path) if "file" in system.protocol else path


def _chosen(header: list[str], columns: Any, count: int, usual: Sequence[str | None]) -> tuple[str, ...]:
    pairs = zip(columns or [None] * count, [*usual, None, None, None], strict=False)
    keys = tuple(name if key is None and name in header else key for key, name in pairs)
    if keys[2:] == (None,) and sum(name.lower() == "time" or not names_stamps(name) for name in header) == 2:
        keys = keys[:2]  # clicks
    places = assign_roles(header, len(header), keys)
    if keys[2:] == (None,) and len(header) > 4 and not plays(header[places[2]], "value"):
        raise InputError(f"Say which of {header[:20]} to use: --row, --column and --value, or columns= in Python.")
    return tuple(header[at] for at in places)


def open_table(data: Any, columns: Any, count: int = 3, usual: Sequence[str | None] = ()) -> LongTable:
    """Find `count` columns from the schema alone. Those not given are looked for under the `usual` names first."""
    if columns is not None and not (isinstance(columns, tuple | list) and len(columns) == count):
        raise InputError(f"columns must name the ({', '.join(ROLES[:count])}) columns; got {columns!r}.")
    if hasattr(data, "__dask_graph__") and hasattr(data, "columns"):
        data = data.reset_index() if data.index.name is not None and data.index.name not in data.columns else data
        data = data.rename(columns=str)
        names = _chosen(list(data.columns), columns, count, usual)
        texts = tuple(name for name in data.columns if data.dtypes[name].kind in "OU" and name not in names)
        return LongTable(data[[*names, *texts]].to_delayed(), names, texts)
    if not isinstance(data, str | os.PathLike):
        raise InputError(
            f"A cluster reads a Parquet folder or a Dask frame, with a line for each cell; got {type(data).__name__}. "
            "Data that is already in memory needs no client."
        )
    import pyarrow.parquet

    system, root = file_system(data)
    if not system.exists(root):
        raise InputError(f"Cannot read {data}: there is no such folder.")
    files = parts_among(system.find(root), root, system.open) if system.isdir(root) else [root]
    partitions: list[Any] = []
    for path in files[::-1]:
        with decoding(f"Parquet file, {path}"), system.open(path) as stream:
            metadata = pyarrow.parquet.read_metadata(stream)
        numbers, step = (
            list(range(metadata.num_row_groups)),
            max(1, metadata.num_row_groups * PARTITION_RECORDS // max(metadata.num_rows, 1)),
        )
        partitions[:0] = [_RowGroups(system, path, numbers[at : at + step]) for at in range(0, len(numbers) or 1, step)]
    types = {field.name: str(field.type) for field in metadata.schema.to_arrow_schema()}
    for key in (part.partition("=")[0] for part in files[0].removeprefix(root).split("/")[:-1] if "=" in part):
        if key not in types and (key in (*(columns or ()), *usual) or any(plays(key, role) for role in ROLES)):
            raise InputError(
                f"The column {key!r} is kept in the names of the folders. Give dask.dataframe.read_parquet(folder)."
            )
    names = _chosen(list(types), columns, count, usual)
    return LongTable(partitions, names, tuple(name for name in types if "string" in types[name] and name not in names))


def read_partition(part: Any, number: Any, table: LongTable) -> pl.DataFrame:
    wanted = [*table.names, *table.texts]
    if isinstance(part, _RowGroups):
        import pyarrow.parquet

        if not part.system.exists(where := part.path):
            raise InputError(f"A worker cannot read {where}. Every worker must see it at the client's address.")
        with decoding(f"Parquet file, {where}"), part.system.open(where) as stream:
            file = pyarrow.parquet.ParquetFile(stream)
            if absent := set(wanted) - set(file.schema_arrow.names):
                raise InputError(f"{where} has no column {min(absent)!r}. Keep only parts of one table in the folder.")
            frame = pl.DataFrame(file.read_row_groups(part.numbers, wanted))
    else:
        plain = {name: object for name, dtype in part.dtypes.items() if dtype == "category"}
        frame, where = pl.from_pandas(part.astype(plain)), f"Partition {number[0]}"
    frame = frame.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String))
    frame = frame.filter(pl.any_horizontal(pl.all().is_not_null()))  # blank lines, as `rankfill.read` passes over
    for name in table.texts if len(table.names) > 2 else ():
        if (signs := relation_signs(frame[name])) is not None and signs.any():
            raise InputError(f"{where}: column {name!r} marks censored values. Fit those on one machine.")
    for ids in frame.select(table.names[:2]):
        if ids.dtype.is_nested() or ids.dtype == pl.Binary:
            raise InputError(f"{where}: Column {ids.name!r} holds {ids.dtype}, which cannot be ids.")
        if ids.has_nulls():
            raise InputError(f"{where}: A record has no id in {ids.name!r}. Give it one, or remove it.")
    return frame.select(table.names).rechunk()

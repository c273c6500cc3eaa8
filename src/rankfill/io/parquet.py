"""Parquet, as one file or a folder of parts."""

import json
from io import BytesIO
from pathlib import Path

import polars as pl

from rankfill.data.roles import plays
from rankfill.errors import InputError
from rankfill.io.layout import assign_roles
from rankfill.io.source import check_size, decoding
from rankfill.io.table import ColumnKey, Source, Table, option


def parquet_files(path: Source) -> list[Path]:
    folder = Path(path)
    if not folder.is_dir():
        return [folder]
    files = sorted(
        file
        for file in folder.rglob("*")
        if file.suffix.lower() in (".parquet", ".pq")
        and file.is_file()
        and not any(part.startswith((".", "_")) and "=" not in part for part in file.relative_to(folder).parts)
    )
    if not files:
        raise InputError("The folder holds no Parquet files. Give a file, or a folder of .parquet parts.")
    return files


def read_parquet(source: Path | bytes) -> Table:
    with decoding("Parquet file"):
        if isinstance(source, bytes):
            scan = pl.scan_parquet(BytesIO(source))
        else:
            files = parquet_files(source)
            partitioned = "=" in str(files[0].parent.relative_to(source))
            scan = pl.scan_parquet(files, glob=False, hive_partitioning=partitioned)
        check_size(scan.select(pl.len()).collect().item() * len(scan.collect_schema()) * 8)
        index = _pandas_index(BytesIO(source) if isinstance(source, bytes) else files[0])
        scan = scan.select(pl.selectors.by_name(index), ~pl.selectors.by_name(index))
        frame = scan.with_columns(pl.col(pl.Categorical, pl.Enum).cast(pl.String)).collect()
    if frame.is_empty():
        raise InputError("There are no rows of data.")
    lines = pl.int_range(1, len(frame) + 1, dtype=pl.UInt32, eager=True)
    return Table(frame.get_columns(), lines, frame.columns, "row", notes=["A Parquet table."], indexed=len(index) == 1)


def _pandas_index(file: Path | BytesIO) -> list[str]:
    """pandas saves its index as the last columns, and names them in the file's metadata."""
    saved = json.loads(pl.read_parquet_metadata(file).get("pandas", "{}"))
    return [name for name in saved.get("index_columns", ()) if isinstance(name, str)]


def parquet_columns(
    path: Source, row: ColumnKey | None = None, column: ColumnKey | None = None, value: ColumnKey | None = None
) -> tuple[list[Path], tuple[str, str, str]]:
    """The files of a long Parquet table and the names of its row, column and value columns, from the schema alone."""
    files = parquet_files(path)
    with decoding(f"Parquet file, {files[0]}"):
        schema = pl.scan_parquet(files[0], glob=False, hive_partitioning=False).collect_schema()
        names = list(dict.fromkeys([*_pandas_index(files[0]), *schema]))
    row_name, column_name, value_name = (names[at] for at in assign_roles(names, len(names), (row, column, value)))
    unsure = len(names) > 4 and value is None and not plays(value_name, "value")
    if unsure or schema[row_name].is_float() or schema[column_name].is_float() or not schema[value_name].is_numeric():
        raise InputError(
            f"Expected a long table: two columns of ids and one of numbers. Among {', '.join(map(repr, names[:20]))}, "
            f"name them with --row, --column and {option('value')}."
        )
    return files, (row_name, column_name, value_name)

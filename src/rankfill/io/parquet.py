"""Parquet, as one file or a folder of parts."""

import json
import re
from io import BytesIO
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from rankfill.data.arrangement import assign_roles
from rankfill.data.frames import polars_table
from rankfill.data.roles import plays
from rankfill.data.table import ColumnKey, Table, option
from rankfill.errors import InputError
from rankfill.io.source import Source, check_size, decoding


def parquet_files(path: Source) -> list[Path]:
    """In natural order, with part.2 before part.10."""
    folder = Path(path)
    if not folder.is_dir():
        return [folder]
    files = [
        file
        for file in folder.rglob("*")
        if file.is_file()
        and not any(part.startswith((".", "_")) and "=" not in part for part in file.relative_to(folder).parts)
        and _is_parquet(file)
    ]
    if not files:
        raise InputError("The folder holds no Parquet files. Give a file, or a folder of .parquet parts.")
    return sorted(files, key=lambda file: (re.sub(r"[0-9]+", lambda number: number[0].zfill(20), str(file)), file))


def _is_parquet(file: Path) -> bool:
    with file.open("rb") as stream:
        return file.suffix.lower() in (".parquet", ".parq", ".pq") or stream.read(4) == b"PAR1"


def read_parquet(source: Path | bytes) -> Table:
    with decoding("Parquet file"):
        parts: list[Any] = [source] if isinstance(source, bytes) else parquet_files(source)
        scans = [_scan(part, source) for part in parts]
        if len({frozenset(scan.collect_schema()) for scan in scans}) > 1:
            raise InputError("The parts differ in their columns. Keep only parts of one table in the folder.")
        scan = pl.concat(scans, how="diagonal_relaxed")
        check_size(scan.select(pl.len()).collect().item() * len(scan.collect_schema()) * 8)
        frame = scan.collect()
        indexed = len(_pandas_index(parts[0])) == 1
    if frame.is_empty():
        raise InputError("There are no rows of data.")
    return polars_table(frame, notes=["A Parquet table."], indexed=indexed)


def _scan(part: Path | bytes, source: Path | bytes) -> pl.LazyFrame:
    """With pandas' index first, and with the keys that name its folders, as text: 007 and 7 are two of them."""
    scan = pl.scan_parquet(BytesIO(part) if isinstance(part, bytes) else part, glob=False, hive_partitioning=False)
    if isinstance(part, Path) and isinstance(source, Path):
        folders = (name.partition("=") for name in part.relative_to(source).parts[:-1] if "=" in name)
        keys = {key: None if text == "__HIVE_DEFAULT_PARTITION__" else unquote(text) for key, _, text in folders}
        scan = scan.with_columns(
            pl.lit(keys[key], pl.String).alias(key) for key in keys if key not in scan.collect_schema()
        )
    index = _pandas_index(part)
    scan = scan.with_columns(
        (steps["start"] + steps["step"] * pl.int_range(pl.len())).alias(name) for name, steps in index.items() if steps
    )
    return scan.select(pl.selectors.by_name(*index), ~pl.selectors.by_name(*index)) if index else scan


def _pandas_index(part: Path | bytes) -> dict[str, Any]:
    """pandas saves its index as the last columns, or a range as its start and step. The default one labels nothing."""
    saved = json.loads(pl.read_parquet_metadata(BytesIO(part) if isinstance(part, bytes) else part).get("pandas", "{}"))
    index: dict[str, Any] = {}
    for level in saved.get("index_columns", ()):
        if isinstance(level, str):
            index[level] = None
        elif (level["name"], level["start"], level["step"]) != (None, 0, 1):
            index[str(level["name"] or "__index_level_0__")] = level
    return index


def parquet_columns(
    path: Source, row: ColumnKey | None = None, column: ColumnKey | None = None, value: ColumnKey | None = None
) -> tuple[list[Path], tuple[str, str, str]]:
    """The files of a long Parquet table and the names of its row, column and value columns, from the schema alone."""
    files = parquet_files(path)
    with decoding(f"Parquet file, {files[0]}"):
        schema = pl.scan_parquet(files[0], glob=False, hive_partitioning=False).collect_schema()
        names = list(dict.fromkeys([*(name for name in _pandas_index(files[0]) if name in schema), *schema]))
    row_name, column_name, value_name = (names[at] for at in assign_roles(names, len(names), (row, column, value)))
    unsure = len(names) > 4 and value is None and not plays(value_name, "value")
    if unsure or schema[row_name].is_float() or schema[column_name].is_float() or not schema[value_name].is_numeric():
        raise InputError(
            f"Expected a long table: two columns of ids and one of numbers. Among {', '.join(map(repr, names[:20]))}, "
            f"name them with --row, --column and {option('value')}."
        )
    return files, (row_name, column_name, value_name)

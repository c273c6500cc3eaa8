"""Parquet, as one file or a folder of parts."""

import json
import re
from collections.abc import Callable, Iterable
from io import BytesIO
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import polars as pl

from rankfill.errors import InputError
from rankfill.io.source import decoding, require_size
from rankfill.tables.frames import polars_table
from rankfill.tables.table import Table


def parts_among(files: Iterable[str], folder: str, opener: Callable[..., Any] = open) -> list[str]:
    """A folder's Parquet files, in natural order: part.2 before part.10."""

    def is_part(file: str) -> bool:
        if any(part.startswith((".", "_")) and "=" not in part for part in Path(file).relative_to(folder).parts):
            return False
        with opener(file, "rb") as stream:
            return file.lower().endswith((".parquet", ".parq", ".pq")) or bool(stream.read(4) == b"PAR1")

    parts = list(filter(is_part, files))
    if not parts:
        raise InputError("The folder holds no Parquet files. Give a file, or a folder of .parquet parts.")
    return sorted(parts, key=lambda file: (re.sub(r"[0-9]+", lambda number: number[0].zfill(20), file), file))


def _files(path: Path) -> list[Path]:
    if not path.is_dir():
        return [path]
    return list(map(Path, parts_among((str(file) for file in path.rglob("*") if file.is_file()), str(path))))


def read_parquet(source: Path | bytes) -> Table:
    with decoding("Parquet file"):
        parts: list[Any] = [source] if isinstance(source, bytes) else _files(source)
        scans = [_scan(part, source) for part in parts]
        if len({frozenset(scan.collect_schema()) for scan in scans}) > 1:
            raise InputError("The parts differ in their columns. Keep only parts of one table in the folder.")
        scan = pl.concat(scans, how="diagonal_relaxed")
        require_size(scan.select(pl.len()).collect().item() * len(scan.collect_schema()) * 8)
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

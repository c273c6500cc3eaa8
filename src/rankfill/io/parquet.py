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
        saved = _pandas_metadata(parts[0])
        frame, levels, ordered = _with_orders(frame, parts)
    if frame.is_empty():
        raise InputError("There are no rows of data.")

    # A category of numbers is stored as plain numbers, and only pandas' own record says what it was.
    for column in saved.get("columns", ()):
        name = column.get("field_name")
        if column.get("pandas_type") == "categorical" and name in frame.columns and frame[name].dtype.is_numeric():
            levels[frame.get_column_index(name)] = frame[name].drop_nulls().unique().sort().to_list()
        if column.get("pandas_type") == "categorical" and name in frame.columns and column["metadata"]["ordered"]:
            ordered.add(frame.get_column_index(name))
    index = len(_pandas_index(saved))
    return polars_table(
        frame, notes=["A Parquet table."], index=index, levels=levels, ordered=ordered, pandas=saved or None
    )


def _with_orders(frame: pl.DataFrame, parts: list[Any]) -> tuple[pl.DataFrame, dict[int, Any], set[int]]:
    """With an Enum for each ordered category of text; each category's levels; and the places of the ordered ones.

    polars drops the order of the levels, so Arrow reads it.
    """
    levels: dict[int, Any] = {}
    ordered: set[int] = set()
    if pl.Categorical not in frame.dtypes:
        return frame, levels, ordered
    import pyarrow.parquet

    files = [pyarrow.parquet.ParquetFile(BytesIO(part) if isinstance(part, bytes) else part) for part in parts]
    for place, (name, dtype) in enumerate(frame.schema.items()):
        stored = [
            file for file in files if dtype == pl.Categorical and hasattr(file.schema_arrow.field(name).type, "ordered")
        ]
        if len(stored) < len(files):
            continue
        chunks = (chunk for file in files for chunk in file.read([name]).column(0).chunks)
        levels[place] = list(dict.fromkeys(level for chunk in chunks for level in chunk.dictionary.to_pylist()))
        if files[0].schema_arrow.field(name).type.ordered:
            frame = frame.with_columns(frame[name].cast(pl.String).cast(pl.Enum(levels[place])))
            ordered.add(place)
    return frame, levels, ordered


def _scan(part: Path | bytes, source: Path | bytes) -> pl.LazyFrame:
    """With pandas' index first, and with the keys that name its folders, as text: 007 and 7 are two of them."""
    scan = pl.scan_parquet(BytesIO(part) if isinstance(part, bytes) else part, glob=False, hive_partitioning=False)
    if isinstance(part, Path) and isinstance(source, Path):
        folders = (name.partition("=") for name in part.relative_to(source).parts[:-1] if "=" in name)
        keys = {key: None if text == "__HIVE_DEFAULT_PARTITION__" else unquote(text) for key, _, text in folders}
        scan = scan.with_columns(
            pl.lit(keys[key], pl.String).alias(key) for key in keys if key not in scan.collect_schema()
        )
    index = _pandas_index(_pandas_metadata(part))
    scan = scan.with_columns(
        (steps["start"] + steps["step"] * pl.int_range(pl.len())).alias(name) for name, steps in index.items() if steps
    )
    return scan.select(pl.selectors.by_name(*index), ~pl.selectors.by_name(*index)) if index else scan


def _pandas_metadata(part: Path | bytes) -> dict[str, Any]:
    return dict(
        json.loads(pl.read_parquet_metadata(BytesIO(part) if isinstance(part, bytes) else part).get("pandas", "{}"))
    )


def _pandas_index(saved: dict[str, Any]) -> dict[str, Any]:
    """pandas saves its index as the last columns, or a range as its start and step. The default one labels nothing."""
    index: dict[str, Any] = {}
    for level in saved.get("index_columns", ()):
        if isinstance(level, str):
            index[level] = None
        elif (level["name"], level["start"], level["step"]) != (None, 0, 1):
            index[str(level["name"] or "__index_level_0__")] = level
    return index


def pandas_metadata(frame: pl.DataFrame, index: dict[str, str | None], saved: dict[str, Any] | None) -> dict[str, str]:
    """What lets pandas restore a frame's index and types. `index` maps its columns to the names of its levels."""
    earlier = {column.get("field_name"): column for column in (saved or {}).get("columns", ())}
    columns = []
    for name, dtype in frame.schema.items():
        plain = {"name": name, "field_name": name, "pandas_type": "object", "numpy_type": "object", "metadata": None}
        column = earlier.get(name, plain)
        if dtype.is_float() and "int" in str(column["numpy_type"]).lower() and column["pandas_type"] != "categorical":
            column = plain  # its fills are means
        columns.append(column | {"name": index[name]} if name in index else column)
    return {"pandas": json.dumps({"index_columns": list(index), "column_indexes": [], "columns": columns})}

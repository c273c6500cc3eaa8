"""Tables out, a batch at a time."""

import gzip
import sys
import tempfile
import warnings
from collections.abc import Callable, Iterable, Mapping
from io import BytesIO
from pathlib import Path
from typing import Any

import polars as pl

from rankfill.errors import RankfillError
from rankfill.io.destination import atomic, table_format
from rankfill.io.source import Source
from rankfill.io.workbook import write_workbook

_FORMULA = r"^(=|[-+@].*[(|!])"


def write_table(
    batches: Iterable[pl.DataFrame], destination: Source, *, header: bool = True, marks: Mapping[str, str] | None = None
) -> None:
    """Write batches of one schema as CSV or TSV (plain or .gz), Parquet or xlsx, by the destination's extension.

    "-" is CSV on standard output. A file appears whole or not at all. NaN is written as an empty cell.
    `marks` is as for `write_workbook`.
    """
    extension = table_format(destination)
    batches = (batch.fill_nan(None) for batch in batches)
    if destination == "-":
        try:
            sys.stdout.flush()
            _write_text(batches, _write_out, ",", header)
            sys.stdout.buffer.flush()
        except BrokenPipeError:
            raise  # the reader has seen enough, as `head` does; the caller ends quietly
        except OSError as error:
            raise RankfillError(f"Cannot write to standard output: {error.strerror or error}.") from error
        return
    with atomic(destination) as path:
        if extension == ".parquet":
            _write_parquet(batches, path)
        elif extension == ".xlsx":
            write_workbook(batches, path, header, marks or {})
        else:
            separator = "\t" if extension.startswith(".tsv") else ","
            with path.open("wb") as file:
                packed = extension.endswith(".gz")
                with gzip.GzipFile("", "wb", compresslevel=4, fileobj=file, mtime=0) if packed else file as stream:
                    _write_text(batches, stream.write, separator, header)


def _write_out(text: bytes) -> None:
    """An unbuffered standard output, as under `python -u`, may take only a part and raise nothing."""
    rest = memoryview(text)
    while rest:
        rest = rest[sys.stdout.buffer.write(rest) :]


def _write_text(batches: Iterable[pl.DataFrame], write: Callable[[bytes], Any], separator: str, header: bool) -> None:
    formula = None
    for batch in batches:
        if formula is None:
            formula = _find_formula(batch, header)
            if formula:
                warnings.warn(
                    f"{formula!r} is written as typed, and a spreadsheet that opens this text may run it as a formula. "
                    "For a spreadsheet, write .xlsx.",
                    stacklevel=3,
                )

        # A rating of 4 goes back as 4, not 4.0.
        plain = batch.lazy().with_columns(pl.selectors.float().cast(pl.String).str.strip_suffix(".0"))
        gap = "NA" if batch.width == 1 else ""  # alone on a line, an empty cell would read as no row
        text = BytesIO()
        try:
            plain.sink_csv(text, separator=separator, include_header=header, null_value=gap)
        except pl.exceptions.ComputeError as error:
            raise RankfillError(f"These columns cannot be written as text ({error}). Write .parquet.") from None
        write(text.getvalue())
        header = False


def _find_formula(batch: pl.DataFrame, header: bool) -> str | None:
    """Escaping such text would change an id, so that the output no longer joins with the input."""
    names = pl.Series(batch.columns if header else [], dtype=pl.String)
    for texts in (names, *batch.select(pl.col(pl.String))):
        is_formula = texts.str.contains(_FORMULA)
        if is_formula.any():
            return str(texts.filter(is_formula)[0])[:60]
    return None


def _write_parquet(batches: Iterable[pl.DataFrame], path: Path) -> None:
    """polars cannot append to a file, so batches wait on disk and are joined by a streaming copy."""
    with tempfile.TemporaryDirectory(prefix=".rankfill-", dir=path.parent) as folder:
        parts: list[Path] = []
        try:
            for batch in batches:
                parts.append(Path(folder, f"{len(parts)}.parquet"))
                batch.write_parquet(parts[-1], compression="lz4")
            joined = pl.scan_parquet(parts, glob=False, hive_partitioning=False) if parts else pl.LazyFrame()
            joined.sink_parquet(path)
        except pl.exceptions.ComputeError as error:  # how polars reports a full disk
            raise OSError(str(error)) from error

"""Tables out, a batch at a time."""

import datetime
import gzip
import sys
import uuid
import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from io import BytesIO
from itertools import chain
from pathlib import Path
from typing import Any

import polars as pl

from rankfill.common.files import atomic
from rankfill.errors import RankfillError
from rankfill.io.destination import table_format
from rankfill.io.source import Source
from rankfill.io.workbook import write_workbook
from rankfill.tables.frames import plain_column
from rankfill.tables.table import TEXT_TYPES

# A sign starts a formula too, unless a number or a mark of a gap is all that follows.
_FORMULA = r"^[-=+@]"
_HARMLESS = r"^(-+|[+-]|[+-][0-9.,' \u00a0\u202f]+([eE][+-]?[0-9]+)?[ %€a-z]{0,4})$"


def write_table(
    batches: Iterable[pl.DataFrame],
    destination: Source,
    *,
    header: bool = True,
    marks: Mapping[str, str] | None = None,
    metadata: dict[str, str] | None = None,
    levels: Mapping[str, Sequence[Any]] | None = None,
) -> None:
    """Write batches of one schema as CSV or TSV (plain or .gz), Parquet or xlsx, by the destination's extension.

    "-" is CSV on standard output. A file appears whole or not at all. NaN is written as an empty cell.
    `marks` is as for `write_workbook`, and a Parquet file keeps the `metadata` and the `levels` of categories.
    """
    extension = table_format(destination)
    batches = (
        batch.fill_nan(None) if pl.Float64 in batch.dtypes or pl.Float32 in batch.dtypes else batch for batch in batches
    )
    if extension != ".parquet":
        batches = (_writable(batch, extension == ".xlsx") for batch in batches)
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
            _write_parquet(batches, path, metadata, levels or {})
        elif extension == ".xlsx":
            write_workbook(batches, path, header, marks or {})
        else:
            separator = "\t" if extension.startswith(".tsv") else ","
            with path.open("wb") as file:
                packed = extension.endswith(".gz")
                with gzip.GzipFile("", "wb", compresslevel=4, fileobj=file, mtime=0) if packed else file as stream:
                    _write_text(batches, stream.write, separator, header)


def _writable(batch: pl.DataFrame, is_sheet: bool) -> pl.DataFrame:
    """With text in place of the types that delimited text, or a sheet, has no form for."""
    texts = []
    for name, dtype in batch.schema.items():
        if isinstance(dtype, pl.BaseExtension):
            batch = batch.with_columns(plain_column(batch[name]).alias(name))
            dtype = batch.schema[name]
        if dtype.is_nested() or dtype == pl.Binary or (dtype in (pl.Duration, pl.Object) and not is_sheet):
            texts.append(pl.Series(name, list(map(_as_text, batch[name].to_list())), dtype=pl.String))
    return batch.with_columns(texts) if texts else batch


def _as_text(cell: Any) -> str | None:
    if isinstance(cell, datetime.timedelta):  # in hours, as spreadsheets and statistical packages write it
        minutes, rest = divmod(abs(cell), datetime.timedelta(minutes=1))
        sign = "-" if cell < datetime.timedelta() else ""
        return f"{sign}{minutes // 60}:{minutes % 60:02}:{str(rest).removeprefix('0:00:')}"
    if isinstance(cell, bytes):
        return str(uuid.UUID(bytes=cell)) if len(cell) == 16 else cell.hex()
    return None if cell is None else str(cell)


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
        plain = batch.lazy().with_columns(
            pl.selectors.float().cast(pl.String).str.strip_suffix(".0"),
            pl.selectors.datetime(time_zone=None).dt.to_string("%Y-%m-%dT%H:%M:%S%.f"),
            pl.col(pl.Time).dt.to_string("%H:%M:%S%.f"),
        )
        gap = "NA" if batch.width == 1 else ""  # alone on a line, an empty cell would read as no row
        text = BytesIO()
        plain.sink_csv(text, separator=separator, include_header=header, null_value=gap)
        write(text.getvalue())
        header = False


def _find_formula(batch: pl.DataFrame, header: bool) -> str | None:
    """Escaping such text would change an id, so that the output no longer joins with the input."""
    names = pl.Series(batch.columns if header else [], dtype=pl.String)
    texts = pl.concat([names, *batch.select(pl.col(TEXT_TYPES).cast(pl.String))])
    suspects = texts.filter(texts.str.contains(_FORMULA))
    formulas = suspects.filter(~suspects.str.contains(_HARMLESS))
    return str(formulas[0])[:60] if len(formulas) else None


def _write_parquet(
    batches: Iterable[pl.DataFrame], path: Path, metadata: dict[str, str] | None, levels: Mapping[str, Sequence[Any]]
) -> None:
    """Through Arrow, which appends a batch at a time, and keeps the metadata where pandas looks for it."""
    import pyarrow.parquet

    def as_arrow(batch: pl.DataFrame) -> Any:
        table = batch.to_arrow()
        for name, known in levels.items():
            texts = batch[name].cast(pl.String)
            listed = list(dict.fromkeys([*known, *texts.drop_nulls().unique(maintain_order=True)]))
            codes = texts.cast(pl.Enum(listed)).to_physical().cast(pl.Int32).to_arrow()
            coded = pyarrow.DictionaryArray.from_arrays(codes, pyarrow.array(listed, pyarrow.string()))
            table = table.set_column(batch.get_column_index(name), name, coded)
        return table

    tables = map(as_arrow, batches)
    first = next(tables, pyarrow.table({}))
    schema = first.schema.with_metadata(metadata or {})
    with pyarrow.parquet.ParquetWriter(path, schema, compression="zstd") as writer:
        for table in chain([first], tables):
            writer.write_table(table if table.schema == schema else table.cast(schema))

"""Where output may go, and getting it there whole or not at all."""

import os
from collections.abc import Iterable
from pathlib import Path

from rankfill import limits
from rankfill.errors import InputError, LimitError
from rankfill.io.source import Source
from rankfill.io.workbook import require_fits_sheet
from rankfill.tables.observations import Observations

_EXTENSIONS = (".csv", ".csv.gz", ".tsv", ".tsv.gz", ".parquet", ".xlsx")


def table_format(destination: Source) -> str:
    name = ".csv" if destination == "-" else Path(destination).name.lower()
    for extension in _EXTENSIONS:
        if name.endswith(extension):
            return extension
    raise InputError(f"Cannot tell the format of {destination}. End its name in one of {', '.join(_EXTENSIONS)}.")


def is_written_long(data: Observations) -> bool:
    return data.schema.layout in ("long", "sparse") and data.records is None


def require_destination(
    destination: Source, inputs: Iterable[Source | None] = (), data: Observations | None = None, *, table: bool = True
) -> None:
    """Refuse an output that would fail or do harm, before any work is spent on it.

    With `data`, the completed matrix is held against the limits. `table=False` is for a model file or a report,
    whose name may end in anything.
    """
    extension = table_format(destination) if table else None
    inputs = [*inputs, data.path] if data is not None else inputs
    if destination != "-":
        try:
            _require_writable(destination, [Path(source) for source in inputs if source not in (None, "-") and source])
        except (OSError, RuntimeError) as error:
            raise InputError(f"Cannot write {destination}: {error}.") from None
    if data is None:
        return
    data = data if data.records is None else data.records.sheet
    height, width = data.shape
    if not is_written_long(data):
        data.require_dense()
        width = max(width, len(data.schema.columns))
    elif height * width > limits.STREAMED_OUTPUT_CELLS:
        raise LimitError(
            f"Writing every cell of {height:,} × {width:,} is past the limit of {limits.STREAMED_OUTPUT_CELLS:,} "
            "records. Ask for the cells you need with `predict`, or for each row's best with `top`."
        )
    else:
        height, width = height * width, 4
    if extension == ".xlsx":
        require_fits_sheet(height + 1, width)


def _require_writable(destination: Source, inputs: list[Path]) -> None:
    path = Path(destination).resolve()
    if not path.parent.is_dir():
        raise InputError(f"Cannot write {destination}: the folder {path.parent} does not exist. Create it first.")
    if path.exists() and not path.is_file():
        raise InputError(f"Cannot write {destination}: it is a folder or a device. Give a file name.")
    if not os.access(path.parent, os.W_OK) or (path.exists() and not os.access(path, os.W_OK)):
        raise InputError(f"Cannot write {destination}: permission denied. Choose another place.")
    for source in inputs:
        if path == source.resolve() or (source.exists() and path.exists() and path.samefile(source)):
            raise InputError(f"The output {destination} would overwrite {source}. Choose another name.")
        if source.is_dir() and any(folder.samefile(source) for folder in path.parents):
            raise InputError(f"The output {destination} is inside the input folder {source}. Choose another place.")

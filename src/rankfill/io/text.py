"""Delimited text as a grid of fields. No types are guessed here, so ids stay as typed."""

import codecs
import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO, TextIOWrapper
from itertools import islice

import numpy as np
import polars as pl
from charset_normalizer import from_bytes

from rankfill.data.cells import plain_integers
from rankfill.data.roles import plays
from rankfill.errors import InputError
from rankfill.io.header import SAMPLE_ROWS, find_start, finish, usual_width
from rankfill.io.numbers import Spelling
from rankfill.io.table import Table

_SEPARATORS = {"\t": "tabs", ";": "semicolons", "::": "'::'", "|": "'|'", ",": "commas", " ": "spaces"}
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_LARGE_ROWS = 100_000
_BLOCK_FIELDS = 1 << 20
Record = tuple[int, list[str]]


def to_utf8(raw: bytes) -> bytes:
    if raw.isascii():
        return raw
    # Tables look nothing like prose, so of the encodings that fit, the order decides and the library's score does not.
    matches = from_bytes(raw, cp_isolation=_ENCODINGS, threshold=float("inf"), preemptive_behaviour=False)
    match = min(matches, key=lambda match: _ENCODINGS.index(match.encoding), default=None)
    if match is None:
        raise InputError("This is neither a known format nor text in UTF-8, UTF-16 or Windows-1252. Save it as CSV.")
    return raw.removeprefix(codecs.BOM_UTF8) if match.encoding == "utf_8" else str(match).encode()


def read_text(text: bytes, header: bool | None, spelling: Spelling) -> Table:
    if re.match(rb"[^\n\0]*\0", text):
        raise InputError("This is binary data, in none of the known formats. Save it as CSV or Parquet.")
    separator = _find_separator(text)
    sample = list(islice(_records(text, separator), SAMPLE_ROWS))
    rows = [fields for _, fields in sample]
    if not any(map(any, rows)):
        raise InputError("There are no rows of data.")
    titles, has_header = find_start(rows, header, spelling)
    names = rows[titles] if has_header else None
    if len(sample) <= (start := titles + has_header):
        raise InputError("There are no rows of data, only a header.")
    width = usual_width(rows[start:])
    if names:
        if len(names) == width - 1 and any(row[-1] for row in rows[start:]):
            names = ["", *names]  # R leaves out the name of the column of row labels
        width = max(width, max((at + 1 for at, name in enumerate(names) if name), default=0))
        names = (names + [""] * width)[:width]
    first = sample[start][0]
    plain = separator != ";" and spelling.decimal != ","
    values = [place for place, name in enumerate(names or ()) if plain and plays(name, "value")]
    columns, lines = _split_regular(text, separator, first, width, values) or _split_any(text, separator, first, width)
    notes = [f"Text separated by {_SEPARATORS[separator]}, {'with' if names else 'without'} a header."]
    return finish(Table(columns, lines, names, "line", separator, notes), rows[:titles])


def _find_separator(text: bytes) -> str:
    """The separator that cuts the first lines most evenly. Spaces count only where nothing else cuts them."""
    evenness: dict[str, float] = {}
    for separator in _SEPARATORS:
        if separator == " " and evenness:
            break
        rows = [fields for _, fields in islice(_records(text, separator, strict=False), SAMPLE_ROWS)]
        if (width := usual_width(rows)) > 1:
            evenness[separator] = sum(len(row) == width for row in rows) / len(rows)
    return max(evenness, key=evenness.__getitem__, default=",")


def _records(text: bytes, separator: str, *, strict: bool = True) -> Iterator[Record]:
    """Each record that is not a blank line, with the number of its first line."""
    lines: Iterator[str] = TextIOWrapper(BytesIO(text), encoding="utf-8")
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    if separator == "::":
        lines = (line.replace("::", "\x1f") for line in lines)
    lines = (re.sub(r'" +(?=[,;|\t\n]|$)', '"', line) if '" ' in line else line for line in lines)
    reader = csv.reader(lines, delimiter=separator.replace("::", "\x1f"), skipinitialspace=True, strict=strict)
    number = 1
    try:
        for record in reader:
            fields = [field.strip() for field in record]
            if (len(fields) > 1 or any(fields)) and not (number == 1 and fields[0].lower().startswith("sep=")):
                yield number, fields
            number = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise InputError(f"Line {number} is cut off or has a stray quote ({error}). Correct it.") from None


def _split_regular(
    text: bytes, separator: str, first: int, width: int, values: list[int]
) -> tuple[list[pl.Series], pl.Series] | None:
    """The quick way, where each line from `first` on is one record of `width` fields; None for any other file."""
    quoted = b'"' in text
    if (quoted and re.search(rb'[,;|\t] +"|" ', text)) or (separator == " " and b"\t" in text):
        return None
    if separator == "::":
        text, separator = text.replace(b"::", b"\x1f"), "\x1f"
    start, stop = 0, len(text)
    for _ in range(first - 1):
        start = text.find(b"\n", start) + 1
    while text[stop - 1] in b"\r\n":
        stop -= 1
    if b"\r" in text and text.count(b"\r") != text.count(b"\r\n"):
        return None
    body = np.frombuffer(text, np.uint8)[start:stop]
    height = _count(body, "\n") + 1
    with suppress(pl.exceptions.PolarsError):
        schema = {f"column_{place + 1}": pl.String for place in range(width)}
        scan = pl.scan_csv(text, has_header=False, separator=separator, skip_lines=first - 1, schema=schema)
        frame = _collect(scan, height, [list(schema)[place] for place in values])
        # polars pads a short line silently; only the count of separators gives it away.
        texts = (column for column in frame if quoted and column.dtype == pl.String)
        inside = sum(column.str.count_matches(separator, literal=True).sum() for column in texts)
        even = len(frame) == height and _count(body, separator) - inside == height * (width - 1)
        if even and width > 1 and not (separator == " " and any(frame.null_count().row(0))):
            padding = [b" ", b"\t", b'"', b"\xc2\xa0"]
            if any(mark[-1:] in text for mark in padding if mark != separator.encode()):
                frame = frame.with_columns(pl.col(pl.String).str.strip_chars().replace("", None))
            return frame.get_columns(), pl.int_range(first, first + height, dtype=pl.UInt32, eager=True)
    return None


def _collect(scan: pl.LazyFrame, height: int, values: list[str]) -> pl.DataFrame:
    """In a large file, `values` and columns of plain integers are converted as they are parsed. Ids lose nothing."""

    def converted(name: str) -> pl.Expr:
        return pl.col(name).cast(pl.Float64, strict=False) if name in values else plain_integers(pl.col(name))

    if height > _LARGE_ROWS:
        start = scan.head(SAMPLE_ROWS).collect()
        whole = [name for name in start.columns if not start.select(converted(name)).to_series().has_nulls()]
        frame = scan.with_columns(map(converted, whole)).collect(engine="streaming")
        if not any(frame.head(height)[name].has_nulls() for name in whole):
            return frame.head(height)
    return scan.collect().head(height)


def _count(body: np.typing.NDArray[np.uint8], character: str) -> int:
    step = 1 << 18
    return sum(int(np.count_nonzero(body[at : at + step] == ord(character))) for at in range(0, len(body), step))


def _split_any(text: bytes, separator: str, first: int, width: int) -> tuple[list[pl.Series], pl.Series]:
    records = (record for record in _records(text, separator) if record[0] >= first)
    blocks, lines = [], []
    while block := list(islice(records, _BLOCK_FIELDS // width + 1)):
        for number, fields in block:
            if not any(fields):
                fields += [""] * width
            if len(fields) < width or any(fields[width:]):
                raise InputError(
                    f"Line {number} has {len(fields)} field{'s' * (len(fields) > 1)}, but the table has {width} "
                    "columns. Mend the line; a missing cell keeps its separator, or is written NA."
                )
        cells = pl.Series([field or None for _, fields in block for field in fields[:width]], dtype=pl.String)
        blocks.append([cells.gather_every(width, place) for place in range(width)])
        lines.append(pl.Series([number for number, _ in block], dtype=pl.UInt32))
    return [pl.concat(parts) for parts in zip(*blocks, strict=True)], pl.concat(lines)

"""Delimited text as a grid of fields. No types are guessed here, so ids stay as typed."""

import csv
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from io import BytesIO, TextIOWrapper
from itertools import islice

import numpy as np
import polars as pl

from rankfill.common.words import plural
from rankfill.data.dialect import Dialect
from rankfill.errors import InputError
from rankfill.io.header import SAMPLE_ROWS, find_start, finish, usual_width
from rankfill.tables.arrangement import is_log
from rankfill.tables.ids import plain_integers
from rankfill.tables.roles import plays
from rankfill.tables.table import Stack, Table, option

_SEPARATORS = {"\t": "tabs", ";": "semicolons", "::": "'::'", "|": "'|'", ",": "commas", " ": "spaces"}
_ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252", "cp1250", "cp1251", "gb18030", "cp932"]
_LARGE_ROWS = 100_000
_MANY_COLUMNS = 200
_BLOCK_FIELDS = 1 << 20
_SAMPLE_FIELDS = 60_000
_FEWEST_SAMPLED = 4
_SNIFFED_BYTES = 1 << 20
_LONGEST_FIELD = 2**31 - 1

Record = tuple[int, list[str]]
Split = tuple[Sequence[pl.Series], pl.Series]  # the columns, and each row's line


def to_utf8(raw: bytes, encoding: str | None) -> tuple[bytes, str]:
    """The text, and a note on any encoding but UTF-8."""
    if raw.isascii() and not encoding:  # there is nothing to decode, and a large log is not copied
        return raw, ""
    import chardet

    name = encoding or chardet.detect(raw, include_encodings=_ENCODINGS, max_bytes=len(raw))["encoding"] or "utf-8"
    try:
        text = raw.decode(name).removeprefix("\ufeff").encode()
    except (LookupError, UnicodeError):
        raise InputError(
            f"This is neither a known format nor text in {name}. Save it as CSV in UTF-8, or name its encoding, such "
            f"as cp1251, with {option('encoding')}."
        ) from None
    is_certain = encoding or name.lower().startswith("utf")
    return text, "" if is_certain else f" Encoded as {name}. If labels look wrong, give --encoding."


def read_text(text: bytes, dialect: Dialect) -> Table:
    if re.match(rb"[^\n\0]*\0", text):
        raise InputError("This is binary data, in none of the known formats. Save it as CSV or Parquet.")
    csv.field_size_limit(max(csv.field_size_limit(), _LONGEST_FIELD))
    separator = _find_separator(text)
    is_quoted = b'"' in text and separator != " "
    if is_quoted and b'" ' in text:  # padding after a closing quote is no part of the field
        edge = re.escape(separator[0].encode())
        text = re.sub(rb"(?<![^\r\n" + edge + rb'])( *"(?:[^"]++|"")*+") *', rb"\1", text)
    if is_quoted and b'"NA"' in text:
        text = _without_bare_na(text, separator)

    sample = _sample(_records(text, separator))
    rows = [fields for _, fields in sample]
    if not any(map(any, rows)):
        raise InputError("There are no rows of data.")
    titles, start = find_start(rows, [number for number, _ in sample], dialect)
    if len(sample) <= start:
        raise InputError("There are no rows of data, only a header.")

    heading, width = rows[titles:start], usual_width(rows[start:])
    if heading:
        if len(heading[0]) == width - 1 and any(row[-1] for row in rows[start:]):
            heading[0] = ["", *heading[0]]  # R leaves out the name of the column of row labels
        width = max(width, max((place + 1 for place, name in enumerate(heading[0]) if name), default=0))

    # A log's values are parsed as they are split. It never comes back as it was spelled.
    first, names = sample[start][0], heading[0][:_MANY_COLUMNS] if heading else []
    is_plain_log = is_log(names) and separator != ";" and dialect.decimal != ","
    values = [place for place, name in enumerate(names) if is_plain_log and plays(name, "value")]
    columns, lines = _split_regular(text, separator, first, width, values) or _split_any(text, separator, first, width)
    notes = [f"Text separated by {_SEPARATORS[separator]}, {'with' if heading else 'without'} a header."]
    table = Table(columns, lines, None, "line", separator, notes, dialect.decimal)
    if heading and width <= _MANY_COLUMNS and not is_log(names):
        table.given = _with_padding(text, separator, sample[titles][0], first, columns)
    return finish(table, rows[:titles], heading)


def _with_padding(
    text: bytes, separator: str, header: int, first: int, columns: Sequence[pl.Series]
) -> pl.DataFrame | None:
    """The columns as written, where some cells are padded and the header is not: the padding is then their own."""

    def has_padding(lines: bytes) -> bool:
        edges = separator.encode(), b'"', b"\r", b"\n"
        return b" " in lines and any(b" " + edge in lines or edge + b" " in lines for edge in edges)

    if separator in (" ", "::") or not has_padding(text) or has_padding(text.split(b"\n", header)[header - 1] + b"\n"):
        return None
    with suppress(pl.exceptions.PolarsError):
        written = pl.read_csv(text, has_header=False, separator=separator, skip_lines=first - 1, infer_schema=False)
        written = written.head(len(columns[0]))
        trimmed = written.with_columns(pl.all().str.strip_chars().replace("", None))
        if len(columns) == written.width and all(
            own.cast(pl.String).equals(each) for own, each in zip(columns, trimmed, strict=True)
        ):
            return pl.DataFrame(
                cells.zip_with(each.is_not_null(), each) for cells, each in zip(written, trimmed, strict=True)
            )
    return None


def _without_bare_na(text: bytes, separator: str) -> bytes:
    """R quotes its text, so that in its files "NA" is an answer and a bare NA is a gap."""
    edge = re.escape(separator.encode())
    bare = rb"(?<![^\n" + edge + rb"])NA(?![^\r\n" + edge + rb"])"
    return re.sub(rb'("(?:[^"]++|"")*+")|' + bare, lambda match: match[1] or b"", text)


def _sample(records: Iterator[Record]) -> list[Record]:
    """The first records: fewer of them, where they are very wide."""
    sample = []
    fields = 0
    for record in islice(records, SAMPLE_ROWS):
        sample.append(record)
        fields += min(len(record[1]), _SAMPLE_FIELDS // _FEWEST_SAMPLED)
        if fields >= _SAMPLE_FIELDS:
            break
    return sample


def _find_separator(text: bytes) -> str:
    """The separator that cuts the first lines most evenly. Spaces count only where nothing else cuts them."""
    evenness: dict[str, float] = {}
    for separator in _SEPARATORS:
        if separator == " " and evenness:
            break
        if separator.encode() not in text[:_SNIFFED_BYTES] and separator != " ":
            continue
        rows = [fields for _, fields in _sample(_records(text, separator, strict=False))]
        width = usual_width(rows)
        if width > 1:
            evenness[separator] = sum(len(row) == width for row in rows) / len(rows)
    return max(evenness, key=evenness.__getitem__, default=",")


def _records(text: bytes, separator: str, *, strict: bool = True) -> Iterator[Record]:
    """Each record that is not a blank line, with the number of its first line."""
    lines: Iterator[str] = TextIOWrapper(BytesIO(text), encoding="utf-8", newline="")
    if separator == " ":
        lines = (line.replace("\t", " ").strip() + "\n" for line in lines)
    if separator == "::":
        lines = (line.replace("::", "\x1f") for line in lines)
    reader = csv.reader(lines, delimiter=separator.replace("::", "\x1f"), skipinitialspace=True, strict=strict)
    number = 1
    try:
        for record in reader:
            fields = list(map(str.strip, record))
            if (len(fields) > 1 or any(fields)) and not (number == 1 and fields[0].lower().startswith("sep=")):
                yield number, fields
            number = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise InputError(f"Line {number} is cut off or has a stray quote ({error}). Correct it.") from None


def _split_regular(text: bytes, separator: str, first: int, width: int, values: list[int]) -> Split | None:
    """The quick way, where each line from `first` on is one record of `width` fields; None for any other file."""
    quoted = b'"' in text
    if (quoted and re.search(rb'[,;|\t] +"|" ', text)) or (separator == " " and b"\t" in text):
        return None
    if separator == "::":
        if b'"' in text:
            return None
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
    lines = pl.int_range(first, first + height, dtype=pl.UInt32, eager=True)
    if width > _MANY_COLUMNS:
        stack = _split_wide(text[start:stop], separator, width)
        if stack:
            return stack, lines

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
            return frame.get_columns(), lines
    return None


def _split_wide(body: bytes, separator: str, width: int) -> Stack | None:
    """polars' own reader spends long on each column. None where quotes do more than enclose whole fields."""
    rows = pl.Series(body.decode().split("\n")).str.split(separator)
    cells = rows.explode().str.strip_chars()
    if b'"' in body:
        cells = cells.str.replace(r'^"([^"]*)"$', "${1}").str.strip_chars()
    if (rows.list.len() != width).any() or (b'"' in body and cells.str.contains('"', literal=True).any()):
        return None
    cells = cells.set(cells == "", None)
    return None if separator == " " and cells.has_nulls() else _by_column(cells, width)


def _by_column(cells: pl.Series, width: int) -> Stack:
    return Stack(cells.gather(np.arange(len(cells), dtype=np.uint32).reshape(-1, width).T.ravel()), width)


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
    blocks = (body[start : start + step] for start in range(0, len(body), step))
    return sum(int(np.count_nonzero(block == ord(character))) for block in blocks)


def _split_any(text: bytes, separator: str, first: int, width: int) -> Split:
    records = (record for record in _records(text, separator) if record[0] >= first)
    blocks = []
    lines = []
    while block := list(islice(records, _BLOCK_FIELDS // width + 1)):
        for number, fields in block:
            if not any(fields):
                fields += [""] * width
            if len(fields) < width or any(fields[width:]):
                raise InputError(
                    f"Line {number} has {plural(len(fields), 'field')}, but the table has {width} "
                    "columns. Mend the line; a missing cell keeps its separator, or is written NA. "
                    f"If the line is a part of the header, give {option('header-rows')}."
                )
        blocks.append(pl.Series([field or None for _, fields in block for field in fields[:width]], dtype=pl.String))
        lines.append(pl.Series([number for number, _ in block], dtype=pl.UInt32))
    return _by_column(pl.concat(blocks), width), pl.concat(lines)

"""Getting a source's bytes, within the limits on size."""

import gzip
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from rankfill import limits
from rankfill.errors import InputError, LimitError, RankfillError
from rankfill.io.table import Source


@contextmanager
def decoding(kind: str, error: type[InputError] = InputError) -> Iterator[None]:
    """Libraries raise almost anything on a damaged file, Rust panics included; the user gets one clear error."""
    try:
        yield
    except (RankfillError, KeyboardInterrupt, SystemExit):
        raise
    except BaseException as cause:
        detail = str(cause).partition("\n")[0][:120] or type(cause).__name__
        raise error(f"This is not a readable {kind}; it may be damaged or cut off ({detail}).") from cause


def check_size(size: int) -> None:
    if size > limits.DECOMPRESSED_BYTES:
        raise LimitError(
            f"The contents are past the limit of {limits.DECOMPRESSED_BYTES / 2**30:g} GiB once unpacked. "
            "Keep only the columns you need, in Parquet."
        )


def load(source: Source) -> bytes:
    """The bytes of a file, or of standard input for "-", unpacked if they are gzipped."""
    if source == "-":
        raw = _drain(sys.stdin.buffer)
    else:
        check_size(Path(source).stat().st_size)
        raw = Path(source).read_bytes()
    if not raw.startswith(b"\x1f\x8b"):
        return raw
    with decoding("gzip file"), gzip.GzipFile(fileobj=BytesIO(raw)) as stream:
        return _drain(stream)


def _drain(stream: BinaryIO | gzip.GzipFile) -> bytes:
    collected = BytesIO()
    while block := stream.read(1 << 22):
        collected.write(block)
        check_size(collected.tell())
    return collected.getvalue()


def open_zip(raw: bytes) -> zipfile.ZipFile:
    """`zipfile` never yields more than a member declares, so the declared sizes bound the work."""
    with decoding("zip file"):
        archive = zipfile.ZipFile(BytesIO(raw))
    check_size(sum(member.file_size for member in archive.infolist()))
    return archive

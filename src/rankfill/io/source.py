"""Getting a source's bytes, within the limits on size."""

import gzip
import os
import sys
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from io import BytesIO
from pathlib import Path
from typing import BinaryIO

from rankfill import limits
from rankfill.errors import InputError, LimitError, RankfillError

Source = str | os.PathLike[str]
_BLOCK_BYTES = 1 << 22
_SURE_BYTES = 1 << 28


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


def require_size(size: int, most: float = float("inf")) -> None:
    most = min(most, limits.DECOMPRESSED_BYTES)
    if size > most:
        remedy = "Unpack it first" if most < limits.DECOMPRESSED_BYTES else "Keep only the columns you need, in Parquet"
        raise LimitError(f"The contents are past the limit of {most / 2**30:.3g} GiB once unpacked. {remedy}.")


def load(source: Source) -> bytes:
    """The bytes of a file, or of standard input for "-", unpacked if they are gzipped."""
    if source == "-":
        raw = _drain(sys.stdin.buffer)
    else:
        require_size(Path(source).stat().st_size)
        raw = Path(source).read_bytes()
    if not raw.startswith(b"\x1f\x8b"):
        return raw
    with decoding("gzip file"), gzip.GzipFile(fileobj=BytesIO(raw)) as stream:
        start = stream.read(_SURE_BYTES)
        if len(start) < _SURE_BYTES:
            require_size(len(start))
            return start
        # Count before keeping, so that a refusal takes little memory.
        del start
        most = max(limits.PACKED_BYTES, limits.PACKED_RATIO * len(raw))
        while stream.read(_BLOCK_BYTES):
            require_size(stream.tell(), most)
        stream.seek(0)
        return stream.read()


def _drain(stream: BinaryIO) -> bytes:
    collected = BytesIO()
    while block := stream.read(_BLOCK_BYTES):
        collected.write(block)
        require_size(collected.tell())
    return collected.getvalue()


def mode_of(source: Source | None) -> int:
    """The permissions that what is made from this file or folder may have at most. Its owner may always write."""
    path = Path(source or "-")
    return (path.stat().st_mode & 0o777) | 0o700 if source != "-" and (path.is_file() or path.is_dir()) else 0o777


def open_zip(raw: bytes) -> zipfile.ZipFile:
    """`zipfile` never yields more than a member declares, so the declared sizes bound the work."""
    with decoding("zip file"):
        archive = zipfile.ZipFile(BytesIO(raw))
    most = max(limits.PACKED_BYTES, limits.PACKED_RATIO * len(raw))
    require_size(sum(member.file_size for member in archive.infolist()), most)
    return archive

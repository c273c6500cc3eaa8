"""How a file is written, apart from what its columns mean."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Dialect:
    """The options of `rankfill.read` that hold for a whole file. None, or nothing, leaves one to be inferred.

    `missing` has the marks of a gap in every column. `keep_rows` says that a long table comes back with its own
    records, in place of one for every cell. `positions` number its ids and values from 1, where it has no header.
    """

    header: bool | None = None
    header_rows: tuple[int, ...] = ()
    sheet: str | int | None = None
    decimal: str | None = None
    encoding: str | None = None
    duplicates: str | None = None
    missing: tuple[str, ...] = ()
    keep_rows: bool = False
    positions: tuple[int, ...] = ()

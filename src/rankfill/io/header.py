"""Finding where a table starts: its title rows, and whether a header follows them."""

from collections import Counter
from itertools import pairwise

import numpy as np
import polars as pl

from rankfill.errors import InputError
from rankfill.io.layout import names_rows
from rankfill.io.numbers import Spelling
from rankfill.io.table import Table

SAMPLE_ROWS = 200
Rows = list[list[str]]


def usual_width(rows: Rows) -> int:
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def find_start(rows: Rows, header: bool | None, spelling: Spelling) -> tuple[int, bool]:
    """Among a file's first rows: how many are titles, and whether the next is a header."""
    comments = next((at for at, row in enumerate(rows) if row[0] != "#" and not row[0].startswith("# ")), 0)
    if comments and len(rows[0]) == usual_width(rows[comments:]) and all(rows[0]) and len(rows[0]) > 1:
        comments = 0  # a header whose first name is "#" or "# of visits"
    width = usual_width(rows[comments:])
    full = max(sum(map(bool, row)) for row in rows if len(row) == width)
    titles = comments
    while titles < len(rows) - 1 and _may_be_title(rows[titles], width, full, spelling):
        titles += 1
    # Rows are passed over only above a plain header: otherwise they might be data.
    if titles > comments and header is not False:
        below = _is_header(rows[titles:], spelling)
        if below or (header and below is None):
            return titles, True
    if header is None and (header := _is_header(rows[comments:], spelling)) is None:
        raise InputError(
            f"The first row, which starts {', '.join(rows[comments][:5])[:80]}, may be column names or data. "
            "Say which with --header or --no-header (header=True or False in Python). A file of pairs for --hide or "
            "--skip takes neither: start it with the names of the data's two id columns."
        )
    return comments, header


def _may_be_title(row: list[str], width: int, full: int, spelling: Spelling) -> bool:
    filled = [cell for cell in row if cell]
    if not filled:
        return True
    sparse = len(filled) <= max(1, min(full - 2, full // 2 + 1)) and full > 1
    short = len(row) != width and len(filled) != width - 1 and len(filled) < max(width, 2)
    return (sparse or short or filled[0].endswith(":")) and bool(spelling.classify(pl.Series(filled[:1]))[1][0])


def _is_header(rows: Rows, spelling: Spelling) -> bool | None:
    """Whether the first of `rows` names the columns; None where it could as well be data."""
    body = [row for row in rows[1:] if any(row)]
    width = usual_width(body) or len(rows[0])
    top = [""] * (width - len(rows[0]) == 1) + rows[0]
    grid = np.array([(row + [""] * width)[:width] for row in (top, *body)], dtype=object)
    number, word = (marks.reshape(grid.shape) for marks in spelling.classify(pl.Series(grid.ravel().tolist())))
    # "id_a" is the name of a column, unless "id_b" follows it.
    id_name = bool(word[0, 0]) and names_rows(top[0]) and not any(row[0] and names_rows(row[0]) for row in body[:1])
    if id_name and not number[0].any():
        return True
    if not body:
        return False
    numeric = number[1:].sum(axis=0) >= word[1:].sum(axis=0)
    numeric &= (grid != "").any(axis=0)
    ids = [cell for cell in grid[1:, 0] if cell]
    labelled = len(set(ids)) == len(body)
    corner = word[0, 0] or (not grid[0, 0] and labelled)
    named = np.count_nonzero(word[0, 1:] & numeric[1:])
    if not number[0, 1:].any():
        return bool(named or (word[0, 0] and numeric[0]))
    names = [cell for cell in grid[0, 1:] if cell]
    complete = len(set(names)) == len(names) >= np.count_nonzero(numeric[1:])
    if named:
        return True if complete and (corner or 2 * named >= numeric.sum()) else None
    if not complete:
        return False
    if id_name or (word[0, 0] and numeric[0]):
        return True
    steps = [int(name) for name in (names if corner else [grid[0, 0], *names]) if name.isdecimal() and len(name) < 19]
    if len(steps) < len(names) + (not corner):
        return False
    rising, falling = all(a < b for a, b in pairwise(steps)), all(a > b for a, b in pairwise(steps))
    if all(map(_is_year, steps)) and (rising or falling):
        below = [cell for cell in grid[1:, 1:].ravel() if cell]
        if not any(cell.isdecimal() and len(cell) == 4 and _is_year(int(cell)) for cell in below):
            return True
        return None if len(steps) < 5 else True
    if not grid[0, 0] and labelled and (not numeric[0] or ids == [str(at) for at in range(len(ids))]):
        return True
    suspect = len(steps) >= (2 if corner and labelled else 5) or steps == list(range(max(len(steps), 2)))
    return None if rising and suspect and (len(steps) > 2 or word[0, 0]) else False


def _is_year(number: int) -> bool:
    return 1800 <= number <= 2100


def finish(table: Table, titles: Rows) -> Table:
    """Drop the unnamed, empty columns at the right, and note what was passed over."""
    dropped = 0
    while table.columns and table.columns[-1].null_count() == len(table) and not (table.header and table.header[-1]):
        table.columns.pop()
        table.header = table.header and table.header[:-1]
        dropped += 1
    if not table.columns or not len(table):
        raise InputError("There are no rows of data.")
    if shown := [" ".join(filter(None, row))[:60] for row in titles if any(row)]:
        table.notes.append(f"Passed over above the table: {', '.join(map(repr, shown))}.")
    if dropped:
        table.notes.append(f"Empty, unnamed columns at the right are left out: {dropped}.")
    return table

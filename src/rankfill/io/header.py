"""Finding where a table starts: its title rows, and whether a header follows them."""

from collections import Counter
from itertools import pairwise

import numpy as np
import polars as pl

from rankfill.common.arrays import Array
from rankfill.common.words import plural
from rankfill.errors import InputError
from rankfill.tables.roles import names_rows
from rankfill.tables.spelling import Spelling
from rankfill.tables.table import Table
from rankfill.tables.times import is_year

SAMPLE_ROWS = 200
_SAMPLE_COLUMNS = 300
_MOST_SUBHEADERS = 3
Rows = list[list[str]]


def usual_width(rows: Rows) -> int:
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def find_start(rows: Rows, header: bool | None, spelling: Spelling) -> tuple[int, int]:
    """Among a file's first rows: how many are titles, and how many then make up the header."""
    excess = usual_width(rows) - _SAMPLE_COLUMNS
    if excess > 0:
        rows = [row[: -excess if len(row) > excess else None] for row in rows]
    titles, has_header = _find_header(rows, header, spelling)
    if titles and has_header and not rows[titles][0] and sum(map(bool, rows[titles - 1])) > 2:
        titles -= 1  # questions above their answers' names, as survey tools write them
    return titles, 1 + _subheaders(rows[titles + 1 :], spelling) if has_header else 0


def _subheaders(rows: Rows, spelling: Spelling) -> int:
    """How many rows below the names have words above the columns of numbers, as units or survey questions do."""
    grid, number, word = _classified(rows, usual_width(rows), spelling)
    count = int(np.argmax(number.any(axis=1))) if grid.size else 0
    numeric = number[count:].sum(axis=0) > word[count:].sum(axis=0)
    if not 0 < count <= _MOST_SUBHEADERS or not numeric.any():
        return 0
    for row in range(count):
        above = set(grid[row, numeric & word[row]])
        enough = np.sum(word[row, numeric]) >= max(numeric.sum() / 2, 2 if grid[row, 0] else 1)
        if not enough or above & set(grid[count:].ravel()) or any(text[0] in "<>" for text in above):
            return row
    return count


def _classified(rows: Rows, width: int, spelling: Spelling) -> tuple[Array, Array, Array]:
    """The rows as a grid, and where it has numbers and where words."""
    grid = np.array([(row + [""] * width)[:width] for row in rows], dtype=object).reshape(len(rows), width)
    number, word = spelling.classify(pl.Series(grid.ravel().tolist(), dtype=pl.String))
    return grid, number.reshape(grid.shape), word.reshape(grid.shape)


def _find_header(rows: Rows, header: bool | None, spelling: Spelling) -> tuple[int, bool]:
    comments = next((number for number, row in enumerate(rows) if row[0] != "#" and not row[0].startswith("# ")), 0)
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

    if header is None:
        header = _is_header(rows[comments:], spelling)
    if header is None:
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
    top = rows[0]
    if len(top) == width - 1:  # R leaves out the name of the column of row labels
        top = ["", *top]
    grid, number, word = _classified([top, *body], width, spelling)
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
        # Above words alone, a header is a row whose words never come again, while others do.
        below = [cell for cell in grid[1:].ravel() if cell]
        apart = width > 2 and word[0].all() and not set(top) & set(below) and len(set(below)) < len(below)
        return bool(named or (word[0, 0] and numeric[0]) or apart)

    names = [cell for cell in grid[0, 1:] if cell]
    complete = len(set(names)) == len(names) >= np.count_nonzero(numeric[1:])
    if named:
        return True if complete and (corner or 2 * named >= numeric.sum()) else None
    if not complete:
        return False
    if id_name or (word[0, 0] and numeric[0]):
        return True
    return _are_numbered_names(grid, bool(word[0, 0]), bool(numeric[0]), labelled, bool(corner))


def _are_numbered_names(
    grid: Array, first_is_word: bool, numeric_ids: bool, labelled: bool, corner: bool
) -> bool | None:
    """Whether a first row of distinct numbers names the columns, as years or steps do; None where it may be data.

    `labelled` says that the first column's cells all differ, and `corner` that the first cell stands above such labels.
    """
    names = [cell for cell in grid[0, 1:] if cell]
    if not corner:
        names = [grid[0, 0], *names]
    if not all(name.isdecimal() and len(name) < 19 for name in names):
        return False

    steps = list(map(int, names))
    rising = all(a < b for a, b in pairwise(steps))
    falling = all(a > b for a, b in pairwise(steps))
    if all(map(is_year, steps)) and (rising or falling):
        below = [cell for cell in grid[1:, 1:].ravel() if cell]
        if not any(cell.isdecimal() and len(cell) == 4 and is_year(int(cell)) for cell in below):
            return True
        return None if len(steps) < 5 else True

    ids = [cell for cell in grid[1:, 0] if cell]
    if not grid[0, 0] and labelled and (not numeric_ids or ids == [str(row) for row in range(len(ids))]):
        return True
    suspect = len(steps) >= (2 if corner and labelled else 5) or steps == list(range(max(len(steps), 2)))
    return None if rising and suspect and (len(steps) > 2 or first_is_word) else False


def finish(table: Table, titles: Rows, subheader: Rows) -> Table:
    """Drop the unnamed, empty columns at the right, and note what was passed over.

    Titles often name people, and notes go into model files and reports, so no note quotes them.
    """
    dropped = 0
    while table.columns and table.columns[-1].null_count() == len(table) and not (table.header and table.header[-1]):
        table.columns = table.columns[:-1]
        table.header = table.header and table.header[:-1]
        dropped += 1
    width = len(table.columns)
    if not width or not len(table):
        raise InputError("There are no rows of data.")
    table.subheader = [(row + [""] * width)[:width] for row in subheader]

    title_count = sum(map(any, titles))
    if title_count:
        table.notes.append(f"Passed over above the table: {plural(title_count, 'row')} of titles.")
    if subheader:
        table.notes.append(f"The header has {len(subheader) + 1} rows. The first names the columns.")
    if dropped:
        table.notes.append(f"Empty, unnamed columns at the right are left out: {dropped}.")
    return table

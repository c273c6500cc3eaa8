"""Finding where a table starts: its title rows, and the rows of its header."""

import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
import polars as pl

from rankfill.common.arrays import Array
from rankfill.common.words import plural
from rankfill.data.dialect import Dialect
from rankfill.errors import InputError
from rankfill.tables.gaps import MARK, SIGNS
from rankfill.tables.roles import names_rows
from rankfill.tables.spelling import classify
from rankfill.tables.table import Table, option
from rankfill.tables.times import is_year

SAMPLE_ROWS = 200
_SAMPLE_COLUMNS = 300
_MOST_FURTHER_ROWS = 4  # of a header, below its names
Rows = list[list[str]]
Codes = Sequence[str]


def usual_width(rows: Rows) -> int:
    counts = Counter(map(len, rows))
    return max(counts, key=lambda width: (counts[width], width), default=0)


def find_start(rows: Rows, numbers: Sequence[int], dialect: Dialect) -> tuple[int, int]:
    """Among a file's first rows, which have these numbers in it: where the header starts, and where the data do."""
    codes = [code.lower() for code in dialect.missing]
    excess = usual_width(rows) - _SAMPLE_COLUMNS
    if excess > 0:
        rows = [row[: -excess if len(row) > excess else None] for row in rows]

    if dialect.header_rows:
        first, last = (_place_of(number, rows, numbers) for number in (dialect.header_rows[0], dialect.header_rows[-1]))
        return first, last + 1 + _further_rows(rows[last:], codes)[0]
    titles, has_header = _find_header(rows, dialect.header, codes)
    if not has_header:
        return titles, titles
    # A row that leaves names blank, or repeats them, is only the lower part of a header.
    while titles and not _are_complete(rows[titles]) and sum(map(bool, rows[titles - 1])) > 2:
        titles -= 1
    plain, doubtful = _further_rows(rows[titles:], codes)
    if doubtful > plain:
        first, row, last = numbers[titles], titles + 1 + plain, numbers[titles + doubtful]
        raise InputError(
            f"Row {numbers[row]}, which starts {', '.join(rows[row][:5])[:80]}, may be data or a part of the header. "
            f"If the header takes rows {first} to {last}, give --header-rows {first}-{last} "
            f"(header_rows={list(range(first, last + 1))} in Python). If it ends sooner, give its own rows."
        )
    return titles, titles + 1 + plain


def _are_complete(names: list[str]) -> bool:
    used = [name for name in names if name]
    return len(set(used)) == len(used) and all(names[1 : len(used)])


def _place_of(number: int, rows: Rows, numbers: Sequence[int]) -> int:
    if number not in numbers or not any(rows[numbers.index(number)]):
        raise InputError(
            f"{option('header-rows')} has {number}, but no row with any text starts there, among the first "
            f"{len(rows)}. Count from 1 at the top of the file, blank rows included."
        )
    return numbers.index(number)


def _further_rows(rows: Rows, codes: Codes) -> tuple[int, int]:
    """Below the names in the first row: how many rows surely belong to the header, and how many may.

    Such a row, as of units or of a survey's questions, has text above the numbers that never comes again. It is sure
    if it has no number at all.
    """
    grid, number, word = _classified(rows[1:], usual_width(rows), codes)
    numeric = number.sum(axis=0) > word[_MOST_FURTHER_ROWS:].sum(axis=0)
    numeric &= number[-1] | (number.sum(axis=0) >= word.sum(axis=0)) if len(grid) else False

    # A record's own id or level is like those of the others, but for its digits. An answer may also name a column.
    stems = np.array([re.sub("[0-9]+", "", cell) for cell in grid.ravel()], object).reshape(grid.shape)
    compared = numeric | _are_complete(rows[0])

    def has_own_text(row: int) -> bool:
        is_dashes = not word[row].any() and np.isin(grid[row], SIGNS).any()
        texts = np.isin(grid[row], SIGNS) if is_dashes else word[row]
        records = stems[row + 1 :][number[row + 1 :].any(axis=1)]
        comes_again = np.any(records == stems[row], axis=0) & texts & compared & (stems[row] != "")
        above_numbers = texts & numeric
        if number[row].any():
            return bool(above_numbers.sum() >= max(numeric.sum() / 2, 2) and not comes_again.any())
        return bool(above_numbers[1:].any() and not comes_again.any())

    last = min(_MOST_FURTHER_ROWS, len(grid) - 1)
    plain = next((row for row in range(last) if number[row].any() or not has_own_text(row)), max(last, 0))
    doubtful = next((row for row in range(plain, last) if not has_own_text(row)), max(last, 0))
    if plain and not rows[0][0] and grid[:plain, 0].any():
        # The names are stacked, and the data begin where the first column goes on.
        doubtful = next((row for row in range(doubtful, len(grid)) if grid[row, 0]), doubtful)
    return plain, doubtful


def _classified(rows: Rows, width: int, codes: Codes) -> tuple[Array, Array, Array]:
    """The rows as a grid, and where it has numbers and where words. A mark of a gap is neither."""
    grid = np.array([(row + [""] * width)[:width] for row in rows], dtype=object).reshape(len(rows), width)
    cells = pl.Series(grid.ravel().tolist(), dtype=pl.String)
    number, word = classify(cells)
    word &= ~(cells.str.contains(MARK) | cells.str.to_lowercase().is_in(["", *codes])).to_numpy()
    return grid, number.reshape(grid.shape), word.reshape(grid.shape)


def _find_header(rows: Rows, header: bool | None, codes: Codes) -> tuple[int, bool]:
    comments = next((number for number, row in enumerate(rows) if row[0] != "#" and not row[0].startswith("# ")), 0)
    if comments and len(rows[0]) == usual_width(rows[comments:]) and all(rows[0]) and len(rows[0]) > 1:
        comments = 0  # a header whose first name is "#" or "# of visits"
    width = usual_width(rows[comments:])
    full = max(sum(map(bool, row)) for row in rows if len(row) == width)
    titles = comments
    while titles < len(rows) - 1 and _may_be_title(rows[titles], width, full, codes):
        titles += 1
    # Rows are passed over only above a plain header: otherwise they might be data.
    if titles > comments and header is not False:
        below = _is_header(rows[titles:], codes)
        if below or (header and below is None):
            return titles, True

    if header is None:
        header = _is_header(rows[comments:], codes)
    if header is None:
        raise InputError(
            f"The first row, which starts {', '.join(rows[comments][:5])[:80]}, may be column names or data. "
            "Say which with --header or --no-header (header=True or False in Python). A file of pairs for --hide or "
            "--skip takes neither: start it with the names of the data's two id columns."
        )
    return comments, header


def _may_be_title(row: list[str], width: int, full: int, codes: Codes) -> bool:
    filled = [cell for cell in row if cell]
    if not filled:
        return True
    sparse = len(filled) <= max(1, min(full - 2, full // 2 + 1)) and full > 1
    short = len(row) != width and len(filled) not in (width - 1, width)
    return (sparse or short or filled[0].endswith(":")) and bool(_classified([filled[:1]], 1, codes)[2].any())


def _is_header(rows: Rows, codes: Codes) -> bool | None:
    """Whether the first of `rows` names the columns; None where it could as well be data."""
    body = [row for row in rows[1:] if any(row)]
    width = usual_width(body) or len(rows[0])
    top = rows[0]
    if len(top) == width - 1:  # R leaves out the name of the column of row labels
        top = ["", *top]
    grid, number, word = _classified([top, *body], width, codes)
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
    named = np.any(word[0, 1:] & numeric[1:])
    if not number[0, 1:].any():
        # Above words alone, a header is a row whose words never come again, while others do.
        below = [cell for cell in grid[1:].ravel() if cell]
        apart = (
            width > 2
            and all(top)
            and len(set(top)) == width
            and not set(top) & set(below)
            and len(set(below)) < len(below)
        )
        return bool(named or (word[0, 0] and numeric[0]) or apart)

    names = [cell for cell in grid[0, 1:] if cell]
    complete = len(set(names)) == len(names) >= np.count_nonzero(numeric[1:])
    if named:
        return True if complete and corner else None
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
    steps = [float(name) for name in names if name.isdecimal()]
    # Only years may have the names of keys after them.
    if len(steps) < len(names) and not (len(steps) > 2 and all(map(is_year, steps))):
        return False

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


def names_in(heading: Rows) -> list[str]:
    """The first row that names every column or, failing that, the rows joined until they do.

    A name spans the blank cells at its right, as a merged cell or a survey's question does.
    """
    names = heading[0]
    for row in heading[1:]:
        used = [name for name, below in zip(names[1:], row[1:], strict=True) if name or below]
        if all(used) and len({names[0], *used}) > len(used):
            break
        if all(row) and len(set(row)) == len(row):
            return row
        spanning = pl.Series(names).replace("", None).forward_fill().fill_null("").to_list()
        repeats = Counter(spanning)
        names = [
            f"{upper} {below}".strip() if below and (repeats[upper] > 1 or not upper) else name
            for name, upper, below in zip(names, spanning, row, strict=True)
        ]
    return names


def _drop_footnotes(table: Table) -> None:
    """Last rows that hold only a remark such as "Source: ONS", and the blank rows before them, are no records."""
    tail = table.part(slice(-SAMPLE_ROWS, None))
    if len(tail.columns) < 2 or tail.columns[0].dtype != pl.String:
        return
    is_remark = tail.columns[0].str.contains(": ", literal=True).fill_null(True).to_numpy()
    if not is_remark[-1]:
        return
    is_footer = is_remark & replace(tail, columns=tail.columns[1:]).blank_rows()
    count = int(np.logical_and.accumulate(is_footer[::-1]).sum())
    remarks = tail.columns[0].tail(count).count()
    # Labels may have colons too.
    if remarks and count < len(tail) and not tail.columns[0].head(-count).str.contains(": ", literal=True).any():
        table.keep(slice(len(table) - count))
        table.notes.append(f"Passed over below the table: {plural(remarks, 'row')} of notes.")


def finish(table: Table, titles: Rows, heading: Rows) -> Table:
    """Name the columns, drop the unnamed and empty ones at the right, and note what was passed over.

    Titles often name people, and notes go into model files and reports, so no note quotes them.
    """
    width = len(table.columns)
    heading = [(row + [""] * width)[:width] for row in heading]
    while width and table.columns[width - 1].null_count() == len(table) and not any(row[width - 1] for row in heading):
        width -= 1
    if not width or not len(table):
        raise InputError("There are no rows of data.")
    dropped = len(table.columns) - width
    table.columns = table.columns[:width]
    table.heading = [row[:width] for row in heading]
    table.header = names_in(table.heading) if heading else None

    _drop_footnotes(table)

    title_count = sum(map(any, titles))
    if title_count:
        table.notes.append(f"Passed over above the table: {plural(title_count, 'row')} of titles.")
    if len(heading) > 1:
        table.notes.append(f"The header has {len(heading)} rows.")
    if dropped:
        table.notes.append(f"Empty, unnamed columns at the right are left out: {dropped}.")
    return table

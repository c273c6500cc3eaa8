"""Excel workbooks, in and out."""

import datetime
import re
import tempfile
import zipfile
from collections.abc import Iterable, Mapping
from decimal import Decimal
from io import BytesIO
from pathlib import Path
from typing import Any
from xml.sax.saxutils import unescape

import numpy as np
import polars as pl

from rankfill import limits
from rankfill.common.arrays import Integers
from rankfill.data.dialect import Dialect
from rankfill.errors import InputError, LimitError
from rankfill.io.header import SAMPLE_ROWS, find_start, finish
from rankfill.io.source import decoding
from rankfill.tables.table import Table, option

# The reader allocates a sheet's whole rectangle. Past this size, it must be no emptier than this.
_SMALL_SHEET = 2_000_000
_MOST_EMPTY = 100
_NEWER_ERRORS = rb"<v>#(?!(?:N/A|DIV/0!|NAME\?|NULL!|NUM!|REF!|VALUE!)<)[A-Z_]+[!?]?</v>"
_FORMULAS = rb"""<c r=["']([A-Z]+[0-9]+)["']([^>]*)><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v>([^<]*)</v>)?</c>"""
_MERGED = rb"""mergeCell ref=["']([A-Z]+)([0-9]+):([A-Z]+)([0-9]+)["']"""
_DATE_FORMATS = {
    datetime.datetime: "yyyy-mm-dd hh:mm:ss",
    datetime.date: "yyyy-mm-dd",
    datetime.time: "hh:mm:ss",
    datetime.timedelta: "[h]:mm:ss",
}
_DAYS_ZERO = [datetime.date(1899, 12, 30), datetime.date(1899, 12, 31), datetime.date(1904, 1, 1)]
_FILLED_STYLE = {"italic": True, "bg_color": "#FFF2CC"}


def read_workbook(archive: zipfile.ZipFile, raw: bytes, dialect: Dialect) -> Table:
    import fastexcel

    with decoding("xlsx file"):
        book = fastexcel.read_excel(_readable(archive, raw))
        name = _chosen(book, dialect.sheet)
        xml = _sheet_xml(archive, name)
        _refuse_unsaved(archive, xml, name)
        texts = _as_text(book, name, 0, SAMPLE_ROWS)
        if not any(column.count() for column in texts):
            raise InputError(f"There are no rows of data in the sheet {name!r}.")
        rows = [[cell or "" for cell in row] for row in pl.DataFrame(texts).rows()]
        titles, start = find_start(rows, range(1, len(rows) + 1), dialect)
        if start >= len(rows):
            raise InputError("There are no rows of data, only a header.")
        sheet = book.load_sheet(name, header_row=None, skip_rows=start, schema_sample_rows=None)
        typed, left = sheet.to_polars(), sheet.available_columns()[0].absolute_index
        mixed = set()
        if pl.String in typed.dtypes:
            texts = _as_text(book, name, start)
            # Only numbers and booleans have a truth value.
            truths = book.load_sheet(name, header_row=None, skip_rows=start, dtypes="boolean").to_polars()
            mixed = {
                place for place, column in enumerate(truths) if column.count() and typed.dtypes[place] == pl.String
            }

    columns = [texts[place] if column.dtype == pl.String else _narrowed(column) for place, column in enumerate(typed)]
    notes = [f"Sheet {name!r}, {'with' if start > titles else 'without'} a header."]
    row_numbers = pl.int_range(start + 1, start + 1 + len(typed), eager=True)
    table = Table(
        _unmerged(columns, xml, start, left), row_numbers, None, "row", None, notes, dialect.decimal, mixed=mixed
    )
    return finish(table, rows[:titles], rows[titles:start])


def _column_number(letters: bytes) -> int:
    """From 1."""
    return sum((letter - 64) * 26**power for power, letter in enumerate(letters[::-1]))


def _unmerged(columns: list[pl.Series], xml: bytes, top: int, left: int) -> list[pl.Series]:
    """With a merged cell's value in every cell that it covers. The columns start at `top` and `left`, from 0."""
    height = len(columns[0])
    sources: dict[tuple[int, int], Integers] = {}  # by column and source column: each cell's source row, or −1
    for first_letters, first_row, last_letters, last_row in re.findall(_MERGED, xml):
        row, place = int(first_row) - 1 - top, _column_number(first_letters) - 1 - left
        if 0 <= row < height and 0 <= place < len(columns):
            for covered in range(place, min(_column_number(last_letters) - left, len(columns))):
                sources.setdefault((covered, place), np.full(height, -1))[row : int(last_row) - top] = row

    spread = list(columns)
    for (covered, place), rows in sources.items():
        values = columns[place].gather(np.maximum(rows, 0))
        pair = pl.concat(
            [values.to_frame("cells"), spread[covered].to_frame("cells")], how="vertical_relaxed"
        ).to_series()
        spread[covered] = pair[:height].zip_with(pl.Series(rows >= 0), pair[height:])
    return spread


def _chosen(book: Any, sheet: str | int | None) -> str:
    """The sheet asked for, or else the one visible sheet with a table. Notes on a sheet of their own are none."""
    names: list[str] = book.sheet_names
    if sheet is not None:
        chosen = [name for name in names if name == sheet]
        chosen = chosen or [name for number, name in enumerate(names, 1) if str(number) == str(sheet)]
    else:
        starts = {name: book.load_sheet(name, header_row=None, n_rows=SAMPLE_ROWS, dtypes="float") for name in names}
        chosen = [name for name, start in starts.items() if start.width and start.visible == "visible"] or names[:1]
        numbers = {name: sum(starts[name].to_polars().count().row(0)) if starts[name].width else 0 for name in chosen}
        chosen = [name for name in chosen if starts[name].width > 1 and numbers[name] > 1] or chosen
    if len(chosen) != 1:
        raise InputError(f"Choose one of the sheets {', '.join(map(repr, names))} with {option('sheet')}.")
    return chosen[0]


def _as_text(book: Any, name: str, start: int, count: int | None = None) -> list[pl.Series]:
    """The reader's text tells 007 from 7 but rounds numbers to nine places, so those come from its floats."""
    texts, numbers = (
        book.load_sheet(name, header_row=None, skip_rows=start, n_rows=count, dtypes=kind).to_polars()
        for kind in ("string", "float")
    )
    columns = []
    for text, number in zip(texts, numbers, strict=True):
        text = text.str.strip_chars().str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1").replace("", None)
        rounded = (text.cast(pl.Float64, strict=False) != number) & number.is_not_nan()
        columns.append(number.cast(pl.String).zip_with(rounded.fill_null(False), text).alias(text.name))
    return columns


def _narrowed(column: pl.Series) -> pl.Series:
    """A sheet has one type for all numbers, and one for dates and times."""
    if column.dtype == pl.Float64 and ((column % 1 == 0) & (column.abs() < 2.0**53)).all():
        return column.cast(pl.Int64)
    if column.dtype == pl.Datetime and (column.dt.time() == datetime.time()).all():
        return column.cast(pl.Date)
    is_clock = column.dtype == pl.Datetime and column.dt.date().is_in(_DAYS_ZERO).all()
    return column.dt.time() if is_clock else column


def _readable(archive: zipfile.ZipFile, raw: bytes) -> bytes:
    """The workbook, held against the limits, with errors that the reader does not know, such as #SPILL!, as #N/A."""
    mended = {}
    for name in archive.namelist():
        if name.startswith("xl/worksheets/"):
            sheet = archive.read(name)
            _require_extent(sheet)
            if b"<v>#" in sheet:
                mended[name] = re.sub(_NEWER_ERRORS, b"<v>#N/A</v>", sheet)
    if not mended:
        return raw

    packed = BytesIO()
    with zipfile.ZipFile(packed, "w") as copy:
        for name in archive.namelist():
            copy.writestr(name, mended.get(name) or archive.read(name))
    return packed.getvalue()


def _require_extent(sheet: bytes) -> None:
    cells = re.findall(rb"""\br=["']([A-Z]+)([0-9]+)["'][^>/]*>""", sheet)
    height = max((int(row) for row in {row for _, row in cells}), default=0)
    letters = max({column for column, _ in cells}, key=lambda column: column.rjust(8), default=b"")
    width = _column_number(letters)
    if height * width > min(max(_SMALL_SHEET, _MOST_EMPTY * len(cells)), limits.DENSE_OUTPUT_CELLS):
        raise LimitError(
            f"A sheet spans {height:,} rows and {width:,} columns for its {len(cells):,} cells, which is past the "
            "limit. Clear any stray cells far from the table, or save it as CSV."
        )


def _sheet_xml(archive: zipfile.ZipFile, name: str) -> bytes:
    def tags(member: str, tag: str) -> list[dict[str, str]]:
        attribute_texts = re.findall(rf"<(?:\w+:)?{tag}\s([^>]*)>", archive.read(member).decode())
        return [dict(re.findall(r'(\w+)="([^"]*)"', text)) for text in attribute_texts]

    keys = [tag["id"] for tag in tags("xl/workbook.xml", "sheet") if unescape(tag["name"], {"&quot;": '"'}) == name]
    targets = [link["Target"] for link in tags("xl/_rels/workbook.xml.rels", "Relationship") if link["Id"] in keys]
    return archive.read("xl/" + targets[0].removeprefix("/xl/")) if targets else b""


def _refuse_unsaved(archive: zipfile.ZipFile, xml: bytes, name: str) -> None:
    """A program that writes formulas saves no value for them, or 0 for all, and asks for them to be calculated."""
    formulas = re.findall(_FORMULAS, xml)
    unsaved = [cell for cell, attributes, value in formulas if not value and b'"str"' not in attributes]
    if b'fullCalcOnLoad="1"' in archive.read("xl/workbook.xml") and all(value == b"0" for _, _, value in formulas):
        unsaved = [cell for cell, _, _ in formulas]
    if unsaved:
        raise InputError(
            f"The cell {unsaved[0].decode()} of the sheet {name!r} has a formula that was never calculated. "
            "Open the workbook in a spreadsheet, and save it again."
        )


def require_fits_sheet(height: int, width: int) -> None:
    if height > limits.SPREADSHEET_ROWS or width > limits.SPREADSHEET_COLUMNS:
        raise LimitError(
            f"A sheet holds {limits.SPREADSHEET_ROWS:,} rows and {limits.SPREADSHEET_COLUMNS:,} columns, but the "
            f"output needs {height:,} and {width:,}. Write .csv or .parquet, or ask for less with `predict` or `top`."
        )


class _Exact(float):
    """xlsxwriter formats numbers to 16 digits, and a float needs up to 17 to come back unchanged."""

    def __format__(self, specification: str) -> str:
        return repr(float(self)).removesuffix(".0")


def write_workbook(batches: Iterable[pl.DataFrame], path: Path, header: bool, marks: Mapping[str, str]) -> None:
    """`marks` maps a column to a column of booleans, not written, that says which of its cells to set off as filled."""
    import xlsxwriter

    with tempfile.TemporaryDirectory() as scratch:
        book = xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True})
        sheet = book.add_worksheet()
        filled_style = book.add_format(_FILLED_STYLE)
        date_styles = {kind: book.add_format({"num_format": text}) for kind, text in _DATE_FORMATS.items()}

        sheet_row = 0
        for batch in batches:
            shown = batch.drop(marks.values(), strict=False)
            marked = {
                place: batch[marks[name]].to_list()
                for place, name in enumerate(shown.columns)
                if marks.get(name) in batch.columns
            }
            header_rows: list[Any] = [shown.columns] if header and not sheet_row else []
            rows = header_rows + shown.rows()
            require_fits_sheet(sheet_row + len(rows), shown.width)
            for batch_row, cells in enumerate(rows, -len(header_rows)):
                for place, cell in enumerate(cells):
                    is_filled = batch_row >= 0 and place in marked and marked[place][batch_row]
                    style = filled_style if is_filled else date_styles.get(type(cell))
                    _write_cell(sheet, sheet_row, place, cell, style)
                sheet_row += 1

        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None


def _write_cell(sheet: Any, row: int, place: int, cell: Any, style: Any) -> None:
    if isinstance(cell, Decimal) and Decimal(repr(float(cell))) == cell:
        cell = float(cell)
    if isinstance(cell, bool):
        sheet.write_boolean(row, place, cell, style)
    elif (isinstance(cell, float) and abs(cell) < float("inf")) or (isinstance(cell, int) and abs(cell) < 10**15):
        sheet.write_number(row, place, _Exact(cell), style)
    elif type(cell) in _DATE_FORMATS and not getattr(cell, "tzinfo", None) and getattr(cell, "year", 1901) > 1900:
        sheet.write_datetime(row, place, cell, style)
    # Only `write_string` never makes a formula or a link; long integers go this way to keep their digits.
    elif cell is not None and cell == cell and sheet.write_string(row, place, str(cell), style):
        raise LimitError(f"The text in row {row + 1} is too long for a spreadsheet cell. Write .csv or .parquet.")

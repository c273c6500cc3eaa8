"""Excel workbooks, in and out."""

import re
import tempfile
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import polars as pl

from rankfill import limits
from rankfill.errors import InputError, LimitError
from rankfill.io.header import SAMPLE_ROWS, find_start, finish
from rankfill.io.numbers import Spelling
from rankfill.io.source import decoding
from rankfill.io.table import Table, option


def read_workbook(
    archive: zipfile.ZipFile, raw: bytes, sheet: str | int | None, header: bool | None, spelling: Spelling
) -> Table:
    import fastexcel

    with decoding("xlsx file"):
        _check_extent(archive)
        book = fastexcel.read_excel(raw)
        names = book.sheet_names
        if sheet is None:
            chosen = [name for name in names if book.load_sheet(name, header_row=None, n_rows=1).width] or names[:1]
        else:
            chosen = [name for name in names if name == sheet]
            chosen = chosen or [name for number, name in enumerate(names, 1) if str(number) == str(sheet)]
        if len(chosen) != 1:
            raise InputError(f"Choose one of the sheets {', '.join(map(repr, names))} with {option('sheet')}.")
        texts = book.load_sheet(chosen[0], header_row=None, skip_rows=0, dtypes="string").to_polars()
        numbers = book.load_sheet(chosen[0], header_row=None, skip_rows=0, dtypes="float").to_polars()
    columns = [_exact_text(text, number) for text, number in zip(texts, numbers, strict=True)]
    if not any(column.count() for column in columns):
        raise InputError(f"There are no rows of data in the sheet {chosen[0]!r}.")
    rows = [[cell or "" for cell in row] for row in pl.DataFrame(columns).head(SAMPLE_ROWS).rows()]
    titles, has_header = find_start(rows, header, spelling)
    notes = [f"Sheet {chosen[0]!r}, {'with' if has_header else 'without'} a header."]
    lines = pl.int_range(1, len(texts) + 1, eager=True)
    table = Table(columns, lines, rows[titles] if has_header else None, "row", notes=notes)
    table.keep(slice(titles + has_header, None))
    return finish(table, rows[:titles])


def _exact_text(text: pl.Series, number: pl.Series) -> pl.Series:
    """The reader's text tells 007 from 7 but rounds numbers to nine places, so those come from its floats."""
    text = text.str.strip_chars().str.replace(r"^(\d{4}-\d\d-\d\d) 00:00:00$", "$1").replace("", None)
    rounded = (text.cast(pl.Float64, strict=False) != number) & number.is_not_nan()
    return number.cast(pl.String).zip_with(rounded.fill_null(False), text).alias(text.name)


def _check_extent(archive: zipfile.ZipFile) -> None:
    """The reader allocates a sheet's whole rectangle, which one stray cell far away makes enormous."""
    for name in archive.namelist():
        if name.startswith("xl/worksheets/"):
            height, letters = 0, b""
            for cell in re.finditer(rb"""\br=["']([A-Z]+)([0-9]+)["'][^>/]*>""", archive.read(name)):
                height = max(height, int(cell[2]))
                letters = max(letters, cell[1].rjust(8))
            width = sum((letter - 64) * 26**power for power, letter in enumerate(letters.strip()[::-1]))
            if height * width > limits.DENSE_OUTPUT_CELLS:
                raise LimitError(
                    f"A sheet spans {height:,} rows and {width:,} columns, past the limit of "
                    f"{limits.DENSE_OUTPUT_CELLS:,} cells. Clear any stray cells, or save the table as CSV."
                )


def check_fits_sheet(height: int, width: int) -> None:
    if height > limits.SPREADSHEET_ROWS or width > limits.SPREADSHEET_COLUMNS:
        raise LimitError(
            f"A sheet holds {limits.SPREADSHEET_ROWS:,} rows and {limits.SPREADSHEET_COLUMNS:,} columns, but the "
            f"output needs {height:,} and {width:,}. Write .csv or .parquet, or ask for less with `predict` or `top`."
        )


class _Exact(float):
    """xlsxwriter formats numbers to 16 digits, and a float needs up to 17 to come back unchanged."""

    def __format__(self, specification: str) -> str:
        return repr(float(self)).removesuffix(".0")


def write_workbook(batches: Iterable[pl.DataFrame], path: Path, header: bool) -> None:
    import xlsxwriter

    with tempfile.TemporaryDirectory() as scratch:
        book = xlsxwriter.Workbook(path, {"constant_memory": True, "tmpdir": scratch, "use_zip64": True})
        sheet, line = book.add_worksheet(), 0
        for batch in batches:
            rows: list[Any] = [batch.columns] * (header and not line) + batch.rows()
            check_fits_sheet(line + len(rows), batch.width)
            for row in rows:
                for place, cell in enumerate(row):
                    _write_cell(sheet, line, place, cell)
                line += 1
        try:
            book.close()
        except xlsxwriter.exceptions.FileCreateError as error:
            raise error.args[0] from None


def _write_cell(sheet: Any, line: int, place: int, cell: Any) -> None:
    if isinstance(cell, bool):
        sheet.write_boolean(line, place, cell)
    elif (isinstance(cell, float) and abs(cell) < float("inf")) or (isinstance(cell, int) and abs(cell) < 10**15):
        sheet.write_number(line, place, _Exact(cell))
    # Only `write_string` never makes a formula or a link; long integers go this way to keep their digits.
    elif cell is not None and cell == cell and sheet.write_string(line, place, str(cell)):
        raise LimitError(f"The text in row {line + 1} is too long for a spreadsheet cell. Write .csv or .parquet.")

"""The files of SPSS, Stata and SAS, through pyreadstat."""

import re
from io import BytesIO

import polars as pl

from rankfill.errors import InputError
from rankfill.io.source import decoding, require_size
from rankfill.tables.table import Table

_FORMATS = {
    rb"\$FL[23]": ("SPSS", "read_sav"),
    rb"<stata_dta>|[\x66-\x73][\x00-\x02]\x01\x00": ("Stata", "read_dta"),
    rb"\x00{12}\xc2\xea\x81\x60": ("SAS", "read_sas7bdat"),
    rb"HEADER RECORD\*{7}LIB": ("SAS transport", "read_xport"),
}


def read_statistical(raw: bytes, encoding: str | None) -> Table | None:
    """None for a file of another format. Declared missing codes are missing; fully labelled values are categories."""
    name, reader = next((entry for start, entry in _FORMATS.items() if re.match(start, raw)), (None, ""))
    if name is None:
        return None
    try:
        import pyreadstat
    except ImportError:
        raise InputError(f"Reading {name} files needs pyreadstat. Install it with: pip install pyreadstat") from None
    with decoding(f"{name} file"):
        read = getattr(pyreadstat, reader)
        _, facts = read(BytesIO(raw), encoding=encoding, metadataonly=True, output_format="dict")
        require_size(8 * (facts.number_rows or 0) * facts.number_columns)
        frame, facts = read(BytesIO(raw), encoding=encoding, output_format="polars")
    if frame.is_empty():
        raise InputError("There are no rows of data.")

    columns = []
    levels = {}
    for place, column in enumerate(frame.fill_nan(None)):
        labels = facts.variable_value_labels.get(column.name, {})
        used = sorted(column.drop_nulls().unique())
        # A scale with words at its ends alone stays a number.
        if used and all(value in labels for value in used):
            levels[place] = [labels[value] for value in used]
            column = column.replace_strict(used, levels[place], default=None)
        columns.append(column.str.strip_chars().replace("", None) if column.dtype == pl.String else column)
    return Table.numbered(columns, frame.columns, levels=levels, notes=[f"A {name} table."])

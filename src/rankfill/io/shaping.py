"""From a grid of cells to observations, in the long or the wide layout."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import narwhals as nw
import numpy as np
import polars as pl

from rankfill.data import Labels, Observations
from rankfill.data.cells import arrange, factorize
from rankfill.data.forms import LongForm, WideForm, unused_name
from rankfill.data.frames import carried_note
from rankfill.data.roles import ID_NAME, ROLES, plays
from rankfill.errors import InputError
from rankfill.io.layout import Keys, assign_roles, names_rows
from rankfill.io.numbers import Spelling, parse_numbers
from rankfill.io.table import ColumnKey, Table, find_column, option


def id_column(table: Table, place: int) -> pl.Series:
    ids = table.columns[place]
    if ids.dtype.is_nested() or ids.dtype == pl.Binary:
        raise InputError(f"Column {table.title(place)} holds {ids.dtype}, which cannot be ids.")
    if ids.has_nulls():
        raise InputError(f"{table.where(ids.is_null().arg_true()[0], place)} has no id. Give it one, or remove it.")
    return ids


def _refuse_totals(table: Table, place: int) -> None:
    """A last id such as Total, which no other line has."""
    ids = table.columns[place]
    named = len(ids) and str(ids[-1]).lower().rstrip(":") in ("total", "totals", "grand total", "sum")
    if named and (ids == ids[-1]).sum() == 1:
        raise InputError(f"{table.where(-1, place)} starts a row of totals, which is not data. Remove or rename it.")


def from_long(table: Table, keys: Keys, spelling: Spelling, duplicates: str | None) -> Observations:
    table.drop_blank_rows()
    places = assign_roles(table.header, len(table.columns), keys)
    _refuse_totals(table, places[0])
    names: list[str] = []
    for role, place in zip(ROLES, places, strict=True):
        names.append(unused_name((table.header and table.header[place]) or role, names))
    ids = [nw.from_native(id_column(table, places[side]).alias(names[side]), series_only=True) for side in (0, 1)]
    with ThreadPoolExecutor(2) as pool:
        sides = pool.map(factorize, ids)
        values = parse_numbers(table, places[2:], spelling)[:, 0]
        (rows, row_labels), (columns, column_labels) = sides
    del ids
    notes = ["Long layout: rows from column {}, columns from {}, values from {}.".format(*map(table.title, places))]
    if unused := [table.title(place) for place in range(len(table.columns)) if place not in places]:
        notes.append(f"Columns not used: {', '.join(unused)}.")
    if empty := np.count_nonzero(np.isnan(values)):
        notes.append(f"The value is missing in {empty:,} of the records.")
    table.columns.clear()  # the text is the largest thing in memory, and sorting needs room
    rows, columns, values, repeats = arrange(
        rows, columns, values, row_labels, column_labels, duplicates, parallel=True
    )
    form = LongForm("polars", (names[0], names[1], names[2]))
    return Observations(rows, columns, values, row_labels, column_labels, (*table.notes, *notes, *repeats), form)


def from_wide(table: Table, row: ColumnKey | None, spelling: Spelling) -> Observations:
    width = len(table.columns)
    label = _label_place(table, spelling) if row is None else find_column(row, table.header, width, "row")
    if label is None:
        row_labels = Labels.range(len(table))
    else:
        table.drop_blank_rows()
        row_labels = labels_in(table, label)
    _refuse_totals(table, label or 0)
    numeric = [place for place in range(width) if place != label and holds_values(table, place, spelling)]
    if not numeric:
        raise InputError("There is no column of numbers to complete.")
    text = sorted(set(range(width)) - set(numeric))
    names = column_names(table)
    dense = parse_numbers(table, numeric, spelling)
    column_labels = Labels.of([names[place] for place in numeric]) if table.header else Labels.range(len(numeric))
    if not table.header:
        numbers = iter(range(width))
        names = [f"text {place + 1}" if place in text else str(next(numbers)) for place in range(width)]
    carried = pl.DataFrame({names[place]: table.columns[place] for place in text})
    how = "rows go by position" if label is None else f"column {table.title(label)} labels the rows"
    notes = [*table.notes, f"Wide layout: {how}.", *carried_note([names[place] for place in text if place != label])]
    form = WideForm(carried, tuple(text), tuple(names), has_header=bool(table.header))
    return Observations.from_dense(dense, row_labels, column_labels, form, notes)


def column_names(table: Table) -> list[str]:
    if not table.header:
        return [str(place) for place in range(len(table.columns))]
    names = [name or ("" if place == 0 else f"column {place + 1}") for place, name in enumerate(table.header)]
    Labels.of(names, "the header")
    return names


def labels_in(table: Table, place: int) -> Labels:
    name = (table.header and table.header[place]) or None
    ids = id_column(table, place)
    if (repeated := ~ids.is_first_distinct()).any():
        at = repeated.arg_true()[0]
        raise InputError(
            f"{table.where(at, place)} repeats the label {ids[at]!r}. Make the labels distinct; "
            f"or, if the table has a line for each cell, use {option('layout', 'long')}."
        )
    codes, ordered = factorize(nw.from_native(ids, series_only=True))
    return Labels.of(ordered.take(codes), name)


def holds_values(table: Table, place: int, spelling: Spelling) -> bool:
    """Mostly numbers, and not a code such as 007 that would be spoiled as one."""
    cells = table.columns[place]
    number, word = spelling.classify(cells)
    if word.sum() > number.sum():
        return False
    if cells.has_nulls():
        return True
    name = table.header[place] if table.header else ""
    ids = (name and ID_NAME.fullmatch(name)) or (place == 0 and (table.indexed or plays(name, "row")))
    if ids and (number | word).all():
        return False
    return not (cells.dtype == pl.String and cells.str.contains("^0[0-9]+$").any())


def _label_place(table: Table, spelling: Spelling) -> int | None:
    """The column that labels the rows: the first if it can, or else one that is named as ids are."""
    header = table.header or []
    rows = replace(table)
    rows.drop_blank_rows()
    for place in [0, *(at for at, name in enumerate(header) if at and name and names_rows(name))]:
        ids = rows.columns[place]
        if ids.has_nulls() or ids.dtype.is_nested() or ids.n_unique() < len(ids) or len(rows.columns) == 1:
            continue
        if not holds_values(rows, place, spelling):
            return place
        if header and place == 0:
            whole = ids.cast(pl.String).cast(pl.Int64, strict=False)
            counting = len(ids) >= 10 and (whole.diff().drop_nulls() == 1).all()
            pivoted = not header[0].isdecimal() and all(map(str.isdecimal, header[1:]))
            if table.indexed or names_rows(header[0]) or (not whole.has_nulls() and (counting or pivoted)):
                return place
    return None

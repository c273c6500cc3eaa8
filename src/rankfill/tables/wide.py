"""The one interpreter of wide tables, for files and frames alike: which column is what, and the matrix they hold."""

from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from rankfill.common.arrays import Floats, Integers
from rankfill.data.censored import Censored
from rankfill.data.labels import Labels, identity
from rankfill.data.schema import CARRY, Column, Schema, listed
from rankfill.data.variables import Variables
from rankfill.errors import InputError
from rankfill.kinds import KINDS
from rankfill.kinds.kind import Kind
from rankfill.kinds.number import Number
from rankfill.tables.columns import Inference
from rankfill.tables.declared import Declared, holds_numbers
from rankfill.tables.frames import column_labels_of, index_of
from rankfill.tables.ids import factorize
from rankfill.tables.ordering import order_in_columns, order_in_labels
from rankfill.tables.relations import censored_in, qualified, relation_columns
from rankfill.tables.roles import names_rows
from rankfill.tables.table import Table, find_column, id_column, option, refuse_totals
from rankfill.tables.values import Values, read_values

MARK = "_filled"  # ends the name of a column that says which cells of another were filled


def interpret(table: Table, declared: Declared) -> tuple[Floats, Labels, Labels, Schema, Censored | None]:
    """The matrix, with each level as its position among its column's; its labels; the schema; and the censored cells,
    which are NaN in the matrix. Adds to the table's notes.

    The schema has the columns' roles and levels. What kind of number each other column holds is left to `decide_for`.
    """
    names = column_names(table)
    inference = Inference(table, declared.spelling)
    given = _given_kinds(table, names, declared)
    fitted = _fitted_kinds(names, declared.like)
    kinds = _kinds(inference, names, given, fitted, declared.like)
    label = _label_place(inference, declared, given, fitted, kinds)
    if table.native is None and _drop_blank_rows(table, label, not all(map(holds_numbers, kinds.values()))):
        inference = Inference(table, declared.spelling)
    refuse_totals(table, label or 0)

    # A column that is declared to hold values can play no other part.
    free = [place for place in inference.suspects if given.get(place, CARRY) == CARRY]
    relations = _relations(table, names, free, kinds)
    kinds |= dict.fromkeys(relations, CARRY)
    order, roles = order_in_columns(table, declared, [place for place in free if place not in fitted])
    roles |= {place: "carried" for place, kind in kinds.items() if kind == CARRY and place not in roles}
    if label is not None:
        roles[label] = "label"
    places = [place for place in range(len(names)) if place not in roles]
    if not places:
        raise InputError("There is no column to complete. Say what a column holds with --kind (kinds= in Python).")

    starting = {
        place: _starting_kind(kind, place in given, fitted.get(place))
        for place, kind in kinds.items()
        if place not in roles
    }
    values = read_values(inference, places, starting, declared.levels_at(names))
    censored = _take_censored(table, names, places, values.dense, _with_relations(values, places, relations))
    row_labels = _row_labels(table, label)
    column_labels = column_labels_of(table, names, places)
    order = order or order_in_labels(declared, row_labels, column_labels, table.notes)

    described = dict(zip(places, values.columns, strict=True))
    described |= {place: Column(role, str(table.columns[place].dtype)) for place, role in roles.items()}
    columns = {name: described[place] for place, name in enumerate(names if table.header else range(len(names)))}
    layout = "array" if isinstance(table.native, np.ndarray) else "wide"
    schema = Schema(layout, columns, order, variables=Variables.along("columns", values.kinds, Number()))
    _add_notes(table, label, schema)
    return values.dense, row_labels, column_labels, schema, censored


def _starting_kind(name: str, is_declared: bool, fitted: Kind | None) -> Kind:
    """What is known of a column before its cells are read. A fitted table's levels keep their positions."""
    if fitted is not None and fitted.name == name:
        return replace(fitted, declared=is_declared or fitted.declared)
    return KINDS[name](declared=is_declared)


def _relations(
    table: Table, names: list[str], free: list[int], kinds: dict[int, str]
) -> dict[int, tuple[int, Integers]]:
    """For each column of relations such as >: the column whose values it censors, and its signs."""
    found = {}
    for place, signs in relation_columns(table, free).items():
        numeric = [at for at in range(len(names)) if holds_numbers(kinds.get(at, Number.name))]
        target = qualified(place, names, numeric)
        if target is not None:
            found[place] = target, signs
            table.notes.append(f"Column {table.title(place)} says where {table.title(target)} is censored.")
    return found


def _with_relations(values: Values, places: list[int], relations: dict[int, tuple[int, Integers]]) -> Integers | None:
    """The signs of the censored cells: their own, and those that a column of relations gives them."""
    signs = values.signs
    for target, stated in relations.values():
        if target in places:
            column = places.index(target)
            signs = np.zeros(values.dense.shape, np.int8) if signs is None else signs
            signs[:, column] |= stated * ~np.isnan(values.dense[:, column])
    return signs


def _add_notes(table: Table, label: int | None, schema: Schema) -> None:
    if table.native is None or label is not None:
        how = "rows go by position" if label is None else f"column {table.title(label)} labels the rows"
        table.notes.append(f"Wide layout: {how}.")
    carried = schema.named("carried")
    if carried:
        table.notes.append(f"Carried through untouched: {listed(carried)}.")


def column_names(table: Table) -> list[str]:
    if not table.header:
        return [str(place) for place in range(len(table.columns))]
    names = [name or ("" if place == 0 else f"column {place + 1}") for place, name in enumerate(table.header)]
    if len(set(names)) < len(names):
        Labels.of(names, "the header")
    return names


def _given_kinds(table: Table, names: list[str], declared: Declared) -> dict[int, str]:
    given = declared.kinds_at(names)
    if not any(name.endswith(MARK) for name in names[len(names) // 2 :]):
        return given
    marks = {name + MARK for name in names}
    return {place: CARRY for place, name in enumerate(names) if name in marks} | given


def _fitted_kinds(names: list[str], like: Schema | None) -> dict[int, Kind]:
    """The kinds of the columns that a fitted table held values in, by their place in this one."""
    if like is None or like.layout == "long":
        return {}
    known = {identity(name): kind for name, kind in like.value_kinds.items()}
    return {place: known[name] for place, name in enumerate(names) if name in known}


def _kinds(
    inference: Inference, names: list[str], given: dict[int, str], fitted: dict[int, Kind], like: Schema | None
) -> dict[int, str]:
    """The kind of every column that may not be a plain number."""
    kinds = {place: inference.kind(place) for place in inference.suspects if place not in given}
    if like is None:
        return kinds | given
    carried = {identity(name) for name, column in like.columns.items() if column.role != "value"}
    kinds |= {at: CARRY for at, name in enumerate(names) if name in carried}
    kinds |= {at: CARRY for at, kind in kinds.items() if not holds_numbers(kind)}
    return kinds | {place: kind.name for place, kind in fitted.items()} | given


def _drop_blank_rows(table: Table, label: int | None, has_text: bool) -> bool:
    """Bare separators are an empty row of a matrix. Under labels, or below a table with text, they are nothing."""
    blank = table.blank_rows()
    if label is None:
        blank = np.logical_and.accumulate(blank[::-1])[::-1] & has_text
    if blank.any():
        table.keep(~blank)
    return bool(blank.any())


def _label_place(
    inference: Inference, declared: Declared, given: dict[int, str], fitted: dict[int, Kind], kinds: dict[int, str]
) -> int | None:
    """The column that labels the rows: the first if it can, or else one that is named as ids are."""
    table = inference.table
    if declared.row is not None:
        return find_column(declared.row, table.header, len(table.columns), "row")
    # An unnamed index of integers beside a column of ids is only what sorting or filtering left behind.
    index = index_of(table)
    has_own_index = index is not None and (index.name or index.values.dtype == object)
    if isinstance(table.native, np.ndarray) or has_own_index or len(table.columns) == 1:
        return None

    rows_with_data = pl.Series(~table.blank_rows() | (table.native is not None))
    named_as_ids = [place for place in kinds if place and _is_named_as_ids(table, place)]
    for place in [0, *named_as_ids]:
        holds_values = place in fitted or given.get(place, CARRY) != CARRY
        cells = table.columns[place].filter(rows_with_data)
        if not holds_values and _are_distinct_ids(cells) and _labels_rows(inference, place, cells, kinds, given):
            return place
    return None


def _is_named_as_ids(table: Table, place: int) -> bool:
    return bool(table.header and table.header[place] and names_rows(table.header[place]))


def _are_distinct_ids(cells: pl.Series) -> bool:
    can_be_ids = not (cells.has_nulls() or cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object))
    return can_be_ids and 0 < len(cells) == cells.n_unique()


def _labels_rows(
    inference: Inference, place: int, cells: pl.Series, kinds: dict[int, str], given: dict[int, str]
) -> bool:
    """Whether a column of distinct cells is one of labels, and not of measurements that happen to differ."""
    table, header = inference.table, inference.table.header
    is_typed_otherwise = not (cells.dtype.is_numeric() or cells.dtype == pl.String)
    is_text = inference.words[place] > inference.numbers[place] or is_typed_otherwise
    if kinds.get(place) == CARRY and (place not in given or is_text or (header and names_rows(header[place]))):
        return True
    if place in table.levels and cells.dtype != pl.Boolean and len(cells) > 2:
        return True
    if not header or place or is_text:
        return False

    # A first column of whole numbers.
    steps = cells.cast(pl.String).cast(pl.Int64, strict=False).diff().drop_nulls()
    counts_up = len(cells) >= 10 and (steps == 1).all()
    is_pivoted = not header[0].isdecimal() and all(map(str.isdecimal, header[1:]))
    return table.indexed or (inference.is_whole(0) and (names_rows(header[0]) or counts_up or is_pivoted))


def _row_labels(table: Table, label: int | None) -> Labels:
    index = index_of(table)
    if label is None:
        return Labels.range(len(table)) if index is None else index
    labels = labels_in(table, label)
    # Labels that are not numbers leave a frame's own numbering free to name its rows too.
    numbered = index is not None and index.positional and labels.values.dtype == object
    return replace(labels, indexed=numbered and not any(identity(each).isdecimal() for each in labels.values))


def labels_in(table: Table, place: int) -> Labels:
    name = (table.header and table.header[place]) or None
    ids = id_column(table, place)
    repeated = ~ids.is_first_distinct()
    if repeated.any():
        at = repeated.arg_true()[0]
        raise InputError(
            f"{table.where(at, place)} repeats the label {ids[at]!r}. Make the labels distinct; "
            f"or, if the table has a row for each cell, use {option('layout', 'long')}."
        )
    codes, ordered = factorize(nw.from_native(ids, series_only=True))
    labels = Labels.of(ordered.take(codes), name)
    return replace(labels, ranked=tuple(ids.to_physical())) if ids.dtype == pl.Enum else labels


def is_true(cells: pl.Series) -> Any:
    return cells.cast(pl.String).str.to_lowercase().is_in(["true", "1", "1.0"]).fill_null(False).to_numpy()


def _take_censored(
    table: Table, names: list[str], places: list[int], dense: Floats, signs: Integers | None
) -> Censored | None:
    """Out of the matrix. So too the fills of a completed table that is read again, lest they pass for observations."""
    marks = {name.removesuffix(MARK): place for place, name in enumerate(names) if name.endswith(MARK)}
    for column, place in enumerate(places if marks else ()):
        if names[place] in marks:
            filled = is_true(table.columns[marks[names[place]]])
            dense[filled, column] = np.nan
            if signs is not None:
                signs[filled, column] = 0
    if signs is None:
        return None
    cells = np.nonzero((signs != 0) | (~np.isnan(dense) & signs.any(axis=0)))
    censored = censored_in(cells[0], cells[1], dense[cells], signs[cells], table.notes)
    dense[signs != 0] = np.nan
    return censored

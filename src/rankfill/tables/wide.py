"""The one interpreter of wide tables, for files and frames alike: which column is what, and the matrix they hold."""

from dataclasses import replace
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from rankfill.common.arrays import Floats, Integers
from rankfill.data.censored import Censored, censored_in, qualified, relation_columns
from rankfill.data.labels import Labels, identity
from rankfill.data.schema import NUMERIC, Column, Declared, Schema, listed, numeric_kinds
from rankfill.data.sorting import factorize
from rankfill.errors import InputError
from rankfill.tables.columns import Inference, refuse_codes
from rankfill.tables.frames import column_labels_of, index_of
from rankfill.tables.ordering import order_in_columns, order_in_labels
from rankfill.tables.roles import names_rows
from rankfill.tables.spelling import parse_limits
from rankfill.tables.table import Table, find_column, id_column, option, refuse_totals

MARK = "_filled"  # ends the name of a column that says which cells of another were filled


def interpret(table: Table, declared: Declared) -> tuple[Floats, Labels, Labels, Schema, Censored | None]:
    """The matrix, with each category as its place among the levels; its labels; the schema; and the censored cells,
    which are NaN in the matrix. Adds to the notes."""
    names, inference = column_names(table), Inference(table, declared.spelling)
    given, fitted = _given_kinds(table, names, declared), _fitted_columns(names, declared.like)
    kinds = _kinds(inference, names, given, fitted, declared.like)
    label = _label_place(inference, declared, given, fitted, kinds)
    if table.native is None and _drop_blank_rows(table, label, any(kind not in NUMERIC for kind in kinds.values())):
        inference = Inference(table, declared.spelling)
    refuse_totals(table, label or 0)
    relations = relation_columns(table, [at for at in inference.suspects if at not in given or given[at] == "carry"])
    numeric = [at for at in range(len(names)) if kinds.get(at, "number") in NUMERIC] if relations else []
    targets = {at: target for at in relations if (target := qualified(at, names, numeric)) is not None}
    kinds |= dict.fromkeys(targets, "carry")
    table.notes += [f"Column {table.title(at)} says where {table.title(to)} is censored." for at, to in targets.items()]

    free = [at for at in inference.suspects if given.get(at, "carry") == "carry" and at not in fitted]
    order, roles = order_in_columns(table, declared, free)
    roles |= {place: "carried" for place, kind in kinds.items() if kind == "carry" and place not in roles}
    roles |= {} if label is None else {label: "label"}
    places = [place for place in range(len(names)) if place not in roles]
    if not places:
        raise InputError("There is no column to complete. Say what a column holds with --kind (kinds= in Python).")
    dense, columns, signs = _values(inference, places, kinds, given, fitted)
    for place, target in targets.items():
        if target in places:
            signs, slot = np.zeros(dense.shape, np.int8) if signs is None else signs, places.index(target)
            signs[:, slot] |= relations[place] * ~np.isnan(dense[:, slot])
    censored = _take_censored(table, names, places, dense, signs)

    row_labels, column_labels = _row_labels(table, label), column_labels_of(table, names, places)
    order = order or order_in_labels(declared, row_labels, column_labels, table.notes)
    described = dict(zip(places, columns, strict=True))
    described |= {place: Column(role, dtype=str(table.columns[place].dtype)) for place, role in roles.items()}
    keys = names if table.header else range(len(names))
    layout = "array" if isinstance(table.native, np.ndarray) else "wide"
    schema = Schema(layout, {key: described[place] for place, key in enumerate(keys)}, order)

    if table.native is None or label is not None:
        how = "rows go by position" if label is None else f"column {table.title(label)} labels the rows"
        table.notes.append(f"Wide layout: {how}.")
    if carried := schema.named("carried"):
        table.notes.append(f"Carried through untouched: {listed(carried)}.")
    return dense, row_labels, column_labels, schema, censored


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
    return {place: "carry" for place, name in enumerate(names) if name in marks} | given


def _fitted_columns(names: list[str], like: Schema | None) -> dict[int, Column]:
    """The columns that a fitted table held values in, by their place in this one."""
    if like is None or like.layout == "long":
        return {}
    known = {identity(name): column for name, column in like.columns.items() if column.role == "value"}
    return {place: known[name] for place, name in enumerate(names) if name in known}


def _kinds(
    inference: Inference, names: list[str], given: dict[int, str], fitted: dict[int, Column], like: Schema | None
) -> dict[int, str]:
    """The kind of every column that may not be a plain number."""
    kinds = {place: inference.kind(place) for place in inference.suspects if place not in given}
    if like is None:
        return kinds | given
    carried = {identity(name) for name, column in like.columns.items() if column.role != "value"}
    kinds |= {at: "carry" for at, name in enumerate(names) if name in carried or kinds.get(at) == "category"}
    return kinds | {place: column.kind for place, column in fitted.items()} | given


def _drop_blank_rows(table: Table, label: int | None, has_text: bool) -> bool:
    """Bare separators are an empty row of a matrix. Under labels, or below a table with text, they are nothing."""
    blank = table.blank_rows()
    if label is None:
        blank = np.logical_and.accumulate(blank[::-1])[::-1] & has_text
    if blank.any():
        table.keep(~blank)
    return bool(blank.any())


def _label_place(
    inference: Inference, declared: Declared, given: dict[int, str], fitted: dict[int, Column], kinds: dict[int, str]
) -> int | None:
    """The column that labels the rows: the first if it can, or else one that is named as ids are."""
    table = inference.table
    header, index = table.header or [], index_of(table)
    if declared.row is not None:
        return find_column(declared.row, table.header, len(table.columns), "row")
    # An unnamed index of integers beside a column of ids is only what sorting or filtering left behind.
    if isinstance(table.native, np.ndarray) or (index is not None and (index.name or index.values.dtype == object)):
        return None
    kept = pl.Series(~table.blank_rows() | (table.native is not None))
    for place in [0, *(at for at in kinds if at and header and header[at] and names_rows(header[at]))]:
        ids = table.columns[place].filter(kept)
        if place in fitted or given.get(place, "carry") != "carry" or len(table.columns) == 1 or not len(ids):
            continue
        if ids.has_nulls() or ids.dtype.is_nested() or ids.dtype in (pl.Binary, pl.Object) or ids.n_unique() < len(ids):
            continue
        words = inference.words[place] > inference.numbers[place] or not (
            ids.dtype.is_numeric() or ids.dtype == pl.String
        )
        if kinds.get(place) == "carry" and (place not in given or words or (header and names_rows(header[place]))):
            return place
        if place in table.levels and ids.dtype != pl.Boolean and len(ids) > 2:
            return place
        if header and place == 0 and not words:
            whole = ids.cast(pl.String).cast(pl.Int64, strict=False)
            counting = len(ids) >= 10 and (whole.diff().drop_nulls() == 1).all()
            pivoted = not header[0].isdecimal() and all(map(str.isdecimal, header[1:]))
            if table.indexed or (inference.is_whole(0) and (names_rows(header[0]) or counting or pivoted)):
                return place
    return None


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
    if (repeated := ~ids.is_first_distinct()).any():
        at = repeated.arg_true()[0]
        raise InputError(
            f"{table.where(at, place)} repeats the label {ids[at]!r}. Make the labels distinct; "
            f"or, if the table has a line for each cell, use {option('layout', 'long')}."
        )
    codes, ordered = factorize(nw.from_native(ids, series_only=True))
    labels = Labels.of(ordered.take(codes), name)
    return replace(labels, ranked=tuple(ids.to_physical())) if ids.dtype == pl.Enum else labels


def _values(
    inference: Inference, places: list[int], kinds: dict[int, str], given: dict[int, str], fitted: dict[int, Column]
) -> tuple[Floats, list[Column], Integers | None]:
    table, dtypes = inference.table, inference.table.dtypes
    slots = [slot for slot, place in enumerate(places) if kinds.get(place) != "category"]
    numeric = [places[slot] for slot in slots]
    dense, signs = parse_limits(table, numeric, inference.spelling)
    numbers = dense if signs is None else np.where(signs, np.nan, dense)
    settled = {place for place in numeric if place in given or (place in fitted and fitted[place].declared)}
    if not isinstance(table.native, np.ndarray):
        unsure = [at for at, place in enumerate(numeric) if place not in settled]
        refuse_codes(table, [numeric[at] for at in unsure], numbers[:, unsure] if settled else numbers)

    shared: dict[Any, Column] = {}
    columns: dict[int, Column] = {}
    for at, (place, kind) in enumerate(zip(numeric, numeric_kinds(numbers), strict=True)):
        if (key := (kind, type(dtypes[place]))) not in shared:
            shared[key] = Column("value", kind, dtype=str(dtypes[place]))
        columns[place] = shared[key]
        if place in settled:
            asked = kinds[place]
            if NUMERIC.index(asked) > NUMERIC.index(kind) and np.isfinite(numbers[:, at]).any():
                raise InputError(f"Column {table.title(place)} is declared {asked!r}, but its values make it {kind!r}.")
            columns[place] = replace(columns[place], kind=asked, declared=True)
    for at in np.flatnonzero(inference.trimmed[numeric] & np.isfinite(numbers).any(axis=0)).tolist():
        affixes = inference.affixes(numeric[at], np.isfinite(numbers[:, at]))
        columns[numeric[at]] = replace(columns[numeric[at]], affixes=affixes)

    if len(slots) < len(places):
        dense, signs = (
            _spread(dense, slots, len(places)),
            signs if signs is None else _spread(signs, slots, len(places)),
        )
        for slot, place in enumerate(places):
            if place not in columns:
                dense[:, slot], levels = inference.coded(place, fitted[place].levels if place in fitted else ())
                columns[place] = Column("value", "category", levels, str(dtypes[place]), place in given)
    return np.require(dense, requirements="W"), [columns[place] for place in places], signs


def _spread(matrix: Any, slots: list[int], width: int) -> Any:
    wider = np.zeros((len(matrix), width), matrix.dtype)
    wider[:, slots] = matrix
    return wider


def is_true(cells: pl.Series) -> Any:
    return cells.cast(pl.String).str.to_lowercase().is_in(["true", "1", "1.0"]).fill_null(False).to_numpy()


def _take_censored(
    table: Table, names: list[str], places: list[int], dense: Floats, signs: Integers | None
) -> Censored | None:
    """Out of the matrix. So too the fills of a completed table that is read again, lest they pass for observations."""
    marks = {name.removesuffix(MARK): place for place, name in enumerate(names) if name.endswith(MARK)}
    for slot, place in enumerate(places if marks else ()):
        if names[place] in marks:
            dense[filled := is_true(table.columns[marks[names[place]]]), slot] = np.nan
            if signs is not None:
                signs[filled, slot] = 0
    if signs is None:
        return None
    cells = np.nonzero((signs != 0) | (~np.isnan(dense) & signs.any(axis=0)))
    censored = censored_in(cells[0], cells[1], dense[cells], signs[cells], table.notes)
    dense[signs != 0] = np.nan
    return censored

"""The one interpreter of wide tables, for files and frames alike: from the columns' parts to the matrix they hold."""

from dataclasses import dataclass, replace
from typing import Any

import narwhals as nw
import numpy as np
import polars as pl

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.data.censored import Censored
from rankfill.data.dialect import Dialect
from rankfill.data.labels import Labels, identity
from rankfill.data.schema import CARRY, Column, Schema, listed
from rankfill.data.variables import Variables
from rankfill.errors import InputError
from rankfill.kinds import KINDS
from rankfill.kinds.key import Key
from rankfill.kinds.kind import Kind
from rankfill.kinds.number import Number
from rankfill.tables.association import worth_fitting
from rankfill.tables.columns import Inference
from rankfill.tables.declared import Declared, holds_numbers
from rankfill.tables.frames import column_labels_of, index_of
from rankfill.tables.frequency import note_on_absent
from rankfill.tables.gaps import Codes, Gaps, find_gaps, has_mark, notes_on_codes
from rankfill.tables.ids import factorize
from rankfill.tables.keying import Keying, keying_of, note_on_unused_periods, settled_units
from rankfill.tables.marks import wide_marks
from rankfill.tables.ordering import order_in_labels, times_in_labels
from rankfill.tables.parts import Parts, label_place, parts_of
from rankfill.tables.relations import censored_in, qualified, relation_columns
from rankfill.tables.roles import names_rows
from rankfill.tables.table import Table, column_names, id_column, refuse_totals
from rankfill.tables.values import Values, read_values


@dataclass(frozen=True, eq=False)
class Interpreted:
    """`dense` has each level as its position among its column's, and NaN at the gaps and the `censored` cells.

    The schema has the columns' roles and levels. What kind of number each other column holds is left to `decide_for`.
    `coded` names the columns that lost cells to a code for a gap.
    """

    dense: Floats
    rows: Labels
    columns: Labels
    schema: Schema
    censored: Censored | None
    coded: tuple[Any, ...]


@dataclass(frozen=True, eq=False)
class _Plan:
    """What is known before any values are parsed. `roles` has the columns that cannot be in the matrix."""

    names: list[str]
    codes: Codes
    gaps: Gaps
    inference: Inference
    parts: Parts
    label: int | None
    keying: Keying
    roles: dict[int, str]
    relations: dict[int, tuple[int, Integers]]
    marks: dict[int, pl.Series]


def interpret(source: Table, declared: Declared) -> Interpreted:
    """Adds to the table's notes, and drops any rows that are only separators."""
    plan = _plan(source, declared)
    places, values = _fitted_values(source, plan, declared)
    for place, is_fill in plan.marks.items():
        values.dense[is_fill.to_numpy(), places.index(place)] = np.nan
    censored = _take_censored(source, values.dense, _with_relations(values, places, plan.relations))

    row_labels = _row_labels(source, plan.label)
    column_labels = column_labels_of(source, plan.names, places)
    keys: list[Any] = plan.names if source.header else list(range(len(plan.names)))
    order = plan.keying.order or order_in_labels(declared, row_labels, column_labels, source.notes)
    units = settled_units(plan.keying, source, declared, order, column_labels, _amounts(values))
    if units is not None and units.axis == "rows" and units.variable_key is not None:
        plan.roles[plan.names.index(units.variable_key) if source.header else int(units.variable_key) - 1] = "variable"
        places, values, censored = _without_levels(plan, places, values, censored)
        column_labels = column_labels_of(source, plan.names, places)
    schema = Schema(
        "array" if isinstance(source.native, np.ndarray) else "wide",
        dict(zip(keys, _described(source, plan, places, values), strict=True)),
        order,
        variables=Variables.along("columns", values.kinds, Number()),
        dialect=Dialect(missing=tuple(dict.fromkeys((*plan.codes.shared, *plan.gaps.words)))),
        units=units,
    )
    _add_notes(source, plan, schema, declared)
    source.notes += _notes_on_time(plan, schema, declared, row_labels, column_labels)

    # A few new rows may well be constant, and a file knows its own codes.
    coded = tuple(keys[place] for place in plan.gaps.coded if not (declared.like or source.missing.get(place)))
    return Interpreted(values.dense, row_labels, column_labels, schema, censored, coded)


def _plan(source: Table, declared: Declared) -> _Plan:
    names = column_names(source)
    codes = declared.codes_at(names)
    gaps = find_gaps(source, codes)
    inference = Inference(gaps.table)
    parts = parts_of(inference, names, declared)
    label = label_place(source, inference, names, declared, parts)
    if source.native is None and _drop_blank_rows(source, label, not all(map(holds_numbers, parts.kinds.values()))):
        gaps = find_gaps(source, codes)
        inference = Inference(gaps.table)
    refuse_totals(source, label or 0)

    # A column that is known to hold values can play no other part.
    free = [place for place in sorted(parts.kinds) if not parts.holds_values(place)]
    relations = _relations(source, names, free, parts)
    keying = keying_of(source, names, declared, parts)
    roles = {place: "carried" for place, kind in parts.kinds.items() if kind == CARRY} | keying.roles
    if label is not None and label not in roles and not parts.holds_values(label):
        parts.keys.add(label)
        if inference.words[label] or declared.like is not None:
            roles[label] = "label"

    to_fill = [at for at in range(len(names)) if at not in roles and at not in parts.reasons and at != label]
    marks, added = wide_marks(source, names, to_fill)
    roles |= dict.fromkeys(added, "carried")
    return _Plan(names, codes, gaps, inference, parts, label, keying, roles, relations, marks)


def _fitted_values(source: Table, plan: _Plan, declared: Declared) -> tuple[list[int], Values]:
    """The places of the matrix's columns, and their values."""
    names, parts = plan.names, plan.parts
    places = [place for place in range(len(names)) if place not in plan.roles]
    known = {place: _starting_kind(place, parts) for place in (*parts.kinds, *parts.keys) if place not in plan.roles}
    values = read_values(plan.inference, places, known, declared.levels_at(names))
    is_key = np.isin(places, list(parts.keys))
    fitted = worth_fitting([names[place] for place in places], bool(source.header), values.dense, is_key)
    if not fitted.any():
        causes = {names[place]: reason.partition(". ")[0] for place, reason in parts.reasons.items()}
        sentences = [f"{name!r} is not filled: {cause}. " for name, cause in causes.items()]
        raise InputError(
            f"There is no column to complete. {''.join(sentences[-3:])}"
            "Say what a column holds with --kind (kinds= in Python)."
        )

    # A label only for counting up, as sorted ages do, is an amount after all unless it counts from 0 or 1.
    if plan.label in parts.keys and plan.label in places and not names_rows(names[plan.label]):
        column = places.index(plan.label)
        if plan.label not in parts.reasons and np.nanmin(values.dense[:, column], initial=np.inf) > 1:
            values.kinds[column] = Number()
    return np.compress(fitted, places).tolist(), values.keeping(fitted)


def _are_amounts(values: Values) -> Booleans:
    return np.array([not (kind.is_encoded or kind.has_levels) for kind in values.kinds])


def _amounts(values: Values) -> Floats | None:
    """None if the table has a category too. One that is seldom there is only a remark, as a flag on an estimate is."""
    are_amounts = _are_amounts(values)
    is_usual = 2 * np.sum(~np.isnan(values.dense[:, ~are_amounts]), axis=0) > len(values.dense)
    return None if is_usual.any() else values.dense[:, are_amounts]


def _without_levels(
    plan: _Plan, places: list[int], values: Values, censored: Censored | None
) -> tuple[list[int], Values, Censored | None]:
    """Where variables are stacked, a category or an empty column describes a record, and is no variable."""
    kept = _are_amounts(values) & ~np.isnan(values.dense).all(axis=0)
    if kept.all() or not kept.any():
        return places, values, censored
    for place in np.compress(~kept, places).tolist():
        plan.parts.carry(place, "it stands beside stacked variables")
        plan.roles[place] = "carried"
    censored = censored and censored.moved(censored.rows, np.where(kept, np.cumsum(kept) - 1, -1)[censored.columns])
    return np.compress(kept, places).tolist(), values.keeping(kept), censored


def _notes_on_time(plan: _Plan, schema: Schema, declared: Declared, rows: Labels, columns: Labels) -> list[str]:
    order, timing = schema.order, plan.keying.timing
    if order is None:
        return note_on_unused_periods(list(map(identity, columns.values)), declared)
    if order.axis == "columns" or order.by is None:
        return []
    times = timing.times if timing else times_in_labels(rows, "time")
    notes = (
        [f"Rows that repeat the time of another, and so share its fills: {order.repeats:,}."] if order.repeats else []
    )
    return notes + (note_on_absent(times, order.groups) if times else [])


def _starting_kind(place: int, parts: Parts) -> Kind:
    """What is known of a column before its cells are read. A fitted table's levels keep their positions."""
    name = parts.kinds.get(place, Number.name)
    if place in parts.keys and name == Number.name:
        return Key()
    is_declared, fitted = place in parts.declared, parts.fitted.get(place)
    if fitted is not None and fitted.name == name:
        return replace(fitted, declared=is_declared or fitted.declared)
    return KINDS[name](declared=is_declared)


def _described(source: Table, plan: _Plan, places: list[int], values: Values) -> list[Column]:
    """Each of the table's columns."""
    fitted = dict(zip(places, values.columns, strict=True))
    empty = set(np.compress(np.isnan(values.dense).all(axis=0), places).tolist())
    coded = set(plan.gaps.coded)
    # Where NA is an answer, next month's file must not make it a gap.
    answers = [place for place, kind in zip(places, values.kinds, strict=True) if has_mark(kind.levels)]
    own_codes = {place: () for place in answers if place not in coded} | dict(plan.codes.own)

    columns = []
    for place in range(len(plan.names)):
        column = fitted.get(place) or Column(plan.roles.get(place, "carried"), str(source.columns[place].dtype))
        if place in empty:
            column = replace(column, dtype="Null", affixes=plan.parts.affixes.get(place))
        if place == plan.label:
            column = replace(column, role="label", informs=place in fitted)
        elif place in plan.parts.reasons and column.role in ("value", "carried"):
            # A code for every column is not meant for those that are carried.
            is_spared = place in coded and place not in fitted and place not in own_codes
            has_gaps = (source if is_spared else plan.gaps.table).has_gaps(place)
            role = "predictor" if place in fitted else "carried"
            column = replace(column, role=role, reason=plan.parts.reasons[place] if has_gaps else "")
        columns.append(replace(column, missing=own_codes[place]) if place in own_codes else column)
    return columns


def _relations(table: Table, names: list[str], free: list[int], parts: Parts) -> dict[int, tuple[int, Integers]]:
    """For each column of relations such as >: the column whose values it censors, and its signs. It is carried."""
    found = {}
    for place, signs in relation_columns(table, free).items():
        numeric = [at for at in range(len(names)) if holds_numbers(parts.kinds.get(at, Number.name))]
        target = qualified(place, names, numeric)
        if target is not None:
            found[place] = target, signs
            parts.carry(place, "it says which values are censored")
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


def _add_notes(table: Table, plan: _Plan, schema: Schema, declared: Declared) -> None:
    if table.native is None or plan.label is not None:
        how = "rows go by position" if plan.label is None else f"column {table.title(plan.label)} labels the rows"
        table.notes.append(f"Wide layout: {how}.")
    carried = schema.named("carried")
    if carried:
        table.notes.append(f"Carried through untouched: {listed(carried)}.")
    if carried and declared.only:
        table.notes.append("The columns outside --only inform no fill. To use them, give --fill (fill= in Python).")
    if plan.marks:
        table.notes.append("The cells that are marked as filled are taken as missing.")
    table.notes += notes_on_codes(schema)


def _drop_blank_rows(table: Table, label: int | None, has_text: bool) -> bool:
    """Bare separators are an empty row of a matrix. Under labels, or below a table with text, they are nothing."""
    blank = table.blank_rows()
    if label is None:
        blank = np.logical_and.accumulate(blank[::-1])[::-1] & has_text
    if blank.any():
        table.keep(~blank)
    return bool(blank.any())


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
            f"{table.where(at, place)} repeats the label {ids[at]!r}. Make the labels distinct, or let rows go by "
            "position: leave out --row, or give the column the role 'carried' in the schema file."
        )
    codes, ordered = factorize(nw.from_native(ids, series_only=True))
    labels = Labels.of(ordered.take(codes), name)
    return replace(labels, ranked=tuple(ids.to_physical())) if ids.dtype == pl.Enum else labels


def _take_censored(table: Table, dense: Floats, signs: Integers | None) -> Censored | None:
    """Out of the matrix."""
    if signs is None:
        return None
    cells = np.nonzero((signs != 0) | (~np.isnan(dense) & signs.any(axis=0)))
    censored = censored_in(cells[0], cells[1], dense[cells], signs[cells], table.notes)
    dense[signs != 0] = np.nan
    return censored

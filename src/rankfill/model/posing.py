"""From the user's data and options to the problem that a method solves."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rankfill.common.arrays import Booleans, Integers
from rankfill.data.labels import Labels
from rankfill.data.matrix import Matrix
from rankfill.data.schema import Schema, listed
from rankfill.data.variables import Variables
from rankfill.engine.layout import Axis, Layout, lay_out
from rankfill.engine.shard import Shard
from rankfill.errors import InputError
from rankfill.features.coding import FeatureCoding
from rankfill.features.features import Features
from rankfill.methods.base import Covariates, Method, Problem, Reference
from rankfill.model.settings import Options
from rankfill.tables.observations import Observations
from rankfill.tables.selection import locate_cells
from rankfill.transforms import bounds
from rankfill.transforms.bounds import Bounds, parse_bounds
from rankfill.transforms.encoding import Encoding
from rankfill.transforms.transform import Transform


@dataclass(frozen=True, eq=False)
class Posed:
    """A problem, with what its model needs to answer by label: each side's axis, and its coding of features."""

    problem: Problem
    axes: tuple[Axis, Axis]
    codings: tuple[FeatureCoding | None, FeatureCoding | None]


def skipping(data: Observations, skip: Any) -> tuple[Observations, Observations | None]:
    """The data without the cells that do not apply, and those cells."""
    if skip is None:
        return data, None
    skipped = data.marking(*data.locate(skip))
    return data.apart_from(skipped).decided(), skipped if len(skipped) else None


def suited(data: Observations, method: Method, strict: bool = True) -> Observations:
    """A method that takes no levels carries them, as it does other text. If `strict`, not declared ones."""
    if method.takes_levels or not any(kind.has_levels for kind in data.schema.variables.kinds):
        return data
    levelled = {name: kind for name, kind in data.schema.value_kinds.items() if kind.has_levels}
    if len(levelled) == data.shape[1] or (strict and any(kind.declared for kind in levelled.values())):
        raise InputError(
            f"Only the default method fills categories and ordinals, such as {listed(list(levelled))}. Fit with it."
        )
    carried = data.carrying(list(levelled))
    columns = dict(carried.schema.columns)
    for name in levelled:
        if columns[name].reason:
            columns[name] = replace(columns[name], reason="only the default method fills categories and ordinals")
    return replace(carried, schema=replace(carried.schema, columns=columns)).decided()


def require_above_zero(data: Matrix, is_encoded: Booleans | None = None) -> None:
    """For the log scale, which leaves encoded columns alone. By default those are the data's own."""
    if is_encoded is None:
        is_encoded = Encoding(data.schema.variables, data.shape[1]).is_encoded
    wrong = np.flatnonzero((data.values <= 0) & ~is_encoded[data.columns])
    if wrong.size:
        cell = f"({data.row_labels.show(data.rows[wrong[0]])}, {data.column_labels.show(data.columns[wrong[0]])})"
        raise InputError(
            f"The log scale needs values above zero, but the cell {cell} holds {data.values[wrong[0]]:g}. "
            "If that is a code for a missing cell, say so: --missing, or missing= in rankfill.read."
        )


def encoded(data: Matrix, skipped: Matrix | None, encoding: Encoding, labels: Labels) -> tuple[Matrix, Matrix | None]:
    return encoding.encode(data, labels), None if skipped is None else encoding.encode(skipped, labels)


def laid_out(options: Options, data: Matrix, skipped: Matrix | None) -> Layout:
    if not len(data):
        raise InputError("There is no observed cell, so there is nothing to learn from. Review what counts as missing.")
    variables = data.schema.variables
    encoding = Encoding(variables, data.shape[1])
    if options.log:
        require_above_zero(data)
    # Empty columns share a slot, unless they have a support of their own.
    apart: list[Integers] = [
        np.flatnonzero(variables.columns_where(lambda kind: kind != variables.common, data.shape[1]))
    ]
    apart += encoding.places.values()
    if isinstance(options.bounds, Mapping):
        named = data.column_labels.search(list(options.bounds))
        apart.append(named[named >= 0])
    return lay_out(*encoded(data, skipped, encoding, encoding.labels(data.column_labels)), np.concatenate(apart))


def pose(options: Options, data: Matrix, skipped: Matrix | None) -> Problem:
    return posed(options, laid_out(options, data, skipped), data.schema, data.shape[1]).problem


def posed(options: Options, layout: Layout, schema: Schema, width: int) -> Posed:
    """`width` counts the table's own columns, which come first among the layout's."""
    if options.log and layout.data is None and not all(layout.cells.run(_is_positive)):
        raise InputError("The log scale needs values above zero. Leave out the cells that are not.")
    own_columns = layout.columns.labels.head(width)
    rows, row_covariates, row_coding = _side(
        layout.rows, layout.rows.labels, layout.cells.counts[0], options.row_features
    )
    columns, column_covariates, column_coding = _side(
        layout.columns, own_columns, layout.cells.counts[1], options.column_features
    )
    slot_count = len(column_covariates.known) + len(column_covariates.extra)

    variables, description = _bounded(options, schema.variables, own_columns)
    encoding = Encoding(variables, width)
    fences = schema.fences if options.method.screens and not options.log else None
    supports = Bounds.of(encoding, layout.columns.slots, slot_count, fences, description)
    if options.bounds:
        bounds.require_within(supports, layout.cells, layout.columns)
    logged = np.full(slot_count, options.log and not variables.common.is_encoded)
    for places in encoding.places.values():
        logged[layout.columns.slots[places]] = False
    coded = encoding.slots_where(lambda kind: kind.is_coded, layout.columns.slots)
    transform = replace(Transform.plain(supports, logged, schema), unread=tuple(int(slots[0]) for slots in coded))

    layout = _without_outliers(layout, supports)
    reference = None if options.reference is None else _reference(options, layout, own_columns, rows, columns, encoding)
    covariates = row_covariates, column_covariates
    problem = Problem(
        layout, replace(schema, variables=variables), encoding, transform, covariates, options.seed, reference
    )
    return Posed(problem, (rows, columns), (row_coding, column_coding))


def _bounded(options: Options, variables: Variables, columns: Labels) -> tuple[Variables, str]:
    """The variables with the supports that this fit keeps to, and a sentence on those."""
    if options.method.censored:
        variables = bounds.without_inferred_ends(variables)
    elif not options.method.keeps_signs:
        variables = bounds.without_floors(variables)
    given = parse_bounds(options.bounds)
    return bounds.with_given_bounds(variables, given, columns), bounds.describe_bounds(variables, given)


def _without_outliers(layout: Layout, supports: Bounds) -> Layout:
    if not supports.fenced:
        return layout
    cells = supports.without_outliers(layout.cells)
    data = layout.data
    if data is not None:
        data = data.select(supports.admits(data.values, layout.columns.slots[data.columns]))
    return replace(layout, cells=cells, mask=layout.mask if layout.skipped else cells, data=data)


def _is_positive(shard: Shard) -> bool:
    return bool(np.all(shard.values > 0))


def _side(axis: Axis, own: Labels, counts: Integers, table: Any) -> tuple[Axis, Covariates, FeatureCoding | None]:
    """The model's axis, in which each id with features and no cells has a slot of its own, and the covariates."""
    if table is None:
        return axis, Covariates(np.zeros((len(counts), 0)), np.zeros((1, 0)), np.zeros(0, int)), None
    features = Features.of(table, own)
    coding = FeatureCoding.learn(features)
    labels = axis.labels.extended(features.labels)
    coded = coding.encode(features, labels)

    # Each id's slot so far. One that only the features name has −1.
    slots = np.pad(axis.slots, (0, len(labels) - len(axis.labels)), constant_values=-1)
    is_unshared = (counts > 0) | (axis.copies == 1)
    has_own_slot = (slots >= 0) & is_unshared[slots]
    known = np.zeros((len(counts), coding.width))
    known[slots[has_own_slot]] = coded[has_own_slot]

    needs_slot = ~has_own_slot & (features.labels.search(labels.values) >= 0)
    slots[needs_slot] = len(counts) + np.arange(needs_slot.sum())
    never_seen = np.zeros((1, coding.width))
    covariates = Covariates(known, np.vstack([coded[needs_slot], never_seen]), coding.groups)
    return Axis(labels, slots.astype(np.int32)), covariates, coding


def _reference(
    options: Options, layout: Layout, own: Labels, rows: Axis, columns: Axis, encoding: Encoding
) -> Reference:
    if layout.data is None:
        raise InputError("A reference sample needs the data on one machine. Leave out the client, or the reference.")
    sample = Observations.of(options.reference, like=layout.data.schema)
    if not len(sample):
        raise InputError("The reference has no observed cell. Give the values of some randomly chosen cells.")
    if options.log:
        require_above_zero(sample)
    at_rows, at_columns = locate_cells(sample, layout.rows.labels, own)
    fresh = layout.data.find(at_rows, at_columns) < 0
    if not fresh.any() and layout.rate < 1:
        raise InputError(
            "Every reference cell is also in the data, so it says nothing of the missing ones. "
            "Give cells chosen at random, and leave them out of the data."
        )
    fresh &= ~encoding.is_encoded[at_columns]
    return Reference(rows.at(at_rows[fresh]), columns.at(at_columns[fresh]), sample.values[fresh])

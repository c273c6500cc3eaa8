"""A model of other rows or other columns, with the rest of a fit held fixed."""

import warnings
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from rankfill.censoring.stated import CensoredPosterior
from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.data.labels import Labels
from rankfill.data.matrix import Matrix
from rankfill.data.schema import Schema
from rankfill.data.variables import Variables
from rankfill.engine.layout import Axis, Layout, lay_out_on
from rankfill.engine.repeats import digests
from rankfill.errors import InputError, UnseenWarning
from rankfill.features.coding import FeatureCoding
from rankfill.features.features import Features
from rankfill.features.kernel import KernelCoding
from rankfill.methods.scorer import Folding, Posterior, Scorer
from rankfill.model.model import Model
from rankfill.model.posing import encoded, require_above_zero
from rankfill.model.settling import with_constants


def lay_out_rows(model: Model, data: Matrix, skipped: Matrix | None, columns: Integers, apart: bool) -> Layout:
    """Other rows' cells on the model's columns. `columns` gives the model's position for each of the data's.

    Cells in columns that the model learned nothing of are left out. Empty rows share a slot, unless kept `apart`.
    """
    own_columns = model.columns.labels.head(model.shape[1])
    informative = model.column_counts[model.columns.at(columns)] > 0
    schema = replace(model.schema, order=data.schema.order, units=data.schema.units)

    def onto_model(part: Matrix) -> Matrix:
        if not informative.all():
            part = part.select(informative[part.columns])
        if not np.array_equal(columns, np.arange(len(own_columns))):
            part = Matrix.from_cells(part.rows, columns[part.columns], part.values, part.row_labels, own_columns)
        return replace(part, column_labels=own_columns, schema=schema, censored=None)

    labels = model.columns.labels.head(len(model.encoding.owners))
    data, skipped = encoded(onto_model(data), skipped and onto_model(skipped), model.encoding, labels)
    rows = _axis(data.row_labels, apart, data.rows, None if skipped is None else skipped.rows)
    return lay_out_on(rows, model.columns, data, skipped, (len(rows.copies), len(model.column_counts)))


def _axis(labels: Labels, apart: bool, *positions: Integers | None) -> Axis:
    occupied = np.full(len(labels), apart)
    for each in positions:
        occupied[np.zeros(0, int) if each is None else each] = True
    return Axis.merging(labels, occupied)


def _coded(coding: FeatureCoding | None, features: Any, axis: Axis, side: str) -> Floats:
    coded = np.zeros((len(axis.copies) + 1, coding.width if coding else 0))
    if features is not None:
        if coding is None:
            raise InputError(f"The model was fitted without {side} features, so it cannot use them. Leave them out.")
        coded[:-1] = coding.encode(Features.of(features, axis.labels), axis.labels)
    return coded


def _folded(model: Model, layout: Layout, coded: Floats, side: int) -> Scorer:
    if not isinstance(model.scorer, Folding):
        raise InputError("This method cannot take in new rows or columns. Fit again with them.")
    return model.scorer.fold(layout, coded, side)


def unusual(model: Model, data: Matrix, columns: Integers) -> tuple[str, ...]:
    """Notes, each with a warning, on new cells that go unused or lie outside the bounds."""
    notes = []
    cell_columns = columns[data.columns]
    unknown = int(np.sum(cell_columns < 0))
    if unknown:
        example = data.column_labels.show(np.argmin(columns))
        if unknown == len(data):
            raise InputError(
                f"None of the new cells is in a column that the model knows: they have ids such as {example}, and the "
                f"model has ids such as {model.columns.labels.show(0)}. Spell the ids the same way in both."
            )
        notes.append(
            f"{unknown:,} cells are in columns that the model has never seen, such as {example}, and go unused."
        )

    encoding = model.encoding
    unusable = encoding.unusable(cell_columns, data.values)
    unusable = unusable[~np.isin(cell_columns[unusable], model.schema.predictors)]  # new rows bring new ids
    if len(unusable):
        what = (
            "a level that the model has never seen"
            if encoding.has_levels[cell_columns[unusable[0]]]
            else "a value that their kind cannot hold"
        )
        notes.append(f"{len(unusable):,} cells hold {what}. They are kept, and go unused.")

    bounds = model.scorer.transform.bounds
    is_outside = bounds.clip(data.values, model.columns.at(cell_columns)) != data.values
    outside = int(np.sum(is_outside & ~encoding.among(encoding.is_encoded, cell_columns)))
    if outside:
        notes.append(
            f"{outside:,} of the new values lie outside the bounds ({bounds.description}). Is their unit right?"
        )
    for note in notes:
        warnings.warn(note, UnseenWarning, stacklevel=5)
    return tuple(notes)


def _with_censored(fold: Callable[[Matrix], Model], data: Matrix, columns: Integers) -> Model:
    """Censored cells are predicted from the exact ones, held to their limits, and then folded in beside those."""
    # With the limits standing for values, this fold has the final slots, and the digests of the rows as given.
    at_limits = fold(data.estimated())
    cells = data.censored and data.censored.select(columns[data.censored.columns] >= 0)
    if cells is None:
        return at_limits

    positions = cells.rows, columns[cells.columns]
    from_exact = fold(replace(data, censored=None))  # its slots differ, since a row may be empty in it
    logged, centres, deviations = _normal_forecasts(from_exact, positions, cells.limits)
    slots = at_limits.slots(*positions)
    bounds = from_exact.scorer.transform.bounds
    posterior = CensoredPosterior.of(cells, slots, (bounds.low, bounds.high), logged, centres, deviations)

    folded = fold(replace(data, censored=cells).estimated(posterior.fills))
    in_slot_order = posterior.take(np.lexsort(slots[::-1]))
    return replace(folded, censored_cells=in_slot_order, digests=at_limits.digests)


def _normal_forecasts(
    model: Model, positions: tuple[Integers, Integers], limits: Floats
) -> tuple[Booleans, Floats, Floats]:
    """Which cells are normal on their logarithms, since they cannot be negative, and each one's mean and deviation."""
    slots = model.slots(*positions)
    scorer = model.scorer.as_observed()
    transform = model.scorer.transform
    logged = (limits > 0) & (transform.log | (transform.bounds.low[slots[1]] >= 0))

    values = scorer.predict(*slots)
    values = np.where(logged, np.maximum(values, limits / 2), values)
    variances = np.add(*scorer.variances(*slots)) if isinstance(scorer, Posterior) else 1.0
    deviations = transform.slopes(values, slots[1]) * np.sqrt(variances)
    deviations = np.maximum(deviations, 1e-3 * np.abs(limits) + 1e-12)

    # By the delta method, a logarithm's deviation is the value's, over the value.
    sizes = np.where(logged, values, 1)
    return logged, np.where(logged, np.log(sizes), values), deviations / sizes


def schema_for_rows(model: Model, positions: Integers) -> Schema:
    """The model's schema for other rows, which stand at these positions among its own, or at −1."""
    return replace(model.schema, variables=model.schema.variables.for_rows(positions))


def fold_rows(model: Model, data: Matrix, skipped: Matrix | None, columns: Integers, features: Any) -> Model:
    return _with_censored(lambda cells: _fold_rows(model, cells, skipped, columns, features), data, columns)


def fold_columns(model: Model, data: Matrix, skipped: Matrix | None, rows: Integers, features: Any) -> Model:
    """`rows` gives the model's position for each of the data's. Cells in rows that it learned nothing of go unused."""
    data = replace(data, censored=data.censored and data.censored.select(rows[data.censored.rows] >= 0))
    columns = np.arange(data.shape[1])
    return _with_censored(lambda cells: _fold_columns(model, cells, skipped, rows, features), data, columns)


def _fold_rows(model: Model, data: Matrix, skipped: Matrix | None, columns: Integers, features: Any) -> Model:
    if model.scorer.transform.log:
        require_above_zero(data, model.encoding.among(model.encoding.is_encoded, columns))
    layout = lay_out_rows(model, data, skipped, columns, features is not None or model.couples_rows)
    marks, counts = digests(layout.cells).astype(np.uint32), layout.cells.counts[0]
    if model.scorer.transform.bounds.fenced:
        layout = replace(layout, cells=model.scorer.transform.bounds.without_outliers(layout.cells))
    known = np.full(data.shape[0], -1)
    if model.schema.variables.axis == "rows" and not data.row_labels.positional:
        known = model.rows.labels.search(data.row_labels.values)
    schema = replace(schema_for_rows(model, known), units=data.schema.units)
    if schema.order is not None and schema.order.axis == "rows":
        schema = replace(schema, order=data.schema.order)
    folded = replace(
        model,
        rows=layout.rows,
        shape=(data.shape[0], model.shape[1]),
        schema=schema,
        scorer=_folded(model, layout, _coded(model.row_coding, features, layout.rows, "row"), 0),
        row_counts=np.append(counts, 0),
        digests=np.append(marks, np.uint32(0)),
        notes=(*data.notes, "These rows were folded into a model fitted on others."),
        censored_cells=None,
    )
    if not model.constants:
        return folded
    known = columns[data.columns] >= 0
    labels = data.row_labels, model.columns.labels.head(model.shape[1])
    cells = Matrix.from_cells(data.rows[known], columns[data.columns[known]], data.values[known], *labels)
    # A level that the model has never seen cannot be a fill.
    cells = cells.select(~np.isin(np.arange(len(cells)), model.encoding.unusable(cells.columns, cells.values)))
    return with_constants(folded, replace(cells, schema=schema), model.constants)


def _fold_columns(model: Model, data: Matrix, skipped: Matrix | None, rows: Integers, features: Any) -> Model:
    if model.scorer.transform.log:
        require_above_zero(data)
    if any(kind.is_encoded for kind in (*data.schema.variables.kinds, model.schema.variables.common)):
        raise InputError("Only columns of plain numbers fold in, and not angles or the like. Fit again with them.")
    informative = model.row_counts[model.rows.at(rows)] > 0

    def onto_model(part: Matrix) -> Matrix:
        part = part.select(informative[part.rows])
        return Matrix.from_cells(rows[part.rows], part.columns, part.values, model.rows.labels, part.column_labels)

    cells, skipped = onto_model(data), skipped and onto_model(skipped)
    if len(data) and not len(cells):
        raise InputError("None of the new cells is in a row that the model knows. Spell the ids the same way in both.")
    axis = _axis(data.column_labels, features is not None, cells.columns, None if skipped is None else skipped.columns)
    layout = lay_out_on(model.rows, axis, cells, skipped, (len(model.row_counts), len(axis.copies)))
    counts = np.append(layout.cells.counts[1], 0)
    return replace(
        model,
        rows=Axis(data.row_labels, np.where(rows < 0, len(model.row_counts) - 1, model.rows.at(rows))),
        columns=axis,
        shape=data.shape,
        schema=replace(
            data.schema,
            variables=Variables.single(model.schema.variables.common, model.schema.variables.one_scale),
            regime=model.schema.regime,
        ),
        scorer=_folded(model, layout, _coded(model.column_coding, features, axis, "column"), 1),
        column_counts=counts,
        digests=digests(layout.cells).astype(np.uint32),
        blank=np.flatnonzero((counts[axis.slots] == 0) & model.scorer.transform.differ_in_unit),
        notes=(*data.notes, "These columns were folded into a model fitted on others."),
        calibration=model.calibration and model.calibration.for_columns(len(counts)),
        ease=None,
        constants=(),
        censored_cells=None,
    )


def without_rows(model: Model) -> Model:
    """What the model learned of the columns. One empty row stands where its own were, and no note is kept."""
    if model.row_coding and any(isinstance(part, KernelCoding) for part in model.row_coding.parts):
        raise InputError("Wide row features are kept as the rows' own, so this model cannot be saved without its rows.")
    order, constants, none = model.schema.order, model.constants, np.zeros(0, int)
    if order is not None and order.axis == "rows":
        order = replace(order, times=np.zeros(1), groups=None if order.groups is None else np.zeros(1, int))
    labels = replace(Labels.range(1), name=model.rows.labels.name)
    empty = Matrix.from_cells(none, none, none, labels, model.columns.labels.head(model.shape[1]))
    # A categorical type lists its levels.
    columns = {name: replace(column, dtype="") for name, column in model.schema.columns.items()}
    units = model.schema.units and model.schema.units.nameless()
    schema = replace(model.schema, columns=columns, units=units)
    scorer = model.scorer.forgetting_rows()
    if model.tidy is not None:
        scorer = replace(model.tidy, inner=without_rows(model.tidy.inner))
    model = replace(model, schema=schema, scorer=scorer, constants=())
    bare = fold_rows(model, replace(empty, schema=replace(schema, order=order)), None, np.arange(model.shape[1]), None)
    bare = replace(bare, constants=tuple(each.nameless() for each in constants if not each.step))
    shared = model.ease and model.ease.without_rare(model.column_counts)
    return replace(bare, ease=shared, notes=("This model holds nothing about any one row. Fold rows into it.",))


def changed_rows(model: Model, data: Matrix, skipped: Matrix | None, rows: Integers, columns: Integers) -> Booleans:
    """Whether each of the data's rows has other cells than those that the model, at `rows`, was fitted on."""
    layout = lay_out_rows(model, data.estimated(), skipped, columns, False)
    own, slots = layout.rows.slots, model.rows.at(rows)
    counts = layout.cells.counts[0][own]
    same = (
        counts == model.row_counts[slots]
        if model.digests is None
        else digests(layout.cells).astype(np.uint32)[own] == model.digests[slots]
    )
    # A row that is named and has no cells asks for what the model knows of it.
    return np.asarray((rows < 0) | ~(same | ((counts == 0) & (not data.row_labels.positional))))

"""A model of other rows or other columns, with the rest of a fit held fixed."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rankfill.censoring.stated import CensoredPosterior
from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.data.labels import Labels
from rankfill.engine.layout import Axis, Layout, lay_out_on
from rankfill.engine.repeats import digests
from rankfill.errors import InputError, UnseenWarning
from rankfill.features.coding import FeatureCoding
from rankfill.features.features import Features
from rankfill.features.kernel import KernelCoding
from rankfill.methods.scorer import Folding, Posterior, Scorer
from rankfill.model.fitting import require_above_zero, scores_of
from rankfill.model.model import Model
from rankfill.recommend.ease import FEWEST_CELLS
from rankfill.tables.observations import Observations


def lay_out_rows(
    model: Model, data: Observations, skipped: Observations | None, columns: Integers, apart: bool
) -> Layout:
    """Other rows' cells on the model's columns. `columns` gives the model's position for each of the data's.

    Cells in columns that the model learned nothing of are left out. Empty rows share a line, unless kept `apart`.
    """
    own, informative = model.columns.labels.head(model.shape[1]), model.counts(np.zeros(0, int), columns)[1] > 0
    schema = replace(model.schema, order=data.schema.order)

    def onto_model(part: Observations) -> Observations:
        if not informative.all():
            part = part.select(informative[part.columns])
        if not np.array_equal(columns, np.arange(len(own))):
            part = Observations.from_cells(part.rows, columns[part.columns], part.values, part.row_labels, own)
        return replace(part, column_labels=own, schema=schema, censored=None)

    labels = model.columns.labels.head(len(model.categories.owners))
    data, skipped = scores_of(onto_model(data), skipped and onto_model(skipped), model.categories, labels)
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
        raise InputError("This method cannot take in new lines. Fit again with them.")
    return model.scorer.fold(layout, coded, side)


def unusual(model: Model, data: Observations, columns: Integers) -> tuple[str, ...]:
    """Notes, each with a warning, on new cells that go unused or lie outside the bounds."""
    notes, bounds = [], model.scorer.transform.bounds
    if unknown := int(np.sum(columns[data.columns] < 0)):
        example = data.column_labels.show(np.argmin(columns))
        if unknown == len(data):
            raise InputError(
                f"None of the new cells is in a column that the model knows: they have ids such as {example}, and the "
                f"model has ids such as {model.columns.labels.show(0)}. Spell the ids the same way in both."
            )
        notes.append(
            f"{unknown:,} cells are in columns that the model has never seen, such as {example}, and go unused."
        )
    lines, sizes = model.columns.at(columns)[data.columns], np.append(model.categories.sizes, 0)
    levels = sizes[np.where(columns < model.shape[1], columns, -1)][data.columns]
    if strange := int(np.sum((data.values >= levels) & (levels > 0))):
        notes.append(f"{strange:,} cells hold a level that the model has never seen. They are kept, and go unused.")
    if outside := int(np.sum((bounds.clip(data.values, lines) != data.values) & (levels == 0))):
        notes.append(f"{outside:,} of the new values lie outside the bounds ({bounds.description}). Check their unit.")
    for note in notes:
        warnings.warn(note, UnseenWarning, stacklevel=5)
    return tuple(notes)


def _with_limits(fold: Callable[[Observations], Model], data: Observations, columns: Integers) -> Model:
    """Censored cells are predicted from the exact ones, held to their limits, and then folded in beside those."""
    model = fold(data.estimated())
    if (cells := data.censored and data.censored.select(columns[data.censored.columns] >= 0)) is None:
        return model
    rough, at = fold(replace(data, censored=None)), (cells.rows, columns[cells.columns])
    lines, transform = rough.slots(*at), rough.scorer.transform
    scorer = rough.scorer.as_observed()
    values = scorer.predict(*lines)
    variances = np.add(*scorer.variances(*lines)) if isinstance(scorer, Posterior) else 1.0
    logged = (cells.limits > 0) & (transform.log | (transform.bounds.low[lines[1]] >= 0))
    values = np.where(logged, np.maximum(values, cells.limits / 2), values)
    deviations = np.maximum(
        transform.slopes(values, lines[1]) * np.sqrt(variances), 1e-3 * np.abs(cells.limits) + 1e-12
    )
    sizes = np.where(logged, values, 1)
    normal = np.where(logged, np.log(sizes), values), deviations / sizes
    censored_cells = CensoredPosterior.of(cells, model.slots(*at), transform.bounds, logged, *normal)
    folded, order = (
        fold(replace(data, censored=cells).estimated(censored_cells.fills)),
        np.lexsort(model.slots(*at)[::-1]),
    )
    return replace(folded, censored_cells=censored_cells.take(order), digests=model.digests)


def fold_rows(
    model: Model, data: Observations, skipped: Observations | None, columns: Integers, features: Any
) -> Model:
    return _with_limits(lambda cells: _fold_rows(model, cells, skipped, columns, features), data, columns)


def fold_columns(
    model: Model, data: Observations, skipped: Observations | None, rows: Integers, features: Any
) -> Model:
    """`rows` gives the model's position for each of the data's. Cells in rows that it learned nothing of go unused."""
    data = replace(data, censored=data.censored and data.censored.select(rows[data.censored.rows] >= 0))
    columns = np.arange(data.shape[1])
    return _with_limits(lambda cells: _fold_columns(model, cells, skipped, rows, features), data, columns)


def _fold_rows(
    model: Model, data: Observations, skipped: Observations | None, columns: Integers, features: Any
) -> Model:
    if model.scorer.transform.log:
        require_above_zero(data)
    layout = lay_out_rows(model, data, skipped, columns, features is not None or model.scorer.couples_rows)
    marks, counts = digests(layout.cells).astype(np.uint32), layout.cells.counts[0]
    if (bounds := model.scorer.transform.bounds).fenced:
        layout = replace(layout, cells=bounds.without_outliers(layout.cells))
    order = model.schema.order
    return replace(
        model,
        rows=layout.rows,
        shape=(data.shape[0], model.shape[1]),
        schema=replace(model.schema, order=data.schema.order) if order and order.axis == "rows" else model.schema,
        scorer=_folded(model, layout, _coded(model.row_coding, features, layout.rows, "row"), 0),
        row_counts=np.append(counts, 0),
        digests=np.append(marks, np.uint32(0)),
        notes=(*data.notes, "These rows were folded into a model fitted on others."),
        censored_cells=None,
    )


def _fold_columns(
    model: Model, data: Observations, skipped: Observations | None, rows: Integers, features: Any
) -> Model:
    if model.scorer.transform.log:
        require_above_zero(data)
    informative = model.counts(rows, np.zeros(0, int))[0] > 0

    def onto_model(part: Observations) -> Observations:
        part = part.select(informative[part.rows])
        return Observations.from_cells(
            rows[part.rows], part.columns, part.values, model.rows.labels, part.column_labels
        )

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
        schema=data.schema,
        scorer=_folded(model, layout, _coded(model.column_coding, features, axis, "column"), 1),
        column_counts=counts,
        digests=digests(layout.cells).astype(np.uint32),
        blank=np.flatnonzero((counts[axis.slots] == 0) & model.scorer.transform.differ_in_unit),
        notes=(*data.notes, "These columns were folded into a model fitted on others."),
        calibration=model.calibration and model.calibration.for_columns(len(counts)),
        ease=None,
        censored_cells=None,
    )


def without_rows(model: Model) -> Model:
    """What the model learned of the columns. One empty row stands where its own were, and no note is kept."""
    if model.row_coding and any(isinstance(part, KernelCoding) for part in model.row_coding.parts):
        raise InputError("Wide row features are kept as the rows' own, so this model cannot be saved without its rows.")
    order, none = model.schema.order, np.zeros(0, int)
    if order is not None and order.axis == "rows":
        order = replace(order, times=np.zeros(1), groups=None if order.groups is None else np.zeros(1, int))
    labels = replace(Labels.range(1), name=model.rows.labels.name)
    empty = Observations.from_cells(none, none, none, labels, model.columns.labels.head(model.shape[1]))
    empty = replace(empty, schema=replace(model.schema, order=order))
    bare = fold_rows(model, empty, None, np.arange(model.shape[1]), None)
    shared = model.ease and model.ease.among(model.column_counts >= FEWEST_CELLS)
    return replace(bare, ease=shared, notes=("This model holds nothing about any one row. Fold rows into it.",))


def changed_rows(
    model: Model, data: Observations, skipped: Observations | None, rows: Integers, columns: Integers
) -> Booleans:
    """Whether each of the data's rows has other cells than those that the model, at `rows`, was fitted on."""
    layout = lay_out_rows(model, data.estimated(), skipped, columns, False)
    own, lines = layout.rows.slots, model.rows.at(rows)
    counts = layout.cells.counts[0][own]
    same = (
        counts == model.row_counts[lines]
        if model.digests is None
        else digests(layout.cells).astype(np.uint32)[own] == model.digests[lines]
    )
    # A row that is named and has no cells asks for what the model knows of it.
    return np.asarray((rows < 0) | ~(same | ((counts == 0) & (not data.row_labels.positional))))


@dataclass(frozen=True, eq=False, kw_only=True)
class Patched(Scorer):
    """Predicts from `fitted` in its own `height` lines, and from `folded` in those after them."""

    fitted: Scorer
    folded: Scorer
    height: int

    def _either(self, name: str, rows: Integers, columns: Integers) -> Floats:
        out, new = np.empty(np.broadcast_shapes(rows.shape, columns.shape)), rows.ravel() >= self.height
        for scorer, part, first in ((self.fitted, ~new, 0), (self.folded, new, self.height)):
            out[part] = getattr(scorer, name)(rows[part] - first, columns if rows.ndim > 1 else columns[part])
        return out

    def scores(self, rows: Integers, columns: Integers) -> Floats:
        return self._either("scores", rows, columns)

    def unclipped(self, rows: Integers, columns: Integers) -> Floats:
        return self._either("unclipped", rows, columns)

    def affinities(self, rows: Integers, columns: Integers) -> Floats:
        return self._either("affinities", rows, columns)


def patched(model: Model, folded: Model, rows: Integers, changed: Booleans) -> Model:
    """A model of `folded`'s rows that takes those not `changed` from the fitted one, where they stand at `rows`."""
    height, own = len(model.row_counts), model.scorer
    slots = np.where(changed, height + folded.rows.slots, model.rows.at(rows)).astype(np.int32)
    scorer = Patched(
        transform=own.transform, description=own.description, fitted=own, folded=folded.scorer, height=height
    )
    counts = np.r_[model.row_counts, folded.row_counts]
    rows_axis, censored_cells = (
        Axis(folded.rows.labels, slots),
        CensoredPosterior.joined(model.censored_cells, folded.censored_cells, height),
    )
    return replace(
        folded, rows=rows_axis, scorer=scorer, row_counts=counts, calibration=None, censored_cells=censored_cells
    )

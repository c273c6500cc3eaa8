"""What a fit should tell its user about particular cells, rows and columns."""

import numpy as np

from rankfill.common.arrays import Integers
from rankfill.data.schema import listed
from rankfill.engine.layout import Layout
from rankfill.model.model import Model
from rankfill.validation import gaps

_NAMED_OUTLIERS = 3
_WELL_FILLED = 4  # where the usual row has this many cells, a row with one is remarkable


def blank_columns(model: Model) -> Integers:
    """Those with no value, where the others say nothing of what theirs would be: any fill would be invented."""
    columns = np.arange(model.shape[1])
    empty = model.column_counts[model.columns.at(columns)] == 0
    order, transform = model.schema.order, model.scorer.transform
    if order is not None and order.axis == "columns":
        return np.flatnonzero(empty & ~model.scorer.continues(model.columns.at(columns)))
    declared = np.array([column.kind == "category" for column in model.schema.values] or False)
    return np.flatnonzero(empty & (transform.differ_in_unit or bool(model.categories) or declared))


def on_cells(model: Model, layout: Layout) -> tuple[str, ...]:
    """`layout` has all the cells, strays included."""
    notes, data, bounds = [], layout.data, model.scorer.transform.bounds
    if len(model.blank):
        names = listed(model.columns.labels.take(model.blank).tolist())
        notes.append(f"Left empty, since they have no value and the other columns do not tell their size: {names}.")
    if bounds.fenced and data is None:
        notes.append(
            f"Values outside {bounds.low_fences[0]:g} to {bounds.high_fences[0]:g} are strays, and not fitted."
        )
    if data is None:
        return tuple(notes)
    if bounds.fenced:
        outliers = np.flatnonzero(~bounds.admits(data.values, layout.columns.slots[data.columns]))
        cells = ", ".join(
            f"{data.values[at]:g} at ({data.row_labels.show(data.rows[at])}, "
            f"{data.column_labels.show(data.columns[at])})"
            for at in outliers[:_NAMED_OUTLIERS]
        )
        more = f" and {len(outliers) - _NAMED_OUTLIERS} more" * (len(outliers) > _NAMED_OUTLIERS)
        notes.append(f"Far from every other value, so kept as given but not fitted: {cells}{more}.")
    counts = layout.cells.counts[0][layout.rows.slots]
    if np.median(counts) >= _WELL_FILLED and (thin := np.flatnonzero(counts == 1)).size and not gaps.is_sparse(data):
        notes.append(
            f"Rows with a single value, whose fills rest on little: {listed(data.row_labels.take(thin).tolist())}."
        )
    return tuple(notes)

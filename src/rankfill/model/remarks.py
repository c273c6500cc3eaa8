"""What a fit should tell its user about particular cells, rows and columns."""

import numpy as np
import polars as pl

from rankfill.common.arrays import Booleans, Integers
from rankfill.data.labels import label_series
from rankfill.data.matrix import Matrix
from rankfill.data.regime import Regime
from rankfill.data.schema import listed
from rankfill.engine.layout import Layout
from rankfill.kinds.angle import Angle
from rankfill.model.model import Model
from rankfill.transforms.bounds import Bounds
from rankfill.transforms.encoding import Encoding
from rankfill.validation.holdout import ValidatingMethod

ORDERED = (
    'Each row is much like the one before. If they are in the order of time, say so: --order rows, or order="rows".'
)

_FEWEST_ORDERED = 30  # rows, to tell
_MOST_COMPARED = 200_000  # cells
_MOST_NAMED = 3
_WELL_FILLED = 4  # where the usual row has this many cells, a row with one is remarkable


def blank_columns(model: Model) -> Integers:
    """Those with no value, where the others say nothing of what theirs would be: any fill would be invented."""
    slots = model.columns.at(np.arange(model.shape[1]))
    empty = model.column_counts[slots] == 0
    order, variables = model.schema.order, model.schema.variables
    if order is not None and order.axis == "columns":
        return np.flatnonzero(empty & ~model.scorer.continues(slots))
    own_units = model.scorer.transform.differ_in_unit or not model.encoding.is_identity
    has_levels = variables.columns_where(lambda kind: kind.has_levels, len(slots))
    return np.flatnonzero(empty & (own_units | has_levels | _may_be_anything(model, empty)))


def _may_be_anything(model: Model, empty: Booleans) -> Booleans:
    """An empty column of a table could as well be one of remarks, unless it is numbered like others, as Q7 is."""
    schema, labels = model.schema, model.columns.labels.head(model.shape[1])
    if not empty.any() or schema.layout != "wide" or schema.regime.is_sparse or model.column_coding is not None:
        return np.zeros(len(empty), bool)
    stems = label_series(labels).cast(pl.String).str.replace_all("[0-9]+", "").to_numpy()
    is_declared = schema.variables.columns_where(lambda kind: kind.declared, len(empty))
    return np.asarray(~(np.isin(stems, stems[~empty]) | is_declared))


def on_cells(model: Model, layout: Layout) -> list[str]:
    """`layout` has all the cells, outliers included."""
    notes = []
    if model.schema.variables.axis == "rows":
        directions = [label for label in model.rows.labels.values.tolist() if Angle.is_named_by(str(label))]
        if directions:
            notes.append(
                f"A series across a row is never an angle, so 359 lies far from 0 in {listed(directions)}. For that, "
                "put the times down the rows: in a long file, name them with --row (row= in Python)."
            )
    if model.scorer.transform.bounds.fenced:
        notes.append(_on_outliers(model.scorer.transform.bounds, layout))
    if layout.data is not None and not model.schema.regime.is_sparse:
        counts = layout.cells.counts[0][layout.rows.slots]
        thin = layout.rows.labels.take(np.flatnonzero(counts == 1))
        if len(thin) and np.median(counts) >= _WELL_FILLED:
            notes.append(f"Rows with a single value, whose fills rest on little: {listed(thin.tolist())}.")
    return notes


def on_order(model: Model, data: Matrix) -> list[str]:
    """Where the table has an order that the fit did not use, or looks as if it had one; and on any constants."""
    notes = []
    if data.schema.order is None:
        is_explained = data.schema.units is not None or any("no order" in note for note in data.notes)
        notes += [ORDERED] if not is_explained and looks_ordered(data) else []
    elif not isinstance(model.settings.method, ValidatingMethod):
        notes.append("The order in time is not used, since only the default method has a model of time.")
    elif data.schema.regime is Regime.SPARSE:
        notes.append(
            "The order in time is not used, since under a twentieth of all units by all times have a value. To use it, "
            "round the times to a coarser step, or give a table with a row for each record: --layout wide."
        )
    for constants in model.constants:
        if constants.step:
            notes.append("Some series never change at one time of the day, week or year, and keep that value there.")
        else:
            names = data.column_labels.take(np.flatnonzero(constants.column_classes >= 0)).tolist()
            notes.append(
                f"No unit has two different values of these, so each unit keeps its own value: {listed(names)}."
            )
    return notes


def looks_ordered(data: Matrix) -> bool:
    """Whether values are like those in the row before, in most columns. One sorted column is not enough."""
    if data.schema.order is not None or data.is_long or data.shape[0] < _FEWEST_ORDERED:
        return False

    sample = slice(_MOST_COMPARED)
    cells_above = data.find(data.rows[sample] - 1, data.columns[sample])
    paired = cells_above >= 0
    columns = data.columns[sample][paired]
    size = np.abs(data.values[sample]).max(initial=0) or 1  # so that no square overflows
    values = data.values[sample][paired] / size
    previous_values = data.values[cells_above[paired]] / size

    counts = np.bincount(columns)
    means = np.bincount(columns, values) / np.maximum(counts, 1)
    steps = np.bincount(columns, (values - previous_values) ** 2)
    spreads = np.bincount(columns, (values - means[columns]) ** 2)

    # Independent rows would give steps of twice the spread.
    judged = (counts >= _FEWEST_ORDERED / 2) & (spreads > 0)
    return bool(judged.any() and np.mean(steps[judged] < 0.5 * spreads[judged]) > 0.5)


def _on_outliers(bounds: Bounds, layout: Layout) -> str:
    data = layout.data
    if data is None:
        return f"Values outside {bounds.low_fences[0]:g} to {bounds.high_fences[0]:g} are outliers, and not fitted."
    outliers = np.flatnonzero(~bounds.admits(data.values, layout.columns.slots[data.columns]))
    return f"Outliers far from every other value, which are kept as given but not fitted: {_named(data, outliers)}."


def on_encoded(data: Matrix) -> tuple[str, ...]:
    """A note on any values that have no encoding."""
    unused = Encoding(data.schema.variables, data.shape[1]).unusable(data.columns, data.values)
    if not len(unused):
        return ()
    return (f"Values that their kinds cannot hold are kept as given but not fitted: {_named(data, unused)}.",)


def _named(data: Matrix, cells: Integers) -> str:
    named = ", ".join(
        f"{data.values[cell]:g} at ({data.row_labels.show(row)}, {data.column_labels.show(column)})"
        for cell, row, column in zip(cells[:_MOST_NAMED], data.rows[cells], data.columns[cells], strict=False)
    )
    return named if len(cells) <= _MOST_NAMED else f"{named} and {len(cells) - _MOST_NAMED} more"

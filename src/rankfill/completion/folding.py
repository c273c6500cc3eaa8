"""A model for new rows, with the columns held fixed."""

import warnings
from dataclasses import replace
from typing import Any

import numpy as np

from rankfill.common.arrays import Integers
from rankfill.data import Features, Observations
from rankfill.engine.cells import Local, local_cells
from rankfill.engine.layout import Axis, Layout
from rankfill.engine.shard import Shard
from rankfill.errors import InputError, UnseenWarning
from rankfill.model import Model
from rankfill.model.fitting import logarithms
from rankfill.propensity import FactoredPropensity


def cells_by_line(
    rows: Integers, columns: Integers, values: Any, shape: tuple[int, int], weights: Any = None
) -> Local[Shard]:
    """Cells from lines in any order."""
    order = np.lexsort((columns, rows))
    return local_cells(rows[order], columns[order], values[order], shape, None if weights is None else weights[order])


def fold(model: Model, data: Observations, columns: Integers, skipped: Observations | None, features: Any) -> Model:
    """`columns` gives the model's position for each of the data's columns."""
    if features is not None and model.row_coding is None:
        raise InputError("The model was fitted without row features, so it cannot use them. Leave them out.")
    lines, width = model.columns.at(columns), len(model.column_counts)
    informative = model.column_counts[lines] > 0
    notes = data.notes
    if unknown := int(np.sum(columns[data.columns] < 0)):
        example = data.column_labels.show(np.argmin(columns))
        if unknown == len(data):
            raise InputError(
                f"None of the new cells is in a column that the model knows: they have ids such as {example}, and the "
                f"model has ids such as {model.columns.labels.show(0)}. Spell the ids the same way in both."
            )
        notes += (f"{unknown:,} cells are in columns that the model has never seen, such as {example}, and go unused.",)
        warnings.warn(notes[-1], UnseenWarning, stacklevel=3)
    low, high = model.bounds.at(columns[data.columns])
    if outside := int(np.sum((data.values < low) | (data.values > high))):
        notes += (f"{outside:,} of the new values lie outside {model.bounds.description}. Check their unit.",)
        warnings.warn(notes[-1], UnseenWarning, stacklevel=3)
    data = data.select(informative[data.columns])
    values = logarithms(data).values if model.log else data.values

    # Rows with features each keep a line. Otherwise the empty ones share one.
    occupied = np.full(data.shape[0], features is not None)
    for part in (data,) if skipped is None else (data, skipped):
        occupied[part.rows] = True
    rows = Axis.merging(data.row_labels, occupied)
    shape = len(rows.copies), width
    cells = mask = cells_by_line(rows.slots[data.rows], lines[data.columns], values, shape)
    if skipped is not None:
        skipped = skipped.select(informative[skipped.columns])
        seen = np.r_[np.ones(len(data)), np.zeros(len(skipped))]
        both = rows.slots[np.r_[data.rows, skipped.rows]], lines[np.r_[data.columns, skipped.columns]]
        mask = cells_by_line(*both, seen, shape, seen)
    layout = Layout(rows, model.columns, cells, mask)

    coded = np.zeros((shape[0] + 1, model.row_coding.width if model.row_coding else 0))
    if features is not None and model.row_coding is not None:
        coded[:-1] = model.row_coding.encode(Features.of(features, data.row_labels), data.row_labels)
    propensity = model.propensity.fold(layout) if isinstance(model.propensity, FactoredPropensity) else None
    return replace(
        model,
        rows=rows,
        shape=(data.shape[0], model.shape[1]),
        row_counts=np.append(cells.counts[0], 0),
        estimate=model.estimate.fold(layout, propensity, coded),
        propensity=propensity,
        notes=(*notes, "These rows were folded into a model fitted on others."),
        certificate=None,
    )

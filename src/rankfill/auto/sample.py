"""A sample of a very tall table's rows. Once its columns are learned from those, the rest are only folded in."""

from dataclasses import replace

import numpy as np

from rankfill.data.labels import Labels
from rankfill.data.matrix import Matrix
from rankfill.engine.layout import Axis, lay_out_on
from rankfill.methods.base import Problem

_FEWEST_ROWS, _ROWS_A_COLUMN = 15_000, 200
_CELLS_A_COLUMN = 500  # a rare column brings this many of its own rows


def sample_of(problem: Problem) -> Problem | None:
    """None where the rows are few, or depend on each other, or some have features and no cells."""
    layout, covariates, (height, width) = problem.layout, problem.covariates[0], problem.layout.shape
    size = max(_FEWEST_ROWS, _ROWS_A_COLUMN * width)
    if (
        layout.cells.shape[0] < 2 * size
        or len(covariates.extra) > 1
        or (problem.order and problem.order.axis == "rows")
    ):
        return None
    data, random = problem.data, np.random.default_rng([problem.seed, size])
    chosen = random.random(height) < size / height
    counts = layout.cells.counts[1][layout.columns.slots]
    for column in np.flatnonzero((counts > 0) & (counts * size < _CELLS_A_COLUMN * height)):
        chosen[random.permutation(data.rows[data.columns == column])[:_CELLS_A_COLUMN]] = True
    places, labels = np.cumsum(chosen) - 1, Labels.range(int(chosen.sum()))
    occupied = np.zeros(len(labels), bool)

    def taken(part: Matrix) -> Matrix:
        part = part.select(chosen[part.rows])
        occupied[places[part.rows]] = True
        own = Matrix.from_cells(places[part.rows], part.columns, part.values, labels, part.column_labels)
        return replace(own, schema=part.schema)

    parts = taken(data), layout.skipped and taken(layout.skipped)
    rows = Axis.merging(labels, occupied)
    known = np.zeros((len(rows.copies), covariates.known.shape[1]))
    known[rows.slots] = covariates.known[layout.rows.slots[chosen]]
    sample = problem.on_layout(lay_out_on(rows, layout.columns, *parts))
    return replace(sample, covariates=(replace(covariates, known=known), problem.covariates[1]))

"""A sample of a very tall table's rows. Once its columns are learned from those, the rest are only folded in."""

from dataclasses import replace

import numpy as np

from rankfill.common.arrays import Booleans
from rankfill.data.labels import Labels
from rankfill.data.matrix import Matrix
from rankfill.engine.layout import Axis, lay_out_on
from rankfill.methods.base import Problem

_FEWEST_ROWS = 15_000
_ROWS_A_COLUMN = 200
_ROWS_A_UNIT = 10
_CELLS_A_COLUMN = 500  # a rare column brings this many of its own rows


def sample_of(problem: Problem) -> Problem | None:
    """None where the rows are few, or depend on each other, or some have features and no cells."""
    layout = problem.layout
    size = max(_FEWEST_ROWS, _ROWS_A_COLUMN * layout.shape[1])
    has_few_rows = layout.cells.shape[0] < 2 * size
    has_extra_rows = len(problem.covariates[0].extra) > 1
    rows_are_times = problem.order is not None and problem.order.axis == "rows"
    if has_few_rows or has_extra_rows or rows_are_times:
        return None
    return _on_rows(problem, _choose_rows(problem, size))


def _choose_rows(problem: Problem, size: int) -> Booleans:
    """About `size` at random, and more for the columns that would get few cells from those."""
    layout = problem.layout
    data = problem.data
    height = layout.shape[0]
    random = np.random.default_rng([problem.seed, size])
    chosen = random.random(height) < size / height
    units = problem.schema.units
    if units is not None and units.axis == "rows" and len(units.names) > size / _ROWS_A_UNIT:
        # Small units come whole, or nothing would show how alike their rows are.
        chosen = np.where(units.members < 0, chosen, chosen[units.members])

    counts = layout.cells.counts[1][layout.columns.slots]
    is_rare = (counts > 0) & (counts * size < _CELLS_A_COLUMN * height)
    for column in np.flatnonzero(is_rare):
        observed_rows = data.rows[data.columns == column]
        chosen[random.permutation(observed_rows)[:_CELLS_A_COLUMN]] = True
    return chosen


def _on_rows(problem: Problem, chosen: Booleans) -> Problem:
    """With only the chosen rows, numbered afresh, on the same column slots."""
    layout = problem.layout
    new_rows = np.cumsum(chosen) - 1
    labels = Labels.range(int(chosen.sum()))

    schema = replace(problem.schema, units=problem.schema.units and problem.schema.units.take(chosen))

    def renumbered(matrix: Matrix) -> Matrix:
        kept = matrix.select(chosen[matrix.rows])
        cells = Matrix.from_cells(new_rows[kept.rows], kept.columns, kept.values, labels, kept.column_labels)
        censored = kept.censored
        if censored is not None:  # their estimates must not be held out as if they were values
            censored = censored.moved(np.where(chosen, new_rows, -1)[censored.rows], censored.columns)
        return replace(cells, schema=schema, censored=censored)

    data = renumbered(problem.data)
    skipped = layout.skipped and renumbered(layout.skipped)
    occupied = np.full(len(labels), schema.units is not None)
    occupied[data.rows] = True
    if skipped:
        occupied[skipped.rows] = True
    rows = Axis.merging(labels, occupied)

    row_covariates, column_covariates = problem.covariates
    known = np.zeros((len(rows.copies), row_covariates.known.shape[1]))
    known[rows.slots] = row_covariates.known[layout.rows.slots[chosen]]
    sample = problem.on_layout(lay_out_on(rows, layout.columns, data, skipped))
    return replace(sample, schema=schema, covariates=(replace(row_covariates, known=known), column_covariates))

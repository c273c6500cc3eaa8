"""A model's answers on a table, a block at a time: fills, draws and predictions.

The table's rows are the model's, and `columns` gives the model's position for each of its columns.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import polars as pl

from rankfill.common.arrays import Array, Floats, Integers
from rankfill.common.progress import announce
from rankfill.data.labels import Labels, identity, label_series
from rankfill.engine import tables, threads
from rankfill.engine.cells import Cells, gathered, local_cells
from rankfill.errors import InputError
from rankfill.io.completed import Fill
from rankfill.io.destination import is_written_long
from rankfill.methods.scorer import Drawing, Factored
from rankfill.model.folding import lay_out_rows
from rankfill.model.model import Model
from rankfill.tables.observations import Observations
from rankfill.tables.roles import unused_name
from rankfill.transforms.encoding import drawn, probabilities

_BLOCK_PAIRS = 1 << 20


@dataclass(frozen=True, eq=False)
class AlignedData:
    data: Observations
    skipped: Observations | None
    columns: Integers

    def emptied(self, dense: Floats) -> Floats:
        if self.skipped is not None:
            dense[self.skipped.rows, self.skipped.columns] = np.nan
        return dense


def filled(model: Model, aligned: AlignedData) -> Floats:
    aligned.data.require_dense()
    dense, rows = np.empty(aligned.data.shape), np.arange(aligned.data.shape[0])[:, None]

    def block(part: slice) -> None:
        dense[part] = model.predict(rows[part], aligned.columns)

    threads.each(block, tables.slices(len(dense), dense.shape[1] // 4))
    return aligned.emptied(dense)


def fill_of(model: Model, aligned: AlignedData, level: float | None) -> Fill:
    """For writing a completed table."""

    def fill(rows: Integers, columns: Integers) -> dict[str, Array]:
        # The gaps of a block of rows are most of it, and one matrix product is far quicker than a product a cell.
        first, last = (rows[0], rows[-1]) if len(rows) else (0, 0)
        values = model.predict(np.arange(first, last + 1)[:, None], aligned.columns)[rows - first, columns]
        if aligned.skipped is not None:
            values[aligned.skipped.find(rows, columns) >= 0] = np.nan
        answer = {"value": values, **_ends(model, rows, aligned.columns[columns], level)}
        return (
            answer | {"supported": model.supported(rows, aligned.columns[columns])}
            if is_written_long(aligned.data)
            else answer
        )

    return fill


def _ends(model: Model, rows: Integers, columns: Integers, level: float | None) -> dict[str, Array]:
    return {} if level is None else dict(zip(("low", "high"), model.interval(rows, columns, level), strict=True))


def draws(model: Model, aligned: AlignedData, count: int, seed: int) -> Iterator[Floats]:
    """Whole tables of values that their columns can hold."""
    scorer, categories, random = model.scorer, model.categories, np.random.default_rng(seed)
    if not isinstance(scorer, Drawing):
        raise InputError("Only the default method and 'bayes' have a posterior to draw from. Fit with one of them.")
    aligned.data.require_dense()
    positions = np.r_[aligned.columns, len(categories.sizes) : len(categories.owners)]
    rows, columns = model.slots(np.arange(aligned.data.shape[0]), positions)
    width, places = len(aligned.columns), {int(position): at for at, position in enumerate(positions)}
    for draw in scorer.draws(_cells_by_line(model, aligned), rows, columns, count, random):
        values = scorer.transform.bounds.legal(draw[:, :width], columns[:width], random)
        for column, scores in categories.places.items():
            own = np.clip(draw[:, [places[score] for score in scores]], 0, 1)
            values[:, places[column]] = drawn(probabilities(own, categories.sizes[column]), random)
        if model.censored_cells is not None:
            found, cells = model.censored_cells.find(rows[:, None], columns[:width])
            values[found] = model.censored_cells.quantiles(cells, random.uniform(1e-12, 1, len(cells)))
        yield aligned.emptied(model.blanked(values, aligned.columns, False))


def _cells_by_line(model: Model, aligned: AlignedData) -> Cells:
    data = aligned.data
    if data.censored is not None:
        data = data.estimated(model.predict(data.censored.rows, aligned.columns[data.censored.columns]))
    layout = lay_out_rows(model, data, None, aligned.columns, apart=True)
    rows, columns, values = gathered(model.scorer.transform.bounds.without_outliers(layout.cells))
    order = np.lexsort((columns, rows := model.rows.slots[rows]))
    return local_cells(rows[order], columns[order], values[order], (len(model.row_counts), len(model.column_counts)))


def with_levels(model: Model, values: Floats, columns: Integers) -> Array:
    """Predictions with each category's as its level, which makes them an array of objects."""
    asked = [column for column in model.categories.places if np.any(columns == column)]
    out: Array = values.astype(object) if asked else values
    for column in asked:
        levels = np.fromiter(model.schema.values[column].levels, object)
        out[columns == column] = levels[values[columns == column].astype(int)]
    return out


def id_names(rows: Labels, columns: Labels) -> list[str]:
    first = rows.name or "row"
    return [first, unused_name(columns.name or "column", [first])]


def predictions(
    model: Model, ids: tuple[pl.Series, pl.Series], rows: Integers, columns: Integers, level: float | None
) -> Iterator[pl.DataFrame]:
    """A line for each pair of ids, in the order given. A category's prediction stands in `level`."""
    names = id_names(model.rows.labels, model.columns.labels)
    for start in range(0, max(len(rows), 1), _BLOCK_PAIRS):
        block = slice(start, start + _BLOCK_PAIRS)
        cells = rows[block], columns[block]
        values = model.predict(*cells)
        answer: dict[str, Array | pl.Series] = {"value": model.blanked(values.copy(), cells[1], True)}
        if model.categories:
            levels = zip(
                with_levels(model, values, cells[1]), np.isnan(answer["value"]) & ~np.isnan(values), strict=True
            )
            answer["level"] = pl.Series([identity(each) if asked else None for each, asked in levels], dtype=pl.String)
        answer |= {**_ends(model, *cells, level), "supported": model.supported(*cells)}
        table = [side[block].alias(name) for side, name in zip(ids, names, strict=True)]
        yield pl.DataFrame(table + [pl.Series(unused_name(name, names), each) for name, each in answer.items()])
        announce("Writing", min(block.stop, len(rows)), len(rows))


def factor_frame(model: Model, side: int) -> pl.DataFrame:
    if not isinstance(model.scorer, Factored):
        raise InputError("This fit has no factors. Those of the fit that it came from are its columns'.")
    parts, transform, axis = model.scorer.factors(), model.scorer.transform, (model.rows, model.columns)[side]
    numbers = {"centre": transform.centres, "scale": transform.scales} if side else {}
    numbers |= {"offset": parts[2 + side]} | {f"factor_{at + 1}": factor for at, factor in enumerate(parts[side].T)}
    ids = label_series(axis.labels, unused_name(axis.labels.name or ("row", "column")[side], numbers))
    return pl.DataFrame([ids, *(pl.Series(name, column[axis.slots]) for name, column in numbers.items())])

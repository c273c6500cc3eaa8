"""A model's answers on a table, a block at a time: fills, draws and predictions.

The table's rows are the model's, and `columns` gives the model's position for each of its columns.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

from rankfill.common.arrays import Array, Booleans, Floats, Integers
from rankfill.common.progress import announce
from rankfill.data.labels import identity, label_series
from rankfill.engine import tables, threads
from rankfill.engine.cells import Cells, gathered, local_cells
from rankfill.errors import InputError
from rankfill.io.completed import Fill
from rankfill.io.destination import is_written_long
from rankfill.methods.scorer import Drawing, Factored
from rankfill.model.folding import lay_out_rows
from rankfill.model.model import AlignedData, Model
from rankfill.recommend.ranking import id_names
from rankfill.tables.roles import unused_name

_BLOCK_PAIRS = 1 << 20


def filled(model: Model, aligned: AlignedData) -> Any:
    """In the input's own form."""
    records = aligned.data.records
    if records is not None:
        values = fill_of(model, aligned, None)(records.rows, records.columns)["value"]
        return records.observed_in(aligned.data).rebuild(values[:, None])

    aligned.data.require_dense()
    dense, rows = np.empty(aligned.data.shape), np.arange(aligned.data.shape[0])[:, None]

    def block(part: slice) -> None:
        dense[part] = model.predict(rows[part], aligned.columns)

    threads.each(block, tables.slices(len(dense), dense.shape[1] // 4))
    return aligned.data.rebuild(aligned.emptied(dense))


def fill_of(model: Model, aligned: AlignedData, level: float | None) -> Fill:
    """For writing a completed table."""

    def fill(rows: Integers, columns: Integers) -> dict[str, Array]:
        if aligned.data.records is None:
            # The gaps of a block of rows are most of it, and one matrix product is far quicker than a product a cell.
            first, last = (rows[0], rows[-1]) if len(rows) else (0, 0)
            values = model.predict(np.arange(first, last + 1)[:, None], aligned.columns)[rows - first, columns]
        else:
            values = model.predict(rows, aligned.columns[columns])
        values[np.isin(columns, aligned.data.schema.predictors)] = np.nan
        if aligned.skipped is not None:
            values[aligned.skipped.find(rows, columns) >= 0] = np.nan
        answer = {"value": values, **_ends(model, rows, aligned.columns[columns], level)}
        if is_written_long(aligned.data):
            answer["supported"] = model.supported(rows, aligned.columns[columns])
        return answer

    return fill


def _ends(model: Model, rows: Integers, columns: Integers, level: float | None) -> dict[str, Array]:
    return {} if level is None else dict(zip(("low", "high"), model.interval(rows, columns, level), strict=True))


def draws(model: Model, aligned: AlignedData, count: int, seed: int) -> Iterator[Floats]:
    """Whole tables of values that their variables can hold."""
    scorer, encoding = model.scorer, model.encoding
    if model.tidy is not None:
        yield from _rearranged_draws(model, aligned, count, seed)
        return
    if not isinstance(scorer, Drawing):
        if model.clicks:
            raise InputError("Clicks have no values to draw. Use `recommend` or `propensity` for what rows choose.")
        raise InputError("Only the default method and 'bayes' have a posterior to draw from. Fit with one of them.")
    aligned.data.require_dense()
    random = np.random.default_rng(seed)
    # The table's own columns, then the further numbers of its encoded variables.
    positions = np.r_[aligned.columns, encoding.width : len(encoding.owners)]
    rows, columns = model.slots(np.arange(aligned.data.shape[0]), positions)
    for numbers in scorer.draws(_cells_by_slot(model, aligned), rows, columns, count, random):
        values = _decoded(model, numbers, aligned.columns, random)
        if model.censored_cells is not None:
            found, cells = model.censored_cells.find(rows[:, None], columns[: len(aligned.columns)])
            values[found] = model.censored_cells.quantiles(cells, random.uniform(1e-12, 1, len(cells)))
        for constants in model.constants:
            values = constants.in_draw(values, aligned.columns)
        yield aligned.emptied(model.blanked(values, aligned.columns))


def _rearranged_draws(model: Model, aligned: AlignedData, count: int, seed: int) -> Iterator[Floats]:
    assert model.tidy is not None
    positions = np.arange(aligned.data.shape[0])
    rows, columns = model.slots(positions[:, None], aligned.columns)
    cells = model.tidy.coordinates.inward(rows, columns)
    for values in draws(model.tidy.inner, aligned.in_tidy_form(model, positions), count, seed):
        yield aligned.emptied(model.tidy.bounded(values[cells], columns))


def _decoded(model: Model, numbers: Floats, columns: Integers, random: np.random.Generator) -> Floats:
    """Each variable's kind makes values of its drawn numbers."""
    variables, encoding = model.schema.variables, model.encoding
    values = np.empty((len(numbers), len(columns)))
    if variables.axis == "rows":
        for kind, members in variables.grouped("rows", np.arange(len(numbers))):
            values[members] = kind.draw(numbers[members, :, None], random)
        return values
    plain = np.flatnonzero(~encoding.among(encoding.is_encoded, columns))
    for kind, members in variables.grouped("columns", columns[plain]):
        # An id never seen has a single number, which is too few for an encoded kind.
        values[:, plain[members]] = np.nan if kind.width > 1 else kind.draw(numbers[:, plain[members], None], random)
    for column, (own,) in encoding.cells_by_column(columns):
        further = encoding.places[column][1:] - encoding.width + len(columns)
        values[:, own] = encoding.kind(column).draw(numbers[:, np.r_[own, further]], random)
    return values


def _cells_by_slot(model: Model, aligned: AlignedData) -> Cells:
    data = aligned.data
    if data.censored is not None:
        data = data.estimated(model.predict(data.censored.rows, aligned.columns[data.censored.columns]))
    layout = lay_out_rows(model, data, None, aligned.columns, apart=True)
    rows, columns, values = gathered(model.scorer.transform.bounds.without_outliers(layout.cells))
    rows = model.rows.slots[rows]
    order = np.lexsort((columns, rows))
    return local_cells(rows[order], columns[order], values[order], (len(model.row_counts), len(model.column_counts)))


def with_levels(model: Model, values: Floats, columns: Integers) -> Array:
    """With each level in place of its position. If there is any, they are an array of objects."""
    named: Array = values
    for column, cells in model.encoding.cells_by_column(columns):
        levels = np.fromiter(model.encoding.kind(column).levels, object)
        cells = cells[~np.isnan(values[cells])]
        if len(levels) and len(cells):
            named = values.astype(object) if named is values else named
            named[cells] = levels[values[cells].astype(int)]
    return named


def predictions(
    model: Model, ids: tuple[pl.Series, pl.Series], rows: Integers, columns: Integers, level: float | None
) -> Iterator[pl.DataFrame]:
    """A record for each pair of ids, in the order given. Levels stand in columns of text, beside those of numbers."""
    names = id_names(model.rows.labels, model.columns.labels)
    encoding = model.encoding
    has_order = any(kind.levels and not kind.is_nominal for kind in model.schema.variables.kinds)
    for start in range(0, max(len(rows), 1), _BLOCK_PAIRS):
        block = slice(start, start + _BLOCK_PAIRS)
        cells = rows[block], columns[block]
        is_level = encoding.among(encoding.has_levels, cells[1])
        answer: dict[str, Array | pl.Series] = {}
        for name, values in {"value": model.predict(*cells), **_ends(model, *cells, level)}.items():
            answer[name] = np.where(is_level, np.nan, values) if is_level.any() else values
            if encoding.has_levels.any() if name == "value" else has_order:
                texts = _level_texts(model, values, cells[1], is_level)
                answer["level" if name == "value" else f"{name}_level"] = texts
        answer["supported"] = model.supported(*cells)
        table = [side[block].alias(name) for side, name in zip(ids, names, strict=True)]
        yield pl.DataFrame(table + [pl.Series(unused_name(name, names), each) for name, each in answer.items()])
        announce("Writing", min(block.stop, len(rows)), len(rows))


def _level_texts(model: Model, values: Floats, columns: Integers, is_level: Booleans) -> pl.Series:
    cells = zip(with_levels(model, values, columns), is_level & ~np.isnan(values), strict=True)
    return pl.Series([identity(level) if wanted else None for level, wanted in cells], dtype=pl.String)


def factor_frame(model: Model, side: int) -> pl.DataFrame:
    if not isinstance(model.scorer, Factored):
        raise InputError("This fit has no factors. Those of the fit that it came from are its columns'.")
    parts, transform, axis = model.scorer.factors(), model.scorer.transform, (model.rows, model.columns)[side]
    numbers = {"centre": transform.centres, "scale": transform.scales} if side else {}
    numbers |= {"offset": parts[2 + side]} | {f"factor_{at + 1}": factor for at, factor in enumerate(parts[side].T)}
    ids = label_series(axis.labels, unused_name(axis.labels.name or ("row", "column")[side], numbers))
    return pl.DataFrame([ids, *(pl.Series(name, column[axis.slots]) for name, column in numbers.items())])

"""A fit's answers as tables, a block at a time and by position, so that no id is looked up twice."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from rankfill.cli.running import say
from rankfill.common.arrays import Array, Integers
from rankfill.common.progress import announce
from rankfill.completion import Completion
from rankfill.completion.matching import Matched
from rankfill.completion.ranking import list_names, top_batches
from rankfill.data import Observations
from rankfill.data.forms import unused_name
from rankfill.engine import threads
from rankfill.io import label_series, write_completed
from rankfill.io.destination import is_written_long
from rankfill.model import Model

_BLOCK_PAIRS = 1 << 20


def write_filled(fit: Completion, destination: str, level: float | None) -> None:
    model, matched = fit._model, fit._matched
    assert matched is not None

    def fill(rows: Integers, columns: Integers) -> dict[str, Array]:
        # The gaps of a block of rows are most of it, and one matrix product is far quicker than a product a cell.
        first, last = (rows[0], rows[-1]) if len(rows) else (0, 0)
        scores = model.score_grid(matched.rows[first : last + 1], matched.columns)[rows - first, columns]
        cells = matched.rows[rows], matched.columns[columns]
        answer = {"value": model.values_of(scores, cells[1]), **_ends(fit, *cells, level)}
        if matched.skipped is not None:
            answer["value"][matched.skipped.find(rows, columns) >= 0] = np.nan
        return answer | {"supported": model.supported(*cells)} if is_written_long(matched.data) else answer

    with threads.using(fit._threads):
        write_completed(matched.data, fill, destination)


def _ends(fit: Completion, rows: Integers, columns: Integers, level: float | None) -> dict[str, Array]:
    if level is None:
        return {}
    ends = fit._interval(rows, columns, level=level) if len(rows) else (np.zeros(0), np.zeros(0))
    return dict(zip(("low", "high"), ends, strict=True))


def predictions(fit: Completion, pairs: tuple[Array, Array], level: float | None) -> Iterator[pl.DataFrame]:
    """A line for each pair, in the order given."""
    model = fit._model
    _, rows, columns = fit._locate(*pairs)
    names = list_names(model.rows.labels, model.columns.labels)[:2]
    for start in range(0, max(len(rows), 1), _BLOCK_PAIRS):
        block = slice(start, start + _BLOCK_PAIRS)
        cells = rows[block], columns[block]
        answer = {"value": model.predict(*cells), **_ends(fit, *cells, level), "supported": model.supported(*cells)}
        table = [label_series(ids[block], name) for ids, name in zip(pairs, names, strict=True)]
        yield pl.DataFrame(table + [pl.Series(unused_name(name, names), each) for name, each in answer.items()])
        announce("Writing", min(block.stop, len(rows)), len(rows))


def rankings(fit: Completion, data: Observations, count: int, skip: Any, features: Any) -> tuple[Any, int]:
    """Batches of each row's best columns, the model's own rows first; and how many others were folded in."""
    model = fit._model
    matched = Matched.of(model, data, skip, new_rows=True)
    data, positions = matched.data, _fitted_rows(model, matched.data)
    new = positions < 0
    groups = [(model, replace(matched, rows=positions), np.flatnonzero(~new))]
    if new.any():
        # If every cell of the file is in an unknown column, the ids are misspelled, and `fold_in` says so.
        usable = matched.columns[data.columns] >= 0
        cells = data.select(new[data.rows] & (usable | ~usable.any()))
        if unknown := np.count_nonzero(new[data.rows]) - len(cells):
            say(f"Left out {unknown:,} cells in columns that the model has never seen.")
        folded = fit.fold_in(cells, row_features=features, skip=matched.skipped)
        groups.append((folded._model, matched, np.flatnonzero(new)))
        example = data.row_labels.show(new.argmax())
        say(f"Folded in the rows whose cells the model was not fitted on: {new.sum():,}, such as {example}.")

    def batches() -> Iterator[pl.DataFrame]:
        lines = 0
        for source, placed, rows in groups:
            for batch in top_batches(source, placed, count, rows) if len(rows) else ():
                yield batch
                announce("Writing", (lines := lines + len(batch)) // count, data.shape[0])

    return batches(), int(new.sum())


def _fitted_rows(model: Model, data: Observations) -> Integers:
    """Each row's position in the model, or −1 where its count of cells shows that the model learned from others."""
    counts = np.bincount(data.rows, minlength=data.shape[0])
    if data.is_long or not (data.row_labels.positional or model.rows.labels.positional):
        positions = model.rows.labels.search(data.row_labels.values)
        return np.where((model.row_counts[model.rows.at(positions)] != counts) & (counts > 0), -1, positions)
    # Without ids, only the counts can tell the table that was fitted from another.
    same = np.array_equal(counts, model.row_counts[model.rows.at(np.arange(model.shape[0]))])
    return np.arange(len(counts)) if same else np.full(len(counts), -1)

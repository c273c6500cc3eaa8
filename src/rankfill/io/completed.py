"""A completed matrix out, in the layout it came in, a block of rows at a time."""

from collections.abc import Callable, Iterator

import numpy as np
import polars as pl

from rankfill.common.arrays import Array, Integers
from rankfill.common.progress import announce
from rankfill.data import Labels, Observations
from rankfill.data.forms import LongForm, WideForm, unused_name
from rankfill.data.labels import identity, is_missing
from rankfill.io.destination import check_destination, is_written_long
from rankfill.io.table import Source
from rankfill.io.writing import write_table

Fill = Callable[[Integers, Integers], dict[str, Array]]
_BLOCK_CELLS = 1 << 20


def write_completed(data: Observations, fill: Fill, destination: Source) -> None:
    """Write every cell: the observed as they are, and the others from `fill(rows, columns)`.

    `fill` gets the positions of unobserved cells and returns "value", NaN where a cell stays empty, and any other
    arrays, such as "low", "high" and "supported". Long output has a column for each, empty at observed cells; wide
    output has `<name>_low` and `<name>_high` after its own columns.
    """
    check_destination(destination, data=data)
    if is_written_long(data):
        return write_table(_long_batches(data, fill), destination)
    batches = _wide_batches(data, fill)
    first = next(batches)
    if isinstance(data.form, WideForm):
        header = data.form.has_header or first.width > len(data.form.names)
    else:
        header = not (data.row_labels.positional and data.column_labels.positional and first.width == data.shape[1])
    return write_table((batch for part in ([first], batches) for batch in part), destination, header=header)


def label_series(labels: Labels | Array, name: str = "") -> pl.Series:
    """Ids as a column to write: integers as they are, and anything else as text."""
    ids = labels.values if isinstance(labels, Labels) else labels
    if ids.dtype != object:
        return pl.Series(name, ids)
    texts = [label if type(label) is str else None if is_missing(label) else identity(label) for label in ids]
    return pl.Series(name, texts, dtype=pl.String)


def _blocks(data: Observations, fill: Fill) -> Iterator[tuple[int, Integers, dict[str, Array]]]:
    """For each block of rows: its first row, the flat places of its gaps, and `fill`'s arrays, "value" in full."""
    height, width = data.shape
    step = max(1, _BLOCK_CELLS // max(width, 1))
    for start in range(0, max(height, 1), step):
        stop = min(start + step, height)
        seen = slice(*np.searchsorted(data.rows, np.array([start, stop], dtype=np.int32)))
        values = np.full((stop - start, width), np.nan)
        values[data.rows[seen] - start, data.columns[seen]] = data.values[seen]
        gaps = np.flatnonzero(np.isnan(values))
        answer = fill(gaps // width + start, gaps % width)
        values.flat[gaps] = answer["value"]
        yield start, gaps, {**answer, "value": values}
        announce("Writing", stop, height)


def _long_batches(data: Observations, fill: Fill) -> Iterator[pl.DataFrame]:
    given = data.form.names if isinstance(data.form, LongForm) else ("row", "column", "value")
    names = list(map(str, given))
    row_ids, column_ids = label_series(data.row_labels, names[0]), label_series(data.column_labels, names[1])
    for start, gaps, answer in _blocks(data, fill):
        values = answer.pop("value")
        rows, columns = np.indices(values.shape, dtype=np.uint32).reshape(2, -1)
        filled = np.zeros(values.size, dtype=bool)
        filled[gaps] = ~np.isnan(values.flat[gaps])
        batch = [row_ids.gather(rows + start), column_ids.gather(columns), pl.Series(names[2], values.ravel())]
        batch.append(pl.Series(unused_name("filled", names), filled))
        source = np.zeros(values.size, dtype=np.uint32)
        source[gaps] = np.arange(len(gaps))
        picks = pl.Series(source).set(pl.Series(~filled), None)
        batch += [pl.Series(unused_name(key, names), extra).gather(picks) for key, extra in answer.items()]
        yield pl.DataFrame(batch)


def _wide_batches(data: Observations, fill: Fill) -> Iterator[pl.DataFrame]:
    names, carried = _wide_columns(data)
    value_names = [name for name in names if name not in carried]
    taken = set(names)
    for start, gaps, answer in _blocks(data, fill):
        values = answer["value"]
        columns = {name: column.slice(start, len(values)) for name, column in carried.items()}
        columns |= {name: pl.Series(column) for name, column in zip(value_names, values.T, strict=True)}
        columns = {name: columns[name] for name in names}
        ends = {key: np.full(values.shape, np.nan) for key in ("low", "high") if key in answer}
        for key, end in ends.items():
            end.flat[gaps] = np.where(np.isnan(values.flat[gaps]), np.nan, answer[key])
        for place, name in enumerate(value_names):
            columns |= {unused_name(f"{name}_{key}", taken): pl.Series(end[:, place]) for key, end in ends.items()}
        yield pl.DataFrame(columns)


def _wide_columns(data: Observations) -> tuple[list[str], dict[str, pl.Series]]:
    """The name of each output column in order, and the columns that hold no values."""
    form = data.form
    if isinstance(form, WideForm) and isinstance(form.carried, pl.DataFrame):
        return list(form.names), form.carried.to_dict()
    names = [identity(name) for name in (form.names if isinstance(form, WideForm) else data.column_labels.values)]
    carried = {}
    if isinstance(form, WideForm):
        for number, place in enumerate(form.places):
            carried[names[place]] = label_series(form.carried.iloc[:, number].to_numpy(dtype=object))
    if not data.row_labels.positional:
        names.insert(0, unused_name(data.row_labels.name or "id", names))
        carried[names[0]] = label_series(data.row_labels)
    return names, carried

"""Finding the labels, the numbers and the text in a user's frame."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import narwhals as nw
import numpy as np

from rankfill.common.arrays import Floats
from rankfill.data.forms import WideForm
from rankfill.data.labels import Labels, identity, is_missing
from rankfill.data.roles import ID_NAME, ROLES, plays
from rankfill.errors import InputError

MISSING_WORDS = ("", ".", "na", "n/a", "nan", "null", "#n/a", "<na>", "none")


def as_frame(data: Any) -> nw.DataFrame[Any] | None:
    """A pandas frame as it is and any other as polars; None for what is no frame."""
    if nw.dependencies.is_pandas_dataframe(data) and not data.columns.is_unique:
        Labels.of(data.columns, "the header")
    frame = nw.from_native(data, pass_through=True)
    if isinstance(frame, nw.LazyFrame):
        raise InputError("This frame is lazy. Load it first, with collect() or compute().")
    if not isinstance(frame, nw.DataFrame):
        return None
    return frame if frame.implementation.is_pandas() else nw.from_native(frame.to_polars(), eager_only=True)


def index_labels(index: Any) -> Labels:
    """A pandas index as labels. The default one, unnamed and counting from 0, labels nothing."""
    if index.name is None and index.dtype.kind == "i" and np.array_equal(index, np.arange(len(index))):
        return Labels.range(len(index))
    return Labels.of(index, None if index.name is None else str(index.name))


def is_number_type(series: nw.Series[Any]) -> bool:
    return series.dtype.is_numeric() or series.dtype == nw.Boolean


def numbers(series: nw.Series[Any], name_row: Callable[[int], str], *, required: bool = False) -> Floats | None:
    """A column as float64 with NaN where missing, or None for text. A stray word among numbers is an error."""
    if is_number_type(series):
        if series.implementation.is_pandas():
            return np.asarray(series.to_native().to_numpy(dtype=np.float64, na_value=np.nan))
        return series.cast(nw.Float64).to_numpy()
    items = series.to_list()
    values = np.full(len(items), np.nan)
    words = []
    for position, item in enumerate(items):
        if is_missing(item) or (isinstance(item, str) and item.strip().lower() in MISSING_WORDS):
            continue
        try:
            values[position] = float(item.replace("_", "?") if isinstance(item, str) else item)
        except (TypeError, ValueError):
            words.append(position)
    if not words:
        return values
    if required or len(words) <= np.count_nonzero(~np.isnan(values)):
        raise InputError(
            f"Column {series.name!r} has {items[words[0]]!r} in {name_row(words[0])}, where a number belongs. "
            "Correct it, or mark it as missing."
        )
    return None


def row_labels_of(frame: nw.DataFrame[Any]) -> tuple[Labels, bool]:
    """The labels of a wide frame's rows, and whether its first column holds them.

    It does if it is distinct, and is either named as ids are or, in a frame with no index, text.
    """
    index = frame.to_native().index if frame.implementation.is_pandas() else None
    # An unnamed index of integers beside a column of ids is only what sorting or filtering left behind.
    if frame.columns and len(frame) and (index is None or (index.name is None and index.dtype.kind == "i")):
        first = next(frame.iter_columns())
        name, text = str(first.name), not is_number_type(first)
        named = name and (ID_NAME.fullmatch(name) or plays(name, "row")) and (text or first.dtype.is_integer())
        if (named or (text and index is None)) and not first.null_count() and first.n_unique() == len(first):
            return Labels.of(first.to_list(), name), True
    return (Labels.range(len(frame)) if index is None else index_labels(index)), False


def _refuse_long(names: list[Any]) -> None:
    found = {role: next((name for name in names if plays(str(name), role)), None) for role in ROLES}
    if None not in found.values():
        keywords = ", ".join(f"{role}={name!r}" for role, name in found.items())
        raise InputError(
            f"This frame seems to have a line for each cell. Use rankfill.Observations.from_long(frame, {keywords}); "
            "or, if it is a matrix as it stands, rename one of those columns."
        )


@dataclass(frozen=True)
class WideTable:
    dense: Floats
    row_labels: Labels
    column_labels: Labels
    form: WideForm
    notes: list[str]


def split_wide(frame: nw.DataFrame[Any]) -> WideTable:
    _refuse_long(frame.columns)
    row_labels, in_first = row_labels_of(frame)
    names, native = frame.columns, frame.to_native()
    columns = [
        None if in_first and place == 0 else numbers(series, lambda row: f"row {row_labels.show(row)}")
        for place, series in enumerate(frame.iter_columns())
    ]
    numeric = [place for place, column in enumerate(columns) if column is not None]
    text = [place for place, column in enumerate(columns) if column is None]
    if not numeric:
        raise InputError("The frame has no column of numbers, so there is nothing to complete.")
    if frame.implementation.is_pandas():
        form = WideForm(native.iloc[:, text].copy(), tuple(text), native.columns.copy())
        column_labels = index_labels(native.columns[numeric])
    else:
        form = WideForm(native.drop([names[place] for place in numeric]), tuple(text), tuple(names))
        column_labels = Labels.of([names[place] for place in numeric])
    notes = [f"Column {names[0]!r} labels the rows."] if in_first else []
    notes += carried_note([names[place] for place in text[in_first:]])
    dense = np.column_stack([column for column in columns if column is not None])
    return WideTable(dense, row_labels, column_labels, form, notes)


def carried_note(names: list[Any]) -> list[str]:
    listed = ", ".join(repr(identity(name)) for name in names)
    return [f"Text columns are carried through untouched: {listed}."] if names else []

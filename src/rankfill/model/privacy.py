"""What a model without its rows must not learn: an id, or a level or a column that rests on a few rows."""

from collections import Counter
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from rankfill.common.arrays import Array, Booleans, Integers
from rankfill.data.labels import Labels
from rankfill.data.variables import Variables
from rankfill.features.coding import CategoryCoding
from rankfill.features.features import Features
from rankfill.kinds.category import Category
from rankfill.model.model import Model
from rankfill.model.tidy import SCALED_UNIT
from rankfill.tables.observations import Observations
from rankfill.tables.roles import names_unit

# A level or a column needs the 5 rows that statistical offices ask of a table's cell. The more levels a category has,
# the likelier they are people, so its levels need more, up to 20: more than most people have visits.
_FEWEST_ROWS, _ROWS_BY_LEVEL, _ENOUGH_ROWS = 5, 2.5, 20


def are_public(name: Any, counts: Array, is_nominal: bool = True) -> Booleans:
    """Which levels, with these counts of rows, a model without its rows may keep. A scale keeps its unused ones."""
    if not is_nominal:
        return np.asarray((counts == 0) | (counts >= _FEWEST_ROWS))
    fewest = np.clip(_ROWS_BY_LEVEL * len(counts), _FEWEST_ROWS, _ENOUGH_ROWS)
    return np.asarray((counts >= fewest) & (not names_unit(str(name))))


def thin_columns(model: Model) -> Integers:
    """Those in a unit of their own whose centre and scale would give their few values away."""
    counts = model.column_counts[model.columns.at(np.arange(model.shape[1]))]
    is_thin = (counts > 0) & (counts < _FEWEST_ROWS) & (counts < counts.max() / 2)
    return np.flatnonzero(is_thin & model.scorer.transform.differ_in_unit)


def names_units(model: Model) -> bool:
    """Whether each unit was fitted as a variable, and so is among the columns that a model keeps."""
    return model.tidy is not None and model.tidy.inner.columns.labels.name == SCALED_UNIT


def revealing_columns(model: Model) -> list[Any]:
    """The ids, the thin columns, and the columns and rows' features that have a level which is not public."""
    labels = model.columns.labels
    names = [*model.schema.numeric_keys, *labels.take(thin_columns(model)).tolist()]
    names += ["the units"] if names_units(model) else []
    for column in model.encoding.places:
        kind = model.encoding.kind(column)
        if isinstance(kind, Category):
            # A category of version 2 kept no shares, and so counts as revealing.
            counts = np.array(kind.shares or [0.0]) * model.column_counts[model.columns.slots[column]]
            if not are_public(labels.values[column], np.round(counts), kind.is_nominal).all():
                names.append(labels.values[column])
    for part in model.row_coding.parts if model.row_coding else ():
        if isinstance(part, CategoryCoding):
            counts = np.array([*part.shares, *[0.0] * len(part.pooled)]) * model.shape[0]
            if not are_public(part.name, np.round(counts)).all():
                names.append(part.name)
    return list(dict.fromkeys(names))


def anonymised(
    data: Observations, skipped: Observations | None, thin: Integers
) -> tuple[Observations, Observations | None]:
    """Without the cells of such levels and `thin` columns. Ids, and columns with no two levels left, are carried."""
    whole = data.select(~np.isin(data.columns, thin))
    labels = whole.column_labels
    spent = [labels.values[column] for column, levels in _public_levels(whole).items() if levels.sum() < 2]
    data = whole if whole.table is None else whole.carrying([*whole.schema.numeric_keys, *spent])
    if skipped is not None:
        columns = data.column_labels.search(labels.values)[skipped.columns]
        skipped = data.marking(skipped.rows[columns >= 0], columns[columns >= 0])

    public = _public_levels(data)
    if not public:
        return data.decided(), skipped
    kinds, values = data.schema.variables.by_column(data.shape[1]), data.values.copy()
    for column, is_public in public.items():
        cells = data.columns == column
        values[cells] = np.where(is_public, np.cumsum(is_public) - 1, np.nan)[values[cells].astype(int)]
        kinds[column] = replace(kinds[column], levels=tuple(compress(kinds[column].levels, is_public)))
    schema = replace(data.schema, variables=Variables.along("columns", kinds, data.schema.variables.common))
    return replace(data, values=values, schema=schema).select(~np.isnan(values)).decided(), skipped


def _public_levels(data: Observations) -> dict[int, Booleans]:
    public = {}
    for column, kind in enumerate(data.schema.variables.by_column(data.shape[1])):
        if kind.levels:
            counts = np.bincount(data.values[data.columns == column].astype(int), minlength=len(kind.levels))
            public[column] = are_public(data.column_labels.values[column], counts, kind.is_nominal)
    return public


def anonymised_features(given: Any, labels: Labels) -> Features | None:
    if given is None:
        return None
    features = Features.of(given, labels)
    columns = dict(features.columns)
    for name, cells in features.columns.items():
        if cells.dtype == object:
            tally = Counter(cell for cell in cells if cell is not None)
            public = set(compress(tally, are_public(name, np.array(list(tally.values())))))
            columns[name] = np.array([cell if cell in public else None for cell in cells], object)
    return replace(features, columns=columns)

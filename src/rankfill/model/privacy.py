"""What a model without its rows must not learn: a level that names a unit, or that rests on a few rows."""

from collections import Counter
from dataclasses import replace
from itertools import compress
from typing import Any

import numpy as np

from rankfill.common.arrays import Array, Booleans
from rankfill.data.labels import Labels
from rankfill.data.schema import CARRY
from rankfill.data.variables import Variables
from rankfill.features.coding import CategoryCoding
from rankfill.features.features import Features
from rankfill.kinds.category import Category
from rankfill.model.model import Model
from rankfill.tables.observations import Observations
from rankfill.tables.roles import names_unit

# A level needs the 5 rows that statistical offices ask of a table's cell. The more levels there are, the likelier they
# are people, so it needs as many rows as there are levels, up to 20: more than most people have visits.
_FEWEST_ROWS, _ENOUGH_ROWS = 5, 20


def are_public(name: Any, counts: Array) -> Booleans:
    """Which of a category's levels, with these counts of rows, a model without its rows may keep."""
    fewest = np.clip(len(counts), _FEWEST_ROWS, _ENOUGH_ROWS)
    return np.asarray((counts >= fewest) & (not names_unit(str(name))))


def revealing_columns(model: Model) -> list[Any]:
    """The categories, among the columns and the rows' features, that have any other level."""
    counts = {}
    for column in model.encoding.places:
        kind = model.encoding.kind(column)
        if isinstance(kind, Category) and kind.is_nominal:
            # A file of version 2 kept no shares, and so counts as revealing.
            shares = np.array(kind.shares or [0.0])
            counts[model.columns.labels.values[column]] = shares * model.column_counts[model.columns.slots[column]]
    for part in model.row_coding.parts if model.row_coding else ():
        if isinstance(part, CategoryCoding):
            counts[part.name] = np.array([*part.shares, *[0.0] * len(part.pooled)]) * model.shape[0]
    return [name for name, rows in counts.items() if not are_public(name, np.round(rows)).all()]


def anonymised(data: Observations, skipped: Observations | None) -> tuple[Observations, Observations | None]:
    """Without the cells of such levels. A column that has no two other levels is carried."""
    public = _public_levels(data)
    dropped = [data.column_labels.values[column] for column, levels in public.items() if levels.sum() < 2]
    if dropped:
        whole, data = data, Observations.of(data, kinds=dict.fromkeys(dropped, CARRY))
        public = _public_levels(data)
        if skipped is not None:
            columns = data.column_labels.search(whole.column_labels.values)[skipped.columns]
            skipped = data.marking(skipped.rows[columns >= 0], columns[columns >= 0])

    kinds, values = data.schema.variables.by_column(data.shape[1]), data.values.copy()
    for column, is_public in public.items():
        cells = data.columns == column
        values[cells] = np.where(is_public, np.cumsum(is_public) - 1, np.nan)[values[cells].astype(int)]
        kinds[column] = replace(kinds[column], levels=tuple(compress(kinds[column].levels, is_public)))
    if not public:
        return data, skipped
    schema = replace(data.schema, variables=Variables.along("columns", kinds, data.schema.variables.common))
    return replace(data, values=values, schema=schema).select(~np.isnan(values)).decided(), skipped


def _public_levels(data: Observations) -> dict[int, Booleans]:
    public = {}
    for column, kind in enumerate(data.schema.variables.by_column(data.shape[1])):
        if kind.is_nominal:
            counts = np.bincount(data.values[data.columns == column].astype(int), minlength=len(kind.levels))
            public[column] = are_public(data.column_labels.values[column], counts)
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

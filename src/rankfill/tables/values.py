"""A wide table's columns of values as one matrix of numbers: parsed, or coded as levels."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.data.schema import Column
from rankfill.kinds.key import Key
from rankfill.kinds.kind import Kind
from rankfill.kinds.number import Number
from rankfill.tables.columns import Inference
from rankfill.tables.gaps import as_codes
from rankfill.tables.levels import code_levels
from rankfill.tables.sentinels import refuse_codes
from rankfill.tables.spelling import parse_limits

_UNDECLARED = Number()


@dataclass(frozen=True, eq=False)
class Values:
    """`signs` marks any censored cells of `dense`. The lists describe its columns."""

    dense: Floats
    signs: Integers | None
    columns: list[Column]
    kinds: list[Kind]

    def keeping(self, kept: Booleans) -> "Values":
        if kept.all():
            return self
        signs = None if self.signs is None else self.signs[:, kept]
        return Values(self.dense[:, kept], signs, list(compress(self.columns, kept)), list(compress(self.kinds, kept)))


def read_values(
    inference: Inference,
    places: list[int],
    known: dict[int, Kind],
    declared_levels: dict[int, tuple[Any, ...]],
) -> Values:
    """From the table's columns at `places`. Those that are not `known` to be of some kind hold numbers."""
    table = inference.table
    kinds = [known.get(place, _UNDECLARED) for place in places]
    numeric = [at for at, kind in enumerate(kinds) if not kind.has_levels]
    numeric_places = [places[at] for at in numeric]
    dense, signs = parse_limits(as_codes(table, numeric_places), numeric_places)
    exact = dense if signs is None else np.where(signs, np.nan, dense)

    undeclared = [index for index, at in enumerate(numeric) if not (kinds[at].declared or isinstance(kinds[at], Key))]
    if not isinstance(table.native, np.ndarray):
        suspect = exact if len(undeclared) == len(numeric) else exact[:, undeclared]
        refuse_codes(table, [numeric_places[index] for index in undeclared], suspect)

    dtypes = table.dtypes
    by_dtype = {dtype: Column("value", str(dtype)) for dtype in set(dtypes)}
    columns = [by_dtype[dtypes[place]] for place in places]
    for index in np.flatnonzero(inference.trimmed[numeric_places] & np.isfinite(exact).any(axis=0)).tolist():
        affixes = inference.affixes(numeric_places[index], np.isfinite(exact[:, index]), kinds[numeric[index]].declared)
        columns[numeric[index]] = replace(columns[numeric[index]], affixes=affixes)

    if len(numeric) < len(places):
        dense = _widened(dense, numeric, len(places))
        signs = None if signs is None else _widened(signs, numeric, len(places))
    for at, place in enumerate(places):
        if kinds[at].has_levels:
            dense[:, at], kinds[at] = code_levels(inference, place, kinds[at], declared_levels.get(place, ()))
    return Values(np.require(dense, requirements="W"), signs, columns, kinds)


def _widened(matrix: Any, columns: list[int], width: int) -> Any:
    wider = np.zeros((len(matrix), width), matrix.dtype)
    wider[:, columns] = matrix
    return wider

"""The schema's last decisions, which rest on the values: the regime, the variables and their kinds, and the keys."""

from dataclasses import replace

import numpy as np

from rankfill.common.arrays import Array, Floats
from rankfill.data.matrix import Matrix
from rankfill.data.regime import Regime, regime_of
from rankfill.data.schema import Fences, Schema
from rankfill.data.variables import Variables
from rankfill.kinds.kind import Summary
from rankfill.tables import outliers
from rankfill.tables.census import CellSource, Census, local_blocks
from rankfill.tables.variables import decide_variables


def decide_for(matrix: Matrix) -> Schema:
    """A censored cell counts as a value at its limit."""
    cells = matrix.estimated()

    def occupied_area() -> int:
        return int(np.count_nonzero(np.bincount(cells.rows))) * int(np.count_nonzero(np.bincount(cells.columns)))

    def dense() -> Floats:
        whole = np.full(cells.shape, np.nan)
        whole[cells.rows, cells.columns] = cells.values
        return whole

    labels = matrix.row_labels, matrix.column_labels
    return decide(matrix.schema, CellSource(local_blocks(cells), labels, occupied_area, dense, matrix.censored))


def decide(schema: Schema, source: CellSource) -> Schema:
    """Complete a schema that has its columns' roles, any time, and the kinds that were declared or have levels."""
    pooled = Census(source.run, "columns", source.shape[1]).pooled()
    schema = replace(schema, regime=_regime(schema, source, pooled))
    variables = decide_variables(schema, source, pooled)

    # A rating typed as 999 must not hide the scale, so the kinds are decided without any outliers.
    fences = _fences(schema, source, variables, pooled.size)
    if fences is not None:
        pooled = Census(source.run, "columns", source.shape[1], fences).pooled()
        variables = decide_variables(schema, source, pooled, fences)
    return replace(schema, keys=_keys(schema, source, variables), variables=variables, fences=fences)


def _regime(schema: Schema, source: CellSource, pooled: Summary) -> Regime:
    if pooled.low == pooled.high and not any(kind.levels for kind in schema.variables.kinds):
        return Regime.CLICKS
    order = schema.order
    periods = int(order.periods.max()) + 1 if order is not None and len(order.times) else 0
    trajectories = None
    if order is not None and order.groups is None:
        trajectories = source.shape[1] if order.axis == "rows" else source.shape[0]
    is_held = periods > 0 and schema.layout in ("wide", "array")
    return regime_of(pooled.size, source.shape, source.occupied_area, periods, trajectories, is_held)


def _fences(schema: Schema, source: CellSource, variables: Variables, observed: int) -> Fences | None:
    """None where no value is an outlier. Levels and angles have none, nor has a table that lies on a rating scale."""
    if not observed or schema.regime is Regime.CLICKS or variables.are_ratings:
        return None
    encoded = variables.columns_where(lambda kind: kind.is_encoded, source.shape[1])
    if schema.regime.is_sparse or source.dense is None:
        fences = outliers.shared_fences(source.run, observed)
        if encoded.any():
            fences = Fences(np.where(encoded, -np.inf, fences.low), np.where(encoded, np.inf, fences.high))
    else:
        dense = source.dense()
        groupings: list[Array] = list(
            dense[:, variables.columns_where(lambda kind: kind.has_levels, source.shape[1])].T
        )
        if schema.order is not None and schema.order.groups is not None:
            groupings.append(schema.order.groups)
        elif schema.units is not None and schema.units.axis == "rows":
            groupings.append(schema.units.members)
        dense[:, encoded] = np.nan
        fences = outliers.column_fences(dense, groupings, schema.order)
    return fences if np.isfinite(fences.high).any() else None


def _keys(schema: Schema, source: CellSource, variables: Variables) -> tuple[str, ...]:
    """An axis that holds neither the time nor the variables holds units. So do any groups of timed rows."""
    order = schema.order
    if schema.units is not None and order is not None:
        return tuple(schema.units.unit_keys)
    keys = list(order.keys) if order is not None else []
    for axis, labels in zip(("rows", "columns"), source.labels, strict=True):
        if axis != variables.axis and (order is None or axis != order.axis):
            keys.append(labels.name or axis.removesuffix("s"))
    return tuple(keys)

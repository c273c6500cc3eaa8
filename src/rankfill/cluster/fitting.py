"""`complete`, given a client."""

import os
from dataclasses import replace
from typing import Any

import numpy as np

from rankfill import limits
from rankfill.auto.method import MANY_SPARSE_CELLS, Auto
from rankfill.cluster.loading import load
from rankfill.cluster.sources import open_table
from rankfill.cluster.team import Team
from rankfill.common.settings import check_choice
from rankfill.completion.completion import Completion
from rankfill.data.observations import Observations
from rankfill.data.ordering import order_in_labels
from rankfill.data.schema import Column, Declared, Schema
from rankfill.engine import threads
from rankfill.engine.cells import gathered
from rankfill.engine.layout import Layout
from rankfill.errors import InputError
from rankfill.io.source import mode_of
from rankfill.model.fitting import Options, fit, fit_layout
from rankfill.propensity import GivenPropensity, LowRankPropensity, PropensityModel


def _refuse(options: Options, skip: Any) -> None:
    """Refuse what needs all the cells on one machine, before any are read."""
    weights = getattr(options.method, "weights", None)
    by_cell = isinstance(weights, GivenPropensity) or not isinstance(weights, PropensityModel | None)
    refused = {
        "skip": skip is not None,
        "a reference sample": options.reference is not None,
        "detection limits": options.method.censored,
        "weights or propensities given cell by cell": by_cell,
        "the probit link, alpha1, alpha2 or the printed solver": isinstance(weights, LowRankPropensity)
        and not weights.factorable,
    }
    for name in filter(refused.get, refused):
        raise InputError(f"A cluster cannot take {name}. Leave that out, or fit on one machine.")


def _is_checked(layout: Layout, schema: Schema) -> bool:
    """The default checks a table that is small or mostly observed, and does so on one machine."""
    size, (height, width) = layout.cells.size, layout.cells.shape
    return size <= limits.CHECKED_CLUSTER_CELLS and (
        4 * size >= height * width or size < MANY_SPARSE_CELLS or bool(schema.order)
    )


def _gathered(layout: Layout, schema: Schema, notes: tuple[str, ...]) -> Observations:
    rows, columns, values = gathered(layout.cells)
    firsts = [np.unique(axis.slots, return_index=True)[1] for axis in (layout.rows, layout.columns)]
    cells = Observations.from_cells(
        firsts[0][rows], firsts[1][columns], values, layout.rows.labels, layout.columns.labels
    )
    return replace(cells, notes=notes, schema=schema)


def fit_on_cluster(options: Options, data: Any, client: Any, skip: Any, columns: Any, duplicates: Any) -> Completion:
    _refuse(options, skip)
    check_choice("duplicates", duplicates, (None, "mean", "last"))
    with threads.using(options.threads):
        team, table = Team(client), open_table(data, columns)
        with team:
            layout, notes = load(team, table, duplicates)
            roles = zip(table.names, (Column("row"), Column("column"), Column("value", "number")), strict=True)
            schema = Schema(
                "long", dict(roles), order_in_labels(Declared(), layout.rows.labels, layout.columns.labels, [])
            )
            if isinstance(options.method, Auto) and _is_checked(layout, schema):
                model, _ = fit(options, _gathered(layout, schema, notes), None)
            else:
                model, _ = fit_layout(options, layout, replace(schema, order=None), notes)
    mode = mode_of(data) if isinstance(data, str | os.PathLike) else 0o777
    return Completion(model, None, options, None, options.threads, mode)

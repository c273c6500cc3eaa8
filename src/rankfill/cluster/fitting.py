"""`complete`, given a client."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rankfill import limits
from rankfill.auto.method import MANY_SPARSE_CELLS, Auto
from rankfill.cluster.loading import load
from rankfill.cluster.sources import LongTable, file_system, open_table
from rankfill.cluster.team import Team
from rankfill.common.arrays import Integers
from rankfill.common.settings import require_choice
from rankfill.completion.completion import Completion, RemoteData
from rankfill.data.schema import Column, Declared, Schema
from rankfill.engine import threads
from rankfill.engine.cells import gathered
from rankfill.engine.layout import Layout
from rankfill.engine.shard import Shard, shard_of
from rankfill.errors import InputError
from rankfill.io.source import mode_of
from rankfill.model.fitting import Options, calibrated_on, fit, fit_layout, posed
from rankfill.model.model import Model
from rankfill.propensity import GivenPropensity, LowRankPropensity, PropensityModel
from rankfill.recommend.recommender import with_ease
from rankfill.tables.observations import Observations
from rankfill.tables.ordering import order_in_labels
from rankfill.validation.holdout import HeldOut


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
    return size <= limits.GATHERED_CLUSTER_CELLS and (
        4 * size >= height * width or size < MANY_SPARSE_CELLS or bool(schema.order)
    )


def _gathered(layout: Layout, schema: Schema, notes: tuple[str, ...]) -> Observations:
    rows, columns, values = gathered(layout.cells)
    firsts = [np.unique(axis.slots, return_index=True)[1] for axis in (layout.rows, layout.columns)]
    cells = Observations.from_cells(
        firsts[0][rows], firsts[1][columns], values, layout.rows.labels, layout.columns.labels
    )
    return replace(cells, notes=notes, schema=schema)


def _on_lines(shard: Shard, lines: Integers, width: int) -> Shard:
    shard = shard.select(lines[shard.pattern.indices] >= 0)
    rows, columns = shard.pattern.rows() + shard.first, lines[shard.pattern.indices]
    order, span = np.argsort(columns, kind="stable"), range(shard.first, shard.first + len(shard.pattern))
    return shard_of(rows[order], columns[order], shard.values[order], shard.weights[order], span, width)


def ease_from(model: Model, layout: Layout) -> Model:
    """From cells on the workers, whose columns are matched to the model's by label."""
    own, width = np.full(layout.cells.shape[1], -1), len(model.column_counts)
    own[layout.columns.slots] = model.columns.at(model.columns.labels.search(layout.columns.labels.values))
    cells = layout.cells.derive(_on_lines, np.where(model.column_counts[own] > 0, own, -1), width)
    cells.shape = cells.shape[0], width
    return with_ease(model, cells)


@dataclass(frozen=True)
class _Source(RemoteData):
    """Read again for whatever is learned after the fit, so that no worker holds cells in the meantime."""

    client: Any
    table: LongTable
    duplicates: str | None
    options: Options

    @property
    def is_open(self) -> bool:
        return bool(self.client.status == "running")

    @contextmanager
    def loaded(self) -> Iterator[tuple[Layout, Schema, tuple[str, ...]]]:
        with threads.using(self.options.threads), Team(self.client) as team:
            layout, notes = load(team, self.table, self.duplicates)
            roles = zip(
                (*self.table.names, "value"), (Column("row"), Column("column"), Column("value", "number")), strict=False
            )
            order = order_in_labels(Declared(), layout.rows.labels, layout.columns.labels, [])
            yield layout, Schema("long", dict(roles), order), notes

    def calibrated(self, model: Model) -> tuple[Model, HeldOut | None]:
        with self.loaded() as (layout, _, _):
            return calibrated_on(model, posed(self.options, layout, model.schema)[0])

    def with_ease(self, model: Model) -> Model:
        with self.loaded() as (layout, _, _):
            return ease_from(model, layout)


def fit_on_cluster(options: Options, data: Any, client: Any, skip: Any, columns: Any, duplicates: Any) -> Completion:
    _refuse(options, skip)
    require_choice("duplicates", duplicates, (None, "mean", "last"))
    source = _Source(client, open_table(data, columns), duplicates, options)
    with source.loaded() as (layout, schema, notes):
        if isinstance(options.method, Auto) and _is_checked(layout, schema):
            model, held = fit(options, _gathered(layout, schema, notes), None)
        else:
            model, held = fit_layout(options, layout, replace(schema, order=None), notes)
    mode = mode_of(file_system(data)[1]) if isinstance(data, str | os.PathLike) else 0o777
    return Completion(model, None, options, held, options.threads, mode, source)

"""`complete`, given a client."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from rankfill import limits
from rankfill.auto.candidates.base import can_be_dense
from rankfill.auto.method import Auto
from rankfill.cluster.loading import load
from rankfill.cluster.sources import LongTable, file_system, open_table
from rankfill.cluster.team import Team
from rankfill.common.arrays import Integers
from rankfill.common.settings import require_choice
from rankfill.completion.completion import Completion
from rankfill.completion.state import FitState, RemoteData
from rankfill.data.schema import Column, Schema
from rankfill.engine import threads
from rankfill.engine.cells import gathered
from rankfill.engine.layout import Layout
from rankfill.engine.shard import Shard, shard_of
from rankfill.errors import InputError
from rankfill.io.source import mode_of
from rankfill.model.fitting import calibrated_on, fit, fit_layout
from rankfill.model.model import Model
from rankfill.model.posing import posed
from rankfill.model.settings import Options
from rankfill.propensity import LowRankPropensity
from rankfill.recommend.recommender import with_ease
from rankfill.tables.census import CellSource
from rankfill.tables.deciding import decide
from rankfill.tables.declared import Declared
from rankfill.tables.observations import Observations
from rankfill.tables.ordering import order_in_labels
from rankfill.tables.roles import ROLES
from rankfill.validation.holdout import HeldOut


def _refuse(options: Options, skip: Any) -> None:
    """Refuse what needs all the cells on one machine, before any are read."""
    weights = getattr(options.method, "weights", None)
    needs_dense_solver = isinstance(weights, LowRankPropensity) and not weights.factorable
    refused = {
        "skip": skip is not None,
        "a reference sample": options.reference is not None,
        "detection limits": options.method.censored,
        "weights or propensities given cell by cell": options.method.holds_cells,
        "the probit link, alpha1, alpha2 or the printed solver": needs_dense_solver,
    }
    for name, is_asked in refused.items():
        if is_asked:
            raise InputError(f"A cluster cannot take {name}. Leave that out, or fit on one machine.")


def _on_block(shard: Shard, positions: Integers, function: Callable[..., Any], *arguments: Any) -> Any:
    return function(shard.first + shard.pattern.rows(), positions[shard.pattern.indices], shard.values, *arguments)


def _decided(schema: Schema, layout: Layout) -> Schema:
    """From the cells where they are. The workers' cells are fitted in no order."""

    def run(function: Callable[..., Any], *arguments: Any) -> list[Any]:
        return layout.cells.run(_on_block, layout.columns.first_positions, function, *arguments)

    def occupied_area() -> int:
        return math.prod(int(np.count_nonzero(counts)) for counts in layout.cells.counts)

    source = CellSource(run, (layout.rows.labels, layout.columns.labels), occupied_area)
    return decide(replace(schema, order=None), source)


def _gathered(layout: Layout, schema: Schema, notes: tuple[str, ...]) -> Observations:
    rows, columns, values = gathered(layout.cells)
    positions = layout.rows.first_positions[rows], layout.columns.first_positions[columns]
    cells = Observations.from_cells(*positions, values, layout.rows.labels, layout.columns.labels)
    return replace(cells, notes=notes, schema=schema).decided()


def _on_slots(shard: Shard, slots: Integers, width: int) -> Shard:
    shard = shard.select(slots[shard.pattern.indices] >= 0)
    rows = shard.pattern.rows() + shard.first
    columns = slots[shard.pattern.indices]
    order = np.argsort(columns, kind="stable")
    span = range(shard.first, shard.first + len(shard.pattern))
    return shard_of(rows[order], columns[order], shard.values[order], shard.weights[order], span, width)


def ease_from(model: Model, layout: Layout) -> Model:
    """From cells on the workers, whose columns are matched to the model's by label."""
    model_slots = np.full(layout.cells.shape[1], -1)
    model_slots[layout.columns.slots] = model.columns.at(model.columns.labels.search(layout.columns.labels.values))
    fitted_slots = np.where(model.column_counts[model_slots] > 0, model_slots, -1)

    width = len(model.column_counts)
    cells = layout.cells.derive(_on_slots, fitted_slots, width)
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
            columns = dict(zip((*self.table.names, "value"), map(Column, ROLES), strict=False))
            order = order_in_labels(Declared(), layout.rows.labels, layout.columns.labels, [])
            yield layout, Schema("long", columns, order), notes

    def calibrated(self, model: Model) -> tuple[Model, HeldOut | None]:
        with self.loaded() as (layout, _, _):
            return calibrated_on(model, posed(self.options, layout, model.schema, model.shape[1]).problem)

    def with_ease(self, model: Model) -> Model:
        with self.loaded() as (layout, _, _):
            return ease_from(model, layout)


def fit_on_cluster(options: Options, data: Any, client: Any, skip: Any, columns: Any, duplicates: Any) -> Completion:
    _refuse(options, skip)
    require_choice("duplicates", duplicates, (None, "mean", "last"))
    source = _Source(client, open_table(data, columns), duplicates, options)
    with source.loaded() as (layout, schema, notes):
        decided = _decided(schema, layout)
        # The default validates a table that is small or mostly observed, and does so on one machine.
        can_be_validated = schema.order is not None or can_be_dense(decided, layout)
        if isinstance(options.method, Auto) and can_be_validated and layout.cells.size <= limits.GATHERED_CLUSTER_CELLS:
            model, held = fit(options, _gathered(layout, schema, notes), None)
        else:
            model, held = fit_layout(options, layout, decided, layout.shape[1], notes)

    mode = mode_of(file_system(data)[1]) if isinstance(data, str | os.PathLike) else 0o777
    return Completion(FitState(model, None, options, held, options.threads, mode, source))

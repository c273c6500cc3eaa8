"""From the user's data and options to a method's problem, and from its answer to a Model."""

import hashlib
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.common.settings import check_choice, check_count
from rankfill.data import FeatureCoding, Features, Observations
from rankfill.data.selection import translate
from rankfill.engine import threads
from rankfill.engine.checkpoint import Checkpoint, fingerprint
from rankfill.engine.layout import Axis, Layout, lay_out
from rankfill.engine.shard import Shard
from rankfill.errors import InputError
from rankfill.methods.base import Covariates, Method, Problem, Reference
from rankfill.model import Model
from rankfill.model.bounds import Bounds, choose_bounds, shared_scale


@dataclass(frozen=True, eq=False)
class Recipe:
    """All that `complete` was told besides the data, so that the same fit can be made on part of it."""

    method: Method
    row_features: Any = None
    column_features: Any = None
    bounds: Any = None
    skipped: Observations | None = None
    reference: Any = None
    log: bool = False
    seed: int = 0
    threads: int | None = None
    checkpoint: Path | None = None

    def __post_init__(self) -> None:
        check_count("seed", self.seed, 0)
        check_choice("log", self.log, (True, False))
        if not (self.method.takes_features or (self.row_features is None and self.column_features is None)):
            raise InputError("Only the default method, 'bayes', uses features. Fit with it, or leave them out.")
        if self.reference is not None and not self.method.takes_reference:
            raise InputError(
                "A reference sample works with 'bayes' (without detection limits) and with weighted methods such as "
                "'ipw'. Choose one of them, or leave it out."
            )


def skipping(data: Observations, skip: Any) -> tuple[Observations, Observations | None]:
    """The data without the cells that do not apply, and those cells."""
    if skip is None:
        return data, None
    rows, columns = data.locate(skip)
    skipped = Observations.from_cells(rows, columns, np.zeros(len(rows)), data.row_labels, data.column_labels)
    keep = skipped.find(data.rows, data.columns) < 0
    return data.select(keep), skipped if len(skipped) else None


def logarithms(data: Observations) -> Observations:
    if (wrong := np.flatnonzero(data.values <= 0)).size:
        cell = f"({data.row_labels.show(data.rows[wrong[0]])}, {data.column_labels.show(data.columns[wrong[0]])})"
        raise InputError(
            f"The log scale needs values above zero, but the cell {cell} holds {data.values[wrong[0]]:g}. "
            "If that is a code for a missing cell, say so: --missing, or missing= in rankfill.read."
        )
    return data.with_values(np.log(data.values))


def fit(recipe: Recipe, data: Observations) -> tuple[Model, Method]:
    """The model, and the method with whatever was tuned filled in."""
    if not len(data):
        raise InputError("There is no observed cell, so there is nothing to learn from. Check what counts as missing.")
    with threads.using(recipe.threads):
        return fit_layout(recipe, lay_out(data, recipe.skipped), data.notes)


def fit_layout(recipe: Recipe, layout: Layout, notes: tuple[str, ...]) -> tuple[Model, Method]:
    """`fit`, for cells that are already laid out, here or on a cluster."""
    row_counts, column_counts = layout.cells.counts
    rows, row_covariates, row_coding = _side(layout.rows, row_counts, recipe.row_features)
    columns, column_covariates, column_coding = _side(layout.columns, column_counts, recipe.column_features)
    scale = shared_scale(layout.cells)
    bounds = choose_bounds(recipe.bounds, layout, scale)
    reference = None if recipe.reference is None else _reference(recipe, layout, rows, columns, bounds)
    if recipe.log:
        data = None if layout.data is None else logarithms(layout.data)
        if not all(layout.cells.run(_is_positive)):
            raise InputError("The log scale needs values above zero. Leave out the cells that are not.")
        layout = replace(layout, cells=layout.cells.derive(_take_logarithms), data=data)
    problem = Problem(layout, row_covariates, column_covariates, bool(scale), recipe.seed, recipe.log, reference)
    if recipe.checkpoint is not None:
        problem = replace(problem, checkpoint=Checkpoint(recipe.checkpoint, _fingerprint(recipe.method, problem)))
    fitted = recipe.method.fit(problem)
    problem.checkpoint.discard()
    for coding in (row_coding, column_coding):
        notes += coding.notes if coding else ()
    model = Model(
        rows,
        columns,
        layout.shape,
        np.pad(row_counts, (0, len(row_covariates.extra))),
        np.pad(column_counts, (0, len(column_covariates.extra))),
        fitted.estimate,
        fitted.propensity,
        bounds,
        recipe.log,
        row_coding,
        fitted.description,
        notes,
        fitted.converged,
        fitted.certificate,
        fitted.tuning,
    )
    return model, fitted.settled


def _is_positive(shard: Shard) -> bool:
    return bool(np.all(shard.values > 0))


def _take_logarithms(shard: Shard) -> Shard:
    return replace(shard, values=np.log(shard.values))


def _side(axis: Axis, counts: Integers, table: Any) -> tuple[Axis, Covariates, FeatureCoding | None]:
    """The model's axis, in which each id with features and no cells has a line of its own, and the covariates."""
    if table is None:
        return axis, Covariates(np.zeros((len(counts), 0)), np.zeros((1, 0)), np.array([-1]), np.zeros(0, int)), None
    features = Features.of(table, axis.labels)
    coding, labels = FeatureCoding.learn(features), axis.labels.extended(features.labels)
    coded = coding.encode(features, labels)
    sources = np.pad(axis.slots, (0, len(labels) - len(axis.labels)), constant_values=-1)
    occupied = np.append(counts, 0)[sources] > 0
    extra = ~occupied & (features.labels.search(labels.values) >= 0)
    known = np.zeros((len(counts), coding.width))
    known[sources[occupied]] = coded[occupied]
    slots = np.where(extra, len(counts) + np.cumsum(extra) - 1, sources).astype(np.int32)
    unseen = np.zeros((1, coding.width))
    covariates = Covariates(known, np.vstack([coded[extra], unseen]), np.append(sources[extra], -1), coding.groups)
    return Axis(labels, slots), covariates, coding


def _reference(recipe: Recipe, layout: Layout, rows: Axis, columns: Axis, bounds: Bounds) -> Reference:
    if layout.data is None:
        raise InputError("A reference sample needs the data on one machine. Leave out the client, or the reference.")
    sample = Observations.of(recipe.reference)
    if not len(sample):
        raise InputError("The reference has no observed cell. Give the values of some randomly chosen cells.")
    at_rows = translate(sample.rows, sample.row_labels, layout.rows.labels, "row")
    at_columns = translate(sample.columns, sample.column_labels, layout.columns.labels, "column")
    observed = layout.data.find(at_rows, at_columns) >= 0
    if observed.all() and layout.rate < 1:
        raise InputError(
            "Every reference cell is also in the data, so it says nothing of the missing ones. "
            "Give cells chosen at random, and leave them out of the data."
        )
    values: Floats = sample.values
    low, high = bounds.at(at_columns)
    if recipe.log:
        values, low, high = logarithms(sample).values, np.log(np.maximum(low, 1e-300)), np.log(high)
    return Reference(rows.at(at_rows), columns.at(at_columns), values, observed, low, high)


def _digest(shard: Shard) -> bytes:
    digest = hashlib.sha256()
    for array in (shard.pattern.starts, shard.pattern.indices, shard.values):
        digest.update(np.ascontiguousarray(array).data)
    return digest.digest()


def _fingerprint(method: Method, problem: Problem) -> str:
    layout = problem.layout
    cells = [each.run(_digest) for each in (layout.cells, layout.mask)]
    sides = layout.rows, layout.columns, problem.row_covariates, problem.column_covariates
    return fingerprint(method, problem.seed, problem.log, problem.reference, sides, cells)

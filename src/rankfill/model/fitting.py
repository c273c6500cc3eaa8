"""From the user's data and options to a method's problem, and from its scorer to a Model."""

import hashlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from rankfill.auto.ensemble import StackedEnsemble
from rankfill.common.arrays import Integers
from rankfill.common.settings import require_choice, require_count
from rankfill.data.labels import Labels
from rankfill.data.schema import Schema, listed
from rankfill.engine import threads
from rankfill.engine.checkpoint import Checkpoint, fingerprint
from rankfill.engine.layout import Axis, Layout, lay_out
from rankfill.engine.repeats import digests
from rankfill.engine.shard import Shard
from rankfill.errors import InputError
from rankfill.features.coding import FeatureCoding
from rankfill.features.features import Features
from rankfill.methods.base import Covariates, Method, Problem, Reference
from rankfill.methods.bayes import tobit
from rankfill.model import remarks
from rankfill.model.model import Model
from rankfill.tables import outliers
from rankfill.tables.observations import Observations
from rankfill.transforms import bounds
from rankfill.transforms.encoding import Categories
from rankfill.transforms.transform import Transform
from rankfill.validation import gaps
from rankfill.validation.holdout import HeldOut, hold_out
from rankfill.validation.intervals import calibrate

Warm = Callable[[Problem], Problem] | None


@dataclass(frozen=True, eq=False)
class Options:
    """All that `complete` was told besides the data, so that the same fit can be made on part of it."""

    method: Method
    row_features: Any = None
    column_features: Any = None
    bounds: Any = None
    reference: Any = None
    log: bool = False
    seed: int = 0
    threads: int | None = None
    checkpoint: Path | None = None

    def __post_init__(self) -> None:
        require_count("seed", self.seed, 0)
        require_choice("log", self.log, (True, False))
        if not (self.method.takes_features or (self.row_features is None and self.column_features is None)):
            raise InputError("Only the default method, or 'bayes', uses features. Fit with one, or leave them out.")
        if self.reference is not None and not self.method.takes_reference:
            raise InputError(
                "A reference sample works with the default, with 'bayes' (without detection limits) and with weighted "
                "methods such as 'ipw'. Choose one of them, or leave it out."
            )


def skipping(data: Observations, skip: Any) -> tuple[Observations, Observations | None]:
    """The data without the cells that do not apply, and those cells."""
    if skip is None:
        return data, None
    skipped = data.marking(*data.locate(skip))
    return data.apart_from(skipped), skipped if len(skipped) else None


def suited(data: Observations, method: Method, strict: bool = True) -> Observations:
    """A method that takes no categories carries them, as it does other text. If `strict`, not declared ones."""
    named = [name for name, column in data.schema.columns.items() if column.kind == "category"]
    if method.takes_categories or not named:
        return data
    if (strict and any(data.schema.columns[name].declared for name in named)) or len(named) == data.shape[1]:
        raise InputError(f"Only the default method fills categories, such as {listed(named)}. Fit with it.")
    return Observations.of(data, kinds=dict.fromkeys(named, "carry"))


def require_above_zero(data: Observations) -> None:
    """For the log scale."""
    numeric = Categories.of(data.schema, data.shape[1]).sizes == 0
    if (wrong := np.flatnonzero((data.values <= 0) & numeric[data.columns])).size:
        cell = f"({data.row_labels.show(data.rows[wrong[0]])}, {data.column_labels.show(data.columns[wrong[0]])})"
        raise InputError(
            f"The log scale needs values above zero, but the cell {cell} holds {data.values[wrong[0]]:g}. "
            "If that is a code for a missing cell, say so: --missing, or missing= in rankfill.read."
        )


def scores_of(
    data: Observations, skipped: Observations | None, categories: Categories, labels: Labels
) -> tuple[Observations, Observations | None]:
    """The data and its skipped cells, with a column for each score."""
    return categories.expanded(data, labels), None if skipped is None else categories.expanded(skipped, labels)


def laid_out(options: Options, data: Observations, skipped: Observations | None) -> Layout:
    if not len(data):
        raise InputError("There is no observed cell, so there is nothing to learn from. Check what counts as missing.")
    if options.log:
        require_above_zero(data)
    categories = Categories.of(data.schema, data.shape[1])
    named = data.column_labels.search(list(options.bounds)) if isinstance(options.bounds, Mapping) else np.zeros(0, int)
    apart = np.concatenate([named[named >= 0], *categories.places.values()])
    labels = categories.labels(data.column_labels, data.schema) if categories else data.column_labels
    return lay_out(*scores_of(data, skipped, categories, labels), apart)


def fit(
    options: Options, data: Observations, skipped: Observations | None, warm: Warm = None
) -> tuple[Model, HeldOut | None]:
    """The model, and the cells that its method held out, if it did. `warm` gives the problem a start."""
    with threads.using(options.threads):
        layout = laid_out(options, data.estimated(), skipped)
        if (cells := data.censored) is None:
            return fit_layout(options, layout, data.schema, data.notes, warm)
        # Censored cells are estimated first, by a model that knows them as such. Any method can then use the estimates.
        problem = posed(replace(options, reference=None), layout, data.schema)[0]
        signed = (
            np.bincount(layout.columns.slots[problem.data.columns], problem.data.values <= 0, problem.slot_counts[1])
            > 0
        )
        positive = ~signed & ~(signed.any() & (data.is_long | (np.arange(len(signed)) >= layout.cells.shape[1])))
        lines = layout.rows.slots[cells.rows], layout.columns.slots[cells.columns]
        censored_cells = tobit.expected(problem, cells, lines, positive)
        estimated = laid_out(options, data.estimated(censored_cells.fills), skipped)
        model, held = fit_layout(options, estimated, data.schema, data.notes, warm)
        return replace(model, censored_cells=censored_cells, digests=_digests(layout, len(model.row_counts))), held


def _digests(layout: Layout, height: int) -> Integers:
    return np.pad(digests(layout.cells).astype(np.uint32), (0, height - layout.cells.shape[0]))


def fit_layout(
    options: Options, layout: Layout, schema: Schema, notes: tuple[str, ...], warm: Warm = None
) -> tuple[Model, HeldOut | None]:
    """`fit`, for cells that are already laid out, here or on a cluster."""
    problem, axes, codings = posed(options, layout, schema)
    problem = warm(problem) if warm else problem
    if options.checkpoint is not None:
        problem = replace(problem, checkpoint=Checkpoint(options.checkpoint, _fingerprint(options.method, problem)))
    scorer = options.method.fit(problem)
    problem.checkpoint.discard()
    held = scorer.held if isinstance(scorer, StackedEnsemble) else None
    scorer = replace(scorer, held=None) if isinstance(scorer, StackedEnsemble) else scorer

    counts = [
        np.pad(each, (0, lines - len(each)))
        for each, lines in zip(layout.cells.counts, problem.slot_counts, strict=True)
    ]
    shape = layout.shape[0], len(problem.categories.sizes)
    marks = _digests(layout, problem.slot_counts[0])
    model = Model(*axes, shape, schema, scorer, counts[0], counts[1], marks, *codings)
    model = replace(model, blank=remarks.blank_columns(model))
    notes += tuple(note for coding in codings if coding for note in coding.notes) + remarks.on_cells(model, layout)
    model = replace(model, notes=notes)
    return (model if held is None else _calibrated(model, problem, held)), held


def pose(options: Options, data: Observations, skipped: Observations | None) -> Problem:
    return posed(options, laid_out(options, data, skipped), data.schema)[0]


def calibrated(
    model: Model, options: Options, data: Observations, skipped: Observations | None
) -> tuple[Model, HeldOut | None]:
    """A model that `fit` made of this data, with a calibration from refits at its tuned settings."""
    with threads.using(options.threads):
        problem = pose(
            options, data.estimated(None if model.censored_cells is None else model.censored_cells.fills), skipped
        )
        return calibrated_on(model, problem)


def calibrated_on(model: Model, problem: Problem) -> tuple[Model, HeldOut | None]:
    held = hold_out(problem, model.scorer.method, model.scorer.transform.as_observed())
    return (model if model.censored else _calibrated(model, problem, held)), held


def _calibrated(model: Model, problem: Problem, held: HeldOut | None) -> Model:
    found = calibrate(model.scorer, held, problem.layout.cells, problem.categories, problem.layout.columns.slots)
    return replace(model, calibration=found)


def posed(
    options: Options, layout: Layout, schema: Schema
) -> tuple[Problem, tuple[Axis, Axis], tuple[FeatureCoding | None, FeatureCoding | None]]:
    """The problem, and the model's axes and codings of features."""
    categories = Categories.of(schema, layout.shape[1])
    own = layout.columns.labels.head(len(categories.sizes))
    rows = _side(layout.rows, layout.rows.labels, layout.cells.counts[0], options.row_features)
    columns = _side(layout.columns, own, layout.cells.counts[1], options.column_features)
    width = len(columns[1].known) + len(columns[1].extra)
    if options.log and layout.data is None and not all(layout.cells.run(_is_positive)):
        raise InputError("The log scale needs values above zero. Leave out the cells that are not.")

    indicators, floored = np.zeros(width, bool), np.full(width, options.method.keeps_signs and not options.log)
    for places in categories.places.values():
        indicators[layout.columns.slots[places]] = True
    signed = [
        column.declared and column.kind == "number" for column in schema.columns.values() if column.role == "value"
    ]
    floored[
        slice(None) if schema.layout == "long" and any(signed) else layout.columns.slots[np.flatnonzero(signed)]
    ] = False
    found = _fenced(options, layout, width)
    screened = found.without_outliers(layout.cells)
    found = bounds.find_bounds(screened, found, floored, indicators)
    if options.method.censored and not found.shared:  # under a detection limit, the lowest value seen is no end
        found = replace(bounds.unbounded(width), low_fences=found.low_fences, high_fences=found.high_fences)
    transform = Transform.plain(
        bounds.with_given(found, options.bounds, layout.columns, layout.cells, indicators), options.log
    )
    transform = replace(transform, powers=np.where(indicators, 1, transform.powers))
    if found.fenced:
        data = layout.data and layout.data.select(
            found.admits(layout.data.values, layout.columns.slots[layout.data.columns])
        )
        layout = replace(layout, cells=screened, mask=layout.mask if layout.skipped else screened, data=data)

    reference = None if options.reference is None else _reference(options, layout, own, rows[0], columns[0], categories)
    problem = Problem(layout, transform, (rows[1], columns[1]), categories, options.seed, reference)
    return problem, (rows[0], columns[0]), (rows[2], columns[2])


def _fenced(options: Options, layout: Layout, width: int) -> bounds.Bounds:
    found = bounds.unbounded(width)
    if not options.method.screens or options.log:
        return found
    low, high = found.low.copy(), found.high.copy()
    if layout.data is None or gaps.is_sparse(layout.data):
        low[:], high[:] = outliers.shared_fences(layout.cells)
    else:
        low[: layout.cells.shape[1]], high[: layout.cells.shape[1]] = outliers.column_fences(layout.dense)
    return replace(found, low_fences=low, high_fences=high)


def _is_positive(shard: Shard) -> bool:
    return bool(np.all(shard.values > 0))


def _side(axis: Axis, own: Labels, counts: Integers, table: Any) -> tuple[Axis, Covariates, FeatureCoding | None]:
    """The model's axis, in which each id with features and no cells has a line of its own, and the covariates."""
    if table is None:
        return axis, Covariates(np.zeros((len(counts), 0)), np.zeros((1, 0)), np.zeros(0, int)), None
    features = Features.of(table, own)
    coding, labels = FeatureCoding.learn(features), axis.labels.extended(features.labels)
    coded = coding.encode(features, labels)
    sources = np.pad(axis.slots, (0, len(labels) - len(axis.labels)), constant_values=-1)
    alone = np.append((counts > 0) | (axis.copies == 1), False)[sources]
    extra = ~alone & (features.labels.search(labels.values) >= 0)
    known = np.zeros((len(counts), coding.width))
    known[sources[alone]] = coded[alone]
    slots = np.where(extra, len(counts) + np.cumsum(extra) - 1, sources).astype(np.int32)
    covariates = Covariates(known, np.vstack([coded[extra], np.zeros((1, coding.width))]), coding.groups)
    return Axis(labels, slots), covariates, coding


def _reference(
    options: Options, layout: Layout, own: Labels, rows: Axis, columns: Axis, categories: Categories
) -> Reference:
    if layout.data is None:
        raise InputError("A reference sample needs the data on one machine. Leave out the client, or the reference.")
    sample = Observations.of(options.reference, like=layout.data.schema)
    if not len(sample):
        raise InputError("The reference has no observed cell. Give the values of some randomly chosen cells.")
    if options.log:
        require_above_zero(sample)
    at_rows, at_columns = replace(layout.data, column_labels=own).locate(sample)
    fresh = layout.data.find(at_rows, at_columns) < 0
    if not fresh.any() and layout.rate < 1:
        raise InputError(
            "Every reference cell is also in the data, so it says nothing of the missing ones. "
            "Give cells chosen at random, and leave them out of the data."
        )
    fresh &= categories.sizes[at_columns] == 0
    return Reference(rows.at(at_rows[fresh]), columns.at(at_columns[fresh]), sample.values[fresh])


def _digest(shard: Shard) -> bytes:
    digest = hashlib.sha256()
    for array in (shard.pattern.starts, shard.pattern.indices, shard.values):
        digest.update(np.ascontiguousarray(array).data)
    return digest.digest()


def _fingerprint(method: Method, problem: Problem) -> str:
    layout = problem.layout
    cells = [each.run(_digest) for each in (layout.cells, layout.mask)]
    sides = layout.rows, layout.columns, problem.covariates
    return fingerprint(method, problem.seed, problem.transform, problem.reference, problem.order, sides, cells)

"""From a posed problem to a Model, and its calibration."""

import hashlib
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from rankfill.common.arrays import Integers
from rankfill.data.matrix import Matrix
from rankfill.data.schema import Schema
from rankfill.engine import threads
from rankfill.engine.checkpoint import Checkpoint, fingerprint
from rankfill.engine.layout import Layout
from rankfill.engine.repeats import digests
from rankfill.engine.shard import Shard
from rankfill.methods.base import Method, Problem
from rankfill.methods.bayes import tobit
from rankfill.model import remarks
from rankfill.model.model import Model
from rankfill.model.posing import laid_out, pose, posed
from rankfill.model.settings import Options
from rankfill.model.settling import with_constants
from rankfill.validation.holdout import HeldOut, ValidatingMethod, hold_out
from rankfill.validation.intervals import calibrate

Warm = Callable[[Problem], Problem] | None


def fit(options: Options, data: Matrix, skipped: Matrix | None, warm: Warm = None) -> tuple[Model, HeldOut | None]:
    """The model, and the cells that its method held out, if it did. `warm` gives the problem a start."""
    with threads.using(options.threads):
        model, held = _fit_cells(options, data, skipped, warm)
        if isinstance(options.method, ValidatingMethod):
            model = with_constants(model, data)
    return replace(model, notes=(*model.notes, *remarks.on_order(model, data))), held


def _fit_cells(options: Options, data: Matrix, skipped: Matrix | None, warm: Warm) -> tuple[Model, HeldOut | None]:
    schema, width = data.schema, data.shape[1]
    notes = data.notes + remarks.on_encoded(data)
    layout = laid_out(options, data.estimated(), skipped)
    if data.censored is None:
        return fit_layout(options, layout, schema, width, notes, warm)
    # Censored cells are estimated first, by a model that knows them as such. Any method can then use the estimates.
    at_limits = posed(replace(options, reference=None), layout, schema, width).problem
    censored = tobit.expected(at_limits, data.censored)
    estimated = laid_out(options, data.estimated(censored.fills), skipped)
    model, held = fit_layout(options, estimated, schema, width, notes, warm)
    return replace(model, censored_cells=censored, digests=_digests(layout, len(model.row_counts))), held


def _digests(layout: Layout, height: int) -> Integers:
    return np.pad(digests(layout.cells).astype(np.uint32), (0, height - layout.cells.shape[0]))


def fit_layout(
    options: Options, layout: Layout, schema: Schema, width: int, notes: tuple[str, ...], warm: Warm = None
) -> tuple[Model, HeldOut | None]:
    """`fit`, for cells that are already laid out, here or on a cluster. `width` counts the table's own columns."""
    question = posed(options, layout, schema, width)
    problem = warm(question.problem) if warm else question.problem
    method = options.method
    if options.checkpoint is not None:
        problem = replace(problem, checkpoint=Checkpoint(options.checkpoint, _fingerprint(method, problem)))
    scorer, held = (
        method.fit_and_validate(problem) if isinstance(method, ValidatingMethod) else (method.fit(problem), None)
    )
    problem.checkpoint.discard()

    row_counts, column_counts = (
        np.pad(counts, (0, slots - len(counts)))
        for counts, slots in zip(layout.cells.counts, problem.slot_counts, strict=True)
    )
    model = Model(
        rows=question.axes[0],
        columns=question.axes[1],
        shape=(layout.shape[0], width),
        schema=problem.schema,
        settings=options.settings(scorer.method),
        scorer=scorer,
        row_counts=row_counts,
        column_counts=column_counts,
        digests=_digests(layout, len(row_counts)),
        row_coding=question.codings[0],
        column_coding=question.codings[1],
    )
    model = replace(model, blank=remarks.blank_columns(model))
    feature_notes = [note for coding in question.codings if coding for note in coding.notes]
    model = replace(model, notes=(*notes, *feature_notes, *remarks.on_cells(model, layout)))
    return (model if held is None else _calibrated(model, problem, held)), held


def calibrated(model: Model, options: Options, data: Matrix, skipped: Matrix | None) -> tuple[Model, HeldOut | None]:
    """A model that `fit` made of this data, with a calibration from refits at its tuned settings."""
    estimates = None if model.censored_cells is None else model.censored_cells.fills
    with threads.using(options.threads):
        return calibrated_on(model, pose(options, data.estimated(estimates), skipped))


def calibrated_on(model: Model, problem: Problem) -> tuple[Model, HeldOut | None]:
    held = hold_out(problem, model.scorer.method, model.scorer.transform.as_observed())
    return (model if model.censored else _calibrated(model, problem, held)), held


def _calibrated(model: Model, problem: Problem, held: HeldOut | None) -> Model:
    found = calibrate(model.scorer, held, problem.layout.cells, problem.encoding, problem.layout.columns.slots)
    return replace(model, calibration=found)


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

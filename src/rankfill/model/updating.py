"""Today's fit, from yesterday's."""

from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from rankfill.common.arrays import Integers
from rankfill.data.matrix import Matrix
from rankfill.data.schema import Schema
from rankfill.engine.layout import Axis, Layout
from rankfill.errors import InputError
from rankfill.methods.base import Problem
from rankfill.methods.scorer import LowRankScorer
from rankfill.model import arranging
from rankfill.model.model import Model
from rankfill.model.settings import Options
from rankfill.propensity import FactoredPropensity
from rankfill.propensity.base import with_typical
from rankfill.propensity.folding import fold_factors
from rankfill.tables.observations import Observations
from rankfill.validation.holdout import HeldOut

_MOST_STALE = 0.05  # of the cells; past it the mechanism is fitted again
_LEAST_KEPT = 0.5  # fewer cells are surely the new ones alone, and the old would be lost
_MOST_CHANGED = 0.5  # past it the old fit is no start


def options_of(model: Model, own: Options | None, row_features: Any, column_features: Any) -> Options:
    """Those that the model was fitted with. `own` has its side data, if it is still in memory.

    New features take the place of the old.
    """
    settings = model.settings
    if settings.method is None or (own is None and settings.has_reference):
        raise InputError(
            "A model file keeps no reference sample, and no weights or method of your own. Fit again with `complete`."
        )
    method = settings.tuned if settings.method.keeps_tuning and settings.tuned else settings.method
    own = own or Options(method, bounds=settings.bounds, log=settings.log, seed=settings.seed)
    rows = own.row_features if row_features is None else row_features
    columns = own.column_features if column_features is None else column_features
    for side, coding, features in (("row", model.row_coding, rows), ("column", model.column_coding, columns)):
        if coding is not None and features is None:
            raise InputError(f"The model was fitted with {side} features, and keeps none. Give {side}_features=.")
    return replace(own, method=method, row_features=rows, column_features=columns, checkpoint=None)


def read_again(data: Any, schema: Schema) -> Observations:
    """Today's data, read as the fitted table was. A new level of an ordinal must find its place in the order."""
    observations = Observations.of(data, like=schema)
    today = observations.schema.value_kinds
    grown = {
        name: kind
        for name, kind in schema.value_kinds.items()
        if kind.levels and not kind.is_nominal and name in today and len(today[name].levels) > len(kind.levels)
    }
    if not grown:
        return observations

    unordered = schema.variables.mapped(lambda kind: replace(kind, levels=()) if kind in grown.values() else kind)
    with suppress(InputError):
        observations = Observations.of(data, like=replace(schema, variables=unordered))
        today = observations.schema.value_kinds
        if observations.declared.kinds or all(
            _keeps_order(kind.levels, today[name].levels) for name, kind in grown.items()
        ):
            return observations
    name = next(iter(grown))
    raise InputError(
        f"The ordinal {name!r} has a new level, and nothing says where it belongs. List all the levels from lowest to "
        f"highest: pass rankfill.Observations.of(data, kinds={{{name!r}: [...]}}), or give --kind '{name}=ordinal:...'."
    )


def _keeps_order(old: tuple[Any, ...], new: tuple[Any, ...]) -> bool:
    return [level for level in new if level in old] == [level for level in old if level in new]


def _earlier_slots(old: Axis, new: Axis, count: int) -> Integers:
    """For each of the new slots, the old one; −1, the slot for ids never seen, where there is none."""
    slots = np.full(count, -1)
    slots[new.slots] = old.at(old.labels.search(new.labels.values))
    return slots


def _carried(old: FactoredPropensity, layout: Layout, earlier_slots: list[Integers]) -> FactoredPropensity:
    """The old mechanism on the new slots. Those that it never saw are folded in."""
    axes = layout.rows, layout.columns
    factors, is_new = [], []
    for old_factors, earlier, count in zip((old.left, old.right), earlier_slots, layout.mask.shape, strict=True):
        unseen = (earlier[:count] < 0) | (earlier[:count] >= len(old_factors) - 1)
        is_new.append(unseen)
        factors.append(old_factors[np.where(unseen, -1, earlier[:count])])
    for side in (0, 1):
        if is_new[side].any():
            mask = layout.mask.transposed if side else layout.mask
            fixed = factors[1 - side].astype(np.float64)
            folded = fold_factors(mask, old.offset, fixed, axes[1 - side].copies, old.link, old.penalty, is_new[side])
            factors[side][is_new[side]] = folded[is_new[side]]
    left, right = map(with_typical, factors, axes)
    return replace(old, rows=axes[0], columns=axes[1], left=left, right=right)


def _warmed(model: Model, problem: Problem) -> tuple[Problem, int]:
    """The problem with the old fit as its start, and how many cells have changed since its mechanism was fitted."""
    scorer, layout = model.scorer, problem.layout
    earlier_slots = [
        _earlier_slots(model.rows, layout.rows, problem.slot_counts[0]),
        _earlier_slots(model.columns, layout.columns, problem.slot_counts[1]),
    ]
    counts = layout.cells.counts[0]
    counts_before = model.row_counts[earlier_slots[0][: len(counts)]]
    in_lost_rows = model.row_counts.sum() - counts_before.sum()
    changed = int(np.abs(counts - counts_before).sum() + in_lost_rows)
    if not isinstance(scorer, LowRankScorer) or model.censored or changed > _MOST_CHANGED * layout.cells.size:
        return problem, 0

    problem = replace(problem, start=scorer.on_slots(*earlier_slots))
    stale = changed + model.stale_cells
    is_learned = isinstance(scorer.propensity, FactoredPropensity) and scorer.propensity.link != "log"
    if not is_learned or stale > _MOST_STALE * layout.cells.size:
        return problem, 0
    assert isinstance(scorer.propensity, FactoredPropensity)
    # The method is the one that fitted it, and so looks for it in the one of these two places that it uses.
    carried = _carried(scorer.propensity, layout, earlier_slots)
    return replace(problem, mechanism=carried, weighting=carried), stale


def updated(model: Model, options: Options, data: Matrix, skipped: Matrix | None) -> tuple[Model, HeldOut | None]:
    """A low-rank fit goes on from where it was. A stacked ensemble is validated and weighted afresh."""
    cells_before = int(model.column_counts[model.columns.at(np.arange(model.shape[1]))].sum())
    if len(data) < _LEAST_KEPT * cells_before:
        raise InputError(
            f"An update takes the whole data, old and new, but this has {len(data):,} cells and the model had "
            f"{cells_before:,}. Join the new cells to the old. To start again from these alone, use `complete` without "
            "an update."
        )
    stale = 0

    def warm(problem: Problem) -> Problem:
        nonlocal stale
        problem, stale = _warmed(model, problem)
        return problem

    fitted, held = arranging.fit(options, data, skipped, warm)
    return replace(fitted, stale_cells=stale), held

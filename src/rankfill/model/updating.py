"""Today's fit, from yesterday's."""

from dataclasses import replace
from typing import Any

import numpy as np

from rankfill.auto.ensemble import StackedEnsemble
from rankfill.auto.method import Auto
from rankfill.censoring.detection import HARD_SLOPE
from rankfill.common.arrays import Integers
from rankfill.engine.layout import Axis
from rankfill.errors import InputError
from rankfill.methods.base import Method, Problem
from rankfill.methods.bayes.method import Bayes
from rankfill.methods.bayes.scorer import BayesScorer
from rankfill.methods.convex.scorer import ConvexScorer
from rankfill.methods.max_norm import MaxNorm
from rankfill.methods.nuclear_norm import NuclearNorm
from rankfill.methods.scorer import LowRankScorer
from rankfill.methods.spectral import Spectral
from rankfill.model import fitting
from rankfill.model.fitting import Options
from rankfill.model.model import Model
from rankfill.propensity import FactoredPropensity, LowRankPropensity
from rankfill.propensity.base import with_typical
from rankfill.propensity.folding import fold_factors
from rankfill.tables.observations import Observations
from rankfill.validation.holdout import HeldOut

_MOST_STALE = 0.05  # of the cells; past it the mechanism is fitted again
_LEAST_KEPT = 0.5  # fewer cells are surely the new ones alone, and the old would be lost
_MOST_CHANGED = 0.5  # past it the old fit is no start


def _method_of(model: Model) -> Method:
    """A model file keeps a fit and not its settings, but the fit shows them."""
    scorer, transform = model.scorer, model.scorer.transform
    curve = transform.detection
    if scorer.propensity is None or transform.tilt or (curve and curve.slope >= HARD_SLOPE):
        raise InputError("A model file keeps no reference, limits or weights of your own. Fit again with `complete`.")
    if isinstance(scorer, StackedEnsemble) or model.clicks:
        return Auto()
    if isinstance(scorer, BayesScorer):
        mechanism = bool(len(scorer.rows.prior.design.low)) or curve is not None or not scorer.rank
        return Bayes(below_limit=curve is not None, mechanism=mechanism, column_scales=transform.by_column)
    assert isinstance(scorer, ConvexScorer)
    rule, unit = scorer.rule, 1.0 if transform.by_column else float(transform.scales[0])
    shared: dict[str, Any] = {"column_scales": transform.by_column, "center": bool(np.isfinite(rule.stiffness))}
    if rule.gains is not None:
        return Spectral(**shared)
    shared["weights"] = LowRankPropensity(trim="re-estimate") if rule.mean_weight else None
    if np.isfinite(rule.cap):
        return MaxNorm(radius=rule.cap * unit, ridge=rule.ridge * unit, **shared)
    ridge = rule.ridge + rule.ridge_by_cell * model.row_counts[model.row_counts > 0].mean()
    return NuclearNorm(penalty=float(ridge * unit), by_rates=bool(rule.ridge_by_cell), **shared)


def _given_bounds(model: Model) -> Any:
    bounds, lines = model.scorer.transform.bounds, model.columns.slots[: model.shape[1]]
    if bounds.description.endswith("as given"):
        return float(bounds.low[-1]), float(bounds.high[-1])
    if bounds.description.startswith("the given"):
        ends = zip(model.columns.labels.values.tolist(), bounds.low[lines], bounds.high[lines], strict=False)
        return {label: (low, high) for at, (label, low, high) in enumerate(ends) if at not in model.categories.places}
    return None if bounds.description else False


def options_of(model: Model, own: Options | None, row_features: Any, column_features: Any) -> Options:
    """Those that the model was fitted with, and what was tuned. New features take the place of the old."""
    if own is None:
        own = Options(_method_of(model), bounds=_given_bounds(model), log=model.scorer.transform.log)
    elif isinstance(model.scorer, ConvexScorer):
        own = replace(own, method=model.scorer.method)
    rows = own.row_features if row_features is None else row_features
    columns = own.column_features if column_features is None else column_features
    for side, coding, features in (("row", model.row_coding, rows), ("column", model.column_coding, columns)):
        if coding is not None and features is None:
            raise InputError(f"The model was fitted with {side} features, and keeps none. Give {side}_features=.")
    return replace(own, row_features=rows, column_features=columns, checkpoint=None)


def _earlier_lines(old: Axis, new: Axis, count: int) -> Integers:
    """For each of the new lines, the old one; −1, the line for ids never seen, where there is none."""
    lines = np.full(count, -1)
    lines[new.slots] = old.at(old.labels.search(new.labels.values))
    return lines


def _carried(old: FactoredPropensity, problem: Problem, lines: list[Integers]) -> FactoredPropensity:
    """The old mechanism on the new lines. Those that it never saw are folded in."""
    layout = problem.layout
    axes, sides, new = (layout.rows, layout.columns), [], []
    for factors, earlier, count in zip((old.left, old.right), lines, layout.mask.shape, strict=True):
        new.append((earlier[:count] < 0) | (earlier[:count] >= len(factors) - 1))
        sides.append(factors[np.where(new[-1], -1, earlier[:count])])
    for side in (0, 1):
        if new[side].any():
            mask, other = layout.mask.transposed if side else layout.mask, sides[1 - side].astype(np.float64)
            folded = fold_factors(mask, old.offset, other, axes[1 - side].copies, old.link, old.penalty, new[side])
            sides[side][new[side]] = folded[new[side]]
    left, right = map(with_typical, sides, axes)
    return replace(old, rows=axes[0], columns=axes[1], left=left, right=right)


def updated(
    model: Model, options: Options, data: Observations, skipped: Observations | None
) -> tuple[Model, HeldOut | None]:
    """A low-rank fit goes on from where it was. A blend is checked and weighted afresh."""
    scorer, stale = model.scorer, 0
    if len(data) < _LEAST_KEPT * (had := int(model.counts(np.zeros(0, int), np.arange(model.shape[1]))[1].sum())):
        raise InputError(
            f"An update takes the whole data, old and new, but this has {len(data):,} cells and the model had {had:,}. "
            "Join the new cells to the old. To start again from these alone, use `complete` without an update."
        )

    def warmed(problem: Problem) -> Problem:
        nonlocal stale
        layout = problem.layout
        axes = zip((model.rows, model.columns), (layout.rows, layout.columns), problem.slot_counts, strict=True)
        lines, counts = [_earlier_lines(*each) for each in axes], layout.cells.counts[0]
        before = model.row_counts[lines[0][: len(counts)]]
        changed = int(np.abs(counts - before).sum() + model.row_counts.sum() - before.sum())
        if not isinstance(scorer, LowRankScorer) or changed > _MOST_CHANGED * layout.cells.size or model.censored:
            return problem
        shared: dict[Any, Any] = {}
        if isinstance(scorer.propensity, FactoredPropensity) and scorer.propensity.link != "log":
            key = "mechanism" if isinstance(options.method, Auto | Bayes) else "weights"
            stale = changed + model.stale_cells
            stale *= stale <= _MOST_STALE * layout.cells.size
            shared |= {key: _carried(scorer.propensity, problem, lines)} if stale or not changed else {}
        return replace(problem, start=scorer.on_lines(*lines), shared=shared)

    fitted, held = fitting.fit(options, data, skipped, warmed)
    return replace(fitted, stale_cells=stale), held

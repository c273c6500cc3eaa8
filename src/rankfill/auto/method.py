"""Fit each candidate without some cells that look like the gaps, weight them by their errors there, and refit."""

import math
from dataclasses import dataclass, replace

import numpy as np

from rankfill.auto.candidates import CURVED, LOW_RANK, MIXTURE, PANEL, SHRUNK, Shrunk, by_ratio, candidates
from rankfill.auto.ensemble import StackedEnsemble, mixed
from rankfill.auto.sample import sample_of
from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.progress import announce
from rankfill.common.settings import require_choice
from rankfill.common.stopping import Stop, quietly
from rankfill.engine import threads
from rankfill.engine.cells import value_range
from rankfill.engine.checkpoint import Checkpoint
from rankfill.engine.layout import empties_are_thin
from rankfill.methods.base import Method, Problem
from rankfill.methods.bayes.method import Bayes
from rankfill.methods.reference import tilt_for
from rankfill.methods.scorer import Drawing, Scorer
from rankfill.methods.simple import Additive
from rankfill.methods.stacking import owners_and_units, stacking_weights
from rankfill.transforms.transform import Transform
from rankfill.validation import gaps
from rankfill.validation.holdout import HeldOut, ValidationSplit, validation_splits, weights_of

# A sparse table goes straight to the low-rank model if it holds ratings, or has this many cells.
MANY_SPARSE_CELLS = 20_000
_CLICKS = "clicks: one value throughout, so the mechanism alone is fitted"
_SHAPE_MERIT = 1.25  # draws that keep the columns' shapes are worth this much more squared error
_SURE_GAIN = 0.25  # a share of the squared error
_ORDERED_CELLS, _TABLE_CELLS, _ONE_UNIT_CELLS = 60, 250, 600  # the more, the more alike the columns' weights
_SURE_CELLS, _FAR_AHEAD = 5_000, 0.93
_PATH_GAIN = 0.995  # the shrinkage is eased while that lowers the squared error to this share


@dataclass(frozen=True, eq=False)
class _Tried:
    """A candidate, its fit in the last trial, and its (predictions, uncertainty, noise) at all held-out cells."""

    method: Method
    scorer: Scorer
    forecasts: Floats
    loss: float


@dataclass(frozen=True, kw_only=True)
class Auto(Method):
    """Minimise the squared error at held-out cells that look like the gaps, over blends of the candidates that suit the
    table, with weights that are not negative and add up to one in each column.

    `column_scales` says whether columns have units of their own. `mechanism=False` leaves the mask out of the low-rank
    model's prior.
    """

    column_scales: bool | None = None
    mechanism: bool = True

    takes_features = True
    takes_categories = True
    screens = True

    def __post_init__(self) -> None:
        require_choice("column_scales", self.column_scales, (True, False, None))
        require_choice("mechanism", self.mechanism, (True, False))

    @property
    def takes_reference(self) -> bool:
        return True

    def fit(self, problem: Problem) -> Scorer:
        low_rank = Bayes(column_scales=True if problem.categories else self.column_scales, mechanism=self.mechanism)
        if _is_clicks(problem):
            return replace(Additive().fit(problem), propensity=problem.mechanism, description=_CLICKS, method=self)
        if _goes_straight(problem):
            return low_rank.fit(problem)
        part = by_ratio(sample_of(problem) or problem)
        transform = part.transform.standardised(part.layout.cells, low_rank.column_scales)
        if not (made := validation_splits(replace(part, reference=None), transform) if transform.scales.any() else []):
            return low_rank.fit(problem)
        blend = _blended(part, transform, made, candidates(part, transform, low_rank, problem.slot_counts[0]))
        if part.layout is not problem.layout:
            blend = blend.fold(problem.layout, np.vstack([problem.covariates[0].known, problem.covariates[0].extra]), 0)
        blend = replace(blend, method=self)
        blend.stop.warn("A candidate", "The check weighted it as it stands: see `fit.check`.")
        if problem.reference is None:
            return blend
        tilt = tilt_for(blend, problem.reference)
        description = f"{blend.description}, tilted by {tilt:.3g} a deviation to match the reference"
        return replace(blend, transform=replace(transform, tilt=tilt), description=description)


def _blended(
    problem: Problem, transform: Transform, made: list[ValidationSplit], methods: dict[str, Method]
) -> StackedEnsemble:
    columns, values, alike = (
        np.concatenate([getattr(each, name) for each in made]) for name in ("columns", "values", "alike")
    )
    truth, counts, tried = transform.scores(values, columns), weights_of(alike), dict[str, _Tried]()
    for done, (name, method) in enumerate(methods.items()):
        announce("check", done, len(methods))
        if name in (CURVED, SHRUNK) and _is_far_from_linear(problem, tried):
            continue
        if np.isfinite((found := _tried(method, made, transform, truth, counts)).forecasts[0]).all():
            tried[name] = found
    forecasts, names = np.array([each.forecasts for each in tried.values()]), list(tried)
    owners, units = owners_and_units(problem.category_lines, transform.scales)
    errors = (forecasts[:, 0] - truth) * units[columns]

    specialist = names.index(LOW_RANK) if LOW_RANK in tried and any(sides := _specialised(problem)) else None
    sides = sides if specialist is not None else [False, False]
    bare = np.concatenate([np.logical_or(*_bare(each.problem, sides, each.rows, each.columns)) for each in made])
    shared = ~bare | bare.all()
    apart = transform.differ_in_unit
    prior = _ONE_UNIT_CELLS if not apart else _ORDERED_CELLS if problem.order else _TABLE_CELLS
    weights = stacking_weights(errors[:, shared], columns[shared], counts[shared], owners, apart, prior)
    if PANEL in tried:
        weights = _steadied(weights, names.index(PANEL), errors, columns, counts)
    weights = _continued(problem, weights, [each.scorer for each in tried.values()], errors**2 @ counts)
    by_cell = np.where(bare, np.eye(len(names))[specialist or 0][:, None], weights[:, columns])

    # Draws and deviations need a candidate with a posterior, whatever its weight.
    losses = errors**2 @ counts / [_SHAPE_MERIT if each.scorer.keeps_shape else 1 for each in tried.values()]
    sampler = min(range(len(names)), key=lambda at: (not isinstance(tried[names[at]].scorer, Drawing), losses[at]))
    kept = [at for at in range(len(names)) if weights[at].any() or at in (sampler, specialist)]
    parts = _refitted(problem, {names[at]: tried[names[at]] for at in kept})
    stops = [part.stop for part, own in zip(parts, weights[kept], strict=True) if own.any() and not part.stop.converged]
    bare_rows, bare_columns = _bare(problem, sides, *map(np.arange, problem.slot_counts))
    return StackedEnsemble(
        transform=transform,
        description=_describe(problem, names, weights),
        stop=stops[0] if stops else Stop.CONVERGED,
        propensity=problem.mechanism,
        tuning=next((each.tuning for each in (*parts, *(each.scorer for each in tried.values())) if each.tuning), None),
        parts=parts,
        methods=tuple(tried[names[at]].method for at in kept),
        names=tuple(names[at] for at in kept),
        weights=weights[kept],
        sampler=kept.index(sampler),
        bare_rows=bare_rows,
        bare_columns=bare_columns,
        specialist=None if specialist is None else kept.index(specialist),
        held=HeldOut.of(problem, transform, made, mixed(forecasts[kept], by_cell[kept])),
    )


def _is_far_from_linear(problem: Problem, tried: dict[str, _Tried]) -> bool:
    """Where mixtures clearly beat the low-rank model on many cells, its variants would earn next to no weight."""
    if not {LOW_RANK, MIXTURE} <= tried.keys() or problem.layout.cells.size < _SURE_CELLS:
        return False
    return tried[MIXTURE].loss < _FAR_AHEAD * tried[LOW_RANK].loss


def _steadied(weights: Floats, usual: int, errors: Floats, columns: Integers, counts: Floats) -> Floats:
    """A line's errors over a block of periods are nearly one error, so a panel's check is noisier than its cells
    suggest. Its weights go back towards the `usual` winner, and all the way where they gain little on it."""
    blended = np.sum(weights[:, columns] * errors, axis=0)
    gain = 1 - (counts @ blended**2) / max(counts @ errors[usual] ** 2, 1e-300)
    trust = float(np.clip(gain / _SURE_GAIN, 0, 1))
    weights = trust * weights
    weights[usual] += 1 - trust
    return weights


def _continued(problem: Problem, weights: Floats, scorers: list[Scorer], losses: Floats) -> Floats:
    """A period with no value at all goes to the best candidate that continues the periods around it."""
    empty = np.flatnonzero(problem.layout.cells.counts[1] == 0)
    if able := [at for at, scorer in enumerate(scorers) if scorer.continues(empty).any()]:
        weights[:, empty] = np.eye(len(weights))[:, [min(able, key=losses.__getitem__)]]
    return weights


def _specialised(problem: Problem) -> list[bool]:
    """For each side, whether the low-rank model knows more of an empty line than the rest: by features, or the mask."""
    layout, ordered = problem.layout, problem.order.axis if problem.order else None
    sides = zip(
        ("rows", "columns"), problem.covariates, layout.cells.counts, (layout.rows, layout.columns), strict=True
    )
    return [
        name != ordered and (len(covariates.groups) > 0 or empties_are_thin(counts[axis.slots]))
        for name, covariates, counts, axis in sides
    ]


def _bare(problem: Problem, sides: list[bool], *lines: Integers) -> list[Booleans]:
    """Which of these rows, and which of these columns, are empty on a side that goes to the specialist."""
    counts = zip(problem.layout.cells.counts, problem.slot_counts, strict=True)
    return [
        (np.pad(each, (0, count - len(each)))[lines[at]] == 0) & sides[at] for at, (each, count) in enumerate(counts)
    ]


def _is_clicks(problem: Problem) -> bool:
    """One value throughout a long table. A wide one may still be asked for draws."""
    return (problem.layout.data is None or problem.data.is_long) and not np.ptp(value_range(problem.layout.cells))


def _goes_straight(problem: Problem) -> bool:
    """On sparse ratings the low-rank model wins alone, and a cluster's cells cannot be checked."""
    if problem.layout.data is None:
        return True
    data = problem.data
    large = len(data) >= MANY_SPARSE_CELLS or math.prod(problem.layout.cells.shape) > 50 * MANY_SPARSE_CELLS
    return gaps.is_sparse(data) and (large or problem.transform.bounds.shared)


def _tried(method: Method, made: list[ValidationSplit], transform: Transform, truth: Floats, counts: Floats) -> _Tried:
    def run(method: Method, starts: list[Scorer | None]) -> tuple[list[Scorer | None], _Tried]:
        def one(at: int) -> tuple[Scorer, Floats]:
            with quietly():
                scorer = method.for_validation().fit(replace(made[at].problem, start=starts[at]))
            return scorer, made[at].forecast(scorer, transform)

        scorers, parts = zip(*threads.each(one, range(len(made))), strict=True)
        forecasts = np.hstack(parts)
        return list(scorers), _Tried(method, scorers[-1], forecasts, float(counts @ (forecasts[0] - truth) ** 2))

    scorers, best = run(method, [None] * len(made))
    while isinstance(best.method, Shrunk) and (weaker := best.method.weaker()):
        scorers, found = run(weaker, scorers)
        if not found.loss < best.loss:
            break
        best, gained = found, found.loss < _PATH_GAIN * best.loss
        if not gained:
            break
    return best


def _refitted(problem: Problem, tried: dict[str, _Tried]) -> tuple[Scorer, ...]:
    """Only the low-rank model takes long enough to keep a checkpoint."""
    parts = []
    for done, (name, each) in enumerate(tried.items()):
        announce("refit", done, len(tried))
        warm = replace(problem, reference=None, start=each.scorer if isinstance(each.method, Shrunk) else None)
        with quietly():
            parts.append(each.method.fit(warm if name == LOW_RANK else replace(warm, checkpoint=Checkpoint())))
    return tuple(parts)


def _describe(problem: Problem, names: list[str], weights: Floats) -> str:
    """Each candidate's weight, on average over the gaps."""
    layout = problem.layout
    lacking = (layout.shape[0] - layout.cells.counts[1]) * layout.columns.copies + 1e-9
    shares = weights[:, : len(lacking)] @ lacking / lacking.sum()
    return "auto: " + " + ".join(f"{shares[at]:.0%} {names[at]}" for at in np.argsort(-shares) if shares[at] >= 0.005)

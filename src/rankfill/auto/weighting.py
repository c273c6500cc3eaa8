"""From the variants' validation errors to a stacked ensemble: their weights, and their fits on all the cells."""

from dataclasses import replace

import numpy as np

from rankfill.auto.ensemble import StackedEnsemble, combined
from rankfill.auto.racing import Validated
from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.progress import announce
from rankfill.common.stopping import Stop, quietly
from rankfill.engine.checkpoint import Checkpoint
from rankfill.engine.layout import empties_are_thin
from rankfill.methods.base import Problem
from rankfill.methods.scorer import Drawing, Scorer
from rankfill.methods.stacking import owners_and_units, stacking_weights
from rankfill.transforms.transform import Transform
from rankfill.validation.holdout import HeldOut, ValidationSplit, joined, weights_of

_SHAPE_MERIT = 1.25  # draws that keep the columns' shapes are worth this much more squared error
_SURE_GAIN = 0.25  # the share of a favourite's squared error that other weights must save, to be taken in full
# The table's errors count for so many cells in each column's weights: the more, the more alike the columns' weights.
_ORDERED_CELLS, _TABLE_CELLS, _ONE_UNIT_CELLS = 60, 250, 600


def stack(
    problem: Problem, transform: Transform, splits: list[ValidationSplit], results: list[Validated]
) -> tuple[StackedEnsemble, HeldOut]:
    """The ensemble, and its forecasts at the validation cells."""
    columns = joined(splits, "columns")
    cell_weights = weights_of(joined(splits, "alike"))
    forecasts = np.array([result.forecasts for result in results])
    owners, units = owners_and_units(
        [each for each in problem.encoded_slots if len(each) > 1] + problem.indicator_slots, transform.scales
    )
    errors = (forecasts[:, 0] - transform.scores(joined(splits, "values"), columns)) * units[columns]
    losses = errors**2 @ cell_weights

    # Cells in empty rows or columns go to a specialist alone, so they have no say in the weights.
    specialist, sides = _specialist(problem, results)
    in_empty = np.concatenate(
        [np.logical_or(*_empty(split.problem, sides, split.rows, split.columns)) for split in splits]
    )
    counted = ~in_empty | in_empty.all()
    own_units = transform.differ_in_unit
    prior_cells = _ONE_UNIT_CELLS if not own_units else _ORDERED_CELLS if problem.order else _TABLE_CELLS
    weights = stacking_weights(
        errors[:, counted], columns[counted], cell_weights[counted], owners, own_units, prior_cells
    )
    for favourite, result in enumerate(results):
        if result.variant.is_favourite:
            weights = _shrunk_towards(favourite, weights, errors, columns, cell_weights)
    weights = _with_empty_periods(problem, weights, results, losses)

    sampler = _sampler(results, losses)
    kept = [number for number in range(len(results)) if weights[number].any() or number in (sampler, specialist)]
    parts = _refitted(problem, [results[number] for number in kept])
    stops = [part.stop for part, own in zip(parts, weights[kept], strict=True) if own.any() and not part.stop.converged]
    tunings = [scorer.tuning for scorer in (*parts, *(result.scorers[-1] for result in results)) if scorer.tuning]
    bare_rows, bare_columns = _empty(problem, sides, *map(np.arange, problem.slot_counts))
    ensemble = StackedEnsemble(
        transform=transform,
        description=_describe(problem, results, weights),
        stop=stops[0] if stops else Stop.CONVERGED,
        propensity=problem.mechanism,
        tuning=tunings[0] if tunings else None,
        parts=parts,
        methods=tuple(results[number].method for number in kept),
        names=tuple(results[number].variant.name for number in kept),
        weights=weights[kept],
        sampler=kept.index(sampler),
        bare_rows=bare_rows,
        bare_columns=bare_columns,
        specialist=None if specialist is None else kept.index(specialist),
    )
    by_cell = weights[:, columns]
    if specialist is not None:
        by_cell[:, in_empty] = np.eye(len(results))[:, [specialist]]
    return ensemble, HeldOut.of(problem, transform, splits, combined(forecasts[kept], by_cell[kept]))


def _specialist(problem: Problem, results: list[Validated]) -> tuple[int | None, list[bool]]:
    """The variant that knows most of an empty row or column, and for each of those two sides, whether it does here.

    It does where the side has features, or where chance emptied it, so that the mask has something to say.
    """
    layout = problem.layout
    timed_side = problem.order.axis if problem.order else None
    sides = []
    for side, (name, axis) in enumerate((("rows", layout.rows), ("columns", layout.columns))):
        has_features = len(problem.covariates[side].groups) > 0
        sides.append(name != timed_side and (has_features or empties_are_thin(layout.cells.counts[side][axis.slots])))
    able = [number for number, result in enumerate(results) if result.variant.knows_empty_rows]
    return (able[0], sides) if able and any(sides) else (None, [False, False])


def _empty(problem: Problem, sides: list[bool], rows: Integers, columns: Integers) -> list[Booleans]:
    """Which of these row slots, and which of these column slots, are empty on a side that goes to the specialist."""
    marks = []
    for side, slots in enumerate((rows, columns)):
        counts = problem.layout.cells.counts[side]
        counts = np.pad(counts, (0, problem.slot_counts[side] - len(counts)))
        marks.append((counts[slots] == 0) & sides[side])
    return marks


def _shrunk_towards(favourite: int, weights: Floats, errors: Floats, columns: Integers, cell_weights: Floats) -> Floats:
    """A unit's errors over a block of periods are nearly one error, so validation is noisier than its cells suggest.

    The weights go back towards the favourite, and all the way where they gain little on it.
    """
    stacked_errors = np.sum(weights[:, columns] * errors, axis=0)
    gain = 1 - (cell_weights @ stacked_errors**2) / max(cell_weights @ errors[favourite] ** 2, 1e-300)
    trust = float(np.clip(gain / _SURE_GAIN, 0, 1))
    weights = trust * weights
    weights[favourite] += 1 - trust
    return weights


def _with_empty_periods(problem: Problem, weights: Floats, results: list[Validated], losses: Floats) -> Floats:
    """A period with no value at all goes to the best variant that continues the periods around it."""
    empty = np.flatnonzero(problem.layout.cells.counts[1] == 0)
    able = [number for number, result in enumerate(results) if result.scorers[-1].continues(empty).any()]
    if able:
        best = min(able, key=lambda number: losses[number])
        weights[:, empty] = np.eye(len(weights))[:, [best]]
    return weights


def _sampler(results: list[Validated], losses: Floats) -> int:
    """Draws and standard deviations need a variant with a posterior, whatever its weight."""
    scorers = [result.scorers[-1] for result in results]
    merits = np.array([_SHAPE_MERIT if scorer.keeps_shape else 1 for scorer in scorers])
    can_draw = np.array([isinstance(scorer, Drawing) for scorer in scorers])
    return int(np.argmin(np.where(can_draw, losses / merits, np.inf)))


def _refitted(problem: Problem, results: list[Validated]) -> tuple[Scorer, ...]:
    parts: dict[str, Scorer] = {}
    for done, result in enumerate(results):
        announce("refit", done, len(results))
        variant = result.variant
        start = result.scorers[-1] if variant.path else parts.get(variant.starts_from or "")
        checkpoint = problem.checkpoint if variant.keeps_checkpoint else Checkpoint()
        with quietly():
            parts[variant.name] = result.method.fit(
                replace(problem, reference=None, start=start, checkpoint=checkpoint)
            )
    return tuple(parts.values())


def _describe(problem: Problem, results: list[Validated], weights: Floats) -> str:
    """Each variant's weight, on average over the gaps."""
    layout = problem.layout
    gaps = (layout.shape[0] - layout.cells.counts[1]) * layout.columns.copies + 1e-9
    shares = weights[:, : len(gaps)] @ gaps / gaps.sum()
    leading = [number for number in np.argsort(-shares) if shares[number] >= 0.005]
    return "auto: " + " + ".join(f"{shares[number]:.0%} {results[number].variant.name}" for number in leading)

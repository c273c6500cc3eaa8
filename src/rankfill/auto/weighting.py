"""From the variants' validation errors to a stacked ensemble: their weights, and their fits on all the cells."""

from dataclasses import replace

import numpy as np

from rankfill.auto.ensemble import StackedEnsemble, combined
from rankfill.auto.racing import Validated
from rankfill.auto.sampler import Judge
from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.progress import announce
from rankfill.common.stopping import Stop, quietly
from rankfill.engine.checkpoint import Checkpoint
from rankfill.engine.layout import empties_are_thin
from rankfill.methods.base import Problem
from rankfill.methods.scorer import Scorer
from rankfill.methods.stacking import equal_weights, owners_and_units, stacking_weights
from rankfill.transforms.transform import Transform
from rankfill.validation.holdout import HeldOut, ValidationSplit, joined


def stack(
    problem: Problem, transform: Transform, splits: list[ValidationSplit], results: list[Validated]
) -> tuple[StackedEnsemble, HeldOut]:
    """The ensemble, and its forecasts at the validation cells."""
    columns = joined(splits, "columns")
    cell_weights = joined(splits, "weights")
    forecasts = np.array([result.forecasts for result in results])
    owners, units = owners_and_units(
        [each for each in problem.encoded_slots if len(each) > 1] + problem.nominal_slots, transform.scales
    )
    units[list(problem.transform.unread)] = 0
    scores = transform.scores(joined(splits, "values"), columns)
    errors = (forecasts[:, 0] - scores) * units[columns]
    losses = errors**2 @ cell_weights

    # Cells in empty rows or columns go to a specialist alone, so they have no say in the weights.
    specialist, sides = _specialist(problem, results)
    in_empty = np.concatenate(
        [np.logical_or(*_empty(split.problem, sides, split.rows, split.columns)) for split in splits]
    )
    counted = ~in_empty | in_empty.all()
    suited = np.array([result.variant.suits_categories for result in results])
    weights = _weights(problem, suited, errors[:, counted], columns[counted], cell_weights[counted], owners)

    # A column that only some variants can fill goes to the best of those.
    supported = np.array([_supported(problem, result.scorers[-1]) for result in results])
    for slot in np.flatnonzero(supported.any(axis=0) & ~supported.all(axis=0)):
        weights[:, slot] = np.eye(len(results))[np.argmin(np.where(supported[:, slot], losses, np.inf))]

    sampler, redrawers = Judge(splits, transform, owners, units).choose(results, supported)
    kept = [
        number for number in range(len(results)) if weights[number].any() or number in (sampler, specialist, *redrawers)
    ]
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
        redrawers=np.where(redrawers < 0, -1, np.searchsorted(kept, redrawers)),
        bare_rows=bare_rows,
        bare_columns=bare_columns,
        specialist=None if specialist is None else kept.index(specialist),
    )
    by_cell = weights[:, columns]
    if specialist is not None:
        by_cell[:, in_empty] = np.eye(len(results))[:, [specialist]]
    return ensemble, HeldOut.of(problem, transform, splits, combined(forecasts[kept], by_cell[kept]))


def _weights(
    problem: Problem, suited: Booleans, errors: Floats, columns: Integers, cell_weights: Floats, owners: Integers
) -> Floats:
    """Numbers and categories favour different variants, so each sort is weighted by itself."""
    is_nominal = np.isin(np.arange(len(owners)), np.concatenate([[], *problem.nominal_slots]))

    def learned_from(cells: Booleans) -> Floats:
        cells = cells if errors[:, cells].any() else np.ones(len(columns), bool)
        return stacking_weights(errors[:, cells], columns[cells], cell_weights[cells], owners)

    for_numbers = learned_from(~is_nominal[columns])
    if not is_nominal.any():
        return for_numbers
    # An indicator's errors are so noisy that equal weights beat learned ones.
    for_categories = equal_weights(suited, learned_from(is_nominal[columns]), errors, columns, cell_weights, owners)
    return np.where(is_nominal, for_categories, for_numbers)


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


def _supported(problem: Problem, scorer: Scorer) -> Booleans:
    """By column slot. An empty period must be continued from those around it, and a category's codes must be read."""
    counts = problem.layout.cells.counts[1]
    empty = np.flatnonzero(counts == 0)
    supported = np.ones(problem.slot_counts[1], bool)
    supported[empty] = scorer.continues(empty)
    supported[list(problem.transform.unread)] = scorer.reads_codes
    return supported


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

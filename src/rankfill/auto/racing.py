"""Each variant's errors on the validation cells. One that refines a clear loser is not tried."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from rankfill.auto.candidates.base import Variant
from rankfill.common.arrays import Floats
from rankfill.common.progress import announce
from rankfill.common.stopping import quietly
from rankfill.engine import threads
from rankfill.methods.base import Method
from rankfill.methods.scorer import Scorer
from rankfill.transforms.transform import Transform
from rankfill.validation.holdout import ValidationSplit, joined

_SURE_CELLS = 5_000  # observed, for a lead to count as clear
_CLEAR_LEAD = 0.93  # the leader's squared error, as a share of a clear loser's
_PATH_GAIN = 0.995  # a path goes on while each step lowers the squared error to this share


@dataclass(frozen=True, eq=False)
class Validated:
    """A variant at the best `method` of its path, and its fit on each split.

    `forecasts` has its predictions, uncertainty and noise at all the validation cells.
    """

    variant: Variant
    method: Method
    scorers: Sequence[Scorer]
    forecasts: Floats
    loss: float


def validate_variants(
    variants: list[Variant], splits: list[ValidationSplit], transform: Transform, observed: int
) -> list[Validated]:
    """Those that were tried, and gave a finite prediction for every cell."""
    assert len({variant.name for variant in variants}) == len(variants), "each variant needs a name of its own"
    results: dict[str, Validated] = {}
    for done, variant in enumerate(variants):
        announce("validation", done, len(variants))
        if variant.refines in results and observed >= _SURE_CELLS:
            least_loss = min(result.loss for result in results.values())
            if least_loss < _CLEAR_LEAD * results[variant.refines].loss:
                continue
        starts = results[variant.starts_from].scorers if variant.starts_from in results else None
        result = _along_path(variant, splits, transform, starts)
        if np.isfinite(result.forecasts[0]).all():
            results[variant.name] = result
    return list(results.values())


def _along_path(
    variant: Variant, splits: list[ValidationSplit], transform: Transform, starts: Sequence[Scorer] | None
) -> Validated:
    best = _validated(variant, variant.method, splits, transform, starts)
    for method in variant.path:
        previous = best
        result = _validated(variant, method, splits, transform, previous.scorers)
        if result.loss < previous.loss:
            best = result
        if not result.loss < _PATH_GAIN * previous.loss:
            break
    return best


def _validated(
    variant: Variant,
    method: Method,
    splits: list[ValidationSplit],
    transform: Transform,
    starts: Sequence[Scorer] | None,
) -> Validated:
    def on_split(number: int) -> tuple[Scorer, Floats]:
        split = splits[number]
        with quietly():
            scorer = method.for_validation().fit(replace(split.problem, start=starts[number] if starts else None))
        return scorer, split.forecast(scorer, transform)

    scorers, parts = zip(*threads.each(on_split, range(len(splits))), strict=True)
    forecasts = np.hstack(parts)
    errors = forecasts[0] - transform.scores(joined(splits, "values"), joined(splits, "columns"))
    return Validated(variant, method, scorers, forecasts, float(joined(splits, "weights") @ errors**2))

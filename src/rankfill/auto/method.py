"""The default method."""

from dataclasses import dataclass, replace

import numpy as np

from rankfill.auto.candidates import CANDIDATES
from rankfill.auto.candidates.base import Candidate, Context
from rankfill.auto.racing import validate_variants
from rankfill.auto.relative import on_relative_scale
from rankfill.auto.sample import sample_of
from rankfill.auto.weighting import stack
from rankfill.common.settings import require_choice
from rankfill.methods.base import Problem
from rankfill.methods.reference import tilt_for
from rankfill.methods.scorer import Scorer
from rankfill.transforms.power import power_transform_of
from rankfill.validation.holdout import HeldOut, ValidatingMethod, validation_splits


@dataclass(frozen=True, kw_only=True)
class Auto(ValidatingMethod):
    """A stacked ensemble of imputers, weighted by column on validation cells that mimic the missingness.

    Each candidate that supports the table is fitted without those cells. The weights minimise the squared error there,
    are not negative, and add up to one. The candidates with any weight are then fitted again on everything.

    Parameters
    ----------
    column_scales
        Whether columns have units of their own. By default the data decide.
    mechanism
        False leaves the mask out of the low-rank model's prior.
    """

    column_scales: bool | None = None
    mechanism: bool = True

    takes_features = True
    takes_levels = True
    screens = True

    def __post_init__(self) -> None:
        require_choice("column_scales", self.column_scales, (True, False, None))
        require_choice("mechanism", self.mechanism, (True, False))

    @property
    def takes_reference(self) -> bool:
        return True

    def fit_and_validate(self, problem: Problem) -> tuple[Scorer, HeldOut | None]:
        column_scales = self.column_scales if problem.encoding.is_identity else True
        context = Context(problem, column_scales, self.mechanism, problem.slot_counts[0])
        candidates = [candidate for candidate in CANDIDATES if candidate.supports(problem)]
        stacked = self._stacked(context, candidates) if len(candidates) > 1 else None
        if stacked is not None:
            return stacked
        scorer = candidates[0].variants(context)[0].method.fit(problem)
        return replace(scorer, method=scorer.method or self), None

    def _stacked(self, context: Context, candidates: list[Candidate]) -> tuple[Scorer, HeldOut] | None:
        """None where nothing varies, or no cell can be held out."""
        whole = context.problem
        problem = on_relative_scale(sample_of(whole) or whole).with_mechanism()
        transform = replace(problem.transform, unread=()).standardised(problem.layout.cells, context.column_scales)
        splits = validation_splits(replace(problem, reference=None), transform) if transform.scales.any() else []
        if not splits:
            return None

        power_transform = power_transform_of(
            problem.transform,
            problem.layout.dense,
            problem.encoding,
            problem.layout.columns.slots,
            not transform.differ_in_unit,
        )
        context = replace(context, problem=problem, column_scales=transform.by_column, power_transform=power_transform)
        variants = [variant for candidate in candidates for variant in candidate.variants(context)]
        results = validate_variants(variants, splits, transform, problem.layout.cells.size)
        ensemble, held = stack(problem, transform, splits, results)
        if problem.layout is not whole.layout:
            features = np.vstack([whole.covariates[0].known, whole.covariates[0].extra])
            ensemble = ensemble.forgetting_rows().fold(whole.layout, features, 0)
        ensemble.stop.warn("A candidate", "It was weighted as it stands: see `fit.check`.")
        if whole.reference is not None:
            tilt = tilt_for(ensemble, whole.reference)
            description = f"{ensemble.description}, tilted by {tilt:.3g} standard deviations to match the reference"
            ensemble = replace(ensemble, transform=replace(transform, tilt=tilt), description=description)
        return replace(ensemble, method=self), held

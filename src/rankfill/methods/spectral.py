"""Completion by one singular value decomposition of the zero-filled, rescaled matrix."""

from dataclasses import dataclass, replace

import numpy as np

from rankfill import limits
from rankfill.common.arrays import Floats
from rankfill.common.progress import announce
from rankfill.common.settings import require_choice, require_count, require_positive
from rankfill.engine import tables
from rankfill.engine.cells import Cells
from rankfill.errors import InputError, LimitError
from rankfill.methods.base import Method, Problem
from rankfill.methods.convex import spectrum
from rankfill.methods.convex.preparation import Prepared, prepare
from rankfill.methods.convex.residuals import Residuals
from rankfill.methods.convex.tuning import make_folds
from rankfill.methods.scorer import Scorer, Tuning

_FIRST_WIDTH = 32
_THRESHOLD_STEP = 0.93


@dataclass(frozen=True, eq=False)
class _Decomposition:
    """W∘Y/rate ≈ left · diag(values) · rightᵀ, with orthonormal sides."""

    left: Floats
    right: Floats
    values: Floats
    rate: float

    def kept(self, rank: int | None, threshold: float) -> tuple[Floats, Floats, Floats]:
        """Balanced factors, and the gains that turn a row's product with the right factor into its left one."""
        values = self.values[:rank][self.values[:rank] > threshold]
        roots, count = np.sqrt(values - threshold), len(values)
        return self.left[:, :count] * roots, self.right[:, :count] * roots, 1 / (self.rate * values)


def _decompose(cells: Cells, area: int, width: int, seed: int) -> _Decomposition:
    if cells.shape[1] > cells.shape[0]:
        flipped = _decompose(cells.turned(), area, width, seed)
        return replace(flipped, left=flipped.right, right=flipped.left)
    rate, nothing = cells.size / area, np.zeros((cells.shape[1], 0))
    residuals = Residuals(cells, *(tables.zeros(count, 1, np.float64) for count in cells.shape))
    operator = spectrum.Operator(residuals, np.ones(cells.shape[0]), np.ones(cells.shape[1]) / rate)
    if spectrum.can_be_exact(cells.shape):
        values, right = spectrum.Exact(operator, nothing, width).directions
    else:
        probes = np.random.default_rng(seed).standard_normal((cells.shape[1], width + 8))
        values, right = spectrum.Subspace(operator, nothing, probes, 8).directions
    count = min(width, int(np.sum(values > 1e-7 * values.max(initial=0))))
    right, values = right[:, :count], values[:count]
    return _Decomposition(operator.times(right / values), right, values, rate)


@dataclass(frozen=True, kw_only=True)
class Spectral(Method):
    """Minimise ‖A − W∘Y/p‖² over A of at most this `rank`, p being the observed share of the cells.

    With `soft`, minimise ½‖A − W∘Y/p‖² + threshold · ‖A‖* instead: the estimator of Koltchinskii, Lounici and
    Tsybakov. A rank or threshold left unset is cross-validated. Rows and columns with no cell do not count in p.
    """

    rank: int | None = None
    soft: bool = False
    threshold: float | None = None
    center: bool = True
    column_scales: bool | None = None

    keeps_tuning = True

    def __post_init__(self) -> None:
        if self.rank is not None:
            require_count("rank", self.rank, 0, limits.FACTOR_WIDTH)
        require_positive(self, "threshold")
        require_choice("soft", self.soft, (True, False))
        require_choice("center", self.center, (True, False))
        require_choice("column_scales", self.column_scales, (True, False, None))
        if (self.rank if self.soft else self.threshold) is not None:
            raise InputError("A threshold goes with soft=True, and a rank with soft=False.")

    def fit(self, problem: Problem) -> Scorer:
        prepared = prepare(problem, center=self.center, column_scales=self.column_scales)
        area = int(np.count_nonzero(prepared.cells.counts[0])) * int(np.count_nonzero(prepared.cells.counts[1]))
        settled, tuning = replace(self, column_scales=prepared.transform.by_column), None
        if self.rank is None and self.threshold is None:
            tuning = self._cross_validate(prepared, area, problem.seed)
            settled = (
                replace(settled, threshold=tuning.chosen) if self.soft else replace(settled, rank=int(tuning.chosen))
            )
        threshold = (settled.threshold or 0.0) / prepared.unit
        width = _FIRST_WIDTH if settled.rank is None else settled.rank
        while True:
            whole = _decompose(prepared.centred, area, width, problem.seed)
            if not self.soft or len(whole.values) < width or whole.values[-1] <= threshold:
                break
            if width >= limits.FACTOR_WIDTH:
                if tuning:
                    break
                raise LimitError(f"This threshold leaves a rank past the limit of {limits.FACTOR_WIDTH}. Raise it.")
            width = min(4 * width, limits.FACTOR_WIDTH)
        left, right, gains = whole.kept(settled.rank, threshold)
        counts = prepared.cells.counts[0]
        rule = {"gains": gains, "counts": (int(counts[counts > 0].min()), int(counts.max()))}
        name = f"soft-thresholded at {settled.threshold:.4g}" if self.soft else "truncated"
        description = (
            f"spectral, {name}, rank {len(gains)}{' (cross-validated)' if tuning else ''}, {prepared.description}"
        )
        return prepared.scorer(left, right, rule=rule, description=description, tuning=tuning, method=settled)

    def _cross_validate(self, prepared: Prepared, area: int, seed: int) -> Tuning:
        """Widen the decompositions until the best setting lies well inside them."""
        folds, width = make_folds(prepared, seed), _FIRST_WIDTH
        weight = sum(fold.test_weight for fold in folds) or 1
        while True:
            wholes = [_decompose(fold.train, area, width, seed) for fold in folds]
            whole_rank = all(len(whole.values) < width for whole in wholes)
            top = max((whole.values.max(initial=1e-9) for whole in wholes), default=1e-9)
            floor = (
                1e-6 * top if whole_rank else max(whole.values[-1] for whole in wholes if len(whole.values) == width)
            )
            steps = np.arange(1 + int(np.log(floor / top) / np.log(_THRESHOLD_STEP)))
            settings = top * _THRESHOLD_STEP**steps if self.soft else np.arange(width + 1.0)
            errors: list[float] = []
            for setting in settings:
                choice = (None, setting) if self.soft else (int(setting), 0.0)
                errors.append(
                    sum(fold.error(*whole.kept(*choice)[:2]) for fold, whole in zip(folds, wholes, strict=True))
                )
                if turned := len(errors) - np.argmin(errors) > 5:
                    break
            announce("cross-validation", width)
            if turned or whole_rank or width >= limits.FACTOR_WIDTH:
                break
            width = min(4 * width, limits.FACTOR_WIDTH)
        settings = settings[: len(errors)] * (prepared.unit if self.soft else 1)
        scores = prepared.unit * np.sqrt(np.array(errors) / weight)
        return Tuning(
            "threshold" if self.soft else "rank", "held-out RMSE", settings, scores, float(settings[np.argmin(errors)])
        )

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
from rankfill.methods.convex.tuning import Fold, make_folds
from rankfill.methods.scorer import Scorer, Tuning

_FIRST_WIDTH = 32
_THRESHOLD_STEP = 0.93
_PATIENCE = 5  # settings tried past the best one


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
        roots = np.sqrt(values - threshold)
        count = len(values)
        return self.left[:, :count] * roots, self.right[:, :count] * roots, 1 / (self.rate * values)


def _decompose(cells: Cells, area: int, width: int, seed: int) -> _Decomposition:
    if cells.shape[1] > cells.shape[0]:
        flipped = _decompose(cells.turned(), area, width, seed)
        return replace(flipped, left=flipped.right, right=flipped.left)

    rate = cells.size / area
    empty_span = np.zeros((cells.shape[1], 0))
    residuals = Residuals(cells, *(tables.zeros(count, 1, np.float64) for count in cells.shape))
    operator = spectrum.Operator(residuals, np.ones(cells.shape[0]), np.ones(cells.shape[1]) / rate)
    if spectrum.can_be_exact(cells.shape):
        values, right = spectrum.Exact(operator, empty_span, width).directions
    else:
        probes = np.random.default_rng(seed).standard_normal((cells.shape[1], width + 8))
        values, right = spectrum.Subspace(operator, empty_span, probes, 8).directions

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

    @property
    def keeps_signs(self) -> bool:
        return self.center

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
        settled = replace(self, column_scales=prepared.transform.by_column)
        tuning = None
        if self.rank is None and self.threshold is None:
            tuning = self._cross_validate(prepared, area, problem.seed)
            if self.soft:
                settled = replace(settled, threshold=tuning.chosen)
            else:
                settled = replace(settled, rank=int(tuning.chosen))

        threshold = (settled.threshold or 0.0) / prepared.unit
        decomposition = settled._wide_enough(prepared.centred, area, threshold, problem.seed, tuned=tuning is not None)
        left, right, gains = decomposition.kept(settled.rank, threshold)
        counts = prepared.cells.counts[0]
        rule = {"gains": gains, "counts": (int(counts[counts > 0].min()), int(counts.max()))}

        name = f"soft-thresholded at {settled.threshold:.4g}" if self.soft else "truncated"
        note = " (cross-validated)" if tuning else ""
        description = f"spectral, {name}, rank {len(gains)}{note}, {prepared.description}"
        return prepared.scorer(left, right, rule=rule, description=description, tuning=tuning, method=settled)

    def _wide_enough(self, cells: Cells, area: int, threshold: float, seed: int, tuned: bool) -> _Decomposition:
        """A decomposition of this rank, or one that reaches down to the threshold."""
        width = _FIRST_WIDTH if self.rank is None else self.rank
        while True:
            decomposition = _decompose(cells, area, width, seed)
            values = decomposition.values
            if not self.soft or len(values) < width or values[-1] <= threshold:
                return decomposition
            if width >= limits.FACTOR_WIDTH:
                if tuned:
                    return decomposition
                raise LimitError(f"This threshold leaves a rank past the limit of {limits.FACTOR_WIDTH}. Raise it.")
            width = min(4 * width, limits.FACTOR_WIDTH)

    def _cross_validate(self, prepared: Prepared, area: int, seed: int) -> Tuning:
        """Widen the decompositions until the best setting lies well inside them."""
        folds = make_folds(prepared, seed)
        width = _FIRST_WIDTH
        while True:
            decompositions = [_decompose(fold.train, area, width, seed) for fold in folds]
            full_rank = all(len(decomposition.values) < width for decomposition in decompositions)
            settings = _thresholds(decompositions, width) if self.soft else np.arange(width + 1.0)
            errors = self._path_errors(folds, decompositions, settings)
            announce("cross-validation", width)
            if _has_turned(errors) or full_rank or width >= limits.FACTOR_WIDTH:
                break
            width = min(4 * width, limits.FACTOR_WIDTH)

        settings = settings[: len(errors)] * (prepared.unit if self.soft else 1)
        total_weight = sum(fold.test_weight for fold in folds) or 1
        rmse = prepared.unit * np.sqrt(np.array(errors) / total_weight)
        name = "threshold" if self.soft else "rank"
        return Tuning(name, "held-out RMSE", settings, rmse, float(settings[np.argmin(errors)]))

    def _path_errors(self, folds: list[Fold], decompositions: list[_Decomposition], settings: Floats) -> list[float]:
        """The folds' summed squared error at each setting, until it has turned up."""
        errors: list[float] = []
        for setting in settings:
            rank, threshold = (None, setting) if self.soft else (int(setting), 0.0)
            factors = (decomposition.kept(rank, threshold)[:2] for decomposition in decompositions)
            errors.append(sum(fold.error(left, right) for fold, (left, right) in zip(folds, factors, strict=True)))
            if _has_turned(errors):
                break
        return errors


def _has_turned(errors: list[float]) -> bool:
    return bool(len(errors) - np.argmin(errors) > _PATIENCE)


def _thresholds(decompositions: list[_Decomposition], width: int) -> Floats:
    """Falling from the largest singular value, as far as every decomposition is known."""
    spectra = [decomposition.values for decomposition in decompositions]
    top = max((values.max(initial=1e-9) for values in spectra), default=1e-9)
    floor = max((values[-1] for values in spectra if len(values) == width), default=1e-6 * top)
    steps = np.arange(1 + int(np.log(floor / top) / np.log(_THRESHOLD_STEP)))
    return np.asarray(top * _THRESHOLD_STEP**steps)

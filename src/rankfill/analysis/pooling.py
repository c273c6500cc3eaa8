"""Rubin's rules: one answer from the same analysis of several imputations."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

from rankfill.common.arrays import Floats
from rankfill.common.settings import require_level
from rankfill.errors import InputError

_SHOWN = 60


@dataclass(frozen=True, eq=False, repr=False)
class Pooled:
    """Each field is a number, or has an entry for each estimate. `interval` is (low, high).

    `missing_information` is the share of the information about the estimate that the gaps cost.
    """

    estimate: Any
    standard_error: Any
    interval: tuple[Any, Any]
    missing_information: Any
    degrees_of_freedom: Any
    p_value: Any

    def __repr__(self) -> str:
        headings = "estimate", "std. error", "low", "high", "p", "missing info"
        fields = self.estimate, self.standard_error, *self.interval, self.p_value, self.missing_information
        numbers = np.column_stack(fields)
        names = list(map(str, getattr(self.estimate, "index", range(len(numbers)))))
        width = max(map(len, names))

        lines = [" " * width + "".join(f"{heading:>13}" for heading in headings)]
        for name, row in zip(names[:_SHOWN], numbers, strict=False):
            lines.append(name.ljust(width) + "".join(f"{number:>13.4g}" for number in row))
        if len(names) > _SHOWN:
            lines.append(f"and {len(names) - _SHOWN:,} more")
        return "\n".join(lines)


def pool(estimates: Any, variances: Any, *, degrees_of_freedom: float | None = None, level: float = 0.95) -> Pooled:
    """`estimates` has a number or a vector for each imputation, and `variances` their squared standard errors, or their
    covariance matrices. pandas labels are kept.

    Give the `degrees_of_freedom` that one analysis would have with no gaps, as rows less coefficients, for Barnard and
    Rubin's small-sample correction.
    """
    require_level(level)
    estimate_array, variance_array = _as_arrays(estimates, variances)
    if degrees_of_freedom is not None and not degrees_of_freedom > 0:
        raise InputError(f"degrees_of_freedom must be above zero; got {degrees_of_freedom!r}.")
    template = _labelled_template(estimates, variances)

    imputations = len(estimate_array)
    estimate = estimate_array.mean(axis=0)
    within = variance_array.mean(axis=0)
    between = (1 + 1 / imputations) * estimate_array.var(axis=0, ddof=1)
    total = np.maximum(within + between, np.finfo(float).tiny)
    between_share = np.clip(between / total, 1e-6, 1 - 1e-6)

    pooled_degrees = _pooled_degrees_of_freedom(imputations, between_share, degrees_of_freedom)
    standard_error = np.sqrt(total)
    half_width = stdtrit(pooled_degrees, (1 + level) / 2) * standard_error

    def labelled(numbers: Any) -> Any:
        return numbers[()] if template is None else template.__class__(numbers, index=template.index)

    return Pooled(
        estimate=labelled(estimate),
        standard_error=labelled(standard_error),
        interval=(labelled(estimate - half_width), labelled(estimate + half_width)),
        missing_information=labelled(between_share + (1 - between_share) * 2 / (pooled_degrees + 3)),
        degrees_of_freedom=labelled(pooled_degrees),
        p_value=labelled(2 * stdtr(pooled_degrees, -np.abs(estimate) / standard_error)),
    )


def _pooled_degrees_of_freedom(imputations: int, between_share: Floats, complete_degrees: float | None) -> Floats:
    """Rubin's or, given those of the complete data, Barnard and Rubin's."""
    large_sample = (imputations - 1) / between_share**2
    if complete_degrees is None or not np.isfinite(complete_degrees):
        return large_sample
    observed = (complete_degrees + 1) / (complete_degrees + 3) * complete_degrees * (1 - between_share)
    return 1 / (1 / large_sample + 1 / observed)


def _as_arrays(given_estimates: Any, given_variances: Any) -> tuple[Floats, Floats]:
    """Both of one shape, with an imputation in each row. Covariance matrices give their diagonals."""
    try:
        estimates = np.asarray(given_estimates, float)
        variances = np.asarray(given_variances, float)
    except (TypeError, ValueError):
        raise InputError("Give a number, or a vector of one length, for each imputation.") from None
    if estimates.ndim == 2 and variances.shape == (*estimates.shape, estimates.shape[1]):
        variances = np.diagonal(variances, axis1=1, axis2=2)

    if estimates.ndim not in (1, 2) or len(estimates) < 2:
        raise InputError("Pooling needs the estimates of at least two imputations: use `fit.sample(20)`.")
    if variances.shape != estimates.shape:
        raise InputError(
            f"Give a variance for each estimate: their shapes are {variances.shape} and {estimates.shape}."
        )
    if not (np.isfinite(estimates).all() and np.isfinite(variances).all() and variances.min() >= 0):
        raise InputError("Estimates must be finite, and variances finite and not negative. Review each analysis.")
    return estimates, variances


def _labelled_template(estimates: Any, variances: Any) -> Any:
    """The first pandas object among the imputations' results, whose labels all must share; None without any."""
    results = [*_by_imputation(estimates), *_by_imputation(variances)]
    labelled = [result for result in results if hasattr(result, "index") and hasattr(result, "iloc")]
    if any(not result.index.equals(labelled[0].index) for result in labelled):
        raise InputError("The imputations' estimates have different labels, or another order. Reindex them alike.")
    return labelled[0] if labelled else None


def _by_imputation(given: Any) -> list[Any]:
    if hasattr(given, "iterrows"):
        return [row for _, row in given.iterrows()]
    return list(given) if isinstance(given, list | tuple) else []

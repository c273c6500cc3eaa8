"""Rubin's rules: one answer from the same analysis of several imputations."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import stdtr, stdtrit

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
        lines = [
            name.ljust(width) + "".join(f"{each:>13.4g}" for each in row)
            for name, row in zip(names[:_SHOWN], numbers, strict=False)
        ]
        more = [f"and {len(names) - _SHOWN:,} more"] * (len(names) > _SHOWN)
        return "\n".join([" " * width + "".join(f"{each:>13}" for each in headings), *lines, *more])


def pool(estimates: Any, variances: Any, *, degrees_of_freedom: float | None = None, level: float = 0.95) -> Pooled:
    """`estimates` has a number or a vector for each imputation, and `variances` their squared standard errors, or their
    covariance matrices. pandas labels are kept.

    Give the `degrees_of_freedom` that one analysis would have with no gaps, as rows less coefficients, for Barnard and
    Rubin's small-sample correction.
    """
    require_level(level)
    try:
        found, within = np.asarray(estimates, float), np.asarray(variances, float)
    except (TypeError, ValueError):
        raise InputError("Give a number, or a vector of one length, for each imputation.") from None
    if found.ndim == 2 and within.shape == (*found.shape, found.shape[1]):
        within = np.diagonal(within, axis1=1, axis2=2)
    if found.ndim not in (1, 2) or len(found) < 2:
        raise InputError("Pooling needs the estimates of at least two imputations: use `fit.sample(20)`.")
    if within.shape != found.shape:
        raise InputError(f"Give a variance for each estimate: their shapes are {within.shape} and {found.shape}.")
    if not (np.isfinite(found).all() and np.isfinite(within).all() and within.min() >= 0):
        raise InputError("Estimates must be finite, and variances finite and not negative. Check each analysis.")
    if degrees_of_freedom is not None and not degrees_of_freedom > 0:
        raise InputError(f"degrees_of_freedom must be above zero; got {degrees_of_freedom!r}.")
    labelled = [
        each for each in (*_each(estimates), *_each(variances)) if hasattr(each, "index") and hasattr(each, "iloc")
    ]
    if any(not each.index.equals(labelled[0].index) for each in labelled):
        raise InputError("The imputations' estimates have different labels, or another order. Reindex them alike.")

    count, estimate = len(found), found.mean(axis=0)
    between = (1 + 1 / count) * found.var(axis=0, ddof=1)
    total = np.maximum(within.mean(axis=0) + between, np.finfo(float).tiny)
    lost = np.clip(between / total, 1e-6, 1 - 1e-6)
    pooled_degrees = (count - 1) / lost**2
    if degrees_of_freedom is not None and np.isfinite(degrees_of_freedom):
        observed = (degrees_of_freedom + 1) / (degrees_of_freedom + 3) * degrees_of_freedom * (1 - lost)
        pooled_degrees = 1 / (1 / pooled_degrees + 1 / observed)
    error = np.sqrt(total)
    reach, missing = stdtrit(pooled_degrees, (1 + level) / 2) * error, lost + (1 - lost) * 2 / (pooled_degrees + 3)

    def like(numbers: Any) -> Any:
        return labelled[0].__class__(numbers, index=labelled[0].index) if labelled else numbers[()]

    p_value = 2 * stdtr(pooled_degrees, -np.abs(estimate) / error)
    ends = like(estimate - reach), like(estimate + reach)
    return Pooled(like(estimate), like(error), ends, like(missing), like(pooled_degrees), like(p_value))


def _each(given: Any) -> list[Any]:
    if hasattr(given, "iterrows"):
        return [row for _, row in given.iterrows()]
    return list(given) if isinstance(given, list | tuple) else []

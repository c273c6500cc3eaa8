"""A problem laid out for arithmetic: its likelihood, sums and norms, with merged rows and columns counted in full."""

from typing import Any

import numpy as np
from scipy import linalg

from rankfill.common.arrays import Array
from rankfill.propensity.dense.problem import MaskProblem, Point
from rankfill.propensity.links import LINKS


def _copies(given: Array | None, length: int, dtype: type[np.floating[Any]]) -> Array:
    return np.ones(length, dtype) if given is None else np.asarray(given, dtype)


class Mask:
    """Arrays hold one entry per merged cell; every sum, norm and factorisation is that of the expanded matrix."""

    def __init__(self, problem: MaskProblem, dtype: type[np.floating[Any]]) -> None:
        self.problem = problem
        self.link = LINKS[problem.link]
        self.dtype = dtype
        # 1 at an observed cell, −1 at a missing one, and 0 at one that does not apply.
        self.signs: Array = np.ascontiguousarray(problem.mask, dtype) * 2 - 1
        if problem.applies is not None:
            self.signs *= problem.applies

        height, width = problem.mask.shape
        self.row_copies = _copies(problem.row_copies, height, dtype)
        self.column_copies = _copies(problem.column_copies, width, dtype)
        self.count = float(self.row_copies.sum()) * float(self.column_copies.sum())
        self.observed_share = self.total(np.maximum(self.signs, 0)) / self.total(np.abs(self.signs))
        # Scaling rows and columns by the roots of their copies gives the expanded matrix's singular values.
        self.row_scale: Array = np.sqrt(self.row_copies)[:, None]
        self.column_scale: Array = np.sqrt(self.column_copies)[:, None]

    def total(self, values: Array) -> float:
        return float(self.row_copies @ (values @ self.column_copies).astype(np.float64))

    def applicable(self, values: Array) -> Array:
        return values if self.problem.applies is None else values * self.problem.applies

    def clip(self, deviations: Array) -> Array:
        box = float(self.problem.box)
        return deviations if box == np.inf else np.clip(deviations, -box, box)

    def clip_offset(self, offset: float) -> float:
        fixed, bound = self.problem.offset, self.problem.offset_bound
        return float(np.clip(offset, -bound, bound) if fixed is None else fixed)

    def loss(self, scores: Array) -> float:
        return self.total(self.applicable(self.link.loss(self.signs * scores)))

    def residuals(self, scores: Array) -> Array:
        """The gradient of the log-likelihood; for the logistic link, mask minus probability."""
        return np.asarray(self.signs * self.link.negative_gradient(self.signs * scores))

    def scaled(self, values: Array) -> Array:
        return np.asarray(values * self.row_scale * self.column_scale.T)

    def operator_norm(self, values: Array) -> float:
        scaled = self.scaled(values)
        gram = scaled.T @ scaled if len(scaled) > scaled.shape[1] else scaled @ scaled.T
        eigenvalues = linalg.eigvalsh(gram, overwrite_a=True, check_finite=False, driver="ev")
        return float(max(eigenvalues[-1], 0) ** 0.5)

    def balanced(self, left: Array, singular_values: Array, right: Array) -> tuple[Array, Array]:
        """Factors of Z from the singular vectors of its scaled form."""
        roots = np.sqrt(singular_values)
        return left * roots / self.row_scale, right * roots / self.column_scale

    def null_iterate(self) -> Point:
        """The best fit with Z = 0."""
        offset = self.clip_offset(float(self.link.inverse(np.clip(self.observed_share, 1e-12, 1 - 1e-12))))
        residuals = self.residuals(np.full_like(self.signs, offset))
        mean = self.total(residuals) / self.count if self.problem.zero_sum else 0.0
        left, right = (np.zeros((length, 0), self.dtype) for length in self.signs.shape)
        return Point(offset, left, right, np.zeros(0, self.dtype), residuals - mean, mean)

"""The operator norm of M = diag(r) · G · diag(c), and its leading directions outside the fitted span.

The norm decides the certificate, and the directions are the ones to add. Columns are the short side.
"""

from dataclasses import dataclass

import numpy as np
import scipy.linalg

from rankfill.arrays import Floats
from rankfill.engine import tables
from rankfill.methods.convex.residuals import Residuals

EXACT_COLUMNS = 2000
_EXACT_WORK = 2e11
_LANCZOS_STEPS = 3
_MOST_REFINEMENTS = 30
_REFINED_AT_ONCE = 8


def can_be_exact(shape: tuple[int, int]) -> bool:
    return shape[1] <= EXACT_COLUMNS and shape[0] * shape[1] ** 2 <= _EXACT_WORK


@dataclass(frozen=True, eq=False)
class Operator:
    residuals: Residuals
    row_scales: Floats
    column_scales: Floats

    def times(self, table: Floats) -> Floats:
        return tables.scaled(self.residuals.times(table * self.column_scales[:, None]), self.row_scales)

    def squared(self, table: Floats) -> Floats:
        """MᵀM · table."""
        image = tables.scaled(self.residuals.times(table * self.column_scales[:, None]), self.row_scales**2)
        return self.residuals.times(image, transposed=True) * self.column_scales[:, None]

    def gram(self) -> Floats:
        return self.residuals.gram(self.row_scales) * self.column_scales[:, None] * self.column_scales


@dataclass(frozen=True, eq=False)
class Spectrum:
    norm: float
    exact: bool
    directions: Floats  # orthonormal, strongest first
    values: Floats


def _leading(square: Floats, count: int) -> tuple[Floats, Floats]:
    values, vectors = scipy.linalg.eigh(square, driver="evd", check_finite=False)
    return np.sqrt(np.maximum(values[::-1][:count], 0)), vectors[:, ::-1][:, :count]


def exact_spectrum(operator: Operator, span: Floats, count: int, enough: float = 0.0) -> Spectrum:
    """From the Gram matrix. Directions are left out where the norm is at most `enough`."""
    gram = operator.gram()
    last = len(gram) - 1
    norm = np.sqrt(max(scipy.linalg.eigvalsh(gram, subset_by_index=(last, last), check_finite=False)[0], 0))
    if norm <= enough:
        return Spectrum(float(norm), True, span[:, :0], np.zeros(0))
    basis = tables.orthonormal(span.astype(np.float64))
    gram -= basis @ (basis.T @ gram)
    gram -= (gram @ basis) @ basis.T
    values, vectors = _leading(gram, min(count, len(gram) - basis.shape[1]))
    return Spectrum(float(norm), True, vectors.astype(span.dtype), values)


class Subspace:
    """Block Lanczos from the fitted span and some probes. Its estimates approach the truth from below."""

    def __init__(self, operator: Operator, span: Floats, probes: Floats, steps: int = _LANCZOS_STEPS) -> None:
        self.operator, self.count = operator, probes.shape[1]
        self.basis = tables.orthonormal(span)
        self.inside = self.basis.shape[1]
        self.images = operator.squared(self.basis) if self.inside else self.basis
        self.square = tables.gram(self.basis, self.images)
        for _ in range(steps):
            probes = self._extend(probes)

    def _extend(self, block: Floats) -> Floats:
        size = tables.column_dots(block, block)
        block = block - tables.times(self.basis, tables.gram(self.basis, block))
        # What is left of a vector inside the subspace is rounding error.
        block = block[:, tables.column_dots(block, block) > (100 * np.finfo(block.dtype).eps) ** 2 * size]
        block = tables.orthonormal(block, rounds=1)
        block = block - tables.times(self.basis, tables.gram(self.basis, block))
        block = tables.orthonormal(block[:, tables.column_dots(block, block) > 0.5], rounds=1)
        block = block[:, : len(block) - self.basis.shape[1]]
        if not block.shape[1]:
            return block
        image = self.operator.squared(block)
        self.basis, self.images = np.hstack([self.basis, block]), np.hstack([self.images, image])
        edge, old = tables.gram(self.basis, image), len(self.square)
        self.square = np.block([[self.square, edge[:old]], [edge.T]])
        return image

    def refine(self, accuracy: float) -> None:
        """Extend by the residuals of the leading Ritz vectors, until the norm has stopped moving."""
        norms = [0.0, 0.0]
        for _ in range(_MOST_REFINEMENTS):
            values, vectors = _leading(self.square, _REFINED_AT_ONCE)
            if values[0] - norms[-2] <= accuracy * values[0]:
                break
            norms.append(values[0])
            self._extend(tables.times(self.images, vectors) - tables.times(self.basis, vectors * values**2))

    def spectrum(self) -> Spectrum:
        norm = np.sqrt(np.linalg.eigvalsh(self.square).max(initial=0))
        outer = self.square[self.inside :, self.inside :]
        values, vectors = _leading(outer, self.count) if len(outer) else (np.zeros(0), outer)
        return Spectrum(float(norm), False, tables.times(self.basis[:, self.inside :], vectors), values)

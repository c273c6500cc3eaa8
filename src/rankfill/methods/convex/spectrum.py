"""The operator norm of M = diag(r) · G · diag(c), and its leading directions outside the fitted span.

The norm decides the certificate, and the directions are the ones to add. Columns are the short side.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.engine import tables
from rankfill.methods.convex.residuals import Residuals

_EXACT_COLUMNS = 2000
_EXACT_WORK = 2e11
_MOST_REFINEMENTS = 30
_REFINED_AT_ONCE = 8


def can_be_exact(shape: tuple[int, int]) -> bool:
    return shape[1] <= _EXACT_COLUMNS and shape[0] * shape[1] ** 2 <= _EXACT_WORK


@dataclass(frozen=True, eq=False)
class Operator:
    residuals: Residuals
    row_scales: Floats
    column_scales: Floats

    def times(self, table: Floats) -> Floats:
        return tables.scaled(self.residuals.times(table * self.column_scales[:, None]), self.row_scales)

    def squared(self, table: Floats) -> Floats:
        """MᵀM · table."""
        return (
            self.residuals.squared(table * self.column_scales[:, None], self.row_scales) * self.column_scales[:, None]
        )

    def gram(self) -> Floats:
        return self.residuals.gram(self.row_scales) * self.column_scales[:, None] * self.column_scales


def _largest(square: Floats) -> float:
    return float(np.sqrt(np.linalg.eigvalsh(square).max(initial=0)))


def _leading(square: Floats, count: int) -> tuple[Floats, Floats]:
    values, vectors = np.linalg.eigh(square)
    return np.sqrt(np.maximum(values[::-1][:count], 0)), vectors[:, ::-1][:, :count]


class Exact:
    """From the Gram matrix, for a matrix with few columns."""

    exact = True

    def __init__(self, operator: Operator, span: Floats, count: int) -> None:
        self.square, self.span, self.count = operator.gram(), span, count

    @cached_property
    def norm(self) -> float:
        return _largest(self.square)

    @cached_property
    def directions(self) -> tuple[Floats, Floats]:
        """Singular values and orthonormal vectors outside the span, strongest first."""
        basis = tables.orthonormal(self.span.astype(np.float64))
        square = self.square - basis @ (basis.T @ self.square)
        square -= (square @ basis) @ basis.T
        values, vectors = _leading(square, min(self.count, len(square) - basis.shape[1]))
        return values, vectors.astype(self.span.dtype)


class Subspace:
    """Block Lanczos from the fitted span and some probes. Its estimates approach the truth from below."""

    exact = False

    def __init__(self, operator: Operator, span: Floats, probes: Floats, steps: int) -> None:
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

    @property
    def norm(self) -> float:
        return _largest(self.square)

    @property
    def directions(self) -> tuple[Floats, Floats]:
        values, vectors = _leading(self.square[self.inside :, self.inside :], self.count)
        return values, tables.times(self.basis[:, self.inside :], vectors)

"""The operator norm of M = diag(r) · G · diag(c), and its leading directions outside the fitted span.

The norm decides the certificate, and the directions are the ones to add. Columns are the short side.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.linalg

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
        scales = self.column_scales[:, None]
        return self.residuals.squared(table * scales, self.row_scales) * scales

    def gram(self) -> Floats:
        return self.residuals.gram(self.row_scales) * self.column_scales[:, None] * self.column_scales


def _leading(square: Floats, count: int) -> tuple[Floats, Floats]:
    """The leading singular values and vectors, from a Gram matrix."""
    if 0 < 8 * count < len(square):
        values, vectors = scipy.linalg.eigh(square, subset_by_index=(len(square) - count, len(square) - 1))
    else:
        values, vectors = np.linalg.eigh(square)
    return np.sqrt(np.maximum(values[::-1][:count], 0)), vectors[:, ::-1][:, :count]


class Exact:
    """From the Gram matrix, for a matrix with few columns."""

    exact = True

    def __init__(self, operator: Operator, span: Floats, count: int) -> None:
        self.square = operator.gram()
        self.span = span
        self.count = count

    @cached_property
    def norm(self) -> float:
        return float(np.sqrt(np.linalg.eigvalsh(self.square).max(initial=0)))

    @cached_property
    def directions(self) -> tuple[Floats, Floats]:
        """Singular values and orthonormal vectors outside the span, strongest first."""
        basis = tables.orthonormal(self.span.astype(np.float64))
        square = self.square - basis @ (basis.T @ self.square)
        square -= (square @ basis) @ basis.T
        values, vectors = _leading(square, min(self.count, len(square) - basis.shape[1]))
        return values, vectors.astype(self.span.dtype)


class Subspace:
    """Block Lanczos from some probes, outside the fitted span and then with it. Estimates approach from below.

    It gives up to `count` directions: by default, one for each probe.
    """

    exact = False

    def __init__(self, operator: Operator, span: Floats, probes: Floats, steps: int, count: int = 0) -> None:
        self.operator = operator
        self.count = count or probes.shape[1]
        span = tables.orthonormal(span)
        self.inside = self.size = span.shape[1]  # the basis starts with the span's vectors

        # The basis and its images under MᵀM are kept transposed, so that they grow without being copied.
        room = self.inside + steps * probes.shape[1] + _MOST_REFINEMENTS * _REFINED_AT_ONCE
        self._basis, self._images = np.empty((2, room, len(span)), probes.dtype)
        self._basis[: self.inside] = span.T
        self._square = np.zeros((room, room))  # MᵀM in the basis
        self._span_entered = not self.inside

        for _ in range(steps):
            probes = self._extend(probes)

    @property
    def basis(self) -> Floats:
        return np.asarray(self._basis[: self.size].T)

    def _enter(self, block: Floats, places: slice) -> Floats:
        """Record the image of these basis vectors, and their part of the projected matrix. Returns the image."""
        image = self.operator.squared(block)
        self._images[places] = image.T
        edge = tables.gram(self.basis[:, : places.stop], image)
        self._square[: places.stop, places] = edge
        self._square[places, : places.stop] = edge.T
        return image

    def _extend(self, block: Floats) -> Floats:
        """Add the block's new directions to the basis, orthogonalising twice. Returns their image."""
        squared_lengths = tables.column_dots(block, block)
        block = block - tables.times(self.basis, tables.gram(self.basis, block))
        # What is left of a vector inside the subspace is rounding error.
        kept = tables.column_dots(block, block) > (100 * np.finfo(block.dtype).eps) ** 2 * squared_lengths
        block = tables.orthonormal(block[:, kept], rounds=1)
        block = block - tables.times(self.basis, tables.gram(self.basis, block))
        block = tables.orthonormal(block[:, tables.column_dots(block, block) > 0.5], rounds=1)
        block = block[:, : len(block) - self.size]
        if not block.shape[1]:
            return block

        places = slice(self.size, self.size + block.shape[1])
        self.size = places.stop
        self._basis[places] = block.T
        vars(self).pop("_ritz", None)
        return self._enter(block, places)

    @property
    def square(self) -> Floats:
        if not self._span_entered:
            self._enter(self.basis[:, : self.inside], slice(0, self.inside))
            self._span_entered = True
        return self._square[: self.size, : self.size]

    @cached_property
    def _ritz(self) -> tuple[Floats, Floats]:
        """The leading values and vectors, until the subspace grows."""
        values, vectors = _leading(self.square.astype(self._basis.dtype), _REFINED_AT_ONCE)
        return values.astype(np.float64), vectors

    def refine(self, accuracy: float) -> None:
        """Extend by the residuals of the leading Ritz vectors, until the norm has stopped moving."""
        norms = [0.0, 0.0]
        for _ in range(_MOST_REFINEMENTS):
            values, vectors = self._ritz
            if values[0] - norms[-2] <= accuracy * values[0]:
                break
            norms.append(values[0])
            images = tables.times(self._images[: self.size].T, vectors)
            self._extend(images - tables.times(self.basis, vectors * values**2))

    @property
    def norm(self) -> float:
        return float(self._ritz[0].max(initial=0))

    @cached_property
    def directions(self) -> tuple[Floats, Floats]:
        outside = slice(self.inside, self.size)
        values, vectors = _leading(self._square[outside, outside].astype(self._basis.dtype), self.count)
        return values.astype(np.float64), tables.times(self.basis[:, outside], vectors)

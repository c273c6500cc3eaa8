"""Wide features, such as fingerprints, tags or a row of similarities, as the principal components of a kernel."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rankfill import limits
from rankfill.common.arrays import Floats, Integers

_BLOCK_ROWS = 2048
_MOST_NUMBERS, _LEAST_WIDTH = 1 << 26, 64  # of coded features, which very many ids must share
_FIRST_BAND = 16


def _tanimoto(first: Floats, second: Floats) -> Floats:
    products = first @ second.T
    lengths = np.sum(first**2, axis=1)[:, None] + np.sum(second**2, axis=1)
    return np.asarray(products / np.maximum(lengths - products, 1e-12))


@dataclass(frozen=True, eq=False)
class KernelCoding:
    """Nyström features: (the similarities to some landmark ids − means) · projection.

    The similarity is Tanimoto's, of the features less `centres` over `scales`. Without `landmarks` the features, as
    `names` lists them, are the similarities themselves.
    """

    names: tuple[str, ...]
    centres: Floats
    scales: Floats
    landmarks: Floats | None
    projection: Floats
    means: Floats

    @classmethod
    def learn(cls, names: list[str], matrix: Any, own_columns: Integers | None) -> Self:
        """`matrix` is sparse, with a row for each id. `own_columns` gives each id's column, if those are ids too."""
        count = matrix.shape[0]
        chosen = np.sort(np.random.default_rng(0).permutation(count)[: limits.KERNEL_LANDMARKS])
        some, landmarks = matrix[chosen].toarray(), None
        centres, scales = np.zeros(len(names)), np.ones(len(names))
        square = some[:, own_columns[chosen]] if own_columns is not None else None
        if own_columns is not None and square is not None and _is_similarity(square):
            names = [names[at] for at in own_columns[chosen]]
            centres, scales = centres[: len(names)], scales[: len(names)]
        else:
            if np.mean(some != 0) > 0.5 and not np.isin(some, (0, 1)).all():  # measurements, each in its own unit
                centres, scales = np.nanmean(some, axis=0), np.nan_to_num(np.nanstd(some, axis=0))
                centres, scales = np.nan_to_num(centres), np.where(scales > 0, scales, 1)
            own = np.nan_to_num((some - centres) / scales).astype(np.float32)
            square, landmarks = _tanimoto(own, own), own.astype(np.float16) if np.isin(own, (0, 1)).all() else own
        means = square.mean(axis=0, dtype=np.float64)
        values, vectors = np.linalg.eigh(square - means - means[:, None] + means.mean())
        width = min(limits.KERNEL_WIDTH, max(_LEAST_WIDTH, _MOST_NUMBERS // count), np.sum(values > 1e-5 * values[-1]))
        projection = vectors[:, ::-1][:, :width] / np.sqrt(values[::-1][:width])
        return cls(tuple(names), centres, scales, landmarks, projection.astype(np.float32), means)

    @property
    def width(self) -> int:
        return int(self.projection.shape[1])

    @property
    def bands(self) -> Integers:
        """Components of like strength share a prior variance, so the fit learns how fast the kernel should decay."""
        return np.asarray(np.log2(np.arange(self.width) / _FIRST_BAND + 1), int)

    def encode(self, matrix: Any) -> Floats:
        out, landmarks = np.empty((matrix.shape[0], self.width)), self.landmarks
        for first in range(0, len(out), _BLOCK_ROWS):
            block = matrix[first : first + _BLOCK_ROWS].toarray()
            block = np.nan_to_num((block - self.centres) / self.scales).astype(np.float32)
            block = block if landmarks is None else _tanimoto(block, landmarks.astype(np.float32))
            out[first : first + _BLOCK_ROWS] = (block - self.means).astype(np.float32) @ self.projection
        return out


def _is_similarity(square: Floats) -> bool:
    return bool(np.allclose(square, square.T, atol=1e-6) and square.diagonal().mean() > square.mean())

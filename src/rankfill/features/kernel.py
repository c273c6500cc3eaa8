"""Wide features, such as fingerprints, tags or a row of similarities, as the principal components of a kernel."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from rankfill import limits
from rankfill.common.arrays import Floats, Integers

_BLOCK_ROWS = 2048
_MOST_NUMBERS = 1 << 26  # of coded features, which very many ids must share
_LEAST_WIDTH = 64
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
    def learn(cls, names: list[str], matrix: Any, id_columns: Integers | None) -> Self:
        """`matrix` is sparse, with a row for each id. `id_columns` gives each id's column, if those are ids too."""
        id_count = matrix.shape[0]
        chosen = np.sort(np.random.default_rng(0).permutation(id_count)[: limits.KERNEL_LANDMARKS])
        sample = matrix[chosen].toarray()

        if id_columns is not None:
            similarities = sample[:, id_columns[chosen]]
            if _is_similarity(similarities):
                names = [names[place] for place in id_columns[chosen]]
                projection, means = _kernel_components(similarities, id_count)
                return cls(tuple(names), np.zeros(len(names)), np.ones(len(names)), None, projection, means)

        centres, scales = _standard_units(sample)
        landmarks = np.nan_to_num((sample - centres) / scales).astype(np.float32)
        projection, means = _kernel_components(_tanimoto(landmarks, landmarks), id_count)
        if np.isin(landmarks, (0, 1)).all():  # half precision holds bits exactly
            landmarks = landmarks.astype(np.float16)
        return cls(tuple(names), centres, scales, landmarks, projection, means)

    @property
    def width(self) -> int:
        return int(self.projection.shape[1])

    @property
    def bands(self) -> Integers:
        """Components of like strength share a prior variance, so the fit learns how fast the kernel should decay."""
        return np.asarray(np.log2(np.arange(self.width) / _FIRST_BAND + 1), int)

    def encode(self, matrix: Any) -> Floats:
        coded = np.empty((matrix.shape[0], self.width))
        for first in range(0, len(coded), _BLOCK_ROWS):
            block = matrix[first : first + _BLOCK_ROWS].toarray()
            block = np.nan_to_num((block - self.centres) / self.scales).astype(np.float32)
            similarities = block if self.landmarks is None else _tanimoto(block, self.landmarks.astype(np.float32))
            coded[first : first + _BLOCK_ROWS] = (similarities - self.means).astype(np.float32) @ self.projection
        return coded


def _standard_units(sample: Floats) -> tuple[Floats, Floats]:
    """Centres and scales. Measurements, each in its own unit, are standardised; bits and sparse counts are not."""
    are_measurements = np.mean(sample != 0) > 0.5 and not np.isin(sample, (0, 1)).all()
    if not are_measurements:
        return np.zeros(sample.shape[1]), np.ones(sample.shape[1])
    centres = np.nan_to_num(np.nanmean(sample, axis=0))
    scales = np.nan_to_num(np.nanstd(sample, axis=0))
    return centres, np.where(scales > 0, scales, 1)


def _kernel_components(similarities: Floats, id_count: int) -> tuple[Floats, Floats]:
    """Kernel PCA of the landmarks' similarities: the projection on the leading components, and the columns' means."""
    means = similarities.mean(axis=0, dtype=np.float64)
    eigenvalues, eigenvectors = np.linalg.eigh(similarities - means - means[:, None] + means.mean())

    rank = np.sum(eigenvalues > 1e-5 * eigenvalues[-1])
    affordable_width = max(_LEAST_WIDTH, _MOST_NUMBERS // id_count)
    width = min(limits.KERNEL_WIDTH, affordable_width, rank)
    projection = eigenvectors[:, ::-1][:, :width] / np.sqrt(eigenvalues[::-1][:width])
    return projection.astype(np.float32), means


def _is_similarity(square: Floats) -> bool:
    return bool(np.allclose(square, square.T, atol=1e-6) and square.diagonal().mean() > square.mean())

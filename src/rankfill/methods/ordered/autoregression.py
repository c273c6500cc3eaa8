"""A vector autoregression with gaps. Values are (periods, lines), on an even grid.

Given the observed cells, the gaps are jointly Gaussian with a banded precision, which conjugate gradients solve.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.linalg import cho_solve_banded, cholesky_banded

from rankfill.common.arrays import Booleans, Floats, Integers

_PULL = 1e-3  # a gap's prior precision, which holds a long one if the fitted process does not
_NEAR = 3  # the preconditioner couples a line's gaps this far apart
_MOST_STEPS = 300
_RIDGES = 10.0 ** np.arange(0, 6.1, 0.5)
_OWN_RIDGE, _LEAST_VARIANCE = 0.1, 1e-5
_FOLDS, _BLOCKS = 2, 12


@dataclass(frozen=True, eq=False)
class Autoregression:
    """A period's innovations, Σ values[t − lag] · filters[lag's place], are independent with unit variance."""

    lags: Integers
    filters: Floats

    def whitened(self, values: Floats) -> Floats:
        out: Floats = values @ self.filters[0]
        for lag, own in zip(self.lags[1:], self.filters[1:], strict=True):
            out[lag:] += values[:-lag] @ own
        return out

    def gradient(self, innovations: Floats) -> Floats:
        """The transpose of `whitened`."""
        out: Floats = innovations @ self.filters[0].T
        for lag, own in zip(self.lags[1:], self.filters[1:], strict=True):
            out[:-lag] += innovations[lag:] @ own.T
        return out

    @cached_property
    def bands(self) -> Floats:
        """(distances, lines): the precision between a line's near periods. Each few lags add a definite part."""
        bands, starts = np.zeros((_NEAR + 2, self.filters.shape[1])), [0]
        for lag in self.lags[1:]:
            starts.append(starts[-1] if lag - starts[-1] <= _NEAR else lag)
        for first, second in zip(*np.triu_indices(len(self.lags)), strict=True):
            if starts[first] == starts[second]:
                distance = self.lags[second] - self.lags[first]
                bands[distance] += np.sum(self.filters[first].astype(float) * self.filters[second], axis=1)
        return bands


class Gaps:
    """The conditional distribution of the cells that are not `seen`."""

    def __init__(self, model: Autoregression, seen: Booleans) -> None:
        lines, times = np.nonzero(~seen.T)
        self.model, self.places = model, times * seen.shape[1] + lines
        banded = np.zeros((_NEAR + 1, len(lines)))
        for offset in range(min(_NEAR + 1, len(lines))):
            head, tail = slice(len(lines) - offset), slice(offset, None)
            distances = np.where(lines[head] == lines[tail], times[tail] - times[head], _NEAR + 1)
            banded[offset, head] = model.bands[np.minimum(distances, _NEAR + 1), lines[head]]
        banded[0] = banded[0] * (1 + 1e-6) + _PULL
        self.root = cholesky_banded(banded, lower=True, check_finite=False)

    def solve(self, start: Floats, tolerance: float, random: np.random.Generator | None = None) -> Floats:
        """From completed values to those with the gaps' means or, perturbed by `random`, a draw of them."""
        model, places = self.model, self.places
        innovations = model.whitened(start)
        if random is not None:
            innovations += random.standard_normal(start.shape, np.float32)
        found = start.ravel()[places].astype(float)
        residual = -model.gradient(innovations).ravel()[places] - _PULL * found
        direction, size, scratch = np.zeros(len(places)), 1.0, np.zeros_like(start)
        for _ in range(_MOST_STEPS):
            eased = cho_solve_banded((self.root, True), residual, check_finite=False)
            size, before = float(residual @ eased), size
            if size <= tolerance**2 * len(places):
                break
            scratch.ravel()[places] = direction = eased + size / before * direction
            product = model.gradient(model.whitened(scratch)).ravel()[places] + _PULL * direction
            step = size / (direction @ product)
            found += step * direction
            residual -= step * product
        scratch[:] = start
        scratch.ravel()[places] = found
        return scratch


def lagged_grams(values: Floats, lags: Integers, usable: Booleans) -> Floats:
    """(folds, lags · lines, lags · lines), over the `usable` periods, in interleaved blocks of time."""
    grams = np.zeros((_FOLDS, *[len(lags) * values.shape[1]] * 2))
    for at, times in enumerate(np.array_split(np.flatnonzero(usable), _BLOCKS)):
        design = np.hstack([values[times - lag] for lag in lags])
        grams[at % _FOLDS] += design.T @ design
    return grams


def _coefficients(gram: Floats, lines: int, ridges: Floats) -> Floats:
    """(ridges, lags · lines, lines). Each line's own lags are spared the ridge, by Woodbury's identity."""
    values, vectors = np.linalg.eigh(gram[lines:, lines:])
    own, found = np.arange(len(values)).reshape(-1, lines).T, []
    for ridge in ridges:
        inverse = vectors / (np.maximum(values, 0) + ridge) @ vectors.T
        plain = inverse @ gram[lines:, :lines]
        core = np.eye(own.shape[1]) / (ridge - _OWN_RIDGE) - inverse[own[:, :, None], own[:, None, :]]
        freed = np.linalg.solve(core, plain[own, np.arange(lines)[:, None], None])[:, :, 0]
        found.append(plain + np.einsum("pjl,jl->pj", inverse[:, own], freed))
    return np.array(found)


def _filters(coefficients: Floats) -> Floats:
    return np.vstack([np.eye(coefficients.shape[1]), -coefficients])


def best_ridge(grams: Floats, lines: int) -> float:
    """The one whose innovations in each fold, fitted on the other, have the least geometric mean."""
    losses = np.zeros((len(_RIDGES), lines))
    for fitted, judged in (grams, grams[::-1]):
        for at, filters in enumerate(map(_filters, _coefficients(fitted, lines, _RIDGES))):
            losses[at] += np.sum(filters * (judged @ filters), axis=0)
    return float(_RIDGES[np.log(np.maximum(losses, 0) + 1e-6).sum(axis=1).argmin()])


def regressed(gram: Floats, count: int, lags: Integers, ridge: float) -> Autoregression:
    """By ridge regression on `count` periods. The innovations' correlations are shrunk by a period for each line."""
    lines = len(gram) // len(lags)
    filters = _filters(_coefficients(gram, lines, np.array([ridge]))[0])
    scatter = filters.T @ gram @ filters
    variances = (np.maximum(np.diag(scatter), 0) + 0.01) / (max(count - len(lags), 0) + 0.01)
    lent = lines + len(lags)
    covariance = (scatter + lent * np.diag(variances)) / (count + lent) + _LEAST_VARIANCE * np.eye(lines)
    values, vectors = np.linalg.eigh(covariance)
    whitening = vectors / np.sqrt(np.maximum(values, _LEAST_VARIANCE))
    return Autoregression(lags, (filters @ whitening).reshape(len(lags), lines, lines).astype(np.float32))

"""Estimates of the mean loss over all cells, from held-out cells that were observed unevenly."""

from dataclasses import dataclass

import numpy as np

from rankfill.common.arrays import Floats, Integers


@dataclass(frozen=True)
class Score:
    """Errors by one estimator, each with its standard error; that is None where one cell or row was scored."""

    rmse: float
    rmse_error: float | None
    mae: float
    mae_error: float | None
    mse: float
    mse_error: float | None


Mean = tuple[float, float | None]


def score_of(squared: Mean, absolute: Mean, unit: float) -> Score:
    """From the mean losses of errors that were divided by `unit`."""
    mse, error = squared
    root = float(np.sqrt(max(mse, 0)))  # a doubly robust mean can fall below zero
    if error is None or absolute[1] is None:
        return Score(unit * root, None, unit * absolute[0], None, unit * unit * mse, None)
    root_error = error / (2 * root) if root else float(np.sqrt(error))
    return Score(
        unit * root, unit * root_error, unit * absolute[0], unit * absolute[1], unit * unit * mse, unit * unit * error
    )


def _error_of_sum(terms: Floats) -> float | None:
    return float(np.sqrt(len(terms)) * terms.std(ddof=1)) if len(terms) > 1 else None


def plain_mean(losses: Floats, groups: Integers | None = None) -> Mean:
    """Cells in one of the `groups` err together, so the standard error counts groups and not cells."""
    terms = (losses - losses.mean()) / len(losses)
    if groups is not None:
        terms = np.bincount(np.unique(groups, return_inverse=True)[1], terms)
    return float(losses.mean()), _error_of_sum(terms)


@dataclass(frozen=True, eq=False)
class Sampling:
    """How the held-out cells came to be: `weights` is 1/π, and `share` is their share h of the observed cells.

    `features` and `sampled_features` describe them and a sample of the `unobserved` cells, for a model of the loss.
    `halves` splits the held-out cells in two. `known` says that π was given: estimated weights add up to the
    number of cells by construction, which takes that source of variance away.
    """

    weights: Floats
    share: float
    unobserved: int
    features: Floats
    sampled_features: Floats
    halves: Integers
    known: bool

    @property
    def size(self) -> float:
        return self.unobserved + len(self.weights) / self.share

    def ips(self, losses: Floats) -> Mean:
        terms = self.weights * losses / self.size
        return float(terms.sum()), _error_of_sum(terms) if self.known else self.self_normalised(losses)[1]

    def self_normalised(self, losses: Floats) -> Mean:
        shares = self.weights / self.weights.sum()
        mean = float(shares @ losses)
        return mean, _error_of_sum(shares * (losses - mean))

    def doubly_robust(self, losses: Floats) -> Mean:
        """The mean over all cells of ê + H(e − ê)/π, with ê fitted on the half that a cell is not in.

        The held-out cells stand for all observed ones in the mean of ê, so that no cell is judged in sample.
        """
        expected, elsewhere = np.zeros(len(losses)), 0.0
        for half in (0, 1):
            ours, theirs = self.halves == half, self.halves != half
            if theirs.any():
                line = _regress(self.features[theirs], losses[theirs], np.sqrt(self.weights[theirs]))
                expected[ours] = np.maximum(self.features[ours] @ line, 0)
                if self.unobserved:
                    elsewhere += self.unobserved * ours.mean() * np.maximum(self.sampled_features @ line, 0).mean()
        terms = (expected / self.share + self.weights * (losses - expected)) / self.size
        return float(elsewhere / self.size + terms.sum()), _error_of_sum(terms)


def _regress(features: Floats, losses: Floats, weights: Floats) -> Floats:
    """Ridge regression on features that lie in [0, 1]. The first is the intercept, and is free."""
    weighted = features.T * (weights / weights.mean())
    ridge = np.diag(np.arange(features.shape[1]) > 0).astype(float)
    return np.linalg.solve(weighted @ features + ridge, weighted @ losses)

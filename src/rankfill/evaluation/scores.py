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


Mean = tuple[float, float | None]  # an estimate and its standard error


def score_of(squared: Mean, absolute: Mean, unit: float) -> Score:
    """From the mean losses of errors that were divided by `unit`."""
    mse, mse_error = squared
    mae, mae_error = absolute
    rmse = float(np.sqrt(max(mse, 0)))  # a doubly robust mean can fall below zero
    if mse_error is None or mae_error is None:
        return Score(unit * rmse, None, unit * mae, None, unit * unit * mse, None)

    rmse_error = mse_error / (2 * rmse) if rmse else float(np.sqrt(mse_error))  # the delta method
    return Score(
        rmse=unit * rmse,
        rmse_error=unit * rmse_error,
        mae=unit * mae,
        mae_error=unit * mae_error,
        mse=unit * unit * mse,
        mse_error=unit * unit * mse_error,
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
        """Inverse propensity scoring: the Horvitz-Thompson mean."""
        terms = self.weights * losses / self.size
        standard_error = _error_of_sum(terms) if self.known else self.self_normalised(losses)[1]
        return float(terms.sum()), standard_error

    def self_normalised(self, losses: Floats) -> Mean:
        """Hájek's mean, which divides by the sum of the weights."""
        shares = self.weights / self.weights.sum()
        mean = float(shares @ losses)
        return mean, _error_of_sum(shares * (losses - mean))

    def doubly_robust(self, losses: Floats) -> Mean:
        """The mean over all cells of ê + H(e − ê)/π, with ê fitted on the half that a cell is not in.

        The held-out cells stand for all observed ones in the mean of ê, so that no cell is judged in sample.
        """
        expected = np.zeros(len(losses))
        unobserved_loss = 0.0
        for half in (0, 1):
            in_half = self.halves == half
            others = ~in_half
            if not others.any():
                continue
            coefficients = _regress(self.features[others], losses[others], np.sqrt(self.weights[others]))
            expected[in_half] = np.maximum(self.features[in_half] @ coefficients, 0)
            if self.unobserved:
                mean_unobserved = np.maximum(self.sampled_features @ coefficients, 0).mean()
                unobserved_loss += self.unobserved * in_half.mean() * mean_unobserved

        terms = (expected / self.share + self.weights * (losses - expected)) / self.size
        return float(unobserved_loss / self.size + terms.sum()), _error_of_sum(terms)


def _regress(features: Floats, losses: Floats, weights: Floats) -> Floats:
    """Ridge regression on features that lie in [0, 1]. The first is the intercept, and is free."""
    weighted = features.T * (weights / weights.mean())
    ridge = np.diag(np.arange(features.shape[1]) > 0).astype(float)
    return np.linalg.solve(weighted @ features + ridge, weighted @ losses)

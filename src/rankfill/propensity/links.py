"""Links from a score m to the probability that a cell is observed."""

from abc import ABC, abstractmethod

import numpy as np
from scipy import special

from rankfill.common.arrays import Array


class Link(ABC):
    """A symmetric, log-concave distribution function f.

    As 1 − f(m) = f(−m), a cell's likelihood is f(margin), the margin being m where the cell is observed and −m
    where it is missing.
    """

    largest_curvature: float

    @abstractmethod
    def probability(self, score: Array | float) -> Array:
        """f(score)."""

    @abstractmethod
    def inverse(self, probability: Array | float) -> Array:
        """The score with this probability."""

    @abstractmethod
    def loss(self, margin: Array) -> Array:
        """−log f(margin)."""

    @abstractmethod
    def negative_gradient(self, margin: Array) -> Array:
        """Minus the slope of the loss: positive, and falling as the margin grows."""

    @abstractmethod
    def curvature(self, margin: Array, descent: Array) -> Array:
        """The second derivative of the loss, given the descent at the same margin."""

    @abstractmethod
    def entropy(self, descent: Array) -> Array:
        """The least value of loss(margin) + descent · margin: a cell's share of a dual objective."""


class Logistic(Link):
    largest_curvature = 0.25

    def probability(self, score: Array | float) -> Array:
        return np.asarray(special.expit(score))

    def inverse(self, probability: Array | float) -> Array:
        return np.asarray(special.logit(probability))

    def loss(self, margin: Array) -> Array:
        # Several times quicker than logaddexp, at an absolute error of one rounding.
        return np.asarray(np.log(1 + np.exp(-np.abs(margin))) - np.minimum(margin, 0))

    def negative_gradient(self, margin: Array) -> Array:
        with np.errstate(over="ignore"):
            return np.asarray(1 / (1 + np.exp(margin)))

    def curvature(self, margin: Array, descent: Array) -> Array:
        return np.asarray(descent * (1 - descent))

    def entropy(self, descent: Array) -> Array:
        tiny = np.finfo(descent.dtype).tiny
        rest = 1 - descent
        return np.asarray(-descent * np.log(descent + tiny) - rest * np.log(rest + tiny))


class Probit(Link):
    largest_curvature = 1.0

    def probability(self, score: Array | float) -> Array:
        return np.asarray(special.ndtr(score))

    def inverse(self, probability: Array | float) -> Array:
        return np.asarray(special.ndtri(probability))

    def loss(self, margin: Array) -> Array:
        return np.asarray(-special.log_ndtr(margin))

    def negative_gradient(self, margin: Array) -> Array:
        with np.errstate(divide="ignore"):
            return np.asarray((2 / np.pi) ** 0.5 / special.erfcx(-margin / 2**0.5))

    def curvature(self, margin: Array, descent: Array) -> Array:
        return np.asarray(np.clip(descent * (descent + margin), 0, 1))

    def entropy(self, descent: Array) -> Array:
        # Newton's method on log descent(margin), which is concave, from the asymptotes of the two tails.
        target = np.maximum(descent, 1e-30)
        margin = np.sqrt(np.maximum(-2 * np.log(target) - 1, 0)) - target
        for _ in range(4):
            reached = self.negative_gradient(margin)
            margin += np.log(reached / target) / (reached + margin)
        return np.asarray(self.loss(margin) + descent * margin)


LINKS: dict[str, Link] = {"logistic": Logistic(), "probit": Probit()}

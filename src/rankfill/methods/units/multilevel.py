"""A row is its unit's effect plus a Gaussian of its own, and the effects are Gaussian too (Schafer and Yucel 2002).

Scores are (rows, columns) with NaN at the gaps. `members` has each row's unit, numbered from 0 without a break.
"""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from rankfill.common.arrays import Floats, Integers
from rankfill.engine import tables
from rankfill.engine.kernels import conditioning
from rankfill.methods.gaussian import Conditional, Gaussian, Patterns, shrunk_covariance

_LEAST_VARIANCE = 1e-6  # of an effect


class Effects(NamedTuple):
    """The units' posterior means and variances, some `draws` (count, units, columns), and their summed covariance."""

    means: Floats
    variances: Floats
    draws: Floats
    total_covariance: Floats


def sums_by_unit(values: Floats, members: Integers, count: int) -> Floats:
    return np.column_stack([np.bincount(members, column, count) for column in values.T])


@dataclass(frozen=True, eq=False)
class Multilevel:
    """`within` has the columns' means and the rows' covariance, and `between` is that of the effects."""

    within: Gaussian
    between: Floats

    def effects(
        self,
        given: Conditional,
        members: Integers,
        draw_count: int,
        random: np.random.Generator,
        weights: Floats | None = None,
        known: tuple[Floats, Floats] | None = None,
    ) -> Effects:
        """From the rows as `within` alone completes them, with their gaps integrated out.

        `known` has prior means and variances for the units, with NaN for those that take the common prior.
        """
        precision = self.within.precision
        width, sizes = len(precision), np.bincount(members)
        gradients = sums_by_unit(given.completed - self.within.means, members, len(sizes)) @ precision
        common = np.linalg.inv(self.between)
        rows = np.argsort(members, kind="stable")
        edges = np.r_[0, np.cumsum(sizes)]

        means, variances = np.empty((2, len(sizes), width))
        draws, total = random.standard_normal((draw_count, len(sizes), width)), np.zeros((width, width))
        for units in tables.slices(len(sizes), width**2):
            own = rows[edges[units.start] : edges[units.stop]]
            gap_covariances = np.zeros((units.stop - units.start, width, width))
            places = members[own] - units.start
            conditioning.add_by_group(given.is_gap[own], given.starts[own], given.covariances, places, gap_covariances)
            information = sizes[units, None, None] * precision - precision @ gap_covariances @ precision
            priors, targets = np.broadcast_to(common, information.shape), gradients[units]
            if known is not None:
                prior_means, prior_variances = known[0][units], known[1][units]
                priors = np.where(np.isnan(prior_means[:, :1, None]), priors, np.eye(width) / prior_variances[:, None])
                targets = targets + np.nan_to_num(prior_means / prior_variances)

            roots = np.linalg.inv(np.linalg.cholesky(information + priors))
            covariances = roots.transpose(0, 2, 1) @ roots
            means[units] = np.einsum("uij,uj->ui", covariances, targets)
            variances[units] = np.einsum("uii->ui", covariances)
            draws[:, units] = means[units] + np.einsum("dui,uij->duj", draws[:, units], roots)
            total += np.tensordot(np.ones(len(roots)) if weights is None else weights[units], covariances, 1)
        return Effects(means, variances, draws, total)

    def refitted(
        self, scores: Floats, members: Integers, weights: Floats, steps: int, random: np.random.Generator
    ) -> Self:
        """By stochastic EM, with the effects drawn, and as the mean of the later steps. `weights` are the units'."""
        patterns = Patterns.of(scores)
        weights = weights / weights.mean()
        row_weights = weights[members] / weights[members].mean()
        model, later = self, []
        for _ in range(steps):
            effects = model.effects(model.within.given(scores, patterns), members, 1, random, weights)
            rows = model.within.given(scores - effects.draws[0, members], patterns, row_weights)
            means = row_weights @ rows.completed / len(scores)
            residuals = (rows.completed - means) * np.sqrt(row_weights)[:, None]
            scatter = residuals.T @ residuals + rows.total_covariance
            covariance = shrunk_covariance(scatter, len(scores), model.within.precision)

            # Moving the effects' own mean into the columns' means speeds EM up many times (Liu, Rubin and Wu 1998).
            shift = weights @ effects.means / len(weights)
            centred = (effects.means - shift) * np.sqrt(weights)[:, None]
            scatter = centred.T @ centred + effects.total_covariance
            between = shrunk_covariance(scatter, len(weights), np.linalg.inv(model.between), _LEAST_VARIANCE)
            model = type(self)(Gaussian(means + shift, covariance), between)
            later.append((means + shift, covariance, between))
        means, covariance, between = (np.mean(each, axis=0) for each in zip(*later[steps // 2 :], strict=True))
        return type(self)(Gaussian(means, covariance), between)

"""Which variants make the draws, by a proper scoring rule.

One draws whole rows. A variable that another predicts clearly better is then drawn again, given the rest of its row.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from scipy.special import erf

from rankfill.auto.racing import Validated
from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.methods.scorer import Drawing, Redrawing
from rankfill.transforms.transform import Transform
from rankfill.validation.holdout import ValidationSplit, joined

_CLEAR = 2.0  # standard errors, for a lead to count


class Samplers(NamedTuple):
    """Places among the variants: that which draws the `rows`, and by slot, that which draws it again, or −1."""

    rows: int
    redrawers: Integers


def crps(errors: Floats, variances: Floats) -> Floats:
    """The continuous ranked probability score of normal forecasts (Gneiting and Raftery 2007)."""
    deviations = np.sqrt(variances) + 1e-12
    scores = errors / deviations
    densities = np.exp(-(scores**2) / 2) / np.sqrt(2 * np.pi)
    return np.asarray(errors * erf(scores / np.sqrt(2)) + deviations * (2 * densities - 1 / np.sqrt(np.pi)))


@dataclass(frozen=True, eq=False)
class Judge:
    """`owners` gives each slot's variable, and `units` what an error of one score counts for there."""

    splits: list[ValidationSplit]
    transform: Transform
    owners: Integers
    units: Floats

    def choose(self, results: list[Validated], supported: Booleans) -> Samplers:
        """By the least CRPS at the validation cells. `supported` (variants, slots) says what each can fill at all.

        A joint model of the rows stays unless it is clearly beaten. Scores of single cells hardly see an interaction,
        and an analysis that has one is biased by draws that lack it.
        """
        able = [number for number, result in enumerate(results) if isinstance(result.scorers[-1], Drawing)]
        losses = np.zeros((len(results), len(joined(self.splits, "rows"))))
        losses[able] = [self._losses(results[number]) for number in able]
        others = [number for number in able if isinstance(results[number].scorers[-1], Redrawing)]
        clustered = np.array([result.scorers[-1].clusters(np.arange(len(self.owners))) for result in results])
        choices = [Samplers(number, self._redrawers(number, others, losses, supported, clustered)) for number in able]

        by_slot = np.array([np.where(choice.redrawers < 0, *choice) for choice in choices])
        cell_losses = np.take_along_axis(losses, by_slot[:, joined(self.splits, "columns")], axis=0)
        lags = cell_losses - cell_losses[np.argmin(cell_losses.sum(axis=1))]
        # The cells of a row err together, so each row counts once.
        standard_errors = np.array([np.linalg.norm(np.bincount(joined(self.splits, "rows"), lag)) for lag in lags])
        is_joint = np.array([results[number].variant.is_joint for number in able])
        coverage = np.take_along_axis(supported, by_slot, axis=0).sum(axis=1)
        redrawn = [np.sum(choice.redrawers >= 0) for choice in choices]
        ranking = np.lexsort((redrawn, lags.sum(axis=1) - is_joint * _CLEAR * standard_errors, -coverage))
        return choices[int(ranking[0])]

    def _losses(self, result: Validated) -> Floats:
        pairs = zip(self.splits, result.scorers, strict=True)
        forecasts = np.hstack(
            [split.forecast(each.as_drawn(split.problem.layout), self.transform) for split, each in pairs]
        )
        columns = joined(self.splits, "columns")
        errors = forecasts[0] - self.transform.scores(joined(self.splits, "values"), columns)
        return np.asarray(
            joined(self.splits, "weights") * self.units[columns] * crps(errors, forecasts[1:].sum(axis=0))
        )

    def _redrawers(
        self, first: int, others: list[int], losses: Floats, supported: Booleans, clustered: Booleans
    ) -> Integers:
        """For each slot, the best of the `others` if it is clearly ahead of the `first`, or alone can fill it.

        Scores of single cells do not see that a unit's rows are alike. So a variant that has a slot `clustered` need
        only be not clearly behind there.
        """
        width = len(self.owners)
        if not others:
            return np.full(width, -1)
        variables = self.owners[joined(self.splits, "columns")]
        gains = np.array([np.bincount(variables, losses[first] - losses[other], width) for other in others])
        squares = np.array([np.bincount(variables, (losses[first] - losses[other]) ** 2, width) for other in others])
        margins = _CLEAR * np.sqrt(squares)
        gains += 2 * margins * (clustered[others].astype(int) - clustered[first])
        is_better = (gains > margins) | (supported[others] & ~supported[first])
        best = np.argmax(np.where(is_better, gains, -np.inf), axis=0)
        return np.where(is_better.any(axis=0), np.take(others, best), -1)[self.owners]

"""Cells that are known only to lie past a limit of their own, as <0.05 does, and what a fit expects of each."""

from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import log_ndtr, ndtri_exp

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.settings import require
from rankfill.data.censored import Censored

_LEVELS = (np.arange(16) + 0.5) / 16
_WIDEST_LOGARITHM = 2.0


@dataclass(frozen=True, eq=False)
class CensoredPosterior:
    """By slot, in order. A value, or its logarithm where `logged`, is normal and lies between `low` and `high`."""

    rows: Integers
    columns: Integers
    centres: Floats
    deviations: Floats
    low: Floats
    high: Floats
    logged: Booleans

    @classmethod
    def of(
        cls,
        cells: Censored,
        slots: tuple[Integers, Integers],
        support: tuple[Floats, Floats],
        logged: Booleans,
        centres: Floats,
        deviations: Floats,
    ) -> Self:
        """`support` has the ends of each column slot, which hold too, unless a cell's limit contradicts them."""
        support_low, support_high = support[0][slots[1]], support[1][slots[1]]
        limits = cells.limits
        low = np.where(cells.above, limits, np.where(support_low < limits, support_low, -np.inf))
        high = np.where(cells.above, np.where(support_high > limits, support_high, np.inf), limits)
        deviations = np.where(logged, np.minimum(deviations, _WIDEST_LOGARITHM), deviations)
        return cls(*slots, centres, deviations, low, high, logged)

    def quantiles(self, cells: Integers | slice, levels: Floats | float) -> Floats:
        """Of each cell's truncated normal, in the data's units."""
        logged, centres, deviations = self.logged[cells], self.centres[cells], self.deviations[cells]
        ends = np.array([self.low[cells], self.high[cells]])
        with np.errstate(divide="ignore"):
            standard_ends = (np.where(logged, np.log(np.maximum(ends, 0)), ends) - centres) / deviations

        # Worked in the lower tail, where the normal's logarithm keeps its digits.
        signs = np.where(standard_ends[0] > -standard_ends[1], -1, 1)
        levels = np.where(signs < 0, 1 - levels, levels)
        log_low, log_high = log_ndtr(np.sort(signs * standard_ends, axis=0))
        log_probabilities = log_high + np.log(levels + (1 - levels) * np.exp(log_low - log_high))
        normal_quantiles = centres + signs * deviations * ndtri_exp(log_probabilities)

        values = np.where(logged, np.exp(np.minimum(normal_quantiles, 700)), normal_quantiles)
        return np.asarray(np.clip(values, *ends))

    @cached_property
    def fills(self) -> Floats:
        """Means, on the scale on which each is normal."""
        values = self.quantiles(slice(None), _LEVELS[:, None])
        logarithms = np.log(np.where(self.logged, values, 1)).mean(axis=0)
        means = np.where(self.logged, np.exp(logarithms), values.mean(axis=0))
        return np.asarray(np.clip(means, self.low, self.high))

    @cached_property
    def _keys(self) -> Integers:
        return (self.rows.astype(np.int64) << 32) + self.columns

    def find(self, rows: Integers, columns: Integers) -> tuple[Booleans, Integers]:
        """Which of these cells are censored, and the places of those that are."""
        keys = (rows.astype(np.int64) << 32) + columns
        places = np.minimum(np.searchsorted(self._keys, keys), len(self._keys) - 1)
        is_censored = self._keys[places] == keys
        return is_censored, places[is_censored]

    def take(self, cells: Integers) -> Self:
        return type(self)(*(getattr(self, part.name)[cells] for part in fields(self)))

    @classmethod
    def joined(cls, first: Self | None, second: Self | None, height: int) -> Self | None:
        """With the second's rows after the first's `height` slots."""
        if second is not None:
            second = replace(second, rows=second.rows + height)
        if first is None or second is None:
            return first or second
        return cls(*(np.r_[getattr(first, part.name), getattr(second, part.name)] for part in fields(cls)))

    def verify(self) -> None:
        require(all(getattr(self, part.name).shape == (len(self.rows),) for part in fields(self)))
        require(self.deviations.min() > 0 and np.all(np.diff(self._keys) > 0) and np.isfinite(self.fills).all())

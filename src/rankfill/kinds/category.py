"""Levels in no order, such as a region or a diagnosis."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rankfill import limits
from rankfill.common.arrays import Floats, Integers
from rankfill.kinds.kind import Forecast, Kind, Summary


@dataclass(frozen=True)
class Category(Kind):
    """Encoded as an indicator for each level but the last, so that the indicators' means are probabilities.

    That would take too many columns past `limits.LEVELS`. Such a category is *coded*, as the level's position alone.
    `shares` are the levels' observed shares.
    """

    shares: tuple[float, ...] = ()

    name = "category"
    has_levels = True
    is_nominal = True

    def fitted(self, summary: Summary) -> Self:
        return replace(self, shares=self._shares(summary, 0.0))

    def _shares(self, summary: Summary, added: float) -> tuple[float, ...]:
        tally = summary.tally or {}
        counts = np.array([tally.get(position, 0) + added for position in range(len(self.levels))])
        return tuple((counts / (counts.sum() or 1)).tolist())

    @property
    def is_encoded(self) -> bool:
        return bool(self.levels)

    @property
    def is_coded(self) -> bool:
        return self.is_nominal and len(self.levels) > limits.LEVELS

    @property
    def width(self) -> int:
        return 1 if self.is_coded else max(len(self.levels) - 1, 1)

    @property
    def encoded_support(self) -> tuple[float, float, float]:
        return 0.0, len(self.levels) - 1.0 if self.is_coded else 1.0, 1.0

    def encode(self, values: Floats) -> Floats:
        """A level that the fit never saw says nothing."""
        numbers = values[:, None] if self.is_coded else values[:, None] == np.arange(self.width)
        return np.where(values[:, None] < len(self.levels), numbers, np.nan)

    def probabilities(self, forecast: Forecast) -> Floats:
        """A row for each cell, and a column for each level."""
        assert not self.is_coded
        return self._with_last_level(forecast.means)

    def _with_last_level(self, indicators: Floats) -> Floats:
        remainder = 1 - indicators.sum(axis=-1, keepdims=True)
        shares = np.maximum(np.concatenate([indicators, remainder], axis=-1)[..., : len(self.levels)], 1e-12)
        return np.asarray(shares / shares.sum(axis=-1, keepdims=True))

    def mean(self, forecast: Forecast) -> Floats:
        """The most probable level."""
        if self.is_coded:
            return np.round(np.clip(forecast.means[:, 0], 0, len(self.levels) - 1))
        return np.asarray(self.probabilities(forecast).argmax(axis=1), float)

    def quantiles(self, forecast: Forecast, level: float) -> tuple[Floats, Floats]:
        """Levels in no order have none."""
        nothing = np.full(len(forecast.means), np.nan)
        return nothing, nothing

    def draw(self, encoded: Floats, random: np.random.Generator) -> Floats:
        if self.is_coded:
            return np.round(np.clip(encoded[..., 0], 0, len(self.levels) - 1))
        return draw_levels(self._with_last_level(np.clip(encoded, 0, 1)), random).astype(float)

    def errors(self, fills: Floats, values: Floats) -> Floats:
        """1 for a wrong level, and 0 for the right one."""
        return np.asarray(fills != values, float)


def draw_levels(probabilities: Floats, random: np.random.Generator) -> Integers:
    """One level for each distribution along the last axis."""
    uniforms = random.random(probabilities.shape[:-1])
    passed = np.cumsum(probabilities, axis=-1)[..., :-1] < uniforms[..., None]
    return np.asarray(passed.sum(axis=-1))

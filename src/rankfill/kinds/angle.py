"""A direction in degrees, such as the wind's, where 359 lies next to 0."""

import math
import re
from dataclasses import dataclass
from typing import Self

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.kinds.kind import Forecast, Kind, Summary

# A bearing or a heading is a direction only as the name's last word: a bearing temperature is none.
_DIRECTION = re.compile(
    r"direction|azimuth|(?<![a-z])((w|wind|wave)?dir|wd)(?![a-z])|(bearing|heading)[^a-z]*(deg[a-z]*[^a-z]*)?$",
    re.IGNORECASE,
)
_FEWEST_FOR_RADIANS = 10  # fewer small angles may be chance


@dataclass(frozen=True)
class Angle(Kind):
    """Encoded as its cosine and sine. Answers run from 0 to 360, or from −180 to 180 if some value is negative."""

    name = "angle"

    @staticmethod
    def is_named_by(name: str) -> bool:
        return _DIRECTION.search(name) is not None

    @classmethod
    def recognise(cls, summary: Summary) -> Self | None:
        """Values within half a circle never wrap, and may as well be codes for directions, so they stay numbers."""
        if summary.low >= 0 and 180 < summary.high <= 360 and cls.is_named_by(summary.name):
            return cls(0.0, 360.0, float(summary.whole))
        return None

    def fitted(self, summary: Summary) -> Self:
        """Once the circle's ends are found they stand, whatever a later batch of rows holds."""
        if math.isfinite(self.low):
            return self
        low = -180.0 if summary.low < 0 else 0.0
        if summary.low < low or summary.high > low + 360:
            raise ValueError(
                f"it runs from {summary.low:g} to {summary.high:g}, and degrees run from 0 to 360 or from -180 to 180"
            )
        small = max(summary.high, -summary.low) <= 2 * math.pi + 0.01
        if small and not summary.whole and summary.size >= _FEWEST_FOR_RADIANS:
            raise ValueError("its values look like radians, and an angle is in degrees (multiply by 180/π)")
        return type(self)(low, low + 360, float(summary.whole), declared=self.declared)

    @property
    def is_encoded(self) -> bool:
        return True

    @property
    def width(self) -> int:
        return 2

    @property
    def encoded_support(self) -> tuple[float, float, float]:
        """Only the direction of the pair matters, which clipping either number would turn."""
        return -math.inf, math.inf, 0.0

    def encode(self, values: Floats) -> Floats:
        """A value that is off the circle, as a code such as 999 is, says nothing."""
        radians = np.radians(np.where((values >= -180) & (values <= 360), values, np.nan))
        return np.column_stack([np.cos(radians), np.sin(radians)])

    def mean(self, forecast: Forecast) -> Floats:
        """The circular mean."""
        return self._wrapped(_direction(forecast.means))

    def quantiles(self, forecast: Forecast, level: float) -> tuple[Floats, Floats]:
        """An arc that runs clockwise from the first end to the second, which is the smaller if the arc wraps.

        It holds the points of the unit circle that are as near the forecast as its own intervals allow.
        """
        low, high = forecast.interval(level)
        radius = np.linalg.norm(high - low, axis=1) / 2
        length = np.maximum(np.linalg.norm(forecast.means, axis=1), 1e-9)
        # By the law of cosines, measured from the forecast and from its point on the circle; the wider arc stands.
        cosines = np.minimum((1 + length**2 - radius**2) / (2 * length), 1 - radius**2 / 2)
        half_arcs = np.degrees(np.arccos(np.clip(cosines, -1, 1)))
        centres = _direction(forecast.means)
        whole_circle = half_arcs >= 180
        return (
            np.where(whole_circle, self.low, self._wrapped(centres - half_arcs)),
            np.where(whole_circle, self.high, self._wrapped(centres + half_arcs)),
        )

    def draw(self, encoded: Floats, random: np.random.Generator) -> Floats:
        degrees = _direction(encoded)
        return self._wrapped(np.round(degrees) if self.step else degrees)

    def errors(self, fills: Floats, values: Floats) -> Floats:
        """The shorter way round."""
        return np.asarray((fills - values + 180) % 360 - 180)

    def _wrapped(self, degrees: Floats) -> Floats:
        return np.asarray(self.low + (degrees - self.low) % 360)


def _direction(encoded: Floats) -> Floats:
    return np.asarray(np.degrees(np.arctan2(encoded[..., 1], encoded[..., 0])))

"""What every kind of variable provides. The defaults are those of a plain number."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from statistics import NormalDist
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.kinds.boxcox import PowerChoice


class Summary(NamedTuple):
    """All that a kind may know of a variable's observed values.

    There are `size` of them. `tally` counts each distinct value, where there are few.
    `suffix` is what the file wrote after each number.
    """

    size: int
    low: float
    high: float
    whole: bool
    tally: Mapping[float, int] | None = None
    name: str = ""
    suffix: str = ""


@dataclass(frozen=True)
class Forecast:
    """A model's predictive distribution of some cells of one variable, in its encoding.

    Each array has a row for each cell and a column for each number of the encoding. Variances and intervals cost more
    than means, so they are computed only for the kinds that ask.
    """

    means: Floats
    variances: Callable[[], Floats]
    interval: Callable[[float], tuple[Floats, Floats]]

    @classmethod
    def of(cls, means: Floats, variances: Floats) -> Self:
        """A normal distribution with these moments."""

        def interval(level: float) -> tuple[Floats, Floats]:
            reach = NormalDist().inv_cdf((1 + level) / 2) * np.sqrt(variances)
            return means - reach, means + reach

        return cls(means, lambda: variances, interval)


@dataclass(frozen=True)
class Kind:
    """The values that a variable can take, and how a model's numbers become such values.

    The support runs from `low` to `high`, on a grid of `step` unless that is 0. A value of a kind with `levels` is its
    position among them. `declared` says that the user named the kind, so that the data cannot overrule it.
    """

    low: float = -math.inf
    high: float = math.inf
    step: float = 0.0
    levels: tuple[Any, ...] = ()
    declared: bool = False

    name: ClassVar[str]
    has_levels: ClassVar[bool] = False
    """Whether the reader must code the cells as levels, in place of parsing them as numbers."""
    is_nominal: ClassVar[bool] = False
    """Whether the levels are in no order."""

    # From the data to a kind.

    @classmethod
    def recognise(cls, summary: Summary) -> Self | None:
        """This kind with the support that the values show, or None if they do not look like it."""
        return None

    def fitted(self, summary: Summary) -> Self:
        """For a kind that is already known: the same with the support that the values show.

        Raises a ValueError, which completes the sentence "it is declared so, but…", if they contradict it.
        """
        return type(self)(declared=self.declared)

    def within(self, low: float, high: float) -> Self:
        """With other ends to its support. A grid counts from the low end, so it holds only if that end lies on it."""
        on_grid = low == self.low or not math.isfinite(high - low) or (self.step > 0 and low % self.step == 0)
        return replace(self, low=low, high=high, step=self.step if on_grid else 0.0)

    # From values to the numbers that a model fits.

    @property
    def is_encoded(self) -> bool:
        """Whether a model fits other numbers than the values themselves."""
        return False

    @property
    def is_coded(self) -> bool:
        """Whether the encoding is a level's position among levels in no order, which only the trees can read."""
        return False

    @property
    def width(self) -> int:
        """How many numbers encode one value."""
        return 1

    @property
    def encoded_support(self) -> tuple[float, float, float]:
        """The low end, high end and step of each of those numbers."""
        return self.low, self.high, self.step

    def encode(self, values: Floats) -> Floats:
        """A row of `width` numbers for each value; NaN for a value that says nothing."""
        return values[:, None]

    @property
    def takes_power(self) -> bool:
        """Whether `choose_power` may choose anything but the identity."""
        return False

    def choose_power(self, values: Floats, shared: bool = False) -> PowerChoice:
        """The power and shift of a Box-Cox transform for each column of `values`, or one for all if they are `shared`.

        NaN marks a gap. The results broadcast against the columns.
        """
        return PowerChoice(np.ones(1), np.zeros(1), np.zeros(1))

    # From a model's numbers back to values.

    def mean(self, forecast: Forecast) -> Floats:
        """The fill for each cell: the mean, or what stands for it in a kind that cannot be averaged."""
        return np.clip(forecast.means[:, 0], self.low, self.high)

    def quantiles(self, forecast: Forecast, level: float) -> tuple[Floats, Floats]:
        """The two ends of an interval that holds each value with probability `level`."""
        low, high = forecast.interval(level)
        return np.clip(low[:, 0], self.low, self.high), np.clip(high[:, 0], self.low, self.high)

    def draw(self, encoded: Floats, random: np.random.Generator) -> Floats:
        """Values in the support, from a model's draws. The last axis of `encoded` runs over the encoding."""
        values = np.clip(encoded[..., 0], self.low, self.high)
        if not self.step:
            return values
        origin = self.low if math.isfinite(self.high - self.low) else 0.0
        # Between two values alone, rounding to the nearer would bias the mean. Rounding at random keeps it.
        offsets = random.random(values.shape) if self.high - self.low == self.step else 0.5
        rounded = origin + self.step * np.floor((values - origin) / self.step + offsets)
        return np.asarray(np.clip(rounded, self.low, self.high))

    def errors(self, fills: Floats, values: Floats) -> Floats:
        """How far each fill is from its value."""
        return fills - values

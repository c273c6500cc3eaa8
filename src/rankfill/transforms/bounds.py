"""The values that a column can hold: the user's bounds, a rating scale found in the data, or no negative number."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.settings import require
from rankfill.engine.cells import Cells, Total
from rankfill.engine.layout import Axis
from rankfill.engine.shard import Shard
from rankfill.errors import InputError

_MOST_LEVELS = 21
_MOST_COLUMNS = 2000
_FEWEST_ON_SCALE = 20  # cells of a column that has a scale of its own
_FEWEST_WHOLE, _FEWEST_OF_TWO = 5, 100

Scale = tuple[float, float, float]  # low, high and step


@dataclass(frozen=True, eq=False)
class Bounds:
    """By line of the columns. Draws lie `steps` apart, if that is not 0. Observed values outside the fences are strays.

    `shared` says that all values lie on one rating scale.
    """

    low: Floats
    high: Floats
    steps: Floats
    low_fences: Floats
    high_fences: Floats
    shared: bool = False
    description: str = ""

    def clip(self, values: Floats, columns: Any) -> Floats:
        return np.asarray(np.clip(values, self.low[columns], self.high[columns]))

    def admits(self, values: Floats, columns: Any) -> Booleans:
        return np.asarray((values >= self.low_fences[columns]) & (values <= self.high_fences[columns]))

    @property
    def fenced(self) -> bool:
        return bool(np.isfinite(self.high_fences).any())

    def without_outliers(self, cells: Cells) -> Cells:
        return cells.derive(_admitted, self) if self.fenced else cells

    def legal(self, draws: Floats, columns: Any, random: np.random.Generator) -> Floats:
        """Draws as values that their columns can hold. Between two levels alone, rounding must keep the mean."""
        low, high, steps = self.low[columns], self.high[columns], self.steps[columns]
        if not steps.any():
            return self.clip(draws, columns)
        origins, sizes = np.where(np.isfinite(high) & np.isfinite(low), low, 0), np.where(steps > 0, steps, 1)
        nudges = np.where(high - low == steps, random.random(draws.shape), 0.5)
        rounded = origins + sizes * np.floor((self.clip(draws, columns) - origins) / sizes + nudges)
        return self.clip(np.where(steps > 0, rounded, draws), columns)

    def take(self, lines: Integers) -> Self:
        parts: dict[str, Any] = {name: part[lines] for name, part in vars(self).items() if isinstance(part, np.ndarray)}
        return replace(self, **parts)

    def verify(self, width: int) -> None:
        parts = self.low, self.high, self.steps, self.low_fences, self.high_fences
        require(all(each.shape == (width,) for each in parts) and np.all(self.low <= self.high))
        require(self.low.max() < np.inf and self.high.min() > -np.inf and np.isfinite(self.steps).all())


def unbounded(width: int) -> Bounds:
    low, high = np.full(width, -np.inf), np.full(width, np.inf)
    return Bounds(low, high, np.zeros(width), low, high)


def _admitted(shard: Shard, bounds: Bounds) -> Shard:
    return shard.select(bounds.admits(shard.values, shard.pattern.indices))


def _tally(values: Floats) -> Counter[float] | None:
    """How often each level occurs, unless there are too many."""
    if len(np.unique(values[:200])) > _MOST_LEVELS:
        return None
    levels, counts = np.unique(values, return_counts=True)
    return Counter(dict(zip(levels.tolist(), counts.tolist(), strict=True))) if len(levels) <= _MOST_LEVELS else None


def _tally_shard(shard: Shard) -> Counter[float] | None:
    return _tally(shard.values)


def _tally_columns(shard: Shard) -> list[Counter[float] | None]:
    values = shard.pattern.by_column(shard.values)
    return [_tally(part) for part in np.split(values, shard.pattern.flipped[0].starts[1:-1])]


def _scale(tallies: Any) -> Scale | None:
    """A few equally spaced, heavily repeated levels, whose top is a ceiling and not a tail."""
    if any(tally is None for tally in tallies):
        return None
    tally: Counter[float] = sum(tallies, Counter())
    levels, total = sorted(tally), tally.total()
    if not 2 <= len(levels) <= _MOST_LEVELS or total < 3 * len(levels):
        return None
    steps = np.diff(levels)
    # Counts start at zero and thin out, so a scale from zero must show more at its top.
    least_share = 0.25 / len(levels) if levels[0] == 0 and len(levels) > 2 else 0.005
    if np.ptp(steps) > 1e-3 * steps[0] or (tally[levels[-1]] < max(3, least_share * total) and levels != [0, 1]):
        return None
    return levels[0], levels[-1], (levels[-1] - levels[0]) / len(steps)


def shared_scale(cells: Cells) -> Scale | None:
    """The one rating scale that all values lie on, if there is one."""
    return _scale(cells.run(_tally_shard))


def _column_scales(cells: Cells) -> list[tuple[int, Scale]]:
    scales = map(_scale, zip(*cells.run(_tally_columns), strict=True))
    return [(line, scale) for line, scale in enumerate(scales) if scale]


def _count_signs(shard: Shard, negatives: Floats, fractions: Floats) -> None:
    for total, marks in ((negatives, shard.values < 0), (fractions, shard.values != np.floor(shard.values))):
        total += np.bincount(shard.pattern.indices[marks], minlength=len(total))


def find_bounds(cells: Cells, fenced: Bounds, floored: Booleans, indicators: Booleans) -> Bounds:
    """Rating scales, and a floor at zero under each of the `floored` columns that has no negative value.

    Lines past the cells' own columns go by the table as a whole. `indicators` marks the lines of categories.
    """
    width, counts = len(fenced.low), cells.counts[1]
    if not indicators.any() and (scale := shared_scale(cells)):
        low, high, steps = (np.full(width, each) for each in scale)
        if len(counts) <= _MOST_COLUMNS and np.median(counts) >= max(_FEWEST_OF_TWO, cells.shape[0] / 4):
            for line, own in _column_scales(cells):  # a question of yes or no, among ratings
                if counts[line] >= _FEWEST_OF_TWO and own[1] - own[0] == own[2]:
                    low[line], high[line], steps[line] = own
        text = f"the rating scale, {scale[0]:g} to {scale[1]:g}"
        return replace(fenced, low=low, high=high, steps=steps, shared=True, description=text)
    negatives, fractions = np.zeros((2, len(counts)))
    cells.run(_count_signs, Total(negatives), Total(fractions))

    def lacking(found: Floats, fewest: int) -> Booleans:
        marks = np.full(width, not found.any())
        marks[: len(counts)] |= (found == 0) & (counts >= fewest)
        return marks

    low, high = np.where(lacking(negatives, 1) & floored, 0, -np.inf), np.full(width, np.inf)
    steps, scaled = lacking(fractions, _FEWEST_WHOLE).astype(float), 0
    for line, scale in _column_scales(cells) if len(counts) <= _MOST_COLUMNS else ():
        if counts[line] >= _FEWEST_ON_SCALE and not indicators[line]:
            (low[line], high[line], steps[line]), scaled = scale, scaled + 1
    low[indicators], high[indicators], steps[indicators] = 0, 1, 1
    floors = int(np.sum((low == 0)[: len(counts)] & (high == np.inf)[: len(counts)] & (counts > 0)))
    texts = [f"the observed scale of {'each of ' * (scaled > 1)}{_columns(scaled)}"] * bool(scaled)
    texts += [f"no negative value in {_columns(floors)}"] * bool(floors)
    return replace(fenced, low=low, high=high, steps=steps, description="; ".join(texts))


def _columns(count: int) -> str:
    return f"{count:,} column{'s' * (count != 1)}"


def with_given(found: Bounds, given: Any, columns: Axis, cells: Cells, indicators: Booleans) -> Bounds:
    """`given` is None, False for no bounds, a pair, or a mapping from columns to pairs."""
    if given is None:
        return found
    low, high = found.low.copy(), found.high.copy()
    if given is False:
        low[~indicators], high[~indicators] = -np.inf, np.inf
        return replace(found, low=low, high=high, description="")
    if isinstance(given, Mapping):
        for label, position in zip(given, columns.labels.search(list(given)), strict=True):
            if position < 0:
                raise InputError(f"bounds names the column {label!r}, which the data does not have.")
            low[columns.slots[position]], high[columns.slots[position]] = _pair(given[label])
        text = f"the given bounds of {_columns(len(given))}" + f", and otherwise {found.description}" * bool(
            found.description
        )
    else:
        low[~indicators], high[~indicators] = ends = _pair(given)
        text = f"{ends[0]:g} to {ends[1]:g}, as given"
    counts = np.zeros(cells.shape[1])
    cells.run(_count_outside, low, high, Total(counts))
    if counts.any():
        raise InputError(
            f"{counts.sum():,.0f} observed values lie outside the bounds, some in column "
            f"{columns.labels.show(np.argmax(columns.slots == np.argmax(counts)))}. Widen the bounds or, if they are a "
            "code for missing cells, mark them as missing."
        )
    # A step counts from the low end, so it holds only where that end lies on the column's own grid.
    aligned = (
        (low == found.low) | ~np.isfinite(low + high) | (np.nan_to_num(low) % np.maximum(found.steps, 1e-300) == 0)
    )
    return replace(found, low=low, high=high, steps=found.steps * aligned, description=text)


def _pair(given: Any) -> tuple[float, float]:
    try:
        low, high = given
        ends = -np.inf if low is None else float(low), np.inf if high is None else float(high)
    except (TypeError, ValueError):
        raise InputError(
            f"bounds must be (low, high), a mapping from columns to such pairs, or False; got {given!r}."
        ) from None
    if not ends[0] < ends[1]:
        raise InputError(f"The lower bound must be below the upper one; got {given!r}.")
    return ends


def _count_outside(shard: Shard, low: Floats, high: Floats, counts: Floats) -> None:
    columns = shard.pattern.indices
    counts += shard.pattern.column_sums(((shard.values < low[columns]) | (shard.values > high[columns])).astype(float))

"""The range that fills are held to: the user's, or that of a rating scale found in the data."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.common.records import stored
from rankfill.data import Labels
from rankfill.engine.cells import Cells, Total
from rankfill.engine.layout import Layout
from rankfill.engine.shard import Shard
from rankfill.errors import InputError

_MOST_LEVELS = 21
_MOST_COLUMNS = 2000


@stored("bounds")
@dataclass(frozen=True, eq=False)
class Bounds:
    """One pair for the matrix, or one for each column and then for columns never seen."""

    low: Floats
    high: Floats
    description: str = ""

    def at(self, columns: Any) -> tuple[Floats, Floats]:
        places = np.where(columns < len(self.low), columns, -1)
        return self.low[places], self.high[places]

    def clip(self, values: Floats, columns: Any) -> Floats:
        return np.clip(values, *self.at(columns))


def _overall(low: float, high: float, description: str) -> Bounds:
    return Bounds(np.array([low], float), np.array([high], float), description)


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


def _scale(tallies: Any) -> tuple[float, float] | None:
    """The ends of a scale: a few equally spaced, heavily repeated levels, whose top is a ceiling and not a tail."""
    if any(tally is None for tally in tallies):
        return None
    tally: Counter[float] = sum(tallies, Counter())
    levels, total = sorted(tally), tally.total()
    if not 2 <= len(levels) <= _MOST_LEVELS or total < 3 * len(levels):
        return None
    steps = np.diff(levels)
    # Counts start at zero and thin out, so a scale from zero must show more at its top.
    least_share = 0.25 / len(levels) if levels[0] == 0 and len(levels) > 2 else 0.005
    if np.ptp(steps) > 1e-3 * steps[0] or tally[levels[-1]] < max(3, least_share * total):
        return None
    return levels[0], levels[-1]


def shared_scale(cells: Cells) -> tuple[float, float] | None:
    """The ends of the one rating scale that all values lie on, if there is one."""
    return _scale(cells.run(_tally_shard))


def choose_bounds(given: Any, layout: Layout, scale: tuple[float, float] | None) -> Bounds:
    """`given` is None to look for rating scales, False for no bounds, a pair, or a mapping from columns to pairs."""
    if given is None:
        return _found(layout, scale)
    if given is False:
        return _overall(-np.inf, np.inf, "")
    if isinstance(given, Mapping):
        bounds = _overriding(_found(layout, scale), given, layout.columns.labels)
    else:
        ends = _pair(given)
        bounds = _overall(*ends, f"{ends[0]:g} to {ends[1]:g}, as given")
    _check_cover(bounds, layout)
    return bounds


def _found(layout: Layout, scale: tuple[float, float] | None) -> Bounds:
    if scale:
        return _overall(*scale, f"the rating scale, {scale[0]:g} to {scale[1]:g}")
    if layout.cells.shape[1] <= _MOST_COLUMNS:
        scales = [_scale(tallies) for tallies in zip(*layout.cells.run(_tally_columns), strict=True)]
        counts = layout.cells.counts[1]
        ends = np.array(
            [each if each and count >= 20 else (-np.inf, np.inf) for each, count in zip(scales, counts, strict=True)]
        )
        if found := int(np.isfinite(ends[:, 0]).sum()):
            low, high = np.vstack([ends[layout.columns.slots], [-np.inf, np.inf]]).T.copy()
            return Bounds(low, high, f"the rating scales of {found:,} column{'s' * (found > 1)}")
    return _overall(-np.inf, np.inf, "")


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


def _overriding(found: Bounds, given: Mapping[Any, Any], columns: Labels) -> Bounds:
    """Columns that are not named keep their rating scales."""
    low, high = found.at(np.arange(len(columns) + 1))
    for label, position in zip(given, columns.search(list(given)), strict=True):
        if position < 0:
            raise InputError(f"bounds names the column {label!r}, which the data does not have.")
        low[position], high[position] = _pair(given[label])
    named = f"the given bounds of {len(given):,} column{'s' * (len(given) != 1)}"
    return Bounds(low, high, f"{named}, and otherwise {found.description}" if found.description else named)


def _count_outside(shard: Shard, low: Floats, high: Floats, counts: Floats) -> None:
    columns = shard.pattern.indices
    counts += shard.pattern.column_sums(((shard.values < low[columns]) | (shard.values > high[columns])).astype(float))


def _check_cover(bounds: Bounds, layout: Layout) -> None:
    columns = np.unique(layout.columns.slots, return_index=True)[1]
    counts = np.zeros(len(columns))
    layout.cells.run(_count_outside, *bounds.at(columns), Total(counts))
    if counts.any():
        raise InputError(
            f"{counts.sum():,.0f} observed values lie outside the bounds, some in column "
            f"{layout.columns.labels.show(columns[np.argmax(counts)])}. Widen the bounds or, if they are a code for "
            "missing cells, mark them as missing."
        )

"""Which of a table's columns are the keys of its units, and which of those holds stacked variables."""

from collections.abc import Sequence
from dataclasses import replace

import narwhals as nw
import numpy as np
import polars as pl

from rankfill.common.arrays import Floats, Integers
from rankfill.data.units import Units, combined_codes
from rankfill.tables.ids import factorize
from rankfill.tables.roles import ID_NAME, names_time, names_unit, names_variables, plays
from rankfill.tables.table import TEXT_TYPES, Table, column_names
from rankfill.tables.times import looks_like_dates

_MOST_KEYS = 4
_LEAST_FILLED = 0.2  # of a grid of units by periods, or by variables
_LEAST_FILLED_BY_NUMBERS = 0.8  # for whole numbers under any name to be a key
MOST_REPEATED = 0.02  # of the rows, which may repeat the time of another, as a copied record or an autumn hour does
_MOST_PADDING = 10  # the busiest unit's rows, over the mean unit's, where each has times of its own
_MOST_FIXED_LEVELS = 16  # a category with no more is a variable like any other, unless it is named as an id


def units_in(columns: dict[str, pl.Series], axis: str = "rows") -> Units:
    """From the keys' cells, by name."""
    codes, levels = [], []
    for name, cells in columns.items():
        cells = cells.fill_nan(None) if cells.dtype.is_float() else cells
        known, labels = factorize(nw.from_native(cells.drop_nulls().alias(name), series_only=True))
        codes.append(np.full(len(cells), -1, np.int32))
        codes[-1][cells.is_not_null().to_numpy()] = known
        levels.append(replace(labels, ranked=()))
    return Units(tuple(columns), np.column_stack(codes), tuple(levels), axis=axis)


def units_at(table: Table, places: Sequence[int]) -> Units:
    names = column_names(table)
    return units_in({names[place] if table.header else str(place + 1): table.columns[place] for place in places})


def _may_be_key(table: Table, place: int) -> bool:
    """Text can be one, and so can whole numbers in an index or under an id's name."""
    cells, name = table.columns[place], table.header[place] if table.header else ""
    if not table.header or not (cells.dtype.is_numeric() or cells.dtype in TEXT_TYPES):
        return False
    if names_time(name) or looks_like_dates(cells):
        return False
    is_text = not cells.dtype.is_numeric() and cells.head(50).cast(pl.String).str.contains(r"\p{L}").any()
    return bool(is_text or place < table.index or (name and ID_NAME.fullmatch(name)) or plays(name, "row"))


def _ranks(cells: pl.Series) -> Integers:
    """From 1, with equal cells sharing one."""
    cells = cells.hash() if cells.dtype == pl.String else cells  # only their equality matters, and hashes sort faster
    return np.asarray(cells.rank("dense").to_numpy(), np.int64)


def _count(*codes: Integers) -> int:
    return pl.DataFrame({str(number): each for number, each in enumerate(codes)}).n_unique()


def completing_keys(table: Table, candidates: Sequence[int], known: Integers) -> list[int] | None:
    """The fewest of these columns that tell apart the rows which share a `known` code. None if they cannot."""
    usable = [place for place in candidates if not table.columns[place].has_nulls() and _may_be_key(table, place)]
    ranks = {place: _ranks(table.columns[place]) for place in usable}
    ranks = {place: own for place, own in ranks.items() if 1 < own.max(initial=0) <= len(table) / 2}

    def distinct(places: Sequence[int]) -> int:
        return _count(known, *(ranks[place] for place in places))

    keys = [place for place in ranks if table.header and names_variables(table.header[place])][:1]
    keys = keys if distinct(keys) > distinct([]) else []
    named, enough = list(keys), (1 - MOST_REPEATED) * len(table)
    while distinct(keys) < enough:
        rest = [place for place in ranks if place not in keys]
        if not rest or len(keys) == _MOST_KEYS:
            return None
        keys.append(max(rest, key=lambda place: distinct([*keys, place])))
    for place in keys[len(named) : -1]:
        fewer = [other for other in keys if other != place]
        keys = fewer if distinct(fewer) >= enough else keys
    return sorted(keys)


def panel_keys(table: Table, candidates: Sequence[int], times: Floats | Integers) -> list[int] | None:
    """The columns whose units each have several of these times, and none twice.

    The units share their times, unless they are named as people or ids are.
    """
    periods = _ranks(pl.Series(times)) - 1
    if 2 * periods.max(initial=0) > len(periods):  # few times are shared
        return _with_own_times(table, candidates, periods)
    keys = completing_keys(table, candidates, periods)
    if keys and _is_grid(table, keys, periods, _LEAST_FILLED):
        return keys
    return _with_own_times(table, candidates, periods) or (
        _numbered(table, candidates, periods) if keys is None else None
    )


def _with_own_times(table: Table, candidates: Sequence[int], periods: Integers) -> list[int] | None:
    """A key that is named as an id, and any one more that the rows need."""
    person = repeated_id(table, [place for place in candidates if not table.columns[place].has_nulls()])
    if person is None or not table.header or not names_unit(table.header[person]):
        return None
    units = _ranks(table.columns[person])
    further = completing_keys(table, candidates, combined_codes(np.column_stack([units, periods])))
    if further is None or len(further) > 1:
        return None
    counts = np.bincount(units)[1:]
    is_even = len(counts) <= len(table) / 2 and counts.max() <= _MOST_PADDING * counts.mean()
    crosses = not further or _is_grid(table, [person], _ranks(table.columns[further[0]]) - 1, _LEAST_FILLED)
    return sorted([person, *further]) if is_even and crosses else None


def _numbered(table: Table, candidates: Sequence[int], periods: Integers) -> list[int] | None:
    """No measurement would take each of its values once in nearly every period, so a column that does is a key."""
    for place in candidates:
        cells = table.columns[place]
        if cells.has_nulls() or not (cells.dtype.is_numeric() or cells.dtype == pl.String):
            continue
        is_grid = periods.max() >= 2 and _is_grid(table, [place], periods, _LEAST_FILLED_BY_NUMBERS)
        if is_grid and _count(periods, _ranks(cells)) >= (1 - MOST_REPEATED) * len(table):
            return [place]
    return None


def _is_grid(table: Table, keys: list[int], periods: Integers, least_filled: float) -> bool:
    unit_count = _count(*(_ranks(table.columns[place]) for place in keys))
    return bool(2 * unit_count <= len(table) >= least_filled * unit_count * (periods.max() + 1))


def repeated_id(table: Table, candidates: Sequence[int]) -> int | None:
    """The column that groups rows into units: one named as an id that repeats, or else the text of most levels."""
    standing = {}
    for place in candidates:
        if not _may_be_key(table, place):
            continue
        cells = table.columns[place].drop_nulls()
        count, name = cells.n_unique(), table.header[place] if table.header else ""
        is_named = bool(name) and names_unit(name)
        if 1 < count < len(cells) if is_named else _MOST_FIXED_LEVELS < count <= len(cells) / 2:
            standing[place] = 2 * count <= len(cells), is_named, count
    return max(standing, key=standing.__getitem__, default=None)


def aliases(table: Table, candidates: Sequence[int], units: Units) -> list[int]:
    """The columns that only name a key's levels another way, as a country's code does, or describe a variable."""
    found = []
    for place in candidates:
        if table.columns[place].has_nulls() or not _may_be_key(table, place):
            continue
        ranks = _ranks(table.columns[place])
        if any(_count(codes, ranks) == _count(codes) == ranks.max() for codes in units.codes.T):
            found.append(place)
    return found


def with_variable_key(units: Units, values: Floats | None) -> Units:
    """With the key whose levels are variables, if one is. `values` has a row for each of the units' rows.

    A name may say which. Otherwise, among several keys that cross, it is that whose levels differ most in size. That
    guess is not made without `values`.
    """
    named = [key for key in units.keys if names_variables(key)]
    if named or len(units.keys) == 1 or values is None:
        return replace(units, variable_key=named[0] if named else None)

    trajectories = combined_codes(units.codes)
    counts = np.bincount(trajectories, np.sum(~np.isnan(values), axis=1))
    sums = np.bincount(trajectories, np.nansum(np.abs(values), axis=1))
    has_size = sums > 0
    sizes = np.log(sums[has_size] / counts[has_size])
    codes = units.codes[np.unique(trajectories, return_index=True)[1]]
    mean_squares = {}
    for place, key in enumerate(units.keys):
        grid_size = _count(*np.delete(codes, place, axis=1).T) * len(units.levels[place])
        if len(codes) >= _LEAST_FILLED * grid_size and len(sizes) and not names_unit(key):
            levels = codes[has_size, place]
            totals, level_counts = np.bincount(levels, sizes - sizes.mean()), np.bincount(levels)
            mean_squares[key] = np.sum(totals**2 / np.maximum(level_counts, 1)) / max(len(level_counts) - 1, 1)
    return replace(units, variable_key=max(mean_squares, key=mean_squares.__getitem__, default=None))

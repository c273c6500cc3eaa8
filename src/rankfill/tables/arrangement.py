"""Telling a long table from a wide one, and which column plays which part."""

from dataclasses import replace

import polars as pl

from rankfill.errors import InputError
from rankfill.tables.columns import Inference
from rankfill.tables.ordering import panel_keys
from rankfill.tables.relations import relation_columns
from rankfill.tables.roles import ROLES, names_stamps, names_time, plays
from rankfill.tables.spelling import Spelling
from rankfill.tables.table import ColumnKey, Table, find_column, option
from rankfill.tables.times import looks_like_dates

Keys = tuple[ColumnKey | None, ...]
_LAST_RESORT = ("", "index", "unnamed: 0", "__index_level_0__", "timestamp")
_MOST_CLICK_COLUMNS = 12
_SAMPLE_ROWS = 10_000
MOST_LONG_COLUMNS = 200


def assign_roles(header: list[str] | None, width: int, keys: Keys) -> list[int]:
    """The place of each role's column: as given, else by its usual name, else the next in order."""
    roles = ROLES[: len(keys)]
    places = {
        role: find_column(key, header, width, role) for role, key in zip(roles, keys, strict=True) if key is not None
    }
    if len(set(places.values())) < len(places):
        raise InputError("--row, --column and --value (row=, column= and value= in Python) must all differ.")
    if width < len(roles):
        raise InputError(f"Expected a column each for {', '.join(roles)}, but there are only {width}.")
    names = header or ["?"] * width
    for role in roles:
        fitting = [place for place, name in enumerate(names) if plays(name, role) and place not in places.values()]
        if role not in places and fitting:
            places[role] = fitting[0]
    spare = sorted(
        set(range(width)) - set(places.values()),
        key=lambda place: (names[place].lower() in _LAST_RESORT, place),
    )
    return [places[role] if role in places else spare.pop(0) for role in roles]


def long_places(table: Table, keys: Keys, spelling: Spelling, known: bool) -> list[int] | None:
    """The places of the row, column and value of a long table; None for a wide one. `known` says that it is long."""
    width = len(table.columns)
    header = table.header or []
    if not (known or 3 <= width <= MOST_LONG_COLUMNS):
        return None
    relations = relation_columns(table, range(width)) if width > 3 else {}
    if relations:  # they play no part in the layout
        rest = [place for place in range(width) if place not in relations]
        return _long_places_among(rest, table, keys, spelling, known)

    if keys[1] is None and width > 2 and not all(any(plays(name, role) for name in header) for role in ROLES):
        times = [
            place for place, name in enumerate(header) if names_time(name) or looks_like_dates(table.columns[place])
        ]
        table = replace(table)
        table.drop_blank_rows()
        may_be_panel = times and not any(plays(name, "column") for name in header)
        pair = panel_keys(table, [*range(width)]) if may_be_panel else None
        if pair:
            measured = _measurements(table, spelling, pair)
            if not known and len(measured) != 1:  # several indicators by unit and time
                return None
            value = measured[0] + 1 if keys[2] is None and len(measured) == 1 else keys[2]
            if keys[0] is None or find_column(keys[0], header, width, "row") != pair[1]:
                keys = keys[0] or pair[0] + 1, pair[1] + 1, value
        elif not known and ((len(times) > 1 and width > 3) or not _is_long(table, spelling)):
            return None
    return assign_roles(table.header, width, keys)


def _long_places_among(kept: list[int], table: Table, keys: Keys, spelling: Spelling, known: bool) -> list[int] | None:
    """As `long_places`, as if the table had only the columns at `kept`."""
    given = [None if key is None else find_column(key, table.header, len(table.columns), "value") for key in keys]
    header = table.header and [table.header[place] for place in kept]
    narrowed = replace(table, columns=[table.columns[place] for place in kept], header=header, given=None)
    narrowed_keys = tuple(kept.index(place) + 1 if place in kept else None for place in given)
    places = long_places(narrowed, narrowed_keys, spelling, known)
    return places and [kept[place] for place in places]


def click_places(table: Table, keys: Keys, spelling: Spelling, known: bool) -> list[int] | None:
    """The places of the row and column of a table that has only those and perhaps a timestamp; otherwise None."""
    width = len(table.columns)
    header = table.header or [""] * width
    if not 2 <= width <= _MOST_CLICK_COLUMNS or not len(table):
        return None
    named = all(any(plays(name, role) for name in header) for role in ROLES[:2])
    rest = [place for place in range(width) if not _holds_stamps(table.columns[place], header[place], named)]
    if named and 2 < len(rest) < width:
        inference = Inference(table, spelling)
        others = [place for place in rest if not any(plays(header[place], role) for role in ROLES[:2])]
        if len(others) == len(rest) - 2 and all(inference.kind(place) != "number" for place in others):
            if not known:
                raise InputError(
                    f"This looks like a log of clicks, but it also has {table.title(others[0])}. "
                    f"Say {option('layout')} long to count each record as a click, or wide to fill its columns."
                )
            rest = [place for place in rest if place not in others]
    if len(rest) != 2 or (not named and (width > 3 or rest[1] == 2)):  # a leading date labels the rows of a series
        return None

    ids = [table.columns[place].head(_SAMPLE_ROWS) for place in rest]
    kinds = [_id_kind(cells.drop_nulls(), spelling) for cells in ids]
    if None in kinds:
        return None
    if not (known or named):
        are_paired = ids[0].count() == ids[1].count()
        if not (are_paired and all(map(_repeats, ids)) and (width == 3 or kinds == ["text", "text"])):
            return None

    given = [None if key is None else find_column(key, table.header, width, "row") for key in keys[:2]]
    narrowed_keys = tuple(rest.index(place) + 1 if place in rest else None for place in given)
    return [rest[place] for place in assign_roles(table.header and [header[place] for place in rest], 2, narrowed_keys)]


def _holds_stamps(cells: pl.Series, name: str, named: bool) -> bool:
    """A time may also be what was measured, unless it is in dates or in seconds since 1970."""
    if not (names_stamps(name) or not name):
        return False
    seconds = cells.head(_SAMPLE_ROWS).drop_nulls().cast(pl.String).str.contains(r"^[1-9][0-9]{8,12}(\.[0-9]+)?$").all()
    return seconds or (named and name.lower() == "timestamp") or looks_like_dates(cells)


def _measurements(table: Table, spelling: Spelling, keys: tuple[int, int]) -> list[int]:
    """The columns of numbers, but for marks such as who was treated."""
    inference = Inference(table, spelling)
    others = [place for place in range(len(table.columns)) if place not in keys and inference.kind(place) == "number"]
    return [place for place in others if not table.columns[place].cast(pl.String).is_in(["0", "1"]).all()] or others


def _is_long(table: Table, spelling: Spelling) -> bool:
    """Whether two columns hold ids that form a grid."""
    width = len(table.columns)
    header = table.header or []
    named = [any(plays(name, role) for name in header) for role in ROLES]
    row, column, value = assign_roles(table.header, width, (None, None, None))
    step = len(table) // _SAMPLE_ROWS + 1
    sample = Table([series.gather_every(step) for series in table.columns], table.row_numbers.gather_every(step))
    sample.drop_blank_rows()

    kinds = [_id_kind(sample.columns[place], spelling) for place in (row, column)]
    if None in kinds:
        if width == 3:  # the values may come before the ids
            value_kind = _id_kind(sample.columns[value], spelling)
            _refuse_grid(table, sample, {row: kinds[0], column: kinds[1], value: value_kind})
        return False

    marks = [spelling.classify(series) for series in sample.columns]
    numeric = [
        place for place, (number, word) in enumerate(marks) if number.sum() > word.sum() and place not in (row, column)
    ]
    if kinds == ["text", "text"] and numeric == [value] and (width == 3 or _repeats(table.columns[row])):
        return True
    if value not in numeric or not _repeats(table.columns[row]):
        return False

    pairs = pl.DataFrame({"row": sample.columns[row], "column": sample.columns[column]})
    distinct = pairs.n_unique() / len(pairs)
    evident = "text" in kinds or (named[0] and named[1])
    gaps = [place for place in numeric if not marks[place][0].all()]
    if width > 4 and not (evident and distinct == 1 and _repeats(table.columns[column])):
        return False
    if distinct <= 0.5 and not (evident and width == 3):
        return False

    grid = _repeats(table.columns[column]) or not header or (named[0] and named[1])
    sole_value = width <= 4 or named[2]
    if grid and sole_value and (set(gaps) <= {value} if evident else not gaps and not spelling.missing):
        return True
    raise _ambiguous(table, row, column)


def _refuse_grid(table: Table, sample: Table, kinds: dict[int, str | None]) -> None:
    """Two columns of ids, one of them text, that repeat while their pairs do not."""
    ids = [place for place, kind in kinds.items() if kind]
    if len(ids) == 2 and "text" in kinds.values() and all(_repeats(table.columns[place]) for place in ids):
        pairs = pl.DataFrame({str(place): sample.columns[place] for place in ids})
        if pairs.n_unique() == len(pairs):
            raise _ambiguous(table, *ids)


def _ambiguous(table: Table, row: int, column: int) -> InputError:
    return InputError(
        f"This table may be long (a record for each cell, with ids in columns {table.title(row)} and "
        f"{table.title(column)}) or wide (a matrix as it stands). Say which with --layout long or --layout wide "
        f"(layout= in Python); if it is long, {option('value')} picks the column of values."
    )


def _id_kind(cells: pl.Series, spelling: Spelling) -> str | None:
    """For a column that could hold ids, "text" or "integer"; otherwise None."""
    if cells.dtype.is_nested() or cells.dtype == pl.Binary or not len(cells):
        return None
    number, word = spelling.classify(cells)
    if word.sum() > number.sum():
        return "text" if 10 * cells.null_count() < len(cells) else None
    whole = cells.cast(pl.String).str.contains(r"^-?[0-9]+(\.0)?$").fill_null(False)
    return "integer" if whole.all() else None


def _repeats(cells: pl.Series) -> bool:
    for part in (cells.head(_SAMPLE_ROWS), cells):  # the start usually settles it
        ids = part.drop_nulls()
        if ids.n_unique() < len(ids):
            return True
    return False

"""Telling a long table from a wide one, and which of its columns plays which part.

Nobody is asked. A table with blank cells keeps its rows and columns either way, unless it is a log of users and items.
"""

from dataclasses import dataclass, replace

import polars as pl

from rankfill.data.schema import MOST_ABSENT
from rankfill.errors import InputError
from rankfill.tables.columns import Inference
from rankfill.tables.declared import Declared
from rankfill.tables.gaps import Codes, find_gaps
from rankfill.tables.keys import panel_keys
from rankfill.tables.marks import SUPPORTED, long_marks
from rankfill.tables.relations import relation_columns
from rankfill.tables.roles import DATE_NAME, INDEX_NAME, ROLES, names_all, names_rows, names_stamps, names_time, plays
from rankfill.tables.spelling import classify
from rankfill.tables.table import ColumnKey, Table, column_names, find_column
from rankfill.tables.times import looks_like_dates

Keys = tuple[ColumnKey | None, ...]
MOST_LONG_COLUMNS = 200
_SAMPLE_ROWS = 10_000


@dataclass(frozen=True)
class Arrangement:
    """The places of a long table's row ids, column ids and values. Clicks have no values.

    `keep_rows` says that it comes back with its own records, in place of one for every cell.
    """

    row: int
    column: int
    value: int | None
    keep_rows: bool = False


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
        key=lambda place: (_is_last_resort(names[place], place), place),
    )
    return [places[role] if role in places else spare.pop(0) for role in roles]


def _is_last_resort(name: str, place: int) -> bool:
    return bool(INDEX_NAME.fullmatch(name)) or (names_stamps(name) and place > 1)


def is_log(names: list[str] | None) -> bool:
    """Whether a header names users and items."""
    return names_all(names, "user", "item")


def choose_layout(
    table: Table, declared: Declared, layout: str | None, keys: Keys, duplicates: str | None
) -> Arrangement | None:
    """By the options, or else by a schema file, a fitted table, or the table itself. None is wide."""
    schema, like, header = declared.schema, declared.like, table.header or []
    if layout == "long" or (layout is None and keys[1:] != (None, None)):
        return arrangement_of(table, keys, declared, is_long=True)
    if layout is None and schema is not None and schema.layout == "long":
        return _as_described(table, declared, keys)
    if layout == "wide" or (schema is not None and schema.layout == "wide"):
        return None

    # Only a wide table has columns to choose among, categories, or a column of units beside its values.
    if declared.only or declared.fill or declared.group or declared.names_levels:
        return None
    if like is not None and like.layout == "wide" and set(like.named("value")) <= set(header):
        return None
    if like is not None and like.layout == "long" and like.columns and set(like.columns) <= set(header):
        keys = tuple(like.columns)
        found = arrangement_of(table, keys, declared, is_long=False) or arrangement_of(
            table, keys, declared, is_long=True
        )
        return found and replace(found, keep_rows=found.keep_rows or like.dialect.keep_rows)
    return arrangement_of(table, keys, declared, is_long=duplicates is not None)


def _as_described(table: Table, declared: Declared, keys: Keys) -> Arrangement | None:
    schema = declared.schema
    assert schema is not None
    named: Keys = (*schema.dialect.positions, None, None, None)[:3]
    if table.header:
        # The schema of clicks names a column of values that the table lacks.
        entries = {name: entry for name, entry in schema.columns.items() if name != "value" or name in table.header}
        schema = replace(schema, columns=entries)
        replace(declared, schema=schema).entries_at(table.header)  # names any column that is not there
        named = tuple(next(iter(schema.named(role)), None) for role in ROLES)
    found = arrangement_of(table, (keys[0] or named[0], *named[1:]), declared, is_long=True)
    return found and replace(found, keep_rows=schema.dialect.keep_rows)


@dataclass(frozen=True, eq=False)
class _Candidate:
    """A table taken as long. `others` are its columns beside the ids and the `stamps`; `measured` ones hold numbers."""

    table: Table
    found: Arrangement
    stamps: list[int]
    others: list[int]
    measured: list[int]

    @property
    def ids(self) -> tuple[pl.Series, pl.Series]:
        return self.table.columns[self.found.row], self.table.columns[self.found.column]

    def name(self, place: int | None) -> str:
        return self.table.header[place] if self.table.header and place is not None else "?"


def arrangement_of(table: Table, keys: Keys, declared: Declared, is_long: bool) -> Arrangement | None:
    """None for a wide table. `keys` are the row, column and value that the user gave, and `is_long` their layout."""
    table = replace(table)
    table.drop_blank_rows()
    if not is_long and len(table.columns) > MOST_LONG_COLUMNS:
        return None
    given = [
        None if key is None else find_column(key, table.header, len(table.columns), role)
        for key, role in zip(keys, ROLES, strict=True)
    ]
    usable = _usable(table, given)
    if not is_long and _is_plainly_wide(table, usable):
        return None
    codes = Codes()
    if declared.missing or declared.like:
        codes = replace(declared, schema=None).codes_at(column_names(table))
    sample = find_gaps(table.part(slice(None, None, len(table) // _SAMPLE_ROWS + 1)), codes).table
    candidate = _candidate(table, sample, given, usable, is_long)
    if is_long:
        return candidate.found
    if any(map(_has_fractions, candidate.ids)) and not names_time(candidate.name(candidate.found.column)):
        return None  # measurements, whatever they are called
    if _is_log_of_values(candidate):
        return candidate.found

    blank = _blank_columns(candidate, sample, codes)
    if blank:
        is_matrix = _loses_nothing(candidate, blank) and not _has_own_times(candidate)
        return replace(candidate.found, keep_rows=True) if is_matrix else None
    if candidate.found.value is None:
        return candidate.found if _are_clicks(candidate) else None
    is_matrix = _is_grid(candidate) and len(_keys_and_time(table, usable)) < 3
    return candidate.found if is_matrix else None


def _is_plainly_wide(table: Table, usable: list[int]) -> bool:
    if len(usable) < 2 or not len(table):
        return True
    blank_count = sum(0 < cells.null_count() < len(table) for cells in table.columns)
    return blank_count > 1 and not names_all(table.header, "row", "column")


def _candidate(table: Table, sample: Table, given: list[int | None], usable: list[int], is_long: bool) -> _Candidate:
    header = table.header or [""] * len(table.columns)
    is_named = names_all(table.header, "row", "column")
    if is_long:  # the values may come before the ids
        usable = sorted(usable, key=lambda place: _has_fractions(table.columns[place]))
    row, column, value = _key_places(table, given, usable)
    rest = [place for place in usable if place not in (row, column)]
    stamps = [
        place for place in rest if place != value and _holds_stamps(sample.columns[place], header[place], is_named)
    ]
    others = [place for place in rest if place not in stamps]
    measured = _measurements(sample, others)
    if value is None:
        # Only under the names of ids is a further column of text likelier a remark on a click than mistyped values.
        value = next(iter(measured or ([] if is_named else others)), None)
    return _Candidate(table, Arrangement(row, column, value), stamps, others, measured)


def _is_log_of_values(candidate: _Candidate) -> bool:
    """Users' ratings of items, or a long table that rankfill completed."""
    table, value = candidate.table, candidate.found.value
    if long_marks(table, value) is not None:
        is_named = names_all(table.header, "row", "column")
        if SUPPORTED in (table.header or ()) or (is_named and len(candidate.others) == 2):
            return True
    if value is None or not is_log(table.header):
        return False
    # Any two of these make it a log, and not a table of people that has a column for a product.
    signs = plays(candidate.name(value), "value"), candidate.others == [value], _repeats(candidate.ids[0])
    return sum(signs) >= 2


def _loses_nothing(candidate: _Candidate, blank: list[int]) -> bool:
    """Whether a table with blanks has at most one value for each pair of ids, and nothing that no id settles."""
    found = candidate.found
    if found.value is None or blank != [found.value] or set(candidate.measured) - {found.value}:
        return False
    further = (candidate.table.columns[place] for place in candidate.others if place != found.value)
    if not all(any(_settles(ids, cells) for ids in candidate.ids) for cells in further):
        return False
    for cells, place in zip(candidate.ids, (found.row, found.column), strict=True):
        # Whole numbers under any other name may be a measurement, whose trend a matrix by ids would lose.
        is_named = names_rows(candidate.name(place)) or names_time(candidate.name(place))
        if not _repeats(cells) or _id_kind(cells) not in (("text", "integer") if is_named else ("text",)):
            return False
    records = pl.DataFrame(
        dict(zip(ROLES, (*candidate.ids, candidate.table.columns[found.value]), strict=True))
    ).unique()
    return records.n_unique(ROLES[:2]) == len(records)


def _settles(ids: pl.Series, cells: pl.Series) -> bool:
    return not cells.dtype.is_nested() and pl.DataFrame({"id": ids, "cell": cells}).n_unique() == ids.n_unique()


def _are_clicks(candidate: _Candidate) -> bool:
    """Two columns of ids that both repeat. Unless they are named so or are text, only a timestamp shows that."""
    if names_all(candidate.table.header, "row", "column"):
        return True
    kinds = set(map(_id_kind, candidate.ids))
    if None in kinds or any(map(looks_like_dates, candidate.ids)):
        return False
    return all(map(_repeats, candidate.ids)) and (bool(candidate.stamps) or kinds == {"text"})


def _is_grid(candidate: _Candidate) -> bool:
    """Whether a table with no blank has one value under two ids that repeat, while most of their pairs do not."""
    header, found, (rows, columns) = candidate.table.header, candidate.found, candidate.ids
    if names_all(header, *ROLES):
        return True
    is_panel = names_time(candidate.name(found.row)) or names_time(candidate.name(found.column))
    is_panel = is_panel or looks_like_dates(rows) or looks_like_dates(columns)
    has_one_value = len(candidate.measured) == 1 if is_panel else len(candidate.others) <= 2
    kinds = {_id_kind(rows), _id_kind(columns)}
    if not has_one_value or found.value not in candidate.measured or None in kinds:
        return False

    # A short list of cells may repeat few ids. Two of these three signs then suffice.
    signs = _repeats(rows), kinds == {"text"}, not header
    pairs = pl.DataFrame({"row": rows, "column": columns}).head(_SAMPLE_ROWS)
    return (sum(signs) >= 2 or (signs[0] and _repeats(columns))) and 2 * pairs.n_unique() > len(pairs)


def _usable(table: Table, given: list[int | None]) -> list[int]:
    """All but a saved frame's unnamed index, columns of relations, and empty columns that no name or option claims."""
    width, header = len(table.columns), table.header
    idle = set(relation_columns(table, range(width)))
    for place, name in enumerate(header or ()):
        if INDEX_NAME.fullmatch(name) or not (table.columns[place].count() or plays(name, "value")):
            idle.add(place)
    return [place for place in range(width) if place in given or place not in idle]


def _key_places(table: Table, given: list[int | None], usable: list[int]) -> tuple[int, int, int | None]:
    """The row and the column; and the value, if it is given or named as one."""
    header = table.header
    if header and given[1] is None and not names_all(header, "column"):
        panel = _keys_and_time(table, usable)
        if len(panel) == 2 and panel[1] != given[0]:
            given = [panel[0] if given[0] is None else given[0], panel[1], given[2]]

    names = header and [header[place] for place in usable]
    has_value = given[2] is not None or (len(usable) > 2 and names_all(names, "value"))
    among_usable = tuple(None if place is None else usable.index(place) + 1 for place in given[: 2 + has_value])
    places = [usable[at] for at in assign_roles(names, len(usable), among_usable)]
    return places[0], places[1], places[2] if has_value else None


def _keys_and_time(table: Table, usable: list[int]) -> list[int]:
    """The places of a panel's keys and then of its time; or none, for any other table."""
    for time in usable:
        cells = table.columns[time]
        if table.header and (names_time(table.header[time]) or looks_like_dates(cells)) and not cells.has_nulls():
            keys = panel_keys(table, usable, cells.rank("dense").to_numpy())
            if keys:
                return [*keys, time]
    return []


def _has_own_times(candidate: _Candidate) -> bool:
    """Whether its units share so few of their times that a matrix of units by times would be nearly empty."""
    found, (rows, columns) = candidate.found, candidate.ids
    is_timed = any(names_time(candidate.name(place)) for place in (found.row, found.column))
    is_timed = is_timed or looks_like_dates(rows) or looks_like_dates(columns)
    return is_timed and rows.n_unique() * columns.n_unique() > MOST_ABSENT * len(rows)


def _has_fractions(cells: pl.Series) -> bool:
    numbers = cells.head(_SAMPLE_ROWS)
    if not (numbers.dtype.is_numeric() or numbers.dtype == pl.String):
        return False
    return 2 * (numbers.cast(pl.Float64, strict=False).fill_nan(None) % 1 != 0).sum() > numbers.count()


def _holds_stamps(cells: pl.Series, name: str, is_named: bool) -> bool:
    """A time may also be what was measured, unless it is in dates or in seconds since 1970."""
    if not (names_stamps(name) or not name):
        return False
    seconds = cells.drop_nulls().cast(pl.String).str.contains(r"^[1-9][0-9]{8,12}(\.[0-9]+)?$").all()
    return seconds or bool(is_named and DATE_NAME.fullmatch(name)) or looks_like_dates(cells)


def _measurements(sample: Table, places: list[int]) -> list[int]:
    """The columns of numbers, but for marks such as who was treated."""
    if not places:
        return []
    inference = Inference(sample)
    numeric = [place for place in places if place in sample.codes or inference.kind(place)[0] == "number"]
    is_mark = {
        place: sample.columns[place].cast(pl.Float64, strict=False).is_in([0.0, 1.0]).all(ignore_nulls=False)
        for place in numeric
    }
    return [place for place in numeric if not is_mark[place]] or numeric


def _blank_columns(candidate: _Candidate, sample: Table, codes: Codes) -> list[int]:
    """Those that have a gap. Among the ids, only an empty cell is one, since NA and 0 can be ids."""
    table, found = candidate.table, candidate.found
    rest = sorted(candidate.others + candidate.stamps)
    blank = [place for place in rest if sample.has_gaps(place)]
    if len(blank) < 2 and len(sample) < len(table):  # two settle that the table is wide
        whole = find_gaps(table, codes, rest).table
        blank = [place for place in rest if whole.has_gaps(place)]
    # A log of clicks must have all its ids.
    has_blank_ids = table.has_gaps(found.row) or table.has_gaps(found.column)
    return [found.row, *blank] if has_blank_ids and not (found.value is None and is_log(table.header)) else blank


def _id_kind(cells: pl.Series) -> str | None:
    """For a column that could hold ids, "text" or "integer"; otherwise None."""
    cells = cells.gather_every(len(cells) // _SAMPLE_ROWS + 1)
    if cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object, pl.Duration):
        return None
    if classify(cells)[1].any():
        return "text"
    return "integer" if cells.cast(pl.String).str.contains(r"^-?[0-9]+(\.0)?$").fill_null(False).all() else None


def _repeats(cells: pl.Series) -> bool:
    for part in (cells.head(_SAMPLE_ROWS), cells):  # the start usually settles it
        ids = part.drop_nulls()
        if ids.n_unique() < len(ids):
            return True
    return False

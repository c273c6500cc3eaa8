"""Telling a long table from a wide one, and which of its columns plays which part.

Nobody is asked. A table with blank cells keeps its rows and columns either way, unless it is a log of users and items.
"""

from dataclasses import dataclass, replace

import polars as pl

from rankfill.errors import InputError
from rankfill.tables.columns import Inference
from rankfill.tables.declared import Declared
from rankfill.tables.gaps import Codes, find_gaps
from rankfill.tables.marks import mark_place
from rankfill.tables.ordering import panel_keys
from rankfill.tables.relations import relation_columns
from rankfill.tables.roles import ROLES, UNNAMED_INDEX, names_all, names_rows, names_stamps, names_time, plays
from rankfill.tables.spelling import classify
from rankfill.tables.table import ColumnKey, Table, column_names, find_column
from rankfill.tables.times import looks_like_dates

Keys = tuple[ColumnKey | None, ...]
MOST_LONG_COLUMNS = 200
_LAST_RESORT = ("", "index", "unnamed: 0", "timestamp")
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
        key=lambda place: (names[place].lower() in _LAST_RESORT, place),
    )
    return [places[role] if role in places else spare.pop(0) for role in roles]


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
    if declared.only or declared.fill or declared.group is not None or declared.names_levels:
        return None
    if (
        like is not None
        and like.columns
        and set(like.value_kinds if like.layout == "wide" else like.columns) <= set(header)
    ):
        if like.layout == "wide":
            return None
        found = arrangement_of(table, tuple(like.columns), declared, is_long=True)
        assert found is not None
        return replace(found, keep_rows=like.dialect.keep_rows)
    return arrangement_of(table, keys, declared, is_long=duplicates is not None)


def _as_described(table: Table, declared: Declared, keys: Keys) -> Arrangement | None:
    """The schema of clicks names a column of values that its table lacks, as that of a file with no header does all."""
    schema = declared.schema
    assert schema is not None
    named = [next(iter(schema.named(role)), None) for role in ROLES]
    if not table.header:
        named = [None if name in ROLES else name for name in named]
    elif named[2] == "value" and "value" not in table.header:
        named[2] = None
    stated = {name: entry for name, entry in schema.columns.items() if name in named or entry.role not in ROLES}
    declared = replace(declared, schema=replace(schema, columns=stated))
    declared.entries_at(table.header or [str(place + 1) for place in range(len(table.columns))])  # names a mistake
    found = arrangement_of(table, (keys[0] or named[0], *named[1:]), declared, is_long=True)
    return found and replace(found, keep_rows=schema.dialect.keep_rows)


def arrangement_of(table: Table, keys: Keys, declared: Declared, is_long: bool) -> Arrangement | None:
    """None for a wide table. `keys` are the row, column and value that the user gave, and `is_long` their layout."""
    width = len(table.columns)
    if not (is_long or (2 <= width <= MOST_LONG_COLUMNS and len(table))):
        return None
    table = table.part(~table.blank_rows()) if table.blank_rows().any() else table
    header = table.header or [""] * width
    codes = replace(declared, schema=None).codes_at(column_names(table)) if declared.missing else Codes()
    sample = find_gaps(table.part(slice(None, None, len(table) // _SAMPLE_ROWS + 1)), codes).table
    usable = _usable(table, keys)
    if len(usable) < 2 and not is_long:
        return None

    is_named = names_all(table.header, "row", "column")
    stamps = [place for place in usable if _holds_stamps(sample.columns[place], header[place], is_named)]
    row, column, value = _key_places(table, keys, usable)
    others = [place for place in usable if place not in (row, column) and place not in stamps]
    measured = _measurements(sample, others)
    if value is None:
        # Only the names of users and items make it likely that a further column of text is no mistyped value.
        value = next(iter(measured or ([] if is_named else others)), None)
    found = Arrangement(row, column, value)

    has_one_value = len(measured) <= 1 or (value is not None and plays(header[value], "value"))
    if is_long or (has_one_value and (is_log(table.header) or (is_named and mark_place(table, value) is not None))):
        return found
    blank = _blank_columns(table, codes, usable, (row, column), sample)
    if blank:
        is_bare = blank == others == [value] and all(_is_surely_key(table, place) for place in (row, column))
        return replace(found, keep_rows=True) if is_bare and _distinct_share(table, row, column) == 1 else None
    if is_named and (value is None or plays(header[value], "value")):
        return found
    if value is None:
        return found if _are_clicks(table, found, stamps) else None
    is_panel = any(names_time(header[place]) or looks_like_dates(table.columns[place]) for place in (row, column))
    fits = len(measured) == 1 if is_panel else len(others) <= 2
    return found if fits and value in measured and _form_grid(table, row, column) else None


def _usable(table: Table, keys: Keys) -> list[int]:
    """All but a saved frame's unnamed index, columns of relations, and empty columns that no name or option claims."""
    width, header = len(table.columns), table.header
    given = {find_column(key, header, width, role) for key, role in zip(keys, ROLES, strict=True) if key is not None}
    idle = set(relation_columns(table, range(width))) if width > 3 else set()
    for place, name in enumerate(header or ()):
        is_index = place < table.index and name.startswith(UNNAMED_INDEX)
        if is_index or (not name and width > 3) or not (table.columns[place].count() or plays(name, "value")):
            idle.add(place)
    return [place for place in range(width) if place in given or place not in idle]


def _key_places(table: Table, keys: Keys, usable: list[int]) -> tuple[int, int, int | None]:
    """The row and the column; and the value, if it is given or named as one."""
    header, width = table.header, len(table.columns)
    given = [
        None if key is None else find_column(key, header, width, role) for key, role in zip(keys, ROLES, strict=True)
    ]
    has_times = header and any(names_time(header[at]) or looks_like_dates(table.columns[at]) for at in usable)
    if has_times and given[1] is None and not names_all(header, "column"):
        unit, time = panel_keys(table, usable) or (None, None)
        if time is not None and time != given[0]:
            given[:2] = unit if given[0] is None else given[0], time

    if len(usable) == 3:  # the values may come first
        usable = sorted(usable, key=lambda place: _has_fractions(table.columns[place]))
    names = header and [header[place] for place in usable]
    has_value = given[2] is not None or (len(usable) > 2 and names_all(names, "value"))
    among_usable = tuple(None if place is None else usable.index(place) + 1 for place in given[: 2 + has_value])
    places = [usable[at] for at in assign_roles(names, len(usable), among_usable)]
    return places[0], places[1], places[2] if has_value else None


def _has_fractions(cells: pl.Series) -> bool:
    numbers = cells.head(_SAMPLE_ROWS)
    if not (numbers.dtype.is_numeric() or numbers.dtype == pl.String):
        return False
    return bool((numbers.cast(pl.Float64, strict=False).fill_nan(None) % 1 != 0).any())


def _holds_stamps(cells: pl.Series, name: str, is_named: bool) -> bool:
    """A time may also be what was measured, unless it is in dates or in seconds since 1970."""
    if not (names_stamps(name) or not name):
        return False
    seconds = cells.drop_nulls().cast(pl.String).str.contains(r"^[1-9][0-9]{8,12}(\.[0-9]+)?$").all()
    return seconds or (is_named and name.lower() == "timestamp") or looks_like_dates(cells)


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


def _blank_columns(table: Table, codes: Codes, usable: list[int], keys: tuple[int, int], sample: Table) -> list[int]:
    """Those that have a gap. Among the `keys`, only an empty cell is one, since NA and 0 can be ids."""

    def blank_in(marked: Table) -> list[int]:
        return [place for place in usable if (table if place in keys else marked).has_gaps(place)]

    blank = blank_in(sample)
    # Two settle that the table is wide.
    return blank if len(blank) > 1 or len(sample) == len(table) else blank_in(find_gaps(table, codes).table)


def _is_surely_key(table: Table, place: int) -> bool:
    """Whole numbers under any other name may be a measurement, whose trend a matrix by ids would lose."""
    cells, name = table.columns[place], table.header[place] if table.header else "?"
    kind = _id_kind(cells)
    return _repeats(cells) and (kind == "text" or (kind is not None and (names_rows(name) or names_time(name))))


def _are_clicks(table: Table, found: Arrangement, stamps: list[int]) -> bool:
    """Two columns of ids that both repeat. Unless both are text, only a timestamp tells them from measurements."""
    ids = table.columns[found.row], table.columns[found.column]
    kinds = set(map(_id_kind, ids))
    if None in kinds or found.row in stamps or found.column in stamps:
        return False
    return all(map(_repeats, ids)) and (bool(stamps) or kinds == {"text"})


def _form_grid(table: Table, row: int, column: int) -> bool:
    """Whether two columns hold ids that repeat, while most of their pairs do not."""
    kinds = {_id_kind(table.columns[place]) for place in (row, column)}
    if None in kinds:
        return False
    # A short list of cells may repeat few ids. Two of these three signs then suffice.
    signs = _repeats(table.columns[row]), kinds == {"text"}, not table.header
    is_grid = sum(signs) >= 2 or (signs[0] and _repeats(table.columns[column]))
    return is_grid and _distinct_share(table.part(slice(_SAMPLE_ROWS)), row, column) > 0.5


def _distinct_share(table: Table, row: int, column: int) -> float:
    return pl.DataFrame({"row": table.columns[row], "column": table.columns[column]}).n_unique() / len(table)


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

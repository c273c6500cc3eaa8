"""What a column's name says of its part in a table. The patterns serve Python's `re` and polars alike."""

import re
from typing import Any

ROLES = ("row", "column", "value")
# What pandas, Dask and R call an index that has no name.
INDEX_NAME = re.compile(r"(?i:|unnamed: 0|rownames?|__index_level_\d+__|__null_dask_index__)")
ID_NAME = re.compile(
    rf"(?i:(.*[\W_])?(id|ids|key)|id[\W_].*|index|(first|last|full|sur)?[\W_]?name|e-?mail)|.*[a-z](Id|ID)|{INDEX_NAME.pattern}"
)
# Whole numbers under such a name are no measurement.
CODE_NAME = re.compile(r"(?i:(.*[\W_])?(code|zip|zipcode|postcode|barcode|phone|telephone|isbn|fips|ssn))|.*[a-z]Code")
DATE_NAME = re.compile(r"(?i:(.*[\W_])?(date|datetime|timestamp)|date[\W_].*)|.*[a-z]Date")
# These may also be measurements: a survival time, or the year in which a car was built.
PERIOD_NAME = re.compile(r"(?i:year|yr|time|time[\W_]?period|period|quarter|month|week|day|wave)")
# The levels under such a name are measured in units of their own.
_VARIABLE_NAME = re.compile(
    r"(?i:(variable|indicator|series|measure(ment)?|metric|parameter|analyte|sensor|channel)s?[\W_]?(id|name|code)?)"
)
_PEOPLE = "user|customer|person|respondent|participant|subject|student|patient|employee|client"
_ITEMS = "item|movie|film|product|song|book|isbn"
_NAMES = {
    "user": _PEOPLE,
    "item": _ITEMS,
    "row": f"{_PEOPLE}|row|unit|state|country|protein|gene",
    "column": f"{_ITEMS}|col|column|variable|feature|question",
    "value": r"value|(\w+[\W_])?rating|score",
}


def plays(name: str, role: str) -> bool:
    return bool(re.fullmatch(rf"({_NAMES[role]})s?[\W_]?(id|name)?", name, re.IGNORECASE))


def names_all(names: Any, *roles: str) -> bool:
    return all(any(plays(str(name), role) for name in names or ()) for role in roles)


def names_time(name: str | None) -> bool:
    return bool(name and (DATE_NAME.fullmatch(name) or PERIOD_NAME.fullmatch(name)))


def names_stamps(name: str) -> bool:
    """Whether a long table's column of this name says when each record was made."""
    return bool(DATE_NAME.fullmatch(name)) or name.lower() in ("time", "ts", "created_at")


def names_rows(name: str) -> bool:
    """Whether a column of this name may label the rows."""
    usual = name.lower() in ("label", "sample", "year") or DATE_NAME.fullmatch(name)
    return bool(usual or ID_NAME.fullmatch(name)) or plays(name, "row") or plays(name, "column")


def names_key(name: str, place: int) -> bool:
    """Whether whole numbers under this name, at this place, are ids, codes or dates."""
    named = any(pattern.fullmatch(name) for pattern in (ID_NAME, CODE_NAME, DATE_NAME))
    return named or (place == 0 and plays(name, "row"))


def names_unit(name: str) -> bool:
    """Whether the levels under this name are people, or ids of any kind."""
    return bool(ID_NAME.fullmatch(name)) or plays(name, "user")


def names_variables(name: str | None) -> bool:
    return bool(name and _VARIABLE_NAME.fullmatch(name))


def unused_name(name: str, taken: Any) -> str:
    while name in taken:
        name += "_"
    return name

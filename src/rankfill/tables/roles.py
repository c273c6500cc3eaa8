"""What a column's name says of its part in a table. The patterns serve Python's `re` and polars alike."""

import re
from typing import Any

ROLES = ("row", "column", "value")
ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|ids|key)|id[\W_].*|index|unnamed: 0|rownames?|)|.*[a-z](Id|ID)")
# Whole numbers under such a name are no measurement.
CODE_NAME = re.compile(r"(?i:(.*[\W_])?(code|zip|zipcode|postcode|barcode|phone|telephone|isbn|fips|ssn))|.*[a-z]Code")
DATE_NAME = re.compile(r"(?i:(.*[\W_])?(date|datetime|timestamp)|date[\W_].*)|.*[a-z]Date")
# These may also be measurements: a survival time, or the year in which a car was built.
PERIOD_NAME = re.compile(r"(?i:year|yr|time|time[\W_]?period|period|quarter|month|week|day|wave)")
_NAMES = {
    "row": "row|user|customer|person|respondent|participant|subject|student|patient|unit|state|country|protein|gene",
    "column": "col|column|item|movie|film|product|song|book|isbn|variable|feature|question",
    "value": r"value|(\w+[\W_])?rating|score",
}


def plays(name: str, role: str) -> bool:
    return bool(re.fullmatch(rf"({_NAMES[role]})s?[\W_]?(id|name)?", name, re.IGNORECASE))


def names_time(name: str | None) -> bool:
    return bool(name and (DATE_NAME.fullmatch(name) or PERIOD_NAME.fullmatch(name)))


def names_stamps(name: str) -> bool:
    """Whether a long table's column of this name says when each record was made."""
    return bool(DATE_NAME.fullmatch(name)) or name.lower() in ("time", "ts", "created_at")


def names_rows(name: str) -> bool:
    """Whether a column of this name holds ids rather than measurements."""
    usual = name.lower() in ("name", "label", "sample", "year") or DATE_NAME.fullmatch(name)
    return bool(usual or ID_NAME.fullmatch(name)) or plays(name, "row") or plays(name, "column")


def unused_name(name: str, taken: Any) -> str:
    while name in taken:
        name += "_"
    return name

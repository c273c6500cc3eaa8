"""What a column's name says of its part in a table."""

import re

ID_NAME = re.compile(r"(?i:(.*[\W_])?(id|ids|key)|id[\W_].*|index|unnamed: 0|rownames?|)|.*[a-z](Id|ID)")
ROLES = ("row", "column", "value")
_NAMES = {
    "row": "row|user|customer|person|respondent|participant|subject|student|patient|unit|state|country|protein|gene",
    "column": "col|column|item|movie|film|product|song|book|variable|feature|question",
    "value": "value|rating|score",
}


def plays(name: str, role: str) -> bool:
    return bool(re.fullmatch(rf"({_NAMES[role]})s?[\W_]?(id|name)?", name, re.IGNORECASE))

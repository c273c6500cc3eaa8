"""The kinds of variable. Each owns its support, its encoding as numbers, and its fills, quantiles and draws."""

from rankfill.kinds.angle import Angle
from rankfill.kinds.category import Category
from rankfill.kinds.count import Count
from rankfill.kinds.key import Key
from rankfill.kinds.kind import Kind, Summary
from rankfill.kinds.number import Number
from rankfill.kinds.ordinal import Ordinal
from rankfill.kinds.positive import Positive
from rankfill.kinds.rating import Rating

# From the most particular to the most general: a column of numbers gets the first kind that recognises it.
KINDS: dict[str, type[Kind]] = {
    kind.name: kind for kind in (Key, Category, Ordinal, Angle, Rating, Count, Positive, Number)
}


def infer_kind(summary: Summary) -> Kind:
    """The most particular kind that recognises a variable's values."""
    return next(filter(None, (kind.recognise(summary) for kind in KINDS.values())))

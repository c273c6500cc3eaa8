"""Codes for a gap that were not declared, such as −200 or 9999, and declared ones that were surely values."""

from collections.abc import Sequence
from shlex import quote
from typing import Any

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.data.schema import Schema
from rankfill.errors import InputError
from rankfill.tables.table import Table, column_names

_NINES = [99, 999, 9999, 99999, 999999, 9999999, 99.9, 99.99, 999.9, 9999.9]
_NEAREST_SHARE, _MOST_CODES = 0.75, 4
_MOST_NAMED = 6


def refuse_codes(table: Table, places: Sequence[int], dense: Floats) -> None:
    """Refuse a repeated whole number that lies apart from all the others, as −200 or 9999 does: it may mark a gap."""
    if not dense.size:
        return
    for sign in (-1, 1):
        ends = (np.fmin if sign < 0 else np.fmax).reduce(dense, axis=0)
        nines = np.isin(np.abs(ends), _NINES)
        candidates = np.flatnonzero((sign * ends > 0) & (nines | ((ends <= -9) & (ends == np.floor(ends)))))
        ends, nines = ends[candidates], nines[candidates]

        # "Refused" and "don't know" have codes of their own, just inside the last: 998 and 997, or 88 and 77.
        values = np.where(np.isinf(dense[:, candidates]), np.nan, dense[:, candidates])
        at_end = (values == ends) | (nines & (values / ends > _NEAREST_SHARE) & (values % 1 == 0))
        innermost = sign * np.fmin.reduce(np.where(at_end, sign * values, np.nan), axis=0)
        rest = np.where(at_end, np.nan, values)
        low, high = np.fmin.reduce(rest, axis=0), np.fmax.reduce(rest, axis=0)
        distances = low - innermost if sign < 0 else innermost - high
        is_far = distances / 6 > high / 2 - low / 2  # three ranges away, halved to keep from overflowing
        is_only_negative = (low >= 0) & (sign < 0)
        apart = (is_far | is_only_negative) & (np.isfinite(rest).sum(axis=0) >= 5)

        for end in np.unique(ends[apart]):
            has_code = apart & (ends == end)
            found = values[:, has_code][at_end[:, has_code]]
            first = int(np.argmax(has_code))
            # In one column alone, any other number may be a real loss.
            if len(found) > len(np.unique(found)) <= _MOST_CODES and (has_code.sum() > 1 or nines[first]):
                code_places = [places[column] for column in candidates[has_code]]
                codes = [f"{code:.8g}" for code in np.unique(found)]
                is_value_elsewhere = np.isin(dense, found).sum() > len(found)
                raise InputError(
                    f"{table.where(int((values[:, first] == end).argmax()), code_places[0])} has {end:.8g}. "
                    f"{len(found):,} cells hold {' or '.join(codes)}, far from every other value. "
                    + _remedies(table, code_places, codes, is_value_elsewhere)
                )


def _remedies(table: Table, places: list[int], codes: list[str], is_value_elsewhere: bool) -> str:
    every_name = column_names(table)
    names = [every_name[place] for place in places]
    if is_value_elsewhere or (len(names) == 1 and not codes[0].startswith("-")):
        missing = " ".join(f"--missing {quote(f'{name}={code}')}" for name in names for code in codes)
    else:
        missing = " ".join(f"--missing={code}" for code in codes)
    kinds = " ".join(f"--kind {quote(f'{name}=number')}" for name in names)
    return (
        f"If that marks a missing cell, give {missing} (missing= in Python). "
        f"If it is a value, give {kinds if len(names) <= _MOST_NAMED else '--kind NAME=number for each such column'} "
        "(kinds= in Python)."
    )


def refuse_constants(schema: Schema, coded: Sequence[Any]) -> None:
    """Refuse a code that leaves one of the `coded` columns constant, as 0 does a column of 0 and 1."""
    for name in coded:
        kind = schema.value_kinds.get(name)
        if kind is not None and schema.columns[name].role == "value" and kind.low == kind.high:
            code = ", ".join(schema.columns[name].missing or schema.dialect.missing)
            raise InputError(
                f"With {code} taken as missing, column {name!r} holds only {kind.low:g}, and every fill would be that. "
                f"If {code} is a value there, give the code only to the columns where it marks a gap, as in "
                f"--missing NAME=CODE (missing={{'NAME': CODE}} in Python). "
                f"If not, give --kind {quote(f'{name}=number')}."
            )

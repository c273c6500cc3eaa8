"""A column's cells as positions among its levels, and the order of those levels."""

import re
import unicodedata
from dataclasses import replace
from typing import Any

import numpy as np
import polars as pl

from rankfill import limits
from rankfill.common.arrays import Floats
from rankfill.data.labels import as_integer, identity
from rankfill.data.schema import listed
from rankfill.errors import InputError
from rankfill.kinds.kind import Kind
from rankfill.tables.columns import TRUTHS, Inference
from rankfill.tables.table import Table

_NUMBER = r"[+-]?[0-9]+(?:\.[0-9]+)?"


def code_levels(inference: Inference, place: int, kind: Kind, declared: tuple[Any, ...] = ()) -> tuple[Floats, Kind]:
    """Each cell's position among the levels, and the kind with those levels.

    Any levels that the kind has already come first, so that a fitted model reads the positions as it learned them.
    `declared` are an ordinal's levels as the user listed them.
    """
    table = inference.table
    cells = inference.answers(place)
    if not (cells.dtype.is_numeric() or cells.dtype in (pl.Boolean, pl.String)):
        cells = cells.cast(pl.String)
    if not kind.is_nominal:
        cells = as_integer_codes(table, cells)
    distinct = cells.drop_nulls().unique().sort()
    found = distinct.to_list()
    if kind.levels or kind.is_nominal:
        ranks = {identity(level): rank for rank, level in enumerate(table.levels.get(place, ()))}
        ordered = [*kind.levels, *sorted(found, key=lambda level: ranks.get(identity(level), len(ranks)))]
    else:
        ordered = _from_lowest(table, place, found, declared)

    own_spellings = _own_spellings(table, place)
    levels: dict[str, Any] = {}
    for level in ordered:
        levels.setdefault(level_key(level), own_spellings.get(level, level))
    if not kind.levels and not kind.is_nominal and len(levels) > limits.LEVELS:
        raise InputError(
            f"Column {table.title(place)} has {len(levels):,} levels, past the limit of {limits.LEVELS} for "
            "an ordinal. "
            "Pool its rare levels, or declare it as 'category' or 'number'."
        )
    if not kind.levels:
        _note_look_alikes(table, place, list(levels))
    positions = {text: position for position, text in enumerate(levels)}
    codes = pl.Series([positions[level_key(level)] for level in found], dtype=pl.Float64)
    coded = cells.replace_strict(distinct, codes, default=None).to_numpy() if found else np.nan
    return np.broadcast_to(coded, len(cells)), replace(kind, levels=tuple(levels.values()))


def _note_look_alikes(table: Table, place: int, levels: list[str]) -> None:
    """They are often one level, mistyped. They may also be two, as the genotypes Aa and aa are."""
    first_spellings: dict[str, str] = {}
    for level in levels:
        plain = " ".join(unicodedata.normalize("NFKC", level).casefold().rstrip(".").split())
        first = first_spellings.setdefault(plain, level)
        if first != level:
            table.notes.append(f"Column {table.title(place)} has both {first!r} and {level!r}. They are kept apart.")
            return


def _own_spellings(table: Table, place: int) -> dict[Any, str]:
    """Each level that the source pads, with its commonest padding."""
    cells = table.columns[place]
    if cells.dtype != pl.String or (table.given is None and table.native is None):
        return {}
    spellings = table.as_written(place).drop_nulls().rename("text").value_counts().sort("count", "text")["text"]
    return dict(zip(spellings.str.strip_chars(), spellings, strict=True))


def as_integer_codes(table: Table, cells: pl.Series) -> pl.Series:
    """A text file has no types, so its whole-number codes are taken for numbers, as they would be in a frame."""
    if cells.dtype != pl.String or table.typed:
        return cells
    codes = cells.cast(pl.Int64, strict=False)
    return codes if codes.cast(pl.String).eq_missing(cells).all() else cells


def _as_number(level: Any) -> Any:
    """The command line gives a number as text."""
    whole = as_integer(level) if isinstance(level, str) else None
    return level if whole is None else whole


def _from_lowest(table: Table, place: int, found: list[Any], declared: tuple[Any, ...]) -> list[Any]:
    """An ordinal's levels in their order. The alphabet is never taken for one: it puts "high" before "low"."""
    if declared:
        own = {level_key(level): level for level in found}
        unlisted = own.keys() - set(map(level_key, declared))
        if unlisted:
            raise InputError(
                f"Column {table.title(place)} holds {listed(sorted(unlisted))}, which its declared levels lack. "
                "Add each at its place in the order."
            )
        is_text = any(isinstance(level, str) for level in found)
        return [own.get(level_key(level), identity(level) if is_text else _as_number(level)) for level in declared]

    source = list(table.levels.get(place, ()))
    if (
        place in table.ordered
        or place in table.codes
        or table.columns[place].dtype == pl.Enum
        or source != sorted(source, key=identity)
    ):
        used = set(map(identity, found))
        return source if len(source) <= limits.LEVELS else [level for level in source if identity(level) in used]
    if not any(isinstance(level, str) for level in found):
        return found
    # Numbers, or one wording around a number, as in "stage 1" to "stage 12".
    parts = [re.fullmatch(f"([^0-9]*?)({_NUMBER})([^0-9]*)", level) for level in found]
    matches = [match for match in parts if match]
    if len(matches) == len(found) and len({(match[1], match[3]) for match in matches}) == 1:
        # A dash that follows the wording in every level is a hyphen, and no minus sign.
        signed = not matches[0][1] or not all(match[2].startswith("-") for match in matches)
        return [
            match[0] for match in sorted(matches, key=lambda match: float(match[2] if signed else match[2].lstrip("-")))
        ]
    name = table.header[place] if table.header else place
    raise InputError(
        f"Column {table.title(place)} is declared ordinal, but nothing says how its levels are ordered: "
        f"{listed(found)}. List them from lowest to highest, as in --kind '{name}=ordinal:low,middle,high' "
        f"(kinds={{{name!r}: ['low', 'middle', 'high']}} in Python)."
    )


def level_key(level: Any) -> str:
    """The text by which levels are compared. A file spells a boolean in any letter case, and loses any padding."""
    text = identity(level).strip()
    return text.lower() if text.lower() in TRUTHS else text

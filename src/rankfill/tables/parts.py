"""The part that each column of a wide table plays: filled, only used, or carried; and the column that labels the rows.

A column's cells decide whether it can inform the others. Its name decides only whether its gaps are filled.
"""

from dataclasses import dataclass, field

import numpy as np
import polars as pl

from rankfill.data.labels import identity
from rankfill.data.schema import CARRY, Schema
from rankfill.errors import InputError
from rankfill.kinds.key import Key
from rankfill.kinds.kind import Kind
from rankfill.kinds.number import Number
from rankfill.tables.columns import Inference
from rankfill.tables.declared import Declared, holds_numbers
from rankfill.tables.frames import index_of, is_pandas
from rankfill.tables.roles import CODE_NAME, DATE_NAME, ID_NAME, PERIOD_NAME, names_key, names_rows
from rankfill.tables.table import Table, find_column

BY_NAME = "it is named as an id, a code or a date. To fill it, give it a --kind (kinds= in Python)"
_OUTSIDE_ONLY = "--only leaves it out, so it informs no fill. For that, use --fill (only= and fill= in Python)"
_FEWEST_COUNTED = 10  # rows, for a column that counts up by one to be taken for their numbers


@dataclass(eq=False)
class Parts:
    """Each goes by a column's place. One that is in none of them is a column of numbers to fill."""

    kinds: dict[int, str] = field(default_factory=dict)
    """A kind's name, or "carry"."""
    reasons: dict[int, str] = field(default_factory=dict)
    """Why its gaps are left."""
    declared: set[int] = field(default_factory=set)
    """The user named its kind."""
    settled: set[int] = field(default_factory=set)
    """The user or a fitted table says whether it is fitted, so that nothing is guessed."""
    fitted: dict[int, Kind] = field(default_factory=dict)
    """Its kind in a fitted table."""
    affixes: dict[int, tuple[str, str] | None] = field(default_factory=dict)
    """What stood around its numbers there."""
    keys: set[int] = field(default_factory=set)
    """It looks like an id, a code or a date, and is fitted only if it tells something of the others."""

    def carry(self, place: int, reason: str) -> None:
        self.kinds[place] = CARRY
        self.reasons[place] = reason

    def settle(self, place: int, kind: str, reason: str = "") -> None:
        self.kinds[place] = kind
        self.settled.add(place)
        self.keys.discard(place)
        self.reasons.pop(place, None)
        if reason:
            self.reasons[place] = reason

    def holds_values(self, place: int) -> bool:
        """Whether it is known to be fitted."""
        return place in self.settled and self.kinds[place] != CARRY


def parts_of(inference: Inference, names: list[str], declared: Declared) -> Parts:
    """As inferred; then as a fitted table, a schema file and the options say, each outranking the one before."""
    parts = _inferred(inference, names)
    if declared.like is not None:
        _follow_fitted(parts, names, declared.like, inference)
    for place, entry in declared.entries_at(names).items():
        if entry.role in ("carried", "time", "group", "variable") or (entry.role == "label" and not entry.kind):
            parts.settle(place, CARRY, "the schema carries it")
        elif entry.role or entry.kind:
            # A kind of number is inferred first, so that the schema of a fit repeats that fit exactly.
            kind = entry.kind or _fitting_kind(inference, place)
            is_soft = holds_numbers(kind) and kind != Key.name and not entry.declared
            reason = "the schema makes it a predictor" if entry.role in ("predictor", "label") else ""
            parts.settle(place, Number.name if is_soft else kind, reason)
            if entry.declared and entry.kind:
                parts.declared.add(place)

    outside = declared.outside_only(names)
    for place, kind in declared.kinds_at(names).items():
        if kind != CARRY:
            is_predictor = (
                place in parts.settled and parts.kinds[place] != CARRY and parts.reasons.get(place) != BY_NAME
            )
            parts.settle(place, kind, parts.reasons.get(place, "") if is_predictor else "")
            parts.declared.add(place)
        elif place in outside:
            parts.settle(place, CARRY, _OUTSIDE_ONLY)
        else:
            parts.settle(place, CARRY, "it is declared as 'carry'")
    if declared.fill:
        filled = declared.filled_at(names)
        if filled <= outside:
            raise InputError("--fill names only columns that --only leaves out. Give one of the two.")
        _fill_only(parts, filled, inference.table)
    for place in range(inference.table.index if is_pandas(inference.table.native) else 0):
        parts.carry(place, "it is the index")  # a completed frame could not take it in
    for place, kind in parts.kinds.items():
        if kind == Key.name:
            parts.reasons[place] = BY_NAME
    return parts


def _inferred(inference: Inference, names: list[str]) -> Parts:
    table, parts = inference.table, Parts()
    telling = "|".join(pattern.pattern for pattern in (ID_NAME, CODE_NAME, DATE_NAME, PERIOD_NAME))
    named = pl.Series(names).str.contains(f"^(?:{telling})$").arg_true().to_list() if table.header else []
    for place in sorted({0, *named, *inference.suspects}):
        name = names[place]
        is_named = bool(table.header) and names_key(name, place)
        kind, reason = inference.kind(place, may_mix=is_named)
        parts.kinds[place] = kind
        if kind == CARRY:
            parts.carry(place, reason)
        elif is_named and _is_key(inference, place, name, kind):
            parts.keys.add(place)
            parts.reasons[place] = BY_NAME
    for place in range(table.index):
        parts.carry(place, "it is the index")
        parts.keys.discard(place)
    return parts


def _is_key(inference: Inference, place: int, name: str, kind: str) -> bool:
    """For a column that is named as one. Fractions are measurements, and codes in letters are levels like any other."""
    if DATE_NAME.fullmatch(name):
        return True
    return inference.is_whole(place) if kind == Number.name else not CODE_NAME.fullmatch(name)


def _fitting_kind(inference: Inference, place: int) -> str:
    """For a column that is to be fitted, whatever it looks like."""
    kind = inference.kind(place)[0]
    if kind != CARRY:
        return kind
    return Number.name if inference.numbers[place] > inference.words[place] else "category"


def _follow_fitted(parts: Parts, names: list[str], like: Schema, inference: Inference) -> None:
    known = {} if like.layout == "long" else {identity(name): name for name in like.columns}
    for place, kind in list(parts.kinds.items()):
        if (place in parts.keys or not holds_numbers(kind)) and names[place] not in known:
            parts.carry(place, parts.reasons.get(place, "the model has no such column"))
            parts.keys.discard(place)
    keys = set(like.numeric_keys)
    for place, text in enumerate(names if known else ()):
        if text not in known:
            continue
        column = like.columns[known[text]]
        # Ids that were numbers may now be anything.
        is_unreadable = known[text] in keys and (inference.words[place] or parts.kinds.get(place) == CARRY)
        if column.is_fitted and not is_unreadable:
            parts.fitted[place] = like.value_kinds[known[text]]
            parts.affixes[place] = column.affixes
            reason = "" if column.role == "value" else parts.reasons.get(place, "the model only uses it")
            parts.settle(place, parts.fitted[place].name, reason)
        else:
            parts.settle(place, CARRY, parts.reasons.get(place, "the model carries it"))


def _fill_only(parts: Parts, filled: set[int], table: Table) -> None:
    for place in range(len(table.columns)):
        kind = parts.kinds.get(place, Number.name)
        if place not in filled:
            parts.reasons.setdefault(place, "--fill (fill= in Python) leaves it out")
        elif place in parts.reasons and kind != CARRY and table.has_gaps(place):
            parts.settle(place, Number.name if kind == Key.name else kind)


def label_place(source: Table, inference: Inference, names: list[str], declared: Declared, parts: Parts) -> int | None:
    """The column that labels the rows: the first if it can, or else one that is named as ids are."""
    if declared.row is not None:
        return find_column(declared.row, source.header, len(names), "row")
    roles = {place: entry.role for place, entry in declared.entries_at(names).items() if entry.role}
    if "label" in roles.values():
        return next(place for place, role in roles.items() if role == "label")
    # An unnamed index of integers beside a column of ids is only what sorting or filtering left behind.
    index = index_of(source)
    has_own_index = index is not None and (index.name or index.values.dtype == object or source.index)
    if isinstance(source.native, np.ndarray) or has_own_index or len(names) == 1:
        return None

    former = set(map(identity, declared.like.named("label"))) if declared.like else set()
    rows_with_data = pl.Series(~source.blank_rows() | (source.native is not None))
    named = [place for place in parts.kinds if place and source.header and names_rows(names[place])]
    for place in [0, *sorted(named)]:
        cells = source.columns[place].filter(rows_with_data)
        if place in roles or not _are_distinct_ids(cells):
            continue
        if names[place] in former or (not parts.holds_values(place) and _labels_rows(inference, place, cells, parts)):
            return place
    return None


def _are_distinct_ids(cells: pl.Series) -> bool:
    can_be_ids = not (cells.has_nulls() or cells.dtype.is_nested() or cells.dtype in (pl.Binary, pl.Object))
    return can_be_ids and 0 < len(cells) == cells.n_unique()


def _labels_rows(inference: Inference, place: int, cells: pl.Series, parts: Parts) -> bool:
    """Whether a column of distinct cells is one of labels, and not of measurements that happen to differ."""
    table, header = inference.table, inference.table.header
    is_text = inference.words[place] > inference.numbers[place] or not (
        cells.dtype.is_numeric() or cells.dtype == pl.String
    )
    is_carried = parts.kinds[place] == CARRY
    if place in parts.keys or (is_carried and (place not in parts.settled or is_text or place < table.index)):
        return True
    if place in table.levels and cells.dtype != pl.Boolean and len(cells) > 2:
        return True
    if not header or is_text or not inference.is_whole(place):
        return False
    if place:
        return is_carried
    steps = cells.cast(pl.String).cast(pl.Int64, strict=False).diff().drop_nulls()
    counts_up = len(cells) >= _FEWEST_COUNTED and (steps == 1).all()
    return names_rows(header[0]) or counts_up or (not header[0].isdecimal() and all(map(str.isdecimal, header[1:])))

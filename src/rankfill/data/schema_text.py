"""A schema as the contents of its TOML file. `tables/schema_file.py` reads them back."""

import json
import re
from typing import TYPE_CHECKING, Any

from rankfill.data.labels import as_integer, identity

if TYPE_CHECKING:
    from rankfill.data.schema import Schema

_PREAMBLE = """\
# How rankfill reads this table. Edit it, and pass it as --schema (schema= in Python).
# Whatever you leave out is inferred. Other settings for the whole file are
# header_rows = [1, 2], missing = ["?"], sheet, decimal, encoding and duplicates.
"""
_ON_COLUMNS = """
# role:    value (filled), predictor (used, not filled), carried (neither), label, time or group;
#          variable, for the key of stacked variables;
#          in a long table, row, column and value
# kind:    number, positive, count, rating, angle, key, category, or ordinal with levels = [lowest, ..., highest]
# missing: the column's own codes for a gap, such as [0, "refused"]
[columns]
"""


def document_of(schema: "Schema") -> dict[str, Any]:
    """Plain values, as tomllib would give them."""
    document = {
        name: list(map(_plain, setting)) if isinstance(setting, tuple) else setting
        for name, setting in vars(schema.dialect).items()
        if setting or (name == "header" and setting is not None)
    }
    if schema.layout in ("long", "wide"):
        document = {"layout": schema.layout, **document}
    order = schema.order
    if order is None:
        document["order"] = False
    elif order.by not in schema.named("time"):
        is_own_column = order.by in schema.columns and not schema.columns[order.by].is_fitted
        document["order"] = order.by if is_own_column else order.axis
    if order is None and schema.layout == "wide":
        document["group"] = list(schema.units.keys) if schema.units else []
    return document | {"columns": {identity(name): _entry(schema, name) for name in schema.columns}}


def _entry(schema: "Schema", name: Any) -> dict[str, Any]:
    column = schema.columns[name]
    entry: dict[str, Any] = {"role": column.role}
    kind = schema.value_kinds.get(name)
    # A column with no value shows no kind of number.
    if kind is not None and (column.dtype != "Null" or kind.declared or kind.is_encoded):
        entry["kind"] = kind.name
        if kind.levels and not kind.is_nominal:
            entry["levels"] = list(map(_plain, kind.levels))
        if kind.declared:
            entry["declared"] = True
    if column.missing is not None:
        entry["missing"] = list(map(_plain, column.missing))
    return entry


def _plain(item: Any) -> str | int:
    text = identity(item)
    whole = as_integer(text)
    return text if whole is None else whole


def text_of(schema: "Schema") -> str:
    document = document_of(schema)
    columns = document.pop("columns")
    settings = "".join(f"{name} = {_value(setting)}\n" for name, setting in document.items())
    lines = []
    for name, entry in columns.items():
        key = name if re.fullmatch("[A-Za-z0-9_-]+", name) else _value(name)
        fields = ", ".join(f"{field} = {_value(setting)}" for field, setting in entry.items())
        lines.append(f"{key} = {{ {fields} }}\n")
    return _PREAMBLE + settings + _ON_COLUMNS + "".join(lines)


def _value(setting: Any) -> str:
    """TOML spells text, integers, booleans and lists as JSON does, but it also escapes the delete character."""
    return json.dumps(setting, ensure_ascii=False).replace("\x7f", "\\u007f")

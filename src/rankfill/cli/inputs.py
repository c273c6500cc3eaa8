"""From the text of options to the library's arguments, and the guards that come before any work."""

import csv
import re
from collections.abc import Callable, Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import rankfill
from rankfill.cli.options import Fitting, Reading, Settings
from rankfill.cli.running import for_the_command, say, working
from rankfill.common.arrays import Array
from rankfill.common.files import no_wider_than
from rankfill.common.words import plural
from rankfill.data.labels import Labels
from rankfill.data.schema import Schema
from rankfill.errors import InputError
from rankfill.features.features import Features
from rankfill.io import reading as files
from rankfill.io.destination import require_destination
from rankfill.io.header import SAMPLE_ROWS
from rankfill.io.source import mode_of
from rankfill.tables.frequency import ABSENT
from rankfill.tables.observations import Observations


def flag(name: str) -> str:
    return "--" + name.replace("_", "-")


def refuse(reason: str, **options: Any) -> None:
    """An option that would have no effect is an error, not something to pass over."""
    for name, given in options.items():
        if given is not None and (given is not False or name in ("column_scales", "header")):
            raise InputError(f"{flag(name)} {reason}")


def require_files(inputs: Iterable[str | None], as_json: bool = False, **outputs: str | None) -> None:
    """Of the outputs, only `output` is a table, and may be standard output. None is open to more than the inputs."""
    sources = [source for source in inputs if source is not None]
    for source in sources:
        for_the_command(no_wider_than(mode_of(source)))
    if sources.count("-") > 1:
        raise InputError("Only one file can come from standard input. Give the others by name.")
    if as_json and outputs.get("output") == "-":
        raise InputError("--json and the table cannot both go to standard output. Name a file with -o.")

    option_by_path: dict[Path, str] = {}
    for name, destination in outputs.items():
        if destination is None:
            continue
        if destination == "-" and name != "output":
            raise InputError(f"{flag(name)} cannot go to standard output. Give it a file name.")
        require_destination(destination, sources, table=name == "output")
        other = option_by_path.setdefault(Path(destination).resolve(), name)
        if other != name:
            raise InputError(f"{flag(other)} and {flag(name)} are both {destination}. Give each its own name.")


def require_level(level: float | None) -> None:
    if level is not None and not 0 < level < 1:
        raise InputError(f"--interval must lie between 0 and 1, such as 0.9; got {level:g}.")


def shown(source: str) -> str:
    return "standard input" if source == "-" else source


def read_data(source: str, reading: Reading, like: Schema | None = None) -> Observations:
    keywords: dict[str, Any] = asdict(reading)
    keywords |= {"order": False if reading.order == "none" else reading.order, "like": like}
    keywords["kinds"] = dict(map(_parse_kind, keywords.pop("kind") or ()))
    keywords |= {"missing": _parse_codes(reading.missing), "header_rows": _parse_rows(reading.header_rows)}
    with working("Reading"):
        data = rankfill.read(source, **keywords)
    say(f"Read {shown(source)}: {data.shape[0]:,} × {data.shape[1]:,}, {len(data):,} cells observed.")
    covered_by_notes = "label:", "carried:", "row:", "column:"
    schema_notes = [note for note in data.schema.describe() if not note.startswith(covered_by_notes)]
    for note in (*data.notes, *schema_notes):
        say(f"  {note}")
    return data


def _parse_codes(texts: list[str] | None) -> dict[str | None, list[str]] | None:
    """By column, with None for every column. NAME= alone says that the column has no code."""
    codes: dict[str | None, list[str]] = {}
    for text in texts or ():
        name, sign, code = text.partition("=")
        codes.setdefault(name if sign else None, []).extend(filter(None, [code if sign else text]))
    return codes if texts else None


def _parse_rows(text: str | None) -> list[int] | None:
    if text is None:
        return None
    if not re.fullmatch(r" *[0-9]{1,9}( *[-, ] *[0-9]{1,9})* *", text):
        raise InputError(f"--header-rows takes the numbers of rows, from 1, such as 2 or 3-5; got {text!r}.")
    numbers = list(map(int, re.findall("[0-9]+", text)))
    return list(range(min(numbers), min(max(numbers), min(numbers) + SAMPLE_ROWS) + 1))


def _parse_kind(text: str) -> tuple[str, str | list[str]]:
    name, listing, levels = text.partition("=ordinal:")
    if listing:
        return name, [level.strip() for level in next(csv.reader([levels], skipinitialspace=True))]
    name, sign, kind = text.rpartition("=")
    if not sign:
        raise InputError(f"--kind takes NAME=KIND, such as zip=carry or stage=ordinal:low,middle,high; got {text!r}.")
    return name, kind


def read_beside(source: str | None, reading: Reading) -> Observations | None:
    """A second table of the same matrix, read as the first was."""
    return None if source is None else read_data(source, replace(reading, sheet=None, header_rows=None))


def read_propensity(source: str | None, reading: Reading) -> Any:
    """A column of probabilities has another name than the data's values, and no code for a missing cell."""
    from rankfill.propensity import GivenPropensity

    table = read_beside(source, replace(reading, value=None, missing=None, kind=None, schema=None))
    return None if table is None else GivenPropensity(table)


def read_pairs(source: str | None, rows: Labels, columns: Labels, **options: Any) -> tuple[Array, Array] | None:
    if source is None:
        return None
    pairs = files.read_pairs(source, names=(rows.name, columns.name), **options)
    first = ""
    if len(pairs[0]):
        first_pair = tuple(ids[:1].tolist()[0] for ids in pairs)
        first = f"; the first is {first_pair!r}"
    say(f"Read {shown(source)}: {len(pairs[0]):,} pairs of a row id and a column id{first}.")
    return pairs


def read_features(source: str | None, labels: Labels, reading: Reading) -> Features | None:
    if source is None:
        return None
    features = files.read_features(source, labels, decimal=reading.decimal, encoding=reading.encoding)
    count = len(features.columns or features.numeric)
    say(f"Read {shown(source)}: {plural(count, 'feature')} of {len(features.labels):,} ids.")
    return features


def lack_of_gaps(data: Observations, reading: Reading) -> str | None:
    """A wide table with no missing cell most likely marks them with a code."""
    if data.is_long or len(data) < data.shape[0] * data.shape[1]:
        return None
    left = [
        f"{name!r}, as {column.reason.partition('. ')[0]}"
        for name, column in data.schema.columns.items()
        if column.reason
    ]
    if left:
        return (
            f"The only gaps are in columns that are not filled: {'; '.join(left[:3])}. To fill one, give it a --kind."
        )
    absent = [note for note in data.notes if ABSENT in note]
    if absent:
        return f"No cell is empty. {absent[0]}"
    codes = f", and none holds {' or '.join(reading.missing)}" if reading.missing else ""
    return (
        f"No cell is missing{codes}. "
        "If a code marks them, name it with its column, as in --missing NAME=0, or as --missing 0 if it "
        "does so in every column. If each row is one cell of a matrix, give --layout long."
    )


def fit_options(fitting: Fitting, data: Observations, reading: Reading) -> dict[str, Any]:
    """The keywords of `rankfill.complete`."""
    return {
        "bounds": parse_bounds(fitting.bounds),
        "row_features": read_features(fitting.row_features, data.row_labels, reading),
        "column_features": read_features(fitting.column_features, data.column_labels, reading),
        "reference": read_beside(fitting.reference, reading),
        "log": fitting.log,
        "seed": fitting.seed,
    }


def method_changes(settings: Settings) -> dict[str, tuple[str, Any]]:
    """For each option given, the method's field that it sets and the value."""
    changes = {
        "below_limit": ("below_limit", settings.below_limit or None),
        "limit": ("limits", _by_column("limit", settings.limit, float, "a number")),
        "column_scales": ("column_scales", settings.column_scales),
        "penalty": ("penalty", settings.penalty),
        "radius": ("radius", settings.radius),
    }
    return {name: change for name, change in changes.items() if change[1] is not None}


def choose_method(name: str | None, changes: dict[str, tuple[str, Any]]) -> Any:
    from rankfill.presets import PRESETS, resolve

    name = name or ("bayes" if {"below_limit", "limit"} & set(changes) else "auto")
    try:
        method: Any = resolve(name)
    except InputError:
        raise InputError(f"Unknown method {name!r}. Give --method one of {', '.join(PRESETS)}.") from None
    for given, (field, _) in changes.items():
        if not hasattr(method, field):
            suited = [other for other, preset in PRESETS.items() if hasattr(preset, field)]
            raise InputError(f"{flag(given)} does not apply to {name}. It goes with --method {' or '.join(suited)}.")
    return replace(method, **dict(changes.values()))


def parse_bounds(texts: list[str] | None) -> Any:
    def ends(text: str) -> tuple[float | None, float | None]:
        low, high = (float(end) if end.strip() else None for end in re.split(":" if ":" in text else ",", text))
        return low, high

    return False if texts == ["none"] else _by_column("bounds", texts, ends, "LOW:HIGH, such as 1:5 or 0:")


def _by_column(name: str, texts: list[str] | None, parse: Callable[[str], Any], form: str) -> Any:
    """One setting for the matrix, or a mapping from the columns in COLUMN=SETTING."""
    if not texts:
        return None
    parts = [text.rpartition("=") for text in texts]
    try:
        if len(texts) == 1 and "=" not in texts[0]:
            return parse(texts[0])
        if all(sign for _, sign, _ in parts):
            return {column: parse(setting) for column, _, setting in parts}
    except ValueError:
        pass
    raise InputError(
        f"{flag(name)} takes {form}: once for the whole matrix, or after COLUMN= for each column. "
        f"Got {', '.join(map(repr, texts))}."
    )

"""The options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from typing import Annotated, Any, Literal

import typer

Command = Callable[..., None]


def _in_panel(panel: str | None) -> Callable[..., Any]:
    def option(text: str, metavar: str | None = "", *flags: str, **settings: Any) -> Any:
        return typer.Option(*flags, help=text, metavar=metavar, rich_help_panel=panel, **settings)

    return option


option = _in_panel(None)
_reading = _in_panel("Reading the file")
fitting = _in_panel("Fitting")
_cluster = _in_panel("On a Dask cluster")

METHODS = "auto, bayes, ipw, soft-impute, max-norm, weighted-trace or spectral"
FORMATS = ".csv, .tsv (either with .gz), .parquet or .xlsx; - is CSV on standard output"

DataFile = Annotated[
    str,
    typer.Argument(
        metavar="FILE",
        help="A table: text, Parquet, xlsx, SPSS, Stata, SAS, Matrix Market or NumPy; - is standard input.",
    ),
]
ModelFile = Annotated[str, typer.Argument(metavar="MODEL", help="A model written by `complete --save`.")]
Json = Annotated[bool, option("Print the summary as JSON.", "", "--json")]
Interval = Annotated[float | None, option("Add low and high ends that cover this share, such as 0.9.", "LEVEL")]
Threads = Annotated[int | None, option("How many cores to use; by default, all.", "N", min=1)]
Skip = Annotated[str | None, option("Pairs of ids: cells that do not apply, and stay empty.", "FILE")]
RowFeatures = Annotated[str | None, fitting("A table of what is known about the rows, matched by id.", "FILE")]
Log = Annotated[bool, fitting("Work on the log scale, and answer on the original one.", "", "--log")]
Seed = Annotated[int, fitting("The same seed gives the same answer.", "N", min=0)]
Propensity = Annotated[str | None, fitting("Each cell's probability of being observed, where you know it.", "FILE")]


@dataclass(frozen=True)
class Reading:
    """What goes to `rankfill.read`."""

    schema: Annotated[str | None, _reading("A schema file, as `rankfill schema` writes it.", "TOML")] = None
    layout: Annotated[
        Literal["long", "wide"] | None, _reading("A record for each cell, or the matrix itself.", "long|wide")
    ] = None
    row: Annotated[str | None, _reading("The column of row ids: a name, or a number from 1.", "NAME")] = None
    column: Annotated[str | None, _reading("In a long table, the column of column ids.", "NAME")] = None
    value: Annotated[str | None, _reading("In a long table, the column of values.", "NAME")] = None
    missing: Annotated[
        list[str] | None, _reading("A code for a gap: -99 in every column, or insulin=0 in one. Repeatable.", "CODE")
    ] = None
    duplicates: Annotated[
        Literal["mean", "last"] | None, _reading("What a cell with two values takes.", "mean|last")
    ] = None
    sheet: Annotated[str | None, _reading("The sheet of an xlsx file: a name, or a number from 1.", "NAME")] = None
    header: Annotated[bool | None, _reading("Whether the first row names the columns.")] = None
    header_rows: Annotated[
        str | None, _reading("The numbers of the header's rows in the file, such as 2 or 3-5.", "ROWS")
    ] = None
    decimal: Annotated[str | None, _reading("The decimal mark: a point or a comma.", "MARK")] = None
    encoding: Annotated[str | None, _reading("The text's encoding, such as cp1251, if labels look wrong.", "NAME")] = (
        None
    )
    fill: Annotated[
        list[str] | None,
        _reading("The columns to fill, by name or pattern. The others still inform. Repeatable.", "PATTERN"),
    ] = None
    only: Annotated[
        list[str] | None,
        _reading("The only columns to use. The others are carried, and do not inform. Repeatable.", "PATTERN"),
    ] = None
    kind: Annotated[
        list[str] | None,
        _reading(
            "What a column holds: number, positive, count, rating, angle, ordinal, category or carry. "
            "List an ordinal's levels as stage=ordinal:low,middle,high. Repeatable.",
            "NAME=KIND",
        ),
    ] = None
    order: Annotated[str | None, _reading("What is in order: rows, columns, a column of times, or none.", "WHAT")] = (
        None
    )
    group: Annotated[
        list[str] | None, _reading("A column that names each row's unit, such as a country. Repeatable.", "NAME")
    ] = None
    frequency: Annotated[
        str | None, _reading("Add rows for the absent times, at this spacing: 15min, h, D, B, W, MS, QS or YS.", "STEP")
    ] = None


@dataclass(frozen=True)
class Fitting:
    """What goes into a fit, whichever the method."""

    row_features: RowFeatures = None
    column_features: Annotated[str | None, fitting("The same for the columns.", "FILE")] = None
    log: Log = False
    bounds: Annotated[
        list[str] | None,
        fitting(
            "The range of the fills: 1:5, 0: or none. Repeat as age=0:120 for single columns. "
            "By default, a rating scale is looked for.",
            "LOW:HIGH",
        ),
    ] = None
    reference: Annotated[str | None, fitting("The values of a few cells chosen at random.", "FILE")] = None
    seed: Seed = 0


@dataclass(frozen=True)
class Settings:
    """Changes to a method's preset."""

    below_limit: Annotated[
        bool, fitting("Cells go missing because they are low: learn the detection curve.", "", "--below-limit")
    ] = False
    limit: Annotated[
        list[str] | None, fitting("A known detection limit. Repeat as COLUMN=X to give each its own.", "X")
    ] = None
    column_scales: Annotated[
        bool | None, fitting("Whether columns have units of their own. By default, the data decide.")
    ] = None
    penalty: Annotated[float | None, fitting("The nuclear norm's penalty, in place of tuning.", "X")] = None
    radius: Annotated[float | None, fitting("A bound on the max or nuclear norm, in place of tuning.", "X")] = None


@dataclass(frozen=True)
class Cluster:
    scheduler: Annotated[str | None, _cluster("The address of a running cluster.", "ADDRESS")] = None
    workers: Annotated[int | None, _cluster("Start this many workers on this machine.", "N", min=1)] = None

    @property
    def wanted(self) -> bool:
        return self.scheduler is not None or self.workers is not None


def with_groups(command: Command) -> Command:
    """Show typer the fields of each dataclass parameter as options, and hand the command the dataclass."""
    parameters: list[inspect.Parameter] = []
    groups = {}
    for name, parameter in inspect.signature(command).parameters.items():
        group = parameter.annotation
        if is_dataclass(group) and isinstance(group, type):
            fields = inspect.signature(group).parameters
            groups[name] = group, fields
            parameters += fields.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def flat(**given: Any) -> None:
        for name, (group, fields) in groups.items():
            given[name] = group(**{field: given.pop(field) for field in fields})
        command(**given)

    keywords = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in parameters]
    flat.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    flat.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return flat

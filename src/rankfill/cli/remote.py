"""The commands on a Dask cluster, where the cells stay with the workers."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import rankfill
from rankfill import cluster as remote
from rankfill.cli import inputs
from rankfill.cli.options import Cluster, Fitting, Reading
from rankfill.cli.running import say, working
from rankfill.cluster.connection import require_dask
from rankfill.cluster.sources import open_table
from rankfill.completion.completion import Completion
from rankfill.data.labels import Labels
from rankfill.errors import InputError


def refuse(reading: Reading, **options: Any) -> None:
    inputs.refuse(
        "does not work on a cluster, which reads a long Parquet table and fits it to a model for the other commands.",
        layout=reading.layout == "wide",
        schema=reading.schema,
        missing=reading.missing,
        header_rows=reading.header_rows,
        fill=reading.fill,
        sheet=reading.sheet,
        header=reading.header,
        decimal=reading.decimal,
        encoding=reading.encoding,
        only=reading.only,
        kind=reading.kind,
        order=reading.order,
        group=reading.group,
        frequency=reading.frequency,
        **options,
    )


@contextmanager
def fitted(
    folder: str, method: Any, reading: Reading, fitting: Fitting, checkpoint: str | None, cluster: Cluster
) -> Iterator[Completion]:
    """The cluster stays open for the block, for intervals and for what a saved model needs."""
    keywords = {"bounds": inputs.parse_bounds(fitting.bounds), "log": fitting.log, "seed": fitting.seed}
    require_dask()
    columns = reading.row, reading.column, reading.value
    table = open_table(folder, columns)
    say(f"Reading {folder} on the cluster, in {len(table.partitions):,} parts.")
    for side, name in zip(("row_features", "column_features"), table.names, strict=False):
        keywords[side] = inputs.read_features(getattr(fitting, side), Labels.of([], name), reading)
    keywords |= {"columns": columns, "duplicates": reading.duplicates, "checkpoint": checkpoint}
    with remote.connect(cluster.scheduler, cluster.workers) as client:
        with working("Fitting"):
            fit = rankfill.complete(folder, method, client=client, **keywords)
        yield fit


def predict(model: str, pairs: str, output: str, level: float | None, reading: Reading, cluster: Cluster) -> int:
    _require_folder_output(output)
    fit = rankfill.load(model)
    if level is not None:
        fit.calibrate()
    with remote.connect(cluster.scheduler, cluster.workers) as client, working("Predicting"):
        return remote.predict(fit, pairs, output, client=client, columns=(reading.row, reading.column), level=level)


def lists(name: str, model: str, folder: str, output: str, reading: Reading, cluster: Cluster, **asked: Any) -> int:
    """`name` is "top" or "recommend"."""
    _require_folder_output(output)
    fit = rankfill.load(model)
    columns = reading.row, reading.column, reading.value
    with remote.connect(cluster.scheduler, cluster.workers) as client, working("Ranking"):
        return int(getattr(remote, name)(fit, folder, output, client=client, columns=columns, **asked))


def _require_folder_output(output: str) -> None:
    if output == "-":
        raise InputError("A cluster writes a folder of Parquet parts. Name a new one with -o.")

"""The commands on a Dask cluster, where the cells stay with the workers."""

from pathlib import Path
from typing import Any

import rankfill
from rankfill import cluster as remote
from rankfill.cli import inputs
from rankfill.cli.options import Cluster, Fitting, Reading
from rankfill.cli.running import say, working
from rankfill.completion.completion import Completion
from rankfill.data.labels import Labels
from rankfill.errors import InputError
from rankfill.io.parquet import parquet_columns


def refuse(reading: Reading, **options: Any) -> None:
    inputs.refuse(
        "does not work on a cluster, which reads a long Parquet table and fits it to a model for `predict` and `top`.",
        layout=reading.layout == "wide",
        missing=reading.missing,
        sheet=reading.sheet,
        header=reading.header,
        decimal=reading.decimal,
        encoding=reading.encoding,
        only=reading.only,
        kind=reading.kind,
        order=reading.order,
        group=reading.group,
        **options,
    )


def complete(
    folder: str, method: Any, reading: Reading, fitting: Fitting, checkpoint: str | None, cluster: Cluster
) -> Completion:
    keywords = {"bounds": inputs.parse_bounds(fitting.bounds), "log": fitting.log, "seed": fitting.seed}
    if not Path(folder).exists():
        raise InputError(f"Cannot read {folder}: there is no such folder. A cluster reads Parquet, from a shared disk.")
    files, names = parquet_columns(folder, reading.row, reading.column, reading.value)
    say(f"Reading {folder} on the cluster. Parquet files: {len(files):,}.")
    for side, name in zip(("row_features", "column_features"), names, strict=False):
        keywords[side] = inputs.read_features(getattr(fitting, side), Labels.of([], name), reading)
    keywords |= {"columns": names, "duplicates": reading.duplicates, "checkpoint": checkpoint}
    with remote.connect(cluster.scheduler, cluster.workers) as client, working("Fitting"):
        return rankfill.complete(folder, method, client=client, **keywords)


def predict(model: str, pairs: str, output: str, level: float | None, reading: Reading, cluster: Cluster) -> int:
    _check_output(output)
    fit = rankfill.load(model)
    if level is not None:
        fit.calibrate()
    with remote.connect(cluster.scheduler, cluster.workers) as client, working("Predicting"):
        return remote.predict(fit, pairs, output, client=client, columns=(reading.row, reading.column), level=level)


def lists(name: str, model: str, folder: str, output: str, reading: Reading, cluster: Cluster, **asked: Any) -> int:
    """`name` is "top" or "recommend"."""
    _check_output(output)
    fit, columns = rankfill.load(model), (reading.row, reading.column, reading.value)
    with remote.connect(cluster.scheduler, cluster.workers) as client, working("Ranking"):
        return int(getattr(remote, name)(fit, folder, output, client=client, columns=columns, **asked))


def _check_output(output: str) -> None:
    if output == "-":
        raise InputError("A cluster writes a folder of Parquet parts. Name a new one with -o.")

"""The front door."""

import os
from collections.abc import Mapping
from typing import Any

import numpy as np

from rankfill.completion.answers import AlignedData
from rankfill.completion.completion import Completion
from rankfill.engine.checkpoint import usable_path
from rankfill.errors import InputError
from rankfill.io.destination import no_wider_than
from rankfill.io.source import mode_of
from rankfill.methods.base import Method
from rankfill.model.fitting import Options, fit, skipping, suited
from rankfill.presets import resolve
from rankfill.storage.saving import load_model
from rankfill.tables.observations import Observations


def complete(
    data: Any,
    method: str | Method = "auto",
    *,
    kinds: Mapping[Any, str] | None = None,
    only: Any = None,
    order: Any = None,
    group: Any = None,
    row_features: Any = None,
    column_features: Any = None,
    bounds: Any = None,
    skip: Any = None,
    reference: Any = None,
    log: bool = False,
    seed: int = 0,
    threads: int | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    client: Any = None,
    columns: tuple[Any, Any, Any] | None = None,
    duplicates: str | None = None,
) -> Completion:
    """Fit a matrix with missing cells.

    `data` is Observations, an array with NaN, a masked array, a scipy sparse matrix, or a wide pandas or polars frame.
    `method` is a name ("auto", "bayes", "ipw", "soft-impute", "max-norm", "weighted-trace", "spectral") or settings.

    `kinds` maps names or patterns to "number", "positive", "count", "category" or "carry". `only` names the columns to
    complete, and the others are carried. `order` is "rows", "columns", a column of times, or False; `group` is a column
    of units, where each row is one unit at one time. All four are otherwise inferred.

    Features are frames matched by label. `bounds` is (low, high), a mapping from columns to such pairs, or False; by
    default a rating scale is looked for. `skip` names cells that do not apply. `reference` holds a few cells chosen at
    random. `log` fits logarithms and answers on the original scale. A fit that is stopped resumes from `checkpoint`.

    With a dask.distributed `client`, the fit runs on its cluster, and `data` is a Parquet folder or a Dask frame with a
    line for each cell. `columns` then names its (row, column, value), and `duplicates` is as in `rankfill.read`.
    """
    is_path = isinstance(data, str | os.PathLike)
    options = Options(
        resolve(method),
        row_features,
        column_features,
        bounds,
        reference=reference,
        log=log,
        seed=seed,
        threads=threads,
        checkpoint=None if checkpoint is None else usable_path(checkpoint, data if is_path else None),
    )
    declared = {"kinds": kinds, "only": only, "order": order, "group": group}
    if client is not None:
        if kinds or only or order or group:
            raise InputError(
                "A cluster fits a long table of numbers, in no order. Leave out kinds, only, order and group."
            )
        from rankfill.cluster.fitting import fit_on_cluster

        return fit_on_cluster(options, data, client, skip, columns, duplicates)
    if (is_path and os.path.isdir(data)) or hasattr(data, "__dask_graph__"):
        here = f"rankfill.read({str(data)!r})" if is_path else "compute() and rankfill.Observations.from_long"
        raise InputError(
            f"This data is read by a cluster: pass client=, as from rankfill.cluster.connect(). Or load it with {here}."
        )
    if columns is not None or duplicates is not None:
        raise InputError("columns= and duplicates= go with client=. Here, use rankfill.Observations.from_long.")
    observations, skipped = skipping(suited(Observations.of(data, **declared), options.method), skip)
    with no_wider_than(observations.mode):
        model, held = fit(options, observations, skipped)
    return Completion(
        model, AlignedData(observations, skipped, np.arange(observations.shape[1])), options, held, threads
    )


def load(path: str | os.PathLike[str], *, threads: int | None = None) -> Completion:
    """Open a file written by `Completion.save`."""
    return Completion(load_model(path), thread_count=threads, mode=mode_of(path))

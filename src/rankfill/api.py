"""The front door."""

import os
from dataclasses import replace
from typing import Any

from rankfill.completion import Completion
from rankfill.completion.matching import Matched
from rankfill.completion.saving import load_model
from rankfill.data import Observations
from rankfill.engine.checkpoint import checked_path
from rankfill.errors import InputError
from rankfill.methods.base import Method
from rankfill.methods.presets import resolve
from rankfill.model.fitting import Recipe, fit, skipping


def complete(
    data: Any,
    method: str | Method = "bayes",
    *,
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
    `method` is a name ("bayes", "ipw", "soft-impute", "max-norm", "weighted-trace", "spectral") or a method's settings.
    Features are frames matched by label. `bounds` is (low, high), a mapping from columns to such pairs, or False; by
    default a rating scale is looked for. `skip` names cells that do not apply. `reference` holds a few cells chosen at
    random. `log` fits logarithms and answers on the original scale. A fit that is stopped resumes from `checkpoint`.

    With a dask.distributed `client`, the fit runs on its cluster, and `data` is a Parquet folder or a Dask frame with a
    line for each cell. `columns` then names its (row, column, value), and `duplicates` is as in `rankfill.read`.
    """
    is_path = isinstance(data, str | os.PathLike)
    recipe = Recipe(
        resolve(method),
        row_features,
        column_features,
        bounds,
        reference=reference,
        log=log,
        seed=seed,
        threads=threads,
        checkpoint=None if checkpoint is None else checked_path(checkpoint, data if is_path else None),
    )
    if client is not None:
        from rankfill.cluster.fitting import fit_on_cluster

        return fit_on_cluster(recipe, data, client, skip, columns, duplicates)
    if (is_path and os.path.isdir(data)) or hasattr(data, "__dask_graph__"):
        here = f"rankfill.read({str(data)!r})" if is_path else "compute() and rankfill.Observations.from_long"
        raise InputError(
            f"This data is read by a cluster: pass client=, as from rankfill.cluster.connect(). Or load it with {here}."
        )
    if columns is not None or duplicates is not None:
        raise InputError("columns= and duplicates= go with client=. Here, use rankfill.Observations.from_long.")
    observations, skipped = skipping(Observations.of(data), skip)
    recipe = replace(recipe, skipped=skipped)
    model, settled = fit(recipe, observations)
    return Completion(model, Matched.as_fitted(observations, skipped), replace(recipe, method=settled), None, threads)


def load(path: str | os.PathLike[str]) -> Completion:
    """Open a file written by `Completion.save`."""
    model, calibration = load_model(path)
    return Completion(model, calibration=calibration)

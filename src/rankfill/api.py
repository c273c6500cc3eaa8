"""The front door."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rankfill.common.files import no_wider_than
from rankfill.completion.completion import Completion
from rankfill.completion.state import FitState
from rankfill.data.schema import Schema
from rankfill.engine.checkpoint import usable_path
from rankfill.errors import InputError
from rankfill.io.source import mode_of
from rankfill.methods.base import Method
from rankfill.model.arranging import fit
from rankfill.model.model import AlignedData
from rankfill.model.posing import skipping, suited
from rankfill.model.settings import Options
from rankfill.presets import resolve
from rankfill.storage.saving import load_model
from rankfill.tables.observations import Observations


def complete(
    data: Any,
    method: str | Method = "auto",
    *,
    schema: str | os.PathLike[str] | Schema | None = None,
    kinds: Mapping[Any, str | Sequence[Any]] | None = None,
    fill: Any = None,
    only: Any = None,
    missing: Any = None,
    order: Any = None,
    group: Any = None,
    frequency: str | None = None,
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
    """Impute the missing cells of a matrix or a table.

    Parameters
    ----------
    data
        Observations, an array with NaN, a masked array, a SciPy sparse matrix, or a pandas or polars frame or Series.
        With `client`, a Parquet folder or a Dask frame with a record for each cell.
    method
        "auto", "bayes", "ipw", "soft-impute", "max-norm", "weighted-trace" or "spectral"; or settings, such as
        `rankfill.Bayes(below_limit=True)`.
    schema
        A schema file, as `fit.schema.save` writes it, or a fit's schema. The other keywords outrank it.
    kinds
        Maps names or patterns to "number", "positive", "count", "rating", "angle", "ordinal", "category" or "carry",
        or to a list of an ordinal's levels from lowest to highest. Other columns' kinds are inferred.
    fill
        The names or patterns of the columns to fill. The others keep their gaps, and still inform the fills.
    only
        The names or patterns of the only columns to use. The others are carried, and do not inform the fills.
    missing
        A code for a gap, or several; or a mapping from names or patterns of columns to their own codes.
    order
        "rows", "columns", a column of times, or False for no order. By default it is inferred from labels and dates.
    group
        The column or index level that names each row's unit, a list of several, or False for none. A unit is a
        country in a panel, a pupil's school, or a visit's patient. By default it is inferred from ids that repeat.
    frequency
        The spacing of the times, such as "15min", "h", "D", "B" or "MS". Rows are added for the absent times.
    row_features, column_features
        Frames of side information, matched by label.
    bounds
        (low, high), a mapping from columns to such pairs, or False for none. By default each kind's support holds.
    skip
        Cells that do not apply. They stay empty, and outside the missing mechanism.
    reference
        The values of a few cells chosen at random.
    log
        Fit logarithms, and answer on the original scale.
    seed
        The same seed gives the same answer.
    threads
        How many cores to use. The answer does not depend on it.
    checkpoint
        A file from which a fit that was stopped resumes.
    client
        A dask.distributed client, on whose cluster the fit runs.
    columns, duplicates
        With `client`: the names of the (row, column, value), and "mean" or "last" for a cell that has two values.

    Returns
    -------
    Completion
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
    declared = {"schema": schema, "kinds": kinds, "fill": fill, "only": only, "missing": missing}
    declared |= {"order": order, "group": group, "frequency": frequency}
    if client is not None:
        given = [name for name, setting in declared.items() if setting is not None and setting is not False]
        if given:
            raise InputError(f"A cluster fits a long table of numbers, in no order. Leave out {', '.join(given)}.")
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
    aligned = AlignedData(observations, skipped, np.arange(observations.shape[1]))
    return Completion(FitState(model, aligned, options, held, threads))


def load(path: str | os.PathLike[str], *, threads: int | None = None) -> Completion:
    """Open a file written by `Completion.save`."""
    return Completion(FitState(load_model(path), threads=threads, mode=mode_of(path)))

"""`complete`, given a client."""

import os
from typing import Any

from rankfill.cluster.loading import load
from rankfill.cluster.sources import open_table
from rankfill.cluster.team import Team
from rankfill.common.settings import check_choice
from rankfill.completion.completion import Completion
from rankfill.data.schema import Column, Schema
from rankfill.engine import threads
from rankfill.errors import InputError
from rankfill.io.source import mode_of
from rankfill.model.fitting import Options, fit_layout
from rankfill.propensity import GivenPropensity, LowRankPropensity, PropensityModel


def _refuse(options: Options, skip: Any) -> None:
    """Refuse what needs all the cells on one machine, before any are read."""
    weights = getattr(options.method, "weights", None)
    by_cell = isinstance(weights, GivenPropensity) or not isinstance(weights, PropensityModel | None)
    refused = {
        "skip": skip is not None,
        "a reference sample": options.reference is not None,
        "detection limits": options.method.censored,
        "weights or propensities given cell by cell": by_cell,
        "the probit link, alpha1, alpha2 or the printed solver": isinstance(weights, LowRankPropensity)
        and not weights.factorable,
    }
    for name in filter(refused.get, refused):
        raise InputError(f"A cluster cannot take {name}. Leave that out, or fit on one machine.")


def fit_on_cluster(options: Options, data: Any, client: Any, skip: Any, columns: Any, duplicates: Any) -> Completion:
    _refuse(options, skip)
    check_choice("duplicates", duplicates, (None, "mean", "last"))
    with threads.using(options.threads):
        team, table = Team(client), open_table(data, columns)
        with team:
            layout, notes = load(team, table, duplicates)
            roles = zip(table.names, (Column("row"), Column("column"), Column("value", "number")), strict=True)
            model, _ = fit_layout(options, layout, Schema("long", dict(roles)), notes)
    mode = mode_of(data) if isinstance(data, str | os.PathLike) else 0o777
    return Completion(model, None, options, None, options.threads, mode)

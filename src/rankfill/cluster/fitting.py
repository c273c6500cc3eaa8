"""`complete`, given a client."""

from dataclasses import replace
from typing import Any

from rankfill.cluster.loading import load
from rankfill.cluster.sources import open_table
from rankfill.cluster.team import Team
from rankfill.common.settings import check_choice
from rankfill.completion import Completion
from rankfill.engine import threads
from rankfill.errors import InputError
from rankfill.model.fitting import Recipe, fit_layout
from rankfill.propensity import GivenPropensity, LowRankPropensity, PropensityModel


class ClusterCompletion(Completion):
    """Holds none of the cells, like a loaded model."""

    def calibrate(self) -> Completion:
        raise InputError(
            "Intervals take a second fit with the cells on one machine, so a cluster's fit has none. Fit a random "
            "sample of the rows without a client, call `calibrate()`, and `fold_in` the rows that need intervals."
        )


def _refuse(recipe: Recipe, skip: Any) -> None:
    """Refuse what needs all the cells on one machine, before any are read."""
    weights = getattr(recipe.method, "weights", None)
    by_cell = isinstance(weights, GivenPropensity) or not isinstance(weights, PropensityModel | None)
    refused = {
        "skip": skip is not None,
        "a reference sample": recipe.reference is not None,
        "detection limits": getattr(recipe.method, "censored", False),
        "weights or propensities given cell by cell": by_cell,
        "the probit link, alpha1, alpha2 or the printed solver": isinstance(weights, LowRankPropensity)
        and not weights._factorable,
    }
    for name in filter(refused.get, refused):
        raise InputError(f"A cluster cannot take {name}. Leave that out, or fit on one machine.")


def fit_on_cluster(recipe: Recipe, data: Any, client: Any, skip: Any, columns: Any, duplicates: Any) -> Completion:
    _refuse(recipe, skip)
    check_choice("duplicates", duplicates, (None, "mean", "last"))
    with threads.using(recipe.threads):
        team, table = Team(client), open_table(data, columns)
        with team:
            model, settled = fit_layout(recipe, *load(team, table, duplicates))
    return ClusterCompletion(model, None, replace(recipe, method=settled), None, recipe.threads)

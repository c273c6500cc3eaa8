"""Complete a matrix whose cells are not missing evenly."""

import importlib
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0.dev0"

if TYPE_CHECKING:
    from rankfill import cluster, datasets, limits, norms, paper, report
    from rankfill.analysis.pooling import pool
    from rankfill.api import complete, load
    from rankfill.auto.method import Auto
    from rankfill.completion.completion import Completion
    from rankfill.diagnosis.diagnosis import diagnose
    from rankfill.effects.effects import effect
    from rankfill.errors import ConvergenceWarning, InputError, LimitError, ModelFileError, RankfillError, UnseenWarning
    from rankfill.evaluation.evaluation import evaluate
    from rankfill.imputer import Imputer
    from rankfill.io.reading import read
    from rankfill.methods.bayes.method import Bayes
    from rankfill.methods.max_norm import MaxNorm
    from rankfill.methods.nuclear_norm import NuclearNorm
    from rankfill.methods.spectral import Spectral
    from rankfill.propensity import GivenPropensity, LowRankPropensity, RowColumnPropensity, UniformPropensity
    from rankfill.tables.observations import Observations

# Names are imported on first use, so that `rankfill --help` does not wait for the numerical packages.
_HOMES = {
    "api": ("complete", "load"),
    "diagnosis.diagnosis": ("diagnose",),
    "effects.effects": ("effect",),
    "evaluation.evaluation": ("evaluate",),
    "analysis.pooling": ("pool",),
    "auto.method": ("Auto",),
    "completion.completion": ("Completion",),
    "tables.observations": ("Observations",),
    "errors": ("ConvergenceWarning", "InputError", "LimitError", "ModelFileError", "RankfillError", "UnseenWarning"),
    "imputer": ("Imputer",),
    "io.reading": ("read",),
    "methods.bayes.method": ("Bayes",),
    "methods.max_norm": ("MaxNorm",),
    "methods.nuclear_norm": ("NuclearNorm",),
    "methods.spectral": ("Spectral",),
    "propensity": ("GivenPropensity", "LowRankPropensity", "RowColumnPropensity", "UniformPropensity"),
}
_MODULES = ("cluster", "datasets", "limits", "norms", "paper", "report")

__all__ = [
    "Auto",
    "Bayes",
    "Completion",
    "ConvergenceWarning",
    "GivenPropensity",
    "Imputer",
    "InputError",
    "LimitError",
    "LowRankPropensity",
    "MaxNorm",
    "ModelFileError",
    "NuclearNorm",
    "Observations",
    "RankfillError",
    "RowColumnPropensity",
    "Spectral",
    "UniformPropensity",
    "UnseenWarning",
    "cluster",
    "complete",
    "datasets",
    "diagnose",
    "effect",
    "evaluate",
    "limits",
    "load",
    "norms",
    "paper",
    "pool",
    "read",
    "report",
]


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return importlib.import_module(f"rankfill.{name}")
    for home, names in _HOMES.items():
        if name in names:
            return getattr(importlib.import_module(f"rankfill.{home}"), name)
    raise AttributeError(f"module 'rankfill' has no attribute {name!r}")


def __dir__() -> list[str]:
    return [*__all__, "__version__"]

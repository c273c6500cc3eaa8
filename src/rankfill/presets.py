"""The methods by name."""

from typing import Any

from rankfill.auto.method import Auto
from rankfill.errors import InputError
from rankfill.methods.base import Method
from rankfill.methods.bayes.method import Bayes
from rankfill.methods.max_norm import MaxNorm
from rankfill.methods.nuclear_norm import NuclearNorm
from rankfill.methods.spectral import Spectral
from rankfill.propensity import LowRankPropensity

PRESETS: dict[str, Method] = {
    "auto": Auto(),
    "bayes": Bayes(),
    "ipw": NuclearNorm(weights=LowRankPropensity(trim="re-estimate", t=0.1)),
    "soft-impute": NuclearNorm(),
    "max-norm": MaxNorm(),
    "weighted-trace": NuclearNorm(by_rates=True),
    "spectral": Spectral(),
}


def resolve(method: Any) -> Method:
    if isinstance(method, Method):
        return method
    name = method.strip().lower().replace("_", "-") if isinstance(method, str) else None
    if name in PRESETS:
        return PRESETS[name]
    raise InputError(
        f"Unknown method {method!r}. Choose one of {', '.join(PRESETS)}, or give settings such as rankfill.Bayes()."
    )

"""The thirteen estimators in the tables of Mao, Wong and Chen, uncentred as published. See docs/paper.md."""

from collections.abc import Mapping
from types import MappingProxyType

from rankfill.methods.base import Method
from rankfill.methods.nuclear_norm import NuclearNorm
from rankfill.methods.spectral import Spectral
from rankfill.propensity import LowRankPropensity

__all__ = ["VARIANTS"]


def _weighted(prefix: str, intercept: bool) -> dict[str, Method]:
    mechanisms = {}
    for t in (0.05, 0.1):
        mechanisms[f"win-{t}"] = LowRankPropensity(trim="winsorise", t=t, intercept=intercept)
        mechanisms[f"beta-{t}"] = LowRankPropensity(trim="re-estimate", t=t, intercept=intercept)
    mechanisms["alpha"] = LowRankPropensity(trim=None, intercept=intercept)
    return {prefix + name: NuclearNorm(weights=mechanism, center=False) for name, mechanism in mechanisms.items()}


VARIANTS: Mapping[str, Method] = MappingProxyType(
    {
        **_weighted("", intercept=True),
        **_weighted("1bit-", intercept=False),
        "NW": NuclearNorm(by_rates=True, center=False),
        "KLT": Spectral(soft=True, center=False),
        "MHT": NuclearNorm(center=False),
    }
)

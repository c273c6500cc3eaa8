"""What a convex solver can prove about its answer."""

from dataclasses import dataclass

from rankfill.common.stopping import Stop


@dataclass(frozen=True)
class Certificate:
    """`objective` exceeds the optimum by at most `absolute_gap`; `gap` is the relative figure held against `tol`.

    `estimated` says that an operator norm in the bound came from Lanczos iteration, which approaches it from
    below, and not from a full eigendecomposition. `infeasibility` is the most by which a constraint is broken.
    """

    objective: float
    gap: float
    absolute_gap: float
    reason: Stop
    iterations: int
    estimated: bool = False
    infeasibility: float = 0.0

    @property
    def converged(self) -> bool:
        return self.reason.converged

    def __str__(self) -> str:
        gap = f"relative gap {self.gap:.1e}"
        if self.estimated:
            gap = f"estimated {gap}"
        broken = f", constraints met to {self.infeasibility:.1e}" if self.infeasibility else ""
        return f"{self.reason.verdict} in {self.iterations} iterations: objective {self.objective:.6g}, {gap}{broken}"

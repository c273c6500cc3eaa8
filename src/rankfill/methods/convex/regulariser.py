"""What holds the factors back, and the lower bound on the optimum that goes with it."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.engine import tables
from rankfill.methods.convex.residuals import Residuals


@dataclass(frozen=True, eq=False)
class Regulariser:
    """ridge/2 · (Σ r_i ‖u_i‖² + Σ c_j ‖v_j‖²), with every ‖u_i‖² and ‖v_j‖² at most `cap`. r and c are the `rates`.

    Without a cap, its least value over factorisations is ridge · ‖R^½ A C^½‖*. The cap is a bound on the max norm.
    """

    ridge: float
    rates: tuple[Floats, Floats]
    cap: float = np.inf

    @property
    def capped(self) -> bool:
        return bool(np.isfinite(self.cap))

    def transposed(self) -> Self:
        return replace(self, rates=self.rates[::-1])

    def value(self, left: Floats, right: Floats) -> float:
        lengths = (np.einsum("ij,ij->i", side, side) for side in (left, right))
        return self.ridge / 2 * sum(float(rates @ length) for rates, length in zip(self.rates, lengths, strict=True))

    def principal(self, left: Floats, right: Floats) -> tuple[Floats, Floats]:
        """The same product in orthogonal dimensions, strongest first, at no greater cost and within the cap."""
        if self.capped:
            values, vectors = np.linalg.eigh(tables.gram(left, left) + tables.gram(right, right))
            nonzero = values > 10 * np.finfo(left.dtype).eps * values.max(initial=0)
            rotation = vectors[:, nonzero][:, ::-1]
            return self.within_cap(tables.times(left, rotation)), self.within_cap(tables.times(right, rotation))

        roots = [np.sqrt(rates).astype(left.dtype) for rates in self.rates]
        if all((root == 1).all() for root in roots):
            return tables.balance(left, right)[:2]
        left, right, _ = tables.balance(tables.scaled(left, roots[0]), tables.scaled(right, roots[1]))
        return tables.scaled(left, 1 / roots[0]), tables.scaled(right, 1 / roots[1])

    def within_cap(self, side: Floats) -> Floats:
        """The factors, with any that are too long scaled back to the cap."""
        if not self.capped:
            return side
        squared_lengths = np.einsum("ij,ij->i", side, side)
        return tables.scaled(side, np.sqrt(self.cap / np.maximum(squared_lengths, self.cap)))

    def multipliers(self, residuals: Residuals, left: Floats, right: Floats, slack: float) -> list[Floats]:
        """The ridge that each row and column feels, its cap's multiplier included.

        Each is at least so large that together they could cost the bound `slack`, which keeps their inverses finite.
        """
        ridges = [self.ridge * rates for rates in self.rates]
        if not self.capped:
            return ridges
        floor = 2 * slack / (self.cap * (len(left) + len(right)))
        pulls = residuals.times(right), residuals.times(left, transposed=True)
        return [
            np.maximum(ridge, np.linalg.norm(pull, axis=1) / np.sqrt(self.cap) + floor)
            for ridge, pull in zip(ridges, pulls, strict=True)
        ]

    def lower_bound(self, residuals: Residuals, multipliers: list[Floats], norm: float) -> float:
        """The dual objective at a multiple of G. `norm` is ‖diag(a)^−½ G diag(b)^−½‖op for the multipliers a and b.

        [[diag a, −G], [−Gᵀ, diag b]] is positive semidefinite once a and b are multiplied by that norm.
        """

        def dual(share: float) -> float:
            value = share * residuals.along - share**2 * residuals.loss
            if self.capped:
                for multiplier, rates in zip(multipliers, self.rates, strict=True):
                    value -= self.cap / 2 * np.maximum(share * norm * multiplier - self.ridge * rates, 0).sum()
            return float(value)

        shares = [1 / max(norm, 1)]
        if self.capped and residuals.loss > 0:
            cap_cost = self.cap / 2 * norm * sum(multiplier.sum() for multiplier in multipliers)
            shares += [0.0, 1.0, max(0.0, (residuals.along - cap_cost) / (2 * residuals.loss))]
        return max(map(dual, shares))

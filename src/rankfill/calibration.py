"""Conformal intervals."""

from dataclasses import dataclass

from rankfill.arrays import Floats, Integers
from rankfill.data import Observations
from rankfill.fitting import Recipe
from rankfill.model import Model
from rankfill.records import stored


@stored("calibration")
@dataclass(frozen=True, eq=False)
class Calibration:
    def score_interval(self, model: Model, rows: Integers, columns: Integers, level: float) -> tuple[Floats, Floats]:
        raise NotImplementedError

    def check(self, model: Model) -> None:
        raise NotImplementedError


def calibrate(recipe: Recipe, data: Observations, model: Model) -> Calibration:
    raise NotImplementedError

"""A random effect for each unit, where rows share units and have no times."""

from rankfill.auto.candidates.base import Candidate, Context, Variant, has_time_model, on_power_scale
from rankfill.methods.base import Problem
from rankfill.methods.training import fits_one_gaussian
from rankfill.methods.units.method import UnitEffects, modelled_slots


class UnitEffectsCandidate(Candidate):
    def supports(self, problem: Problem) -> bool:
        units = problem.schema.units
        if units is None or units.axis != "rows" or has_time_model(problem) or not super().supports(problem):
            return False
        return fits_one_gaussian(problem) and len(modelled_slots(problem)) > 0

    def variants(self, context: Context) -> list[Variant]:
        effects = Variant("unit effects", UnitEffects())
        return [effects, *on_power_scale(effects, context, refines=True)]

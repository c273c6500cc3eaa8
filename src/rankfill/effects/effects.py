"""Treatment effects in a panel: what was observed, less what the untreated cells say would have been."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import polars as pl
from scipy.special import stdtrit

from rankfill.auto.ensemble import StackedEnsemble
from rankfill.auto.method import Auto
from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.progress import announce
from rankfill.common.settings import require_count, require_level
from rankfill.common.stopping import quietly
from rankfill.data.labels import label_series
from rankfill.data.schema import listed
from rankfill.effects.treatment import Treatment, of_cells, of_column
from rankfill.engine import threads as threading
from rankfill.errors import InputError
from rankfill.methods.base import Problem
from rankfill.methods.scorer import Scorer
from rankfill.model.posing import pose
from rankfill.model.settings import Options
from rankfill.tables.observations import Observations
from rankfill.tables.rebuilding import in_library_of

_LITTLE_HISTORY = 5
_FEWEST_DONORS = 3
_FOLDS = 6
_MOST_HIDDEN = 1 / 3  # of the untreated units, in one placebo fit
_FEWEST_PLACEBOS = 60
_MOST_PLACEBOS = 200
_SHOWN_PERIODS = 24


@dataclass(frozen=True, eq=False, repr=False)
class Effect:
    """The mean effect on the treated cells. `interval` is (low, high), at `level`.

    `by_period` has a row for each period since a unit's treatment began. Those before it compare the observed values
    with the fit. `cells` has a row for each treated cell, and `placebos` the mean error of each placebo unit.
    """

    estimate: float
    standard_error: float
    interval: tuple[float, float]
    level: float
    by_period: Any
    cells: Any
    placebos: Floats
    method: str
    notes: tuple[str, ...]
    periods: pl.DataFrame = field(repr=False)

    def to_json(self) -> dict[str, Any]:
        named = {name: getattr(self, name) for name in ("estimate", "standard_error", "interval", "level", "method")}
        return named | {"placebos": len(self.placebos), "by_period": self.periods.to_dicts(), "notes": list(self.notes)}

    def __repr__(self) -> str:
        after = self.periods.filter(pl.col("since") >= 0).select("since", "units", "effect", "low", "high")
        lines = [
            f"Mean effect on {len(self.cells):,} treated cells: {self.estimate:.4g}",
            f"  standard error {self.standard_error:.3g}, from {len(self.placebos):,} placebos",
            f"  {self.level:.0%} interval {self.interval[0]:.4g} to {self.interval[1]:.4g}",
            f"  completed by {self.method}",
            f"  {'since':>5} {'units':>6} {'effect':>10} {'low':>10} {'high':>10}",
        ]
        for since, units, *numbers in after.head(_SHOWN_PERIODS).rows():
            figures = " ".join(f"{np.nan if number is None else number:>10.4g}" for number in numbers)
            lines.append(f"  {since:>5} {units:>6} {figures}")
        if len(after) > _SHOWN_PERIODS:
            lines.append(f"  and {len(after) - _SHOWN_PERIODS} more periods")
        return "\n".join([*lines, *(f"  note: {note}" for note in self.notes)])


@dataclass(frozen=True, eq=False)
class _Placebos:
    """`errors` is (placebos, periods), with NaN outside each one's block.

    `mimicked` has the treated unit whose block each was given. `donor_count` untreated units gave them.
    """

    errors: Floats
    mimicked: Integers
    donor_count: int

    @property
    def mean_errors(self) -> Floats:
        return np.asarray(np.nanmean(self.errors, axis=1))

    def t_quantile(self, level: float) -> float:
        degrees_of_freedom = min(self.donor_count, len(self.errors)) - 1
        return float(stdtrit(degrees_of_freedom, (1 + level) / 2))


def effect(
    data: Any,
    treated: Any,
    *,
    value: Any = None,
    order: Any = None,
    group: Any = None,
    level: float = 0.95,
    placebos: int | None = None,
    log: bool = False,
    seed: int = 0,
    threads: int | None = None,
) -> Effect:
    """The mean of observed less completed over the treated cells, which neither the fit nor its validation sees.

    Either `data` is one outcome by unit and period and `treated` a set of its cells, given as for `skip`; or it has a
    row for each unit and period, `treated` names the column that marks them, and `value` the outcome's.

    The standard error comes from placebos: untreated units that are given a treated unit's block. `placebos` is how
    many, and `log` takes effects on the logarithm.
    """
    require_level(level)
    if placebos is not None:
        require_count("placebos", placebos, 2)
    given = Observations.of(data, order=order, group=group)
    given = given.carrying(given.schema.numeric_keys)
    panel = of_column(given, treated, value) if isinstance(treated, str) else of_cells(given, treated)
    if log:
        panel = _on_log_scale(panel)
    counted, notes = _counted(panel)
    if log:
        notes += ("Effects are on the natural logarithm: −0.1 is about 10% less.",)

    # Who was treated, and when, is no news of the outcome, so the mask stays out of the prior.
    options = Options(Auto(column_scales=False, mechanism=False), seed=seed)
    with threading.using(threads):
        problem = pose(options, panel.without(panel.treated), None).with_mechanism()
        scorer = options.method.fit(problem)
        completed = _predict_panel(scorer, panel)
        placebo_fits = _fit_placebos(panel, counted, problem, scorer, placebos, np.random.default_rng(seed))

    estimate = float((panel.values - completed)[counted].mean())
    standard_error = _standard_error(counted, placebo_fits)
    half_width = placebo_fits.t_quantile(level) * standard_error
    periods = _effects_by_period(panel, counted, completed, placebo_fits, level)
    return Effect(
        estimate=estimate,
        standard_error=standard_error,
        interval=(estimate - half_width, estimate + half_width),
        level=level,
        by_period=in_library_of(given, periods),
        cells=in_library_of(given, _effects_by_cell(panel, counted, completed)),
        placebos=placebo_fits.mean_errors,
        method=scorer.description,
        notes=notes,
        periods=periods,
    )


def _on_log_scale(panel: Treatment) -> Treatment:
    if np.any(panel.values <= 0):
        raise InputError("The log scale needs values above zero. Leave it out, or mark those cells as missing.")
    return replace(panel, values=np.log(panel.values))


def _predict_panel(scorer: Scorer, panel: Treatment) -> Floats:
    return scorer.predict(np.arange(len(panel.units))[:, None], np.arange(len(panel.periods)))


def _counted(panel: Treatment) -> tuple[Booleans, tuple[str, ...]]:
    """The treated cells that have a value and something to be compared with, and notes on the others."""
    counted = panel.treated & ~np.isnan(panel.values)
    if not counted.any():
        raise InputError("No treated cell has a value. Mark the cells from the start of each unit's treatment.")

    untreated = panel.untreated
    treated_units = counted.any(axis=1)
    comparable_units = untreated.any(axis=1)
    comparable_periods = untreated.any(axis=0)
    before_treatment = ~np.maximum.accumulate(panel.treated, axis=1)
    history = np.sum(untreated & before_treatment, axis=1)

    notes = []
    for labels, marks, note in (
        (panel.units, treated_units & ~comparable_units, "Left out, since they have no untreated value"),
        (panel.periods, counted.any(axis=0) & ~comparable_periods, "Left out, since no unit was untreated then"),
        (
            panel.units,
            treated_units & comparable_units & (history < _LITTLE_HISTORY),
            f"With under {_LITTLE_HISTORY} values before treatment, these rest on little history",
        ),
    ):
        if marks.any():
            notes.append(f"{note}: {listed(labels.take(np.flatnonzero(marks)).tolist())}.")

    counted &= np.outer(comparable_units, comparable_periods)
    if not counted.any():
        raise InputError(f"No treated cell can be compared with anything. {' '.join(notes)} Add untreated cells.")
    return counted, tuple(notes)


def _standard_error(counted: Booleans, placebos: _Placebos) -> float:
    """Of the mean effect. Each placebo's total error stands for that of one treated unit."""
    cell_counts = counted.sum(axis=1)
    unit_count = np.count_nonzero(cell_counts)
    total_errors = placebos.mean_errors * cell_counts[placebos.mimicked]
    # The treated units are all completed from the same donors, so their errors are correlated.
    inflation = 1 + (unit_count - 1) / placebos.donor_count
    return float(np.sqrt(inflation * unit_count * np.mean(total_errors**2)) / cell_counts.sum())


def _effects_by_period(
    panel: Treatment, counted: Booleans, completed: Floats, placebos: _Placebos, level: float
) -> pl.DataFrame:
    """The event study: means over the treated units, by periods since each one's treatment began."""
    starts = np.where(panel.treated.any(axis=1), panel.treated.argmax(axis=1), 0)
    since = np.arange(panel.values.shape[1]) - starts[:, None]
    before_treatment = counted.any(axis=1, keepdims=True) & (since < 0) & ~np.isnan(panel.values)
    shown = counted | before_treatment
    cells = pl.DataFrame({"since": since[shown], "observed": panel.values[shown], "completed": completed[shown]})

    in_block = ~np.isnan(placebos.errors)
    squares = pl.DataFrame({"since": since[placebos.mimicked][in_block], "square": placebos.errors[in_block] ** 2})
    inflation = 1 + (pl.col("units") - 1) / placebos.donor_count
    standard_error = (pl.col("square") * inflation / pl.col("units")).sqrt()
    half_width = placebos.t_quantile(level) * pl.col("standard_error")

    return (
        cells.group_by("since")
        .agg(pl.len().alias("units"), pl.mean("observed", "completed"))
        .join(squares.group_by("since").mean(), "since", how="left")
        .with_columns(effect=pl.col("observed") - pl.col("completed"), standard_error=standard_error)
        .with_columns(low=pl.col("effect") - half_width, high=pl.col("effect") + half_width)
        .drop("square")
        .sort("since")
    )


def _effects_by_cell(panel: Treatment, counted: Booleans, completed: Floats) -> pl.DataFrame:
    units, periods = np.nonzero(counted)
    return pl.DataFrame(
        {
            "unit": label_series(panel.units.take(units)),
            "period": label_series(panel.periods.take(periods)),
            "observed": panel.values[counted],
            "completed": completed[counted],
            "effect": panel.values[counted] - completed[counted],
        }
    )


def _fit_placebos(
    panel: Treatment,
    counted: Booleans,
    problem: Problem,
    scorer: Scorer,
    count: int | None,
    random: np.random.Generator,
) -> _Placebos:
    """Hide the treated units' blocks, in turn, from donors, and complete them.

    The placebos of a fold share a fit, at the ensemble weights that the real one chose.
    """
    untreated = panel.untreated
    treated_units = np.flatnonzero(counted.any(axis=1))
    donors, are_treated_later = _donors(panel, counted)
    folds = _placebo_folds(panel, treated_units, donors, count, random)
    fold_starts = np.cumsum([0, *map(len, folds)])
    mimicked = treated_units[np.arange(fold_starts[-1]) % len(treated_units)]

    def errors_of(fold: int) -> Floats:
        units = folds[fold]
        originals = mimicked[fold_starts[fold] : fold_starts[fold + 1]]
        shifts = np.zeros(len(units), int)
        if are_treated_later:
            shifts = _shifts_into_history(untreated[units], panel.treated[originals], counted[originals])

        hidden = np.zeros_like(untreated)
        hidden[units] = _shifted(panel.treated[originals], -shifts, False) & untreated[units]
        hidden[units, untreated[units].argmax(axis=1)] = False  # each keeps its first value
        refit = _refit_without(hidden, problem, scorer)
        announce("placebos", fold, len(folds))

        errors = np.where(hidden, panel.values - _predict_panel(refit, panel), np.nan)[units]
        return np.where(counted[originals], _shifted(errors, shifts, np.nan), np.nan)

    errors = np.vstack(threading.each(errors_of, range(len(folds))))
    usable = ~np.isnan(errors).all(axis=1)
    if usable.sum() < 2:
        raise InputError("Too few untreated units have values in the treated periods to give placebos. Add more units.")
    return _Placebos(errors[usable], mimicked[usable], len(donors))


def _donors(panel: Treatment, counted: Booleans) -> tuple[Integers, bool]:
    """The units that serve as placebos, and whether treated ones had to be taken.

    Where nearly all are treated in the end, their last untreated periods serve.
    """
    untreated = panel.untreated
    has_history = untreated.sum(axis=1) > 1
    never_treated = ~panel.treated.any(axis=1)
    seen_in_treated_periods = np.any(untreated & counted.any(axis=0), axis=1)
    donors = np.flatnonzero(never_treated & seen_in_treated_periods & has_history)
    if len(donors) >= _FEWEST_DONORS:
        return donors, False

    donors = np.flatnonzero(has_history)
    if len(donors) < _FEWEST_DONORS:
        raise InputError(
            f"A standard error needs at least {_FEWEST_DONORS} units with untreated values. Add more units."
        )
    return donors, True


def _placebo_folds(
    panel: Treatment, treated_units: Integers, donors: Integers, count: int | None, random: np.random.Generator
) -> list[Integers]:
    """The donors of each fit, `count` in all. Every donor is used once before any is used again."""
    if count is None:
        # With one block for all treated units, a donor's second turn would add nothing.
        share_one_block = len(np.unique(panel.treated[treated_units], axis=0)) == 1
        fewest = 0 if share_one_block else _FEWEST_PLACEBOS
        count = min(max(len(donors), fewest), _MOST_PLACEBOS)

    wanted_size = max(len(treated_units), np.ceil(len(donors) / _FOLDS))
    fold_size = int(np.clip(wanted_size, 1, _MOST_HIDDEN * len(donors)))
    folds = []
    for done in range(0, count, len(donors)):
        shuffled = random.permutation(donors)[: count - done]
        folds += np.array_split(shuffled, math.ceil(len(shuffled) / fold_size))
    return folds


def _shifts_into_history(untreated: Booleans, treated: Booleans, counted: Booleans) -> Integers:
    """How much earlier each block must start to cover its donor's last untreated periods, but at most half of them.

    `untreated` has a row for each donor, and the others one for the treated unit that it mimics.
    """
    history_ends = untreated.shape[1] - untreated[:, ::-1].argmax(axis=1)
    block_lengths = np.minimum(counted.sum(axis=1), history_ends // 2)
    return np.asarray(treated.argmax(axis=1) - (history_ends - block_lengths))


def _refit_without(hidden: Booleans, problem: Problem, scorer: Scorer) -> Scorer:
    hidden_cells = hidden[problem.data.rows, problem.data.columns]
    reduced = replace(problem.without(hidden_cells), mechanism=problem.mechanism)
    with quietly():
        return scorer.refitted(reduced) if isinstance(scorer, StackedEnsemble) else scorer.method.fit(reduced)


def _shifted(trajectories: Any, shifts: Integers, padding: Any) -> Any:
    """Each trajectory moved later by its shift."""
    sources = np.arange(trajectories.shape[1]) - shifts[:, None]
    inside = (sources >= 0) & (sources < trajectories.shape[1])
    return np.where(inside, np.take_along_axis(trajectories, np.where(inside, sources, 0), axis=1), padding)

"""Treatment effects in a panel: what was observed, less what the untreated cells say would have been."""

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
_FOLDS, _MOST_HIDDEN = 6, 1 / 3  # of the untreated units, in one placebo fit
_FEWEST_PLACEBOS, _MOST_PLACEBOS = 60, 200
_SHOWN_PERIODS = 24


@dataclass(frozen=True, eq=False, repr=False)
class Effect:
    """The mean effect on the treated cells. `interval` is (low, high), at `level`.

    `by_period` has a line for each period since a unit's treatment began. Those before it compare the observed values
    with the fit. `cells` has a line for each treated cell, and `placebos` the mean error of each placebo unit.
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
            lines.append(
                f"  {since:>5} {units:>6} " + " ".join(f"{np.nan if each is None else each:>10.4g}" for each in numbers)
            )
        lines += [f"  and {len(after) - _SHOWN_PERIODS} more periods"] * (len(after) > _SHOWN_PERIODS)
        return "\n".join([*lines, *(f"  note: {note}" for note in self.notes)])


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
    """The mean of observed less completed over the treated cells, which are hidden from the fit and from its check.

    Either `data` is one outcome by unit and period and `treated` a set of its cells, given as for `skip`; or it has a
    row for each unit and period, `treated` names the column that marks them, and `value` the outcome's.

    The standard error comes from placebos: untreated units that are given a treated unit's block. `placebos` is how
    many, and `log` takes effects on the logarithm.
    """
    require_level(level)
    if placebos is not None:
        require_count("placebos", placebos, 2)
    given = Observations.of(data, order=order, group=group)
    panel = of_column(given, treated, value) if isinstance(treated, str) else of_cells(given, treated)
    if log and np.any(panel.values <= 0):
        raise InputError("The log scale needs values above zero. Leave it out, or mark those cells as missing.")
    panel = replace(panel, values=np.log(panel.values)) if log else panel
    counted, notes = _counted(panel)
    starts = np.where(panel.treated.any(axis=1), panel.treated.argmax(axis=1), 0)
    since = np.arange(panel.values.shape[1]) - starts[:, None]

    # Who was treated, and when, is no news of the outcome, so the mask stays out of the prior.
    options = Options(Auto(column_scales=False, mechanism=False), seed=seed)
    with threading.using(threads):
        problem = pose(options, panel.without(panel.treated), None).with_mechanism()
        scorer = options.method.fit(problem)
        completed = _grid(scorer, panel)
        errors, donors = _placebo_errors(panel, counted, problem, scorer, placebos, np.random.default_rng(seed))

    units, effects = np.flatnonzero(counted.any(axis=1)), panel.values - completed
    patterns, found = units[np.arange(len(errors)) % len(units)], ~np.isnan(errors).all(axis=1)
    errors, patterns = errors[found], patterns[found]
    means, sizes = np.nanmean(errors, axis=1), counted.sum(axis=1)
    shared, reach = 1 + (len(units) - 1) / donors, stdtrit(min(donors, len(errors)) - 1, (1 + level) / 2)
    estimate = float(effects[counted].mean())
    error = float(np.sqrt(shared * len(units) * np.mean((means * sizes[patterns]) ** 2)) / sizes.sum())

    shown = counted | (counted.any(axis=1, keepdims=True) & (since < 0) & ~np.isnan(panel.values))
    cells = pl.DataFrame({"since": since[shown], "observed": panel.values[shown], "completed": completed[shown]})
    squares = pl.DataFrame({"since": since[patterns][~np.isnan(errors)], "square": errors[~np.isnan(errors)] ** 2})
    spread = (pl.col("square") * (1 + (pl.col("units") - 1) / donors) / pl.col("units")).sqrt()
    notes += ("Effects are on the natural logarithm: −0.1 is about 10% less.",) * log
    periods = (
        cells.group_by("since")
        .agg(pl.len().alias("units"), pl.mean("observed", "completed"))
        .join(squares.group_by("since").mean(), "since", how="left")
        .with_columns(effect=pl.col("observed") - pl.col("completed"), standard_error=spread)
        .with_columns(
            low=pl.col("effect") - reach * pl.col("standard_error"),
            high=pl.col("effect") + reach * pl.col("standard_error"),
        )
        .drop("square")
        .sort("since")
    )
    rows, columns = np.nonzero(counted)
    each = {"unit": label_series(panel.units.take(rows)), "period": label_series(panel.periods.take(columns))}
    numbers = {"observed": panel.values[counted], "completed": completed[counted], "effect": effects[counted]}
    frames = (in_library_of(given, frame) for frame in (periods, pl.DataFrame(each | numbers)))
    ends = float(estimate - reach * error), float(estimate + reach * error)
    return Effect(estimate, error, ends, level, next(frames), next(frames), means, scorer.description, notes, periods)


def _grid(scorer: Scorer, panel: Treatment) -> Floats:
    return scorer.predict(np.arange(len(panel.units))[:, None], np.arange(len(panel.periods)))


def _counted(panel: Treatment) -> tuple[Booleans, tuple[str, ...]]:
    """The treated cells that have a value and something to be compared with, and notes on the others."""
    seen, notes = ~np.isnan(panel.values), []
    counted, untreated = panel.treated & seen, seen & ~panel.treated
    if not counted.any():
        raise InputError("No treated cell has a value. Mark the cells from the start of each unit's treatment.")
    history = np.sum(untreated & ~np.maximum.accumulate(panel.treated, axis=1), axis=1)
    for labels, marks, note in (
        (panel.units, counted.any(axis=1) & ~untreated.any(axis=1), "Left out, since they have no untreated value"),
        (panel.periods, counted.any(axis=0) & ~untreated.any(axis=0), "Left out, since no unit was untreated then"),
        (
            panel.units,
            counted.any(axis=1) & untreated.any(axis=1) & (history < _LITTLE_HISTORY),
            f"With under {_LITTLE_HISTORY} values before treatment, these rest on little history",
        ),
    ):
        if marks.any():
            notes.append(f"{note}: {listed(labels.take(np.flatnonzero(marks)).tolist())}.")
    counted &= untreated.any(axis=1, keepdims=True) & untreated.any(axis=0)
    if not counted.any():
        raise InputError(f"No treated cell can be compared with anything. {' '.join(notes)} Add untreated cells.")
    return counted, tuple(notes)


def _placebo_errors(
    panel: Treatment,
    counted: Booleans,
    problem: Problem,
    scorer: Scorer,
    count: int | None,
    random: np.random.Generator,
) -> tuple[Floats, int]:
    """(placebos, periods) with NaN outside each one's block, and the number of units that gave them.

    The blocks are the treated units' in turn. Several placebos share a fit, at the weights that the real one chose.
    """
    untreated, blocks = ~np.isnan(panel.values) & ~panel.treated, np.flatnonzero(counted.any(axis=1))
    donors = np.flatnonzero(
        ~panel.treated.any(axis=1) & np.any(untreated & counted.any(axis=0), axis=1) & (untreated.sum(axis=1) > 1)
    )
    if late := len(donors) < _FEWEST_DONORS:  # nearly all are treated in the end, so their last untreated periods serve
        donors = np.flatnonzero(untreated.sum(axis=1) > 1)
    if len(donors) < _FEWEST_DONORS:
        raise InputError(
            f"A standard error needs at least {_FEWEST_DONORS} units with untreated values. Add more units."
        )
    alike = len(np.unique(panel.treated[blocks], axis=0)) == 1
    count = count or min(max(len(donors), 0 if alike else _FEWEST_PLACEBOS), _MOST_PLACEBOS)
    size = int(np.clip(max(len(blocks), np.ceil(len(donors) / _FOLDS)), 1, _MOST_HIDDEN * len(donors)))
    rounds = [random.permutation(donors)[: count - done] for done in range(0, count, len(donors))]
    folds = [part for each in rounds for part in np.array_split(each, -(-len(each) // size))]
    firsts, data = np.cumsum([0, *map(len, folds)]), problem.data

    def errors_of(fold: int) -> Floats:
        units, hidden = folds[fold], np.zeros_like(untreated)
        own = blocks[(firsts[fold] + np.arange(len(units))) % len(blocks)]
        shifts = np.zeros(len(units), int)
        if late:
            lasts = untreated.shape[1] - untreated[units, ::-1].argmax(axis=1)
            shifts = panel.treated[own].argmax(axis=1) - (lasts - np.minimum(counted[own].sum(axis=1), lasts // 2))
        hidden[units] = _rolled(panel.treated[own], -shifts, False) & untreated[units]
        hidden[units, untreated[units].argmax(axis=1)] = False  # each keeps its first value
        part = replace(problem.without(hidden[data.rows, data.columns]), mechanism=problem.mechanism)
        with quietly():
            refit = scorer.refitted(part) if isinstance(scorer, StackedEnsemble) else scorer.method.fit(part)
        announce("placebos", fold, len(folds))
        found = _rolled(np.where(hidden, panel.values - _grid(refit, panel), np.nan)[units], shifts, np.nan)
        return np.where(counted[own], found, np.nan)

    errors = np.vstack(threading.each(errors_of, range(len(folds))))
    if np.sum(~np.isnan(errors).all(axis=1)) < 2:
        raise InputError("Too few untreated units have values in the treated periods to give placebos. Add more units.")
    return errors, len(donors)


def _rolled(lines: Any, shifts: Integers, empty: Any) -> Any:
    """Each line moved later by its shift."""
    sources = np.arange(lines.shape[1]) - shifts[:, None]
    inside = (sources >= 0) & (sources < lines.shape[1])
    return np.where(inside, np.take_along_axis(lines, sources * inside, axis=1), empty)

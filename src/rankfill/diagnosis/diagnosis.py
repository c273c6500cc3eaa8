"""What kind of missingness a table has, and what to do about it."""

import textwrap
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from rankfill.common.arrays import Floats, Integers
from rankfill.common.settings import require_choice, require_count
from rankfill.data.labels import Labels
from rankfill.diagnosis import patterns, selection
from rankfill.diagnosis.advice import ORDERED, advise
from rankfill.engine import threads
from rankfill.engine.layout import lay_out
from rankfill.errors import InputError
from rankfill.model.posing import require_above_zero, skipping
from rankfill.tables.observations import Observations
from rankfill.transforms.encoding import Encoding
from rankfill.transforms.scaling import standard_units
from rankfill.validation.sampling import Unobserved, effective_size, fit_mechanism, importance_weights

_SIGNIFICANT = 0.01
_CENSORED = 0.62
_NAMED = 5


@dataclass(frozen=True)
class LineCounts:
    """Observed cells in a row, or in a column. `examples` names the first few empty ones."""

    minimum: int
    median: float
    mean: float
    maximum: int
    empty: int
    examples: tuple[str, ...]


@dataclass(frozen=True)
class Group:
    """Rows and columns that observed cells join up, with the first of each by name."""

    rows: int
    columns: int
    row: str
    column: str


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """docs/trust.md defines each figure. `pattern` is "complete", "uniform", "row-by-column" or "low-rank"."""

    shape: tuple[int, int]
    observed: int
    rate: float
    row_counts: LineCounts
    column_counts: LineCounts
    gamma: float
    pattern: str
    p_uniform: float
    p_row_by_column: float
    effective_size: float
    group_count: int
    groups: tuple[Group, ...]  # the largest few
    value_correlation: float | None
    missing_lower: float | None
    censored: bool
    advice: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        """Plain values, ready for `json.dumps`."""
        return asdict(self)

    def facts(self) -> dict[str, str]:
        """The figures in words, by name."""
        lines = {
            f"cells a {side}": f"{counts.minimum:,}"
            + (f" to {counts.maximum:,}, median {counts.median:,.0f}" if counts.maximum > counts.minimum else "")
            + (f"; {counts.empty:,} empty" if counts.empty else "")
            for side, counts in (("row", self.row_counts), ("column", self.column_counts))
        }
        lines |= {
            "unevenness": f"γ = {self.gamma:.2f} (1 is even)",
            "pattern": self.pattern,
            "uniform?": _p(self.p_uniform),
            "row-by-column?": _p(self.p_row_by_column),
            "effective size": f"{self.effective_size:,.0f} cells ({self.effective_size / self.observed:.0%})",
            "groups": "all connected" if self.group_count == 1 else f"{self.group_count:,}, which share no cell",
        }
        if self.value_correlation is not None:
            lines["values"] = f"rank correlation with propensity {self.value_correlation:+.2f}"
        return lines

    def __repr__(self) -> str:
        title = (
            f"Diagnosis of {self.shape[0]:,} × {self.shape[1]:,} with {self.observed:,} cells ({100 * self.rate:.3g}%)"
        )
        facts = [f"  {name:<15} {text}" for name, text in self.facts().items()]
        advice = [textwrap.fill(text, 88, break_on_hyphens=False) for text in self.advice]
        return "\n".join([title, *facts, "", *advice])


def _p(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.2g}"


def _line_counts(counts: Integers, labels: Labels) -> LineCounts:
    empty = np.flatnonzero(counts == 0)
    middle = float(np.median(counts)), float(counts.mean())
    examples = tuple(map(labels.show, empty[:_NAMED]))
    return LineCounts(int(counts.min()), middle[0], middle[1], int(counts.max()), len(empty), examples)


def _groups(data: Observations, counts: list[Integers]) -> tuple[int, tuple[Group, ...]]:
    rows, columns = (np.flatnonzero(each) for each in counts)
    row_nodes, column_nodes = (np.cumsum(each > 0, dtype=np.int32) - 1 for each in counts)
    edges = row_nodes[data.rows], column_nodes[data.columns] + np.int32(len(rows))
    graph = coo_array((np.ones(len(data), bool), edges), shape=(len(rows) + len(columns),) * 2)
    count, members = connected_components(graph, directed=False)
    largest = np.argsort(-np.bincount(members), kind="stable")[:_NAMED]
    parts = [(rows[members[: len(rows)] == group], columns[members[len(rows) :] == group]) for group in largest]
    return int(count), tuple(
        Group(len(ours), len(theirs), data.row_labels.show(ours[0]), data.column_labels.show(theirs[0]))
        for ours, theirs in parts
    )


def _comparable(train: Observations, values: Floats, columns: Integers) -> Floats:
    """The values in units that the columns share."""
    layout = lay_out(train)
    centres, scales, by_column = standard_units(
        layout.cells, False if train.schema.variables.one_scale else None, False
    )
    slots = layout.columns.at(columns) * by_column
    return np.asarray((values - centres[slots]) / np.where(scales[slots] > 0, scales[slots], 1))


def diagnose(data: Any, *, skip: Any = None, log: bool = False, seed: int = 0) -> Diagnosis:
    """Describe who gets observed, test whether that is uniform, and advise. `skip` and `log` are as in `complete`."""
    require_count("seed", seed, 0)
    require_choice("log", log, (True, False))
    observed, skipped = skipping(Observations.of(data), skip)
    # The gaps of levels and angles count in the mask, but their values are no amounts.
    numeric = ~Encoding(observed.schema.variables, observed.shape[1]).is_encoded
    limits, observed = observed.censored, replace(observed.estimated(), censored=None)
    if not len(observed):
        raise InputError("There is no observed cell, so there is nothing to diagnose. Check what counts as missing.")
    random, shape = np.random.default_rng([seed, 11]), observed.shape
    numbers = numeric[observed.columns]
    some = observed.values[numbers][:: 1 + len(observed) // 1_000_000]
    suggest_log = not log and selection.wants_logarithms(some)
    if log or (suggest_log and observed.values[numbers].min() > 0):
        require_above_zero(observed)
        observed = observed.with_values(np.log(observed.values, out=observed.values.copy(), where=numbers))

    counts: list[Integers] = []
    lengths = []
    for side, name in enumerate(("rows", "columns")):
        counts.append(np.bincount(getattr(observed, name), minlength=shape[side]))
        left_out = getattr(skipped, name) if skipped else np.zeros(0, int)
        lengths.append(shape[1 - side] - np.bincount(left_out, minlength=shape[side]))
    unobserved = Unobserved.sample(observed, skipped, random)
    rate = len(observed) / (len(observed) + unobserved.total)
    rates: list[Floats] = [count / np.maximum(length, 1) for count, length in zip(counts, lengths, strict=True)]
    p_margins = 1 - (1 - min(map(patterns.evenness, counts, lengths))) ** 2

    p_interaction, size, correlation, lower = 1.0, float(len(observed)), None, None
    train, held = patterns.thin(observed, random)
    if unobserved.total and len(held):
        rows, columns = observed.rows[held], observed.columns[held]
        with threads.using():
            mechanism = fit_mechanism(train, skipped, seed)
            p_interaction = patterns.interaction(observed, skipped, rates, held, mechanism, random, seed)
            probabilities, sampled = mechanism.at(rows, columns), mechanism.at(unobserved.rows, unobserved.columns)
            weights = len(observed) / len(held) + importance_weights(probabilities, sampled, unobserved.total)
            size *= effective_size(weights) / len(held)
            train, told, lacking = train.select(numeric[train.columns]), numbers[held], numeric[unobserved.columns]
            if len(train) and lacking.any():
                values = _comparable(train, observed.values[held][told], columns[told])
                correlation = selection.correlation(values, probabilities[told])
                gaps = replace(unobserved, rows=unobserved.rows[lacking], columns=unobserved.columns[lacking])
                lower = (
                    None
                    if observed.schema.variables.are_ratings
                    else selection.probability_of_lower(train, rows[told], columns[told], gaps, seed)
                )

    # Even margins do not make a mask uniform, so either test can reject it. Most of the level goes to the margins.
    p_uniform = min(1.0, p_margins / 0.8, p_interaction / 0.2)
    pattern = "low-rank" if p_interaction < _SIGNIFICANT else "row-by-column"
    if p_uniform >= _SIGNIFICANT:
        pattern = "uniform" if unobserved.total else "complete"
    diagnosis = Diagnosis(
        shape,
        len(observed),
        rate,
        _line_counts(counts[0], observed.row_labels),
        _line_counts(counts[1], observed.column_labels),
        float(np.sqrt(max(each.max() for each in rates) / rate)),
        pattern,
        p_uniform,
        p_interaction,
        size,
        *_groups(observed, counts),
        correlation,
        lower[0] if lower else None,
        lower is not None and lower[0] > max(_CENSORED, 0.5 + 4 * lower[1]),
    )
    moves = correlation is not None and abs(correlation) > max(0.05, 3 / np.sqrt(len(held)))
    if pile := None if limits else selection.pile_at_minimum(some):
        suggest_log = not log and selection.wants_logarithms(some[some > pile[0]])
    advice = advise(diagnosis, moves, suggest_log, pile, order.axis if (order := observed.schema.order) else None)
    return replace(diagnosis, advice=advice + (ORDERED,) * patterns.looks_ordered(observed))

"""What kind of missingness a table has, and what to do about it."""

import textwrap
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.settings import require_choice, require_count
from rankfill.data.labels import Labels
from rankfill.diagnosis import patterns, selection
from rankfill.diagnosis.advice import advise
from rankfill.engine import threads
from rankfill.engine.layout import lay_out
from rankfill.errors import InputError
from rankfill.model.posing import require_above_zero, skipping
from rankfill.model.remarks import ORDERED, looks_ordered
from rankfill.tables.observations import Observations
from rankfill.transforms.encoding import Encoding
from rankfill.transforms.scaling import standard_units
from rankfill.validation.sampling import Unobserved, effective_size, fit_mechanism, importance_weights

_SIGNIFICANCE_LEVEL = 0.01
_CENSORED_PROBABILITY = 0.62  # of a missing cell being predicted lower than an observed one
_MOST_NAMED = 5


@dataclass(frozen=True)
class CellCounts:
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
    row_counts: CellCounts
    column_counts: CellCounts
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
        facts = {
            "cells a row": _format_counts(self.row_counts),
            "cells a column": _format_counts(self.column_counts),
            "unevenness": f"γ = {self.gamma:.2f} (1 is even)",
            "pattern": self.pattern,
            "uniform?": _format_p_value(self.p_uniform),
            "row-by-column?": _format_p_value(self.p_row_by_column),
            "effective size": f"{self.effective_size:,.0f} cells ({self.effective_size / self.observed:.0%})",
            "groups": "all connected" if self.group_count == 1 else f"{self.group_count:,}, which share no cell",
        }
        if self.value_correlation is not None:
            facts["values"] = f"rank correlation with propensity {self.value_correlation:+.2f}"
        return facts

    def __repr__(self) -> str:
        title = (
            f"Diagnosis of {self.shape[0]:,} × {self.shape[1]:,} with {self.observed:,} cells ({100 * self.rate:.3g}%)"
        )
        facts = [f"  {name:<15} {text}" for name, text in self.facts().items()]
        advice = [textwrap.fill(text, 88, break_on_hyphens=False) for text in self.advice]
        return "\n".join([title, *facts, "", *advice])


def _format_p_value(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.2g}"


def _format_counts(counts: CellCounts) -> str:
    text = f"{counts.minimum:,}"
    if counts.maximum > counts.minimum:
        text += f" to {counts.maximum:,}, median {counts.median:,.0f}"
    if counts.empty:
        text += f"; {counts.empty:,} empty"
    return text


@dataclass(frozen=True, eq=False)
class _Margin:
    """For each row, or each column: how many of its cells are observed, and how many apply."""

    counts: Integers
    lengths: Integers

    @property
    def rates(self) -> Floats:
        return self.counts / np.maximum(self.lengths, 1)


@dataclass(frozen=True)
class _Evidence:
    """What propensities say of `held_count` cells that they were fitted without.

    `missing_lower` is a probability and its standard error.
    """

    held_count: int
    effective_size: float
    p_interaction: float = 1.0
    value_correlation: float | None = None
    missing_lower: tuple[float, float] | None = None

    @property
    def looks_censored(self) -> bool:
        if self.missing_lower is None:
            return False
        probability, standard_error = self.missing_lower
        return probability > max(_CENSORED_PROBABILITY, 0.5 + 4 * standard_error)

    @property
    def values_follow_propensity(self) -> bool:
        if self.value_correlation is None:
            return False
        return bool(abs(self.value_correlation) > max(0.05, 3 / np.sqrt(self.held_count)))


def diagnose(data: Any, *, skip: Any = None, log: bool = False, seed: int = 0) -> Diagnosis:
    """Describe who gets observed, test whether that is uniform, and advise. `skip` and `log` are as in `complete`."""
    require_count("seed", seed, 0)
    require_choice("log", log, (True, False))
    observed = Observations.of(data)
    observed, skipped = skipping(observed.carrying(observed.schema.numeric_keys), skip)
    # The gaps of levels and angles count in the mask, but their values are no amounts.
    amount_columns = ~Encoding(observed.schema.variables, observed.shape[1]).is_encoded
    has_stated_limits = bool(observed.censored)
    observed = replace(observed.estimated(), censored=None)
    if not len(observed):
        raise InputError("There is no observed cell, so there is nothing to diagnose. Review what counts as missing.")

    amount_cells = amount_columns[observed.columns]
    value_sample = observed.values[amount_cells][:: 1 + len(observed) // 1_000_000]
    suggest_log = not log and selection.wants_logarithms(value_sample)
    if log or (suggest_log and observed.values[amount_cells].min() > 0):
        require_above_zero(observed)
        observed = observed.with_values(np.log(observed.values, out=observed.values.copy(), where=amount_cells))

    random = np.random.default_rng([seed, 11])
    margins = _margins(observed, skipped)
    unobserved = Unobserved.sample(observed, skipped, random)
    evidence = _held_out_evidence(observed, skipped, unobserved, margins, amount_columns, random, seed)
    diagnosis = _summarise(observed, unobserved, margins, evidence)

    pile = None if has_stated_limits else selection.pile_at_minimum(value_sample)
    if pile:
        suggest_log = not log and selection.wants_logarithms(value_sample[value_sample > pile[0]])
    order = observed.schema.order
    advice = advise(diagnosis, evidence.values_follow_propensity, suggest_log, pile, order.axis if order else None)
    if looks_ordered(observed):
        advice += (ORDERED,)
    return replace(diagnosis, advice=advice)


def _margins(observed: Observations, skipped: Observations | None) -> list[_Margin]:
    """The rows', then the columns'."""
    margins = []
    for side, name in enumerate(("rows", "columns")):
        counts = np.bincount(getattr(observed, name), minlength=observed.shape[side])
        left_out = getattr(skipped, name) if skipped else np.zeros(0, int)
        lengths = observed.shape[1 - side] - np.bincount(left_out, minlength=observed.shape[side])
        margins.append(_Margin(counts, lengths))
    return margins


def _held_out_evidence(
    observed: Observations,
    skipped: Observations | None,
    unobserved: Unobserved,
    margins: list[_Margin],
    amount_columns: Booleans,
    random: np.random.Generator,
    seed: int,
) -> _Evidence:
    train, held = patterns.thin(observed, random)
    if not (unobserved.total and len(held)):
        return _Evidence(len(held), effective_size=float(len(observed)))

    rows, columns = observed.rows[held], observed.columns[held]
    with threads.using():
        mechanism = fit_mechanism(train, skipped, seed)
        rates = [margin.rates for margin in margins]
        p_interaction = patterns.interaction(observed, skipped, rates, held, mechanism, random, seed)

        propensities = mechanism.at(rows, columns)
        sampled_propensities = mechanism.at(unobserved.rows, unobserved.columns)
        weights = len(observed) / len(held) + importance_weights(propensities, sampled_propensities, unobserved.total)
        effective_share = effective_size(weights) / len(held)
        evidence = _Evidence(len(held), len(observed) * effective_share, p_interaction)

        # Whether values have a part in the missingness is judged on the amounts alone.
        train = train.select(amount_columns[train.columns])
        held_amounts = amount_columns[columns]
        missing_amounts = amount_columns[unobserved.columns]
        if not (len(train) and missing_amounts.any()):
            return evidence

        rows, columns = rows[held_amounts], columns[held_amounts]
        values = _in_shared_units(train, observed.values[held][held_amounts], columns)
        evidence = replace(evidence, value_correlation=selection.correlation(values, propensities[held_amounts]))
        if observed.schema.variables.are_ratings:
            return evidence

        gaps = replace(unobserved, rows=unobserved.rows[missing_amounts], columns=unobserved.columns[missing_amounts])
        return replace(evidence, missing_lower=selection.probability_of_lower(train, rows, columns, gaps, seed))


def _in_shared_units(train: Observations, values: Floats, columns: Integers) -> Floats:
    layout = lay_out(train)
    column_scales = False if train.schema.variables.one_scale else None
    centres, scales, by_column = standard_units(layout.cells, column_scales, False, train.schema.regime.is_sparse)
    slots = layout.columns.at(columns) if by_column else np.zeros_like(columns)
    return np.asarray((values - centres[slots]) / np.where(scales[slots] > 0, scales[slots], 1))


def _summarise(
    observed: Observations, unobserved: Unobserved, margins: list[_Margin], evidence: _Evidence
) -> Diagnosis:
    """All but the advice."""
    least_p = min(patterns.evenness(margin.counts, margin.lengths) for margin in margins)
    p_margins = 1 - (1 - least_p) ** 2  # Šidák's correction for the two sides
    # Even margins do not make a mask uniform, so either test can reject it. Most of the level goes to the margins.
    p_uniform = min(1.0, p_margins / 0.8, evidence.p_interaction / 0.2)
    if p_uniform >= _SIGNIFICANCE_LEVEL:
        pattern = "uniform" if unobserved.total else "complete"
    else:
        pattern = "low-rank" if evidence.p_interaction < _SIGNIFICANCE_LEVEL else "row-by-column"

    row_margin, column_margin = margins
    rate = len(observed) / (len(observed) + unobserved.total)
    highest_rate = max(margin.rates.max() for margin in margins)
    group_count, groups = _connected_groups(observed, row_margin.counts, column_margin.counts)
    return Diagnosis(
        shape=observed.shape,
        observed=len(observed),
        rate=rate,
        row_counts=_cell_counts(row_margin.counts, observed.row_labels),
        column_counts=_cell_counts(column_margin.counts, observed.column_labels),
        gamma=float(np.sqrt(highest_rate / rate)),
        pattern=pattern,
        p_uniform=p_uniform,
        p_row_by_column=evidence.p_interaction,
        effective_size=evidence.effective_size,
        group_count=group_count,
        groups=groups,
        value_correlation=evidence.value_correlation,
        missing_lower=evidence.missing_lower[0] if evidence.missing_lower else None,
        censored=evidence.looks_censored,
    )


def _cell_counts(counts: Integers, labels: Labels) -> CellCounts:
    empty = np.flatnonzero(counts == 0)
    return CellCounts(
        minimum=int(counts.min()),
        median=float(np.median(counts)),
        mean=float(counts.mean()),
        maximum=int(counts.max()),
        empty=len(empty),
        examples=tuple(map(labels.show, empty[:_MOST_NAMED])),
    )


def _connected_groups(
    data: Observations, row_counts: Integers, column_counts: Integers
) -> tuple[int, tuple[Group, ...]]:
    """The number of components, and the largest, of the graph in which each observed cell joins its row and column."""
    rows = np.flatnonzero(row_counts)
    columns = np.flatnonzero(column_counts)
    row_nodes = np.cumsum(row_counts > 0, dtype=np.int32) - 1
    column_nodes = np.cumsum(column_counts > 0, dtype=np.int32) - 1 + np.int32(len(rows))
    node_count = len(rows) + len(columns)
    edges = row_nodes[data.rows], column_nodes[data.columns]
    graph = coo_array((np.ones(len(data), bool), edges), shape=(node_count, node_count))
    count, components = connected_components(graph, directed=False)

    groups = []
    for component in np.argsort(-np.bincount(components), kind="stable")[:_MOST_NAMED]:
        group_rows = rows[components[: len(rows)] == component]
        group_columns = columns[components[len(rows) :] == component]
        first_row = data.row_labels.show(group_rows[0])
        first_column = data.column_labels.show(group_columns[0])
        groups.append(Group(len(group_rows), len(group_columns), first_row, first_column))
    return int(count), tuple(groups)

"""The schema's last decisions, which rest on the values: the regime, the variables and their kinds, and the keys."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from rankfill.common.arrays import Floats
from rankfill.data.censored import Censored
from rankfill.data.labels import Labels
from rankfill.data.matrix import Matrix
from rankfill.data.regime import Regime, regime_of
from rankfill.data.schema import Fences, Schema
from rankfill.data.variables import Variables
from rankfill.errors import InputError
from rankfill.kinds import infer_kind
from rankfill.kinds.kind import Kind, Summary
from rankfill.kinds.rating import Rating
from rankfill.tables import outliers
from rankfill.tables.census import Census, RunOnBlocks, local_blocks

_FEWEST_FOR_SCALE = 20  # values, for a variable to show a rating scale of its own
_FEWEST_CONSTANT = 5  # equal values, for a variable to be a constant; on a shared scale, as many as for a scale
_FEWEST_FOR_TWO_POINTS = 100  # values, for a question of yes or no to stand out among ratings
_MOST_SEPARATE = 2000  # variables that are looked at one by one. Past it they are items, and go by their signs


@dataclass(frozen=True, eq=False)
class CellSource:
    """A matrix's cells, wherever they are held. `dense` gives them all at once, where one machine can."""

    run: RunOnBlocks
    labels: tuple[Labels, Labels]
    occupied_area: Callable[[], int]
    dense: Callable[[], Floats] | None = None
    censored: Censored | None = None

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.labels[0]), len(self.labels[1])


def decide_for(matrix: Matrix) -> Schema:
    """A censored cell counts as a value at its limit."""
    cells = matrix.estimated()

    def occupied_area() -> int:
        return int(np.count_nonzero(np.bincount(cells.rows))) * int(np.count_nonzero(np.bincount(cells.columns)))

    def dense() -> Floats:
        whole = np.full(cells.shape, np.nan)
        whole[cells.rows, cells.columns] = cells.values
        return whole

    labels = matrix.row_labels, matrix.column_labels
    return decide(matrix.schema, CellSource(local_blocks(cells), labels, occupied_area, dense, matrix.censored))


def decide(schema: Schema, source: CellSource) -> Schema:
    """Complete a schema that has its columns' roles, any time, and the kinds that were declared or have levels."""
    census = Census(source.run, "columns", source.shape[1])
    pooled = census.pooled()
    schema = replace(schema, regime=_regime(schema, source, pooled))
    if _series_are_rows(schema):
        census = Census(source.run, "rows", source.shape[0])
    variables = _variables(schema, source, census, pooled)

    # A rating typed as 999 must not hide the scale, so the kinds are decided again without any outliers.
    fences = _fences(schema, source, variables, pooled.size)
    if fences is not None:
        census = replace(census, fences=fences)
        variables = _variables(schema, source, census, census.pooled())
    return replace(schema, keys=_keys(schema, source, variables), variables=variables, fences=fences)


def _regime(schema: Schema, source: CellSource, pooled: Summary) -> Regime:
    if pooled.low == pooled.high and not any(kind.levels for kind in schema.variables.kinds):
        return Regime.CLICKS
    order = schema.order
    periods = int(order.periods.max()) + 1 if order is not None and len(order.times) else 0
    trajectories = None
    if order is not None and order.groups is None:
        trajectories = source.shape[1] if order.axis == "rows" else source.shape[0]
    return regime_of(pooled.size, source.shape, source.occupied_area, periods, trajectories)


def _columns_are_periods(schema: Schema) -> bool:
    return schema.order is not None and schema.order.axis == "columns"


def _series_are_rows(schema: Schema) -> bool:
    """A long series is a variable of its own, whether it runs down a column or across a row."""
    known_by_column = schema.variables.axis == "columns" and any(map(_is_known, schema.variables.kinds))
    return schema.regime is Regime.SERIES and _columns_are_periods(schema) and not known_by_column


def _is_known(kind: Kind) -> bool:
    """Whether a kind stands whatever the values are."""
    return kind.declared or kind.has_levels


def _variables(schema: Schema, source: CellSource, census: Census, pooled: Summary) -> Variables:
    given = schema.variables
    has_levels = any(kind.has_levels for kind in given.kinds)
    if has_levels or source.censored is not None:  # neither positions among levels nor limits are points of a scale
        pooled = pooled._replace(tally=None)
    if schema.layout == "long" and schema.columns:
        pooled = pooled._replace(name=str(schema.named("value")[0]))
    common = _kind_of(given.common, pooled, "The column of values")

    known_by_column = given.axis == "columns" and any(map(_is_known, given.kinds))
    in_one_unit = isinstance(common, Rating) or (_columns_are_periods(schema) and not has_levels)
    one_scale = True if in_one_unit else None
    if not known_by_column:
        if common.is_encoded or schema.regime is Regime.CLICKS:
            return Variables.single(common)
        # A period never has a range of its own, nor has an item among sparse ratings.
        if in_one_unit and census.axis == "columns" and (_columns_are_periods(schema) or schema.regime.is_sparse):
            return Variables.single(common, one_scale)

    kinds = _own_kinds(schema, source, census, common, in_one_unit and census.axis == "columns")
    if in_one_unit and all(kind is common for kind in kinds):
        return Variables.single(common, one_scale)
    if any(kind.is_encoded for kind in kinds):
        one_scale = False
    return Variables.along(census.axis, kinds, common, one_scale)


def _own_kinds(schema: Schema, source: CellSource, census: Census, common: Kind, share_common: bool) -> list[Kind]:
    """A kind for each variable. If they `share_common`, only a known kind or a narrower range sets one apart."""
    ranges = census.ranges()
    given = schema.variables
    starting = given.by_column(census.count) if census.axis == "columns" else [given.common] * census.count
    known = np.array([_is_known(kind) for kind in starting], bool)
    separate = census.count <= _MOST_SEPARATE
    uncensored = np.ones(census.count, bool)
    if source.censored is not None:
        uncensored[getattr(source.censored, census.axis)] = False
    may_be_scale = (ranges.sizes >= _FEWEST_FOR_SCALE) & uncensored & (separate and not share_common)
    tallies = census.tallies(known | may_be_scale)
    names, suffixes = _names_and_suffixes(schema, source, census)
    fewest_constant = _FEWEST_FOR_SCALE if share_common else _FEWEST_CONSTANT
    constant = (ranges.lows == ranges.highs) & (ranges.sizes >= fewest_constant) & uncensored & ~known
    constant &= not (schema.regime.is_sparse or (share_common and _columns_are_periods(schema)))

    kinds = [common] * census.count
    by_signs: dict[tuple[bool, bool], Kind] = {}
    for variable in np.flatnonzero(known | (ranges.sizes > 0)).tolist():
        summary = ranges.summary(variable)._replace(tally=tallies.get(variable), suffix=suffixes[variable])
        # Censored values are no directions, and only a column can be encoded.
        if uncensored[variable] and census.axis == "columns":
            summary = summary._replace(name=names[variable])
        signs = summary.low < 0, summary.whole
        if known[variable] or separate:
            own = _kind_of(starting[variable], summary, f"Column {names[variable]!r}")
        else:
            own = by_signs.get(signs) or by_signs.setdefault(signs, infer_kind(summary._replace(name="", suffix="")))
        stands_apart = known[variable] or own.is_encoded or not share_common
        kinds[variable] = own if stands_apart else _on_common_scale(schema, common, summary)
        if constant[variable] and not own.is_encoded:
            kinds[variable] = kinds[variable].within(float(ranges.lows[variable]), float(ranges.highs[variable]))
    return kinds


def _on_common_scale(schema: Schema, common: Kind, summary: Summary) -> Kind:
    """A question of yes or no among ratings keeps to its two points."""
    two_points = summary.size >= _FEWEST_FOR_TWO_POINTS and summary.high - summary.low == common.step
    if two_points and not _columns_are_periods(schema) and common.high - common.low > common.step:
        return common.within(summary.low, summary.high)
    return common


def _kind_of(starting: Kind, summary: Summary, subject: str) -> Kind:
    if not _is_known(starting):
        return infer_kind(summary)
    try:
        return starting.fitted(summary)
    except ValueError as contradiction:
        raise InputError(
            f"{subject} is declared {starting.name!r}, but {contradiction}. Correct it, or declare it as 'number'."
        ) from None


def _names_and_suffixes(schema: Schema, source: CellSource, census: Census) -> tuple[Sequence[str], Sequence[str]]:
    """Each variable's name, and what its file wrote after each number."""
    labels = source.labels[census.axis == "columns"]
    names = [str(label) for label in labels.values.tolist()]
    columns = [column for column in schema.columns.values() if column.role == "value"]
    if census.axis == "rows" or len(columns) != census.count:
        return names, [""] * census.count
    return names, [column.affixes[1] if column.affixes else "" for column in columns]


def _fences(schema: Schema, source: CellSource, variables: Variables, observed: int) -> Fences | None:
    """None where no value is an outlier. Levels and angles have none, nor has a table that lies on a rating scale."""
    if not observed or schema.regime is Regime.CLICKS or variables.are_ratings:
        return None
    encoded = variables.columns_where(lambda kind: kind.is_encoded, source.shape[1])
    if schema.regime.is_sparse or source.dense is None:
        fences = outliers.shared_fences(source.run, observed)
        if encoded.any():
            fences = Fences(np.where(encoded, -np.inf, fences.low), np.where(encoded, np.inf, fences.high))
    else:
        dense = source.dense()
        dense[:, encoded] = np.nan
        fences = outliers.column_fences(dense)
    return fences if np.isfinite(fences.high).any() else None


def _keys(schema: Schema, source: CellSource, variables: Variables) -> tuple[str, ...]:
    """An axis that holds neither the time nor the variables holds units. So do any groups of timed rows."""
    order = schema.order
    keys = list(order.keys) if order is not None else []
    for axis, labels in zip(("rows", "columns"), source.labels, strict=True):
        if axis != variables.axis and (order is None or axis != order.axis):
            keys.append(labels.name or axis.removesuffix("s"))
    return tuple(keys)

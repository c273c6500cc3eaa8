"""Which way a matrix's variables lie, and the kind of each."""

from collections.abc import Iterable, Iterator

import numpy as np

from rankfill.common.arrays import Booleans
from rankfill.data.regime import Regime
from rankfill.data.schema import Fences, Schema
from rankfill.data.variables import Variables
from rankfill.errors import InputError
from rankfill.kinds import infer_kind
from rankfill.kinds.kind import Kind, Summary
from rankfill.kinds.rating import Rating
from rankfill.tables.census import CellSource, Census

_FEWEST_FOR_SCALE = 20  # values, for a variable to show a rating scale of its own, or to be a constant among ratings
_FEWEST_CONSTANT = 5  # equal values, for any other variable to be a constant
_FEWEST_FOR_TWO_POINTS = 100  # values, for a question of yes or no to stand out among ratings
_MOST_SEPARATE = 2000  # variables that are looked at one by one. Past it they go by their signs and fractions alone


def decide_variables(schema: Schema, source: CellSource, pooled: Summary, fences: Fences | None = None) -> Variables:
    """`schema` has its regime, and the kinds that are known already. `pooled` sums up the values within the fences."""
    known = schema.variables
    has_levels = any(kind.has_levels for kind in known.kinds)
    has_known_columns = known.axis == "columns" and any(map(_is_known, known.kinds))
    periods_across = schema.order is not None and schema.order.axis == "columns" and not has_levels
    common = _common_kind(schema, pooled, may_be_scale=not has_levels and source.censored is None)
    are_ratings = isinstance(common, Rating)
    one_scale = True if are_ratings or periods_across else None

    if not has_known_columns:
        if common.is_encoded or schema.regime is Regime.CLICKS:
            return Variables.single(common)
        if periods_across and schema.regime is Regime.SERIES:
            # A long series is a variable of its own, whether it runs down a column or across a row.
            rows = _Separately(schema, source, Census(source.run, "rows", source.shape[0], fences), common)
            return Variables.along("rows", rows.own_kinds(), common, one_scale)
        if periods_across or (are_ratings and schema.regime.is_sparse):
            return Variables.single(common, one_scale)

    columns = _Separately(schema, source, Census(source.run, "columns", source.shape[1], fences), common)
    if periods_across:  # a period never has a range of its own, unless it was declared
        kinds = columns.with_known([common] * source.shape[1])
    else:
        kinds = columns.kinds_among_ratings() if are_ratings else columns.own_kinds()
    if are_ratings and all(kind == common for kind in kinds):
        return Variables.single(common, one_scale)
    return Variables.along("columns", kinds, common, False if any(kind.is_encoded for kind in kinds) else one_scale)


def _is_known(kind: Kind) -> bool:
    """Whether a kind stands whatever the values are. A column that was once found to be an angle stays one."""
    return kind.declared or kind.has_levels or kind.is_encoded


def _common_kind(schema: Schema, pooled: Summary, may_be_scale: bool) -> Kind:
    """The kind of all the values together. Neither positions among levels nor limits are points of a rating scale."""
    name = str(schema.named("value")[0]) if schema.layout == "long" and schema.columns else ""
    summary = pooled._replace(name=name, tally=pooled.tally if may_be_scale else None)
    starting = schema.variables.common
    return _fitted(starting, summary, "The column of values") if _is_known(starting) else infer_kind(summary)


def _fitted(kind: Kind, summary: Summary, subject: str) -> Kind:
    try:
        return kind.fitted(summary)
    except ValueError as contradiction:
        raise InputError(
            f"{subject} is declared {kind.name!r}, but {contradiction}. Correct it, or declare it as 'number'."
        ) from None


class _Separately:
    """The variables along the census's axis, one by one. A variable with no value is of the `common` kind."""

    def __init__(self, schema: Schema, source: CellSource, census: Census, common: Kind) -> None:
        self.census = census
        self.common = common
        self.ranges = census.ranges()
        self.is_sparse = schema.regime.is_sparse
        self.names = source.labels[census.axis == "columns"].values
        places = schema.variables.places_of(census.axis, np.arange(census.count))
        is_known = np.array([_is_known(kind) for kind in schema.variables.kinds])[places]
        self.known = {number: schema.variables.kinds[places[number]] for number in np.flatnonzero(is_known).tolist()}

        self.is_censored = np.zeros(census.count, bool)
        if source.censored is not None:
            self.is_censored[getattr(source.censored, census.axis)] = True
        columns = [column for column in schema.columns.values() if column.is_fitted]
        are_own = census.axis == "columns" and schema.layout != "long"
        self.suffixes = {
            number: column.affixes[1] for number, column in enumerate(columns) if are_own and column.affixes
        }

    def summaries(self, variables: Iterable[int], tallied: Booleans) -> Iterator[tuple[int, Summary]]:
        tallies = self.census.tallies(tallied)
        for variable in variables:
            name = str(self.names[variable])
            summary = self.ranges.summary(variable)
            yield (
                variable,
                summary._replace(tally=tallies.get(variable), name=name, suffix=self.suffixes.get(variable, "")),
            )

    def inferred(self, tallied: Booleans) -> list[Kind]:
        kinds = [self.common] * self.census.count
        occupied = np.flatnonzero(self.ranges.sizes > 0)
        if self.census.count <= _MOST_SEPARATE:
            for variable, summary in self.summaries(occupied.tolist(), tallied):
                kind = infer_kind(summary)
                if kind.is_encoded and (self.census.axis == "rows" or self.is_censored[variable]):
                    # Only a column of exact values can be encoded. Any other keeps just the support.
                    kind = infer_kind(summary._replace(name="")).within(kind.low, kind.high)
                kinds[variable] = kind
            return kinds
        signatures = 2 * (self.ranges.lows[occupied] < 0) + self.ranges.whole[occupied]
        _, examples, groups = np.unique(signatures, return_index=True, return_inverse=True)
        of_groups = [infer_kind(self.ranges.summary(example)) for example in occupied[examples]]
        for variable, group in zip(occupied.tolist(), groups.tolist(), strict=True):
            kinds[variable] = of_groups[group]
        return kinds

    def own_kinds(self) -> list[Kind]:
        kinds = self.inferred(tallied=(self.ranges.sizes >= _FEWEST_FOR_SCALE) & ~self.is_censored)
        return self.with_known(self.narrowed(kinds, self.constants(_FEWEST_CONSTANT)))

    def kinds_among_ratings(self) -> list[Kind]:
        """Each is on the common scale, unless it is an angle, a constant, or a question of yes or no."""
        kinds = [kind if kind.is_encoded else self.common for kind in self.inferred(np.zeros(self.census.count, bool))]
        ranges = self.ranges
        two_points = (ranges.sizes >= _FEWEST_FOR_TWO_POINTS) & (ranges.highs - ranges.lows == self.common.step)
        return self.with_known(self.narrowed(kinds, two_points | self.constants(_FEWEST_FOR_SCALE)))

    def constants(self, fewest: int) -> Booleans:
        """Among sparse data's thousands of columns, some hold equal values by chance."""
        is_constant = (self.ranges.lows == self.ranges.highs) & (self.ranges.sizes >= fewest)
        return np.asarray(is_constant & ~self.is_censored & (not self.is_sparse))

    def narrowed(self, kinds: list[Kind], which: Booleans) -> list[Kind]:
        """With these variables kept to the range of their values."""
        for variable in np.flatnonzero(which).tolist():
            if not kinds[variable].is_encoded:
                summary = self.ranges.summary(variable)
                kinds[variable] = kinds[variable].within(summary.low, summary.high)
        return kinds

    def with_known(self, kinds: list[Kind]) -> list[Kind]:
        tallied = np.isin(np.arange(self.census.count), list(self.known))
        for variable, summary in self.summaries(self.known, tallied):
            kinds[variable] = _fitted(self.known[variable], summary, f"Column {str(self.names[variable])!r}")
        return kinds

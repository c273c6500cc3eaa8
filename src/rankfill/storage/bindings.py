"""Between today's classes and the records of the newest format version. The schema alone says what a file holds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from rankfill import limits
from rankfill.auto.ensemble import StackedEnsemble
from rankfill.censoring.detection import Detection
from rankfill.censoring.stated import CensoredPosterior
from rankfill.common.arrays import Floats
from rankfill.common.certificate import Certificate
from rankfill.common.settings import require
from rankfill.common.stopping import Stop
from rankfill.data.dialect import Dialect
from rankfill.data.labels import Labels, identity
from rankfill.data.regime import Regime
from rankfill.data.schema import Column, Order, Schema
from rankfill.data.units import Units
from rankfill.data.variables import Variables
from rankfill.engine.layout import Axis
from rankfill.errors import InputError
from rankfill.features.coding import CategoryCoding, FeatureCoding, NumberCoding
from rankfill.features.kernel import KernelCoding
from rankfill.io.archive import VERSION
from rankfill.kinds import KINDS
from rankfill.kinds.kind import Kind
from rankfill.kinds.ordinal import Ordinal
from rankfill.methods.base import Method
from rankfill.methods.bayes.prior import Design
from rankfill.methods.bayes.scorer import BayesScorer
from rankfill.methods.bayes.sides import SidePosterior, SidePrior
from rankfill.methods.convex.scorer import ConvexScorer, RowRule
from rankfill.methods.gaussian import Gaussian
from rankfill.methods.mixture.em import Shape
from rankfill.methods.mixture.ensemble import Ensemble
from rankfill.methods.mixture.scorer import MixtureScorer
from rankfill.methods.ordered.autoregression import Autoregression
from rankfill.methods.ordered.panel import PanelScorer
from rankfill.methods.ordered.process import Process
from rankfill.methods.ordered.series import Block, SeriesScorer
from rankfill.methods.ordered.structural import Standards, StructuralScorer
from rankfill.methods.scorer import Tuning
from rankfill.methods.training import Nominal
from rankfill.methods.trees.boosting import Forest
from rankfill.methods.trees.scorer import Base, TreesScorer
from rankfill.methods.trees.variable import CategoryModel, NumberModel
from rankfill.methods.units.method import UnitEffectsScorer
from rankfill.methods.units.multilevel import Multilevel
from rankfill.model.constants import Constants
from rankfill.model.model import Model
from rankfill.model.rearranged import Rearranged
from rankfill.model.settings import Settings
from rankfill.model.tidy import Coordinates
from rankfill.propensity import FactoredPropensity, Propensity
from rankfill.recommend.ease import EASE
from rankfill.storage.methods import method_record, plain_label, read_method, read_parameter
from rankfill.storage.records import Record, schema_of
from rankfill.transforms.bounds import Bounds, GivenBounds
from rankfill.transforms.transform import Transform
from rankfill.validation.intervals import Calibration, Quantiles
from rankfill.validation.spread import Spread

_REASONS = {
    "converged": Stop.CONVERGED,
    "exact fit": Stop.EXACT_FIT,
    "iteration limit": Stop.ITERATION_LIMIT,
    "rank limit": Stop.RANK_LIMIT,
    "numerical failure": Stop.NUMERICAL_FAILURE,
}


@dataclass(frozen=True)
class Binding:
    """A record's fields are the class's attributes, under any other names in `renamed`; or `write` and `read` say.

    A record with no class of its own has None for `kind`.
    """

    kind: type | None
    renamed: Mapping[str, str] = field(default_factory=dict)
    write: Callable[[Any], dict[str, Any]] | None = None
    read: Callable[..., Any] | None = None


def _write_labels(labels: Labels) -> dict[str, Any]:
    objects = labels.values.dtype == object
    return {
        "name": labels.name,
        "indexed": labels.indexed,
        "count": len(labels) if labels.positional and not objects else None,
        "integers": None if labels.positional or objects else labels.values,
        "values": list(map(plain_label, labels.values)) if objects else None,
    }


def _read_labels(name: str | None, indexed: bool, count: int | None, integers: Any, values: Any) -> Labels:
    require(sum(form is not None for form in (count, integers, values)) == 1)
    require(0 <= (count or 0) <= limits.SIDE_LENGTH)
    labels = Labels.of(values if integers is None else integers) if count is None else Labels.range(count)
    return replace(labels, name=name, indexed=indexed)


def _write_schema(schema: Schema) -> dict[str, Any]:
    distinct = {id(column): column for column in schema.columns.values()}  # a wide table has few
    places = {key: at for at, key in enumerate(distinct)}
    found = np.array([places[id(column)] for column in schema.columns.values()], np.int32)
    return {
        "layout": schema.layout,
        "names": list(schema.columns),
        "places": found,
        "columns": list(distinct.values()),
        "order": schema.order,
        "keys": schema.keys,
        "variables": schema.variables,
        "regime": str(schema.regime),
        "dialect": schema.dialect,
        "units": schema.units,
    }


def _read_schema(
    layout: str,
    names: Any,
    places: Any,
    columns: Any,
    order: Order | None,
    keys: Any,
    variables: Variables,
    regime: str,
    dialect: Dialect,
    units: Units | None,
) -> Schema:
    require(order is None or order.axis in ("rows", "columns"))
    by_name = {name: columns[place] for name, place in zip(names, places.tolist(), strict=True)}
    return Schema(layout, by_name, order, keys, variables, Regime(regime), dialect=dialect, units=units)


def _write_kind(kind: Kind) -> dict[str, Any]:
    """Every kind shares one record, so a new kind needs no new format version unless it has a parameter of its own."""
    stored = schema_of(VERSION)["kind"]
    assert vars(kind).keys() <= stored.keys(), f"the kind {kind.name!r} has a parameter that this format version lacks"
    return {name: getattr(kind, name, ()) for name in stored}


def _read_kind(name: str, shares: tuple[float, ...], **support: Any) -> Kind:
    # A category from version 2 has no shares. An ordinal takes their logarithms.
    require(len(shares) in (0, len(support["levels"])))
    require(name != Ordinal.name or (len(shares) == len(support["levels"]) and min(shares, default=1) > 0))
    return KINDS[name](**(support | {"shares": shares} if shares else support))


def _write_settings(settings: Settings) -> dict[str, Any]:
    given = settings.bounds
    columns = tuple(map(plain_label, given)) if isinstance(given, dict) else None
    ends = np.array(list(given.values()) if isinstance(given, dict) else given or [], float).reshape(-1, 2)
    return {
        **vars(settings),
        "method": method_record(settings.method),
        "tuned": method_record(settings.tuned),
        "bounds": None if given is None else Record("given-bounds", {"columns": columns, "ends": ends}),
    }


def _read_settings(**fields: Any) -> Settings:
    require(fields["seed"] >= 0 and all(isinstance(fields[name], Method | None) for name in ("method", "tuned")))
    return Settings(**fields)


def _read_given_bounds(columns: Any, ends: Floats) -> GivenBounds:
    pairs = [(low, high) for low, high in ends.tolist()]
    if columns is not None:
        return dict(zip(columns, pairs, strict=True))
    return pairs[0] if pairs else False


def _read_number(**fields: Any) -> NumberCoding:
    require(fields["scale"] > 0 and 0 <= fields["missing_share"] <= 1)
    return NumberCoding(**fields)


def _read_category(**fields: Any) -> CategoryCoding:
    require(len(fields["shares"]) == len(fields["levels"]) + bool(fields["pooled"]))
    return CategoryCoding(**fields)


def _write_neighbours(own: EASE) -> dict[str, Any]:
    return {"columns": own.columns.astype(np.min_scalar_type(len(own.columns))), "weights": own.weights.astype("f2")}


def _read_neighbours(columns: Any, weights: Any) -> EASE:
    return EASE(columns.astype(np.int32), weights.astype(np.float32))


BINDINGS = {
    "model": Binding(Model, {"limited": "censored_cells", "neighbours": "ease"}),
    "axis": Binding(Axis),
    "labels": Binding(Labels, write=_write_labels, read=_read_labels),
    "schema": Binding(Schema, write=_write_schema, read=_read_schema),
    "column": Binding(Column),
    "dialect": Binding(Dialect),
    "order": Binding(Order),
    "variables": Binding(Variables),
    "kind": Binding(None, write=_write_kind, read=_read_kind),
    "settings": Binding(Settings, write=_write_settings, read=_read_settings),
    "given-bounds": Binding(None, read=_read_given_bounds),
    "method": Binding(None, read=read_method),
    "parameter": Binding(None, read=read_parameter),
    "feature-coding": Binding(FeatureCoding),
    "number-coding": Binding(NumberCoding, read=_read_number),
    "category-coding": Binding(CategoryCoding, read=_read_category),
    "transform": Binding(Transform),
    "bounds": Binding(Bounds),
    "detection": Binding(Detection),
    "limited": Binding(CensoredPosterior),
    "neighbours": Binding(EASE, write=_write_neighbours, read=_read_neighbours),
    "kernel-coding": Binding(KernelCoding),
    "stop": Binding(
        Stop,
        write=lambda stop: {"reason": next(name for name, each in _REASONS.items() if each is stop)},
        read=lambda reason: _REASONS[reason],
    ),
    "blend": Binding(StackedEnsemble, {"drawer": "sampler"}),
    "mixture": Binding(MixtureScorer, {"drawer": "sampler"}),
    "ensemble": Binding(Ensemble),
    "mixture-shape": Binding(Shape, {"freedom": "degrees_of_freedom"}),
    "trees": Binding(TreesScorer),
    "trees-base": Binding(Base),
    "gaussian": Binding(Gaussian),
    "nominal": Binding(Nominal),
    "number-model": Binding(NumberModel),
    "category-model": Binding(CategoryModel),
    "forest": Binding(Forest),
    "panel": Binding(PanelScorer),
    "process": Binding(Process, {"doubt": "mean_covariance"}),
    "series": Binding(SeriesScorer),
    "series-block": Binding(Block, {"lines": "series"}),
    "autoregression": Binding(Autoregression),
    "structural": Binding(StructuralScorer),
    "standards": Binding(Standards),
    "unit-effects": Binding(UnitEffectsScorer),
    "multilevel": Binding(Multilevel),
    "units": Binding(Units),
    "constants": Binding(Constants),
    "rearranged": Binding(Rearranged),
    "coordinates": Binding(Coordinates),
    "bayes": Binding(BayesScorer),
    "bayes-lines": Binding(SidePosterior),
    "bayes-prior": Binding(SidePrior, {"freedom": "degrees_of_freedom"}),
    "bayes-design": Binding(Design),
    "convex": Binding(ConvexScorer),
    "row-rule": Binding(RowRule),
    "factored-propensity": Binding(FactoredPropensity),
    "certificate": Binding(Certificate),
    "tuning": Binding(Tuning),
    "calibration": Binding(Calibration),
    "quantiles": Binding(Quantiles),
    "spread": Binding(Spread),
}


def to_record(value: Any) -> Any:
    if isinstance(value, Record):
        return value
    bound = (name for name, binding in BINDINGS.items() if type(value) is binding.kind)
    name = "kind" if isinstance(value, Kind) else next(bound, None)
    if name is not None:
        binding = BINDINGS[name]
        if binding.write is not None:
            fields = binding.write(value)
        else:
            fields = {key: getattr(value, binding.renamed.get(key, key)) for key in schema_of(VERSION)[name]}
        return Record(name, {key: to_record(part) for key, part in fields.items()})
    if isinstance(value, tuple | list):
        return tuple(item if type(item) in (str, int) else to_record(item) for item in value)
    if isinstance(value, Propensity):  # the user's own table could give the mask away
        return None
    if hasattr(value, "transform"):
        raise InputError(f"A model file cannot hold a {type(value).__name__}. Save the fit that it came from.")
    if value is None or isinstance(value, np.ndarray | np.generic | str | int | float):
        return value.item() if isinstance(value, np.generic) else value
    return identity(value)


def from_record(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(from_record, value))
    if not isinstance(value, Record):
        return value
    binding = BINDINGS[value.name]
    fields = {binding.renamed.get(key, key): from_record(part) for key, part in value.fields.items()}
    build = binding.read or binding.kind
    assert build is not None
    return build(**fields)

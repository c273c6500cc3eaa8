"""From format version 2 to 3, which adds the variables, the regime and the settings.

Version 2 kept none of those, so they are worked out here, once, from what the fit shows. Its seed is lost, and is 0.
"""

from typing import Any

import numpy as np

from rankfill.storage.records import Record, record_of

_STEEP = 1e9  # the slope that stood for a known detection limit


def from_2(file: Record) -> Record:
    model = _with_keys(file["model"])
    old = model["schema"]
    columns = tuple(
        record_of("column", column, "role", "dtype", "affixes", informs=False, missing=None, reason="")
        for column in old["columns"]
    )
    unknown = dict.fromkeys(("header", "sheet", "decimal", "encoding", "duplicates"))
    variables = _variables(model)
    schema = record_of(
        "schema",
        old,
        *("layout", "names", "places", "order"),
        columns=columns,
        keys=_keys(model, variables),
        variables=variables,
        regime=_regime(model),
        dialect=record_of("dialect", **unknown, header_rows=(), missing=(), keep_rows=False, positions=()),
        units=None,
    )
    added: dict[str, Any] = {"schema": schema, "settings": _settings(model), "scorer": _with_redrawers(model["scorer"])}
    calibration = model["calibration"] and Record("calibration", model["calibration"].fields | {"interpolates": False})
    added |= {"constants": (), "calibration": calibration}
    return record_of("file", model=Record("model", model.fields | added))


def _with_redrawers(scorer: Record) -> Record:
    """One part drew every column."""
    if scorer.name != "blend":
        return scorer
    return Record("blend", scorer.fields | {"redrawers": np.full(scorer["weights"].shape[1], -1)})


def _with_keys(node: Any) -> Any:
    """An order had one column of units, and now has any number. Orders stand in scorers too."""
    if isinstance(node, tuple):
        return tuple(map(_with_keys, node))
    if not isinstance(node, Record):
        return node
    if node.name == "order":
        keys = () if node["group"] is None else (node["group"],)
        return record_of("order", node, "axis", "times", "unit", "by", "groups", keys=keys)
    return Record(node.name, {name: _with_keys(part) for name, part in node.fields.items()})


def _value_columns(model: Record) -> list[Record]:
    schema = model["schema"]
    return [
        schema["columns"][place] for place in schema["places"].tolist() if schema["columns"][place]["role"] == "value"
    ]


def _variables(model: Record) -> Record:
    """Each column gets the support that the fit kept to, and its declared kind or else the name of that support."""
    bounds, width = model["scorer"]["transform"]["bounds"], model["shape"][1]
    described = _value_columns(model)
    is_long = model["schema"]["layout"] == "long" and len(described) == 1
    columns: list[Record | None] = [described[0] if is_long else None] * (width + 1)
    if len(described) == width and not is_long:
        columns[:width] = described
    slots = np.append(model["columns"]["slots"][:width], -1)
    supports = zip(*(bounds[name][slots].tolist() for name in ("low", "high", "steps")), strict=True)

    kinds: dict[Any, Record] = {}
    keys = [(id(column), support) for column, support in zip(columns, supports, strict=True)]
    for key, column in zip(keys, columns, strict=True):
        if key not in kinds:
            kinds[key] = _kind(column, *key[1])
    place_of = {key: place for place, key in enumerate(kinds)}
    places = np.array([place_of[key] for key in keys], np.int32)
    one_scale = True if bounds["shared"] else None
    if bounds["shared"] and len({support for _, support in keys}) == 1:
        return record_of(
            "variables", axis=None, kinds=(kinds[keys[-1]],), places=np.zeros(1, np.int32), one_scale=one_scale
        )
    return record_of("variables", axis="columns", kinds=tuple(kinds.values()), places=places, one_scale=one_scale)


def _kind(column: Record | None, low: float, high: float, step: float) -> Record:
    declared = column is not None and column["declared"]
    if column is not None and (declared or column["kind"] == "category"):
        name = column["kind"]
    elif step and np.isfinite(high - low):
        name = "rating"
    else:
        name = "number" if low < 0 else "count" if step == 1 else "positive"
    levels = () if column is None else column["levels"]
    return record_of("kind", name=name, low=low, high=high, step=step, levels=levels, shares=(), declared=declared)


def _keys(model: Record, variables: Record) -> tuple[str, ...]:
    order = model["schema"]["order"]
    keys = list(order["keys"]) if order else []
    for axis in ("rows", "columns"):
        if axis != variables["axis"] and (order is None or axis != order["axis"]):
            keys.append(model[axis]["labels"]["name"] or axis.removesuffix("s"))
    return tuple(keys)


def _is_constant(transform: Record) -> bool:
    return not (transform["scales"].any() or np.ptp(transform["centres"]))


def _parts(scorer: Record) -> tuple[Record, ...]:
    return tuple(scorer["parts"]) if scorer.name == "blend" else (scorer,)


def _regime(model: Record) -> str:
    scorer = model["scorer"]
    if _is_constant(scorer["transform"]):
        return "clicks"
    if model["schema"]["order"] is not None:
        return "series" if any(part.name == "series" for part in _parts(scorer)) else "panel"
    observed = model["row_counts"].sum()
    return "sparse" if 0 < observed < model["shape"][0] * model["shape"][1] / 4 else "table"


def _settings(model: Record) -> Record:
    transform = model["scorer"]["transform"]
    method = _method(model)
    return record_of(
        "settings",
        method=method,
        tuned=method,
        bounds=_given_bounds(model),
        log=transform["log"],
        seed=0,
        has_reference=bool(transform["tilt"] or ("rule" in model["scorer"].fields and model["scorer"]["rule"]["tilt"])),
    )


def _settings_named(name: str, /, **values: Any) -> Record:
    def parameter(key: str, value: Any) -> Record:
        method, value = (value, None) if isinstance(value, Record) else (None, value)
        return record_of("parameter", name=key, value=value, method=method, numbers=None, labels=None)

    return record_of("method", name=name, parameters=tuple(parameter(key, value) for key, value in values.items()))


def _uses_mask(bayes: Record) -> bool:
    """A mechanism of no factors leaves the question open, and the default then stands."""
    has_factors = bayes["propensity"] is not None and bayes["propensity"]["left"].shape[1] > 0
    return len(bayes["rows"]["prior"]["design"]["low"]) > 0 or not has_factors


def _method(model: Record) -> Record | None:
    """None where the fit took the user's own propensities or limits."""
    scorer = model["scorer"]
    transform, detection = scorer["transform"], scorer["transform"]["detection"]
    if scorer["propensity"] is None or (detection is not None and detection["slope"] >= _STEEP):
        return None
    if scorer.name == "blend" or _is_constant(transform):
        return _settings_named(
            "Auto", mechanism=all(_uses_mask(part) for part in _parts(scorer) if part.name == "bayes")
        )
    if scorer.name == "bayes":
        below_limit = detection is not None
        mechanism = below_limit or _uses_mask(scorer)
        return _settings_named(
            "Bayes", below_limit=below_limit, mechanism=mechanism, column_scales=transform["by_column"]
        )
    return _convex_method(model)


def _convex_method(model: Record) -> Record:
    scorer = model["scorer"]
    rule, transform = scorer["rule"], scorer["transform"]
    unit = 1.0 if transform["by_column"] else float(transform["scales"][0])
    shared: dict[str, Any] = {"column_scales": transform["by_column"], "center": bool(np.isfinite(rule["stiffness"]))}
    if rule["gains"] is not None:
        own = {"soft": True} if "soft-thresholded" in scorer["description"] else {"rank": len(rule["gains"])}
        return _settings_named("Spectral", **own, **shared)
    if rule["mean_weight"]:
        is_product = scorer["propensity"]["link"] == "log"
        shared["weights"] = (
            _settings_named("RowColumnPropensity")
            if is_product
            else _settings_named("LowRankPropensity", trim="re-estimate")
        )
    if np.isfinite(rule["cap"]):
        return _settings_named("MaxNorm", radius=float(rule["cap"] * unit), ridge=float(rule["ridge"] * unit), **shared)
    counts = model["row_counts"][model["row_counts"] > 0]
    ridge = rule["ridge"] + rule["ridge_by_cell"] * (counts.mean() if len(counts) else 0)
    return _settings_named(
        "NuclearNorm", penalty=float(ridge * unit) or None, by_rates=bool(rule["ridge_by_cell"]), **shared
    )


def _given_bounds(model: Record) -> Record | None:
    """Only the description said whether the bounds were given. Where none were found, none is asked for."""
    bounds = model["scorer"]["transform"]["bounds"]
    ends = np.column_stack([bounds["low"], bounds["high"]])
    if bounds["description"].endswith("as given"):
        return record_of("given-bounds", columns=None, ends=ends[-1:])
    if not bounds["description"].startswith("the given"):
        return None if bounds["description"] else record_of("given-bounds", columns=None, ends=ends[:0])
    labels, width = model["columns"]["labels"], model["shape"][1]
    ids = labels["values"] or (range(width) if labels["integers"] is None else labels["integers"].tolist())
    levelled = {place for place, column in enumerate(_value_columns(model)) if column["levels"]}
    numeric = [place for place in range(width) if place not in levelled]
    return record_of(
        "given-bounds", columns=tuple(ids[place] for place in numeric), ends=ends[model["columns"]["slots"][numeric]]
    )

"""From format version 1 to 2."""

import numpy as np

from rankfill.storage.records import Record, record_of


def _stop(converged: bool) -> Record:
    return record_of("stop", reason="converged" if converged else "iteration limit")


def _certificate(old: Record | None) -> Record | None:
    kept = "objective", "gap", "absolute_gap", "iterations", "estimated", "infeasibility"
    return old and record_of("certificate", old, *kept, reason=_stop(old["converged"]))


def _axis(old: Record) -> Record:
    stored = old["labels"]["json"]
    values = tuple(stored["values"]) if "count" not in stored else None
    fields = {
        "name": stored["name"],
        "indexed": False,
        "count": stored.get("count"),
        "integers": None,
        "values": values,
    }
    return record_of("axis", old, "slots", labels=Record("labels", fields))


def _coding(old: Record | None) -> Record | None:
    if old is None:
        return None
    parts = [
        Record(
            "category-coding" if "levels" in part else "number-coding",
            {key: tuple(each) if isinstance(each, list) else each for key, each in part.items()},
        )
        for part in old["json"]["parts"]
    ]
    return record_of("feature-coding", parts=tuple(parts), notes=tuple(old["json"]["notes"]))


def _detection(old: Record | None) -> Record | None:
    """Every cell was taken to be too low to detect."""
    if old is None:
        return None
    height, width = len(old["rows"]), len(old["columns"])
    shares = np.zeros((2, height, width), np.float32)
    shares[0] = 1
    causes = {"dropout": 0.0, "side": 0, "replicates": False, "off_rate": 0.0, "groupings": np.arange(width)[None]}
    return Record("detection", old.fields | causes | {"shares": shares, "switched": np.zeros(height, bool)})


def _transform(model: Record) -> Record:
    """Bounds went by position, and now go by slot."""
    estimate, old, slots = model["estimate"], model["bounds"], model["columns"]["slots"]
    width, ends = len(estimate["scaling"]["scales"]), {}
    for name in ("low", "high"):
        ends[name] = np.full(width, old[name][-1])
        ends[name][slots[: len(old[name]) - 1]] = old[name][:-1]
    zeros, far = np.zeros(width), np.full(width, np.inf)
    shared = old["description"].startswith("the rating scale,")
    bounds = record_of(
        "bounds", old, "description", **ends, steps=zeros, low_fences=-far, high_fences=far, shared=shared
    )
    selection = {"detection": _detection(estimate.fields.get("detection")), "tilt": estimate.fields.get("tilt", 0.0)}
    curve = {"powers": zeros + (not model["log"]), "shifts": zeros, "log": model["log"]}
    return record_of(
        "transform", estimate["scaling"], "centres", "scales", "by_column", bounds=bounds, **curve, **selection
    )


def _scorer(model: Record) -> Record:
    old, propensity = model["estimate"], model["propensity"]
    if propensity is not None:
        changed = {side: _axis(propensity[side]) for side in ("rows", "columns")}
        propensity = Record(
            propensity.name, propensity.fields | changed | {"certificate": _certificate(propensity["certificate"])}
        )
    fields = {key: old[key] for key in ("left", "right", "row_offsets", "column_offsets")}
    fields |= {"description": model["description"], "tuning": model["tuning"], "stop": _stop(model["converged"])}
    fields |= {
        "transform": _transform(model),
        "propensity": propensity,
        "certificate": _certificate(model["certificate"]),
    }
    if old.name == "convex-estimate":
        return record_of(
            "convex",
            **fields,
            rule=Record("row-rule", old["rule"].fields | {"column_stiffness": old["rule"]["stiffness"]}),
        )

    # The columns' design was not kept, so a new column starts from the mean of the others' priors.
    nothing = {key: np.zeros(0) for key in ("low", "high", "centres", "scales")}
    empty = np.zeros(np.sum(old["design"]["order"] < 2 * len(old["design"]["low"])))
    designs = [Record("bayes-design", old["design"].fields | {"empty": empty})]
    designs.append(record_of("bayes-design", **nothing, order=np.zeros(0, int), edges=(1,), empty=np.zeros(0)))
    coefficients = old["prior"]["coefficients"], old["columns"]["prior_means"].mean(axis=0, keepdims=True)
    for side, design, own in zip(("rows", "columns"), designs, coefficients, strict=True):
        posterior = old[side]
        prior = record_of(
            "bayes-prior",
            posterior,
            "freedom",
            "variance",
            design=design,
            coefficients=own,
            covariance=posterior["prior_covariance"],
            scatter=0 * posterior["prior_covariance"],
            tails=np.zeros(0),
        )
        fields[side] = record_of("bayes-lines", posterior, "covariances", "precisions", "prior_means", prior=prior)
    return record_of("bayes", **fields, folded=any("folded into" in note for note in model["notes"]))


def _calibration(old: Record | None, width: int) -> Record | None:
    """The spread came from counts or else from the posterior. Now both are terms of one sum."""
    if old is None:
        return None
    spread = old["spread"] or record_of(
        "spread",
        coefficients=np.zeros(10),
        factors=np.ones(width),
        strengths=np.zeros(width),
        offsets=np.ones(2),
        unknowns=1.0,
    )
    coefficients = np.r_[spread["coefficients"], [float(old["spread"] is None)] * 2]
    spread = Record("spread", spread.fields | {"coefficients": coefficients, "trust": 1.0})
    return record_of("calibration", old, "quantiles", "least_unit", spread=spread, errors=np.zeros((width, 3)))


def from_1(file: Record) -> Record:
    old = file["model"]
    model = record_of(
        "model",
        old,
        *("shape", "row_counts", "column_counts", "notes"),
        rows=_axis(old["rows"]),
        columns=_axis(old["columns"]),
        schema=_values_schema(old),
        scorer=_scorer(old),
        digests=None,
        limited=None,
        neighbours=None,
        stale_cells=0,
        row_coding=_coding(old["row_coding"]),
        column_coding=None,
        blank=np.zeros(0, int),
        calibration=_calibration(file["calibration"], len(old["column_counts"])),
    )
    return record_of("file", model=model)


def _values_schema(model: Record) -> Record:
    """Version 1 kept no schema, and every column that it fitted held numbers."""
    stored = model["columns"]["labels"]["json"]
    names = tuple(stored.get("values", ())[: model["shape"][1]])
    column = record_of("column", role="value", kind="number", levels=(), dtype="", declared=False, affixes=None)
    layout = "wide" if names else "sparse"
    return record_of(
        "schema", layout=layout, names=names, places=np.zeros(len(names), int), columns=(column,), order=None
    )

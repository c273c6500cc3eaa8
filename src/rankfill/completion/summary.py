"""What was read, what was chosen, whether it converged and what the check found, for people and for programs."""

from dataclasses import asdict
from typing import Any

import numpy as np
import polars as pl

from rankfill.auto.ensemble import StackedEnsemble
from rankfill.data.labels import identity, label_series
from rankfill.data.schema import listed
from rankfill.model.model import Model

_SHOWN_COLUMNS = 4
_MOST_COLUMNS_SINGLY = 40  # a wider table in one unit is told of as a whole
_FEWEST_JUDGED = 10
_NO_GAIN = 0.98
_DRAWS = "test each of 20 draws (`sample`, --draws) and take the median p. Fills lack noise, and overstate"


def summarise(model: Model) -> dict[str, Any]:
    in_rows, in_columns = model.counts(np.arange(model.shape[0]), np.arange(model.shape[1]))
    scorer, certificate = model.scorer, model.scorer.certificate
    censored = 0 if model.censored_cells is None else len(model.censored_cells.rows)
    return {
        "rows": model.shape[0],
        "columns": model.shape[1],
        "observed": int(in_columns.sum() if model.categories else model.row_counts.sum()) - censored,
        "empty_rows": int(np.sum(in_rows == 0)),
        "empty_columns": int(np.sum(in_columns == 0)),
        "method": scorer.description,
        "rank": scorer.rank,
        "column_scales": scorer.transform.by_column,
        "mechanism": scorer.propensity.description if scorer.propensity else None,
        "bounds": scorer.transform.bounds.description or None,
        "log": scorer.transform.log,
        "below_limit": model.censored,
        "censored": censored,
        "switched_off": switched_off(model),
        "converged": scorer.stop.converged,
        "stop": str(scorer.stop),
        "certificate": certificate and asdict(certificate) | {"converged": certificate.converged},
        "calibrated": model.calibration is not None,
        "check": check_lines(model),
        "notes": list(model.notes),
    }


def switched_off(model: Model) -> list[Any]:
    """The ids of the lines that are bright in some samples and absent from others."""
    if (curve := model.scorer.transform.detection) is None:
        return []
    axis = model.columns if curve.side else model.rows
    marked = np.flatnonzero(np.isin(axis.slots, np.flatnonzero(curve.switched)))
    return [each if isinstance(each, int) else identity(each) for each in axis.labels.take(marked).tolist()]


def check_frame(model: Model) -> pl.DataFrame:
    """For a calibrated model. A column with no held-out cell has no errors."""
    assert model.calibration is not None
    columns, scorer = np.arange(model.shape[1]), model.scorer
    lines = model.columns.at(columns)
    cells, *errors = model.calibration.errors[lines].T
    kinds = [column.kind for column in model.schema.values] or [*model.schema.kinds.values()][-1:] or ["number"]
    weights = (
        dict(zip(scorer.names, scorer.weights[:, lines], strict=True)) if isinstance(scorer, StackedEnsemble) else {}
    )
    return pl.DataFrame(
        {
            "column": label_series(model.columns.labels.head(len(columns))),
            "kind": kinds if len(kinds) == len(columns) else kinds[:1] * len(columns),
            "missing": np.maximum(1 - model.column_counts[lines] / model.shape[0], 0),
            "held_out": cells.astype(int),
            **{
                name: np.where(cells > 0, each, np.nan)
                for name, each in zip(("error", "simple_error"), errors, strict=True)
            },
            **{
                f"weight: {name}": each
                for name, each in (weights or {scorer.description.split(",")[0]: np.ones(len(lines))}).items()
            },
        }
    ).fill_nan(None)


def check_lines(model: Model) -> list[str]:
    """The errors to expect in the columns with most gaps, beside the column mean's."""
    if model.calibration is None or not model.calibration.errors.any():
        return []
    check = check_frame(model).filter(pl.col("held_out") > 0)
    if check["missing"].sum():
        check = check.filter(pl.col("missing") > 0).sort("missing", descending=True, maintain_order=True)
    unit = " in the logarithm" * model.scorer.transform.log
    if len(check) > _MOST_COLUMNS_SINGLY and not (model.scorer.transform.differ_in_unit or model.categories):
        ours, simple = (
            np.sqrt(np.average(check[name] ** 2, weights=check["held_out"])) for name in ("error", "simple_error")
        )
        verdict = ["Nothing beats the column means: the fills say no more than they do."] * bool(
            ours > _NO_GAIN * simple
        )
        return [f"expect errors of {ours:.3g}{unit} at the gaps; column means would err by {simple:.3g}", *verdict]
    lines = [
        f"{identity(name)[:40]}: expect {ours:.0%} wrong; its commonest level, {simple:.0%}"
        if kind == "category"
        else f"{identity(name)[:40]}: expect errors of {ours:.3g}{unit}; its mean would err by {simple:.3g}"
        for name, kind, ours, simple in check.select("column", "kind", "error", "simple_error")
        .head(_SHOWN_COLUMNS)
        .rows()
    ]
    lines += [f"and {len(check) - _SHOWN_COLUMNS:,} more columns, in `fit.check`"] * (len(check) > _SHOWN_COLUMNS)
    vain = check.filter(pl.col("error") > _NO_GAIN * pl.col("simple_error"), pl.col("held_out") >= _FEWEST_JUDGED)
    return lines + [
        f"Nothing beats the column mean, or commonest level, in {listed(vain['column'].to_list())}."
    ] * bool(len(vain))


def findings(model: Model, facts: dict[str, Any]) -> list[tuple[str, str]]:
    """What to know of the fills, as headings and sentences. `facts` are the model's summary."""
    counts = {"row": facts["empty_rows"], "column": facts["empty_columns"] - len(model.blank)}
    empty = [f"{count:,} {side}{'s' * (count > 1)}" for side, count in counts.items() if count > 0]
    off = facts["switched_off"]
    lines = [
        ("held to", not model.clicks and facts["bounds"]),
        ("empty", empty and f"{' and '.join(empty)}, filled from the others and marked as unsupported"),
        ("absent", off and f"bright in some samples, and filled low in others: {listed(off)}"),
        ("to test", model.censored and _DRAWS),
        *(("" if at else "check", line) for at, line in enumerate(facts["check"])),
        *(("note", note) for note in model.notes),
    ]
    return [(name, str(text)) for name, text in lines if text]


def describe(model: Model) -> str:
    facts = summarise(model)
    height, width, observed = facts["rows"], facts["columns"], facts["observed"]
    lines = [
        ("method", facts["method"] + (", on the log scale" if facts["log"] else "")),
        ("mechanism", facts["mechanism"]),
        ("solver", model.scorer.certificate or model.scorer.stop.verdict),
        *findings(model, facts),
    ]
    title = f"Completion of {height:,} × {width:,} from {observed:,} cells ({100 * observed / (height * width):.3g}%)"
    return "\n".join([title, *(f"  {name:<10} {text}" for name, text in lines if text)])

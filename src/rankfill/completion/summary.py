"""What was read, what was chosen, whether it converged and what validation found, for people and for programs."""

from dataclasses import asdict
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from rankfill.auto.ensemble import StackedEnsemble
from rankfill.common.words import plural
from rankfill.data.labels import identity, label_series
from rankfill.data.schema import listed
from rankfill.io.destination import is_written_long
from rankfill.kinds import KINDS
from rankfill.model.model import AlignedData, Model

_SHOWN_COLUMNS = 4
_MOST_COLUMNS_SINGLY = 40  # a wider table in one unit is told of as a whole
_FEWEST_JUDGED = 10
_NO_GAIN = 0.98
_EMPTY = "it has no value, and the other columns do not tell what it would hold"
_DRAWS = "test each of 20 draws (`sample`, --draws) and take the median p. Fills lack noise, and overstate"


class _Rivals(NamedTuple):
    """What the summary calls the simple fill."""

    of_numbers: str
    of_levels: str
    of_columns: str
    of_table: str
    in_table: str


_BY_MEANS = _Rivals(
    "its mean",
    "its commonest level",
    "the column mean, or commonest level,",
    "column means",
    "Nothing beats the column means: the fills say no more than they do.",
)
_BY_INTERPOLATION = _Rivals(
    "interpolation", "its nearest level in time", "interpolation", "interpolation", "Nothing beats interpolation."
)


def summarise(model: Model, aligned: AlignedData | None = None) -> dict[str, Any]:
    in_rows, in_columns = model.counts(np.arange(model.shape[0]), np.arange(model.shape[1]))
    scorer, certificate = model.scorer, model.scorer.certificate
    censored = 0 if model.censored_cells is None else len(model.censored_cells.rows)
    return {
        "rows": model.shape[0],
        "columns": model.shape[1],
        "observed": int(model.row_counts.sum() if model.encoding.is_identity else in_columns.sum()) - censored,
        "empty_rows": int(np.sum(in_rows == 0)),
        "empty_columns": int(np.sum(in_columns == 0)),
        "unfilled": unfilled(model, aligned),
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
        "calibrated": model.validated.calibration is not None,
        "check": expected_errors(model),
        "notes": list(model.notes),
    }


def unfilled(model: Model, aligned: AlignedData | None) -> dict[str, str]:
    """Every column whose gaps are left, with the reason."""
    schema = model.schema
    if aligned is not None:
        schema = (aligned.data if aligned.data.records is None else aligned.data.records.sheet).schema
    reasons = {identity(name): column.reason for name, column in schema.columns.items() if column.reason}
    if aligned is not None and aligned.data.records is not None:
        table = aligned.data.records.sheet.table
        assert table is not None
        is_empty = dict(zip(map(identity, schema.columns), (not cells.count() for cells in table.columns), strict=True))
        reasons = {name: _EMPTY for name in reasons if is_empty[name]}
    for name in model.columns.labels.take(model.blank).tolist():
        reasons.setdefault(identity(name), _EMPTY)
    if aligned is not None and aligned.skipped is not None and not is_written_long(aligned.data):
        names = aligned.data.column_labels.take(np.unique(aligned.skipped.columns)).tolist()
        for name in schema.named("value") if aligned.data.records else names:
            reasons.setdefault(identity(name), "some cells are skipped")
    return reasons


def switched_off(model: Model) -> list[Any]:
    """The ids of the rows or columns that are bright in some samples and absent from others."""
    curve = model.scorer.transform.detection
    if curve is None:
        return []
    axis = model.columns if curve.side else model.rows
    marked = np.flatnonzero(np.isin(axis.slots, np.flatnonzero(curve.switched)))
    return [each if isinstance(each, int) else identity(each) for each in axis.labels.take(marked).tolist()]


def validation_frame(model: Model) -> pl.DataFrame:
    """`fit.check`, for a calibrated model. A column with no held-out cell has no errors."""
    if model.tidy is not None:
        frame = validation_frame(model.tidy.inner)
        is_one_column = not model.tidy.has_variables and model.shape[1] == 1
        return _pooled(frame, model) if is_one_column else frame
    assert model.calibration is not None
    scorer, width = model.scorer, model.shape[1]
    slots = model.columns.at(np.arange(width))
    cells, errors, simple_errors = model.calibration.errors[slots].T
    if isinstance(scorer, StackedEnsemble):
        weights = dict(zip(scorer.names, scorer.weights[:, slots], strict=True))
    else:
        weights = {scorer.description.split(",")[0]: np.ones(width)}
    columns = {
        "column": label_series(model.columns.labels.head(width)),
        "kind": [kind.name for kind in model.schema.variables.by_column(width)],
        "missing": np.maximum(1 - model.column_counts[slots] / model.shape[0], 0),
        "held_out": cells.astype(int),
        "error": np.where(cells > 0, errors, np.nan),
        "simple_error": np.where(cells > 0, simple_errors, np.nan),
    }
    return pl.DataFrame(columns | {f"weight: {name}": each for name, each in weights.items()}).fill_nan(None)


def _pooled(periods: pl.DataFrame, model: Model) -> pl.DataFrame:
    """One row for a variable, from one for each of its periods."""
    cells = pl.col("held_out")
    return periods.select(
        pl.lit(label_series(model.columns.labels.head(1), "column")),
        pl.first("kind"),
        pl.lit(1 - model.column_counts[0] / model.shape[0]).alias("missing"),
        cells.sum(),
        ((pl.col("error", "simple_error") ** 2 * cells).sum() / cells.sum()).sqrt(),
        pl.col("^weight: .*$").mean(),
    ).fill_nan(None)


def expected_errors(model: Model) -> list[str]:
    """Sentences on the errors to expect in the columns with most gaps, beside a simple fill's."""
    calibration, transform = model.validated.calibration, model.validated.scorer.transform
    if calibration is None or not calibration.errors.any():
        return []
    frame = validation_frame(model)
    left = label_series(model.columns.labels.take(model.schema.predictors)).cast(pl.String)
    frame = frame.filter(pl.col("held_out") > 0, ~pl.col("column").cast(pl.String).is_in(left.implode()))
    if frame["missing"].sum():
        frame = frame.filter(pl.col("missing") > 0).sort("missing", descending=True, maintain_order=True)
    unit = " in the logarithm" if transform.log else ""
    rivals = _BY_INTERPOLATION if calibration.interpolates else _BY_MEANS
    order = model.validated.schema.order
    are_periods = order is not None and order.axis == "columns" and len(frame) > 1
    in_one_unit = not transform.differ_in_unit and model.encoding.is_identity
    if in_one_unit and (are_periods or len(frame) > _MOST_COLUMNS_SINGLY):
        ours, simple = (
            np.sqrt(np.average(frame[name] ** 2, weights=frame["held_out"])) for name in ("error", "simple_error")
        )
        sentences = [f"expect errors of {ours:.3g}{unit} at the gaps; {rivals.of_table} would err by {simple:.3g}"]
        if ours > _NO_GAIN * simple:
            sentences.append(rivals.in_table)
        return sentences

    sentences = []
    for name, kind, ours, simple in frame.select("column", "kind", "error", "simple_error").head(_SHOWN_COLUMNS).rows():
        if KINDS[kind].has_levels:
            sentences.append(f"{identity(name)[:40]}: expect {ours:.0%} wrong; {rivals.of_levels}, {simple:.0%}")
        else:
            expected = f"{identity(name)[:40]}: expect errors of {ours:.3g}{unit}"
            sentences.append(f"{expected}; {rivals.of_numbers} would err by {simple:.3g}")
    if len(frame) > _SHOWN_COLUMNS:
        sentences.append(f"and {len(frame) - _SHOWN_COLUMNS:,} more columns, in `fit.check`")
    is_judged = (pl.col("held_out") >= _FEWEST_JUDGED) & (pl.col("error") > 0)
    no_gain = frame.filter(pl.col("error") > _NO_GAIN * pl.col("simple_error"), is_judged)
    if len(no_gain):
        sentences.append(f"Nothing beats {rivals.of_columns} in {listed(no_gain['column'].to_list())}.")
    return sentences


def findings(model: Model, facts: dict[str, Any]) -> list[tuple[str, str]]:
    """What to know of the fills, as headings and sentences. `facts` are the model's summary."""
    found = []
    if facts["bounds"] and not model.clicks:
        found.append(("bounds", facts["bounds"]))
    counts = {"row": facts["empty_rows"], "column": facts["empty_columns"] - len(model.blank)}
    empty = [plural(count, side) for side, count in counts.items() if count > 0]
    if empty and model.schema.order is None:  # in time, an empty row or column is an ordinary gap
        found.append(("empty", f"{' and '.join(empty)}, filled from the others and marked as unsupported"))
    names_by_reason: dict[str, list[str]] = {}
    for name, reason in facts["unfilled"].items():
        names_by_reason.setdefault(reason, []).append(repr(name))
    for reason, names in names_by_reason.items():
        found.append(("not filled", f"{', '.join(names)}: {reason}"))
    if facts["switched_off"]:
        found.append(("absent", f"bright in some samples, and filled low in others: {listed(facts['switched_off'])}"))
    if model.censored:
        found.append(("to test", _DRAWS))
    found += [("" if number else "check", sentence) for number, sentence in enumerate(facts["check"])]
    return found + [("note", note) for note in model.notes]


def describe(model: Model, aligned: AlignedData | None) -> str:
    facts = summarise(model, aligned)
    height, width, observed = facts["rows"], facts["columns"], facts["observed"]
    entries = [
        ("method", facts["method"] + (", on the log scale" if facts["log"] else "")),
        ("mechanism", facts["mechanism"]),
        ("solver", model.scorer.certificate or model.scorer.stop.verdict),
        *findings(model, facts),
    ]
    title = f"Completion of {height:,} × {width:,} from {observed:,} cells ({100 * observed / (height * width):.3g}%)"
    return "\n".join([title, *(f"  {name:<10} {text}" for name, text in entries if text)])

"""What was read, what was chosen and whether it converged, for people and for programs."""

from dataclasses import asdict
from typing import Any

import numpy as np

from rankfill.model import Model


def summarise(model: Model, calibrated: bool) -> dict[str, Any]:
    in_rows, in_columns = model.counts(np.arange(model.shape[0]), np.arange(model.shape[1]))
    return {
        "rows": model.shape[0],
        "columns": model.shape[1],
        "observed": int(model.row_counts.sum()),
        "empty_rows": int(np.sum(in_rows == 0)),
        "empty_columns": int(np.sum(in_columns == 0)),
        "method": model.description,
        "rank": model.estimate.left.shape[1],
        "column_scales": model.estimate.scaling.by_column,
        "mechanism": model.propensity.description if model.propensity else None,
        "bounds": model.bounds.description or None,
        "log": model.log,
        "below_limit": model.censored,
        "converged": model.converged,
        "certificate": asdict(model.certificate) if model.certificate else None,
        "calibrated": calibrated,
        "notes": list(model.notes),
    }


def describe(model: Model) -> str:
    facts = summarise(model, False)
    height, width, observed = facts["rows"], facts["columns"], facts["observed"]
    empty = [f"{count:,} {side}{'s' * (count > 1)}" for side in ("row", "column") if (count := facts[f"empty_{side}s"])]
    lines = {
        "method": model.description + (", on the log scale" if model.log else ""),
        "mechanism": facts["mechanism"],
        "solver": model.certificate or ("converged" if model.converged else "NOT converged"),
        "held to": facts["bounds"],
        "empty": empty and f"{' and '.join(empty)}, filled from the prior and marked as unsupported",
    }
    title = f"Completion of {height:,} × {width:,} from {observed:,} cells ({100 * observed / (height * width):.3g}%)"
    body = [f"  {name:<10} {text}" for name, text in lines.items() if text]
    return "\n".join([title, *body, *(f"  {'note':<10} {note}" for note in model.notes)])

"""rankfill evaluate and rankfill diagnose."""

from typing import Annotated, Any, Literal

import rankfill
from rankfill.cli import options
from rankfill.cli.options import Fitting, Reading, option
from rankfill.cli.running import say, show, working


def evaluate(
    file: options.DataFile,
    *,
    method: Annotated[
        list[str] | None, option(f"{options.METHODS}. Repeat it, or use commas.", "NAME", show_default="auto")
    ] = None,
    test: Annotated[str | None, option("Score on these cells, in place of held-out ones.", "FILE")] = None,
    split: Annotated[
        Literal["gaps", "cells", "blocks", "time"] | None,
        option("Hold out cells like the gaps, single cells, rows' last columns, or their latest.", "HOW"),
    ] = None,
    holdout: Annotated[float, option("The share of cells to hold out.", "SHARE")] = 0.2,
    skip: options.Skip = None,
    as_json: options.Json = False,
    threads: options.Threads = None,
    reading: Reading,
    fitting: Fitting,
    propensity: options.Propensity = None,
) -> None:
    """Score methods beside baselines, corrected for uneven missingness."""
    from rankfill.cli import inputs

    inputs.require_files(
        (file, test, skip, propensity, fitting.row_features, fitting.column_features, fitting.reference)
    )
    names = [name.strip() for listing in method or ["auto"] for name in listing.split(",")]
    for name in names:
        inputs.choose_method(name, {})

    data, skipped = _read(file, reading, skip)
    keywords = inputs.fit_options(fitting, data, reading)
    keywords["test"] = inputs.read_beside(test, reading)
    keywords["propensity"] = inputs.read_propensity(propensity, reading)
    with working("Evaluating"):
        result = rankfill.evaluate(data, names, split=split, holdout=holdout, skip=skipped, threads=threads, **keywords)
    show(result, as_json)


def diagnose(
    file: options.DataFile,
    *,
    skip: options.Skip = None,
    as_json: options.Json = False,
    threads: options.Threads = None,
    reading: Reading,
    log: options.Log = False,
    seed: options.Seed = 0,
) -> None:
    """Say how the cells are missing, and what to do about it."""
    from rankfill.cli import inputs
    from rankfill.engine.threads import using

    inputs.require_files((file, skip))
    data, skipped = _read(file, reading, skip)
    with working("Diagnosing"), using(threads):
        result = rankfill.diagnose(data, skip=skipped, log=log, seed=seed)
    show(result, as_json)


def _read(file: str, reading: Reading, skip: str | None) -> tuple["rankfill.Observations", Any]:
    from rankfill.cli import inputs

    data = inputs.read_data(file, reading)
    advice = inputs.lack_of_gaps(data, reading)
    if advice:
        say(f"Warning: {advice}")
    return data, inputs.read_pairs(skip, data.row_labels, data.column_labels)

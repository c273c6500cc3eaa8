"""rankfill effect."""

from dataclasses import replace
from typing import Annotated, Any

import rankfill
from rankfill.cli import options
from rankfill.cli.options import Reading, option
from rankfill.cli.running import say, show, working


def effect(
    file: options.DataFile,
    *,
    treated: Annotated[str, option("The column that marks the treated rows with 1 or true.", "COLUMN")],
    plot: Annotated[str | None, option("Draw observed against completed, as .png, .svg or .pdf.", "FILE")] = None,
    interval: Annotated[float, option("The level of the intervals.", "LEVEL")] = 0.95,
    placebos: Annotated[int | None, option("How many placebo units to take.", "COUNT")] = None,
    as_json: options.Json = False,
    threads: options.Threads = None,
    reading: Reading,
    log: options.Log = False,
    seed: options.Seed = 0,
) -> None:
    """The mean effect of a treatment, from a table with a row for each unit and period."""
    from pathlib import Path

    from rankfill.cli import inputs
    from rankfill.common.files import atomic
    from rankfill.errors import InputError

    inputs.require_files((file,), plot=plot)
    inputs.require_level(interval)
    plot_format = Path(plot).suffix[1:].lower() if plot else "png"
    if plot_format not in ("png", "svg", "pdf"):
        raise InputError(f"--plot takes a name that ends in .png, .svg or .pdf; got {plot}.")

    # The table is read as wide, where --row and --column may stand for --group and --order.
    keys: dict[str, Any] = {"order": reading.order or reading.column, "group": reading.group or reading.row}
    data = inputs.read_data(file, replace(reading, layout="wide", row=None, column=None, value=None, **keys))
    with working("Estimating"):
        result = rankfill.effect(
            data, treated, value=reading.value, level=interval, placebos=placebos, log=log, seed=seed, threads=threads
        )

    if plot is not None:
        with atomic(plot) as partial:
            rankfill.report.effect(result).savefig(partial, format=plot_format, dpi=160)
        say(f"Wrote {plot}.")
    show(result, as_json)

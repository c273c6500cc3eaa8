"""rankfill complete."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import rankfill
from rankfill.cli import options
from rankfill.cli.options import Cluster, Fitting, Reading, Settings, option
from rankfill.cli.running import for_the_command, print_json, say, working
from rankfill.errors import InputError

if TYPE_CHECKING:
    from rankfill import Completion, Observations


def complete(
    file: options.DataFile,
    *,
    output: Annotated[str | None, option(f"The completed table: {options.FORMATS}.", "OUT", "--output", "-o")] = None,
    method: Annotated[str | None, option(f"{options.METHODS}.", "NAME", show_default="auto")] = None,
    save: Annotated[
        str | None, option("Keep the model, for `predict`, `top`, `recommend`, --model and --update.", "MODEL")
    ] = None,
    report: Annotated[str | None, option("Write an HTML page on how far the fit can be trusted.", "PAGE")] = None,
    model: Annotated[
        str | None, option("Fold FILE's rows into a saved model, without refitting.", "MODEL", "--model")
    ] = None,
    update: Annotated[
        str | None, option("Fit FILE, today's whole data, starting from this model and with its settings.", "MODEL")
    ] = None,
    interval: options.Interval = None,
    draws: Annotated[
        int | None, option("Write this many imputations, numbered, in place of the fills.", "N", min=1)
    ] = None,
    mark: Annotated[
        bool, option("In a wide table, add a column for each that marks its filled cells.", "", "--mark")
    ] = False,
    rows: Annotated[bool, option("Whether the saved model holds anything about single rows.")] = True,
    skip: options.Skip = None,
    hide: Annotated[str | None, option("Pairs of ids: cells to fill although they have a value.", "FILE")] = None,
    as_json: options.Json = False,
    threads: options.Threads = None,
    reading: Reading,
    fitting: Fitting,
    settings: Settings,
    propensity: options.Propensity = None,
    checkpoint: Annotated[str | None, options.fitting("Keep progress here, and resume from it.", "FILE")] = None,
    cluster: Cluster,
) -> None:
    """Fill the missing cells of a table."""
    from rankfill.cli import inputs
    from rankfill.io.destination import require_destination

    side_files = skip, hide, propensity, fitting.row_features, fitting.column_features, fitting.reference
    sources = file, reading.schema, model, update, *side_files
    inputs.require_files(sources, as_json, output=output, save=save, report=report, checkpoint=checkpoint)
    _require_output_options(output, save, interval, draws, mark, rows)
    changes = inputs.method_changes(settings)
    chosen = inputs.choose_method(method, changes)
    if model is not None:
        inputs.refuse("refits, and --model does not. Leave one out.", update=update)
    if model is not None or update is not None:
        given = {"method": method, "propensity": propensity, "checkpoint": checkpoint}
        _refuse_fitting_options(given, fitting, settings, cluster, updating=update is not None)

    printed_notes: tuple[str, ...] = ()
    if cluster.wanted:
        from rankfill.cli import remote

        local = {"output": output, "report": report, "skip": skip, "hide": hide}
        remote.refuse(reading, **local, propensity=propensity, reference=fitting.reference, threads=threads)
        if save is None:
            raise InputError("A fit on a cluster needs --save MODEL. `predict` and `top` then write from that model.")
        fit = for_the_command(remote.fitted(file, chosen, reading, fitting, checkpoint, cluster))
    else:
        saved_path = model or update
        saved = None if saved_path is None else _load(saved_path, None if update else interval, threads)
        # A complete table is worth keeping a model of, or passing through one, once the user has named the code.
        may_be_complete = bool((reading.missing or reading.schema) and (save or model))
        data = _read(file, reading, saved, hide, may_be_complete)
        printed_notes = data.notes
        if output is not None:
            require_destination(output, data=data)
        skipped = inputs.read_pairs(skip, data.row_labels, data.column_labels)

        if saved is not None and update is not None:
            fit = _update(saved, data, skipped, fitting, reading)
        elif saved is not None:
            fit = _fold_in(saved, data, skipped, fitting, reading)
        else:
            if propensity is not None:
                changes["propensity"] = "weights", inputs.read_propensity(propensity, reading)
                chosen = inputs.choose_method(method, changes)
            keywords = inputs.fit_options(fitting, data, reading)
            with working("Fitting"):
                fit = rankfill.complete(data, chosen, skip=skipped, threads=threads, checkpoint=checkpoint, **keywords)

    if interval is not None:
        with working("Calibrating intervals"):
            fit.calibrate()

    written = _write(fit, output, save, report, rows, {"level": interval, "mark": mark, "draws": draws})
    if as_json:
        print_json(fit.summary | {"written": written})
    else:
        _describe(fit, printed_notes, output)
    say(f"Wrote {', '.join(written.values())}." if written else "Nothing was written: add -o OUT or --save MODEL.")


def _require_output_options(
    output: str | None, save: str | None, interval: float | None, draws: int | None, mark: bool, rows: bool
) -> None:
    from rankfill.cli import inputs

    inputs.require_level(interval)
    if draws is not None:
        reason = "goes with fills, and --draws writes imputations in their place. Leave one out."
        inputs.refuse(reason, interval=interval)
    if output is None:
        inputs.refuse("is about the completed table. Name one with -o.", draws=draws, mark=mark)
    if save is None:
        inputs.refuse("is about the saved model. Name one with --save.", no_rows=not rows)


def _refuse_fitting_options(
    given: dict[str, Any], fitting: Fitting, settings: Settings, cluster: Cluster, updating: bool
) -> None:
    """A saved model keeps its settings. It takes only features: the rows', and in an update the columns' too."""
    from rankfill.cli import inputs

    refused = given | asdict(fitting) | asdict(settings) | asdict(cluster)
    refused["seed"] = fitting.seed or None
    del refused["row_features"]
    if updating:
        del refused["column_features"]
    reason = "belongs to the fit that saved the model. Leave it out, or fit again without --model or --update."
    inputs.refuse(reason, **refused)


def _read(
    file: str, reading: Reading, saved: "Completion | None", hide: str | None, may_be_complete: bool
) -> "Observations":
    """The table, without the cells that the file `hide` lists."""
    from rankfill.cli import inputs

    data = inputs.read_data(file, reading, saved.schema if saved else None)
    if hide is not None:
        data = data.without(inputs.read_pairs(hide, data.row_labels, data.column_labels))
        if not len(data):
            raise InputError(f"--hide {hide} lists every observed cell. Keep only the records of the cells to fill.")
    elif data.is_long and len(data) == data.shape[0] * data.shape[1] and saved is None:
        say("No cell is missing. To fill cells that have a value, list them with --hide.")

    advice = inputs.lack_of_gaps(data, reading)
    if advice and not may_be_complete:
        raise InputError(f"{inputs.shown(file)}: {advice}")
    return data


def _update(
    saved: "Completion", data: "Observations", skipped: Any, fitting: Fitting, reading: Reading
) -> "Completion":
    from rankfill.cli import inputs

    row_features = inputs.read_features(fitting.row_features, data.row_labels, reading)
    column_features = inputs.read_features(fitting.column_features, data.column_labels, reading)
    with working("Updating"):
        return saved.update(data, skip=skipped, row_features=row_features, column_features=column_features)


def _fold_in(
    saved: "Completion", data: "Observations", skipped: Any, fitting: Fitting, reading: Reading
) -> "Completion":
    from rankfill.cli import inputs

    row_features = inputs.read_features(fitting.row_features, data.row_labels, reading)
    with working("Folding in"):
        return saved.fold_in(data, row_features=row_features, skip=skipped)


def _load(path: str, interval: float | None, threads: int | None) -> "Completion":
    saved = rankfill.load(path, threads=threads)
    return saved if interval is None else saved.calibrate()


def _write(
    fit: "Completion", output: str | None, save: str | None, report: str | None, rows: bool, table: dict[str, Any]
) -> dict[str, str]:
    """The model goes first: it is small, and the rest can be had from it."""
    if save is not None:
        with working("Saving"):
            fit.save(save, rows=rows)
    if report is not None:
        with working("Drawing the report"):
            rankfill.report.write(fit, report)
    if output is not None:
        with working("Writing", quiet=output == "-"):
            fit.write(output, **table)
    written = {"output": "the table to standard output" if output == "-" else output, "model": save, "report": report}
    return {kind: name for kind, name in written.items() if name is not None}


def _describe(fit: "Completion", printed_notes: tuple[str, ...], output: str | None) -> None:
    text = "\n".join(line for line in repr(fit).splitlines() if not line.endswith(printed_notes))
    if output == "-":
        say(text)
    else:
        print(text)

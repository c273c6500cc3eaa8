"""rankfill predict, top and recommend: answers from a saved model."""

from typing import TYPE_CHECKING, Annotated, Any

import typer

import rankfill
from rankfill.cli import options
from rankfill.cli.options import Cluster, Reading, option
from rankfill.cli.running import print_json, say, working
from rankfill.errors import InputError

if TYPE_CHECKING:
    from rankfill import Completion
    from rankfill.common.arrays import Array
    from rankfill.model.model import Model

Output = Annotated[str, option(f"{options.FORMATS}. On a cluster, a new folder.", "OUT", "--output", "-o")]


def predict(
    model: options.ModelFile,
    pairs: Annotated[str, typer.Argument(metavar="PAIRS", help="A column of row ids and a column of column ids.")],
    *,
    output: Output = "-",
    interval: options.Interval = None,
    as_json: options.Json = False,
    threads: options.Threads = None,
    reading: Reading,
    cluster: Cluster,
) -> None:
    """Predict the cells that a file lists.

    With --layout wide, --missing, --value or --schema, PAIRS is a table, and its observed cells are predicted.
    """
    from rankfill.cli import inputs, remote
    from rankfill.completion.completion import state_of

    inputs.require_level(interval)
    if cluster.wanted:
        remote.refuse(reading, threads=threads)
        record_count = remote.predict(model, pairs, output, interval, reading, cluster)
        return _finish(output, as_json, {"lines": record_count})

    inputs.require_files((model, pairs), as_json, output=output)
    fit = rankfill.load(model, threads=threads)
    if interval is not None:
        fit.calibrate()
    cells = _read_cells(pairs, reading, state_of(fit).model)
    return _finish(output, as_json, _write(fit.prediction_batches(*cells, interval), output))


Count = Annotated[int, option("How many columns for each row.", "N", "--count", "-n", min=1)]
RowFeatures = Annotated[str | None, option("Features of the rows that are folded in.", "FILE")]


def top(
    model: options.ModelFile,
    file: options.DataFile,
    *,
    count: Count = 10,
    output: Output = "-",
    skip: options.Skip = None,
    row_features: RowFeatures = None,
    as_json: options.Json = False,
    threads: options.Threads = None,
    reading: Reading,
    cluster: Cluster,
) -> None:
    """List each row's columns of highest predicted value, among those it has no value in.

    FILE holds the observed cells. Rows that the model never saw are folded in.
    """
    from rankfill.cli import inputs, remote

    if cluster.wanted:
        remote.refuse(reading, skip=skip, row_features=row_features, threads=threads)
        record_count = remote.lists("top", model, file, output, reading, cluster, count=count)
        return _finish(output, as_json, {"lines": record_count})

    inputs.require_files((model, file, skip, row_features), as_json, output=output)
    fit, facts = _given(rankfill.load(model, threads=threads), file, reading, skip, row_features)
    return _finish(output, as_json, _write(fit.top_batches(count), output) | facts)


def recommend(
    model: options.ModelFile,
    file: options.DataFile,
    *,
    count: Count = 10,
    output: Output = "-",
    candidates: Annotated[str | None, option("The only columns to offer: a list of ids, or pairs.", "FILE")] = None,
    exclude: Annotated[str | None, option("Columns never to offer: a list of ids, or pairs.", "FILE")] = None,
    skip: options.Skip = None,
    row_features: RowFeatures = None,
    as_json: options.Json = False,
    threads: options.Threads = None,
    reading: Reading,
    cluster: Cluster,
) -> None:
    """List the columns that each row is most likely to choose and like.

    FILE holds the observed cells. Rows that the model never saw are folded in.
    """
    from rankfill.cli import inputs, remote
    from rankfill.completion.completion import state_of
    from rankfill.io.reading import read_choices

    sources = model, file, skip, row_features, candidates, exclude
    inputs.require_files(sources, as_json, output=None if cluster.wanted else output)
    fit = rankfill.load(model, threads=threads)
    labels = state_of(fit).model.rows.labels, state_of(fit).model.columns.labels
    paths = {"candidates": candidates, "exclude": exclude}
    choices: dict[str, Any] = {name: path and read_choices(path, *labels) for name, path in paths.items()}

    if cluster.wanted:
        remote.refuse(reading, skip=skip, row_features=row_features, threads=threads)
        record_count = remote.lists("recommend", model, file, output, reading, cluster, count=count, **choices)
        return _finish(output, as_json, {"lines": record_count})

    fit, facts = _given(fit, file, reading, skip, row_features)
    with working("Recommending"):
        batches = fit.recommend_batches(count, **choices)
    return _finish(output, as_json, _write(batches, output) | facts)


def _given(
    fit: "Completion", file: str, reading: Reading, skip: str | None, row_features: str | None
) -> "tuple[Completion, dict[str, Any]]":
    from rankfill.cli import inputs
    from rankfill.completion.completion import state_of

    data = inputs.read_data(file, reading, fit.schema)
    advice = inputs.lack_of_gaps(data, reading)
    if advice:
        raise InputError(f"{inputs.shown(file)}: {advice}")
    skipped = inputs.read_pairs(skip, data.row_labels, data.column_labels)
    features = inputs.read_features(row_features, data.row_labels, reading)
    with working("Folding in"):
        fit = fit.given(data, row_features=features, skip=skipped)
    folded_in = state_of(fit).folded_in
    if folded_in:
        say(fit.summary["notes"][-1])
    return fit, {"rows": data.shape[0], "folded_in": folded_in}


def _read_cells(source: str, reading: Reading, model: "Model") -> "tuple[Array, Array]":
    from rankfill.cli import inputs

    if reading.layout == "wide" or reading.missing or reading.value or reading.schema or reading.header_rows:
        data = inputs.read_data(source, reading)
        return data.row_labels.take(data.rows), data.column_labels.take(data.columns)
    keywords = {name: getattr(reading, name) for name in ("row", "column", "sheet", "header", "encoding")}
    pairs = inputs.read_pairs(source, model.rows.labels, model.columns.labels, **keywords)
    assert pairs is not None
    return pairs


def _write(batches: Any, output: str) -> dict[str, Any]:
    from rankfill.io.writing import write_table

    sizes: list[int] = []

    def counted(batch: Any) -> Any:
        sizes.append(len(batch))
        return batch

    with working("Writing", quiet=output == "-"):
        write_table(map(counted, batches), output)
    return {"lines": sum(sizes)}


def _finish(output: str, as_json: bool, facts: dict[str, Any]) -> None:
    if as_json:
        print_json(facts | {"written": {"output": output}})
    if output != "-":
        say(f"Wrote {output}.")

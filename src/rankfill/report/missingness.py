"""Plots of who gets observed."""

from typing import Any

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.engine import tables
from rankfill.engine.layout import lay_out
from rankfill.propensity import FactoredPropensity, LowRankPropensity, QuickPropensity, RowColumnPropensity
from rankfill.report.style import ACCENT, FAINT, MAIN, name, panels, tick_texts
from rankfill.report.subject import NothingToPlotError, Subject

_PIXELS = 300
_MOST_TICKS = 40
_CURVES = 24
_MOST_CHECKED = 300_000
_FEWEST_IN_BIN = 20
# The eye finds the rarer kind of cell. Past this observed share, plots show the missing ones.
_MOSTLY = 0.7


def _percent() -> FuncFormatter:
    return FuncFormatter(lambda share, _: f"{100 * share:.3g}%")


def _orders(subject: Subject) -> tuple[list[Integers], list[str]]:
    """Each side by falling count; first split in two, if the mechanism's leading interaction rivals the counts.
    A side that is in order stays so."""
    data, (mechanism, *positions) = subject.cells.data, subject.mechanism
    counts = [np.bincount(each, minlength=n) for each, n in zip((data.rows, data.columns), data.shape, strict=True)]
    groups, split = [np.zeros(len(each), bool) for each in counts], False
    if isinstance(mechanism, FactoredPropensity) and mechanism.left.shape[1] > 1:
        sides = [side.astype(np.float64) for side in (mechanism.left, mechanism.right)]
        means = [side.mean(axis=0) for side in sides]
        *factors, strengths = tables.balance(sides[0] - means[0], sides[1] - means[1])
        margins = max(np.std(sides[0] @ means[1]), np.std(sides[1] @ means[0]))
        if split := bool(len(strengths) and strengths[0] / np.sqrt(len(sides[0]) * len(sides[1])) > 0.7 * margins):
            lines = mechanism.rows.at(positions[0]), mechanism.columns.at(positions[1])
            groups = [factor[each, 0] > 0 for factor, each in zip(factors, lines, strict=True)]
    orders: list[Integers] = [np.lexsort((-count, group)) for count, group in zip(counts, groups, strict=True)]
    words = ["in two groups, fullest first" if split else "fullest first"] * 2
    if (time := data.schema.order) is not None:
        side = int(time.axis == "columns")
        orders[side] = np.lexsort([time.times] + [time.groups] * (time.groups is not None))
        words[side] = "in the order of time" if time.groups is None else "by unit and time"
    return orders, words


def _shares(subject: Subject, orders: list[Integers]) -> Floats:
    """The observed share of each block of neighbouring rows and columns; NaN where none of its cells applies."""
    cells, shape = subject.cells, [min(len(order), _PIXELS) for order in orders]
    blocks = [np.argsort(order) * size // len(order) for order, size in zip(orders, shape, strict=True)]

    def tally(part: Any) -> Any:
        places = blocks[0][part.rows] * shape[1] + blocks[1][part.columns]
        return np.bincount(places, minlength=shape[0] * shape[1]).reshape(shape)

    sizes = np.outer(*map(np.bincount, blocks)) - (tally(cells.skipped) if cells.skipped else 0)
    return np.asarray(tally(cells.data) / np.where(sizes > 0, sizes, np.nan))


def _probabilities(subject: Subject, orders: list[Integers]) -> Floats:
    """The mean propensity of a few cells in each block."""
    mechanism, *positions = subject.mechanism
    shape: list[int] = []
    picked = []
    for order, lines in zip(orders, positions, strict=True):
        size = min(len(order), _PIXELS)
        each = min(3, len(order) // size)
        shape += [size, each]
        picked.append(lines[order[np.arange(size * each) * len(order) // (size * each)]])
    rows, columns = np.meshgrid(*picked, indexing="ij")
    return np.asarray(mechanism.at(rows.ravel(), columns.ravel()).reshape(shape).mean(axis=(1, 3)))


def mask(subject: Subject) -> Figure:
    data, (orders, words) = subject.cells.data, _orders(subject)
    images = _shares(subject, orders), _probabilities(subject, orders)
    gaps = np.nanmean(images[0]) > _MOSTLY
    titles = ("Missing cells", "Fitted chance of being missing") if gaps else ("Observed cells", "Fitted propensity")
    figure, both = panels(2, (9.6, 4.7))
    for axes, image, title in zip(both, images, titles, strict=True):
        image = 1 - image if gaps else image
        top = float(np.quantile(image[image > 0], 0.99)) if np.any(image > 0) else 1.0
        top = max(top, 2 * float(np.nanmean(image))) if np.nanmean(image) < 0.5 else 1.0
        shown = axes.imshow(
            image,
            cmap="Oranges" if gaps else "Blues",
            norm=PowerNorm(0.6, 0, top),
            aspect="auto",
            interpolation="nearest",
            extent=(0, data.shape[1], data.shape[0], 0),
        )
        axes.set_facecolor(FAINT)
        bar = figure.colorbar(shown, format=_percent(), fraction=0.04, pad=0.02)
        bar.ax.tick_params(labelsize=8, color=FAINT)
        bar.ax.spines[:].set_visible(False)
        name(axes, title, f"{data.shape[1]:,} columns, {words[1]}", f"{data.shape[0]:,} rows, {words[0]}")
        sides = zip((axes.yaxis, axes.xaxis), (data.row_labels, data.column_labels), orders, (0, 90), strict=True)
        for axis, labels, positions, rotation in sides:
            if len(labels) <= _MOST_TICKS and (texts := tick_texts(labels, positions)):
                axis.set_ticks(np.arange(len(texts)) + 0.5, texts, fontsize=7, rotation=rotation, parse_math=False)
            else:
                axis.set_major_locator(MaxNLocator(5, integer=True))
    return figure


def _out_of_sample(subject: Subject) -> tuple[Floats, Booleans]:
    """Propensities at random cells, from a refit of the mechanism that skips them; and which of them are seen."""
    data, skipped, (height, width) = subject.cells.data, subject.cells.skipped, subject.cells.data.shape
    keys = np.random.default_rng(0).choice(height * width, min(height * width // 6, _MOST_CHECKED), replace=False)
    rows, columns = np.divmod(keys, width)
    if skipped is not None:
        applies = skipped.find(rows, columns) < 0
        rows, columns = rows[applies], columns[applies]
    seen = data.find(rows, columns) >= 0
    if min(seen.sum(), (~seen).sum()) < _FEWEST_IN_BIN:
        raise NothingToPlotError("Too few cells are missing, or too few observed, to check a mechanism by.")
    hidden = (rows, columns) if skipped is None else (np.r_[rows, skipped.rows], np.r_[columns, skipped.columns])
    blank = data.marking(hidden[0], hidden[1])
    own = getattr(subject.model.settings.tuned, "weights", None)
    kind = own if isinstance(own, LowRankPropensity | RowColumnPropensity) else QuickPropensity()
    with subject.state.working():
        return kind.fit(lay_out(data.without(blank), blank), 0).at(rows, columns), seen


def calibration(subject: Subject) -> Figure:
    probabilities, seen = _out_of_sample(subject)
    if gaps := seen.mean() > _MOSTLY:
        probabilities, seen = 1 - probabilities, ~seen
    # Each bin has about as many of the rarer cells, so the points are about equally sure. Narrow bins are merged.
    count = int(np.clip(seen.sum() // _FEWEST_IN_BIN, 2, 10))
    edges = np.quantile(probabilities[seen], np.arange(count) / count)
    bins = np.searchsorted(edges[1:][np.diff(edges) > 0.1 * edges[:-1]], probabilities)
    sizes, observed, fitted = (np.bincount(bins, each) for each in (None, seen, np.maximum(probabilities, 1e-9)))
    points = np.array([fitted, observed])[:, observed > 0] / sizes[observed > 0]
    figure, (axes,) = panels(1)
    ends = 0.8 * points.min(), min(1.2 * points.max(), 1.02)
    axes.plot(ends, ends, color=FAINT, linestyle="--", linewidth=1)
    axes.plot(*points, color=MAIN, marker="o", markersize=5)
    if logarithmic := ends[1] > 20 * ends[0]:
        axes.set(xscale="log", yscale="log")
    for axis in (axes.xaxis, axes.yaxis):
        if logarithmic and ends[1] < 1000 * ends[0]:
            axis.set_major_locator(LogLocator(subs=(1, 3)))
        axis.set_major_formatter(_percent())
        axis.set_minor_formatter(NullFormatter())
    state = "missing" if gaps else "observed"
    name(axes, "Calibration of the mechanism", f"fitted chance of being {state}", f"share of cells {state}")
    return figure


def detection(subject: Subject) -> Figure:
    model, transform = subject.model, subject.model.scorer.transform
    if transform.detection is None:
        raise NothingToPlotError("This fit has no detection curve. Fit with rankfill.Bayes(below_limit=True).")
    # The limit may go by row or by column, so each curve is of another row and another column.
    rows, columns = (
        np.resize(lines[:: -(-len(lines) // _CURVES)], _CURVES)[:, None]
        for lines in map(np.flatnonzero, (model.row_counts, model.column_counts))
    )
    standard = np.linspace(-4, 3, 281)
    across = standard if transform.by_column else transform.centres[0] + transform.scales[0] * standard
    figure, (axes,) = panels(1)
    if subject.aligned is not None:
        data = subject.aligned.data
        some = slice(None, None, 1 + len(data) // 200_000)
        seen = transform.scores(data.values[some], model.columns.at(subject.aligned.columns[data.columns[some]]))
        heights = np.histogram(seen, standard[::7])[0]
        axes.stairs(
            0.5 * heights / max(heights.max(), 1), across[::7], fill=True, color="#dde3ea", label="observed values"
        )
    curves = axes.plot(
        across, transform.detection.probabilities(rows, columns, standard).T, color=ACCENT, linewidth=1, alpha=0.5
    )
    curves[0].set_label("detection curves")
    axes.yaxis.set_major_formatter(_percent())
    axes.legend(frameon=False, fontsize=8.5, loc="upper left")
    unit = ("natural log of the value" if transform.log else "value") + ", in column deviations" * transform.by_column
    name(axes, "Detection", unit, "chance of being detected")
    return figure

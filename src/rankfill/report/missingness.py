"""Plots of who gets observed."""

import math
from typing import Any

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullFormatter

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.data.labels import Labels
from rankfill.engine import tables
from rankfill.engine.layout import lay_out
from rankfill.propensity import FactoredPropensity, LowRankPropensity, QuickPropensity, RowColumnPropensity
from rankfill.report.style import ACCENT, FAINT, MAIN, label_axes, panels, tick_texts
from rankfill.report.subject import NothingToPlotError, Subject

_PIXELS = 300
_MOST_TICKS = 40
_CURVES = 24
_MOST_HELD_OUT = 300_000
_FEWEST_IN_BIN = 20
# The eye finds the rarer kind of cell. Past this observed share, plots show the missing ones.
_MOSTLY = 0.7


def _percent() -> FuncFormatter:
    return FuncFormatter(lambda share, _: f"{100 * share:.3g}%")


def _orders(subject: Subject) -> tuple[list[Integers], list[str]]:
    """The order in which to show each side, and words for it.

    A side goes by falling count, within any two groups that the mechanism shows. One in the order of time stays so.
    """
    data = subject.cells.data
    counts = [np.bincount(data.rows, minlength=data.shape[0]), np.bincount(data.columns, minlength=data.shape[1])]
    groups = _interaction_groups(subject)
    description = "fullest first" if groups is None else "in two groups, fullest first"
    if groups is None:
        groups = [np.zeros(length, bool) for length in data.shape]
    orders: list[Integers] = [np.lexsort((-count, group)) for count, group in zip(counts, groups, strict=True)]
    descriptions = [description, description]

    time_order = data.schema.order
    if time_order is not None:
        side = int(time_order.axis == "columns")
        if time_order.groups is None:
            orders[side] = np.lexsort([time_order.times])
            descriptions[side] = "in the order of time"
        else:
            orders[side] = np.lexsort([time_order.times, time_order.groups])
            descriptions[side] = "by unit and time"
    return orders, descriptions


def _interaction_groups(subject: Subject) -> list[Booleans] | None:
    """Each side in two, by the sign of the mechanism's leading interaction; None unless that rivals the margins."""
    mechanism, rows, columns = subject.mechanism
    if not (isinstance(mechanism, FactoredPropensity) and mechanism.left.shape[1] > 1):
        return None

    left = mechanism.left.astype(np.float64)
    right = mechanism.right.astype(np.float64)
    left_mean, right_mean = left.mean(axis=0), right.mean(axis=0)
    row_factors, column_factors, strengths = tables.balance(left - left_mean, right - right_mean)
    margin_spread = max(np.std(left @ right_mean), np.std(right @ left_mean))
    if not (len(strengths) and strengths[0] / np.sqrt(len(left) * len(right)) > 0.7 * margin_spread):
        return None
    return [row_factors[mechanism.rows.at(rows), 0] > 0, column_factors[mechanism.columns.at(columns), 0] > 0]


def _shares(subject: Subject, orders: list[Integers]) -> Floats:
    """The observed share of each block of neighbouring rows and columns; NaN where none of its cells applies."""
    shape = [min(len(order), _PIXELS) for order in orders]
    blocks = [np.argsort(order) * size // len(order) for order, size in zip(orders, shape, strict=True)]

    def tally(part: Any) -> Any:
        places = blocks[0][part.rows] * shape[1] + blocks[1][part.columns]
        return np.bincount(places, minlength=shape[0] * shape[1]).reshape(shape)

    cells = subject.cells
    sizes = np.outer(*map(np.bincount, blocks))
    if cells.skipped:
        sizes -= tally(cells.skipped)
    return np.asarray(tally(cells.data) / np.where(sizes > 0, sizes, np.nan))


def _probabilities(subject: Subject, orders: list[Integers]) -> Floats:
    """The mean propensity of a few cells in each block."""
    mechanism, *positions = subject.mechanism
    shape: list[int] = []
    picked = []
    for order, side_positions in zip(orders, positions, strict=True):
        block_count = min(len(order), _PIXELS)
        per_block = min(3, len(order) // block_count)
        shape += [block_count, per_block]
        evenly_spaced = np.arange(block_count * per_block) * len(order) // (block_count * per_block)
        picked.append(side_positions[order[evenly_spaced]])

    rows, columns = np.meshgrid(*picked, indexing="ij")
    return np.asarray(mechanism.at(rows.ravel(), columns.ravel()).reshape(shape).mean(axis=(1, 3)))


def mask(subject: Subject) -> Figure:
    data = subject.cells.data
    orders, descriptions = _orders(subject)
    images = [_shares(subject, orders), _probabilities(subject, orders)]
    titles = "Observed cells", "Fitted propensity"
    colours = "Blues"
    if np.nanmean(images[0]) > _MOSTLY:
        images = [1 - image for image in images]
        titles = "Missing cells", "Fitted probability of being missing"
        colours = "Oranges"

    figure, both_axes = panels(2, (9.6, 4.7))
    x_label = f"{data.shape[1]:,} columns, {descriptions[1]}"
    y_label = f"{data.shape[0]:,} rows, {descriptions[0]}"
    for axes, image, title in zip(both_axes, images, titles, strict=True):
        _plot_image(figure, axes, image, colours, data.shape)
        label_axes(axes, title, x_label, y_label)
        _set_id_ticks(axes.yaxis, data.row_labels, orders[0], rotation=0)
        _set_id_ticks(axes.xaxis, data.column_labels, orders[1], rotation=90)
    return figure


def _plot_image(figure: Figure, axes: Any, image: Floats, colours: str, shape: tuple[int, int]) -> None:
    # Low shares would all look white on a scale that ran to 100%.
    darkest = 1.0
    if np.nanmean(image) < 0.5 and np.any(image > 0):
        darkest = max(float(np.quantile(image[image > 0], 0.99)), 2 * float(np.nanmean(image)))

    shown = axes.imshow(
        image,
        cmap=colours,
        norm=PowerNorm(0.6, 0, darkest),
        aspect="auto",
        interpolation="nearest",
        extent=(0, shape[1], shape[0], 0),
    )
    axes.set_facecolor(FAINT)
    bar = figure.colorbar(shown, format=_percent(), fraction=0.04, pad=0.02)
    bar.ax.tick_params(labelsize=8, color=FAINT)
    bar.ax.spines[:].set_visible(False)


def _set_id_ticks(axis: Any, labels: Labels, order: Integers, rotation: int) -> None:
    texts = tick_texts(labels, order) if len(labels) <= _MOST_TICKS else None
    if texts:
        axis.set_ticks(np.arange(len(texts)) + 0.5, texts, fontsize=7, rotation=rotation, parse_math=False)
    else:
        axis.set_major_locator(MaxNLocator(5, integer=True))


def _out_of_sample(subject: Subject) -> tuple[Floats, Booleans]:
    """Propensities at random cells, from a refit of the mechanism that skips them; and which of them are seen."""
    data, skipped = subject.cells.data, subject.cells.skipped
    height, width = data.shape
    keys = np.random.default_rng(0).choice(height * width, min(height * width // 6, _MOST_HELD_OUT), replace=False)
    rows, columns = np.divmod(keys, width)
    if skipped is not None:
        applies = skipped.find(rows, columns) < 0
        rows, columns = rows[applies], columns[applies]

    seen = data.find(rows, columns) >= 0
    if min(seen.sum(), (~seen).sum()) < _FEWEST_IN_BIN:
        raise NothingToPlotError("Too few cells are missing, or too few observed, to validate a mechanism by.")

    if skipped is None:
        hidden = data.marking(rows, columns)
    else:
        hidden = data.marking(np.r_[rows, skipped.rows], np.r_[columns, skipped.columns])
    weighting = getattr(subject.model.settings.tuned, "weights", None)
    model = weighting if isinstance(weighting, LowRankPropensity | RowColumnPropensity) else QuickPropensity()
    with subject.state.working():
        return model.fit(lay_out(data.without(hidden), hidden), 0).at(rows, columns), seen


def calibration(subject: Subject) -> Figure:
    probabilities, outcomes = _out_of_sample(subject)
    outcome_name = "observed"
    if outcomes.mean() > _MOSTLY:
        probabilities, outcomes = 1 - probabilities, ~outcomes
        outcome_name = "missing"
    points = _calibration_points(probabilities, outcomes)

    figure, (axes,) = panels(1)
    low = 0.8 * points.min()
    high = min(1.2 * points.max(), 1.02)
    axes.plot((low, high), (low, high), color=FAINT, linestyle="--", linewidth=1)
    axes.plot(*points, color=MAIN, marker="o", markersize=5)

    logarithmic = high > 20 * low
    if logarithmic:
        axes.set(xscale="log", yscale="log")
    for axis in (axes.xaxis, axes.yaxis):
        if logarithmic and high < 1000 * low:
            axis.set_major_locator(LogLocator(subs=(1, 3)))
        axis.set_major_formatter(_percent())
        axis.set_minor_formatter(NullFormatter())
    x_label = f"fitted probability of being {outcome_name}"
    label_axes(axes, "Calibration of the mechanism", x_label, f"share of cells {outcome_name}")
    return figure


def _calibration_points(probabilities: Floats, outcomes: Booleans) -> Floats:
    """(2, bins): the mean probability, and the share of true outcomes."""
    # Each bin has about as many of the rarer cells, so the points are about equally sure. Narrow bins are merged.
    bin_count = int(np.clip(outcomes.sum() // _FEWEST_IN_BIN, 2, 10))
    edges = np.quantile(probabilities[outcomes], np.arange(bin_count) / bin_count)
    is_wide = np.diff(edges) > 0.1 * edges[:-1]
    bins = np.searchsorted(edges[1:][is_wide], probabilities)

    sizes = np.bincount(bins)
    actual = np.bincount(bins, outcomes)
    expected = np.bincount(bins, np.maximum(probabilities, 1e-9))
    return np.asarray(np.array([expected, actual])[:, actual > 0] / sizes[actual > 0])


def detection(subject: Subject) -> Figure:
    model = subject.model
    transform = model.scorer.transform
    if transform.detection is None:
        raise NothingToPlotError("This fit has no detection curve. Fit with rankfill.Bayes(below_limit=True).")

    scores = np.linspace(-4, 3, 281)
    x_values = scores if transform.by_column else transform.centres[0] + transform.scales[0] * scores
    figure, (axes,) = panels(1)
    if subject.aligned is not None:
        data = subject.aligned.data
        sample = slice(None, None, 1 + len(data) // 200_000)
        column_slots = model.columns.at(subject.aligned.columns[data.columns[sample]])
        counts = np.histogram(transform.scores(data.values[sample], column_slots), scores[::7])[0]
        heights = 0.5 * counts / max(counts.max(), 1)
        axes.stairs(heights, x_values[::7], fill=True, color="#dde3ea", label="observed values")

    # The limit may go by row or by column, so each curve is of another row and another column.
    row_slots = _slots_for_curves(model.row_counts)
    column_slots = _slots_for_curves(model.column_counts)
    probabilities = transform.detection.probabilities(row_slots, column_slots, scores)
    curves = axes.plot(x_values, probabilities.T, color=ACCENT, linewidth=1, alpha=0.5)
    curves[0].set_label("detection curves")

    axes.yaxis.set_major_formatter(_percent())
    axes.legend(frameon=False, fontsize=8.5, loc="upper left")
    x_label = "natural log of the value" if transform.log else "value"
    if transform.by_column:
        x_label += ", in column standard deviations"
    label_axes(axes, "Detection", x_label, "probability of detection")
    return figure


def _slots_for_curves(counts: Integers) -> Integers:
    """(curves, 1): evenly spaced among the slots that have cells, and repeated if those are too few."""
    slots = np.flatnonzero(counts)
    step = math.ceil(len(slots) / _CURVES)
    return np.resize(slots[::step], _CURVES)[:, None]

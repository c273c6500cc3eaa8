"""Plots of the fit, and of how well it does on cells that it did not see."""

from typing import Any

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator, PercentFormatter

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.engine import tables
from rankfill.methods.scorer import Factored
from rankfill.report.style import ACCENT, FAINT, MAIN, label_axes, panels
from rankfill.report.subject import FEWEST_HELD, NothingToPlotError, Subject
from rankfill.validation.intervals import Quantiles, error_ratios
from rankfill.validation.sampling import effective_size

_MOST_CELLS = 200_000
_LEVELS = np.array([0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99])


def spectrum(subject: Subject) -> Figure:
    model = subject.tidy.model
    if not isinstance(model.scorer, Factored):
        raise NothingToPlotError("The fit has no factors.")
    left, right, *_ = model.scorer.factors()
    left = left[model.row_counts > 0]
    right = right[model.column_counts > 0]
    if not (left.any() and right.any()):
        raise NothingToPlotError("The fit has rank 0: its predictions are offsets alone.")
    singular_values = tables.balance(left.astype(np.float64), right.astype(np.float64))[2]
    sizes = singular_values / np.sqrt(len(left) * len(right))

    figure, (axes,) = panels(1)
    axes.bar(np.arange(1, len(sizes) + 1), sizes, color=MAIN, width=0.8 if len(sizes) < 60 else 1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_xlim(0.3, len(sizes) + 0.7)
    label_axes(axes, "Spectrum", "dimension", "typical size, in standard deviations")
    return figure


def tuning(subject: Subject) -> Figure:
    curve = subject.model.scorer.tuning
    if curve is None or not len(curve.settings):
        raise NothingToPlotError("Nothing was tuned: the method's settings were given.")

    figure, (axes,) = panels(1)
    marker = "o" if len(curve.settings) < 40 else ""
    axes.plot(curve.settings, curve.measures, color=MAIN, marker=marker, markersize=3.5)
    if curve.setting != "sweep":
        axes.axvline(curve.chosen, color=ACCENT, linewidth=1.2, label=f"chosen: {curve.chosen:.4g}")
        axes.legend(frameon=False, fontsize=8.5)

    if curve.setting in ("sweep", "rank"):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    elif 0 < 10 * curve.settings.min() < curve.settings.max():
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.5)))
        axes.xaxis.set_major_formatter("{x:g}")
    label_axes(axes, "Convergence" if curve.setting == "sweep" else "Tuning", curve.setting, curve.measure)
    return figure


def _values_and_predictions(subject: Subject) -> tuple[Floats, Floats, str]:
    """In units that the columns share, and words for those units. The cells are held out if a refit can be made."""
    if subject.can_refit:
        held = subject.held
        values, predictions, columns = held.values, held.forecasts[0], held.columns
    else:
        values, predictions, columns = _in_sample(subject)

    numeric = ~np.isin(columns, np.concatenate([[], *subject.levels]))
    if not numeric.any():
        raise NothingToPlotError("Every column is a category.")
    values, predictions = values[numeric], predictions[numeric]

    transform = subject.model.scorer.transform
    unit = ", log scale" if transform.has_powers else ""
    if transform.by_column:
        return values, predictions, f"{unit}, in column standard deviations"
    centre, scale = transform.centres[0], transform.scales[0]
    return centre + scale * values, centre + scale * predictions, unit


def _in_sample(subject: Subject) -> tuple[Floats, Floats, Integers]:
    """Standardised values and predictions at a sample of the fitted cells, and their column slots."""
    model = subject.model
    data = subject.cells.data
    sample = slice(None, None, 1 + len(data) // _MOST_CELLS)
    rows, columns = model.slots(subject.rows[data.rows[sample]], subject.cells.columns[data.columns[sample]])
    predictions = model.scorer.as_observed().predict(rows, columns)
    transform = model.scorer.transform
    return transform.scores(data.values[sample], columns), transform.scores(predictions, columns), columns


def residuals(subject: Subject) -> Figure:
    subject = subject.tidy
    values, predictions, unit = _values_and_predictions(subject)
    errors = values - predictions
    if not np.ptp(errors) > 1e-9 * np.abs(values).max():
        raise NothingToPlotError("Every residual is the same.")
    limit = 1.1 * float(np.quantile(np.abs(errors), 0.998)) or float(np.abs(errors).max())

    figure, (scatter, histogram) = panels(2)
    _plot_against_predictions(scatter, predictions, errors, limit)
    title = "Held-out residuals" if subject.can_refit else "Residuals on the fitted cells (too small)"
    label_axes(scatter, title, f"prediction{unit}", "value − prediction")

    histogram.hist(errors, int(np.clip(np.sqrt(len(errors)), 5, 51)), range=(-limit, limit), color=MAIN)
    rmse = limit * np.sqrt(np.mean((errors / limit) ** 2))
    label_axes(histogram, f"RMSE {rmse:#.3g} on {len(errors):,} cells", f"value − prediction{unit}", "cells")
    return figure


def _plot_against_predictions(axes: Any, predictions: Floats, errors: Floats, limit: float) -> None:
    """Points, or their density out to ±`limit` where they are many; and their binned means."""
    if len(errors) > 1500:
        low, high = np.quantile(predictions, [0.001, 0.999])
        span = (low, high) if high - low > 1e-3 * limit else (low - limit, high + limit)
        ranges = span, (-limit, limit)
        axes.hist2d(predictions, errors, (70, 50), range=ranges, cmin=1, cmap="Blues", norm=PowerNorm(0.6, 0))
    else:
        axes.plot(predictions, errors, ".", color=MAIN, alpha=0.5, markersize=4)
    axes.axhline(0, color=FAINT, linestyle="--", linewidth=1)

    bins = np.array_split(np.argsort(predictions), np.clip(len(errors) // 50, 1, 15))
    means = np.array([(predictions[cells].mean(), errors[cells].mean()) for cells in bins])
    axes.plot(*means.T, color=ACCENT, marker="o", markersize=3, label="mean residual")
    axes.legend(frameon=False, fontsize=8.5, loc="upper right")


def coverage(subject: Subject) -> Figure:
    subject = subject.tidy
    if subject.model.censored:
        raise NothingToPlotError(
            "Intervals for undetected cells come from the model: observed cells cannot validate them."
        )
    held = subject.held
    counted, ratios, _ = error_ratios(subject.model.scorer, held, subject.levels)
    if len(ratios) < FEWEST_HELD:
        raise NothingToPlotError("Too few cells vary within their columns.")

    random = np.random.default_rng(0)
    weights = held.weights[counted]
    covered = _cross_validated_coverage(np.abs(ratios), weights, random)
    tie_breaks = random.random(len(ratios))
    fifths: list[Integers] = np.array_split(np.lexsort((tie_breaks, held.propensities[counted])), 5)

    figure, (by_level, by_fifth) = panels(2)
    by_level.plot([0.5, 1], [0.5, 1], color=FAINT, linestyle="--", linewidth=1)
    by_level.plot(_LEVELS, np.average(covered, 0, weights), color=MAIN, marker="o", markersize=4)
    by_level.xaxis.set_major_formatter(PercentFormatter(1, 0))
    label_axes(by_level, "Interval coverage", "level asked for", "held-out values covered")
    _plot_coverage_by_fifth(by_fifth, covered, weights, fifths)
    for axes in (by_level, by_fifth):
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    return figure


def _cross_validated_coverage(ratios: Floats, weights: Floats, random: np.random.Generator) -> Floats:
    """(cells, levels): 1 where a cell lies in an interval that was calibrated on the other half of the cells."""
    covered = np.empty((len(ratios), len(_LEVELS)))
    first_half: Booleans = random.permutation(len(ratios)) % 2 == 0
    for half in (first_half, ~first_half):
        quantiles = Quantiles.of(ratios[~half], weights[~half])
        covered[half] = ratios[half, None] <= [quantiles.at(level) for level in _LEVELS]
    return covered


def _plot_coverage_by_fifth(axes: Any, covered: Floats, weights: Floats, fifths: list[Integers]) -> None:
    shares = np.array([np.average(covered[cells], 0, weights[cells]) for cells in fifths])
    at_ninety = shares[:, list(_LEVELS).index(0.9)]
    sizes = np.array([effective_size(weights[cells]) for cells in fifths])
    margins = 2 * np.sqrt(0.9 * 0.1 / sizes)

    axes.axhline(0.9, color=FAINT, linestyle="--", linewidth=1)
    axes.errorbar(range(5), at_ninety, margins, color=MAIN, marker="o", linestyle="", capsize=3)
    axes.set_xticks(range(5), ["lowest", "2", "3", "4", "highest"])
    axes.set(xlim=(-0.5, 4.5), ylim=(min(0.8, float(np.min(at_ninety - margins)) - 0.01), 1.005))
    axes.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 5, 10]))
    label_axes(axes, "Coverage of 90% intervals", "fifth of fitted propensity", "covered, ± two standard errors")

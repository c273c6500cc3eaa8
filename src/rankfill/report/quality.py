"""Plots of the fit, and of how well it does on cells that it did not see."""

import numpy as np
from matplotlib.colors import PowerNorm
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter, MaxNLocator, PercentFormatter

from rankfill.common.arrays import Floats
from rankfill.engine import tables
from rankfill.methods.scorer import Factored
from rankfill.report.style import ACCENT, FAINT, MAIN, name, panels
from rankfill.report.subject import FEWEST_HELD, NothingToPlotError, Subject
from rankfill.validation.intervals import Quantiles, error_ratios
from rankfill.validation.sampling import effective_size

_MOST_CELLS = 200_000
_LEVELS = np.array([0.5, 0.6, 0.7, 0.8, 0.9, 0.95, 0.99])


def spectrum(subject: Subject) -> Figure:
    model = subject.model
    if not isinstance(model.scorer, Factored):
        raise NothingToPlotError("The fit has no factors.")
    left, right = (
        side[counts > 0]
        for side, counts in zip(model.scorer.factors(), (model.row_counts, model.column_counts), strict=False)
    )
    if not (left.any() and right.any()):
        raise NothingToPlotError("The fit has rank 0: its predictions are offsets alone.")
    sizes = tables.balance(left.astype(np.float64), right.astype(np.float64))[2] / np.sqrt(len(left) * len(right))
    figure, (axes,) = panels(1)
    axes.bar(np.arange(1, len(sizes) + 1), sizes, color=MAIN, width=0.8 if len(sizes) < 60 else 1)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axes.set_xlim(0.3, len(sizes) + 0.7)
    name(axes, "Spectrum", "dimension", "size in a typical cell, in deviations")
    return figure


def tuning(subject: Subject) -> Figure:
    if (curve := subject.model.scorer.tuning) is None or not len(curve.settings):
        raise NothingToPlotError("Nothing was tuned: the method's settings were given.")
    figure, (axes,) = panels(1)
    axes.plot(
        curve.settings, curve.measures, color=MAIN, marker="o" if len(curve.settings) < 40 else "", markersize=3.5
    )
    if curve.setting != "sweep":
        axes.axvline(curve.chosen, color=ACCENT, linewidth=1.2, label=f"chosen: {curve.chosen:.4g}")
        axes.legend(frameon=False, fontsize=8.5)
    if curve.setting in ("sweep", "rank"):
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    elif 0 < 10 * curve.settings.min() < curve.settings.max():
        axes.set_xscale("log")
        axes.xaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.5)))
        axes.xaxis.set_major_formatter("{x:g}")
    name(axes, "Convergence" if curve.setting == "sweep" else "Tuning", curve.setting, curve.measure)
    return figure


def _judged(subject: Subject) -> tuple[Floats, Floats, str]:
    """Values and predictions in units that the columns share: of held-out cells if a refit can be made."""
    model, transform = subject.model, subject.model.scorer.transform
    if subject.can_refit:
        values, predictions, columns = subject.held.values, subject.held.forecasts[0], subject.held.columns
    else:
        cells, some = subject.cells, slice(None, None, 1 + len(subject.cells.data) // _MOST_CELLS)
        rows, columns = model.slots(subject.rows[cells.data.rows[some]], cells.columns[cells.data.columns[some]])
        found = cells.data.values[some], model.scorer.as_observed().predict(rows, columns)
        values, predictions = (transform.scores(each, columns) for each in found)
    if not (numeric := ~np.isin(columns, np.concatenate([[], *subject.levels]))).any():
        raise NothingToPlotError("Every column is a category.")
    values, predictions, unit = values[numeric], predictions[numeric], ", log scale" * transform.has_powers
    if transform.by_column:
        return values, predictions, f"{unit}, in column deviations"
    centre, scale = transform.centres[0], transform.scales[0]
    return centre + scale * values, centre + scale * predictions, unit


def residuals(subject: Subject) -> Figure:
    values, predictions, unit = _judged(subject)
    errors = values - predictions
    if not np.ptp(errors) > 1e-9 * np.abs(values).max():
        raise NothingToPlotError("Every residual is the same.")
    reach = 1.1 * float(np.quantile(np.abs(errors), 0.998)) or float(np.abs(errors).max())
    low, high = np.quantile(predictions, [0.001, 0.999])
    span = (low, high) if high - low > 1e-3 * reach else (low - reach, high + reach)
    figure, (scatter, histogram) = panels(2)
    if len(errors) > 1500:
        scatter.hist2d(
            predictions, errors, (70, 50), range=(span, (-reach, reach)), cmin=1, cmap="Blues", norm=PowerNorm(0.6, 0)
        )
    else:
        scatter.plot(predictions, errors, ".", color=MAIN, alpha=0.5, markersize=4)
    scatter.axhline(0, color=FAINT, linestyle="--", linewidth=1)
    parts = np.array_split(np.argsort(predictions), np.clip(len(errors) // 50, 1, 15))
    means = np.array([(predictions[part].mean(), errors[part].mean()) for part in parts])
    scatter.plot(*means.T, color=ACCENT, marker="o", markersize=3, label="mean residual")
    scatter.legend(frameon=False, fontsize=8.5, loc="upper right")
    kind = "Held-out residuals" if subject.can_refit else "Residuals on the fitted cells (too small)"
    name(scatter, kind, f"prediction{unit}", "value − prediction")
    histogram.hist(errors, int(np.clip(np.sqrt(len(errors)), 5, 51)), range=(-reach, reach), color=MAIN)
    title = f"RMSE {reach * np.sqrt(np.mean((errors / reach) ** 2)):#.3g} on {len(errors):,} cells"
    name(histogram, title, f"value − prediction{unit}", "cells")
    return figure


def coverage(subject: Subject) -> Figure:
    if subject.model.censored:
        raise NothingToPlotError(
            "Intervals for undetected cells come from the model: observed cells cannot check them."
        )
    held = subject.held
    counted, ratios, _ = error_ratios(subject.model.scorer, held, subject.levels)
    if len(ratios) < FEWEST_HELD:
        raise NothingToPlotError("Too few cells vary within their columns.")
    ratios, weights, random = np.abs(ratios), held.weights[counted], np.random.default_rng(0)
    # Each half of the cells is judged by intervals that were calibrated on the other.
    covered, first = np.empty((len(ratios), len(_LEVELS))), random.permutation(len(ratios)) % 2 == 0
    for ours in (first, ~first):
        quantiles = Quantiles.of(ratios[~ours], weights[~ours])
        covered[ours] = ratios[ours, None] <= [quantiles.at(level) for level in _LEVELS]
    fifths = np.array_split(np.lexsort((random.random(len(ratios)), held.propensities[counted])), 5)
    shares = np.array([np.average(covered[part], 0, weights[part]) for part in fifths])

    figure, (by_level, by_fifth) = panels(2)
    by_level.plot([0.5, 1], [0.5, 1], color=FAINT, linestyle="--", linewidth=1)
    by_level.plot(_LEVELS, np.average(covered, 0, weights), color=MAIN, marker="o", markersize=4)
    by_level.xaxis.set_major_formatter(PercentFormatter(1, 0))
    name(by_level, "Interval coverage", "level asked for", "held-out values covered")
    at_ninety = shares[:, list(_LEVELS).index(0.9)]
    errors = 2 * np.sqrt(0.9 * 0.1 / np.array([effective_size(weights[part]) for part in fifths]))
    by_fifth.axhline(0.9, color=FAINT, linestyle="--", linewidth=1)
    by_fifth.errorbar(range(5), at_ninety, errors, color=MAIN, marker="o", linestyle="", capsize=3)
    by_fifth.set_xticks(range(5), ["lowest", "2", "3", "4", "highest"])
    by_fifth.set(xlim=(-0.5, 4.5), ylim=(min(0.8, float(np.min(at_ninety - errors)) - 0.01), 1.005))
    by_fifth.yaxis.set_major_locator(MaxNLocator(5, steps=[1, 5, 10]))
    name(by_fifth, "Coverage of 90% intervals", "fifth of fitted propensity", "covered, ± two standard errors")
    for axes in (by_level, by_fifth):
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
    return figure

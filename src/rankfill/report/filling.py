"""Plots of the filled values themselves."""

import math
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.completion import answers
from rankfill.completion.state import FitState
from rankfill.data.labels import Labels
from rankfill.effects.effects import Effect
from rankfill.methods.scorer import Drawing
from rankfill.model.model import AlignedData
from rankfill.model.tidy import Meaning, meaning_of
from rankfill.report.style import ACCENT, FAINT, MAIN, WIDE, label_axes, panels, tick_texts
from rankfill.report.subject import NothingToPlotError, Subject

_MOST_CELLS = 5_000_000
_MOST_COLUMNS = 8
_MOST_SERIES = 4
_MOST_PERIODS = 240
_MOST_NAMED_LEVELS = 8
_DRAWS = 3
_BINS = 24


def _on_cells(subject: Subject) -> tuple[FitState, AlignedData, Floats]:
    """The fit on the subject's rows, its cells, and their table."""
    data = subject.cells.data
    if data.shape[0] * data.shape[1] > _MOST_CELLS or data.schema.regime.is_sparse:
        raise NothingToPlotError("The table is too large or too sparse to show by column.")
    state = subject.state
    if subject.aligned is not state.aligned:
        state = state.given(data, subject.cells.skipped)
    return state, state.cells, state.cells.data.to_dense()


def _title(labels: Labels, place: int) -> str:
    texts = tick_texts(labels, [place])
    return texts[0] if texts else f"number {place + 1}"


def _with_most_gaps(gap_counts: Integers, most: int) -> Integers:
    """The places of the largest counts, largest first, with none that is zero."""
    return np.argsort(-gap_counts, kind="stable")[: min(most, np.count_nonzero(gap_counts))]


def draws(subject: Subject) -> Figure:
    fit, aligned, dense = _on_cells(
        subject.tidy if subject.model.tidy and subject.model.tidy.has_variables else subject
    )
    if not isinstance(fit.model.validated.scorer, Drawing):
        raise NothingToPlotError("This method has no posterior to draw from.")
    with fit.working():
        drawn = np.where(np.isnan(dense), list(answers.draws(fit.model, aligned, _DRAWS, 0)), np.nan)

    has_values = np.any(~np.isnan(dense), axis=0)
    gap_counts = np.where(has_values, np.sum(~np.isnan(drawn[0]), axis=0), 0)
    columns = np.sort(_with_most_gaps(gap_counts, _MOST_COLUMNS))
    if not len(columns):
        raise NothingToPlotError("No column has both values and gaps.")

    figure, all_axes = panels(len(columns), (WIDE[0], 2.3 * math.ceil(len(columns) / 4)), across=4)
    for axes, column in zip(all_axes, columns, strict=True):
        observed, imputed = (values[~np.isnan(values)] for values in (dense[:, column], drawn[:, :, column]))
        levels = aligned.data.schema.variables.of_column(column).levels
        x_label = "level number" if len(levels) > _MOST_NAMED_LEVELS else ""
        if fit.model.scorer.transform.log and not levels:
            observed, imputed = np.log10(observed), np.log10(imputed)
            x_label = "log₁₀"

        _plot_histograms(axes, observed, imputed)
        if 0 < len(levels) <= _MOST_NAMED_LEVELS:
            texts = tick_texts(Labels.of(list(levels)), np.arange(len(levels)))
            if texts:
                axes.set_xticks(np.arange(len(levels)), texts, rotation=30, ha="right", parse_math=False)
        label_axes(axes, _title(aligned.data.column_labels, column), x_label, "")

    all_axes[0].set_ylabel("share")
    all_axes[0].legend(frameon=False, fontsize=8.5)
    return figure


def _plot_histograms(axes: Any, observed: Floats, imputed: Floats) -> None:
    edges = _bin_edges(np.r_[observed, imputed])
    observed_weights = np.full(len(observed), 1 / len(observed))
    imputed_weights = np.full(len(imputed), 1 / len(imputed))
    axes.hist(observed, edges, weights=observed_weights, color=FAINT, label="observed")
    axes.hist(imputed, edges, weights=imputed_weights, histtype="step", color=ACCENT, label="drawn")
    axes.xaxis.set_major_locator(MaxNLocator(4))


def _bin_edges(values: Floats) -> Floats:
    """Even bins or, where the values are few, a bin around each."""
    distinct = np.unique(values)
    low, high = np.quantile(values, [0.002, 0.998])
    if len(distinct) > _BINS and low != high:
        return np.asarray(np.linspace(low, high, _BINS + 1))
    half_step = np.diff(distinct).min() / 2 if len(distinct) > 1 else 0.5
    midpoints = (distinct[1:] + distinct[:-1]) / 2
    return np.asarray(np.r_[distinct[0] - half_step, midpoints, distinct[-1] + half_step])


def series(subject: Subject) -> Figure:
    fit, aligned, dense = _on_cells(subject)
    order = aligned.data.schema.order
    if order is None:
        raise NothingToPlotError("The table has no order. Give one with order=.")

    numeric = ~fit.model.encoding.has_levels[aligned.columns] & ~np.isin(aligned.columns, fit.model.blank)
    gaps = aligned.emptied(np.where(np.isnan(dense) & numeric, 1.0, 0)) == 1
    meaning = meaning_of(aligned.data)
    windows = _windows_with_most_gaps(meaning, gaps)
    if not windows:
        raise NothingToPlotError("No series has both values and gaps.")

    figure, all_axes = panels(len(windows), (WIDE[0], 2.6 * math.ceil(len(windows) / 2)), across=2)
    for axes, cells in zip(all_axes, windows, strict=True):
        units, periods, variables = (meaning.by_row[cells[0]] + meaning.by_column[cells[1]]).T
        times = meaning.times[periods]
        _plot_series(axes, fit, cells, times, dense[cells], gaps[cells])

        ticks = np.unique(np.array([1, 5, 9]) * len(times) // 10)
        texts = tick_texts(meaning.period_names, periods[ticks])
        if texts:
            axes.set_xticks(times[ticks], texts, fontsize=8, parse_math=False)
        names = zip((meaning.unit_names, meaning.variable_names), (units[0], variables[0]), strict=True)
        label_axes(axes, ": ".join(_title(labels, place) for labels, place in names if labels is not None), "", "")

    all_axes[0].legend(frameon=False, fontsize=8.5)
    return figure


def _windows_with_most_gaps(meaning: Meaning, gaps: Booleans) -> list[tuple[Integers, Integers]]:
    """For the series with most gaps, the rows and columns of the stretch where those are densest."""
    units, periods, variables = (meaning.by_row[:, None, each] + meaning.by_column[:, each] for each in range(3))
    series = units * (variables.max() + 1) + variables
    gap_counts = np.bincount(series[gaps], minlength=series.max() + 1)
    gap_counts[gap_counts == np.bincount(series.ravel())] = 0  # a series with no value has nothing to show

    windows: list[tuple[Integers, Integers]] = []
    for chosen in _with_most_gaps(gap_counts, _MOST_SERIES):
        by_time = np.argsort(periods[series == chosen], kind="stable")
        rows, columns = (side[by_time] for side in np.nonzero(series == chosen))
        densest = np.convolve(gaps[rows, columns], np.ones(_MOST_PERIODS // 4), "same").argmax()
        first = int(np.clip(densest - _MOST_PERIODS // 2, 0, max(len(rows) - _MOST_PERIODS, 0)))
        windows.append((rows[first : first + _MOST_PERIODS], columns[first : first + _MOST_PERIODS]))
    return windows


def _plot_series(
    axes: Axes, fit: FitState, cells: tuple[Integers, Integers], times: Floats, values: Floats, gaps: Booleans
) -> None:
    rows, columns = cells
    model_columns = fit.cells.columns[columns]
    with fit.working():
        completed = np.where(gaps, fit.model.predict(rows, model_columns), values)
        if fit.model.validated.calibration is not None:
            low, high = np.where(gaps, fit.model.interval(rows, model_columns, 0.9), values)
            axes.fill_between(times, low, high, color=ACCENT, alpha=0.2, linewidth=0, label="90% interval")
    seen = ~np.isnan(values)
    straight = (
        np.where(np.isnan(completed), np.nan, np.interp(times, times[seen], values[seen])) if seen.any() else values
    )
    axes.plot(times, straight, color=FAINT, linewidth=0.8, linestyle="--", label="interpolated")
    axes.plot(times, completed, color=ACCENT, linewidth=1, label="filled")
    axes.plot(times, values, color=MAIN, linewidth=1.3, marker=".", markersize=2.5, label="observed")


def effect(result: Effect) -> Figure:
    table: Any = {column.name: column.to_numpy() for column in result.periods}
    figure, (levels, differences) = panels(2)
    levels.plot(table["since"], table["observed"], color=MAIN, marker="o", markersize=3, label="observed")
    levels.plot(table["since"], table["completed"], color=ACCENT, linestyle="--", label="completed")
    levels.legend(frameon=False, fontsize=8.5)

    differences.axhline(0, color=FAINT, linewidth=1)
    differences.fill_between(table["since"], table["low"], table["high"], color=MAIN, alpha=0.2, linewidth=0)
    differences.plot(table["since"], table["effect"], color=MAIN, marker="o", markersize=3)

    for axes in (levels, differences):
        axes.axvline(-0.5, color=FAINT, linestyle=":", linewidth=1)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    x_label = "periods since treatment"
    label_axes(levels, "Treated units", x_label, "mean value")
    label_axes(differences, f"Effect, with {result.level:.0%} intervals", x_label, "observed − completed")
    return figure

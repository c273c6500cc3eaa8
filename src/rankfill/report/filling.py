"""Plots of the filled values themselves."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from rankfill.common.arrays import Floats
from rankfill.completion import answers
from rankfill.completion.state import FitState
from rankfill.data.labels import Labels
from rankfill.effects.effects import Effect
from rankfill.methods.ordered import grid
from rankfill.methods.scorer import Drawing
from rankfill.model.model import AlignedData
from rankfill.report.style import ACCENT, FAINT, MAIN, WIDE, name, panels, tick_texts
from rankfill.report.subject import NothingToPlotError, Subject

_COLUMNS, _LINES, _PERIODS = 8, 4, 240
_MOST_CELLS, _DRAWS, _BINS = 5_000_000, 3, 24


def _on_cells(subject: Subject) -> tuple[FitState, AlignedData, Floats]:
    """The fit on the subject's rows, its cells, and their table."""
    data, state = subject.cells.data, subject.state
    if data.shape[0] * data.shape[1] > _MOST_CELLS or data.schema.regime.is_sparse:
        raise NothingToPlotError("The table is too large or too sparse to show by column.")
    if subject.aligned is not state.aligned:
        state = state.given(data, subject.cells.skipped)
    return state, state.cells, state.cells.data.to_dense()


def _title(labels: Labels, place: int) -> str:
    return (tick_texts(labels, [place]) or [f"number {place + 1}"])[0]


def draws(subject: Subject) -> Figure:
    fit, aligned, dense = _on_cells(subject)
    if not isinstance(fit.model.scorer, Drawing):
        raise NothingToPlotError("This method has no posterior to draw from.")
    with fit.working():
        drawn = np.where(np.isnan(dense), list(answers.draws(fit.model, aligned, _DRAWS, 0)), np.nan)
    counts = np.sum(~np.isnan(drawn[0]), axis=0) * np.any(~np.isnan(dense), axis=0)
    if not len(columns := np.sort(np.argsort(-counts, kind="stable")[: min(_COLUMNS, np.count_nonzero(counts))])):
        raise NothingToPlotError("No column has both values and gaps.")
    figure, every = panels(len(columns), (WIDE[0], 2.3 * -(-len(columns) // 4)), across=4)
    for axes, column in zip(every, columns, strict=True):
        own, new = (each[~np.isnan(each)] for each in (dense[:, column], drawn[:, :, column]))
        words = aligned.data.schema.variables.of_column(column).levels
        if logged := fit.model.scorer.transform.log and not words:
            own, new = np.log10(own), np.log10(new)
        levels = np.unique(np.r_[own, new])
        low, high = np.quantile(np.r_[own, new], [0.002, 0.998])
        edges = np.linspace(low, high, _BINS + 1)
        if len(levels) <= _BINS or edges[0] == edges[-1]:
            half = np.diff(levels).min() / 2 if len(levels) > 1 else 0.5
            edges = np.r_[levels[0] - half, (levels[1:] + levels[:-1]) / 2, levels[-1] + half]
        axes.hist(own, edges, weights=np.full(len(own), 1 / len(own)), color=FAINT, label="observed")
        axes.hist(new, edges, weights=np.full(len(new), 1 / len(new)), histtype="step", color=ACCENT, label="drawn")
        axes.xaxis.set_major_locator(MaxNLocator(4))
        if 0 < len(words) <= 8:
            texts = tick_texts(Labels.of(list(words)), np.arange(len(words)))
            axes.set_xticks(np.arange(len(words)), texts, rotation=30, ha="right", parse_math=False) if texts else None
        name(
            axes,
            _title(aligned.data.column_labels, column),
            "log₁₀" if logged else "level number" * (len(words) > 8),
            "",
        )
    every[0].set_ylabel("share")
    every[0].legend(frameon=False, fontsize=8.5)
    return figure


def lines(subject: Subject) -> Figure:
    fit, aligned, dense = _on_cells(subject)
    if (order := aligned.data.schema.order) is None:
        raise NothingToPlotError("The table has no order. Give one with order=.")
    numeric = ~fit.model.encoding.has_levels[aligned.columns] & ~np.isin(aligned.columns, fit.model.blank)
    places = grid.stacked(order, np.arange(dense.size, dtype=float).reshape(dense.shape))
    places, lacking = (
        places.reshape(-1, places.shape[2]),
        aligned.emptied(np.where(np.isnan(dense) & numeric, 1.0, 0)) == 1,
    )
    counts = np.sum(lacking.ravel()[np.nan_to_num(places).astype(int)] & ~np.isnan(places), axis=1)
    counts *= counts < np.sum(~np.isnan(places), axis=1)
    if not len(chosen := np.argsort(-counts, kind="stable")[: min(_LINES, np.count_nonzero(counts))]):
        raise NothingToPlotError("No line has both values and gaps.")
    figure, every = panels(len(chosen), (WIDE[0], 2.6 * -(-len(chosen) // 2)), across=2)
    labels = aligned.data.row_labels, aligned.data.column_labels
    for axes, line in zip(every, chosen, strict=True):
        rows, columns = np.divmod(places[line][~np.isnan(places[line])].astype(int), dense.shape[1])
        busiest = np.convolve(lacking[rows, columns], np.ones(_PERIODS // 4), "same").argmax()
        first = int(np.clip(busiest - _PERIODS // 2, 0, max(len(rows) - _PERIODS, 0)))
        rows, columns = rows[first : first + _PERIODS], columns[first : first + _PERIODS]
        along, across = (columns, rows) if order.axis == "columns" else (rows, columns)
        times, values, filled = order.times[along], dense[rows, columns], lacking[rows, columns]
        with fit.working():
            completed = np.where(filled, fit.model.predict(rows, aligned.columns[columns]), values)
            if fit.model.calibration is not None:
                low, high = np.where(filled, fit.model.interval(rows, aligned.columns[columns], 0.9), values)
                axes.fill_between(times, low, high, color=ACCENT, alpha=0.2, linewidth=0, label="90% interval")
        axes.plot(times, completed, color=ACCENT, linewidth=1, label="filled")
        axes.plot(times, values, color=MAIN, linewidth=1.3, marker=".", markersize=2.5, label="observed")
        side, ticks = int(order.axis == "columns"), np.unique(np.array([1, 5, 9]) * len(times) // 10)
        if texts := tick_texts(labels[side], along[ticks]):
            axes.set_xticks(times[ticks], texts, fontsize=8, parse_math=False)
        name(axes, _title(labels[1 - side], across[0]), "", "")
    every[0].legend(frameon=False, fontsize=8.5)
    return figure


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
    name(levels, "Treated units", "periods since treatment", "mean value")
    name(differences, f"Effect, with {result.level:.0%} intervals", "periods since treatment", "observed − completed")
    return figure

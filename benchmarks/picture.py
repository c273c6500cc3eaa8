"""The README's picture: a corner of a simulated table, completed. Run: python -m benchmarks.picture PATH"""

import sys

import numpy as np
import polars as pl
from matplotlib.figure import Figure

import rankfill as rf
from rankfill.report.style import ACCENT, FAINT, INK

SHOWN = 6


def wells(random, count=600):
    rock, farming, depth = random.normal(size=(3, count))

    def noisy(mean, deviation):
        return random.normal(mean, deviation, count)

    return {
        "depth": np.exp(noisy(3.6 + 0.5 * depth, 0.1)),
        "calcium": np.exp(noisy(4 + 0.5 * rock, 0.06)),
        "hardness": np.exp(noisy(5.2 + 0.5 * rock, 0.06)),
        "conductivity": np.exp(noisy(6.1 + 0.35 * rock + 0.15 * farming, 0.05)),
        "nitrate": np.exp(noisy(2.4 + 0.5 * farming - 0.3 * depth, 0.15)),
        "chloride": np.exp(noisy(3.3 + 0.45 * farming, 0.1)),
    }


def main(path):
    random = np.random.default_rng(1)
    truth = pl.DataFrame(wells(random))
    gaps = random.random(truth.shape) < 0.25
    fit = rf.complete(pl.DataFrame(np.where(gaps, np.nan, truth.to_numpy()), truth.columns))
    filled = fit.filled().to_numpy()
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    axes = figure.add_subplot(xlim=(-1, truth.width - 0.5), ylim=(SHOWN, -1.1))
    axes.axis("off")
    axes.axhline(-0.5, color=FAINT, linewidth=1)
    for column, name in enumerate(truth.columns):
        axes.text(column, -0.8, name, ha="center", va="center", weight="bold", color=INK)
    for row, column in np.ndindex(SHOWN, truth.width):
        if not column:
            axes.text(-0.95, row, f"well {row + 1}", va="center", weight="bold", color=INK)
        if gaps[row, column]:
            axes.fill_between([column - 0.46, column + 0.46], row - 0.45, row + 0.45, color=ACCENT, alpha=0.15, lw=0)
            ends = "{:.0f} to {:.0f}".format(*fit.interval(row, truth.columns[column]))
            axes.text(column, row + 0.25, ends, ha="center", va="center", size=8, color=INK)
        style = {"color": ACCENT, "weight": "bold"} if gaps[row, column] else {"color": INK}
        axes.text(
            column, row - 0.15 * gaps[row, column], f"{filled[row, column]:.0f}", ha="center", va="center", **style
        )
    caption = "Shaded cells were missing. Each has its fill and its 90% interval. Six of 600 simulated wells."
    axes.text(-0.95, SHOWN - 0.1, caption, va="center", size=9, color=INK)
    figure.savefig(path, dpi=100, metadata={"Software": None})


if __name__ == "__main__":
    main(sys.argv[1])

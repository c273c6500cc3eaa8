"""The max norm against the nuclear norm as sampling grows uneven, and error against sample size.

Run: python -m benchmarks.unevenness [--figure docs/figures/unevenness.png]

The matrix is a 4 × 4 Hadamard matrix with its rows and columns repeated at random. Its entries are ±1, so the radii
of estimators (6) and (7), √r · d and √r, are just its own norms, and neither estimator is given slack. Fits are stored
in benchmarks/results/unevenness/; delete that folder to start again.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import NullFormatter, PercentFormatter
from scipy.linalg import hadamard
from scipy.optimize import brentq

import rankfill as rf
from benchmarks.store import RESULTS, Store

STORE = Store(RESULTS / "unevenness")
SIDE, RANK, NOISE, DRAWS = 300, 4, 1.0, 3
RATE, DECAYS = 0.1, (0, 0.15, 0.3, 0.45, 0.6, 0.8)
RATES = (0.05, 0.1, 0.2, 0.4, 0.8)
# name: (method, colour, marker)
METHODS = {
    "nuclear norm (6)": (rf.NuclearNorm(radius=RANK**0.5 * SIDE, center=False), "#D55E00", "o"),
    "max norm (7)": (rf.MaxNorm(rank=RANK, bound=1, center=False, tol=1e-3), "#0072B2", "s"),
    "ipw": ("ipw", "#E69F00", "^"),
    "default": ("bayes", "#009E73", "D"),
    "spectral": (rf.Spectral(rank=RANK, center=False), "#CC79A7", "v"),
}


def probabilities(rate, decay):
    """In proportion to (i · j)^−decay, held between the theorems' floor of 1/d and 1, with mean `rate`."""
    popularity = np.arange(1.0, SIDE + 1) ** -decay

    def scaled(factor):
        return np.clip(factor * np.outer(popularity, popularity), 1 / SIDE, 1)

    return scaled(brentq(lambda factor: scaled(factor).mean() - rate, 0, 1e9))


def errors(rate, decay, seed, names):
    random, chances = np.random.default_rng(seed), probabilities(rate, decay)
    truth = hadamard(RANK)[np.ix_(*(random.permutation(SIDE) % RANK for _ in range(2)))]
    noisy = truth + random.uniform(-NOISE, NOISE, truth.shape)
    data = np.where(random.random(truth.shape) < chances, noisy, np.nan)
    for name in names:
        squares = (rf.complete(data, METHODS[name][0], seed=seed).predict(*np.indices(truth.shape)) - truth) ** 2
        yield name, {"sampled": np.average(squares, weights=chances), "all": squares.mean()}


def measure(designs, names):
    """For each method and measure, an array of mean squared errors: a line for each design, a column for each draw."""
    found = [
        [STORE.resume(f"{rate}-{decay}-{seed}", names, errors, rate, decay, seed) for seed in range(DRAWS)]
        for rate, decay in designs
    ]
    return {
        cells: {name: np.array([[draw[name][cells] for draw in draws] for draws in found]) for name in names}
        for cells in ("sampled", "all")
    }


def panel(axes, title, label, places, curves):
    print(f"\n{title}\n{label:>22}", *(f"{place:7.2f}" for place in places))
    for name, values in curves.items():
        _, colour, marker = METHODS[name]
        axes.plot(places, values.mean(axis=1), color=colour, marker=marker, markersize=4, label=name)
        axes.fill_between(places, values.min(axis=1), values.max(axis=1), color=colour, alpha=0.2, linewidth=0)
        print(f"{name:>22}", *(f"{value:7.3f}" for value in values.mean(axis=1)))
    axes.set(title=title, xlabel=label)
    axes.spines[["top", "right"]].set_visible(False)


def draw_rates(axes, curves):
    """The theorems give no constants, so the two rates are drawn as slopes from a common point."""
    rates, start = np.array(RATES), 1.5 * curves["max norm (7)"][0].mean()
    for name, power, dashes in (("slow", -0.5, "--"), ("fast", -1, ":")):
        axes.plot(
            rates,
            start * (rates / rates[0]) ** power,
            dashes,
            color="0.3",
            label=f"{name} rate, slope {power}".replace("-", "−"),
        )
    axes.set(xscale="log", yscale="log", xticks=RATES)
    axes.xaxis.set(major_formatter=PercentFormatter(1, 0), minor_formatter=NullFormatter())
    axes.yaxis.set_major_formatter("{x:g}")
    print("\nSlope of log error on log sample size, over the three largest samples")
    for name, values in curves.items():
        print(f"{name:>22} {np.polyfit(np.log(rates[-3:]), np.log(values.mean(axis=1)[-3:]), 1)[0]:7.2f}")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--figure", type=Path, default=RESULTS / "unevenness.png")
    options = parser.parse_args()
    uneven = measure([(RATE, decay) for decay in DECAYS], list(METHODS)[:4])
    even = measure([(rate, 0) for rate in RATES], [name for name in METHODS if name != "ipw"])["all"]
    gammas = [rf.norms.unevenness(probabilities(RATE, decay)) for decay in DECAYS]

    figure = Figure(figsize=(10, 3.7), layout="constrained")
    first, second, third = figure.subplots(1, 3)
    panel(first, "Cells weighted as sampled", "unevenness γ", gammas, uneven["sampled"])
    panel(second, "All cells alike", "unevenness γ", gammas, uneven["all"])
    panel(third, "Even sampling", "share observed", RATES, even)
    draw_rates(third, even)
    first.set(ylabel="mean squared error", ylim=(0, None))
    second.set_ylim(0)
    handles = {line.get_label(): line for axes in figure.axes for line in axes.lines}
    figure.legend(handles=list(handles.values()), loc="outside lower center", ncols=7, frameon=False, fontsize=9)
    figure.savefig(options.figure, dpi=100, metadata={"Software": None})


if __name__ == "__main__":
    main()

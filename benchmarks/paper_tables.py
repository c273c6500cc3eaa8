"""Tables S1 to S4 of Mao, Wong and Chen, and the error of the estimated propensities.

Run: python -m benchmarks.paper_tables [--write-only] [--sizes 600 800] [--repetitions 10] [--output FILE]

Each fit is stored when it ends, in benchmarks/results/paper_tables/, so a stopped run goes on where it was. Delete
that folder to start again. Coat comes from RANKFILL_DATA, and the published figures from `papers` beside it.
"""

import argparse
import csv
from contextlib import redirect_stdout
from dataclasses import dataclass, replace
from functools import cache, cached_property
from pathlib import Path

import numpy as np

import rankfill as rf
from benchmarks.store import RESULTS, Store
from benchmarks.tasks import DATA
from rankfill.common.files import atomic
from rankfill.engine import threads
from rankfill.engine.layout import lay_out
from rankfill.paper import VARIANTS
from rankfill.propensity import Propensity, PropensityModel

STORE = Store(RESULTS / "paper_tables")
HEADING = """# The paper's tables

Written by `python -m benchmarks.paper_tables`; [the paper's page](paper.md#what-reproduces) has the findings.
Deviations between draws are in brackets. RMSE is over all cells, against the noiseless matrix. Test error is
Σ(Â − A)²/ΣA² over the unobserved ones. Of Coat's 4,640 test cells, 366 are also in training.
"""

# (table, n, rank of the matrix): repetitions
DESIGNS = {
    ("S2", 600, 31): 5,
    ("S2", 800, 31): 2,
    ("S1", 1000, 11): 2,
    ("S3", 1000, 31): 2,
    ("S1", 1200, 11): 2,
    ("S3", 1200, 31): 2,
}
METHODS = {**VARIANTS, "constant": None, "centred MHT": rf.NuclearNorm(), "bayes": rf.Bayes()}
MECHANISMS = {name: method.weights for name, method in VARIANTS.items() if getattr(method, "weights", None)}
# More values of β, at the smallest size only and without a completion.
MORE_MECHANISMS = {
    f"{name}-{t}": replace(MECHANISMS[f"{name}-0.1"], t=t) for t in (0.01, 0.25, 0.5) for name in ("win", "beta")
}


@dataclass(frozen=True)
class AlreadyFitted(PropensityModel):
    propensity: Propensity

    def fit(self, layout, seed):
        return self.propensity


class Study:
    """One data set. Variants that differ only in their trimming share the solution of (3.1)."""

    def __init__(self, data, seed):
        self.data, self.seed, self.untrimmed = data, seed, {}
        self.grid = np.ix_(*map(np.arange, data.shape))

    @cached_property
    def layout(self):
        return lay_out(self.data)

    def mechanism(self, model):
        if model.intercept not in self.untrimmed:
            self.untrimmed[model.intercept] = model.untrimmed(self.layout, self.seed)
        return model.trimmed(self.layout, self.untrimmed[model.intercept], self.seed)

    def complete(self, method):
        """The unclipped estimate, its rank, and the mechanism if one was fitted. No method means the observed mean."""
        if method is None:
            return np.full(self.data.shape, self.data.values.mean()), 1, None
        mechanism = None
        if isinstance(getattr(method, "weights", None), rf.LowRankPropensity):
            mechanism = self.mechanism(method.weights)
            method = replace(method, weights=AlreadyFitted(mechanism))
        fit = rf.complete(self.data, method, bounds=False, seed=self.seed)
        return fit.predict(*self.grid), fit.summary["rank"], mechanism


def root_mean_square(errors):
    return float(np.sqrt(np.mean(errors**2)))


def propensity_errors(fitted, true):
    """Over all cells, the error of 1/θ is that of the few least likely ones, so it is also taken without them."""
    hellinger = (np.sqrt(fitted) - np.sqrt(true)) ** 2 + (np.sqrt(1 - fitted) - np.sqrt(1 - true)) ** 2
    inverse = (1 / fitted - 1 / true) ** 2
    return {"hellinger": hellinger.mean(), "inverse": inverse.mean(), "inverse_likely": inverse[true >= 0.01].mean()}


def simulation_rows(size, rank, seed, names):
    simulation = rf.datasets.simulate(size, rank, seed=seed)
    study, truth = Study(simulation.data, seed), simulation.truth
    seen = ~np.isnan(simulation.data.to_dense())
    for name in names:
        if name in MORE_MECHANISMS:
            row, mechanism = {}, study.mechanism(MORE_MECHANISMS[name])
        else:
            estimate, fitted_rank, mechanism = study.complete(METHODS[name])
            test_error = np.sum((estimate - truth)[~seen] ** 2) / np.sum(truth[~seen] ** 2)
            row = {"rmse": root_mean_square(estimate - truth), "test_error": test_error, "fitted_rank": fitted_rank}
        if mechanism is not None:
            row |= propensity_errors(mechanism.predict(*study.grid), simulation.propensity)
            row |= {"beta": mechanism.box, "mechanism_rank": mechanism.rank}
        yield name, row


def coat_rows(names):
    train, test, given = (np.loadtxt(DATA / "coat" / f"{part}.ascii") for part in ("train", "test", "propensities"))
    study = Study(rf.Observations.of(np.where(train > 0, train, np.nan)), 0)
    methods = {**METHODS, "given-propensity": rf.NuclearNorm(weights=rf.GivenPropensity(given), center=False)}
    fresh = (test > 0) & (train == 0)
    for name in names:
        estimate, rank, mechanism = study.complete(methods[name])
        row = {
            "all": root_mean_square((estimate - test)[test > 0]),
            "fresh": root_mean_square((estimate - test)[fresh]),
            "clipped": root_mean_square((np.clip(estimate, 1, 5) - test)[fresh]),
            "fitted_rank": rank,
        }
        yield name, row | ({} if mechanism is None else {"mechanism_rank": mechanism.rank})


def run(designs):
    """The smallest size and one repetition of each other come first, so that a short run fills every table."""
    draws = [(size, rank, seed) for (_, size, rank), count in designs.items() for seed in range(count)]
    draws.sort(key=lambda draw: (draw[0] > 600 and draw[2], draw[0]))
    for names in ([name for name in METHODS if name != "bayes"], ["bayes"]):
        if DATA:
            STORE.resume("coat", [*names, "given-propensity"], coat_rows)
        for size, rank, seed in draws:
            more = MORE_MECHANISMS if size == 600 and seed < 2 else ()
            STORE.resume(f"{size}-{rank}-{seed}", [*names, *more], simulation_rows, size, rank, seed)


@cache
def published(name, *keys):
    path = DATA and DATA.parent / "papers" / f"published-{name}.csv"
    lines = csv.DictReader(path.read_text().splitlines()) if path and path.exists() else ()
    return {tuple(line[key] for key in keys): line for line in lines}


def repetitions(size, rank, count, name):
    return [rows[name] for seed in range(count) if name in (rows := STORE.read(f"{size}-{rank}-{seed}"))]


def spread(rows, key, digits):
    values = [row[key] for row in rows]
    deviation = f" ({np.std(values, ddof=1):.{digits}f})" if len(values) > 1 else ""
    return f"{np.mean(values):.{digits}f}{deviation}"


def show(title, header, lines):
    if lines:
        print(f"## {title}\n")
        for line in (header, ["---"] * len(header), *lines):
            print("|", " | ".join(map(str, line)), "|")
        print()


def show_simulation(table, size, rank, count):
    lines = []
    for name in METHODS:
        if not (rows := repetitions(size, rank, count, name)):
            continue
        theirs = published("simulation", "n", "rank", "variant").get((str(size), str(rank), name))
        line = [name, len(rows)]
        for key, digits in (("rmse", 3), ("test_error", 3), ("fitted_rank", 0)):
            line.append(spread(rows, key, digits))
            line.append(f"{float(theirs[key]):.{digits}f} ({float(theirs[f'{key}_sd']):.{digits}f})" if theirs else "")
        excess = f"{np.mean([row['rmse'] for row in rows]) / float(theirs['rmse']) - 1:+.1%}" if theirs else ""
        lines.append([*line[:4], excess, *line[4:]])
    header = ["Method", "Draws", "RMSE", "Published", "Off by", "Test error", "Published", "Rank", "Published"]
    show(f"Table {table}: n = {size:,}, rank {rank}", header, lines)


def show_coat():
    rows, lines = STORE.read("coat"), []
    for name in [*VARIANTS, "given-propensity", *list(METHODS)[len(VARIANTS) :]]:
        if row := rows.get(name):
            theirs = published("coat", "variant").get((name,))
            scores = [f"{row[key]:.3f}" for key in ("all", "fresh", "clipped")]
            ranks = row["fitted_rank"], row.get("mechanism_rank", "")
            lines.append([name, f"{float(theirs['rmspe']):.3f}" if theirs else "", *scores, *ranks])
    header = ["Method", "Published", "All test cells", "Not in training", "The same, clipped", "Rank", "Mechanism rank"]
    show("Table S4: Coat", header, lines)


def show_propensities(designs):
    def line(size, rank, count, name):
        if not (rows := repetitions(size, rank, count, name)):
            return []
        mean = {key: np.mean([row[key] for row in rows]) for key in rows[0]}
        errors = f"{mean['hellinger']:.4f}", f"{mean['inverse']:.2e}", f"{mean['inverse_likely']:,.0f}"
        return [[f"{size:,}", name, len(rows), f"{mean['beta']:.2f}", f"{mean['mechanism_rank']:.1f}", *errors]]

    header = ["n", "Mechanism", "Draws", "β", "Rank", "Hellinger²", "1/θ, all cells", "1/θ, where θ ≥ 0.01"]
    sizes = [(size, rank, count) for (_, size, rank), count in designs.items() if rank == 31]
    names = ("alpha", "win-0.1", "beta-0.1", "1bit-alpha")
    show("Propensity error by n", header, [row for name in names for size in sizes for row in line(*size, name)])
    names = ["alpha", *(f"{name}-{t}" for name in ("win", "beta") for t in (0.01, 0.05, 0.1, 0.25, 0.5))]
    show("Propensity error by β", header, [row for name in names for row in line(600, 31, 2, name)])


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--write-only", action="store_true", help="write what is stored, and fit nothing")
    parser.add_argument("--output", type=Path, default=RESULTS / "paper-tables.md", help="docs/ keeps a full run's")
    parser.add_argument("--sizes", type=int, nargs="+", choices=sorted({size for _, size, _ in DESIGNS}))
    parser.add_argument("--repetitions", type=int, help="draws at each size; by default five at 600, and else two")
    options = parser.parse_args()
    designs = {
        design: options.repetitions or count
        for design, count in DESIGNS.items()
        if not options.sizes or design[1] in options.sizes
    }
    if not options.write_only:
        with threads.using():
            run(designs)
    RESULTS.mkdir(exist_ok=True)
    with atomic(options.output) as temporary, temporary.open("w", encoding="utf-8") as file, redirect_stdout(file):
        print(HEADING)
        for design, count in sorted(designs.items()):
            show_simulation(*design, count)
        show_coat()
        show_propensities(designs)
    print(f"Wrote {options.output}.")


if __name__ == "__main__":
    main()

"""Time to equal quality against R softImpute, cmfrec and myfm, on the same cores, with peak memory.

    python -m benchmarks.speed FOLDER [--only softImpute cmfrec myfm] [--figure PATH]

FOLDER holds the 1M-cell workload. For the two convex races the values have their offsets taken out, the penalty is the
cross-validated one, and the peer is told the optimum's rank. The peer runs for more and more sweeps until it is within
0.01% of the optimum; rankfill then runs at tighter and tighter tolerances until its objective is no higher than that.
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator
from scipy import sparse

import rankfill as rf
from benchmarks import peers, tasks
from benchmarks.accuracy import standardised
from benchmarks.store import RESULTS, Store
from rankfill.engine.tables import pair_products

STORE = Store(RESULTS / "speed")
ACCURACY = 1e-4
TOLERANCES = (0.3, 0.1, 0.05, 0.03, 0.02, 0.01, 0.005, 0.003, 0.001)
SWEEPS = {
    "softImpute": (8, 16, 24, 32, 36, 40, 48, 64, 96, 128),
    "cmfrec": (4, 8, 12, 16, 20, 25, 32, 40, 50, 64, 80, 100),
}


def convex_problem(task, preset):
    """What the preset solves once it has tuned itself: centred cells, weights of mean one, and the penalty."""
    train = task.train
    fit = rf.complete(train, preset)
    rows, columns = fit.row_factors["offset"].to_numpy(), fit.column_factors[train.columns]
    offsets = columns["centre"] + columns["scale"] * (columns["offset"] + rows[train.rows])
    cells = sparse.coo_matrix((train.values - offsets.to_numpy(), (train.rows, train.columns)), train.shape)
    weights = 1 / fit.propensity.predict(train.rows, train.columns)
    return cells, weights / weights.mean() if preset == "ipw" else None, fit.method.penalty


def objective(cells, weights, penalty, left, right):
    """½ Σ w (a − y)² + penalty · ‖A‖*, in double precision. No factorisation of A costs less."""
    errors = pair_products(left, right, cells.row, cells.col) - cells.data
    cores = [np.linalg.qr(side.astype(float), mode="r") for side in (left, right)]
    loss = np.sum((1 if weights is None else weights) * errors**2) / 2
    return float(loss + penalty * np.linalg.norm(cores[0] @ cores[1].T, "nuc"))


def convex_race(folder, peer):
    cells, weights, penalty = convex_problem(tasks.workload(folder), "ipw" if peer == "cmfrec" else "soft-impute")
    problem = {"train": cells, "weights": weights, "penalty": penalty}
    _, *factors = peers.run("own", "factorise", **problem, tol=2e-4)[0]
    optimum, rank = objective(cells, weights, penalty, *factors), factors[0].shape[1]

    def climb(run, ladder, target):
        points = []
        for rung in ladder:
            (seconds, *factors), memory = run(rung)
            points.append((seconds, objective(cells, weights, penalty, *factors) / optimum - 1, memory))
            print(f"  {rung:<6} {seconds:7.2f} s, above the optimum by {points[-1][1]:.1e}", flush=True)
            if points[-1][1] <= target:
                break
        return points

    def theirs(sweeps):
        if peer == "cmfrec":
            return peers.run("cmfrec", "factorise", **problem, rank=rank, sweeps=sweeps)
        return peers.run("soft_impute", "factorise", train=cells, penalty=penalty, rank=rank, sweeps=sweeps)[0]

    found = climb(theirs, SWEEPS[peer], ACCURACY)
    if found[-1][1] > 10 * ACCURACY:
        raise RuntimeError(f"{peer} stalled far from the optimum: check that it is given the same problem.")
    own = climb(lambda tol: peers.run("own", "factorise", **problem, tol=tol), TOLERANCES, found[-1][1])
    return {"peer": found, "own": own, "setting": f"penalty {penalty:.3g}, rank {rank}", "measure": "excess objective"}


def default_race(folder):
    """myfm's curve ends where it reaches the default's error, if it does."""
    own = []
    for method in (*(rf.Bayes(max_iterations=count) for count in (2, 4, 6, 9)), rf.Bayes()):
        found, memory = peers.run("own", "workload", folder=folder, method=method, repeats=3)
        own.append((found["seconds"], found["rmse"], memory))
    task = tasks.workload(folder)
    job, restore = standardised(task)
    trace, memory = peers.run("myfm", "trace", **job, rank=32)
    points = [(seconds, task.error(restore(predictions)), memory) for seconds, predictions in trace]
    last = next((at for at, point in enumerate(points) if point[1] <= own[-1][1]), len(points))
    return {"peer": points[: last + 1], "own": own, "setting": f"rank {found['rank']}", "measure": "held-out RMSE"}


def tuned_seconds(folder):
    for method in ("soft-impute", "ipw", "max-norm", "weighted-trace"):
        found = peers.run("own", "workload", folder=folder, method=method, repeats=5)[0]
        print(f"{method}, with its tuning: {found['seconds']:.1f} s, held-out RMSE {found['rmse']:.4f}", flush=True)


def races(folder, names):
    for name in names:
        yield name, default_race(folder) if name == "myfm" else convex_race(folder, name)


def main():
    titles = {"softImpute": "Nuclear norm", "cmfrec": "Weighted nuclear norm", "myfm": "The default"}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--only", nargs="+", choices=titles, default=list(titles))
    parser.add_argument("--figure", type=Path, default=RESULTS / "speed.png")
    options = parser.parse_args()
    results = STORE.resume(options.folder.name, options.only, races, options.folder)

    figure = Figure(figsize=(10, 3.2), layout="constrained")
    for axes, name in zip(figure.subplots(1, len(options.only), squeeze=False)[0], options.only, strict=True):
        race = results[name]
        print(f"{titles[name]}, {race['setting']}: {race['peer'][-1][0] / race['own'][-1][0]:.1f} times quicker")
        for side, label, colour in (("own", "rankfill", "#0072B2"), ("peer", name, "#D55E00")):
            seconds, errors, memory = np.array(race[side]).T
            print(f"  {label:<11}{seconds[-1]:7.2f} s, {race['measure']} {errors[-1]:.4g}, {memory[-1]:.2f} GiB")
            axes.plot(seconds, errors, "o-", markersize=3, color=colour, label=label)
        scale = "linear" if name == "myfm" else "log"
        axes.set(title=titles[name], xlabel="seconds", ylabel=race["measure"], xscale="log", yscale=scale)
        axes.xaxis.set(major_locator=LogLocator(subs=(1, 3)), major_formatter="{x:g}", minor_formatter="")
        axes.spines[["top", "right"]].set_visible(False)
        axes.legend(frameon=False)
    figure.savefig(options.figure, dpi=100, metadata={"Software": None})
    tuned_seconds(options.folder)


if __name__ == "__main__":
    main()

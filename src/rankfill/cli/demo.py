"""rankfill demo."""

import rankfill
from rankfill.cli import options
from rankfill.cli.running import print_json, say, working

_SIDE = 300
_RANK = 6
_METHODS = {
    "soft-impute": "low rank, as if cells were missing evenly",
    "ipw": "the same, weighted by each cell's probability of being seen",
    "auto": "the default: which cells are missing informs the prior",
}


def demo(as_json: options.Json = False, threads: options.Threads = None, seed: options.Seed = 0) -> None:
    """Complete a simulated matrix, and score the fills against the truth."""
    import numpy as np

    simulation = rankfill.datasets.simulate(_SIDE, _RANK, signal_to_noise=5, seed=seed)
    data = simulation.data
    hidden = np.isnan(data.to_dense())
    low, high = np.quantile(simulation.propensity, [0.05, 0.95])
    say(f"Simulated {_SIDE} × {_SIDE} of rank {_RANK}, with noise of standard deviation {simulation.noise:.2f}.")
    say(f"{len(data):,} cells are seen, unevenly: nine in ten have a probability between {low:.2%} and {high:.0%}.")
    say("The first run also compiles the kernels, which takes a little longer.")

    fills = {"constant": np.full(data.shape, data.values.mean())}
    for name in _METHODS:
        with working(f"Fitting {name}"):
            fills[name] = rankfill.complete(data, name, seed=seed, threads=threads).filled()
    errors = {name: float(np.sqrt(np.mean((fill - simulation.truth)[hidden] ** 2))) for name, fill in fills.items()}

    if as_json:
        print_json({"rows": _SIDE, "columns": _SIDE, "observed": len(data), "rmse": errors})
        return
    print(f"\nRMSE against the truth, on the {hidden.sum():,} cells never seen:\n")
    for name, meaning in ({"constant": "the mean of what was seen"} | _METHODS).items():
        print(f"  {name:<12} {errors[name]:.3f}   {meaning}")
    print("\nOn your own table: rankfill complete FILE -o OUT.csv")

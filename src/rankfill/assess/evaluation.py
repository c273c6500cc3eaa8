"""Methods side by side, scored on cells that they did not see."""

import inspect
import textwrap
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any

import numpy as np

from rankfill.api import complete
from rankfill.assess import splits
from rankfill.assess.scores import Sampling, Score, plain_mean, score_of
from rankfill.calibration.holdout import effective_size, scores_as_observed, within_bounds
from rankfill.common.arrays import Floats
from rankfill.common.progress import announce
from rankfill.common.settings import check_choice, check_count
from rankfill.data import Observations
from rankfill.engine import threads
from rankfill.errors import InputError
from rankfill.methods.base import Fitted, Method, Problem
from rankfill.methods.convex.preparation import prepare
from rankfill.methods.presets import resolve
from rankfill.model import Model
from rankfill.model.fitting import Recipe, fit, logarithms, skipping

_HEADINGS = {"naive": "naive", "ips": "IPS", "self_normalised": "self-normalised", "doubly_robust": "doubly robust"}
_BASELINES = ("offsets", "constant")


@dataclass(frozen=True, repr=False)
class Evaluation:
    """`scores[method][estimator]` is a Score. The estimators are "naive", "ips", "self_normalised" and
    "doubly_robust" for a split by cells, "naive" alone for blocks, and "test" for the user's own test cells."""

    scores: dict[str, dict[str, Score]]
    split: str
    training_cells: int
    scored_cells: int
    effective_size: float
    propensity: str | None
    log: bool
    notes: tuple[str, ...]

    @property
    def estimator(self) -> str:
        """The estimator to go by."""
        return {"cells": "doubly_robust", "blocks": "naive", "test": "test"}[self.split]

    @property
    def best(self) -> str:
        """The method or baseline with the lowest RMSE by that estimator."""
        return min(self.scores, key=lambda name: self.scores[name][self.estimator].mse)

    def to_json(self) -> dict[str, Any]:
        """Plain values, ready for `json.dumps`."""
        return asdict(self) | {"notes": list(self.notes), "estimator": self.estimator, "best": self.best}

    def __repr__(self) -> str:
        kind = {"cells": "held-out cells", "blocks": "cells in trailing blocks", "test": "test cells"}[self.split]
        lines = [
            f"Errors{' of logarithms' * self.log} on {self.scored_cells:,} {kind}, from fits to "
            f"{self.training_cells:,} (± one standard error)"
        ]
        for measure in ("rmse", "mae"):
            table = [[measure.upper(), *(_HEADINGS.get(name, name) for name in self.scores["constant"])]]
            table += [[name, *(_shown(score, measure) for score in row.values())] for name, row in self.scores.items()]
            widths = [max(map(len, column)) for column in zip(*table, strict=True)]
            lines += ["", *("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table)]
        closing = f"Lowest {_HEADINGS.get(self.estimator, self.estimator)} RMSE: {self.best}."
        if self.split == "cells":
            closing += (
                " Naive scores describe cells like the observed ones. The others describe all cells, and rest on an "
                f"effective {self.effective_size:,.0f} held-out cells (propensities: {self.propensity})."
            )
        return "\n".join([*lines, "", *(textwrap.fill(text, 88) for text in (closing, *self.notes))])


def _shown(score: Score, measure: str) -> str:
    value, error = getattr(score, measure), getattr(score, f"{measure}_error")
    if value and not 1e-4 < abs(value) < 1e7:
        return f"{value:.3g}" + ("" if error is None else f" ± {error:.1g}")
    places = max(0, 3 - max(int(np.floor(np.log10(abs(value) or 1))), 0)) if abs(value) >= 0.1 else 5
    return f"{value:.{places}f}" + ("" if error is None else f" ± {error:.{places}f}")


class _Offsets(Method):
    """A shrunken offset for each row and each column, and nothing more."""

    def fit(self, problem: Problem) -> Fitted:
        prepared = prepare(problem, None, True, None, np.float64)
        estimate = prepared.estimate(*(np.zeros((count, 0)) for count in prepared.cells.shape))
        return Fitted(estimate, prepared.propensity, self, "offsets", True)


def _named(methods: Any) -> dict[str, Method]:
    if isinstance(methods, Mapping):
        pairs = [(str(name), resolve(method)) for name, method in methods.items()]
    else:
        listed = [methods] if isinstance(methods, str) or not hasattr(methods, "__iter__") else list(methods)
        pairs = [(each if isinstance(each, str) else type(each).__name__, resolve(each)) for each in listed]
    named: dict[str, Method] = {}
    for name, method in pairs:
        if name in _BASELINES:
            raise InputError(f"{name!r} is the name of a baseline that is always scored. Choose another.")
        candidates = (name if number == 1 else f"{name} {number}" for number in range(1, len(pairs) + 2))
        named[next(each for each in candidates if each not in named)] = method
    return named


def _options_by_method(methods: dict[str, Method], options: dict[str, Any]) -> tuple[dict[str, Any], tuple[str, ...]]:
    """Features and a reference go to the methods that take them."""
    allowed = set(list(inspect.signature(complete).parameters)[2:]) - {"checkpoint", "seed"}
    if strays := sorted(set(options) - allowed):
        raise InputError(f"evaluate has no option {strays[0]!r}. It passes on {', '.join(sorted(allowed))}.")
    each, notes = {name: dict(options) for name in methods}, []
    for option in ("row_features", "column_features", "reference"):
        able = "takes_reference" if option == "reference" else "takes_features"
        unable = [name for name, method in methods.items() if not getattr(method, able)]
        if options.get(option) is not None and 0 < len(unable) < len(methods):
            notes.append(f"Fitted without the {option.replace('_', ' ')}: {', '.join(unable)}.")
            for name in unable:
                del each[name][option]
    return each, tuple(notes)


def _scores(errors: Floats, kind: str, split: splits.Split, sampling: Sampling | None) -> dict[str, Score]:
    unit = float(np.abs(errors).max()) or 1.0  # keeps fourth powers in range
    losses = (errors / unit) ** 2, np.abs(errors / unit)
    groups = split.rows if kind == "blocks" else None
    means = {"test" if kind == "test" else "naive": [plain_mean(each, groups) for each in losses]}
    if sampling is not None:
        means |= {name: [getattr(sampling, name)(each) for each in losses] for name in list(_HEADINGS)[1:]}
    return {name: score_of(squared, absolute, unit) for name, (squared, absolute) in means.items()}


def evaluate(
    data: Any,
    methods: Any = ("bayes",),
    *,
    test: Any = None,
    split: str = "cells",
    holdout: float = 0.2,
    propensity: Any = None,
    seed: int = 0,
    **complete_options: Any,
) -> Evaluation:
    """Compare methods with each other, with offsets alone and with a constant.

    `methods` holds names or settings, or maps names of your own to them. With `test`, all of `data` is fitted and those
    cells are scored. Otherwise a share `holdout` is hidden from values and mask alike: random "cells", or the trailing
    "blocks" of some rows. `propensity` is a matrix of known probabilities or a model of them, for the corrected scores.
    Other options go to `complete`; under `log`, errors are those of the logarithms.
    """
    check_choice("split", split, ("cells", "blocks"))
    check_count("seed", seed, 0)
    if not (isinstance(holdout, Real) and 0 < holdout < 1):
        raise InputError(f"holdout must lie between 0 and 1, such as 0.2; got {holdout!r}.")
    if test is not None and split != "cells":
        raise InputError("Give test cells or a split, not both.")
    kind = split if test is None else "test"
    if propensity is not None and kind != "cells":
        raise InputError("Propensities correct a split by cells only. Leave them out for blocks or test cells.")
    named, log = _named(methods), complete_options.get("log", False)
    options, notes = _options_by_method(named, complete_options)
    observed, skipped = skipping(Observations.of(data), complete_options.get("skip"))
    if not len(observed):
        raise InputError("There is no observed cell, so there is nothing to score. Check what counts as missing.")
    baseline = Recipe(_Offsets(), bounds=complete_options.get("bounds"), skipped=skipped, log=log)
    if log:
        logarithms(observed)
    random = np.random.default_rng([seed, 7])
    if test is not None:
        parts = splits.by_test(observed, test, complete_options.get("reference"), log)
    else:
        parts = (splits.by_cells if split == "cells" else splits.by_blocks)(observed, holdout, random)

    def predictions(model: Model) -> Floats:
        if test is None:
            return scores_as_observed(model, parts.rows, parts.columns)
        return within_bounds(model, model.scores(parts.rows, parts.columns), parts.columns)

    with threads.using(complete_options.get("threads")):
        sampling, source = None, None
        if kind == "cells":
            sampling, source = splits.sampling_of(parts, observed, skipped, propensity, random, seed)
        predicted = {}
        for done, (name, method) in enumerate(named.items()):
            announce("methods", done, len(named))
            predicted[name] = predictions(complete(parts.train, method, seed=seed, **options[name])._model)
        announce("methods", len(named), len(named))
        offsets = fit(baseline, parts.train)[0]
        trained, values = (np.log(each) if log else each for each in (parts.train.values, parts.values))
        predicted |= {"offsets": predictions(offsets), "constant": np.full(len(values), trained.mean())}
        scores = {name: _scores(each - values, kind, parts, sampling) for name, each in predicted.items()}
    if offsets.estimate.scaling.by_column:
        notes += ("Errors are in the data's units, so the columns that vary most count most.",)
    size = effective_size(sampling.weights) if sampling else float(len(values))
    return Evaluation(scores, kind, len(parts.train), len(values), size, source, log, parts.notes + notes)

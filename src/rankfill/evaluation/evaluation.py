"""Methods side by side, scored on cells that they did not see."""

import inspect
import textwrap
from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from rankfill.api import complete
from rankfill.common.arrays import Booleans, Floats, Integers
from rankfill.common.progress import announce
from rankfill.common.settings import require_choice, require_count
from rankfill.completion.completion import state_of
from rankfill.engine import threads
from rankfill.errors import InputError
from rankfill.evaluation import splits
from rankfill.evaluation.scores import Sampling, Score, plain_mean, score_of
from rankfill.kinds.kind import Forecast
from rankfill.methods.base import Method
from rankfill.methods.simple import Additive
from rankfill.model.fitting import fit
from rankfill.model.model import Model
from rankfill.model.posing import pose, require_above_zero, skipping
from rankfill.model.settings import Options
from rankfill.presets import resolve
from rankfill.recommend.scoring import POPULARITY, ListScore, RankingScorer
from rankfill.tables.observations import Observations
from rankfill.transforms.encoding import Encoding
from rankfill.validation.sampling import effective_size

_HEADINGS = {"naive": "naive", "ips": "IPS", "self_normalised": "self-normalised", "doubly_robust": "doubly robust"}
_BASELINES = ("offsets", "constant", POPULARITY)


@dataclass(frozen=True, repr=False)
class Evaluation:
    """`scores[method][estimator]` is a Score. The estimators are "naive", "ips", "self_normalised" and
    "doubly_robust" for a split by cells, "naive" alone for gaps and blocks, and "test" for the user's own test cells.

    `wrong[method]` is the share of categories' cells given a wrong level. For "constant", that is the commonest one.
    For sparse data, `lists[method]` scores `recommend`, beside "popularity".
    """

    scores: dict[str, dict[str, Score]]
    split: str
    training_cells: int
    scored_cells: int
    effective_size: float
    propensity: str | None
    log: bool
    notes: tuple[str, ...]
    wrong: dict[str, float]
    lists: dict[str, ListScore]

    @property
    def estimator(self) -> str:
        """The estimator to go by."""
        return {"cells": "doubly_robust", "gaps": "naive", "blocks": "naive", "time": "naive", "test": "test"}[
            self.split
        ]

    @property
    def best(self) -> str:
        """The method or baseline with the lowest RMSE by that estimator."""
        return min(self.scores, key=lambda name: self.scores[name][self.estimator].mse)

    def to_json(self) -> dict[str, Any]:
        """Plain values, ready for `json.dumps`."""
        return asdict(self) | {"notes": list(self.notes), "estimator": self.estimator, "best": self.best}

    def __repr__(self) -> str:
        kind = {
            "cells": "held-out cells",
            "gaps": "cells like the gaps",
            "blocks": "cells in trailing blocks",
            "time": "latest cells",
            "test": "test cells",
        }[self.split]
        lines = [
            f"Errors{' of logarithms' * self.log} on {self.scored_cells:,} {kind}, from fits to "
            f"{self.training_cells:,} (± one standard error)"
        ]
        clicks = bool(self.lists) and not self.scores["constant"][self.estimator].mse
        for measure in () if clicks else ("rmse", "mae"):
            table = [[measure.upper(), *(_HEADINGS.get(name, name) for name in self.scores["constant"])]]
            table += [[name, *(_shown(score, measure) for score in row.values())] for name, row in self.scores.items()]
            lines += _aligned(table)
        if self.lists:
            shown = ["ndcg", "recall"] + ["auc"] * (self.lists[POPULARITY].auc is not None)
            table = [[name, *(f"{getattr(score, each):.3f}" for each in shown)] for name, score in self.lists.items()]
            lines += _aligned([["Lists of ten", "NDCG", "recall", "AUC"][: 1 + len(shown)], *table])
        if clicks:
            return "\n".join(lines)
        if self.wrong:
            lines += ["", "  Wrong levels: " + ", ".join(f"{name} {share:.1%}" for name, share in self.wrong.items())]
        closing = f"Lowest {_HEADINGS.get(self.estimator, self.estimator)} RMSE: {self.best}."
        if self.split == "cells":
            closing += (
                " Naive scores describe cells like the observed ones. The others describe all cells, and rest on an "
                f"effective {self.effective_size:,.0f} held-out cells (propensities: {self.propensity})."
            )
        return "\n".join([*lines, "", *(textwrap.fill(text, 88) for text in (closing, *self.notes))])


def _aligned(table: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["", *("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table)]


def _shown(score: Score, measure: str) -> str:
    value, error = getattr(score, measure), getattr(score, f"{measure}_error")
    if value and not 1e-4 < abs(value) < 1e7:
        return f"{value:.3g}" + ("" if error is None else f" ± {error:.1g}")
    places = max(0, 3 - max(int(np.floor(np.log10(abs(value) or 1))), 0)) if abs(value) >= 0.1 else 5
    return f"{value:.{places}f}" + ("" if error is None else f" ± {error:.{places}f}")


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
    if unknown := sorted(set(options) - allowed):
        raise InputError(f"evaluate has no option {unknown[0]!r}. It passes on {', '.join(sorted(allowed))}.")
    each, notes = {name: dict(options) for name in methods}, []
    for option in ("row_features", "column_features", "reference"):
        able = "takes_reference" if option == "reference" else "takes_features"
        unable = [name for name, method in methods.items() if not getattr(method, able)]
        if options.get(option) is not None and 0 < len(unable) < len(methods):
            notes.append(f"Fitted without the {option.replace('_', ' ')}: {', '.join(unable)}.")
            for name in unable:
                del each[name][option]
    return each, tuple(notes)


def _scores(errors: Floats, kind: str, rows: Integers, sampling: Sampling | None) -> dict[str, Score]:
    unit = float(np.abs(errors).max()) or 1.0  # keeps fourth powers in range
    losses = (errors / unit) ** 2, np.abs(errors / unit)
    groups = rows if kind in ("blocks", "gaps", "time") else None
    means = {"test" if kind == "test" else "naive": [plain_mean(each, groups) for each in losses]}
    if sampling is not None:
        means |= {name: [getattr(sampling, name)(each) for each in losses] for name in list(_HEADINGS)[1:]}
    return {name: score_of(squared, absolute, unit) for name, (squared, absolute) in means.items()}


def evaluate(
    data: Any,
    methods: Any = ("auto",),
    *,
    test: Any = None,
    split: str | None = None,
    holdout: float = 0.2,
    propensity: Any = None,
    seed: int = 0,
    **complete_options: Any,
) -> Evaluation:
    """Compare methods with each other, with offsets alone and with a constant.

    `methods` holds names or settings, or maps names of your own to them. With `test`, all of `data` is fitted and those
    cells are scored. Otherwise a share `holdout` is hidden from values and mask alike: cells like the table's own
    "gaps", random "cells" (the default for sparse data), the trailing "blocks" of some rows, or each row's latest
    cells by "time".
    `propensity` is a matrix of known probabilities or a model of them, for the corrected scores.
    Other options go to `complete`; under `log`, errors are those of the logarithms.
    """
    require_choice("split", split, (None, "gaps", "cells", "blocks", "time"))
    require_count("seed", seed, 0)
    if not (isinstance(holdout, Real) and 0 < holdout < 1):
        raise InputError(f"holdout must lie between 0 and 1, such as 0.2; got {holdout!r}.")
    if test is not None and split not in (None, "cells"):
        raise InputError("Give test cells or a split, not both.")
    declared = {name: complete_options.pop(name, None) for name in ("kinds", "only", "order", "group")}
    named, log = _named(methods), complete_options.get("log", False)
    options, notes = _options_by_method(named, complete_options)
    observed, skipped = skipping(Observations.of(data, **declared), complete_options.get("skip"))
    if not len(observed):
        raise InputError("There is no observed cell, so there is nothing to score. Check what counts as missing.")
    kind = (
        "test"
        if test is not None
        else split or ("cells" if propensity is not None or observed.schema.regime.is_sparse else "gaps")
    )
    if propensity is not None and kind != "cells":
        raise InputError("Propensities correct a split by cells only. Leave them out for gaps, blocks or test cells.")
    if log:
        require_above_zero(observed)
    baseline, random = (
        Options(Additive(), bounds=complete_options.get("bounds"), log=log),
        np.random.default_rng([seed, 7]),
    )

    with threads.using(complete_options.get("threads")):
        if test is not None:
            parts = splits.by_test(observed, test, complete_options.get("reference"), log)
        elif kind == "gaps":
            observed.require_dense()
            parts = splits.by_gaps(pose(baseline, observed, skipped), observed, holdout, random)
        elif kind == "time":
            parts = splits.by_time(observed, holdout)
        else:
            parts = (splits.by_cells if kind == "cells" else splits.by_blocks)(observed, holdout, random)
        # Nothing that the held-out cells showed may reach a fit, not even the range of a column.
        parts = replace(parts, train=parts.train.decided())
        offsets = fit(baseline, parts.train, skipped)[0]
        predicted, listed, ranking = {}, {}, None
        if (kind == "time" or observed.schema.regime.is_sparse) and offsets.encoding.is_identity:
            held_out = parts.rows, parts.columns, parts.values
            ranking = RankingScorer(parts.train, *held_out, test is not None, np.random.default_rng([seed, 8]))
        for done, (name, method) in enumerate(named.items()):
            announce("methods", done, len(named))
            fitted = state_of(complete(parts.train, method, seed=seed, **options[name]))
            predicted[name] = _predictions(fitted.model, parts, test is None)
            if ranking is not None and len(ranking.scored_rows):
                listed[name] = ranking.of_model(fitted.model, fitted.cells, predicted[name])
        if ranking is not None and listed:
            listed[POPULARITY] = ranking.of_popularity()
        announce("methods", len(named), len(named))
        predicted["offsets"] = _predictions(offsets, parts, test is None)
        numeric, errors, wrong = _errors(predicted, parts, log)
        sampling, source = None, None
        if kind == "cells":
            scored = replace(parts, rows=parts.rows[numeric], columns=parts.columns[numeric])
            sampling, source = splits.sampling_of(scored, observed, skipped, propensity, random, seed)
        scores = {name: _scores(each, kind, parts.rows[numeric], sampling) for name, each in errors.items()}
    if offsets.scorer.transform.by_column:
        notes += ("Errors are in the data's units, so the columns that vary most count most.",)
    size = effective_size(sampling.weights) if sampling else float(numeric.sum())
    return Evaluation(
        scores, kind, len(parts.train), len(parts.values), size, source, log, parts.notes + notes, wrong, listed
    )


def _predictions(model: Model, parts: splits.Split, were_observed: bool) -> Floats:
    """NaN in the categories, for a method that carries them."""
    own = np.append(model.columns.labels.head(model.shape[1]).search(parts.train.column_labels.values), -1)[
        parts.columns
    ]
    model = replace(model, scorer=model.scorer.as_observed() if were_observed else model.scorer, blank=np.zeros(0, int))
    return np.where((own < 0) & (parts.columns >= 0), np.nan, model.predict(parts.rows, own))


def _errors(
    predicted: dict[str, Floats], parts: splits.Split, log: bool
) -> tuple[Booleans, dict[str, Floats], dict[str, float]]:
    """Which cells are scored as numbers, each method's errors there, and its share of wrong levels elsewhere.

    With no number to score, a wrong level is an error of 1.
    """
    encoding = Encoding(parts.train.schema.variables, parts.train.shape[1])
    numeric = ~encoding.among(encoding.has_levels, parts.columns)
    amounts = ~encoding.among(encoding.is_encoded, parts.columns)
    errors: dict[str, Floats] = {}
    for name, fills in (predicted | {"constant": _constants(parts, encoding, log)}).items():
        errors[name] = fills - parts.values
        if log:
            errors[name][amounts] = np.log(fills[amounts]) - np.log(parts.values[amounts])
        for column, cells in encoding.cells_by_column(parts.columns):
            own = encoding.kind(column).errors(fills[cells], parts.values[cells])
            errors[name][cells] = np.where(np.isnan(fills[cells]), np.nan, own)
    misses = {name: each[~numeric] for name, each in errors.items() if not np.isnan(each).any()}
    wrong = {name: float(each.mean()) for name, each in misses.items() if len(each)}
    if not numeric.any():
        return ~numeric, misses, wrong
    return numeric, {name: each[numeric] for name, each in errors.items()}, wrong


def _constants(parts: splits.Split, encoding: Encoding, log: bool) -> Floats:
    """For each scored cell: the mean of all amounts, or else its column's commonest level or circular mean."""
    train = parts.train
    amounts = train.values[~encoding.is_encoded[train.columns]]
    mean = 0.0 if not len(amounts) else np.exp(np.log(amounts).mean()) if log else amounts.mean()
    constants = np.full(len(parts.values), mean)
    for column, cells in encoding.cells_by_column(train.columns):
        kind = encoding.kind(column)
        numbers = kind.encode(train.values[cells])
        marginal = Forecast.of(numbers.mean(axis=0, keepdims=True), numbers.var(axis=0, keepdims=True))
        constants[parts.columns == column] = kind.mean(marginal)[0]
    return constants

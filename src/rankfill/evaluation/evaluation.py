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
from rankfill.model.arranging import fit
from rankfill.model.model import Model
from rankfill.model.posing import pose, require_above_zero, skipping
from rankfill.model.settings import Options
from rankfill.presets import resolve
from rankfill.recommend.scoring import POPULARITY, ListScore, RankingScorer
from rankfill.tables.observations import Observations
from rankfill.transforms.encoding import Encoding
from rankfill.validation.sampling import effective_size

_HEADINGS = {"naive": "naive", "ips": "IPS", "self_normalised": "self-normalised", "doubly_robust": "doubly robust"}
_CORRECTED_ESTIMATORS = ("ips", "self_normalised", "doubly_robust")
_BASELINES = ("offsets", "constant", POPULARITY)
_ESTIMATOR_BY_SPLIT = {"cells": "doubly_robust", "gaps": "naive", "blocks": "naive", "time": "naive", "test": "test"}
_CELLS_BY_SPLIT = {
    "cells": "held-out cells",
    "gaps": "cells like the gaps",
    "blocks": "cells in trailing blocks",
    "time": "latest cells",
    "test": "test cells",
}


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
        return _ESTIMATOR_BY_SPLIT[self.split]

    @property
    def best(self) -> str:
        """The method or baseline with the lowest RMSE by that estimator."""
        return min(self.scores, key=lambda name: self.scores[name][self.estimator].mse)

    def to_json(self) -> dict[str, Any]:
        """Plain values, ready for `json.dumps`."""
        return asdict(self) | {"notes": list(self.notes), "estimator": self.estimator, "best": self.best}

    def __repr__(self) -> str:
        errors = "Errors of logarithms" if self.log else "Errors"
        title = (
            f"{errors} on {self.scored_cells:,} {_CELLS_BY_SPLIT[self.split]}, from fits to "
            f"{self.training_cells:,} (± one standard error)"
        )
        # Clicks all have one value, so only their lists can be scored.
        are_clicks = bool(self.lists) and not self.scores["constant"][self.estimator].mse
        if are_clicks:
            return "\n".join([title, *self._list_table()])

        lines = [title, *self._error_table("rmse"), *self._error_table("mae")]
        if self.lists:
            lines += self._list_table()
        if self.wrong:
            lines += ["", "  Wrong levels: " + ", ".join(f"{name} {share:.1%}" for name, share in self.wrong.items())]
        paragraphs = [textwrap.fill(text, 88) for text in (self._conclusion(), *self.notes)]
        return "\n".join([*lines, "", *paragraphs])

    def _error_table(self, measure: str) -> list[str]:
        table = [[measure.upper(), *(_HEADINGS.get(name, name) for name in self.scores["constant"])]]
        for method, by_estimator in self.scores.items():
            table.append([method, *(_format_score(score, measure) for score in by_estimator.values())])
        return _aligned(table)

    def _list_table(self) -> list[str]:
        headings = {"ndcg": "NDCG", "recall": "recall"}
        if self.lists[POPULARITY].auc is not None:
            headings["auc"] = "AUC"
        table = [["Lists of ten", *headings.values()]]
        for method, score in self.lists.items():
            table.append([method, *(f"{getattr(score, measure):.3f}" for measure in headings)])
        return _aligned(table)

    def _conclusion(self) -> str:
        text = f"Lowest {_HEADINGS.get(self.estimator, self.estimator)} RMSE: {self.best}."
        if self.split == "cells":
            text += (
                " Naive scores describe cells like the observed ones. The others describe all cells, and rest on an "
                f"effective {self.effective_size:,.0f} held-out cells (propensities: {self.propensity})."
            )
        return text


def _aligned(table: list[list[str]]) -> list[str]:
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    return ["", *("  " + "  ".join(map(str.ljust, row, widths)).rstrip() for row in table)]


def _format_score(score: Score, measure: str) -> str:
    value = getattr(score, measure)
    error = getattr(score, f"{measure}_error")
    if value and not 1e-4 < abs(value) < 1e7:
        return f"{value:.3g}" + ("" if error is None else f" ± {error:.1g}")

    if abs(value) >= 0.1:
        exponent = max(int(np.floor(np.log10(abs(value)))), 0)
        places = max(0, 3 - exponent)
    else:
        places = 5
    return f"{value:.{places}f}" + ("" if error is None else f" ± {error:.{places}f}")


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
    _require_arguments(split, holdout, seed, test)
    declared = {
        name: complete_options.pop(name, None)
        for name in ("schema", "kinds", "fill", "only", "missing", "order", "group")
    }
    named_methods = _methods_by_name(methods)
    options, notes = _options_by_method(named_methods, complete_options)
    log = complete_options.get("log", False)

    observed, skipped = skipping(Observations.of(data, **declared), complete_options.get("skip"))
    if not len(observed):
        raise InputError("There is no observed cell, so there is nothing to score. Review what counts as missing.")
    split_kind = _choose_split_kind(observed, split, test, propensity)
    if log:
        require_above_zero(observed)
    baseline = Options(Additive(), bounds=complete_options.get("bounds"), log=log)
    random = np.random.default_rng([seed, 7])

    with threads.using(complete_options.get("threads")):
        if test is not None:
            held_out = splits.by_test(observed, test, complete_options.get("reference"), log)
        else:
            held_out = _hold_out(split_kind, observed, skipped, baseline, holdout, random)
        held_out = splits.among_filled(held_out, observed if test is None else None)
        # Nothing that the held-out cells showed may reach a fit, not even the range of a column.
        held_out = replace(held_out, train=held_out.train.decided())
        offsets = fit(baseline, held_out.train, skipped)[0]

        ranking = None
        if (split_kind == "time" or observed.schema.regime.is_sparse) and offsets.encoding.is_identity:
            cells = held_out.rows, held_out.columns, held_out.values
            ranking = RankingScorer(held_out.train, *cells, test is not None, np.random.default_rng([seed, 8]))
        were_observed = test is None
        predictions, list_scores = _fit_methods(named_methods, options, held_out, were_observed, ranking, seed)
        predictions["offsets"] = _predict(offsets, held_out, were_observed)

        numeric, errors, wrong = _errors(predictions, held_out, log)
        scored = replace(held_out, rows=held_out.rows[numeric], columns=held_out.columns[numeric])
        sampling = propensity_source = None
        if split_kind == "cells":
            sampling, propensity_source = splits.sampling_of(scored, observed, skipped, propensity, random, seed)
        scores = {name: _scores_by_estimator(errors[name], split_kind, scored.rows, sampling) for name in errors}

    if offsets.scorer.transform.by_column:
        notes += ("Errors are in the data's units, so the columns that vary most count most.",)
    return Evaluation(
        scores=scores,
        split=split_kind,
        training_cells=len(held_out.train),
        scored_cells=len(held_out.values),
        effective_size=effective_size(sampling.weights) if sampling else float(numeric.sum()),
        propensity=propensity_source,
        log=log,
        notes=held_out.notes + notes,
        wrong=wrong,
        lists=list_scores,
    )


def _require_arguments(split: str | None, holdout: float, seed: int, test: Any) -> None:
    require_choice("split", split, (None, "gaps", "cells", "blocks", "time"))
    require_count("seed", seed, 0)
    if not (isinstance(holdout, Real) and 0 < holdout < 1):
        raise InputError(f"holdout must lie between 0 and 1, such as 0.2; got {holdout!r}.")
    if test is not None and split not in (None, "cells"):
        raise InputError("Give test cells or a split, not both.")


def _methods_by_name(methods: Any) -> dict[str, Method]:
    """A name that repeats gets a number: "bayes", "bayes 2"."""
    if isinstance(methods, Mapping):
        pairs = [(str(name), resolve(method)) for name, method in methods.items()]
    else:
        is_single = isinstance(methods, str) or not hasattr(methods, "__iter__")
        listed = [methods] if is_single else list(methods)
        pairs = [(given if isinstance(given, str) else type(given).__name__, resolve(given)) for given in listed]

    named: dict[str, Method] = {}
    for name, method in pairs:
        if name in _BASELINES:
            raise InputError(f"{name!r} is the name of a baseline that is always scored. Choose another.")
        candidates = (name if number == 1 else f"{name} {number}" for number in range(1, len(pairs) + 2))
        free_name = next(candidate for candidate in candidates if candidate not in named)
        named[free_name] = method
    return named


def _options_by_method(methods: dict[str, Method], options: dict[str, Any]) -> tuple[dict[str, Any], tuple[str, ...]]:
    """Features and a reference go to the methods that take them, and notes name those that do not."""
    allowed = set(list(inspect.signature(complete).parameters)[2:]) - {"checkpoint", "seed"}
    unknown = sorted(set(options) - allowed)
    if unknown:
        raise InputError(f"evaluate has no option {unknown[0]!r}. It passes on {', '.join(sorted(allowed))}.")

    by_method = {name: dict(options) for name in methods}
    notes = []
    for option in ("row_features", "column_features", "reference"):
        capability = "takes_reference" if option == "reference" else "takes_features"
        unable = [name for name, method in methods.items() if not getattr(method, capability)]
        if options.get(option) is not None and 0 < len(unable) < len(methods):
            notes.append(f"Fitted without the {option.replace('_', ' ')}: {', '.join(unable)}.")
            for name in unable:
                del by_method[name][option]
    return by_method, tuple(notes)


def _choose_split_kind(observed: Observations, split: str | None, test: Any, propensity: Any) -> str:
    if test is not None:
        split_kind = "test"
    elif split is not None:
        split_kind = split
    elif propensity is not None or observed.schema.regime.is_sparse:
        split_kind = "cells"
    else:
        split_kind = "gaps"

    if propensity is not None and split_kind != "cells":
        raise InputError("Propensities correct a split by cells only. Leave them out for gaps, blocks or test cells.")
    return split_kind


def _hold_out(
    split_kind: str,
    observed: Observations,
    skipped: Observations | None,
    baseline: Options,
    share: float,
    random: np.random.Generator,
) -> splits.Split:
    if split_kind == "gaps":
        observed.require_dense()
        return splits.by_gaps(pose(baseline, observed, skipped), observed, share, random)
    if split_kind == "time":
        return splits.by_time(observed, share)
    if split_kind == "cells":
        return splits.by_cells(observed, share, random)
    return splits.by_blocks(observed, share, random)


def _fit_methods(
    methods: dict[str, Method],
    options: dict[str, Any],
    held_out: splits.Split,
    were_observed: bool,
    ranking: RankingScorer | None,
    seed: int,
) -> tuple[dict[str, Floats], dict[str, ListScore]]:
    """Each method's predictions at the held-out cells and, with `ranking`, the scores of its recommendations."""
    predictions = {}
    list_scores = {}
    for done, (name, method) in enumerate(methods.items()):
        announce("methods", done, len(methods))
        fitted = state_of(complete(held_out.train, method, seed=seed, **options[name]))
        predictions[name] = _predict(fitted.model, held_out, were_observed)
        if ranking is not None and len(ranking.scored_rows):
            list_scores[name] = ranking.of_model(fitted.model, fitted.cells, predictions[name])

    if ranking is not None and list_scores:
        list_scores[POPULARITY] = ranking.of_popularity()
    announce("methods", len(methods), len(methods))
    return predictions, list_scores


def _predict(model: Model, held_out: splits.Split, were_observed: bool) -> Floats:
    """NaN in the categories, for a method that carries them."""
    model_positions = model.columns.labels.head(model.shape[1]).search(held_out.train.column_labels.values)
    columns = np.append(model_positions, -1)[held_out.columns]  # an unknown id, at −1, stays unknown
    carried = (columns < 0) & (held_out.columns >= 0)

    scorer = model.scorer.as_observed() if were_observed else model.scorer
    model = replace(model, scorer=scorer, blank=np.zeros(0, int))
    return np.where(carried, np.nan, model.predict(held_out.rows, columns))


def _errors(
    predictions: dict[str, Floats], held_out: splits.Split, log: bool
) -> tuple[Booleans, dict[str, Floats], dict[str, float]]:
    """Which cells are scored as numbers, each method's errors there, and its share of wrong levels elsewhere.

    With no number to score, a wrong level is an error of 1.
    """
    encoding = Encoding(held_out.train.schema.variables, held_out.train.shape[1])
    numeric = ~encoding.among(encoding.has_levels, held_out.columns)
    amounts = ~encoding.among(encoding.is_encoded, held_out.columns)
    predictions = predictions | {"constant": _predict_constants(held_out, encoding, log)}

    errors: dict[str, Floats] = {}
    for name, fills in predictions.items():
        errors[name] = fills - held_out.values
        if log:
            errors[name][amounts] = np.log(fills[amounts]) - np.log(held_out.values[amounts])
        for column, cells in encoding.cells_by_column(held_out.columns):
            column_errors = encoding.kind(column).errors(fills[cells], held_out.values[cells])
            errors[name][cells] = np.where(np.isnan(fills[cells]), np.nan, column_errors)

    level_errors = {name: errors[name][~numeric] for name in errors if not np.isnan(errors[name]).any()}
    wrong = {name: float(misses.mean()) for name, misses in level_errors.items() if len(misses)}
    if not numeric.any():
        return ~numeric, level_errors, wrong
    return numeric, {name: errors[name][numeric] for name in errors}, wrong


def _predict_constants(held_out: splits.Split, encoding: Encoding, log: bool) -> Floats:
    """For each scored cell: the mean of all amounts, or else its column's commonest level or circular mean."""
    train = held_out.train
    amounts = train.values[~encoding.is_encoded[train.columns]]
    if not len(amounts):
        mean = 0.0
    elif log:
        mean = np.exp(np.log(amounts).mean())
    else:
        mean = amounts.mean()

    constants = np.full(len(held_out.values), mean)
    for column, cells in encoding.cells_by_column(train.columns):
        kind = encoding.kind(column)
        encoded = kind.encode(train.values[cells])
        marginal = Forecast.of(encoded.mean(axis=0, keepdims=True), encoded.var(axis=0, keepdims=True))
        constants[held_out.columns == column] = kind.mean(marginal)[0]
    return constants


def _scores_by_estimator(
    errors: Floats, split_kind: str, rows: Integers, sampling: Sampling | None
) -> dict[str, Score]:
    unit = float(np.abs(errors).max()) or 1.0  # keeps fourth powers in range
    squared = (errors / unit) ** 2
    absolute = np.abs(errors / unit)

    groups = rows if split_kind in ("blocks", "gaps", "time") else None
    plain_name = "test" if split_kind == "test" else "naive"
    scores = {plain_name: score_of(plain_mean(squared, groups), plain_mean(absolute, groups), unit)}
    if sampling is not None:
        for name in _CORRECTED_ESTIMATORS:
            estimator = getattr(sampling, name)
            scores[name] = score_of(estimator(squared), estimator(absolute), unit)
    return scores

"""Each variant against the supplement's formulas, rebuilt in cvxpy and plain NumPy."""

import csv
from dataclasses import replace
from functools import cache

import cvxpy as cp
import numpy as np
import pytest
from scipy.special import expit, logit

import rankfill as rf
from benchmarks import paper_tables
from benchmarks.store import Store
from rankfill import limits
from rankfill.paper import VARIANTS
from rankfill.propensity import dense, factored

WEIGHTED = [name for name in VARIANTS if name not in ("NW", "KLT", "MHT")]
PENALTY, REFIT_PENALTY = 1.3, 0.9


def draw(height, width):
    """A matrix far from zero, seen through a mechanism strong enough for AIC to find."""
    random = np.random.default_rng(0)
    seen = random.random((height, width)) < expit(3 * np.outer(random.normal(size=height), random.normal(size=width)))
    seen &= random.random(seen.shape) < 0.9
    values = 2 + random.normal(size=(height, 2)) @ random.normal(size=(2, width)) + random.normal(size=seen.shape) / 2
    return np.where(seen, values, np.nan)


SMALL, DATA = draw(14, 11), draw(60, 45)
SEEN, ZERO_FILLED = ~np.isnan(DATA), np.nan_to_num(DATA)


def everywhere(predictor, data=DATA):
    return predictor.predict(*np.indices(data.shape))


def soft_threshold(matrix, threshold):
    left, values, right = np.linalg.svd(matrix, full_matrices=False)
    return left * np.maximum(values - threshold, 0) @ right


def minimiser(weights, target, penalty):
    """Of Σ weights · (A − target)² + penalty · ‖A‖*, by accelerated proximal gradient steps."""
    step, current = 1 / (2 * weights.max()), np.zeros(target.shape)
    ahead = current
    for count in range(300):
        previous, current = current, soft_threshold(ahead - 2 * step * weights * (ahead - target), step * penalty)
        ahead = current + count / (count + 3) * (current - previous)
    return current


def distance(first, second):
    return np.linalg.norm(first - second) / np.linalg.norm(second)


@cache
def likelihood_fit(penalty, offset=None, box=None):
    """(μ, Z) on SMALL: problem (3.1) if μ is free, and otherwise (3.4) or the 1-bit form."""
    mu, z = cp.Variable(), cp.Variable(SMALL.shape)
    constraints = [cp.sum(z) == 0 if offset is None else mu == offset, *([cp.abs(z) <= box] if box else [])]
    loss = cp.sum(cp.logistic(cp.multiply(np.where(np.isnan(SMALL), 1, -1), mu + z)))
    cp.Problem(cp.Minimize(loss + penalty * cp.normNuc(z)), constraints).solve(cp.CLARABEL)
    return float(mu.value), z.value


def logits_of(name):
    """What the variant's name says, with no look at its settings."""
    mu, z = likelihood_fit(PENALTY, 0.0 if name.startswith("1bit-") else None)
    trim, _, t = name.removeprefix("1bit-").partition("-")
    if trim == "alpha":
        return mu + z
    beta = np.quantile(np.abs(z), 1 - float(t))
    return mu + (np.clip(z, -beta, beta) if trim == "win" else likelihood_fit(REFIT_PENALTY, mu, beta)[1])


@cache
def tuned(name):
    """The variant as it stands, then refitted closely at the setting it chose."""
    fit = rf.complete(DATA, VARIANTS[name])
    assert fit.summary["converged"]
    return fit if name == "KLT" else rf.complete(DATA, replace(fit.method, tol=1e-7))


def test_there_are_thirteen_and_they_are_read_only():
    assert len(rf.paper.VARIANTS) == 13
    with pytest.raises(TypeError):
        VARIANTS["MHT"] = rf.NuclearNorm()
    with pytest.raises(AttributeError):
        VARIANTS["MHT"].center = True


def test_they_are_named_and_ordered_as_published(data_folder):
    path = data_folder.parent / "papers" / "published-simulation.csv"
    if not path.exists():
        pytest.skip("the published tables are not beside the data")
    names = [line["variant"] for line in csv.DictReader(path.read_text().splitlines())]
    assert list(VARIANTS) == list(dict.fromkeys(names))


@pytest.mark.parametrize("name", WEIGHTED)
def test_each_mechanism_is_the_one_it_is_named_for_and_no_other(name):
    mechanism = replace(VARIANTS[name].weights, penalty=PENALTY, refit_penalty=REFIT_PENALTY, tol=1e-8)
    fit = rf.complete(SMALL, replace(VARIANTS[name], weights=mechanism, penalty=1.0))
    logits = logit(everywhere(fit.propensity, SMALL))
    assert [other for other in WEIGHTED if np.abs(logits - logits_of(other)).max() < 5e-3] == [name]


@pytest.mark.parametrize("name", WEIGHTED)
def test_each_weighted_variant_solves_equation_4_3(name):
    fit = tuned(name)
    assert fit.propensity.rank >= 1
    assert fit.propensity.penalty == min(fit.propensity.curve, key=lambda tried: tried[1])[0]
    inverse = SEEN / everywhere(fit.propensity)
    tau = 2 * fit.method.penalty * inverse[SEEN].mean() / DATA.size
    assert distance(everywhere(fit), minimiser(inverse / DATA.size, ZERO_FILLED, tau)) < 1e-3


def test_the_reference_tells_wrong_weights_and_a_wrong_penalty():
    fit = tuned("beta-0.1")
    inverse = SEEN / everywhere(fit.propensity)
    for power, factor in ((2, 2), (1, 1)):
        weights = inverse**power / np.mean(inverse[SEEN] ** power)
        assert distance(everywhere(fit), minimiser(weights, ZERO_FILLED, factor * fit.method.penalty)) > 5e-3


def test_mht_is_unweighted_and_uncentred():
    fit = tuned("MHT")
    assert distance(everywhere(fit), minimiser(SEEN / 2, ZERO_FILLED, fit.method.penalty)) < 1e-3


def test_nw_penalises_the_matrix_scaled_by_its_sampling_rates():
    fit = tuned("NW")
    scale = np.sqrt(np.outer(SEEN.mean(axis=1), SEEN.mean(axis=0))) / SEEN.mean()
    scaled = minimiser(SEEN / scale**2 / 2, scale * ZERO_FILLED, fit.method.penalty)
    assert distance(everywhere(fit), scaled / scale) < 1e-3
    assert distance(everywhere(fit), minimiser(SEEN / 2, ZERO_FILLED, fit.method.penalty)) > 5e-3


def test_klt_is_one_soft_thresholded_decomposition():
    fit = tuned("KLT")
    assert distance(everywhere(fit), soft_threshold(ZERO_FILLED / SEEN.mean(), fit.method.threshold)) < 1e-6


def test_ipw_re_estimates_up_to_the_limit_and_then_winsorises(monkeypatch):
    assert limits.DENSE_SOLVER_CELLS >= 2_000_000
    monkeypatch.setattr(limits, "DENSE_SOLVER_CELLS", DATA.size)
    within = rf.complete(DATA, "ipw")
    assert "re-estimated" in repr(within)
    np.testing.assert_allclose(everywhere(within.propensity), everywhere(tuned("beta-0.1").propensity))

    monkeypatch.setattr(limits, "DENSE_SOLVER_CELLS", DATA.size - 1)
    past = rf.complete(DATA, "ipw")
    assert "winsorised" in repr(past)
    assert f"at most {DATA.size - 1:,} cells" in past.summary["mechanism"]
    sizes = np.abs(logit(everywhere(past.propensity)) - past.propensity.offset)
    assert np.mean(sizes > sizes.max() - 1e-6) == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize("option", [{"link": "probit"}, {"solver": "printed"}, {"alpha1": 3.0}, {"alpha2": 5.0}])
def test_the_dense_options_are_refused_past_the_limit_before_any_solve(option, monkeypatch):
    for solvers in (dense, factored):
        monkeypatch.setattr(solvers, "solve", lambda *_, **__: pytest.fail("a solver ran"))
    side = np.arange(int(limits.DENSE_SOLVER_CELLS**0.5) + 1)
    data = np.full((len(side), len(side)), np.nan)
    data[side, side] = side
    with pytest.raises(rf.LimitError, match=f"{limits.DENSE_SOLVER_CELLS:,}"):
        rf.complete(data, rf.NuclearNorm(weights=rf.LowRankPropensity(**option)))


def test_the_tables_share_first_fits_without_changing_an_answer():
    study = paper_tables.Study(rf.Observations.of(DATA), 0)
    for name in ("alpha", "beta-0.1", "1bit-win-0.05"):
        assert distance(study.complete(VARIANTS[name])[0], everywhere(rf.complete(DATA, VARIANTS[name]))) < 1e-4


def test_the_tables_resume_where_they_stopped(tmp_path):
    store, asked = Store(tmp_path), []

    def rows(names):
        for name in names:
            asked.append(name)
            if asked == ["a", "b"]:
                raise KeyboardInterrupt
            yield name, {"rmse": len(asked)}

    with pytest.raises(KeyboardInterrupt):
        store.resume("study", "abc", rows)
    store.resume("study", "abc", rows)
    assert store.read("study") == {"a": {"rmse": 1}, "b": {"rmse": 3}, "c": {"rmse": 4}}

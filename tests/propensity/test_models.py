"""The propensity models as users meet them, and the factored solver against the dense one."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import rankfill as rf
from rankfill.engine import tables, threads
from rankfill.engine.layout import lay_out
from rankfill.propensity import correspondence, likelihood, quick
from tests.tables import low_rank, rmse


def fitted(model, data):
    with threads.using():
        return model.fit(lay_out(data), 0)


def everywhere(propensity, shape):
    return propensity.predict(*np.indices(shape))


def test_aic_finds_the_mechanisms_rank_in_factored_form(monkeypatch):
    monkeypatch.setattr(rf.limits, "DENSE_SOLVER_CELLS", 0)
    simulation = rf.datasets.simulate(600, seed=1)
    propensity = fitted(rf.LowRankPropensity(), simulation.data)
    assert abs(propensity.rank - 11) <= 2
    assert rmse(everywhere(propensity, (600, 600)) - simulation.propensity) < 0.55 * simulation.propensity.std()


@pytest.mark.parametrize("intercept", [True, False])
def test_the_factored_solver_reaches_the_certified_optimum(intercept, monkeypatch):
    data = rf.datasets.simulate((90, 70), 3).data.to_dense()
    data[:9] = data[:, :4] = np.nan
    model = rf.LowRankPropensity(penalty=4, trim=None, intercept=intercept, tol=1e-5)
    dense = fitted(model, rf.Observations.of(data))
    monkeypatch.setattr(rf.limits, "DENSE_SOLVER_CELLS", 0)
    factored = fitted(model, rf.Observations.of(data))
    assert dense.certificate.converged
    np.testing.assert_allclose(everywhere(factored, data.shape), everywhere(dense, data.shape), atol=0.01)


def test_the_likelihood_is_exact_by_tiles_and_unbiased_by_samples(monkeypatch):
    random = np.random.default_rng(0)
    left, right = (tables.padded(0.5 * random.normal(size=(count, 4)), np.float32) for count in (500, 400))
    margins = left.astype(float) @ right.T - 3.5
    seen = random.random(margins.shape) < expit(margins)
    layout = lay_out(rf.Observations.of(np.where(seen, 1.0, np.nan)))
    slopes = expit(margins) - seen
    expected = np.sum(np.logaddexp(0, margins) - seen * margins), slopes.sum(), slopes @ right, slopes.T @ left
    for found, wanted in zip(likelihood.Likelihood(layout, 0)(-3.5, left, right), expected, strict=True):
        np.testing.assert_allclose(found, wanted, rtol=1e-5, atol=2e-3)
    monkeypatch.setattr(likelihood, "EXACT_CELLS", 0)
    samples = [likelihood.Likelihood(layout, seed)(-3.5, left, right) for seed in range(60)]
    assert np.mean([each[0] for each in samples]) == pytest.approx(expected[0], rel=1e-3)
    for side in (2, 3):
        errors = np.array([each[side] for each in samples]) - expected[side]
        assert 0 < rmse(errors.mean(axis=0)) < 0.2 * rmse(errors)
    # The rows of a group share their sample, but not its error.
    errors = samples[0][2] - expected[2]
    assert rmse(errors[np.argsort(seen.sum(axis=1), kind="stable")[:167]].mean(axis=0)) < 0.25 * rmse(errors)


def test_the_closed_forms():
    data = low_rank()[0]
    seen, observations = ~np.isnan(data), rf.Observations.of(data)
    np.testing.assert_allclose(everywhere(fitted(rf.UniformPropensity(), observations), data.shape), seen.mean())
    expected = np.minimum(np.outer(seen.mean(axis=1), seen.mean(axis=0)) / seen.mean(), 1)
    np.testing.assert_allclose(everywhere(fitted(rf.RowColumnPropensity(), observations), data.shape), expected)


def test_given_propensities_are_matched_by_label_checked_and_not_saved(tmp_path):
    names = {"index": [f"u{at}" for at in range(40)], "columns": [f"i{at}" for at in range(25)]}
    data = pd.DataFrame(low_rank()[0], **names)
    probabilities = pd.DataFrame(np.random.default_rng(0).uniform(0.1, 1, data.shape), **names)
    given = rf.complete(data, rf.NuclearNorm(penalty=2, weights=rf.GivenPropensity(probabilities.iloc[::-1, ::-1])))
    own = rf.complete(data, rf.NuclearNorm(penalty=2, weights=1 / probabilities.to_numpy()))
    np.testing.assert_allclose(given.filled(), own.filled(), atol=1e-5)
    assert given.propensity.predict("u3", "i4") == probabilities.loc["u3", "i4"]
    given.save(tmp_path / "model")
    with pytest.raises(rf.InputError, match="does not keep"):
        rf.load(tmp_path / "model").propensity.predict("u3", "i4")
    for wrong, message in (
        (np.ones((40, 24)), "24 columns"),
        (2 * probabilities, "at most 1"),
        (probabilities[1:], "has none"),
    ):
        with pytest.raises(rf.InputError, match=message):
            rf.complete(data, rf.NuclearNorm(weights=rf.GivenPropensity(wrong)))


def test_the_start_for_many_cells_gives_as_good_a_mechanism_in_fewer_steps(monkeypatch):
    simulation = rf.datasets.simulate((500, 400), rank=3)

    def error():
        return rmse(everywhere(fitted(quick.QuickPropensity(), simulation.data), (500, 400)) - simulation.propensity)

    usual = error()
    monkeypatch.setattr(quick, "_WIDER_FROM_CELLS", 0)
    assert error() < 1.1 * usual < 0.7 * simulation.propensity.std()


def test_that_start_does_not_take_skipped_cells_for_a_pattern():
    seen = np.random.default_rng(0).random((400, 300)) < 0.3
    block = np.zeros(seen.shape, bool)
    block[:60, :60] = True

    def shortfall(skipped):
        layout = lay_out(rf.Observations.of(np.where(seen & ~block, 1.0, np.nan)), skipped)
        factors = correspondence.start(likelihood.Likelihood(layout, 0), 16, 0)
        logits = factors.left @ factors.right.T
        return logits[:60, 60:].mean() - logits[block].mean()

    assert abs(shortfall(rf.Observations.of(np.where(block, 1.0, np.nan)))) < 0.5 * shortfall(None)

"""The default prior of per-bin backgrounds, against exact posteriors and adaptive quadrature."""

import numpy as np
import pytest
from scipy import stats
from scipy.optimize import brentq
from scipy.special import softmax

import hepmodels as hm
from hepmodels.bayesian.effective_priors import resolve_priors
from hepmodels.bayesian.posterior_model import PosteriorModel
from hepmodels.model.default_priors import HierarchicalPrior
from tests.support.bayesian_references import (
    compute_hierarchical_cdf,
    compute_hierarchical_log_prior,
    compute_on_off_log_marginal,
    compute_quantile,
    make_free_bins_model,
)

N_ON, N_OFF = np.array([0, 1, 3, 0, 2, 1, 0, 4, 1, 0]), np.array([0, 0, 1, 2, 0, 1, 0, 0, 3, 0])


def compute_exact_limit(*arguments):
    cdf = compute_hierarchical_cdf(*arguments)
    return brentq(lambda mu: cdf(mu) - 0.95, 0, 1000)


def make_shape_sys_model(n_on, n_off, signal, tau):
    """Build on/off bins as a ShapeSys, whose template is the control measurement."""
    background = hm.Sample("b", n_off / tau, [hm.ShapeSys("gamma", np.sqrt(n_off) / tau)])
    return hm.Model(
        hm.Channel("SR", n_on, [hm.Sample("s", signal, [hm.NormFactor("mu")]), background])
    )


def test_bins_of_similar_signal_form_groups():
    model = make_free_bins_model([1] * 7, [1] * 7, np.array([9, 4, 3, 0.2, 2, 0, 1e-9]), 3)
    assert list(resolve_priors(model).values()) == [
        hm.Flat(),
        *(HierarchicalPrior(index, 1) for index in (0, 0, 1)),
        hm.InverseSqrt(),
        HierarchicalPrior(1, 1),
        *(HierarchicalPrior(10, nominal_yield) for nominal_yield in (3, 1)),
    ]


def test_explicit_priors_override_the_default():
    model = make_free_bins_model([1, 2, 3], [1, 2, 3], 1, 1)
    assert "b[0], b[1], b[2]  hierarchical (default)" in repr(model)
    assert "b[0], b[2]  hierarchical (default)" in repr(model.with_priors({"b[1]": "flat"}))
    assert "default" not in repr(model.with_priors(b="flat"))
    assert not PosteriorModel(model.with_priors(b="flat")).groups


@pytest.mark.parametrize("size", [2, 7, 60, 400])
@pytest.mark.parametrize("shape", [0.5, 3, 20])
def test_density_matches_adaptive_quadrature(size, shape):
    yields = np.random.default_rng(size).gamma(shape, 1, size)
    (group,) = PosteriorModel(make_free_bins_model([1] * size, [1] * size, 1, 1)).groups
    assert group.compute_log_density(yields) == pytest.approx(
        compute_hierarchical_log_prior(yields), abs=1e-4
    )


@pytest.mark.parametrize("max_whitened", [400, 0])
def test_limit_with_empty_control_bins(max_whitened, monkeypatch):
    monkeypatch.setattr("hepmodels.bayesian.posterior_model.MAX_WHITENED_PARAMETERS", max_whitened)
    limit = hm.upper_limit(make_free_bins_model(N_ON, N_OFF, 0.5, 1), "bayes")
    assert abs(limit.observed - compute_exact_limit(N_ON, N_OFF, 0.5, 1)) < 4 * limit.error
    assert limit.notes[0] == "priors: flat on mu; hierarchical on b[0], b[1], b[2] and 7 others"


@pytest.mark.parametrize("kind", ["ShapeFactor", "ShapeSys"])
def test_a_template_from_the_control_counts_is_not_used_twice(kind):
    rng = np.random.default_rng(0)
    signal, background = np.geomspace(0.2, 3, 10), np.geomspace(12, 2, 10)
    n_on, n_off = rng.poisson(signal + background), 1 + rng.poisson(2 * background)
    model = make_shape_sys_model(n_on, n_off, signal, 2)
    if kind == "ShapeFactor":
        control = {"control_observed": n_off, "control_background": n_off}
        model = hm.Binned(n_on, signal, n_off / 2, **control, shape="free")
    limit = hm.upper_limit(model, hm.Bayes(precision=0.01))
    assert abs(limit.observed - compute_exact_limit(n_on, n_off, signal, 2)) < 4 * limit.error


def test_prior_sensitivity_reweights_from_the_default():
    n_on, n_off, mu = [5, 9, 2], [12, 7, 3], np.linspace(0, 15, 2001)
    model = make_free_bins_model(n_on, n_off, 1, 2)
    limits = hm.prior_sensitivity(model, {"default": {}, "flat": {"b": "flat"}}).limits
    log_density = sum(
        compute_on_off_log_marginal(mu, on, off, 2, 0) for on, off in zip(n_on, n_off, strict=True)
    )
    expected = {
        "default": compute_exact_limit(n_on, n_off, 1, 2),
        "flat": compute_quantile(mu, softmax(log_density), 0.95),
    }
    for label, limit in limits.items():
        assert limit.method == "bayes-reweighted"
        assert abs(limit.observed - expected[label]) < 4 * limit.error


@pytest.mark.parametrize("upper", [None, 1.5])
def test_prior_draws_match_importance_sampling(upper):
    n_off = np.array([2.0, 5.0, 1.0])
    model = make_shape_sys_model([1, 2, 3], n_off, [1, 1, 1], 2).with_priors(mu=hm.HalfNormal(3))
    model = model.with_parameters({"gamma": {"bounds": (0, upper)}})
    (group,), rng = PosteriorModel(model).groups, np.random.default_rng(0)
    proposals = rng.gamma(n_off + 0.3, 1 / n_off, (100_000, 3))
    proposals = proposals[(proposals < (upper or np.inf)).all(axis=1)]
    weights = softmax(group.compute_log_density(proposals) + 0.7 * np.log(proposals).sum(axis=1))
    expected = proposals[rng.choice(len(proposals), 5000, p=weights)]
    draws = PosteriorModel(model).draw_from_prior(group.columns, 3000, rng)
    for direction in [*np.eye(3), [1, -1, 0]]:
        assert stats.ks_2samp(draws @ direction, expected @ direction).pvalue > 1e-3


def test_pymc_draws_a_group_of_several_modifiers_jointly():
    import pymc as pm

    signal = hm.Sample("s", [1], [hm.NormFactor("mu")])
    channels = [
        hm.Channel(name, [3], [signal, hm.Sample("b", [2], [hm.ShapeSys(name, [2**0.5])])])
        for name in "xy"
    ]
    pymc_model = hm.to_pymc(hm.Model(channels), {"mu": hm.HalfNormal(1)})
    draws = pm.draw([pymc_model["x"], pymc_model["y"]], 100, random_seed=1, mode="FAST_COMPILE")
    assert np.corrcoef(np.reshape(draws, (2, -1)))[0, 1] > 0.3

"""Interoperability of hm.sample and hm.to_pymc with ArviZ and PyMC."""

import numpy as np
import pytest
from scipy import stats

import hepmodels as hm
from tests.support.bayesian_references import BINNED, compute_quantile, compute_template_posterior

MODEL = hm.Binned(**BINNED)
PRIORS = {"mu": hm.HalfNormal(3), "b": hm.LogNormal(0, 0.2)}


@pytest.fixture(scope="module")
def posterior():
    return hm.sample(MODEL, PRIORS, draws=1000)


def test_groups_have_names_and_coordinates(posterior):
    assert dict(posterior.posterior.sizes) == {"chain": 4, "draw": 1000}
    assert list(posterior.posterior.data_vars) == ["mu", "b"]
    observed = posterior.observed_data["observed"]
    assert observed.sel(bin="CR[1]") == 95
    assert list(observed["channel"].values) == ["SR"] * 3 + ["CR"] * 3
    point = {name: float(posterior.posterior[name][2, 7]) for name in ("mu", "b")}
    means = np.concatenate([*MODEL.expected(point).values()])
    assert posterior.log_likelihood["observed"][2, 7].values == pytest.approx(
        stats.poisson(means).logpmf(observed)
    )


def test_predictive_draws_follow_their_distributions(posterior):
    for group in ("posterior", "prior"):
        center = {name: float(posterior[group][name].mean()) for name in ("mu", "b")}
        counts = posterior[f"{group}_predictive"]["observed"].mean(["chain", "draw"])
        assert counts.values == pytest.approx(
            np.hstack([*MODEL.expected(center).values()]), rel=0.03
        )
    assert stats.kstest(posterior.prior["mu"].values[0], stats.halfnorm(scale=3).cdf).pvalue > 1e-3
    assert not hasattr(hm.sample(MODEL, draws=1000), "prior")


@pytest.mark.filterwarnings("ignore:Estimated shape parameter")
def test_arviz_accepts_the_datatree_without_conversion(posterior, tmp_path):
    import arviz as az
    import matplotlib.pyplot as plt

    assert list(az.summary(posterior).index) == ["mu", "b"]
    assert az.loo(posterior, pointwise=True).pareto_k.shape == (6,)
    az.plot_trace(posterior)
    plt.close("all")
    posterior.to_netcdf(tmp_path / "posterior.nc")
    assert hm.upper_limit(az.from_netcdf(tmp_path / "posterior.nc")) == hm.upper_limit(posterior)


def test_limits_from_a_posterior():
    draws = hm.sample(MODEL, precision=0.01)
    limit, (mu, density) = hm.upper_limit(draws, cl=0.95), compute_template_posterior()
    assert abs(limit.observed - compute_quantile(mu, density, 0.95)) < 4 * limit.error
    assert limit.error <= 0.01 * limit.observed
    assert limit.provenance.digest == MODEL.digest
    assert limit.notes[0] == "priors: flat on mu, b"
    assert hm.interval(draws, poi="b").estimate == pytest.approx(1.01, abs=0.02)
    for method in ("profile", "cls"):
        with pytest.raises(hm.ModelError, match="needs the model"):
            hm.upper_limit(draws, method)
    with pytest.raises(hm.MethodError, match="determines this result"):
        hm.upper_limit(hm.sample(MODEL, {"mu": hm.Uniform(0, 1)}))


@pytest.mark.parametrize("fault", ["shifted", "autocorrelated", "divergent", "nan"])
def test_unconverged_posterior_raises(fault):
    import xarray

    values = np.random.default_rng(0).normal(5, 1, (12, 4, 1000))
    diverging = np.zeros((4, 1000), bool)
    if fault == "shifted":
        values[7, 0] += 0.6
    elif fault == "autocorrelated":
        values[0] = values[0, :, :20].repeat(50, axis=1)
    elif fault == "nan":
        values[0, 0, 0] = np.nan
    else:
        diverging[0, :5] = True
    dims = ("chain", "draw")
    variables = {"mu": (dims, values[0]), "x": ((*dims, "i"), np.moveaxis(values[1:], 0, -1))}
    statistics = xarray.Dataset({"diverging": (dims, diverging)})
    with pytest.raises(hm.ConvergenceError, match="have not converged"):
        hm.upper_limit(
            xarray.DataTree.from_dict(
                {"posterior": xarray.Dataset(variables), "sample_stats": statistics}
            )
        )


def test_several_pois_with_special_characters_in_their_names():
    first, second = hm.NormFactor("r/ggH"), hm.ShapeFactor("r")
    samples = [hm.Sample("a", [2, 0], [first]), hm.Sample("b", [0, 4], [second])]
    model = hm.Model(hm.Channel("SR", [7, 11], samples), poi=["r/ggH", "r[1]"]).fix({"r[0]": 1})
    draws = hm.sample(model)
    assert draws.constant_data["r[0]"] == 1
    for poi, expected in [
        ("r/ggH", stats.gamma(8, scale=0.5)),
        ("r[1]", stats.gamma(12, scale=0.25)),
    ]:
        for limit in (hm.upper_limit(draws, poi=poi), hm.upper_limit(model, "bayes", poi=poi)):
            assert abs(limit.observed - expected.ppf(0.95)) < 4 * limit.error
    with pytest.raises(hm.ModelError, match="several parameters of interest"):
        hm.upper_limit(draws)


def test_pymc_predictive_sampling_matches_the_posterior_and_priors(posterior):
    import pymc as pm

    with hm.to_pymc(MODEL, PRIORS):
        predictive = pm.sample_posterior_predictive(posterior, progressbar=False, random_seed=1)
        prior = pm.sample_prior_predictive(300, random_seed=1).prior
    means = [
        tree.posterior_predictive["observed"].mean(["chain", "draw"])
        for tree in (predictive, posterior)
    ]
    assert means[0].values == pytest.approx(means[1].values, rel=0.04)
    assert stats.kstest(prior["b"].values[0], stats.lognorm(0.2).cdf).pvalue > 1e-3


def test_an_extended_model_samples_with_plain_pymc():
    import pymc as pm

    with hm.to_pymc(hm.OnOff(7, 4, tau=2)) as pymc_model:
        pm.Normal("external_measurement", pymc_model["mu"], 2.0, observed=3.0)
        draws = pm.sample(1500, tune=300, chains=2, cores=1, random_seed=1, progressbar=False)
    expected = hm.upper_limit(hm.OnOff(7, 4, tau=2), hm.Bayes({"mu": hm.Normal(3, 2)})).observed
    limit = hm.upper_limit(draws)
    assert abs(limit.observed - expected) < 4 * limit.error

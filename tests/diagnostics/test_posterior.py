"""With large counts the posterior is Gaussian, and its diagnostics equal those of the fit."""

import numpy as np
import pytest
from scipy import stats

import hepmodels as hm
from hepmodels.diagnostics.posterior import add_predictive_pvalue
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.report.data import compute_report_data
from hepmodels.report.render import render_page
from hepmodels.utils.parallel import RunOptions


def make_model(signal_yield):
    shape = hm.HistoSys("jes/1", up=[1040, 2020, 2980], down=[960, 1980, 3020])
    modifiers = [shape, hm.NormSys("norm", up=1.02, down=0.98), hm.StatError([10, 15, 0])]
    signal = hm.Sample("s", [signal_yield, 20, 0], [hm.NormFactor("mu")])
    return hm.Model(
        hm.Channel(
            "SR", [1510, 2190, 2950], [signal, hm.Sample("b", [1000, 2000, 3000], modifiers)]
        )
    )


@pytest.fixture(scope="module")
def model():
    return make_model(100)


@pytest.fixture(scope="module")
def report_data(model):
    return compute_report_data(model, ["cls-asymptotic", "bayes"], 0.95, RunOptions())


def test_pulls_and_correlations(report_data):
    for name in report_data.pulls.ranked():
        pull = report_data.pulls[name]
        assert pull.posterior_pull == pytest.approx(pull.pull, abs=0.06)
        assert pull.posterior_constraint == pytest.approx(pull.constraint, rel=0.06)
    assert report_data.correlations.posterior == pytest.approx(
        report_data.correlations.matrix, abs=0.06
    )


def test_impacts_and_breakdown(report_data):
    sigma = report_data.impacts.estimate.up
    for impact in report_data.impacts.parameters.values():
        assert impact.posterior == pytest.approx(impact.up, abs=0.06 * sigma)
    for _, component in report_data.breakdown.list_components():
        assert component.posterior == pytest.approx(
            (component.down + component.up) / 2, abs=0.06 * sigma
        )


def test_yields(report_data):
    fitted, sampled = (
        report_data.postfit["SR"].background,
        report_data.postfit.posterior["SR"].background,
    )
    assert (sampled.values - fitted.values) / fitted.errors == pytest.approx(0, abs=0.1)
    assert sampled.errors == pytest.approx(fitted.errors, rel=0.06)
    assert "posterior_error" in report_data.postfit.to_pandas()


def test_the_predictive_pvalue_of_a_point_posterior_is_the_chi_square_pvalue():
    model = hm.Binned(observed=[1040, 1950], signal=[1, 1], background=[1000, 2000]).fix(mu=0)
    fit_result, rng = hm.goodness_of_fit(model), np.random.default_rng(0)
    result = add_predictive_pvalue(fit_result, Likelihood(model), np.zeros((4000, 1)), rng)
    assert (
        abs(result.posterior_pvalue - stats.chi2.sf(fit_result.statistic, 2))
        < 4 * result.posterior_error
    )


def test_the_report_shows_mcmc_diagnostics(report_data):
    html = render_page(report_data, "title", 0)
    assert "largest R-hat" in html
    assert "Posterior predictive check" in html


def test_a_posterior_of_another_model_raises(model, report_data):
    with pytest.raises(hm.ModelError, match="other data"):
        hm.pulls(model.asimov(mu=1), posterior=report_data.posterior)
    with pytest.raises(hm.ModelError, match="'norm' is sampled, but fixed"):
        hm.pulls(model.fix(norm=0), posterior=report_data.posterior)
    with pytest.raises(hm.ModelError, match="its yields differ"):
        hm.pulls(make_model(101), posterior=report_data.posterior)
    with pytest.raises(hm.ModelError, match="must come from"):
        hm.pulls(model, posterior=report_data.fit)


def with_auxiliary_datum(model, observed, sigma=1.0):
    return model.with_parameters(norm={"constraint": hm.GaussianConstraint(observed, sigma)})


def test_a_posterior_of_other_auxiliary_data_raises(model, report_data, tmp_path):
    import arviz as az

    report_data.posterior.to_netcdf(tmp_path / "posterior.nc")
    for posterior in (report_data.posterior, az.from_netcdf(tmp_path / "posterior.nc")):
        assert hm.pulls(model.with_priors(mu=hm.HalfNormal(50)), posterior=posterior)
        for other in (with_auxiliary_datum(model, 0.01), with_auxiliary_datum(model, 0, 0.5)):
            with pytest.raises(hm.ModelError, match=r"other auxiliary data.*'norm'"):
                hm.pulls(other, posterior=posterior)
        with pytest.raises(hm.ModelError, match="'norm' has draws outside its bounds"):
            hm.pulls(model.with_parameters(norm={"bounds": (0, 5)}), posterior=posterior)


def test_a_posterior_without_a_constraint_table_is_checked_by_its_digest(model, report_data):
    posterior = report_data.posterior.drop_nodes("constant_data")
    assert hm.pulls(model, posterior=posterior) == hm.pulls(model, posterior=report_data.posterior)
    with pytest.raises(hm.ModelError, match="other auxiliary data"):
        hm.pulls(with_auxiliary_datum(model, 0.5), posterior=posterior)
    with pytest.warns(UserWarning, match="does not record its auxiliary data"):
        hm.pulls(model.with_priors(mu=hm.HalfNormal(50)), posterior=posterior)


@pytest.mark.study
@pytest.mark.parametrize("sampler", ["pymc", "nutpie"])
def test_a_posterior_from_pymc_is_checked(model, sampler):
    import pymc as pm

    with hm.to_pymc(model):
        posterior = pm.sample(
            3000, chains=2, cores=1, nuts_sampler=sampler, random_seed=1, progressbar=False
        )
    pull = hm.pulls(model, posterior=posterior)["norm"]
    assert pull.posterior_pull == pytest.approx(pull.pull, abs=0.1)
    with pytest.raises(hm.ModelError, match="other auxiliary data"):
        hm.pulls(with_auxiliary_datum(model, 0.5), posterior=posterior)
    with pytest.raises(hm.ModelError, match="its yields differ"):
        hm.pulls(make_model(101), posterior=posterior)

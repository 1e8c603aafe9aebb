"""Limits and intervals by MCMC. Most models have two free parameters, and share one compilation."""

import numpy as np
import pytest
from scipy import stats

import hepmodels as hm
from hepmodels.utils.parallel import SerialExecutor
from tests.support.bayesian_references import (
    BINNED,
    compute_on_off_log_marginal,
    compute_quantile,
    compute_template_posterior,
    make_free_bins_model,
    make_reference_model,
)
from tests.support.references import get_data_path, load_reference

MU = hm.NormFactor("mu")
ON_OFF = hm.OnOff(3, 3, tau=1)


def assert_limit_agrees(limit, expected, error=0.0):
    assert limit.method != "bayes-exact"
    assert abs(limit.observed - expected) < 4 * np.hypot(limit.error, error)


@pytest.mark.parametrize(
    "case", load_reference("bayes")["cases"][23:62:4], ids=lambda case: case["model"]
)
def test_reference_limits(case):
    limit = hm.upper_limit(make_reference_model(case), "bayes-mcmc", case["inputs"]["cl"])
    assert_limit_agrees(limit, case["value"])
    assert limit.error <= 0.005 * limit.observed


def test_binned_template_matches_a_grid():
    mu, density = compute_template_posterior()
    assert_limit_agrees(
        hm.upper_limit(hm.Binned(**BINNED), "bayes"), compute_quantile(mu, density, 0.95)
    )
    result = hm.interval(hm.Binned(**BINNED), "bayes", 0.9)
    lower, upper = compute_quantile(mu, density, [0.05, 0.95])
    assert abs(result.lower - lower) < 4 * result.lower_error
    assert abs(result.upper - upper) < 4 * result.upper_error


@pytest.mark.parametrize("max_whitened", [400, 0])
def test_power_law_prior_with_empty_control_bins(max_whitened, monkeypatch):
    monkeypatch.setattr("hepmodels.bayesian.posterior_model.MAX_WHITENED_PARAMETERS", max_whitened)
    n_on, n_off = [0, 1, 3, 0, 2, 1, 0, 4, 1, 0], [0, 0, 1, 2, 0, 1, 0, 0, 3, 0]
    mu = np.linspace(0, 12, 4001)
    log_density = sum(
        compute_on_off_log_marginal(0.5 * mu, x, y, 1, -0.45)
        for x, y in zip(n_on, n_off, strict=True)
    )
    model = make_free_bins_model(n_on, n_off, 0.5, 1).with_priors(b=hm.PowerLaw(-0.45))
    limit = hm.upper_limit(model, "bayes")
    assert_limit_agrees(limit, compute_quantile(mu, np.exp(log_density - log_density.max()), 0.95))
    assert "PowerLaw(-0.45) on b[0]" in limit.notes[0]


@pytest.mark.parametrize("observed", [0, 1, 0.2])
def test_a_systematic_that_drives_the_yield_through_zero(observed):
    shape = hm.HistoSys("jes", up=[2.0], down=[0.0])
    samples = [hm.Sample("s", [1], [MU]), hm.Sample("b", [1], [shape])]
    mu, alpha = np.linspace(0, 20, 2001), np.linspace(-5, 5, 2001)[:, None]
    mean = np.maximum(mu + 1 + alpha, 0)
    density = (mean**observed * np.exp(-mean - alpha**2 / 2) * (mean > 0)).sum(axis=0)
    limit = hm.upper_limit(hm.Model(hm.Channel("SR", [observed], samples)), "bayes")
    assert_limit_agrees(limit, compute_quantile(mu, density, 0.95), error=0.002)


@pytest.mark.parametrize(
    ("model", "priors"),
    [
        (ON_OFF, {"mu": hm.InverseSqrt(), "b": hm.LogNormal(1, 0.3)}),
        (ON_OFF, {"mu": hm.LogUniform(0.01, 100), "b": hm.Uniform(2, 3)}),
        (ON_OFF, {"mu": hm.Normal(30, 0.5), "b": hm.Gamma(0.5, 2)}),
        (hm.OnOff(1e7, 1e7, tau=1, signal=1e-3), {}),
        (hm.OnOff(9000, 20, tau=0.01), {}),
        (hm.Counting(3, 1, signal_error=0.5), {"mu": hm.HalfNormal(10)}),
        (ON_OFF.with_parameters(mu={"bounds": (None, None)}), {}),
    ],
)
def test_priors_and_scales_match_quadrature(model, priors):
    exact = hm.upper_limit(model, hm.Bayes(priors, using="exact")).observed
    assert_limit_agrees(
        hm.upper_limit(model, hm.Bayes(priors, using="mcmc", precision=0.01)), exact
    )


def test_a_pymc_distribution_is_a_prior():
    import pymc as pm

    exact = hm.upper_limit(ON_OFF, hm.Bayes({"b": hm.Gamma(9, 2)})).observed
    limit = hm.upper_limit(ON_OFF, hm.Bayes({"b": pm.Gamma.dist(9, 2)}))
    assert_limit_agrees(limit, exact)
    assert "PyMC gamma(9" in limit.notes[0]
    with pytest.raises(hm.ModelError, match="depends on other random variables"):
        hm.sample(ON_OFF, {"b": pm.Exponential.dist(pm.HalfNormal.dist())})


def test_pymc_prior_support_sets_the_bounds():
    import pymc as pm

    from hepmodels.bayesian.effective_priors import build_effective_prior
    from hepmodels.model.priors import as_prior

    for distribution, support in [
        (pm.Cauchy.dist(0, 1), (-np.inf, np.inf)),
        (pm.Beta.dist(2, 3), (0, 1)),
        (pm.Triangular.dist(1, 4, 2), (1, 4)),
        (pm.Truncated.dist(pm.Laplace.dist(0, 1), lower=2), (2, np.inf)),
    ]:
        prior = build_effective_prior(hm.Parameter("x"), as_prior(distribution))
        assert (prior.lower, prior.upper) == support


def test_shortest_intervals_match_quadrature():
    for model in (hm.OnOff(17, 40, tau=10.5), ON_OFF):
        exact = hm.interval(model, hm.Bayes(kind="shortest"))
        method = hm.Bayes(kind="shortest", using="mcmc")
        for result in (hm.interval(model, method), hm.interval(hm.sample(model), method)):
            assert abs(result.lower - exact.lower) <= 4 * result.lower_error
            assert abs(result.upper - exact.upper) < 4 * result.upper_error
    assert result.lower == 0


def test_precision_is_met_and_the_seed_determines_the_result():
    method = hm.Bayes(using="mcmc", precision=0.0015)
    limit = hm.upper_limit(ON_OFF, method, seed=3)
    assert 0.0005 < limit.error / limit.observed <= 0.0015
    assert (
        limit.observed == hm.upper_limit(ON_OFF, method, seed=3, executor=SerialExecutor()).observed
    )
    assert limit.observed != hm.upper_limit(ON_OFF, method, seed=4).observed
    with pytest.raises(hm.ConvergenceError, match="increase 'precision'"):
        hm.upper_limit(ON_OFF, hm.Bayes(using="mcmc", precision=1e-6))


def test_checkpoint_avoids_resampling(tmp_path, monkeypatch):
    first = hm.upper_limit(ON_OFF, "bayes-mcmc", checkpoint=tmp_path / "chains")
    monkeypatch.setattr("hepmodels.bayesian.mcmc.nuts.run_chain", None)
    assert hm.upper_limit(ON_OFF, "bayes-mcmc", checkpoint=tmp_path / "chains") == first


def test_new_data_signal_or_priors_compile_nothing():
    from numba.core import event

    hm.upper_limit(hm.Binned(**BINNED), "bayes")
    other = hm.Binned(**BINNED | {"signal": [9, 0, 1], "observed": [20, 10.5, 0]})
    with event.install_recorder("numba:compile") as compilations:
        hm.upper_limit(other, hm.Bayes({"mu": hm.HalfNormal(2)}))
    assert not compilations.buffer


def test_band_matches_quadrature():
    model = hm.OnOff(12, 20, tau=2)
    exact = hm.upper_limit(model, "bayes", expected=True).expected
    band = hm.upper_limit(model, hm.Bayes(using="mcmc", chains=2), expected=True).expected
    assert band == pytest.approx(exact, rel=0.05)


def test_prior_sensitivity_reweights_where_possible():
    priors = [hm.Flat(), hm.HalfNormal(5), {"b": hm.InverseSqrt()}, hm.Normal(12, 0.3)]
    method = hm.Bayes(using="mcmc", precision=0.015)
    result, exact = (
        hm.prior_sensitivity(ON_OFF, priors, method=option) for option in (method, "bayes")
    )
    for label, limit in exact.limits.items():
        assert_limit_agrees(result[label], limit.observed)
    methods = [limit.method for limit in result.limits.values()]
    assert methods == ["bayes-reweighted"] * 3 + ["bayes-mcmc"]


def build_coupling_model(bounds):
    """Build a signal of 20 c^2 events on a background with a normalisation error."""
    squared = hm.Formula("c**2", [hm.Parameter("c", 1, bounds)])
    error = hm.NormSys("norm", up=1.1, down=1 / 1.1, interpolation="combine")
    samples = [hm.Sample("s", [20], [squared]), hm.Sample("b", [10], [error])]
    return hm.Model(hm.Channel("SR", [90], samples), poi="c")


def test_formula_matches_a_grid_and_its_reflected_mode_is_sampled():
    c, alpha = np.linspace(1, 3, 2001), np.linspace(-5, 5, 101)[:, None]
    density = (stats.poisson(20 * c**2 + 10 * 1.1**alpha).pmf(90) * stats.norm.pdf(alpha)).sum(0)
    assert_limit_agrees(
        hm.upper_limit(build_coupling_model((0, None)), "bayes"), compute_quantile(c, density, 0.95)
    )
    assert_limit_agrees(
        hm.upper_limit(build_coupling_model((None, None)), "bayes"),
        compute_quantile(c, density, 0.9),
    )


def test_a_mode_that_the_search_misses_raises(monkeypatch):
    monkeypatch.setattr("hepmodels.bayesian.modes._list_candidates", lambda *_: ())
    with pytest.raises(hm.MethodError, match=r"another mode near c = -(2|1\.9)"):
        hm.upper_limit(build_coupling_model((None, None)), "bayes")


def test_divergent_chains_are_retuned_and_then_raise(monkeypatch):
    from hepmodels.bayesian.mcmc import nuts

    run_chain, target_accepts = nuts.run_chain, []

    def run_divergent_chain(task):
        target_accepts.append(task.settings["target_accept"])
        result = run_chain(task._replace(settings=task.settings | {"target_accept": 0.8}))
        result["diverging"] = (result["z"][:, 0] > 1) & (target_accepts[-1] < min_target_accept)
        return result

    monkeypatch.setattr(nuts, "run_chain", run_divergent_chain)
    min_target_accept = 0.9
    assert_limit_agrees(hm.upper_limit(ON_OFF, "bayes-mcmc"), 5.69257)
    assert sorted(set(target_accepts)) == [0.85, 0.95]
    min_target_accept = 1.0
    with pytest.raises(hm.ConvergenceError, match=r"diverge even with small steps.*'mu'"):
        hm.upper_limit(ON_OFF, hm.Bayes(using="mcmc", chains=2))


@pytest.mark.parametrize("name", ["displaced_leptons", "sbottom_A", "sbottom_C"])
def test_published_likelihoods(name):
    case = next(case for case in load_reference("workspaces")["cases"] if name in case["file"])
    limit = hm.upper_limit(hm.load(get_data_path("histfactory", case["file"])), "bayes")
    assert_limit_agrees(limit, *case["bayes_limit"])
    assert limit.error <= 0.005 * limit.observed

"""Bayesian calibration studies. Run them with `pytest -m study -s` to print the results."""

import numpy as np
import pytest
from scipy import stats

import hepmodels as hm
from hepmodels.utils.parallel import SerialExecutor
from tests.support.bayesian_references import (
    BINNED,
    compute_quantile,
    compute_template_posterior,
)
from tests.support.references import get_data_path, load_reference

pytestmark = pytest.mark.study


@pytest.mark.parametrize("case", ["on/off", "binned", "draws", "shortest"])
def test_reported_errors_match_the_standard_deviation_over_50_seeds(case):
    model, method = hm.OnOff(3, 3, tau=1), hm.Bayes(using="mcmc", kind="shortest")
    exact = hm.upper_limit(model, "bayes").observed
    if case == "binned":
        model, exact = hm.Binned(**BINNED), compute_quantile(*compute_template_posterior(), 0.95)
    if case == "shortest":
        model = hm.OnOff(17, 40, tau=10.5)
        exact = hm.interval(model, hm.Bayes(kind="shortest")).upper

    def compute_endpoint(**options):
        if case == "shortest":
            result = hm.interval(hm.sample(model, draws=1000, **options), method)
            return result.upper, result.upper_error
        model_or_draws = hm.sample(model, draws=1000, **options) if case == "draws" else model
        result = hm.upper_limit(model_or_draws, method, **options)
        return result.observed, result.error

    values, errors = np.array(
        [compute_endpoint(seed=seed, executor=SerialExecutor()) for seed in range(50)]
    ).T
    ratio = values.std(ddof=1) / np.sqrt(np.mean(errors**2))
    bias = (values.mean() - exact) / errors.mean()
    print(f"{case}: std / reported error {ratio:.2f}, bias {bias:+.2f} errors")
    assert 0.7 < ratio < 1.3
    assert abs(bias) < 4 / np.sqrt(50)


def test_simulation_based_calibration():
    """Talts et al., arXiv:1804.06788: a truth drawn from the prior has a uniform posterior rank."""
    from hepmodels.bayesian.mcmc.datatree import extract_columns

    signal = hm.Sample("s", [1, 3, 4], [hm.NormFactor("mu"), hm.NormSys("acc", up=1.2, down=0.85)])
    shape = hm.HistoSys("jes", up=[24, 9.5, 2], down=[17, 7, 1.1])
    background = hm.Sample(
        "b", [20, 8, 1.5], [hm.NormFactor("k"), shape, hm.StatError([2, 1, 0.3])]
    )
    control = hm.Channel("CR", [30], [hm.Sample("b", [30], [hm.NormFactor("k")])])
    priors = {"mu": hm.HalfNormal(2), "k": hm.LogNormal(0, 0.3)}
    model = hm.Model([hm.Channel("SR", [0, 0, 0], [signal, background]), control], priors=priors)
    distributions = {"mu": stats.halfnorm(scale=2), "k": stats.lognorm(0.3)} | {
        name: stats.norm(parameter.constraint.observed, parameter.constraint.sigma)
        for name, parameter in model.parameters.items()
        if parameter.constraint
    }
    rng, ranks = np.random.default_rng(0), []
    for seed in range(200):
        truth = {name: prior.rvs(random_state=rng) for name, prior in distributions.items()}
        toy = model.with_observed(
            {name: rng.poisson(mean) for name, mean in model.expected(truth).items()}
        )
        draws = extract_columns(
            hm.sample(toy, draws=600, chains=2, seed=seed, executor=SerialExecutor())
        )
        ranks.append([np.mean(draws[name] < value) for name, value in truth.items()])
    pvalues = stats.kstest(ranks, "uniform", axis=0).pvalue
    print(dict(zip(distributions, pvalues.round(3).tolist(), strict=True)))
    assert pvalues.min() > 0.01 / len(pvalues)


@pytest.mark.parametrize(
    "case", load_reference("workspaces")["cases"], ids=lambda case: case["file"]
)
def test_every_published_likelihood_mixes(case):
    import arviz as az

    draws = hm.sample(
        hm.load(get_data_path("histfactory", case["file"])), executor=SerialExecutor()
    )
    rhats = az.rhat(draws, var_names=["~nuisances"] if "nuisances" in draws.posterior else None)
    rhat = max(float(variable.max()) for variable in rhats.data_vars.values())
    divergent = float(draws.sample_stats["diverging"].mean())
    size, limit = draws.sample_stats["diverging"].size, hm.upper_limit(draws).summary
    print(f"{case['file']}: {size} draws, R-hat {rhat:.4f}, {divergent:.3%} divergent, {limit}")
    assert rhat < 1.01
    assert divergent < 0.001


def test_the_far_tail_of_3l_erjr_matches_importance_sampling():
    """MUON_ID scales a sample by 10^alpha. Draws from the constraints cover all of that tail."""
    from hepmodels.bayesian.posterior_model import PosteriorModel

    model = hm.load(get_data_path("histfactory", "atlas_3L_eRJR_300_100.json"))
    model = model.with_priors(dict.fromkeys(model.parameters, "flat"))
    posterior_model, rng = PosteriorModel(model), np.random.default_rng(0)
    values = np.zeros((300_000, len(posterior_model.names)))
    for column, name in zip(values.T, posterior_model.names, strict=True):
        if isinstance(constraint := model.parameters[name].constraint, hm.GaussianConstraint):
            column[:] = rng.normal(constraint.observed, constraint.sigma, len(column))
        elif constraint:
            column[:] = rng.gamma(constraint.observed + 1, 1 / constraint.tau, len(column))
    values = values[
        ((values >= posterior_model.lower) & (values <= posterior_model.upper)).all(axis=1)
    ]
    base = posterior_model.compute_yields(values)
    signal, low, isr = (
        posterior_model.compute_yields(values + np.equal(posterior_model.names, name)) - base
        for name in ("mu_SIG", "mu_WZLow", "mu_WZISR")
    )
    # Each free factor is drawn so that its control region's mean follows that region's count.
    mu = rng.exponential(0.8, len(values))
    means, derivatives = base + mu[:, None] * signal, np.transpose([low[:, 0], isr[:, 1]])
    factors = (
        rng.gamma(posterior_model.counts[:2] + 1, 1, derivatives.shape) - means[:, :2]
    ) / derivatives
    means = (means + factors[:, :1] * low + factors[:, 1:] * isr)[:, 2:].clip(0)
    weights = stats.poisson(means).pmf(posterior_model.counts[2:]).prod(axis=1) * np.exp(mu / 0.8)
    weights *= ((factors > 0) & (factors < 10)).all(axis=1) / abs(derivatives.prod(axis=1))
    expected = np.quantile(mu, 0.95, weights=weights, method="inverted_cdf")
    limit = hm.upper_limit(model, hm.Bayes(precision=0.003), executor=SerialExecutor())
    print(f"3L eRJR: {limit.summary}, by importance sampling {expected:.4f}")
    assert abs(limit.observed - expected) < 4 * np.hypot(limit.error, 0.002)

"""The support of a PyMC prior is where its density is positive."""

import math

import numpy as np
import pymc as pm
import pytest
from scipy import integrate, stats

import hepmodels as hm
from hepmodels.bayesian.effective_priors import build_effective_prior
from hepmodels.bayesian.posterior_model import build_prior_distribution
from hepmodels.model.priors import as_prior
from tests.support.bayesian_references import compute_quantile

REAL, POSITIVE = (-math.inf, math.inf), (0, math.inf)
SHIFTED_WALD = {"mu": 1, "lam": 2, "alpha": -2}
DISTRIBUTIONS = {
    "AsymmetricLaplace": ({"kappa": 2, "mu": 1, "b": 2}, REAL),
    "Beta": ({"alpha": 0.5, "beta": 0.5}, (0, 1)),
    "Cauchy": ({"alpha": 1, "beta": 2}, REAL),
    "ChiSquared": ({"nu": 3}, POSITIVE),
    "ExGaussian": ({"mu": 1, "sigma": 2, "nu": 3}, REAL),
    "Exponential": ({"lam": 2}, POSITIVE),
    "Gamma": ({"alpha": 0.5, "beta": 2}, POSITIVE),
    "Gumbel": ({"mu": 1, "beta": 2}, REAL),
    "HalfCauchy": ({"beta": 2}, POSITIVE),
    "HalfNormal": ({"sigma": 2}, POSITIVE),
    "HalfStudentT": ({"nu": 3, "sigma": 2}, POSITIVE),
    "Interpolated": ({"x_points": np.arange(2.0, 6), "pdf_points": np.arange(4.0)}, (2, 5)),
    "InverseGamma": ({"alpha": 3, "beta": 2}, POSITIVE),
    "Kumaraswamy": ({"a": 2, "b": 30}, (0, 1)),
    "Laplace": ({"mu": 1, "b": 2}, REAL),
    "LogNormal": ({"mu": 1, "sigma": 0.5}, POSITIVE),
    "Logistic": ({"mu": 1, "s": 2}, REAL),
    "LogitNormal": ({"mu": 0, "sigma": 1}, (0, 1)),
    "Moyal": ({"mu": 1, "sigma": 2}, REAL),
    "Normal": ({"mu": -5000, "sigma": 1}, REAL),
    "Pareto": ({"alpha": 3, "m": 2.5}, (2.5, math.inf)),
    "Rice": ({"nu": 2, "sigma": 1}, POSITIVE),
    "SkewNormal": ({"mu": 1, "sigma": 2, "alpha": 3}, REAL),
    "SkewStudentT": ({"a": 2, "b": 3}, REAL),
    "StudentT": ({"nu": 3, "mu": 1, "sigma": 2}, REAL),
    "Triangular": ({"lower": 1, "upper": 4, "c": 2}, (1, 4)),
    "TruncatedNormal": ({"mu": 0, "sigma": 1, "lower": -0.3, "upper": 17}, (-0.3, 17)),
    "Uniform": ({"lower": 5, "upper": 5.0001}, (5, 5.0001)),
    "VonMises": ({"mu": 0, "kappa": 0.5}, (-math.pi, math.pi)),
    "Wald": (SHIFTED_WALD, (-2, math.inf)),
    "Weibull": ({"alpha": 2, "beta": 3}, POSITIVE),
}
COMPOSITES = {
    "truncated above": (lambda: pm.Truncated.dist(pm.Gamma.dist(2, 1), upper=3), (0, 3)),
    "truncated outside": (lambda: pm.Truncated.dist(pm.Wald.dist(**SHIFTED_WALD), -5, 1), (-2, 1)),
    "affine": (lambda: 2 * pm.Exponential.dist(1) - 3, (-3, math.inf)),
    "mixture": (lambda: pm.Mixture.dist([0.4, 0.6], pm.Uniform.dist([1, 4], [2, 5])), (1, 5)),
}


def build_prior(distribution):
    return build_effective_prior(hm.Parameter("x"), as_prior(distribution))


def test_every_continuous_distribution_is_listed():
    improper, needs_extra_package = {"Flat", "HalfFlat"}, {"PolyaGamma"}
    assert {*pm.distributions.continuous.__all__} == {
        *DISTRIBUTIONS
    } | improper | needs_extra_package


@pytest.mark.parametrize("name", [*DISTRIBUTIONS, *COMPOSITES])
def test_support_and_quantiles(name):
    if name in COMPOSITES:
        prior, support = build_prior(COMPOSITES[name][0]()), COMPOSITES[name][1]
    else:
        arguments, support = DISTRIBUTIONS[name]
        prior = build_prior(getattr(pm, name).dist(**arguments))
    assert (prior.lower, prior.upper) == support
    edges = [prior.lower, *build_prior_distribution(prior).compute_quantile([0.4]), prior.upper]
    masses = integrate.tanhsinh(
        lambda x: np.exp(prior.compute_log_density(x)), edges[:-1], edges[1:], maxlevel=7
    ).integral
    assert masses == pytest.approx([0.4, 0.6], abs=0.01 if name == "mixture" else 2e-3)


def test_flat_distributions_are_improper():
    for distribution, support in [(pm.Flat.dist(), REAL), (pm.HalfFlat.dist(), POSITIVE)]:
        prior = build_prior(distribution)
        assert (prior.lower, prior.upper) == support
        assert not prior.is_proper


def test_invalid_distributions_raise():
    with pytest.raises(hm.ModelError, match="point mass at 0"):
        build_prior(pm.Censored.dist(pm.Normal.dist(), 0, None))
    with pytest.raises(hm.ModelError, match="is invalid"):
        build_prior(pm.Normal.dist(0, -1))


@pytest.mark.study
@pytest.mark.parametrize(
    ("name", "reference"),
    [("VonMises", stats.vonmises(0.5)), ("Wald", stats.invgauss(0.5, loc=-2, scale=2))],
)
def test_posterior_covers_the_whole_support(name, reference):
    arguments, (lower, upper) = DISTRIBUTIONS[name]
    model = hm.OnOff(12, 20, tau=2).with_parameters(mu={"bounds": (None, None)})
    model = model.with_priors(mu=getattr(pm, name).dist(**arguments))
    mu, b = np.linspace(lower, min(upper, 15), 2001), np.linspace(3.2, 30, 500)[:, None]
    likelihood = (stats.poisson.pmf(12, mu + b) * stats.poisson.pmf(20, 2 * b)).sum(axis=0)
    result = hm.interval(model, "bayes", 0.9)
    expected = compute_quantile(mu, likelihood * reference.pdf(mu), [0.05, 0.95])
    assert abs(result.lower - expected[0]) < 4 * result.lower_error
    assert abs(result.upper - expected[1]) < 4 * result.upper_error
    pymc_model = hm.to_pymc(model)
    assert np.isfinite(pymc_model.compile_logp(mode="FAST_COMPILE")(pymc_model.initial_point()))

"""Posteriors that define no valid limit raise an error before any sampling."""

import numpy as np
import pytest
from scipy import stats

import hepmodels as hm
from hepmodels.bayesian.laplace import build_checked_posterior
from tests.support.bayesian_references import compute_quantile

MU = hm.NormFactor("mu")


def build_two_bin_model(signal_modifiers=(), extra_samples=()):
    samples = [
        hm.Sample("s", [2, 1], [MU, *signal_modifiers]),
        hm.Sample("b", [3, 4]),
        *extra_samples,
    ]
    return hm.Model(hm.Channel("SR", [5, 4], samples))


def compute_limit_shift(error):
    """Compute the relative shift of the limit of Counting(3, 1) between 10x and 1,000x cutoffs."""
    mu, t = np.geomspace(1e-4, 1e5, 4001), np.linspace(0, 40, 2001)[:, None]
    density = ((t + 1) ** 3 * np.exp(-t) * stats.norm(1, error).pdf(t / mu) / mu)[:, mu > 1]
    efficiency = np.linspace(0, 3, 601)[:, None]
    small_mu_density = (
        (mu * efficiency + 1) ** 3 * np.exp(-mu * efficiency) * stats.norm(1, error).pdf(efficiency)
    )
    density = np.append(
        np.trapezoid(small_mu_density, efficiency, axis=0)[mu <= 1],
        np.trapezoid(density, t, axis=0),
    )
    low = compute_quantile(mu, density * (mu < 80), 0.95)
    return compute_quantile(mu, density * (mu < 1000 * low), 0.95) / low - 1


@pytest.mark.parametrize("using", ["exact", "mcmc"])
def test_only_a_wide_gaussian_efficiency_makes_the_posterior_improper(using):
    assert compute_limit_shift(0.2) < 0.005 < compute_limit_shift(0.26)
    with pytest.raises(hm.MethodError, match=r"'mu' is improper.*log-normal"):
        hm.upper_limit(hm.Counting(3, 1, signal_error=0.26), hm.Bayes(using=using))
    narrow = hm.Counting(3, 1, signal_error=0.2)
    assert hm.upper_limit(narrow, "bayes").observed < 10
    assert build_checked_posterior(narrow, 0.95, 0.005).names == ["mu", "efficiency"]


def test_proper_poi_prior_allows_a_wide_efficiency():
    model = hm.Counting(3, 1, signal_error=0.5).with_priors(mu=hm.HalfNormal(10))
    assert 7 < hm.upper_limit(model, "bayes").observed < 20
    assert build_checked_posterior(model, 0.95, 0.005).names == ["mu", "efficiency"]


@pytest.mark.parametrize(
    ("model", "name"),
    [
        (build_two_bin_model([hm.NormFactor("k")]), "mu"),
        (build_two_bin_model([hm.Lumi(0.4)]), "mu"),
        (build_two_bin_model([hm.HistoSys("jes", up=[3, 1.5], down=[1, 0.5])]), "mu"),
        (build_two_bin_model(extra_samples=[hm.Sample("x", [0, 0], [hm.NormFactor("k")])]), "k"),
        (
            build_two_bin_model(extra_samples=[hm.Sample("x", [1, 0], [hm.ShapeFactor("k")])]),
            r"k\[1\]",
        ),
        (hm.Binned([3, 4], [0, 0], [3, 4]), "mu"),
    ],
    ids=["product", "lumi", "shape", "inactive factor", "inactive bin", "no signal"],
)
def test_improper_posterior_error_names_the_parameter(model, name):
    for compute in (hm.sample, lambda model: hm.upper_limit(model, "bayes")):
        with pytest.raises(hm.MethodError, match=f"(?=.*improper).*'{name}'"):
            compute(model)


def test_an_improper_tail_of_the_second_mode_raises():
    """The best fit has alpha near -1.1. In the mode near 1.1, the signal can be 0."""
    efficiency = hm.HistoSys("alpha", up=[1.5, 0], down=[10, 0])
    shape = hm.HistoSys("alpha", up=[100, 10480], down=[100, 10500])
    samples = [hm.Sample("s", [10, 0], [MU, efficiency]), hm.Sample("b", [100, 1e4], [shape])]
    with pytest.raises(hm.MethodError, match="'mu' is improper"):
        build_checked_posterior(hm.Model(hm.Channel("SR", [115, 10550], samples)), 0.95, 0.005)


def test_degenerate_nonnegative_parameters_have_a_proper_posterior():
    model = build_two_bin_model(extra_samples=[hm.Sample("x", [2, 1], [hm.NormFactor("k")])])
    assert build_checked_posterior(model, 0.95, 0.005).names == ["mu", "k"]


def test_limit_determined_by_the_prior_bound_raises():
    model = hm.Counting(3, 1)
    with pytest.raises(hm.MethodError, match="bound 5 of 'mu' determines this result"):
        hm.upper_limit(model, hm.Bayes({"mu": hm.Uniform(0, 5)}))
    assert (
        "prior's upper bound 11"
        in hm.upper_limit(model, hm.Bayes({"mu": hm.Uniform(0, 11)})).notes[1]
    )
    assert len(hm.upper_limit(model, hm.Bayes({"mu": hm.Uniform(0, 30)})).notes) == 1


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        (lambda model: hm.upper_limit(model, hm.Bayes({"nu": "flat"})), "did you mean 'mu'"),
        (lambda model: hm.sample(model, {"bb": "flat"}), "did you mean 'b'"),
        (lambda model: hm.to_pymc(model, {"bb": "flat"}), "did you mean 'b'"),
        (
            lambda model: hm.upper_limit(model, hm.Bayes({"mu": hm.Uniform(-2, -1)})),
            "has no probability mass",
        ),
        (
            lambda model: hm.upper_limit(model, hm.Bayes({"b": hm.InverseSqrt()})),
            "not integrable at 0",
        ),
        (lambda model: hm.sample(model.fix(mu=1)), "'mu' is fixed"),
        (lambda model: hm.sample(model, draws=0.5), "'draws' must be"),
        (lambda model: hm.sample(model, draws=10**12), "'draws' must be"),
        (lambda model: hm.sample(model, chains=1), "'chains' must be"),
        (lambda model: hm.Bayes(precision=5), "1% is 0.01"),
        (lambda model: hm.Bayes(kind="shortset"), "did you mean 'shortest'"),
        (lambda model: hm.prior_sensitivity(model, method="cls"), "has no priors"),
        (lambda model: hm.prior_sensitivity(model, hm.Flat()), "must be a list"),
    ],
)
def test_invalid_arguments_raise(compute, message):
    with pytest.raises(hm.ModelError, match=message):
        compute(hm.PoissonNormal(3, 0, tau=1))

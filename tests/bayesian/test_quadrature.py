"""Single-bin posteriors by quadrature, against closed forms and direct integration."""

import subprocess
import sys

import numpy as np
import pytest
from scipy import integrate, optimize, stats

import hepmodels as hm
from tests.support.bayesian_references import (
    BINNED,
    compute_on_off_log_marginal,
    compute_quantile,
    make_reference_model,
)
from tests.support.references import load_reference

PRIORS = [
    (hm.Uniform(0.5, 30), stats.uniform(0.5, 29.5)),
    (hm.LogUniform(0.01, 100), stats.loguniform(0.01, 100)),
    (hm.InverseSqrt(), stats.powerlaw(0.5, scale=200)),
    (hm.PowerLaw(-0.9), stats.powerlaw(0.1, scale=200)),
    (hm.Normal(20, 0.5), stats.truncnorm(-40, np.inf, 20, 0.5)),
    (hm.HalfNormal(3), stats.halfnorm(scale=3)),
    (hm.LogNormal(0.4, 2), stats.lognorm(2, scale=np.exp(0.4))),
    (hm.Gamma(2.5, 0.5), stats.gamma(2.5, scale=2)),
]


def compute_limit(model, cl=0.95, **priors):
    return hm.upper_limit(model, hm.Bayes(priors, using="exact"), cl).observed


def test_reference_limits():
    for case in load_reference("bayes")["cases"]:
        result = hm.upper_limit(make_reference_model(case), "bayes", case["inputs"]["cl"])
        assert result.observed == pytest.approx(case["value"], **case["tolerance"]), case
        assert (result.method, result.error) == ("bayes-exact", 0)


@pytest.mark.parametrize(("prior", "distribution"), PRIORS, ids=lambda value: str(value)[:10])
def test_every_prior_on_the_signal(prior, distribution):
    def integrate_mass(upper):
        def compute_density(w):
            mu = np.exp([w])
            return np.exp(
                compute_on_off_log_marginal(2 * mu, 7, 4, 2, 0) + distribution.logpdf(mu) + w
            )[0]

        edges = np.log([1e-150, 1e-9, 0.01, 0.5, 10, 17, 22, 30, 100]).clip(max=np.log(upper))
        return integrate.quad(
            compute_density, edges[0], edges[-1], points=edges, epsabs=0, limit=200
        )[0]

    limit = compute_limit(hm.OnOff(7, 4, tau=2, signal=2), mu=prior)
    assert integrate_mass(limit) / integrate_mass(100) == pytest.approx(0.95, abs=1e-7)


@pytest.mark.parametrize("exponent", [-0.9, -0.5, 2.0])
@pytest.mark.parametrize("n_off", [0, 6])
def test_priors_on_the_background(exponent, n_off):
    mu = np.linspace(0, 45, 40001)
    expected = compute_quantile(
        mu, np.exp(compute_on_off_log_marginal(mu, 5, n_off, 0.5, exponent)), 0.95
    )
    limit = compute_limit(hm.OnOff(5, n_off, tau=0.5), b=hm.PowerLaw(exponent))
    assert limit == pytest.approx(expected, rel=1e-6)


def test_uncertain_efficiency_and_background():
    mu = np.linspace(0, 25, 3001)
    e, b = np.linspace(0.1, 1.9, 91)[:, None, None], np.linspace(0.3, 1.6, 41)[:, None]
    mean = 2.24 * mu * e + b
    weights = stats.norm(1, 0.29 / 2.24).pdf(e) * stats.norm(0.94, 0.09).pdf(b)
    expected = compute_quantile(mu, (mean**6 * np.exp(-mean) * weights).sum(axis=(0, 1)), 0.95)
    model = hm.Counting(6, 0.94, background_error=0.09, signal=2.24, signal_error=0.29)
    assert compute_limit(model) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("n", "b", "signal"),
    [(0, 1e6, 1), (2.5, 0.3, 1e-9), (1e10, 1e10, 1e6), (1e8, 0, 1), (2, 300, 1)],
)
def test_extreme_scales_match_the_closed_form(n, b, signal):
    expected = hm.onebin.bayesian_upper_limit(n, b, cl=0.95) / signal
    assert compute_limit(hm.Counting(n, b, signal=signal)) == pytest.approx(expected, rel=1e-6)


def test_background_error_far_above_the_poisson_error():
    model = hm.Counting(1e7, 1e7, background_error=1e6, signal=1e6)
    assert compute_limit(model) == pytest.approx(stats.halfnorm.ppf(0.95), rel=1e-4)


def test_large_counts_with_both_errors():
    model = hm.Counting(1e6, 1e6, background_error=1e4, signal=1e4, signal_error=1)
    expected = np.hypot(1e4, 1e3) / 1e4 * stats.halfnorm.ppf(0.95)
    assert compute_limit(model, b=hm.Gamma(2, 1e-6)) == pytest.approx(expected, rel=1e-4)


def test_unbounded_signal_is_truncated_at_zero_yield():
    model = hm.Counting(4, 3).with_parameters(mu={"bounds": (None, None)})
    assert compute_limit(model, 0.1) == pytest.approx(stats.gamma(5).ppf(0.1) - 3)
    model = hm.OnOff(400, 400, tau=1).with_parameters(mu={"bounds": (None, None)})
    assert compute_limit(model, 0.5) == pytest.approx(0, abs=1e-6)


def test_central_and_shortest_intervals():
    posterior = stats.gamma(5)
    central = hm.interval(hm.Counting(4, 0), "bayes", 0.9)
    assert (central.lower, central.estimate, central.upper) == pytest.approx(
        posterior.ppf([0.05, 0.5, 0.95])
    )
    tail = optimize.brentq(
        lambda p: np.diff(posterior.pdf(posterior.ppf([p, p + 0.9])))[0], 1e-6, 0.09
    )
    shortest = hm.interval(hm.Counting(4, 0), hm.Bayes(kind="shortest"), 0.9)
    assert (shortest.lower, shortest.upper) == pytest.approx(
        posterior.ppf([tail, tail + 0.9]), abs=1e-5
    )
    assert shortest.scan.observed == pytest.approx(posterior.pdf(shortest.scan.values), rel=1e-5)


def test_the_shortest_interval_starts_at_zero_without_an_excess():
    model = hm.OnOff(3, 4, tau=1)
    result = hm.interval(model, hm.Bayes(kind="shortest"), 0.9)
    assert (result.lower, result.upper) == (0, pytest.approx(compute_limit(model, 0.9)))


@pytest.mark.parametrize("b", [0, 0.11, 3, 50])
def test_band_of_a_known_background_is_that_of_the_counts(b):
    band = hm.upper_limit(hm.Counting(1, b), "bayes", expected=True).expected
    counts = stats.poisson(b).ppf(stats.norm.cdf([-2, -1, 0, 1, 2]))
    assert list(band.values()) == pytest.approx(hm.onebin.bayesian_upper_limit(counts, b, cl=0.95))


@pytest.mark.parametrize(("n_on", "n_off", "tau"), [(3, 3, 1), (2, 10, 4), (8, 3, 0.5)])
def test_band_of_on_off_data_is_near_the_sum_over_outcomes(n_on, n_off, tau):
    b, mu = (n_on + n_off) / (1 + tau), np.linspace(0, 70, 1401)
    outcomes = np.array([(x, y) for x in range(25) for y in range(28)])
    limits = [
        compute_quantile(mu, np.exp(compute_on_off_log_marginal(mu, x, y, tau, 0)), 0.95)
        for x, y in outcomes
    ]
    weights = stats.poisson([b, tau * b]).pmf(outcomes).prod(axis=1)
    levels = stats.norm.cdf([-2, -1, 0, 1, 2])
    expected = np.quantile(limits, levels, weights=weights, method="inverted_cdf")
    band = hm.upper_limit(hm.OnOff(n_on, n_off, tau=tau), "bayes", expected=True).expected
    assert list(band.values()) == pytest.approx(expected, rel=0.04)


def test_prior_sensitivity_lists_limits_and_errors(tmp_path):
    model = hm.OnOff(3, 3, tau=1)
    priors = ["flat", hm.HalfNormal(2), {"b": hm.InverseSqrt()}, hm.Uniform(0, 2)]
    table = hm.prior_sensitivity(model, priors)
    assert [limit.observed for limit in table.limits.values()] == [
        compute_limit(model),
        compute_limit(model, mu=priors[1]),
        compute_limit(model, **priors[2]),
    ]
    assert "determines this result" in table.refused["Uniform(lower=0.0, upper=2.0)"]
    assert "b: InverseSqrt()" in repr(table)
    assert len(hm.prior_sensitivity(model).limits) == 4
    hm.save(table, tmp_path / "table.json")
    assert hm.load_result(tmp_path / "table.json") == table


def test_the_result_names_its_priors():
    model = hm.OnOff(3, 3, tau=1).with_priors(mu=hm.HalfNormal(1), b=hm.InverseSqrt())
    result = hm.upper_limit(model, hm.Bayes({"mu": hm.HalfNormal(9)}))
    assert "priors: HalfNormal(sigma=9.0) on mu; InverseSqrt() on b" in result.notes


def test_quadrature_raises_for_several_bins():
    with pytest.raises(hm.MethodError, match="use 'bayes' or 'bayes-mcmc'"):
        hm.upper_limit(hm.Binned(**BINNED), "bayes-exact")


def test_quadrature_imports_no_sampler():
    script = (
        "import sys, hepmodels as hm\n"
        "hm.upper_limit(hm.OnOff(3, 3, tau=1), 'bayes')\n"
        "hm.prior_sensitivity(hm.Counting(3, 1, signal_error=0.1))\n"
        "sys.exit(bool({'pymc', 'pytensor', 'nutpie', 'arviz'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0

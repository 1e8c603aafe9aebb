"""Large counts give the Gaussian result, or an explicit error beyond double precision."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import hepmodels as hm
from hepmodels.diagnostics import posterior as posterior_diagnostics
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.numerics.sampling import MAX_NUMPY_MEAN, draw_poisson
from hepmodels.onebin.expected_limits import compute_poisson_quantile

COUNT, SIGMA = 1e20, 1e10
TOYS = hm.Toys(2000)
ONE_SIDED, TWO_SIDED = stats.norm.ppf([0.95, 0.975])


def test_draws_at_ordinary_means_are_those_of_numpy():
    means = np.tile([0, 1e-3, 3.1, 250, 1e7, MAX_NUMPY_MEAN], (50, 1))
    rng, reference_rng = np.random.default_rng(5), np.random.default_rng(5)
    assert np.array_equal(draw_poisson(means, rng), reference_rng.poisson(means))
    assert rng.random() == reference_rng.random()


@pytest.mark.parametrize("mean", [2e10, 1e14, 1e16, 1e18, 1e20, 1e24])
def test_draws_at_large_means_are_gaussian(mean):
    counts = draw_poisson(np.tile([mean, 2.0], (100_000, 1)), np.random.default_rng(1))
    assert np.array_equal(counts, counts.round())
    assert stats.kstest((counts[:, 0] - mean) / math.sqrt(mean), "norm").pvalue > 1e-3
    assert counts[:, 1].mean() == approx(2, abs=0.02)


@pytest.mark.parametrize("background_error", [0.9, 0.0])
@pytest.mark.parametrize(
    ("method", "expected", "tolerance"),
    [("cls", None, 0.05), (hm.CLs(TOYS), False, 0.1), ("bayes", None, 1e-3)],
)
def test_limit_on_a_large_excess(method, expected, tolerance, background_error):
    model = hm.Counting(COUNT, 3.1, background_error=background_error)
    limit = hm.upper_limit(model, method, expected=expected).observed
    assert (limit - COUNT) / SIGMA == approx(ONE_SIDED, abs=tolerance)


def test_background_only_band_is_independent_of_a_large_excess():
    expected_band = hm.upper_limit(hm.Counting(3, 3.1)).expected
    assert hm.upper_limit(hm.Counting(COUNT, 3.1)).expected == approx(expected_band, rel=0.03)


def test_band_is_omitted_if_no_toy_represents_its_hypotheses():
    model = hm.Counting(1e13, 3.1, background_error=0.9)
    limit = hm.upper_limit(model, hm.CLs(hm.Toys(1000)))
    assert limit.expected is None
    assert limit.observed - 1e13 == approx(1.645 * 1e13**0.5, rel=0.1)
    assert "outcome weights sum to" in next(n for n in limit.notes if n.code == "band_failed")


@pytest.mark.parametrize(
    ("model", "sigma"),
    [
        (hm.Counting(COUNT + 3 * SIGMA, COUNT), SIGMA),
        (hm.OnOff(COUNT + 3 * 2**0.5 * SIGMA, COUNT, tau=1), 2**0.5 * SIGMA),
    ],
    ids=["known", "on-off"],
)
@pytest.mark.parametrize("calculator", [hm.Auto(), TOYS], ids=["auto", "toys"])
def test_three_sigma_excess_over_a_large_background(model, sigma, calculator):
    assert hm.significance(model, calculator).z == approx(3, abs=0.05)
    expected_limit = 3 + stats.norm.isf(0.05 * stats.norm.cdf(3))
    assert hm.upper_limit(model, hm.CLs(calculator)).observed / sigma == approx(
        expected_limit, abs=0.1
    )
    interval = hm.interval(model, hm.FeldmanCousins(calculator))
    assert [interval.lower / sigma, interval.upper / sigma] == approx([2, 4], abs=0.1)
    assert hm.hypotest(model, 4 * sigma, hm.CLs(calculator)).clsb == approx(
        stats.norm.sf(1), abs=0.02
    )


def test_goodness_of_fit_with_a_large_background():
    model = hm.Counting(COUNT + SIGMA, COUNT).fix(mu=0)
    result, expected_pvalue = hm.goodness_of_fit(model, "toys", toys=2000), 2 * stats.norm.sf(1)
    assert result.pvalue == approx(expected_pvalue, abs=0.04)
    likelihood = Likelihood(model)
    draws, rng = np.tile(likelihood.init, (2000, 1)), np.random.default_rng(0)
    predictive = posterior_diagnostics.add_predictive_pvalue(result, likelihood, draws, rng)
    assert predictive.posterior_pvalue == approx(expected_pvalue, abs=0.04)


def test_coverage_and_sensitivity_with_a_large_background():
    model = hm.Counting(COUNT, COUNT)
    coverage = hm.coverage(model, "profile", [3 * SIGMA], toys=500).coverage
    assert coverage == approx([0.95], abs=0.04)
    result = hm.sensitivity(model, "cls-asymptotic", toys=400)
    assert result.expected[0] / SIGMA == approx(TWO_SIDED, abs=0.2)


def test_large_auxiliary_count_acts_as_a_known_background():
    model, expected_limit = (
        hm.OnOff(5, COUNT, tau=COUNT / 3),
        stats.gamma.isf(0.05 * stats.poisson.cdf(5, 3), 6),
    )
    assert hm.upper_limit(model).observed + 3 == approx(expected_limit, rel=0.02)
    assert hm.upper_limit(model, "bayes").observed + 3 == approx(expected_limit, rel=1e-4)


@pytest.mark.parametrize("count", [1e25, 1e40, 9e99])
@pytest.mark.parametrize(
    "compute",
    [
        hm.upper_limit,
        hm.interval,
        hm.significance,
        hm.hypotest,
        hm.goodness_of_fit,
        hm.coverage,
        hm.sensitivity,
        hm.sample,
    ],
)
def test_counts_beyond_double_precision_raise(compute, count):
    with pytest.raises(hm.MethodError, match="observed count of channel 'SR'"):
        compute(hm.Counting(count, 3.1, background_error=0.9))


def test_toys_beyond_double_precision_raise():
    with pytest.raises(hm.MethodError, match="expected count of a toy"):
        hm.hypotest(hm.Counting(5, 3, background_error=1), 1e40, hm.CLs(TOYS))


@pytest.mark.parametrize("background", [1e14, 1e20, 9e99])
@pytest.mark.parametrize("method", ["cls", "cls-asymptotic", "cls-toys", "profile", "bayes"])
def test_deficits_beyond_double_precision_raise(method, background):
    with pytest.raises(hm.MethodError, match="best fit has a deviance"):
        hm.upper_limit(hm.Counting(5, background), method)


def test_poisson_quantile_raises_for_a_mean_beyond_double_precision():
    with pytest.raises(hm.ModelError, match="mean is"):
        compute_poisson_quantile(9e23, 0.5)


@pytest.mark.parametrize("count", [1e16, 1e18, 1e20])
def test_mcmc_refuses_counts_beyond_its_precision(count):
    for model in (hm.Binned([count, 5], [1, 1], [count, 5]), hm.OnOff(3, count, tau=count)):
        for compute in (hm.sample, lambda model: hm.upper_limit(model, "bayes-mcmc")):
            with pytest.raises(hm.MethodError, match=r"rounding error.*'cls-asymptotic'"):
                compute(model)

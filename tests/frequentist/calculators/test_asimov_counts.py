"""Exact sums and toys give the median result for counts that are not integers."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import hepmodels as hm


def split_into_equal_bins(count, background):
    """Return a model that is equivalent to one bin, but has no closed form."""
    return hm.Binned([count / 2] * 2, [0.5] * 2, [background / 2] * 2)


@pytest.mark.parametrize("method", ["auto", "exact", "toys", "hybrid"])
def test_significance_is_the_median(method):
    result = hm.significance(hm.Counting(0, 0.01).asimov(mu=3), method)
    assert result.z == approx(stats.norm.isf(stats.poisson.sf(2, 0.01)), abs=0.02)
    assert result.z == approx(5.10, abs=0.02)


def test_significance_with_a_negligible_systematic_is_the_median():
    model = hm.Counting(0, 0.01, signal_error=1e-3).asimov(mu=3)
    assert hm.significance(model).z == approx(5.105, abs=0.02)


@pytest.mark.parametrize(("mean", "background"), [(0.9, 0.9), (3.2, 3.1), (6.6, 1.2), (1.85, 4)])
def test_results_are_those_of_the_median_count(mean, background):
    median = hm.Counting(stats.poisson.median(mean), background)
    asimov = hm.Counting(mean, background)
    for model in asimov, split_into_equal_bins(mean, background):
        assert hm.significance(model).z == approx(hm.significance(median).z, abs=1e-4)
        limit = hm.upper_limit(model, expected=False)
        assert limit.observed == approx(hm.upper_limit(median).observed, rel=1e-3)
    for method in "fc", "classical", "mid-p", "hybrid":
        interval, expected = (hm.interval(model, method, cl=0.9) for model in (asimov, median))
        assert (interval.lower, interval.upper) == approx((expected.lower, expected.upper))


@pytest.mark.parametrize("method", ["fc", "classical", "fc-toys"])
def test_interval_of_several_bins_is_that_of_the_median_count(method):
    interval = hm.interval(split_into_equal_bins(6.9, 1.2), method)
    expected = hm.interval(hm.Counting(7, 1.2), method.removesuffix("-toys"))
    assert [interval.lower, interval.upper] == approx([expected.lower, expected.upper], rel=0.02)


@pytest.mark.parametrize("method", ["cls-exact", "cls-toys", "cls-hybrid"])
def test_limit_without_signal_is_the_median_of_the_band(method):
    limit = hm.upper_limit(hm.Binned([0, 0], [0.5, 0.7], [0.5, 0.4]).asimov(mu=0), method)
    assert limit.observed == approx(limit.expected[0], rel=1e-3)


def test_significance_of_unequal_bins_is_the_median_over_experiments():
    model = hm.Binned([0, 0], [0.5, 0.7], [0.1, 0.4]).asimov(mu=2)
    outcomes, background = np.indices((15, 15)).reshape(2, -1).T, np.array([0.1, 0.4])
    yields = background + np.linspace(0, 30, 3001)[:, None] * [0.5, 0.7]
    log_likelihoods = outcomes @ np.log(yields).T - yields.sum(axis=1)
    q0 = log_likelihoods.max(axis=1) - log_likelihoods[:, 0]
    weights, null_weights = (
        stats.poisson.pmf(outcomes, means).prod(axis=1) for means in (yields[200], background)
    )
    median = np.quantile(q0, 0.5, weights=weights, method="inverted_cdf")
    assert hm.significance(model).pvalue == approx(null_weights[q0 >= median].sum(), rel=1e-5)


def test_fractional_control_count_leaves_an_observation_as_it_is():
    limits = [
        hm.upper_limit(hm.OnOff(3, n_off, tau=2), "cls-exact", expected=False).observed
        for n_off in (4, 3.999)
    ]
    assert limits[1] == approx(limits[0], rel=1e-3)


@pytest.mark.parametrize("method", ["auto", "exact", "mid-p"])
@pytest.mark.parametrize(("background", "signal"), [(0.1, 1.5), (0.05, 2.55), (1, 2.6), (2, 5.9)])
def test_on_off_significance_is_that_of_the_median_count(background, signal, method):
    median = stats.poisson.median(background + signal)
    tie_weight = 0.5 if method == "mid-p" else 1
    pvalue = stats.poisson.sf(median, background) + tie_weight * stats.poisson.pmf(
        median, background
    )
    models = (
        hm.OnOff.from_background(0, background, relative_error * background).asimov(mu=signal)
        for relative_error in (1e-3, 0.05, 0.2)
    )
    z_values = [hm.significance(model, method).z for model in models]
    assert z_values[0] == approx(stats.norm.isf(pvalue), abs=1e-4)
    assert stats.norm.isf(pvalue) > z_values[0] > z_values[1] > z_values[2]


@pytest.mark.parametrize("count", [23.999998, 24.000002])
def test_a_single_precision_count_is_an_integer(count):
    rounded, exact = (hm.significance(hm.Binned([n, 7], [5, 3], [15, 6])) for n in (count, 24))
    assert rounded.z == exact.z

"""Single-bin mid-p, hybrid, classical and Feldman-Cousins results, and sensitivities."""

import numpy as np
import pytest
from scipy import stats

import hepmodels as hm
from hepmodels import onebin
from hepmodels.frequentist.calculators.single_bin import exact as one_bin_exact
from hepmodels.frequentist.statistics import UPPER_TAIL
from hepmodels.inference.context import InferenceContext

NOVA = hm.Counting(6, 0.94, background_error=0.09, signal=2.24, signal_error=0.29)


def test_mid_p_significances_and_limits():
    assert hm.significance(hm.Counting(17, 6.7), "mid-p").pvalue == pytest.approx(4.081176523e-4)
    assert hm.significance(hm.OnOff(4, 5, tau=5), "mid-p").z == pytest.approx(1.90352899623252)
    mean = 1.5 + 2 * hm.upper_limit(hm.Counting(3, 1.5, signal=2), "mid-p").observed
    assert stats.poisson.cdf(2, mean) + stats.poisson.pmf(3, mean) / 2 == pytest.approx(0.05)
    with pytest.raises(hm.MethodError, match="'rstar'"):
        hm.upper_limit(hm.OnOff(4, 5, tau=5), "mid-p")


def test_hybrid_significances_limits_and_intervals():
    assert hm.significance(NOVA, "hybrid", null=1).pvalue == pytest.approx(0.10607318120014045)
    limit = onebin.hybrid_upper_limit(
        6, 0.94, background_error=0.09, signal=2.24, signal_error=0.29
    )
    assert hm.upper_limit(NOVA, "hybrid").observed == pytest.approx(limit, rel=1e-7)
    assert hm.upper_limit(hm.Counting(0, 5, background_error=0.5), "hybrid").empty
    without_errors = hm.interval(hm.Counting(4, 0), "hybrid", cl=0.9)
    assert (without_errors.lower, without_errors.upper) == pytest.approx((1.3663184, 9.153519))
    assert hm.interval(hm.Counting(0, 0.5, background_error=0.1), "hybrid").lower == 0


def test_hybrid_with_a_background_that_is_partly_known():
    samples = [
        hm.Sample("signal", [1], [hm.NormFactor("mu")]),
        hm.Sample("known", [3]),
        hm.Sample("simulated", [2], [hm.StatError([1.5])]),
    ]
    tail = stats.truncnorm(-2 / 1.5, 10, 2, 1.5).expect(lambda b: stats.poisson.sf(10, 3 + b))
    model = hm.Model(hm.Channel("SR", [11], samples))
    assert hm.significance(model, "hybrid").pvalue == pytest.approx(tail)


def test_exact_significances():
    def compute_significance(model, null=0):
        return one_bin_exact.compute_pvalue(InferenceContext(model), UPPER_TAIL, null)

    assert compute_significance(hm.Counting(6, 0.94, signal=2.24), 1).pvalue == pytest.approx(
        0.103141366
    )
    assert compute_significance(hm.OnOff(4, 5, tau=5)).z == pytest.approx(1.6643476037266853)
    assert compute_significance(hm.Counting(1, 0)).pvalue == 0
    assert compute_significance(hm.Counting(0, 0.5)).pvalue == 1
    assert compute_significance(hm.OnOff(4, 5, tau=5), 1) is None


def test_classical_limits_and_empty_intervals():
    def compute_limit(n):
        return hm.upper_limit(hm.Counting(n, 5, signal=2), "classical", expected=True)

    assert compute_limit(5).observed == pytest.approx(5.513035 / 2)
    assert compute_limit(1).empty
    counts = stats.poisson.ppf(stats.norm.cdf(range(-2, 3)), 5)
    band = np.maximum(stats.chi2.ppf(0.95, 2 * counts + 2) / 2 - 5, 0) / 2
    assert list(compute_limit(1).expected.values()) == pytest.approx(band)
    interval = hm.interval(hm.Counting(4, 0), "classical", 0.8)
    assert (interval.lower, interval.upper) == pytest.approx((1.74476956, 7.99358959))
    assert hm.interval(hm.Counting(1, 5), "classical", 0.9).empty


def test_unified_intervals():
    limit = hm.upper_limit(hm.Counting(0, 3, signal=2), "fc-exact", 0.9, expected=True)
    assert limit.observed == pytest.approx(1.078274 / 2, abs=1e-3)
    assert limit.expected[0] == pytest.approx(4.42 / 2, abs=0.005)
    assert not limit.one_sided
    assert "raw construction gives 0.4765" in limit.notes[0]
    unbounded = hm.Counting(2, 3).with_parameters(mu={"bounds": (None, None)})
    interval = hm.interval(unbounded, "fc-exact", 0.9)
    assert (interval.lower, interval.upper) == pytest.approx((0.5318116 - 3, 5.9104867 - 3))


def test_sensitivity_sums_over_the_outcomes_of_a_known_background():
    result = hm.sensitivity(hm.Counting(0, 5, signal=2), "hybrid")
    exact = onebin.sensitivity(onebin.classical_upper_limit, 5)
    assert (result.mean, result.median) == pytest.approx((exact.mean / 2, exact.median / 2))
    assert result.toys == result.mean_error == 0


def test_sensitivity_from_toys():
    """Two bins with equal signal-to-background ratios have the sensitivity of their sum."""
    result = hm.sensitivity(hm.Binned([9, 2], [1, 2], [2, 4]), "profile", toys=200)
    exact = hm.sensitivity(hm.Counting(11, 6, signal=3), "profile")
    assert 0 < result.mean_error < 0.1 * result.mean
    assert abs(result.mean - exact.mean) < 4 * result.mean_error
    assert result.median == pytest.approx(exact.median, rel=1e-3)
    with pytest.raises(hm.ModelError, match="toys"):
        hm.sensitivity(NOVA, toys=1)


def test_sensitivity_draws_the_auxiliary_data():
    model = hm.Counting(1e4, 1e4, background_error=1000)
    result = hm.sensitivity(model, "profile", toys=200)
    sigma = np.hypot(100, 1000)
    assert result.expected[1] - result.median == pytest.approx(sigma, rel=0.3)
    assert abs(result.median - 1.645 * sigma) < 4 * result.median_error


def test_equal_limits_have_no_monte_carlo_error():
    assert hm.sensitivity(hm.OnOff(0, 0, tau=2), "rstar", toys=20).mean_error == 0

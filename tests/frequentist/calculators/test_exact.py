"""Sums over enumerated outcomes, compared with Poisson probabilities and closed forms."""

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import hepmodels as hm
from tests.support.references import load_reference

CASES = load_reference("cls")["cases"]


def make_split_bin(n, b):
    """Split one bin into two halves: an equivalent model that has no closed form."""
    return hm.Binned([n // 2, n - n // 2], [0.5, 0.5], [b / 2, b / 2])


def test_reference_limits():
    for case in CASES:
        inputs = case["inputs"]
        model = (
            hm.OnOff(inputs["x"], inputs["y"], tau=inputs["tau"])
            if case["model"] == "PP"
            else hm.Counting(inputs["n"], inputs["b"])
        )
        result = hm.upper_limit(model, "cls-exact", expected=False)
        assert result.observed == approx(
            case["value"]["exact"], abs=case["tolerance"]["abs_exact"]
        ), case
        assert result.error == 0


@pytest.mark.parametrize(("n", "b"), [(0, 0), (0, 0.11), (2, 10), (4, 2), (9, 1.5)])
def test_sums_over_two_bins_equal_the_closed_forms_of_one(n, b):
    one_bin, two_bins = hm.Counting(n, b), make_split_bin(n, b)
    closed_form, enumerated = (hm.upper_limit(model, "cls-exact") for model in (one_bin, two_bins))
    assert enumerated.observed == approx(closed_form.observed, rel=1e-6)
    assert enumerated.expected == approx(closed_form.expected, rel=1e-6)
    closed_form, enumerated = (
        hm.interval(model, "classical", 0.9) for model in (one_bin, two_bins)
    )
    assert (enumerated.lower, enumerated.upper) == (
        (None, None)
        if closed_form.empty
        else approx((closed_form.lower, closed_form.upper), rel=1e-5)
    )
    raw, enumerated = (
        hm.onebin.feldman_cousins(n, b, cl=0.9, monotone=False),
        hm.interval(two_bins, "fc-exact", 0.9),
    )
    assert (enumerated.lower, enumerated.upper) == approx((raw.lower, raw.upper), abs=2e-3)
    assert hm.significance(two_bins, "exact").pvalue == approx(stats.poisson.sf(n - 1, b), rel=1e-6)


def test_cls_is_a_ratio_of_poisson_tails():
    hypotest = hm.hypotest(make_split_bin(3, 2), 6, "cls-exact")
    assert (hypotest.clsb, hypotest.clb) == approx(stats.poisson.cdf(3, [8, 2]))
    assert hypotest.expected[0] == approx(stats.poisson.cdf(2, 8) / stats.poisson.cdf(2, 2))
    result = hypotest.distribution
    assert result.weights["null"][result.statistic >= result.observed].sum() == approx(
        hypotest.clsb
    )


def test_small_tail_probabilities_are_accurate():
    assert hm.significance(make_split_bin(60, 2), "exact").pvalue == approx(
        stats.poisson.sf(59, 2), rel=1e-6
    )
    deficit = hm.upper_limit(make_split_bin(0, 40), "cls-exact", expected=False)
    assert deficit.observed == approx(np.log(20), rel=1e-6)


@pytest.mark.parametrize("method", ["cls-exact", "cls"])
def test_limits_of_edge_cases(method):
    def compute_limit(model):
        return hm.upper_limit(model, method)

    assert compute_limit(hm.Counting(0, 0)).observed == approx(2.99573, abs=1e-5)
    assert compute_limit(hm.Counting(2, 10)).observed == approx(3.5519, abs=1e-4)
    assert list(compute_limit(hm.Counting(0, 0.11)).expected.values()) == approx(
        [2.9957] * 4 + [4.6407], abs=1e-4
    )
    assert compute_limit(hm.Binned([0, 3], [1, 1], [0, 3])).observed == approx(2.067, abs=1e-3)


def test_significances_for_zero_counts_or_backgrounds():
    assert hm.significance(hm.Counting(0, 0.5), "exact").pvalue == 1
    assert hm.significance(hm.Counting(1, 0)).pvalue == 0
    assert hm.significance(hm.Binned([1, 3], [1, 1], [0, 3])).pvalue == 0


def test_noninteger_counts_affect_only_the_observed_statistic():
    def compute_limit(*observed):
        return hm.upper_limit(hm.Binned(observed, [0.5, 0.5], [1, 1]), expected=False).observed

    assert compute_limit(1.25, 1.25) == approx(compute_limit(1, 1))
    assert compute_limit(1 - 1e-8, 1e-8) == approx(compute_limit(1, 0))
    assert hm.upper_limit(hm.Counting(2.5, 2)).observed == approx(compute_limit(1, 1))


def test_bins_without_signal_add_no_outcomes():
    model = hm.Binned([3, *[500] * 9], [1, *[0] * 9], [2, *[480] * 9])
    assert hm.upper_limit(model, "cls-exact").observed == approx(
        hm.upper_limit(hm.Counting(3, 2)).observed
    )


def test_too_many_outcomes_raise_an_error_that_suggests_toys():
    with pytest.raises(hm.MethodError, match="use toys"):
        hm.upper_limit(hm.Binned(*np.full((3, 12), 20)), "cls-exact")


@pytest.mark.parametrize("cl", [0.2, 0.5])
def test_a_classical_limit_may_lie_below_the_best_fit(cl):
    result = hm.upper_limit(make_split_bin(9, 2), "classical", cl)
    assert result.observed == approx(stats.gamma.ppf(cl, 10) - 2, rel=1e-3)


@pytest.mark.parametrize("lower", [-15, None])
def test_a_band_goes_below_zero_where_the_bounds_allow_it(lower):
    model = make_split_bin(20, 20).with_parameters(mu={"bounds": (lower, None)})
    counts = stats.poisson.ppf(stats.norm.cdf(range(-2, 3)), 20)
    band = hm.upper_limit(model, "classical", 0.9, expected=True).expected
    assert list(band.values()) == approx(stats.gamma.ppf(0.9, counts + 1) - 20, abs=0.01)
    # The Asimov data, 20 events, put this mean 2 - 1.28 sigmas below their best fit.
    mean = 20 + hm.upper_limit(model, "profile", 0.9, expected=True).expected[-2]
    root = np.sqrt(2 * (mean - 20 - 20 * np.log(mean / 20)))
    assert mean < 20
    assert root == approx(2 - stats.norm.ppf(0.9), abs=1e-3)


def test_expected_cls_values_are_sorted_quantiles():
    counts = stats.poisson.ppf(stats.norm.cdf(range(-2, 3)), 6)
    ratios = np.where(counts < 9, stats.poisson.cdf(counts, 9) / stats.poisson.cdf(counts, 6), 1)
    assert list(hm.hypotest(make_split_bin(4, 6), 3).expected.values()) == approx(ratios)
    # Here the largest deficit has CLs = 1: the background is 1.5 without signal and 0 with it.
    band = list(hm.hypotest(hm.OnOff(3, 0, tau=1), 1.5).expected.values())
    assert band == sorted(band)
    assert band[0] < 0.5


@pytest.mark.parametrize("method", ["fc", "classical"])
@pytest.mark.parametrize("n", [1, 3])
def test_an_interval_excludes_negative_yields(method, n):
    models = (
        bounded.with_parameters(mu={"bounds": (None, None)})
        for bounded in (make_split_bin(n, 3), hm.Counting(n, 3))
    )
    enumerated, closed_form = (hm.interval(model, method, 0.9) for model in models)
    assert (enumerated.lower, enumerated.upper) == approx(
        (closed_form.lower, closed_form.upper), abs=2e-3
    )


@pytest.mark.parametrize(("n", "b"), [(3, 9), (1, 2)])
def test_limit_for_a_negative_signal_yield(n, b):
    mean = b - hm.upper_limit(hm.Binned([n], [-1], [b])).observed
    assert stats.poisson.sf(n - 1, mean) / stats.poisson.sf(n - 1, b) == approx(0.05, rel=2e-3)


@pytest.mark.parametrize("upper", [3.8, 5.5])
def test_a_band_edge_is_infinite_only_beyond_the_bound(upper):
    # The median and the edge above it are 4.11 and 5.41; asymptotically, 3.40 and 5.61.
    bounded = {"mu": {"bounds": (0, upper)}}
    band = hm.upper_limit(make_split_bin(0, 1).with_parameters(bounded)).expected
    free = hm.upper_limit(hm.Counting(0, 1)).expected
    assert band == approx({n: x if x < upper else np.inf for n, x in free.items()}, rel=1e-3)


def test_a_classical_interval_does_not_shrink_to_an_upper_bound():
    with pytest.raises(hm.MethodError, match="use 'fc'"):
        hm.interval(make_split_bin(30, 2).with_parameters(mu={"bounds": (0, 5)}), "classical")


@pytest.mark.parametrize("count", [5.9999995, 6.0000005])
def test_count_with_a_rounding_error_ties_with_the_integer_outcome(count):
    model = hm.Binned(observed=[6, 2], signal=[1, 1], background=[4, 2])
    perturbed = hm.Binned(observed=[count, 2], signal=[1, 1], background=[4, 2])
    expected = hm.upper_limit(model, expected=False).observed
    assert hm.upper_limit(perturbed, expected=False).observed == pytest.approx(expected, rel=1e-9)

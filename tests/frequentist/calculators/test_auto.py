"""Automatic selection of the calculator."""

from unittest import mock

import numpy as np
import pytest
from pytest import approx

import hepmodels as hm
from hepmodels.frequentist.calculators import fixed_nuisances
from tests.support.random_models import make_search_model
from tests.support.references import get_data_path, load_reference


def make_search(background, *modifiers, signal=None):
    signal = np.sqrt(background) if signal is None else signal
    samples = [hm.Sample("s", signal, [hm.NormFactor("mu")]), hm.Sample("b", background, modifiers)]
    return hm.Model([hm.Channel("SR", background, samples)])


SMALL_SYSTEMATIC = hm.NormSys("a", up=1.01, down=0.99)


@pytest.mark.parametrize(
    ("model", "method", "reason"),
    [
        (hm.Counting(2, 10), "cls-exact", "cheap"),
        (hm.OnOff(3, 4, tau=2), "cls-exact", "cheap"),
        (hm.OnOff(2.5, 3.3, tau=1), "cls-exact", "cheap"),
        (make_search([3000, 2000, 1000], SMALL_SYSTEMATIC), "cls-asymptotic", "counts are large"),
        (make_search([3.5, 2.2, 1.1], SMALL_SYSTEMATIC), "cls-toys", "event count"),
        (make_search([1e5, 1e4, 2], SMALL_SYSTEMATIC, signal=[1, 1, 3]), "cls-toys", "event count"),
        (make_search([2000, 1000], hm.NormSys("a", up=1.1, down=1.05)), "cls-toys", "nonlinearity"),
    ],
)
def test_the_selected_method_and_its_reason(model, method, reason):
    result = hm.upper_limit(model)
    assert result.method == method == hm.hypotest(model, result.observed).method
    assert reason in result.notes[0]
    conventional = hm.upper_limit(model, method).observed
    if "determines the limit" in result.notes[-1]:
        assert result.observed > conventional
    else:
        assert result.observed == approx(conventional)


def test_intervals_are_the_profile_ones_only_far_from_a_bound():
    model = make_search([3000, 2000, 1000], SMALL_SYSTEMATIC)
    assert hm.interval(model.asimov(mu=10)).method == "profile"
    near = hm.interval(model.asimov(mu=0), cl=0.9)
    assert (near.method, near.lower) == ("fc-toys", 0)
    # For a Gaussian measurement at the bound, the unified interval ends at 1.645 sigma.
    assert near.upper == approx(1.645 * hm.fit(model).errors["mu"], rel=0.04)


def test_the_selected_method_for_significances():
    assert hm.significance(hm.OnOff(17, 40, tau=10.5)).method == "exact-binomial"
    assert hm.significance(hm.Counting(6, 1, background_error=0.1)).method == "toys"
    assert hm.significance(hm.Counting(1e4 + 300, 1e4, background_error=50)).method == "asymptotic"
    assert "exceeds 10" in hm.significance(hm.Counting(60, 1, background_error=0.1)).notes[0]


def compute_deviation(model):
    """Return the selected calculator's relative deviation from toys, minus 3 Monte Carlo errors."""
    with mock.patch.object(fixed_nuisances, "select_nuisances", return_value=[]):
        default = hm.upper_limit(model, expected=False)
    toys = hm.upper_limit(model, "cls-toys", expected=False, seed=1)
    difference = abs(default.observed - toys.observed)
    print(
        f"{default.method} {default.observed:.4g}, toys {toys.summary}: "
        f"{difference / toys.observed:.1%}"
    )
    return (difference - 3 * np.hypot(default.error, toys.error)) / toys.observed


@pytest.mark.study
@pytest.mark.parametrize("seed", range(100))  # The calibration used seeds from 10,000 up.
def test_the_default_matches_toys_on_random_models(seed):
    assert compute_deviation(make_search_model(seed)) < 0.03


@pytest.mark.study
@pytest.mark.parametrize(
    "case", load_reference("workspaces")["cases"], ids=lambda case: case["file"]
)
def test_the_default_matches_toys_on_published_likelihoods(case):
    assert compute_deviation(hm.load(get_data_path("histfactory", case["file"]))) < 0.03


def test_a_value_is_tested_even_if_none_is_excluded():
    model = hm.Counting(3, 2, background_error=0.01).with_parameters(mu={"bounds": (0, 1.5)})
    result = hm.hypotest(model, 1.0)
    assert result.method == "cls-toys"
    assert 0.5 < result.cls <= 1
    with pytest.raises(hm.MethodError, match="up to its bound"):
        hm.upper_limit(model)


def test_the_band_of_a_large_excess_over_few_events_is_not_asymptotic():
    model = hm.Counting(100, 0.5, background_error=0.01)
    assert hm.upper_limit(model, expected=False).method == "cls-asymptotic"
    result = hm.upper_limit(model)
    assert "band's effective event count" in result.notes[0]
    # With no event CLs is exp(-mu); the asymptotic edge is 1.2.
    assert result.expected[-2] == approx(-np.log(0.05), rel=0.05)


def test_the_default_significance_of_a_deficit_is_negative_with_any_calculator():
    exact = hm.significance(hm.Counting(9700, 10_000))
    asymptotic = hm.significance(hm.Counting(9700, 10_000, background_error=100))
    assert (exact.method, asymptotic.method) == ("exact", "asymptotic")
    assert exact.z == approx(-3, abs=0.03)
    assert asymptotic.z == approx(-3 / 2**0.5, abs=0.03)

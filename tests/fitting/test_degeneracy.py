"""An asymptotically flat profile gives no limit; one that is flat over a finite range does."""

import math

import pytest
from pytest import approx

import hepmodels as hm
from hepmodels.fitting.global_search.degeneracy import is_asymptotically_flat
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.numerics.root_finding import find_root
from tests.support.stress_models import make_stress_model


def make_single_bin_model(observed, background, *modifiers, parameters=None):
    samples = [
        hm.Sample("signal", [1.0], [hm.NormFactor("mu")]),
        hm.Sample("known", [10.0]),
        hm.Sample("other", [background], modifiers),
    ]
    return hm.Model([hm.Channel("sr", [observed], samples)], parameters=parameters)


FREE_FACTOR, NORM_SYS = hm.NormFactor("k"), hm.NormSys("shift", up=1.1, down=0.9)
NEGATIVE = make_single_bin_model(8, -3.0, FREE_FACTOR, NORM_SYS)
BOUNDED = make_single_bin_model(8, -3.0, FREE_FACTOR, parameters={"k": {"bounds": (0, 1e5)}})
LARGE = make_single_bin_model(1e12, 1e12, FREE_FACTOR)
WIDE = make_single_bin_model(1e9, 1e9, NORM_SYS)


@pytest.mark.parametrize("model", [NEGATIVE, BOUNDED, LARGE, WIDE])
def test_only_a_free_negative_sample_makes_the_profile_asymptotically_flat(model):
    likelihood = Likelihood(model)
    arguments = likelihood.bounds, likelihood.get_index("mu"), likelihood.init
    assert is_asymptotically_flat(likelihood, *arguments, +1) == (model is NEGATIVE)


def test_the_endpoint_is_found_beyond_a_finite_flat_range():
    assert hm.interval(BOUNDED, "profile").upper == approx(3e5, abs=5)
    assert hm.interval(LARGE, "profile").upper - 1e12 == approx(1e6, rel=0.01)


def test_a_failed_fit_means_no_root_only_if_the_profile_is_asymptotically_flat():
    def evaluate_curve(value):
        if value > 10:
            raise hm.ConvergenceError("the fit did not converge")
        return -1.0, math.nan

    assert (
        find_root(evaluate_curve, 0.0, 1.0, math.inf, is_asymptotically_flat=lambda *_: True)
        is None
    )
    with pytest.raises(hm.ConvergenceError):
        find_root(evaluate_curve, 0.0, 1.0, math.inf)


@pytest.mark.parametrize("model", [NEGATIVE, *map(make_stress_model, [343, 712, 1845, 1964])])
def test_an_asymptotically_flat_profile_has_no_limit(model):
    with pytest.raises(hm.MethodError, match="however large"):
        hm.upper_limit(model, "cls-asymptotic")
    with pytest.raises(hm.MethodError, match="however large"):
        hm.interval(model, "profile")


def test_an_asymptotically_flat_profile_has_no_rstar_limit():
    with pytest.raises(hm.MethodError, match="however large"):
        hm.upper_limit(make_stress_model(1964), "rstar")


def test_rstar_raises_if_the_profile_is_flat_only_with_a_negative_background():
    model = make_stress_model(355)  # No events, and a free background with the signal's shape.
    assert hm.upper_limit(model, "cls-asymptotic").observed < 2
    with pytest.raises(hm.MethodError, match="depends on the bounds of k4"):
        hm.upper_limit(model, "rstar")

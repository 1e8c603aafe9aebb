"""On ill-conditioned models, the results of r* are consistent or raise a `HepModelsError`."""

import pytest
from pytest import approx

import hepmodels as hm
from tests.support.stress_models import make_stress_model
from tests.support.stress_runner import (
    assert_no_nan,
    count_convergence_errors,
    reverse_channels,
    run_checks,
    split_signal,
)


def check_significance(model):
    z = assert_no_nan(hm.significance(model, "rstar")).z
    for variant in split_signal(model, 7), reverse_channels(model):
        assert hm.significance(variant, "rstar").z == approx(z, rel=0.005, abs=0.03)


def check_limit(model):
    limit = hm.upper_limit(model, "rstar").observed
    scaled = hm.upper_limit(split_signal(model, 7), "rstar").observed
    assert (limit is None) == (scaled is None)
    if limit is not None:
        margin = 0.01 * hm.upper_limit(model, "rstar", 0.99).observed
        assert 7 * scaled == approx(limit, abs=margin)
        below, above = (max(limit + step, 0) for step in (-margin, margin))
        z_below, z_above = (hm.significance(model, "rstar", null).z for null in (below, above))
        assert z_below > -1.6449 > z_above


def check_interval(model):
    interval = hm.interval(model, "rstar", 0.9)
    limit = hm.upper_limit(model, "rstar").observed
    assert interval.empty == (limit is None)
    if not interval.empty:
        assert interval.lower <= interval.upper == approx(limit, rel=0.01)


CHECKS = [check_significance, check_limit, check_interval]
MAX_ERROR_RATE = 0.25  # check_limit raises for 16% of seeds 0 to 199.


def test_smoke():
    errors, failures = run_checks(range(40), CHECKS, max_error_rate=MAX_ERROR_RATE)
    assert (count_convergence_errors(errors), failures) == (0, [])


def test_rounding_errors_of_a_zero_yield_do_not_enter_the_asymmetry_shift():
    seeds = [93, 106, 119, 166, 181, 277]
    assert run_checks(seeds, CHECKS, max_error_rate=2 / len(seeds))[1] == []


@pytest.mark.parametrize("seed", [227, 1470])
def test_a_shift_that_the_fit_tolerance_dominates_is_refused(seed):
    with pytest.raises(hm.MethodError, match="fits are too imprecise"):
        hm.significance(make_stress_model(seed), "rstar")


@pytest.mark.study
def test_2000_models():
    errors, failures = run_checks(range(2000), CHECKS, max_error_rate=MAX_ERROR_RATE)
    assert not failures
    assert count_convergence_errors(errors) < 60

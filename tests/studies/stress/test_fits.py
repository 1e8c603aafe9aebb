"""On ill-conditioned models, fits and asymptotic results are right or raise a `HepModelsError`."""

import numpy as np
import pytest
from pytest import approx

import hepmodels as hm
from hepmodels.fitting.migrad import minimize_with_migrad
from hepmodels.likelihood.likelihood import Likelihood
from tests.support.stress_models import make_stress_model
from tests.support.stress_runner import (
    assert_no_nan,
    count_convergence_errors,
    reverse_channels,
    run_checks,
    split_signal,
)

START_COUNT = 3


def find_min_deviance_with_migrad(model):
    """Find the lowest deviance from random starts, among points where no sample changes sign."""
    likelihood, rng = Likelihood(model), np.random.default_rng(0)
    alphas, positive = likelihood.bounds.lower == -5, likelihood.arrays.cells.nominal >= 0
    lowest = np.inf
    for _ in range(START_COUNT):
        start = np.where(alphas, rng.normal(size=len(alphas)).clip(-3, 3), likelihood.init)
        theta, deviance = minimize_with_migrad(
            likelihood, likelihood.data, start, likelihood.bounds
        )
        if deviance < lowest and (likelihood.compute_cell_yields(theta)[positive] > -1).all():
            lowest = deviance
    return lowest


def compute_limit(model, cl=0.95):
    return hm.upper_limit(model, "cls-asymptotic", cl, expected=False).observed


def check_fit(model):
    assert assert_no_nan(hm.fit(model)).deviance < find_min_deviance_with_migrad(model) + 0.01


def check_limit(model):
    limit = assert_no_nan(hm.upper_limit(model, "cls-asymptotic"))
    if limit.expected is None:  # A failed band counts towards the bound on named errors.
        (note,) = [note for note in limit.notes if note.code == "band_failed"]
        raise hm.ConvergenceError(note)
    assert list(limit.expected.values()) == sorted(limit.expected.values())
    assert compute_limit(model, 0.9) < limit.observed
    assert compute_limit(reverse_channels(model)) == approx(limit.observed, rel=0.005)
    assert compute_limit(split_signal(model, 7)) == approx(limit.observed / 7, rel=0.005)
    assert compute_limit(split_signal(model, 0.3, 0.7)) == approx(limit.observed, rel=0.005)
    check_fit(model.fix(mu=limit.observed))


def check_hypotest(model):
    """Check that cold-started fits agree with the warm-started fits of the limit search."""
    limit = compute_limit(model)
    below, above = (
        hm.hypotest(model, limit * factor, "cls-asymptotic") for factor in (0.995, 1.005)
    )
    assert assert_no_nan(below).cls > 0.05 > assert_no_nan(above).cls


def check_interval(model):
    narrow, wide = (assert_no_nan(hm.interval(model, "profile", cl)) for cl in (0.68, 0.95))
    assert wide.lower <= narrow.lower <= narrow.upper < wide.upper


def check_significance(model):
    z = assert_no_nan(hm.significance(model, "asymptotic")).z
    assert hm.significance(split_signal(model, 7), "asymptotic").z == approx(z, rel=0.005, abs=0.03)


CHECKS = [check_fit, check_limit, check_hypotest, check_interval, check_significance]
MAX_ERROR_RATE = 0.05  # No check raises for seeds 0 to 99.


def test_smoke():
    assert run_checks(range(40), CHECKS, max_error_rate=MAX_ERROR_RATE) == ({}, [])


@pytest.mark.study
@pytest.mark.parametrize("first", range(0, 5000, 500))
def test_5000_models(first):
    errors, failures = run_checks(range(first, first + 500), CHECKS, max_error_rate=MAX_ERROR_RATE)
    assert not failures
    assert count_convergence_errors(errors) < 10


def test_a_narrow_second_minimum_is_found():
    model = make_stress_model(2139)
    check_fit(model.fix(mu=compute_limit(model)))


def test_diverging_samples_that_cancel_raise_unless_they_are_bounded():
    model = make_stress_model(1749)
    with pytest.raises(hm.ConvergenceError, match="no minimum without an upper bound on k1, k3"):
        compute_limit(model)
    check_hypotest(model.with_parameters(k3={"bounds": (0, 10)}))

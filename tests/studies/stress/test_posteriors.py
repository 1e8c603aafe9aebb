"""On ill-conditioned models, Bayesian limits scale with the signal or raise a `HepModelsError`."""

import math

import pytest
from pytest import approx

import hepmodels as hm
from tests.support.stress_models import make_stress_model
from tests.support.stress_runner import (
    assert_no_nan,
    count_convergence_errors,
    run_checks,
    split_signal,
)

BAYES = hm.Bayes(precision=0.02)


def check_limit(model):
    limit = assert_no_nan(hm.upper_limit(model, BAYES))
    scaled = hm.upper_limit(split_signal(model, 7), BAYES, seed=1)
    margin = 4 * math.hypot(limit.error, 7 * scaled.error) + 0.005 * limit.observed
    assert 7 * scaled.observed == approx(limit.observed, abs=margin)
    # For a linear model with large counts, a flat prior gives the limit of CLs.
    if (by_cls := hm.upper_limit(model, hm.CLs(hm.Auto(toys=100)))).method == "cls-asymptotic":
        assert limit.observed == approx(
            by_cls.observed, abs=4 * limit.error + 0.05 * limit.observed
        )


CHECKS = [check_limit]
MAX_ERROR_RATE = 0.15  # check_limit raises for 2 of the first 48 models of the study.


def test_smoke():
    assert run_checks(range(1), CHECKS, max_error_rate=MAX_ERROR_RATE) == ({}, [])


@pytest.mark.study
def test_60_models():
    # With more events, per-bin parameters make ridges on which the chains take many minutes.
    max_counts = {
        seed: max(map(max, make_stress_model(seed).observed.values())) for seed in range(100)
    }
    errors, failures = run_checks(
        [seed for seed, max_count in max_counts.items() if max_count < 1e4][:60],
        CHECKS,
        max_error_rate=MAX_ERROR_RATE,
    )
    assert not failures
    assert count_convergence_errors(errors) < 10

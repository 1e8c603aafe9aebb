"""On ill-conditioned models, default methods agree with toys or raise a `HepModelsError`.

Each toy cross-check uses a different seed, and the signal scaled by 7. Where the model with
fixed nuisances determines the default, toys run on it too, and the loosest result counts.
"""

import math
from operator import attrgetter

import pytest
from pytest import approx

import hepmodels as hm
from hepmodels.frequentist.calculators.fixed_nuisances import select_nuisances
from hepmodels.inference.context import InferenceContext
from tests.support.stress_runner import (
    assert_no_nan,
    count_convergence_errors,
    run_checks,
    split_signal,
)

TOYS = hm.Toys(2000)


def compute_margin(*errors, bias=0.0):
    return 4 * math.hypot(*errors) + bias


def run_cross_checks(function, model, result, method, **options):
    models = [split_signal(model, 7)]
    is_fixed = "fixed_nuisances" in [note.code for note in result.notes]
    while is_fixed and (names := select_nuisances(InferenceContext(models[-1]))):
        values = hm.fit(models[-1]).values
        models.append(models[-1].fix({name: values[name] for name in names}))
    return [assert_no_nan(function(variant, method, seed=1, **options)) for variant in models]


def check_significance(model):
    result = assert_no_nan(hm.significance(model))
    by_toys = max(run_cross_checks(hm.significance, model, result, TOYS), key=attrgetter("pvalue"))
    margin = compute_margin(result.error, by_toys.error, bias=0.15 * result.pvalue)
    pvalue = by_toys.pvalue
    assert pvalue == approx(result.pvalue, abs=margin) or by_toys.z == approx(result.z, rel=0.03)


def check_limit(model):
    result = assert_no_nan(hm.upper_limit(model))
    assert list(result.expected.values()) == sorted(result.expected.values())
    limits = run_cross_checks(hm.upper_limit, model, result, hm.CLs(TOYS), expected=False)
    by_toys = max(limits, key=attrgetter("observed"))
    margin = compute_margin(result.error, 7 * by_toys.error, bias=0.03 * result.observed)
    assert 7 * by_toys.observed == approx(result.observed, abs=margin)
    above_limit = assert_no_nan(hm.hypotest(model, result.observed + margin, seed=2))
    assert above_limit.cls < 0.05 + compute_margin(above_limit.error)


def check_interval(model):
    result = assert_no_nan(hm.interval(model))
    assert result.lower <= result.estimate < result.upper
    intervals = run_cross_checks(hm.interval, model, result, hm.FeldmanCousins(TOYS))
    error = max(interval.error for interval in intervals)
    margin = compute_margin(result.error, 7 * error, bias=0.05 * (result.upper - result.lower))
    lower = min(interval.lower for interval in intervals)
    upper = max(interval.upper for interval in intervals)
    assert [7 * lower, 7 * upper] == approx([result.lower, result.upper], abs=margin)


CHECKS = [check_significance, check_limit, check_interval]
MAX_ERROR_RATE = 0.2  # No check raises for seeds 0 to 13.


def test_smoke():
    assert run_checks(range(3), CHECKS, max_error_rate=MAX_ERROR_RATE) == ({}, [])


@pytest.mark.study
def test_200_models():
    # In two degenerate models, so many toys need MIGRAD that a limit takes many minutes.
    errors, failures = run_checks(
        sorted({*range(200)} - {59, 106}), CHECKS, max_error_rate=MAX_ERROR_RATE
    )
    assert not failures
    assert count_convergence_errors(errors) < 15

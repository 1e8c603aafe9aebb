"""On ill-conditioned models, diagnostics agree with the fit or raise a `HepModelsError`."""

import numpy as np
import pytest
from pytest import approx

import hepmodels as hm
from hepmodels.likelihood.likelihood import Likelihood
from tests.support.stress_runner import (
    assert_no_nan,
    count_convergence_errors,
    reverse_channels,
    run_checks,
    split_signal,
)


def check_pulls(model):
    pulls = assert_no_nan(hm.pulls(model)).parameters
    at_best_fit = Likelihood(model.fix({name: pull.value for name, pull in pulls.items()}))
    assert at_best_fit.compute_deviance(at_best_fit.init) == approx(
        hm.fit(model).deviance, abs=0.01
    )
    assert all(min(pull.down, pull.up) >= 0 < pull.down + pull.up for pull in pulls.values())


def check_impacts(model):
    result, scaled = assert_no_nan(hm.impacts(model)), hm.impacts(split_signal(model, 7))
    margin = 0.03 * max(result.estimate.down, result.estimate.up)
    for name, impact in result.parameters.items():
        assert 7 * scaled.parameters[name].size == approx(impact.size, rel=0.03, abs=margin)


def check_breakdown(model):
    result, scaled = assert_no_nan(hm.breakdown(model)), hm.breakdown(split_signal(model, 7))
    total = np.array([result.total.down, result.total.up])
    assert [7 * scaled.total.down, 7 * scaled.total.up] == approx(total, abs=0.01 * total.max())
    assert result.statistical.up <= 1.01 * result.total.up


def check_yields(model):
    assert_no_nan(hm.yields(model, prefit=True))
    result, reordered = assert_no_nan(hm.yields(model)), hm.yields(reverse_channels(model))
    for name, mean in model.expected(hm.fit(model).values).items():
        for totals in result.channels[name].total, reordered.channels[name].total:
            assert (abs(totals.values - mean) <= 0.05 * np.sqrt(mean + 1)).all()


def check_goodness_of_fit(model):
    result = assert_no_nan(hm.goodness_of_fit(model, toys=50))
    assert 0 <= result.pvalue <= 1
    assert result.statistic == approx(hm.fit(model).deviance, abs=0.01)


CHECKS = [check_pulls, check_impacts, check_breakdown, check_yields, check_goodness_of_fit]
MAX_ERROR_RATE = 0.2  # check_breakdown raises for 9% of seeds 0 to 99.


def test_smoke():
    errors, failures = run_checks(range(20), CHECKS, max_error_rate=MAX_ERROR_RATE)
    assert (count_convergence_errors(errors), failures) == (0, [])


@pytest.mark.study
def test_1000_models():
    errors, failures = run_checks(range(1000), CHECKS, max_error_rate=MAX_ERROR_RATE)
    assert not failures
    assert count_convergence_errors(errors) < 25

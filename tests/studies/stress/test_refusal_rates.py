"""Each stress test fails if a check raises an error for every model."""

from importlib import import_module

import pytest

import hepmodels as hm
from tests.support.stress_runner import run_checks

STRESS_TESTS = {
    "test_defaults": ("test_200_models", ()),
    "test_diagnostics": ("test_1000_models", ()),
    "test_fits": ("test_5000_models", (0,)),
    "test_posteriors": ("test_60_models", ()),
    "test_rstar": ("test_2000_models", ()),
}


def reject_model(model):
    raise hm.MethodError("the method does not apply")


def accept_model(model):
    pass


@pytest.mark.parametrize("module_name", STRESS_TESTS)
def test_a_check_that_raises_for_every_model_fails(module_name, monkeypatch):
    module = import_module(f"tests.studies.stress.{module_name}")
    monkeypatch.setattr(module, "CHECKS", [accept_model, reject_model])
    monkeypatch.setattr("tests.support.stress_runner.make_stress_model", lambda seed: None)
    study_name, arguments = STRESS_TESTS[module_name]
    with pytest.raises(AssertionError, match="reject_model raised"):
        module.test_smoke()
    with pytest.raises(AssertionError, match="reject_model raised"):
        getattr(module, study_name)(*arguments)


def test_the_bound_is_inclusive_and_sums_error_types(monkeypatch):
    def reject_first_two(seed):
        if seed < 2:
            raise [hm.MethodError, hm.ConvergenceError][seed]("the check failed")

    monkeypatch.setattr("tests.support.stress_runner.make_stress_model", lambda seed: seed)
    run_checks(range(4), [reject_first_two], max_error_rate=0.5)
    with pytest.raises(AssertionError, match="raised for 2 of 4"):
        run_checks(range(4), [reject_first_two], max_error_rate=0.49)

"""The kernel's values and derivatives of formulas, against the tree and finite differences."""

import numpy as np
import pytest

import hepmodels as hm
from hepmodels.likelihood.likelihood import Likelihood
from tests.support.formula_models import make_formula_model, make_interference_model
from tests.support.random_models import draw_parameter_values


def compute_central_differences(function, theta, step=1e-5):
    shifts = step * np.eye(len(theta))
    return (
        np.array([function(theta + shift) - function(theta - shift) for shift in shifts]) / step / 2
    )


@pytest.mark.parametrize("combine_stages", [False, True])
@pytest.mark.parametrize("seed", range(7))
def test_values_and_derivatives_equal_the_reference(seed, combine_stages):
    model = make_formula_model(seed, combine_stages=combine_stages)
    likelihood, theta = Likelihood(model), draw_parameter_values(model, seed)
    expected = model.expected(dict(zip(model.parameters, theta, strict=True)))
    assert likelihood.compute_means(theta)[: likelihood.bin_count] == pytest.approx(
        np.hstack([*expected.values()]), 1e-12
    )
    gradient, hessian = likelihood.compute_gradient(theta), likelihood.compute_hessian(theta)
    assert gradient == pytest.approx(
        compute_central_differences(likelihood.compute_deviance, theta), rel=1e-6, abs=1e-6
    )
    assert hessian == pytest.approx(
        compute_central_differences(likelihood.compute_gradient, theta), rel=1e-6, abs=1e-5
    )


def test_results_do_not_depend_on_earlier_calls():
    model = make_formula_model(2)
    reused, theta = Likelihood(model), draw_parameter_values(model, 0)
    for index in np.random.default_rng(0).integers(model.structure.global_parameter_count, size=20):
        theta[index] *= 1.01
        reused.compute_deviance(theta)
        if index % 2:
            assert np.array_equal(
                reused.compute_hessian(theta), Likelihood(model).compute_hessian(theta)
            )


@pytest.mark.parametrize(("observed", "sign"), [([50, 50, 45], -1), ([70, 55, 35], 1)])
def test_an_infinite_derivative_is_finite_with_the_correct_sign(observed, sign):
    likelihood = Likelihood(make_interference_model(observed))
    assert 1e5 < sign * likelihood.compute_gradient(np.zeros(2))[0] < 1e30
    assert np.isfinite(likelihood.compute_hessian(np.zeros(2))).all()


@pytest.mark.parametrize(
    "expression", ["exp(-1 / mu)", "c**(mu + 1)", "mu**1.5", "1 / (1 + exp(800 - mu))"]
)
def test_a_flat_singular_point_has_zero_gradient(expression):
    constants = {"c": [0, 1]} if expression.startswith("c") else {}
    formula = hm.Formula(f"1 + {expression}", [hm.NormFactor("mu")], constants)
    likelihood = Likelihood(hm.Model(hm.Channel("SR", [3, 4], [hm.Sample("s", [1, 1], [formula])])))
    assert likelihood.compute_gradient(np.zeros(1)) == pytest.approx([0], abs=1e-15)
    assert np.isfinite(likelihood.compute_hessian(np.zeros(1))).all()

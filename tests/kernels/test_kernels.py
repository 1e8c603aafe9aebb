"""Seeded property tests of the compiled likelihood, against reference calculations."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numba
import numpy as np
import pytest
from pytest import approx
from scipy import stats

import hepmodels as hm
from hepmodels.likelihood.covariance import invert_hessian
from hepmodels.likelihood.likelihood import Likelihood
from tests.support.formula_models import make_formula_model
from tests.support.random_models import (
    draw_parameter_values,
    make_random_model,
    with_clipped_templates,
)

SEEDS = range(27)


def make_model(seed):
    model = make_random_model(seed, combine_stages=seed % 2 == 1)
    if seed >= 20:
        base = make_formula_model(seed, combine_stages=True) if seed >= 24 else model
        return with_clipped_templates(base, seed)
    if seed % 5 == 0:
        model = model.with_parameters(k={"constraint": hm.NormalCountConstraint(9.3, tau=10)})
    return model


def compute_central_differences(function, point):
    return (
        np.array([function(point + h) - function(point - h) for h in 1e-5 * np.eye(len(point))])
        / 2e-5
    )


@pytest.mark.parametrize("seed", SEEDS)
def test_yields_equal_the_reference_implementation(seed):
    model = make_model(seed)
    point, likelihood = draw_parameter_values(model, seed), Likelihood(model)
    expected = model.expected(dict(zip(model.parameters, point, strict=True)))
    assert likelihood.compute_means(point)[: likelihood.bin_count] == approx(
        np.concatenate(list(expected.values()))
    )


@pytest.mark.parametrize("zeros", [(), ("mu",), ("mu", "k", "multijet[0]")])
@pytest.mark.parametrize("seed", SEEDS)
def test_derivatives_equal_finite_differences(seed, zeros):
    model = make_model(seed)
    likelihood, point = Likelihood(model), draw_parameter_values(model, seed)
    for name in zeros:
        if name in model.parameters and not model.parameters[name].constraint:
            point[likelihood.get_index(name)] = 0
    gradient = compute_central_differences(likelihood.compute_deviance, point)
    hessian = compute_central_differences(likelihood.compute_gradient, point)
    jacobian = compute_central_differences(likelihood.compute_means, point).T[
        : likelihood.bin_count
    ]
    assert likelihood.compute_gradient(point) == approx(gradient, rel=1e-6, abs=1e-5)
    assert likelihood.compute_hessian(point) == approx(hessian, rel=1e-6, abs=1e-4)
    assert likelihood.to_dense_jacobian(likelihood.compute_derivatives(point).jacobian) == approx(
        jacobian, abs=1e-6
    )


def test_a_clipped_sample_has_zero_yield_and_zero_derivative():
    morph = hm.HistoSys("a", up=[5, 6], down=[-3, 4])
    samples = [
        hm.Sample("s", [4, 4], [hm.NormFactor("mu")]),
        hm.Sample("b", [1, 5], [morph], clip=True),
    ]
    likelihood = Likelihood(hm.Model([hm.Channel("SR", [3, 9], samples)]))
    point = np.array([1.0, -1.5])
    assert likelihood.compute_means(point)[:2] == approx([4, 7.5])
    assert likelihood.compute_hessian(point) == approx(
        compute_central_differences(likelihood.compute_gradient, point)
    )


@pytest.mark.parametrize("seed", range(0, 12, 2))
def test_differences_of_the_likelihood_equal_pyhf(seed):
    import pyhf

    model = make_random_model(seed)
    workspace = pyhf.Workspace(hm.to_workspace(model))
    pyhf_model, cost = workspace.model(), hm.NLL(model)

    def compute_twice_nll(point):
        values = dict(zip(model.parameters, point, strict=True))
        ordered = [
            values[name]
            for base_name in pyhf_model.config.par_order
            for name in model.names_of(base_name)
        ]
        return -2 * pyhf_model.logpdf(ordered, workspace.data(pyhf_model))[0]

    first, second = draw_parameter_values(model, 1), draw_parameter_values(model, 2)
    assert cost(*first) - cost(*second) == approx(
        compute_twice_nll(first) - compute_twice_nll(second), abs=1e-8
    )
    fit = hm.fit(model)
    assert fit.twice_nll == approx(compute_twice_nll(fit.values.values()), abs=1e-8)


def test_the_poisson_normal_likelihood_includes_its_normalization_constants():
    fit = hm.fit(hm.PoissonNormal(17, 14.66, tau=2.19))
    mean = 2.19 * fit.values["b"]
    log_l = stats.poisson.logpmf(17, fit.values["mu"] + fit.values["b"]) + stats.norm.logpdf(
        14.66, mean, mean**0.5
    )
    assert fit.twice_nll == approx(-2 * log_l)
    assert mean == approx((np.sqrt(1 + 4 * 14.66**2) - 1) / 2)


def test_the_deviance_is_accurate_at_large_counts():
    likelihood = Likelihood(hm.Counting(2e11, 2e11))
    assert likelihood.compute_deviance(np.array([1e3])) == approx(1e6 / 2e11, rel=1e-6)


@pytest.mark.parametrize("seed", range(8))
def test_the_block_inverse_equals_the_dense_one(seed):
    model = make_model(seed).fix({"sys0": 0.1, "fakes_c0[0]": 1.0})
    likelihood = Likelihood(model)
    information = likelihood.compute_information(draw_parameter_values(model, seed))
    free = ~likelihood.bounds.fixed
    covariance = invert_hessian(likelihood.arrays.blocks, information, ~free)
    expected = np.zeros((len(free), len(free)))
    expected[np.ix_(free, free)] = np.linalg.inv(
        likelihood.to_dense_matrix(information)[np.ix_(free, free)]
    )
    assert covariance.to_dense() == approx(expected, abs=1e-9)
    assert covariance.compute_errors() == approx(np.sqrt(expected.diagonal()))


def test_all_models_lower_to_the_same_numba_types():
    """The entry points are compiled for one signature, and do not check their arguments."""
    formula = hm.Formula("exp(-a)", parameters=[hm.Parameter("a")])
    formula_model = hm.Model([hm.Channel("SR", [3], [hm.Sample("s", [1], [formula])])], poi="a")
    shape_factor_model = hm.Model(
        [hm.Channel("SR", [3, 4], [hm.Sample("s", [1, 1], [hm.ShapeFactor("f")])])], "f[0]"
    )
    models = [
        hm.Counting(0, 0),
        hm.PoissonNormal(1, 1, tau=1),
        formula_model,
        shape_factor_model,
        *map(make_model, range(4)),
    ]
    types = {
        numba.typeof((likelihood.arrays, likelihood.buffers, likelihood.data))
        for likelihood in map(Likelihood, models)
    }
    assert len(types) == 1
    assert ", A)" not in str(types)


def test_a_likelihood_is_thread_safe():
    model = make_model(3)
    likelihood = Likelihood(model)
    points = [draw_parameter_values(model, seed) for seed in range(8)] * 100
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(likelihood.compute_deviance, points)) == list(
            map(likelihood.compute_deviance, points)
        )


def test_a_new_process_compiles_nothing_and_loads_no_heavy_library():
    hm.fit(hm.Counting(3, 1))
    script = (
        "import sys, hepmodels as hm; hm.upper_limit(hm.OnOff(3, 4, tau=2), 'cls-asymptotic');"
        "print(*{'pymc', 'arviz', 'matplotlib', 'pandas'} & set(sys.modules))"
    )
    process = subprocess.run(
        [sys.executable, "-c", script], capture_output=True, text=True, check=True
    )
    assert (process.stdout.strip(), process.stderr) == ("", "")

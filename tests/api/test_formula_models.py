"""Toys, r* and executors on models with formulas."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest

import hepmodels as hm
from tests.support.formula_models import (
    ENERGIES,
    compute_poisson_deviance,
    make_bump_model,
    make_interference_model,
    make_oscillation_model,
)


def test_unified_interval_includes_a_local_minimum_that_wilks_excludes():
    model = make_oscillation_model(1, sin2_2theta=0.003).with_poi("dm2")
    interval = hm.interval(model, hm.FeldmanCousins(hm.Toys(1000)))
    assert hm.interval(model, "profile").upper < 50 < 150 < interval.upper
    assert any("disconnected" in note for note in interval.notes)

    def compute_means(dm2):
        amplitudes = np.geomspace(3e-4, 0.03, 60)[:, None, None]
        signal = 5000 * amplitudes * np.sin(1.27 * np.c_[dm2] * 0.8 / ENERGIES) ** 2
        return 50 + signal.reshape(-1, 10)

    def maximize_log_likelihood(counts, grid):
        return np.max(counts @ np.log(grid).T - grid.sum(axis=1), axis=1)

    observed, conditional_means = model.observed["near"], compute_means([interval.upper])
    toys = np.random.default_rng(0).poisson(
        conditional_means[compute_poisson_deviance(observed, conditional_means).argmin()],
        (1000, 10),
    )
    counts = np.vstack([observed, toys])
    log_ratios = maximize_log_likelihood(
        counts, compute_means(np.arange(1, 301, 2))
    ) - maximize_log_likelihood(counts, conditional_means)
    assert np.mean(log_ratios[1:] >= log_ratios[0]) == pytest.approx(1 - 0.6827, abs=0.06)


def test_toys_include_the_trials_factor_of_a_floating_mass():
    model = make_bump_model(signal=60)
    floating = hm.significance(model, hm.Toys(400))
    scanned = hm.global_significance(model, "mass", local="asymptotic", toys=400)
    errors = np.hypot(floating.error, scanned.error)
    assert floating.pvalue == pytest.approx(scanned.pvalue, abs=3 * errors)
    assert floating.pvalue > 10 * scanned.local_pvalue


def test_toy_fits_stay_in_the_domain_of_a_square_root():
    model = make_interference_model([70, 55, 35])
    significance, limit = hm.significance(model), hm.upper_limit(model, hm.CLs(hm.Toys(1000)))
    assert significance.failed_toys == limit.failed_toys == 0
    assert significance.pvalue > 0.5
    assert limit.observed == pytest.approx(hm.upper_limit(model, "cls-asymptotic").observed, 0.1)


def test_rstar_raises_for_an_infinite_derivative():
    with pytest.raises(hm.MethodError, match="derivative is infinite"):
        hm.upper_limit(make_interference_model([50, 50, 45]), "rstar")


@pytest.mark.parametrize("root", ["sqrt(mu)", "mu**0.5"])
def test_parameter_under_a_square_root_is_bounded_at_zero(root):
    formula = hm.Formula(f"4 * mu + 9 * {root} + 60", [hm.Parameter("mu")])
    model = hm.Model(hm.Channel("SR", 55, [hm.Sample("all", 1, [formula])]))
    interval = hm.interval(model, "profile")
    assert hm.fit(model).values["mu"] == interval.lower == 0
    mean = 4 * interval.upper + 9 * interval.upper**0.5 + 60
    assert compute_poisson_deviance(55, np.array([mean])) - compute_poisson_deviance(
        55, np.array([60])
    ) == pytest.approx(1, 1e-3)


def test_rstar_measures_a_mass_unless_another_local_minimum_is_near():
    model = make_bump_model(signal=200).with_poi("mass")
    third_order, first_order = hm.interval(model, "rstar"), hm.interval(model, "profile")
    assert (third_order.lower, third_order.upper) == pytest.approx(
        (first_order.lower, first_order.upper), abs=0.005
    )
    with pytest.raises(hm.MethodError, match="multimodal in mass"):
        hm.interval(model, "rstar", cl=0.99999)


def test_rstar_is_close_to_first_order_for_a_large_spectrum():
    model = make_bump_model(signal=60).fix(mass=125)
    first_order = hm.significance(model, "asymptotic").z
    assert 0 < abs(hm.significance(model, "rstar").z - first_order) < 0.02


@pytest.mark.study
def test_a_bayesian_limit_with_a_square_root():
    model = make_interference_model([50, 50, 45])
    mu, pull = np.linspace(0, 8, 4001)[:, None, None], np.linspace(-5, 5, 41)
    signal, interference, background = model.channels[0].samples
    scale = [background.modifiers[0].compute_factor({"norm": value}, "SR", 3) for value in pull]
    mean = mu * signal.yields + mu**0.5 * interference.yields + np.outer(scale, background.yields)
    density = np.exp(-(compute_poisson_deviance(model.observed["SR"], mean) + pull**2) / 2).sum(
        axis=1
    )
    expected = np.interp(0.95, density.cumsum() / density.sum(), mu.ravel())
    limit = hm.upper_limit(model, "bayes")
    assert limit.observed == pytest.approx(expected, abs=4 * limit.error + 0.002)


def run_on_executor(executor):
    scan = hm.mass_scan(make_bump_model(), "mass", [120, 125, 130], toys=50, executor=executor)
    grid = {"sin2_2theta": [0.004, 0.006], "dm2": [35, 45]}
    method = hm.FeldmanCousins(hm.Toys(100))
    return scan, hm.region(make_oscillation_model(), method, grid=grid, executor=executor)


@pytest.mark.study
def test_other_processes_give_the_same_results():
    import distributed

    expected = run_on_executor(None)
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert run_on_executor(pool) == expected
    with (
        distributed.LocalCluster(n_workers=1, host="127.0.0.1", dashboard_address=None) as cluster,
        distributed.Client(cluster) as client,
    ):
        assert run_on_executor(client) == expected


def test_band_of_a_multimodal_unified_limit_has_errors():
    square = hm.Formula("c**2", [hm.Parameter("c", 1, (-20, 20))])
    samples = [hm.Sample("signal", [1.0], [square]), hm.Sample("background", [5.0])]
    model = hm.Model(hm.Channel("SR", [7], samples), poi="c")
    limit = hm.upper_limit(model, hm.FeldmanCousins(hm.Toys(400)), expected=True)
    assert limit.expected_errors.keys() == limit.expected.keys()

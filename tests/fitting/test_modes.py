"""Likelihoods with several minima, against dense grids and the brute-force reference."""

import itertools

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, special

import hepmodels as hm
from hepmodels.fitting.global_search.modes import find_modes
from hepmodels.fitting.global_search.search import find_global_minima, find_global_minimum
from hepmodels.fitting.local import find_local_minimum, fix_parameters
from hepmodels.frequentist.calculators.empirical.statistic_splines import SplineFitter, select_nodes
from hepmodels.frequentist.calculators.empirical.toys import (
    FIT_TOLERANCE,
    INTERPOLATION_ACCURACY,
    PILOT_TOY_COUNT,
)
from hepmodels.inference.context import InferenceContext
from hepmodels.likelihood.likelihood import Likelihood
from hepmodels.numerics.interpolation import interpolate_hermite
from tests.support.formula_models import compute_poisson_deviance

ALPHAS = np.linspace(-2, 2, 1001)


def make_two_mode_model(observed=(115, 10550)):
    """Both variations raise the control bin, which therefore fixes only |shape|."""
    shape = hm.HistoSys("shape", up=[115, 10500], down=[85, 10480])
    samples = [
        hm.Sample("signal", [10, 0], [hm.NormFactor("mu")]),
        hm.Sample("background", [100, 10000], [shape]),
    ]
    return hm.Model(hm.Channel("SR", observed, samples))


def compute_two_mode_yields(mu, alphas):
    even = np.where(
        abs(alphas) < 1, (15 - 10 * alphas**2 + 3 * alphas**4) * alphas**2 / 8, abs(alphas)
    )
    return np.stack([10 * mu + 100 + 15 * alphas, 10000 + 10 * alphas + 490 * even], axis=-1)


def compute_grid_deviances(mu, data):
    """Compute the deviance of `make_two_mode_model` at each of ALPHAS."""
    yields = compute_two_mode_yields(mu, ALPHAS)
    return compute_poisson_deviance(data[:2], yields) + (ALPHAS - data[2]) ** 2


def find_last_grid_crossing(data, statistic):
    values = np.linspace(0, 10, 51)
    profile = np.array([compute_grid_deviances(mu, data).min() for mu in values])
    threshold = profile.min() + statistic
    last = np.flatnonzero(profile < threshold)[-1]
    return optimize.brentq(
        lambda mu: compute_grid_deviances(mu, data).min() - threshold, *values[last : last + 2]
    )


def test_toys_of_the_two_mode_model_give_the_brute_force_results():
    model = make_two_mode_model()
    limit = hm.upper_limit(model, expected=False, seed=1)
    assert limit.observed == approx(5.53, abs=3 * np.hypot(limit.error, 0.03))
    test = hm.hypotest(model, 6, seed=1)
    assert test.cls == approx(0.022, abs=3 * test.error + 0.0005)
    assert hm.interval(model, seed=1).upper == approx(4.4, abs=0.15)


def test_a_profile_interval_encloses_the_second_mode():
    interval = hm.interval(make_two_mode_model(), "profile")
    assert interval.upper == approx(find_last_grid_crossing(np.array([115, 10550, 0]), 1), rel=2e-3)
    assert "disconnected_set" in [note.code for note in interval.notes]


def test_the_asymptotic_band_profiles_both_modes():
    alpha = ALPHAS[compute_grid_deviances(0, np.array([115, 10550, 0])).argmin()]
    asimov = np.append(compute_two_mode_yields(0, alpha), alpha)
    limit = hm.upper_limit(make_two_mode_model(), "cls-asymptotic")
    for sigma, edge in limit.expected.items():
        root = sigma - special.ndtri(0.05 * special.ndtr(sigma))
        assert edge == approx(find_last_grid_crossing(asimov, root**2), rel=2e-3)


def test_every_conditional_fit_of_a_profile_is_in_the_lower_basin():
    profile = InferenceContext(make_two_mode_model()).bounded_profile
    for mu in np.linspace(0, 8, 17).tolist():
        expected = compute_grid_deviances(mu, profile.data).min()
        assert profile.fit_at(mu).deviance == approx(expected, abs=1e-3)


def test_splines_of_toys_keep_their_accuracy_across_kinks():
    context = InferenceContext(make_two_mode_model())
    profile, likelihood, rng = context.bounded_profile, context.likelihood, np.random.default_rng(0)
    means = [likelihood.compute_means(profile.fit_at(mu).theta) for mu in (0.0, 3.0)]
    pilot_toys = likelihood.draw_datasets(np.tile(means, (PILOT_TOY_COUNT // 2, 1)), rng)
    toys = likelihood.draw_datasets(np.tile(means, (100, 1)), rng)
    with context.open_task_runner("splines") as runner:
        arguments = pilot_toys, INTERPOLATION_ACCURACY, FIT_TOLERANCE, runner
        nodes = select_nodes(profile, profile.bounds, [(0.0, 6.0)], *arguments)
    splines = SplineFitter.from_profile(profile, profile.bounds, nodes, FIT_TOLERANCE)(toys)
    values = np.append(0, rng.uniform(0, 6, 8))
    actual = interpolate_hermite(nodes, splines["statistics"], splines["derivatives"], values)
    deviances = np.array([[compute_grid_deviances(mu, toy).min() for mu in values] for toy in toys])
    residuals = (actual - actual[:, :1] - deviances + deviances[:, :1]) / np.maximum(actual / 4, 1)
    assert np.sqrt(np.mean(residuals**2)) < INTERPOLATION_ACCURACY


def make_large_count_model(observed):
    shape = hm.HistoSys("shape", up=[10100, 1020000], down=[9900, 1020000])
    samples = [
        hm.Sample("signal", [100, 0], [hm.NormFactor("mu")]),
        hm.Sample("background", [10000, 1000000], [shape]),
    ]
    return hm.Model(hm.Channel("SR", observed, samples))


def test_auto_selects_toys_for_a_second_mode_that_few_toys_reach():
    result = hm.significance(make_large_count_model([10050, 1080000]), hm.Auto(toys=200), seed=1)
    assert result.method == "toys"
    assert "second minimum in shape" in str(result.notes[0])


def test_rstar_names_the_systematic_with_a_competing_mode():
    with pytest.raises(hm.MethodError, match="second minimum in shape"):
        hm.upper_limit(make_large_count_model([10100, 1020000]), "rstar")


def test_impacts_use_the_lower_basin_of_each_shifted_fit():
    model = make_two_mode_model((150, 10550))
    tie_breaker = hm.Sample(
        "background",
        [1000],
        [hm.HistoSys("shape", up=[1010], down=[990]), hm.HistoSys("rate", up=[1030], down=[970])],
    )
    model = hm.Model([*model.channels, hm.Channel("CR", [1003], [tie_breaker])], poi="mu")
    impacts = hm.impacts(model)
    impact, rate = impacts.parameters["rate"], hm.fit(model).values["rate"]

    def fit_mu(value):  # The signal bin is fitted exactly.
        control = np.column_stack([compute_two_mode_yields(0, ALPHAS)[:, 1], 1000 + 10 * ALPHAS])
        deviances = compute_poisson_deviance(
            np.array([10550, 1003]), control + np.array([0, 30 * value])
        )
        return (50 - 15 * ALPHAS[(deviances + ALPHAS**2).argmin()]) / 10

    expected = [fit_mu(rate + step) - fit_mu(rate) for step in (1, -1)]
    assert max(np.abs(expected)) > 2
    assert [impact.prefit_up, impact.prefit_down] == approx(expected, abs=0.01)


@pytest.mark.parametrize("count", [3, 30])
def test_modes_include_each_reflection_and_combine_few(count):
    channels = [
        hm.Channel(
            f"c{i}",
            [1200],
            [hm.Sample("b", [1000], [hm.HistoSys(f"a{i}", up=[1200], down=[1190])])],
        )
        for i in range(count)
    ]
    signal = hm.Channel("SR", [5], [hm.Sample("s", [1], [hm.NormFactor("mu")])])
    likelihood = Likelihood(hm.Model([signal, *channels]))
    arguments = likelihood, likelihood.data, likelihood.bounds
    modes = find_modes(*arguments, find_global_minimum(*arguments, likelihood.init), 20.0)
    signs = [tuple(np.sign(mode.theta[likelihood.systematic_indices])) for mode in modes]
    assert len(set(signs)) == len(signs) <= 64
    if count == 3:
        assert set(signs) == set(itertools.product([-1, 1], repeat=3))
    else:
        single_moves = {mode.moved_indices for mode in modes if len(mode.moved_indices) == 1}
        assert single_moves == {(index,) for index in likelihood.systematic_indices.tolist()}


def test_toy_fits_find_a_peak_that_needs_a_joint_move():
    x, y = (axis.ravel() for axis in np.meshgrid(np.arange(10.0), np.arange(10.0)))
    position = [hm.Parameter("x0", 2, (0, 9)), hm.Parameter("y0", 2, (0, 9))]
    peak = hm.Formula("exp(-((x - x0)**2 + (y - y0)**2) / 1.5)", position, {"x": x, "y": y})
    samples = [hm.Sample("s", 30, [hm.NormFactor("mu"), peak]), hm.Sample("b", [50] * 100)]
    likelihood = Likelihood(hm.Model(hm.Channel("map", [50] * 100, samples)))
    counts = np.random.default_rng(0).poisson(50, (14, 100)).astype(float)
    x0, y0 = (axis.reshape(-1, 1) for axis in np.meshgrid(*[np.linspace(0, 9, 46)] * 2))
    shapes = np.exp(-((x - x0) ** 2 + (y - y0) ** 2) / 1.5)
    amplitudes = (((counts - 50) @ shapes.T) / (shapes**2).sum(axis=1)).clip(0)
    expected = [
        compute_poisson_deviance(row, 50 + amplitude[:, None] * shapes).min()
        for row, amplitude in zip(counts, amplitudes, strict=True)
    ]
    actual = find_global_minima(likelihood, counts, likelihood.init[None], likelihood.bounds)
    assert (actual.deviance < np.add(expected, 1e-6)).all()


def test_a_minimum_at_an_infinite_normalization_is_reported():
    rng = np.random.default_rng(0)
    shifts = rng.normal(0, 0.15, (90, 3))
    shapes = [
        hm.HistoSys(f"a{i}", up=20 + 20 * row, down=20 - 20 * row) for i, row in enumerate(shifts)
    ]
    samples = [
        hm.Sample("signal", [1, 1, 1], [hm.NormFactor("mu")]),
        hm.Sample("floating", [20, 20, 20], [hm.NormFactor("k"), *shapes]),
        hm.Sample("known", [100, 100, 100]),
    ]
    model = hm.Model(hm.Channel("SR", [70, 75, 80], samples), poi="mu")
    # With u = 1 / k, an exact fit needs shifts.T @ alpha = u (observed - known) / 20 - 1.
    covariance = np.linalg.inv(shifts.T @ shifts)
    deviances = [(t := u * np.array([-1.5, -1.25, -1]) - 1) @ covariance @ t for u in (0, 0.1, 1)]
    assert deviances == sorted(deviances)
    likelihood = Likelihood(model)
    bounds, start = fix_parameters(likelihood.bounds, 0, 1), np.zeros(len(likelihood.names))
    assert deviances[0] < find_local_minimum(likelihood, likelihood.data, start, bounds).deviance
    with pytest.raises(hm.ConvergenceError, match="no minimum without an upper bound on k"):
        hm.fit(model)

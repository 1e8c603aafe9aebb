"""Minima on and beyond the kinks of clipped templates, against derivative-free references."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, special

import hepmodels as hm
from hepmodels.fitting.local import find_local_minima, find_local_minimum, fix_parameters
from hepmodels.likelihood.likelihood import Likelihood
from tests.support.sparse_datacards import load_sparse_datacard


def make_one_sided_model(renormalize):
    """Build a model whose empty bin pulls "x" until its background is clipped."""
    up = np.array([10.91, 0.0])
    modifiers = [
        hm.HistoSys("x", up=up, down=[10, 0.91]),
        hm.NormSys("x", up=10 / 10.91, down=1, interpolation="combine"),
    ]
    background = hm.Sample("b", [10, 0.91], modifiers, clip=True, renormalize=renormalize)
    signal = hm.Sample("s", [0.5, 1], [hm.NormFactor("mu")])
    return hm.Model(hm.Channel("SR", [10, 0], [signal, background]))


def minimize_plain_deviance(model, mu, counts, auxiliary=0.0):
    """Minimise over "x" with a scan and Brent's method, on the plain definition of the yields."""

    def compute_deviance(x):
        means = model.expected(mu=mu, x=x)["SR"]
        return 2 * special.kl_div(counts, means).sum() + (x - auxiliary) ** 2

    start = min(np.linspace(-3, 3, 25), key=compute_deviance)
    return optimize.minimize_scalar(
        compute_deviance, bounds=(start - 0.25, start + 0.25), options={"xatol": 1e-10}
    )


@pytest.mark.parametrize("renormalize", [False, True])
def test_asymptotic_limit_on_a_kink_equals_a_scan(renormalize):
    model = make_one_sided_model(renormalize)
    limit = hm.upper_limit(model, "cls-asymptotic").observed
    best = minimize_plain_deviance(model, 0, [10, 0])
    asimov = model.expected(mu=0, x=best.x)["SR"]
    root = np.sqrt(minimize_plain_deviance(model, limit, [10, 0]).fun - best.fun)
    asimov_root = np.sqrt(minimize_plain_deviance(model, limit, asimov, best.x).fun)
    if root > asimov_root:  # Cowan et al., arXiv:1007.1727, eq. 65.
        root = (root**2 + asimov_root**2) / (2 * asimov_root)
    assert special.ndtr(-root) / special.ndtr(asimov_root - root) == approx(0.05, rel=2e-5)
    on_kink = hm.fit(model.with_observed(x=best.x).fix(mu=3))
    assert on_kink.values["x"] == approx(1, abs=1e-9)
    assert on_kink.deviance == approx(minimize_plain_deviance(model, 3, [10, 0], best.x).fun)


@pytest.mark.parametrize("zero_name", ["mu", "k"])
def test_gradient_of_an_additive_term_at_a_zero_normalization_is_one_sided(zero_name):
    samples = [
        hm.Sample(name, [2], [hm.NormFactor(factor), hm.AdditiveStatError([error], name="x")])
        for name, factor, error in [("a", "mu", 0.3), ("b", "mu", 0.4), ("c", "k", 1.2)]
    ]
    likelihood = Likelihood(hm.Model(hm.Channel("SR", [1], [*samples, hm.Sample("d", [4])])))
    theta = np.array([0, 0, 1.5])
    step = 1e-7 * np.eye(3)[index := likelihood.get_index(zero_name)]
    difference = likelihood.compute_deviance(theta + step) - likelihood.compute_deviance(theta)
    assert likelihood.compute_gradient(theta)[index] == approx(difference / 1e-7, rel=1e-5)


def test_signed_normalization_stops_on_the_kink_of_an_additive_term():
    """The signal is mu + x |mu|, with x near 2.5: positive on both sides of mu = 0."""
    signal = hm.Sample("s", [1], [hm.NormFactor("mu"), hm.AdditiveStatError([1], name="x")])
    model = hm.Model(hm.Channel("SR", [3], [signal, hm.Sample("b", [6])]))
    likelihood = Likelihood(model.with_parameters(mu={"bounds": (-5, 5)}))
    minimum = find_local_minimum(likelihood, np.array([3, 2.5]), likelihood.init, likelihood.bounds)
    assert minimum.theta.tolist() == [0, approx(2.5)]
    assert minimum.deviance == approx(2 * special.kl_div(3, 6))


def test_errors_on_a_kink_are_close_to_minos_errors():
    """A template that vanishes at x = 1 fills an empty bin, and another bin pulls x upwards."""
    samples = [
        hm.Sample("a", [3, 0], [hm.HistoSys("x", up=[0, 0], down=[6, 0])], clip=True),
        hm.Sample("b", [1, 100], [hm.HistoSys("x", up=[1, 103], down=[1, 97])]),
        hm.Sample("s", [0, 10], [hm.NormFactor("mu")]),
    ]
    model = hm.Model(hm.Channel("SR", [0, 150], samples))
    fit = hm.fit(model, minos=True)
    assert fit.values["x"] == approx(1, abs=1e-9)
    assert [note.code for note in fit.notes] == ["clipped_template"]
    # -2 ln L increases by 1 where d^2 + 4 d = 1 below the kink, and d^2 + 2 d = 1 above it.
    down, up = 5**0.5 - 2, 2**0.5 - 1
    assert hm.fit(model, minos=["x"]).minos["x"] == approx((-down, up), rel=1e-4)
    assert fit.errors["x"] == approx((down + up) / 2, rel=1e-4)
    assert fit.errors["mu"] == approx(np.ptp(fit.minos["mu"]) / 2, rel=0.005)


def test_fit_crosses_a_concave_kink():
    """At the start the bin with an event is at its floor, so the gradient is 0."""
    morph = hm.HistoSys("x", up=[10, 0.5], down=[10, -1.5])
    background = hm.Sample("b", [10, -0.5], [morph], clip=True, floor=1e-9)
    signal = hm.Sample("s", [1, 0], [hm.NormFactor("mu")])
    model = hm.Model(hm.Channel("SR", [10, 1], [signal, background])).fix(mu=0)
    likelihood = Likelihood(model)
    minimum = find_local_minimum(likelihood, likelihood.data, likelihood.init, likelihood.bounds)
    assert minimum.deviance == approx(minimize_plain_deviance(model, 0, [10, 1]).fun)


@pytest.mark.parametrize("seed", range(24))
def test_newton_converges_to_local_minima_of_sparse_datacards(seed, tmp_path):
    likelihood = Likelihood(load_sparse_datacard(seed, tmp_path, max_bins=30, max_nuisances=20))
    rng, bounds = np.random.default_rng(seed), likelihood.bounds
    toys = likelihood.draw_datasets(
        np.tile(likelihood.compute_means(likelihood.init), (40, 1)), rng
    )
    minima = find_local_minima(likelihood, toys, likelihood.init, bounds, retry=False)
    assert np.isfinite(minima.deviance).all()
    for toy, theta, deviance in zip(toys, minima.theta, minima.deviance, strict=True):
        for step in 1e-5 * rng.normal(size=(10, len(theta))) * ~bounds.fixed:
            point = np.clip(theta + step, bounds.lower, bounds.upper)
            if likelihood.compute_means(point)[: likelihood.bin_count].min() >= 0:
                assert likelihood.compute_deviance(point, toy) > deviance - 1e-7


def test_toy_fits_with_a_loose_tolerance_converge_at_a_kink_and_a_zero_yield(tmp_path):
    histograms = {
        "data_obs,nominal": [14, 0, 2, 0],
        "s,nominal": [1.22, 0.72, 1.04, 1.46],
        "b,nominal": [20.617, 1.619, 1.03, 0.181],
        "b,x0Up": [19.756, 2.223, 0, 0],
        "b,x0Down": [18.907, 1.785, 0, 0],
        "b,x1Up": [18.907, 1.785, 0, 0],
        "b,x1Down": [21.648, 0, 1.03, 0.181],
    }
    rows = [
        f"a,{name},{index},{value},{value / 10}"
        for name, values in histograms.items()
        for index, value in enumerate(values)
    ]
    (tmp_path / "h.csv").write_text(
        "\n".join(["channel,process,systematic,bin,sum_w,sum_ww", *rows])
    )
    (tmp_path / "card.txt").write_text(
        "shapes * * h.csv $CHANNEL:$PROCESS:nominal,sum_w:sum_ww "
        "$CHANNEL:$PROCESS:$SYSTEMATIC,sum_w:sum_ww\n"
        "bin a\nobservation -1\nbin a a\nprocess s b\nprocess 0 1\nrate -1 -1\n"
        "x0 shape - 1\nx1 shape - 1\na autoMCStats 0\n"
    )
    likelihood = Likelihood(hm.load(tmp_path / "card.txt"))
    toy = np.array([14, 0, 2, 0, 0.6237, -0.6577, -1.0743, 0.1853, 0.2822, -1.2508])
    toys = toy + np.outer(np.linspace(-0.02, 0.02, 9), np.arange(len(toy)) >= 4)
    arguments = likelihood, toys, likelihood.init, likelihood.bounds
    expected = find_local_minima(*arguments, retry=False).deviance
    assert find_local_minima(*arguments, tolerance=3e-3).deviance == approx(expected, abs=6e-3)


def test_profile_derivative_and_tangent_on_kinks_equal_finite_differences(tmp_path):
    kink_count = 0
    for seed in range(0, 100, 2):
        likelihood = Likelihood(load_sparse_datacard(seed, tmp_path, max_bins=30, max_nuisances=20))
        data, bounds = likelihood.data, fix_parameters(likelihood.bounds, 0)
        center = find_local_minimum(likelihood, data, likelihood.init, bounds, profile_index=0)
        if not likelihood.buffers.kinks.active_count[0]:
            continue
        kink_count += 1
        starts = center.theta + np.outer([-1e-3, 1e-3], np.eye(len(center.theta))[0])
        fits = find_local_minima(likelihood, data, starts, bounds, tolerance=1e-14, retry=False)
        assert center.derivative == approx(np.diff(fits.deviance).item() / 2e-3, abs=1e-4)
        assert center.tangent == approx((fits.theta[1] - fits.theta[0]) / 2e-3, abs=1e-3)
    assert kink_count >= 3

"""Intervals with an infinite endpoint, as for a lifetime whose signal may be 0."""

import math

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import brentq

import hepmodels as hm


def build_model(observed, text, init=1, bounds=(0, None), signal=1, background_error=0):
    formula = hm.Formula(text, [hm.Parameter("T", init, bounds)])
    errors = [hm.StatError([background_error])] * bool(background_error)
    samples = [hm.Sample("signal", [signal], [formula]), hm.Sample("background", [2], errors)]
    return hm.Model(hm.Channel("SR", [observed], samples), "T")


def find_profile_upper_end(observed, sigmas):
    best = max(observed, 2)

    def compute_residual(mu):
        return 2 * (mu + 2 - best - observed * math.log((mu + 2) / best)) - sigmas**2

    return brentq(compute_residual, best - 2, 100)


@pytest.mark.parametrize("bounds", [(0, None), (1e-3, None), (None, None)])
def test_the_profile_interval_of_a_lifetime_is_open_above(bounds):
    result = hm.interval(build_model(3, "1/T", bounds=bounds), "profile", 0.9)
    assert result.lower == approx(1 / find_profile_upper_end(3, 1.644854), rel=1e-5)
    assert (result.upper, result.estimate, result.poi) == (math.inf, approx(1), "T")


@pytest.mark.parametrize("observed", [1, 3, 9])
@pytest.mark.parametrize("method", ["profile", "rstar", "fc", "classical"])
@pytest.mark.parametrize(
    ("text", "init", "bounds", "to_poi"),
    [
        ("1e27/T", 1, (0, None), lambda mu: 1e27 / mu),
        ("-1/T", -1, (None, 0), lambda mu: -1 / mu),
        ("(1000/T)**4", 500, (1, None), lambda mu: 1000 * mu**-0.25),
        ("20/(1+T)", 1, (0, None), lambda mu: 20 / mu - 1),
        ("20/(1-T)", -1, (None, 0), lambda mu: 1 - 20 / mu),
    ],
)
def test_intervals_are_invariant_under_reparameterization(
    observed, method, text, init, bounds, to_poi
):
    model = build_model(observed, text, init, bounds)
    if text.startswith("20") and (observed, method) == (1, "rstar"):
        with pytest.raises(hm.MethodError, match="does not apply"):  # The best fit is infinite.
            hm.interval(model, method, 0.9)
        return
    linear, result = (hm.interval(m, method, 0.9) for m in (hm.Counting(observed, 2), model))
    with np.errstate(divide="ignore"):
        expected = sorted(to_poi(np.array([linear.lower, linear.upper])))
    assert [result.lower, result.upper] == approx(expected, rel=2e-3)


@pytest.mark.parametrize(("text", "offset"), [("20/T", 0), ("20/(1+T)", 1)])
def test_toy_intervals_are_open_above(text, offset, tmp_path):
    method = hm.FeldmanCousins(hm.Toys(1500))
    linear = hm.interval(hm.Counting(3, 2, background_error=0.5), method, 0.9, seed=1)
    model = build_model(3, text, background_error=0.5)
    result = hm.interval(model, method, 0.9, checkpoint=tmp_path / "toys.db")
    error = math.hypot(result.lower_error, 20 * linear.upper_error / linear.upper**2)
    assert 0 < error < 0.05 * result.lower
    assert result.lower == approx(20 / linear.upper - offset, abs=4 * error)
    assert (result.upper, result.upper_error) == (math.inf, 0)


def test_an_efficiency_that_may_be_zero_leaves_the_interval_open():
    model = hm.Counting(15, 2, signal_error=0.8)
    result = hm.interval(model, "profile", 0.9)
    assert 0 < result.lower < 13
    assert result.upper == math.inf
    with pytest.raises(hm.MethodError, match="`interval` gives any lower limit"):
        hm.upper_limit(model, "profile")


def test_an_interval_that_excludes_nothing_is_an_error():
    with pytest.raises(hm.MethodError, match="exclude no T"):
        hm.interval(build_model(3, "0.01/(1+T)"), "profile")


@pytest.mark.parametrize("observed", [1, 3])
def test_minos_errors_are_infinite_on_the_open_side(observed):
    fit = hm.fit(build_model(observed, "1/T"), minos=["T"])
    down, up = fit.minos["T"]
    assert fit.values["T"] + down == approx(1 / find_profile_upper_end(observed, 1), rel=1e-4)
    assert up == math.inf
    assert "+inf" in str(fit)


@pytest.mark.parametrize(("observed", "text"), [(3, "1/T"), (1, "1/T"), (3, "20/(1+T)")])
def test_open_intervals_print_save_export_and_plot(observed, text, tmp_path):
    model = build_model(observed, text)
    result = hm.interval(model, "profile", 0.9)
    assert ", inf]" in str(result)
    hm.save(result, tmp_path / "interval.json")
    loaded = hm.load_result(tmp_path / "interval.json")
    assert (loaded.lower, loaded.upper) == (result.lower, math.inf)
    comparison = hm.compare(model, ["profile", "fc", "bayes"], question="interval", cl=0.9)
    assert "inf" in comparison.to_markdown()
    assert "inf" in comparison.to_latex()
    for ax in hm.plot.profile(loaded), hm.plot.comparison(comparison):
        ax.figure.canvas.draw()
        assert np.isfinite(ax.get_xlim()).all()
    assert np.isfinite(hm.profile_scan(model).scan.values).all()


@pytest.mark.parametrize("compute", [hm.significance, hm.upper_limit])
def test_a_null_value_with_infinite_yields_is_an_error(compute):
    with pytest.raises(hm.MethodError, match="not finite at T = 0"):
        compute(build_model(3, "1/T"))


def test_a_unified_limit_on_a_lifetime_is_the_end_of_its_interval():
    limit = hm.upper_limit(build_model(9, "1/T", bounds=(None, None)), "fc")
    assert limit.observed == approx(1 / hm.interval(hm.Counting(9, 2), "fc", 0.95).lower)

"""Fits, intervals and limits of models with formulas, against independent calculations."""

import numpy as np
import pytest
from iminuit import Minuit
from iminuit.cost import ExtendedBinnedNLL
from scipy import optimize, stats

import hepmodels as hm
from hepmodels.fitting.global_search.search import find_global_minima
from hepmodels.likelihood.likelihood import Likelihood
from tests.support.formula_models import (
    EDGES,
    ENERGIES,
    compute_poisson_deviance,
    make_bump_model,
    make_formula_model,
    make_interference_model,
    make_oscillation_model,
)


def test_abcd_equals_its_closed_form():
    a, b, c, d = 40, 60, 90, 270
    regions = [
        hm.Channel(name.upper(), count, [hm.Sample("qcd", 1, [hm.NormFactor(name)])])
        for name, count in zip("bcd", (b, c, d), strict=True)
    ]
    samples = [hm.Sample("s", 1, [hm.NormFactor("mu")]), hm.Sample("qcd", 1, [hm.Formula("b*c/d")])]
    model = hm.Model([hm.Channel("A", a, samples), *regions])
    fit, background = hm.fit(model), b * c / d
    assert fit.values == pytest.approx({"mu": a - background, "b": b, "c": c, "d": d}, rel=1e-7)
    variance = a + background**2 * (1 / b + 1 / c + 1 / d)
    assert fit.errors["mu"] == pytest.approx(variance**0.5, rel=1e-6)
    g_test = stats.chi2_contingency([[a, b], [c, d]], correction=False, lambda_="log-likelihood")
    assert hm.significance(model, "asymptotic").z == pytest.approx(g_test.statistic**0.5, rel=1e-7)


def test_a_peak_fit_equals_iminuit():
    model = make_bump_model(signal=150)

    def compute_cdf(edges, mu, mass, b, slope):
        peak, falling = stats.norm.cdf(edges, mass, 1.5), -np.exp(-slope * edges)
        return mu * peak / np.ptp(peak) + b * falling / np.ptp(falling)

    minuit = Minuit(
        ExtendedBinnedNLL(model.observed["spectrum"], EDGES, compute_cdf), 100, 125, 1e4, 0.03
    )
    minuit.tol, minuit.strategy = 1e-5, 2
    minuit.migrad().hesse()
    fit = hm.fit(model)
    assert fit.deviance == pytest.approx(minuit.fval, abs=1e-6)
    for name, error in fit.errors.items():
        assert fit.values[name] == pytest.approx(minuit.values[name], abs=1e-3 * error)
        assert error == pytest.approx(minuit.errors[name], rel=1e-3)


@pytest.mark.parametrize(("formula", "truth"), [("1 + k * x", -0.005), ("exp(-k * x)", 0.03)])
def test_a_shape_is_found_from_the_default_start(formula, truth):
    shape = hm.Density(formula, EDGES, [hm.Parameter("k")])
    channel = hm.Channel(
        "spectrum", np.zeros(60), [hm.Sample("b", 1, [hm.NormFactor("mu"), shape])]
    )
    model = hm.Model(channel).asimov(mu=1e4, k=truth)
    assert hm.fit(model).values == pytest.approx({"mu": 1e4, "k": truth})


def compute_oscillation_profile(counts, dm2):
    """Compute the minimum deviance at each `dm2` by bisecting its derivative in the amplitude."""
    signal = 5000 * np.sin(1.27 * dm2[:, None] * 0.8 / ENERGIES) ** 2
    low, high = np.zeros((len(dm2), 1)), np.ones((len(dm2), 1))
    for _ in range(35):
        middle = (low + high) / 2
        rising = np.sum(signal * (1 - counts / (50 + middle * signal)), axis=1, keepdims=True) > 0
        low, high = np.where(rising, low, middle), np.where(rising, middle, high)
    return compute_poisson_deviance(counts, 50 + low * signal)


DM2 = np.linspace(1, 300, 3000)


@pytest.mark.parametrize(("amplitude", "dm2"), [(0, 40), (0.003, 220), (0.006, 90), (0.5, 171)])
@pytest.mark.parametrize("seed", range(3))
def test_the_oscillation_fit_finds_the_global_minimum(seed, amplitude, dm2):
    model = make_oscillation_model(seed, sin2_2theta=amplitude, dm2=dm2)
    profile = compute_oscillation_profile(model.observed["near"], DM2)
    assert profile.min() - 0.5 < hm.fit(model).deviance < profile.min() + 1e-6


def test_toy_fits_find_the_global_minimum():
    likelihood = Likelihood(make_oscillation_model())
    counts = np.random.default_rng(0).poisson(50, (30, 10)).astype(float)
    actual = find_global_minima(
        likelihood, counts, likelihood.init[None], likelihood.bounds
    ).deviance
    assert actual == pytest.approx(
        [compute_oscillation_profile(n, DM2).min() for n in counts], abs=2e-3
    )


@pytest.mark.parametrize("bounds", [(105, 155), (None, None)])
def test_a_floating_mass_finds_the_highest_peak(bounds):
    model = make_bump_model(signal=250).with_parameters(mass={"init": 145, "bounds": bounds})
    assert hm.fit(model).values["mass"] == pytest.approx(125, abs=1)


def test_the_search_of_an_unbounded_parameter_reports_its_range():
    model = make_oscillation_model().with_parameters(dm2={"bounds": (0, None)})
    assert any("covered dm2 from 0 to" in note for note in hm.fit(model).notes)


def test_an_interval_encloses_all_disconnected_components():
    model = make_oscillation_model(2, sin2_2theta=0.002, dm2=150)
    profile = compute_oscillation_profile(model.observed["near"], DM2)
    accepted = DM2[profile - profile.min() < stats.chi2.ppf(0.8, 1)]
    assert np.diff(accepted).max() > 5
    interval = hm.interval(model, "profile", 0.8, poi="dm2")
    assert [interval.lower, interval.upper] == pytest.approx(accepted[[0, -1]], abs=0.11)
    assert any("disconnected" in note for note in interval.notes)


def test_an_interval_profiles_the_other_parameter_over_all_its_basins():
    model = make_oscillation_model(2, sin2_2theta=0.003, dm2=150)
    interval = hm.interval(model, "profile", poi="sin2_2theta")
    signal = 5000 * np.sin(1.27 * DM2[:, None] * 0.8 / ENERGIES) ** 2
    for endpoint in (interval.lower, interval.upper):
        min_deviance = compute_poisson_deviance(
            model.observed["near"], 50 + endpoint * signal
        ).min()
        assert min_deviance - hm.fit(model).deviance == pytest.approx(1, abs=5e-3)


@pytest.mark.parametrize("start", [0, 1, 30])
@pytest.mark.parametrize("root", [0.003, 0.1, 1.5])
def test_the_fit_of_a_square_root_does_not_stall_at_zero(root, start):
    model = (
        make_interference_model([0, 0, 0]).asimov(mu=root**2).with_parameters(mu={"init": start})
    )
    assert hm.fit(model).values["mu"] ** 0.5 == pytest.approx(root, rel=1e-2)


@pytest.mark.parametrize("observed", [[50, 50, 45], [70, 55, 35]])
def test_results_are_invariant_under_a_square_root_reparameterization(observed):
    model = make_interference_model(observed)
    signal, interference, background = model.channels[0].samples
    samples = [
        hm.Sample("signal", signal.yields, [hm.Formula("mu**2")]),
        hm.Sample("interference", interference.yields, [hm.NormFactor("mu")]),
        background,
    ]
    smooth = hm.Model(hm.Channel("SR", observed, samples))
    actual, expected = (hm.upper_limit(variant, "cls-asymptotic") for variant in (model, smooth))
    assert actual.observed == pytest.approx(expected.observed**2, rel=1e-4)
    assert actual.expected[-2] == pytest.approx(expected.expected[-2] ** 2, rel=1e-4)
    upper = hm.interval(smooth, "profile").upper
    assert hm.interval(model, "profile").upper == pytest.approx(upper**2, rel=1e-4)


def test_the_error_at_an_infinite_derivative_is_from_minos():
    model = make_interference_model([70, 55, 35])
    assert hm.fit(model).errors["mu"] == pytest.approx(hm.interval(model, "profile").upper, 1e-3)


def test_a_limit_is_the_outermost_root():
    """Around mu = 4 the interference cancels the signal, and nothing is excluded."""
    formula = hm.Formula("100 + 40 * mu - 80 * sqrt(mu)", [hm.NormFactor("mu")])
    model = hm.Model(hm.Channel("SR", 100, [hm.Sample("all", 1, [formula])]))
    mean = optimize.brentq(
        lambda m: compute_poisson_deviance(np.array([100]), m) - 1.959964**2, 101, 200
    )
    root = 1 + np.sqrt(1 + (mean - 100) / 40)
    assert hm.upper_limit(model, "cls-asymptotic").observed == pytest.approx(root**2, rel=1e-4)


def test_distant_scan_points_are_reached_by_continuation():
    """Started from the best fit, the fit at this model's last scan point does not converge."""
    model = make_formula_model(27, combine_stages=True)
    limit = hm.upper_limit(model, "cls-asymptotic").observed
    assert hm.hypotest(model, limit, "cls-asymptotic").cls == pytest.approx(0.05, rel=1e-3)


def test_asymptotic_significance_raises_for_a_floating_mass():
    with pytest.raises(hm.MethodError, match=r"'mass' has no effect at mu = 0.*global_signif"):
        hm.significance(make_bump_model(), "asymptotic")
    assert hm.significance(make_bump_model(signal=150).fix(mass=125), "asymptotic").z > 3


COUPLING = hm.NormFactor("c", 0, (None, None))
LINEAR, SQUARE = np.array([0.5, -0.3, 0.8, 0.6]), np.array([0.4, 0.9, 0.7, 1.0])
QUADRATIC_MODELS = {
    "samples": [
        hm.Sample("linear", 50 * LINEAR, [COUPLING]),
        hm.Sample("square", 50 * SQUARE, [hm.Formula("c**2")]),
    ],
    "a factor and a formula": [
        hm.Sample("both", 50 * SQUARE, [COUPLING, hm.Formula("c + r", (), {"r": LINEAR / SQUARE})])
    ],
    "two formulas": [
        hm.Sample("both", 50 * SQUARE, [hm.Formula("c - 0.3", [COUPLING]), hm.Formula("c + 0.4")])
    ],
    "one bin": [
        hm.Sample("tail", 50, [hm.Formula("0.03 * c + q * c**2", [COUPLING], {"q": [0, 0, 0, 1]})])
    ],
}


@pytest.mark.parametrize("samples", QUADRATIC_MODELS.values(), ids=QUADRATIC_MODELS)
def test_both_signs_of_a_coupling_are_found_in_every_formulation(samples):
    model = hm.Model(hm.Channel("SR", [0] * 4, [hm.Sample("sm", [50] * 4), *samples]), poi="c")
    yields = [model.expected(c=value)["SR"] for value in (-1, 0, 1)]
    grid = np.linspace(-3, 3, 3001)
    means = np.vander(grid, 3) @ np.polyfit([-1, 0, 1], yields, 2)
    for counts in np.random.default_rng(0).poisson(means[600:2500:150]):
        observed, deviances = (
            model.with_observed(SR=counts),
            compute_poisson_deviance(counts, means),
        )
        assert hm.fit(observed).deviance == pytest.approx(deviances.min(), abs=2e-3)
        interval = hm.interval(observed, "profile", 0.95)
        accepted = grid[deviances < deviances.min() + 3.8415]
        assert (interval.lower, interval.upper) == pytest.approx(accepted[[0, -1]], abs=0.003)

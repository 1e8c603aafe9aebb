"""Results are equivariant under a change of the unit of the POI, or of a free normalisation."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx

import hepmodels as hm
from tests.support.random_models import make_search_model

UNITS = [{"mu": 1e27}, {"mu": 1e-27}, {"k": 1e27}, {"k": 1e-27}, {"mu": 1e-27, "k": 1e27}]


def change_units(model, units):
    """Multiply the samples of each normalisation in `units` by a fixed factor."""

    def scale_sample(sample):
        names = [modifier.name for modifier in sample.modifiers if modifier.name in units]
        factors = [hm.NormFactor(f"unit_{name}") for name in names]
        return replace(sample, modifiers=[*sample.modifiers, *factors])

    channels = [replace(c, samples=[*map(scale_sample, c.samples)]) for c in model.channels]
    used = {f"unit_{name}": unit for name, unit in units.items() if name in model.parameters}
    return hm.Model(channels).fix(used)


def compute_limit(model, method, unit):
    limit = hm.upper_limit(model, method)
    values = [limit.observed or 0, *(limit.expected or {}).values()]
    errors = [limit.error, *(limit.expected_errors or dict.fromkeys(values[1:], 0)).values()]
    return limit.method, np.multiply(values, unit), np.resize(errors, len(values)) * unit


def compute_interval(model, method, unit):
    interval = hm.interval(model, method)
    values = [interval.lower or 0, interval.upper or 0]
    return interval.method, np.multiply(values, unit), interval.error * unit


def compute_significance(model, method, unit):
    result = hm.significance(model, method)
    return result.method, result.pvalue, result.error


def run_or_get_error_type(compute, model, method, unit):
    try:
        return compute(model, method, unit)
    except hm.MethodError as error:
        return type(error), 0, 0


def assert_equivariant(model, units, calls):
    scaled = change_units(model, units)
    for compute, method in calls:
        name, values, errors = run_or_get_error_type(compute, model, method, 1)
        result = run_or_get_error_type(compute, scaled, method, units.get("mu", 1))
        assert result[0] == name
        tolerance = 4 * np.hypot(errors, result[2]) + 2e-3 * np.max(values)
        assert np.all(abs(result[1] - values) <= tolerance), (compute, method, values, result)


def assert_fits_equivariant(model, units):
    scaled = change_units(model, units)
    fit, scaled_fit = hm.fit(model), hm.fit(scaled)
    assert scaled_fit.on_boundary == fit.on_boundary
    for name, error in fit.errors.items():
        unit = units.get(name, 1)
        assert scaled_fit.values[name] * unit == approx(fit.values[name], abs=1e-3 * error)
        assert scaled_fit.errors[name] * unit == approx(error, rel=1e-3)
    errors = hm.yields(model)["SR"].total.errors
    assert hm.yields(scaled)["SR"].total.errors == approx(errors, rel=1e-3)


DETERMINISTIC_CALLS = [
    (compute_limit, "cls-asymptotic"),
    (compute_limit, "rstar"),
    (compute_interval, "profile"),
    (compute_significance, "rstar"),
]
DEFAULT_CALLS = [(compute_limit, "cls"), (compute_interval, "fc"), (compute_significance, "auto")]


@pytest.mark.parametrize("seed", range(20))
def test_fits_and_deterministic_results_are_equivariant(seed):
    model, units = make_search_model(seed), UNITS[seed % len(UNITS)]
    assert_fits_equivariant(model, units)
    assert_equivariant(model, units, DETERMINISTIC_CALLS)


@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(seed, marks=pytest.mark.study) for seed in range(1, 30))]
)
def test_default_results_are_equivariant(seed):
    assert_equivariant(make_search_model(seed), UNITS[seed % len(UNITS)], DEFAULT_CALLS)


@pytest.mark.study
@pytest.mark.parametrize("seed", range(5))
def test_markov_chains_are_equivariant(seed):
    signal, background = np.random.default_rng(seed).uniform(1, 30, (2, 2))
    samples = [
        hm.Sample("signal", signal, [hm.NormFactor("mu"), hm.NormSys("e", up=1.1, down=0.9)]),
        hm.Sample("background", background, [hm.NormFactor("k")]),
    ]
    control = hm.Channel("CR", [110], [hm.Sample("background", [100], [hm.NormFactor("k")])])
    model = hm.Model([hm.Channel("SR", background.round(), samples), control])
    assert_equivariant(model, UNITS[seed], [(compute_limit, "bayes"), (compute_interval, "bayes")])


@pytest.mark.parametrize("unit", [1e27, 1e-27])
@pytest.mark.parametrize(
    "model",
    [hm.Counting(5, 3), hm.OnOff(5, 9, tau=3), hm.Counting(5, 3, signal_error=0.1)],
    ids=["known", "on-off", "efficiency"],
)
def test_single_bin_results_are_equivariant(model, unit):
    calls = [*DETERMINISTIC_CALLS, DEFAULT_CALLS[0], (compute_limit, "bayes")]
    assert_equivariant(model, {"mu": unit}, calls)


@pytest.mark.parametrize("unit", [1e27, 1e-27])
def test_the_selected_method_does_not_depend_on_the_unit(unit):
    control = {"control_observed": [9100], "control_background": [9000]}
    expected, scaled = (
        hm.upper_limit(hm.Binned([3100, 1000], [50 * scale, 20 * scale], [3000, 1000], **control))
        for scale in (1, unit)
    )
    assert scaled.method == expected.method == "cls-asymptotic"
    assert scaled.observed * unit == approx(expected.observed, rel=1e-5)


@pytest.mark.parametrize("unit", [1e12, 1e-12])
@pytest.mark.parametrize(("text", "power"), [("1/T", -1), ("T**2", 2), ("sqrt(T)", 0.5)])
def test_a_power_of_the_poi_is_fitted_in_any_unit(text, power, unit):
    formula = hm.Formula(text, [hm.Parameter("T", bounds=(0, None))])
    samples = [hm.Sample("signal", [unit], [formula]), hm.Sample("background", [2])]
    fit = hm.fit(hm.Model(hm.Channel("SR", [9], samples), "T"))
    assert fit.values["T"] ** power * unit == approx(7)
    assert fit.errors["T"] / fit.values["T"] * abs(power) == approx(3 / 7)


def test_prefit_yields_are_at_the_declared_values():
    model = hm.Binned([3, 4], [1e27, 2e27], [2, 3])
    assert hm.yields(model, prefit=True).channels.popitem()[1].total.values == approx([1e27, 2e27])


def test_a_unit_beyond_the_supported_range_is_an_error():
    with pytest.raises(hm.ModelError, match=r"'mu': its scale .* is outside the range"):
        hm.fit(hm.Binned([3, 4], [1e60, 2e60], [2, 3]))


def test_large_and_small_estimates_are_printed_with_exponents():
    assert "5e+27 +- 3e+27" in str(hm.fit(hm.Counting(9, 4, signal=1e-27)))
    assert "5e-27 +- 3e-27" in str(hm.fit(hm.Counting(9, 4, signal=1e27)))

"""Scans over a mass, and the look-elsewhere effect."""

import numpy as np
import pytest
from scipy import stats

import hepmodels as hm
from tests.support.formula_models import make_bump_model

MASSES = np.arange(110.0, 141, 3)


def test_scan_equals_separate_calls_at_each_mass(tmp_path):
    model = make_bump_model(signal=100)
    options = {"local": "asymptotic", "toys": 50, "checkpoint": tmp_path / "scan"}
    scan = hm.mass_scan(model, "mass", MASSES, "cls-asymptotic", 0.9, **options)
    for index in (0, 5):
        fixed = model.fix(mass=MASSES[index])
        limit = hm.upper_limit(fixed, "cls-asymptotic", 0.9)
        assert scan.limits[index] == pytest.approx(limit.observed)
        assert scan.expected[1][index] == pytest.approx(limit.expected[1])
        assert scan.z[index] == pytest.approx(hm.significance(fixed, "asymptotic").z)
    assert (scan.global_significance.at, scan.global_significance.local_z) == (125, scan.z.max())
    assert hm.mass_scan(model, "mass", MASSES, "cls-asymptotic", 0.9, **options) == scan
    hm.save(scan, tmp_path / "scan.json")
    assert repr(hm.load_result(tmp_path / "scan.json")) == repr(scan)


@pytest.mark.parametrize("compute", [hm.mass_scan, hm.global_significance])
def test_poi_selects_one_of_several_parameters(compute):
    model, options = make_bump_model(), {"local": "asymptotic", "toys": np.int64(20)}
    method = "cls-asymptotic" if compute is hm.mass_scan else "auto"
    result = compute(model.with_poi("mu", "mass"), "mass", [125], method, poi="mu", **options)
    assert result == compute(model, "mass", [125], method, **options)


def test_independent_bins_give_the_exact_trials_factor():
    peak = hm.Density("gaussian(x, m, 0.01)", np.arange(11), [hm.Parameter("m", 0.5, (0, 10))])
    samples = [hm.Sample("s", 1, [hm.NormFactor("mu"), peak]), hm.Sample("b", [3] * 10)]
    model = hm.Model(hm.Channel("SR", [3, 1, 4, 8, 2, 3, 5, 0, 3, 2], samples))
    result = hm.global_significance(model, "m", np.arange(10) + 0.5, local="asymptotic", toys=4000)
    assert (result.method, result.at) == ("toys", 3.5)
    assert result.pvalue == pytest.approx(1 - stats.poisson.cdf(7, 3) ** 10, abs=3 * result.error)
    assert result.z == pytest.approx(stats.norm.isf(result.pvalue))


def test_upcrossings_follow_rices_formula():
    """Over a known flat background a Gaussian peak gives L exp(-u / 2) / (2 pi sigma sqrt(2))."""
    mass = hm.Parameter("mass", 20, (8, 32))
    peak = hm.Density("gaussian(x, mass, 2)", np.linspace(0, 40, 81), [mass])
    samples = [hm.Sample("s", 1, [hm.NormFactor("mu"), peak]), hm.Sample("b", [1e4] * 80)]
    model = hm.Model(hm.Channel("SR", [0] * 80, samples)).asimov(mu=4000)
    result = hm.global_significance(model, "mass", np.arange(8, 32.1, 0.5), local="asymptotic")
    expected_upcrossings = 24 * np.exp(-0.5) / (2 * np.pi * 2 * 2**0.5)
    assert result.upcrossings == pytest.approx(expected_upcrossings, abs=3 * (0.5 / 1000) ** 0.5)
    assert result.method == "gross-vitells"
    assert 10 < result.z < result.local_z
    with pytest.raises(hm.MethodError, match="none of 20 toys"):
        hm.global_significance(model, "mass", method="toys", local="asymptotic", toys=20)


@pytest.mark.parametrize(
    ("signal", "toys"), [(105, 1500), pytest.param(120, 40_000, marks=pytest.mark.study)]
)
def test_gross_vitells_agrees_with_toys(signal, toys):
    model = make_bump_model().asimov(mu=signal)
    result = hm.global_significance(model, "mass", local="asymptotic", toys=toys)
    print(result)
    (bound, bound_error), (toy_pvalue, error) = result.gross_vitells, result.from_toys
    assert bound > 10 * result.local_pvalue
    assert bound == pytest.approx(toy_pvalue, abs=3 * np.hypot(error, bound_error))


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("slope", [0.02, 0.03]), "ordinary nuisance"),
        (("slope",), "pass 'values'"),
        (("mass", [90, 125]), "from 105 to 155"),
        (("mas",), "did you mean 'mass'"),
        (("mu",), "strength"),
        (("mass", None, "gross-vitels"), "did you mean 'gross-vitells'"),
    ],
)
def test_invalid_arguments_raise(arguments, message):
    with pytest.raises(hm.ModelError, match=message):
        hm.global_significance(make_bump_model(), *arguments)

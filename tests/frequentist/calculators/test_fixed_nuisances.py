"""An uncertainty never tightens a default result, which is continuous as it goes to 0."""

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

import hepmodels as hm
from hepmodels.frequentist.calculators import fixed_nuisances
from hepmodels.model.folding import find_constrained_nuisances, fold_parameters
from tests.support import tiny_systematics

QUANTITIES = "limit", "hypotest", "interval", "significance", "bayes"


def compute_poisson_cls(count, background, signal):
    return stats.poisson.cdf(count, background + signal) / stats.poisson.cdf(count, background)


def build_model(observed, signal, background, signal_modifiers=(), background_modifiers=()):
    samples = [
        hm.Sample("signal", signal, [hm.NormFactor("mu"), *signal_modifiers]),
        hm.Sample("background", background, background_modifiers),
    ]
    return hm.Model(hm.Channel("SR", observed, samples))


def is_decided_by_fixed_model(result):
    return "fixed_nuisances" in [note.code for note in result.notes]


@pytest.mark.parametrize(
    "model",
    [
        hm.Counting(1, 0.1, signal_error=1e-4),
        build_model([1], [1], [0.1], [hm.NormSys("tiny", up=0.999, down=0.999)]),
        build_model([1], [1], [0.1], [], [hm.ShapeSys("tiny", [1e-2])]),
    ],
)
def test_negligible_systematic_leaves_the_limit(model):
    expected = optimize.brentq(lambda mu: compute_poisson_cls(1, 0.1, mu) - 0.05, 0, 10)
    limit = hm.upper_limit(model)
    assert limit.observed == approx(expected, rel=1e-5) == approx(4.650, abs=5e-4)
    assert is_decided_by_fixed_model(limit)
    scan = limit.scan
    assert np.interp(limit.observed, scan.values, scan.observed) == approx(0.05, rel=0.01)
    assert np.interp(limit.expected[2], scan.values, scan.expected[2]) == approx(0.05, rel=0.01)


def test_hypotest_has_the_cls_of_the_known_background():
    test = hm.hypotest(hm.Counting(1, 0.1, signal_error=1e-4), 4)
    assert test.cls == approx(compute_poisson_cls(1, 0.1, 4), rel=1e-5)
    assert test.clb == approx(stats.poisson.cdf(1, 0.1), rel=1e-5)


def test_toy_methods_keep_the_plain_convention():
    limit = hm.upper_limit(hm.Counting(1, 0.1, signal_error=1e-4), "cls-toys", expected=False)
    assert limit.observed < 4.3
    assert not is_decided_by_fixed_model(limit)


@pytest.mark.parametrize(
    ("model", "table_value"),
    [
        (hm.Counting(0, 0, signal_error=1e-3), 2.436),
        (hm.Counting(0, 3, background_error=1e-3), 1.08),
    ],
)
def test_interval_tends_to_the_feldman_cousins_tables(model, table_value):
    assert hm.interval(model, cl=0.9).upper == approx(table_value, abs=3e-3)


def test_significance_does_not_exceed_that_of_the_known_background():
    result = hm.significance(hm.Counting(3, 0.1, background_error=0.01))
    assert result.z == approx(stats.norm.isf(stats.poisson.sf(2, 0.1)), abs=1e-4)


@pytest.mark.parametrize("count", [1, 3])
@pytest.mark.parametrize("control", [[1e3], [1e8], [1e8, 1e8]])
def test_free_factor_with_a_large_control_region_keeps_ties(count, control):
    model = hm.Binned([count], [1], [0.1], control_observed=control, control_background=control)
    expected = optimize.brentq(lambda mu: compute_poisson_cls(count, 0.1, mu) - 0.05, 0, 10)
    assert hm.upper_limit(model, expected=False).observed == approx(expected, rel=1e-3)
    known_z = stats.norm.isf(stats.poisson.sf(count - 1, 0.1))
    assert known_z - 0.01 < hm.significance(model).z <= known_z + 1e-4


@pytest.mark.parametrize(("shape", "control"), [("template", [1e8]), ("free", [1e8, 1e8])])
def test_free_factors_of_several_bins_tend_to_the_known_background(shape, control):
    bins = [1, 0], [1, 0.5], [0.1, 0.1]
    known = hm.Binned(*bins)
    model = hm.Binned(*bins, control_observed=control, control_background=control, shape=shape)
    limit, expected = hm.upper_limit(model), hm.upper_limit(known)
    assert limit.observed == approx(expected.observed, rel=1e-3)
    assert is_decided_by_fixed_model(limit)
    assert all(limit.expected[sigma] > 0.999 * edge for sigma, edge in expected.expected.items())
    assert hm.significance(model).z == approx(hm.significance(known).z, abs=1e-3)


@pytest.mark.parametrize(
    ("model", "method"),
    [
        (hm.Binned([2, 1], [1, 2], [2, 1], control_observed=[50], control_background=[50]), "auto"),
        (hm.Binned([2, 1], [1, 2], [1.99, 1]), "toys"),
    ],
)
def test_negligible_excess_does_not_tie_with_every_deficit(model, method):
    expected = hm.significance(hm.Binned([2, 1], [1, 2], [2, 1])).z
    assert hm.significance(model, method).z == approx(expected, abs=0.1)


def build_control_region_model(count, background, control_count, *signal_modifiers):
    return build_model(
        [count, control_count],
        [1, 0],
        [background, control_count],
        signal_modifiers,
        [hm.NormFactor("k")],
    )


def test_free_factor_and_systematic_are_both_fixed():
    model = build_control_region_model(1, 0.1, 1e8, hm.Lumi(1e-4))
    assert hm.upper_limit(model, expected=False).observed == approx(4.650, abs=1e-3)


def test_negligible_systematic_leaves_the_ties_of_a_small_control_region():
    plain, varied = (
        hm.significance(build_control_region_model(3, 0.5, 2, *modifiers))
        for modifiers in ([], [hm.Lumi(1e-4)])
    )
    assert varied.z == approx(plain.z, abs=1e-3)


def test_asymptotic_limit_is_continuous_with_the_exact_one():
    limit = hm.upper_limit(hm.Counting(400, 400, background_error=0.04))
    expected = optimize.brentq(lambda mu: compute_poisson_cls(400, 400, mu) - 0.05, 0, 100)
    assert (limit.method, limit.observed) == ("cls-asymptotic", approx(expected))


@pytest.mark.parametrize(
    "model",
    [
        hm.Counting(380, 400, background_error=20),
        build_control_region_model(380, 400, 1000),
        build_model([900] * 4, [9, 20, 30, 40], [880] * 4, [], [hm.StatError([0.1] * 4)]),
    ],
)
def test_fixed_model_is_skipped_at_large_counts(model, monkeypatch):
    monkeypatch.setattr(fixed_nuisances, "build_fixed_context", pytest.fail)
    asymptotic = hm.upper_limit(model, "cls-asymptotic")
    assert hm.upper_limit(model).observed == approx(asymptotic.observed)
    assert max(hm.significance(model).z, 0) == approx(hm.significance(model, "asymptotic").z)


@pytest.mark.parametrize("clip", [True, False])
def test_best_fit_without_background_is_not_refused(clip):
    """The control bin pulls the first bin's background to 0, or below it without `clip`."""
    shape = hm.HistoSys("shape", up=[0.0, 1100], down=[2.0, 900])
    samples = [
        hm.Sample("signal", [1, 0], [hm.NormFactor("mu")]),
        hm.Sample("background", [1, 1000], [shape], clip=clip),
    ]
    model = hm.Model(hm.Channel("SR", [2, 1115], samples))
    limit = hm.upper_limit(model, expected=False, precision=0.03)
    toys = hm.upper_limit(model, "cls-toys", expected=False, precision=0.03)
    known = hm.upper_limit(hm.Counting(2, 0)).observed
    assert limit.observed == approx(max(known, toys.observed) if clip else toys.observed)


def test_jump_to_another_mode_does_not_hide_the_ties():
    """At the limit the nuisance is in its other minimum, which barely changes the background."""
    shape = hm.HistoSys("shape", up=[0.322, 3382.5], down=[0.2928, 3381.5])
    model = build_model([1, 3480], [0.335, 0], [0.322, 3246.3], [], [shape])
    expected = optimize.brentq(lambda mu: compute_poisson_cls(1, 0.322, 0.335 * mu) - 0.05, 0, 30)
    assert hm.upper_limit(model, expected=False).observed == approx(expected, rel=1e-3)


def test_goodness_of_fit_keeps_ties():
    result = hm.goodness_of_fit(hm.Counting(1, 0.1, background_error=1e-5).fix(mu=0))
    assert result.pvalue == approx(stats.poisson.sf(0, 0.1), abs=3 * result.error)
    assert is_decided_by_fixed_model(result)


def test_region_keeps_ties():
    def compute_region(*modifiers):
        first = hm.Sample("first", [1, 0], [hm.NormFactor("a"), *modifiers])
        second = hm.Sample("second", [0, 1], [hm.NormFactor("b"), *modifiers])
        model = hm.Model(hm.Channel("SR", [0, 0], [first, second]), ["a", "b"])
        axis = np.linspace(0, 4, 9)
        return hm.region(model, "fc", cl=0.9, grid={"a": axis, "b": axis})

    known, varied = compute_region(), compute_region(hm.Lumi(1e-4))
    assert is_decided_by_fixed_model(varied)
    is_near_boundary = abs(known.level - 0.9) < 0.07
    assert varied.level[is_near_boundary] == approx(known.level[is_near_boundary], abs=0.02)


def test_region_with_a_free_factor_and_a_systematic_keeps_ties():
    def compute_levels(*modifiers):
        samples = [
            hm.Sample("first", [1, 0, 0], [hm.NormFactor("a"), *modifiers[1:]]),
            hm.Sample("second", [0, 1, 0], [hm.NormFactor("b")]),
            hm.Sample("background", [0.1, 0.1, 1e8], modifiers[:1]),
        ]
        model = hm.Model(hm.Channel("SR", [0, 0, 1e8], samples), ["a", "b"])
        axis = np.linspace(0, 4, 5)
        return hm.region(model, "fc", cl=0.9, grid={"a": axis, "b": axis}).level

    known, varied = compute_levels(), compute_levels(hm.NormFactor("k"), hm.Lumi(1e-4))
    is_near_boundary = abs(known - 0.9) < 0.08
    assert is_near_boundary.any()
    assert varied[is_near_boundary] == approx(known[is_near_boundary], abs=0.01)


def test_folded_model_has_the_yields_of_the_fixed_model():
    signal_modifiers = [hm.Lumi(0.1), hm.AdditiveStatError([0.3, 0.1])]
    background_modifiers = [
        hm.ShapeFactor("free"),
        hm.HistoSys("shape", up=[5, 9], down=[3.5, 6]),
        hm.StatError([0.4, 0.5]),
    ]
    model = build_model([5, 6], [1, 2], [4, 7], signal_modifiers, background_modifiers)
    point = {name: 0.6 + 0.1 * index for index, name in enumerate(model.parameters)}
    folded = fold_parameters(model, point, find_constrained_nuisances(model))
    assert list(folded.parameters) == ["mu", "free[0]", "free[1]"]
    moved = {"mu": 3.0, "free[1]": 0.2}
    assert folded.expected(moved)["SR"] == approx(model.expected(point | moved)["SR"])


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(seed, marks=() if seed in (10, 11, 12) else pytest.mark.study)
        for seed in range(10 * len(tiny_systematics.KINDS))
    ],
)
def test_negligible_systematic_moves_no_default_answer(seed):
    models = tiny_systematics.build_model_pair(seed)
    tested_value = 0.8 * hm.upper_limit(models[0], "cls-asymptotic").observed
    for quantity in QUANTITIES:
        (known, known_errors), (varied, errors) = (
            np.transpose(tiny_systematics.list_answers(model, quantity, tested_value))
            for model in models
        )
        scale = np.ptp(known) if quantity == "interval" else known
        tolerance = 4 * np.hypot(known_errors, errors) + 1e-3 * scale
        assert (abs(varied - known) <= tolerance).all(), (quantity, known, varied)

"""Densities against SciPy's adaptive quadrature and distributions."""

import itertools

import numpy as np
import pytest
from scipy import integrate, stats

import hepmodels as hm
from hepmodels.expressions.calculus import Derivative
from hepmodels.expressions.tree import evaluate_tree, sort_topologically

UNEVEN_EDGES = np.array([1, 1.5, 2.5, 3, 6])


def compute_integrals(text, edges, normalize=False, **values):
    return hm.Density(text, edges, normalize=normalize).compute_factor(values, "", len(edges) - 1)


def integrate_adaptively(function, edges):
    pairs = itertools.pairwise(edges)
    return np.array([integrate.quad(function, *pair, epsabs=0, epsrel=1e-13)[0] for pair in pairs])


@pytest.mark.parametrize("a", [-2.0, 0.0, 1e-9, 0.03, 0.099, 0.101, 1.0, 1 + 1e-9, 3.5])
@pytest.mark.parametrize("edges", [UNEVEN_EDGES, np.arange(1.0, 6), UNEVEN_EDGES[:2]], ids=len)
@pytest.mark.parametrize(
    ("text", "function"),
    [
        ("exp(1 - a * x)", lambda x, a: np.exp(1 - a * x)),
        ("(x / 2)**-a", lambda x, a: (x / 2) ** -a),
        ("(1 - x / 7)**a", lambda x, a: (1 - x / 7) ** a),
        ("30 + a * x - a * x**2 / 4", lambda x, a: 30 + a * x - a * x**2 / 4),
        ("2 * gaussian(x, a, 0.7) + 1e-3", lambda x, a: 2 * stats.norm.pdf(x, a, 0.7) + 1e-3),
        ("1 / ((x - a)**2 + 9)", lambda x, a: 1 / ((x - a) ** 2 + 9)),
    ],
)
def test_integrals_match_adaptive_quadrature(text, function, edges, a):
    expected = integrate_adaptively(lambda x: function(x, a), edges)
    assert compute_integrals(text, edges, a=a) == pytest.approx(expected, rel=1e-11)
    assert compute_integrals(text, edges, True, a=a) == pytest.approx(
        expected / expected.sum(), rel=1e-11
    )


@pytest.mark.parametrize("text", ["gaussian(x, a, b)", "b * exp(-a * x)", "x**a", "a + b * x**3"])
def test_closed_forms_use_no_quadrature(text):
    tree = hm.Density(text, UNEVEN_EDGES, normalize=False).tree
    assert all(node.operation != "sum" for node in sort_topologically([tree]))


def test_far_tails_keep_relative_accuracy():
    edges = np.array([-30, -29, -8, 0.5, 8, 29, 30])
    upper, lower = -np.diff(stats.norm.sf(edges)), np.diff(stats.norm.cdf(edges))
    expected = np.where(edges[:-1] > 0, upper, lower)
    assert compute_integrals("gaussian(x, a, 1)", edges, a=0) == pytest.approx(
        expected, rel=1e-11, abs=0
    )
    steep = compute_integrals("exp(-a * x)", [5000, 5001, 5100, 5101], True, a=2)
    assert steep[2] == pytest.approx(np.exp(-200) * -np.expm1(-2), rel=1e-11, abs=0)


def test_a_power_law_from_zero():
    assert compute_integrals("x**a", [0, 1, 4], a=-0.5) == pytest.approx([2, 2])


@pytest.mark.parametrize("a", [0, 1e-7, 0.033, 0.034, 0.2])
def test_derivatives_of_a_nearly_flat_exponential(a):
    differentiate = Derivative("a")
    tree = hm.Density("exp(a * x)", UNEVEN_EDGES, normalize=False).tree
    expected = integrate_adaptively(lambda x: x**2 * np.exp(a * x), UNEVEN_EDGES)
    assert evaluate_tree(differentiate(differentiate(tree)), {"a": a}) == pytest.approx(
        expected, rel=1e-11
    )


def make_model(density):
    sample = hm.Sample("s", 100, [hm.NormFactor("mu"), density])
    return hm.Model(hm.Channel("SR", np.ones(4), [sample]))


def test_single_yield_is_broadcast_to_all_bins():
    assert make_model(hm.Density("1", UNEVEN_EDGES)).expected()["SR"] == pytest.approx(
        [10, 20, 10, 60]
    )


def test_inaccurate_quadrature_raises():
    peak = "1 / ((x - 4 * mu)**2 + 0.04)"
    with pytest.raises(hm.ModelError, match="increase 'points'"):
        make_model(hm.Density(peak, UNEVEN_EDGES))
    mass = np.diff(np.arctan((UNEVEN_EDGES - 4) / 0.2))
    expected = make_model(hm.Density(peak, UNEVEN_EDGES, points=100)).expected()["SR"]
    assert expected == pytest.approx(100 * mass / mass.sum())


def test_inaccurate_quadrature_at_the_best_fit_raises():
    def make_peak_model(point_count):
        peak = hm.Density(
            "1 / ((x - 4)**2 + w**2)", UNEVEN_EDGES, [hm.NormFactor("w", 3)], points=point_count
        )
        return make_model(peak)

    accurate = make_peak_model(100).asimov(w=0.3)
    assert hm.fit(accurate).values["w"] == pytest.approx(0.3)
    with pytest.raises(hm.ModelError, match="increase 'points'"):
        hm.fit(make_peak_model(12).with_observed(accurate.observed))


@pytest.mark.parametrize(
    ("text", "edges", "options", "message"),
    [
        ("x", [1, 2, 2, 3, 4], {}, "increasing order"),
        ("x", [1, 2, 3], {}, "'yields' has 2 bins"),
        ("x", UNEVEN_EDGES, {"points": 0}, "'points' must be"),
        ("c * x", UNEVEN_EDGES, {"constants": {"c": [1, 2, 3, 4]}}, "must be a scalar"),
        ("1 + sqrt(x - 2 * mu)", UNEVEN_EDGES, {}, r"not finite.*\n.*\n {8}\^{16}$"),
        ("gaussian(x, 1000 * mu, 1)", UNEVEN_EDGES, {}, "not finite"),
        ("10 + (x - 2)**-3", UNEVEN_EDGES, {}, "has a pole"),
        ("gaussian(mu, 2, 1)", UNEVEN_EDGES, {}, "does not use x"),
        (
            "exp(-x)",
            UNEVEN_EDGES,
            {"parameters": [hm.Parameter("x")]},
            "denotes a constant or the variable x",
        ),
    ],
)
def test_invalid_densities_raise(text, edges, options, message):
    with pytest.raises(hm.ModelError, match=message):
        make_model(hm.Density(text, edges, **options))


def test_exponential_is_finite_in_a_wide_overflow_bin():
    edges = np.array([0, 2, 5, 13_000])
    density = hm.Density("exp(-k * x)", edges, [hm.Parameter("k", 0.01)])
    counts = -1000 * np.diff(np.exp(-0.4 * edges))
    model = hm.Model(hm.Channel("SR", counts, [hm.Sample("b", 1000, [density])]), poi="k")
    assert hm.fit(model).values["k"] == pytest.approx(0.4)


def test_a_kink_can_be_integrated():
    density = hm.Density("exp(-abs(x - 2 * mu))", UNEVEN_EDGES, points=1000)
    mass = np.diff(stats.laplace(2).cdf(UNEVEN_EDGES))
    assert make_model(density).expected()["SR"] == pytest.approx(100 * mass / mass.sum(), rel=2e-6)


def test_a_parameter_called_x_is_not_the_variable():
    model = make_model(hm.Density("exp(-k * x)", UNEVEN_EDGES, [hm.Parameter("k", 0.5)]))
    renamed = hm.rename(model, parameters={"k": "x"})
    assert renamed.expected()["SR"] == pytest.approx(model.expected()["SR"])

"""Diagnostics against closed forms, independent refits and dense linear algebra."""

import math
from dataclasses import astuple

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

import hepmodels as hm
from hepmodels.fitting import best_fit, chord_method, local
from tests.support.formula_models import make_bump_model
from tests.support.random_models import make_large_model, make_random_model
from tests.support.references import get_data_path

MU = hm.NormFactor("mu")


def make_linear_model(observed=10_300):
    """Build one bin of 100 mu + 10,000 + 200 a + 50 b, so mu = (n - background) / 100."""
    a = hm.HistoSys("a", up=[10_200], down=[9_800])
    b = hm.HistoSys("b", up=[10_050], down=[9_950])
    samples = [hm.Sample("signal", [100], [MU]), hm.Sample("background", [10_000], [a, b])]
    return hm.Model(hm.Channel("SR", [observed], samples))


def make_known_background_model(observed, background):
    """Build a model with known backgrounds and no free parameter."""
    return hm.Binned(observed=observed, signal=np.ones(len(observed)), background=background).fix(
        mu=0
    )


def test_pulls_of_a_linear_model():
    pull = hm.pulls(make_linear_model().fix(mu=0, b=0))["a"]
    alpha = optimize.brentq(lambda a: 200 - 10_300 * 200 / (10_000 + 200 * a) + a, 0, 3)
    assert pull.pull == approx(alpha, rel=1e-6)
    assert pull.constraint == approx((1 + 10_300 * (200 / (10_000 + 200 * alpha)) ** 2) ** -0.5)


def test_pulls_are_measured_from_the_auxiliary_datum():
    model = hm.PoissonNormal(n_on=17, n_off=16, tau=2)
    pulls = hm.pulls(model)
    assert (pulls["b"].nominal, pulls["b"].width) == (8, 2)
    assert pulls["mu"].pull is None
    assert hm.pulls(make_linear_model().with_observed(a=0.7))["a"].pull == approx(0, abs=1e-6)


def test_errors_on_a_bound_are_one_sided():
    model = hm.Counting(observed=2, background=10)
    up = optimize.brentq(lambda mu: 2 * (mu - 2 * math.log1p(mu / 10)) - 1, 0, 5)
    pull = hm.pulls(model)["mu"]
    assert (pull.value, pull.down, pull.up) == approx((0, 0, up), rel=1e-4)
    # The unmodified Hessian would give 7.1.
    channel = hm.yields(model)["SR"]
    assert channel.total.errors == approx([up], rel=0.01)
    assert channel.background.errors == [0]


def test_a_nuisance_correlated_with_a_poi_at_its_bound_gets_minos_errors():
    model = make_linear_model(9_700)
    minos = hm.fit(model, minos="a").minos["a"]
    pull = hm.pulls(model)["a"]
    assert (-pull.down, pull.up) == approx(minos, rel=1e-3)


@pytest.mark.parametrize("observed", [10_300, 9_700])
def test_impacts_and_breakdown_of_a_linear_model(observed):
    """The results also hold at the bound mu = 0, where a bounded fit would give impacts of 0."""
    impacts = hm.impacts(make_linear_model(observed))
    assert list(impacts) == ["a", "b"]
    assert impacts.estimate.value == approx((observed - 10_000) / 100)
    assert (impacts["a"].up, impacts["a"].prefit_down, impacts["b"].down) == approx((-2, 2, 0.5))
    assert bool(impacts.notes) == (observed < 10_000)
    breakdown = hm.breakdown(make_linear_model(observed), {"first": "a", "second": ["b"]})
    expected = [
        math.sqrt(observed + 200**2 + 50**2),
        math.sqrt(observed),
        math.hypot(200, 50),
        200,
        50,
    ]
    actual = [50 * (component.down + component.up) for _, component in breakdown.list_components()]
    assert actual == approx(expected, rel=1e-3)


@pytest.mark.parametrize("seed", range(4))
def test_impacts_equal_independent_refits(seed):
    model = make_random_model(seed, combine_stages=seed % 2, events=100)
    free = model.with_parameters(mu={"bounds": (None, None)})
    impacts, best = hm.impacts(model), hm.fit(free)
    for name in list(impacts)[:4]:
        shifted = hm.fit(free.fix({name: best.values[name] + impacts[name].pull.up}))
        assert impacts[name].up == approx(shifted.values["mu"] - best.values["mu"], abs=1e-5)


@pytest.mark.parametrize("seed", range(12))
def test_the_chord_method_gives_the_impacts_of_newton_fits(seed, monkeypatch):
    model = make_random_model(seed, combine_stages=seed % 2, events=[5, 100, 1000][seed % 3])
    if seed >= 6:  # One nuisance is fitted at a bound, and another just inside one.
        best = hm.fit(model.with_parameters(mu={"bounds": (None, None)})).values
        global_names = [name for name in best if model.parameters[name].init == 0][:2]
        for name, gap in zip(global_names, (-0.02, 0.02), strict=True):
            model = model.with_parameters(**{name: {"bounds": (-9, best[name] + gap), "init": -3}})
    results = []
    for threshold in (math.inf, 0):
        monkeypatch.setattr(chord_method, "MIN_GLOBAL_PARAMETERS", threshold)
        results.append(hm.impacts(model))
    for name in results[0]:
        newton, chord = (astuple(impacts[name])[:4] for impacts in results)
        assert chord == approx(newton, abs=1e-4 * results[0].estimate.up), name


def test_shifts_are_clipped_to_the_bounds():
    background = hm.Sample("b", [4], [hm.ShapeSys("stat", [6])])
    model = hm.Model(hm.Channel("SR", [20], [hm.Sample("s", [1], [MU]), background]))
    impact = hm.impacts(model)["stat[0]"]
    assert 0 < impact.pull.down < 1 < impact.pull.up
    assert (impact.up, impact.down) == approx((-4 * impact.pull.up, 4 * impact.pull.down))
    assert impact.prefit_up == approx(-6)
    assert impact.prefit_down is None  # The auxiliary count has zero likelihood at 0.


def test_impacts_use_asimov_data_if_no_events_are_observed():
    impacts = hm.impacts(hm.Counting(observed=0, background=3, background_error=0.3))
    assert "Asimov" in impacts.notes[0]
    assert next(iter(impacts.parameters.values())).prefit_up == approx(-0.3, rel=1e-4)


def test_a_deficit_outside_the_bounds_does_not_replace_the_fitted_peak():
    model = make_bump_model()
    assert hm.breakdown(model).estimate == approx(hm.fit(model).values["mu"], rel=1e-4)


def test_impacts_of_many_bins_are_linear_beyond_the_leading_ones(monkeypatch):
    model = make_large_model(40, nuisance_count=5)
    exact = hm.impacts(model)
    monkeypatch.setattr(best_fit, "MAX_PER_BIN_REFITS", 10)
    approximate = hm.impacts(model)
    linear = [name for name in approximate if not approximate[name].refitted]
    assert len(linear) == 30
    assert "linear" in approximate.notes[-1]
    for name in linear:
        spans = [impacts[name].up - impacts[name].down for impacts in (approximate, exact)]
        assert spans[0] == approx(spans[1], rel=0.1, abs=1e-3 * exact.estimate.up)


@pytest.mark.parametrize("seed", range(6))
def test_correlations_and_yields_equal_dense_algebra(seed):
    model = make_random_model(seed, combine_stages=seed % 2, events=100).asimov(mu=1)
    best, yields, correlations = hm.fit(model), hm.yields(model), hm.correlations(model)
    assert correlations.matrix == approx(best.correlation, abs=1e-6)

    def check_prediction(prediction, function):
        def compute_entries(values):
            return np.append(function(values), function(values).sum())

        steps = [
            ({name: value + 1e-6}, {name: value - 1e-6}) for name, value in best.values.items()
        ]
        jacobian = (
            np.array(
                [
                    compute_entries(best.values | above) - compute_entries(best.values | below)
                    for above, below in steps
                ]
            )
            / 2e-6
        )
        errors = np.sqrt(np.einsum("ia,ij,ja->a", jacobian, best.covariance, jacobian))
        assert [*prediction.values, prediction.sum] == approx(
            compute_entries(best.values), rel=1e-5
        )
        assert [*prediction.errors, prediction.sum_error] == approx(errors, rel=1e-4)

    first, last = model.channels[0], model.channels[-1]
    check_prediction(yields[last.name].total, last.expected)
    check_prediction(
        yields[last.name].samples["fakes"],
        lambda values: last.samples[2].expected(values, last.name),
    )
    check_prediction(
        yields["c0"].background,
        lambda values: first.expected(values) - first.samples[3].expected(values, "c0"),
    )


def test_the_total_of_a_free_bin_has_the_error_of_its_count():
    wide = hm.NormSys("wide", up=1.5, down=1 / 1.5)
    model = hm.Model(hm.Channel("SR", [1e6], [hm.Sample("s", [1e6], [MU, wide])]))
    assert hm.yields(model)["SR"].total.sum_error == approx(1000, rel=1e-4)


def test_prefit_yields():
    channel = hm.yields(make_linear_model(), prefit=True)["SR"]
    assert (channel.total.sum, channel.total.sum_error) == approx((10_100, math.hypot(200, 50)))
    assert (channel.signals, channel.samples["signal"].sum_error) == (("signal",), 0)


def test_undetermined_yields_have_no_finite_error_but_their_sum_has():
    twins = [hm.Sample(name, [50, 50], [hm.NormFactor(name)]) for name in ("k1", "k2")]
    model = hm.Model(hm.Channel("SR", [150, 100], [hm.Sample("s", [10, 0], [MU]), *twins]))
    channel = hm.yields(model)["SR"]
    assert channel.samples["k1"].sum_error == math.inf
    assert channel.background.errors == approx([10, 10], rel=1e-4)
    assert "+- inf" in repr(hm.yields(model))
    assert r"\pm \infty$" in hm.yields(model).to_latex()
    assert hm.correlations(model).names == ("mu",)
    with pytest.raises(hm.MethodError, match="do not determine k1, k2"):
        hm.correlations(model, ["k1", "k2"])
    assert hm.pulls(model)["k1"].summary == "undetermined"
    assert hm.impacts(model)["k1"].size == 0
    with pytest.raises(hm.MethodError, match="do not determine"):
        hm.impacts(model, poi="k1")


def test_goodness_of_fit_at_high_counts_is_the_g_test():
    observed, background = [130, 180, 290], [100, 200, 300]
    result = hm.goodness_of_fit(make_known_background_model(observed, background))
    g = stats.power_divergence(observed, background, lambda_="log-likelihood").statistic
    assert (result.method, result.dof) == ("asymptotic", 3)
    assert (result.statistic, result.pvalue) == approx((g, stats.chi2.sf(g, 3)))


def test_goodness_of_fit_at_low_counts_equals_enumeration():
    def compute_deviance(n, mean):
        return 2 * (stats.poisson.logpmf(n, n) - stats.poisson.logpmf(n, mean))

    first, second = np.ogrid[:30, :30]
    is_in_tail = compute_deviance(first, 0.4) + compute_deviance(second, 1.1) >= compute_deviance(
        2, 0.4
    ) + compute_deviance(0, 1.1)
    exact = np.sum(is_in_tail * stats.poisson.pmf(first, 0.4) * stats.poisson.pmf(second, 1.1))
    result = hm.goodness_of_fit(make_known_background_model([2, 0], [0.4, 1.1]), toys=20_000)
    assert result.method == "toys"
    assert abs(result.pvalue - exact) < 4 * result.error
    assert (
        abs(
            hm.goodness_of_fit(make_known_background_model([2, 0], [0.4, 1.1]), "asymptotic").pvalue
            - exact
        )
        > 0.02
    )


def test_toys_with_nuisances_follow_the_chi_square():
    model = make_random_model(3, events=3000, channel_count=2, bin_count=4).fix(mu=0.5)
    toys, chi2 = hm.goodness_of_fit(model, "toys"), hm.goodness_of_fit(model, "asymptotic")
    assert stats.kstest(toys.distribution.statistic, "chi2", [chi2.dof]).pvalue > 1e-3
    assert toys == hm.goodness_of_fit(model, "toys")


def test_goodness_of_fit_resumes_from_a_checkpoint(tmp_path):
    class FailingExecutor:
        def submit(self, *_):
            pytest.fail("a finished task ran again")

    model = make_linear_model().fix(mu=0)
    options = {"toys": 200, "checkpoint": tmp_path / "toys.db"}
    first = hm.goodness_of_fit(model, "toys", **options)
    assert hm.goodness_of_fit(model, "toys", executor=FailingExecutor(), **options) == first


def test_degrees_of_freedom():
    assert (
        hm.goodness_of_fit(make_linear_model(9_700), "asymptotic").dof == 1
    )  # mu is at its bound.
    assert hm.goodness_of_fit(make_known_background_model([12, 0], [10, 0]), "toys").statistic > 0
    all_fixed = hm.goodness_of_fit(make_linear_model(10_400).fix(mu=0, a=2), "asymptotic")
    assert (all_fixed.dof, all_fixed.statistic) == (1, approx(0, abs=1e-9))
    with pytest.raises(hm.MethodError, match="fits any data"):
        hm.goodness_of_fit(make_linear_model())


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hm.pulls("model.json"), "hepmodels.load"),
        (lambda: hm.pulls(make_linear_model())["A"], "did you mean 'a'"),
        (lambda: hm.impacts(make_linear_model().fix(mu=1)), "is fixed"),
        (lambda: hm.breakdown(make_linear_model(), {"g": ["c"]}), "group 'g': no parameter 'c'"),
        (lambda: hm.breakdown(make_linear_model(), ["a"]), "must map"),
        (lambda: hm.correlations(make_linear_model().fix(a=0), "a"), "not fixed"),
        (lambda: hm.goodness_of_fit(make_linear_model(), "toy"), "did you mean 'toys'"),
        (lambda: hm.goodness_of_fit(make_linear_model(), toys=0), "an integer"),
    ],
)
def test_invalid_arguments_raise(call, message):
    with pytest.raises(hm.ModelError, match=message):
        call()


def test_a_published_model_with_the_poi_at_its_bound_has_nonzero_impacts():
    impacts = hm.impacts(hm.load(get_data_path("histfactory", "atlas_sbottom_A_1300_205_60.json")))
    assert impacts.estimate.value < 0
    assert next(iter(impacts)) == "ttbar_PS"


def test_toys_of_a_very_nonlinear_likelihood_need_no_fallback(monkeypatch):
    model = hm.load(get_data_path("histfactory", "atlas_compressed_150_135_nomsig.json"))
    monkeypatch.delattr(local, "minimize_with_migrad")
    assert hm.goodness_of_fit(model, toys=40).failed_toys == 0


def test_one_sided_systematics_select_toys():
    def select_method(down):
        shape = hm.HistoSys("a", up=[1100, 2000], down=down)
        samples = [hm.Sample("s", [1, 1], [MU]), hm.Sample("b", [1000, 2000], [shape])]
        return hm.goodness_of_fit(
            hm.Model(hm.Channel("SR", [1000, 2000], samples)).fix(mu=0), toys=50
        ).method

    assert (select_method([900, 2000]), select_method([1100, 2000])) == ("asymptotic", "toys")

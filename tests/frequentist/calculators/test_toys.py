"""Importance-sampled toys, compared with exact sums, unweighted toys and references."""

import re

import numpy as np
import pytest
from pytest import approx
from scipy import stats

import hepmodels as hm
from hepmodels.fitting.local import find_local_minima, find_local_minimum
from hepmodels.frequentist.calculators.empirical import statistic_splines
from hepmodels.inference.context import InferenceContext
from hepmodels.likelihood.likelihood import Likelihood
from tests.support.plain_toys import compute_unweighted_cls
from tests.support.random_models import make_random_model
from tests.support.references import get_data_path, load_reference
from tests.support.stress_models import make_stress_model

WORKSPACES = load_reference("workspaces")["cases"]
TWO_BINS = hm.Binned([9, 3], [1, 1], [2, 3])
UNCERTAIN_COUNT = hm.Counting(3, 2, background_error=0.5, signal_error=0.1)


def make_three_bin_model(inputs):
    theta = hm.NormFactor(
        "theta", constraint=hm.GaussianConstraint(inputs["aux"], inputs["aux_sigma"])
    )
    samples = [
        hm.Sample("s", inputs["s"], [hm.NormFactor("mu")]),
        hm.Sample("b", inputs["b"], [theta]),
    ]
    return hm.Model([hm.Channel("SR", inputs["n"], samples)])


def test_three_bin_references():
    for case in load_reference("cls_three_bin")["cases"]:
        model, expected = make_three_bin_model(case["inputs"]), case["value"]
        assert hm.upper_limit(model, "cls-asymptotic").observed == approx(
            expected["asymptotic"], abs=1e-4
        )
        result = hm.upper_limit(model, "cls-toys", expected=False)
        assert result.observed == approx(expected["toys"], rel=case["tolerance"]["rel_toys"])


@pytest.mark.parametrize(
    "case", [case for case in WORKSPACES if "toy_limit" in case], ids=lambda case: case["file"]
)
def test_the_default_limit_of_published_likelihoods(case):
    model = hm.load(get_data_path("histfactory", case["file"]))
    result = default = hm.upper_limit(model)
    value, error = case["toy_limit"]
    assert (result.method, result.failed_toys) == ("cls-toys", 0)
    if default.observed > value + 4 * np.hypot(error, default.error):
        assert "fixed_nuisances" in [note.code for note in default.notes]
        result = hm.upper_limit(model, "cls-toys")  # The reference is the plain convention.
    assert result.error <= 0.0101 * result.observed
    assert abs(result.observed - value) < 4 * np.hypot(error, result.error)


@pytest.mark.parametrize(
    "model",
    [
        hm.Binned([0, 3], [1, 1], [0, 3]),  # Background-only toys have 0 in the first bin.
        hm.Binned([25, 12], [1, 1], [2, 3]),  # They do not reach a large excess,
        hm.Binned([0, 0], [1, 2], [9, 12]),  # or a large deficit.
        hm.OnOff(5, 2, tau=0.5),
    ],
)
def test_limits_equal_exact_ones(model):
    toys, exact = hm.upper_limit(model, "cls-toys"), hm.upper_limit(model, "cls-exact")
    assert abs(toys.observed - exact.observed) < 4 * toys.error + 1e-3
    for sigma, edge in exact.expected.items():
        assert abs(toys.expected[sigma] - edge) < 4 * toys.expected_errors[sigma] + 0.005 * edge
    high_precision = hm.upper_limit(model, hm.CLs(hm.Toys(10_000)))
    assert high_precision.expected[0] == approx(exact.expected[0], rel=0.05)
    assert list(toys.expected.values()) == sorted(toys.expected.values())


@pytest.mark.parametrize("construction", [hm.FeldmanCousins, hm.Neyman])
def test_intervals_equal_exact_ones(construction):
    model = hm.OnOff(12, 6, tau=2)
    toys, exact = (
        hm.interval(model, construction(calculator)) for calculator in (hm.Toys(), hm.Exact())
    )
    assert abs(toys.lower - exact.lower) < 4 * toys.lower_error
    assert abs(toys.upper - exact.upper) < 4 * toys.upper_error


@pytest.mark.parametrize(
    "model",
    [UNCERTAIN_COUNT, hm.PoissonNormal(4, 6.2, tau=2), make_random_model(2, bin_count=1, events=4)],
)
def test_reweighted_toys_agree_with_unweighted_toys(model):
    result = hm.upper_limit(model, hm.CLs(hm.Toys(precision=0.005)), expected=False)
    unweighted, error = compute_unweighted_cls(model, result.observed, 5000)
    assert abs(unweighted - 0.05) < 4 * np.hypot(error, 0.05 * 4 * 0.005)
    hypotest = hm.hypotest(model, result.observed, "cls-toys")
    assert abs(unweighted - hypotest.cls) < 4 * np.hypot(error, hypotest.error)


@pytest.mark.parametrize(
    "compute_with_error",
    [
        lambda seed: (lambda result: (result.observed, result.error))(
            hm.upper_limit(UNCERTAIN_COUNT, "cls-toys", expected=False, seed=seed)
        ),
        lambda seed: (lambda result: (result.pvalue, result.error))(
            hm.significance(TWO_BINS, hm.Toys(2000), seed=seed)
        ),
    ],
    ids=["limit", "significance"],
)
def test_the_reported_error_matches_the_std_of_50_seeds(compute_with_error):
    values, errors = np.array([compute_with_error(seed) for seed in range(50)]).T
    low, high = np.sqrt(stats.chi2.ppf([0.001, 0.999], 49) / 49)
    assert low < values.std(ddof=1) / np.sqrt(np.mean(errors**2)) < high


def test_band_errors_of_a_limit_match_the_std_over_seeds():
    model = hm.Counting(12, 10, background_error=2)
    limits = [hm.upper_limit(model, hm.CLs(hm.Toys(1000)), seed=seed) for seed in range(30)]
    low, high = np.sqrt(stats.chi2.ppf([0.0005, 0.9995], 29) / 29)
    for sigma in (-1, 0, 1):
        edges, errors = np.array(
            [(result.expected[sigma], result.expected_errors[sigma]) for result in limits]
        ).T
        assert low < edges.std(ddof=1) / np.sqrt(np.mean(errors**2)) < high


def test_significances_above_five_sigma_require_few_toys():
    for observed in ([12, 7], [30, 20]):
        model = hm.Binned(observed, [1, 1], [2, 3])
        result, exact = (
            hm.significance(model, hm.Toys(precision=0.1)),
            hm.significance(model, "exact"),
        )
        assert result.z > 5
        assert result.toys < 50_000
        assert abs(result.pvalue - exact.pvalue) < 4 * result.error < 0.4 * result.pvalue


def test_a_deficit_has_a_p_value_above_a_half():
    model = hm.Binned([1, 1], [1, 1], [2, 3])
    result, exact = hm.significance(model, hm.Toys(4000)), hm.significance(model, "exact")
    assert 0.5 < exact.pvalue < 1
    assert abs(result.pvalue - exact.pvalue) < 4 * result.error


def test_toys_are_drawn_at_the_conditional_fit():
    samples = [
        hm.Sample("s", [1, 0], [hm.NormFactor("mu")]),
        hm.Sample("b", [1, 1], [hm.NormFactor("k")]),
    ]
    context = InferenceContext(hm.Model([hm.Channel("SR", [8, 8], samples)]))
    mean = context.likelihood.compute_means(
        context.fit_generating_parameters(context.nonnegative_profile, 0.0)
    )
    toys = context.likelihood.draw_datasets(np.tile(mean, (10_000, 1)), np.random.default_rng(0))
    assert toys.mean(axis=0) == approx([8, 8], abs=4 * np.sqrt(8 / 10_000))


def test_a_fixed_toy_count_is_used_and_a_seed_is_reproducible():
    first, repeated, other = (
        hm.upper_limit(UNCERTAIN_COUNT, hm.CLs(hm.Toys(700)), seed=seed) for seed in (1, 1, 2)
    )
    assert first == repeated
    assert first.toys == 700
    assert first.observed != other.observed
    distribution = first.distribution
    in_tail = distribution.statistic >= distribution.observed
    assert distribution.weights["null"][in_tail].sum() / distribution.weights["background"][
        in_tail
    ].sum() == approx(0.05, rel=0.05)


def test_failed_toys_are_counted_and_many_are_an_error(monkeypatch):
    solve, failure_period = statistic_splines.find_global_minima, 200

    def solve_with_failures(likelihood, data, *args, **options):
        minima = solve(likelihood, data, *args, **options)
        minima.deviance[(data[:, -1] * 1e6).astype(int) % failure_period == 0] = np.nan
        return minima

    monkeypatch.setattr(statistic_splines, "find_global_minima", solve_with_failures)
    result = hm.upper_limit(UNCERTAIN_COUNT, hm.CLs(hm.Toys(3000)))
    assert 0 < result.failed_toys < 30
    assert f"{result.failed_toys} of 3000 toys" in result.notes[-1]
    failure_period = 10
    with pytest.raises(hm.ConvergenceError, match="toys failed"):
        hm.upper_limit(UNCERTAIN_COUNT, "cls-toys")


@pytest.mark.parametrize(
    "settings", [{"toys": 5}, {"toys": 1e4}, {"precision": 1}, {"toys": 500, "precision": 0.1}]
)
def test_invalid_settings_raise_model_error(settings):
    with pytest.raises(hm.ModelError):
        hm.Toys(**settings)


@pytest.mark.study
@pytest.mark.parametrize("case", WORKSPACES, ids=lambda case: case["file"])
def test_toy_fit_failure_rate_is_within_3_of_30000(case):
    model = hm.load(get_data_path("histfactory", case["file"]))
    context = InferenceContext(model)
    limit = hm.upper_limit(model, "cls-asymptotic", expected=False).observed
    likelihood, profile = Likelihood(model), context.nonnegative_profile
    # Toys at the best fit and at the limit, each fitted freely and at the limit.
    means = [
        likelihood.compute_means(profile.fit_at(value).theta) for value in (profile.estimate, limit)
    ]
    toys = likelihood.draw_datasets(np.tile(means, (7500, 1)), np.random.default_rng(0))
    splines = statistic_splines.SplineFitter.from_profile(
        profile, profile.bounds, np.array([limit]), 1e-6
    )(toys)
    failure_count = np.isnan(splines["statistics"]).sum()
    print(f"{case['file']}: {failure_count} of {2 * len(toys)} fits failed")
    assert failure_count <= 3


def test_a_strongly_excluded_value_requires_few_toys():
    result = hm.hypotest(hm.Counting(8, 5, background_error=1), 200)
    assert result.method == "cls-toys"
    assert result.error < 0.3 * result.cls < 1e-50
    assert result.toys < 10_000


def test_rounding_error_is_not_reported_as_monte_carlo_error():
    result = hm.upper_limit(hm.OnOff(0, 400, tau=10), "cls-toys", expected=False)
    assert result.summary == "2.996"


@pytest.mark.parametrize("seed", range(4))
def test_no_events_and_a_one_sided_systematic_give_the_poisson_limit(seed):
    # Every toy's auxiliary datum fits better than the observed 0, so hardly any is in the tail.
    loss = hm.NormSys("efficiency", up=0.98, down=0.98)
    samples = [hm.Sample("signal", [1.0], [hm.NormFactor("mu"), loss]), hm.Sample("rest", [0.01])]
    model = hm.Model(hm.Channel("SR", [0], samples))
    assert hm.hypotest(model, 4.0, seed=seed).cls == approx(np.exp(-4), rel=0.01)
    assert hm.upper_limit(model, seed=seed).observed == approx(np.log(20), rel=0.005)


def test_band_errors_of_a_hypotest_match_the_std_over_seeds():
    model = hm.Counting(24, 20, background_error=3, signal=8)
    results = [hm.hypotest(model, 1.0, hm.CLs(hm.Toys(400)), seed=seed) for seed in range(40)]
    for sigma in -1, 0, 1:
        reported_error = np.sqrt(
            np.mean([result.expected_errors[sigma] ** 2 for result in results])
        )
        assert np.std([result.expected[sigma] for result in results]) == approx(
            reported_error, rel=0.4
        )
    assert {result.toys for result in results} == {400}


@pytest.mark.parametrize("seed", [31, 43, 46, 83])
def test_loose_fits_on_nonlinear_yield_constraints_need_no_retry(seed):
    likelihood = Likelihood(make_stress_model(seed))
    best = find_local_minimum(likelihood, likelihood.data, likelihood.init, likelihood.bounds).theta
    toys = likelihood.draw_datasets(
        np.tile(likelihood.compute_means(best), (300, 1)), np.random.default_rng(0)
    )
    loose = find_local_minima(
        likelihood, toys, best, likelihood.bounds, tolerance=3e-3, retry=False
    )
    tight = find_local_minima(likelihood, toys, loose.theta, likelihood.bounds, retry=False)
    assert np.mean(loose.deviance - tight.deviance) < 2e-3


def test_a_limit_notes_excluded_subintervals():
    wave = hm.Formula("8 * sin(3 * mu)**2 + mu", [hm.Parameter("mu", 0.1, (0, 20))])
    samples = [hm.Sample("signal", [1.0], [wave]), hm.Sample("rest", [2.0])]
    model = hm.Model(hm.Channel("SR", [2], samples))
    limit = hm.upper_limit(model, "cls-toys", expected=False)
    excluded_value = float(re.search(r"near (\S+) are excluded too", limit.notes[-1])[1])
    assert excluded_value < 4 * np.pi / 3 < limit.observed
    assert hm.hypotest(model, excluded_value).cls < 0.05 < hm.hypotest(model, 4 * np.pi / 3).cls


def test_a_value_below_the_best_fit_has_a_cls_of_exactly_one():
    result = hm.hypotest(hm.Counting(12, 2, background_error=0.5), 3.0, seed=2)
    assert (result.cls, result.clb, result.error) == approx((1, 1, 0), abs=1e-12)


@pytest.mark.parametrize("seed", [2, 130, 187])
def test_toys_do_not_stop_on_an_error_that_is_small_by_chance(seed):
    shape = hm.HistoSys("shape", up=[112, 60], down=[105, 54])
    samples = [hm.Sample("s", [10, 12], [hm.NormFactor("mu")]), hm.Sample("b", [100, 50], [shape])]
    limit = hm.upper_limit(hm.Model(hm.Channel("SR", [110, 48], samples)), seed=seed)
    assert limit.observed == approx(1.366, abs=3 * limit.error)  # From unweighted toys.


@pytest.mark.parametrize("seed", range(2))
def test_the_limit_search_covers_a_flat_range_of_the_profile(seed):
    # CLs falls to 0.01 at 200, but is above 0.05 again at 290, where the profile is still low.
    model = hm.load(get_data_path("histfactory", "atlas_sbottom_B_1400_550_60.json"))
    limit = hm.upper_limit(model, hm.CLs(hm.Toys(400)), expected=False, seed=seed)
    assert limit.scan.values[-1] > 330

"""The asymptotic calculator, compared with references and closed forms."""

import json

import numpy as np
import pytest
from pytest import approx
from scipy import optimize, stats

import hepmodels as hm
from tests.support.references import get_data_path, load_reference

WORKSPACES = load_reference("workspaces")["cases"]
CONTROL_REGION_MODEL = hm.Binned(
    [31, 17, 8],
    [2, 5.5, 3.1],
    [28, 12, 3.5],
    control_observed=[210, 95, 31],
    control_background=[205, 99, 28],
)


def make_on_off(signal, background, error, observed):
    return hm.OnOff.from_background(observed, background, error, signal=signal)


def compute_limit(model, **options):
    return hm.upper_limit(model, "cls-asymptotic", **options)


def disable_closed_form(model):
    """Add a constant channel, so that the same likelihood requires the general engine."""
    constant = hm.Channel("idle", [3, 3], [hm.Sample("rest", [3, 3])])
    return hm.Model([*model.channels, constant], parameters=model.settings)


parametrize_engines = pytest.mark.parametrize(
    "transform", [lambda model: model, disable_closed_form]
)


def make_random_single_bin(rng):
    b = 10 ** rng.uniform(-3, rng.choice([2, 11])) * (rng.random() < 0.9)
    error, signal = (b + 1e-3) * 10 ** rng.uniform(-3, 0.5), 10 ** rng.uniform(-2, 2)
    n, tau = rng.poisson(b + rng.choice([0, 0, 3 + 3 * b**0.5])), 10 ** rng.uniform(-1, 2)
    shifted = rng.poisson(n * rng.uniform(0.8, 1.3) if error > b / 10 else n)
    samples = [
        hm.Sample("signal", [signal], [hm.NormFactor("mu", 0.0, (-1, 20 * (1 + error) / signal))]),
        hm.Sample("known", [b / 3]),
        hm.Sample("rest", [2 * b / 3 + 1e-3], [hm.ShapeSys("error", [error])]),
    ]
    models = [
        hm.Counting(n, b, signal=signal),
        hm.Counting(shifted, b + 1e-3, background_error=error, signal=signal),
        hm.OnOff(n, rng.poisson(tau * b), tau=tau, signal=signal),
        hm.Model(
            hm.Channel("SR", [shifted], samples), parameters={"error": {"bounds": (0.7, 1.2)}}
        ),
    ]
    return models[rng.integers(len(models))]


@pytest.mark.parametrize("seed", range(5))
def test_the_closed_form_of_one_bin_agrees_with_the_general_engine(seed):
    def summarize_limit(model, cl):
        try:
            result = compute_limit(model, cl=cl)
        except hm.MethodError as error:
            return [], str(error), []
        return [result.observed, *result.expected.values()], result.notes, result.scan.observed

    rng = np.random.default_rng(seed)
    for _ in range(60):
        model, cl = make_random_single_bin(rng), rng.choice([0.68, 0.95, 0.999])
        closed, general = (
            summarize_limit(model, cl),
            summarize_limit(disable_closed_form(model), cl),
        )
        assert closed[0] == approx(general[0], rel=3e-5), model
        assert closed[1] == general[1], model
        assert closed[2] == approx(general[2], abs=0.02), model


@parametrize_engines
def test_an_endpoint_near_a_derivative_discontinuity(transform):
    samples = [
        hm.Sample("signal", [0.13661246], [hm.NormFactor("mu")]),
        hm.Sample("known", [222228.56]),
        hm.Sample("rest", [444457.13], [hm.ShapeSys("error", [444457.13 / 3.53204**0.5])]),
    ]
    bounded = {"error": {"bounds": (0.7, 1.2)}}
    model = hm.Model(hm.Channel("SR", [670334], samples), parameters=bounded)
    edge = compute_limit(transform(model), cl=0.68).expected[-1]
    assert hm.hypotest(model, edge, "cls-asymptotic").expected[-1] == approx(0.32, abs=1e-5)


@pytest.mark.parametrize("case", WORKSPACES, ids=lambda case: case["file"])
def test_published_likelihoods(case):
    model = hm.load(get_data_path("histfactory", case["file"]))
    fit, result = hm.fit(model), compute_limit(model)
    assert (len(model.parameters), len(model.bin_names)) == (case["parameters"], case["bins"])
    assert fit.twice_nll == approx(case["twice_nll"], abs=0.003)
    assert fit.values[model.poi] == approx(case["poi_hat"], abs=0.001)
    assert hm.hypotest(model, 1, "cls-asymptotic").cls == approx(case["cls_at_1"], rel=1e-3)
    if "limit" in case:
        assert result.observed == approx(case["limit"], rel=1e-3)
    if "expected" in case:
        assert list(result.expected.values()) == approx(case["expected"], rel=1e-3)


def test_restarts_find_the_global_minimum_far_from_the_data():
    model = hm.load(get_data_path("histfactory", "atlas_ttbar_ljets.json"))
    # The lowest of 20 random starts; most others, and the default start, can be 134 higher.
    assert hm.fit(model.fix(ttbarXsec=0)).deviance == approx(98339.379, abs=0.01)
    assert "on a bound" in hm.significance(model, "asymptotic").notes[0]


def test_asimov_significances():
    for case in load_reference("asimov")["cases"]:
        s, b, error = (case["inputs"].get(key) for key in ("s", "b", "b_err"))
        model = (
            make_on_off(s, b, error, 0)
            if case["model"] == "PP"
            else hm.Counting(0, b, background_error=error, signal=s)
        )
        discovery = hm.significance(model.asimov(mu=1), "asymptotic").z
        exclusion = stats.norm.isf(hm.hypotest(model.asimov(mu=0), 1, "cls-asymptotic").clsb)
        result = {"discovery": discovery, "exclusion": exclusion}
        assert result == approx(case["value"], **case["tolerance"]), case


@parametrize_engines
def test_one_bin_limits(transform):
    for case in load_reference("cls")["cases"]:
        inputs = case["inputs"]
        model = (
            hm.OnOff(inputs["x"], inputs["y"], tau=inputs["tau"])
            if case["model"] == "PP"
            else hm.Counting(inputs["n"], inputs["b"])
        )
        assert compute_limit(transform(model)).observed == approx(
            case["value"]["asymptotic"], abs=1e-4
        ), case


@pytest.mark.parametrize(
    ("model", "cl", "expected"),
    [
        (make_on_off(5, 20, 3, 20), 0.95, 2.28259),
        (make_on_off(5, 20, 3, 20), 0.9, 1.88927),
        (make_on_off(0.33, 0.57, 0.057, 0.57), 0.95, 8.97409),
        (make_on_off(2e6, 1e7, 2e6, 1e7), 0.95, 1.71268),
        (make_on_off(0.005, 28, 5, 28), 0.95, 2925.67),
        (hm.Counting(0, 0), 0.95, 1.92073),
    ],
)
@parametrize_engines
def test_limits_of_edge_cases(transform, model, cl, expected):
    assert compute_limit(transform(model), cl=cl).observed == approx(expected, rel=4e-6)


def test_bands_and_pvalues_of_edge_cases():
    def compute_cls(model, value):
        return hm.hypotest(model, value, "cls-asymptotic").cls

    band = compute_limit(make_on_off(0.33, 0.57, 0.057, 0.57)).expected
    assert list(band.values()) == approx([3.635, 5.495, 8.974, 15.217, 24.987], abs=6e-4)
    assert compute_cls(make_on_off(0.005, 28, 5, 28), 1) == approx(0.999452, abs=1e-6)
    assert compute_cls(make_on_off(0.005, 28, 5, 28), 0) == 1
    assert compute_cls(hm.Binned([10, 0], [5, 0], [10, 0]), 1) == approx(0.169123, abs=1e-6)
    assert hm.significance(hm.Counting(1, 0), "asymptotic").pvalue == 0
    assert hm.significance(make_on_off(25, 50, 7, 150), "asymptotic").z == approx(7.2764, abs=1e-4)
    for compute in (hm.fit, hm.upper_limit, hm.significance, hm.interval):
        with pytest.raises(hm.ModelError, match="channel 'SR', bin 1"):
            compute(hm.Binned([10, 1], [5, 0], [10, 0]))


@pytest.mark.parametrize(
    "model",
    [hm.OnOff(17, 40, tau=10.5), hm.PoissonNormal(4, 14.66, tau=2.19), CONTROL_REGION_MODEL],
)
def test_minuit_gives_the_same_limit(model):
    newton, minuit = compute_limit(model), compute_limit(model, minimizer="minuit")
    assert minuit.observed == approx(newton.observed, rel=1e-5)
    assert minuit.expected == approx(newton.expected, rel=1e-5)


def solve_poisson_endpoint(n, sigmas, low, high):
    return optimize.brentq(
        lambda mean: 2 * (mean - n - n * np.log(mean / n)) - sigmas**2, low, high
    )


def test_profile_results_for_a_known_background():
    model, z = hm.Counting(12, 3), stats.norm.ppf(0.95)
    result = hm.interval(model, "profile", cl=0.9)
    assert (result.lower, result.upper) == approx(
        (solve_poisson_endpoint(12, z, 1, 12) - 3, solve_poisson_endpoint(12, z, 12, 40) - 3)
    )
    assert hm.upper_limit(model, "profile").observed == approx(result.upper)
    for scan in (hm.profile_scan(model).scan, hm.profile_scan(model, [20, 0, 9]).scan, result.scan):
        mean = scan.values + 3
        assert scan.observed == approx(2 * (mean - 12 - 12 * np.log(mean / 12)), abs=0.02)


def test_the_profile_limit_uses_the_unbounded_fit_and_may_be_empty():
    limit = hm.upper_limit(hm.Counting(2, 3), "profile")
    assert limit.observed == approx(solve_poisson_endpoint(2, stats.norm.ppf(0.95), 2, 20) - 3)
    empty = hm.upper_limit(hm.Counting(2, 10), "profile")
    assert (empty.empty, empty.observed, "empty" in repr(empty)) == (True, None, True)
    at_bound = hm.interval(hm.Counting(2, 10), "profile")
    assert at_bound.lower == 0
    assert "ends on a bound" in at_bound.notes[-1]


def test_the_scan_of_a_limit_agrees_with_single_tests():
    scan = compute_limit(CONTROL_REGION_MODEL).scan
    for index in (5, 20, 35):
        hypotest = hm.hypotest(CONTROL_REGION_MODEL, scan.values[index], "cls-asymptotic")
        assert scan.observed[index] == approx(hypotest.cls, rel=0.02)
        assert scan.expected[1][index] == approx(hypotest.expected[1], rel=0.02)


def test_no_limit_raises_an_error_with_the_cause():
    with pytest.raises(hm.MethodError, match="up to its bound, 1"):
        compute_limit(hm.Counting(3, 3).with_parameters(mu={"bounds": (0, 1)}))
    with pytest.raises(hm.MethodError, match="however large"):
        compute_limit(hm.Binned([3], [0], [3]))
    weak = compute_limit(hm.Counting(100, 100, signal_error=0.3))
    assert weak.observed < weak.expected[1] < weak.expected[2] == np.inf


@pytest.mark.parametrize(
    ("compute", "message"),
    [
        (lambda model: hm.upper_limit(model, cl=95), "did you mean 0.95"),
        (lambda model: hm.upper_limit(model, cl=0.05), "did you mean 0.95"),
        (lambda model: hm.interval(model, cl="0.9"), "cl must be a number"),
        (lambda model: hm.upper_limit(model, "cls-asymptotics"), "did you mean 'cls-asymptotic'"),
        (lambda model: hm.upper_limit(model, hm.Toys()), "put it in a construction"),
        (lambda model: hm.interval(model, "cls"), "only upper limits"),
        (lambda model: hm.hypotest(model, 1, "profile"), "use 'cls'"),
        (lambda model: hm.hypotest(model, -1), "outside its bounds"),
        (lambda model: hm.upper_limit(model.fix(mu=1)), "'mu' is fixed"),
        (lambda model: hm.upper_limit(hm.Counting(1, 1), minimizer="minut"), "mean 'minuit'"),
        (lambda model: hm.upper_limit(model, seed=-1), "seed must be"),
        (lambda model: hm.upper_limit("model.json"), "hepmodels.load"),
        (lambda model: hm.FeldmanCousins(hm.Asymptotic()), "'profile' interval"),
    ],
)
def test_invalid_arguments_raise_model_error(compute, message):
    with pytest.raises(hm.ModelError, match=message):
        compute(CONTROL_REGION_MODEL)


def test_compare_stores_results_and_errors():
    model = hm.Counting(6, 0.94, background_error=0.09)
    table = hm.compare(model, ["cls-asymptotic", hm.Neyman(hm.Asymptotic()), "cls-exact"], cl=0.9)
    assert list(table) == ["cls-asymptotic", "profile"]
    assert table["cls-asymptotic"].observed == compute_limit(model, cl=0.9).observed
    with pytest.raises(hm.MethodError, match="continuous"):
        table["cls-exact"]
    assert "no result" in repr(table)
    assert (
        json.loads(json.dumps(table.to_dict(), allow_nan=False))["results"]["profile"]["cl"] == 0.9
    )
    significances = hm.compare(model, ["asymptotic"], question="significance")
    assert significances["asymptotic"].z == hm.significance(model, "asymptotic").z


@pytest.mark.parametrize("observed", [15, 30, 200])
def test_at_50_percent_the_limit_of_a_clear_excess_is_the_best_fit(observed):
    assert compute_limit(hm.Counting(observed, 2), cl=0.5).observed == approx(
        observed - 2, rel=1e-3
    )


def test_compare_takes_one_method_and_is_indexed_by_its_object():
    method = hm.CLs(hm.Auto(toys=200))
    table = hm.compare(hm.Counting(3, 2), method)
    assert table[method] is table["cls-exact"] is table[next(iter(table))]
    assert (method in table, "cls-exact" in table, "bayes" in table) == (True, True, False)

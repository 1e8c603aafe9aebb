"""The toy runner, and its failure policy in every calculation that uses it."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import hepmodels as hm
from hepmodels.bayesian import expected_band as bayesian_band
from hepmodels.diagnostics import goodness_of_fit
from hepmodels.frequentist import look_elsewhere, pooled_toys
from hepmodels.frequentist.calculators.empirical.statistic_splines import SplineFitter
from hepmodels.simulation.toy_runner import (
    DatasetStudy,
    check_toy_failures,
    run_toy_batches,
    split_into_batches,
)
from hepmodels.utils.parallel import RunOptions, SerialExecutor, open_task_runner

MODEL = hm.Counting(6, 4, background_error=1)
BINNED = hm.Binned([9, 7, 8], [1, 2, 3], [8, 8, 7])


def draw_uniform(toy_count, rng):
    return {"values": rng.random(toy_count)}


def test_each_batch_has_its_own_stream_on_any_executor():
    expected = [
        np.random.default_rng(np.random.SeedSequence(3, spawn_key=(7, first))).random(size)
        for first, size in [(0, 4), (4, 4), (8, 2)]
    ]
    with ThreadPoolExecutor(2) as pool:
        for executor in (pool, SerialExecutor()):
            with open_task_runner(RunOptions(3, executor), "test", tuple) as runner:
                toys = run_toy_batches(runner, "", draw_uniform, split_into_batches(10, 4), (7,))
            assert toys["values"].tolist() == np.concatenate(expected).tolist()


def test_up_to_one_percent_of_toys_may_fail():
    assert check_toy_failures(0, 10) == ()
    assert [note.code for note in check_toy_failures(3, 300)] == ["failed_toys"]
    for counts in [(4, 300), (1, 99)]:
        with pytest.raises(hm.ConvergenceError, match="{} of {} toys failed".format(*counts)):
            check_toy_failures(*counts)


def test_distinct_datasets_run_once_with_distinct_seeds():
    seeds = []

    def get_count(model, run_options):
        seeds.append(run_options.seed)
        if (count := model.channels[0].observed[0]) == 5:
            raise hm.ConvergenceError("no minimum")
        return count, "count"

    counts = np.tile(np.arange(25.0)[::-1], 2)
    study = DatasetStudy("a test", hm.Counting(3, 1), get_count)
    results = study.run_datasets(counts[:, None], RunOptions(100), None)
    assert seeds == list(range(101, 126))
    np.testing.assert_array_equal(results.values[:, 0], np.where(counts == 5, np.nan, counts))
    assert results.failure_reason == "no minimum"
    for options in ({"max_failures": 0}, {"tolerated_errors": ()}):
        with pytest.raises(hm.ConvergenceError, match="in a test, no minimum"):
            DatasetStudy("a test", study.model, get_count, **options).run_datasets(
                counts[:, None], RunOptions(), None
            )


def compute_global_significance():
    peak = hm.Density("gaussian(x, mass, 0.3)", [0, 1, 2, 3], [hm.Parameter("mass", 1.5, (0, 3))])
    samples = [hm.Sample("signal", 1, [hm.NormFactor("mu"), peak]), hm.Sample("b", [50] * 3)]
    model = hm.Model(hm.Channel("SR", [48, 62, 51], samples))
    return hm.global_significance(model, "mass", [0.5, 1.5, 2.5], local="asymptotic")


def compute_region():
    samples = [
        hm.Sample("first", [10, 0], [hm.NormFactor("a")]),
        hm.Sample("second", [0, 10], [hm.NormFactor("b")]),
    ]
    return hm.region(hm.Model(hm.Channel("SR", [40, 90], samples), poi=["a", "b"]))


# Each entry: the calculation, the function that fits its toys, and the array with their results.
CALCULATIONS = {
    "toys": (
        lambda: hm.significance(MODEL, hm.Toys(2000)),
        (SplineFitter, "fit_outcomes"),
        lambda splines: splines.statistics,
    ),
    "region": (compute_region, (pooled_toys, "_fit_toys"), lambda toys: toys["min_deviance"]),
    "look-elsewhere": (
        compute_global_significance,
        (look_elsewhere, "_scan_toys"),
        lambda toys: toys["max_q0"],
    ),
    "goodness of fit": (
        lambda: hm.goodness_of_fit(BINNED, "toys"),
        (goodness_of_fit, "_compute_toy_deviances"),
        lambda toys: toys["deviance"],
    ),
    "Bayesian band": (
        lambda: hm.upper_limit(hm.OnOff(40, 40, tau=1), "bayes", expected=True),
        (bayesian_band, "_approximate_limits"),
        lambda limits: limits,
    ),
    "sensitivity": (
        lambda: hm.sensitivity(MODEL, "cls-asymptotic", toys=100),
        (DatasetStudy, "run_datasets"),
        lambda results: results.values,
    ),
}


@pytest.mark.parametrize("name", CALCULATIONS)
def test_failed_toys_are_omitted_and_noted_and_many_are_an_error(name, monkeypatch):
    calculate, (owner, attribute), get_array = CALCULATIONS[name]
    fit_toys, stride = getattr(owner, attribute), 1000

    def fit_with_failures(*args):
        result = fit_toys(*args)
        get_array(result)[::stride] = np.nan
        return result

    monkeypatch.setattr(owner, attribute, fit_with_failures)
    result = calculate()
    (note,) = [note for note in result.notes if note.code == "failed_toys"]
    assert "toys are omitted" in note
    assert "nan" not in repr(result).lower().split()
    if getattr(result, "toys", 0) and hasattr(result, "failed_toys"):
        assert note.startswith(f"{result.failed_toys} of {result.toys} ")
    stride = 10
    if name == "Bayesian band":  # The failure of a band does not cost the observed limit.
        limit = calculate()
        (note,) = [note for note in limit.notes if note.code == "band_failed"]
        assert "toys failed" in note
        assert (limit.observed, limit.expected) == (result.observed, None)
        return
    with pytest.raises(hm.ConvergenceError, match="toys failed"):
        calculate()


def test_a_failed_conditional_fit_in_a_region_is_counted(monkeypatch):
    samples = [
        hm.Sample("first", [10, 0, 0], [hm.NormFactor("a")]),
        hm.Sample("second", [0, 10, 0], [hm.NormFactor("b")]),
        hm.Sample("background", [5, 5, 20], [hm.NormFactor("scale")]),
    ]
    model = hm.Model(hm.Channel("SR", [40, 90, 20], samples), poi=["a", "b"])
    options = {"grid": {"a": [3, 3.5, 4], "b": [8, 8.5, 9]}, "executor": SerialExecutor()}
    expected, find_minima, calls = (
        hm.region(model, **options),
        pooled_toys.find_global_minima,
        itertools.count(),
    )

    def fail_once(*args, **kwargs):
        fits = find_minima(*args, **kwargs)
        if "guesses" in kwargs and not next(calls):
            fits.deviance[0] = np.nan
        return fits

    monkeypatch.setattr(pooled_toys, "find_global_minima", fail_once)
    result = hm.region(model, **options)
    assert result.failed_toys == 1
    assert result.level == pytest.approx(expected.level, abs=expected.error)

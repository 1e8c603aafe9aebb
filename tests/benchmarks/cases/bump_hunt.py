"""A toy study of a bump hunt against iminuit's ExtendedBinnedNLL, and the cost of a new formula."""

import numpy as np
from iminuit import Minuit
from iminuit.cost import ExtendedBinnedNLL
from scipy.special import ndtr

import hepmodels as hm
from tests.benchmarks.benchmark import Benchmark
from tests.benchmarks.report import Row, format_duration
from tests.benchmarks.runner import describe_mismatch
from tests.support.formula_models import EDGES, make_bump_model

MASSES = np.arange(105.0, 156)
TOY_COUNT, PEER_TOY_COUNT = 500, 40


def setup_hepmodels():
    model = make_bump_model(signal=60)

    def run_workload(toy_count=TOY_COUNT):
        result = hm.global_significance(model, "mass", MASSES, local="asymptotic", toys=toy_count)
        return {"local_z": result.local_z, "upcrossings": result.upcrossings}

    run_workload(20)
    return run_workload


def compute_cumulative_yield(edges, mu, mass, b, slope):
    peak, falling = ndtr((edges - mass) / 1.5), np.exp(-slope * edges)
    return mu / (peak[-1] - peak[0]) * peak + b / (falling[-1] - falling[0]) * falling


def setup_iminuit():
    """Reuse one Minuit at its fastest strategy, starting each fit from the previous minimum."""
    observed = make_bump_model(signal=60).observed["spectrum"]
    cost = ExtendedBinnedNLL(observed.copy(), EDGES, compute_cumulative_yield)
    minuit = Minuit(cost, mu=0, mass=125, b=1e4, slope=0.03)
    minuit.strategy, minuit.limits["mu"], minuit.errors = 0, (0, None), (30, 1, 100, 6e-4)

    def fit_background_only(counts):
        cost.n = counts
        minuit.fixed, minuit.values["mu"] = (True, True, False, False), 0
        return minuit.migrad().fval

    def scan_masses(counts):
        null, q0 = fit_background_only(counts), []
        minuit.fixed["mu"] = False
        for mass in MASSES:
            minuit.values["mass"], minuit.values["mu"] = mass, max(minuit.values["mu"], 5)
            q0.append(null - minuit.migrad().fval)
        return np.array(q0)

    def run_workload():
        fit_background_only(observed)
        mean = np.diff(compute_cumulative_yield(EDGES, *minuit.values))
        q0 = np.array(
            [*map(scan_masses, np.random.default_rng(0).poisson(mean, (PEER_TOY_COUNT, len(mean))))]
        )
        upcrossings = np.sum((q0[:, :-1] < 1) & (q0[:, 1:] >= 1), axis=1)
        return {"local_z": scan_masses(observed).max() ** 0.5, "upcrossings": upcrossings.mean()}

    scan_masses(observed)
    return run_workload


def check_result(result, baseline):
    return describe_mismatch(
        result["local_z"], baseline["local_z"], rtol=0.01
    ) or describe_mismatch(
        result["upcrossings"], baseline["upcrossings"], atol=4 / PEER_TOY_COUNT**0.5
    )


def setup_new_formula():
    """Time the first limit of a model with formulas, in a process warmed up without any."""
    hm.upper_limit(hm.Binned([9, 4], [2, 3], [7, 3]), "cls-asymptotic")

    def run_workload():
        shape = [hm.Parameter("p1", 8), hm.Parameter("p2", 4), hm.Parameter("p3", 0)]
        edges = np.geomspace(0.1, 0.4, 61)
        dijet = hm.Density("(1 - x)**p1 / x**(p2 + p3 * log(x))", edges, shape)
        peak = hm.Density("gaussian(x, 0.2, 0.01)", edges)
        samples = [
            hm.Sample("signal", 100, [hm.NormFactor("mu"), peak]),
            hm.Sample("dijets", 1e5, [hm.NormFactor("b"), dijet]),
        ]
        model = hm.Model(hm.Channel("spectrum", np.zeros(60), samples)).asimov(mu=0)
        return hm.upper_limit(model, "cls-asymptotic").observed

    return run_workload


def run_case(runner):
    benchmark = Benchmark("hepmodels", setup_hepmodels, unit_count=TOY_COUNT + 1)
    peer = Benchmark("iminuit", setup_iminuit, unit_count=PEER_TOY_COUNT + 1)
    runner.compare_with_peers(
        f"one toy, fitted at {len(MASSES)} masses", benchmark, [peer], check_result, min_speedup=5
    )
    if runner.is_selected(task := "first limit with a new formula"):
        timing = runner.measure_time(Benchmark(task, setup_new_formula))
        target_met = timing.succeeded and timing.first_seconds < 1
        runner.add_row(
            Row(
                task,
                timing.error_message or format_duration(timing.first_seconds),
                target="< 1 s",
                target_met=target_met,
            )
        )

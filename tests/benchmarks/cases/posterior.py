"""The time for one effective draw in the tails (warm-up included), and for a first posterior."""

import math

import hepmodels as hm
from hepmodels.utils.parallel import SerialExecutor
from tests.benchmarks.benchmark import Benchmark
from tests.benchmarks.cases.startup import setup_python_process
from tests.benchmarks.likelihoods import load_large_likelihoods
from tests.benchmarks.runner import describe_mismatch

PEER_DRAW_COUNT = 400
POI_UPPER_BOUNDS = {"sbottom B": 2000, "sbottom C": 40}
"""NextStat's upper bound on the POI, where the default of 10 would truncate the posterior."""

HEPMODELS_SCRIPT = """
import hepmodels as hm
print(float(hm.sample(hm.OnOff(17, 40, tau=10.5), draws=1000).posterior["mu"].mean()))
"""
PYMC_SCRIPT = """
import pymc as pm
with pm.Model():
    mu, b = pm.HalfFlat("mu"), pm.HalfFlat("b")
    pm.Poisson("on", mu + b, observed=17)
    pm.Poisson("off", 10.5 * b, observed=40)
    draws = pm.sample(1000, chains=4, nuts_sampler="nutpie", progressbar=False, random_seed=0)
print(float(draws.posterior["mu"].mean()))
"""


def setup_hepmodels(path):
    """Use the default settings, which include the fit, the diagnostics and ArviZ's groups."""
    from hepmodels.bayesian.mcmc import nuts
    from tests.benchmarks.peers.chains import summarize_draws

    model = hm.load(path)
    hm.sample(hm.Counting(3, 1), executor=SerialExecutor())
    nuts.compile_model(sum(not parameter.fixed for parameter in model.parameters.values()), ())
    return lambda: summarize_draws(hm.sample(model, executor=SerialExecutor()).posterior[model.poi])


def check_result(result, baseline):
    error = math.hypot(result["error"], baseline["error"])
    return describe_mismatch(result["median"], baseline["median"], atol=4 * error)


def setup_first_posterior(code):
    """Run `code` in a new process, with an empty PyTensor cache on the first run."""
    return setup_python_process(code, PYTENSOR_FLAGS="base_compiledir=empty")


def compare_first_posteriors(runner):
    def check_mean(result, _):
        return describe_mismatch(float(result.split()[-1]), 14.1, atol=0.5)

    for cache, run_count in [("empty", 1), ("filled", 2)]:
        benchmark, peer = (
            Benchmark(name, setup_first_posterior, (code,), min_run_count=run_count)
            for name, code in [("hepmodels", HEPMODELS_SCRIPT), ("PyMC by hand", PYMC_SCRIPT)]
        )
        runner.compare_with_peers(
            f"first posterior, PyTensor's cache {cache}",
            benchmark,
            [peer],
            check_mean,
            min_speedup=1,
        )


def run_case(runner):
    speedups = []
    for label, reference in load_large_likelihoods().items():
        arguments = reference["path"], POI_UPPER_BOUNDS.get(label, 10), PEER_DRAW_COUNT
        setup = "tests.benchmarks.peers.nextstat:setup_posterior"
        peer = Benchmark("NextStat", setup, arguments, unit_count=PEER_DRAW_COUNT)
        speedup = runner.compare_with_peers(
            label,
            Benchmark("hepmodels", setup_hepmodels, (reference["path"],)),
            [peer],
            check_result,
        )
        speedups.append(speedup if speedup and not speedup.is_lower_bound else None)
    runner.add_geometric_mean(
        speedups, min_speedup=50, task="geometric mean, where NextStat finishes"
    )
    compare_first_posteriors(runner)

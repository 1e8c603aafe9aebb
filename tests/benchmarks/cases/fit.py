"""The best fit with its covariance, on published likelihoods."""

from functools import partial

import hepmodels as hm
from hepmodels.likelihood.likelihood import Likelihood
from tests.benchmarks.benchmark import Benchmark
from tests.benchmarks.likelihoods import load_large_likelihoods
from tests.benchmarks.peer_configs import make_peer_benchmarks
from tests.benchmarks.runner import describe_mismatch

PEERS = ["NextStat", "RooFit codegen", "pyhf JAX Minuit", "pyhf NumPy Minuit"]


def setup_hepmodels(path):
    model = hm.load(path)
    likelihood = Likelihood(model)
    poi, initial = likelihood.get_index(model.poi), likelihood.compute_deviance(likelihood.init)

    def run_workload():
        result = hm.fit(model)
        return {
            "poi": result.values[model.poi],
            "error": result.covariance[poi, poi] ** 0.5,
            "deviance_decrease": initial - result.deviance,
        }

    run_workload()
    return run_workload


def check_result(reference, result, baseline):
    """Require the same minimum, and the same error unless at a bound, where definitions differ."""
    error = baseline["error"]
    return (
        describe_mismatch(result["deviance_decrease"], baseline["deviance_decrease"], atol=0.1)
        or describe_mismatch(result["poi"], reference["poi_hat"], atol=0.1 * error)
        or (reference["poi_hat"] > 0 and describe_mismatch(result["error"], error, rtol=0.1))
    )


def run_case(runner):
    speedups = []
    for label, reference in load_large_likelihoods().items():
        benchmark = Benchmark("hepmodels", setup_hepmodels, (reference["path"],))
        peers = make_peer_benchmarks(PEERS, "setup_fit", reference["path"])
        speedups.append(
            runner.compare_with_peers(
                label, benchmark, peers, partial(check_result, reference), min_speedup=5
            )
        )
    runner.add_geometric_mean(speedups, min_speedup=10)

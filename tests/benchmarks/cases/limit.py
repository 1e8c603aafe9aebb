"""The asymptotic CLs limit with its expected band, on published likelihoods."""

from functools import partial

import hepmodels as hm
from tests.benchmarks.benchmark import Benchmark
from tests.benchmarks.likelihoods import load_large_likelihoods
from tests.benchmarks.peer_configs import make_peer_benchmarks
from tests.benchmarks.runner import describe_mismatch

IS_SLOW = True
PEERS = ["pyhf JAX", "RooStats", "NextStat", "pyhf NumPy"]


def compute_limits(model):
    limit = hm.upper_limit(model, "cls-asymptotic")
    return [limit.observed, *(limit.expected[sigma] for sigma in range(-2, 3))]


def compute_search_bound(model):
    return 1.25 * max(compute_limits(model))


def setup_hepmodels(path):
    workload = partial(compute_limits, hm.load(path))
    workload()
    return workload


def check_result(reference, result, baseline):
    """Require 1% agreement with the reference, which omits values from multimodal fits."""
    if "limit" not in reference:
        return describe_mismatch(result[0], baseline[0], rtol=0.05)
    expected = [reference["limit"], *reference.get("expected", [])]
    return describe_mismatch(result[: len(expected)], expected, rtol=0.01)


def run_case(runner):
    speedups = []
    for label, reference in load_large_likelihoods().items():
        benchmark = Benchmark("hepmodels", setup_hepmodels, (path := reference["path"],))
        peers = make_peer_benchmarks(
            PEERS, "setup_limit", path, compute_search_bound(hm.load(path))
        )
        speedups.append(
            runner.compare_with_peers(
                label, benchmark, peers, partial(check_result, reference), min_speedup=30
            )
        )
    runner.add_geometric_mean(speedups, min_speedup=100)

"""A toy limit to 1% on sbottom A: against NextStat's asymptotic limit, and on two cores."""

import hepmodels as hm
from tests.benchmarks.benchmark import Benchmark
from tests.benchmarks.cases import limit
from tests.benchmarks.likelihoods import load_large_likelihoods
from tests.benchmarks.peer_configs import make_peer_benchmarks
from tests.benchmarks.runner import describe_mismatch

CORE_COUNT = 2


def setup_hepmodels(path):
    """`Toys` uses every core in the affinity mask of its process."""
    model = hm.load(path)
    hm.upper_limit(model, hm.CLs(hm.Toys(toys=100)))

    def run_workload():
        result = hm.upper_limit(model, hm.CLs(hm.Toys(precision=0.01)))
        return {"limit": result.observed, "error": result.error}

    return run_workload


def run_case(runner):
    reference = load_large_likelihoods()["sbottom A"]
    path, (expected, error) = reference["path"], reference["toy_limit"]

    def check_result(result, baseline):
        if isinstance(result, list):
            return limit.check_result(reference, result, result)
        if result["error"] > 0.01 * result["limit"]:
            return f"an error of {result['error']:.3g} is over 1%"
        combined_error = (error**2 + result["error"] ** 2) ** 0.5
        return describe_mismatch(result["limit"], expected, atol=4 * combined_error)

    one_core = Benchmark("one core", setup_hepmodels, (path,), min_run_count=4)
    two_cores = Benchmark("two cores", setup_hepmodels, (path,), min_run_count=4, core_count=2)
    peers = make_peer_benchmarks(
        ["NextStat"], "setup_limit", path, limit.compute_search_bound(hm.load(path))
    )
    runner.compare_with_peers(
        "sbottom A: toy limit against an asymptotic one",
        one_core,
        peers,
        check_result,
        min_speedup=1,
    )
    runner.compare_with_peers(
        "sbottom A: toy limit on two cores", two_cores, [one_core], check_result, min_speedup=1.7
    )

"""The rules by which the benchmarks validate and compare times."""

import math
import os
import sys
from statistics import NormalDist
from time import sleep
from types import SimpleNamespace

import pytest

from tests.benchmarks.benchmark import Benchmark, Timing
from tests.benchmarks.peers import search
from tests.benchmarks.runner import CaseRunner, Speedup, describe_mismatch

OPTIONS = SimpleNamespace(cap=120, only="", no_peers=False, cpu_time=False)


class FakeRunner(CaseRunner):
    """Runs nothing: a benchmark's `args` are its time in seconds and its result."""

    def measure_time(self, benchmark, timeout=math.inf):
        seconds, result = benchmark.args
        if seconds > timeout:
            return Timing(benchmark.name, timeout, timed_out=True)
        return Timing(benchmark.name, seconds, seconds, result=result)


def run_comparison(own_args, min_speedup, **peers):
    runner = FakeRunner("case", [0], OPTIONS)
    peer_benchmarks = [Benchmark(name, None, args) for name, args in peers.items()]
    benchmark = Benchmark("hepmodels", None, own_args)
    speedup = runner.compare_with_peers(
        "task",
        benchmark,
        peer_benchmarks,
        lambda result, _: describe_mismatch(result, 42),
        min_speedup,
    )
    return speedup, runner.rows[0]


def test_speedup_is_relative_to_the_fastest_correct_peer():
    speedup, row = run_comparison(
        (1, 42), 10, wrong=(2, 41), right=(8, 42), slow=(50, 42), quick=(5, 42)
    )
    assert speedup == Speedup(5)
    assert (row.against, row.target_met) == ("quick 5 s", False)
    assert row.notes == "wrong wrong after 2 s: 41 for 42; right 8 s; slow > 8.01 s"


@pytest.mark.parametrize(("min_speedup", "target_met"), [(100, True), (200, None)])
def test_peer_timeout_gives_a_lower_bound(min_speedup, target_met):
    speedup, row = run_comparison((1, 42), min_speedup, slow=(500, 42))
    assert (speedup, row.ratio, row.target_met) == (
        Speedup(120, is_lower_bound=True),
        "> 120x",
        target_met,
    )


@pytest.mark.parametrize("result", [41, math.nan, [42, 42]])
def test_wrong_hepmodels_result_misses_the_target(result):
    speedup, row = run_comparison((1, result), 10, slow=(50, 42))
    assert (speedup, row.target_met) == (None, False)


def setup_hanging_workload():
    return lambda: sleep(1000)


@pytest.mark.skipif(sys.platform != "linux", reason="the benchmarks run on Linux")
def test_worker_times_out_and_missing_peer_is_skipped():
    runner = CaseRunner("case", sorted(os.sched_getaffinity(0)), OPTIONS)
    assert runner.measure_time(Benchmark("hanging", setup_hanging_workload), timeout=0.05).timed_out
    assert runner.measure_time(Benchmark("absent", "no_such_tool:fit")).error_message.startswith(
        "skipped"
    )
    external = Benchmark("absent", setup_hanging_workload, python_variable="NO_SUCH_VARIABLE")
    assert runner.measure_time(external).error_message == "skipped: NO_SUCH_VARIABLE is not set"


def test_peer_limit_search_matches_the_gaussian_band():
    """For a Gaussian measurement the band is known: Cowan et al., arXiv:1007.1727."""
    normal, shifts = NormalDist(), [0.7, -2, -1, 0, 1, 2]
    actual = search.find_limits(lambda mu: [normal.cdf(n - mu) / normal.cdf(n) for n in shifts], 5)
    expected = [n - normal.inv_cdf(0.05 * normal.cdf(n)) for n in shifts]
    assert actual == pytest.approx(expected, rel=3e-3)

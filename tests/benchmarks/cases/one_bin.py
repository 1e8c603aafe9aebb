"""A million on/off r* values against gammapy's first order, and a Feldman-Cousins interval."""

from hepmodels import onebin
from tests.benchmarks.benchmark import GAMMAPY_PYTHON_VARIABLE, ROOT_PYTHON_VARIABLE, Benchmark
from tests.benchmarks.peers.one_bin import TAU, draw_onoff_counts
from tests.benchmarks.runner import describe_mismatch

PEER_MODULE = "tests.benchmarks.peers.one_bin"


def setup_rstar(background):
    n_on, n_off = draw_onoff_counts(background)
    return lambda: onebin.rstar_onoff(n_on, n_off, tau=TAU)[:1000]


def setup_feldman_cousins(n, b, cl):
    return lambda: list(vars(onebin.feldman_cousins(n, b, cl=cl)).values())


def check_rstar(result, baseline):
    """Allow for the third-order correction, because gammapy returns r and not r*."""
    return describe_mismatch(result, baseline, atol=0.35)


def check_interval(result, baseline):
    """Allow one step of ROOT's grid."""
    return describe_mismatch(result, baseline, atol=0.011)


def run_case(runner):
    for background in (0.3, 5):
        benchmark = Benchmark("hepmodels", setup_rstar, (background,), min_run_count=3)
        peer = Benchmark(
            "gammapy WStat",
            f"{PEER_MODULE}:setup_wstat",
            (background,),
            python_variable=GAMMAPY_PYTHON_VARIABLE,
            min_run_count=3,
        )
        runner.compare_with_peers(
            f"a million r*, b = {background}", benchmark, [peer], check_rstar, min_speedup=0.334
        )
    for n, b in ((2, 3), (10, 3)):
        benchmark = Benchmark("hepmodels", setup_feldman_cousins, (n, b, 0.9))
        peer = Benchmark(
            "TFeldmanCousins",
            f"{PEER_MODULE}:setup_feldman_cousins",
            (n, b, 0.9),
            python_variable=ROOT_PYTHON_VARIABLE,
        )
        runner.compare_with_peers(
            f"Feldman-Cousins, n = {n}, b = {b}", benchmark, [peer], check_interval, min_speedup=10
        )

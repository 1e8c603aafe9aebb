"""The full ranking of nuisance parameters, four fits for each, against cabinetry."""

import hepmodels as hm
from tests.benchmarks.benchmark import Benchmark
from tests.benchmarks.likelihoods import load_large_likelihoods
from tests.benchmarks.runner import describe_mismatch

LIKELIHOODS = ("sbottom B", "sbottom C")
PEER_SETUP = "tests.benchmarks.peers.cabinetry:setup_ranking"


def setup_hepmodels(path):
    model = hm.load(path)

    def run_workload():
        impacts = hm.impacts(model).parameters.values()
        shifts = [shift for impact in impacts for shift in (impact.prefit_up, impact.prefit_down)]
        return {"max_impact": max(abs(shift or 0.0) for shift in shifts)}

    run_workload()
    return run_workload


def check_result(result, baseline):
    return describe_mismatch(result["max_impact"], baseline["max_impact"], rtol=0.05)


def run_case(runner):
    for label in LIKELIHOODS:
        args = (load_large_likelihoods()[label]["path"],)
        peers = [
            Benchmark(f"cabinetry {name}", PEER_SETUP, (*args, name.lower()))
            for name in ("JAX", "NumPy")
        ]
        runner.compare_with_peers(
            label,
            Benchmark("hepmodels", setup_hepmodels, args),
            peers,
            check_result,
            min_speedup=50,
        )

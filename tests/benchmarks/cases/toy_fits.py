"""The time to fit one toy, on published likelihoods.

All tools fit the same toys, from their best fit to the observed data, and compute no errors. Only
the counts fluctuate, because NextStat takes no other auxiliary data.
"""

from functools import partial

import numpy as np

import hepmodels as hm
from hepmodels.fitting.global_search.search import find_global_minima
from hepmodels.frequentist.calculators.empirical.toys import FIT_TOLERANCE
from hepmodels.likelihood.likelihood import Likelihood
from tests.benchmarks.benchmark import Benchmark
from tests.benchmarks.likelihoods import load_large_likelihoods
from tests.benchmarks.peer_configs import make_peer_benchmarks

TOY_COUNT = 20
PEERS = ["pyhf JAX", "RooFit codegen", "NextStat"]


def draw_toys(model):
    rng, means = np.random.default_rng(0), model.expected(hm.fit(model).values)
    return [
        {name: rng.poisson(mean).tolist() for name, mean in means.items()} for _ in range(TOY_COUNT)
    ]


def setup_hepmodels(path, toys):
    """Use the solver and the tolerance of `Toys`."""
    likelihood = Likelihood(model := hm.load(path))
    data = np.tile(likelihood.data, (len(toys), 1))
    data[:, : likelihood.bin_count] = [np.concatenate(list(toy.values())) for toy in toys]
    initial = np.array(
        [likelihood.compute_deviance(likelihood.init, toy_data) for toy_data in data]
    )
    start = np.array([list(hm.fit(model).values.values())])
    fit = partial(
        find_global_minima, likelihood, data, start, likelihood.bounds, tolerance=FIT_TOLERANCE
    )
    return lambda: initial - fit().deviance


def check_result(decreases, baseline):
    """Allow a fifth of the fits to end above the baseline, because toys may be multimodal."""
    failure_count = np.sum(~(np.array(decreases) > np.array(baseline) - 0.1))
    return (
        f"{failure_count} of {TOY_COUNT} fits end too high"
        if failure_count > TOY_COUNT / 5
        else None
    )


def run_case(runner):
    speedups = []
    for label, reference in load_large_likelihoods().items():
        args = reference["path"], draw_toys(hm.load(reference["path"]))
        benchmark = Benchmark("hepmodels", setup_hepmodels, args, unit_count=TOY_COUNT)
        peers = make_peer_benchmarks(PEERS, "setup_toy_fits", *args, unit_count=TOY_COUNT)
        speedups.append(runner.compare_with_peers(label, benchmark, peers, check_result))
    runner.add_geometric_mean(speedups, min_speedup=50)

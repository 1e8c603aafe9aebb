"""From 200 to 2,000 bins, each with its MC-statistics parameter, and 200 shared nuisances."""

import tracemalloc

import hepmodels as hm
from tests.benchmarks.benchmark import Benchmark
from tests.benchmarks.report import Row, format_number, format_timing
from tests.support.random_models import declare_large_model, draw_large_model_yields

SMALL_BIN_COUNT, LARGE_BIN_COUNT = 200, 2000
SEED = 1
"""With seed 0 the smaller model's r* limit is empty, which takes a quarter of the fits."""
MAX_GROWTH, MAX_MEMORY = 15, 1e9
STEPS = {
    "declaration": lambda yields, model: declare_large_model(yields),
    "fit": lambda yields, model: hm.fit(model),
    "limit with band": lambda yields, model: hm.upper_limit(model, "cls-asymptotic"),
    "r* limit": lambda yields, model: float(hm.upper_limit(model, "rstar").observed),
    "PyMC graph": lambda yields, model: hm.to_pymc(model),
}


def setup_hepmodels(step, bin_count):
    """Build a workload that returns the step's peak allocation, from a separate untimed run."""

    def make_inputs(*size):
        return (yields := draw_large_model_yields(*size, seed=SEED)), declare_large_model(yields)

    STEPS[step](*make_inputs(10, 6))
    inputs = make_inputs(bin_count)
    tracemalloc.start()
    STEPS[step](*inputs)
    allocated = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()

    def run_workload():
        STEPS[step](*inputs)
        return allocated

    return run_workload


def format_megabytes(size):
    return f"{format_number(size / 1e6)} MB"


def make_growth_row(task, small, large, labels, within_memory_limit=True, notes=""):
    return Row(
        task,
        f"{labels[1]} at {LARGE_BIN_COUNT:,} bins",
        f"{labels[0]} at {SMALL_BIN_COUNT}",
        f"{format_number(large / small)}x",
        f"≤ {MAX_GROWTH}x" + f", < {format_megabytes(MAX_MEMORY)} in all" * bool(notes),
        large <= MAX_GROWTH * small and within_memory_limit,
        notes,
    )


def run_case(runner):
    for step in filter(runner.is_selected, STEPS):
        small, large = (
            runner.measure_time(Benchmark(step, setup_hepmodels, (step, bin_count)))
            for bin_count in (SMALL_BIN_COUNT, LARGE_BIN_COUNT)
        )
        if not (small.succeeded and large.succeeded):
            runner.add_row(Row(step, format_timing(large), format_timing(small), target_met=False))
            continue
        runner.add_row(
            make_growth_row(
                f"{step}, time",
                small.seconds,
                large.seconds,
                [format_timing(small), format_timing(large)],
            )
        )
        sizes, memory_note = (
            (small.result, large.result),
            f"whole process {format_megabytes(large.peak_memory)}",
        )
        labels = [format_megabytes(size) for size in sizes]
        runner.add_row(
            make_growth_row(
                f"{step}, memory", *sizes, labels, large.peak_memory < MAX_MEMORY, memory_note
            )
        )

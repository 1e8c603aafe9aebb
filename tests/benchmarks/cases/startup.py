"""Whole processes: the command against pyhf's, the import, and the first compilation."""

import json
import os
import subprocess
import sys
from importlib.util import find_spec

from tests.benchmarks.benchmark import Benchmark
from tests.benchmarks.likelihoods import load_large_likelihoods
from tests.benchmarks.report import Row, format_timing
from tests.benchmarks.runner import describe_mismatch

FIRST_LIMIT_SCRIPT = (
    "import hepmodels as hm; hm.upper_limit(hm.Binned([9, 4], [2, 3], [7, 3]), 'profile')"
)
MAX_COMPILE_SECONDS = 30


def setup_python_process(code, *arguments, **environment):
    """Return a workload that runs `code` in a new interpreter and returns its stdout."""
    command = [sys.executable, "-c", code, *arguments]
    return lambda: subprocess.check_output(command, env=os.environ | environment, text=True)


def setup_command(entry_point, *arguments):
    """Return a workload that calls `entry_point`, "module:function", as a console script does."""
    module, function = entry_point.split(":")
    package = module.partition(".")[0]
    if not find_spec(package):
        raise ModuleNotFoundError(f"No module named {package!r}")
    workload = setup_python_process(f"from {module} import {function}; {function}()", *arguments)
    return lambda: json.loads(workload())


def compare_commands(runner):
    """`pyhf cls` tests one value, which is less work than a limit."""
    reference = load_large_likelihoods()["sbottom A"]

    def check_result(result, baseline):
        if result is baseline:
            return describe_mismatch(result["observed"], reference["limit"], rtol=0.01)
        return describe_mismatch(result["CLs_obs"], reference["cls_at_1"], rtol=0.01)

    def make_benchmark(name, *args):
        return Benchmark(name, setup_command, (*args, reference["path"]), min_run_count=4)

    benchmark = make_benchmark(
        "hepmodels", "hepmodels.cli.main:command", "limit", "--method=cls-asymptotic", "--json"
    )
    peers = [
        make_benchmark(
            f"pyhf cls, {backend}", "pyhf.cli:cli", "cls", f"--backend={backend.lower()}"
        )
        for backend in ("NumPy", "JAX")
    ]
    runner.compare_with_peers(
        "`hepmodels limit` on sbottom A", benchmark, peers, check_result, min_speedup=2
    )


def run_case(runner):
    for task, code in [
        ("import", "import hepmodels"),
        ("import and first limit", FIRST_LIMIT_SCRIPT),
    ]:
        if runner.is_selected(task):
            timing = runner.measure_time(
                Benchmark(task, setup_python_process, (code,), min_run_count=4)
            )
            runner.add_row(Row(task, format_timing(timing)))
    if runner.is_selected(task := "first limit after installing: compiles the kernels"):
        timing = runner.measure_time(
            Benchmark(
                task, setup_python_process, (FIRST_LIMIT_SCRIPT,), {"NUMBA_CACHE_DIR": "empty"}
            )
        )
        target_met = timing.seconds < MAX_COMPILE_SECONDS
        runner.add_row(
            Row(
                task,
                format_timing(timing),
                target=f"< {MAX_COMPILE_SECONDS} s",
                target_met=target_met,
            )
        )
    compare_commands(runner)

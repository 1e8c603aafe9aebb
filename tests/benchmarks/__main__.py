"""Print the benchmark table. Rows also go to stderr as they finish. See docs/performance.md."""

import argparse
import importlib
import os
import pkgutil
import queue
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import pytest

import hepmodels as hm
from tests.benchmarks import cases, report
from tests.benchmarks.runner import CaseRunner

CASES = [module.name for module in pkgutil.iter_modules(cases.__path__)]


def parse_arguments(arguments):
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    add_argument = parser.add_argument
    add_argument("cases", nargs="*", metavar="case", help=f"by default all: {', '.join(CASES)}")
    add_argument("--cap", type=float, default=120, metavar="SECONDS", help="timeout of each peer")
    add_argument(
        "--only", default="", metavar="TEXT", help="run only the tasks whose name contains this"
    )
    add_argument(
        "--jobs", type=int, default=1, help="cases to run at once, each on a core of its own"
    )
    add_argument("--no-peers", action="store_true", help="time hepmodels alone")
    add_argument(
        "--cpu-time", action="store_true", help="measure CPU time: approximate, for a busy machine"
    )
    options = parser.parse_args(arguments)
    if unknown := set(options.cases) - set(CASES):
        parser.error(f"no case {', '.join(sorted(unknown))}; choose from {', '.join(CASES)}")
    if not 1 <= options.jobs <= len(os.sched_getaffinity(0)):
        parser.error("--jobs must lie between 1 and the number of cores")
    if not options.cap > 0:
        parser.error("--cap must be positive")
    return options


def run_case(name, module, cores, options):
    runner = CaseRunner(name, cores, options)
    try:
        if len(cores) < getattr(module, "CORE_COUNT", 1):
            pytest.skip(f"needs {module.CORE_COUNT} cores")
        module.run_case(runner)
    except pytest.skip.Exception as reason:
        runner.add_row(report.Row("skipped", notes=str(reason)))
    except Exception as error:  # A failing case must not abort the remaining ones.
        traceback.print_exc()
        runner.add_row(report.Row("failed", target_met=False, notes=repr(error)))
    return runner


def run_cases(options):
    modules = {
        name: importlib.import_module(f"{cases.__name__}.{name}") for name in options.cases or CASES
    }
    cores, idle_cores = sorted(os.sched_getaffinity(0)), queue.SimpleQueue()
    for core in cores:
        idle_cores.put(core)

    def run_on_one_core(name):
        runner = run_case(name, modules[name], [idle_cores.get()], options)
        idle_cores.put(*runner.cores)
        return runner

    single_core_cases = [
        name for name, module in modules.items() if getattr(module, "CORE_COUNT", 1) == 1
    ]
    single_core_cases.sort(key=lambda name: not getattr(modules[name], "IS_SLOW", False))
    with ThreadPoolExecutor(options.jobs) as pool:
        # In the main thread, Ctrl-C terminates the run and its worker process immediately.
        map_cases = map if options.jobs == 1 else pool.map
        finished = dict(
            zip(single_core_cases, map_cases(run_on_one_core, single_core_cases), strict=True)
        )
    return [finished.get(name) or run_case(name, modules[name], cores, options) for name in modules]


def main(arguments=None):
    options = parse_arguments(arguments)
    hm.fit(hm.Binned([9, 4], [2, 3], [7, 3]))  # Fill the kernel cache for the workers.
    runners = run_cases(options)
    rows = [row.to_cells(runner.case) for runner in runners for row in runner.rows]
    tables = [table for runner in runners for table in runner.tables]
    print(
        report.describe_environment(options),
        report.format_table(report.HEADER, rows),
        *tables,
        sep="\n\n",
    )
    return int(any(row.target_met is False for runner in runners for row in runner.rows))


if __name__ == "__main__":
    sys.exit(main())

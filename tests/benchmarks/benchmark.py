"""The specification of a benchmark, and its execution in a separate process."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

PROJECT_ROOT = Path(__file__).parents[2]
ROOT_PYTHON_VARIABLE, GAMMAPY_PYTHON_VARIABLE = "HEPMODELS_ROOT_PYTHON", "HEPMODELS_GAMMAPY_PYTHON"
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "RAYON_NUM_THREADS")
SETUP_TIMEOUT = 300


@dataclass(frozen=True)
class Benchmark:
    """One task performed by one tool.

    Attributes
    ----------
    setup
        A module-level function, or "module:function". It does the untimed work (imports, building,
        a cheap warm-up) and returns the workload: a function without parameters whose result
        consists of numbers, arrays, lists or dicts.
    args, kwargs
        The JSON-serializable arguments of `setup`. Paths are passed as strings.
    python_variable
        The environment variable that names another interpreter, if one is required.
    unit_count
        The units of work per call (toys, signal points). If it is known only after the run
        (effective draws), give its upper bound, and return the key "unit_count" in the result.
    min_run_count
        The minimum number of calls, however slow. The first of several is excluded from the time.
    """

    name: str
    setup: Callable[..., Callable[[], Any]] | str
    args: tuple = ()
    kwargs: dict = field(default_factory=dict)
    python_variable: str | None = None
    unit_count: float = 1
    core_count: int = 1
    min_run_count: int = 1


@dataclass(frozen=True)
class Timing:
    """The measurements of one benchmark.

    Attributes
    ----------
    seconds
        The warm time per unit of work. A lower bound if `timed_out`.
    first_seconds
        The total time of the first call.
    peak_memory
        The peak resident memory of the process, in bytes.
    error_message
        Why the time is invalid; empty if it is valid.
    """

    name: str
    seconds: float = float("nan")
    first_seconds: float = float("nan")
    peak_memory: float = float("nan")
    result: Any = None
    timed_out: bool = False
    error_message: str = ""

    @property
    def succeeded(self):
        return not (self.timed_out or self.error_message)


def run_benchmark(benchmark, cores, timeout, use_cpu_time):
    name, setup = benchmark.name, benchmark.setup
    python = (
        os.environ.get(benchmark.python_variable) if benchmark.python_variable else sys.executable
    )
    if not python:
        return Timing(name, error_message=f"skipped: {benchmark.python_variable} is not set")
    if callable(setup):
        setup = f"{setup.__module__}:{setup.__name__}"
    with tempfile.TemporaryDirectory() as directory:
        output_path, log_path = Path(directory, "result.json"), Path(directory, "log")
        worker_arguments = {
            "setup": setup,
            "args": benchmark.args,
            "kwargs": benchmark.kwargs,
            "cores": cores,
            "timeout": timeout,
            "min_run_count": benchmark.min_run_count,
            "use_cpu_time": use_cpu_time,
            "output_path": output_path,
        }
        command = [
            python,
            "-m",
            "tests.benchmarks.worker",
            json.dumps(worker_arguments, default=str),
        ]
        process_timeout = SETUP_TIMEOUT + timeout * benchmark.min_run_count * (
            10 if use_cpu_time else 1
        )
        try:
            status = _run_worker(command, len(cores), log_path, process_timeout)
        except (OSError, subprocess.TimeoutExpired) as error:
            return Timing(name, error_message=f"failed: {type(error).__name__} from {python}")
        if output_path.exists():
            return _build_timing(benchmark, json.loads(output_path.read_text()))
        if -status in (signal.SIGALRM, signal.SIGPROF):
            return Timing(name, timeout / benchmark.unit_count, timed_out=True)
        return Timing(
            name, error_message=_describe_failure(log_path.read_text(errors="replace"), status)
        )


def _run_worker(command, thread_count, log_path, process_timeout):
    """Run `command` in an empty directory, and kill its process group afterwards."""
    environment = os.environ | dict.fromkeys(THREAD_VARIABLES, str(thread_count))
    environment |= {"PYTHONPATH": str(PROJECT_ROOT), "HEPMODELS_PYTHON": sys.executable}
    with log_path.open("w") as log_file:
        process = subprocess.Popen(
            command,
            cwd=log_path.parent,
            env=environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=log_file,
            process_group=0,
        )
    try:
        return process.wait(process_timeout)
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)


def _build_timing(benchmark, measurement):
    result, unit_count = measurement["result"], benchmark.unit_count
    if isinstance(result, dict):
        unit_count = result.get("unit_count", unit_count)
    if not unit_count > 0:
        return Timing(benchmark.name, error_message="failed: no usable result")
    return Timing(benchmark.name, **measurement | {"seconds": measurement["seconds"] / unit_count})


def _describe_failure(log, status):
    last_line = (log.strip().splitlines() or [f"exit status {status}"])[-1]
    category = "skipped" if last_line.startswith("ModuleNotFoundError") else "failed"
    return f"{category}: {last_line:.100}"

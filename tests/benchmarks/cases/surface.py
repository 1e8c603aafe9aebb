"""Every public function and command, cold and warm, on models that nothing was tuned to.

Each call runs in a process of its own that has imported hepmodels and declared the model. Cold is
the first call there, with the kernels already compiled on disk. To add a call, see `calls`.
"""

import contextlib
import inspect
import io
import itertools
import multiprocessing
import re
import secrets
import signal
import sys
import time
import timeit
from functools import partial
from pathlib import Path

import numpy as np

import hepmodels as hm
from hepmodels.formats.grid_points import Point
from tests.benchmarks.benchmark import Benchmark
from tests.benchmarks.calls import CALLS
from tests.benchmarks.report import Row, format_duration
from tests.benchmarks.worker import get_cpu_time
from tests.support.random_models import declare_large_model, draw_large_model_yields

IS_SLOW = True
SIZES = {"one bin": None, "typical": (20, 40), "ten times larger": (200, 400)}
"""The numbers of bins, each with an MC-statistics parameter, and of global nuisance parameters."""
MAX_CALL_SECONDS = 30
MIN_TOTAL_SECONDS = 0.05


def run_command(line):
    from hepmodels.cli.main import main

    with contextlib.redirect_stderr(io.StringIO()) as errors:
        status = main(line.split())
    if status:
        error_message = errors.getvalue()
        raise (hm.MethodError if "MethodError" in error_message else RuntimeError)(error_message)


def render_plot(axes):
    axes.figure.savefig("plot.png")
    sys.modules["matplotlib.pyplot"].close(axes.figure)


def make_signal_grid():
    return [
        Point(f"{x} {y}", hm.Counting(5, 4.2, signal=40 / x / y), {"x": x, "y": y})
        for x, y in itertools.product(range(1, 6), repeat=2)
    ]


def make_bump_model(bin_count, rng):
    mass, edges = hm.Parameter("mass", 0.5, (0.1, 0.9)), np.linspace(0, 1, bin_count + 1)
    peak = hm.Density("gaussian(x, mass, 0.06)", edges, [mass])
    background = 100 * np.exp(-2 * edges[1:])
    samples = [
        hm.Sample("signal", np.full(bin_count, 20.0), [hm.NormFactor("mu"), peak]),
        hm.Sample("background", background, [hm.NormFactor("b")]),
    ]
    return hm.Model(hm.Channel("SR", rng.poisson(background), samples))


def build_namespace(size, seed):
    def declare_model():
        return declare_large_model(yields) if size else hm.OnOff(17, 40, tau=4, signal=5)

    yields = size and draw_large_model_yields(*size, seed, bins_per_channel=size[0] // 4)
    model, rng = declare_model(), np.random.default_rng(seed)
    b = rng.uniform(1, 8, size[0]) if size else 3.2
    n, n_off = rng.poisson(b + 1), 1 + rng.poisson(3 * b)
    namespace = {"declare": declare_model, "model": model, "sr": model.channels[0]}
    namespace |= {
        "free": "k_top" if size else "b",
        "bump": partial(make_bump_model, size[0] if size else 5, rng),
    }
    return namespace | {
        "hm": hm,
        "np": np,
        "Path": Path,
        "command": run_command,
        "draw": render_plot,
        "plane": make_signal_grid,
        "b": b,
        "n": n,
        "n_off": n_off,
    }


def time_call(call, namespace, options, pipe):
    """Send the cold and then the warm time through `pipe`, unless the process times out first."""
    signal.setitimer(signal.ITIMER_REAL, options["timeout"])
    setup, _, statement = call.rpartition("; ")
    clock = get_cpu_time if options["use_cpu_time"] else time.perf_counter
    try:
        exec(setup, namespace)
        timer = timeit.Timer(statement, timer=clock, globals=namespace)
        pipe.send(timer.timeit(1))
        warm = [timer.timeit(1)]
        while sum(warm) < MIN_TOTAL_SECONDS:
            warm.append(timer.timeit(1))
        pipe.send(float(np.median(warm)))
    except hm.MethodError:
        pipe.send("does not apply")
    except (Exception, SystemExit) as error:
        pipe.send(f"failed: {error!r:.60}")


def time_call_in_fork(*args):
    """Time a call in a fork, which has imported hepmodels but none of its lazy dependencies."""
    receiver, sender = multiprocessing.Pipe(duplex=False)
    process = multiprocessing.get_context("fork").Process(target=time_call, args=(*args, sender))
    process.start()
    process.join()
    results = [receiver.recv() for _ in range(2) if receiver.poll()]
    if process.exitcode:
        timed_out = process.exitcode == -signal.SIGALRM
        results.append("stopped" if timed_out else f"failed: exit status {process.exitcode}")
    return results


def setup_hepmodels(calls, size, seed, **options):
    namespace = build_namespace(SIZES[size], seed)
    hm.save(namespace["model"], "model.json")
    results = [time_call_in_fork(call, namespace, options) for call in calls]
    return lambda: results


def find_untimed_names():
    """List the public functions and commands that are missing from `CALLS`."""
    from hepmodels.cli.commands import COMMANDS

    modules = {"hm": hm, "hm.onebin": hm.onebin, "hm.plot": hm.plot}
    public = [f'command("{command.name} ' for command in COMMANDS] + [
        f"{prefix}.{name}"
        for prefix, module in modules.items()
        for name in module.__all__
        if inspect.isfunction(getattr(module, name))
    ]
    return [name for name in public if not re.search(rf"{re.escape(name)}\b", "\n".join(CALLS))]


def run_case(runner):
    calls, seed = list(filter(runner.is_selected, CALLS)), secrets.randbelow(10**6)
    options = {
        "timeout": min(runner.options.cap, MAX_CALL_SECONDS),
        "use_cpu_time": runner.options.cpu_time,
    }
    columns = {}
    for size in SIZES:
        timing = runner.measure_time(
            Benchmark(size, setup_hepmodels, (calls, size, seed), options), timeout=1000
        )
        columns[size] = timing.result or [[timing.error_message]] * len(calls)
        runner.add_row(make_summary_row(size, dict(zip(calls, columns[size], strict=True))))
    if missing := find_untimed_names():
        runner.add_row(
            Row("every public function is timed", target_met=False, notes=", ".join(missing))
        )
    cells = [
        [" / ".join(map(format_time, results)) for results in column] for column in columns.values()
    ]
    runner.add_table(
        f"Cold / warm, with seed {seed}. A call and its repeat are stopped after "
        f"{options['timeout']:g} s together.",
        ["Call", *SIZES],
        zip([f"`{call}`" for call in calls], *cells, strict=True),
    )


def format_time(result):
    return result if isinstance(result, str) else format_duration(result)


def make_summary_row(size, results):
    last_results = {call: times[-1] for call, times in results.items()}
    warm = [result for result in last_results.values() if not isinstance(result, str)]
    failed = [
        f"`{call}` {result}"
        for call, result in last_results.items()
        if str(result).startswith("failed")
    ]
    timeout_count = sum(result == "stopped" for result in last_results.values())
    return Row(
        f"{len(results)} calls, {size}",
        f"median {format_duration(np.median(warm))}" if warm else "",
        target="none fails",
        target_met=not failed,
        notes="; ".join([f"{timeout_count} stopped"] * bool(timeout_count) + failed),
    )

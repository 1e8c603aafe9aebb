"""The process of one benchmark. It uses only the standard library, so any Python can run it."""

import json
import os
import pkgutil
import resource
import signal
import statistics
import sys
import time
from pathlib import Path

MIN_TOTAL_SECONDS = 0.5
"""A workload is repeated until it has run for this long, and the median time is reported."""


def get_cpu_time():
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def time_call(workload, clock=time.perf_counter):
    """Return the duration of one call in seconds, and its result."""
    start = clock()
    result = workload()
    return clock() - start, result


def get_peak_memory():
    """Return the peak in bytes. Unlike `getrusage`, this excludes that of the parent process."""
    lines = Path("/proc/self/status").read_text().splitlines()
    return next(int(line.split()[1]) * 1024 for line in lines if line.startswith("VmHWM"))


def main(setup, args, kwargs, cores, timeout, min_run_count, use_cpu_time, output_path):
    os.sched_setaffinity(0, cores)
    clock = get_cpu_time if use_cpu_time else time.perf_counter
    timer, alarm = (
        (signal.ITIMER_PROF, signal.SIGPROF)
        if use_cpu_time
        else (signal.ITIMER_REAL, signal.SIGALRM)
    )
    workload = pkgutil.resolve_name(setup)(*args, **kwargs)

    signal.signal(alarm, signal.SIG_DFL)  # This terminates the process even inside compiled code.
    signal.setitimer(timer, timeout)
    first_seconds, result = time_call(workload, clock)
    signal.setitimer(timer, 0)

    peak_memory, times, total_seconds = get_peak_memory(), [first_seconds], first_seconds
    while total_seconds < MIN_TOTAL_SECONDS or len(times) < min_run_count:
        times.append(time_call(workload, clock)[0])
        total_seconds += times[-1]
    seconds = statistics.median(times[1:] or times)
    measurement = {
        "seconds": seconds,
        "first_seconds": first_seconds,
        "peak_memory": peak_memory,
        "result": result,
    }
    Path(output_path).write_text(json.dumps(measurement, default=lambda array: array.tolist()))


if __name__ == "__main__":
    main(**json.loads(sys.argv[1]))

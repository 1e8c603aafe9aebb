"""The runner of one case: comparisons with peers, single timings, and their table rows."""

import statistics
import sys
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tests.benchmarks import report
from tests.benchmarks.benchmark import SETUP_TIMEOUT, run_benchmark
from tests.benchmarks.report import Row, format_number, format_timing

MIN_PEER_TIMEOUT = 0.5
"""In seconds, so that a slow first call never disqualifies a peer."""


class Speedup(NamedTuple):
    """A peer's time divided by that of hepmodels."""

    value: float
    is_lower_bound: bool = False

    def __str__(self):
        return f"{'> ' * self.is_lower_bound}{format_number(self.value)}x"

    def meets_target(self, target):
        if target is None or (self.is_lower_bound and self.value < target):
            return None
        return self.value >= target


def describe_mismatch(actual, expected, *, rtol=0.0, atol=0.0):
    """Return None if the values agree within the tolerances, or else describe the worst pair."""
    actual, expected = np.ravel(actual).astype(float), np.ravel(expected).astype(float)
    if actual.shape != expected.shape:
        return f"{actual.size} numbers for {expected.size}"
    excess = np.nan_to_num(abs(actual - expected) - rtol * abs(expected) - atol, nan=np.inf)
    worst = excess.argmax()
    return f"{actual[worst]:.5g} for {expected[worst]:.5g}" if excess[worst] > 0 else None


class CaseRunner:
    def __init__(self, case, cores, options):
        self.case, self.cores, self.options = case, cores, options
        self.rows, self.tables = [], []

    def is_selected(self, task):
        """Return whether `--only` selects `task`. `compare_with_peers` checks this itself."""
        return self.options.only.lower() in task.lower()

    def measure_time(self, benchmark, timeout=SETUP_TIMEOUT):
        """Return the `Timing` of one benchmark, without validating its result or adding a row."""
        cores = self.cores[: benchmark.core_count]
        return run_benchmark(benchmark, cores, timeout, self.options.cpu_time)

    def compare_with_peers(self, task, benchmark, peers, check_result, min_speedup=None):
        """Add a row that compares `benchmark` with the fastest correct peer.

        List `peers` from the likely fastest: each times out once it cannot be the fastest.
        `check_result(result, baseline)` validates every result, where `baseline` is that of
        hepmodels, and returns a description of the mismatch, or None.
        Returns the `Speedup`, or None if there is none.
        """
        if not self.is_selected(task):
            return None
        own_timing = self.measure_time(benchmark)
        own_timing = _validate_timing(own_timing, check_result, own_timing.result)
        if not own_timing.succeeded:
            self.add_row(
                Row(
                    task,
                    format_timing(own_timing),
                    target=_format_target(min_speedup),
                    target_met=False,
                )
            )
            return None
        timings = self._time_peers(
            [] if self.options.no_peers else peers, check_result, own_timing.result
        )
        valid_timings = [timing for timing in timings if not timing.error_message]
        best = min(
            valid_timings, key=lambda timing: (timing.seconds, timing.timed_out), default=None
        )
        notes = "; ".join(
            f"{timing.name} {format_timing(timing)}" for timing in timings if timing is not best
        )
        row = Row(task, format_timing(own_timing), target=_format_target(min_speedup), notes=notes)
        if best is None:
            self.add_row(row._replace(against="no peer"))
            return None
        speedup, against = (
            Speedup(best.seconds / own_timing.seconds, best.timed_out),
            format_timing(best),
        )
        self.add_row(
            row._replace(
                against=f"{best.name} {against}",
                ratio=str(speedup),
                target_met=speedup.meets_target(min_speedup),
            )
        )
        return speedup

    def add_geometric_mean(self, speedups, min_speedup, task="geometric mean"):
        """Add a row with the geometric mean of `speedups`, omitting those that are None."""
        measured = [speedup for speedup in speedups if speedup]
        if measured:
            values, bounds = zip(*measured, strict=True)
            mean = Speedup(statistics.geometric_mean(values), any(bounds))
            row = Row(
                task,
                ratio=str(mean),
                target=_format_target(min_speedup),
                target_met=mean.meets_target(min_speedup),
            )
            self.add_row(row._replace(notes=f"over {len(measured)} of {len(speedups)}"))

    def add_row(self, row):
        """Add `row` to the final table, and print it to stderr immediately."""
        self.rows.append(row)
        print(report.format_line(row.to_cells(self.case)), file=sys.stderr, flush=True)

    def add_table(self, caption, header, rows):
        """Add a case-specific table, to be printed after the main one."""
        self.tables.append(f"{caption}\n\n{report.format_table(header, rows)}")

    def _time_peers(self, peers, check_result, baseline):
        timings, fastest = [], float("inf")
        for peer in peers:
            timeout = min(
                self.options.cap, max(1.001 * fastest * peer.unit_count, MIN_PEER_TIMEOUT)
            )
            timings.append(
                timing := _validate_timing(self.measure_time(peer, timeout), check_result, baseline)
            )
            if timing.succeeded:
                fastest = min(fastest, timing.seconds)
        return timings


def _validate_timing(timing, check_result, baseline):
    if timing.succeeded and (mismatch := check_result(timing.result, baseline)):
        return replace(
            timing,
            error_message=f"wrong after {report.format_duration(timing.first_seconds)}: {mismatch}",
        )
    return timing


def _format_target(target):
    return "" if target is None else f"≥ {format_number(target)}x"

"""The benchmark's output, in Markdown."""

import os
import platform
import subprocess
from importlib import metadata
from pathlib import Path
from typing import NamedTuple

import hepmodels
from tests.benchmarks.benchmark import GAMMAPY_PYTHON_VARIABLE, ROOT_PYTHON_VARIABLE

PACKAGES = ("numpy", "numba", "iminuit", "pymc", "nutpie", "pyhf", "jax", "nextstat", "cabinetry")
HEADER = ("Case", "Task", "hepmodels", "Against", "Ratio", "Target", "Met", "Notes")


class Row(NamedTuple):
    task: str
    hepmodels_time: str = ""
    against: str = ""
    ratio: str = ""
    target: str = ""
    target_met: bool | None = None
    notes: str = ""

    def to_cells(self, case):
        labels = {True: "yes", False: "**no**", None: "undecided" if self.target else ""}
        return (case, *self._replace(target_met=labels[self.target_met]))


def format_number(number):
    """Format `number` with three significant digits and no exponent."""
    return f"{float(f'{number:.3g}'):,.10g}"


def format_duration(seconds):
    for unit, size in (("s", 1), ("ms", 1e-3), ("µs", 1e-6)):
        if seconds >= size:
            return f"{format_number(seconds / size)} {unit}"
    return f"{format_number(seconds * 1e9)} ns"


def format_timing(timing):
    return timing.error_message or "> " * timing.timed_out + format_duration(timing.seconds)


def format_line(to_cells):
    return "| " + " | ".join(str(cell).replace("|", r"\|") for cell in to_cells) + " |"


def format_table(header, rows):
    return "\n".join(map(format_line, [header, ["---"] * len(header), *rows]))


def describe_environment(options):
    """Describe the machine, the package versions and the options."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    cpu_models = [entry.partition(": ")[2] for entry in lines if entry.startswith("model name")]
    cpu = cpu_models[0] if cpu_models else platform.machine()
    installed = {package.name.lower(): package.version for package in metadata.distributions()}
    versions = {"Python": platform.python_version(), "hepmodels": hepmodels.__version__}
    versions |= {name: installed.get(name) for name in PACKAGES}
    versions["ROOT"] = _query_external_version("ROOT", ROOT_PYTHON_VARIABLE)
    versions["gammapy"] = _query_external_version("gammapy", GAMMAPY_PYTHON_VARIABLE)
    return (
        f"{cpu}, {len(os.sched_getaffinity(0))} cores; "
        f"{options.jobs} case(s) at a time; {'CPU' if options.cpu_time else 'wall-clock'} time; "
        f"peers capped at {options.cap:g} s.\n"
        + ", ".join(f"{name} {version}" for name, version in versions.items() if version)
        + "."
    )


def _query_external_version(module, variable):
    if not Path(python := os.environ.get(variable, "")).is_file():
        return None
    command = [python, "-c", f"import {module}; print({module}.__version__)"]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()

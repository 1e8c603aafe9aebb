"""The package in new processes: cold and warm caches, a read-only installation, a notebook."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import nbclient
import nbformat
import pytest

import hepmodels as hm

pytestmark = pytest.mark.integration

COMPILE_MESSAGE = "compiling the kernels"
FIT_SCRIPT = """
import hepmodels as hm
print(round(hm.fit(hm.OnOff(17, 40, tau=10)).values["mu"], 6))
"""
ALL_KERNELS_SCRIPT = """
import hepmodels as hm
model = hm.Binned([31, 17], [2, 5], [28, 12], control_observed=[210], control_background=[205])
print(len(hm.compare(model, ["profile", "rstar", "bayes-mcmc"]).results))
"""
PYMC_SCRIPT = """
import hepmodels as hm
import pymc as pm

def sample_mean(model, name):
    draws = pm.sample(500, tune=300, chains=2, model=model, random_seed=1, progressbar=False)
    return float(draws.posterior[name].mean())

model = hm.OnOff(17, 40, tau=10)
hm.fit(model)
with pm.Model() as unrelated:
    pm.Normal("x", 3, 1)
limit = hm.upper_limit(model, hm.Bayes({"mu": pm.HalfNormal.dist(5)}, precision=0.02))
print(sample_mean(hm.to_pymc(model), "mu"), sample_mean(unrelated, "x"), limit.observed)
"""
GLOBAL_STATE_SCRIPT = """
import warnings
import arviz, matplotlib.pyplot, numba, numpy, nutpie, pymc, pytensor, scipy.linalg, threadpoolctl
from numba.core import event

def get_global_state():
    return {
        "listeners": {kind: list(items) for kind, items in event._registered.items() if items},
        "numba": {key: repr(value) for key, value in vars(numba.config).items() if key.isupper()},
        "pytensor": str(pytensor.config),
        "matplotlib": dict(matplotlib.rcParams),
        "blas": [pool["num_threads"] for pool in threadpoolctl.threadpool_info()],
        "numpy": (numpy.geterr(), numpy.get_printoptions(), str(numpy.random.get_state())),
    }

matplotlib.use("Agg")
before = get_global_state()
import hepmodels as hm
errors = [hm.NormSys(f"systematic{index}", up=1.02, down=0.98) for index in range(30)]
samples = [hm.Sample("s", [3, 1], [hm.NormFactor("mu")]), hm.Sample("b", [9, 20], errors)]
model = hm.Model([hm.Channel("SR", observed=[10, 21], samples=samples)], poi="mu")
hm.plot.comparison(hm.compare(model, ["cls-toys", "rstar", "bayes"]))
after = get_global_state()
print([key for key in before if before[key] != after[key]])
"""


def start_script(script, directory, **environment):
    return subprocess.Popen(
        [sys.executable, "-c", script],
        cwd=directory,
        env=os.environ | {name: str(value) for name, value in environment.items()},
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
    )


def read_output(process):
    stdout, stderr = process.communicate()
    assert process.returncode == 0, stderr
    return stdout.strip(), stderr


def test_pymc_samples_in_all_four_states_of_the_disk_caches(tmp_path):
    expected_limit = hm.upper_limit(hm.OnOff(17, 40, tau=10), hm.Bayes({"mu": hm.HalfNormal(5)}))
    # The first run fills both "shared" caches, and any other name is an empty one.
    states = [("shared", "shared"), ("shared", "empty"), ("empty", "shared"), ("shared", "shared")]
    for index, (kernel_cache, pytensor_cache) in enumerate(states):
        process = start_script(
            PYMC_SCRIPT,
            tmp_path,
            NUMBA_CACHE_DIR=tmp_path / f"numba_{kernel_cache}",
            PYTENSOR_FLAGS=f"base_compiledir={tmp_path / f'pytensor_{pytensor_cache}'}",
        )
        stdout, stderr = read_output(process)
        signal_mean, unrelated_mean, limit = map(float, stdout.splitlines()[-1].split())
        assert signal_mean == pytest.approx(18 - 41 / 10, abs=1.2)
        assert unrelated_mean == pytest.approx(3, abs=0.3)
        assert limit == pytest.approx(expected_limit.observed, rel=0.08)
        assert stderr.count(COMPILE_MESSAGE) == (index == 0 or kernel_cache == "empty")


def test_other_libraries_keep_their_global_state(tmp_path):
    assert read_output(start_script(GLOBAL_STATE_SCRIPT, tmp_path))[0] == "[]"


def test_concurrent_first_fits_compile_every_kernel_beside_a_read_only_installation(tmp_path):
    package = tmp_path / "hepmodels"
    shutil.copytree(Path(hm.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__"))
    # A regular file named __pycache__ prevents writes even by root.
    for directory, _, _ in list(package.walk()):
        (directory / "__pycache__").touch()
    environment = {"XDG_CACHE_HOME": tmp_path / "cache", "NUMBA_CACHE_DIR": ""}
    environment["PYTHON_CPU_COUNT"] = 2  # A single core compiles only what it needs.
    for process in [start_script(FIT_SCRIPT, tmp_path, **environment) for _ in range(2)]:
        stdout, stderr = read_output(process)
        assert (stdout, stderr.count(COMPILE_MESSAGE)) == ("13.0", 1)
    stdout, stderr = read_output(start_script(ALL_KERNELS_SCRIPT, tmp_path, **environment))
    assert (stdout, stderr.count(COMPILE_MESSAGE)) == ("3", 0)


def test_a_notebook_shows_tables():
    cells = ["import hepmodels as hm; model = hm.Counting(3, 2, background_error=1); model"]
    cells += ["hm.fit(model)", "hm.upper_limit(model)"]
    notebook = nbformat.v4.new_notebook(cells=list(map(nbformat.v4.new_code_cell, cells)))
    nbclient.NotebookClient(notebook).execute()
    assert all("<table>" in cell.outputs[-1].data["text/html"] for cell in notebook.cells)

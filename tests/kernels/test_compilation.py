"""Failures during compilation, in a new process with small kernels of its own."""

import os
import subprocess
import sys

import pytest

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs fork and resource limits")

KERNELS_SCRIPT = """
import os, resource, signal, threading, time
import numba
from hepmodels.kernels import compilation, jit

compilation.ENTRY_POINT_MODULES, compilation.MAX_WORKER_COUNT = (), 0

@jit.entry_point
def double_value(value: float) -> float:
    return 2 * value
"""
WRITE_FAILURE_SCRIPT = """
def triple_value(value):
    return 3 * value

load_callback = jit.register_callback(triple_value, "float64(float64)")
resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
print(double_value(2.0), load_callback().ctypes(2.0))
"""
FORK_SCRIPT = """
is_compiling = threading.Event()

@numba.core.compiler_lock.global_compiler_lock
def compile_slowly():
    is_compiling.set()
    time.sleep(0.5)

load = compilation.register_compiler(compile_slowly, compile_slowly, is_cached=False)
threading.Thread(target=load).start()
is_compiling.wait()
if os.fork() == 0:
    signal.alarm(60)
    print(double_value(2.0), flush=True)
    os._exit(0)
os.wait()
"""


def run_script(script, directory):
    (path := directory / "script.py").write_text(KERNELS_SCRIPT + script)
    environment = os.environ | {"NUMBA_CACHE_DIR": str(directory)}
    return subprocess.check_output([sys.executable, path], env=environment, text=True).strip()


def test_kernels_run_if_the_cache_write_fails(tmp_path):
    assert run_script(WRITE_FAILURE_SCRIPT, tmp_path) == "4.0 6.0"
    assert not list(tmp_path.rglob("*.nbc"))


def test_child_loads_kernels_after_a_fork_during_a_load(tmp_path):
    assert run_script(FORK_SCRIPT, tmp_path) == "4.0"

"""Fills Numba's disk cache with all entry points at the first cache miss, on all cores.

Numba compiles under a process-wide lock, so the parallel workers are subprocesses. Each process
claims an entry point by creating a file of that name in a shared temporary directory. A worker
that fails costs only time: whatever is missing from the cache compiles on first use.
"""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache
from importlib import import_module
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numba
from numba.core import event

ENTRY_POINT_MODULES = (
    "hepmodels.kernels.entry_points",
    "hepmodels.kernels.log_density",
    "hepmodels.kernels.determinants",
    "hepmodels.kernels.asymmetry",
    "hepmodels.kernels.even_terms",
)
"""In decreasing order of compile time."""
MAX_WORKER_COUNT = 3
"""The solver alone takes over a third of the compile time, so more workers would gain nothing."""

_compilers: dict[str, Callable[[], Any]] = {}
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    # A fork waits for a load in another thread. Otherwise the child would inherit `_lock` and
    # Numba's compiler lock with no thread to release them.
    os.register_at_fork(
        before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release
    )


def register_compiler(
    function: Callable[..., Any], compile_function: Callable[[], Any], *, is_cached: bool
) -> Callable[[], Any]:
    """Register an entry point, and return the function that loads or compiles its machine code."""
    name = f"{function.__module__}.{function.__name__}"
    _compilers[name] = cache(compile_function)

    @cache
    def load_machine_code() -> Any:
        with _lock, ExitStack() as stack:
            listener = _CacheMissListener(name, stack, is_cached=is_cached)
            with event.install_listener("numba:compile", listener):
                machine_code = _compilers[name]()
            listener.finish_compilation()
        return machine_code

    return load_machine_code


def compile_unclaimed(claim_directory: str) -> None:
    """Load or compile each entry point that no other process has claimed."""
    for module in ENTRY_POINT_MODULES:
        import_module(module)
        for name in [name for name in _compilers if name.startswith(f"{module}.")]:
            with suppress(FileExistsError):
                Path(claim_directory, name).touch(exist_ok=False)
                _compilers[name]()


def _count_workers() -> int:
    """Count the subprocesses to start. With none, each entry point compiles on its first use."""
    return min((os.process_cpu_count() or 1) - 1, MAX_WORKER_COUNT)


@cache
def _announce_compilation() -> None:
    print("hepmodels: compiling the kernels, once per installation...", file=sys.stderr)


class _CacheMissListener(event.Listener):  # type: ignore[misc]
    """Starts the workers if loading the entry point `name` makes Numba compile."""

    def __init__(self, name: str, stack: ExitStack, *, is_cached: bool) -> None:
        self._name, self._stack, self._is_cached = name, stack, is_cached
        self._thread = threading.current_thread()
        self._has_missed = False
        self._claim_directory: str | None = None
        self._workers: list[subprocess.Popen[bytes]] = []

    def on_start(self, _: Any) -> None:
        # Other threads may compile other libraries' functions meanwhile.
        if threading.current_thread() is self._thread and not self._has_missed:
            self._has_missed = True
            _announce_compilation()
            if self._is_cached and _count_workers():
                with suppress(OSError):
                    self._start_workers()

    def on_end(self, _: Any) -> None:
        pass

    def finish_compilation(self) -> None:
        """Compile the unclaimed entry points in parallel with the workers, and wait for them."""
        if self._claim_directory:
            compile_unclaimed(self._claim_directory)
        for worker in self._workers:
            worker.wait()

    def _start_workers(self) -> None:
        directory = self._claim_directory = self._stack.enter_context(TemporaryDirectory())
        Path(directory, self._name).touch()
        code = f"from {__name__} import compile_unclaimed; compile_unclaimed({directory!r})"
        environment = os.environ | {
            "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
            "NUMBA_CACHE_DIR": numba.config.CACHE_DIR,
        }
        for _ in range(_count_workers()):
            worker = subprocess.Popen(
                [sys.executable, "-P", "-c", code],
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
            )
            self._stack.enter_context(worker)
            self._stack.callback(worker.kill)
            self._workers.append(worker)

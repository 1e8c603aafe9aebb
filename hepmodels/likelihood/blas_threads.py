"""Limits BLAS to one thread while the kernels run.

The matrices are too small to benefit from threads, toys already run in parallel, and results must
be bitwise independent of the number of cores.
"""

import math
import threading
from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from typing import Any

from threadpoolctl import OpenBLASController, ThreadpoolController


class _SingleThreadGuard:
    """A reference-counted, process-wide limit. The last thread to exit restores the settings."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._user_count = 0
        self._saved_thread_counts: list[int] = []

    @cached_property
    def _libraries(self) -> Any:
        return ThreadpoolController().select(user_api="blas").lib_controllers

    def __enter__(self) -> None:
        with self._lock:
            if not self._user_count:
                self._saved_thread_counts = [
                    library.get_num_threads() for library in self._libraries
                ]
                self._set_thread_counts([1] * len(self._libraries))
            self._user_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._user_count -= 1
            if not self._user_count:
                self._set_thread_counts(self._saved_thread_counts)

    def _set_thread_counts(self, thread_counts: list[int]) -> None:
        """Set the thread count of each library, from any Python thread.

        For OpenBLAS, threadpoolctl ignores all threads but the first caller, until it is cleared.
        """
        OpenBLASController.clear_controlling_thread(force=True)
        for library, thread_count in zip(self._libraries, thread_counts, strict=True):
            library.set_num_threads(thread_count)
        OpenBLASController.clear_controlling_thread()


_SINGLE_THREAD_GUARD = _SingleThreadGuard()


def limit_blas_threads(entry_count: float = math.inf) -> AbstractContextManager[None]:
    """Return the guard for matrices of `entry_count` entries. BLAS never threads small ones."""
    return _SINGLE_THREAD_GUARD if entry_count > 400 else nullcontext()

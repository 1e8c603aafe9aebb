"""Runs independent tasks on local cores or on an executor, with progress bars and checkpoints."""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from numbers import Integral
from queue import SimpleQueue
from typing import Any

import numpy as np

from hepmodels.errors import ModelError
from hepmodels.utils.checkpoint_store import CheckpointStore, open_checkpoint
from hepmodels.version import __version__

Arrays = dict[str, Any]
"""The result of a task: numeric or string arrays by name, which a checkpoint can store."""


def create_progress_bar(
    description: str, total: int | None, unit: str, *, silent: bool = False
) -> Any:
    """Create a tqdm bar that appears after 2 s in a terminal or a notebook, but not in a pipe."""
    from tqdm import tqdm

    is_visible = not silent and ("ipykernel" in sys.modules or sys.stderr.isatty())
    return tqdm(
        desc=description, total=total, unit=f" {unit}", delay=2, leave=False, disable=not is_visible
    )


@dataclass(frozen=True)
class RunOptions:
    """The execution options of a calculation. Only `seed` affects the result.

    Attributes
    ----------
    seed
        The root seed of all random number generators.
    executor
        A `concurrent.futures` executor or a Dask client; None uses all local cores.
    checkpoint
        A file that stores the results of finished tasks, so that an interrupted run resumes.
    """

    seed: int = 0
    executor: Any = None
    checkpoint: str | os.PathLike[str] | None = None

    def __post_init__(self) -> None:
        """Validate the three options."""
        if not isinstance(self.seed, int | Integral) or self.seed < 0:
            raise ModelError(f"seed must be a non-negative integer, not {self.seed!r}")
        if self.executor is not None and not hasattr(self.executor, "submit"):
            raise ModelError("executor must be a concurrent.futures executor or a Dask client")
        if not isinstance(self.checkpoint, str | os.PathLike | None):
            raise ModelError(f"checkpoint must be a file path, not {self.checkpoint!r:.60}")

    def create_rng(self, *stream: int) -> np.random.Generator:
        """Create a generator that depends only on `seed` and on the indices `stream`."""
        return np.random.default_rng(np.random.SeedSequence(self.seed, spawn_key=stream))


class SerialExecutor(Executor):
    """Runs tasks in the calling thread, without a progress bar. For use inside another task."""

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        """Call `function` immediately, and return a finished future."""
        future: Future[Any] = Future()
        future.set_result(function(*args, **kwargs))
        return future


class TaskRunner:
    """Runs the tasks of one calculation. `open_task_runner` creates it."""

    def __init__(self, executor: Any, store: CheckpointStore | None, bar: Any, seed: int) -> None:
        """Run tasks on `executor`, store results in `store`, and show progress on `bar`."""
        self._executor, self._store, self._bar, self.seed = executor, store, bar, seed

    def map_tasks[Task](
        self, function: Callable[[Task], Arrays], tasks: Mapping[str, Task]
    ) -> list[Arrays]:
        """Apply `function` to each of `tasks`, and return the results in the same order.

        A task's key must identify it within the calculation. Each result is stored when its task
        finishes. A failure cancels the later tasks that have not started. The error raised is that
        of the first failed task in the order of `tasks`.
        """
        results = {
            key: stored for key in tasks if (stored := self._load_checkpoint(key)) is not None
        }
        self._bar.total += len(tasks) - len(results)
        futures: dict[str, Any] = {}
        finished_keys: SimpleQueue[str] = SimpleQueue()
        errors: dict[str, Exception] = {}

        def collect_result(key: str) -> None:
            if key not in futures:
                return
            try:
                result = futures[key].result()
            except Exception as error:
                errors[key] = error
                keys = list(tasks)
                for later_key in keys[keys.index(key) + 1 :]:
                    future = futures.get(later_key)
                    # A Dask future's cancel() returns None, and discards a finished result.
                    if future is not None and not future.done() and future.cancel() is not False:
                        del futures[later_key]
            else:
                results[key] = self._save_checkpoint(key, result)
            del futures[key]

        try:
            for key, task in tasks.items():
                if key not in results and not errors:
                    futures[key] = self._executor.submit(function, task)
                    futures[key].add_done_callback(lambda _, key=key: finished_keys.put(key))
                    while not finished_keys.empty():
                        collect_result(finished_keys.get())
            while futures:
                collect_result(finished_keys.get())
        finally:
            self._abort_tasks(futures)
        if errors:
            raise next(errors[key] for key in tasks if key in errors)
        return [results[key] for key in tasks]

    def map_batches[Batch](
        self, key: object, function: Callable[[Batch], Arrays], batches: Iterable[Batch]
    ) -> Arrays:
        """Run `function` on each batch as a task, and concatenate the results' arrays by name.

        The text of `key` must identify `function` and `batches` within the calculation.
        """
        tasks = {f"{key} {index}": batch for index, batch in enumerate(batches)}
        results = self.map_tasks(function, tasks)
        return {name: np.concatenate([result[name] for result in results]) for name in results[0]}

    def _abort_tasks(self, futures: Mapping[str, Any]) -> None:
        """Cancel the unfinished tasks and store the finished ones, without waiting for any."""
        for future in futures.values():
            if not future.done():
                future.cancel()
        if self._store:
            with suppress(Exception):  # The exception that caused the abort takes precedence.
                for key, future in futures.items():
                    if future.done() and not future.cancelled() and future.exception() is None:
                        self._save_checkpoint(key, future.result())

    def _load_checkpoint(self, key: str) -> Arrays | None:
        return self._store.read_result(key) if self._store else None

    def _save_checkpoint(self, key: str, result: Arrays) -> Arrays:
        arrays: Arrays = {name: np.asarray(value) for name, value in result.items()}
        if self._store:
            self._store.write_result(key, arrays)
        self._bar.update()
        return arrays


@contextmanager
def open_task_runner(
    run: RunOptions, description: str, get_identity: Callable[[], object], *, threads: bool = True
) -> Iterator[TaskRunner]:
    """Open the executor, the checkpoint and the progress bar of one calculation.

    `get_identity` returns the model's digest and all settings; a checkpoint with another identity
    raises ModelError. Pass `threads=False` for tasks that hold the GIL or already use all cores.
    """
    with ExitStack() as stack:
        store, executor = None, run.executor
        if run.checkpoint is not None:
            identity = repr((description, get_identity(), int(run.seed), __version__))
            store = stack.enter_context(open_checkpoint(run.checkpoint, identity))
        if executor is None and not threads:
            executor = SerialExecutor()
        elif executor is None:
            executor = ThreadPoolExecutor(os.process_cpu_count() or 1)
            stack.callback(executor.shutdown, wait=False, cancel_futures=True)
        bar = create_progress_bar(
            description, 0, "tasks", silent=isinstance(run.executor, SerialExecutor)
        )
        yield TaskRunner(executor, store, stack.enter_context(bar), run.seed)

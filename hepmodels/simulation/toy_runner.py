"""The batches, seeds, task keys and failure policy of every calculation with toys.

Results depend on the seed, but not on the executor or on a checkpoint. `fitting` retries a failed
fit with MIGRAD. A toy that still fails is omitted, and `check_toy_failures` gets the count.
"""

import math
import zlib
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hepmodels.errors import ConvergenceError, HepModelsError, MethodError
from hepmodels.likelihood.lowering import with_data
from hepmodels.model.model import Model
from hepmodels.results.notes import Note
from hepmodels.utils.parallel import (
    Arrays,
    RunOptions,
    SerialExecutor,
    TaskRunner,
    open_task_runner,
)
from hepmodels.utils.typing import Floats

MAX_FAILURE_FRACTION = 0.01
DATASETS_PER_TASK = 10


def get_max_failures(toy_count: int) -> int:
    return int(MAX_FAILURE_FRACTION * toy_count)


def check_toy_failures(failure_count: int, toy_count: int, reason: str = "") -> tuple[Note, ...]:
    """Return the note on the omitted toys, or raise ConvergenceError if there are too many."""
    if failure_count > get_max_failures(toy_count):
        raise ConvergenceError(
            f"the fits of {failure_count} of {toy_count} toys failed"
            + (f": {reason}" if reason else ", also with MIGRAD")
        )
    note = f"{failure_count} of {toy_count} toys are omitted: {reason or 'MIGRAD also failed'}"
    return (Note("failed_toys", note),) if failure_count else ()


def split_into_batches(toy_count: int, batch_size: int) -> dict[int, int]:
    """Return the size of each batch, by the index of its first toy."""
    return {first: min(batch_size, toy_count - first) for first in range(0, toy_count, batch_size)}


def run_toy_batches(
    runner: TaskRunner,
    key: object,
    simulate: Callable[[int, np.random.Generator], Arrays],
    batch_sizes: Mapping[int, int],
    stream: tuple[int, ...] = (),
) -> Arrays:
    """Run `simulate(size, rng)` for each batch, whose index extends `stream` to seed `rng`."""
    batches = [((*stream, index), size) for index, size in batch_sizes.items()]
    function = partial(_simulate_batch, simulate, RunOptions(runner.seed))
    return runner.map_batches((key, stream, sum(batch_sizes.values())), function, batches)


def _simulate_batch(
    simulate: Callable[[int, np.random.Generator], Arrays],
    run_options: RunOptions,
    batch: tuple[tuple[int, ...], int],
) -> Arrays:
    return simulate(batch[1], run_options.create_rng(*batch[0]))


def compute_checksum(array: Floats) -> int:
    """Compute a part of a task key, in single precision so that other machines can resume."""
    return zlib.crc32(array.astype(np.float32).tobytes())


class DatasetResults(NamedTuple):
    """A row of `values` and a label for each data set; after a failure, NaN and the message."""

    values: Floats
    labels: Any

    @property
    def is_failed(self) -> Any:
        return np.isnan(self.values[:, 0])

    @property
    def failure_reason(self) -> str:
        return str(next(iter(self.labels[self.is_failed]), ""))


@dataclass(frozen=True)
class DatasetStudy:
    """Runs a whole inference on each of many data sets of `model`.

    Attributes
    ----------
    compute
        A picklable function of a model and its run options that returns `value_count` values and
        a label.
    tolerated_errors, max_failures
        The errors that count as a failure of one data set, and how many a task may have before it
        raises. Other errors stop the study.
    """

    description: str
    model: Model
    compute: Callable[[Model, RunOptions], tuple[Any, str]]
    value_count: int = 1
    tolerated_errors: tuple[type[HepModelsError], ...] = (ConvergenceError,)
    max_failures: float = math.inf

    def run_datasets(
        self, datasets: Floats, run_options: RunOptions, settings: object
    ) -> DatasetResults:
        """Compute each distinct row of `datasets` once. `settings` identify the checkpoint."""
        distinct, indices = np.unique(datasets, axis=0, return_inverse=True)
        batches = [
            (run_options.seed + 1 + first, distinct[first : first + size])
            for first, size in split_into_batches(len(distinct), DATASETS_PER_TASK).items()
        ]
        executor = None if run_options.executor is None else SerialExecutor()
        with open_task_runner(
            run_options, self.description, lambda: (self.model.digest, settings), threads=False
        ) as runner:
            arrays = runner.map_batches("data", partial(self._run_batch, executor), batches)
        return DatasetResults(*(arrays[name][indices.ravel()] for name in DatasetResults._fields))

    def _run_batch(self, executor: Any, batch: tuple[int, Floats]) -> Arrays:
        """Give each data set its own seed, so that the method's Monte Carlo errors average out."""
        first_seed, datasets = batch
        values = np.full((len(datasets), self.value_count), math.nan)
        labels, failure_count = [], 0
        for row, data in enumerate(datasets):
            run_options = RunOptions(first_seed + row, executor)
            try:
                values[row], label = self.compute(with_data(self.model, data), run_options)
            except (MethodError, ConvergenceError) as error:
                label, failure_count = str(error), failure_count + 1
                is_tolerated = isinstance(error, self.tolerated_errors)
                if not is_tolerated or failure_count > self.max_failures:
                    raise type(error)(f"in {self.description}, {error}") from None
            labels.append(label)
        return {"values": values, "labels": labels}

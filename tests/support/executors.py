"""Executors that observe the tasks of a calculation."""

from hepmodels.utils.parallel import SerialExecutor


class CountingExecutor(SerialExecutor):
    """Counts its tasks, and raises KeyboardInterrupt instead of running the one at `stop_index`."""

    def __init__(self, stop_index=None):
        self.task_count, self.stop_index = 0, stop_index

    def submit(self, function, /, *args):
        if self.task_count == self.stop_index:
            raise KeyboardInterrupt
        self.task_count += 1
        return super().submit(function, *args)

"""A checkpoint stores every finished task; a corrupted one resumes or raises ModelError."""

import io
import sqlite3
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from threading import Barrier, Event

import numpy as np
import pytest

import hepmodels as hm
from hepmodels.utils.parallel import RunOptions, SerialExecutor, open_task_runner

TASKS = {str(index): index for index in range(20)}
EXPECTED = [{"values": [index, index**2], "index": index} for index in range(20)]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "run.checkpoint"


def compute_result(index):
    return EXPECTED[index]


def run_tasks(path, function=compute_result, executor=None, tasks=TASKS):
    with open_task_runner(
        RunOptions(0, executor or SerialExecutor(), path), "test", lambda: "identity"
    ) as runner:
        results = runner.map_tasks(function, tasks)
    return [{name: array.tolist() for name, array in result.items()} for result in results]


def count_stored_tasks(path):
    with closing(sqlite3.connect(path)) as connection:
        return connection.execute("SELECT count(*) FROM task").fetchone()[0]


@pytest.mark.parametrize("error_type", [KeyboardInterrupt, hm.ConvergenceError])
def test_later_tasks_are_stored_while_the_first_is_running(path, error_type):
    stored_counts = []

    def fail_first_task(index):
        if index:
            return compute_result(index)
        deadline = time.monotonic() + 20
        while count_stored_tasks(path) < 19 and time.monotonic() < deadline:
            time.sleep(0.01)
        stored_counts.append(count_stored_tasks(path))
        raise error_type

    with ThreadPoolExecutor(2) as executor, pytest.raises(error_type):
        run_tasks(path, fail_first_task, executor)
    assert stored_counts == [19]
    repeated = []
    assert run_tasks(path, lambda i: repeated.append(i) or compute_result(i)) == EXPECTED
    assert repeated == [0]


def test_interruption_stores_uncollected_results_and_cancels_the_rest(path):
    futures = []

    class InterruptedExecutor:
        def submit(self, function, index):
            if index < 19:
                futures.append(Future())
                return futures[-1]
            for finished_index in range(5, 19):
                futures[finished_index].set_result(function(finished_index))
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        run_tasks(path, executor=InterruptedExecutor())
    assert count_stored_tasks(path) == 14
    assert all(future.cancelled() for future in futures[:5])


def test_failure_stores_running_tasks_and_raises_the_first_error_in_task_order(path):
    barrier, failed = Barrier(3, timeout=20), Event()

    def fail_out_of_order(index):
        barrier.wait()
        if index == 1:
            failed.set()
        else:
            failed.wait(20)
            time.sleep(0.1)
        if index < 2:
            raise hm.ConvergenceError(f"task {index}")
        return compute_result(index)

    with ThreadPoolExecutor(3) as executor, pytest.raises(hm.ConvergenceError, match="task 0"):
        run_tasks(path, fail_out_of_order, executor, {"0": 0, "1": 1, "2": 2})
    assert count_stored_tasks(path) == 1


def test_corruption_gives_correct_results_or_an_error_with_the_path(path):
    run_tasks(path)
    original, generator = path.read_bytes(), np.random.default_rng(0)
    variants = [original[:-size] for size in (1, 100, 3000, 4096, 9000, len(original) - 50)]
    for offset in generator.integers(len(original), size=100):
        variants.append(bytearray(original))
        variants[-1][offset] ^= 1 << int(generator.integers(8))
    messages = []
    for content in variants:
        path.write_bytes(content)
        try:
            assert run_tasks(path) == EXPECTED
        except hm.ModelError as error:
            messages.append(str(error))
    assert 0 < len(messages) < len(variants)
    assert all(str(path) in message for message in messages)


def test_concurrent_runs_share_a_new_file(tmp_path):
    barrier = Barrier(3, timeout=20)

    def start_run(path):
        barrier.wait()
        return run_tasks(path, tasks={"0": 0, "1": 1})

    with ThreadPoolExecutor(3) as executor:
        for attempt in range(10):
            results = executor.map(start_run, [tmp_path / str(attempt)] * 3)
            assert list(results) == [EXPECTED[:2]] * 3


@pytest.mark.parametrize("lock", ["IMMEDIATE", "EXCLUSIVE"])
def test_locked_file_is_a_named_error(path, monkeypatch, lock):
    monkeypatch.setattr("hepmodels.utils.checkpoint_store.LOCK_TIMEOUT_SECONDS", 0.01)
    run_tasks(path, tasks={"0": 0})
    with closing(sqlite3.connect(path)) as connection:
        connection.execute(f"BEGIN {lock}")
        with pytest.raises(hm.ModelError, match=r"run\.checkpoint .* locked"):
            run_tasks(path)
    assert run_tasks(path) == EXPECTED


@pytest.mark.parametrize(
    ("pragma", "message"), [("query_only = ON", "readonly"), ("max_page_count = 4", "full")]
)
def test_unwritable_file_is_a_named_error(path, monkeypatch, pragma, message):
    run_tasks(path, tasks={"0": 0})
    connect = sqlite3.connect

    def connect_with_pragma(*args, **options):
        (connection := connect(*args, **options)).execute(f"PRAGMA {pragma}")
        return connection

    with monkeypatch.context() as patch:
        patch.setattr(sqlite3, "connect", connect_with_pragma)
        assert run_tasks(path, tasks={"0": 0}) == EXPECTED[:1]
        with pytest.raises(hm.ModelError, match=rf"run\.checkpoint .* {message}"):
            run_tasks(path)
    assert run_tasks(path) == EXPECTED


def test_one_byte_file_is_not_overwritten(path):
    path.write_text("7")
    with pytest.raises(hm.ModelError, match="cannot serve as a checkpoint"):
        run_tasks(path)
    assert path.read_text() == "7"


def test_released_file_format_resumes(path):
    np.savez(buffer := io.BytesIO(), values=[4, 2])
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("CREATE TABLE task (key TEXT PRIMARY KEY, arrays BLOB)")
        connection.execute("CREATE TABLE calculation (identity TEXT)")
        identity = f"('test', 'identity', 0, '{hm.__version__}')"
        connection.execute("INSERT INTO calculation VALUES (?)", [identity])
        connection.execute("INSERT INTO task VALUES ('0', ?)", [buffer.getvalue()])
    assert run_tasks(path) == [{"values": [4, 2]}, *EXPECTED[1:]]

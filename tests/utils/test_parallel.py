"""A seed gives the same result on every executor, and after any number of interruptions."""

import multiprocessing
import os
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial

import pytest

import hepmodels as hm
from tests.support.executors import CountingExecutor
from tests.support.random_models import make_random_model

MODEL = make_random_model(4, bin_count=2, channel_count=2, events=5)


def compute_limit(model=MODEL, toys=800, **options):
    return hm.upper_limit(model, hm.CLs(hm.Toys(toys)), **options)


@pytest.fixture(scope="module")
def expected():
    return compute_limit()


@pytest.mark.parametrize("thread_count", [1, 2])
def test_threads_give_the_same_result(expected, thread_count):
    with ThreadPoolExecutor(thread_count) as executor:
        assert compute_limit(executor=executor) == expected


def test_spawned_processes_give_the_same_result(expected):
    with ProcessPoolExecutor(2, multiprocessing.get_context("spawn")) as executor:
        assert compute_limit(executor=executor) == expected
        options = {"model": hm.Counting(3, 2), "method": "cls", "values": [2, 4]}
        assert hm.coverage(**options, executor=executor) == hm.coverage(**options)


def test_dask_gives_the_same_result_after_a_worker_is_killed(expected):
    distributed = pytest.importorskip("distributed")

    class WorkerKillingExecutor:
        def __init__(self, client):
            self.client, self.task_count = client, 0

        def submit(self, *args):
            future, self.task_count = self.client.submit(*args), self.task_count + 1
            if self.task_count == 2:
                os.kill(next(iter(self.client.run(os.getpid).values())), signal.SIGKILL)
            return future

    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "dashboard_address": None,
        "host": "127.0.0.1",
    }
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        assert compute_limit(executor=client) == expected
        executor = WorkerKillingExecutor(client)
        assert compute_limit(executor=executor, seed=1) == compute_limit(seed=1)
        assert executor.task_count > 2


def test_an_interrupted_run_resumes_and_repeats_no_task(expected, tmp_path):
    uninterrupted, path = CountingExecutor(), tmp_path / "toys.checkpoint"
    compute_limit(executor=uninterrupted)
    with pytest.raises(KeyboardInterrupt):
        compute_limit(executor=CountingExecutor(stop_index=3), checkpoint=path)
    assert compute_limit(executor=(resumed := CountingExecutor()), checkpoint=path) == expected
    assert resumed.task_count == uninterrupted.task_count - 3
    assert compute_limit(executor=CountingExecutor(stop_index=0), checkpoint=path) == expected


@pytest.mark.parametrize(
    "change", [{"model": MODEL.fix(k=1)}, {"toys": 300}, {"seed": 1}, {"cl": 0.9}]
)
def test_a_checkpoint_of_another_calculation_is_rejected(tmp_path, change):
    path = tmp_path / "toys.checkpoint"
    compute_limit(toys=200, checkpoint=path)
    with pytest.raises(hm.ModelError, match="belongs to another"):
        compute_limit(**{"toys": 200, **change}, checkpoint=path)


def test_another_file_is_not_overwritten(tmp_path):
    path = tmp_path / "thesis.tex"
    path.write_text("years of work")
    with pytest.raises(hm.ModelError, match="cannot serve as a checkpoint"):
        compute_limit(checkpoint=path)
    assert path.read_text() == "years of work"


@pytest.mark.study
def test_sigint_exits_within_a_second(expected):
    script = (
        "import hepmodels as hm; from tests.support.random_models import make_random_model;"
        "m = make_random_model(4); hm.fit(m);"
        "print(flush=True); hm.upper_limit(m, hm.CLs(hm.Toys(500_000)))"
    )
    with subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        time.sleep(3)
        assert process.poll() is None
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=1) != 0


def test_auto_resumes_its_toys_after_falling_back_from_enumeration(tmp_path):
    model = hm.Binned([9, 7, 8, 5, 9, 6], [1, 2, 3, 3, 2, 1], [8, 8, 7, 7, 6, 6])
    options = {"method": hm.CLs(hm.Auto(toys=200)), "checkpoint": tmp_path / "toys.checkpoint"}
    first = hm.upper_limit(model, **options)
    assert first.method == "cls-toys"
    assert hm.upper_limit(model, **options, executor=CountingExecutor(stop_index=0)) == first


def test_a_sensitivity_resumes_and_runs_in_other_processes(tmp_path):
    def run_study(**options):
        return hm.sensitivity(MODEL, "cls-asymptotic", toys=40, **options)

    with pytest.raises(KeyboardInterrupt):
        run_study(executor=CountingExecutor(stop_index=3), checkpoint=tmp_path / "study")
    resumed = CountingExecutor()
    assert run_study(executor=resumed, checkpoint=tmp_path / "study") == run_study()
    assert resumed.task_count == 1
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert run_study(executor=pool) == run_study()
        for method in "rstar", "fc":
            compute_band = partial(hm.upper_limit, hm.Counting(3, 2), method, expected=True)
            assert compute_band(executor=pool) == compute_band()

"""The limit on BLAS threads holds in every Python thread, and is restored afterwards."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import hepmodels as hm
from hepmodels.likelihood.blas_threads import limit_blas_threads
from hepmodels.likelihood.likelihood import Likelihood


def get_thread_counts():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture(autouse=True)
def enable_two_blas_threads():
    with threadpool_limits(2, "blas"):
        yield


def test_toy_fits_in_worker_threads_use_one_blas_thread(monkeypatch):
    call_kernel, thread_counts = Likelihood.call_kernel, set()

    def record_thread_counts(likelihood, *arguments):
        with likelihood.blas_guard:
            thread_counts.update(get_thread_counts())
            return call_kernel(likelihood, *arguments)

    monkeypatch.setattr(Likelihood, "call_kernel", record_thread_counts)
    errors = [hm.NormSys(f"systematic{index}", up=1.02, down=0.98) for index in range(30)]
    samples = [hm.Sample("s", [3, 1, 0], [hm.NormFactor("mu")]), hm.Sample("b", [9, 20, 5], errors)]
    hm.goodness_of_fit(hm.Model(hm.Channel("SR", [10, 21, 4], samples), poi="mu"), "toys", toys=5)
    assert thread_counts == {1}
    assert get_thread_counts() == {2}


def test_the_last_thread_to_exit_restores_the_thread_count():
    guard = limit_blas_threads()
    with ThreadPoolExecutor(1) as worker:
        with guard:
            worker.submit(guard.__enter__).result()
        assert get_thread_counts() == {1}
        worker.submit(guard.__exit__).result()
        assert get_thread_counts() == {2}


def test_other_threads_can_set_the_thread_count_afterwards():
    def get_limited_thread_counts():
        with threadpool_limits(1, "blas"):
            return get_thread_counts()

    with limit_blas_threads():
        pass
    with ThreadPoolExecutor(1) as worker:
        assert worker.submit(get_limited_thread_counts).result() == {1}

import os
import threading

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import anovaspline as asp
from anovaspline.threads import serial_blas, thread_count


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@pytest.fixture
def two_threads():
    with threadpool_limits(2, "blas"):
        if blas_threads() != {2}:
            pytest.skip("needs a BLAS whose threads can be set")
        yield


def test_blas_is_serial_during_a_fit_and_restored_even_after_an_error(rng, two_threads):
    seen = set()

    class Watching(asp.Penalty):
        def __call__(self, candidates):
            seen.update(blas_threads())
            return candidates.dimension

    asp.fit(rng.normal(size=(200, 2)).cumsum(axis=1), penalty=Watching())
    assert (seen, blas_threads()) == ({1}, {2})
    with pytest.raises(asp.DataError):
        asp.fit([1.0])
    assert blas_threads() == {2}


def test_overlapping_callers_leave_blas_as_they_found_it(two_threads):
    entered, finish = threading.Event(), threading.Event()

    @serial_blas()
    def later():
        entered.set()
        finish.wait(30)

    with serial_blas():
        (thread := threading.Thread(target=later)).start()
        entered.wait(30)
        during = blas_threads()
    finish.set()
    thread.join()
    assert (during, blas_threads()) == ({1}, {2})


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="needs CPU affinity")
def test_a_process_confined_to_one_core_uses_one_thread(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    allowed = os.sched_getaffinity(0)
    assert thread_count() == min(len(allowed), 8)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert thread_count() == 1
    finally:
        os.sched_setaffinity(0, allowed)

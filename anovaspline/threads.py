"""Threads: ours for passes over the rows, and none for BLAS while we compute."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache

import scipy.linalg  # noqa: F401  (Its own BLAS must be loaded before the libraries are listed.)
from threadpoolctl import ThreadpoolController

_LIMITING = threading.Lock()
_MAX_THREADS = 8  # Each holds a chunk of rows in memory.


def thread_count() -> int:
    """Return ``OMP_NUM_THREADS`` if it is set, or else the cores that we may use, up to eight."""
    setting = os.environ.get("OMP_NUM_THREADS", "")
    if setting.isdecimal():
        return max(int(setting), 1)
    # A container or a batch scheduler can confine a process to a few of the machine's cores.
    # macOS and Windows have no call that tells which.
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return min(cores or 1, _MAX_THREADS)


def in_threads[In, Out](function: Callable[[In], Out], items: Iterable[In]) -> Iterator[Out]:
    """`map` on a few threads, in order, with a bounded number of items in flight."""
    if (isinstance(items, list) and len(items) <= 1) or (threads := thread_count()) == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[Out]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        for future in pending:
            yield future.result()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_blas() -> Iterator[None]:
    """Hold BLAS to one thread.

    NumPy and SciPy each bring a pool of threads that spin while they wait. The solver alternates
    between them on small matrices, so with both pools awake it takes about twice as long.
    """
    # The limit is process-wide. A second caller would find it at 1, and leave it there.
    if not _LIMITING.acquire(blocking=False):
        yield
        return
    try:
        with _blas().limit(limits=1):
            yield
    finally:
        _LIMITING.release()

"""Threads: ours for passes over the rows, and none for BLAS while we compute."""

import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ContextDecorator
from functools import cached_property
from typing import Any, TypeVar

import scipy.linalg  # noqa: F401  (Its own BLAS must be loaded before the libraries are listed.)
from threadpoolctl import ThreadpoolController

_In = TypeVar("_In")
_Out = TypeVar("_Out")


def thread_count() -> int:
    """``OMP_NUM_THREADS`` if it is set, or else the cores, up to eight."""
    setting = os.environ.get("OMP_NUM_THREADS", "")
    return max(int(setting), 1) if setting.isdecimal() else min(os.cpu_count() or 1, 8)


def in_threads(function: Callable[[_In], _Out], items: Iterable[_In]) -> Iterator[_Out]:
    """`map` on a few threads, in order, with a bounded number of items in flight."""
    if (isinstance(items, list) and len(items) <= 1) or (threads := thread_count()) == 1:
        yield from map(function, items)
        return
    with ThreadPoolExecutor(threads) as pool:
        pending: deque[Future[_Out]] = deque()
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > threads:
                yield pending.popleft().result()
        for future in pending:
            yield future.result()


class _SerialBlas(ContextDecorator):
    """Holds BLAS to one thread, from the first caller's entry to the last one's exit.

    NumPy and SciPy each bring a pool of threads that spin while they wait. The solver alternates
    between them on small matrices, so with both pools awake it takes about twice as long.
    """

    def __init__(self) -> None:
        self._lock, self._callers = threading.Lock(), 0
        if hasattr(os, "register_at_fork"):  # Another thread may hold the lock at that moment.
            os.register_at_fork(after_in_child=lambda: setattr(self, "_lock", threading.Lock()))

    @cached_property
    def _libraries(self) -> Any:
        return ThreadpoolController().select(user_api="blas")

    def __enter__(self) -> None:
        with self._lock:
            if not self._callers:
                self._limits = self._libraries.limit(limits=1)
            self._callers += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._callers -= 1
            if not self._callers:
                self._limits.restore_original_limits()


serial_blas = _SerialBlas()

"""Work that a model puts off until something asks for its result."""

import threading
from collections.abc import Callable
from typing import Any

from anovaspline.threads import serial_blas


class Deferred[Result]:
    """The result of some `work`, which is done once, when the object is first called.

    The work may hold fitted rows. It is dropped once it is done, and it is done before the object
    is pickled or copied, so those rows never leave the process.
    """

    def __init__(self, work: Callable[[], Result]) -> None:
        self._work: Callable[[], Result] | None = work
        self._lock = threading.Lock()

    def __call__(self) -> Result:
        with self._lock:
            if self._work:
                with serial_blas():
                    self._result, self._work = self._work(), None
        return self._result

    def __reduce__(self) -> tuple[Any, ...]:
        return done, (self(),)


def done[Result](result: Result) -> Deferred[Result]:
    """Return a result that is already known, as work that was put off."""
    return Deferred(lambda: result)

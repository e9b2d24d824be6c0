"""Quantising takes up to minutes. A caller who cannot wait for it has it done in the background."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar

QUANTISING = threading.Event()
"""Is set while any model is being quantised, which holds up the compiling of all others."""
# An engine that is in the cache loads within this time.
_SECONDS_OF_GRACE = 3
_CAN_WAIT = ContextVar("can wait", default=True)


@contextmanager
def not_waiting() -> Iterator[None]:
    """Inside the block, a classifier answers on PyTorch's plain layers while quantising holds up its own engine."""
    token = _CAN_WAIT.set(False)
    try:
        yield
    finally:
        _CAN_WAIT.reset(token)


def must_not_wait(quantises: bool) -> bool:
    """Tell whether an engine is to be built in the background. `quantises` says that it is an int8 engine itself."""
    return not _CAN_WAIT.get() and (quantises or QUANTISING.is_set())


class Building:
    """An engine that is being built in the background."""

    def __init__(self, build: Callable[[], object]) -> None:
        def quietly() -> None:
            with suppress(Exception):  # The next caller builds it again, and is told why that fails.
                build()

        self._thread, self._end = threading.Thread(target=quietly, daemon=True), time.monotonic() + _SECONDS_OF_GRACE
        self._thread.start()

    def is_over(self) -> bool:
        self._thread.join(max(0, self._end - time.monotonic()))
        return not self._thread.is_alive()

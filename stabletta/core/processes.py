"""Scale-out under torchrun. Processes share work through files, so they only ever wait for each other."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from torch import distributed

from stabletta.core.errors import StablettaError, first_line

_TO_JOIN = timedelta(minutes=3)
# One process may have days of a TENT stream left when the others are done. One that dies is noticed at once.
_TO_FINISH = timedelta(days=14)


@dataclass(frozen=True)
class Processes:
    rank: int = 0
    count: int = 1
    group: Any = None

    def owns(self, number: int) -> bool:
        return number % self.count == self.rank

    def wait_for_all(self, failure: str | None = None) -> str | None:
        """Returns the first failure that any process brings, so that all take the same turn."""
        failures = [failure] * self.count
        if self.group is not None:
            with _noticing_losses():
                distributed.all_gather_object(failures, failure, self.group)
        return next(filter(None, failures), None)


@contextmanager
def joined() -> Iterator[Processes]:
    """Outside torchrun, one process that owns everything. Join before anything else that can fail."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Processes()
        return
    with _noticing_losses():
        distributed.init_process_group("gloo", timeout=_TO_JOIN)
        group = distributed.new_group(timeout=_TO_FINISH)
    try:
        yield Processes(distributed.get_rank(), distributed.get_world_size(), group)
    finally:
        distributed.destroy_process_group()


@contextmanager
def _noticing_losses() -> Iterator[None]:
    try:
        yield
    except RuntimeError as error:
        raise StablettaError(
            f"Another process of this run has stopped. The same command resumes. ({first_line(error)[:120]})"
        ) from error

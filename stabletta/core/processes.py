"""Sharing work among the processes of torchrun. Outside it, one process owns everything."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import Any, TypeVar

from torch import distributed

from stabletta.core.errors import StablettaError, first_line

Item = TypeVar("Item")
_TO_JOIN = timedelta(minutes=3)
# One process may have days of a TENT stream left when the others are done. One that dies is noticed at once.
_TO_FINISH = timedelta(days=14)


@dataclass(frozen=True)
class Processes:
    """This process's place among those of a run."""

    rank: int = 0
    count: int = 1
    group: Any = None

    def owns(self, number: int) -> bool:
        return number % self.count == self.rank

    def in_order(self, count: int, own: Iterable[Iterable[Item]]) -> Iterator[Iterable[Item]]:
        """Yield the items of each of `count` parts in the first process, and nothing in the others.

        `own` yields those of the parts that this process owns, in order.
        """
        parts = iter(own)
        for number in range(count):
            if self.rank == 0 and self.owns(number):
                yield next(parts)
            elif self.rank == 0:
                received: list[Any] = [None]
                with _noticing_losses():
                    distributed.recv_object_list(received, number % self.count, self.group)
                yield received[0]
            elif self.owns(number):
                items = list(next(parts))
                with _noticing_losses():
                    distributed.send_object_list([items], 0, self.group)
        next(parts, None)  # Let it clean up.

    def wait_for_all(self, failure: str | None = None) -> str | None:
        """Return the first failure that any process brings, so that all take the same turn."""
        failures = [failure] * self.count
        if self.group is not None:
            with _noticing_losses():
                distributed.all_gather_object(failures, failure, self.group)
        return next(filter(None, failures), None)


@contextmanager
def joined() -> Iterator[Processes]:
    """Join the other processes, if there are any. Do so before anything else that can fail."""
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

"""Scale-out under torchrun. Processes share work through the result folder, so they only ever wait for each other."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta

from torch import distributed


@dataclass(frozen=True)
class Processes:
    rank: int = 0
    count: int = 1

    def owns(self, number: int) -> bool:
        return number % self.count == self.rank

    def wait_for_all(self) -> None:
        if self.count > 1:
            distributed.barrier()


@contextmanager
def joined() -> Iterator[Processes]:
    """Outside torchrun, one process that owns everything."""
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Processes()
        return
    # One process may have days of a TENT stream left when the others are done.
    distributed.init_process_group("gloo", timeout=timedelta(days=14))
    yield Processes(distributed.get_rank(), distributed.get_world_size())
    distributed.destroy_process_group()

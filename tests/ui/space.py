"""app.py as ZeroGPU runs it, under the real `spaces` package, on a machine that has no GPU to attach."""

import os
import runpy
from functools import partial

from spaces.zero import wrappers

from stabletta.ui import host
from stabletta.ui.work import computation

SERVER = os.getpid()


def unless_charged(load, *arguments, **named):
    assert os.getpid() == SERVER, "a model was loaded inside a GPU call"
    return load(*arguments, **named)


host.load, host.load_teacher = partial(unless_charged, host.load), partial(unless_charged, host.load_teacher)
wrappers.torch.init = wrappers.torch.move = lambda *_, **__: None
computation.TURN_SECONDS = 0  # Tiny models would never need a second turn.
runpy.run_path("app.py", run_name="__main__")

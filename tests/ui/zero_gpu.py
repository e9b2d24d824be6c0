"""A program that visits every tab under the real `spaces` package, and prints what it saw.

Only the scheduler and the GPU are replaced, so nothing is contacted. Workers are forked and values cross as on a Space.
"""

import json
import sys
from pathlib import Path

import psutil
import spaces  # noqa: F401
import timm  # noqa: F401  Every forked worker would import it again.
from spaces.zero import client, gradio, wrappers
from spaces.zero.api import ScheduleResponse

scheduled, refusals = [], []


def schedule(duration, **_):
    if refusals:
        raise gradio.error("ZeroGPU quota exceeded", refusals.pop())
    scheduled.append(duration.seconds)
    return ScheduleResponse(idle=True, nvidiaIndex=0, nvidiaUUID="none", allowToken="token")


client.api_client = None
client.schedule = schedule
client.allow = client.release = client.duration_warning = lambda *_, **__: None
wrappers.torch.init = wrappers.torch.move = lambda *_, **__: None

import app  # noqa: E402, F401
from stabletta.ui import host  # noqa: E402
from stabletta.ui.app import build  # noqa: E402
from tests.ui.headless import Visitor  # noqa: E402

offered, archive, unknown = host.Host.configured(), *map(Path, sys.argv[1:])
page, seen = build(offered), {}
visitor = Visitor(page, n=9)
refusals.append("Try later.")
seen["refused"] = visitor.settle().text("status")
seen["classify"] = visitor.choose(attempt=1).settle().text("votes")
seen["calls"] = len(scheduled)
visitor.choose(k=2, n=5).settle()
seen["calls after sliders"] = len(scheduled)
seen["duo"] = visitor.choose(tab="duo").settle().text("status")
seen["sequence"] = visitor.choose(tab="sequence", n=1).settle().text("status")
visitor.choose(tab="adapt", model=next(iter(offered.pairs)), method="tent", batches=1).press("Start").settle()
before = psutil.Process().num_fds()
seen["adapt"] = visitor.choose(batches=4).press("Start").settle().text("status")
seen["more descriptors"] = psutil.Process().num_fds() - before
seen["descriptors"] = before
seen["mistake"] = visitor.choose(tab="evaluate", budget=1).upload("zip", unknown).press("Start").settle().text("status")
seen["recipe"] = visitor.upload("zip", archive).press("Start").settle().text("answer")
seen["report"] = visitor.choose(task="compare", methods=["auto"]).press("Start").settle().text("report")
print(json.dumps(seen | {"loaded here": len(host._LOADED)}))

"""The server's half of the screen, which turns all of a visitor's choices into what has changed on it."""

import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Mapping
from typing import Any

from plotly.io.json import to_json_plotly

from stabletta.reporting.charts import Chart
from stabletta.ui.host import Host
from stabletta.ui.markup import part
from stabletta.ui.screen.choices import Choices, digest, stamp
from stabletta.ui.screen.drawing import Drawing, guarded
from stabletta.ui.screen.form import Form
from stabletta.ui.screen.jobs import UNEXPECTED, Jobs
from stabletta.ui.work.computation import LANES, SHORT, Computation

LIFETIME_SECONDS = 1800
MOST_VISITORS = 200
_MOST_STRAYS = 1000

Draw = Callable[[Host, Choices, Jobs], Drawing]


class Screen:
    def __init__(self, host: Host, form: Form, tabs: Mapping[str, Draw]) -> None:
        """Open on the first of the `tabs`. Each must have the regions `status` and `stray`."""
        self.form, self._host, self._tabs = form, host, tabs
        self._visitors: OrderedDict[str, tuple[float, Jobs]] = OrderedDict()
        self._common: dict[Computation[Any], tuple[Any, Any]] = {}
        self._lock = threading.Lock()
        form.stored("attempt", 0)
        form.stored("stray", {})

    def reply(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """Draw the open tab. Regions whose digests are in `request["shown"]` are sent without their content."""
        sent, shown = (dict(request.get(key) or {}) for key in ("choices", "shown"))
        tab = sent["tab"] if str(sent.get("tab")) in self._tabs else next(iter(self._tabs))
        jobs, choices = self.jobs_of(request.get("visitor")), Choices(tab, self.form.readers, sent)
        with jobs.drawing(tab, choices["attempt"]):
            drawn = self._draw(choices, jobs)
        reply: dict[str, Any] = {
            "edits": request.get("edits"),
            "choices": choices.made,
            "missing": sorted(choices.missing),
            "due": {lane.name: jobs.due(lane) for lane in LANES},
            "waiting": [lane.name for lane in LANES if jobs.is_waiting(lane)],
            "regions": {},
            "controls": {f"{tab}-{name}": {"value": choices[name]} for name in self.form.controls.get(tab, ())},
        }
        for name, content in drawn.items():
            key = f"{tab}-{name}"
            if isinstance(content, Mapping):
                reply["controls"][key] = {**reply["controls"].get(key, {}), **content}
            else:
                value = _as_json(content) if isinstance(content, Chart) else content
                own = digest(value)
                reply["regions"][key] = {"digest": own} | ({} if shown.get(key) == own else {"value": value})
        return reply

    def jobs_of(self, visitor: object) -> Jobs:
        """Return a visitor's work. A `gr.State` would lose it when Gradio reloads the page after a cut."""
        self.forget(LIFETIME_SECONDS)
        key = stamp(visitor)
        with self._lock:
            jobs = self._visitors.pop(key)[1] if key in self._visitors else Jobs(self._host, self._common)
            self._visitors[key] = time.monotonic(), jobs
        return jobs

    def prepare_opening(self) -> None:
        """Compute the opening screen, which all visitors share, ahead of the first of them."""
        self.reply({})
        list(self.jobs_of(None).take_turn(SHORT))

    def forget(self, older_than: float = 0) -> None:
        """Drop the results of visitors who have been idle for so many seconds. They can be computed again."""
        with self._lock:
            for visitor, (seen, jobs) in list(self._visitors.items()):
                if time.monotonic() - seen >= older_than or len(self._visitors) > MOST_VISITORS:
                    jobs.close()
                    del self._visitors[visitor]

    def _draw(self, choices: Choices, jobs: Jobs) -> dict[str, Any]:
        drawn: dict[str, Any] = {"stray": _stray(choices["stray"])}
        try:
            drawn.update(guarded("status", self._tabs[choices.tab](self._host, choices, jobs)))
        except Exception:
            logging.getLogger(__name__).exception("The %s tab could not be drawn", choices.tab)
            drawn["status"] = part("problem", UNEXPECTED, True)
        return drawn


def _stray(sent: Mapping[str, Any]) -> str:
    """Return the notice about files that were dropped or pasted, and that the tab had no place for."""
    names = sent.get("names")
    return part("stray", names[:_MOST_STRAYS], sent.get("kind")) if names and isinstance(names, list) else ""


def _as_json(chart: Chart) -> str:
    return str(to_json_plotly({"html": part("above_chart", chart), "figure": chart.figure}))

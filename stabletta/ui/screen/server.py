"""The server's half of the screen, which turns all of a visitor's choices into what has changed on it."""

import json
import logging
import threading
import time
from collections import OrderedDict
from collections.abc import Callable, Collection, Mapping
from typing import Any

from stabletta.reporting.charts import Chart
from stabletta.ui.host import Host
from stabletta.ui.markup import part
from stabletta.ui.screen.choices import SHARED, Choices, stamp
from stabletta.ui.screen.drawing import Drawing, guarded
from stabletta.ui.screen.form import Form, html, in_browser
from stabletta.ui.screen.jobs import UNEXPECTED, Computation, Jobs

LIFETIME_SECONDS = 1800
_MOST_VISITORS = 200

Draw = Callable[[Host, Choices, Jobs], Drawing]


class Screen:
    def __init__(self, host: Host, tabs: Mapping[str, Draw], uploaded: Collection[str]) -> None:
        """Open on the first of the `tabs`. Each must have a region `status`."""
        self.form, self._host, self._tabs, self._uploaded = Form(), host, tabs, uploaded
        self._visitors: OrderedDict[str, tuple[float, Jobs]] = OrderedDict()
        self._common: dict[Computation[Any], tuple[Any, Any]] = {}
        self._lock = threading.Lock()
        self.form.stored("attempt", 0)

    def connect(self) -> None:
        """Connect the page to `reply`, once the tabs are laid out."""

        def draw(request: dict[str, Any]) -> dict[str, Any]:
            return self.reply(request)

        controls = {key: choice for key, (_, choice) in self.form.controls.items()}
        layout = json.dumps({"tab": next(iter(self._tabs)), "shared": SHARED, "controls": controls})
        start = f"stabletta.start({layout}, server.draw, () => trigger('submit'));"
        hub = html(js_on_load=start, server_functions=[draw], elem_id="connection")
        components = [component for component, _ in self.form.controls.values()]
        in_browser(hub.submit, "() => stabletta.controlUpdates()", outputs=components)

    def reply(self, request: Mapping[str, Any]) -> dict[str, Any]:
        """Draw the open tab, and send the regions whose digests differ from those in `request["shown"]`."""
        sent, uploads, shown = (dict(request.get(key) or {}) for key in ("choices", "uploads", "shown"))
        tab = sent["tab"] if str(sent.get("tab")) in self._tabs else next(iter(self._tabs))
        jobs = self._jobs_of(stamp(request.get("visitor")))
        version = stamp(sent, uploads, jobs.revision)
        if version == request.get("version"):
            return {"version": version}
        choices = Choices(tab, self.form.readers, sent, uploads, self._uploaded)
        with jobs.drawing(tab, choices["attempt"]):
            drawn = self._draw(choices, jobs)
            reply: dict[str, Any] = {"version": version, "busy": jobs.is_busy, "lost": sorted(choices.lost)}
        reply |= {"regions": {}, "controls": {}}
        for name, content in drawn.items():
            key = f"{tab}-{name}"
            if isinstance(content, Mapping):
                reply["controls"][key] = dict(content)
                continue
            region = {"html": content}
            if isinstance(content, Chart):
                region = {"html": part("above_chart", content), "figure": content.figure and content.figure.to_json()}
            digest = stamp(region)
            reply["regions"][key] = {"digest": digest} | ({} if shown.get(key) == digest else region)
        return reply

    def forget(self, older_than: float = 0) -> None:
        """Drop the results of visitors who have been idle for so many seconds. They can be computed again."""
        with self._lock:
            for visitor, (seen, jobs) in list(self._visitors.items()):
                if time.monotonic() - seen >= older_than or len(self._visitors) > _MOST_VISITORS:
                    jobs.close()
                    del self._visitors[visitor]

    def _draw(self, choices: Choices, jobs: Jobs) -> dict[str, Any]:
        drawn: dict[str, Any] = {}
        try:
            drawn.update(guarded("status", self._tabs[choices.tab](self._host, choices, jobs)))
        except Exception:
            logging.getLogger(__name__).exception("The %s tab could not be drawn", choices.tab)
            drawn["status"] = part("problem", UNEXPECTED, True)
        return drawn

    def _jobs_of(self, visitor: str) -> Jobs:
        self.forget(LIFETIME_SECONDS)
        with self._lock:
            jobs = self._visitors.pop(visitor)[1] if visitor in self._visitors else Jobs(self._host, self._common)
            self._visitors[visitor] = time.monotonic(), jobs
        return jobs

"""A visitor without a browser: it sends what screen.js would, and takes its turns at once, in the test's thread."""

import base64
import html
import json
import re
import shutil
import tempfile
import uuid
import zipfile
from pathlib import Path

import plotly.graph_objects as go

from stabletta.ui.screen.choices import full_name
from stabletta.ui.uploads import upload_folder
from stabletta.ui.work.computation import LANES

_ENDED = object()


class Visitor:
    def __init__(self, app, tab="classify", **choices):
        self._app, self._id, self.choices = app, uuid.uuid4().hex, {"tab": tab}
        self.reply, self._turn, self.turns = {}, None, []
        self.choose(**choices)

    def choose(self, **choices):
        tab = choices.get("tab", self.choices["tab"])
        self.choices |= {full_name(tab, name): value for name, value in choices.items()}
        return self

    def upload(self, name, *paths):
        folder = Path(tempfile.mkdtemp(dir=upload_folder()))
        copies = [str(shutil.copy(path, folder)) for path in paths]
        return self.choose(**{name: {"key": folder.name, "names": [path.name for path in paths], "paths": copies}})

    def draw(self):
        request = json.dumps({"visitor": self._id, "choices": self.choices})
        self.reply = json.loads(json.dumps(self._app.screen.reply(json.loads(request))))
        self.choices |= self.reply["choices"]
        return self

    @property
    def is_busy(self):
        return any(self.reply["due"].values()) or self._turn is not None

    def until(self, condition):
        """Do the work one step at a time, and leave it where the condition holds."""
        while not condition(self.draw()):
            assert self.is_busy, self.text()
            if self._turn is None:
                self.turns.append(next(lane for lane in LANES if lane.name in self.reply["waiting"]))
                self._turn = self._app.screen.jobs_of(self._id).take_turn(self.turns[-1])
            if next(self._turn, _ENDED) is _ENDED:
                self._turn = None
        return self

    def settle(self):
        return self.until(lambda _: not self.is_busy)

    def press(self, title):
        """Press a button of the tab, or one inside its drawing."""
        shortcut = re.search(rf"data-choose='([^']*)'>{title}</button>", self.draw().html())
        if shortcut:
            return self.choose(**json.loads(shortcut[1]))
        return self.choose(pressed=[title.lower().replace(" ", "-")]).draw()

    def html(self, region=""):
        regions = self.reply["regions"]
        values = (one["value"] for key, one in regions.items() if not region or key.partition("-")[2] == region)
        return "\n".join(json.loads(value).get("html", "") if value.startswith("{") else value for value in values)

    def text(self, region=""):
        return html.unescape(" ".join(re.sub(r"<[^>]*>", " ", self.html(region)).split()))

    def figure(self, region):
        """Return the region's figure, validated, which the app skips for speed."""
        return go.Figure(json.loads(self.reply["regions"][f"{self.choices['tab']}-{region}"]["value"])["figure"])

    def control(self, name):
        return self.reply["controls"].get(f"{self.choices['tab']}-{name}", {})

    def download(self):
        return base64.b64decode(re.search(r'octet-stream;base64,([^"]*)', self.html())[1])

    def report(self):
        return html.unescape(re.search(r'srcdoc="([^"]*)', self.html("report"))[1])


def zipped(path, files):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return path


def shown(prediction):
    return f"{prediction.label} {prediction.confidence:.0%}"

"""A visitor without a browser: it sends what screen.js would, and reads the replies."""

import base64
import html
import itertools
import json
import re
import time
import uuid

import plotly.graph_objects as go

from stabletta.ui.screen.choices import full_name

_UPLOADS = itertools.count()


class Visitor:
    def __init__(self, app, tab="classify", **choices):
        self._app, self._id, self.uploads, self.choices = app, uuid.uuid4().hex, {}, {"tab": tab}
        self.reply = {}
        self.choose(**choices)

    def choose(self, **choices):
        tab = choices.get("tab", self.choices["tab"])
        self.choices |= {full_name(tab, name): value for name, value in choices.items()}
        return self

    def upload(self, name, *paths):
        self._app.page.upload_file_set.update(map(str, paths))
        key = f"upload-{next(_UPLOADS)}"
        self.uploads[key] = {"names": [path.name for path in paths], "paths": list(map(str, paths))}
        return self.choose(**{name: key})

    def draw(self):
        request = {"visitor": self._id, "choices": self.choices, "uploads": self.uploads}
        self.reply |= self._app.screen.reply(request | {"version": self.reply.get("version")})
        return self

    def until(self, condition):
        deadline = time.monotonic() + 240
        while not condition(self.draw()):
            assert time.monotonic() < deadline, self.text()
            time.sleep(0.02)
        return self

    def settle(self):
        return self.until(lambda _: not self.reply["busy"])

    def press(self, title):
        (chosen,) = re.findall(rf"data-choose='([^']*)'>{title}</button>", self.draw().html())
        return self.choose(**json.loads(chosen))

    def html(self, region=""):
        regions = self.reply["regions"]
        return "\n".join(one["html"] for key, one in regions.items() if not region or key.partition("-")[2] == region)

    def text(self, region=""):
        return html.unescape(" ".join(re.sub(r"<[^>]*>", " ", self.html(region)).split()))

    def figure(self, region):
        """Return the region's figure, validated, which the app skips for speed."""
        return go.Figure(json.loads(self.reply["regions"][f"{self.choices['tab']}-{region}"]["figure"]))

    def control(self, name):
        return self.reply["controls"].get(f"{self.choices['tab']}-{name}", {})

    def download(self):
        return base64.b64decode(re.search(r'octet-stream;base64,([^"]*)', self.html())[1])

    def report(self):
        return html.unescape(re.search(r'srcdoc="([^"]*)', self.html("report"))[1])


def shown(prediction):
    return f"{prediction.label} {prediction.confidence:.0%}"

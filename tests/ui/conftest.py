import zipfile
from concurrent.futures import ThreadPoolExecutor
from functools import cache

import pytest
from playwright.sync_api import expect

from benchmarks.harness import chromium
from stabletta.models.classifier import Classifier
from stabletta.ui.app import build, launch
from stabletta.ui.host import Host
from tests.ui.browsing import Browsing

LOADING = {"device": "cpu", "backend": "eager"}


@pytest.fixture(autouse=True)
def _threads():
    """Keep one thread for real models too: the app's workers outlive a test, and keep their first count."""


@pytest.fixture(scope="session")
def host(tiny_cnn_folder, tiny_vit_folder, class_folders):
    return Host((str(tiny_cnn_folder), str(tiny_vit_folder)), class_folders, LOADING)


@pytest.fixture(scope="session")
def app(host):
    """Build the app for a `Visitor`, without serving it."""
    return build(host)


@pytest.fixture(scope="session")
def photo(class_folders):
    return class_folders / "purple" / "purple4.png"


@pytest.fixture(scope="session")
def archive(class_folders, tmp_path_factory):
    path = tmp_path_factory.mktemp("zip") / "colours.zip"
    with zipfile.ZipFile(path, "w") as file:
        for picture in sorted(class_folders.glob("*/*.png")):
            file.write(picture, f"set/{picture.parent.name}/{picture.name}")
    return path


@pytest.fixture
def passes(monkeypatch):
    counted, call = [], Classifier.outputs
    monkeypatch.setattr(Classifier, "outputs", lambda self, pixels: counted.append(len(pixels)) or call(self, pixels))
    return counted


@pytest.fixture(scope="module")
def upload_folder(tmp_path_factory):
    return tmp_path_factory.mktemp("uploads")


@pytest.fixture(scope="module")
def serve(upload_folder):
    apps = []

    def start(host):
        with ThreadPoolExecutor(1) as thread:  # Playwright takes over this thread's event loop.
            apps.append(thread.submit(launch, host, "127.0.0.1", block=False).result())
        return apps[-1]

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRADIO_TEMP_DIR", str(upload_folder))
        yield start
        for app in apps:
            app.screen.forget()
            app.page.close(verbose=False)


@pytest.fixture(scope="module")
def served(serve, host):
    return serve(host)


@pytest.fixture(scope="module")
def windows():
    """Two pages that the tests share, since a page that has compiled Gradio's scripts loads four times as fast."""
    expect.set_options(timeout=90_000)
    with chromium() as browser:
        # The animated progress bar would keep a core busy, as Chromium paints without a GPU in CI.
        context = browser.new_context(reduced_motion="reduce")
        context.set_default_timeout(120_000)
        yield cache(lambda number: context.new_page())


@pytest.fixture
def visit(windows, served):
    """Load the app as a new visitor, who replaces the last in that window. Any script or HTTP error fails the test."""
    pages, errors = set(), []

    def on_error(error):
        errors.append(error)

    def on_response(response):
        if response.status >= 500:
            errors.append(response.url)

    def load(app=served, width=1280, height=900, window=0):
        page = windows(window)
        if page not in pages:
            pages.add(page)
            page.on("pageerror", on_error)
            page.on("response", on_response)
        page.set_viewport_size({"width": width, "height": height})
        page.goto(app.page.local_url)
        return Browsing(page).settle()

    yield load
    for page in pages:
        page.remove_listener("pageerror", on_error)
        page.remove_listener("response", on_response)
        page.unroute_all()
        page.context.set_offline(False)
    assert not errors

import zipfile
from concurrent.futures import ThreadPoolExecutor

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


@pytest.fixture(autouse=True)
def _short_example_clip(monkeypatch):
    """The Sequence tab opens on this clip. The ZeroGPU test runs it at its full length."""
    monkeypatch.setattr("stabletta.ui.work.footage._EXAMPLE_FRAMES", 4)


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


@pytest.fixture(scope="module", autouse=True)
def upload_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("uploads")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRADIO_TEMP_DIR", str(folder))
        yield folder


@pytest.fixture(scope="module")
def serve(upload_folder):
    apps = []

    def start(host):
        with ThreadPoolExecutor(1) as thread:  # Playwright takes over this thread's event loop.
            apps.append(thread.submit(launch, host, "127.0.0.1", block=False).result())
        return apps[-1]

    yield start
    for app in apps:
        app.screen.forget()
        app.page.close(verbose=False)


@pytest.fixture(scope="module")
def served(serve, host):
    return serve(host)


@pytest.fixture(scope="module")
def page():
    """Share one page among the tests, since a page that has compiled Gradio's scripts loads four times as fast."""
    expect.set_options(timeout=90_000)
    with chromium() as browser:
        # Painting the animated progress bar without a GPU would keep a core busy.
        page = browser.new_page(reduced_motion="reduce")
        page.set_default_timeout(120_000)
        yield page


def is_full_line(response):
    return response.status == 503 and "/queue/join" in response.url


@pytest.fixture
def visit(page, served):
    """Load the app as a new visitor, in place of the last. Any script error or server error fails the test."""
    errors = []
    listeners = {
        "pageerror": lambda error: errors.append(error),
        "response": lambda response: (
            response.status >= 500 and not is_full_line(response) and errors.append(response.url)
        ),
    }
    for event, listener in listeners.items():
        page.on(event, listener)

    def load(app=served, width=1280, height=900):
        page.set_viewport_size({"width": width, "height": height})
        page.goto(app.page.local_url)
        return Browsing(page).settle()

    yield load
    for event, listener in listeners.items():
        page.remove_listener(event, listener)
    page.unroute_all()
    page.context.set_offline(False)
    assert not errors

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
    """One thread for real models too: the app's workers outlive a test, and keep the count that they first saw."""


@pytest.fixture(scope="session")
def host(tiny_cnn_folder, tiny_vit_folder, class_folders):
    return Host((str(tiny_cnn_folder), str(tiny_vit_folder)), class_folders, LOADING)


@pytest.fixture(scope="session")
def app(host):
    """Not served: for a `Visitor`."""
    return build(host)


@pytest.fixture(scope="session")
def photo(class_folders):
    return class_folders / "purple" / "purple4.png"


@pytest.fixture(scope="session")
def archive(class_folders, tmp_path_factory):
    with zipfile.ZipFile(path := tmp_path_factory.mktemp("zip") / "colours.zip", "w") as file:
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
            app.close()


@pytest.fixture(scope="module")
def served(serve, host):
    return serve(host)


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=90_000)
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, served):
    """Opens the app as a new visitor. A script error or an HTTP error on any page fails the test."""
    contexts, errors = [], []

    def open_page(app=served, width=1280, height=900):
        contexts.append(browser.new_context(viewport={"width": width, "height": height}))
        page = contexts[-1].new_page()
        page.set_default_timeout(120_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.on("response", lambda response: response.status >= 500 and errors.append(response.url))
        page.goto(app.page.local_url)
        return Browsing(page).settle()

    yield open_page
    for context in contexts:
        context.close()
    assert not errors

import pytest
from playwright.sync_api import expect

from benchmarks.harness import chromium
from stabletta.ui.app import launch
from stabletta.ui.host import Host


@pytest.fixture(scope="session")
def host(tiny_cnn_folder, tiny_vit_folder, class_folders):
    return Host((str(tiny_cnn_folder), str(tiny_vit_folder)), class_folders, "cpu")


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    pages = []

    def start(host):
        pages.append(launch(host, "127.0.0.1", block=False))
        return pages[-1].local_url

    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("GRADIO_TEMP_DIR", str(tmp_path_factory.mktemp("uploads")))
        yield start
        for page in pages:
            page.close()


@pytest.fixture(scope="module")
def address(serve, host):
    return serve(host)


@pytest.fixture(scope="module")
def browser(address):
    """After the server has started, since Playwright takes over this thread's event loop."""
    expect.set_options(timeout=60_000)
    with chromium() as browser:
        yield browser


@pytest.fixture
def visit(browser, address):
    """Opens the app as a new visitor. A script error on any page fails the test."""
    contexts, errors = [], []

    def open_page(url=address, width=1440):
        contexts.append(browser.new_context(viewport={"width": width, "height": 900}))
        page = contexts[-1].new_page()
        page.set_default_timeout(90_000)
        page.on("pageerror", lambda error: errors.append(error))
        page.goto(url)
        expect(page.locator(".headline .winner").nth(2)).to_contain_text("%")
        return page

    yield open_page
    for context in contexts:
        context.close()
    assert not errors

"""The app as a Space: under the real `spaces` package, behind nginx and a path prefix, in Chromium."""

from importlib.util import find_spec

import pytest
from gradio_client import Client, handle_file
from playwright.sync_api import expect

import stabletta
from tests.conftest import require
from tests.ui.browsing import Browsing
from tests.ui.headless import shown, zipped
from tests.ui.hosting import NGINX, TOKEN, space

pytestmark = pytest.mark.browser


@pytest.fixture(scope="module")
def hosted(host, tiny_teachers, upload_folder, tmp_path_factory):
    require(find_spec("spaces") and NGINX, "the spaces package and nginx")
    with space(host.places, tiny_teachers, tmp_path_factory.mktemp("nginx")) as running:
        yield running


def test_every_tab_works_on_the_visitors_own_quota(hosted, page, archive, photo, tiny_cnn, tmp_path):
    address, scheduler = hosted
    strays, large = [], tmp_path / "large.png"
    page.on("response", lambda reply: (reply.status >= 400 or address not in reply.url) and strays.append(reply.url))
    large.write_bytes(photo.read_bytes() + bytes(3_000_000))  # More than nginx takes by default.
    page.goto(address)
    visitor = Browsing(page).settle().slide("n", 9).upload("photo", large).settle()
    expect(visitor["status"].locator(".winner").first).to_have_text(shown(stabletta.predict(photo, tiny_cnn)))
    expect(visitor["curve"].locator(".xtick").first).to_be_visible()
    calls = len(scheduler.calls)
    expect(visitor.slide("k", 2).slide("n", 5).settle()["votes"]).to_contain_text("5 mixed views")
    assert len(scheduler.calls) == calls, "a redraw needs no GPU"
    expect(visitor.open("duo")["gate"]).to_contain_text("seen 14 photos")
    expect(visitor.open("sequence")["status"]).to_contain_text("Download as CSV")

    visitor.open("adapt").limit_batches(2)
    calls = len(scheduler.calls)
    expect(visitor.press("Compare modes")["status"]).to_contain_text("2 batches")
    assert [seconds for _, seconds in scheduler.calls[calls:]].count(30) == 2, "one call for each turn"
    scheduler.left = 29
    expect(visitor.press("Compare modes")["status"]).to_contain_text("30s requested vs. 29s left")
    expect(visitor["curves"]).to_be_visible()
    scheduler.left = 120
    expect(visitor.press("Try again")["status"]).to_contain_text("4 batches")

    visitor.open("evaluate").upload("zip", archive).press("Start")
    expect(page.frame_locator(".report").locator("body")).to_contain_text("coherent")

    few = zipped(
        tmp_path / "few.zip",
        {f"{one.parent.name}/{one.name}": one.read_bytes() for one in photo.parents[1].glob("*/*[0-3].png")},
    )
    expect(visitor.open("label").upload("files", few)["findings"]).to_contain_text("teacher")
    page.wait_for_function("() => document.querySelector('.desk-picture img')?.naturalWidth")
    calls = len(scheduler.calls)
    page.keyboard.press("1")
    expect(visitor["figures"]).to_contain_text("1 of 36")
    assert len(scheduler.calls) == calls, "a label needs no GPU"
    page.evaluate("localStorage.clear()")
    visitor.press("Improve my model")["folders"].get_by_role("checkbox").check()
    expect(visitor.settle().press("Start")["handover"]).to_contain_text("Recipe")
    links = [address + link.get_attribute("href") for link in visitor["handover"].locator("a").all()]
    assert [page.request.get(link).status for link in links] == [200, 403, 403, 403, 403], "the weights are the host's"

    assert {token for token, _ in scheduler.calls} == {TOKEN} and max(seconds for _, seconds in scheduler.calls) == 30
    assert not strays


def test_the_endpoint_works_under_the_prefix_too(hosted, photo, tiny_cnn):
    address, scheduler = hosted
    calls, client = len(scheduler.calls), Client(address, verbose=False, analytics_enabled=False)
    answer = client.predict(handle_file(photo), api_name="/classify")
    assert answer["label"] == stabletta.predict(photo, tiny_cnn).label and scheduler.calls[calls:] == [(TOKEN, 15)]

"""The app as a visitor uses it, in Chromium."""

import csv
import shutil
import threading
from pathlib import Path

import pytest
from gradio_client import Client, handle_file
from gradio_client.utils import Status
from playwright.sync_api import expect

import stabletta
from stabletta.core.choices import RESNET18
from stabletta.core.paths import EXAMPLES
from stabletta.methods.view_stage.stable import Stable
from stabletta.ui.host import Host
from stabletta.ui.work import voting
from stabletta.ui.work.computation import SHORT
from stabletta.ui.work.streams import EndlessStream
from tests.models.test_image_text import folder  # noqa: F401
from tests.ui.conftest import LOADING
from tests.ui.headless import Visitor, shown

pytestmark = [pytest.mark.browser, pytest.mark.filterwarnings("ignore::stabletta.StablettaWarning")]

# Text that its box cuts off, and boxes that stick out of the page. Only strips of pictures scroll sideways.
CLIPPED = """tab => [...tab.querySelectorAll(".region *, input[role=combobox]")]
  .filter(one => one.offsetParent && !one.closest(".frames, .examples, .chart") && one.type !== "file")
  .filter(one => one.getBoundingClientRect().right > innerWidth || one.scrollWidth > (one.clientWidth || 1e9) + 1)
  .filter(one => !one.querySelector(".frames, .examples")).map(one => one.outerHTML.slice(0, 90))"""

TEXT_WIDTH = """box => {
  const text = new Range();
  text.selectNodeContents(box);
  return text.getBoundingClientRect().width;
}"""

HOLD_FRAMES = """() => {
  const held = [], onTime = requestAnimationFrame;
  window.requestAnimationFrame = call => held.push(call);
  window.catchUp = () => { window.requestAnimationFrame = onTime; held.forEach(call => onTime(call)); };
}"""


def downloaded(visitor, title):
    with visitor.page.expect_download() as download:
        visitor.page.get_by_text(title).click()
    return Path(download.value.path())


def test_a_late_upload_a_bad_file_and_a_small_k(visit, photo, tiny_cnn, tmp_path):
    visitor, held = visit(), []
    visitor.page.route("**/upload*", lambda route: held.append(route), times=1)
    expect(visitor.upload("photo", photo)["status"]).to_have_text("Uploading…")
    visitor.open("duo").example("wine").open("classify")
    held[0].continue_()
    expect(visitor.settle()["status"].locator(".winner").first).to_have_text(
        shown(stabletta.predict(EXAMPLES / "wine.jpg", tiny_cnn))
    )
    expect(visitor.press("2")["k"].locator("input[type=number]")).to_have_value("2")
    expect(visitor["small-k"].get_by_role("button", pressed=True)).to_have_text("2")
    (tmp_path / "notes.pdf").write_text("%PDF")
    expect(visitor.upload("photo", tmp_path / "notes.pdf")["status"]).to_contain_text("notes.pdf: not an image")
    expect(visitor["votes"]).to_be_hidden()
    with (tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(101_000_000)
    expect(visitor.upload("photo", tmp_path / "huge.jpg")["status"]).to_contain_text(
        "101 MB, and the limit here is 100"
    )


def test_a_tab_that_is_drawn_before_the_browsers_next_frame_keeps_its_drawing(visit):
    tabs, prompt = ("duo", "sequence"), visit().select("corruption", "Contrast")
    expected = {tab: prompt.open(tab).settle().screen() for tab in tabs}
    late = visit().select("corruption", "Contrast").settle()
    for tab in tabs:
        late.page.evaluate(HOLD_FRAMES)
        late.page.get_by_role("tab", name=tab.capitalize()).click()
        expect(late.page.locator(f"#{tab} .picker")).to_be_visible()
        expect(late.page.locator("html")).to_have_attribute("data-screen", "settled")
        late.page.evaluate("catchUp()")
        assert late.open(tab).settle().screen() == expected[tab]


def test_expiry_and_a_network_cut_lose_nothing(visit, served, photo, upload_folder):
    visitor = visit().upload("photo", photo).select("corruption", "Contrast").open("adapt").limit_batches(2)
    before = visitor.press("Start").settle().screen()
    assert "2 batches" in "".join(before["words"]) and "contrast 3" in "".join(before["words"])
    served.screen.forget()
    for file in upload_folder.rglob(photo.name):
        file.unlink()
    expect(visitor.open("classify").slide("n", 7)["votes"]).to_contain_text("7 mixed views")
    assert visitor.open("adapt").settle().screen() == before

    visitor.page.context.set_offline(True)
    with visitor.page.expect_event("requestfailed"):
        visitor.press("Start")
    with visitor.page.expect_event("load"):  # Gradio reloads the page once the server answers again.
        visitor.page.context.set_offline(False)
    expect(visitor["status"]).to_contain_text("4 batches")
    expect(visitor["photo"]).to_contain_text(photo.name)
    expect(visitor.open("classify")["votes"]).to_contain_text("7 mixed views")


def test_a_box_ends_up_showing_the_value_that_is_used(visit):
    visitor = visit()
    for name, typed, then, used in (
        ("n", "2.5", None, "2"),
        ("k", "5000", None, "6"),
        ("n", "", "Tab", "2"),
        ("n", "-4", "Enter", "1"),
    ):
        expect(visitor.type(name, typed, then).number(name)).to_have_value(used)
        expect(visitor.settle()["votes"]).to_contain_text(f"on {visitor.number('n').input_value()} mixed view")
    visitor.open("duo").settle()
    for typed, then, used in (
        ("50", None, 50),
        ("3", "Enter", 3),
        ("5000", "Tab", 1000),
        ("0", "Tab", 0.01),
        ("4", "Tab", 4),
    ):
        expect(visitor.type("large", typed, then).settle().number("large")).to_have_value(str(used))
        expect(visitor["status"]).to_contain_text(f"weights {1 / (used + 1):.1%} large")
    expect(visitor.type("large", "").slide("small", 4).settle()["status"]).to_contain_text("weights 50.0% large")
    visitor.type("large", "0", then=None).page.wait_for_timeout(1000)  # A slow typist is not corrected halfway.
    visitor.page.keyboard.type(".5\t")
    expect(visitor.settle().number("large")).to_have_value("0.5")
    boxes = visitor.screen()["controls"][-4:]
    assert visitor.example("drum").screen()["controls"][-4:] == boxes == visitor.settle().screen()["controls"][-4:]


def test_files_land_where_they_were_aimed_and_the_rest_are_named(visit, class_folders, archive):
    red, blue, teal = (class_folders / name / f"{name}0.png" for name in ("red", "blue", "teal"))
    visitor = visit().upload("partner", red)
    visitor["partner"].locator("input").focus()
    expect(visitor.give("paste", blue, onto="partner")["photo"]).to_contain_text("blue0.png")
    expect(visitor.settle()["partner"]).to_contain_text("red0.png")
    expect(visitor.give("drop", blue, onto="partner")["partner"]).to_contain_text("blue0.png")
    expect(visitor.give("drop", teal, red, blue)["stray"]).to_contain_text("Left out (2): red0.png, blue0.png")
    expect(visitor.give("drop", archive)["stray"]).to_contain_text("This tab takes no zip")
    expect(visitor.press("Close")["stray"]).to_be_hidden()
    expect(visitor.open("adapt").settle().give("drop", archive)["files"]).to_contain_text("colours.zip")
    expect(visitor.give("drop", red, blue)["files"]).to_contain_text("2 files")
    expect(visitor["photo"]).to_contain_text("teal0.png")
    expect(visitor.open("evaluate").upload("zip", archive).give("paste", red)["stray"]).to_contain_text("red0.png")
    expect(visitor["status"]).to_contain_text("72 images")


def test_a_visitor_sees_their_place_in_line_and_a_full_line(visit, serve, host, photo, monkeypatch):
    monkeypatch.setattr("stabletta.ui.app._MOST_WAITING", 2)
    app, go_on, predict = serve(host), threading.Event(), voting.predict
    monkeypatch.setattr(voting, "predict", lambda *a, **k: go_on.wait(300) and predict(*a, **k))
    visitor, client = visit(app), Client(app.page.local_url, verbose=False, analytics_enabled=False)

    def join_line(status):
        job = client.submit(handle_file(photo), api_name="/classify")
        while job.status().code != status:
            visitor.page.wait_for_timeout(20)
        return job

    try:
        others = [join_line(Status.PROCESSING) for _ in range(SHORT.at_once)]
        others.append(join_line(Status.IN_QUEUE))
        expect(visitor.example("wine")["status"]).to_have_text("Waiting for your turn…")
        expect(visitor.page.locator("#line-short")).to_contain_text("queue: 2/2")
        expect(visitor.page.locator("#line-short").get_by_text("queue: 2/2")).to_be_in_viewport(ratio=1)
        expect(visitor.open("why")["status"]).to_contain_text("The four votes")
        expect(visitor.open("sequence")["status"]).to_contain_text("the line is full")
    finally:
        go_on.set()
    assert all("label" in job.result() for job in others)
    expect(visitor.press("Try again")["status"]).to_contain_text("The model sees")
    expect(visitor.open("classify").settle()["status"]).to_contain_text("Plain")
    expect(visitor.page.locator("#line-short")).to_be_hidden()


def test_a_run_can_be_stopped_outlasts_a_reload_and_never_reaches_another_visitor(visit, served, monkeypatch):
    # The run is held after its second batch, so that the checks happen while it is under way.
    draw, go_on, held_from = EndlessStream.__getitem__, threading.Event(), 2
    monkeypatch.setattr(
        EndlessStream, "__getitem__", lambda self, at: (at < held_from or go_on.wait(300)) and draw(self, at)
    )
    learner, untouched = visit(), Visitor(served, photo="drum", n=2).settle().html()
    expect(learner.open("adapt").select("method", "tent").press("Start")["status"]).to_contain_text("Batch 2 of 10")
    assert Visitor(served, photo="drum", n=2).settle().html() == untouched
    expect(learner.press("Stop")["status"]).to_contain_text("2 batches")
    go_on.set()
    expect(learner.settle()["answers"]).to_contain_text("tent after batch 2")
    expect(learner.limit_batches(3).press("Start")["status"]).to_contain_text("5 batches")
    go_on.clear()
    held_from = 6
    expect(learner.press("Start")["status"]).to_contain_text("Batch 6 of 8")
    learner.page.reload()
    expect(learner["status"]).to_contain_text("Batch 6 of 8")
    go_on.set()
    expect(learner["status"]).to_contain_text("8 batches")
    expect(learner.press("Reset")["curves"]).to_be_hidden()


def test_new_frames_replace_the_old_and_download(visit, class_folders, tmp_path):
    (tmp_path / "Thumbs.db").write_text("A file manager's own.")
    visitor = visit().open("sequence")
    for name, count in (("red", 5), ("blue", 3)):
        photos = sorted((class_folders / name).iterdir())[:count]
        visitor.upload("files", *photos, tmp_path / "Thumbs.db")
        expect(visitor["frames"].locator("img")).to_have_count(count)
    expect(visitor["status"]).not_to_contain_text("Thumbs")
    with downloaded(visitor, "Download as CSV").open(encoding="utf-8-sig") as file:
        assert sorted(row["file"] for row in csv.DictReader(file)) == [photo.name for photo in photos]


def test_the_keyboard_reaches_the_tabs_first_and_a_photo_can_be_chosen_by_key_or_taken(visit):
    visitor = visit()
    page = visitor.page
    page.keyboard.press("Tab")
    expect(page.get_by_role("tab", name="Classify")).to_be_focused()
    page.get_by_role("button", name="Example: rocket").focus()
    page.keyboard.press("Enter")
    expect(page.get_by_role("button", name="Example: rocket", pressed=True)).to_be_focused()
    visitor.page.evaluate("""() => { navigator.mediaDevices.getUserMedia = async () => {
      const canvas = document.createElement("canvas"), pen = canvas.getContext("2d");
      pen.fillStyle = "rgb(40, 200, 40)";
      setInterval(() => pen.fillRect(0, 0, canvas.width, canvas.height), 50);
      return canvas.captureStream();
    }}""")
    visitor.press("Camera").page.wait_for_function("document.querySelector('.camera video')?.currentTime > 0")
    visitor.page.get_by_role("button", name="Take the photo").click()
    expect(visitor["status"].locator(".winner").first).to_contain_text("green")


def test_a_phone_has_the_answer_in_sight_any_format_and_nothing_clipped(visit, paint, tmp_path):
    visitor = visit(width=390, height=664)
    expect(visitor.page.get_by_role("tab")).to_have_count(7)
    for tab in visitor.page.get_by_role("tab").all():
        expect(tab).to_be_in_viewport(ratio=1)
        assert tab.evaluate(TEXT_WIDTH) <= tab.bounding_box()["width"]
    for answer in visitor["status"].locator(".winner").all():
        expect(answer).to_be_in_viewport(ratio=1)
    paint("red", 0).save(tmp_path / "red.heic")
    visitor.upload("photo", tmp_path / "red.heic").upload("partner", tmp_path / "red.heic").select(
        "corruption", "JPEG compression"
    )
    for name in ("photo", "partner"):
        assert visitor.settle()[name].locator("img").evaluate("image => image.decode().then(() => image.naturalWidth)")
    for tab in ("classify", "why", "duo", "adapt", "sequence", "evaluate", "label"):
        visitor.open(tab)
        (visitor.limit_batches(2).press("Start") if tab == "adapt" else visitor).settle()
        if tab == "label":
            visitor.press("Try the example folder").settle()
        assert visitor.page.locator(f"#{tab}").evaluate(CLIPPED) == []
        assert visitor.page.evaluate("document.documentElement.scrollWidth") <= 390


# These come last, because they leave the server whose scripts the page has compiled.
def test_a_zip_gives_a_report_that_lasts_and_opens_from_disk(visit, archive, tmp_path):
    visitor = visit().open("evaluate").upload("zip", archive).press("Start")
    expect(visitor.page.frame_locator(".report").locator("body")).to_contain_text("coherent")
    expect(visitor.upload("zip", archive)["earlier"]).to_contain_text("Your report belongs to other choices")
    visitor.press("Go back to those choices").settle()
    expect(visitor.page.frame_locator(".report").locator("body")).to_contain_text("coherent")
    visitor.page.frames[-1].wait_for_function("innerHeight >= document.body.offsetHeight")
    saved = Path(shutil.copy(downloaded(visitor, "Save this report"), tmp_path / "report.html"))
    visitor.page.context.set_offline(True)
    visitor.page.goto(saved.as_uri())
    expect(visitor.page.locator(".js-plotly-plot .xtick").first).to_be_attached()


@pytest.mark.parametrize("folder", ["clip"], indirect=True)
def test_pasted_categories_reach_every_tab(serve, visit, folder):  # noqa: F811
    visitor = visit(serve(Host((str(folder),), loading=LOADING)))
    visitor["names"].locator("textarea").fill("plum, pear")
    expect(visitor["status"]).to_contain_text("2 classes: plum, pear")
    expect(visitor.open("adapt")["names"].locator("textarea")).to_have_value("plum, pear")
    expect(visitor["answers"]).to_contain_text("pear")


@pytest.mark.real
def test_upload_move_both_sliders_and_read_the_result(serve, visit, resnet18, monkeypatch):
    monkeypatch.setattr(Stable, "n", 4)  # The slider's first value, so that the opening photo takes few passes.
    visitor, photo = visit(serve(Host((RESNET18,), loading=LOADING))), EXAMPLES / "espresso.jpg"
    expect(visitor["status"].locator(".winner").first).to_contain_text("cat")
    visitor.upload("photo", photo).slide("n", 12).slide("k", 700).settle()
    expect(visitor["status"].locator(".winner").first).to_contain_text("espresso")
    expected = shown(stabletta.predict(photo, resnet18, "stable", n=12, k=700))
    expect(visitor["votes"].locator(".first").last).to_have_text(expected.replace(" ", ""))
    picture = visitor.page.locator(".view div").last.evaluate("view => getComputedStyle(view).backgroundImage")
    assert "data:image" in picture
    expect(visitor["curve"].locator(".xtick").first).to_be_visible()

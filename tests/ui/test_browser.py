"""The app as a visitor uses it, in Chromium."""

import itertools
import shutil
import threading
import zipfile

import pytest
from playwright.sync_api import expect

import stabletta
from stabletta.choices import RESNET18
from stabletta.paths import EXAMPLES
from stabletta.ui.host import Host
from stabletta.ui.tabs import adapt

pytestmark = pytest.mark.browser


def upload(page, control, *files):
    page.locator(f"#{control} input[type=file]").first.set_input_files(files)


def upload_photo(page, file):
    page.locator("#photo").get_by_label("Remove Image").click()
    expect(page.locator("#answer")).to_contain_text("Drop in a photo")
    upload(page, "photo", file)


def set_slider(page, slider, value):
    page.locator(f"#{slider} input[type=range]").fill(str(value))


def choose(page, dropdown, option):
    page.locator(f"#{dropdown} input").click()
    page.get_by_role("option", name=option).first.click()


def open_tab(page, name):
    page.get_by_role("tab", name=name).click()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def shown(prediction):
    return f"{prediction.label} {prediction.confidence:.0%}"


@pytest.fixture(scope="module")
def real_address(serve, resnet18):
    return serve(Host((RESNET18,), device="cpu"))


@pytest.mark.real
def test_upload_move_both_sliders_and_read_the_result(real_address, visit, resnet18):
    page, photo = visit(real_address), EXAMPLES / "espresso.jpg"
    expect(page.locator(".headline .winner").first).to_contain_text("cat")
    upload_photo(page, photo)
    expect(page.locator(".headline .winner").first).to_contain_text("espresso")
    for n, k in ((40, 1), (5, 1000)):
        set_slider(page, "n", n)
        set_slider(page, "k", k)
        expect(page.locator("#answer")).to_contain_text(f"{n} views, K = {k}")
        expect(page.locator(".view:not(.pending)")).to_have_count(n)
        expect(page.locator(".headline .winner").nth(1)).to_have_text(
            shown(stabletta.predict(photo, resnet18, n=n, k=k))
        )
    assert "data:image" in page.locator(".view div").last.evaluate("view => getComputedStyle(view).backgroundImage")
    expect(page.locator("#heat .heatmaplayer image").first).to_be_visible()
    expect(page.locator("#curve .legend")).to_contain_text("Hard vote")


def test_a_bad_upload_gets_a_message_and_the_page_goes_on(visit, class_folders, tiny_cnn, tmp_path):
    page, photo = visit(), class_folders / "teal" / "teal1.png"
    expect(page.locator("#k input[type=range]")).to_have_attribute("max", "6")
    (tmp_path / "notes.jpg").write_text("no picture")
    upload_photo(page, tmp_path / "notes.jpg")
    expect(page.locator("#photo-problem")).to_contain_text("notes.jpg: not an image")
    upload_photo(page, photo)
    expect(page.locator(".headline .winner").first).to_have_text(shown(stabletta.predict(photo, tiny_cnn, "plain")))
    expect(page.locator("#photo-problem .notice")).to_have_count(0)


def test_a_corruption_reaches_the_picture_and_the_answer(visit):
    page = visit()
    clean = page.locator(".headline img").get_attribute("src")
    choose(page, "corruption", "Gaussian noise")
    set_slider(page, "severity", 5)
    expect(page.locator("#comparison")).to_contain_text("After gaussian noise 5")
    expect(page.locator(".headline img")).not_to_have_attribute("src", clean)
    set_slider(page, "severity", 0)
    expect(page.locator(".headline img")).to_have_attribute("src", clean)


def test_a_list_that_opens_over_the_tab_bar_gets_the_clicks(visit):
    page = visit()
    page.locator("#corruption input").click()
    bar = page.get_by_role("tab", name="Why votes disagree").bounding_box()
    with_animation_over = "list => Promise.all(list.getAnimations({subtree: true}).map(one => one.finished))"
    page.locator("#corruption").evaluate(with_animation_over)
    page.mouse.click(bar["x"] + bar["width"] / 2, bar["y"] + bar["height"] / 2)
    expect(page.locator("#comparison")).to_contain_text("After")
    expect(page.get_by_role("tab", name="Classify")).to_have_attribute("aria-selected", "true")


def test_the_experts_can_be_made_to_agree_and_to_differ(visit):
    page = visit()
    open_tab(page, "Why votes disagree")
    press(page, "All agree")
    expect(page.locator("#toy-votes")).to_contain_text("All agree: cat.")
    press(page, "Three different winners")
    expect(page.locator("#toy-votes")).to_contain_text("cat (Hard vote) against")
    set_slider(page, "second-mean", 0.8)
    expect(page.locator("#conflict .legend")).to_contain_text("Mean 0.8")


def test_temperatures_hand_the_duo_to_one_member(visit):
    page = visit()
    open_tab(page, "Duo")
    expect(page.locator("#duo-answers")).to_contain_text("No temperatures are fitted")
    set_slider(page, "large-temperature", 10)
    set_slider(page, "small-temperature", 0.1)
    expect(page.locator("#duo-answers")).to_contain_text("1% large, 99% small")
    small, duo = (page.locator("#duo-answers .card").nth(at).locator("li span").first.inner_text() for at in (1, 2))
    assert small == duo
    press(page, "Oracle")
    expect(page.get_by_text("choose one first")).to_be_visible()


def test_one_visitors_adaptation_never_reaches_another(visit, class_folders, tiny_cnn, monkeypatch):
    # The run is held after its second batch, so that the checks happen while it is under way.
    teach, go_on = adapt.teach, threading.Event()

    def held(*arguments):
        for number, update in enumerate(teach(*arguments)):
            go_on.wait(120 * (number == 2))
            yield update

    monkeypatch.setattr(adapt, "teach", held)
    learner, other, photo = visit(), visit(), class_folders / "red" / "red3.png"
    open_tab(learner, "Adapt")
    press(learner, "Start")
    expect(learner.locator("#adapt-status")).to_contain_text("Batch 2 of 10")

    upload_photo(other, photo)
    set_slider(other, "k", 2)
    expect(other.locator("#answer")).to_contain_text("32 views, K = 2")
    expect(other.locator(".headline .winner").first).to_have_text(shown(stabletta.predict(photo, tiny_cnn, "plain")))
    open_tab(learner, "Classify")
    set_slider(learner, "n", 3)
    expect(learner.locator("#answer")).to_contain_text("3 views")
    open_tab(learner, "Adapt")
    go_on.set()
    expect(learner.locator("#adapt-status")).to_contain_text("Done: 10 batches")
    first_run = learner.locator("#adapt-results table").inner_text()

    # Had the other visitor inherited anything, the same stream would give other figures.
    open_tab(other, "Adapt")
    press(other, "Start")
    expect(other.locator("#adapt-status")).to_contain_text("Done: 10 batches")
    assert other.locator("#adapt-results table").inner_text() == first_run
    press(learner, "Reset")
    expect(learner.locator("#adapt-results table")).to_have_count(0)


def test_modes_are_compared_on_the_hosts_folder(visit):
    page = visit()
    open_tab(page, "Adapt")
    choose(page, "stream", "labelled folder")
    press(page, "Compare modes")
    expect(page.locator("#adapt-status")).to_contain_text("Done")
    expect(page.locator("#adapt-results tbody tr")).to_have_count(8)
    expect(page.locator("#adapt-results th").nth(1)).to_have_text("Accuracy")
    assert page.locator("#subject input").input_value().startswith("Duo: ")
    first_photo = page.locator("#adapt-photo img").get_attribute("src")
    page.locator("#examples button").nth(4).click()
    expect(page.locator("#adapt-photo img")).not_to_have_attribute("src", first_photo)


def test_a_burst_is_cut_into_its_segments(visit, class_folders, tiny_cnn, tmp_path):
    page = visit()
    open_tab(page, "Sequence")
    expect(page.locator("#film img")).to_have_count(48)
    photos = [photo for name in ("red", "blue") for photo in sorted((class_folders / name).iterdir())]
    runs = [
        label for label, _ in itertools.groupby(one.label for one in stabletta.predict(photos, tiny_cnn, "coherent"))
    ]
    upload(page, "clip", *(shutil.copy(photo, tmp_path / f"frame{at}.png") for at, photo in enumerate(photos)))
    expect(page.locator("#film img")).to_have_count(24)
    segments = page.locator("#film-tables table").last.locator("tbody tr")
    expect(segments.locator("td:first-child")).to_have_text(runs)
    assert {"red", "blue"} <= set(runs)


def test_a_zip_gives_a_report(visit, class_folders, tmp_path):
    with zipfile.ZipFile(tmp_path / "set.zip", "w") as archive:
        for photo in class_folders.glob("*/*.png"):
            archive.write(photo, f"set/{photo.parent.name}/{photo.name}")
    page = visit()
    open_tab(page, "Evaluate")
    expect(page.locator("#audit")).to_contain_text("batch-mean")
    upload(page, "archive", tmp_path / "set.zip")
    expect(page.locator("#archive")).to_contain_text(".zip")
    press(page, "Evaluate")
    report = page.frame_locator("#report iframe")
    expect(report.locator("h2").first).to_contain_text("72 images")
    expect(report.locator(".js-plotly-plot").first).to_be_visible()
    expect(page.locator("#audit")).to_be_hidden()
    page.frames[-1].wait_for_function("innerHeight >= document.body.offsetHeight")


def test_a_phone_shows_every_tab_the_corruption_and_any_format(visit, paint, tmp_path):
    page = visit(width=390)
    assert page.evaluate("document.documentElement.scrollWidth") <= 390
    expect(page.get_by_role("tab")).to_have_count(6)
    for part in ("#corruption", ".headline"):
        expect(page.locator(part)).to_be_in_viewport()
    paint("red", 0).save(tmp_path / "red.tif")
    upload_photo(page, tmp_path / "red.tif")
    expect(page.locator(".headline")).to_be_visible()
    stand_in = page.locator("#photo img").evaluate("image => getComputedStyle(image, '::before').backgroundImage")
    assert "data:image" in stand_in

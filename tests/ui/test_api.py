import httpx
import pytest
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError

import stabletta


@pytest.fixture(scope="module")
def client(served):
    return Client(served.page.local_url, verbose=False, analytics_enabled=False)


def test_classify_needs_only_an_image_and_agrees_with_the_library(client, class_folders, tiny_cnn):
    photo = class_folders / "green" / "green2.png"
    answer, expected = (
        client.predict(handle_file(photo), api_name="/classify"),
        stabletta.predict(photo, tiny_cnn, "stable"),
    )
    assert answer.keys() == {"file", "frame", "time"} | expected.as_dict().keys()
    assert (answer["file"], answer["index"], answer["label"]) == ("green2.png", expected.index, expected.label)
    assert answer["confidence"] == pytest.approx(expected.confidence, abs=1e-3)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n": 65}, "N must be a whole number from 1 to 64"),
        ({"n": 2.5}, "N must be a whole number"),
        ({"k": 0}, "K must be"),
        ({"seed": -1}, "seed must be"),
        ({"model": "someone/else"}, "Unknown model"),
        ({"method": "tent"}, "Unknown method"),
    ],
)
def test_bad_values_are_named(client, class_folders, settings, message):
    with pytest.raises(AppError, match=message):
        client.predict(handle_file(class_folders / "red" / "red0.png"), api_name="/classify", **settings)


def test_a_bad_file_is_named(client, tmp_path):
    (tmp_path / "empty.jpg").touch()
    with pytest.raises(AppError, match=r"^empty\.jpg: the file is empty"):
        client.predict(handle_file(tmp_path / "empty.jpg"), api_name="/classify")


def test_auto_can_be_asked_for(client, photo, tiny_cnn):
    answer = client.predict(handle_file(photo), method="auto", api_name="/classify")
    assert answer["passes"] == 4
    assert answer["confidence"] == pytest.approx(stabletta.predict(photo, tiny_cnn).confidence, abs=1e-3)


@pytest.mark.parametrize("route", ["call/classify", "run/classify"])
@pytest.mark.parametrize("kind", ["upload", "data URL"])
def test_a_broken_image_gets_its_cause_over_plain_http(served, route, kind):
    with httpx.Client(base_url=f"{served.page.local_url}gradio_api", timeout=120) as http:
        (path,) = http.post("upload", files={"files": ("broken.jpg", b"no picture")}).json()
        image = {"path": path} if kind == "upload" else {"url": "data:image/png;base64,AAAA"}
        reply = http.post(route, json={"data": [image | {"meta": {"_type": "gradio.FileData"}}]})
        if "event_id" in reply.json():
            reply = http.get(f"{route}/{reply.json()['event_id']}")
    assert "not an image" in reply.text


def test_the_server_starts_even_if_its_page_is_slow_to_answer(serve, host, monkeypatch):
    def time_out(*_, **__):
        raise httpx.ReadTimeout("A busy machine.")

    monkeypatch.setattr(httpx, "head", time_out)
    assert httpx.get(f"{serve(host).page.local_url}config", timeout=120).is_success


def test_no_other_endpoint_is_offered(client):
    assert list(client.view_api(return_format="dict")["named_endpoints"]) == ["/classify"]

import base64
import json

import httpx
import pytest
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError

import stabletta
from stabletta.cli import main


@pytest.fixture(scope="module")
def client(served):
    return Client(served.page.local_url, verbose=False, analytics_enabled=False)


def over_http(served, image):
    with httpx.Client(base_url=f"{served.page.local_url}gradio_api", timeout=120) as http:
        reply = http.post("call/classify", json={"data": [image]})
        return (http.get(f"call/classify/{reply.json()['event_id']}") if "event_id" in reply.json() else reply).text


def test_classify_gives_what_predict_prints(client, served, paint, tiny_cnn_folder, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    paint("green", 2).save("a.jpg", quality=60)
    with pytest.raises(SystemExit):
        main(["predict", "a.jpg", "--json", "--model", str(tiny_cnn_folder), "--device", "cpu", "--backend", "eager"])
    expected = json.loads(capsys.readouterr().out)
    assert client.predict(handle_file("a.jpg"), api_name="/classify") == expected and expected["passes"] == 4
    url = f"data:image/jpeg;base64,{base64.b64encode((tmp_path / 'a.jpg').read_bytes()).decode()}"
    (answer,) = json.loads(over_http(served, {"url": url}).rpartition("data: ")[2])
    assert answer == expected | {"file": "the data URL"}


@pytest.mark.parametrize("marker", [{}, {"meta": {"_type": "gradio.FileData"}}])
def test_a_file_of_the_hosts_is_not_read(served, photo, upload_folder, marker):
    for path in (photo, upload_folder / ".." / photo.relative_to(upload_folder.parent)):
        assert path.is_file()
        reply = over_http(served, {"path": str(path), **marker})
        assert "error" in reply and "confidence" not in reply and str(photo.parent) not in reply


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n": 65}, "N must be a whole number from 1 to 64"),
        ({"n": 2.5}, "N must be a whole number"),
        ({"method": "stable", "k": 0}, "K must be"),
        ({"n": 8}, "Nothing in auto has the setting n"),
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


def test_a_method_can_be_asked_for(client, photo, tiny_cnn):
    answer = client.predict(handle_file(photo), method="stable", n=5, seed=2, api_name="/classify")
    expected = stabletta.predict(photo, tiny_cnn, "stable", n=5, seed=2)
    assert (answer["passes"], answer["confidence"]) == (5, pytest.approx(expected.confidence, abs=1e-3))


@pytest.mark.parametrize("kind", ["upload", "data URL"])
def test_a_broken_image_gets_its_cause_over_plain_http(served, kind):
    with httpx.Client(base_url=f"{served.page.local_url}gradio_api", timeout=120) as http:
        (path,) = http.post("upload", files={"files": ("broken.jpg", b"no picture")}).json()
    image = {"path": path} if kind == "upload" else {"url": "data:image/png;base64,AAAA"}
    assert "not an image" in over_http(served, image | {"meta": {"_type": "gradio.FileData"}})


def test_no_caller_goes_round_the_queue(served):
    reply = httpx.post(f"{served.page.local_url}gradio_api/run/classify", json={"data": [None] * 6}, timeout=120)
    assert reply.status_code == 404 and "queue" in reply.text


def test_no_other_endpoint_is_offered(client):
    assert list(client.view_api(return_format="dict")["named_endpoints"]) == ["/classify"]

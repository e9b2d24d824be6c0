import pytest
from gradio_client import Client, handle_file
from gradio_client.exceptions import AppError

import stabletta


@pytest.fixture(scope="module")
def client(address):
    return Client(address, verbose=False, analytics_enabled=False)


def test_classify_needs_only_an_image_and_agrees_with_the_library(client, class_folders, tiny_cnn):
    photo = class_folders / "green" / "green2.png"
    answer, expected = client.predict(handle_file(photo), api_name="/classify"), stabletta.predict(photo, tiny_cnn)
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


def test_no_other_endpoint_is_offered(client):
    assert list(client.view_api(return_format="dict")["named_endpoints"]) == ["/classify"]

"""A first answer need not wait for an engine that is being quantised."""

import threading

import pytest
import torch

import stabletta
from stabletta.models.engines.patience import QUANTISING, not_waiting
from stabletta.models.engines.pytorch import EagerEngine
from stabletta.ui.host import Host, Subject
from stabletta.ui.work import voting
from stabletta.ui.work.computation import Turn


@pytest.fixture
def quantiser(monkeypatch):
    """Stands in for a quantiser that takes until its event is set."""
    may_end = threading.Event()

    def build(network, *_):
        assert may_end.wait(60)
        engine = EagerEngine(network)
        engine.name = "finished"
        return engine

    monkeypatch.setattr("stabletta.models.classifier.build_engine", build)
    monkeypatch.setattr("stabletta.models.engines.patience._SECONDS_OF_GRACE", 0)
    yield may_end
    may_end.set()


def test_the_app_answers_at_once_and_in_int8_when_that_is_ready(quantiser, tiny_cnn_folder, tiny_cnn, paint, tmp_path):
    host = Host((str(tiny_cnn_folder),), loading={"device": "cpu", "precision": "int8", "micro_batch": 7})
    paint("teal", 1).save(photo := tmp_path / "photo.png")
    subject = Subject(host.models[0])

    def classify(method=None):
        return list(voting.classify.updates(host, voting.Call(photo, "photo", subject, method, {}), Turn()))[-1]

    first = classify()
    assert first["confidence"] == pytest.approx(stabletta.predict(photo, tiny_cnn).confidence, abs=1e-4)
    assert first["engine"] == classify("scales")["engine"] == "eager-fp32"
    quantiser.set()
    assert host.classifier(subject).engine().name == classify()["engine"] == "finished"


def test_another_model_does_not_wait_behind_the_quantiser(quantiser, tiny_cnn_folder):
    model = stabletta.load(tiny_cnn_folder, device="cpu")
    QUANTISING.set()
    try:
        with not_waiting():
            assert model(torch.zeros(1, 3, 32, 32)).shape == (1, 6) and model.engine().name == "eager-fp32"
    finally:
        QUANTISING.clear()
    quantiser.set()
    assert model.engine().name == "finished"

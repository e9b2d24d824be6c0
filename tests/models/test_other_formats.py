import sys
from types import ModuleType

import pytest
import torch

from stabletta import StablettaError
from tests.models.oracles import load


@pytest.mark.parametrize(
    ("name", "content", "told"),
    [
        ("my model.keras", b"PK", "a Keras model.*model.export.*'.*my model.keras'"),
        ("keras_model.H5", b"\x89HDF\r\n", "a Keras model"),
        ("renamed.pth", b"\x89HDF\r\n", "a Keras model"),
        ("model.weights.h5", b"\x89HDF\r\n", "weights without its layers"),
        ("model.tflite", b"\x1c\0\0\0TFL3", "TensorFlow Lite.*tf2onnx.convert --tflite .*model.tflite"),
        ("saved/saved_model.pb", b"", "SavedModel.*--saved-model .*saved --output"),
        ("model.mlmodel", b"", "Core ML"),
        ("model.onnx", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
        ("model.safetensors", b"version https://git-lfs.github.com/spec/v1", "git lfs pull"),
    ],
)
def test_a_file_is_named_for_what_it_is(name, content, told, tmp_path):
    (tmp_path / name).parent.mkdir(exist_ok=True)
    (tmp_path / name).write_bytes(content)
    for place in {tmp_path / name, tmp_path / name.partition("/")[0]}:
        with pytest.raises(StablettaError, match=told):
            load(place)


def test_ultralytics_checkpoint_is_known_by_its_classes_without_being_run(tmp_path, monkeypatch):
    kind = type("ClassificationModel", (torch.nn.Module,), {"__module__": "ultralytics.nn.tasks"})
    with monkeypatch.context() as patch:
        for name in ("ultralytics", "ultralytics.nn", "ultralytics.nn.tasks"):
            patch.setitem(sys.modules, name, ModuleType(name))
        sys.modules["ultralytics.nn.tasks"].ClassificationModel = kind
        torch.save({"model": kind(), "epoch": -1}, tmp_path / "best.pt")
    with pytest.raises(StablettaError, match=r"an Ultralytics model.*yolo export model=.*best\.pt format=onnx"):
        load(tmp_path / "best.pt")

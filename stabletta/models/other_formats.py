"""Name the files of frameworks that cannot run here, and say how each becomes ONNX."""

import shlex
from pathlib import Path, PurePath

from stabletta.core.errors import StablettaError

_KERAS = (
    "a Keras model",
    """python -c "import keras, sys; model = keras.saving.load_model(sys.argv[1], compile=False); """
    """model(keras.ops.zeros([side or 224 for side in model.input_shape])); model.export('model.onnx', 'onnx')" {}""",
)
_TENSORFLOW = "python -m tf2onnx.convert --{} {{}} --output model.onnx"
_SAVED_MODEL = "a TensorFlow SavedModel", _TENSORFLOW.format("saved-model")
_ULTRALYTICS = "an Ultralytics model", "yolo export model={} format=onnx"
_YOLOV5 = "a YOLOv5 model", "python export.py --weights {} --include onnx"
_PICKLE = "a pickle, as fastai and scikit-learn write, which cannot be read without running code", ""
_BY_SUFFIX = {
    **dict.fromkeys((".h5", ".hdf5", ".keras"), _KERAS),
    ".tflite": ("a TensorFlow Lite model", _TENSORFLOW.format("tflite")),
    ".pb": ("a frozen TensorFlow graph", _TENSORFLOW.format("graphdef") + " --inputs INPUT:0 --outputs OUTPUT:0"),
    **dict.fromkeys((".mlmodel", ".mlpackage"), ("a Core ML model", "")),
    **dict.fromkeys((".engine", ".plan", ".trt"), ("a TensorRT engine", "")),
    ".caffemodel": ("a Caffe model", ""),
    **dict.fromkeys((".pdmodel", ".pdparams", ".pdiparams"), ("a PaddlePaddle model", "")),
    ".msgpack": ("a Flax checkpoint", ""),
    ".joblib": _PICKLE,
}
OTHER_SUFFIXES = tuple(_BY_SUFFIX)
_LFS_POINTER = b"version https://git-lfs"


def refuse_by_name(name: str) -> None:
    """Refuse a file, here or on the Hub, whose name shows that it is another framework's."""
    path = PurePath(name)
    if path.name == "saved_model.pb":
        raise _other_format(str(path.parent), *_SAVED_MODEL)
    if path.name.endswith(".weights.h5"):
        raise _other_format(name, "a Keras model's weights without its layers", "")
    if path.suffix.lower() in _BY_SUFFIX:
        raise _other_format(name, *_BY_SUFFIX[path.suffix.lower()])


def refuse_by_content(path: Path, name: str) -> None:
    """Refuse a folder that TensorFlow has saved, or a file that is not what its name says."""
    if path.is_dir():
        if (path / "saved_model.pb").is_file() and not (path / "config.json").is_file():
            raise _other_format(name, *_SAVED_MODEL)
        return
    with path.open("rb") as file:
        start = file.read(len(_LFS_POINTER))
    if start == _LFS_POINTER:
        raise StablettaError(f"{name} is only Git LFS's pointer to the model. Run `git lfs pull` in its repository.")
    if start.startswith(b"\x89HDF") or start[4:8] == b"TFL3":
        raise _other_format(name, *_BY_SUFFIX[".h5" if start.startswith(b"\x89") else ".tflite"])


def refuse_by_objects(path: Path, objects: list[str]) -> None:
    """Refuse a whole model that `torch.save` has written, if the names of its classes show whose it is."""
    if any(one.startswith("ultralytics.nn.") for one in objects):
        raise _other_format(str(path), *_ULTRALYTICS)
    if any(one.startswith("models.yolo.") for one in objects):
        raise _other_format(str(path), *_YOLOV5)
    if any(one.startswith("fastai.learner.") for one in objects):
        raise _other_format(str(path), "a fastai learner, which cannot be read without running code", "")


def _other_format(name: str, kind: str, command: str) -> StablettaError:
    if not command:
        return StablettaError(f"{name} is {kind}. Export the model as ONNX from the program that trained it.")
    return StablettaError(
        f"{name} is {kind}. Export it as ONNX, and give that file: {command.format(shlex.quote(name))}"
    )

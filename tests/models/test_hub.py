import shutil

import huggingface_hub
import pytest
import safetensors.torch
import timm
import torch

from stabletta import StablettaError
from tests.models.oracles import load


@pytest.fixture
def hub(offline, monkeypatch, tmp_path):
    """A repository's folder, and the cache that `snapshot_download` fills by the library's own filter."""
    remote, cache = tmp_path / "remote", tmp_path / "cache"

    def files(*_):
        return [str(path.relative_to(remote)) for path in sorted(remote.rglob("*")) if path.is_file()]

    def download(repository, allow_patterns, **_):
        assert repository == "someone/tiny"
        for file in huggingface_hub.utils.filter_repo_objects(files(), allow_patterns=allow_patterns):
            (cache / file).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy(remote / file, cache / file)
        return str(cache)

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    monkeypatch.setattr(huggingface_hub, "list_repo_files", files)
    return remote, lambda: {str(path.relative_to(cache)) for path in cache.rglob("*") if path.is_file()}


def test_only_the_needed_files_are_downloaded(hub, tiny_cnn_folder, tiny_cnn, tiny_vit_folder, tiny_vit):
    remote, downloaded = hub
    shutil.copytree(tiny_cnn_folder, remote)
    shutil.copytree(tiny_vit_folder, remote / "checkpoint-500")
    for name in ("pytorch_model.bin", "model.fp16.safetensors", "trainer_state.json"):
        (remote / name).write_text("large")
    assert load("someone/tiny").fingerprint == tiny_cnn.fingerprint
    assert downloaded() == {"config.json", "model.safetensors"}
    assert load("someone/tiny/checkpoint-500").fingerprint == tiny_vit.fingerprint
    assert len(downloaded()) == 4


def test_bin_weights_are_taken_where_there_are_no_others(hub, tiny_cnn_folder, tiny_cnn):
    remote, _ = hub
    shutil.copytree(tiny_cnn_folder, remote)
    torch.save(safetensors.torch.load_file(remote / "model.safetensors"), remote / "pytorch_model.bin")
    (remote / "model.safetensors").unlink()
    assert load("someone/tiny").fingerprint == tiny_cnn.fingerprint


def test_a_repository_without_a_model_at_its_root_names_those_in_it(hub):
    remote, downloaded = hub
    (remote / "fold0").mkdir(parents=True)
    module = timm.create_model("test_resnet", num_classes=2)
    for name in ("best.pth", "last.pth"):
        torch.save(module.state_dict(), remote / "fold0" / name)
    with pytest.raises(StablettaError, match=r"Name one .*: someone/tiny/fold0/best\.pth, "):
        load("someone/tiny")
    assert load("someone/tiny/fold0/best.pth", architecture="test_resnet").fingerprint == load(module).fingerprint
    assert downloaded() == {"fold0/best.pth"}

import shutil
from dataclasses import replace
from types import SimpleNamespace

import huggingface_hub
import onnx
import pytest
import safetensors.torch
import timm
import torch
from huggingface_hub.errors import GatedRepoError
from torch.testing import assert_close

from stabletta import Recipe, StablettaError
from stabletta.methods.chain import Chain
from tests.models.oracles import load
from tests.models.test_onnx import body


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


def test_an_onnx_file_brings_its_weights_whatever_their_name(hub, tmp_path):
    remote, downloaded = hub
    (remote / "onnx" / "parts").mkdir(parents=True)
    module, pixels, path = body(), torch.rand(1, 3, 14, 14), remote / "onnx" / "model.onnx"
    torch.onnx.export(module, (pixels,), path, dynamo=False)
    onnx.save(onnx.load(path), path, save_as_external_data=True, location="parts/w[1].pb", size_threshold=0)
    (remote / "config.json").write_text("{}")
    with pytest.raises(StablettaError, match=r"Name one .*: someone/tiny/onnx/model\.onnx"):
        load("someone/tiny")
    assert_close(load("someone/tiny/onnx/model.onnx", mean=0, std=1)(pixels), module(pixels))
    assert downloaded() == {"config.json", "onnx/model.onnx", "onnx/parts/w[1].pb"}
    # The Hub's cache holds links to files that have other names, in another folder.
    for at, name in enumerate(("model.onnx", "parts/w[1].pb")):
        (path.parent / name).symlink_to((path.parent / name).rename(tmp_path / f"blob{at}"))
    assert_close(load(path, mean=0, std=1)(pixels), module(pixels))


def test_a_gated_repository_and_one_of_keras_are_named(hub, monkeypatch):
    hub[0].mkdir()
    (hub[0] / "model.keras").touch()
    with pytest.raises(StablettaError, match=r"someone/tiny/model\.keras is a Keras model"):
        load("someone/tiny")

    def refuse(*_, **__):
        raise GatedRepoError("401", response=SimpleNamespace(headers={}, request=None))

    monkeypatch.setattr(huggingface_hub, "snapshot_download", refuse)
    with pytest.raises(StablettaError, match=r"is a gated model\. Accept its terms.*hf auth login"):
        load("someone/tiny")


def test_a_cached_model_is_refreshed_and_a_recipe_keeps_its_own(
    offline, monkeypatch, tmp_path, tiny_cnn_folder, tiny_cnn, tiny_vit_folder, tiny_vit
):
    repository, commits = tmp_path / "hub" / "models--someone--tiny", {"a" * 40: tiny_cnn_folder}
    downloads = []

    def download(_, revision, **__):
        commit = revision or max(commits)
        downloads.append(commit)
        (repository / "refs").mkdir(parents=True, exist_ok=True)
        (repository / "refs" / "main").write_text(max(commits))
        return str(shutil.copytree(commits[commit], repository / "snapshots" / commit, dirs_exist_ok=True))

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    with monkeypatch.context() as online:
        online.setattr(
            huggingface_hub, "get_hf_file_metadata", lambda *_, **__: SimpleNamespace(commit_hash=max(commits))
        )
        load("someone/tiny")
        recipe = replace(Recipe.of(Chain.parse("plain"), load("someone/tiny"), {}), loaded=None)
        assert len(downloads) == 1
        commits["b" * 40] = tiny_vit_folder
        assert load("someone/tiny").fingerprint == tiny_vit.fingerprint
    assert load("someone/tiny").fingerprint == tiny_vit.fingerprint and len(downloads) == 2
    of_format_1 = replace(recipe, members=(replace(recipe.members[0], revision=None),))
    assert of_format_1.model().fingerprint == tiny_cnn.fingerprint
    shutil.rmtree(repository / "snapshots" / ("a" * 40))
    assert recipe.model().fingerprint == tiny_cnn.fingerprint and downloads[2:] == ["a" * 40]

import io
import string

import pytest
import sentencepiece
import torch
import transformers
from torch.nn.functional import normalize
from torch.testing import assert_close

import stabletta
from stabletta import StablettaError
from stabletta.core.labels import imagenet_labels
from stabletta.core.paths import EXAMPLES
from stabletta.models import text_tower
from stabletta.models.duo import load_model
from stabletta.models.hub import fetch
from stabletta.models.loading import is_image_text
from stabletta.models.network import twin
from stabletta.models.normalisation import NORMS
from stabletta.models.text_tower import TextTower
from tests.conftest import COLOURS, require
from tests.models.oracles import load

NAMES = list(COLOURS)


@pytest.fixture(scope="module", params=["clip", "siglip"])
def folder(request, tmp_path_factory):
    return save_tiny_model(tmp_path_factory.mktemp(request.param), request.param)


def save_tiny_model(folder, kind):
    layers = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 16}
    vision, text = (
        layers | {"image_size": 32, "patch_size": 8},
        layers | {"vocab_size": 64, "max_position_embeddings": 32},
    )
    sides = {"height": 32, "width": 32}
    if kind == "clip":
        letters = [*string.ascii_lowercase, "."]
        tokens = [*letters, *(f"{letter}</w>" for letter in letters), "<|startoftext|>", "<|endoftext|>"]
        transformers.CLIPTokenizer({token: at for at, token in enumerate(tokens)}, []).save_pretrained(folder)
        transformers.CLIPImageProcessor(size={"shortest_edge": 32}, crop_size=sides).save_pretrained(folder)
        text |= {"bos_token_id": 54, "eos_token_id": 55}
        config = transformers.CLIPConfig(text_config=text, vision_config=vision, projection_dim=8)
    else:
        pieces, settings = io.BytesIO(), {"model_type": "char", "vocab_size": 30, "minloglevel": 2}
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([string.ascii_lowercase]), model_writer=pieces, **settings
        )
        (folder / "spiece.model").write_bytes(pieces.getvalue())
        transformers.SiglipTokenizer(str(folder / "spiece.model"), model_input_names=["input_ids"]).save_pretrained(
            folder
        )
        transformers.SiglipImageProcessor(size=sides).save_pretrained(folder)
        config = transformers.SiglipConfig(text_config=text, vision_config=vision)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        model = transformers.AutoModel.from_config(config).requires_grad_(False)
    model.logit_scale.fill_(2.5)
    getattr(model, "logit_bias", torch.zeros(1)).fill_(-3)
    model.save_pretrained(folder)
    return folder


def save_tiny_backbone(folder):
    layers = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "image_size": 32, "patch_size": 8}
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        transformers.Dinov2Model(transformers.Dinov2Config(**layers)).save_pretrained(folder)
    transformers.BitImageProcessor(size={"shortest_edge": 36}, crop_size=32).save_pretrained(folder)
    return folder


@pytest.fixture(scope="module")
def model(folder):
    return load(folder, labels=NAMES)


def own_outputs(folder, texts, picture, length=32):
    module = transformers.AutoModel.from_pretrained(folder).requires_grad_(False)
    tokens = transformers.AutoTokenizer.from_pretrained(folder)(
        texts, padding="max_length", max_length=length, return_tensors="pt"
    )
    return module(**tokens, **transformers.AutoImageProcessor.from_pretrained(folder)(picture, return_tensors="pt"))


def pixels_of(model, picture):
    return model.framing.cut(picture)[None] / 255


def test_one_template_gives_the_logits_of_transformers(folder, paint, monkeypatch):
    monkeypatch.setattr(text_tower, "TEMPLATES", ["a photo of a {}."])
    picture, model = paint("red", 0, (32, 32)), load(folder, labels=["Red_Fox", "owl"])
    own = own_outputs(folder, ["a photo of a red fox.", "a photo of a owl."], picture)
    assert_close(model(pixels_of(model, picture)), own.logits_per_image)
    assert_close(model.outputs(pixels_of(model, picture)).features, own.image_embeds)


def test_several_templates_are_averaged_as_unit_vectors(folder, model, paint):
    picture = paint("red", 0, (32, 32))
    own = own_outputs(folder, [template.format(name) for name in NAMES for template in text_tower.TEMPLATES], picture)
    cosines = own.image_embeds @ normalize(own.text_embeds.unflatten(0, (len(NAMES), -1)).mean(1)).T
    assert_close(model(pixels_of(model, picture)).log_softmax(1), (torch.e**2.5 * cosines).log_softmax(1))


@pytest.mark.parametrize("backend", ["openvino", "torch"])
def test_new_names_share_the_engine_and_equal_a_fresh_load(folder, model, backend, monkeypatch):
    first, pixels = load(folder, labels=["red", "owl"], backend=backend), torch.rand(3, 3, 32, 32)
    assert first.engine().name.startswith(backend)
    monkeypatch.setattr("stabletta.models.classifier.build_engine", lambda *_: pytest.fail("compiled again"))
    renamed, both = first.with_labels(NAMES), model.engine()(pixels)
    assert_close(renamed.engine()(pixels), both, atol=1e-4, rtol=0)
    assert_close(renamed.restricted([4, 1])(pixels), both[:, [4, 1]], atol=1e-4, rtol=0)
    assert renamed.fingerprint == model.fingerprint != first.fingerprint and first(pixels).shape == (3, 2)
    assert load(folder, **renamed.arguments).fingerprint == renamed.fingerprint
    assert model.with_labels(NAMES[::-1]).fingerprint != model.fingerprint


def test_names_are_embedded_once_and_again_if_the_cache_is_damaged(folder, monkeypatch, tmp_path):
    monkeypatch.setenv("STABLETTA_CACHE", str(tmp_path))
    runs, run, pixels = [], TextTower._run, torch.rand(1, 3, 32, 32)
    monkeypatch.setattr(TextTower, "_run", lambda tower, names: runs.append(names) or run(tower, names))
    first = load(folder, labels=["a", "b"])
    first.with_labels(["b", "c"])
    assert_close(load(folder, labels=["a", "b"])(pixels), first(pixels))
    assert [[prompts[-1] for prompts in one] for one in runs] == [["a", "b"], ["c"]]
    (cached,) = tmp_path.glob("names/*")
    cached.write_bytes(cached.read_bytes()[:-4] + b"\0\0\0\x40")
    assert_close(load(folder, labels=["a", "b"])(pixels), first(pixels))


@pytest.mark.filterwarnings("ignore::stabletta.StablettaWarning")
@pytest.mark.parametrize("method", ["stable", "scales", "feature-crop", "neighbours", "tent"])
def test_methods_work_on_it(model, paint, method):
    pictures = [paint(name, number) for name in NAMES for number in range(12)]
    pixels = torch.rand(1, 3, 32, 32)
    before = model(pixels)
    changed, plain = (stabletta.predict(pictures, model, one)[-1].log_probabilities for one in (method, "plain"))
    assert changed.logsumexp(0) == pytest.approx(0, abs=1e-4) and not torch.allclose(changed, plain, atol=1e-5)
    assert torch.equal(model(pixels), before)


def test_feature_crops_first_window_is_the_plain_answer(model):
    pixels = torch.rand(2, 3, 32, 32)
    windows = model.windows(pixels).logits
    assert_close(windows[0], model(pixels))
    assert_close(model.windows(pixels[1:]).logits[:, 0], windows[:, 1])
    assert len(windows[2:, 0, 0].unique()) == 4


def test_it_can_be_a_member_of_a_duo(model, tiny_cnn, paint):
    duo, picture = stabletta.load_duo(model, tiny_cnn, (1.0, 1.0)), paint("red", 0)
    together = stabletta.predict(picture, duo, "duo").log_probabilities
    summed = sum(stabletta.predict(picture, member, "plain").log_probabilities for member in (model, tiny_cnn))
    assert torch.equal(together.argsort(), summed.argsort())


def test_in_a_duo_it_takes_the_other_members_names(folder, tiny_cnn_folder):
    options = {"default_labels": ["a", "b"], "device": "cpu", "backend": "eager"}
    for pair in ((str(folder), str(tiny_cnn_folder)), (str(tiny_cnn_folder), str(folder))):
        assert [member.labels.names for member in load_model(*pair, (1, 1), **options).members] == [tuple(NAMES)] * 2
    wnids = load(tiny_cnn_folder, labels=[names[0] for names in imagenet_labels().synonyms[:6]])
    assert stabletta.load_duo(folder, wnids, (1, 1), **options).labels.names[:2] == ("tench", "goldfish")


def assert_an_adapted_twin_can_be_compiled(model):
    pixels = torch.rand(2, 3, 32, 32)
    before, network = model(pixels), twin(model.network)
    norm = next(layer for layer in network.modules() if isinstance(layer, NORMS))
    norm.bias = torch.nn.Parameter(torch.rand_like(norm.bias), requires_grad=False)
    adapted = model.running(network, compiled=True)
    assert_close(adapted(pixels), network(pixels), atol=1e-4, rtol=0)
    assert adapted.engine().name == "openvino-fp32" and adapted.fingerprint != model.fingerprint
    assert not torch.allclose(adapted(pixels), before, atol=1e-3) and torch.equal(model(pixels), before)


def test_an_adapted_twin_can_be_compiled(folder):
    assert_an_adapted_twin_can_be_compiled(load(folder, labels=NAMES, backend="openvino"))


def test_so_can_that_of_an_ordinary_classifier(tiny_cnn_folder):
    assert_an_adapted_twin_can_be_compiled(load(tiny_cnn_folder, backend="openvino"))


def test_it_takes_another_size(folder):
    assert load(folder, labels=NAMES, size=48)(torch.rand(1, 3, 48, 48)).shape == (1, len(NAMES))


def test_default_labels_serve_only_an_image_text_model_without_labels(folder, tiny_cnn_folder):
    assert load(folder, default_labels=["B", "a", "b"]).labels.names == ("b", "a")
    assert load(folder, labels=["c", "d"], default_labels=["b", "a"]).labels.names == ("c", "d")
    assert load(tiny_cnn_folder, default_labels=["b", "a"]).labels.names == tuple(NAMES)
    with pytest.raises(StablettaError, match="--class-names"):
        load(folder)
    assert is_image_text(str(folder)) and not is_image_text(str(tiny_cnn_folder))
    assert not is_image_text(str(tiny_cnn_folder / "model.safetensors")) and not is_image_text("torchvision/resnet18")


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("Golden-Delicious", "golden delicious"),
        ("great_white_shark", "great white shark"),
        ("GoldenDelicious", "golden delicious"),
        ("001.Black_footed_Albatross", "black footed albatross"),
        ("n02085620-Chihuahua", "chihuahua"),
        ("Tomato___Late_blight", "tomato late blight"),
        ("T-shirt", "t-shirt"),
        ("Boeing 737-800", "boeing 737-800"),
        ("3 cats {x}", "3 cats {x}"),
    ],
)
def test_a_folders_name_is_read_as_words(name, words):
    assert text_tower.prompts(name)[0] == f"a photo of a {words}."


def test_imagenets_codes_become_names_and_are_still_found():
    labels = text_tower.categories(["n03888257", "n01440764", "n02084071"])
    assert labels.names == ("parachute", "tench", "dog") and labels.find("n01440764") == 1
    assert text_tower.categories(sorted(map(str, range(1000)))) == imagenet_labels()


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["cat"], "two or more"),
        (["cat", " "], "none of them empty"),
        (["Red_Fox", "red fox"], "read as 'red fox'"),
        (["n01440764", "n99999999"], "no class 'n99999999'"),
    ],
)
def test_names_that_cannot_be_told_apart_are_refused(names, cause):
    with pytest.raises(StablettaError, match=cause):
        text_tower.categories(names)


@pytest.mark.real
def test_siglip_agrees_with_transformers_and_knows_the_examples(monkeypatch):
    monkeypatch.setattr(text_tower, "TEMPLATES", ["a photo of a {}."])
    name, picture = "google/siglip-base-patch16-224", stabletta.load_image(EXAMPLES / "cat.jpg")
    try:
        model = load(name, labels=["rocket", "cat"])
    except StablettaError as error:
        require(False, f"the pretrained model: {error}")
    own = own_outputs(fetch(name), ["a photo of a rocket.", "a photo of a cat."], picture, 64).logits_per_image
    assert_close(model(pixels_of(model, picture)), own, atol=0.05, rtol=0)
    assert stabletta.predict(picture, model, "plain").label == "cat"

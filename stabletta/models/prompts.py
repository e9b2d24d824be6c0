"""From class names, as people write them on folders, to the sentences that an image-text model reads."""

import re
from collections import Counter
from collections.abc import Sequence

from stabletta.core.errors import StablettaError
from stabletta.core.labels import WNID, Labels, described_labels, imagenet_labels, named_labels

TEMPLATES = ("a photo of a {}.", "an image of the {}.", "art of the {}.", "{}")


def categories(names: Sequence[str]) -> Labels:
    """Names stay as they were written, except ImageNet's wnids and numbers, which no text tower can read."""
    names = [str(name) for name in names]
    if len(names) < 2 or not all(name.strip() for name in names):
        raise StablettaError("An image-text model needs two or more class names to tell apart, none of them empty.")
    if set(names) == {str(number) for number in range(1000)}:
        return imagenet_labels()
    if all(WNID.fullmatch(name) for name in names):
        return described_labels(names, _described(names))
    labels = named_labels(names)
    (repeated, count), *_ = Counter(map(in_words, labels.names)).most_common()
    if count > 1 and not labels.synonyms:
        raise StablettaError(f"{count} class names read as {repeated!r}, so the model cannot tell them apart.")
    return labels


def prompts(name: str) -> list[str]:
    return [template.format(in_words(name)) for template in TEMPLATES]


def in_words(name: str) -> str:
    """`001.Black_footed_Albatross`, `n02085620-Chihuahua` and `GoldenDelicious` as plain words."""
    text = re.sub(rf"^(?:{WNID.pattern}[-_ ]+|\d+\. ?|\d+_+|0\d+[- ]+)(?=[^\W\d_]{{2}})", "", name.strip())
    text = re.sub(r"(?<=[a-z]{2})(?=[A-Z][a-z])", " ", text)
    return re.sub(r"(?:[\s_]|(?<=\w\w)-(?=[^\W\d]))+", " ", text).strip().lower()


def _described(wnids: Sequence[str]) -> list[str]:
    from timm.data import ImageNetInfo

    wordnet = ImageNetInfo()
    try:
        return [wordnet.label_name_to_description(wnid) for wnid in wnids]
    except KeyError as error:
        raise StablettaError(f"ImageNet has no class {error}. Give the names in words with --class-names.") from error

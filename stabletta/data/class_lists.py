"""A dataset's own list of class names, which its numbers refer to."""

from collections.abc import Sequence

from stabletta.core.labels import imagenet_labels, named_labels

_IMAGENET_CLASSES = 1000


def numbered_classes(names: Sequence[str]) -> dict[int, str]:
    """What the numbers stand for. In a subset such as Imagenette they are not the model's indices."""
    labels = named_labels(names)
    # ImageNet's full list repeats some names, and CLIP's version rewords many, so it is turned into wnids.
    if len(names) == _IMAGENET_CLASSES and not labels.synonyms:
        pairs = zip(names, imagenet_labels().synonyms, strict=True)
        if sum(name.casefold() in map(str.casefold, known) for name, known in pairs) > len(names) / 2:
            labels = imagenet_labels()
    return dict(enumerate([synonyms[0] for synonyms in labels.synonyms] or names))

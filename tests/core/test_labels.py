import pytest

from stabletta import StablettaError
from stabletta.core.labels import Labels, imagenet_labels, named_labels


@pytest.mark.parametrize(
    ("text", "index"),
    [
        ("n01440764", 0),
        ("N03888257", 701),
        ("100", 100),
        ("007", 7),
        ("7.0", 7),
        ("7,0", 7),
        ("1.230000000000000000e+02", 123),
        ("goldfish", 1),
        ("Great_White_Shark", 2),
        ("great-white-shark", 2),
        ("Carcharodon carcharias", 2),
        ("tench, Tinca tinca", 0),
        ("potter’s wheel", 739),
    ],
)
def test_spellings(text, index):
    assert imagenet_labels().find(text) == index


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("crane", "'crane' is ambiguous.*134.*517"),
        ("unicorn", "no class 'unicorn'"),
        ("1000", "0 to 999"),
        ("-1", "no class '-1'"),
        ("1.5", "no class"),
    ],
)
def test_what_names_no_single_class_is_refused(text, cause):
    with pytest.raises(StablettaError, match=cause):
        imagenet_labels().find(text)


def test_every_wnid_is_its_place_in_sorted_order():
    labels = imagenet_labels()
    assert [labels.find(wnid) for wnid in sorted(names[0] for names in labels.synonyms)] == list(range(1000))


def test_a_class_that_is_named_by_a_number_goes_by_its_name():
    assert Labels(("1", "10", "2")).find("2") == 2
    assert Labels(("1", "10", "2")).find("1.0") == Labels(("1", "10", "2")).find("01") == 0
    with pytest.raises(StablettaError, match="no class '0'"):
        Labels(("1", "10", "2")).find("0")


def test_lines_of_a_synset_mapping_give_wnids_and_names():
    labels = named_labels(["n01443537 goldfish, Carassius auratus", "n01440764 tench, Tinca tinca"])
    assert labels.names == ("goldfish", "tench") and labels.find("n01440764") == 1


def test_imagenets_names_gain_their_wnids_only_in_imagenets_order():
    names = imagenet_labels().names
    assert named_labels(names).find("n01443537") == 1
    assert named_labels(names[::-1]).find("goldfish") == 998


@pytest.mark.parametrize(
    ("typed", "suggested"), [("cats", "'tiger cat'"), ("goldfsh", "'goldfish'"), ("qqq", "'tench'")]
)
def test_an_unknown_class_gets_the_nearest_names(typed, suggested):
    with pytest.raises(StablettaError, match=f"no class '{typed}'.* like {suggested}"):
        imagenet_labels().find(typed)

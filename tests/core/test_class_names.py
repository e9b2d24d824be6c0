import json

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from stabletta import StablettaError
from stabletta.core.class_names import class_names_in
from stabletta.core.labels import Labels

NAMES = ["no", "tiger shark", "café"]
FORMS = [
    "no\ntiger shark\n\ncafé\n",
    "no, tiger shark, café",
    "no;tiger shark;café;",
    '"no",\n"tiger shark",\n"café"',
    "0 no\n1 tiger shark\n2 café",
    "1. no\n2. tiger shark\n3. café",
    "2: 'café',\n0: 'no',\n1: 'tiger shark',",
    "index,name\n0,no\n1,tiger shark\n2,café",
    'My classes;;\n;;\n"note";"id";"Class name"\nold;0.0;no\n;1.0;tiger shark\nnew;2.0;café\n;;',
    "café\t2\nno\t0\ntiger shark\t1",
    '["no", "tiger shark", "caf\\u00e9"]',
    "classes = ('no', 'tiger shark', 'café')",
    '{"2": "café", "0": "no", "1": "tiger shark"}',
    '{"café": 2, "no": 0, "tiger shark": 1}',
    "{0: 'no',\n 1: 'tiger shark',\n 2: 'café'}",
    '{"model_type": "vit", "id2label": {"0": "no", "1": "tiger shark", "2": "café"}}',
    '[{"id": 1, "name": "tiger shark"}, {"id": 0, "name": "no"}, {"id": 2, "name": "café"}]',
    "path: .\nnames:\n  0: no\n  1: tiger shark\n  2: café",
    "nc: 3\nnames: [no, tiger shark, café]  # In order.",
    "- no\n- tiger shark\n- café",
]


@pytest.mark.parametrize("text", FORMS)
def test_each_form_gives_the_same_names(text):
    assert class_names_in(text, "names.txt") == NAMES


@pytest.mark.parametrize(
    "names",
    [
        ["0", "1", "2"],
        ["1 star", "2 stars", "3 stars"],
        ["Class 0", "Class 1"],
        ["10 km", "20 mph"],
        ["001.Albatross", "002.Auklet"],
        ["0_normal", "1_crack"],
        ["tench, Tinca tinca", "goldfish, Carassius auratus"],
        ["[unknown]", "cat", "dog"],
        ["hot dog"],
    ],
)
def test_names_that_only_look_like_a_form_stay_as_they_are(names):
    assert class_names_in("\n".join(names), "names.txt") == names


@given(st.lists(st.text("ab07é:,'-#[", min_size=1), min_size=2, unique=True))
def test_whatever_json_and_yaml_write_is_read_back(names):
    for content in (names, dict(enumerate(names)), {name: at for at, name in enumerate(names)}):
        assert class_names_in(json.dumps(content), "names.json") == names
    assert class_names_in(yaml.safe_dump({"names": dict(enumerate(names))}), "data.yaml") == names


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "holds no class names"),
        ('{"a": "cat", "b": "dog"}', "which name belongs to which output"),
        ('{"2": "dog", "1": "cat"}', "count from 0"),
        ('[["cat", "dog"]]', "one name"),
        ('["cat", "dog"', "Cannot read the class names in names.json"),
    ],
)
def test_a_doubtful_list_is_refused(text, cause):
    with pytest.raises(StablettaError, match=cause):
        class_names_in(text, "names.json")


def test_a_folder_may_keep_the_number_that_its_line_had():
    labels = Labels(("cat", "dog"))
    assert [labels.lookup(text) for text in ("1 dog", "2. Dog", "7 dog")] == [1, 1, None]

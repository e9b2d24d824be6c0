import os

from hypothesis import given
from hypothesis import strategies as st

from stabletta.core.text import printable


def test_what_a_terminal_would_act_on_is_spelt_out():
    name = os.fsdecode(b"a\nb\x1b[31m\xe9") + "\u202e.jpg"
    assert printable(name) == r"a\nb\x1b[31m\xe9\u202e.jpg"
    assert printable("=café <b> 猫\\1.jpg") == "=café <b> 猫\\1.jpg"


@given(st.text(st.characters(codec=None, exclude_categories=())))
def test_any_text_becomes_one_line_of_utf8(text):
    shown = printable(text)
    assert len(shown.splitlines()) <= 1 and min(shown.encode(), default=32) >= 32 and printable(shown) == shown

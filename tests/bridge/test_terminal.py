import unicodedata

import pytest
from hypothesis import given
from hypothesis import strategies as st

from portside_bridge import cards, terminal

PIECES = ["\x1b", "[", "]", "2J", "0;", "m", "\x07", "\x9b", "\\", "\r", "\b", "\u202e", "\u2066"]
UNRULY = st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join)
OVERRIDES = {"LRE", "RLE", "LRO", "RLO", "PDF", "LRI", "RLI", "FSI", "PDI"}


def steers(character):
    control = unicodedata.category(character) == "Cc" and character not in "\n\t"
    return control or unicodedata.bidirectional(character) in OVERRIDES


@given(UNRULY)
def test_plain_text_holds_nothing_that_steers_a_terminal(text):
    assert not any(map(steers, terminal.plain(text)))


@given(st.text().map(lambda text: "".join(c for c in text if not steers(c))))
def test_harmless_text_is_left_as_it_is(text):
    assert terminal.plain(text) == text


@pytest.mark.parametrize(
    "sequence", ["\x1b[1;31m", "\x1b]52;c;aGk=\x07", "\x1b]8;;x\x1b\\", "\x1b(B", "\x1bc"]
)
def test_a_whole_escape_sequence_goes(sequence):
    assert terminal.plain(f"a{sequence}b") == "ab"


@given(UNRULY)
def test_visible_text_shows_each_character_that_plain_text_drops(text):
    shown = terminal.visible(text)
    assert not any(map(steers, shown))
    assert all(f"<U+{ord(c):04X}>" in shown for c in text if steers(c))


def test_a_new_file_is_shown_as_added_lines_only():
    call = {"content": [{"type": "diff", "path": "a.txt", "oldText": None, "newText": "one\n"}]}
    assert cards.tool_call(call).split("\n")[2:] == ["@@ -0,0 +1 @@", "+one"]


def test_a_form_of_the_wrong_shape_is_shown_as_far_as_it_can_be():
    assert cards.form({"properties": ["a"]}) == ""
    assert cards.form({"properties": {"a": {"enum": 3}, "b": 1}}) == "a (string)"

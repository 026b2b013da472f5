import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from portside_bridge import jsonc

KEYS = st.sampled_from(["a", "b", "é", "//", '"'])
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text('ab/*,{}"\\\né', max_size=5),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=8,
)
GAPS = st.sampled_from(["", " ", "\n\t", "\r\n  ", ' /* note, "} */ ', " // note {\n"])
TOKEN = re.compile(r'"(?:[^"\\]|\\.)*"|//[^\n]*|/\*.*?\*/|[\w-]+|\S')


def parse(text):
    tokens = [token for token in TOKEN.findall(text) if token[0] != "/"]
    pairs = zip(tokens, [*tokens[1:], ""], strict=True)
    return json.loads("".join(a for a, b in pairs if (a, b) not in ((",", "}"), (",", "]"))))


def merged(old, new):
    if isinstance(old, dict) and isinstance(new, dict):
        return old | {key: merged(old.get(key), value) for key, value in new.items()}
    return new


@given(st.dictionaries(KEYS, VALUES), KEYS, VALUES, st.data())
def test_a_merge_changes_one_entry_and_keeps_every_comment(before, key, value, data):
    text, previous = "", ""
    for token in TOKEN.findall(json.dumps(before)):
        if token in "}]" and previous not in "{[" and data.draw(st.booleans()):
            text += ","
        text, previous = text + data.draw(GAPS) + token, token
    after = jsonc.merge(text, [key], value)
    assert parse(after) == merged(before, {key: value})
    if key not in before:
        assert after.count("note") == text.count("note")
    assert jsonc.merge(after, [key], value) == after


@pytest.mark.parametrize("text", ["", " \n", "// Only a comment", "{}", "{ // Empty\n}"])
def test_an_empty_file_gets_the_whole_path(text):
    assert parse(jsonc.merge(text, ["a", "b"], 1)) == {"a": {"b": 1}}


def test_the_files_indentation_and_line_ends_are_followed():
    after = jsonc.merge('{\r\n\t"x": 1\r\n}\r\n', ["a"], [1])
    assert after == '{\r\n\t"a": [\r\n\t\t1\r\n\t],\r\n\t"x": 1\r\n}\r\n'


@pytest.mark.parametrize(
    "text",
    ['{\n"x": 1 "y": 2}', '{\n"x"', "\n[]", '{\n"a": 3}', "{}\n{}", "{\n/* open", "{\nx: 1}"],
)
def test_a_mistake_is_refused_with_its_line(text):
    with pytest.raises(ValueError, match="line 2: expected"):
        jsonc.merge(text, ["a", "b"], 1)

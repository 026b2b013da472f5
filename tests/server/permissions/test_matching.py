"""Allowing errs towards asking, and denying towards refusing."""

import shlex
import subprocess

import pytest
from hypothesis import given
from hypothesis import strategies as st

from portside_server.permissions import Action, commands, decide, paths, rule_for

PROJECT = "/nowhere/project"
WORD = st.text("abcxyz019./_=", min_size=1, max_size=6)
WORDS = st.lists(WORD, max_size=4)
NAME = st.text("abc xyz.é-", min_size=1, max_size=5).filter(lambda name: name.strip(". "))
NAMES = st.lists(NAME, min_size=1, max_size=4)
JOINT = st.sampled_from([";", " && ", "||", " | ", " & ", "\n", "\r\n", " $(", " `", " <(", "; ("])
SHELL_TEXT = st.lists(st.sampled_from([*"ab '\"\\;&|#$`()<>{}!*\n\t", "second"]), max_size=10)


@given(WORDS)
def test_a_prefix_allows_whatever_plain_words_follow_it(more):
    assert commands.starts_with(shlex.join(["git", "status", *more]), "git  'status'")


@given(WORD)
def test_a_prefix_ends_at_a_word(rest):
    assert not commands.starts_with(f"git status{rest}", "git status")


@given(WORDS, JOINT, WORD)
def test_a_compound_command_is_never_allowed_by_prefix(more, joint, second):
    command = " ".join(["git status", *more]) + joint + second
    assert not commands.starts_with(command, "git status")
    assert commands.routine_prefix(command) is None


@given(SHELL_TEXT.map("".join))
def test_a_real_shell_runs_nothing_more_than_what_a_prefix_allowed(rest):
    command = f"first {rest}"
    if commands.starts_with(command, "first"):
        script = f"first() {{ echo 1; }}; second() {{ echo 2; }}\n{command}"
        ran = subprocess.run(["/bin/sh", "-c", script], env={"PATH": "/none"}, capture_output=True)
        assert (ran.stdout, ran.stderr) == (b"1\n", b"")


@given(WORDS, JOINT, WORDS)
def test_a_denied_command_is_found_in_any_part(before, joint, after):
    assert commands.contains(" ".join(before) + joint + " ".join(["git push", *after]), "git push")


@pytest.mark.parametrize(
    "command",
    [
        "/usr/bin/git  push",
        "g'i't \\\n pu\\sh",
        "A=1 env -i timeout 5 git push",
        "sudo -u deploy git push",
        "bash -lc 'git push'",
        "git -C app --no-pager push",
        "git push>log",
        "2>log git push",
        "until git push; do :; done",
    ],
)
def test_a_denied_command_is_found_however_it_is_spelled(command):
    assert commands.contains(command, "git push")


@pytest.mark.parametrize("command", ["git pushy", "echo git push", "git commit -m push", "git", ""])
def test_a_denial_leaves_other_commands_alone(command):
    assert not commands.contains(command, "git push")


def test_a_command_that_comes_close_a_thousand_times_is_denied_unread():
    assert not commands.contains("-x git 1 1 " * 1000 + "log push", "git push")
    assert commands.contains("-x git 1 1 " * 1001 + "log push", "git push")
    assert not commands.contains("-x git " * 5000 + "log", "git push")


def test_more_options_than_are_looked_past_do_not_hide_a_denied_prefix():
    assert commands.contains("git " + "-c a.b=c " * 40 + "push", "git push")
    assert not commands.contains("git " + "-c a.b=c " * 20 + "log push", "git push")
    assert not commands.contains("git add push " + "file " * 100, "git push")


def test_a_command_too_long_to_read_is_denied_if_it_has_the_programs_name():
    long = "echo a;" * 20_000
    assert commands.contains(long + "g'i't status", "git push")
    assert not commands.contains(long, "git push")


@pytest.mark.parametrize(
    ("path", "pattern", "expected"),
    [
        ("src/a/b.py", "*.py", True),
        ("src/a/b.py", "src", True),
        ("src/a/b.py", "src/**/b.py", True),
        ("src/b.py", "src/**/b.py", True),
        ("src/a/b.py", "./src/", True),
        ("src/a/b.py", f"{PROJECT}/src", True),
        ("src/a/b.py", "src/*.py", False),
        ("lib/src/b.py", "src/*", False),
        ("src2/b.py", "src", False),
        ("../project2/b.py", "**", False),
        (".git/config", "**", False),
        (".git/info/exclude", ".git/info", True),
    ],
)
def test_paths_are_allowed_in_the_manner_of_gitignore(path, pattern, expected):
    assert paths.allowed(f"{PROJECT}/{path}", pattern, PROJECT) is expected


@given(NAMES, st.sampled_from(sorted(paths.PROTECTED)), st.booleans(), st.lists(NAME, max_size=2))
def test_a_wildcard_never_allows_a_protected_name(above, name, upper, below):
    path = "/".join([PROJECT, *above, name.upper() if upper else name, *below])
    assert paths.allowed("/".join([PROJECT, *above]), "**", PROJECT)
    assert not paths.allowed(path, "**", PROJECT)


@given(NAMES, NAME)
def test_dots_never_lead_an_allowed_path_out_of_the_project(names, outside):
    path = "/".join([PROJECT, *names, *[".."] * (len(names) + 1), outside])
    assert not paths.allowed(path, "**", PROJECT)


@given(st.sampled_from([PROJECT, "/elsewhere"]), NAMES, st.sampled_from([".pem", ".PEM"]))
def test_a_denied_name_is_denied_anywhere_and_in_any_case(root, names, ending):
    assert paths.denied("/".join([root, *names]) + ending, "*.pem", PROJECT)


def test_the_folders_above_a_project_do_not_get_it_denied():
    assert not paths.denied(f"{PROJECT}/a.txt", "nowhere", PROJECT)


def test_a_path_too_long_to_follow_is_judged_on_the_safe_side():
    path = PROJECT + "/a" * 200_000
    assert paths.denied(path, "*.pem", PROJECT) and not paths.allowed(path, "**", PROJECT)


def test_a_symlink_is_judged_by_where_it_leads(tmp_path):
    project = tmp_path / "project"
    project.mkdir()
    (project / "out").symlink_to(tmp_path)
    (project / "notes.txt").symlink_to(project / ".env")
    assert not paths.allowed(f"{project}/out/new.txt", "**", str(project))
    assert paths.denied(f"{project}/notes.txt", ".env", str(project))


@pytest.mark.parametrize(
    "given_input",
    [
        {},
        {"filePath": "~/.bashrc"},
        {"filepath": "a, .git/config", "files": [{"filePath": "a"}, {"filePath": ".git/config"}]},
        {"files": [{"filePath": "a", "movePath": "../a"}]},
    ],
)
def test_accept_edits_asks_unless_every_file_is_known_and_ordinary(given_input):
    action = Action.of({"kind": "edit", "title": "Edit", "rawInput": given_input}, PROJECT)
    assert decide(action, [], "accept-edits", PROJECT) is None


JSON = st.recursive(
    st.none() | st.integers() | st.text(max_size=8),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(st.sampled_from(["command", "path", "url", "files"]), inner, max_size=3)
    ),
    max_leaves=6,
)
CALLS = st.fixed_dictionaries(
    {"kind": st.sampled_from(["execute", "edit", "read", "fetch"]) | JSON},
    optional=dict.fromkeys(["title", "rawInput", "locations", "content"], JSON),
)


@given(CALLS, st.sampled_from(["allow", "deny"]))
def test_the_rule_made_of_any_call_covers_that_call(call, effect):
    action = Action.of(call, PROJECT)
    rule = rule_for(action, effect, PROJECT)
    assert rule.covers(action, PROJECT) if rule else not action.text or action.unshown

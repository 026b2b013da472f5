import json
from pathlib import Path

import pytest

from tests.support.editor import Editor

SETTINGS = '// Mine, café\n{\n  "theme": "One Dark", // dark\n}\n'


@pytest.fixture
def settings(home):
    path = home.root / ".config" / "zed" / "settings.json"
    path.parent.mkdir(parents=True)
    return path


def test_the_printed_entry_starts_a_working_bridge(home):
    entry = json.loads(home.cli("connect", "zed", "--agent", "shell"))["agent_servers"]
    assert home.cli_json("connect", "zed", "--agent", "shell")["agent_servers"] == entry
    assert not (home.root / ".config").exists()
    command, arguments, variables = map(entry["Portside shell"].get, ("command", "args", "env"))
    environment = {"HOME": str(home.root), "PATH": str(home.bin), **variables}
    editor = home.keep(Editor([command, *arguments], environment, home.folder))
    editor.call("initialize", protocolVersion=1)
    assert home.api("GET", f"/sessions/{editor.new()}")["agent"] == "shell"


def test_writing_makes_the_file_where_there_is_none(home):
    done = home.cli_json("connect", "zed", "--write")
    assert json.loads(Path(done["file"]).read_text()) == home.cli_json("connect", "zed")
    assert done["backup"] is None


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_writing_keeps_the_comments_the_encoding_and_a_backup(home, settings, encoding):
    settings.write_text(SETTINGS, encoding)
    backup = home.cli_json("connect", "zed", "--write")["backup"]
    after = settings.read_text(encoding)
    assert after.startswith("// Mine, café\n") and after.endswith('"One Dark", // dark\n}\n')
    assert '"Portside"' in after and Path(backup).read_text(encoding) == SETTINGS
    assert "as it was" not in home.cli("connect", "zed", "--write")
    assert settings.read_text(encoding) == after


def test_writing_again_keeps_what_the_person_added_to_the_entry(home, settings):
    variables = {"MINE": "1", "PORTSIDE_URL": "http://127.0.0.1:1"}
    old = {"command": "/old", "default_mode": "plan", "env": variables}
    settings.write_text(json.dumps({"agent_servers": {"Portside": old}}))
    home.cli("connect", "zed", "--write")
    entry = json.loads(settings.read_text())["agent_servers"]["Portside"]
    assert (entry["command"], entry["default_mode"]) == (home.portside, "plan")
    assert (entry["env"]["MINE"], entry["env"]["PORTSIDE_URL"]) == ("1", "")


def test_a_linked_private_file_stays_linked_and_private(home, settings):
    real = home.root / "dotfiles.json"
    real.write_text(SETTINGS)
    real.chmod(0o600)
    settings.symlink_to(real)
    home.cli("connect", "zed", "--write")
    assert settings.is_symlink() and "Portside" in real.read_text()
    assert real.stat().st_mode & 0o777 == 0o600


def test_a_broken_file_is_left_as_it_is(home, settings):
    settings.write_text('{\n  "theme": \n}')
    assert "line 3" in home.cli_error(2, "connect", "zed", "--write")
    assert settings.read_text() == '{\n  "theme": \n}'
    assert list(settings.parent.iterdir()) == [settings]

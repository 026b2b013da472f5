import shlex
import shutil
import subprocess

import pytest

from portside_bridge.completion import candidates
from portside_bridge.main import COMMANDS, parser_for
from tests.support.terminal import Terminal


def test_commands_verbs_flags_and_choices_need_no_daemon(monkeypatch, tmp_path):
    monkeypatch.setenv("PORTSIDE_HOME", str(tmp_path))
    monkeypatch.delenv("PORTSIDE_URL", raising=False)
    assert candidates(["pro"]) == ["project", "provider"]
    assert candidates(["gpu", "lo"]) == ["logs", "lock"]
    assert candidates(["agent", "add", "x", "--sandbox", "p"]) == ["podman"]
    assert candidates(["agent", "add", "x", "--sandbox=p"]) == ["--sandbox=podman"]
    assert candidates(["phone", "webhook", "s"]) == ["show", "set"]
    assert "--recreate" in candidates(["gpu", "setup", "--"])
    assert candidates(["agent", "add", "x", "--", ""]) == candidates(["run", ""]) == []
    for command in COMMANDS:
        verbs = parser_for(command)._verbs
        for verb in verbs.choices if verbs else ():
            assert "--help" in candidates([command, verb, "--"])
            candidates([command, verb, ""])
    assert not list(tmp_path.iterdir()), "it started a daemon"


def test_bash_completes_names_from_the_daemon(daemon):
    session = daemon.session()

    def offered(rest):
        line = shlex.quote(f"{daemon.portside} {rest}")
        script = f"""eval "$({daemon.portside} completion bash)"; COMP_LINE={line}
            COMP_POINT=${{#COMP_LINE}}; _portside; echo "${{COMPREPLY[@]}}" """
        command = [daemon.bin / "bash", "-c", script]
        done = subprocess.run(
            command, env=daemon.environment, cwd=daemon.folder, capture_output=True
        )
        return done.stdout.decode().split()

    assert offered("run c") == offered("agent rm c") == ["coder"]
    assert offered("session stop ") == offered("review ") == [session]
    assert offered("gpu status --project ") == offered("gpu status --project=d") == ["demo"]
    assert offered("image rebuild t") == ["toolbox"]
    daemon.api("PUT", "/secrets/github/token", {"value": "made-up"})
    assert offered("agent add reviewer --secret TOKEN=g") == ["github/token"]


@pytest.fixture
def installed(home):
    """With `portside` on the PATH, and a file whose name starts like a verb. No daemon runs."""
    (home.bin / "portside").symlink_to(home.portside)
    (home.folder / "value.tar").touch()
    return home


@pytest.mark.shells
def test_zsh_completes_words_or_else_files_even_with_no_compinit(installed):
    environment = installed.environment | {"TERM": "xterm"}
    zsh = installed.keep(Terminal([shutil.which("zsh"), "-f"], environment, installed.folder))
    zsh.type('eval "$(portside completion zsh)"; echo $((6 * 7)) loaded\n')
    zsh.expect("42 loaded")
    zsh.type("~/bin/portside 'gpu' va\t")
    zsh.expect("lidate")
    zsh.type("\x15portside restore va\t")
    zsh.expect("lue.tar")


@pytest.mark.shells
def test_fish_completes_words_or_else_files(installed):
    lines = ("gpu va", "phone webhook ", "restore va")
    script = "; ".join(f"complete -C 'portside {line}'" for line in lines)
    command = [shutil.which("fish"), "-N", "-c", f"portside completion fish | source; {script}"]
    offered = subprocess.check_output(
        command, env=installed.environment, cwd=installed.folder, text=True
    )
    assert offered.split() == ["validate", "change", "rm", "set", "show", "test", "value.tar"]

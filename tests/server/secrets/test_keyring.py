"""The master key in a real Secret Service: gnome-keyring, on a bus of the test's own."""

import shutil
import subprocess

import pytest

from tests.support.harness import KEY, given
from tests.support.waiting import until

BUS = """<busconfig><type>session</type><listen>unix:path={}</listen>
<policy context="default"><allow own="*"/><allow send_destination="*"/><allow receive_sender="*"/>
</policy></busconfig>"""


class Desktop:
    def __init__(self, home):
        bus, settings = home.root / "bus", home.root / "bus.xml"
        settings.write_text(BUS.format(bus))
        home.environment |= {"DBUS_SESSION_BUS_ADDRESS": f"unix:path={bus}", "DISPLAY": ":99"}
        self._quiet = {
            "env": home.environment,
            "stdout": subprocess.DEVNULL,
            "stderr": subprocess.DEVNULL,
        }
        words = [shutil.which("dbus-daemon"), "--nofork", f"--config-file={settings}"]
        self._bus = subprocess.Popen(words, **self._quiet)
        until(bus.exists, "the bus")
        words = [shutil.which("gnome-keyring-daemon"), "--foreground", "--unlock", "-c", "secrets"]
        self._keyring = subprocess.Popen(words, stdin=subprocess.PIPE, **self._quiet)
        with self._keyring.stdin as password:
            password.write(b"made-up password")
        until(self._answers, "the keyring")

    def _answers(self):
        words = [shutil.which("dbus-send"), "--print-reply", "--dest=org.freedesktop.secrets"]
        words += [
            "/org/freedesktop/secrets/collection/login",
            "org.freedesktop.DBus.Properties.Get",
        ]
        words += ["string:org.freedesktop.Secret.Collection", "string:Locked"]
        return subprocess.run(words, **self._quiet).returncode == 0

    def close(self):
        for process in (self._keyring, self._bus):
            process.kill()
            process.wait()


@pytest.mark.keyring
def test_on_a_desktop_the_master_key_is_in_the_keyring_and_in_no_file(home):
    desktop = home.keep(Desktop(home))
    home.start().add_project("demo")
    home.add_agent("user", secrets={"TOKEN": {"secret": "token", "raw": True}})
    home.api("PUT", "/secrets/token", {"value": KEY})
    home.restart()
    assert given(home, "TOKEN", "user") == KEY
    assert "in the desktop keyring" in home.cli("doctor")

    desktop.close()
    home.restart()
    assert "keyring cannot be read" in home.refused(409, "PUT", "/secrets/other", {"value": KEY})
    assert not (home.home / "master.key").exists()


def test_a_desktop_with_no_keyring_falls_back_to_a_file_unless_told_not_to(home):
    home.environment |= {
        "DBUS_SESSION_BUS_ADDRESS": f"unix:path={home.root}/none",
        "DISPLAY": ":99",
    }
    home.configure(master_key="keyring")
    home.start()
    assert 'master_key = "file"' in home.refused(409, "PUT", "/secrets/token", {"value": KEY})
    home.configure(master_key="auto")
    home.restart()
    assert home.api("PUT", "/secrets/token", {"value": KEY})["hasValue"]
    assert (home.home / "master.key").exists()

"""Looking at the processes that a test's daemon started."""

import subprocess

from .waiting import until


def _field(pid, name):
    command = ["ps", "-o", f"{name}=", "-p", str(pid)]
    return subprocess.run(command, capture_output=True, text=True).stdout.strip()


def alive(pid):
    """One that has ended counts as gone also where nothing reaps it."""
    return _field(pid, "stat")[:1] not in ("", "Z")


def parent(pid):
    return int(_field(pid, "ppid"))


def until_gone(*pids):
    until(lambda: not any(map(alive, pids)), f"the processes {pids} to end")

"""A program on a pseudo-terminal, as a person would run it."""

import contextlib
import os
import pty
import re
import signal
import subprocess
import sys
import termios
import threading

from .waiting import PATIENCE, until

# Makes the terminal the program's own, so that Ctrl-C reaches it.
_CLAIM = (
    "import fcntl, os, signal, sys, termios; fcntl.ioctl(0, termios.TIOCSCTTY); "
    "signal.signal(signal.SIGINT, signal.SIG_DFL); os.execv(sys.argv[1], sys.argv[1:])"
)


class Terminal:
    def __init__(self, argv, environment, folder, *, stdout=None, columns=100):
        self._raw = bytearray()
        self._master, slave = pty.openpty()
        termios.tcsetwinsize(slave, (40, columns))
        self.process = subprocess.Popen(
            [sys.executable, "-I", "-S", "-c", _CLAIM, *map(str, argv)],
            env=environment,
            cwd=folder,
            stdin=slave,
            stdout=stdout or slave,
            stderr=slave,
            start_new_session=True,
        )
        os.close(slave)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def _read(self):
        with contextlib.suppress(OSError):
            while data := os.read(self._master, 65536):
                self._raw += data

    @property
    def raw(self):
        return self._raw.decode(errors="replace")

    @property
    def screen(self):
        """All that was printed, without its colours."""
        return re.sub(r"\x1b\[\d+m|\r", "", self.raw)

    def expect(self, words, times=1, patience=PATIENCE):
        try:
            until(lambda: self.screen.count(words) >= times, repr(words), patience)
        except AssertionError as error:
            raise AssertionError(f"{error}; the screen has:\n{self.screen}") from None

    def type(self, keys):
        os.write(self._master, keys.encode())

    def wait(self, patience=PATIENCE):
        status = self.process.wait(patience)
        self._reader.join(PATIENCE)
        return status

    def close(self):
        if self.process.poll() is None:
            os.killpg(self.process.pid, signal.SIGKILL)
        self.wait()
        os.close(self._master)

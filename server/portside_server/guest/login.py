"""Makes the terminal on stdin the controlling one, and becomes the command in its arguments."""

import os
import sys

from .processes import become


def main() -> None:
    os.login_tty(os.dup(0))
    become(sys.argv[1:])

"""Makes the README's picture of the inbox, from a real daemon: `make screenshot`."""

import tempfile
from pathlib import Path

from tests.support.browser import chromium, log_in
from tests.support.daemon import Daemon
from tests.web import scene

PICTURE = Path(__file__).parents[2] / "docs" / "inbox.png"


def main():
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as root, chromium() as browser:
        daemon = Daemon(Path(root).resolve()).start()
        try:
            scene.play(daemon, sandbox="bwrap")
            size = {"viewport": {"width": 1280, "height": 780}, "device_scale_factor": 1.5}
            log_in(browser, daemon, **size, reduced_motion="reduce").screenshot(path=PICTURE)
        finally:
            daemon.close()
    print(PICTURE)


if __name__ == "__main__":
    main()
